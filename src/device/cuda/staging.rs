//! Large copies between pageable memory and the GPU.
//!
//! The driver passes such memory through a pinned buffer on one thread, and that thread is slower than the bus. Here
//! several threads do it, each filling one chunk while its other is on the way.

use super::context::{Context, checked};
use crate::diagnostic::Result;
use cudarc::driver::{result, sys};
use parking_lot::Mutex;

const CHUNK_BYTES: usize = 2 << 20;
const MAX_LANES: usize = 8;
/// Below this, starting the threads costs more than they save.
pub const STAGED_BYTES: usize = 16 << 20;
const ACTION: &str = "copy data";

/// Pinned memory, and the `CUevent` that follows its latest copy. Its context is current whenever it is used.
struct Chunk {
    memory: usize,
    event: usize,
}

impl Chunk {
    fn new() -> Option<Chunk> {
        let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).ok()?;
        let mut chunk = Chunk { memory: 0, event: event as usize };
        // SAFETY: the memory is new, and is read only where a copy has filled it.
        chunk.memory = unsafe { result::malloc_host(CHUNK_BYTES, 0) }.ok()? as usize;
        Some(chunk)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`. One that was never recorded counts as reached.
        checked(ACTION, unsafe { result::event::synchronize(self.event as sys::CUevent) })
    }

    /// # Safety
    /// As for [`upload`], and `data` fits a chunk.
    unsafe fn send(&mut self, stream: sys::CUstream, address: u64, data: &[u8]) -> Result<()> {
        self.wait()?;
        // SAFETY: the chunk's last copy has ended, and the caller promises the rest.
        checked(ACTION, unsafe {
            std::ptr::copy_nonoverlapping(data.as_ptr(), self.memory as *mut u8, data.len());
            (sys::cuMemcpyHtoDAsync_v2(address, self.memory as *const _, data.len(), stream).result())
                .and_then(|()| result::event::record(self.event as sys::CUevent, stream))
        })
    }

    /// # Safety
    /// As for [`download`], and `len` fits a chunk.
    unsafe fn ask(&mut self, stream: sys::CUstream, address: u64, len: usize) -> Result<()> {
        self.wait()?;
        // SAFETY: as in `send`.
        checked(ACTION, unsafe {
            (sys::cuMemcpyDtoHAsync_v2(self.memory as *mut _, address, len, stream).result())
                .and_then(|()| result::event::record(self.event as sys::CUevent, stream))
        })
    }

    /// # Safety
    /// `into` is as long as what was last asked for.
    unsafe fn receive(&self, into: &mut [u8]) -> Result<()> {
        self.wait()?;
        // SAFETY: the copy that filled these bytes has ended.
        unsafe { std::ptr::copy_nonoverlapping(self.memory as *const u8, into.as_mut_ptr(), into.len()) };
        Ok(())
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let _ = self.wait();
        // SAFETY: both are its own, and no copy is using them.
        unsafe {
            let _ = result::event::destroy(self.event as sys::CUevent);
            if self.memory != 0 {
                let _ = result::free_host(self.memory as *mut _);
            }
        }
    }
}

/// What one thread copies through.
pub struct Lane([Chunk; 2]);

/// Runs `work` on each lane, at once as far as threads can be had. `None` if the system will pin no memory.
fn on_lanes(context: &Context, work: impl Fn(&mut Lane) -> Result<()> + Sync) -> Option<Result<()>> {
    let mut lanes = context.lanes.lock();
    if lanes.is_empty() {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_LANES);
        lanes.extend((0..count).map_while(|_| Some(Lane([Chunk::new()?, Chunk::new()?]))));
    }
    let (own, others) = lanes.split_first_mut()?;
    let outcome = Mutex::new(Ok(()));
    let run = |lane: &mut Lane| {
        if let Err(error) = context.enter().and_then(|()| work(lane)) {
            *outcome.lock() = Err(error);
        }
    };
    std::thread::scope(|scope| {
        for lane in others {
            // The lanes share one queue of pieces, so the others do the part of a thread that cannot start.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || run(lane));
        }
        run(own);
    });
    Some(outcome.into_inner())
}

/// Copies in the order of the stream whose handle is `stream`. `data` is free for other uses on return.
///
/// # Safety
/// The context is current, and the range at `address` is its memory, valid until the stream has done this.
pub unsafe fn upload(context: &Context, stream: usize, address: u64, data: &[u8]) -> Option<Result<()>> {
    let pieces = Mutex::new(data.chunks(CHUNK_BYTES).zip((address..).step_by(CHUNK_BYTES)));
    on_lanes(context, |Lane(chunks)| {
        for (turn, (piece, address)) in std::iter::from_fn(|| pieces.lock().next()).enumerate() {
            // SAFETY: the piece fits a chunk, and its address lies in the caller's range.
            unsafe { chunks[turn % 2].send(stream as sys::CUstream, address, piece)? };
        }
        Ok(())
    })
}

/// Copies in the stream's order, and waits for the copy.
///
/// # Safety
/// As for [`upload`].
pub unsafe fn download(context: &Context, stream: usize, address: u64, into: &mut [u8]) -> Option<Result<()>> {
    let pieces = Mutex::new(into.chunks_mut(CHUNK_BYTES).zip((address..).step_by(CHUNK_BYTES)));
    on_lanes(context, |Lane(chunks)| {
        let mut awaited = None;
        for (turn, (piece, address)) in std::iter::from_fn(|| pieces.lock().next()).enumerate() {
            // SAFETY: the piece fits a chunk, and its address lies in the caller's range.
            unsafe { chunks[turn % 2].ask(stream as sys::CUstream, address, piece.len())? };
            if let Some((chunk, piece)) = awaited.replace((turn % 2, piece)) {
                // SAFETY: that chunk was last asked for that piece.
                unsafe { chunks[chunk].receive(piece)? };
            }
        }
        // SAFETY: as above.
        awaited.map_or(Ok(()), |(chunk, piece)| unsafe { chunks[chunk].receive(piece) })
    })
}
