//! The `debug` device: runs the raw IR one thread at a time, and reports data races. It is the other two's oracle.

mod bytecode;
mod errors;
mod races;
mod run;

use super::{Budget, Code, Device, Launch};
use crate::diagnostic::Result;
use crate::ir::Kernel;
use bytecode::Bytecode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub struct Debug {
    /// What a launch holds, for its threads and for the race detector, counts against this.
    pub budget: Arc<Budget>,
}

impl Device for Debug {
    fn compile(&self, kernel: &Kernel, _: &AtomicBool) -> Result<Arc<dyn Code>> {
        Ok(Arc::new(Bytecode::new(kernel, self.budget.clone())))
    }
}

impl Code for Bytecode {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let _mode = super::cpu::DefaultFloatMode::enter();
        // SAFETY: the caller's promises are the ones that `run` asks for.
        unsafe { run::run(self, launch) }.map_err(|error| error.at(launch.origin))
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        vec![("geometry", "one thread at a time, unoptimised, with every check and the race detector".into())]
    }
}
