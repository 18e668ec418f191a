//! An array as a subscript, which is a call of the library.
//!
//! ```text
//! a[indices]     →    _take(a, indices)
//! a[mask]        →    _select(a, mask)
//! a[mask] = x    →    _fill_where(a, mask, x)
//! ```

use super::Checker;
use super::calls::Call;
use crate::check::errors::TypeError;
use crate::check::infer::Class;
use crate::check::modules::ModuleId;
use crate::check::overloads::Caller;
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::Span;
use crate::syntax::ast;
use crate::types::Scalar;

const SELECT: &str = "_select";
const TAKE: &str = "_take";

impl Checker<'_> {
    pub(super) fn call_library(&mut self, name: &str, operands: &[ExprId], span: Span) -> ExprId {
        let (name, functions) = (&ast::Name { text: name.into(), span }, self.program.lookup(ModuleId::LIBRARY, name));
        let args = operands.iter().map(|id| self.operand(*id)).collect();
        self.call_one_of(functions, &Call { name, generics: &[], owner: None, args, caller: Caller::Script, span })
    }

    pub(super) fn select(&mut self, array: ExprId, by: ExprId, span: Span) -> ExprId {
        let element = self.ty(by).parts()[0].clone();
        let is_mask = self.infer.scalar(&element) == Some(Scalar::Bool);
        match [array, by].map(|id| self.infer.number(&self.ty(id).parts()[1])) {
            [Some(rank), Some(found)] if is_mask && found > rank => {
                self.fail(TypeError::SubscriptCount { rank, found }.at(span))
            }
            _ if is_mask => self.call_library(SELECT, &[array, by], span),
            _ if self.infer.narrow(&element, Class::Integer) => self.call_library(TAKE, &[array, by], span),
            _ => self.wrong_type(by, |found| TypeError::NotInteger { found }),
        }
    }

    /// The array and the mask, if `id` is `a[mask]`.
    pub(super) fn masked(&self, id: ExprId) -> Option<[ExprId; 2]> {
        self.operands_of(SELECT, id)
    }

    pub(super) fn is_selection(&self, id: ExprId) -> bool {
        [SELECT, TAKE].iter().any(|name| self.operands_of(name, id).is_some())
    }

    fn operands_of(&self, name: &str, id: ExprId) -> Option<[ExprId; 2]> {
        let Kind::Call(callee, args) = &self.node(id).kind else { return None };
        let def = &self.draft.calls[callee.0 as usize].def;
        (def.module == ModuleId::LIBRARY && &**def.name() == name).then(|| [args[0], args[1]])
    }

    pub(super) fn assign_masked(&mut self, [array, mask]: [ExprId; 2], value: ExprId, span: Span) -> ExprId {
        let written = if let Kind::ToArray(view) = self.node(array).kind { view } else { array };
        self.require_writable(written, true);
        // As in any assignment, the right side comes first.
        let (first_local, mut statements) = (self.draft.locals.len(), Vec::new());
        let value = self.coerce(value, &self.ty(array).parts()[0]);
        let value = self.kept(value, &mut statements);
        let target = self.borrow(written, true, span);
        let call = self.call_library("_fill_where", &[target, mask, value], span);
        self.add_block(statements, call, self.locals_since(first_local))
    }
}
