//! Copies between the host and devices, and between arrays.

use super::profile::Activity;
use super::{Arguments, Array, Device, Layout, Session};
use crate::device::{FEW_BYTES, MemoryError, StreamId};
use crate::diagnostic::Result;
use crate::lower;
use crate::types::{Scalar, Type};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A strided array that spans no more than this is read whole and packed by the host, which spares a kernel.
const SHORT_SPAN: usize = 256 << 10;

pub fn host_bytes(bytes: usize) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    data.try_reserve_exact(bytes).map_err(|_| MemoryError::HostExhausted { bytes })?;
    data.resize(bytes, 0);
    Ok(data)
}

/// A new array that the host fills, in place on a host device and through a staging buffer on a GPU.
pub struct ArrayWriter {
    array: Array,
    staged: Vec<u8>,
}

impl ArrayWriter {
    pub fn new(session: &mut Session, device: &Arc<Device>, layout: Layout) -> Result<ArrayWriter> {
        let array = session.allocate(device, layout, device.is_host())?;
        Ok(ArrayWriter { array, staged: host_bytes(if device.is_host() { 0 } else { layout.bytes() })? })
    }

    /// The elements, zero at first.
    pub fn bytes(&mut self) -> &mut [u8] {
        if !self.array.device().is_host() {
            return &mut self.staged;
        }
        // SAFETY: this is initialised host memory of that length, and nothing else has seen the array yet.
        unsafe { std::slice::from_raw_parts_mut(self.array.address() as *mut u8, self.array.layout().bytes()) }
    }

    pub fn finish(self, session: &mut Session) -> Result<Array> {
        session.write(&self.array, 0, &self.staged)?;
        Ok(self.array)
    }
}

impl Session<'_> {
    /// Reads from an offset in the storage of `array`, once all work is done.
    #[inline]
    pub fn read(&mut self, array: &Array, offset: usize, into: &mut [u8]) -> Result<()> {
        let (device, bytes) = (array.device(), into.len());
        if bytes == 0 {
            return self.synchronise();
        }
        array.buffer.check_range(&(offset..offset + bytes));
        let address = array.buffer.address() + offset as u64;
        // SAFETY: the range was just checked, and the read is over on return.
        let read = |into: &mut [u8]| unsafe { device.backend.read(StreamId::default(), address, into) };
        if bytes <= FEW_BYTES && self.reads_in_order(device) {
            // One wait serves the work and the copy. After a fault, `into` is still unchanged.
            let few = &mut [0; FEW_BYTES][..bytes];
            let copied = read(few);
            return self.synchronise().and(copied).map(|()| into.copy_from_slice(few));
        }
        self.synchronise()?;
        self.measured(device, None, || Activity::Download, bytes, || read(into))
    }

    /// Whether a GPU's default stream has all the work that a read must follow, and its wait need not be timed.
    #[inline]
    fn reads_in_order(&self, device: &Device) -> bool {
        !device.is_host()
            && !device.has_streams.load(Relaxed)
            && self.pending.is_empty()
            && !self.is_captured()
            && !self.runtime.profiler.is_on()
    }

    /// Writes at an offset in the storage of `array`.
    #[inline]
    pub fn write(&mut self, array: &Array, offset: usize, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        self.require_not_captured()?;
        let stream = self.begin_write(array, offset..offset + data.len())?;
        // SAFETY: `begin_write` checked the range, and the memory is freed only after its stream's work.
        let write = || unsafe { array.device().backend.write(stream, array.buffer.address() + offset as u64, data) };
        self.measured(array.device(), Some(stream), || Activity::Upload, data.len(), write)
    }

    /// A new array of the shape of `layout`, from its packed elements.
    pub fn upload(&mut self, device: &Arc<Device>, layout: Layout, data: &[u8]) -> Result<Array> {
        let array = self.allocate(device, layout, false)?;
        self.write(&array, 0, data)?;
        Ok(array)
    }

    /// Packs the elements of `array` into `into`.
    pub fn download(&mut self, array: &Array, into: &mut [u8]) -> Result<()> {
        let mut layout = *array.layout();
        if layout.is_contiguous() {
            return self.read(array, layout.offset, into);
        } else if layout.range().len() > SHORT_SPAN {
            let packed = self.duplicate(array)?;
            return self.read(&packed, 0, into);
        }
        let mut span = vec![0; layout.range().len()];
        let lowest = layout.range().start;
        self.read(array, lowest, &mut span)?;
        layout.offset -= lowest;
        layout.gather(&span, into);
        Ok(())
    }

    /// Lends the packed elements of `array`, with no copy if they already lie so in host memory.
    pub fn with_bytes<T>(&mut self, array: &Array, read: impl FnOnce(&mut Self, &[u8]) -> Result<T>) -> Result<T> {
        if let Some(start) = array.host_address() {
            self.synchronise()?;
            // SAFETY: this is initialised host memory inside the array's buffer, and no kernel is writing it.
            return read(self, unsafe { std::slice::from_raw_parts(start, array.layout().bytes()) });
        }
        self.with_copy(array, read)
    }

    /// Like [`Self::with_bytes`], for a `read` that writes to `written`. Borrowed bytes must not change.
    pub fn with_bytes_apart<T>(
        &mut self,
        array: &Array,
        written: &Array,
        read: impl FnOnce(&mut Self, &[u8]) -> Result<T>,
    ) -> Result<T> {
        if array.overlaps(written) { self.with_copy(array, read) } else { self.with_bytes(array, read) }
    }

    fn with_copy<T>(&mut self, array: &Array, read: impl FnOnce(&mut Self, &[u8]) -> Result<T>) -> Result<T> {
        let mut data = host_bytes(array.layout().bytes())?;
        self.download(array, &mut data)?;
        read(self, &data)
    }

    /// Copies between arrays of one shape on one device, which share no element.
    pub fn copy(&mut self, target: &Array, source: &Array) -> Result<()> {
        let mut layouts = [target, source].map(|array| array.layout().at_least_one_axis());
        Layout::collapse(&mut layouts);
        let (size, rank) = (layouts[0].element_size, layouts[0].extents().len());
        // Any type of this size will do, so take the widest word that every address allows.
        let starts = (target.address() | source.address()) as usize;
        let bits = layouts.iter().flat_map(Layout::strides).fold(size | starts, |all, n| all | n.unsigned_abs());
        let word = [Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64][bits.trailing_zeros().min(3) as usize];
        let element = Type::Fixed(Arc::new(Type::Scalar(word)), size / word.size());
        let mut arguments = Arguments::with_room();
        // No body has the serial 0.
        arguments.identify(&[0, size as u64, word.size() as u64, rank as u64]);
        arguments.array(&target.part(layouts[0]), true, false);
        arguments.array(&source.part(layouts[1]), false, false);
        arguments.axes_over(layouts[0].extents());
        self.launch(target.device(), &mut arguments, &mut |arguments, cancel| {
            lower::copy(&element, rank, &arguments.operands(), lower::Context::plain(cancel))
        })
    }

    /// A packed copy on the same device.
    pub fn duplicate(&mut self, array: &Array) -> Result<Array> {
        let packed = self.allocate(array.device(), *array.layout(), false)?;
        self.copy(&packed, array)?;
        Ok(packed)
    }

    /// A packed copy on any device.
    pub fn transfer(&mut self, array: &Array, device: &Arc<Device>) -> Result<Array> {
        if Arc::ptr_eq(array.device(), device) {
            self.duplicate(array)
        } else if array.device().is_host() {
            self.with_bytes(array, |session, data| session.upload(device, *array.layout(), data))
        } else {
            let mut writer = ArrayWriter::new(self, device, *array.layout())?;
            self.download(array, writer.bytes())?;
            writer.finish(self)
        }
    }
}
