//! Reorders each block's instructions so that they need fewer vector registers. Cranelift keeps the order that it is given.
//!
//! ```text
//! a = load; b = load; x = mul a, c; y = mul b, c; s += x; t += y    →    x = mul (load), c; s += x; y = mul (load), c; t += y
//! ```
//!
//! What takes a register waits for its first use, where it can often become that use's operand. What frees two goes at once.

use super::simd::Piece;
use crate::diagnostic::with_stack;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{DataFlowGraph, Function, Inst, Opcode};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It keeps its place among the others of this kind, and no load passes it.
    Effect,
    Load,
    /// It takes a register and frees none.
    Source,
    Plain,
}

fn in_vector_register(dfg: &DataFlowGraph, piece: Piece) -> bool {
    !dfg.value_type(piece).is_int()
}

struct Scheduler<'f> {
    dfg: &'f DataFlowGraph,
    /// How many uses of each value, in the whole function, have no place yet.
    uses: &'f mut SecondaryMap<Piece, u32>,
    /// The block's instructions that have no place yet.
    waiting: FxHashMap<Inst, Kind>,
    users: FxHashMap<Piece, SmallVec<[Inst; 2]>>,
    order: Vec<Inst>,
}

fn kind_of(dfg: &DataFlowGraph, instruction: Inst, moves_loads: bool) -> Kind {
    let (opcode, results) = (dfg.insts[instruction].opcode(), dfg.inst_results(instruction));
    let is_marked = dfg.insts[instruction].memflags_data(dfg).is_some_and(|flags| flags.trap_code().is_some());
    let acts = opcode.can_store() || opcode.is_call() || opcode.is_terminator() || opcode.other_side_effects();
    let [result] = *results else { return Kind::Effect };
    match opcode {
        _ if acts || opcode.can_trap() || is_marked || (opcode.can_load() && !moves_loads) => Kind::Effect,
        _ if opcode.can_load() => Kind::Load,
        Opcode::Vconst | Opcode::Splat | Opcode::Bitcast => Kind::Source,
        _ if dfg.value_type(result).is_float() => Kind::Source,
        _ => Kind::Plain,
    }
}

impl Scheduler<'_> {
    fn waiting_definition(&self, piece: Piece) -> Option<Inst> {
        self.dfg.value_def(piece).inst().filter(|instruction| self.waiting.contains_key(instruction))
    }

    /// Places an instruction after its operands, and gives the values whose users may now be worth placing.
    fn place(&mut self, instruction: Inst, touched: &mut Vec<Piece>) {
        if self.waiting.remove(&instruction).is_none() {
            return;
        }
        let dfg = self.dfg;
        for operand in dfg.inst_values(instruction) {
            self.waiting_definition(operand).into_iter().for_each(|it| with_stack(|| self.place(it, touched)));
            self.uses[operand] -= 1;
            touched.extend((self.uses[operand] == 1).then_some(operand));
        }
        touched.extend(dfg.inst_results(instruction));
        self.order.push(instruction);
    }

    fn frees_registers(&self, instruction: Inst) -> bool {
        let operands = || self.dfg.inst_values(instruction);
        let dying = operands().filter(|piece| self.uses[*piece] == 1 && in_vector_register(self.dfg, *piece)).count();
        let is_free = self.dfg.insts[instruction].opcode() == Opcode::Bitcast;
        (is_free || self.waiting.get(&instruction) == Some(&Kind::Plain) && dying >= 2)
            && operands().all(|operand| self.waiting_definition(operand).is_none())
    }

    fn place_with_followers(&mut self, instruction: Inst) {
        let mut touched = Vec::new();
        self.place(instruction, &mut touched);
        while let Some(piece) = touched.pop() {
            for user in self.users.get(&piece).cloned().unwrap_or_default() {
                if self.frees_registers(user) {
                    self.place(user, &mut touched);
                }
            }
        }
    }

    fn run(&mut self, instructions: &[Inst]) {
        let mut deferred = Vec::new();
        for (position, instruction) in instructions.iter().enumerate() {
            let defers = |kind: Kind| {
                let mut results = self.dfg.inst_results(*instruction).iter();
                matches!(kind, Kind::Load | Kind::Source) && results.all(|piece| in_vector_register(self.dfg, *piece))
            };
            match self.waiting.get(instruction).copied() {
                Some(kind) if defers(kind) => deferred.push((*instruction, kind)),
                Some(Kind::Effect) => {
                    let is_last = position + 1 == instructions.len();
                    let loads = deferred.drain(..).filter(|(_, kind)| *kind == Kind::Load).map(|(load, _)| load);
                    let rest = instructions[..if is_last { position } else { 0 }].iter().copied();
                    loads.chain(rest).chain([*instruction]).for_each(|due| self.place_with_followers(due));
                }
                _ => self.place_with_followers(*instruction),
            }
        }
    }
}

/// Without `moves_loads`, loads keep their order, as atomic ones must.
pub fn reduce_pressure(function: &mut Function, moves_loads: bool) {
    function.dfg.resolve_all_aliases();
    let (dfg, layout, mut uses) = (&function.stencil.dfg, &mut function.stencil.layout, SecondaryMap::new());
    let blocks: Vec<_> = layout.blocks().collect();
    let all = blocks.iter().flat_map(|block| layout.block_insts(*block));
    all.flat_map(|instruction| dfg.inst_values(instruction)).for_each(|piece| uses[piece] += 1);
    // Cranelift would keep a load that nothing uses.
    for block in blocks.iter().rev() {
        for instruction in Vec::from_iter(layout.block_insts(*block).rev()) {
            let is_unused = dfg.inst_results(instruction).iter().all(|piece| uses[*piece] == 0);
            if is_unused && kind_of(dfg, instruction, true) != Kind::Effect {
                dfg.inst_values(instruction).for_each(|piece| uses[piece] -= 1);
                layout.remove_inst(instruction);
            }
        }
    }
    for block in blocks {
        let instructions: Vec<Inst> = layout.block_insts(block).collect();
        let mut results = instructions.iter().flat_map(|instruction| dfg.inst_results(*instruction));
        if layout.is_cold(block) || !results.any(|piece| dfg.value_type(*piece).is_vector()) {
            continue;
        }
        let waiting = instructions.iter().map(|it| (*it, kind_of(dfg, *it, moves_loads))).collect();
        let mut scheduler = Scheduler { dfg, uses: &mut uses, waiting, users: FxHashMap::default(), order: Vec::new() };
        for instruction in &instructions {
            let operands = dfg.inst_values(*instruction).filter(|piece| in_vector_register(dfg, *piece));
            operands.for_each(|piece| scheduler.users.entry(piece).or_default().push(*instruction));
        }
        scheduler.run(&instructions);
        for instruction in scheduler.order {
            layout.remove_inst(instruction);
            layout.append_inst(instruction, block);
        }
    }
}
