//! The one engine of the process, and how work on it is run: without the GIL, and with its errors as exceptions.

use crate::interrupts;
use gk::{Engine, Error, ErrorKind, Location, Report};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long a fork waits for the calls of other threads.
const FORK_PATIENCE: Duration = Duration::from_secs(2);

static ENGINE: PyOnceLock<Engine> = PyOnceLock::new();
static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// How many threads wait to fork. No call starts meanwhile.
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// In a forked child, a thread that is gone may hold the engine's locks.
static IS_ORPHANED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// What Python code has raised inside this thread's call: Ctrl-C in a `write`, or a warning that is an error.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// An attribute of a module, which is looked up once.
#[macro_export]
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static KNOWN: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        KNOWN.import($py, $module, $name)
    }};
}

/// `pythonw` and some servers have no such stream, and then nothing is written.
fn write(stream: &str, parts: &[&str]) -> std::io::Result<()> {
    let attempt = |py: Python| -> PyResult<()> {
        let stream = py.import("sys")?.getattr(stream)?;
        if !stream.is_none() {
            stream.call_method1("write", (parts.concat(),))?;
        }
        Ok(())
    };
    let outcome = Python::try_attach(|py| {
        attempt(py).map_err(|error| {
            let cause = std::io::Error::other(error.to_string());
            RAISED.set((!error.is_instance_of::<PyException>(py)).then_some(error));
            cause
        })
    });
    outcome.unwrap_or(Ok(()))
}

fn warn(warning: &str) {
    Python::try_attach(|py| {
        if let Err(error) = imported!(py, "gk._errors", "warn").and_then(|warn| warn.call1((warning,))) {
            RAISED.set(Some(error));
        }
    });
}

pub fn engine(py: Python) -> PyResult<&'static Engine> {
    if IS_ORPHANED.load(SeqCst) {
        return Err(refusal(
            py,
            "this process was forked while another thread was in a call of gk; use `spawn` instead",
        ));
    }
    ENGINE.get_or_try_init(py, || {
        let builder = Engine::builder()
            .on_print(|line| write("stdout", &[line, "\n"]))
            .on_write(|text| write("stdout", &[text]))
            .on_eprint(|line| write("stderr", &[line, "\n"]))
            .on_warning(warn);
        builder.build().map_err(|error| exception(py, &error))
    })
}

/// Whether it is unsafe to touch the engine at all, even to free something.
pub fn is_orphaned() -> bool {
    IS_ORPHANED.load(SeqCst)
}

struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

/// Runs `work` without the GIL. On the main thread, Ctrl-C cancels it.
pub fn run<T: Send>(py: Python, work: impl FnOnce(&Engine) -> Result<T, Error> + Send) -> PyResult<T> {
    let engine = engine(py)?;
    wait_while(py, || FORKING.load(SeqCst) > 0);
    let watch = interrupts::Watch::begin();
    py.check_signals()?;
    RUNNING.fetch_add(1, SeqCst);
    let (running, handle) = (Running, watch.as_ref().map(interrupts::Watch::handle));
    let outcome = py.detach(move || {
        let _running = running;
        match handle {
            Some(handle) => engine.with_cancel(handle, || work(engine)),
            None => work(engine),
        }
    });
    drop(watch);
    RAISED.take().map_or(Ok(()), Err)?;
    outcome.or_else(|error| py.check_signals().and(Err(exception(py, &error))))
}

pub fn place(location: &Location) -> (&str, usize, usize, usize, usize) {
    (&location.file, location.line, location.column, location.end_line, location.end_column)
}

fn kind_name(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Refused => "refused",
        ErrorKind::Fault => "fault",
        ErrorKind::Cancelled => "cancelled",
        ErrorKind::Exited => "exited",
        _ => "internal",
    }
}

pub fn exception(py: Python, error: &Error) -> PyErr {
    let facts = |report: &Report| {
        let (location, calls) = (report.location.as_ref().map(place), Vec::from_iter(report.calls.iter().map(place)));
        (&report.message, location, calls).into_pyobject(py)
    };
    let made = error.reports().iter().map(facts).collect::<PyResult<Vec<_>>>().and_then(|reports| {
        imported!(py, "gk._errors", "reported")?.call1((error.to_string(), kind_name(error.kind()), reports))
    });
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// A `gk.Error` that has no place in a source.
pub fn refusal(py: Python, message: &str) -> PyErr {
    let made = imported!(py, "gk._errors", "refusal").and_then(|make| make.call1((message,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// Waits for all work on GPUs, and raises the first fault of this thread's calls.
#[pyfunction]
pub fn sync(py: Python) -> PyResult<()> {
    if ENGINE.get(py).is_some() { run(py, Engine::synchronize) } else { Ok(()) }
}

#[pyclass(frozen, module = "gk._gk")]
pub struct RandomState(gk::RandomState);

/// Gives the state of the random numbers, and then replaces it if there is a `new` one.
#[pyfunction]
pub fn swap_random_state(py: Python, new: Option<&RandomState>) -> PyResult<RandomState> {
    run(py, |engine| {
        let old = engine.random_state();
        new.into_iter().for_each(|new| engine.set_random_state(&new.0));
        Ok(RandomState(old))
    })
}

/// The names of the devices that can be used, best first.
#[pyfunction]
pub fn devices(py: Python) -> Vec<String> {
    py.detach(gk::devices).into_iter().filter(|device| device.usable).map(|device| device.name).collect()
}

/// Other threads get the GIL meanwhile, which a call needs in order to print.
fn wait_while(py: Python, goes_on: impl Fn() -> bool) {
    while goes_on() {
        py.detach(|| std::thread::sleep(Duration::from_micros(200)));
    }
}

#[pyfunction]
pub fn before_fork(py: Python) {
    let start = Instant::now();
    FORKING.fetch_add(1, SeqCst);
    wait_while(py, || RUNNING.load(SeqCst) > 0 && start.elapsed() < FORK_PATIENCE);
    FORKING.fetch_sub(1, SeqCst);
}

/// This runs in the child.
#[pyfunction]
pub fn after_fork() {
    IS_ORPHANED.fetch_or(RUNNING.load(SeqCst) > 0, SeqCst);
    FORKING.store(0, SeqCst);
    interrupts::forget_watcher();
}
