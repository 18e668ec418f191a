//! Turns a Cranelift function into code that can be called, and frees it again.

use super::errors::{Cause, CpuError};
use crate::codegen::cpu::abi::Entry;
use crate::codegen::cpu::{Target, patch};
use crate::device::MemoryError;
use crate::diagnostic::{Cancellation, OrBug, Result, bug, catch_bugs};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Function;
use cranelift_codegen::{CompiledCode, Context};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, ModuleReloc, default_libcall_names};
use parking_lot::Mutex;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Cranelift cannot be interrupted. A function with more instructions than this takes long enough to get a thread of
/// its own, which a cancel leaves behind to finish.
const MANY_INSTRUCTIONS: usize = 50_000;
const STACK_BYTES: usize = 8 << 20;

/// Cranelift calls these where the processor has no instruction.
macro_rules! library_calls {
    ($($name:literal $ty:ident::$method:ident($($arg:ident),*);)*) => {
        [$({
            extern "C" fn call($($arg: $ty),*) -> $ty {
                $ty::$method($($arg),*)
            }
            ($name, call as *const u8)
        }),*]
    };
}

/// SSSE3's byte shuffle.
#[cfg(target_arch = "x86_64")]
#[allow(improper_ctypes_definitions, reason = "the C convention passes these in vector registers, as Cranelift does")]
extern "C" fn shuffle_bytes(source: __m128i, order: __m128i) -> __m128i {
    // SAFETY: both types are 16 bytes, of which any content is valid.
    let [source, order] = unsafe { std::mem::transmute::<[__m128i; 2], [[u8; 16]; 2]>([source, order]) };
    // SAFETY: as above.
    unsafe { std::mem::transmute(order.map(|byte| if byte < 128 { source[usize::from(byte % 16)] } else { 0 })) }
}

/// Owns the pages of some code.
struct Pages(Mutex<Option<JITModule>>);

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(module) = self.0.get_mut().take() {
            // SAFETY: the only pointers into the pages are in the `Executable` that owns this, which every call borrows.
            unsafe { module.free_memory() }
        }
    }
}

pub struct Executable {
    /// Both are valid while this lives.
    pub entry: Entry,
    /// The same code with no prefetches, for threads whose parts are small. Each would take the lines that its neighbour writes.
    pub brief_entry: Entry,
    pub bytes: usize,
    pub prefetches: usize,
    /// The stack that it takes, for what does not fit the registers.
    pub frame_bytes: usize,
    _pages: Pages,
}

impl Executable {
    /// `function` has the signature of an [`Entry`].
    pub fn new(function: Function, target: &Target, cancel: &AtomicBool) -> Result<Executable> {
        let (function, compiled) = compile(function, target, false, cancel)?;
        let (buffer, failure) =
            (&compiled.buffer, |error| CpuError::Unusable { cause: Cause::ExecutableMemory(Box::new(error)) });
        let mut builder = JITBuilder::with_isa(target.isa.clone(), default_libcall_names());
        builder.symbols(library_calls! {
            "fmaf" f32::mul_add(a, b, c);
            "fma" f64::mul_add(a, b, c);
            "floorf" f32::floor(a);
            "floor" f64::floor(a);
            "ceilf" f32::ceil(a);
            "ceil" f64::ceil(a);
            "truncf" f32::trunc(a);
            "trunc" f64::trunc(a);
            "nearbyintf" f32::round_ties_even(a);
            "nearbyint" f64::round_ties_even(a);
        });
        #[cfg(target_arch = "x86_64")]
        builder.symbol("__cranelift_x86_pshufb", shuffle_bytes as *const u8);
        let mut pages = Pages(Mutex::new(None));
        let module = pages.0.get_mut().insert(JITModule::new(builder));
        let mut define = |code: &[u8]| -> Result<FuncId> {
            let id = module.declare_anonymous_function(&function.signature).map_err(failure)?;
            let relocations: Vec<_> =
                buffer.relocs().iter().map(|one| ModuleReloc::from_mach_reloc(one, &function, id)).collect();
            module.define_function_bytes(id, buffer.alignment.into(), code, &relocations).map_err(failure)?;
            Ok(id)
        };
        let mut code = buffer.data().to_vec();
        let prefetches = patch::apply(&mut code, buffer.traps());
        let usual = define(&code)?;
        patch::remove_prefetches(&mut code, buffer.traps());
        let brief = if prefetches > 0 { define(&code)? } else { usual };
        module.finalize_definitions().map_err(failure)?;
        let frame_bytes = buffer.frame_layout().map_or(0, |frame| frame.frame_to_fp_offset as usize);
        // SAFETY: the function was generated with the signature and the calling convention of an `Entry`.
        let [entry, brief_entry] = [usual, brief]
            .map(|id| unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) });
        Ok(Executable { entry, brief_entry, bytes: code.len(), prefetches, frame_bytes, _pages: pages })
    }
}

pub fn listing(function: Function, target: &Target, cancel: &AtomicBool) -> Result<String> {
    Ok(compile(function, target, true, cancel)?.1.vcode.or_bug("Cranelift gives no listing"))
}

fn compile(function: Function, target: &Target, lists: bool, cancel: &AtomicBool) -> Result<(Function, CompiledCode)> {
    let (isa, is_quick) = (target.isa.clone(), function.dfg.num_insts() <= MANY_INSTRUCTIONS);
    let run = move || {
        let mut context = Context::for_function(function);
        context.set_disasm(lists);
        if let Err(error) = context.compile(&*isa, &mut ControlPlane::default()) {
            bug!("Cranelift refuses a kernel: {:?}", error.inner);
        }
        let code = context.take_compiled_code().or_bug("Cranelift gives no code");
        (context.func, code)
    };
    if is_quick {
        return Ok(run());
    }
    let ((sender, receiver), thread) = (mpsc::channel(), std::thread::Builder::new().stack_size(STACK_BYTES));
    thread
        .spawn(move || sender.send(catch_bugs(run)).is_ok())
        .map_err(|_| MemoryError::HostExhausted { bytes: STACK_BYTES })?;
    while !cancel.load(Ordering::Relaxed) {
        match receiver.recv_timeout(Duration::from_millis(10)) {
            Err(RecvTimeoutError::Timeout) => {}
            result => return result.ok().or_bug("the compiling thread has ended with no result"),
        }
    }
    Err(Cancellation::Interrupted.into())
}
