//! A loaded kernel, and its launches.

use super::context::{Context, checked};
use crate::codegen::cuda::{FLAT_BLOCK, MAX_Y, Program};
use crate::device::{Code, Launch};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::Sites;
use cudarc::driver::{result, sys};
use smallvec::SmallVec;
use std::ffi::{CString, c_void};
use std::sync::Arc;
use sys::CUfunction_attribute::{self, *};

const MAX_GRID_X: u64 = i32::MAX as u64;
const MAX_GRID_Y: u64 = 65_535;
const SMALLEST_BLOCK: u64 = 64;

pub struct Module {
    context: Arc<Context>,
    /// The `CUmodule` and its `CUfunction`, which the driver lets any thread use.
    module: usize,
    function: usize,
    program: Program,
    sites: Arc<Sites>,
}

impl Module {
    /// The context is current, and `image` is what NVRTC made of the program.
    pub fn load(context: Arc<Context>, mut program: Program, image: &[u8], sites: Arc<Sites>) -> Result<Module> {
        const ACTION: &str = "load a kernel";
        program.source = String::new();
        let entry = CString::new(program.entry.as_str()).unwrap_or_default();
        // SAFETY: the image is a whole CUBIN, or PTX with its closing zero.
        let module = checked(ACTION, unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        let mut loaded = Module { context, module: module as usize, function: 0, program, sites };
        // SAFETY: the module has just been loaded, and the function is its own.
        unsafe {
            let function = checked(ACTION, result::module::get_function(module, entry))?;
            loaded.function = function as usize;
            if loaded.program.dynamic_shared {
                let limit = loaded.context.shared_limit as i32;
                checked(
                    ACTION,
                    result::function::set_function_attribute(
                        function,
                        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        limit,
                    ),
                )?;
            }
        }
        Ok(loaded)
    }

    /// The block and the grid for so many threads, or blocks, along x and y.
    fn geometry(&self, width: u64, height: u64) -> Result<([u64; 2], [u64; 3])> {
        let (block, across, down) = match self.program.threads {
            Some(threads) => ([threads as u64, 1], width, height),
            None => {
                // A small launch gets small blocks, so that it reaches every multiprocessor.
                let each = width.saturating_mul(height) / (2 * self.context.multiprocessors).max(1);
                let threads = each.clamp(SMALLEST_BLOCK, FLAT_BLOCK.into()).next_power_of_two();
                let widest =
                    (threads / height.min(threads).next_power_of_two()).max(self.program.tiling.block_width.into());
                let x = width.min(threads).next_power_of_two().min(widest);
                let y = (threads / x).min(height);
                ([x, y], width.div_ceil(x), height.div_ceil(y))
            }
        };
        if across > MAX_GRID_X || height >= MAX_Y as u64 {
            let message = format!("the space of `{}` is too large for a GPU", self.sites.name);
            return Err(Diagnostic::fault(message).note(format!(
                "the limits are {MAX_GRID_X} blocks along the last axis, and {MAX_Y} indices over the others"
            )));
        }
        let layers = down.div_ceil(MAX_GRID_Y);
        Ok((block, [across, down.div_ceil(layers), layers]))
    }

    fn attribute(&self, which: CUfunction_attribute) -> i32 {
        let mut value = 0;
        // SAFETY: the function lives as long as `self`, and the pointer is to a live integer.
        let _ = self
            .context
            .enter()
            .map(|()| unsafe { sys::cuFuncGetAttribute(&mut value, which, self.function as sys::CUfunction) });
        value
    }
}

impl Code for Module {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let program = &self.program;
        // These lists are filled in place: `collect` would copy all of their inline room.
        let (mut words, mut params) = (SmallVec::<[u64; 64]>::new(), SmallVec::<[*mut c_void; 64]>::new());
        program.buffers.iter().for_each(|buffer| words.push(launch.buffers[*buffer]));
        program.prologue.run(launch.inputs, |word| words.push(word));
        let (block, grid) = self.geometry(words[program.buffers.len()], words[program.buffers.len() + 1])?;
        let mut shared = 0;
        if program.dynamic_shared {
            shared =
                program.shared.place(launch.inputs, self.context.shared_limit, |start| words.push(start as u64))?;
            words.push(shared as u64);
        }
        self.context.enter()?;
        let reports = program.reports.then(|| self.context.desks.own()).transpose()?;
        reports.iter().filter(|_| program.prints).try_for_each(|reports| reports.open_log())?;
        let mut tags = reports.as_ref().map(|reports| (reports.address, reports.lock()));
        if let Some((address, tags)) = &mut tags {
            words.extend([*address, tags.tag(&self.sites, launch.origin).into()]);
        }
        // Each parameter is read from the low bytes of its word.
        words.iter_mut().for_each(|word| params.push(std::ptr::from_mut(word).cast()));
        let (grid, block) = ((grid[0] as u32, grid[1] as u32, grid[2] as u32), (block[0] as u32, block[1] as u32, 1));
        // SAFETY: the parameters are those that `Program` lists, and the driver copies them before it returns. The
        // caller promises that the buffers and inputs are what the code was made for, so it stays inside them.
        checked("start a kernel", unsafe {
            result::launch_kernel(
                self.function as sys::CUfunction,
                grid,
                block,
                shared as u32,
                self.context.stream(launch.stream),
                &mut params,
            )
        })
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let resources = [
            ("registers", format!("{} a thread", self.attribute(CU_FUNC_ATTRIBUTE_NUM_REGS))),
            (
                "spills",
                format!("{} bytes of local memory a thread", self.attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)),
            ),
            (
                "shared memory",
                format!(
                    "{} bytes a block{}",
                    self.program.shared.fixed_bytes,
                    if self.program.shared.sized.is_empty() { "" } else { ", and what the launch asks for" }
                ),
            ),
        ];
        self.program.findings.iter().cloned().chain(resources).collect()
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if self.context.enter().is_ok() && result::ctx::synchronize().is_ok() {
            // SAFETY: no launch of it is running, and no other is possible.
            let _ = unsafe { result::module::unload(self.module as sys::CUmodule) };
        }
    }
}
