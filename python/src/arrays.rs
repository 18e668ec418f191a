//! `gk.Array`.

use crate::engine::run;
use crate::values::Descriptor;
use crate::{dlpack, imported};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// An array that a call has given. It keeps its memory alive, whatever becomes of its module.
///
/// `numpy.asarray` and each library's `from_dlpack` use it where it lies. Elements that are fixed arrays are further axes.
#[pyclass(frozen, weakref, module = "gk")]
pub struct Array(pub gk::Array<gk::Value>);

/// Keeps memory alive for NumPy.
#[pyclass(frozen)]
struct Loan(#[allow(dead_code, reason = "it is held until it is dropped")] gk::Loan);

/// The type under all levels of fixed array, and the extent and stride of each axis and level.
fn unfolded(array: &gk::Array<gk::Value>) -> (gk::Descriptor, Vec<(usize, isize)>) {
    let mut axes: Vec<_> = array.shape().iter().copied().zip(array.strides().iter().copied()).collect();
    let mut element = array.descriptor();
    while let Some((inner, len)) = element.element() {
        axes.push((len, inner.size() as isize));
        element = inner;
    }
    (element, axes)
}

#[pymethods]
impl Array {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, unfolded(&self.0).1.into_iter().map(|(extent, _)| extent))
    }

    /// How many axes it has.
    #[getter]
    fn ndim(&self) -> usize {
        unfolded(&self.0).1.len()
    }

    /// NumPy's type for its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        imported!(py, "gk._types", "dtype_of")?.call1((Descriptor(unfolded(&self.0).0),))
    }

    /// `cpu`, `debug` or `cuda:N`.
    #[getter]
    fn device(&self) -> &str {
        self.0.device()
    }

    /// A copy on a device.
    fn to(&self, py: Python, device: &str) -> PyResult<Array> {
        run(py, |_| self.0.to(device)).map(Array)
    }

    /// Its elements as nested lists.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.__array__(py, None, None)?.call_method0("tolist")
    }

    fn __len__(&self) -> usize {
        self.0.shape()[0]
    }

    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.__array__(index.py(), None, None)?.get_item(index)
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.__array__(py, None, None)?.call_method0("__iter__")
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("gk.Array({}, shape={}, device='{}')", unfolded(&self.0).0, self.shape(py)?, self.0.device()))
    }

    /// An array on a GPU is copied.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let is_host = self.__dlpack_device__().0 == dlpack::CPU;
        if !is_host && copy == Some(false) {
            return Err(PyValueError::new_err("an array on a GPU must be copied for NumPy"));
        }
        let (loan, (element, axes)) = run(py, |_| {
            let array = if is_host { self.0.clone() } else { self.0.to("cpu")? };
            // SAFETY: there is no stream.
            Ok((unsafe { array.lend(None) }?, unfolded(&array)))
        })?;
        let (address, writable) = (loan.memory().address, loan.memory().writable);
        imported!(py, "gk._arrays", "view")?.call1((
            Loan(loan),
            address,
            writable,
            Descriptor(element),
            axes,
            dtype,
            copy,
        ))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device_of(self.0.device())
    }

    /// It is copied, unless `copy` forbids that, if it runs backwards, is asked for on another device, or is read-only
    /// and the consumer could not be told.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (own, is_versioned) = (self.__dlpack_device__(), max_version.is_some_and(|(major, _)| major >= 1));
        let target = dl_device.unwrap_or(own);
        let (device, stream) = match (target, stream) {
            ((dlpack::CPU, 0), None | Some(-1)) => ("cpu".into(), None),
            // With -1 the consumer needs no order, and following the legacy stream holds up no other.
            ((dlpack::CUDA, number), None | Some(-1)) => (format!("cuda:{number}"), Some(1)),
            ((dlpack::CUDA, number), Some(stream @ 1..)) => (format!("cuda:{number}"), Some(stream as usize)),
            _ => {
                return Err(PyBufferError::new_err(format!(
                    "gk has no stream {stream:?} on DLPack's device {target:?}"
                )));
            }
        };
        let (element, axes) = unfolded(&self.0);
        // PyTorch ends the process at a negative stride.
        let is_awkward = axes
            .iter()
            .any(|(_, stride)| *stride < 0 && copy.is_none() || stride % element.size().max(1) as isize != 0);
        let needs_copy = is_awkward || target != own || !is_versioned && !self.0.is_writable();
        if needs_copy && copy == Some(false) {
            return Err(PyBufferError::new_err("this array cannot be given as asked without a copy"));
        }
        let is_copy = needs_copy || copy == Some(true);
        let (loan, layout) = run(py, |_| {
            let array = if is_copy { self.0.to(&device)? } else { self.0.clone() };
            // SAFETY: the protocol has the consumer give a live stream.
            Ok((unsafe { array.lend(stream) }?, unfolded(&array)))
        })?;
        dlpack::export(py, loan, layout, is_versioned, is_copy)
    }
}
