//! The MPI calls that gk makes, with errors as values.
//!
//! There is one [`Mpi`], behind the job's lock, so no two calls overlap. The handles that its methods take are those
//! that it gave and has not freed; the callers check every rank.

use super::library::{Handle, Loaded, Status};
use crate::diagnostic::{Diagnostic, Result};
use std::cell::OnceCell;
use std::ffi::c_int;
use std::ptr::null_mut;

/// MPI counts in `int`, so longer data goes in pieces.
const PIECE: usize = 1 << 30;
/// A waiting PE asks this often before it starts to offer its core to others.
const EAGER_POLLS: u32 = 64;
const TAG: c_int = 0;

#[derive(Clone, Copy)]
pub struct Communicator(Handle);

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

pub struct Mpi {
    library: Loaded,
    /// Why MPI may not be called again.
    stopped: OnceCell<Diagnostic>,
}

macro_rules! call {
    ($mpi:ident.$name:ident($($arg:expr),*)) => {
        $mpi.check(stringify!($name), ($mpi.library.functions.$name)($($arg),*))
    };
}

fn pieces(bytes: usize) -> impl Iterator<Item = (usize, c_int)> {
    (0..bytes).step_by(PIECE).map(move |start| (start, PIECE.min(bytes - start) as c_int))
}

fn count(bytes: usize) -> Result<c_int> {
    c_int::try_from(bytes).map_err(|_| Diagnostic::fault(format!("MPI cannot send {bytes} bytes at once")))
}

impl Mpi {
    pub fn new(library: Loaded) -> Mpi {
        Mpi { library, stopped: OnceCell::new() }
    }

    pub fn name(&self) -> &str {
        &self.library.name
    }

    pub fn is_open_mpi(&self) -> bool {
        self.library.constants.is_open_mpi
    }

    pub fn speaks_pmix(&self) -> bool {
        self.library.speaks_pmix
    }

    /// Refuses all further work, for this reason.
    pub fn stop(&self, why: Diagnostic) -> Diagnostic {
        self.stopped.get_or_init(|| why).clone()
    }

    #[inline]
    pub fn require_running(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |why| Err(why.clone()))
    }

    #[inline]
    fn check(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.failure(function, code)) }
    }

    /// The standard leaves MPI's state undefined after an error.
    #[cold]
    fn failure(&self, function: &str, code: c_int) -> Diagnostic {
        let (mut text, mut len) = ([0u8; 2048], 0);
        // SAFETY: no library's `MPI_MAX_ERROR_STRING` is above the buffer's length.
        unsafe { (self.library.functions.MPI_Error_string)(code, text.as_mut_ptr().cast(), &mut len) };
        let text = String::from_utf8_lossy(text.get(..len as usize).unwrap_or_default());
        self.stop(Diagnostic::fault(format!("{function} failed: {}", text.trim())))
    }

    fn ask(&self, question: unsafe extern "C" fn(*mut c_int) -> c_int) -> c_int {
        let mut answer = 0;
        // SAFETY: each question only writes one `int`.
        unsafe { question(&mut answer) };
        answer
    }

    pub fn is_initialised(&self) -> bool {
        self.ask(self.library.functions.MPI_Initialized) != 0
    }

    pub fn is_finalised(&self) -> bool {
        self.ask(self.library.functions.MPI_Finalized) != 0
    }

    pub fn takes_any_thread(&self) -> bool {
        self.ask(self.library.functions.MPI_Query_thread) >= self.library.constants.serialized
    }

    pub fn is_main_thread(&self) -> bool {
        self.ask(self.library.functions.MPI_Is_thread_main) != 0
    }

    pub fn initialise(&self) -> Result<()> {
        // SAFETY: the program's arguments may be left out.
        unsafe { call!(self.MPI_Init_thread(null_mut(), null_mut(), self.library.constants.serialized, &mut 0)) }
    }

    /// # Safety
    /// No window's memory is used again, nor is MPI.
    pub unsafe fn finalise(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Finalize()) }
    }

    pub fn abort(&self, status: u8) {
        // SAFETY: the handle is predefined.
        unsafe { (self.library.functions.MPI_Abort)(self.library.constants.world, status.into()) };
    }

    /// A copy of the world, whose messages and error handler are gk's own, with this process's rank and its size.
    pub fn private_world(&self) -> Result<(Communicator, usize, usize)> {
        let (mut world, mut rank, mut size) = (0, 0, 0);
        // SAFETY: the handles are predefined or just made, and each result has room.
        unsafe {
            call!(self.MPI_Comm_dup(self.library.constants.world, &mut world))?;
            call!(self.MPI_Comm_set_errhandler(world, self.library.constants.errors_return))?;
            call!(self.MPI_Comm_rank(world, &mut rank))?;
            call!(self.MPI_Comm_size(world, &mut size))?;
        }
        Ok((Communicator(world), rank as usize, size as usize))
    }

    /// Equal keys keep the PEs in their old order.
    pub fn split(&self, whole: Communicator, color: usize) -> Result<Communicator> {
        let mut part = 0;
        // SAFETY: the handle is live, and the result has room.
        unsafe { call!(self.MPI_Comm_split(whole.0, color as c_int, 0, &mut part))? };
        Ok(Communicator(part))
    }

    pub fn free_communicator(&self, mut unused: Communicator) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Comm_free(&mut unused.0)) }
    }

    pub fn is_done(&self, request: &mut Request) -> Result<bool> {
        let mut done = 0;
        // SAFETY: the request is live or null, and each result has room.
        unsafe { call!(self.MPI_Test(&mut request.0, &mut done, &mut Status::default()))? };
        Ok(done != 0)
    }

    /// Polls, since MPI's own waits may hold a core that the awaited PE needs.
    pub fn wait(&self, mut request: Request, mut meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        let mut eager_polls = 0..EAGER_POLLS;
        while !self.is_done(&mut request)? {
            if eager_polls.next().is_none() {
                meanwhile().map_err(|error| self.stop(error))?;
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// # Safety
    /// `all` is as long as `own` for each PE, and both stay in place until the request is done. They are not empty:
    /// an empty slice may have the address that means `MPI_IN_PLACE`.
    pub unsafe fn start_all_gather(&self, team: Communicator, own: &[u8], all: &mut [u8]) -> Result<Request> {
        let (mut request, len, byte) = (0, count(own.len())?, self.library.constants.byte);
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.MPI_Iallgather(own.as_ptr(), len, byte, all.as_mut_ptr(), len, byte, team.0, &mut request))?
        };
        Ok(Request(request))
    }

    /// # Safety
    /// `own` is not empty, and `all` is as long as it for each PE.
    pub unsafe fn all_gather(&self, team: Communicator, own: &[u8], all: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promises the lengths, and the buffers are borrowed until the request is done.
        self.wait(unsafe { self.start_all_gather(team, own, all)? }, || Ok(()))
    }

    /// # Safety
    /// Both buffers hold a `block` for each PE.
    pub unsafe fn all_to_all(&self, team: Communicator, block: usize, sent: &[u8], received: &mut [u8]) -> Result<()> {
        let (mut request, len, byte) = (0, count(block)?, self.library.constants.byte);
        let (from, to) = (sent.as_ptr(), received.as_mut_ptr());
        // SAFETY: as in `all_gather`.
        unsafe { call!(self.MPI_Ialltoall(from, len, byte, to, len, byte, team.0, &mut request))? };
        self.wait(Request(request), || Ok(()))
    }

    /// Fills each of `parts` from the PE that is paired with it.
    pub fn broadcast<'d>(&self, team: Communicator, parts: impl Iterator<Item = (usize, &'d mut [u8])>) -> Result<()> {
        let (mut requests, byte) = (Vec::new(), self.library.constants.byte);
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
    pub unsafe fn start_send(&self, team: Communicator, pe: usize, message: &[u8]) -> Result<Request> {
        let (mut request, len, byte) = (0, count(message.len())?, self.library.constants.byte);
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Issend(message.as_ptr(), len, byte, pe as c_int, TAG, team.0, &mut request))? };
        Ok(Request(request))
    }

    /// Asking also lets MPI serve what other PEs ask of this one's windows.
    pub fn has_message(&self, team: Communicator) -> Result<bool> {
        let (mut found, anyone) = (0, self.library.constants.any_source);
        // SAFETY: the handle is live, and each result has room.
        unsafe { call!(self.MPI_Iprobe(anyone, TAG, team.0, &mut found, &mut Status::default()))? };
        Ok(found != 0)
    }

    pub fn receive(&self, team: Communicator, into: &mut [u8]) -> Result<()> {
        let (len, byte, anyone) = (count(into.len())?, self.library.constants.byte, self.library.constants.any_source);
        // SAFETY: the buffer has this length.
        unsafe { call!(self.MPI_Recv(into.as_mut_ptr(), len, byte, anyone, TAG, team.0, &mut Status::default())) }
    }

    /// A new window, and the address of this PE's part.
    pub fn allocate(&self, team: Communicator, bytes: usize) -> Result<(Window, usize)> {
        let (mut window, mut address, constants) = (0, 0, &self.library.constants);
        // SAFETY: the handles are live or just made, and each result has room.
        unsafe {
            call!(self.MPI_Win_allocate(bytes as isize, 1, constants.no_info, team.0, &mut address, &mut window))?;
            call!(self.MPI_Win_set_errhandler(window, constants.errors_return))?;
        }
        Ok((Window(window), address))
    }

    /// # Safety
    /// Neither the window nor its memory is used again.
    pub unsafe fn free(&self, mut window: Window) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.MPI_Win_free(&mut window.0)) }
    }

    /// Lets this PE reach every part of the window, until [`Mpi::close`].
    pub fn open(&self, window: Window) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_lock_all(self.library.constants.no_check, window.0)) }
    }

    pub fn close(&self, window: Window) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_unlock_all(window.0)) }
    }

    /// Does `work` while no other PE has the lock of `window`, which is not empty and not open.
    pub fn exclusively<T>(&self, window: Window, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut unused = 0;
        // SAFETY: the window holds this byte, and the flush ends the read. MPI may put off a lock until it is used.
        unsafe {
            call!(self.MPI_Win_lock(self.library.constants.exclusive, 0, 0, window.0))?;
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
        let byte = self.library.constants.byte;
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
        let (byte, window) = (self.library.constants.byte, from.window.0);
        pieces(bytes).try_for_each(|(start, len)| {
            let offset = (from.offset + start) as isize;
            // SAFETY: the caller's promise.
            unsafe { call!(self.MPI_Get(into.add(start), len, byte, from.pe as c_int, offset, len, byte, window)) }
        })
    }

    /// # Safety
    /// The window holds an aligned integer there, whose `size` is 1, 2, 4 or 8.
    pub unsafe fn fetch_add(&self, at: Target, size: usize, addend: u64) -> Result<u64> {
        let (mut old, constants) = (0, &self.library.constants);
        let (ty, pe) = (constants.unsigned[size.ilog2() as usize], at.pe as c_int);
        // SAFETY: the caller promises the target, and the flush ends the use of both operands.
        unsafe {
            call!(self.MPI_Fetch_and_op(
                &addend,
                &raw mut old,
                ty,
                pe,
                at.offset as isize,
                constants.sum,
                at.window.0
            ))?;
        }
        self.flush(at.window, at.pe)?;
        Ok(old)
    }

    /// Ends, on both sides, all transfers that this PE has started with that part of the window.
    #[inline]
    pub fn flush(&self, window: Window, pe: usize) -> Result<()> {
        // SAFETY: the handle is live.
        unsafe { call!(self.MPI_Win_flush(pe as c_int, window.0)) }
    }
}
