//! The MPI calls that gk makes, with errors as values.
//!
//! There is one [`Mpi`], behind the job's lock, so no two calls overlap. The handles that its methods take are those
//! that it gave and has not freed; the callers check every rank.

use super::errors::MpiError;
use super::library::{Constants, Handle, Mpi, Status, written_text};
use crate::diagnostic::{Diagnostic, OrBug, Result};
use std::ffi::c_int;
use std::ptr::{null, null_mut};

/// MPI counts in `int`, so longer data goes in pieces.
const PIECE: usize = 1 << 30;
/// A waiting PE polls this many times before it starts to yield its core.
const EAGER_POLLS: u32 = 64;
const TAG: c_int = 0;

#[derive(Clone, Copy)]
pub struct Communicator(Handle);

/// An `MPI_Win`.
#[derive(Clone, Copy)]
pub struct Window(Handle);

pub struct Request(Handle);

/// A byte of a window.
#[derive(Clone, Copy)]
pub struct Target {
    pub window: Window,
    pub pe: usize,
    pub offset: usize,
}

macro_rules! call {
    ($mpi:ident.$name:ident($($arg:expr),*)) => {
        $mpi.check(stringify!($name), ($mpi.functions.$name)($($arg),*))
    };
}

fn pieces(bytes: usize) -> impl Iterator<Item = (usize, c_int)> {
    (0..bytes).step_by(PIECE).map(move |start| (start, count(PIECE.min(bytes - start))))
}

fn count(bytes: usize) -> c_int {
    c_int::try_from(bytes).ok().or_bug("a message is too long for MPI")
}

impl Mpi {
    /// Refuses all further work, for this reason.
    pub fn stop(&self, why: Diagnostic) -> Diagnostic {
        self.stopped.get_or_init(|| why).clone()
    }

    #[inline]
    pub fn require_running(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |why| Err(why.clone()))
    }

    #[inline]
    fn check(&self, function: &'static str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.failure(function, code)) }
    }

    /// The standard leaves MPI's state undefined after an error.
    #[cold]
    fn failure(&self, function: &'static str, code: c_int) -> Diagnostic {
        // SAFETY: the buffer is long enough.
        let text = written_text(|text, len| unsafe { (self.functions.MPI_Error_string)(code, text, len) });
        self.stop(MpiError::Failed { function, text }.into())
    }

    fn query(&self, function: unsafe extern "C" fn(*mut c_int) -> c_int) -> c_int {
        let mut answer = 0;
        // SAFETY: each of these functions only writes one `int`.
        unsafe { function(&mut answer) };
        answer
    }

    pub fn is_initialised(&self) -> bool {
        self.query(self.functions.MPI_Initialized) != 0
    }

    pub fn is_finalised(&self) -> bool {
        self.query(self.functions.MPI_Finalized) != 0
    }

    pub fn takes_any_thread(&self) -> bool {
        self.query(self.functions.MPI_Query_thread) >= self.constants.serialized
    }

    pub fn is_main_thread(&self) -> bool {
        self.query(self.functions.MPI_Is_thread_main) != 0
    }

    pub fn initialise(&self) -> Result<()> {
        // SAFETY: the program's arguments may be left out.
        unsafe { call!(self.MPI_Init_thread(null_mut(), null_mut(), self.constants.serialized, &mut 0)) }
    }

    /// # Safety
    /// No window's memory is used again, nor is MPI.
    pub unsafe fn finalise(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Finalize()) }
    }

    pub fn abort(&self, status: u8) {
        // SAFETY: the handle is predefined.
        unsafe { (self.functions.MPI_Abort)(self.constants.world, status.into()) };
    }

    /// A copy of the world, whose messages and error handler are gk's own, with this process's rank and its size.
    pub fn private_world(&self) -> Result<(Communicator, usize, usize)> {
        let (mut world, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the handles are predefined or just made, and each result is a local variable.
        unsafe {
            call!(self.MPI_Comm_dup(self.constants.world, &mut world))?;
            call!(self.MPI_Comm_set_errhandler(world, self.constants.errors_return))?;
            call!(self.MPI_Comm_rank(world, &mut rank))?;
            call!(self.MPI_Comm_size(world, &mut size))?;
        }
        Ok((Communicator(world), rank as usize, size as usize))
    }

    /// Equal keys keep the PEs in their old order.
    pub fn split(&self, whole: Communicator, color: usize) -> Result<Communicator> {
        let mut part = 0;
        // SAFETY: the handle is live, and the result is a local variable.
        unsafe { call!(self.MPI_Comm_split(whole.0, color as c_int, 0, &mut part))? };
        Ok(Communicator(part))
    }

    pub fn free_communicator(&self, mut unused: Communicator) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Comm_free(&mut unused.0)) }
    }

    pub fn is_done(&self, request: &mut Request) -> Result<bool> {
        let mut done = 0;
        // SAFETY: the request is live or null, and each result is a local variable.
        unsafe { call!(self.MPI_Test(&mut request.0, &mut done, &mut Status::default()))? };
        Ok(done != 0)
    }

    /// Polls, since MPI's own waits may hold a core that the awaited PE needs.
    pub fn wait(&self, mut request: Request, mut on_idle: impl FnMut() -> Result<()>) -> Result<()> {
        let mut eager_polls = 0..EAGER_POLLS;
        while !self.is_done(&mut request)? {
            if eager_polls.next().is_none() {
                on_idle().map_err(|error| self.stop(error))?;
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// # Safety
    /// `all` is as long as `sent` for each PE, and both stay in place until the request is done. They are not empty:
    /// an empty slice may have the address that means `MPI_IN_PLACE`. A `T` holds only integers, with no padding.
    pub unsafe fn start_all_gather<T: Copy>(&self, team: Communicator, sent: &[T], all: &mut [T]) -> Result<Request> {
        let (mut request, len, byte) = (0, count(size_of_val(sent)), self.constants.byte);
        let (from, to) = (sent.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Iallgather(from, len, byte, to, len, byte, team.0, &mut request))? };
        Ok(Request(request))
    }

    /// # Safety
    /// As for [`Mpi::start_all_gather`].
    pub unsafe fn all_gather<T: Copy>(&self, team: Communicator, sent: &[T], all: &mut [T]) -> Result<()> {
        // SAFETY: the caller promises the lengths, and the buffers are borrowed until the request is done.
        self.wait(unsafe { self.start_all_gather(team, sent, all)? }, || Ok(()))
    }

    /// # Safety
    /// Both buffers hold a `block` for each PE.
    pub unsafe fn all_to_all(&self, team: Communicator, block: usize, sent: &[u8], received: &mut [u8]) -> Result<()> {
        let (mut request, len, byte) = (0, count(block), self.constants.byte);
        let (from, to) = (sent.as_ptr(), received.as_mut_ptr());
        // SAFETY: as in `all_gather`.
        unsafe { call!(self.MPI_Ialltoall(from, len, byte, to, len, byte, team.0, &mut request))? };
        self.wait(Request(request), || Ok(()))
    }

    /// Fills each of `parts` from the PE that is paired with it.
    pub fn broadcast<'d>(&self, team: Communicator, parts: impl Iterator<Item = (usize, &'d mut [u8])>) -> Result<()> {
        let (mut requests, byte) = (Vec::new(), self.constants.byte);
        for (root, piece) in parts.flat_map(|(root, part)| part.chunks_mut(PIECE).map(move |piece| (root, piece))) {
            let (mut request, len) = (0, piece.len() as c_int);
            // SAFETY: the piece has this length, and is borrowed until the request is done.
            unsafe { call!(self.MPI_Ibcast(piece.as_mut_ptr(), len, byte, root as c_int, team.0, &mut request))? };
            requests.push(Request(request));
        }
        requests.into_iter().try_for_each(|request| self.wait(request, || Ok(())))
    }

    /// The request is done only once `pe` has received the message.
    ///
    /// # Safety
    /// The message stays in place until then.
    pub unsafe fn start_send(&self, team: Communicator, pe: usize, message: &[u64]) -> Result<Request> {
        let (mut request, len, byte) = (0, count(size_of_val(message)), self.constants.byte);
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Issend(message.as_ptr(), len, byte, pe as c_int, TAG, team.0, &mut request))? };
        Ok(Request(request))
    }

    /// Probing also lets MPI make progress on other PEs' transfers to this one's windows.
    pub fn has_message(&self, team: Communicator) -> Result<bool> {
        let (mut found, anyone) = (0, self.constants.any_source);
        // SAFETY: the handle is live, and each result is a local variable.
        unsafe { call!(self.MPI_Iprobe(anyone, TAG, team.0, &mut found, &mut Status::default()))? };
        Ok(found != 0)
    }

    pub fn receive<const N: usize>(&self, team: Communicator) -> Result<[u64; N]> {
        let (mut words, Constants { byte, any_source, .. }) = ([0; N], self.constants);
        let (into, len) = (words.as_mut_ptr(), count(size_of_val(&words)));
        // SAFETY: the buffer has this length.
        unsafe { call!(self.MPI_Recv(into, len, byte, any_source, TAG, team.0, &mut Status::default()))? };
        Ok(words)
    }

    /// A new window, and the address of this PE's part.
    pub fn allocate(&self, team: Communicator, bytes: usize) -> Result<(Window, usize)> {
        let (mut window, mut address, mut model, mut found, constants) = (0, 0, null(), 0, &self.constants);
        // SAFETY: the handles are live or just made, and each result is a local variable. If the attribute is found,
        // `model` points to an `int`.
        let is_unified = unsafe {
            call!(self.MPI_Win_allocate(bytes as isize, 1, constants.no_info, team.0, &mut address, &mut window))?;
            call!(self.MPI_Win_set_errhandler(window, constants.errors_return))?;
            call!(self.MPI_Win_get_attr(window, constants.win_model, &mut model, &mut found))?;
            found != 0 && *model == constants.unified
        };
        let separate = || self.stop(MpiError::SeparateModel { library: self.name.clone() }.into());
        is_unified.then_some((Window(window), address)).ok_or_else(separate)
    }

    /// # Safety
    /// Neither the window nor its memory is used again.
    pub unsafe fn free(&self, mut window: Window) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Win_free(&mut window.0)) }
    }

    /// Lets this PE reach every part of the window, until [`Mpi::unlock_all`].
    pub fn lock_all(&self, window: Window) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_lock_all(self.constants.no_check, window.0)) }
    }

    pub fn unlock_all(&self, window: Window) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_unlock_all(window.0)) }
    }

    /// Does `work` while no other PE has the lock of `window`, which is neither empty nor locked by this one.
    pub fn exclusively<T>(&self, window: Window, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut unused = 0;
        // SAFETY: the window holds this byte, and the flush ends the read. MPI may put off a lock until it is used.
        unsafe {
            call!(self.MPI_Win_lock(self.constants.exclusive, 0, 0, window.0))?;
            self.get(Target { window, pe: 0, offset: 0 }, &raw mut unused, 1)?;
        }
        self.flush(window, 0)?;
        let result = work()?;
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_unlock(0, window.0))? };
        Ok(result)
    }

    /// # Safety
    /// The window holds the range, which MPI does not check, and the data stays in place until a flush.
    #[inline]
    pub unsafe fn put(&self, to: Target, data: *const u8, bytes: usize) -> Result<()> {
        let byte = self.constants.byte;
        pieces(bytes).try_for_each(|(start, len)| {
            let offset = (to.offset + start) as isize;
            // SAFETY: the caller's promise.
            unsafe { call!(self.MPI_Put(data.add(start), len, byte, to.pe as c_int, offset, len, byte, to.window.0)) }
        })
    }

    /// # Safety
    /// As for [`Mpi::put`].
    #[inline]
    pub unsafe fn get(&self, from: Target, into: *mut u8, bytes: usize) -> Result<()> {
        let (byte, window) = (self.constants.byte, from.window.0);
        pieces(bytes).try_for_each(|(start, len)| {
            let offset = (from.offset + start) as isize;
            // SAFETY: the caller's promise.
            unsafe { call!(self.MPI_Get(into.add(start), len, byte, from.pe as c_int, offset, len, byte, window)) }
        })
    }

    /// # Safety
    /// The window holds an aligned integer there, whose `size` is 1, 2, 4 or 8.
    pub unsafe fn fetch_add(&self, to: Target, size: usize, addend: u64) -> Result<u64> {
        let (mut old, constants) = (0, &self.constants);
        let (ty, pe, offset) = (constants.unsigned[size.ilog2() as usize], to.pe as c_int, to.offset as isize);
        // SAFETY: the caller promises the target, and the flush ends the use of both operands.
        unsafe { call!(self.MPI_Fetch_and_op(&addend, &raw mut old, ty, pe, offset, constants.sum, to.window.0))? };
        self.flush(to.window, to.pe)?;
        Ok(old)
    }

    /// Ends, on both sides, all transfers that this PE has started with that part of the window.
    #[inline]
    pub fn flush(&self, window: Window, pe: usize) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_flush(pe as c_int, window.0)) }
    }
}
