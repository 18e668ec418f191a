//! Copies between pageable memory and the GPU.
//!
//! The driver passes such memory through a pinned buffer on one thread, and that thread is slower than the bus. Here
//! several threads do it, each filling one chunk while its other is on the way. A read of a few bytes is also
//! 2 µs quicker through pinned memory of gk's own.

use super::bindings::CU_EVENT_DISABLE_TIMING;
use super::bindings::Handle;
use super::context::{Current, Owned};
use super::driver::DRIVER;
use super::is_pinned;
use crate::device::FEW_BYTES;
use crate::diagnostic::Result;
use parking_lot::Mutex;

const CHUNK_BYTES: usize = 2 << 20;
const MAX_THREADS: usize = 8;
/// Below this, starting the threads costs more than they save.
const STAGED_BYTES: usize = 16 << 20;

/// Pinned memory, and the event that follows its latest copy.
struct Chunk {
    memory: Owned<usize>,
    event: Owned<Handle>,
}

impl Chunk {
    fn new(current: &Current) -> Option<Chunk> {
        // SAFETY: a chunk is dropped only before its first copy, or once its context is idle.
        Some(Chunk {
            memory: unsafe { current.pinned_memory(CHUNK_BYTES, 0) }.ok()?,
            event: current.new_event(CU_EVENT_DISABLE_TIMING).ok()?,
        })
    }

    /// The memory, once its latest copy has ended.
    fn wait(&self) -> Result<*mut u8> {
        // SAFETY: the event lives as long as `self`. One that was never recorded counts as reached.
        unsafe { DRIVER.cuEventSynchronize(*self.event)? };
        Ok(*self.memory as *mut u8)
    }
}

/// What one thread copies through.
pub struct DoubleBuffer([Chunk; 2]);

/// Runs `work` on a thread for each double buffer, with the context current. `None` if the system will pin no memory.
fn in_parallel(current: &Current, work: impl Fn(&mut DoubleBuffer) -> Result<()> + Sync) -> Option<Result<()>> {
    let context = current.context;
    let mut buffers = context.staging.lock();
    if buffers.is_empty() {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        buffers.extend((0..count).map_while(|_| Some(DoubleBuffer([Chunk::new(current)?, Chunk::new(current)?]))));
    }
    let (first, others) = buffers.split_first_mut()?;
    let outcome = Mutex::new(Ok(()));
    let run = |buffer: &mut DoubleBuffer| {
        if let Err(error) = context.enter().map_err(Into::into).and_then(|_current| work(buffer)) {
            *outcome.lock() = Err(error);
        }
    };
    std::thread::scope(|scope| {
        for buffer in others {
            // The threads share one queue of pieces, so the others do the part of one that cannot start.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || run(buffer));
        }
        run(first);
    });
    Some(outcome.into_inner())
}

/// Copies in the stream's order, unless the driver would do it as well. `data` is free for other uses on return.
///
/// # Safety
/// The range at `address` is memory of the context, valid until the stream has done this.
pub unsafe fn upload(current: &Current, stream: Handle, address: u64, data: &[u8]) -> Option<Result<()>> {
    if data.len() < STAGED_BYTES || is_pinned(current, data) {
        return None;
    }
    let pieces = Mutex::new(data.chunks(CHUNK_BYTES).zip((address..).step_by(CHUNK_BYTES)));
    in_parallel(current, |DoubleBuffer(chunks)| {
        for (chunk, (piece, address)) in chunks.iter().cycle().zip(std::iter::from_fn(|| pieces.lock().next())) {
            let memory = chunk.wait()?;
            // SAFETY: the chunk's last copy has ended, the piece fits it, and its address lies in the caller's range.
            unsafe {
                memory.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                DRIVER.cuMemcpyHtoDAsync_v2(address, memory, piece.len(), stream)?;
                DRIVER.cuEventRecord(*chunk.event, stream)?;
            }
        }
        Ok(())
    })
}

/// `None` if another thread has the pinned memory, or there is none.
///
/// # Safety
/// As for [`upload`].
unsafe fn download_few(current: &Current, stream: Handle, address: u64, into: &mut [u8]) -> Option<Result<()>> {
    let mut landing = current.context.landing.try_lock()?;
    if landing.is_none() {
        // SAFETY: it is dropped once its context is idle.
        *landing = unsafe { current.pinned_memory(FEW_BYTES, 0) }.ok();
    }
    let memory = **landing.as_ref()? as *mut u8;
    // SAFETY: the caller promises the range, which fits the memory. That is read once the copy has ended.
    Some(unsafe {
        let copied = DRIVER.cuMemcpyDtoHAsync_v2(memory, address, into.len(), stream);
        let ended = copied.and_then(|()| DRIVER.cuStreamSynchronize(stream));
        ended.map(|()| memory.copy_to_nonoverlapping(into.as_mut_ptr(), into.len())).map_err(Into::into)
    })
}

/// Like [`upload`] in the other direction, and it waits for the copy.
///
/// # Safety
/// As for [`upload`].
pub unsafe fn download(current: &Current, stream: Handle, address: u64, into: &mut [u8]) -> Option<Result<()>> {
    if into.len() <= FEW_BYTES {
        // SAFETY: the caller makes the same promise.
        return unsafe { download_few(current, stream, address, into) };
    } else if into.len() < STAGED_BYTES || is_pinned(current, into) {
        return None;
    }
    let pieces = Mutex::new(into.chunks_mut(CHUNK_BYTES).zip((address..).step_by(CHUNK_BYTES)));
    let finish = |(chunk, piece): (&Chunk, &mut [u8])| {
        // SAFETY: the chunk's last copy was of this piece, and has ended.
        chunk.wait().map(|memory| unsafe { memory.copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len()) })
    };
    in_parallel(current, |DoubleBuffer(chunks)| {
        let mut started = None;
        for (chunk, (piece, address)) in chunks.iter().cycle().zip(std::iter::from_fn(|| pieces.lock().next())) {
            // SAFETY: as in `upload`.
            unsafe {
                DRIVER.cuMemcpyDtoHAsync_v2(chunk.wait()?, address, piece.len(), stream)?;
                DRIVER.cuEventRecord(*chunk.event, stream)?;
            }
            started.replace((chunk, piece)).map_or(Ok(()), finish)?;
        }
        started.map_or(Ok(()), finish)
    })
}
