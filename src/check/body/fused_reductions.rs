//! A reduction of an element-wise expression, which computes each element as it goes and makes no array of them.
//!
//! ```text
//! sum(f() * y)    →    { let a = f(); let b = y;
//!                        if _are_runs(a, b) { _fused_sum(a, |i| flat(a)[i] * flat(b)[i]) } else { sum(a * b) } }
//! ```
//!
//! Broadcast and strided arrays take the plain form, since dividing `i` into their indices costs a CPU far more than the
//! temporary array does. So does whatever a derivative follows.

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
    /// The library's `_fused_` form of `def`. It takes a term after the array, and then the same parameters.
    fn fused_form(&mut self, def: &Def) -> Option<Arc<Def>> {
        let names = |def: &Def, skipped: usize| {
            def.function().map(|it| Vec::from_iter(it.params.iter().skip(skipped).map(|param| param.name.text.clone())))
        };
        let forms = self.program.lookup(ModuleId::LIBRARY, &format!("_fused_{}", def.name()));
        forms.into_iter().map(|(_, form)| form).find(|form| names(form, 2) == names(def, 1))
    }

    /// The call of `def` in this form, if the library has one and the arguments suit it.
    pub(super) fn fused_reduction(&mut self, def: &Arc<Def>, call: &Call) -> Option<ExprId> {
        let ([argument, others @ ..], [], ModuleId::LIBRARY) = (&call.args[..], call.generics, def.module) else {
            return None;
        };
        let (whole, span, mut leaves) = (argument.value.filter(|_| argument.name.is_none())?, call.span, Vec::new());
        self.operation_on_arrays(whole).map(|_| self.add_leaves(whole, &mut leaves))?;
        let rank = |id: ExprId| self.infer.number(self.ty(id).parts().get(1)?);
        let has_rank = |id: &ExprId| !self.ty(*id).is_array() || rank(*id).is_some() && rank(*id) == rank(whole);
        // They are evaluated after the leaves, and stand in both forms.
        let are_simple = others.iter().all(|other| other.value.is_some_and(|id| self.has_no_effect(id)));
        let form = (are_simple && leaves.iter().all(has_rank)).then(|| self.fused_form(def))??;
        if !self.accepts(def, call) {
            return None;
        }
        let (first_local, mut statements) = (self.draft.locals.len(), Vec::new());
        let kept: Vec<ExprId> = leaves.iter().map(|leaf| self.kept(*leaf, &mut statements)).collect();
        let first = *kept.iter().find(|id| self.ty(**id).is_array()).or_bug("an expression of arrays has none");
        let mut fits = self.add(Kind::Scalar(1), Ty::bool(), span);
        for leaf in &kept {
            let next = match self.ty(*leaf).is_array() {
                true => self.call_library("_are_runs", &[first, *leaf], span),
                false => self.call_library("_stays", &[*leaf], span),
            };
            fits = self.add(Kind::Binary(Binary::And, fits, next), Ty::bool(), span);
        }
        let reduce = |checker: &mut Self, def: &Arc<Def>, leading: &[ExprId]| {
            let args = leading.iter().map(|id| checker.operand(*id)).chain(others.iter().cloned()).collect();
            checker.call_def(def, &Call { args, owner: None, ..*call })
        };
        let (term, unfused) = (self.term(whole, &kept, span), self.rebuilt(whole, &mut kept.iter().copied(), false));
        let (fused, plain) = (reduce(self, &form, &[first, term]), reduce(self, def, &[unfused]));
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

    /// The closure that gives the element at a place in row-major order.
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
