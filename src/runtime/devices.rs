//! Devices and streams as scripts hold them, and finding a device by its name.

use super::Runtime;
use super::pool::{Budget, Pool};
use super::streams::Streams;
use crate::device::{self, DeviceKind, StreamId, cpu, cuda, debug};
use crate::diagnostic::{Diagnostic, Result};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceName {
    Auto,
    /// The GPU of [`Settings::gpu_turn`](super::Settings::gpu_turn).
    OwnGpu,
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
            ("cuda", _) => Ok(DeviceName::OwnGpu),
            (_, Some(Ok(ordinal))) => Ok(DeviceName::Cuda(ordinal)),
            _ => Err(Diagnostic::fault(format!("there is no device `{name}`"))
                .help("the devices are `auto`, `cuda`, `cuda:N`, `cpu` and `debug`")),
        }
    }
}

pub struct Device {
    pub kind: DeviceKind,
    pub(super) backend: Box<dyn device::Device>,
    pub(super) budget: Arc<Budget>,
    pub(super) pool: Mutex<Pool>,
    pub(super) streams: Mutex<Streams>,
    /// Until there is a second stream, nothing needs ordering.
    pub(super) has_streams: AtomicBool,
}

impl Device {
    pub(super) fn new(backend: Box<dyn device::Device>, budget: Arc<Budget>) -> Arc<Device> {
        let (pool, streams, has_streams) = Default::default();
        Arc::new(Device { kind: backend.kind(), backend, budget, pool, streams, has_streams })
    }

    pub fn name(&self) -> &str {
        self.backend.name()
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
            DeviceName::Auto => *self.automatic.get_or_init(|| self.choose()),
            DeviceName::OwnGpu => {
                *self.own_gpu.get_or_init(|| self.gpu_among(cuda::survey().map_or(0, |gpus| gpus.len())))
            }
            _ => name,
        };
        let mut devices = self.devices.lock();
        if let Some((_, device)) = devices.iter().find(|(known, _)| *known == name) {
            return Ok(device.clone());
        }
        let backend: Box<dyn device::Device> = match name {
            DeviceName::Cuda(ordinal) => {
                let foreign = self.settings.cuda_stream.clone().filter(|stream| stream.context().ordinal() == ordinal);
                Box::new(cuda::Cuda::new(ordinal, self.settings.code_cache.clone(), foreign)?)
            }
            DeviceName::Debug => Box::new(debug::Debug::default()),
            DeviceName::Cpu | DeviceName::Auto | DeviceName::OwnGpu => Box::new(cpu::Cpu::new()?),
        };
        let device = Device::new(backend, self.budget.clone());
        devices.push((name, device.clone()));
        Ok(device)
    }

    fn gpu_among(&self, count: usize) -> DeviceName {
        DeviceName::Cuda(self.settings.gpu_turn % count.max(1))
    }

    fn choose(&self) -> DeviceName {
        match cuda::survey() {
            Ok(gpus) if !gpus.is_empty() => return self.gpu_among(gpus.len()),
            Err(unusable) if unusable.gpu_present => {
                (self.settings.warn)(&format!("using the CPU, since the GPU is not usable: {}", unusable.why));
            }
            _ => {}
        }
        DeviceName::Cpu
    }
}
