//! A reduction of an element-wise expression, which computes each element as it goes and makes no array of them.
//!
//! ```text
//! sum(f() * y)    →    { let a = f(); let b = y;
//!                        if _are_runs(a, b) { _fused_sum(a, |i| flat(a)[i] * flat(b)[i]) } else { sum(a * b) } }
//! ```

use super::Checker;
use super::calls::Call;
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Def, ModuleId};
use crate::check::tree::{Closure, ExprId, Kind, Pattern};
use crate::diagnostic::{OrBug, Span, with_stack};
use crate::syntax::ast;
use crate::types::arithmetic::Binary;
use std::sync::Arc;

impl Checker<'_> {
    /// The call of `def` in this form, if the library has a `_fused_` function of its name and the argument suits it.
    pub(super) fn fused_reduction(&mut self, def: &Arc<Def>, call: &Call) -> Option<ExprId> {
        let ([argument], [], ModuleId::LIBRARY) = (&call.args[..], call.generics, def.module) else { return None };
        let (whole, span, name) = (argument.value?, call.span, format!("_fused_{}", def.name()));
        let rank = |checker: &Self, id: ExprId| checker.infer.number(checker.ty(id).parts().get(1)?);
        let mut leaves = Vec::new();
        self.operation_on_arrays(whole).map(|_| self.add_leaves(whole, &mut leaves))?;
        let has_rank =
            |id: &ExprId| !self.ty(*id).is_array() || rank(self, *id).is_some() && rank(self, *id) == rank(self, whole);
        if !leaves.iter().all(has_rank)
            || self.program.lookup(ModuleId::LIBRARY, &name).is_empty()
            || !self.accepts(def, call)
        {
            return None;
        }
        let (first_local, mut statements) = (self.draft.locals.len(), Vec::new());
        let kept: Vec<ExprId> = leaves.iter().map(|leaf| self.kept(*leaf, &mut statements)).collect();
        let arrays: Vec<ExprId> = kept.iter().copied().filter(|id| self.ty(*id).is_array()).collect();
        let mut fits = self.call_library("_are_runs", &[arrays[0], arrays[0]], span);
        for other in &arrays[1..] {
            let next = self.call_library("_are_runs", &[arrays[0], *other], span);
            fits = self.add(Kind::Binary(Binary::And, fits, next), Ty::bool(), span);
        }
        let term = self.term(whole, &kept, span);
        let fused = self.call_library(&name, &[arrays[0], term], span);
        let unfused = self.rebuilt(whole, &mut kept.iter().copied(), false);
        let plain = self.call_def(def, &Call { args: vec![self.operand(unfused)], owner: None, ..*call });
        self.expect(fused, &self.ty(plain));
        let choice = self.add(Kind::If(fits, fused, Some(plain)), self.ty(plain), span);
        Some(self.add_block(statements, choice, self.locals_since(first_local)))
    }

    fn operation_on_arrays(&self, id: ExprId) -> Option<&[ExprId]> {
        let Kind::Elementwise(_, operands) = &self.node(id).kind else { return None };
        self.ty(id).is_array().then_some(operands)
    }

    fn add_leaves(&self, id: ExprId, leaves: &mut Vec<ExprId>) {
        match self.operation_on_arrays(id) {
            Some(operands) => operands.iter().for_each(|operand| with_stack(|| self.add_leaves(*operand, leaves))),
            None => leaves.push(id),
        }
    }

    /// The same operations on other leaves, which may be single elements.
    fn rebuilt(&mut self, id: ExprId, leaves: &mut dyn Iterator<Item = ExprId>, at_point: bool) -> ExprId {
        let (ty, span) = (self.ty(id), self.span(id));
        match self.node(id).kind.clone() {
            Kind::Elementwise(op, operands) if ty.is_array() => {
                let operands = operands.iter().map(|id| with_stack(|| self.rebuilt(*id, leaves, at_point))).collect();
                self.add(Kind::Elementwise(op, operands), if at_point { ty.parts()[0].clone() } else { ty }, span)
            }
            _ => leaves.next().or_bug("an expression has gained a leaf"),
        }
    }

    /// The closure that gives the element of this number.
    fn term(&mut self, whole: ExprId, leaves: &[ExprId], span: Span) -> ExprId {
        let (index, mut captures, mut elements) = (self.hidden_local(Ty::i64(), span), Vec::new(), Vec::new());
        for leaf in leaves {
            let is_array = self.ty(*leaf).is_array();
            let value = if is_array { self.call_library("flat", &[*leaf], span) } else { *leaf };
            let ty = if is_array { self.ty(value).with_head(Head::View { writable: false }) } else { self.ty(value) };
            let local = self.new_local(&ast::Name { text: "operand".into(), span }, ty.clone(), false);
            captures.push((local, value));
            let (read, at) = (self.read_local(local, span), self.read_local(index, span));
            elements.push(if is_array {
                self.add(Kind::Element(read, vec![at]), ty.parts()[0].clone(), span)
            } else {
                read
            });
        }
        let body = self.rebuilt(whole, &mut elements.into_iter(), true);
        let closure = Closure { params: vec![Pattern::Bind(index)], captures, body, forwards: false };
        self.add(Kind::Closure(Box::new(closure)), Ty::of(Head::Function, [Ty::i64(), self.ty(body)]), span)
    }
}
