//! Ctrl-C while an input runs. While one is being typed, it is a key like any other.

use crate::cli::complain;
use crate::unstable::{gpu_kernel_since, launches};
use crate::{CancelHandle, Engine};
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::Duration;

/// After so long, the person is told what the wait is for.
const PATIENCE: Duration = Duration::from_millis(800);

pub struct Interrupts {
    engine: Engine,
    /// The cancel handle of the input that is running, and how many launches there were before it.
    running: Mutex<Option<(CancelHandle, u64)>>,
    ended: Condvar,
}

impl Interrupts {
    pub fn catch(engine: &Engine) -> Arc<Interrupts> {
        let interrupts = Arc::new(Interrupts { engine: engine.clone(), running: None.into(), ended: Condvar::new() });
        let in_handler = Arc::downgrade(&interrupts);
        if let Err(error) = ctrlc::set_handler(move || in_handler.upgrade().iter().for_each(|it| it.stop())) {
            complain(format_args!("warning: Ctrl-C will end the REPL: {error}"));
        }
        interrupts
    }

    /// Lets Ctrl-C stop what `work` runs on the engine.
    pub fn stopping<T>(&self, work: impl FnOnce() -> T) -> T {
        let handle = CancelHandle::new();
        *self.running.lock() = Some((handle.clone(), launches(&self.engine)));
        let outcome = self.engine.with_cancel(&handle, work);
        *self.running.lock() = None;
        self.ended.notify_all();
        outcome
    }

    fn stop(&self) {
        let mut running = self.running.lock();
        let Some((handle, launches)) = running.clone() else { return };
        handle.cancel();
        if self.ended.wait_for(&mut running, PATIENCE).timed_out() {
            let reason = match gpu_kernel_since(&self.engine, launches) {
                Some(name) => {
                    format!("the GPU, which cannot stop a kernel, to finish `{name}` and the launches before it")
                }
                None => "a step that cannot be stopped, such as NVRTC's work".into(),
            };
            complain(format_args!("\rwaiting for {reason}; Ctrl-\\ ends gk"));
        }
    }
}
