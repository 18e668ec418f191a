//! NumPy's arrays, through the buffer protocol.

use crate::arguments::Imported;
use crate::engine::engine;
use crate::imported;
use crate::values::Descriptor;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3::{ffi, intern};
use std::mem::ManuallyDrop;

/// While it lives, its exporter can neither free nor move the memory.
struct Exported(ManuallyDrop<Box<ffi::Py_buffer>>);

// SAFETY: it is only read, and it is released with the GIL.
unsafe impl Send for Exported {}
// SAFETY: as above.
unsafe impl Sync for Exported {}

impl Drop for Exported {
    fn drop(&mut self) {
        // SAFETY: the view is not used here again.
        let mut view = unsafe { ManuallyDrop::take(&mut self.0) };
        // SAFETY: the view was filled, and is released once. If Python has ended, so has the exporter.
        crate::owners::release(move || unsafe { ffi::PyBuffer_Release(&mut *view) });
    }
}

/// The type of an array's elements, and what is wrong with their layout if anything is.
pub fn element_of(array: &Bound<PyAny>) -> PyResult<(gk::Descriptor, Option<String>)> {
    let py = array.py();
    let dtype = array.getattr(intern!(py, "dtype"))?;
    let own = imported!(py, "gk._types", "OWN_DTYPES")?.cast::<PyDict>()?.get_item(dtype.as_ptr().addr())?;
    let found = own.map_or_else(|| imported!(py, "gk._types", "ELEMENTS")?.get_item(dtype), Ok)?;
    let (element, flaw): (Bound<Descriptor>, _) = found.extract()?;
    Ok((element.get().0.clone(), flaw))
}

/// `host` is the device that stands for the host's memory.
pub fn import(array: &Bound<PyAny>, element: &gk::Descriptor, host: &str) -> PyResult<Imported> {
    let (py, mut view) = (array.py(), Box::new(ffi::Py_buffer::new()));
    // SAFETY: the view is room for one, and stays where it is.
    if unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), &mut *view, ffi::PyBUF_STRIDES) } != 0 {
        return Err(PyErr::fetch(py));
    }
    let exported = Exported(ManuallyDrop::new(view));
    let ffi::Py_buffer { buf, ndim, shape, strides, readonly, itemsize, .. } = **exported.0;
    if itemsize as usize != element.size() {
        return Err(pyo3::exceptions::PyBufferError::new_err("its `dtype` is not that of its memory"));
    }
    let mut memory = gk::Memory::new(buf as usize, element, &[1]);
    (memory.device, memory.writable) = (host, readonly == 0);
    // SAFETY: the protocol gives so many extents and strides, none of the extents negative. They and the memory last
    // as long as the view, which the array holds.
    unsafe {
        if ndim > 0 {
            memory.shape = std::slice::from_raw_parts(shape.cast(), ndim as usize);
            memory.strides = Some(std::slice::from_raw_parts(strides, ndim as usize));
        }
        let exported = std::sync::Arc::new(exported);
        Imported::of(py, engine(py)?.foreign_array(memory, exported.clone()), ndim)
    }
}
