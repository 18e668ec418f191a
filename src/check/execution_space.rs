//! Which code runs on the host, and which in kernels.

use super::errors::StatementError;
use super::tree::{Body, ExprId, Kind, LocalId, Pattern};
use crate::diagnostic::{Diagnostic, with_stack};
use crate::types::Type;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Refuses block operations and `shared` variables that a script's host code reaches.
pub(super) fn block_operation_on_host(script: &Arc<Body>) -> Option<Diagnostic> {
    let (mut pending, mut seen) = (vec![(script.clone(), script.span)], FxHashSet::default());
    while let Some((body, user_call)) = pending.pop() {
        if let Some(span) = body.block_only {
            return Some(StatementError::BlockOperationOnHost.at(span).at(user_call));
        } else if seen.insert(body.serial) {
            for callee in body.callees.iter().filter(|call| !call.in_closure && !call.instance().def.is_kernel()) {
                let user_call = if callee.span.in_library() { user_call } else { callee.span };
                pending.extend(callee.instance().checked_body().map(|body| (body.clone(), user_call)));
            }
        }
    }
    None
}

/// The closures written in `body` that end up inside a kernel which `body` launches, directly or not. Each comes with
/// the argument that takes it there.
pub fn closures_in_kernels(body: &Body) -> Vec<(ExprId, ExprId)> {
    let passed = passed_to_kernels(body, &mut FxHashSet::default());
    let sources = Sources::of(body, &passed);
    let closures = |arg: &ExprId| {
        Vec::from_iter(sources.reached(*arg).filter(|id| body.closure(*id).is_some()).map(|id| (id, *arg)))
    };
    passed.iter().flat_map(closures).collect()
}

/// The function arguments in `body` that reach a kernel. `open` holds its callers, so that recursion ends.
fn passed_to_kernels(body: &Body, open: &mut FxHashSet<u64>) -> Vec<ExprId> {
    let mut passed = Vec::new();
    if !open.insert(body.serial) {
        return passed;
    }
    for expr in &body.exprs {
        let Kind::Call(callee, args) = &expr.kind else { continue };
        let is_function = |arg: &ExprId| matches!(body[*arg].ty, Type::Function(_));
        let instance = body.instance(*callee);
        let Some(inner) = instance.checked_body().filter(|_| args.iter().any(is_function)) else { continue };
        let reaching: Option<Vec<LocalId>> = inner.header.space.is_none().then(|| {
            let passed = with_stack(|| passed_to_kernels(inner, open));
            let sources = Sources::of(inner, &passed);
            let local = |id: ExprId| if let Kind::Local(local) = inner[id].kind { Some(local) } else { None };
            passed.iter().flat_map(|arg| sources.reached(*arg)).filter_map(local).collect()
        });
        for (arg, param) in args.iter().zip(&inner.header.params).filter(|(arg, _)| is_function(arg)) {
            passed.extend(reaching.as_ref().is_none_or(|locals| locals.contains(&param.local)).then_some(*arg));
        }
    }
    open.remove(&body.serial);
    passed
}

/// Where each variable that holds a function gets it from.
struct Sources<'b> {
    body: &'b Body,
    values: FxHashMap<LocalId, ExprId>,
}

impl<'b> Sources<'b> {
    /// It is empty unless there are `args` to ask about.
    fn of(body: &'b Body, args: &[ExprId]) -> Self {
        let mut values = FxHashMap::default();
        for expr in body.exprs.iter().take_while(|_| !args.is_empty()) {
            match &expr.kind {
                Kind::Let(Pattern::Bind(local), value) => values.extend([(*local, *value)]),
                Kind::Closure(closure) => values.extend(closure.captures.iter().copied()),
                _ => {}
            }
        }
        Sources { body, values }
    }

    /// The functions that `arg` may be, and those that they capture.
    fn reached(&self, arg: ExprId) -> impl Iterator<Item = ExprId> {
        let (mut pending, mut seen) = (vec![arg], FxHashSet::default());
        std::iter::from_fn(move || {
            let id = pending.pop()?;
            let mut follow = |next: ExprId| {
                pending.extend((matches!(self.body[next].ty, Type::Function(_)) && seen.insert(next)).then_some(next));
            };
            match &self.body[id].kind {
                Kind::Local(local) => self.values.get(local).copied().into_iter().for_each(follow),
                kind => kind.each_child(&mut follow),
            }
            Some(id)
        })
    }
}
