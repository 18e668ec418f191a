//! The verifier. A legal kernel keeps these rules, which code generators rely on:
//!
//! - each value is defined once, before its uses, in their list or one around it;
//! - operands, variables and loop bounds have the types that their operation needs;
//! - each `Break` is inside its `Block`, and nothing follows a `Break` or a `Fault`;
//! - nothing writes a read-only memory, and only a block kernel has collectives;
//! - no statement is left for the uniformity check, and no loop is inclusive.

use super::{Kernel, Label, Op, Stmt, Value};
use crate::diagnostic::{Diagnostic, Result, with_stack};
use crate::types::Scalar;

/// A kernel that has passed the verifier.
pub struct Legal(Kernel);

impl std::ops::Deref for Legal {
    type Target = Kernel;
    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl Legal {
    pub fn new(kernel: Kernel) -> Result<Legal> {
        let mut defined: Vec<bool> =
            kernel.graph.values().map(|value| kernel.graph.constant(value).is_some()).collect();
        let indices =
            kernel.space.axes.iter().map(|axis| axis.index).chain(kernel.space.threads.map(|(thread, _)| thread));
        kernel.parameters.iter().copied().chain(indices).for_each(|value| defined[value.at()] = true);
        match (Verifier { kernel: &kernel, defined, open: vec![] }).list(&kernel.body) {
            Ok(()) => Ok(Legal(kernel)),
            Err(broken) => {
                Err(Diagnostic::fault(format!("gk has a bug: its code for `{}` {broken}", kernel.sites.name)))
            }
        }
    }
}

struct Verifier<'k> {
    kernel: &'k Kernel,
    defined: Vec<bool>,
    open: Vec<Label>,
}

impl Verifier<'_> {
    fn list(&mut self, list: &[Stmt]) -> Result<(), String> {
        for (at, statement) in list.iter().enumerate() {
            let mut uses: Vec<Value> = if let Stmt::Let(value) = statement {
                self.kernel.graph.op(*value).operands().collect()
            } else {
                vec![]
            };
            statement.each_use(|value| uses.push(value));
            if let Some(value) = uses.into_iter().find(|value| !self.defined[value.at()]) {
                return Err(format!("uses {value} where it does not exist"));
            } else if let Some(value) =
                statement.result().filter(|value| std::mem::replace(&mut self.defined[value.at()], true))
            {
                return Err(format!("defines {value} twice"));
            } else if !self.is_well_formed(statement, at + 1 == list.len()) {
                return Err(format!("has a malformed statement: {}", super::print::headline(self.kernel, statement)));
            }
            let outer = self.open.len();
            self.open.extend(if let Stmt::Block(label, _) = statement { Some(*label) } else { None });
            statement.lists().try_for_each(|inner| with_stack(|| self.list(inner)))?;
            self.open.truncate(outer);
            if let Stmt::For(counted) = statement {
                self.defined[counted.index.at()] = false;
            }
        }
        list.iter().filter_map(Stmt::result).for_each(|value| self.defined[value.at()] = false);
        Ok(())
    }

    fn is_well_formed(&self, statement: &Stmt, is_last: bool) -> bool {
        let kernel = self.kernel;
        let ty = |value: &Value| kernel.graph.ty(*value);
        let is_index = |value: &Value| matches!(ty(value), Scalar::I32 | Scalar::I64);
        let own = match statement {
            Stmt::Let(value) => match &kernel.graph.op(*value) {
                Op::Constant(_) | Op::Input(_) | Op::Bound => false,
                op @ (Op::Unary(..) | Op::Binary(..) | Op::Fma(..) | Op::Approximate(..)) => {
                    !ty(value).is_half() && op.operands().all(|operand| ty(&operand) == ty(value))
                }
                Op::Compare(_, a, b) | Op::Below(a, b) => {
                    ty(a) == ty(b) && !ty(a).is_half() && ty(value) == Scalar::Bool
                }
                Op::Select(test, a, b) => ty(test) == Scalar::Bool && ty(a) == ty(value) && ty(b) == ty(value),
                Op::Cast(a) => {
                    !ty(a).is_half() && !ty(value).is_half() || ty(a) == Scalar::F32 || ty(value) == Scalar::F32
                }
                Op::Bitcast(a) => ty(a).size() == ty(value).size() && ty(a).is_float() != ty(value).is_float(),
            },
            Stmt::Get(value, var) | Stmt::Set(var, value) => ty(value) == kernel.variables[var.0 as usize],
            Stmt::Store(at, _) => kernel.memory(at.memory).writable,
            Stmt::Atomic { result, op, at, operand, .. } => {
                ty(result) == ty(operand)
                    && (kernel.memory(at.memory).writable || *op == crate::types::arithmetic::Atomic::Load)
            }
            Stmt::If { test, .. } | Stmt::Ballot { test, .. } => ty(test) == Scalar::Bool,
            Stmt::Break(label, _) => is_last && self.open.contains(label),
            Stmt::Fault(_) => is_last,
            Stmt::For(counted) => {
                !counted.inclusive
                    && is_index(&counted.index)
                    && [counted.start, counted.end, counted.step].iter().all(|bound| ty(bound) == ty(&counted.index))
            }
            Stmt::Shuffle { result, value, lane, .. } => ty(result) == ty(value) && ty(lane) == Scalar::I32,
            Stmt::Require(..) | Stmt::Uniform { .. } => false,
            _ => true,
        };
        own && statement.address().is_none_or(|at| is_index(&at.index))
            && (kernel.space.threads.is_some() || !statement.is_collective())
    }
}
