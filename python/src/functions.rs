//! A module's kernels and functions.

use crate::arguments::Converter;
use crate::engine::{is_orphaned, run};
use crate::imported;
use crate::values::to_python;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use std::mem::ManuallyDrop;

#[pyclass(frozen, dict, weakref, module = "gk")]
pub struct Function {
    pub function: ManuallyDrop<gk::Function>,
    /// The device that stands for the host's memory.
    pub host: &'static str,
}

impl Drop for Function {
    fn drop(&mut self) {
        if !is_orphaned() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.function) }
        }
    }
}

/// Lets arguments into code that runs without the GIL.
struct Arguments(Vec<gk::Argument<'static>>);

// SAFETY: they borrow nothing, and the closure that takes them runs on the same thread.
unsafe impl Send for Arguments {}

impl Arguments {
    fn all(self) -> Vec<gk::Argument<'static>> {
        self.0
    }
}

#[pymethods]
impl Function {
    #[pyo3(signature = (*args, **named))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, mut converter, mut all) = (args.py(), Converter::new(self.host), Vec::with_capacity(args.len()));
        for arg in args.iter_borrowed() {
            all.push(converter.argument(&arg)?);
        }
        for (name, arg) in named.into_iter().flatten() {
            all.push(converter.argument(&arg)?.named(&name.to_string()));
        }
        let (all, must_wait) = (Arguments(all), converter.must_wait);
        let result = run(py, |engine| {
            let result = self.function.call(all.all())?;
            if must_wait { engine.synchronize().map(|()| result) } else { Ok(result) }
        })?;
        to_python(py, result)
    }

    /// The same with its generic arguments given: `module.table[np.float32, 4]`.
    fn __getitem__(&self, generics: &Bound<PyAny>) -> PyResult<Function> {
        let written: Vec<String> =
            imported!(generics.py(), "gk._values", "generics_text")?.call1((generics,))?.extract()?;
        let function = self.function.with_generics(&Vec::from_iter(written.iter().map(String::as_str)));
        Ok(Function { function: ManuallyDrop::new(function), host: self.host })
    }

    /// With `__getitem__` alone, Python would iterate for ever.
    #[classattr]
    const __iter__: Option<Py<PyAny>> = None;

    fn __repr__(&self) -> String {
        format!("<gk function {}>", self.function.name())
    }
}
