//! Runs kernels on `cpu`, in each number of lanes and on the oldest processor, and compares them with `debug`.

mod choices;
#[cfg(unix)]
mod guarded;
mod launches;
mod operations;
mod programs;
mod random;
mod tilings;

use super::{Cpu, Pool, Size};
use crate::check::Program;
use crate::codegen::cpu::Target;
use crate::device::debug::Debug;
use crate::device::{Budget, Code, Device, Launch, Observer, StreamId};
use crate::diagnostic::{Cancellation, Result};
use crate::ir::{Kernel, Plan, SpecialisationKey};
use crate::lower;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The raw form of the kernel `k`, whose parameters are views of rank 1 and whose ranges start at 0.
fn lowered(source: &str) -> Result<Kernel> {
    // The checker tries to compute some expressions, and does without if it cannot.
    let mut program =
        Program::new(|_| Err(Cancellation::Interrupted.into()), Box::new(|_| unreachable!("no files")), || false);
    let (module, file) = (program.new_module(Path::new("")), program.sources.add("k.gk", source).0);
    let script = program.check(module, file, &|_| None, |_, _| vec![]);
    let script = script.unwrap_or_else(|errors| panic!("{}\n{source}", errors[0].render(&program.sources, false)));
    let body = script.checked.iter().find(|instance| &**instance.def.name() == "k").unwrap().body()?;
    let never = false.into();
    let context = lower::Context::plain(&never);
    lower::kernel(body, &lower::typical(body, &[])?, context)
}

/// A cancel flag that nothing sets.
static RUNNING: AtomicBool = AtomicBool::new(false);

fn cpu(lanes: Option<usize>, is_oldest: bool) -> Cpu {
    let target = Target::new(cranelift_native::builder_with_options(!is_oldest).unwrap(), lanes);
    Cpu { target, pool: Arc::new(Pool::new(Size::Exactly(NonZeroUsize::new(3).unwrap()))) }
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

    fn get(&self, index: usize) -> u64 {
        self.words[index * self.size / 8] >> (index * self.size % 8 * 8) & u64::MAX >> (64 - 8 * self.size)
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
    fn optimised(&self) -> Kernel {
        let inputs = self.inputs();
        let plan = Plan::new(
            &self.raw,
            &SpecialisationKey::of(&self.raw, &inputs, &vec![8; self.views.len()]),
            false,
            &RUNNING,
        )
        .unwrap();
        plan.optimise(plan.holding(&inputs), &RUNNING).unwrap()
    }

    fn compile(&self, device: &Cpu) -> Arc<dyn Code> {
        device.compile(&self.optimised(), &RUNNING).unwrap()
    }

    /// # Safety
    /// Each buffer is a whole view of its own.
    unsafe fn launch(&self, code: &dyn Code, buffers: &[u64], observer: Observer) -> Result<()> {
        let origin = self.raw.sites.sites.first().map(|site| site.span).unwrap_or_default();
        let launch = Launch {
            stream: StreamId::default(),
            inputs: &self.inputs(),
            buffers,
            origin,
            calls: &[],
            observer,
            holder: None,
        };
        // SAFETY: the code was compiled for these inputs, and the caller vouches for the buffers.
        unsafe { code.launch(&launch) }
    }

    fn observed(&self, code: &dyn Code, observer: Observer) -> Result<Vec<Data>> {
        let mut views = self.views.clone();
        let buffers: Vec<u64> = views.iter_mut().map(|view| view.words.as_mut_ptr() as u64).collect();
        // SAFETY: the buffers are those of the views.
        unsafe { self.launch(code, &buffers, observer) }.map(|()| views)
    }

    fn run(&self, code: &dyn Code) -> Result<Vec<Data>> {
        self.observed(code, Observer { print: &|_| Ok(()), cancel: &RUNNING })
    }

    fn on_debug(&self) -> Result<Vec<Data>> {
        self.run(&*Debug { budget: Budget::new(usize::MAX) }.compile(&self.raw, &RUNNING)?)
    }

    fn on(&self, device: &Cpu) -> Result<Vec<Data>> {
        self.run(&*self.compile(device))
    }
}

/// Each number of lanes, and the oldest processor.
fn devices() -> Vec<Cpu> {
    let kinds = [(1, false), (4, false), (8, false), (16, false), (1, true), (8, true)];
    kinds.map(|(lanes, is_oldest)| cpu(Some(lanes), is_oldest)).into()
}
