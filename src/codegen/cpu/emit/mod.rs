//! Writes a kernel's function.
//!
//! Wherever code runs, at least one lane is active. So what is uniform, loads and checks too, needs no guard.

mod arithmetic;
mod atomic;
mod blocks;
mod branches;
mod bundles;
mod convert;
mod gather;
mod halves;
mod lanes;
mod loops;
mod masks;
mod memory;
mod packed;
mod ramp;
mod schedule;
mod serial;
mod simd;
mod space;
mod stack;
mod tiles;
mod values;

use super::abi::{LaunchContext, Layout, Outcome};
use super::cost::tail_lanes;
use super::divergence::Divergence;
use super::flow::Flow;
use super::regions::Regions;
use super::rematerialise::Rematerialised;
use super::shape::Shape;
use super::storage::Storage;
use super::{Findings, Target};
use crate::diagnostic::{Cancellation, Result, bug, with_stack};
use crate::ir::{Address, Graph, Kernel, Legal, MemoryId, Op, Stmt, Value, Var, each_statement};
use crate::types::arithmetic::Atomic;
use cranelift_codegen::ir::types::{I8, I32X4, I64, I64X2};
use cranelift_codegen::ir::{AbiParam, Block, Function, InstBuilder, Signature, StackSlot, Type, UserFuncName};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use masks::{Join, Mask};
use rustc_hash::{FxHashMap, FxHashSet};
use simd::{MEMORY, Piece, Simd};
use smallvec::SmallVec;
use stack::Variable;
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, Ordering};
use values::Held;

type Variables = SmallVec<[Variable; 4]>;

struct Emitter<'a> {
    simd: Simd<'a>,
    kernel: &'a Legal,
    graph: &'a Graph,
    flow: &'a Flow<'a>,
    divergence: &'a Divergence,
    remat: &'a Rematerialised,
    /// The same two analyses for scalar code.
    single: &'a (Divergence, Rematerialised),
    layout: &'a mut Layout,
    storage: Storage,
    region_count: usize,
    /// The flag to poll, or `None` once it has been seen set.
    cancel: Option<&'a AtomicBool>,

    context: Piece,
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
    /// For an address's memory, index and scale: a pointer that is computed likewise, and the rest of the index.
    row_pointers: FxHashMap<(MemoryId, Value, i64), (Piece, Value)>,
    variables: FxHashMap<Var, Variables>,
    /// Those of `storage`'s variables that the current region keeps in registers.
    cached: Vec<Var>,
    /// The stack slot of each loop-invariant vector.
    invariants: FxHashMap<(Piece, Type), StackSlot>,
    /// The pointers that each block has computed, from a start, an index and a scale.
    pointers: FxHashMap<(Option<Block>, Piece, Piece, i64), Piece>,
    slots: Vec<StackSlot>,
    /// The accesses that are worth a prefetch, and the lines from each pointer that each block has asked for.
    streaming: FxHashMap<*const Address, i64>,
    prefetched: FxHashSet<(Option<Block>, Piece, i64)>,

    mask: Mask,
    mask_type: Type,
    joins: Vec<Join>,
    loop_depth: u32,
    /// The depth of the loop over the end of a row, while that is being written.
    tail_depth: Option<u32>,
    /// How many of the statements around this one are being written a second time, for a full mask.
    copies: u32,
}

pub fn function(
    kernel: &Legal,
    flow: &Flow,
    divergence: &Divergence,
    target: &Target,
    layout: &mut Layout,
    cancel: &AtomicBool,
) -> Result<(Function, Findings)> {
    let (isa, converts_halves) = (&*target.isa, target.converts_halves());
    let mut signature = Signature::new(isa.default_call_conv());
    (signature.params, signature.returns) = (vec![AbiParam::new(I64); 5], vec![AbiParam::new(I64)]);
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let builder = FunctionBuilder::new(&mut function, &mut context);
    let (has_blend, is_x86) = (isa.has_blendv_lowering(I32X4), isa.has_x86_pshufb_lowering());
    let (lanes, widened, variables_on_stack) = (divergence.lanes, FxHashMap::default(), flow.variables_on_stack);
    let mut simd =
        Simd { builder, lanes, has_blend, is_x86, converts_halves, widened, cold: false, variables_on_stack };
    let (entry, stopped) = (simd.block(), simd.block());
    simd.append_block_params_for_function_params(entry);
    simd.enter(entry);
    let [context, scratch, first, row_ends, end] = std::array::from_fn(|position| simd.block_params(entry)[position]);
    let (mut remat, regions) =
        (Rematerialised::new(kernel, divergence), kernel.space.threads.map(|_| Regions::new(kernel, flow)));
    if let Some(regions) = &regions {
        remat.find_formulas(kernel, divergence, &regions.once);
    }
    let analyse = |lanes: usize| {
        let divergence = Divergence::new(kernel, flow, lanes);
        let remat = Rematerialised::new(kernel, &divergence);
        (divergence, remat)
    };
    let single = analyse(1);
    let tails: Vec<_> = tail_lanes(kernel, flow, divergence.lanes).iter().copied().map(analyse).collect();
    let mut emitter = Emitter {
        simd,
        kernel,
        graph: &kernel.graph,
        flow,
        divergence,
        remat: &remat,
        single: &single,
        layout,
        storage: Storage::default(),
        region_count: 0,
        cancel: Some(cancel),
        context,
        scratch,
        stopped,
        memories: FxHashMap::default(),
        locals: scratch,
        first_thread: first,
        held: vec![Held::Nothing; kernel.graph.len()],
        hoisted: FxHashSet::default(),
        row_pointers: FxHashMap::default(),
        variables: FxHashMap::default(),
        cached: Vec::new(),
        invariants: FxHashMap::default(),
        pointers: FxHashMap::default(),
        slots: Vec::new(),
        streaming: if is_x86 { super::prefetch::streaming(kernel) } else { FxHashMap::default() },
        prefetched: FxHashSet::default(),
        mask: Mask::Full,
        mask_type: mask_type(kernel, divergence),
        joins: Vec::new(),
        loop_depth: 0,
        tail_depth: None,
        copies: 0,
    };
    let findings = emitter.space([first, row_ends, end], &tails, regions.as_ref());
    emitter.cancel.ok_or(Cancellation::Interrupted)?;
    emitter.finish(Outcome::Done);
    emitter.simd.set_cold_block(stopped);
    emitter.simd.fall_into(stopped);
    let code = emitter.simd.constant(I64, Outcome::Stopped.code());
    emitter.simd.ins().return_(&[code]);
    emitter.simd.builder.finalize(isa.frontend_config());
    if divergence.lanes > 1 {
        let loads_atomically = kernel.contains(|statement| matches!(statement, Stmt::Atomic { op: Atomic::Load, .. }));
        schedule::reduce_pressure(&mut function, !loads_atomically);
    }
    stack::spill_long_ranges(&mut function);
    Ok((function, findings))
}

/// Masks have the width that most comparisons give, which saves converting them.
fn mask_type(kernel: &Kernel, divergence: &Divergence) -> Type {
    let (graph, mut wide_lead) = (&kernel.graph, 0isize);
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Let(value) = *statement
            && let Op::Compare(_, a, b) = graph.op(value)
            && divergence.packing.value(value).is_none()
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
        for (position, statement) in statements.iter().enumerate() {
            self.cancel.take_if(|cancel| cancel.load(Ordering::Relaxed));
            if self.cancel.is_none() || with_stack(|| self.rare_exit(statement, &statements[position + 1..])) {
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
            Stmt::Load(..) | Stmt::Store(..) if self.in_bundle(statement) => {}
            Stmt::Load(value, address) => self.load(*value, address),
            Stmt::Store(address, value) => self.store(address, *value),
            Stmt::Atomic { result, op, address, operand, expected } => {
                self.atomic(*result, *op, address, [*operand, *expected])
            }
            Stmt::Fence => _ = self.simd.ins().fence(),
            Stmt::If { test, then, otherwise, .. } => self.branch(statement, *test, [then, otherwise]),
            Stmt::Block(label, body) => self.labelled(statement, *label, body),
            Stmt::Break(label, _) => self.leave(*label),
            Stmt::Loop(body) => self.endless(statement, body),
            Stmt::For(counted) => self.counted(statement, counted),
            Stmt::Fault(report) => self.fault(report),
            Stmt::Print(report) => self.print(report),
            Stmt::Tiles(..) => bug!("an operation on tiles is inside a region"),
            Stmt::Shuffle { result, value, lane, .. } => self.shuffle(*result, *value, *lane),
            Stmt::WarpProduct { .. } => bug!("code for a CPU has an instruction of a GPU"),
            Stmt::Ballot { result, test, .. } => self.ballot(*result, *test),
            // A warp is one group, whose lanes are in step, and a block's barriers lie between regions.
            Stmt::Barrier(..) => {}
            Stmt::Require(..) | Stmt::Uniform { .. } => bug!("a legal kernel has a statement for the uniformity check"),
        }
    }

    /// Runs `write`, and marks the blocks that it makes as cold.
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
        let stop = self.simd.ins().load(I8, MEMORY, self.context, offset_of!(LaunchContext, stop) as i32);
        let flag = self.simd.ins().load(I64, MEMORY, self.context, offset_of!(LaunchContext, cancel) as i32);
        let cancel = self.simd.ins().load(I8, MEMORY, flag, 0);
        let either = self.simd.ins().bor(stop, cancel);
        self.simd.require(either, false, self.stopped);
    }

    /// One of the context's words, or its low bits.
    fn word(&mut self, ty: Type, number: usize) -> Piece {
        let words = self.simd.ins().load(I64, MEMORY, self.context, offset_of!(LaunchContext, words) as i32);
        self.simd.ins().load(ty, MEMORY, words, 8 * number as i32)
    }
}
