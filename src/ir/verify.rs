//! The verifier. Every kernel keeps these invariants, and debug builds check them after each pass:
//!
//! - each value is defined once, before its uses, in their list or in one around it;
//! - the parameters and the counts of the axes are values that the host can compute;
//! - operands, variables, indices and loop bounds have the types that their operation needs;
//! - each `Break` is inside its `Block`, and nothing follows a `Break` or a `Fault`;
//! - nothing writes a read-only memory, and only a block kernel has collectives.
//!
//! A [`Legal`] kernel, which code generators take, also keeps these, and every build checks it:
//!
//! - a half float is only moved, selected, bitcast, or cast to or from `f32`;
//! - no loop is inclusive, and no statement is left for the uniformity check.

use super::print::headline;
use super::{Kernel, Label, Op, Stmt, Tile, Value};
use crate::diagnostic::{bug, with_stack};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary};
use rustc_hash::FxHashMap;

/// A kernel that is fit for a code generator.
pub struct Legal {
    kernel: Kernel,
    /// The operands of the remainders that have been expanded into products.
    remainders: FxHashMap<Value, [Value; 2]>,
}

impl std::ops::Deref for Legal {
    type Target = Kernel;
    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl Legal {
    pub(super) fn new(kernel: Kernel, remainders: FxHashMap<Value, [Value; 2]>) -> Legal {
        verify(&kernel, true);
        Legal { kernel, remainders }
    }

    /// The dividend and the divisor, if a value is a remainder in any form.
    pub fn remainder(&self, value: Value) -> Option<[Value; 2]> {
        if let Op::Binary(Binary::Rem, a, b) = self.graph.op(value) {
            return Some([a, b]);
        }
        self.remainders.get(&value).copied()
    }
}

/// Each pass ends with this.
pub(super) fn debug_verify(kernel: &Kernel) {
    if cfg!(debug_assertions) {
        verify(kernel, false);
    }
}

fn verify(kernel: &Kernel, is_legal: bool) {
    let (graph, space) = (&kernel.graph, &kernel.space);
    let defined = graph.values().map(|value| graph.constant(value).is_some()).collect();
    let mut verifier = Verifier { kernel, is_legal, defined, blocks: vec![] };
    if let Some(value) = kernel.host_values().into_iter().find(|value| !graph.is_invariant(*value)) {
        verifier.fail(&format!("asks the host for {value}"));
    }
    let indices = space.axes.iter().map(|axis| axis.index).chain(space.threads.map(|(thread, _)| thread));
    kernel.parameters.iter().copied().chain(indices).for_each(|value| verifier.define(value));
    verifier.list(&kernel.body);
}

struct Verifier<'k> {
    kernel: &'k Kernel,
    is_legal: bool,
    defined: Vec<bool>,
    /// The `Block`s around the current statement.
    blocks: Vec<Label>,
}

impl Verifier<'_> {
    fn fail(&self, found: &str) -> ! {
        bug!("the code for `{}` {found}", self.kernel.sites.name)
    }

    fn define(&mut self, value: Value) {
        if std::mem::replace(&mut self.defined[value.index()], true) {
            self.fail(&format!("defines {value} twice"));
        }
    }

    fn list(&mut self, list: &[Stmt]) {
        for (position, statement) in list.iter().enumerate() {
            statement.each_operand(&self.kernel.graph, |value| {
                if !self.defined[value.index()] {
                    self.fail(&format!("uses {value} where it does not exist"));
                }
            });
            if !self.is_well_formed(statement, position + 1 == list.len()) {
                self.fail(&format!("has a malformed statement: {}", headline(self.kernel, statement)));
            }
            statement.result().into_iter().for_each(|value| self.define(value));
            let outer = self.blocks.len();
            if let Stmt::Block(label, _) = statement {
                self.blocks.push(*label);
            }
            statement.lists().for_each(|inner| with_stack(|| self.list(inner)));
            self.blocks.truncate(outer);
            if let Stmt::For(counted) = statement {
                self.defined[counted.index.index()] = false;
            }
        }
        list.iter().filter_map(Stmt::result).for_each(|value| self.defined[value.index()] = false);
    }

    fn is_well_typed(&self, value: Value) -> bool {
        let ty = |value: Value| self.kernel.graph.ty(value);
        let computes = |value: Value| !self.is_legal || !ty(value).is_half();
        match self.kernel.graph.op(value) {
            Op::Constant(_) | Op::Input(_) | Op::Bound => false,
            op @ (Op::Unary(..) | Op::Binary(..) | Op::Fma(..) | Op::Approximate(..)) => {
                computes(value) && op.operands().all(|operand| ty(operand) == ty(value))
            }
            Op::Held(a) | Op::Slope(a, ..) | Op::Step(_, a, _) => !self.is_legal && ty(a) == ty(value),
            Op::Compare(_, a, b) | Op::Below(a, b) => ty(a) == ty(b) && computes(a) && ty(value) == Scalar::Bool,
            Op::Select(test, a, b) => ty(test) == Scalar::Bool && ty(a) == ty(value) && ty(b) == ty(value),
            Op::Cast(a) => computes(a) && computes(value) || ty(a) == Scalar::F32 || ty(value) == Scalar::F32,
            Op::Bitcast(a) => ty(a).size() == ty(value).size() && ty(a).is_float() != ty(value).is_float(),
        }
    }

    fn is_well_formed(&self, statement: &Stmt, is_last: bool) -> bool {
        let kernel = self.kernel;
        let ty = |value: &Value| kernel.graph.ty(*value);
        let is_index = |value: &Value| matches!(ty(value), Scalar::I32 | Scalar::I64);
        let is_right = match statement {
            Stmt::Let(value) => self.is_well_typed(*value),
            Stmt::Get(value, var) | Stmt::Set(var, value) => ty(value) == kernel.variables[var.index()],
            Stmt::Store(address, _) => kernel.memory(address.memory).writable,
            Stmt::Atomic { result, op, address, operand, .. } => {
                ty(result) == ty(operand) && (kernel.memory(address.memory).writable || *op == Atomic::Load)
            }
            Stmt::If { test, .. } => ty(test) == Scalar::Bool,
            Stmt::Break(label, _) => is_last && self.blocks.contains(label),
            Stmt::Fault(_) => is_last,
            Stmt::For(counted) => {
                !(self.is_legal && counted.inclusive)
                    && is_index(&counted.index)
                    && counted.bounds().iter().all(|bound| ty(bound) == ty(&counted.index))
            }
            Stmt::Shuffle { result, value, lane, .. } => ty(result) == ty(value) && ty(lane) == Scalar::I32,
            Stmt::WarpProduct { result, operands, .. } => {
                operands.iter().chain([result]).all(|it| ty(it) == Scalar::F64)
            }
            Stmt::Ballot { result, test, .. } => ty(result) == Scalar::U32 && ty(test) == Scalar::Bool,
            Stmt::Tiles(op, _) => {
                op.tiles().flat_map(Tile::values).all(|value| ty(&value) == Scalar::I64)
                    && op.tiles().all(|tile| kernel.memory(tile.memory).writable == (op.written() == Some(tile.memory)))
                    && op.fragments().all(|fragment| kernel.memory(fragment).local_bytes() > 0)
            }
            Stmt::Require(..) => !self.is_legal,
            Stmt::Uniform { result, value, .. } => !self.is_legal && ty(result) == ty(value),
            Stmt::Load(..) | Stmt::Fence | Stmt::Block(..) | Stmt::Loop(_) | Stmt::Print(_) | Stmt::Barrier(..) => true,
        };
        is_right
            && statement.address().is_none_or(|address| is_index(&address.index))
            && (kernel.space.threads.is_some() || !statement.is_collective())
    }
}
