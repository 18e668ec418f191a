//! Keeps the variables and the long-lived values of a very large function on the stack.
//!
//! Cranelift's SSA construction and register allocation take time and memory in proportion to the number of blocks
//! times the number of values that are live across them. Few of those values could stay in registers anyway.

use super::simd::{MEMORY, Piece, Simd};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Function, InstBuilder, StackSlot, StackSlotData, StackSlotKind, Type};
use rustc_hash::FxHashMap;

/// A function with more blocks than this is very large.
const MANY_BLOCKS: usize = 4096;
/// In such a function, a value that is used more than this many blocks after its definition goes through the stack.
const NEAR_BLOCKS: usize = 32;

#[derive(Clone, Copy)]
pub enum Variable {
    Register(cranelift_frontend::Variable),
    Stack(StackSlot, Type),
}

fn new_slot(function: &mut Function, ty: Type) -> StackSlot {
    let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, ty.bytes(), ty.bytes().ilog2() as u8);
    function.create_sized_stack_slot(slot)
}

pub fn load(cursor: &mut FuncCursor, ty: Type, slot: StackSlot) -> Piece {
    let pointer = cursor.ins().stack_addr(I64, slot, 0);
    cursor.ins().load(ty, MEMORY, pointer, 0)
}

/// Stores a piece in a new slot.
pub fn save(cursor: &mut FuncCursor, piece: Piece) -> StackSlot {
    let ty = cursor.func.dfg.value_type(piece);
    let slot = new_slot(cursor.func, ty);
    store(cursor, piece, slot);
    slot
}

fn store(cursor: &mut FuncCursor, piece: Piece, slot: StackSlot) {
    let pointer = cursor.ins().stack_addr(I64, slot, 0);
    cursor.ins().store(MEMORY, piece, pointer, 0);
}

pub fn after_definition(function: &mut Function, piece: Piece) -> FuncCursor<'_> {
    let definition = function.dfg.value_def(piece);
    match definition.inst() {
        Some(instruction) => FuncCursor::new(function).after_inst(instruction),
        None => FuncCursor::new(function).at_first_insertion_point(definition.unwrap_block()),
    }
}

impl Simd<'_> {
    pub fn declare_var(&mut self, ty: Type) -> Variable {
        if self.variables_on_stack || self.func.dfg.num_blocks() > MANY_BLOCKS {
            Variable::Stack(new_slot(self.builder.func, ty), ty)
        } else {
            Variable::Register(self.builder.declare_var(ty))
        }
    }

    pub fn def_var(&mut self, variable: Variable, piece: Piece) {
        match variable {
            Variable::Register(variable) => self.builder.def_var(variable, piece),
            Variable::Stack(slot, _) => store(&mut self.cursor(), piece, slot),
        }
    }

    pub fn use_var(&mut self, variable: Variable) -> Piece {
        match variable {
            Variable::Register(variable) => self.builder.use_var(variable),
            Variable::Stack(slot, ty) => load(&mut self.cursor(), ty, slot),
        }
    }
}

/// Shortens the live ranges of a finished function, if it is very large.
pub fn spill_long_ranges(function: &mut Function) {
    if function.dfg.num_blocks() <= MANY_BLOCKS {
        return;
    }
    function.dfg.resolve_all_aliases();
    let (dfg, mut defined_in, mut far_uses) = (&function.dfg, FxHashMap::<Piece, usize>::default(), Vec::new());
    for (number, block) in function.layout.blocks().enumerate() {
        defined_in.extend(dfg.block_params(block).iter().map(|piece| (*piece, number)));
        for instruction in function.layout.block_insts(block) {
            let is_far = |piece: &Piece| defined_in.get(piece).is_some_and(|start| number - start > NEAR_BLOCKS);
            far_uses.extend(dfg.inst_values(instruction).filter(is_far).map(|piece| (instruction, piece)));
            defined_in.extend(dfg.inst_results(instruction).iter().map(|piece| (*piece, number)));
        }
    }
    let mut slots = FxHashMap::default();
    for (instruction, piece) in far_uses {
        let slot = *slots.entry(piece).or_insert_with(|| save(&mut after_definition(function, piece), piece));
        let ty = function.dfg.value_type(piece);
        let loaded = load(&mut FuncCursor::new(function).at_inst(instruction), ty, slot);
        function.dfg.map_inst_values(instruction, |operand| if operand == piece { loaded } else { operand });
    }
}
