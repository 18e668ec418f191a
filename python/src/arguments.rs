//! Python's objects as arguments.

use crate::arrays::Array;
use crate::engine::{engine, exception, refusal, run};
use crate::functions::Function;
use crate::values::Value;
use crate::{buffers, dlpack, imported};
use gk::Argument;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// A list may hold itself.
pub const MAX_DEPTH: usize = 64;

/// The extents of a kernel's launch-sized shared memory.
#[pyclass(frozen, name = "shared", module = "gk")]
pub struct Shared(Vec<usize>);

#[pymethods]
impl Shared {
    #[new]
    #[pyo3(signature = (*extents))]
    fn new(extents: &Bound<PyTuple>) -> PyResult<Shared> {
        let refuse = |_| refusal(extents.py(), "the extents of shared memory are integers, and not negative");
        extents.extract().map(Shared).map_err(refuse)
    }
}

/// An array that Python owns. One with no axes is an array of one element here.
pub struct Imported {
    array: gk::Array<gk::Value>,
    has_axes: bool,
}

impl Imported {
    pub fn of(py: Python, array: Result<gk::Array<gk::Value>, gk::Error>, rank: i32) -> PyResult<Imported> {
        Ok(Imported { array: array.map_err(|error| exception(py, &error))?, has_axes: rank > 0 })
    }
}

/// The arguments of one call.
pub struct Converter {
    /// The device that stands for the host's memory.
    host: &'static str,
    /// Their owners are released after the call, when the thread has the GIL again and holds no lock.
    kept: Vec<gk::Array<gk::Value>>,
    /// Whether an owner could use or free its array before a GPU has done the call.
    pub must_wait: bool,
}

impl Converter {
    pub fn new(host: &'static str) -> Converter {
        Converter { host, kept: Vec::new(), must_wait: false }
    }

    /// What cannot be converted is left for gk to refuse, since that knows the parameter.
    pub fn argument(&mut self, given: &Bound<PyAny>) -> PyResult<Argument<'static>> {
        self.convert(given, 0).or_else(|error| {
            let py = given.py();
            if !error.is_instance_of::<PyException>(py) {
                return Err(error);
            }
            let reason: String = imported!(py, "gk._errors", "reason")?.call1((error,))?.extract()?;
            Ok(Argument::refused(&reason, None))
        })
    }

    fn convert(&mut self, given: &Bound<PyAny>, depth: usize) -> PyResult<Argument<'static>> {
        let py = given.py();
        let made = |made: Result<Argument<'static>, gk::Error>| made.map_err(|error| exception(py, &error));
        let mut all = |parts: &Bound<PyAny>| -> PyResult<Vec<_>> {
            parts.try_iter()?.map(|part| self.convert(&part?, depth + 1)).collect()
        };
        if let Ok(number) = given.cast::<PyFloat>() {
            Ok(Argument::float(number.value()))
        } else if given.is_instance_of::<PyBool>() {
            made(Argument::new(given.is_truthy()?))
        } else if given.is_instance_of::<PyInt>() {
            let too_large = |_| PyValueError::new_err("this integer does not fit 64 bits");
            given
                .extract()
                .map(Argument::integer)
                .or_else(|_| made(Argument::new(given.extract::<u64>().map_err(too_large)?)))
        } else if given.get_type().is_subclass(imported!(py, "numpy", "ndarray")?)? {
            self.numpy(given)
        } else if let Ok(array) = given.cast::<Array>() {
            self.own(py, &array.get().0)
        } else if depth > MAX_DEPTH {
            Err(PyValueError::new_err(format!("it nests more than {MAX_DEPTH} deep")))
        } else if given.is_exact_instance_of::<PyTuple>() {
            all(given).map(Argument::tuple)
        } else if given.is_instance_of::<PyList>() {
            all(given).map(Argument::list)
        } else if let Ok(fields) = given.cast::<PyDict>() {
            let values = all(&fields.values())?;
            Ok(Argument::fields(fields.keys().iter().map(|name| name.to_string()).zip(values)))
        } else if given.is_none() {
            Ok(Argument::none())
        } else if let Ok(text) = given.cast::<PyString>() {
            made(Argument::new(text.to_str()?))
        } else if let Ok(value) = given.cast::<Value>() {
            made(Argument::new(&value.get().0))
        } else if let Ok(function) = given.cast::<Function>() {
            Ok(Argument::function(&function.get().function))
        } else if let Ok(shared) = given.cast::<Shared>() {
            made(Argument::new(gk::SharedSize(&shared.get().0)))
        } else {
            let (export, other): (Option<dlpack::Export>, Bound<PyAny>) =
                imported!(py, "gk._arrays", "adapted")?.call1((given,))?.extract()?;
            let Some(export) = export else { return self.convert(&other, depth + 1) };
            self.must_wait |= !export.4;
            self.lend(py, dlpack::import(export, self.host)?)
        }
    }

    fn numpy(&mut self, array: &Bound<PyAny>) -> PyResult<Argument<'static>> {
        let (py, (element, flaw)) = (array.py(), buffers::element_of(array)?);
        let Some(flaw) = flaw else { return self.lend(py, buffers::import(array, &element, self.host)?) };
        // An earlier field may differ in its name or type, which an empty array of the right layout will show.
        let shape = vec![0; array.getattr("ndim")?.extract::<usize>()?.max(1)];
        let mut memory = gk::Memory::new(0, &element, &shape);
        (memory.device, memory.writable) = (self.host, true);
        // SAFETY: it has no elements.
        let empty = Imported::of(py, unsafe { engine(py)?.foreign_array(memory, ()) }, 1)?;
        Ok(Argument::refused(&flaw, Some(self.lend(py, empty)?)))
    }

    /// `cpu` and `debug` have the same memory.
    fn own(&mut self, py: Python, array: &gk::Array<gk::Value>) -> PyResult<Argument<'static>> {
        let host = self.host;
        if array.device() == host || array.device().starts_with("cuda") {
            return self.lend(py, Imported { array: array.clone(), has_axes: true });
        }
        // SAFETY: there is no stream, and the new array holds the loan.
        let array = run(py, |engine| unsafe {
            let loan = std::sync::Arc::new(array.lend(None)?);
            let mut memory = loan.memory();
            memory.device = host;
            engine.foreign_array(memory, loan.clone())
        })?;
        self.lend(py, Imported { array, has_axes: true })
    }

    fn lend(&mut self, py: Python, Imported { mut array, has_axes }: Imported) -> PyResult<Argument<'static>> {
        let argument = if has_axes { Argument::new(&mut array) } else { Ok(Argument::element(&mut array)) };
        self.kept.push(array);
        argument.map_err(|error| exception(py, &error))
    }
}
