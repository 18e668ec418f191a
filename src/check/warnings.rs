//! What is probably a mistake in a checked body. Races are found later, in a kernel's IR.

use super::Program;
use super::body::Constant;
use super::errors::Warning;
use super::modules::ModuleId;
use super::tree::{Body, Expr, ExprId, Kind};
use crate::diagnostic::{Diagnostic, FileId, Span};
use crate::syntax;
use crate::types::Type;
use crate::types::arithmetic::{Binary, binary, unary};
use rustc_hash::FxHashMap;

/// The library's functions that add many elements up in their own type.
const SUMS: [&str; 4] = ["sum", "dot", "cumsum", "matmul"];

/// The first integer division in a constant expression that drops a remainder.
pub fn truncation(body: &Body) -> Option<Span> {
    // An expression's operands come before it.
    let mut values: Vec<Option<u64>> = Vec::new();
    for expr in &body.exprs {
        let (ty, value) =
            (expr.ty.scalar().filter(|ty| ty.is_int()), |id: u32| values.get(id as usize).copied().flatten());
        values.push(match (&expr.kind, ty) {
            (Kind::Scalar(bits), Some(_)) => Some(*bits),
            (Kind::Unary(op, a), Some(ty)) => value(a.0).map(|a| unary(*op, ty, a)),
            (Kind::Binary(op, a, b), Some(ty)) => match (op, value(a.0), value(b.0)) {
                (Binary::Div | Binary::Rem, _, Some(0)) | (_, None, _) | (_, _, None) => None,
                (Binary::Div, Some(a), Some(b)) if binary(Binary::Rem, ty, a, b) != 0 => return Some(expr.span),
                (_, Some(a), Some(b)) => Some(binary(*op, ty, a, b)),
            },
            _ => None,
        });
    }
    None
}

/// The warning for a use of a constant.
pub fn of_constant(used: &Expr, constant: &Constant) -> Option<Diagnostic> {
    let is_float = |ty: &Type| ty.innermost().scalar().is_some_and(|scalar| scalar.is_float());
    let division = constant.truncation.filter(|_| is_float(&used.ty) && !is_float(&constant.ty))?;
    Some(Warning::Truncated { division }.at(used.span))
}

pub fn of_body(body: &Body) -> impl Iterator<Item = Diagnostic> {
    body.exprs.iter().filter_map(|expr| {
        let warning = match (&expr.kind, &expr.ty) {
            (Kind::Repeat(value), Type::Fixed(_, count @ 2..)) => {
                let is_shared = |id: &ExprId| body[*id].ty.holds(&|ty| matches!(ty, Type::Array(..) | Type::List(_)));
                let shares = match &body[*value].kind {
                    // A variant such as `None` holds none of what the others would.
                    Kind::Aggregate(parts, None) => parts.iter().any(|(_, part)| is_shared(part)),
                    _ => is_shared(value),
                };
                shares.then_some(Warning::SharedHandle { count: *count })?
            }
            (Kind::Call(callee, args), _) => {
                let instance = body.instance(*callee);
                let name = instance.def.name().clone();
                // A call that gives nothing leaves the result in its last argument.
                let result = if expr.ty.is_unit() { &body[*args.last()?].ty } else { &expr.ty };
                let ty = result.element().innermost().scalar().filter(|ty| ty.is_int() && ty.size() <= 2)?;
                (instance.def.module == ModuleId::LIBRARY && SUMS.contains(&&*name))
                    .then_some(Warning::NarrowSum { name, ty })?
            }
            _ => return None,
        };
        Some(warning.at(expr.span))
    })
}

impl Program {
    /// The warnings that no `#[allow]` silences, in the order of the source, and each place once.
    pub fn not_allowed(&self, mut warnings: Vec<Diagnostic>) -> Vec<Diagnostic> {
        let mut allowed = FxHashMap::<FileId, Vec<Span>>::default();
        warnings.retain(|warning| {
            let Some(span) = warning.span.filter(|span| !span.in_library()) else { return false };
            let Some(file) = self.sources.get(span.file) else { return false };
            let spans = allowed.entry(span.file).or_insert_with(|| syntax::allowed(span.file, &file.text));
            !spans.iter().any(|outer| outer.contains(span))
        });
        warnings.sort_by_key(|warning| warning.span);
        warnings.dedup_by_key(|warning| warning.span);
        warnings
    }
}
