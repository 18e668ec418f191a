//! The native half of the Python package. It uses only gk's public API.

mod arguments;
mod arrays;
mod buffers;
mod dlpack;
mod engine;
mod functions;
mod interrupts;
mod modules;
mod owners;
mod values;

use pyo3::prelude::*;
use std::ffi::OsString;

/// Runs the `gk` command, which `program` starts, and gives its exit status.
#[pyfunction]
fn command(py: Python, args: Vec<OsString>, program: Vec<OsString>) -> u8 {
    py.detach(|| gk::__command(args, Some(program)))
}

#[pyfunction]
fn search_packages(folders: Vec<std::path::PathBuf>) {
    gk::search_python_packages(folders);
}

#[pymodule]
fn _gk(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<arguments::Shared>()?;
    module.add_class::<arrays::Array>()?;
    module.add_class::<engine::RandomState>()?;
    module.add_class::<functions::Function>()?;
    module.add_class::<modules::Script>()?;
    module.add_class::<values::Descriptor>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(search_packages, module)?)?;
    module.add_function(wrap_pyfunction!(engine::sync, module)?)?;
    module.add_function(wrap_pyfunction!(engine::swap_random_state, module)?)?;
    module.add_function(wrap_pyfunction!(engine::devices, module)?)?;
    module.add_function(wrap_pyfunction!(engine::before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(engine::after_fork, module)?)?;
    module.add_function(wrap_pyfunction!(interrupts::set_main_thread, module)?)
}
