//! Writes a kernel's function.
//!
//! Wherever code runs, at least one lane is active. So what is uniform, loads and checks too, needs no guard.

mod arithmetic;
mod atomic;
mod blocks;
mod branches;
mod convert;
mod lanes;
mod loops;
mod masks;
mod memory;
mod serial;
mod simd;
mod space;
mod values;

use super::Findings;
use super::abi::{Frame, Layout, Outcome};
use super::cost::tail_lanes;
use super::deferred::Deferred;
use super::divergence::Divergence;
use super::flow::Flow;
use super::regions::Regions;
use super::shape::Shape;
use super::storage::Storage;
use crate::diagnostic::with_stack;
use crate::ir::{Address, Graph, Kernel, MemoryId, Op, Stmt, Value, Var, each_statement};
use cranelift_codegen::ir::types::{I8, I32X4, I64, I64X2};
use cranelift_codegen::ir::{AbiParam, Block, Function, InstBuilder, Signature, StackSlot, Type, UserFuncName};
use cranelift_codegen::isa::TargetIsa;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use masks::{Join, Mask};
use rustc_hash::{FxHashMap, FxHashSet};
use simd::{MEMORY, Piece, Simd};
use smallvec::SmallVec;
use std::mem::offset_of;
use values::Held;

type Variables = SmallVec<[Variable; 4]>;

struct Emitter<'a> {
    simd: Simd<'a>,
    kernel: &'a Kernel,
    graph: &'a Graph,
    flow: &'a Flow,
    divergence: &'a Divergence,
    deferred: &'a Deferred,
    /// The same two for one lane.
    single: &'a (Divergence, Deferred),
    layout: &'a mut Layout,
    storage: Storage,
    region_count: usize,

    frame: Piece,
    scratch: Piece,
    /// Returns [`Outcome::Stopped`].
    stopped: Block,
    /// Where each memory starts: at a pointer, or for a local one at `locals`, plus an offset.
    memories: FxHashMap<MemoryId, (Option<Piece>, i64)>,
    locals: Piece,
    /// The number of the group's first thread, as an `i64`.
    first_thread: Piece,

    held: Vec<Held>,
    /// The values that are computed ahead of their statements, once for a row.
    hoisted: FxHashSet<Value>,
    variables: FxHashMap<Var, Variables>,
    /// Those of `storage`'s variables that the current region keeps in registers.
    cached: Vec<Var>,
    /// Where the vectors are that come from outside the loop that uses them.
    invariants: FxHashMap<Piece, StackSlot>,
    /// The pointers that each block has computed, from a start, an index and a scale.
    pointers: FxHashMap<(Option<Block>, Piece, Piece, i64), Piece>,
    slots: Vec<StackSlot>,
    /// The accesses that are worth a prefetch, and the lines from each pointer that each block has asked for.
    streaming: FxHashSet<*const Address>,
    prefetched: FxHashSet<(Option<Block>, Piece, i64)>,

    mask: Mask,
    mask_type: Type,
    joins: Vec<Join>,
    loop_depth: u32,
    /// How many of the statements around this one are being written a second time, for a full mask.
    copies: u32,
}

pub fn function(
    kernel: &Kernel,
    flow: &Flow,
    divergence: &Divergence,
    isa: &dyn TargetIsa,
    layout: &mut Layout,
) -> (Function, Findings) {
    let mut signature = Signature::new(isa.default_call_conv());
    (signature.params, signature.returns) = (vec![AbiParam::new(I64); 5], vec![AbiParam::new(I64)]);
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let builder = FunctionBuilder::new(&mut function, &mut context);
    let (has_blend, is_x86) = (isa.has_blendv_lowering(I32X4), isa.has_x86_pshufb_lowering());
    let mut simd =
        Simd { builder, lanes: divergence.lanes, has_blend, is_x86, widened: FxHashMap::default(), cold: false };
    let (entry, stopped) = (simd.block(), simd.block());
    simd.append_block_params_for_function_params(entry);
    simd.enter(entry);
    let [frame, scratch, first, row_ends, end] = std::array::from_fn(|at| simd.block_params(entry)[at]);
    let (mut deferred, regions) =
        (Deferred::new(kernel, divergence), kernel.space.threads.map(|_| Regions::new(kernel, flow)));
    if let Some(regions) = &regions {
        deferred.find_formulas(kernel, divergence, &regions.once);
    }
    let analyse = |lanes: usize| {
        let divergence = Divergence::new(kernel, flow, lanes);
        let deferred = Deferred::new(kernel, &divergence);
        (divergence, deferred)
    };
    let single = analyse(1);
    let tails: Vec<_> = tail_lanes(kernel, flow, divergence.lanes).iter().copied().map(analyse).collect();
    let mut emitter = Emitter {
        simd,
        kernel,
        graph: &kernel.graph,
        flow,
        divergence,
        deferred: &deferred,
        single: &single,
        layout,
        storage: Storage::default(),
        region_count: 0,
        frame,
        scratch,
        stopped,
        memories: FxHashMap::default(),
        locals: scratch,
        first_thread: first,
        held: vec![Held::Nothing; kernel.graph.len()],
        hoisted: FxHashSet::default(),
        variables: FxHashMap::default(),
        cached: Vec::new(),
        invariants: FxHashMap::default(),
        pointers: FxHashMap::default(),
        slots: Vec::new(),
        streaming: if is_x86 { super::prefetch::streaming(kernel) } else { FxHashSet::default() },
        prefetched: FxHashSet::default(),
        mask: Mask::Full,
        mask_type: mask_type(kernel, divergence),
        joins: Vec::new(),
        loop_depth: 0,
        copies: 0,
    };
    let findings = emitter.space([first, row_ends, end], &tails, regions.as_ref());
    emitter.finish(Outcome::Done);
    emitter.simd.set_cold_block(stopped);
    emitter.simd.fall_into(stopped);
    let code = emitter.simd.constant(I64, Outcome::Stopped.code());
    emitter.simd.ins().return_(&[code]);
    emitter.simd.builder.finalize(isa.frontend_config());
    (function, findings)
}

/// Masks have the width that most comparisons give, which saves converting them.
fn mask_type(kernel: &Kernel, divergence: &Divergence) -> Type {
    let (graph, mut wide_lead) = (&kernel.graph, 0isize);
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Let(value) = *statement
            && let Op::Compare(_, a, b) = graph.op(value)
            && [a, b].iter().any(|operand| divergence.shape(*operand) == Shape::Varying)
        {
            wide_lead += if graph.ty(a).size() == 8 { 1 } else { -1 };
        }
    });
    if wide_lead > 0 { I64X2 } else { I32X4 }
}

impl<'a> Emitter<'a> {
    fn list(&mut self, list: &'a [Stmt]) {
        self.statements(&list.iter().collect::<Vec<_>>());
    }

    fn statements(&mut self, statements: &[&'a Stmt]) {
        for (at, statement) in statements.iter().enumerate() {
            let rest = &statements[at + 1..];
            if with_stack(|| self.rare_exit(statement, rest)) {
                return;
            }
            with_stack(|| self.statement(statement));
        }
    }

    fn statement(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::Let(value) | Stmt::Load(value, _) if self.hoisted.contains(value) => {}
            Stmt::Let(value) => self.compute(*value),
            Stmt::Get(value, variable) => self.get(*value, *variable),
            Stmt::Set(variable, value) => self.set(*variable, *value, self.divergence.is_masked(statement)),
            Stmt::Load(value, at) => self.load(*value, at),
            Stmt::Store(at, value) => self.store(at, *value),
            Stmt::Atomic { result, op, at, operand, expected } => self.atomic(*result, *op, at, [*operand, *expected]),
            Stmt::Fence => _ = self.simd.ins().fence(),
            Stmt::If { test, then, otherwise, .. } => self.branch(statement, *test, [then, otherwise]),
            Stmt::Block(label, body) => self.labelled(statement, *label, body),
            Stmt::Break(label, _) => self.leave(*label),
            Stmt::Loop(body) => self.endless(statement, body),
            Stmt::For(counted) => self.counted(statement, counted),
            Stmt::Fault(report) => self.fault(report),
            Stmt::Print(report) => self.print(report),
            Stmt::Shuffle { result, value, lane, .. } => self.shuffle(*result, *value, *lane),
            Stmt::Ballot { result, test, .. } => self.ballot(*result, *test),
            // A warp is one group, whose lanes are in step, and a block's barriers lie between regions.
            Stmt::Barrier(..) | Stmt::Require(..) | Stmt::Uniform { .. } => {}
        }
    }

    /// Runs `write` with the blocks that it makes out of the way.
    fn rarely<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.simd.cold, true);
        let result = write(self);
        self.simd.cold = before;
        result
    }

    fn finish(&mut self, outcome: Outcome) {
        let code = self.simd.constant(I64, outcome.code());
        self.simd.ins().return_(&[code]);
        self.simd.abandon();
    }

    /// Returns if the launch should stop.
    fn poll(&mut self) {
        let stop = self.simd.ins().load(I8, MEMORY, self.frame, offset_of!(Frame, stop) as i32);
        let flag = self.simd.ins().load(I64, MEMORY, self.frame, offset_of!(Frame, cancel) as i32);
        let cancel = self.simd.ins().load(I8, MEMORY, flag, 0);
        let either = self.simd.ins().bor(stop, cancel);
        self.simd.require(either, false, self.stopped);
    }

    /// One of the frame's words, or its low bits.
    fn word(&mut self, ty: Type, number: usize) -> Piece {
        let words = self.simd.ins().load(I64, MEMORY, self.frame, offset_of!(Frame, words) as i32);
        self.simd.ins().load(ty, MEMORY, words, 8 * number as i32)
    }
}
