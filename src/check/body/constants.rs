//! Constant expressions, which are checked as small bodies of their own and run at once.

use super::finish::Obligation;
use super::names::Binding;
use super::{Checker, Draft};
use crate::check::errors::ConstantError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::modules::Def;
use crate::check::tree::{ExprId, Header, Kind};
use crate::check::{ConstArg, warnings};
use crate::diagnostic::{Result, Span, bug, with_stack};
use crate::syntax::ast::{self, ExprKind};
use crate::types::{Scalar, Type};
use std::sync::Arc;

#[derive(Clone)]
pub struct Constant {
    pub ty: Type,
    pub bytes: Arc<[u8]>,
    /// It has no type of its own, and takes one at each use, as a literal does.
    pub untyped: bool,
    /// Where an integer division has dropped a remainder on the way to it.
    pub truncation: Option<Span>,
}

impl Constant {
    pub fn untyped(number: i64) -> Constant {
        Constant { ty: Type::I64, bytes: number.to_le_bytes().into(), untyped: true, truncation: None }
    }

    fn integer(&self) -> Option<i128> {
        self.ty.scalar().filter(|scalar| scalar.is_int()).map(|scalar| scalar.to_int(scalar.read(&self.bytes)))
    }
}

/// The value of a constant expression or a `const` parameter, as far as it is known.
#[derive(Clone)]
pub(super) enum ConstValue {
    Value(Constant),
    Extents(Vec<usize>),
    /// It depends on a `const` parameter whose value comes later.
    Unknown,
    /// It has an error, already reported.
    Failed,
}

impl ConstValue {
    fn known(self) -> Option<Constant> {
        if let ConstValue::Value(constant) = self { Some(constant) } else { None }
    }

    pub fn to_arg(&self) -> ConstArg {
        match self {
            ConstValue::Value(constant) => ConstArg::Plain(constant.bytes.clone()),
            ConstValue::Extents(extents) => ConstArg::Extents(extents.clone()),
            ConstValue::Unknown | ConstValue::Failed => ConstArg::Unknown,
        }
    }
}

impl Checker<'_> {
    /// Checks and runs a constant expression. The type is that of its value.
    pub(super) fn evaluate(&mut self, expr: &ast::Expr, expected: Option<&Ty>) -> (Ty, ConstValue) {
        self.compute(expr, expected).unwrap_or_else(|error| {
            self.report(error.into_refusal().at(expr.span).with(ConstantError::Computing));
            (Ty::error(), ConstValue::Failed)
        })
    }

    /// Errors from checking are reported, and only one from running is returned.
    fn compute(&mut self, expr: &ast::Expr, expected: Option<&Ty>) -> Result<(Ty, ConstValue)> {
        let inner = Draft { level: self.draft.level + 1, ..Draft::default() };
        let outer = std::mem::replace(&mut self.draft, inner);
        let (first_var, errors) = (self.infer.count(), self.program.errors.len());
        let root = match expected {
            Some(expected) => self.expr_of(expr, expected),
            None => self.expr(expr),
        };
        let ty = self.ty(root);
        let untyped = !self.infer.any(&ty, &|part| matches!(part.head(), Some(Head::Scalar(_) | Head::Struct(_))));
        self.infer.apply_defaults(first_var);
        let (unknown, inherited) = (self.draft.reads_unknown, self.draft.truncation);
        let body = self.finish("constant".into(), expr.span, Header::default(), root).map(Arc::new);
        self.draft = outer;
        let Some(body) = body.filter(|_| self.program.errors.len() == errors) else {
            return Ok((Ty::error(), ConstValue::Failed));
        };
        if unknown {
            return Ok((ty, ConstValue::Unknown));
        }
        self.program.check_reachable(body.all_callees().collect());
        let ty = body[root].ty.clone();
        let bytes = match &body[root].kind {
            _ if self.program.errors.len() > errors => return Ok((Ty::error(), ConstValue::Failed)),
            Kind::Str(text) => text.as_bytes().into(),
            _ if ty == Type::Str => return Err(ConstantError::ComputedText.into()),
            _ if !ty.is_plain() => return Err(ConstantError::NotPlain { ty: ty.to_string() }.into()),
            _ => (self.program.evaluate)(&body)?.into(),
        };
        let untyped = untyped && ty.is_plain();
        let truncation = if untyped { inherited.or_else(|| warnings::truncation(&body)) } else { None };
        Ok(((&ty).into(), ConstValue::Value(Constant { untyped, truncation, ty, bytes })))
    }

    pub fn plain_constant(&mut self, expr: &ast::Expr, ty: &Type) -> Option<Arc<[u8]>> {
        self.evaluate(expr, Some(&ty.into())).1.known().map(|constant| constant.bytes)
    }

    /// Like [`Self::evaluate`], for an expression that need not be constant and is checked elsewhere too.
    pub(super) fn try_evaluate(&mut self, expr: &ast::Expr, expected: &Ty) -> ConstValue {
        let errors = self.program.errors.len();
        let value = self.compute(expr, Some(expected)).map_or(ConstValue::Failed, |(_, value)| value);
        self.retract_errors(errors, &[expr.span]);
        value
    }

    /// A length or a generic number, as a type.
    pub(super) fn length(&mut self, expr: &ast::Expr) -> Ty {
        if let Some(generic) = expr.bare_name().and_then(|name| self.scopes.generic(&name.text))
            && matches!(self.infer.shallow(&generic).head(), None | Some(Head::Number(_)))
        {
            return generic;
        }
        let number = match &expr.kind {
            ExprKind::Number(ast::Number::Int(number), None) => Some(i128::from(*number)),
            _ => match self.evaluate(expr, None).1 {
                ConstValue::Value(constant) => constant.integer(),
                ConstValue::Unknown => {
                    self.dependent = true;
                    return Ty::of(Head::Unknown, []);
                }
                ConstValue::Extents(_) | ConstValue::Failed => return Ty::error(),
            },
        };
        match number.map(|number| (number, i64::try_from(number))) {
            Some((_, Ok(number @ 0..))) => return Ty::of(Head::Number(number), []),
            Some((number, _)) => self.report(ConstantError::BadLength { number }.at(expr.span)),
            None => self.report(ConstantError::NotInteger.at(expr.span)),
        }
        Ty::error()
    }

    pub(super) fn const_item(&mut self, def: &Arc<Def>, used_at: Span) -> Option<Constant> {
        if let Some(known) = self.program.cache.results(def).and_then(|results| results.constant.clone()) {
            return known;
        }
        let ast::ItemKind::Const(ty, value) = &def.item.kind else { bug!("`{}` is no constant", def.name()) };
        let constant = self.unless_cyclic(def, used_at, |outer| {
            let mut checker = Checker::for_item(outer.program, def, def.item.name.span, 0);
            checker.nesting = outer.nesting;
            checker.bind_generics(def, &[]);
            checker.const_definition(ty.as_ref(), value).1.known()
        })?;
        self.program.cache.results_mut(def).constant = Some(constant.clone());
        constant
    }

    /// Computes the constant `def`, unless that is already under way.
    pub(super) fn unless_cyclic<T>(
        &mut self,
        def: &Def,
        used_at: Span,
        compute: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        if !self.program.in_progress.insert(def.serial) {
            self.report(ConstantError::Cyclic { name: def.name().clone() }.at(used_at));
            return None;
        }
        let computed = with_stack(|| compute(self));
        self.program.in_progress.remove(&def.serial);
        Some(computed)
    }

    pub(super) fn const_definition(&mut self, ty: Option<&ast::TypeExpr>, value: &ast::Expr) -> (Ty, ConstValue) {
        let expected = ty.map(|ty| self.value_type(ty));
        self.evaluate(value, expected.as_ref())
    }

    fn open_type(&mut self, ty: &Type) -> Ty {
        match ty {
            Type::Scalar(Scalar::F64) => self.infer.fresh(Class::Float),
            Type::Scalar(_) => self.infer.fresh(Class::Number),
            Type::Fixed(element, len) => Ty::fixed(self.open_type(element), Ty::number(*len)),
            Type::Record(tuple) => {
                Ty::Of(Head::Tuple, tuple.fields.iter().map(|field| self.open_type(&field.ty)).collect())
            }
            _ => bug!("an untyped constant is a `{ty}`, which is not plain"),
        }
    }

    pub(super) fn constant(&mut self, constant: &Constant, span: Span) -> ExprId {
        if constant.ty == Type::Str {
            return self.add(Kind::Str(Arc::new(String::from_utf8_lossy(&constant.bytes).into())), Ty::str(), span);
        }
        let ty = if constant.untyped { self.open_type(&constant.ty) } else { (&constant.ty).into() };
        let id = self.add(Kind::Scalar(0), ty, span);
        self.draft.truncation = self.draft.truncation.or(constant.truncation);
        self.defer(id, Obligation::Constant(constant.clone()));
        id
    }

    /// A `const` of a body, or a `const` parameter inside a constant expression.
    pub(super) fn const_value(&mut self, ty: &Ty, value: &ConstValue, span: Span) -> ExprId {
        match value {
            ConstValue::Value(constant) => self.constant(constant, span),
            ConstValue::Failed => self.poison(span),
            // Only the extents of a view are constant, so a view of `()` with those extents stands in for it.
            ConstValue::Extents(extents) => {
                let fixed = extents.iter().rfold(Ty::unit(), |element, len| Ty::fixed(element, Ty::number(*len)));
                let nothing = self.add(Kind::Bytes(Arc::default()), fixed, span);
                self.view_of(nothing, extents.len(), false)
            }
            ConstValue::Unknown => {
                self.draft.reads_unknown = true;
                self.dependent = true;
                self.add(Kind::Scalar(0), self.infer.behind_borrow(ty), span)
            }
        }
    }

    /// Whether `expr` is built from constants and generic arguments alone, and if so whether it has any of the latter.
    fn generic_dependence(&self, expr: &ast::Expr) -> Option<bool> {
        let all = |parts: &[&ast::Expr]| {
            parts.iter().try_fold(false, |any, part| Some(any | with_stack(|| self.generic_dependence(part))?))
        };
        let names_generic =
            |path: &ast::Path| !path.generics.is_empty() || self.scopes.generic(&path.first().text).is_some();
        match &expr.kind {
            ExprKind::Number(..) | ExprKind::Bool(_) | ExprKind::Str(_) => Some(false),
            ExprKind::Path(path) => match path.as_bare().and_then(|name| self.scopes.get(&name.text)) {
                Some(Binding::Local { .. } | Binding::ConstParam { .. }) => None,
                Some(Binding::Const(..)) => Some(true),
                _ => Some(names_generic(path)),
            },
            ExprKind::Neg(operand) | ExprKind::Not(operand) | ExprKind::Cast(operand, _) => all(&[operand]),
            ExprKind::Binary(_, a, b) | ExprKind::Compare(_, a, b) | ExprKind::And(a, b) | ExprKind::Or(a, b) => {
                all(&[a, b])
            }
            ExprKind::Call { callee, args, .. } => {
                Some(all(&args.iter().collect::<Vec<_>>())? || names_generic(callee))
            }
            _ => None,
        }
    }

    /// The value of a condition that depends only on generic arguments.
    pub(super) fn static_condition(&mut self, test: &ast::Expr) -> Option<bool> {
        if self.generic_depth == 0 || !self.generic_dependence(test)? {
            return None;
        }
        self.try_evaluate(test, &Ty::bool()).known().map(|constant| constant.bytes[0] != 0)
    }
}
