//! Arrays in memory that something else owns, and gk's arrays lent out.

use super::array::require_rank;
use crate::engine::errors::ArrayError;
use crate::engine::{Array, Descriptor, Element, Engine, Error, Value};
use crate::runtime::{self, DeviceName, Layout, Owner};

/// Where the elements of an array lie, for [`Engine::foreign_array`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Memory<'a> {
    /// `cpu` or `debug` for the host's memory, or `cuda:N` for that of a GPU's primary context.
    pub device: &'a str,
    /// That of the element at index 0 of every axis.
    pub address: usize,
    /// The type of the elements.
    pub element: &'a Descriptor,
    /// The extent of each axis.
    pub shape: &'a [usize],
    /// In bytes, of any order and sign. `None` stands for row-major with no gaps.
    pub strides: Option<&'a [isize]>,
    /// Whether gk may write it. It never does if elements may overlap.
    pub writable: bool,
    /// The CUDA stream in whose order the owner uses and frees it. gk's work on it waits for that stream, and that stream
    /// for gk's work. With none, it must be ready now, and the owner is dropped only when the GPU is idle.
    pub cuda_stream: Option<usize>,
}

impl<'a> Memory<'a> {
    /// Read-only and row-major, on `cpu`.
    pub fn new(address: usize, element: &'a Descriptor, shape: &'a [usize]) -> Memory<'a> {
        Memory { device: "cpu", address, element, shape, strides: None, writable: false, cuda_stream: None }
    }
}

/// Keeps an [`Array`] alive for something else that uses its memory. See [`Array::lend`].
#[derive(Debug)]
pub struct Loan {
    array: Array<Value>,
    element: Descriptor,
    address: usize,
    cuda_stream: Option<usize>,
}

impl Engine {
    /// An array in memory that `owner` keeps alive. Nothing is copied. The owner is dropped, on any thread, with the last
    /// handle to the array or to a view of it.
    ///
    /// ```
    /// use gk::{Memory, Plain};
    ///
    /// let (engine, numbers) = (gk::Engine::new()?, vec![1i32, 2, 3]);
    /// let element = i32::descriptor()?;
    /// let mut backwards = Memory::new(numbers[2..].as_ptr() as usize, &element, &[3]);
    /// backwards.strides = Some(&[-4]);
    /// // SAFETY: the vector holds these elements, and nothing else can reach it.
    /// let array = unsafe { engine.foreign_array(backwards, numbers)? };
    /// assert_eq!(array.cast::<i32>()?.to_vec()?, [3, 2, 1]);
    /// # Ok::<(), gk::Error>(())
    /// ```
    ///
    /// # Safety
    /// While `owner` lives, all from the lowest element to the highest is initialised memory of that device, and the
    /// stream is alive. Nothing else writes the elements while gk uses them, or reads them while gk writes. gk may write
    /// any byte to a `bool` or a tag.
    pub unsafe fn foreign_array(
        &self,
        memory: Memory,
        owner: impl Send + Sync + 'static,
    ) -> Result<Array<Value>, Error> {
        let Memory { address, element: Descriptor(element), shape, .. } = memory;
        self.enter_refusing(|| {
            require_rank(shape)?;
            let packed = Layout::contiguous(shape, element.size())?;
            let strides = memory.strides.unwrap_or(packed.strides());
            if strides.len() != shape.len() {
                return Err(ArrayError::StrideCount { rank: shape.len(), found: strides.len() }.into());
            }
            let layout = packed.with_strides(strides, address).ok_or(ArrayError::OutsideMemory)?;
            let starts = layout.strides().iter().fold(address, |all, stride| all | stride.unsigned_abs());
            if layout.bytes() > 0 && !starts.is_multiple_of(element.align()) {
                return Err(ArrayError::Misaligned { element: element.clone() }.into());
            }
            let device = self.0.runtime.device(DeviceName::parse(memory.device)?)?;
            let owner = Owner { _guard: Box::new(owner), is_read_only: !memory.writable, stream: memory.cuda_stream };
            // SAFETY: the elements are aligned, and the caller promises the rest.
            Array::adopt(self, unsafe { runtime::Array::foreign(&device, address as u64, layout, owner) }, element)
        })
    }
}

impl<T: Element> Array<T> {
    /// Lends its memory to something else. On a GPU, later work on `cuda_stream` waits for gk's so far. With none, this
    /// waits for that work itself, and gives its fault.
    ///
    /// ```
    /// let engine = gk::Engine::builder().device("cpu").build()?;
    /// // SAFETY: there is no stream.
    /// let loan = unsafe { engine.array(&[1u8, 2, 3])?.slice(0, 1..)?.lend(None)? };
    /// // SAFETY: the loan keeps the elements alive, and nothing writes them.
    /// assert_eq!(unsafe { *(loan.memory().address as *const u8) }, 2);
    /// # Ok::<(), gk::Error>(())
    /// ```
    ///
    /// # Safety
    /// The stream is a live one of the array's context.
    pub unsafe fn lend(&self, cuda_stream: Option<usize>) -> Result<Loan, Error> {
        // SAFETY: this is the caller's promise.
        let address =
            self.locked(&self.read_only, |session| unsafe { self.writable.lend_out(session, cuda_stream) })?;
        let array = self.cast()?;
        Ok(Loan { element: array.descriptor(), array, address: address as usize, cuda_stream })
    }
}

impl Loan {
    /// Where the elements lie. They stay there until the loan is dropped.
    pub fn memory(&self) -> Memory<'_> {
        let Loan { array, element, address, cuda_stream } = self;
        let (device, strides, writable) = (array.device(), Some(array.strides()), array.is_writable());
        Memory {
            device,
            address: *address,
            element,
            shape: array.shape(),
            strides,
            writable,
            cuda_stream: *cuda_stream,
        }
    }
}

/// Work that the borrower has started on a GPU may go on: the memory is not reused before it has ended.
impl Drop for Loan {
    fn drop(&mut self) {
        self.array.engine.0.runtime.take_back(runtime::Array::clone(&self.array.writable));
    }
}
