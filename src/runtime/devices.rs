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

impl std::fmt::Display for DeviceName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            DeviceName::Auto => out.write_str("auto"),
            DeviceName::LocalGpu => out.write_str("cuda"),
            DeviceName::Cuda(ordinal) => write!(out, "cuda:{ordinal}"),
            DeviceName::Cpu => out.write_str("cpu"),
            DeviceName::Debug => out.write_str("debug"),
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

    /// Whether work has been given to more streams than its default one.
    pub fn has_streams(&self) -> bool {
        self.has_streams.load(std::sync::atomic::Ordering::Relaxed)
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
            DeviceName::LocalGpu => {
                *self.local_gpu.get_or_init(|| self.choose_gpu().ok().flatten().unwrap_or(DeviceName::Cuda(0)))
            }
            DeviceName::Cuda(_) | DeviceName::Cpu | DeviceName::Debug => name,
        };
        let mut devices = self.devices.lock();
        if let Some((_, device)) = devices.iter().find(|(known, _)| *known == name) {
            return Ok(device.clone());
        }
        if !self.allows(name) {
            return Err(RuntimeError::ForbiddenDevice { name: name.to_string() }.into());
        }
        let budget = self.budget.clone();
        let (kind, backend): (_, Box<dyn device::Device>) = match name {
            DeviceName::Cuda(ordinal) => {
                let foreign = self.settings.cuda_stream.clone().filter(|stream| stream.ordinal() == ordinal);
                let gpu = cuda::Cuda::new(ordinal, self.settings.code_cache.clone(), foreign, &budget)?;
                (DeviceKind::Cuda, Box::new(gpu))
            }
            DeviceName::Debug => (DeviceKind::Debug, Box::new(debug::Debug { budget: budget.clone() })),
            DeviceName::Cpu => {
                (DeviceKind::Cpu, Box::new(cpu::Cpu::new(self.settings.threads, self.settings.local_size)?))
            }
            DeviceName::Auto | DeviceName::LocalGpu => bug!("{name:?} was resolved to no device"),
        };
        let (pool, streams, has_streams) = Default::default();
        let device = Arc::new(Device { kind, name: name.to_string(), backend, budget, pool, streams, has_streams });
        self.budget.add_cache(Arc::downgrade(&device) as _);
        devices.push((name, device.clone()));
        Ok(device)
    }

    fn allows(&self, name: DeviceName) -> bool {
        let covers = |allowed: &DeviceName| match (*allowed, name) {
            (DeviceName::Auto, DeviceName::Cpu) | (DeviceName::Auto | DeviceName::LocalGpu, DeviceName::Cuda(_)) => {
                true
            }
            (allowed, name) => allowed == name,
        };
        self.settings.allowed_devices.as_ref().is_none_or(|allowed| allowed.iter().any(covers))
    }

    /// `None` if no usable GPU is allowed. The driver is not loaded if none at all is.
    fn choose_gpu(&self) -> Result<Option<DeviceName>> {
        let is_host = |name: &DeviceName| matches!(name, DeviceName::Cpu | DeviceName::Debug);
        if self.settings.allowed_devices.as_ref().is_some_and(|allowed| allowed.iter().all(is_host)) {
            return Ok(None);
        }
        let usable = cuda::usable_gpus()?.into_iter().map(DeviceName::Cuda);
        let gpus: Vec<DeviceName> = usable.filter(|gpu| self.allows(*gpu)).collect();
        Ok(self.settings.local_rank.checked_rem(gpus.len()).map(|index| gpus[index]))
    }

    fn choose_device(&self) -> DeviceName {
        let gpu = self.choose_gpu().unwrap_or_else(|error| {
            cuda::fallback_warning(error).into_iter().for_each(|warning| self.warn(warning));
            None
        });
        gpu.unwrap_or(if self.allows(DeviceName::Cpu) { DeviceName::Cpu } else { DeviceName::Debug })
    }
}
