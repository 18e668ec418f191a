//! One run of host code: where its work goes, and what it has not yet waited for.

use super::array::read_only_fault;
use super::cancelling::Running;
use super::outside::UnderWay;
use super::{Arguments, Array, Device, Layout, Runtime, Stream};
use crate::device::{Launch, Observer, StreamId};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::ir::Kernel;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct Session<'r> {
    pub runtime: &'r Runtime,
    /// `None` stands for the default device, which is opened only when it is needed.
    pub stream: Option<Arc<Stream>>,
    /// The user's latest call, which faults inside the library name.
    pub origin: Span,
    /// The devices that may still be at work.
    busy: SmallVec<[Arc<Device>; 2]>,
    _running: Running<'r>,
    pub(super) under_way: Vec<UnderWay>,
}

impl Runtime {
    fn observer(&self) -> Observer<'_> {
        Observer { print: &*self.settings.print, cancel: &self.settings.cancel }
    }
}

impl<'r> Session<'r> {
    pub fn new(runtime: &'r Runtime) -> Self {
        Session {
            runtime,
            stream: None,
            origin: Span::default(),
            busy: SmallVec::new(),
            under_way: Vec::new(),
            _running: Running::begin(runtime),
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
            .map_or(StreamId::default(), |it| it.id)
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
        array.buffer.require(range.clone())?;
        self.clear_the_way(&array.buffer, &range, true)?;
        let stream = self.begin_work(array.device());
        array.device().order(stream, [(&*array.buffer, range, true)].into_iter())?;
        Ok(stream)
    }

    /// Waits for all work, and gives its first fault.
    #[inline]
    pub fn synchronise(&mut self) -> Result<()> {
        let transfers = if self.under_way.is_empty() { Ok(()) } else { self.finish_transfers() };
        self.wait_for_devices().and(transfers)
    }

    #[inline]
    pub fn wait_for_devices(&mut self) -> Result<()> {
        let mut first = Ok(());
        while let Some(device) = self.busy.pop() {
            first = device.backend.synchronise(self.runtime.observer()).and(first);
        }
        first
    }

    pub fn print(&mut self, line: &str) -> Result<()> {
        self.synchronise()?;
        (self.runtime.settings.print)(line)
    }

    /// A new array of the shape of `layout`. Its content is unspecified unless it is `zeroed`.
    pub fn allocate(&mut self, device: &Arc<Device>, layout: Layout, zeroed: bool) -> Result<Array> {
        let (bytes, stream) = (layout.bytes(), self.stream_of(device));
        let mut found = device.allocate(bytes, stream)?;
        if found.is_none() {
            self.runtime.empty_cache();
            found = device.allocate(bytes, stream)?;
        }
        let Some((buffer, is_zero)) = found else {
            let error = Diagnostic::fault(format!("out of memory: cannot allocate {bytes} bytes on {}", device.name()));
            return Err(error.note(format!("arrays there hold {} bytes", device.pool.lock().live)));
        };
        let array = Array::new(Arc::new(buffer), layout.packed());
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
        lower: &mut dyn FnMut(&Arguments) -> Result<Kernel>,
    ) -> Result<()> {
        if let Some((stray, ..)) = arguments.accesses.iter().find(|(buffer, ..)| !Arc::ptr_eq(&buffer.device, device)) {
            let message = format!("an array is on {}, and this launch is on {}", stray.device.name(), device.name());
            return Err(Diagnostic::fault(message).help("move it with `to(a, device())`, or launch inside `on`"));
        } else if arguments.writes_read_only {
            return Err(read_only_fault());
        } else if arguments.is_empty_space {
            return Ok(());
        } else if self.runtime.settings.cancel.load(Relaxed) {
            return Err(Diagnostic::cancelled());
        } else if !device.is_host() && device.backend.has_news() {
            self.synchronise()?;
        }
        for (buffer, range, writes) in &arguments.accesses {
            self.clear_the_way(buffer, range, *writes)?;
        }
        arguments.key.push(Arc::as_ptr(device) as u64);
        let code = self.runtime.variant(device, arguments, lower)?;
        let stream = self.begin_work(device);
        device.order(
            stream,
            arguments.accesses.iter().map(|(buffer, range, writes)| (&**buffer, range.clone(), *writes)),
        )?;
        self.runtime.launches.fetch_add(1, Relaxed);
        let mut observer = self.runtime.observer();
        // What a kernel prints on the host must not pass the lines or the fault of an earlier one on a GPU.
        let print_in_turn = |line: &str| {
            self.busy.iter().try_for_each(|gpu| gpu.backend.synchronise(self.runtime.observer()))?;
            (self.runtime.settings.print)(line)
        };
        if device.is_host() {
            observer.print = &print_in_turn;
        }
        let launch =
            Launch { stream, inputs: &arguments.inputs, buffers: &arguments.buffers, origin: self.origin, observer };
        // SAFETY: the code was found by these arguments' own key, facts and preconditions. Each buffer is an array of
        // this device, whose memory is reused or freed only after this launch, and the caller has ruled out sharing.
        unsafe { code.launch(&launch) }
    }
}
