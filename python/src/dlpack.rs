//! DLPack, version 1 and the form before it, in both directions.

use crate::arguments::Imported;
use crate::engine::engine;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use std::ffi::{CStr, c_void};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
const MAJOR_VERSION: u32 = 1;
/// More axes than any producer has.
const MAX_AXES: i32 = 64;

/// Each type's name, code and bits.
const TYPES: [(&str, u8, u8); 15] = [
    ("f32", 2, 32),
    ("f64", 2, 64),
    ("f16", 2, 16),
    ("bf16", 4, 16),
    ("c64", 5, 64),
    ("c128", 5, 128),
    ("bool", 6, 8),
    ("i8", 0, 8),
    ("i16", 0, 16),
    ("i32", 0, 32),
    ("i64", 0, 64),
    ("u8", 1, 8),
    ("u16", 1, 16),
    ("u32", 1, 32),
    ("u64", 1, 64),
];

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null stands for row-major with no gaps.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Unversioned)>,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: Tensor,
}

/// Either form of a tensor with its deleter.
trait Managed: Sized + 'static {
    /// The name of its capsule, before and after a consumer has taken it.
    const NAMES: [&CStr; 2];

    fn new(tensor: Tensor, flags: u64, context: *mut c_void) -> Self;
    /// With its flags. `None` if its version is one of which only the deleter may be used.
    fn tensor(&self) -> Option<(&Tensor, u64)>;
    fn context(&self) -> *mut c_void;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for Unversioned {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, _: u64, context: *mut c_void) -> Self {
        Unversioned { tensor, context, deleter: Some(delete) }
    }
    fn tensor(&self) -> Option<(&Tensor, u64)> {
        Some((&self.tensor, 0))
    }
    fn context(&self) -> *mut c_void {
        self.context
    }
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, flags: u64, context: *mut c_void) -> Self {
        Versioned { major: MAJOR_VERSION, minor: 0, context, deleter: Some(delete), flags, tensor }
    }
    fn tensor(&self) -> Option<(&Tensor, u64)> {
        (self.major == MAJOR_VERSION).then_some((&self.tensor, self.flags))
    }
    fn context(&self) -> *mut c_void {
        self.context
    }
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// A tensor that has been taken from its capsule.
struct Taken<M: Managed>(*mut M);

// SAFETY: it is only read, and its deleter is called with the GIL.
unsafe impl<M: Managed> Send for Taken<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Taken<M> {}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        let managed = self.0;
        // SAFETY: its consumer calls the deleter once. If Python has ended, so has the producer.
        crate::owners::release(move || unsafe {
            (*managed).deleter().into_iter().for_each(|deleter| deleter(managed))
        });
    }
}

/// The tensor in `capsule`, if that is an unused one of this form.
fn unused<M: Managed>(capsule: *mut ffi::PyObject) -> Option<*mut M> {
    // SAFETY: the test takes any object, and sets no exception.
    unsafe {
        let name = M::NAMES[0].as_ptr();
        (ffi::PyCapsule_IsValid(capsule, name) != 0).then(|| ffi::PyCapsule_GetPointer(capsule, name).cast())
    }
}

/// What the producer's Python side has given.
#[derive(FromPyObject)]
pub struct Export<'py>(
    Bound<'py, PyAny>,
    /// The CUDA stream that it is ready on.
    Option<usize>,
    /// What keeps that stream alive.
    Py<PyAny>,
    /// Whether its library lets it be written.
    bool,
    /// Whether its library works on that stream. If not, the call must be waited for.
    pub bool,
);

pub fn import(export: Export, host: &str) -> PyResult<Imported> {
    match (unused::<Versioned>(export.0.as_ptr()), unused::<Unversioned>(export.0.as_ptr())) {
        (Some(managed), _) => take(managed, export, host),
        (_, Some(managed)) => take(managed, export, host),
        _ => Err(PyBufferError::new_err("its `__dlpack__` gives no unused capsule")),
    }
}

fn take<M: Managed>(
    managed: *mut M,
    Export(capsule, stream, keeper, writable, _): Export,
    host: &str,
) -> PyResult<Imported> {
    let py = capsule.py();
    // SAFETY: the name is static. From here on, the capsule no longer calls the deleter.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr()) };
    let (taken, refuse) = (Taken(managed), |why: String| PyBufferError::new_err(why));
    // SAFETY: it lasts until its deleter is called.
    let found = unsafe { &*managed }.tensor();
    let (tensor, flags) = found.ok_or_else(|| refuse(format!("its DLPack is not of version {MAJOR_VERSION}")))?;
    let &Tensor { code, bits, lanes, ndim, .. } = tensor;
    let name = TYPES.iter().find(|known| (known.1, known.2, 1) == (code, bits, lanes)).map(|known| known.0);
    let element = name.and_then(|name| gk::Descriptor::scalar(name).ok());
    let element = element.ok_or_else(|| refuse(format!("gk has no type for DLPack's code {code} with {bits} bits")))?;
    let device = match tensor.device_type {
        CPU | CUDA_HOST => host.to_owned(),
        CUDA | CUDA_MANAGED => format!("cuda:{}", tensor.device_id),
        other => return Err(refuse(format!("gk cannot use DLPack's device type {other}"))),
    };
    if !(0..=MAX_AXES).contains(&ndim) || ndim > 0 && tensor.shape.is_null() {
        return Err(refuse("its DLPack tensor has no valid shape".into()));
    }
    // SAFETY: each of the two arrays has so many numbers.
    let numbers = |start: *const i64| (0..ndim as usize).map(move |axis| unsafe { *start.add(axis) });
    // What is out of range here is then refused as too large.
    let shape: Vec<usize> = numbers(tensor.shape).map(|extent| extent as usize).collect();
    let in_bytes = |stride: i64| (stride as isize).saturating_mul(element.size() as isize);
    let strides =
        (ndim > 0 && !tensor.strides.is_null()).then(|| Vec::from_iter(numbers(tensor.strides).map(in_bytes)));
    let address = (tensor.data as usize).wrapping_add(tensor.byte_offset as usize);
    let mut memory = gk::Memory::new(address, &element, if ndim == 0 { &[1] } else { &shape });
    (memory.device, memory.strides, memory.cuda_stream) = (&device, strides.as_deref(), stream);
    // What is written to a copy would be lost.
    memory.writable = writable && flags & (READ_ONLY | IS_COPIED) == 0;
    // SAFETY: the producer keeps the memory until its deleter is called, and the keeper holds the stream.
    Imported::of(py, unsafe { engine(py)?.foreign_array(memory, (taken, keeper)) }, ndim)
}

/// What a tensor that gk gives refers to.
struct Context {
    _loan: gk::Loan,
    /// The extents, and then the strides.
    numbers: Vec<i64>,
}

/// It needs no GIL.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `capsule_of` has made both boxes, and a deleter is called once.
    unsafe { drop(Box::from_raw(Box::from_raw(managed).context().cast::<Context>())) }
}

unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: no consumer has taken it.
    unused::<M>(capsule).into_iter().for_each(|managed| unsafe { delete(managed) });
}

fn capsule_of<M: Managed>(py: Python, tensor: Tensor, flags: u64, context: Context) -> PyResult<Bound<PyAny>> {
    let managed = Box::into_raw(Box::new(M::new(tensor, flags, Box::into_raw(Box::new(context)).cast())));
    // SAFETY: the name is static, and the capsule owns the tensor if there is one.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAMES[0].as_ptr(), Some(delete_if_unused::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
    }
}

/// The kind and the number of a device.
pub fn device_of(name: &str) -> (i32, i32) {
    name.strip_prefix("cuda:").and_then(|number| number.parse().ok()).map_or((CPU, 0), |number| (CUDA, number))
}

/// `axes` are the extents and the strides in bytes of an array of `element`s, which are multiples of its size.
pub fn export<'py>(
    py: Python<'py>,
    loan: gk::Loan,
    (element, axes): (gk::Descriptor, Vec<(usize, isize)>),
    is_versioned: bool,
    is_copy: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let &(_, code, bits) = TYPES.iter().find(|known| Some(known.0) == element.name()).ok_or_else(|| {
        PyBufferError::new_err(format!("DLPack has no type for `{element}`; `numpy.asarray` takes this array"))
    })?;
    let memory = loan.memory();
    let flags = if memory.writable { 0 } else { READ_ONLY } | if is_copy { IS_COPIED } else { 0 };
    let (device_type, device_id) = device_of(memory.device);
    let data = if memory.shape.contains(&0) { std::ptr::null_mut() } else { memory.address as *mut c_void };
    let strides = axes.iter().map(|(_, stride)| (stride / element.size() as isize) as i64);
    let context =
        Context { numbers: axes.iter().map(|(extent, _)| *extent as i64).chain(strides).collect(), _loan: loan };
    let (shape, strides) = (context.numbers.as_ptr(), context.numbers[axes.len()..].as_ptr());
    let tensor = Tensor {
        data,
        device_type,
        device_id,
        ndim: axes.len() as i32,
        code,
        bits,
        lanes: 1,
        shape,
        strides,
        byte_offset: 0,
    };
    if is_versioned {
        capsule_of::<Versioned>(py, tensor, flags, context)
    } else {
        capsule_of::<Unversioned>(py, tensor, flags, context)
    }
}
