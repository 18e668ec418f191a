//! One run of host code: where its work goes, and what it has not yet waited for.

use super::cancelling::Running;
use super::errors::RuntimeError;
use super::foreign::Joined;
use super::pending::PendingTransfer;
use super::profile::Activity;
use super::{Arguments, Array, Device, Layout, Runtime, Stream};
use crate::check::tree::Output;
use crate::device::{Code, Launch, Observer, StreamId};
use crate::diagnostic::{Cancellation, OrBug, Result, Span};
use crate::ir::Kernel;
use crate::types::Scalar;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Session<'r> {
    pub runtime: &'r Runtime,
    /// `None` stands for the default device, which is opened only when it is needed.
    pub stream: Option<Arc<Stream>>,
    /// The user's latest call, which faults inside the library name.
    pub origin: Span,
    /// The user's calls that are open, outermost first.
    pub calls: Vec<Span>,
    /// Whether code is running a second time, and so prints nothing and writes no file.
    pub is_replaying: bool,
    /// Whether a GPU may hold its launches back. Whoever sets this ends with [`Session::submit`] or a wait.
    pub may_hold: bool,
    /// Whether `write` has been called since the output was last ended.
    has_written: bool,
    /// The devices that may still be at work.
    busy: SmallVec<[Arc<Device>; 2]>,
    running: Running<'r>,
    pub(super) pending: Vec<PendingTransfer>,
    pub(super) joined: Joined,
}

impl<'r> Session<'r> {
    pub fn new(runtime: &'r Runtime) -> Self {
        Session {
            runtime,
            stream: None,
            origin: Span::default(),
            calls: Vec::new(),
            is_replaying: false,
            may_hold: false,
            has_written: false,
            busy: SmallVec::new(),
            pending: Vec::new(),
            joined: Joined::default(),
            running: Running::begin(runtime),
        }
    }

    /// Once it is set, this work stops as soon as it can.
    #[inline]
    pub fn cancel(&self) -> &AtomicBool {
        &self.running.flag().is_set
    }

    #[inline]
    fn observer(&self) -> Observer<'_> {
        Observer {
            print: if self.is_replaying { &|_| Ok(()) } else { &*self.runtime.settings.print },
            cancel: self.cancel(),
        }
    }

    /// The current device.
    #[inline]
    pub fn device(&mut self) -> Result<&Arc<Device>> {
        match &mut self.stream {
            Some(stream) => Ok(&stream.device),
            none => Ok(&none.insert(Stream::default_of(&self.runtime.device(self.runtime.settings.device)?)).device),
        }
    }

    /// The stream that work on `device` goes to.
    fn stream_of(&self, device: &Arc<Device>) -> StreamId {
        self.stream
            .as_ref()
            .filter(|stream| Arc::ptr_eq(&stream.device, device))
            .map_or(StreamId::default(), |stream| stream.id)
    }

    /// The stream for work that is about to be given to `device`.
    #[inline]
    pub(super) fn begin_work(&mut self, device: &Arc<Device>) -> StreamId {
        if !device.is_host() && !self.busy.iter().any(|known| Arc::ptr_eq(known, device)) {
            self.busy.push(device.clone());
        }
        self.stream_of(device)
    }

    /// The stream on which these bytes of the storage of `array` may now be written.
    pub(super) fn begin_write(&mut self, array: &Array, range: std::ops::Range<usize>) -> Result<StreamId> {
        array.require_writable()?;
        array.buffer.check_range(&range);
        self.finish_conflicting(&array.buffer, &range, true)?;
        let stream = self.begin_work(array.device());
        array.device().order(stream, [(&*array.buffer, range, true)].into_iter())?;
        Ok(stream)
    }

    /// Waits for all work, and gives its first fault.
    #[inline]
    pub fn synchronise(&mut self) -> Result<()> {
        let transfers = if self.pending.is_empty() { Ok(()) } else { self.finish_transfers() };
        self.wait_for_devices().and(transfers)
    }

    /// Starts all the work that GPUs have held back, and holds no more.
    #[inline]
    pub fn submit(&mut self) -> Result<()> {
        let may_have_held = std::mem::take(&mut self.may_hold);
        self.busy.iter().filter(|_| may_have_held).map(|device| device.backend.submit()).fold(Ok(()), Result::and)
    }

    #[inline]
    pub fn wait_for_devices(&mut self) -> Result<()> {
        let mut first = Ok(());
        self.require_not_captured()?;
        while let Some(device) = self.busy.pop() {
            let is_there = |array: &mut Array| Arc::ptr_eq(array.device(), &device);
            let _returned: Vec<Array> = self.runtime.returned.lock().extract_if(.., is_there).collect();
            let wait = || device.backend.synchronise(self.observer());
            first = self.measured(&device, None, || Activity::Wait, 0, wait).and(first);
        }
        first
    }

    /// Does work that concerns a device, and is timed on `stream` if it has one. Of a host's work, only launches count.
    #[inline(always)]
    pub(super) fn measured(
        &self,
        device: &Device,
        stream: Option<StreamId>,
        activity: impl FnOnce() -> Activity,
        bytes: usize,
        mut work: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let profiler = &self.runtime.profiler;
        match profiler.is_on().then(activity) {
            None => work(),
            Some(Activity::Upload | Activity::Download) if device.is_host() => work(),
            Some(activity) => profiler.measure(activity, bytes, stream.map(|stream| (device, stream)), &mut work),
        }
    }

    fn launch_activity(&self, arguments: &Arguments) -> Activity {
        arguments.kernel.clone().map_or(Activity::Call(self.origin), |(name, span)| Activity::Kernel(name, span))
    }

    pub fn print(&mut self, output: Output, text: &str) -> Result<()> {
        if self.is_replaying {
            return Ok(());
        }
        self.synchronise()?;
        self.has_written |= output == Output::Unended;
        match output {
            Output::Line => (self.runtime.settings.print)(text),
            Output::Unended => (self.runtime.settings.write)(Some(text)),
            Output::ErrorLine => (self.runtime.settings.eprint)(text),
        }
    }

    /// Hands over what `write` has left of a line.
    #[inline]
    pub fn end_output(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_written) { (self.runtime.settings.write)(None) } else { Ok(()) }
    }

    /// A new array of the shape of `layout`. Its content is unspecified unless it is `zeroed`.
    pub fn allocate(&mut self, device: &Arc<Device>, layout: Layout, zeroed: bool) -> Result<Array> {
        let (bytes, stream) = (layout.bytes(), self.stream_of(device));
        let (mut buffer, is_zero) = device.allocate(bytes, stream)?;
        buffer.len = bytes;
        let array = Array::new(Arc::new(buffer), layout.packed());
        if self.is_captured() {
            self.runtime.captured.lock().push(array.clone());
        }
        if zeroed && !is_zero && bytes > 0 {
            let stream = self.begin_write(&array, 0..bytes)?;
            // SAFETY: `begin_write` checked the range, and the memory is freed only after its stream's work.
            unsafe { device.backend.zero(stream, array.address(), bytes)? };
        }
        Ok(array)
    }

    /// Launches the kernel that `arguments` identifies, which `lower` makes if it is not known yet.
    /// The caller has checked the arguments' types, extents and sharing against that kernel.
    pub fn launch(
        &mut self,
        device: &Arc<Device>,
        arguments: &mut Arguments,
        lower: &mut dyn FnMut(&Arguments, &AtomicBool) -> Result<Kernel>,
    ) -> Result<()> {
        self.launch_code(device, arguments, |session, arguments| {
            let cancel = session.cancel();
            arguments.key.push(Arc::as_ptr(device) as u64);
            session.runtime.variant(device, arguments, cancel, &mut |arguments| lower(arguments, cancel))
        })
    }

    /// Runs the library's `_multiply_floats` on the current device. The library has checked the extents and sharing.
    pub fn multiply(&mut self, types: [Scalar; 2], [a, b, c]: [&Array; 3], scalars: [u64; 2]) -> Result<()> {
        // The device's own product knows no negative stride.
        if let Some(flipped) = [a, b, c].iter().position(|view| view.layout().turns().flipped != 0) {
            let mut views = [a, b, c];
            let packed = self.duplicate(views[flipped])?;
            views[flipped] = &packed;
            self.multiply(types, views, scalars)?;
            return if flipped == 2 { self.copy(c, &packed) } else { Ok(()) };
        }
        let (device, mut arguments) = (self.device()?.clone(), Arguments::with_room());
        [(a, false), (b, false), (c, true)].into_iter().for_each(|(view, writes)| arguments.array(view, writes, false));
        arguments.inputs.extend(scalars);
        let code = device.backend.matmul(types, device.budget.clone()).or_bug("the device has no product of its own");
        self.launch_code(&device, &mut arguments, |_, _| Ok(code))
    }

    #[inline]
    fn launch_code(
        &mut self,
        device: &Arc<Device>,
        arguments: &mut Arguments,
        find_code: impl FnOnce(&Self, &mut Arguments) -> Result<Arc<dyn Code>>,
    ) -> Result<()> {
        if let Some((stray, ..)) = arguments.accesses.iter().find(|(buffer, ..)| !Arc::ptr_eq(&buffer.device, device)) {
            let (array, launch) = (stray.device.name().into(), device.name().into());
            return Err(RuntimeError::WrongDevice { array, launch }.into());
        } else if arguments.writes_read_only {
            return Err(RuntimeError::ReadOnly.into());
        } else if arguments.is_empty_space {
            return Ok(());
        } else if self.cancel().load(Relaxed) {
            return Err(Cancellation::Interrupted.into());
        } else if !device.is_host() && device.backend.has_reports() {
            self.synchronise()?;
        }
        for (buffer, range, writes) in &arguments.accesses {
            self.finish_conflicting(buffer, range, *writes)?;
        }
        let compiled_before = self.runtime.profiler.is_on().then(|| self.runtime.time_compiling());
        let code = find_code(self, arguments)?;
        let is_timed = self.runtime.profiler.times_compiling();
        if is_timed {
            self.runtime.prepare(&*code, &arguments.inputs, self.cancel())?;
        }
        if let Some(before) = compiled_before {
            self.runtime
                .profiler
                .add_compiling(self.launch_activity(arguments), self.runtime.time_compiling() - before);
        }
        let stream = self.begin_work(device);
        device.order(
            stream,
            arguments.accesses.iter().map(|(buffer, range, writes)| (&**buffer, range.clone(), *writes)),
        )?;
        self.runtime.launches.fetch_add(1, Relaxed);
        let mut observer = self.observer();
        // What a kernel prints on the host must not overtake the lines or the fault of an earlier one on a GPU.
        let print_in_order = |line: &str| {
            self.busy.iter().try_for_each(|gpu| gpu.backend.synchronise(self.observer()))?;
            (self.observer().print)(line)
        };
        if device.is_host() {
            observer.print = &print_in_order;
        }
        let launch = Launch {
            stream,
            inputs: &arguments.inputs,
            buffers: &arguments.buffers,
            origin: self.origin,
            calls: &self.calls,
            observer,
            holder: (self.may_hold && !is_timed && !self.is_captured()).then(|| &self.running.flag().is_set),
        };
        // SAFETY: the code was found by these arguments' own key, facts and preconditions. Each buffer is an array of
        // this device, whose memory is reused or freed only after this launch, and the caller has ruled out sharing.
        let work = || unsafe { code.launch(&launch) };
        self.measured(device, Some(stream), || self.launch_activity(arguments), arguments.bytes, work)
    }

    /// Runs compiled host code on this thread.
    ///
    /// # Safety
    /// As for [`Code::launch`].
    pub unsafe fn run_host_code(&self, code: &dyn Code, inputs: &[u64], buffers: &[u64]) -> Result<()> {
        let (stream, origin, observer) = (StreamId::default(), self.origin, self.observer());
        // SAFETY: the caller makes the same promise.
        unsafe { code.launch(&Launch { stream, inputs, buffers, origin, calls: &self.calls, observer, holder: None }) }
    }
}
