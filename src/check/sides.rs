//! Which code runs on the host, and which in kernels.

use super::tree::{Body, ExprId, Kind, LocalId};
use crate::diagnostic::{Diagnostic, Span, with_stack};
use crate::types::Type;
use rustc_hash::FxHashSet;

/// Refuses block operations and `shared` variables that a script's host code reaches.
pub(super) fn block_use_on_host(script: &Body) -> Option<Diagnostic> {
    let mut pending: Vec<(&Body, Span)> = vec![(script, script.span)];
    let mut seen = FxHashSet::default();
    while let Some((body, user_call)) = pending.pop() {
        if let Some(span) = body.block_only {
            let error = Diagnostic::refusal(span, "only a block kernel can do this, and here it runs on the host");
            return Some(error.at(user_call));
        }
        for callee in body.callees.iter().filter(|callee| !callee.in_closure && !callee.instance.def.is_kernel()) {
            if let Ok(inner) = callee.instance.body()
                && seen.insert(inner.serial)
            {
                pending.push((inner, if callee.span.in_library() { user_call } else { callee.span }));
            }
        }
    }
    None
}

/// The closures written in `body` that end up inside a kernel which `body` launches, directly or not.
pub fn closures_in_kernels(body: &Body) -> Vec<ExprId> {
    handed_to_kernels(body, &mut FxHashSet::default()).into_iter().filter(|&arg| body.closure(arg).is_some()).collect()
}

/// The function arguments in `body` that reach a kernel. `open` holds the bodies being asked about.
fn handed_to_kernels(body: &Body, open: &mut FxHashSet<u64>) -> Vec<ExprId> {
    let mut handed = Vec::new();
    if !open.insert(body.serial) {
        return handed;
    }
    for expr in &body.exprs {
        let Kind::Call(callee, args) = &expr.kind else { continue };
        let is_function = |arg: &ExprId| matches!(body[*arg].ty, Type::Function(_));
        let Some(inner) = body.callee(*callee).body().ok().filter(|_| args.iter().any(is_function)) else { continue };
        let reaching: Option<Vec<LocalId>> = inner.header.space.is_none().then(|| {
            with_stack(|| handed_to_kernels(inner, open)).into_iter().flat_map(|arg| locals_in(inner, arg)).collect()
        });
        for (arg, param) in args.iter().zip(&inner.header.params).filter(|(arg, _)| is_function(arg)) {
            handed.extend(reaching.as_ref().is_none_or(|locals| locals.contains(&param.local)).then_some(*arg));
        }
    }
    open.remove(&body.serial);
    handed
}

/// The variables that a function argument is, or captures.
fn locals_in(body: &Body, arg: ExprId) -> Vec<LocalId> {
    match &body[arg].kind {
        Kind::Local(local) => vec![*local],
        Kind::Closure(closure) => closure.captures.iter().flat_map(|(_, outer)| locals_in(body, *outer)).collect(),
        _ => vec![],
    }
}
