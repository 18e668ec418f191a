//! Devices and streams as scripts hold them, and finding a device by its name.

use super::Runtime;
use super::errors::RuntimeError;
use super::pool::Pool;
use super::streams::Streams;
use crate::device::{self, Budget, DeviceKind, StreamId, cpu, cuda, debug};
use crate::diagnostic::{Result, bug};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceName {
    Auto,
    /// The GPU of [`Settings::local_rank`](super::Settings::local_rank).
    LocalGpu,
    Cuda(usize),
    Cpu,
    Debug,
}

impl DeviceName {
    pub fn parse(name: &str) -> Result<DeviceName> {
        match (name, name.strip_prefix("cuda:").map(str::parse)) {
            ("auto", _) => Ok(DeviceName::Auto),
            ("cpu", _) => Ok(DeviceName::Cpu),
            ("debug", _) => Ok(DeviceName::Debug),
            ("cuda", _) => Ok(DeviceName::LocalGpu),
            (_, Some(Ok(ordinal))) => Ok(DeviceName::Cuda(ordinal)),
            _ => Err(RuntimeError::UnknownDevice { name: name.into() }.into()),
        }
    }
}

pub struct Device {
    pub kind: DeviceKind,
    name: String,
    pub(super) backend: Box<dyn device::Device>,
    pub(super) budget: Arc<Budget>,
    pub(super) pool: Mutex<Pool>,
    pub(super) streams: Mutex<Streams>,
    /// Until there is a second stream, nothing needs ordering.
    pub(super) has_streams: AtomicBool,
}

impl Device {
    pub fn multiprocessors(&self) -> u64 {
        self.backend.multiprocessors()
    }

    /// As a script names it: `cpu`, `debug` or `cuda:0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its memory is the host's, and its work is done on return.
    #[inline]
    pub fn is_host(&self) -> bool {
        self.kind != DeviceKind::Cuda
    }
}

/// Where allocations and launches go.
pub struct Stream {
    pub device: Arc<Device>,
    pub(super) id: StreamId,
}

impl Stream {
    pub fn new(device: &Arc<Device>) -> Result<Arc<Stream>> {
        Ok(Arc::new(Stream { device: device.clone(), id: device.open_stream()? }))
    }

    pub fn default_of(device: &Arc<Device>) -> Arc<Stream> {
        Arc::new(Stream { device: device.clone(), id: StreamId::default() })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.id != StreamId::default() {
            self.device.streams.lock().idle.push(self.id);
        }
    }
}

impl Runtime {
    /// The device of this name, which is opened the first time.
    pub fn device(&self, name: DeviceName) -> Result<Arc<Device>> {
        let name = match name {
            DeviceName::Auto => *self.automatic.get_or_init(|| self.choose_device()),
            // With no usable GPU, opening the first says why.
            DeviceName::LocalGpu => *self.local_gpu.get_or_init(|| self.choose_gpu().unwrap_or(DeviceName::Cuda(0))),
            DeviceName::Cuda(_) | DeviceName::Cpu | DeviceName::Debug => name,
        };
        let mut devices = self.devices.lock();
        if let Some((_, device)) = devices.iter().find(|(known, _)| *known == name) {
            return Ok(device.clone());
        }
        let budget = self.budget.clone();
        let (kind, label, backend): (_, _, Box<dyn device::Device>) = match name {
            DeviceName::Cuda(ordinal) => {
                let foreign = self.settings.cuda_stream.clone().filter(|stream| stream.ordinal() == ordinal);
                let gpu = cuda::Cuda::new(ordinal, self.settings.code_cache.clone(), foreign, &budget)?;
                (DeviceKind::Cuda, format!("cuda:{ordinal}"), Box::new(gpu))
            }
            DeviceName::Debug => (DeviceKind::Debug, "debug".into(), Box::new(debug::Debug { budget: budget.clone() })),
            DeviceName::Cpu => (DeviceKind::Cpu, "cpu".into(), Box::new(cpu::Cpu::new(self.settings.local_size)?)),
            DeviceName::Auto | DeviceName::LocalGpu => bug!("{name:?} was resolved to no device"),
        };
        let (pool, streams, has_streams) = Default::default();
        let device = Arc::new(Device { kind, name: label, backend, budget, pool, streams, has_streams });
        self.budget.add_cache(Arc::downgrade(&device) as _);
        devices.push((name, device.clone()));
        Ok(device)
    }

    fn choose_gpu(&self) -> Result<DeviceName> {
        cuda::usable_gpus().map(|ordinals| DeviceName::Cuda(ordinals[self.settings.local_rank % ordinals.len()]))
    }

    fn choose_device(&self) -> DeviceName {
        self.choose_gpu().unwrap_or_else(|error| {
            cuda::fallback_warning(error).into_iter().for_each(|warning| self.warn(warning));
            DeviceName::Cpu
        })
    }
}
