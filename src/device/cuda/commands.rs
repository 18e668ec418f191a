//! Work for a stream, with all its arguments worked out, so that it can be given to the driver now or later.

use super::bindings::*;
use super::context::Binding;
use super::driver::DRIVER;
use super::function::Function;
use crate::diagnostic::{OrBug, Result};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::sync::Arc;

pub type Words = SmallVec<[u64; 32]>;

static STARTS_EARLY: LaunchAttribute = {
    let mut value = [0; 16];
    value[0] = 1;
    LaunchAttribute { id: CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, padding: 0, value }
};

/// A command that is not held lives on the stack alone, where a box would cost each launch an allocation.
#[allow(clippy::large_enum_variant)]
#[derive(Clone, PartialEq)]
pub enum Command {
    Launch(KernelLaunch),
    Zero { address: u64, bytes: usize },
    Write { address: u64, data: Box<[u8]> },
}

#[derive(Clone)]
pub struct KernelLaunch {
    pub function: Arc<Function>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Each parameter is read from the low bytes of its word. The tensor maps follow them.
    pub words: Words,
    pub maps: Vec<EncodedTensorMap>,
}

impl PartialEq for KernelLaunch {
    fn eq(&self, other: &KernelLaunch) -> bool {
        Arc::ptr_eq(&self.function, &other.function)
            && (self.grid, self.block, self.shared_bytes) == (other.grid, other.block, other.shared_bytes)
            && (&self.words, &self.maps) == (&other.words, &other.maps)
    }
}

impl KernelLaunch {
    /// Lends it in the driver's form. Its function is loaded.
    #[inline]
    pub fn with_node<T>(&self, read: impl FnOnce(&KernelNode) -> T) -> T {
        // This is filled in place: `collect` would copy all of its inline storage.
        let mut pointers = SmallVec::<[*mut c_void; 64]>::new();
        self.words.iter().for_each(|word| pointers.push(std::ptr::from_ref(word).cast_mut().cast()));
        self.maps.iter().for_each(|map| pointers.push(std::ptr::from_ref(map).cast_mut().cast()));
        let function = self.function.handle().or_bug("a kernel is launched before it is loaded");
        let KernelLaunch { grid, block, shared_bytes, .. } = *self;
        read(&KernelNode { function, grid, block, shared_bytes, parameters: pointers.as_mut_ptr(), unused: [0; 3] })
    }
}

impl Command {
    pub fn function(&self) -> Option<&Arc<Function>> {
        match self {
            Command::Launch(launch) => Some(&launch.function),
            Command::Zero { .. } | Command::Write { .. } => None,
        }
    }

    /// What the node of a graph must keep when it is updated: its function, or its size.
    #[inline]
    pub fn shape(&self) -> (u8, usize) {
        match self {
            Command::Launch(launch) => (0, Arc::as_ptr(&launch.function).addr()),
            Command::Zero { bytes, .. } => (1, *bytes),
            Command::Write { data, .. } => (2, data.len()),
        }
    }

    /// # Safety
    /// All the memory that it uses is valid until the stream has done it.
    #[inline]
    pub unsafe fn submit(&self, _binding: &Binding, stream: Handle) -> Result<()> {
        // SAFETY: the caller promises the memory. The driver copies parameters and pageable data before it returns.
        Ok(unsafe {
            match self {
                Command::Launch(launch) => launch.with_node(|node| {
                    let KernelNode { function, grid, block, shared_bytes, parameters, .. } = *node;
                    let (attributes, attribute_count) =
                        (&raw const STARTS_EARLY, launch.function.starts_early().into());
                    let config = LaunchConfig { grid, block, shared_bytes, stream, attributes, attribute_count };
                    DRIVER.cuLaunchKernelEx(&config, function, parameters, std::ptr::null_mut())
                }),
                Command::Zero { address, bytes } => DRIVER.cuMemsetD8Async(*address, 0, *bytes, stream),
                Command::Write { address, data } => {
                    DRIVER.cuMemcpyHtoDAsync_v2(*address, data.as_ptr(), data.len(), stream)
                }
            }
        }?)
    }
}
