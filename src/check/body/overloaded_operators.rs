//! Operators on structs and enums, which are calls.
//!
//! ```text
//! a + b    →    add(a, b)
//! p[i()] += b    →    { let value = b; let place = &mut p[i()]; *place = add(*place, value) }
//! ```

use super::Checker;
use super::calls::Call;
use crate::check::errors::TypeError;
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Candidate, Def, ModuleId};
use crate::check::native;
use crate::check::overloads::{Caller, ParamType};
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast;
use crate::types::arithmetic::Binary;
use std::sync::Arc;

/// What `+ - * / %` call, and a leading `-`.
pub const OPERATOR_FUNCTIONS: [&str; 6] = ["add", "sub", "mul", "div", "rem", "neg"];

fn function_for(op: Binary) -> Option<&'static str> {
    let operators = [Binary::Add, Binary::Sub, Binary::Mul, Binary::Div, Binary::Rem];
    operators.into_iter().zip(OPERATOR_FUNCTIONS).find(|(other, _)| *other == op).map(|(_, name)| name)
}

impl Checker<'_> {
    /// What is left of a type under an array and every level of fixed array.
    pub(super) fn leaf(&self, ty: &Ty) -> Ty {
        self.infer.innermost(if ty.is_array() { &ty.parts()[0] } else { ty })
    }

    pub(super) fn is_of_structs(&self, operand: ExprId) -> bool {
        matches!(self.leaf(&self.ty(operand)).head(), Some(Head::Struct(_)))
    }

    pub(super) fn is_overloaded(&self, op: Binary, operands: [ExprId; 2]) -> bool {
        function_for(op).is_some() && operands.iter().any(|operand| self.is_of_structs(*operand))
    }

    pub(super) fn binary_by_call(&mut self, op: Binary, operands: [ExprId; 2], span: Span) -> ExprId {
        self.operator_call(function_for(op).or_bug("an operator has no function"), op.symbol(), &operands, span)
    }

    pub(super) fn operator_call(
        &mut self,
        name: &str,
        operator: &'static str,
        operands: &[ExprId],
        span: Span,
    ) -> ExprId {
        let (text, leaves): (Arc<str>, Vec<Ty>) =
            (name.into(), operands.iter().map(|id| self.leaf(&self.ty(*id))).collect());
        let mut functions = self.lookup_beside(&leaves, &text);
        for member in leaves.iter().flat_map(|leaf| self.members(leaf, name)).collect::<Vec<_>>() {
            if functions.iter().all(|(_, known)| known.serial != member.1.serial) {
                functions.push(member);
            }
        }
        functions.retain(|(_, def)| {
            def.function().is_some() && def.argument_counts().contains(&operands.len()) && !def.is_kernel()
        });
        let args = operands.iter().map(|id| self.operand(*id)).collect();
        let call =
            Call { name: &ast::Name { text, span }, generics: &[], owner: None, args, caller: Caller::Operator, span };
        let mut accepting: Vec<Candidate> = functions.clone();
        accepting.retain(|(_, def)| self.accepts(def, &call));
        // One that takes a fixed array whole goes before one that takes each of its elements.
        let least = accepting.iter().map(|(_, def)| self.lifted_levels(def, operands)).min();
        accepting.retain(|(_, def)| Some(self.lifted_levels(def, operands)) == least);
        // A generic parameter can stand for a fixed array only in a plain call.
        let plain = Call { caller: Caller::Script, args: call.args.clone(), owner: None, ..call };
        let has_arrays = operands.iter().any(|id| self.ty(*id).is_array());
        if !accepting.is_empty() {
            return self.call_one_of(accepting, &call);
        } else if !has_arrays && functions.iter().any(|(_, def)| self.accepts(def, &plain)) {
            return self.call_one_of(functions, &plain);
        } else if leaves.iter().any(|leaf| self.is_poisoned(leaf)) {
            return self.poison(span);
        }
        let types = operands.iter().map(|id| self.infer.show(&self.ty(*id))).collect();
        let error = TypeError::NoOperator { operator, types, function: call.name.text.clone() }.at(span);
        let is_of_library =
            |leaf: &Ty| matches!(leaf.head(), Some(Head::Struct(head)) if head.name.origin == ModuleId::LIBRARY.0);
        functions.retain(|(_, def)| def.module != ModuleId::LIBRARY || leaves.iter().any(is_of_library));
        self.fail(error.with_all(functions.iter().filter_map(|(_, def)| self.definition(def))))
    }

    /// How many levels of fixed array the operands have beyond the parameters of `def`.
    fn lifted_levels(&mut self, def: &Arc<Def>, operands: &[ExprId]) -> usize {
        let params = self.program.param_types(def);
        let levels = |ty: &Ty| {
            std::iter::successors(Some(ty), |ty| ty.parts().first()).take_while(|ty| ty.is(&Head::Fixed)).count()
        };
        let beyond = |(param, id): (&ParamType, &ExprId)| {
            let ty = self.ty(*id);
            let element = if ty.is_array() { &ty.parts()[0] } else { &ty };
            if param.ty.is_array() { 0 } else { self.fixed_depth(element).saturating_sub(levels(&param.ty)) }
        };
        params.iter().zip(operands).map(beyond).sum()
    }

    /// Whether evaluating it twice is the same as once, if nothing else happens in between.
    pub(super) fn has_no_effect(&self, id: ExprId) -> bool {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            use Kind::*;
            match &self.node(id).kind {
                kind @ (Scalar(_) | Local(_) | Deref(_) | Field(..) | Index(..) | Element(..) | ViewOf(_)
                | Slice(..))
                | kind @ (FieldView(..) | Unary(..) | Binary(..) | Cast(_) | Native(native::Native::Shape, ..)) => {
                    kind.each_child(|child| pending.push(child));
                }
                _ => return false,
            }
        }
        true
    }

    /// `target op= value`
    pub(super) fn update_by_call(&mut self, op: Binary, mut target: ExprId, mut value: ExprId, span: Span) -> ExprId {
        let (first_local, ty, mut statements) = (self.draft.locals.len(), self.ty(target), Vec::new());
        let is_simple = self.has_no_effect(target);
        // An expression of arrays stays whole, so that it is one launch.
        if !is_simple || !self.ty(value).is_array() && !self.has_no_effect(value) {
            value = self.kept(value, &mut statements);
        }
        if !is_simple {
            let borrow = self.borrow(target, true, self.span(target));
            target = self.kept(borrow, &mut statements);
            if !ty.is_array() {
                target = self.add(Kind::Deref(target), ty.clone(), self.span(target));
            }
        }
        let value = self.binary_by_call(op, [target, value], span);
        let kind = if ty.is_array() {
            self.expect(value, &ty.with_head(Head::Array));
            Kind::Fill { target, op: None, value }
        } else {
            Kind::Assign { target, op: None, value: self.coerce(value, &ty) }
        };
        let update = self.add(kind, Ty::unit(), span);
        self.add_block(statements, update, self.locals_since(first_local))
    }
}
