//! The application's own cudarc buffers, used where they lie.
//!
//! A call follows the buffer's stream, and that stream then follows the call. So to cudarc, which may free the buffer
//! as soon as the borrow ends, the call is like any work on that stream.

use crate::diagnostic::Result;
use crate::engine::argument::{Afterwards, Elements, Given, Kind, Shape};
use crate::engine::array::refusal;
use crate::engine::plain::bool_offsets;
use crate::runtime::{Array, Layout, Session};
use crate::{Arg, Error, Plain};
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice};
use std::sync::Arc;

pub struct Buffer<'h> {
    address: u64,
    stream: Arc<CudaStream>,
    /// Tells cudarc that the work so far on `stream` has used the buffer. It holds the borrow.
    note_use: Afterwards<'h>,
}

impl Buffer<'_> {
    /// [`Buffer::give_back`] must follow the work on the array.
    pub fn array(&self, session: &mut Session, layout: Layout) -> Result<Array> {
        let (device, context) = (session.device()?.clone(), self.stream.context().cu_ctx() as usize);
        let Some(own) = session.stream.as_ref().filter(|own| own.cuda_context().is_ok_and(|own| own == Some(context)))
        else {
            let error = refusal(format!("this buffer is not in the CUDA context of the engine on {}", device.name()));
            return Err(error.help("build the engine with `cuda_stream`"));
        };
        // SAFETY: the stream is alive, and of this context. The elements are borrowed until `give_back`, and whatever
        // the application does with them after that follows the work.
        unsafe {
            own.meet(self.stream.cu_stream() as usize, true)?;
            Ok(Array::lent(&device, self.address, layout))
        }
    }

    pub fn give_back(self, session: &mut Session) {
        // SAFETY: `array` found the stream to be of this context.
        let met = session.stream.as_ref().map(|own| unsafe { own.meet(self.stream.cu_stream() as usize, false) });
        if !matches!(met, Some(Ok(()))) {
            // If this fails too the context is lost, and no work is running in it.
            let _ = self.stream.context().synchronize();
        }
        (self.note_use)();
    }
}

fn given<T: Plain>(len: usize, writable: bool, buffer: Buffer<'_>) -> Result<Given<'_>, Error> {
    let ty = T::descriptor()?.0;
    if writable && !bool_offsets(&ty).is_empty() {
        return Err(Error::refused(format!(
            "a cudarc buffer of `{ty}` cannot be written: gk's `bool` may be any byte"
        )));
    }
    Ok(Given(Kind::Foreign(Elements { ty, shape: Shape::from_slice(&[len]), writable }, Box::new(buffer))))
}

macro_rules! read {
    ($($buffer:ty),*) => {$(
        impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a $buffer {
            fn give(self) -> Result<Given<'h>, Error> {
                let stream = DeviceSlice::stream(self);
                let (address, _) = self.device_ptr(stream);
                let note_use = Box::new(move || drop(self.device_ptr(stream)));
                given::<T>(self.len(), false, Buffer { address, stream: stream.clone(), note_use })
            }
        }
    )*};
}

macro_rules! written {
    ($($buffer:ty),*) => {$(
        impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a mut $buffer {
            fn give(self) -> Result<Given<'h>, Error> {
                let (stream, len) = (DeviceSlice::stream(self).clone(), self.len());
                let (address, _) = self.device_ptr_mut(&stream);
                let own = stream.clone();
                let note_use = Box::new(move || drop(self.device_ptr_mut(&own)));
                given::<T>(len, true, Buffer { address, stream, note_use })
            }
        }
    )*};
}

read!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
written!(CudaSlice<T>, CudaViewMut<'_, T>);
