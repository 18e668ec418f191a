//! Plain types, and values between Python and gk.

use crate::arguments::MAX_DEPTH;
use crate::arrays::Array;
use crate::engine::{exception, refusal};
use crate::imported;
use gk::{Data, Dynamic};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyDict, PyFloat, PyInt, PyList, PyTuple};

#[pyclass(frozen, eq, hash, module = "gk._gk")]
#[derive(PartialEq, Hash)]
pub struct Descriptor(pub gk::Descriptor);

/// A plain value with its type, as an argument.
#[pyclass(frozen)]
pub struct Value(pub gk::Value);

type Fields = Vec<(String, usize, Descriptor)>;

fn listed(fields: Vec<gk::Field>) -> Fields {
    fields.into_iter().map(|field| (field.name, field.offset, Descriptor(field.descriptor))).collect()
}

fn made(py: Python, made: Result<gk::Descriptor, gk::Error>) -> PyResult<Descriptor> {
    made.map(Descriptor).map_err(|error| exception(py, &error))
}

#[pymethods]
impl Descriptor {
    #[staticmethod]
    fn scalar(py: Python, name: &str) -> PyResult<Descriptor> {
        made(py, gk::Descriptor::scalar(name))
    }

    #[staticmethod]
    fn record(py: Python, name: &str, fields: Vec<(String, Bound<Descriptor>)>) -> PyResult<Descriptor> {
        let fields = Vec::from_iter(fields.iter().map(|(name, ty)| (&name[..], ty.get().0.clone())));
        made(py, gk::Descriptor::record(name, &fields))
    }

    fn repeated(&self, py: Python, len: usize) -> PyResult<Descriptor> {
        made(py, self.0.repeated(len))
    }

    #[getter]
    fn name(&self) -> Option<&str> {
        self.0.name()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn element(&self) -> Option<(Descriptor, usize)> {
        self.0.element().map(|(element, len)| (Descriptor(element), len))
    }

    #[getter]
    fn fields(&self) -> Fields {
        listed(self.0.fields())
    }

    #[getter]
    fn variants(&self) -> Vec<(String, Fields)> {
        self.0.variants().into_iter().map(|(name, fields)| (name, listed(fields))).collect()
    }

    fn value(&self, given: &Bound<PyAny>) -> PyResult<Value> {
        self.0.value(data(given, 0)?).map(Value).map_err(|error| exception(given.py(), &error))
    }

    /// What `given` is as a value of this type.
    fn rounded<'py>(&self, given: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let dynamic = self.value(given)?.0.to_dynamic().map_err(|error| exception(given.py(), &error))?;
        to_python(given.py(), dynamic)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

fn data(given: &Bound<PyAny>, depth: usize) -> PyResult<Data> {
    let py = given.py();
    let all =
        |parts: &Bound<PyAny>| parts.try_iter()?.map(|part| data(&part?, depth + 1)).collect::<PyResult<Vec<_>>>();
    Ok(if depth > MAX_DEPTH {
        return Err(refusal(py, &format!("this value nests more than {MAX_DEPTH} deep")));
    } else if given.is_instance_of::<PyBool>() {
        given.is_truthy()?.into()
    } else if given.is_instance_of::<PyInt>()
        && let Ok(number) = given.extract::<i64>()
    {
        number.into()
    } else if given.is_instance_of::<PyInt>()
        && let Ok(number) = given.extract::<u64>()
    {
        number.into()
    } else if let Ok(number) = given.cast::<PyFloat>() {
        Data::rounded(number.value())
    } else if given.is_none() {
        Data::variant("None", Vec::<Data>::new())
    } else if let Ok(fields) = given.cast::<PyDict>() {
        let field =
            |pair: Bound<PyAny>| Ok((pair.get_item(0)?.str()?.to_string(), data(&pair.get_item(1)?, depth + 1)?));
        Data::named(fields.items().iter().map(field).collect::<PyResult<Vec<_>>>()?)
    } else if given.is_exact_instance_of::<PyTuple>() || given.is_instance_of::<PyList>() {
        all(given)?.into()
    } else {
        let (variant, plain): (Option<String>, Bound<PyAny>) =
            imported!(py, "gk._values", "plain")?.call1((given,))?.extract()?;
        let plain = data(&plain, depth + 1)?;
        variant.map_or(plain.clone(), |variant| Data::variant(&variant, plain))
    })
}

pub fn to_python(py: Python, value: Dynamic) -> PyResult<Bound<PyAny>> {
    let all = |parts: Vec<Dynamic>| parts.into_iter().map(|part| to_python(py, part)).collect::<PyResult<Vec<_>>>();
    match value {
        Dynamic::Bool(value) => value.into_bound_py_any(py),
        Dynamic::Integer(number) => number.into_bound_py_any(py),
        Dynamic::Float(number) => number.into_bound_py_any(py),
        Dynamic::Complex(re, im) => Ok(PyComplex::from_doubles(py, re, im).into_any()),
        Dynamic::Text(text) => text.into_bound_py_any(py),
        Dynamic::Array(array) => Array(array).into_bound_py_any(py),
        Dynamic::List(items) => all(items)?.into_bound_py_any(py),
        Dynamic::Tuple(parts) if parts.is_empty() => Ok(py.None().into_bound(py)),
        Dynamic::Tuple(parts) => Ok(PyTuple::new(py, all(parts)?)?.into_any()),
        Dynamic::Optional(held) => held.map_or(Ok(py.None().into_bound(py)), |held| to_python(py, *held)),
        Dynamic::Record(record) => {
            let (names, values): (Vec<String>, Vec<Dynamic>) = record.fields.into_iter().unzip();
            let args = (record.name, record.descriptor.map(Descriptor), record.variant, names, all(values)?);
            imported!(py, "gk._values", "rebuilt")?.call1(args)
        }
        other => Err(refusal(py, &format!("Python has no form of {other:?}"))),
    }
}
