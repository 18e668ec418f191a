//! Turns a draft into a body: resolves its types, and makes the checks that had to wait for them.

use super::places::no_field;
use super::{Checker, Constant};
use crate::check::coverage::{Pat, require_covered};
use crate::check::errors::{CallError, StatementError, TypeError};
use crate::check::infer::{Head, Ty, Unresolved};
use crate::check::modules::Def;
use crate::check::native::{ClusterOp, HostOp, Native, Query, TextOp};
use crate::check::tree::{Body, CallTarget, Callee, Expr, ExprId, Header, Kind, Local};
use crate::check::{ConstArg, next_serial, warnings};
use crate::diagnostic::{Result, Span, bug};
use crate::syntax::ast::Number;
use crate::types::arithmetic::{Atomic, Binary, Unary, unary};
use crate::types::{Scalar, Type, cast};
use std::sync::Arc;

pub(super) struct PendingCall {
    pub def: Arc<Def>,
    pub generics: Vec<Ty>,
    pub consts: Vec<ConstArg>,
    pub span: Span,
    pub in_closure: bool,
    pub param_depths: Vec<usize>,
}

/// What is left to do for an expression once inference has found its type.
pub(super) enum Obligation {
    /// It is a literal, which must fit.
    Number {
        number: Number,
        negative: bool,
    },
    Constant(Constant),
    /// It is negated, so it needs a sign.
    Negated,
    /// It is stored or returned.
    Stored,
    /// It is the default of a `param`.
    ParamDefault,
    /// It is printed.
    Printed {
        as_integer: bool,
    },
    /// It calls a native, which may ask more of its types than its signature says.
    Native,
    /// Each of its values must fit one of these patterns.
    Covered {
        rows: Vec<Pat>,
        by_match: bool,
    },
}

/// The value of an integer or float as type `to`, if it fits.
fn fitted(to: Scalar, from: Scalar, bits: u64) -> Option<u64> {
    let converted = cast(from, to, bits);
    let fits = match (from.is_float(), to.is_float()) {
        (false, false) => to.to_int(converted) == from.to_int(bits),
        (is_float, _) => to.to_f64(converted).is_finite() || is_float && !from.to_f64(bits).is_finite(),
    };
    fits.then_some(converted)
}

fn literal(ty: Scalar, number: &Number, negative: bool) -> Option<u64> {
    let magnitude = match number {
        Number::Int(value) if ty.is_int() => {
            let (value, (min, max)) = (if negative { -i128::from(*value) } else { (*value).into() }, ty.int_range());
            return (min..=max).contains(&value).then_some(value as u64);
        }
        Number::Int(value) => fitted(ty, Scalar::U64, *value)?,
        Number::Float(digits) => ty.parse_float(digits).filter(|bits| ty.to_f64(*bits).is_finite())?,
    };
    Some(if negative { unary(Unary::Neg, ty, magnitude) } else { magnitude })
}

fn adapted(constant: &Constant, ty: &Type) -> Option<Kind> {
    if let (Type::Scalar(to), Type::Scalar(from)) = (ty, &constant.ty) {
        let bits = from.read(&constant.bytes);
        return if to == from { Some(bits) } else { fitted(*to, *from, bits) }.map(Kind::Scalar);
    } else if *ty == constant.ty {
        return Some(Kind::Bytes(constant.bytes.clone()));
    }
    let mut bytes = vec![0; ty.size()];
    for ((to, index), (from, source)) in ty.scalars().into_iter().zip(constant.ty.scalars()) {
        to.write(fitted(to, from, from.read(&constant.bytes[source..]))?, &mut bytes[index..]);
    }
    Some(Kind::Bytes(bytes.into()))
}

/// Whether `to` holds every value of `from`, and both are floats or both are integers.
fn is_as_wide(to: Scalar, from: Scalar) -> bool {
    to == from || to.size() > from.size() && to.is_float() == from.is_float() && (to.is_signed() || !from.is_signed())
}

fn answer(query: Query, types: &[Type], field: Option<&Kind>) -> Result<u64> {
    let (ty, scalar) = (&types[0], types[0].scalar());
    Ok(match query {
        Query::RequireWider => match scalar.zip(types[1].scalar()) {
            Some((to, from)) if is_as_wide(to, from) => 1,
            _ => return Err(CallError::NotWider { from: types[1].to_string(), to: ty.to_string() }.into()),
        },
        Query::IsFloat => scalar.is_some_and(Scalar::is_float).into(),
        Query::IsInteger => scalar.is_some_and(Scalar::is_int).into(),
        Query::IsSigned => scalar.is_some_and(|scalar| scalar.is_signed() || scalar.is_float()).into(),
        _ if !ty.is_plain() => return Err(CallError::NoLayout { ty: ty.to_string() }.into()),
        Query::Zeroed => bug!("zeros are taken for a number"),
        Query::SizeOf => ty.size() as u64,
        Query::AlignOf => ty.align() as u64,
        Query::OffsetOf => {
            let Some(Kind::Str(name)) = field else {
                return Err(CallError::FieldNotLiteral.into());
            };
            let missing = || {
                no_field(ty.to_string(), &name[..].into(), ty.fields().iter().map(|field| field.name.clone()).collect())
            };
            ty.fields().iter().find(|field| *field.name == ***name).ok_or_else(missing)?.offset as u64
        }
    })
}

fn atomic_takes(op: Atomic, ty: Scalar) -> bool {
    match op {
        _ if ty.is_int() => true,
        _ if ty.is_half() => op == Atomic::Update(Binary::Add),
        Atomic::Update(Binary::And | Binary::Or | Binary::Xor) | Atomic::CompareSwap => ty == Scalar::Bool,
        Atomic::Update(_) => ty.is_float(),
        Atomic::Swap | Atomic::Load | Atomic::Store => true,
    }
}

/// Whether it is a plain value with no `bool` in it.
fn is_numeric(ty: &Type) -> bool {
    match ty.innermost() {
        Type::Record(record) => record.variants.is_empty() && record.fields.iter().all(|field| is_numeric(&field.ty)),
        other => other.scalar().is_some_and(|scalar| scalar != Scalar::Bool),
    }
}

/// Whether a value of it can be copied to another process.
fn is_sendable(ty: &Type) -> bool {
    match ty.innermost() {
        whole @ Type::Record(record) if !record.variants.is_empty() => whole.is_plain(),
        Type::Record(record) => record.fields.iter().all(|field| is_sendable(&field.ty)),
        other => matches!(other, Type::Scalar(_) | Type::Array(..) | Type::Str | Type::Region(_)),
    }
}

/// Checks what a native's signature cannot say, and answers it if it is a query.
fn native_call(body: &Body, expr: &Expr) -> Result<Option<Kind>> {
    let Kind::Native(native, callee, args) = &expr.kind else { return Ok(None) };
    let instance = body.instance(*callee);
    let (name, generics) = (instance.def.name().clone(), &instance.generics[..]);
    match (native, generics) {
        (Native::Query(Query::Zeroed), [ty]) if ty.is_plain() => {
            return Ok(Some(if ty.scalar().is_some() {
                Kind::Scalar(0)
            } else {
                Kind::Bytes(vec![0; ty.size()].into())
            }));
        }
        (Native::Text(TextOp::Parse), [ty]) if ty.scalar().is_none() => {
            return Err(CallError::NotParsed { ty: ty.to_string() }.into());
        }
        (Native::Query(query), _) => {
            return answer(*query, generics, args.first().map(|arg| &body[*arg].kind))
                .map(|bits| Some(Kind::Scalar(bits)));
        }
        (Native::Atomic(op), [ty]) if !ty.scalar().is_some_and(|ty| atomic_takes(*op, ty)) => {
            return Err(CallError::NotAtomic { name, ty: ty.to_string() }.into());
        }
        (Native::Cluster(ClusterOp::Reduce(_)), [ty])
            if !is_numeric(if ty.rank().is_some() { ty.element() } else { ty }) =>
        {
            return Err(CallError::NotNumeric { name, ty: ty.to_string() }.into());
        }
        (Native::Cluster(ClusterOp::Broadcast), [ty]) if !is_sendable(ty) => {
            return Err(CallError::NotSendable { name, ty: ty.to_string() }.into());
        }
        (Native::Bitcast | Native::Host(HostOp::Reinterpret), [to, from, ..]) => {
            if let Some(ty) = [to, from].into_iter().find(|ty| !ty.is_dense()) {
                return Err(CallError::NotDense { name, ty: ty.to_string() }.into());
            } else if *native == Native::Bitcast && to.size() != from.size() {
                return Err(CallError::SizesDiffer { from: from.clone(), to: to.clone() }.into());
            }
        }
        _ => {}
    }
    Ok(None)
}

fn fulfil(body: &Body, expr: &Expr, obligation: &Obligation) -> Result<Option<Kind>> {
    let ty = &expr.ty;
    let leaf = if ty.rank().is_some() { ty.element() } else { ty }.innermost();
    let does_not_fit = |is_literal| TypeError::DoesNotFit { ty: ty.to_string(), is_literal }.into();
    Err(match obligation {
        Obligation::Number { number, negative } => {
            match ty.scalar().and_then(|scalar| literal(scalar, number, *negative)) {
                Some(bits) => return Ok(Some(Kind::Scalar(bits))),
                None => does_not_fit(true),
            }
        }
        Obligation::Constant(constant) => return adapted(constant, ty).map(Some).ok_or_else(|| does_not_fit(false)),
        Obligation::Covered { rows, by_match } => return require_covered(body, ty, rows, *by_match).map(|()| None),
        Obligation::Native => return native_call(body, expr),
        Obligation::Negated if leaf.scalar().is_some_and(|scalar| scalar.is_int() && !scalar.is_signed()) => {
            TypeError::Unsigned { ty: leaf.to_string() }.into()
        }
        Obligation::Stored if matches!(ty, Type::Ref { .. } | Type::Function(_) | Type::View { .. }) => {
            TypeError::NotStorable { ty: ty.to_string() }.into()
        }
        Obligation::ParamDefault if !ty.is_plain() && *ty != Type::Str => {
            StatementError::BadParamType { ty: ty.to_string() }.into()
        }
        Obligation::Printed { .. } if matches!(ty, Type::Function(_)) => CallError::PrintedFunction.into(),
        Obligation::Printed { as_integer: true }
            if *ty == Type::Str || leaf.scalar().is_some_and(|scalar| !scalar.is_int()) =>
        {
            CallError::IntegerFormat { found: ty.to_string() }.into()
        }
        Obligation::Negated | Obligation::Stored | Obligation::ParamDefault | Obligation::Printed { .. } => {
            return Ok(None);
        }
    })
}

impl Checker<'_> {
    pub(super) fn defer(&mut self, id: ExprId, obligation: Obligation) {
        self.draft.obligations.push((id, obligation));
    }

    /// The type that `ty` has become, or `None` once the reason why it has not is reported.
    pub(super) fn resolved(&mut self, ty: &Ty, span: Span) -> Option<Type> {
        let error = match self.infer.resolve(ty) {
            Ok(Type::Array(element, _) | Type::View { element, .. } | Type::Region(element)) if !element.is_plain() => {
                TypeError::ElementNotPlain { ty: element.to_string() }
            }
            Ok(Type::List(element)) if matches!(*element, Type::View { .. } | Type::Ref { .. } | Type::Function(_)) => {
                TypeError::NotStorable { ty: element.to_string() }
            }
            Ok(ty) => return Some(ty),
            Err(Unresolved::Reported) => return None,
            Err(Unresolved::TooLarge) => TypeError::TooLarge { ty: self.infer.show(ty) },
            Err(Unresolved::NotNumber) => TypeError::TypeAsNumber,
            Err(Unresolved::Open) if !self.program.errors.is_empty() => return None,
            Err(Unresolved::Open) => TypeError::NotInferred { ty: self.infer.show(ty) },
        };
        self.report(error.at(span));
        None
    }

    fn callee(&mut self, call: PendingCall) -> Option<Callee> {
        let generics = call.generics.iter().map(|ty| self.resolved(ty, call.span)).collect::<Option<Vec<Type>>>()?;
        let origin = if call.span.in_library() { self.origin } else { call.span };
        let instance = self.program.cache.instance(&call.def, (generics, call.consts), origin, self.generic_depth + 1);
        // A length that stands in for an unknown one could give errors that no real one would.
        let is_unknown = call.generics.iter().any(|ty| self.infer.contains(ty, &Head::Unknown));
        let target = if is_unknown {
            CallTarget::Owned(instance.never_checked())
        } else if self.program.call_path.contains(&instance.serial) {
            CallTarget::Recursive(Arc::downgrade(&instance))
        } else {
            CallTarget::Owned(instance)
        };
        let (span, in_closure, param_depths) = (call.span, call.in_closure, call.param_depths);
        Some(Callee { target, is_caller: false, span, in_closure, param_depths })
    }

    /// The body, unless a part of it has an error.
    pub(super) fn finish(&mut self, name: Arc<str>, span: Span, header: Header, root: ExprId) -> Option<Body> {
        let draft = std::mem::take(&mut self.draft);
        #[cfg(feature = "cli")]
        self.take_notes(&draft);
        let callees: Vec<Option<Callee>> = draft.calls.into_iter().map(|call| self.callee(call)).collect();
        let unknown: Vec<bool> =
            draft.nodes.iter().map(|node| self.dependent && self.infer.contains(&node.ty, &Head::Unknown)).collect();
        let mut is_whole = true;
        let mut resolve = |checker: &mut Self, ty: &Ty, span: Span| {
            // One bad type is often that of many expressions, so only the first error is reported.
            let resolved = if checker.program.errors.len() > checker.earlier_errors {
                checker.infer.resolve(ty).ok()
            } else {
                checker.resolved(ty, span)
            };
            is_whole &= resolved.is_some();
            resolved
        };
        // A body with a bad type is thrown away. `()` stands in for that type so that obligations still give errors.
        let types: Vec<Option<Type>> = draft.nodes.iter().map(|node| resolve(self, &node.ty, node.span)).collect();
        let local = |local: super::DraftLocal| Local {
            ty: resolve(self, &local.ty, local.span).unwrap_or(Type::unit()),
            name: local.name,
            mutable: local.mutable,
            is_from_outside: local.is_from_outside,
        };
        let locals = draft.locals.into_iter().map(local).collect();
        let exprs = draft.nodes.into_iter().zip(&types).map(|(node, ty)| Expr {
            kind: node.kind,
            ty: ty.clone().unwrap_or(Type::unit()),
            span: node.span,
        });
        let (exprs, block_only) = (exprs.collect(), draft.block_only);
        let callees = callees.into_iter().collect::<Option<Vec<Callee>>>()?;
        let (serial, fast, points, dependent) = (next_serial(), false, None, false);
        let mut body =
            Body { serial, name, span, exprs, locals, callees, header, root, fast, points, dependent, block_only };
        for (id, obligation) in &draft.obligations {
            let index = id.0 as usize;
            if types[index].is_none() || unknown[index] {
                continue;
            }
            match fulfil(&body, &body[*id], obligation) {
                Ok(Some(kind)) => body.exprs[index].kind = kind,
                Ok(None) => {}
                Err(error) => self.report(error.at(body[*id].span)),
            }
        }
        if is_whole && !span.in_library() {
            let truncated = draft.obligations.iter().filter_map(|(id, obligation)| match obligation {
                Obligation::Constant(constant) => warnings::of_constant(&body[*id], constant),
                _ => None,
            });
            self.program.warnings.extend(truncated.chain(warnings::of_body(&body)));
        }
        is_whole.then_some(body)
    }
}
