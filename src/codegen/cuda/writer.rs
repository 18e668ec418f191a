//! A tiled, legal kernel as CUDA C. No text of a script reaches it: every name is made from a number.

use super::expr::{self, from_bits, to_bits, word};
use super::wide::{WIDEST, Window, Windows};
use super::{FLAT_BLOCK, atomics, zeroing};
use crate::diagnostic::with_stack;
use crate::ir::{
    Address, Interval, Legal, MemoryId, MemoryKind, Op, Report, SMALL, Scope, SharedSize, Stmt, Value, WARP,
};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;

const PRELUDE: &str = include_str!("prelude.cu");
/// More than this must be dynamic shared memory.
const MAX_STATIC_SHARED: usize = 48 << 10;
/// A loop that could wait for a faulted thread looks at the flag once in this many rounds.
const POLL_ROUNDS: u32 = 1024;
const MAX_INDENT: usize = 40;

pub struct Written {
    pub source: String,
    pub dynamic_shared: bool,
    pub reports: bool,
    pub widest: usize,
}

struct Writer<'k> {
    kernel: &'k Legal,
    text: String,
    depth: usize,
    may_fault: bool,
    /// The indices of the loops around the current statement.
    loops: Vec<Option<Value>>,
    windows: usize,
    widest: usize,
    /// The memory and the words of each run that a thread stores through its warp.
    runs: Vec<(MemoryId, usize)>,
}

macro_rules! line {
    ($writer:expr, $($text:tt)*) => {{
        let line = format!($($text)*);
        $writer.line(&line)
    }};
}

/// Whether a loop may run for ever on the data that a faulted launch leaves.
fn is_unbounded(kernel: &Legal, statement: &Stmt) -> bool {
    match statement {
        Stmt::For(counted) => !kernel.graph.is_invariant(counted.end) && kernel.graph.ty(counted.end) == Scalar::I64,
        _ => statement.is_loop(),
    }
}

/// The common start of the prelude, and each later part that defines something `code` uses.
fn prelude_for(code: &str) -> String {
    let is_needed = |part: &str| {
        let names: &[&str] = match part.lines().next() {
            Some("minimum") => &["gk_min", "gk_max"],
            Some("conversion") => &["gk_to_i", "gk_to_u"],
            Some("opaque") => &["gk_opaque"],
            Some("half") => &["f16("],
            Some("approximate") => {
                &["gk_ex2", "gk_lg2", "gk_sin(", "gk_cos(", "gk_rsqrt(", "gk_sqrt(", "gk_rcp", "gk_tanh("]
            }
            Some("run") => &["gk_store_run"],
            Some("update") => &["gk_update"],
            Some("report") => &["Reports"],
            _ => return true,
        };
        names.iter().any(|name| code.contains(name))
    };
    PRELUDE.split("// part: ").filter(|part| is_needed(part)).collect::<Vec<_>>().join("// ")
}

pub fn write(kernel: &Legal, entry: &str) -> Written {
    let may_fault = kernel.contains(|statement| matches!(statement, Stmt::Fault(_)));
    let has_unbounded_loop = kernel.contains(|statement| is_unbounded(kernel, statement));
    let reports = may_fault || has_unbounded_loop || kernel.contains(|statement| matches!(statement, Stmt::Print(_)));
    let shared = kernel.shared_layout();
    let dynamic_shared = !shared.sized.is_empty() || shared.fixed_bytes > MAX_STATIC_SHARED;
    let mut writer =
        Writer { kernel, text: String::new(), depth: 1, may_fault, loops: vec![], windows: 0, widest: 0, runs: vec![] };
    writer.indices();
    if has_unbounded_loop {
        // Only earlier launches matter, so the multiprocessor's cache may answer. Nothing waits for it until a loop.
        writer.line("const bool after_fault = __ldg(&g->faulted) != 0;");
    }
    writer.memories(dynamic_shared);
    for (number, ty) in kernel.variables.iter().enumerate() {
        line!(writer, "{ty} x{number} = 0;");
    }
    writer.line("u32 rounds = 0;");
    writer.list(&kernel.body);
    writer.line("}");
    // What the body has turned out to need comes before it.
    let body = std::mem::take(&mut writer.text);
    writer.constants();
    writer.stages();
    writer.signature(entry, dynamic_shared, reports);
    writer.text += &body;
    Written { source: prelude_for(&writer.text) + &writer.text, dynamic_shared, reports, widest: writer.widest }
}

impl Writer<'_> {
    fn line(&mut self, line: &str) {
        self.depth -= usize::from(line.starts_with('}'));
        self.text.extend(std::iter::repeat_n("  ", self.depth.min(MAX_INDENT)).chain([line, "\n"]));
        self.depth += usize::from(line.ends_with('{'));
    }

    fn name(&self, value: Value) -> String {
        expr::name(&self.kernel.graph, value)
    }

    fn define(&mut self, value: Value, definition: &str) {
        line!(self, "const {} {value} = {definition};", self.kernel.graph.ty(value));
    }

    fn constants(&mut self) {
        for (id, memory) in self.kernel.memories.iter().enumerate() {
            if let MemoryKind::Constant(bytes) = &memory.kind {
                let word = |chunk: &[u8]| {
                    format!("{:#x}", chunk.iter().rev().fold(0u64, |word, byte| word << 8 | u64::from(*byte)))
                };
                line!(
                    self,
                    "__device__ const __align__(16) u64 c{id}[] = {{{}, 0}};",
                    bytes.chunks(8).map(word).collect::<Vec<_>>().join(", ")
                );
            }
        }
    }

    fn stages(&mut self) {
        if let Some(words) = self.runs.iter().map(|(_, words)| WARP * words).max() {
            line!(self, "__shared__ __align__(16) u32 stages[{}][{words}];", FLAT_BLOCK as usize / WARP);
        }
    }

    fn signature(&mut self, entry: &str, dynamic_shared: bool, reports: bool) {
        let kernel = self.kernel;
        // The compiler may move accesses through a restricted pointer across a barrier or a fence.
        let is_alone =
            !kernel.contains(|statement| matches!(statement, Stmt::Barrier(..) | Stmt::Fence | Stmt::Atomic { .. }));
        let globals =
            kernel.memories.iter().enumerate().filter(|(_, memory)| matches!(memory.kind, MemoryKind::Global { .. }));
        let is_staged = |id: usize| self.runs.iter().any(|(memory, _)| memory.0 as usize == id);
        let pointer = |id: usize, writable: bool| match (writable, is_alone && !is_staged(id)) {
            (false, _) => "const char* __restrict__",
            (true, true) => "char* __restrict__",
            (true, false) => "char*",
        };
        let mut params: Vec<String> =
            globals.map(|(id, memory)| format!("{} m{id}", pointer(id, memory.writable))).collect();
        params.extend(["u64 width".into(), "u64 height".into()]);
        params.extend(kernel.parameters.iter().map(|value| format!("{} {value}", kernel.graph.ty(*value))));
        params.extend(kernel.shared_layout().sized.iter().map(|(id, ..)| format!("u32 start{}", id.0)));
        params.extend(dynamic_shared.then(|| "u32 shared_bytes".into()));
        params.extend(reports.then(|| "Reports* g, u32 tag".into()));
        let threads = kernel.space.threads.map_or(FLAT_BLOCK as usize, |(_, count)| count);
        line!(self, "extern \"C\" __global__ void __launch_bounds__({threads}) {entry}({}) {{", params.join(", "));
    }

    fn indices(&mut self) {
        let kernel = self.kernel;
        let [y, x] = [0, 1].map(|axis| kernel.space.axes[axis]);
        let (unsigned, is_flat) = (kernel.graph.ty(x.index).unsigned(), kernel.space.threads.is_none());
        if kernel.graph.constant(y.count) == Some(1) {
            self.define(y.index, "0");
        } else {
            self.define(
                y.index,
                if is_flat {
                    "(blockIdx.z * gridDim.y + blockIdx.y) * blockDim.y + threadIdx.y"
                } else {
                    "blockIdx.z * gridDim.y + blockIdx.y"
                },
            );
            line!(self, "if ((u32){} >= (u32)height) return;", y.index);
        }
        let Some((thread, count)) = kernel.space.threads else {
            self.define(x.index, &format!("({unsigned})blockIdx.x * blockDim.x + threadIdx.x"));
            return line!(self, "if (({unsigned}){} >= ({unsigned})width) return;", x.index);
        };
        self.define(x.index, "blockIdx.x");
        self.define(thread, if count == 1 { "0" } else { "threadIdx.x" });
        line!(self, "__builtin_assume({thread} >= 0 && {thread} < {count});");
        line!(
            self,
            "const u32 lanes = {thread} < {} ? ~0u : {:#x}u;",
            count / WARP * WARP,
            (1u32 << (count % WARP)) - 1
        );
    }

    fn memories(&mut self, dynamic_shared: bool) {
        let (kernel, mut zeroed) = (self.kernel, Vec::new());
        let layout = kernel.shared_layout();
        if dynamic_shared {
            self.line("extern __shared__ __align__(16) char area[];");
        }
        for (id, memory) in kernel.memories.iter().enumerate() {
            match memory.kind {
                MemoryKind::Constant(_) => line!(self, "const char* m{id} = (const char*)c{id};"),
                MemoryKind::Local(bytes @ 1..) => line!(self, "__align__(16) char m{id}[{bytes}];"),
                MemoryKind::Shared(SharedSize::Launch(_)) => line!(self, "char* m{id} = area + start{id};"),
                MemoryKind::Shared(SharedSize::Fixed(bytes @ 1..)) => {
                    let (bytes, own) = (bytes.next_multiple_of(WIDEST), MemoryId(id as u32));
                    match layout.fixed.iter().find(|(other, _)| dynamic_shared && *other == own) {
                        Some((_, start)) => line!(self, "char* m{id} = area + {start};"),
                        None => line!(self, "__shared__ __align__(16) char m{id}[{bytes}];"),
                    }
                    zeroed
                        .extend(zeroing::needs_zeroing(kernel, own).then(|| (format!("m{id}"), 0, bytes.to_string())));
                }
                _ => {}
            }
        }
        zeroed.extend((!layout.sized.is_empty()).then(|| ("area".into(), layout.fixed_bytes, "shared_bytes".into())));
        let Some((thread, count)) = kernel.space.threads.filter(|_| !zeroed.is_empty()) else { return };
        for (memory, start, end) in zeroed {
            line!(self, "for (u32 at = {start}; at < {end}; at += {}) {{", WIDEST * count);
            line!(
                self,
                "if (at + {WIDEST} * {thread} < {end}) *(uint4*)({memory} + at + {WIDEST} * {thread}) = make_uint4(0, 0, 0, 0);"
            );
            self.line("}");
        }
        self.line("__syncthreads();");
    }

    fn address(&self, at: &Address) -> String {
        let (graph, memory) = (&self.kernel.graph, self.kernel.memory(at.memory));
        let is_global = matches!(memory.kind, MemoryKind::Global { .. });
        let term =
            |index: Value| format!("{}{} * {}", if is_global { "(i64)" } else { "" }, self.name(index), at.scale);
        let is_counter =
            |index: Value| self.loops.contains(&Some(index)) && graph.range(index).within(Interval::new(0, SMALL));
        let index = match graph.op(at.index) {
            // The whole index is small, so the rest of it did not wrap either. Apart, the rest can leave the loop.
            Op::Binary(Binary::Add, a, b)
                if is_global
                    && memory.small
                    && at.scale >= memory.element_align as i64
                    && (is_counter(a) || is_counter(b)) =>
            {
                format!("{} + {}", term(a), term(b))
            }
            _ => term(at.index),
        };
        format!("m{} + ({index} + {})", at.memory.0, at.offset)
    }

    fn list(&mut self, list: &[Stmt]) {
        let (windows, first) = (Windows::find(self.kernel, list), self.windows);
        self.windows += windows.all.len();
        for (at, statement) in list.iter().enumerate() {
            match windows.of.get(&at) {
                Some(number) => self.wide(statement, &windows.all[*number], first + number, at),
                None => with_stack(|| self.statement(statement)),
            }
        }
    }

    /// One of the loads or stores of a wide access.
    fn wide(&mut self, statement: &Stmt, window: &Window, number: usize, at: usize) {
        let (graph, address) = (&self.kernel.graph, self.address(&window.at));
        let ty = ["u32", "uint2", "uint4"][window.align / 8];
        let word = |byte: usize| {
            format!("w{number}{}", if window.size == 4 { "" } else { [".x", ".y", ".z", ".w"][byte / 4] })
        };
        self.widest = self.widest.max(window.align);
        if let Stmt::Load(value, own) = statement {
            if at == window.made_at {
                line!(self, "const {ty} w{number} = *(const {ty}*)({address});");
            }
            let (scalar, byte) = (graph.ty(*value), (own.offset - window.at.offset) as usize);
            let bits = if scalar.size() == 8 {
                format!("(u64){} << 32 | {}", word(byte + 4), word(byte))
            } else {
                format!("{} >> {}", word(byte), byte % 4 * 8)
            };
            self.define(*value, &from_bits(scalar, &bits));
        } else if at == window.made_at {
            let mut words = vec![Vec::new(); window.size / 4];
            for (value, byte) in &window.parts {
                let bits = to_bits(graph.ty(*value), &self.name(*value));
                words[byte / 4].push(format!("(u32){bits} << {}", byte % 4 * 8));
                if graph.ty(*value).size() == 8 {
                    words[byte / 4 + 1].push(format!("(u32)({bits} >> 32)"));
                }
            }
            let (count, stored) =
                (words.len(), words.iter().rev().fold(0u32, |all, own| all << 1 | u32::from(!own.is_empty())));
            let word = |parts: &Vec<String>| if parts.is_empty() { "0".into() } else { parts.join(" | ") };
            let words = words.iter().map(word).collect::<Vec<_>>().join(", ");
            if window.size > WIDEST {
                self.runs.push((window.at.memory, count));
                return line!(
                    self,
                    "gk_store_run<{count}, {}, {stored:#x}u>({address}, {{{words}}}, stages);",
                    window.align
                );
            }
            line!(
                self,
                "*({ty}*)({address}) = {}({words});",
                if window.size == 4 { String::new() } else { format!("make_{ty}") }
            );
        }
    }

    fn report(&self, report: &Report) -> String {
        let arg = |arg: &Value| format!(", (u64){}", to_bits(self.kernel.graph.ty(*arg), &self.name(*arg)));
        format!("(g, tag, {}{})", report.site.0, report.args.iter().map(arg).collect::<String>())
    }

    fn repeated(&mut self, statement: &Stmt, header: &str, body: &[Stmt]) {
        if is_unbounded(self.kernel, statement) {
            self.line("if (after_fault) return;");
        }
        line!(self, "for ({header}) {{");
        let may_wait = |inner: &Stmt| inner.is_collective() || matches!(inner, Stmt::Atomic { .. });
        let polls = match statement {
            Stmt::For(counted) => self.kernel.graph.ty(counted.end) == Scalar::I64 && statement.contains(&may_wait),
            _ => true,
        };
        if self.may_fault && polls {
            line!(self, "if (++rounds % {POLL_ROUNDS} == 0 && *(volatile u64*)&g->faulted) return;");
        }
        self.loops.push(statement.result());
        self.list(body);
        self.loops.pop();
        self.line("}");
    }

    fn statement(&mut self, statement: &Stmt) {
        let graph = &self.kernel.graph;
        let in_memory = |value: &Value| if graph.ty(*value) == Scalar::Bool { Scalar::U8 } else { graph.ty(*value) };
        if let Stmt::Load(value, _) | Stmt::Store(_, value) = statement {
            self.widest = self.widest.max(graph.ty(*value).size());
        }
        match statement {
            Stmt::Let(value) => self.define(*value, &expr::definition(graph, *value)),
            Stmt::Get(value, var) => self.define(*value, &format!("x{}", var.0)),
            Stmt::Set(var, value) => line!(self, "x{} = {};", var.0, self.name(*value)),
            Stmt::Load(value, at) => {
                self.define(*value, &format!("*(const {}*)({})", in_memory(value), self.address(at)))
            }
            Stmt::Store(at, value) => {
                line!(self, "*({}*)({}) = {};", in_memory(value), self.address(at), self.name(*value))
            }
            Stmt::Atomic { result, op, at, operand, expected } => {
                let is_private = matches!(self.kernel.memory(at.memory).kind, MemoryKind::Local(_));
                self.define(
                    *result,
                    &atomics::atomic(
                        *op,
                        graph.ty(*result),
                        &self.address(at),
                        &self.name(*operand),
                        &self.name(*expected),
                        is_private,
                    ),
                );
            }
            Stmt::Fence => self.line("__threadfence();"),
            Stmt::If { test, then, otherwise, .. } => {
                let test = self.name(*test);
                line!(
                    self,
                    "if ({}) {{",
                    if statement.is_guard() { format!("__builtin_expect({test}, 0)") } else { test }
                );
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
                line!(self, "}} b{}:;", label.0);
            }
            Stmt::Break(label, _) => line!(self, "goto b{};", label.0),
            Stmt::Loop(body) => self.repeated(statement, ";;", body),
            Stmt::For(counted) => {
                let (index, [start, end, step]) =
                    (counted.index, [counted.start, counted.end, counted.step].map(|bound| self.name(bound)));
                self.repeated(
                    statement,
                    &format!("{} {index} = {start}; {index} < {end}; {index} += {step}", graph.ty(index)),
                    &counted.body,
                );
            }
            Stmt::Fault(report) => line!(self, "gk_fault{}; return;", self.report(report)),
            Stmt::Print(report) => line!(self, "gk_print{};", self.report(report)),
            Stmt::Barrier(Scope::Block, _) => self.line("__syncthreads();"),
            Stmt::Barrier(Scope::Warp, _) => self.line("__syncwarp(lanes);"),
            Stmt::Shuffle { result, value, lane, .. } => {
                let (ty, lane) = (graph.ty(*value), self.name(*lane));
                self.define(
                    *result,
                    &from_bits(
                        ty,
                        &format!("__shfl_sync(lanes, ({}){}, {lane})", word(ty), to_bits(ty, &self.name(*value))),
                    ),
                );
            }
            Stmt::Ballot { result, test, .. } => {
                self.define(*result, &format!("__ballot_sync(lanes, {})", self.name(*test)))
            }
            Stmt::Require(..) | Stmt::Uniform { .. } => {}
        }
    }
}
