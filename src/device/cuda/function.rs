//! A kernel on its way from CUDA C to a loaded function.

use super::bindings::*;
use super::cache::{Cache, Name};
use super::context::{Binding, Owned};
use super::driver::DRIVER;
use super::jobs::Job;
use super::nvrtc::Compiler;
use crate::codegen::cuda::{CudaSource, Target};
use crate::diagnostic::{Cancellation, ErrorKind, OrBug, Result, bug};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// All that it takes to make code for one GPU.
pub struct Toolchain {
    pub compiler: Arc<Compiler>,
    pub cache: Option<Cache>,
    pub target: Target,
    /// By the hash of their source. Each line of a REPL has kernels of its own, but often the same code as another.
    pub functions: Mutex<FxHashMap<Name, Weak<Function>>>,
}

struct Source {
    toolchain: Arc<Toolchain>,
    text: String,
    name: Name,
}

impl Source {
    fn compile(&self, cancel: &AtomicBool) -> Result<Vec<u8>> {
        let compiler = &self.toolchain.compiler;
        let (image, _) = compiler.compile(&self.text, compiler.format, None, cancel)?;
        self.toolchain.cache.iter().for_each(|cache| cache.put(&self.name, &image));
        Ok(image)
    }
}

/// Its last owner drops it while the context is alive, and none of its launches is running.
pub struct Function {
    source: Arc<Source>,
    job: Mutex<Option<Job<Vec<u8>>>>,
    image: OnceLock<Vec<u8>>,
    /// The module, and the function in it.
    loaded: OnceLock<(Owned<Handle>, Handle)>,
    entry: CString,
    dynamic_shared: bool,
    registers: Option<usize>,
}

impl Function {
    /// It takes the program's text, and looks in the cache. Nothing is compiled yet.
    pub fn of(toolchain: &Arc<Toolchain>, program: &mut CudaSource) -> Arc<Function> {
        let text = std::mem::take(&mut program.source);
        let name = Name::of(&[toolchain.compiler.identity().as_bytes(), text.as_bytes()]);
        if let Some(known) = toolchain.functions.lock().get(&name).and_then(Weak::upgrade) {
            return known;
        }
        let image = toolchain.cache.as_ref().and_then(|cache| cache.get(&name));
        let function = Arc::new(Function {
            image: image.map_or_else(OnceLock::new, OnceLock::from),
            source: Arc::new(Source { toolchain: toolchain.clone(), text, name }),
            job: Mutex::new(None),
            loaded: OnceLock::new(),
            entry: CString::new(program.entry.as_str()).ok().or_bug("a kernel's name holds a zero byte"),
            dynamic_shared: program.dynamic_shared,
            registers: program.registers,
        });
        let mut functions = toolchain.functions.lock();
        functions.retain(|_, known| known.strong_count() > 0);
        functions.insert(name, Arc::downgrade(&function));
        function
    }

    /// Whether its code waits for the launch before it, and so may start while that one ends.
    #[inline]
    pub fn starts_early(&self) -> bool {
        self.source.toolchain.target.starts_early
    }

    /// `None` until it is loaded.
    #[inline]
    pub fn handle(&self) -> Option<Handle> {
        self.loaded.get().map(|(_, function)| *function)
    }

    /// Takes the outcome of the job, if that ends in time.
    fn collect(&self, job: &mut Option<Job<Vec<u8>>>, patience: Duration) -> Result<()> {
        let Some(outcome) = job.as_ref().and_then(|job| job.outcome(patience)) else { return Ok(()) };
        *job = None;
        match outcome {
            Ok(image) => _ = self.image.set(image),
            Err(error) if error.kind == ErrorKind::Cancelled => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Has another thread compile it, if that is needed and one is free. It tells whether one is at work.
    pub fn compile_in_background(&self) -> Result<bool> {
        let Some(mut job) = self.job.try_lock() else { return Ok(true) };
        self.collect(&mut job, Duration::ZERO)?;
        if job.is_none() && !self.is_compiled() {
            let source = self.source.clone();
            *job = Job::start(move |cancel| source.compile(cancel));
        }
        Ok(job.is_some())
    }

    pub fn is_compiled(&self) -> bool {
        self.image.get().is_some()
    }

    /// Waits for its code, or compiles that on this thread, and loads it.
    pub fn finish(&self, binding: &Binding, cancel: &AtomicBool) -> Result<Handle> {
        loop {
            if let Some(handle) = self.handle() {
                return Ok(handle);
            } else if let Some(image) = self.image.get() {
                // Loading may empty the pool, and so wait for the queue, so no lock is held.
                let _ = self.loaded.set(self.load(binding, image)?);
            } else if cancel.load(Relaxed) {
                drop(self.job.try_lock().map(|mut job| job.take()));
                return Err(Cancellation::Interrupted.into());
            } else if let Some(mut job) = self.job.try_lock_for(POLL_INTERVAL) {
                if job.is_none() && !self.is_compiled() {
                    let _ = self.image.set(self.source.compile(cancel)?);
                }
                self.collect(&mut job, POLL_INTERVAL)?;
            }
        }
    }

    fn load(&self, binding: &Binding, image: &[u8]) -> Result<(Owned<Handle>, Handle)> {
        // SAFETY: the image is a whole CUBIN, or PTX with its closing zero. The function belongs to that module.
        unsafe {
            let module = binding.adopt(DRIVER.cuModuleLoadData(image.as_ptr())?, Driver::cuModuleUnload);
            let function = DRIVER.cuModuleGetFunction(*module, self.entry.as_ptr())?;
            if self.dynamic_shared {
                let limit = self.source.toolchain.target.shared_bytes as c_int;
                DRIVER.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)?;
            }
            if let Some(wanted) = self.registers {
                let found = DRIVER.cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_NUM_REGS, function)?;
                if (found as usize) < wanted {
                    bug!("a kernel that hands out {wanted} registers a thread has been given {found}");
                }
            }
            Ok((module, function))
        }
    }
}
