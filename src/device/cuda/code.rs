//! A kernel in one tiling, and its launches.

use super::bindings::*;
use super::commands::{Command, KernelLaunch, Words};
use super::context::{Context, Current, Owned};
use super::driver::DRIVER;
use super::errors::CudaError;
use super::function::{Function, Toolchain};
use super::queue::has_room_for_code;
use crate::codegen::cuda::{CudaSource, FLAT_BLOCK, MAX_Y, TensorMap};
use crate::device::{ALLOCATION_ALIGN, Code, Launch};
use crate::diagnostic::Result;
use crate::ir::{Batches, Sites, WARP};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_GRID_X: u64 = i32::MAX as u64;
const MAX_GRID_Y: u64 = 65_535;
const SMALLEST_BLOCK: u64 = 64;
const MAX_HELD_LOCAL_BYTES: usize = 1 << 10;

pub struct Module {
    /// The first two fields are dropped while the context is alive.
    pub function: Arc<Function>,
    /// Each stream's copy of the parameters, if the kernel takes them in memory, or its counter of persistent blocks.
    scratch: Mutex<FxHashMap<Handle, Owned<u64>>>,
    context: Arc<Context>,
    program: CudaSource,
    sites: Arc<Sites>,
    has_run: AtomicBool,
}

impl Module {
    /// It is compiled when it is first needed.
    pub fn new(
        context: &Arc<Context>,
        toolchain: &Arc<Toolchain>,
        mut program: CudaSource,
        sites: Arc<Sites>,
    ) -> Module {
        let function = Function::of(toolchain, &mut program);
        Module { function, scratch: Mutex::default(), context: context.clone(), program, sites, has_run: false.into() }
    }

    /// Whether the queue may hold a launch. A first one may find the GPU full, and only outside the queue can it empty
    /// the pool.
    #[inline]
    fn may_be_held(&self, current: &Current) -> bool {
        let (program, queue) = (&self.program, &self.context.queue);
        let is_new = !self.has_run.load(Relaxed) || self.function.handle().is_none();
        !queue.is_shared()
            && !program.parameters_in_memory
            && program.local_bytes <= MAX_HELD_LOCAL_BYTES
            && (!is_new || queue.awaits_code() || has_room_for_code(current, 0))
    }

    /// The block and the grid for so many threads, or blocks, along x and y.
    fn geometry(&self, width: u64, height: u64) -> Result<([u64; 2], [u64; 3])> {
        let (block, across, down) = match self.program.threads {
            Some(threads) => ([threads as u64, 1], width, height),
            None => {
                // A small launch gets small blocks, so that it reaches every multiprocessor.
                let each = width.saturating_mul(height) / (2 * self.context.gpu.multiprocessors).max(1);
                let fewest = if self.program.tiling.batches == Batches::Long { WARP as u64 } else { SMALLEST_BLOCK };
                let threads = each.clamp(fewest, FLAT_BLOCK.into()).next_power_of_two();
                let widest =
                    (threads / height.min(threads).next_power_of_two()).max(self.program.tiling.block_width.into());
                // Where rows are short, a warp goes on into the next, so that no lane idles.
                let x = width.min(threads).min(widest);
                let y = (threads / x).min(height);
                ([x, y], width.div_ceil(x), height.div_ceil(y))
            }
        };
        if across > MAX_GRID_X || height >= MAX_Y as u64 {
            let kernel = self.sites.name.clone();
            return Err(CudaError::SpaceTooLarge { kernel, blocks: MAX_GRID_X, rows: MAX_Y as u64 }.into());
        }
        if let Some(each) = self.program.persistent_blocks {
            return Ok((block, [(across * down).min(each as u64 * self.context.gpu.multiprocessors), 1, 1]));
        }
        let layers = down.div_ceil(MAX_GRID_Y);
        Ok((block, [across, down.div_ceil(layers), layers]))
    }

    /// One of the function's attributes, as text.
    fn attribute(&self, which: c_int) -> String {
        let value = self.context.enter().ok().zip(self.function.handle()).and_then(|(_current, function)| {
            // SAFETY: the function lives as long as `self`.
            unsafe { DRIVER.cuFuncGetAttribute(which, function) }.ok()
        });
        value.map_or("?".into(), |value| value.to_string())
    }
}

/// Boxes of 64 halves a row, swizzled, with zeros outside the matrix.
fn encoded(map: &TensorMap, launch: &Launch) -> Result<EncodedTensorMap> {
    let ((extents, strides), mut encoded) = (map.geometry(launch.inputs), EncodedTensorMap::default());
    // An empty view is never read, and may have no address.
    let (address, box_extents) =
        (launch.buffers[map.buffer].max(ALLOCATION_ALIGN as u64), [64, map.box_rows as u32, 1]);
    // SAFETY: the driver writes the map, and reads as many numbers as three axes have.
    unsafe {
        DRIVER.cuTensorMapEncodeTiled(
            &mut encoded,
            CU_TENSOR_MAP_DATA_TYPE_UINT16,
            3,
            address,
            extents.as_ptr(),
            strides.as_ptr(),
            box_extents.as_ptr(),
            [1; 3].as_ptr(),
            0,
            CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            0,
        )?;
    }
    Ok(encoded)
}

impl Code for Module {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let program = &self.program;
        let mut words = Words::new();
        program.buffers.iter().for_each(|buffer| words.push(launch.buffers[*buffer]));
        program.prologue.run(launch.inputs, |word| words.push(word));
        let (block, grid) = self.geometry(words[program.buffers.len()], words[program.buffers.len() + 1])?;
        let mut shared = 0;
        if program.dynamic_shared {
            shared =
                program.shared.place(launch.inputs, self.context.gpu.shared_bytes, |start| words.push(start as u64))?;
            words.push(shared as u64);
        }
        let current = self.context.enter()?;
        let holder = launch.holder.filter(|_| self.may_be_held(&current));
        self.has_run.store(true, Relaxed);
        if self.function.handle().is_none() && !(holder.is_some() && self.function.compile_in_background()?) {
            self.function.finish(&current, launch.observer.cancel)?;
        }
        let reports = program.reports.then(|| self.context.reports.of_this_thread(&current)).transpose()?;
        reports.iter().filter(|_| program.prints).try_for_each(|reports| reports.open_log(&current))?;
        let mut tags = reports.as_ref().map(|reports| (*reports.header, reports.tags.lock()));
        if let Some((address, tags)) = &mut tags {
            words.extend([*address, tags.tag(&self.sites, launch).into()]);
        }
        let stream = if holder.is_some() {
            self.context.handle_of(launch.stream)
        } else {
            current.checked_stream(launch.stream)?
        };
        // The lock keeps another thread's copy from coming between this one and its launch.
        let mut scratch =
            (program.parameters_in_memory || program.persistent_blocks.is_some()).then(|| self.scratch.lock());
        if let Some(scratch) = &mut scratch {
            let contents =
                if program.parameters_in_memory { std::mem::take(&mut words) } else { Words::from_slice(&[0]) };
            let bytes = size_of_val(&contents[..]);
            // SAFETY: every launch has as many words, and `drop` waits for the launches. The stream orders this copy after
            // the previous launch, and the driver takes pageable memory before it returns.
            unsafe {
                let (address, is_new) = match scratch.entry(stream) {
                    Entry::Occupied(known) => (**known.get(), false),
                    Entry::Vacant(new) => (**new.insert(current.device_memory(bytes)?), true),
                };
                if is_new || program.parameters_in_memory {
                    DRIVER.cuMemcpyHtoDAsync_v2(address, contents.as_ptr().cast(), bytes, stream)?;
                }
                words.push(address);
            }
        }
        let mut maps = Vec::new();
        program.tensor_maps.iter().try_for_each(|map| encoded(map, launch).map(|map| maps.push(map)))?;
        let (grid, block) = (grid.map(|n| n as u32), [block[0] as u32, block[1] as u32, 1]);
        let (function, shared_bytes) = (self.function.clone(), shared as u32);
        let command = Command::Launch(KernelLaunch { function, grid, block, shared_bytes, words, maps });
        // SAFETY: the parameters are those that `CudaSource` lists. The caller promises that the buffers and inputs are
        // what the code was made for, so it stays inside them.
        unsafe {
            let offer = |cancel| self.context.queue.offer(&current, (&command, stream, launch.origin), cancel);
            if holder.is_some_and(offer) { Ok(()) } else { command.submit(&current, stream) }
        }
    }

    fn prepare(&self, _inputs: &[u64], cancel: &AtomicBool) -> Result<()> {
        self.function.finish(&*self.context.enter()?, cancel).map(drop)
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let shared = &self.program.shared;
        let sized = if shared.sized.is_empty() { "" } else { ", and what the launch asks for" };
        let resources = [
            ("registers", format!("{} a thread", self.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS))),
            (
                "spills",
                format!("{} bytes of local memory a thread", self.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)),
            ),
            ("shared memory", format!("{} bytes a block{sized}", shared.fixed_bytes)),
        ];
        self.program.findings.iter().cloned().chain(resources).collect()
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.wait_until_idle();
        let _ = self.context.enter().map(|_current| self.context.queue.forget_graphs(Some(&self.function)));
    }
}
