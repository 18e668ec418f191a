//! A tiled, legal kernel as CUDA C. No text of a script reaches it: every name is made from a number.

use super::expr::{self, from_bits, to_bits, word};
use super::tiles::{self, TensorCores, TilePlan, TileState};
use super::wide::{WideAccess, WideAccesses};
use super::{FLAT_BLOCK, Target, atomics};
use crate::diagnostic::{bug, with_stack};
use crate::ir::{
    Address, Batches, Interval, Legal, MemoryId, MemoryKind, Op, Report, SMALL, Scope, SharedLayout, SharedSize, Stmt,
    Value, WARP, WIDEST,
};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary};
use std::collections::BTreeMap;

const PRELUDE: &str = include_str!("prelude.cu");
/// More than this must be dynamic shared memory.
const MAX_STATIC_SHARED: usize = 48 << 10;
/// A loop that could wait for a faulted thread looks at the flag once in this many iterations.
const POLL_ITERATIONS: u32 = 1024;
const MAX_INDENT: usize = 40;

pub struct Written {
    pub source: String,
    pub shared: SharedLayout,
    pub dynamic_shared: bool,
    pub reports: bool,
    pub parameters_in_memory: bool,
    pub widest: usize,
}

pub(super) struct Writer<'k> {
    pub kernel: &'k Legal,
    text: String,
    depth: usize,
    may_fault: bool,
    /// Whether the kernel has a fence, or an atomic operation that reads. If not, no thread can tell its atomic stores
    /// from plain ones.
    communicates: bool,
    /// The indices of the loops around the current statement.
    loops: Vec<Option<Value>>,
    /// How many of them have a collective statement.
    collective_loops: usize,
    wide_count: usize,
    warp_products: usize,
    widest: usize,
    /// The memory and the words of each run that a thread stores through its warp.
    runs: Vec<(MemoryId, usize)>,
    pub tiles: Option<&'k TilePlan<'k>>,
    pub tile_state: TileState<'k>,
}

macro_rules! emit {
    ($writer:expr, $($text:tt)*) => {{
        let line = format!($($text)*);
        $writer.line(&line)
    }};
}
pub(super) use emit;

/// Whether a loop may run for ever on the data that a faulted launch leaves.
fn is_unbounded(kernel: &Legal, statement: &Stmt) -> bool {
    match statement {
        Stmt::For(counted) => !kernel.graph.is_invariant(counted.end) && kernel.graph.ty(counted.end) == Scalar::I64,
        _ => statement.is_loop(),
    }
}

/// Whether a loop could wait for ever for a thread that has faulted.
pub(super) fn polls_for_faults(kernel: &Legal, statement: &Stmt) -> bool {
    let may_wait = |inner: &Stmt| inner.is_collective() || matches!(inner, Stmt::Atomic { .. });
    match statement {
        Stmt::For(counted) => kernel.graph.ty(counted.end) == Scalar::I64 && statement.contains(&may_wait),
        _ => statement.is_loop(),
    }
}

/// The common start of the prelude, and each later part whose heading names something that `code` uses.
fn prelude_for(code: &str) -> String {
    let mut parts = PRELUDE.split("// For ").chain(tiles::PRELUDE.split("// For ").skip(1));
    let is_needed = |part: &&str| part.lines().take(1).flat_map(str::split_whitespace).any(|name| code.contains(name));
    parts.next().into_iter().chain(parts.filter(is_needed)).collect::<Vec<_>>().join("// For ")
}

pub fn write(kernel: &Legal, entry: &str, tiles: Option<&TilePlan>, batches: Batches, target: &Target) -> Written {
    let may_fault = kernel.may_fault();
    let has_unbounded_loop = kernel.contains(|statement| is_unbounded(kernel, statement));
    let reports = may_fault || has_unbounded_loop || kernel.contains(|statement| matches!(statement, Stmt::Print(_)));
    let shared = kernel.shared_layout().after(tiles.map_or(0, |tiles| tiles.bytes));
    let dynamic_shared = !shared.sized.is_empty() || shared.fixed_bytes > MAX_STATIC_SHARED || tiles.is_some();
    let communicates = kernel.contains(|statement| match statement {
        Stmt::Atomic { op, .. } => *op != Atomic::Store,
        _ => matches!(statement, Stmt::Fence),
    });
    let (text, loops, runs, tile_state) = Default::default();
    let mut writer = Writer {
        kernel,
        text,
        depth: 1,
        may_fault,
        communicates,
        loops,
        collective_loops: 0,
        wide_count: 0,
        warp_products: 0,
        widest: 0,
        runs,
        tiles,
        tile_state,
    };
    if target.starts_early {
        writer.line("asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");");
        // The compiler would move read-only loads above the wait, but not above a branch. This one is never taken.
        writer.line("if (width == 0) return;");
    }
    if tiles.is_none() {
        writer.indices();
    }
    if has_unbounded_loop {
        // This asks about earlier launches only, so a cached load will do. Its latency is hidden until the first loop.
        writer.line("const bool after_fault = __ldg(&g->faulted) != 0;");
    }
    writer.memories(&shared, dynamic_shared);
    for (number, ty) in kernel.variables.iter().enumerate() {
        emit!(writer, "{ty} x{number} = 0;");
    }
    writer.line("u32 iterations = 0;");
    if tiles.is_some() {
        writer.body_with_tiles(&shared, has_unbounded_loop);
    } else {
        writer.start_thread(&shared);
        writer.list(&kernel.body);
    }
    writer.line("}");
    // The declarations depend on what the body uses, so they are written last and placed first.
    let body = std::mem::take(&mut writer.text);
    writer.constants();
    writer.stages();
    let parameters = writer.parameters(dynamic_shared, reports);
    let parameters_in_memory = parameters.len() > target.max_parameters;
    writer.signature(entry, &parameters, parameters_in_memory, batches);
    writer.text += &body;
    let switch = if tiles.is_some_and(|tiles| tiles.instructions == TensorCores::MmaSync) {
        "#define GK_MMA_SYNC 1\n"
    } else {
        ""
    };
    let functions: String = writer.tile_state.functions.into_values().collect();
    Written {
        source: format!("{switch}{}{functions}{}", prelude_for(&writer.text), writer.text),
        shared,
        dynamic_shared,
        reports,
        parameters_in_memory,
        widest: writer.widest,
    }
}

impl<'k> Writer<'k> {
    pub fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        self.text.extend(std::iter::repeat_n("  ", self.depth.min(MAX_INDENT)).chain([line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }

    pub fn name(&self, value: Value) -> String {
        expr::name(&self.kernel.graph, value)
    }

    pub fn define(&mut self, value: Value, definition: &str) {
        emit!(self, "const {} {value} = {definition};", self.kernel.graph.ty(value));
    }

    fn constants(&mut self) {
        for (id, memory) in self.kernel.memories.iter().enumerate() {
            if let MemoryKind::Constant(bytes) = &memory.kind {
                let word = |chunk: &[u8]| {
                    format!("{:#x}", chunk.iter().rev().fold(0u64, |word, byte| word << 8 | u64::from(*byte)))
                };
                let words = bytes.chunks(8).map(word).collect::<Vec<_>>().join(", ");
                emit!(self, "__device__ const __align__(16) u64 c{id}[] = {{{words}, 0}};");
            }
        }
    }

    fn stages(&mut self) {
        if let Some(words) = self.runs.iter().map(|(_, words)| WARP * words).max() {
            emit!(self, "__shared__ __align__(16) u32 stages[{}][{words}];", FLAT_BLOCK as usize / WARP);
        }
    }

    /// The type and the name of each.
    fn parameters(&self, dynamic_shared: bool, reports: bool) -> Vec<(&'static str, String)> {
        let kernel = self.kernel;
        // The compiler may move accesses through a restricted pointer across a barrier or a fence.
        let is_alone = !self.communicates
            && !kernel.contains(|statement| matches!(statement, Stmt::Barrier(..) | Stmt::Tiles(..)));
        let globals = kernel.memories.iter().enumerate().filter(|(_, memory)| memory.is_global());
        let is_staged = |id: usize| self.runs.iter().any(|(memory, _)| memory.index() == id);
        let pointer = |id: usize, writable: bool| match (writable, is_alone && !is_staged(id)) {
            (false, _) => "const char* __restrict__",
            (true, true) => "char* __restrict__",
            (true, false) => "char*",
        };
        let mut all: Vec<_> = globals.map(|(id, memory)| (pointer(id, memory.writable), format!("m{id}"))).collect();
        all.extend([("u64", "width".into()), ("u64", "height".into())]);
        all.extend(kernel.parameters.iter().map(|value| (kernel.graph.ty(*value).name(), value.to_string())));
        all.extend(kernel.shared_layout().sized.iter().map(|(id, ..)| ("u32", format!("start{}", id.0))));
        all.extend(dynamic_shared.then(|| ("u32", "shared_bytes".into())));
        all.extend([("Reports*", "g".into()), ("u32", "tag".into())].into_iter().filter(|_| reports));
        all.extend(self.pipeline().filter(|pipeline| pipeline.is_persistent).map(|_| ("u64*", "counter".into())));
        let maps = self.pipeline().iter().flat_map(|pipeline| &pipeline.rings).map(|ring| ring.tile_count()).sum();
        all.extend((0..maps).map(|map| ("const __grid_constant__ TensorMap", format!("map{map}"))));
        all
    }

    fn signature(&mut self, entry: &str, parameters: &[(&str, String)], in_memory: bool, batches: Batches) {
        let threads = self.kernel.space.threads.map_or(FLAT_BLOCK as usize, |(_, count)| count);
        let direct = || parameters.iter().map(|(ty, name)| format!("{ty} {name}")).collect::<Vec<_>>().join(", ");
        let list = if in_memory { "const u64* __restrict__ words".into() } else { direct() };
        let bounds = match self.pipeline() {
            Some(pipeline) => format!("{}, {}", pipeline.threads(), pipeline.blocks),
            // The assembler would save registers by spacing the loads out.
            None if batches == Batches::Long => format!("{threads}, 1"),
            None => threads.to_string(),
        };
        emit!(self, "extern \"C\" __global__ void __launch_bounds__({bounds}) {entry}({list}) {{");
        for (word, (ty, name)) in parameters.iter().enumerate().filter(|_| in_memory) {
            emit!(self, "{ty} {name} = *({ty}*)(words + {word});");
        }
    }

    fn indices(&mut self) {
        let kernel = self.kernel;
        let [y, x] = [0, 1].map(|axis| kernel.space.axes[axis]);
        let (unsigned, is_flat) = (kernel.graph.ty(x.index).unsigned(), kernel.space.threads.is_none());
        if kernel.graph.constant(y.count) == Some(1) {
            self.define(y.index, "0");
        } else {
            let block = "blockIdx.z * gridDim.y + blockIdx.y";
            self.define(y.index, &if is_flat { format!("({block}) * blockDim.y + threadIdx.y") } else { block.into() });
            emit!(self, "if ((u32){} >= (u32)height) return;", y.index);
        }
        if !is_flat {
            return self.define(x.index, "blockIdx.x");
        }
        self.define(x.index, &format!("({unsigned})blockIdx.x * blockDim.x + threadIdx.x"));
        emit!(self, "if (({unsigned}){} >= ({unsigned})width) return;", x.index);
    }

    /// Names a block's thread, and zeroes the shared memory that needs it.
    pub fn start_thread(&mut self, layout: &SharedLayout) {
        let kernel = self.kernel;
        let Some((thread, count)) = kernel.space.threads else { return };
        self.define(thread, if count == 1 { "0" } else { "threadIdx.x" });
        emit!(self, "__builtin_assume({thread} >= 0 && {thread} < {count});");
        let (in_whole_warps, last_warp) = (count / WARP * WARP, (1u32 << (count % WARP)) - 1);
        emit!(self, "const u32 lanes = {thread} < {in_whole_warps} ? ~0u : {last_warp:#x}u;");
        let range =
            |(id, bytes): (MemoryId, usize)| (format!("m{}", id.0), 0, bytes.next_multiple_of(WIDEST).to_string());
        let mut zeroed: Vec<_> = crate::ir::to_be_zeroed(kernel, count).into_iter().map(range).collect();
        zeroed.extend((!layout.sized.is_empty()).then(|| ("area".into(), layout.fixed_bytes, "shared_bytes".into())));
        for (memory, start, end) in &zeroed {
            let byte = format!("at + {WIDEST} * {thread}");
            emit!(self, "for (u32 at = {start}; at < {end}; at += {}) {{", WIDEST * count);
            emit!(self, "if ({byte} < {end}) *(uint4*)({memory} + {byte}) = make_uint4(0, 0, 0, 0);");
            self.line("}");
        }
        if !zeroed.is_empty() {
            self.barrier(true);
        }
    }

    /// A producer may still be at work while a product is to come, and takes no part.
    fn barrier(&mut self, is_early: bool) {
        match self.pipeline().and(self.kernel.space.threads).filter(|_| is_early) {
            Some((_, count)) => emit!(self, "asm volatile(\"bar.sync 1, {count};\" ::: \"memory\");"),
            None => self.line("__syncthreads();"),
        }
    }

    fn memories(&mut self, layout: &SharedLayout, dynamic_shared: bool) {
        let kernel = self.kernel;
        if dynamic_shared {
            // The swizzle of tiles repeats after 1024 bytes.
            emit!(
                self,
                "extern __shared__ __align__({}) char area[];",
                if self.tiles.is_some() { 1024 } else { WIDEST }
            );
        }
        let starts = BTreeMap::from_iter(layout.fixed.iter().map(|(id, start)| (id.index(), *start)));
        for (id, memory) in kernel.memories.iter().enumerate() {
            match memory.kind {
                MemoryKind::Global { .. } | MemoryKind::Local(0) | MemoryKind::Shared(SharedSize::Fixed(0)) => {}
                MemoryKind::Constant(_) => emit!(self, "const char* m{id} = (const char*)c{id};"),
                MemoryKind::Local(bytes) => emit!(self, "__align__(16) char m{id}[{bytes}];"),
                MemoryKind::Shared(SharedSize::Launch(_)) => emit!(self, "char* m{id} = area + start{id};"),
                MemoryKind::Shared(_) if dynamic_shared => emit!(self, "char* m{id} = area + {};", starts[&id]),
                MemoryKind::Shared(SharedSize::Fixed(bytes)) => {
                    emit!(self, "__shared__ __align__(16) char m{id}[{}];", bytes.next_multiple_of(WIDEST))
                }
            }
        }
    }

    pub fn address(&self, address: &Address) -> String {
        let (graph, memory) = (&self.kernel.graph, self.kernel.memory(address.memory));
        let is_global = memory.is_global();
        let term =
            |index: Value| format!("{}{} * {}", if is_global { "(i64)" } else { "" }, self.name(index), address.scale);
        let is_counter =
            |index: Value| self.loops.contains(&Some(index)) && graph.range(index).within(Interval::new(0, SMALL));
        let index = match graph.op(address.index) {
            // The sum and the counter are small, so the other term has not wrapped. Widening the two separately
            // lets NVRTC hoist that term out of the loop.
            Op::Binary(Binary::Add, a, b)
                if is_global
                    && memory.small
                    && address.scale >= memory.element_align as i64
                    && (is_counter(a) || is_counter(b)) =>
            {
                format!("{} + {}", term(a), term(b))
            }
            _ => term(address.index),
        };
        format!("m{} + ({index} + {})", address.memory.0, address.offset)
    }

    pub fn list(&mut self, list: &'k [Stmt]) {
        let widened = if self.tile_state.is_producer { &[] } else { list };
        let (accesses, first) = (WideAccesses::find(self.kernel, widened, !self.communicates), self.wide_count);
        self.wide_count += accesses.all.len();
        for (position, statement) in list.iter().enumerate() {
            match (accesses.of.get(&position), statement) {
                _ if !self.prepare_for(statement) => {}
                (Some(number), _) => self.wide(statement, &accesses.all[*number], first + number, position),
                (None, Stmt::Tiles(op, _)) => self.tile_operation(statement, op, &list[..position]),
                (None, _) => with_stack(|| self.statement(statement)),
            }
        }
    }

    /// One of the loads or stores of a wide access.
    fn wide(&mut self, statement: &Stmt, access: &WideAccess, number: usize, position: usize) {
        let (graph, address) = (&self.kernel.graph, self.address(&access.address));
        // Joining 32-bit words costs moves, and a move waits for its load.
        let is_pair = matches!(statement, Stmt::Load(..))
            && access.size == WIDEST
            && access.parts.iter().all(|(value, _)| graph.ty(*value).size() == 8);
        let ty = if is_pair { "ulonglong2" } else { ["u32", "uint2", "uint4"][access.align / 8] };
        let word = |byte: usize| {
            format!("w{number}{}", if access.size == 4 { "" } else { [".x", ".y", ".z", ".w"][byte / 4] })
        };
        self.widest = self.widest.max(access.align);
        if let Stmt::Load(value, part) = statement {
            if position == access.made_at {
                emit!(self, "const {ty} w{number} = *(const {ty}*)({address});");
            }
            let (scalar, byte) = (graph.ty(*value), (part.offset - access.address.offset) as usize);
            let bits = if is_pair {
                word(byte / 2)
            } else if scalar.size() == 8 {
                format!("(u64){} << 32 | {}", word(byte + 4), word(byte))
            } else {
                format!("{} >> {}", word(byte), byte % 4 * 8)
            };
            self.define(*value, &from_bits(scalar, &bits));
        } else if position == access.made_at {
            let mut words = vec![Vec::new(); access.size / 4];
            for (value, byte) in &access.parts {
                let bits = to_bits(graph.ty(*value), &self.name(*value));
                words[byte / 4].push(format!("(u32){bits} << {}", byte % 4 * 8));
                if graph.ty(*value).size() == 8 {
                    words[byte / 4 + 1].push(format!("(u32)({bits} >> 32)"));
                }
            }
            let (count, stored) =
                (words.len(), words.iter().rev().fold(0u32, |all, parts| all << 1 | u32::from(!parts.is_empty())));
            let word = |parts: &Vec<String>| if parts.is_empty() { "0".into() } else { parts.join(" | ") };
            let words = words.iter().map(word).collect::<Vec<_>>().join(", ");
            if access.size > WIDEST {
                self.runs.push((access.address.memory, count));
                let align = access.align;
                return emit!(self, "gk_store_run<{count}, {align}, {stored:#x}u>({address}, {{{words}}}, stages);");
            }
            let constructor = if access.size == 4 { String::new() } else { format!("make_{ty}") };
            emit!(self, "*({ty}*)({address}) = {constructor}({words});");
        }
    }

    fn report(&self, report: &Report) -> String {
        let arg = |arg: &Value| format!(", (u64){}", to_bits(self.kernel.graph.ty(*arg), &self.name(*arg)));
        format!("(g, tag, {}{})", report.site.0, report.args.iter().map(arg).collect::<String>())
    }

    pub fn repeated(&mut self, statement: &Stmt, header: &str, body: &'k [Stmt]) {
        // Until the last product the threads of a block leave together, or not at all.
        let is_early = self.is_early(statement);
        if is_unbounded(self.kernel, statement) && self.tiles.is_none() {
            self.line("if (after_fault) return;");
        }
        if self.tiles.is_some() && statement.multiplies_tiles() {
            self.line("#pragma unroll 1");
        }
        emit!(self, "for ({header}) {{");
        if self.may_fault && polls_for_faults(self.kernel, statement) && !(is_early && self.pipeline().is_some()) {
            let vote = if is_early && statement.multiplies_tiles() { "__syncthreads_or" } else { "" };
            emit!(self, "if (++iterations % {POLL_ITERATIONS} == 0 && {vote}(*(volatile u64*)&g->faulted)) return;");
        }
        self.loops.push(statement.result());
        let is_collective = usize::from(statement.contains(&Stmt::is_collective));
        self.collective_loops += is_collective;
        self.list(body);
        self.collective_loops -= is_collective;
        self.loops.pop();
        self.line("}");
    }

    pub fn statement(&mut self, statement: &'k Stmt) {
        let (graph, role) = (&self.kernel.graph, self.label_prefix());
        let in_memory = |value: &Value| if graph.ty(*value) == Scalar::Bool { Scalar::U8 } else { graph.ty(*value) };
        let store = |writer: &mut Self, address: &Address, value: &Value| {
            emit!(writer, "*({}*)({}) = {};", in_memory(value), writer.address(address), writer.name(*value))
        };
        if let Stmt::Load(value, _) | Stmt::Store(_, value) = statement {
            self.widest = self.widest.max(graph.ty(*value).size());
        }
        match statement {
            Stmt::Let(value) => self.define(*value, &expr::definition(graph, *value)),
            Stmt::Get(value, var) => self.define(*value, &format!("x{}", var.0)),
            Stmt::Set(var, value) => emit!(self, "x{} = {};", var.0, self.name(*value)),
            Stmt::Load(value, address) => {
                self.define(*value, &format!("*(const {}*)({})", in_memory(value), self.address(address)))
            }
            Stmt::Store(address, value) => store(self, address, value),
            Stmt::Atomic { result, address, operand, .. } if !self.communicates => {
                store(self, address, operand);
                self.define(*result, &self.name(*operand));
            }
            Stmt::Atomic { result, op, address, operand, expected } => {
                let memory = self.kernel.memory(address.memory);
                let (is_private, ty) = (memory.is_local(), graph.ty(*result));
                // The assembler makes such an operation a loop. If that is the first thing in a loop of ours, it merges the
                // two, and the warp comes to the next barrier in pieces (ptxas 13.0). So something must stand before it.
                let is_emulated = matches!(memory.kind, MemoryKind::Shared(_)) && (ty.is_float() || ty.size() == 8);
                if is_emulated && self.collective_loops > 0 {
                    self.line("__syncwarp(__activemask());");
                }
                let (pointer, operand, expected) = (self.address(address), self.name(*operand), self.name(*expected));
                let old = atomics::atomic(*op, ty, &pointer, &operand, &expected, is_private);
                self.define(*result, &old);
            }
            Stmt::Fence => self.line("__threadfence();"),
            Stmt::If { test, then, otherwise, .. } => {
                let test = self.name(*test);
                let test = if statement.is_guard() { format!("__builtin_expect({test}, 0)") } else { test };
                emit!(self, "if ({test}) {{");
                self.list(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.list(otherwise);
                }
                self.line("}");
            }
            Stmt::Block(label, body) => {
                self.line("{");
                self.list(body);
                emit!(self, "}} {role}{}:;", label.0);
            }
            Stmt::Break(label, _) => emit!(self, "goto {role}{};", label.0),
            Stmt::Loop(body) => self.repeated(statement, ";;", body),
            Stmt::For(counted) => self.counted_loop(statement, counted),
            Stmt::Fault(report) => emit!(self, "gk_fault{}; return;", self.report(report)),
            Stmt::Print(report) if self.kernel.sites.is_fault(report.site) => {
                emit!(self, "gk_fault{};", self.report(report))
            }
            Stmt::Print(report) => emit!(self, "gk_print{};", self.report(report)),
            Stmt::Barrier(Scope::Block, _) => self.barrier(self.is_early(statement)),
            Stmt::Barrier(Scope::Warp, _) => self.line("__syncwarp(lanes);"),
            Stmt::Shuffle { result, value, lane, .. } => {
                let (ty, lane) = (graph.ty(*value), self.name(*lane));
                let bits = to_bits(ty, &self.name(*value));
                self.define(*result, &from_bits(ty, &format!("__shfl_sync(lanes, ({}){bits}, {lane})", word(ty))));
            }
            Stmt::Ballot { result, test, .. } => {
                self.define(*result, &format!("__ballot_sync(lanes, {})", self.name(*test)))
            }
            Stmt::WarpProduct { result, element, operands, .. } => {
                if *element == 0 {
                    self.warp_products += 1;
                    let operands = operands.map(|it| self.name(it)).join(", ");
                    emit!(self, "const WarpSums s{} = gk_warp_product({operands});", self.warp_products);
                }
                self.define(*result, &format!("s{}.element[{element}]", self.warp_products));
            }
            Stmt::Tiles(..) => bug!("an operation on tiles is written apart from its list"),
            Stmt::Require(..) | Stmt::Uniform { .. } => bug!("a legal kernel has a statement for the uniformity check"),
        }
    }
}
