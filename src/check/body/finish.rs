//! Turns a draft into a body: settles its types, and makes the checks that had to wait for them.

use super::{Checker, Constant};
use crate::check::infer::{Head, Ty, Unsettled};
use crate::check::modules::Def;
use crate::check::native::{ClusterOp, HostOp, Native, Query};
use crate::check::tree::{Body, Callee, Expr, ExprId, Header, Kind, Local};
use crate::check::{ConstArg, next_serial};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::Number;
use crate::types::arithmetic::{Atomic, Binary, Unary, unary};
use crate::types::{MAX_VALUE_BYTES, Scalar, Type, cast};
use std::sync::Arc;

pub(super) struct PendingCall {
    pub def: Arc<Def>,
    pub generics: Vec<Ty>,
    pub consts: Vec<ConstArg>,
    pub span: Span,
    pub in_closure: bool,
}

/// What is left to do for an expression once its type is known.
pub(super) enum Deferred {
    Number {
        number: Number,
        negative: bool,
    },
    Constant(Constant),
    Negated,
    /// It is stored or returned.
    Stored,
    /// It is the default of a `param`.
    Settable,
    Shown {
        as_integer: bool,
    },
    Native,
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
    for ((to, at), (from, source)) in ty.scalars().into_iter().zip(constant.ty.scalars()) {
        to.write(fitted(to, from, from.read(&constant.bytes[source..]))?, &mut bytes[at..]);
    }
    Some(Kind::Bytes(bytes.into()))
}

fn answer(query: Query, ty: &Type, field: Option<&Kind>) -> Result<u64, String> {
    let scalar = ty.scalar();
    Ok(match query {
        Query::IsFloat => scalar.is_some_and(Scalar::is_float).into(),
        Query::IsInteger => scalar.is_some_and(Scalar::is_int).into(),
        Query::IsSigned => scalar.is_some_and(|scalar| scalar.is_signed() || scalar.is_float()).into(),
        _ if !ty.is_plain() => return Err(format!("`{ty}` is not plain, so it has no layout")),
        Query::SizeOf => ty.size() as u64,
        Query::AlignOf => ty.align() as u64,
        Query::OffsetOf => {
            let Some(Kind::Str(name)) = field else {
                return Err("`offset_of` takes the field's name as a literal".into());
            };
            ty.fields().iter().find(|field| field.name == *name).ok_or(format!("`{ty}` has no field `{name}`"))?.offset
                as u64
        }
    })
}

fn atomic_takes(op: Atomic, ty: Scalar) -> bool {
    match op {
        _ if ty.is_int() => true,
        _ if ty.is_half() => false,
        Atomic::Update(Binary::And | Binary::Or | Binary::Xor) | Atomic::CompareSwap => ty == Scalar::Bool,
        Atomic::Update(_) => ty.is_float(),
        Atomic::Swap | Atomic::Load | Atomic::Store => true,
    }
}

/// Whether it is a plain value with no `bool` in it.
fn is_numeric(ty: &Type) -> bool {
    match ty.innermost() {
        Type::Record(record) => record.fields.iter().all(|field| is_numeric(&field.ty)),
        other => other.scalar().is_some_and(|scalar| scalar != Scalar::Bool),
    }
}

/// Whether it means something in another process.
fn can_travel(ty: &Type) -> bool {
    match ty.innermost() {
        Type::Record(record) => record.fields.iter().all(|field| can_travel(&field.ty)),
        other => matches!(other, Type::Scalar(_) | Type::Array(..) | Type::Str | Type::Region(_)),
    }
}

/// Checks what a native's signature cannot say, and answers it if it is a query.
fn native_call(body: &Body, expr: &Expr) -> Result<Option<Kind>, String> {
    let Kind::Native(native, callee, args) = &expr.kind else { return Ok(None) };
    let instance = body.callee(*callee);
    let (name, generics) = (instance.def.name(), &instance.generics[..]);
    match (native, generics) {
        (Native::Query(query), [ty]) => {
            return answer(*query, ty, args.first().map(|arg| &body[*arg].kind)).map(|bits| Some(Kind::Scalar(bits)));
        }
        (Native::Atomic(op), [ty]) if !ty.scalar().is_some_and(|ty| atomic_takes(*op, ty)) => {
            return Err(format!("`{name}` does not take `{ty}`"));
        }
        (Native::Cluster(ClusterOp::Reduce(_)), [ty])
            if !is_numeric(if ty.rank().is_some() { ty.element() } else { ty }) =>
        {
            return Err(format!("`{name}` takes numbers, and plain values and arrays made of them, not `{ty}`"));
        }
        (Native::Cluster(ClusterOp::Broadcast), [ty]) if !can_travel(ty) => {
            return Err(format!("`{name}` cannot send `{ty}` to another PE"));
        }
        (Native::Bitcast | Native::Host(HostOp::Reinterpret), [to, from, ..]) => {
            if let Some(ty) = [to, from].into_iter().find(|ty| !ty.is_dense()) {
                return Err(format!("`{name}` takes plain types with no `bool` and no padding, and `{ty}` is not one"));
            } else if *native == Native::Bitcast && to.size() != from.size() {
                return Err(format!("`{from}` has {} bytes, and `{to}` has {}", from.size(), to.size()));
            }
        }
        _ => {}
    }
    Ok(None)
}

fn deferred_check(body: &Body, expr: &Expr, deferred: &Deferred) -> Result<Option<Kind>, String> {
    let ty = &expr.ty;
    let leaf = if ty.rank().is_some() { ty.element() } else { ty }.innermost();
    match deferred {
        Deferred::Number { number, negative } => {
            let bits = ty.scalar().and_then(|scalar| literal(scalar, number, *negative));
            bits.map(|bits| Some(Kind::Scalar(bits))).ok_or(format!("this number does not fit `{ty}`"))
        }
        Deferred::Constant(constant) => {
            adapted(constant, ty).map(Some).ok_or(format!("this constant does not fit `{ty}`"))
        }
        Deferred::Negated if leaf.scalar().is_some_and(|scalar| scalar.is_int() && !scalar.is_signed()) => {
            Err(format!("`-` does not apply to `{leaf}`, which has no sign"))
        }
        Deferred::Stored if matches!(ty, Type::Ref { .. } | Type::Function(_) | Type::View { .. }) => {
            Err(format!("`{ty}` is for parameters and locals: it cannot be stored or returned"))
        }
        Deferred::Settable if !ty.is_plain() && *ty != Type::Str => {
            Err(format!("a `param` is a plain value or a `str`, not `{ty}`"))
        }
        Deferred::Shown { .. } if matches!(ty, Type::Function(_)) => Err("a function cannot be printed".into()),
        Deferred::Shown { as_integer: true }
            if *ty == Type::Str || leaf.scalar().is_some_and(|scalar| !scalar.is_int()) =>
        {
            Err(format!("this format is for integers, not `{ty}`"))
        }
        Deferred::Native => native_call(body, expr),
        _ => Ok(None),
    }
}

impl Checker<'_> {
    pub(super) fn defer(&mut self, id: ExprId, deferred: Deferred) {
        self.draft.deferred.push((id, deferred));
    }

    /// The type that `ty` has become, or `None` once the reason why it has not is reported.
    pub(super) fn settled(&mut self, ty: &Ty, span: Span) -> Option<Type> {
        let problem = match self.infer.settle(ty) {
            Ok(Type::Array(element, _) | Type::View { element, .. } | Type::Region(element)) if !element.is_plain() => {
                Diagnostic::refusal(span, format!("the elements of an array are plain, and `{element}` is not"))
            }
            Ok(ty) => return Some(ty),
            Err(Unsettled::Reported) => return None,
            Err(Unsettled::TooLarge) => {
                let message = format!(
                    "`{}` is larger than a value may be, which is {MAX_VALUE_BYTES} bytes",
                    self.infer.show(ty)
                );
                Diagnostic::refusal(span, message).help("keep large data in an `Array`")
            }
            Err(Unsettled::Open) if !self.program.errors.is_empty() => return None,
            Err(Unsettled::Open) => {
                Diagnostic::refusal(span, format!("cannot infer the type `{}` here", self.infer.show(ty)))
                    .help("name it, as in `zeros::<f32>(n)` or `let x: f32 = …`")
            }
        };
        self.report(problem);
        None
    }

    fn callee(&mut self, call: PendingCall) -> Option<Callee> {
        let generics = call.generics.iter().map(|ty| self.settled(ty, call.span)).collect::<Option<Vec<Type>>>()?;
        let origin = if call.span.in_library() { self.origin } else { call.span };
        let instance = self.program.instance(&call.def, generics, call.consts, origin, self.generic_depth + 1);
        // A length that stands in for an unknown one could give errors that no real one would.
        if call.generics.iter().any(|ty| self.infer.any(ty, &|part| part.is(&Head::Unknown))) {
            return Some(Callee { instance: instance.never_checked(), span: call.span, in_closure: call.in_closure });
        }
        Some(Callee { instance, span: call.span, in_closure: call.in_closure })
    }

    /// The body, unless a part of it has an error.
    pub(super) fn finish(&mut self, name: Arc<str>, span: Span, header: Header, root: ExprId) -> Option<Body> {
        let draft = std::mem::take(&mut self.draft);
        let errors = self.program.errors.len();
        let callees: Vec<Option<Callee>> = draft.calls.into_iter().map(|call| self.callee(call)).collect();
        let unknown: Vec<bool> = draft
            .nodes
            .iter()
            .map(|node| self.dependent && self.infer.any(&node.ty, &|part| part.is(&Head::Unknown)))
            .collect();
        let mut is_whole = true;
        let mut settle = |checker: &mut Self, ty: &Ty, span: Span| {
            let settled = if checker.program.errors.len() > errors {
                checker.infer.settle(ty).ok()
            } else {
                checker.settled(ty, span)
            };
            is_whole &= settled.is_some();
            settled
        };
        let types: Vec<Option<Type>> = draft.nodes.iter().map(|node| settle(self, &node.ty, node.span)).collect();
        let local = |local: super::DraftLocal| Local {
            ty: settle(self, &local.ty, local.span).unwrap_or(Type::unit()),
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
        let mut body = Body {
            serial: next_serial(),
            name,
            span,
            exprs,
            locals,
            callees,
            header,
            root,
            fast: false,
            dependent: false,
            block_only,
        };
        for (id, deferred) in &draft.deferred {
            let at = id.0 as usize;
            match deferred_check(&body, &body[*id], deferred) {
                _ if types[at].is_none() || unknown[at] => {}
                Ok(Some(kind)) => body.exprs[at].kind = kind,
                Ok(None) => {}
                Err(message) => self.refuse(body[*id].span, message),
            }
        }
        is_whole.then_some(body)
    }
}
