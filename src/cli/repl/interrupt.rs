//! Ctrl-C while an input runs. While one is being typed, it is a key like any other.

use crate::cli::complain;
use gk::Engine;
use gk::unstable::Brake;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(20);
/// After so many pauses, the person is told what the wait is for.
const PATIENCE: usize = 40;

/// Holds the brake of the input that is running.
#[derive(Clone, Default)]
pub struct Interrupts(Arc<Mutex<Option<Arc<Brake>>>>);

fn reason_to_wait(gpu_kernel: Option<String>) -> String {
    match gpu_kernel {
        Some(name) => format!("the GPU, which cannot stop a kernel, to finish `{name}` and the launches before it"),
        None => "a step that cannot be stopped, such as compiling or saving".into(),
    }
}

impl Interrupts {
    pub fn catch() -> Interrupts {
        let interrupts = Interrupts::default();
        let in_handler = interrupts.clone();
        if let Err(error) = ctrlc::set_handler(move || in_handler.stop()) {
            complain(format_args!("warning: Ctrl-C will end the REPL: {error}"));
        }
        interrupts
    }

    /// Lets Ctrl-C stop what `work` runs on `engine`.
    pub fn stopping<T>(&self, engine: &Engine, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(Arc::new(Brake::new(engine)));
        let outcome = work();
        *self.0.lock() = None;
        outcome
    }

    /// Pulls until the input ends, since one that is still being checked would miss a single pull.
    fn stop(&self) {
        let Some(brake) = self.0.lock().clone() else { return };
        for pauses in 0.. {
            let running = self.0.lock();
            if !running.as_ref().is_some_and(|running| Arc::ptr_eq(running, &brake)) {
                return;
            }
            brake.pull();
            drop(running);
            if pauses == PATIENCE {
                complain(format_args!("\rwaiting for {}; Ctrl-\\ ends gk", reason_to_wait(brake.gpu_kernel())));
            }
            std::thread::sleep(PAUSE);
        }
    }
}
