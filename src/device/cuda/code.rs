//! A loaded kernel, and its launches.

use super::bindings::*;
use super::context::{Context, Owned};
use super::driver::DRIVER;
use super::errors::CudaError;
use crate::codegen::cuda::{CudaSource, FLAT_BLOCK, MAX_Y, TensorMap};
use crate::device::{ALLOCATION_ALIGN, Code, Launch};
use crate::diagnostic::{OrBug, Result, bug};
use crate::ir::Sites;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::hash_map::Entry;
use std::ffi::{CString, c_int, c_void};
use std::sync::Arc;

const MAX_GRID_X: u64 = i32::MAX as u64;
const MAX_GRID_Y: u64 = 65_535;
const SMALLEST_BLOCK: u64 = 64;

pub struct Module {
    /// The first two fields are dropped while the context is alive.
    _module: Owned<Handle>,
    /// Each stream's copy of the parameters, if the kernel takes them in memory, or its counter of persistent blocks.
    scratch: Mutex<FxHashMap<Handle, Owned<u64>>>,
    context: Arc<Context>,
    function: Handle,
    program: CudaSource,
    sites: Arc<Sites>,
}

impl Module {
    /// `image` is what NVRTC made of the program.
    pub fn load(context: &Arc<Context>, mut program: CudaSource, image: &[u8], sites: Arc<Sites>) -> Result<Module> {
        let current = context.enter()?;
        program.source = String::new();
        let entry = CString::new(program.entry.as_str()).ok().or_bug("a kernel's name holds a zero byte");
        // SAFETY: the image is a whole CUBIN, or PTX with its closing zero. The function belongs to that module.
        unsafe {
            let module = current.adopt(DRIVER.cuModuleLoadData(image.as_ptr())?, Driver::cuModuleUnload);
            let function = DRIVER.cuModuleGetFunction(*module, entry.as_ptr())?;
            if program.dynamic_shared {
                let limit = context.gpu.shared_bytes as c_int;
                DRIVER.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, limit)?;
            }
            if let Some(wanted) = program.registers {
                let found = DRIVER.cuFuncGetAttribute(CU_FUNC_ATTRIBUTE_NUM_REGS, function)?;
                if (found as usize) < wanted {
                    bug!("a kernel that hands out {wanted} registers a thread has been given {found}");
                }
            }
            Ok(Module {
                _module: module,
                scratch: Mutex::default(),
                context: context.clone(),
                function,
                program,
                sites,
            })
        }
    }

    /// The block and the grid for so many threads, or blocks, along x and y.
    fn geometry(&self, width: u64, height: u64) -> Result<([u64; 2], [u64; 3])> {
        let (block, across, down) = match self.program.threads {
            Some(threads) => ([threads as u64, 1], width, height),
            None => {
                // A small launch gets small blocks, so that it reaches every multiprocessor.
                let each = width.saturating_mul(height) / (2 * self.context.gpu.multiprocessors).max(1);
                let threads = each.clamp(SMALLEST_BLOCK, FLAT_BLOCK.into()).next_power_of_two();
                let widest =
                    (threads / height.min(threads).next_power_of_two()).max(self.program.tiling.block_width.into());
                let x = width.min(threads).next_power_of_two().min(widest);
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
        // SAFETY: the function lives as long as `self`.
        let value =
            self.context.enter().and_then(|_current| unsafe { DRIVER.cuFuncGetAttribute(which, self.function) });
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
        // These lists are filled in place: `collect` would copy all of their inline storage.
        let (mut words, mut params) = (SmallVec::<[u64; 64]>::new(), SmallVec::<[*mut c_void; 64]>::new());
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
        let reports = program.reports.then(|| self.context.reports.of_this_thread(&current)).transpose()?;
        reports.iter().filter(|_| program.prints).try_for_each(|reports| reports.open_log(&current))?;
        let mut tags = reports.as_ref().map(|reports| (*reports.header, reports.tags.lock()));
        if let Some((address, tags)) = &mut tags {
            words.extend([*address, tags.tag(&self.sites, launch).into()]);
        }
        let stream = self.context.stream(launch.stream);
        // The lock keeps another thread's copy from coming between this one and its launch.
        let mut scratch =
            (program.parameters_in_memory || program.persistent_blocks.is_some()).then(|| self.scratch.lock());
        if let Some(scratch) = &mut scratch {
            let contents =
                if program.parameters_in_memory { std::mem::take(&mut words) } else { SmallVec::from_slice(&[0]) };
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
        // Each parameter is read from the low bytes of its word.
        words.iter_mut().for_each(|word| params.push(std::ptr::from_mut(word).cast()));
        let mut maps = Vec::new();
        program.tensor_maps.iter().try_for_each(|map| encoded(map, launch).map(|map| maps.push(map)))?;
        maps.iter_mut().for_each(|map| params.push(std::ptr::from_mut(map).cast()));
        let ([x, y, z], [width, height]) = (grid.map(|n| n as u32), block.map(|n| n as u32));
        let (params, extra) = (params.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: the parameters are those that `CudaSource` lists, and the driver copies them before it returns. The
        // caller promises that the buffers and inputs are what the code was made for, so it stays inside them.
        Ok(unsafe {
            DRIVER.cuLaunchKernel(self.function, x, y, z, width, height, 1, shared as u32, stream, params, extra)
        }?)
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
    }
}
