//! Which blocks of the space a block of the GPU works on, and how its threads split into a producer and consumers.
//!
//! In a persistent kernel the GPU has only as many blocks as run at once. Each producer draws the next block of the space
//! from a counter, and fetches its tiles while the consumers still store the last one's results.

use super::BlockOrder;
use super::pipeline::{BARRIER_BYTES, PRODUCER_REGISTERS, QUEUE_BYTES, registers};
use crate::codegen::cuda::writer::{Writer, emit};
use crate::ir::{SharedLayout, WARP};

/// How many rows of blocks make a group.
const GROUP_ROWS: usize = 16;

impl Writer<'_> {
    /// Defines `block_x` and `block_y`, for the block that is handed out as number `block`.
    fn place_block(&mut self) {
        self.line("u32 block_x = block % width, block_y = block / width;");
        match self.plan().order {
            BlockOrder::RowMajor => {}
            BlockOrder::Reversed => self.line("block_x = width - 1 - block_x;"),
            BlockOrder::Grouped => {
                emit!(self, "const u32 first_row = block_y / {GROUP_ROWS} * {GROUP_ROWS};");
                emit!(self, "const u32 rows = min({GROUP_ROWS}u, (u32)height - first_row);");
                self.line("const u64 in_group = block - first_row * width;");
                self.line("block_y = first_row + in_group % rows, block_x = in_group / rows;");
            }
        }
    }

    fn name_block(&mut self) {
        self.define(self.kernel.space.axes[0].index, "block_y");
        self.define(self.kernel.space.axes[1].index, "block_x");
    }

    /// Writes the body of a kernel that multiplies tiles.
    pub fn body_with_tiles(&mut self, shared: &SharedLayout, asks_for_faults: bool) {
        let is_persistent = self.pipeline().is_some_and(|pipeline| pipeline.is_persistent);
        self.line("u64 block = (u64)(blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;");
        if !is_persistent {
            self.line("if (block >= width * height) return;");
            self.place_block();
            self.name_block();
        }
        if asks_for_faults {
            self.line("if (__syncthreads_or(after_fault)) {");
            if is_persistent {
                // The counter is ready for the next launch only once every block has been drawn.
                self.line(
                    "while (threadIdx.x == 0 && block < width * height) block = gk_draw(counter, width * height);",
                );
            }
            self.line("return;");
            self.line("}");
        }
        self.line("const u32 tiles = __cvta_generic_to_shared(area);");
        // The shuffle tells the assembler that a warp agrees on this.
        emit!(self, "const u32 warp = __shfl_sync(~0u, threadIdx.x / {WARP}, 0);");
        self.producer();
        if is_persistent {
            self.line("for (u32 block_x, block_y; queue.receive(block_x, block_y);) {");
            self.name_block();
        }
        self.start_thread(shared);
        self.list(&self.kernel.body);
        if let Some(pipeline) = self.pipeline().filter(|_| is_persistent) {
            for (number, _) in pipeline.rings.iter().enumerate().filter(|(_, ring)| !ring.repeats) {
                emit!(self, "ring{number}.release(0);");
            }
            self.line("}");
        }
    }

    /// Sets up the rings of a pipeline, and writes its producer. What follows is for the consumers alone.
    fn producer(&mut self) {
        let Some(pipeline) = self.pipeline() else { return };
        let (warps, mut start, mut barriers) = (self.threads() / WARP, 0, pipeline.bytes);
        let rings = pipeline.rings.iter().enumerate();
        let rings = rings.map(|(number, ring)| (format!("ring{number}"), pipeline.stages_of(ring), ring.stage_bytes()));
        for (name, stages, bytes) in rings.chain(pipeline.is_persistent.then(|| ("queue".into(), 2, QUEUE_BYTES))) {
            barriers -= stages * BARRIER_BYTES;
            emit!(self, "Ring<{stages}, {bytes}> {name} = {{tiles + {start}, tiles + {barriers}}};");
            emit!(self, "if (threadIdx.x == 0) {name}.initialise({warps});");
            start += stages * bytes;
        }
        self.line("__syncthreads();");
        emit!(self, "if (warp >= {warps}) {{");
        emit!(self, "asm volatile(\"setmaxnreg.dec.sync.aligned.u32 {PRODUCER_REGISTERS};\");");
        emit!(self, "if (warp == {warps} && gk_is_elected()) {{");
        if pipeline.is_persistent {
            self.line("for (; block < width * height; block = gk_draw(counter, width * height)) {");
            self.place_block();
            self.line("queue.send(block_x, block_y);");
            self.name_block();
        }
        self.tile_state.is_producer = true;
        self.list(&self.kernel.body);
        self.tile_state.is_producer = false;
        if pipeline.is_persistent {
            self.line("}");
            self.line("queue.send(~0u, 0);");
        }
        self.line("}");
        self.line("return;");
        self.line("}");
        let taken = registers(self.threads(), pipeline.blocks).1;
        emit!(self, "asm volatile(\"setmaxnreg.inc.sync.aligned.u32 {taken};\");");
    }
}
