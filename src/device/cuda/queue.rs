//! Holds commands back from the driver: until their code is compiled, or to replay a batch of them as a graph.
//!
//! A context has one queue, and all its commands keep their order. Whatever else uses a stream flushes the queue first, as
//! does host code before it returns. So holding a command changes only when it starts.

use super::bindings::Handle;
use super::commands::Command;
use super::context::Binding;
use super::driver::{DRIVER, NoRecovery};
use super::function::Function;
use super::graphs::{Fingerprint, Graphs};
use crate::diagnostic::{Diagnostic, Result, Span, catch_bugs};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Relaxed, Release},
};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// The lengths of the batches after a flush, of which the last repeats. The first are short, since the GPU may be idle.
/// The last is a multiple of the usual periods, so that one graph serves a whole loop.
const BATCH_LENGTHS: [usize; 3] = [8, 24, 48];
const SHORTEST_BATCH: usize = 4;
/// Batches this far from a flush count as being in one place.
const LAST_PLACE: usize = 8;
/// How many commands may wait for code.
const MAX_HELD: usize = 4096;
/// The longest copy from the host that waits for code, rather than making the host wait.
pub const MAX_HELD_BYTES: usize = 4 << 10;
/// Code is waited for only with so many bytes free, since the queue cannot empty the pool to make room for it.
const ROOM_FOR_CODE: usize = 1 << 30;
/// Once the host has added nothing for this long, a thread submits what is held.
const TICK: Duration = Duration::from_micros(250);
/// That thread ends once nothing has been held for so many ticks.
const IDLE_TICKS: u32 = 40;

struct Held {
    command: Command,
    stream: Handle,
    origin: Span,
}

/// The host code whose commands are in the queue.
struct Owner {
    thread: ThreadId,
    cancel: Arc<AtomicBool>,
}

#[derive(Default)]
struct State {
    owner: Option<Owner>,
    held: VecDeque<Held>,
    /// The current batch, which is held only if the one before it was hot. It is empty while commands wait for code.
    batch: Fingerprint,
    is_repeating: bool,
    stream: Handle,
    /// How many batches there have been since the last flush.
    place: usize,
    graphs: Graphs,
    added: u64,
    /// Why launches were dropped, until their thread asks.
    failures: Vec<(ThreadId, Diagnostic)>,
}

pub struct Queue {
    context: Handle,
    makes_graphs: bool,
    state: Mutex<State>,
    /// Whether a flush has anything to do. This and the next three change only under the lock.
    is_open: AtomicBool,
    awaits_code: AtomicBool,
    has_failures: AtomicBool,
    is_shared: AtomicBool,
    is_watched: AtomicBool,
    /// Whether a command has been held since the last tick.
    has_held: AtomicBool,
}

/// Whether there is room to load code after so many bytes are allocated.
pub fn has_room_for_code(_binding: &Binding, after: usize) -> bool {
    // SAFETY: the context is current, and the function writes one number through its pointer.
    unsafe { DRIVER.cuMemGetInfo_v2(&mut 0) }.is_ok_and(|free| free.saturating_sub(after) >= ROOM_FOR_CODE)
}

impl Queue {
    pub fn new(context: Handle, makes_graphs: bool) -> Queue {
        let (state, is_open, awaits_code, has_failures, is_shared, is_watched, has_held) = Default::default();
        Queue { context, makes_graphs, state, is_open, awaits_code, has_failures, is_shared, is_watched, has_held }
    }

    #[inline]
    pub fn awaits_code(&self) -> bool {
        self.awaits_code.load(Relaxed)
    }

    #[inline]
    pub fn has_failures(&self) -> bool {
        self.has_failures.load(Relaxed)
    }

    /// Whether two threads have used it at once. Each would wait for the other's code, so then nothing is to be offered.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// Gives the driver all that is held.
    #[inline]
    pub fn flush(&self, binding: &Binding) {
        if self.is_open.load(Acquire) {
            self.drain(&mut self.state.lock(), binding);
        }
    }

    /// Flushes, and gives the failure of a command of this thread, if there has been one.
    #[inline]
    pub fn finish(&self, binding: &Binding) -> Result<()> {
        self.flush(binding);
        if !self.has_failures() {
            return Ok(());
        }
        let (mut state, this) = (self.state.lock(), thread::current().id());
        let own: Vec<_> = state.failures.extract_if(.., |(thread, _)| *thread == this).collect();
        self.has_failures.store(!state.failures.is_empty(), Relaxed);
        own.into_iter().next().map_or(Ok(()), |(_, failure)| Err(failure))
    }

    /// Drops the graphs that launch a function, or with `None` all of them.
    pub fn forget_graphs(&self, function: Option<&Arc<Function>>) {
        let graphs = &mut self.state.lock().graphs;
        match function {
            Some(function) => graphs.forget(function),
            None => *graphs = Graphs::default(),
        }
    }

    /// Takes a launch, or else tells the caller to submit it now. `cancel` stops the wait for its code.
    ///
    /// # Safety
    /// As for [`Command::submit`]. The caller calls [`Queue::finish`] before it returns to the application.
    #[inline]
    pub unsafe fn offer(
        self: &Arc<Self>,
        binding: &Binding,
        (command, stream, origin): (&Command, Handle, Span),
        cancel: &Arc<AtomicBool>,
    ) -> bool {
        let (state, thread) = (&mut *self.state.lock(), thread::current().id());
        if !state.owner.as_ref().is_some_and(|owner| owner.thread == thread && Arc::ptr_eq(&owner.cancel, cancel)) {
            self.drain(state, binding);
            state.owner = Some(Owner { thread, cancel: cancel.clone() });
        }
        if !self.awaits_code() && command.function().is_some_and(|function| function.handle().is_none()) {
            self.end_batch(state, binding);
            self.awaits_code.store(true, Relaxed);
        }
        self.add(state, binding, command, stream, origin)
    }

    /// Takes a command that is no launch if this thread's launches are in the queue, or else flushes that.
    ///
    /// # Safety
    /// As for [`Command::submit`].
    pub unsafe fn offer_after(self: &Arc<Self>, binding: &Binding, command: &Command, stream: Handle) -> bool {
        if !self.is_open.load(Acquire) {
            return false;
        }
        let state = &mut *self.state.lock();
        let is_own = state.owner.as_ref().is_some_and(|owner| owner.thread == thread::current().id());
        if is_own && self.is_open.load(Relaxed) && (self.awaits_code() || matches!(command, Command::Zero { .. })) {
            return self.add(state, binding, command, stream, Span::default());
        }
        self.drain(state, binding);
        false
    }

    fn add(
        self: &Arc<Self>,
        state: &mut State,
        binding: &Binding,
        command: &Command,
        stream: Handle,
        origin: Span,
    ) -> bool {
        if !self.awaits_code() && state.stream != stream {
            self.drain(state, binding);
            state.stream = stream;
        }
        // A launch that follows a dropped one may depend on it.
        if state.failures.iter().any(|(thread, _)| *thread == thread::current().id()) {
            self.awaits_code.store(false, Relaxed);
            return command.function().is_some();
        }
        self.is_open.store(true, Release);
        state.added += 1;
        let is_held = self.awaits_code() || state.is_repeating;
        if is_held {
            state.held.push_back(Held { command: command.clone(), stream, origin });
            self.start_watching();
        }
        if self.awaits_code() {
            self.submit_held(state, binding, state.held.len() >= MAX_HELD);
        } else {
            state.batch.add(command);
            if state.batch.len == BATCH_LENGTHS[state.place.min(BATCH_LENGTHS.len() - 1)] {
                self.end_batch(state, binding);
            }
        }
        is_held
    }

    fn drain(&self, state: &mut State, binding: &Binding) {
        if self.is_open.load(Relaxed) && state.owner.as_ref().is_some_and(|it| it.thread != thread::current().id()) {
            self.is_shared.store(true, Relaxed);
        }
        self.end_batch(state, binding);
        self.submit_held(state, binding, true);
        state.place = 0;
        self.is_open.store(false, Release);
    }

    fn end_batch(&self, state: &mut State, binding: &Binding) {
        if state.batch.len == 0 {
            return;
        }
        let (batch, stream) = (std::mem::take(&mut state.batch), state.stream);
        let counts = self.makes_graphs && batch.len >= SHORTEST_BATCH;
        let key = counts.then(|| state.graphs.hot_key(batch, stream, state.place)).flatten();
        (state.is_repeating, state.place) = (key.is_some(), LAST_PLACE.min(state.place + 1));
        if let Some(key) = key.filter(|_| !state.held.is_empty()) {
            self.attempt(state, binding, |State { graphs, held, .. }| {
                // SAFETY: those who added the commands promised it.
                if unsafe { graphs.replay(binding, (key, stream), held.iter().map(|held| &held.command))? } {
                    held.clear();
                }
                Ok(())
            });
        }
        self.submit_held(state, binding, true);
    }

    /// Submits commands one by one. Unless it `waits`, it stops at the first whose code is being compiled.
    fn submit_held(&self, state: &mut State, binding: &Binding, waits: bool) {
        self.attempt(state, binding, |State { held, owner, .. }| {
            while let (Some(Held { command, stream, .. }), Some(owner)) = (held.front(), &owner) {
                if let Some(function) = command.function().filter(|function| function.handle().is_none()) {
                    if !waits && function.compile_in_background()? {
                        break;
                    }
                    function.finish(binding, &owner.cancel)?;
                }
                // SAFETY: those who added the commands promised it.
                unsafe { command.submit(binding, *stream)? };
                held.pop_front();
            }
            Ok(())
        });
        if state.held.is_empty() {
            self.awaits_code.store(false, Relaxed);
        }
    }

    /// If `submit` fails, the launches that are held are dropped, and the failure is put down to the first. Zeros and
    /// writes still arrive, since the host has gone on as if they had.
    fn attempt(&self, state: &mut State, binding: &Binding, submit: impl FnOnce(&mut State) -> Result<()>) {
        if state.held.is_empty() {
            return;
        }
        let _no_recovery = NoRecovery::begin();
        if let Err(failure) = catch_bugs(|| submit(state)).flatten() {
            let origin = state.held.iter().map(|held| held.origin).find(|origin| *origin != Span::default());
            let failure = origin.into_iter().fold(failure, Diagnostic::at);
            state.failures.extend(state.owner.as_ref().map(|owner| (owner.thread, failure)));
            for Held { command, stream, .. } in state.held.drain(..).filter(|held| held.command.function().is_none()) {
                // SAFETY: those who added the commands promised it. A further failure would say no more than the first.
                let _ = unsafe { command.submit(binding, stream) };
            }
            self.has_failures.store(true, Relaxed);
        }
    }

    /// With no such thread, the GPU only idles until the next flush.
    fn start_watching(self: &Arc<Self>) {
        self.has_held.store(true, Relaxed);
        if !self.is_watched.load(Relaxed) {
            self.is_watched.store(true, Relaxed);
            let queue = self.clone();
            let _ = thread::Builder::new().name("gk-queue".into()).spawn(move || queue.watch());
        }
    }

    /// Keeps the GPU at work while the host does something else. It takes the lock only while host code is running, so a
    /// process that forks at another time finds it free.
    fn watch(&self) {
        let (mut seen, mut idle_ticks) = (0, 0);
        while idle_ticks < IDLE_TICKS {
            thread::sleep(TICK);
            idle_ticks = if self.has_held.swap(false, Relaxed) || self.awaits_code() { 0 } else { idle_ticks + 1 };
            if self.is_open.load(Acquire)
                && let Some(mut state) = self.state.try_lock()
                && std::mem::replace(&mut seen, state.added) == state.added
                && !state.held.is_empty()
                // SAFETY: a context flushes its queue before it ends, and so waits for this lock.
                && let Ok(binding) = unsafe { Binding::new(self.context) }
            {
                // The batch goes on, though not as a graph, so that the next ones start where they would have.
                state.is_repeating = false;
                self.submit_held(&mut state, &binding, false);
            }
        }
        self.is_watched.store(false, Relaxed);
    }
}
