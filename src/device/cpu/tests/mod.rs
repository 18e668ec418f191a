//! Runs kernels on `cpu`, in each number of lanes and on the oldest processor, and compares them with `debug`.

mod choices;
mod launches;
mod operations;
mod programs;
mod random;

use super::{Cpu, Pool};
use crate::check::Program;
use crate::codegen::cpu::Target;
use crate::device::debug::Debug;
use crate::device::{Code, Device, Launch, Observer, StreamId};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Facts, Kernel, Plan};
use crate::lower;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The raw form of the kernel `k`, whose parameters are views of rank 1 and whose ranges start at 0.
fn lowered(source: &str) -> Result<Kernel> {
    let mut program = Program::new(|_| Err(Diagnostic::fault("no constants")), |_| Err("no files".into()));
    let (module, file) = (program.new_module(Path::new("")), program.sources.add("k.gk", source).0);
    let script = program.check(module, file, &|_| None);
    let script = script.unwrap_or_else(|errors| panic!("{}\n{source}", errors[0].render(&program.sources, false)));
    let body = script.checked.iter().find(|instance| &**instance.def.name() == "k").unwrap().body()?;
    let context = lower::Context { approximate: false, specialise: &mut |_, _| Err(Diagnostic::fault("no variants")) };
    lower::kernel(body, &lower::typical(body, &[])?, context)
}

fn cpu(lanes: Option<usize>, is_oldest: bool) -> Cpu {
    let oldest = || Target::new(cranelift_native::builder_with_options(false).unwrap());
    let target = if is_oldest { oldest() } else { Target::host() };
    Cpu { target: Target { lanes, ..target.unwrap() }, pool: Arc::new(Pool::new(NonZeroUsize::new(3))) }
}

/// A view's content, in words so that it is aligned for any scalar.
#[derive(Clone)]
struct Data {
    words: Vec<u64>,
    len: usize,
    size: usize,
}

impl Data {
    fn new(size: usize, elements: impl IntoIterator<Item = u64>) -> Data {
        let bytes: Vec<u8> = elements.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect();
        let word = |chunk: &[u8]| chunk.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        Data { words: bytes.chunks(8).map(word).collect(), len: bytes.len() / size, size }
    }

    fn zeros(size: usize, len: usize) -> Data {
        Data::new(size, vec![0; len])
    }

    fn get(&self, at: usize) -> u64 {
        self.words[at * self.size / 8] >> (at * self.size % 8 * 8) & u64::MAX >> (64 - 8 * self.size)
    }
}

/// A raw kernel with its arguments and the counts of its axes.
#[derive(Clone)]
struct Call {
    raw: Kernel,
    views: Vec<Data>,
    counts: Vec<u64>,
}

impl Call {
    fn new(source: &str, views: Vec<Data>, counts: &[u64]) -> Call {
        Call { raw: lowered(source).unwrap(), views, counts: counts.into() }
    }

    fn inputs(&self) -> Vec<u64> {
        let views = self.views.iter().flat_map(|view| [view.len as u64, view.size as u64]);
        views.chain(self.counts.iter().flat_map(|count| [0, 1, *count])).collect()
    }

    /// The code makes no use of what alignment the views have.
    fn compile(&self, device: &Cpu) -> Arc<dyn Code> {
        let inputs = self.inputs();
        let plan = Plan::new(&self.raw, &Facts::of(&self.raw, &inputs, &vec![8; self.views.len()])).unwrap();
        device.compile(&plan.optimised(plan.holding(&inputs))).unwrap()
    }

    fn observed(&self, code: &dyn Code, observer: Observer) -> Result<Vec<Data>> {
        let (inputs, mut views) = (self.inputs(), self.views.clone());
        let buffers: Vec<u64> = views.iter_mut().map(|view| view.words.as_mut_ptr() as u64).collect();
        let origin = self.raw.sites.sites.first().map(|site| site.span).unwrap_or_default();
        let launch = Launch { stream: StreamId::default(), inputs: &inputs, buffers: &buffers, origin, observer };
        // SAFETY: the code was compiled for these inputs, and each buffer is a whole view of its own.
        unsafe { code.launch(&launch) }.map(|()| views)
    }

    fn run(&self, code: &dyn Code) -> Result<Vec<Data>> {
        self.observed(code, Observer { print: &|_| Ok(()), cancel: &AtomicBool::new(false) })
    }

    fn on_debug(&self) -> Result<Vec<Data>> {
        self.run(&*Debug {}.compile(&self.raw)?)
    }

    fn on(&self, device: &Cpu) -> Result<Vec<Data>> {
        self.run(&*self.compile(device))
    }
}

/// Each number of lanes, and the oldest processor.
fn devices() -> Vec<Cpu> {
    [1, 4, 8, 16]
        .into_iter()
        .map(|lanes| cpu(Some(lanes), false))
        .chain([1, 8].map(|lanes| cpu(Some(lanes), true)))
        .collect()
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, end: usize) -> usize {
        self.next() as usize % end
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}
