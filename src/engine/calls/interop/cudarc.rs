//! The application's own cudarc buffers, used where they lie.
//!
//! A call follows the buffer's stream, and that stream then follows the call. So to cudarc, which may free the buffer
//! as soon as the borrow ends, the call is like any work on that stream.

use crate::device::cuda::ApplicationStream;
use crate::diagnostic::{OrBug, Result, errors};
use crate::engine::calls::erased::{AnyArg, Elements, Finaliser, Kind, Shape};
use crate::engine::data::plain::limited_bytes;
use crate::engine::data::spread::in_place;
use crate::runtime::{Array, Layout, Session};
use crate::types::Type;
use crate::{Error, Plain};
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};
use std::sync::Arc;

errors! {
    pub enum CudarcError: Refused {
        OtherContext { device: String } => ("this buffer is not in the CUDA context of the engine on {device}")
            .help("build the engine with `cuda_stream`");
        WritableBool { element: Type } => ("a cudarc buffer of `{element}` cannot be written: gk's `bool` may be any byte");
    }
}

impl ApplicationStream for CudaStream {
    fn handle(&self) -> usize {
        self.cu_stream() as usize
    }

    fn context(&self) -> usize {
        self.context().cu_ctx() as usize
    }

    fn ordinal(&self) -> usize {
        self.context().ordinal()
    }
}

pub struct Buffer<'h> {
    address: u64,
    stream: Arc<CudaStream>,
    /// Tells cudarc that the work so far on `stream` has used the buffer. It holds the borrow.
    record_use: Finaliser<'h>,
}

impl Buffer<'_> {
    /// [`Buffer::give_back`] must follow the work on the array.
    pub fn array(&self, session: &mut Session, layout: Layout) -> Result<Array> {
        let device = session.device()?.clone();
        let stream = session.stream.as_ref().or_bug("a session with a device has no stream");
        if stream.cuda_context()? != Some(ApplicationStream::context(&*self.stream)) {
            return Err(CudarcError::OtherContext { device: device.name().into() }.into());
        }
        // SAFETY: the stream is alive, and of this context. The elements are borrowed until `give_back`, and whatever
        // the application does with them after that follows the work.
        unsafe {
            stream.order_with(self.stream.handle(), false)?;
            Ok(Array::lent(&device, self.address, layout))
        }
    }

    pub fn give_back(self, session: &mut Session) {
        let stream = session.stream.as_ref().or_bug("a session that used a buffer has no stream");
        // SAFETY: `array` found the stream to be of this context.
        if unsafe { stream.order_with(self.stream.handle(), true) }.is_err() {
            // If this fails too the context is lost, and no work is running in it.
            let _ = stream.wait();
        }
        (self.record_use)();
    }
}

fn erased<T: Plain>(len: usize, writable: bool, buffer: Buffer<'_>) -> Result<AnyArg<'_>, Error> {
    let ty = in_place::<T>().map_err(Error::bare)?;
    if writable && !limited_bytes(&ty).is_empty() {
        return Err(Error::bare(CudarcError::WritableBool { element: ty }));
    }
    Ok(AnyArg(Kind::Foreign(Elements { ty, shape: Shape::from_slice(&[len]), writable }, Box::new(buffer))))
}

fn read<T: Plain>(buffer: &impl DevicePtr<T>) -> Result<AnyArg<'_>, Error> {
    let stream = buffer.stream();
    let (address, _) = buffer.device_ptr(stream);
    let record_use = Box::new(move || drop(buffer.device_ptr(stream)));
    erased::<T>(buffer.len(), false, Buffer { address, stream: stream.clone(), record_use })
}

fn written<T: Plain>(buffer: &mut impl DevicePtrMut<T>) -> Result<AnyArg<'_>, Error> {
    let (stream, len) = (buffer.stream().clone(), buffer.len());
    let (address, _) = buffer.device_ptr_mut(&stream);
    let same = stream.clone();
    let record_use = Box::new(move || drop(buffer.device_ptr_mut(&same)));
    erased::<T>(len, true, Buffer { address, stream, record_use })
}

arguments! {
    ['a: 'h, T: Plain] &'a CudaSlice<T> => |buffer| read(buffer);
    ['a: 'h, T: Plain] &'a CudaView<'_, T> => |buffer| read(buffer);
    ['a: 'h, T: Plain] &'a CudaViewMut<'_, T> => |buffer| read(buffer);
    ['a: 'h, T: Plain] &'a mut CudaSlice<T> => |buffer| written(buffer);
    ['a: 'h, T: Plain] &'a mut CudaViewMut<'_, T> => |buffer| written(buffer);
}
