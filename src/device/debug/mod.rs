//! The `debug` device: runs the raw IR one thread at a time, and reports data races. It is the other two's oracle.

mod program;
mod races;
mod run;

use super::{Code, Device, DeviceKind, Launch};
use crate::diagnostic::Result;
use crate::ir::Kernel;
use program::Program;
use std::sync::Arc;

#[derive(Default)]
pub struct Debug {}

impl Device for Debug {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Debug
    }

    fn name(&self) -> &str {
        "debug"
    }

    fn compile(&self, kernel: &Kernel) -> Result<Arc<dyn Code>> {
        Ok(Arc::new(Program::new(kernel)))
    }
}

impl Code for Program {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: the caller's promises are the ones that `run` asks for.
        unsafe { run::run(self, launch) }.map_err(|error| error.at(launch.origin))
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        vec![("geometry", "one thread at a time, unoptimised, with every check and the race detector".into())]
    }
}
