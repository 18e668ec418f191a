//! Constant expressions, which are checked as small bodies of their own and run at once.

use super::finish::Deferred;
use super::{Checker, Draft};
use crate::check::ConstArg;
use crate::check::infer::{Class, Head, Ty};
use crate::check::modules::Def;
use crate::check::tree::{ExprId, Header, Kind};
use crate::diagnostic::{Diagnostic, ErrorKind, Span, with_stack};
use crate::syntax::ast::{self, ExprKind};
use crate::types::{Scalar, Type};
use std::sync::Arc;

#[derive(Clone)]
pub struct Constant {
    pub ty: Type,
    pub bytes: Arc<[u8]>,
    /// It has no type of its own, and adapts like a literal at each use.
    pub adaptive: bool,
}

impl Constant {
    pub fn adaptive(number: i64) -> Constant {
        Constant { ty: Type::I64, bytes: number.to_le_bytes().into(), adaptive: true }
    }

    fn integer(&self) -> Option<i128> {
        self.ty.scalar().filter(|scalar| scalar.is_int()).map(|scalar| scalar.to_int(scalar.read(&self.bytes)))
    }
}

/// What is known of something constant.
#[derive(Clone)]
pub(super) enum Constness {
    Value(Constant),
    Extents(Vec<usize>),
    /// It depends on a `const` parameter whose value comes later.
    Unknown,
    /// It has an error, already reported.
    Failed,
}

impl Constness {
    pub fn to_arg(&self) -> ConstArg {
        match self {
            Constness::Value(constant) => ConstArg::Plain(constant.bytes.clone()),
            Constness::Extents(extents) => ConstArg::Extents(extents.clone()),
            Constness::Unknown | Constness::Failed => ConstArg::Unknown,
        }
    }
}

impl Checker<'_> {
    /// Checks and runs a constant expression. The type is that of its value.
    pub(super) fn evaluate(&mut self, expr: &ast::Expr, expected: Option<&Ty>) -> (Ty, Constness) {
        let inner = Draft { level: self.draft.level + 1, ..Draft::default() };
        let outer = std::mem::replace(&mut self.draft, inner);
        let (first_var, errors) = (self.infer.count(), self.program.errors.len());
        let root = match expected {
            Some(expected) => self.expr_of(expr, expected),
            None => self.expr(expr),
        };
        let ty = self.ty(root);
        let adaptive = !self.infer.any(&ty, &|part| matches!(part.head(), Some(Head::Scalar(_) | Head::Struct(_))));
        self.infer.apply_defaults(first_var);
        let unknown = self.draft.reads_unknown;
        let body = self.finish("constant".into(), expr.span, Header::default(), root).map(Arc::new);
        self.draft = outer;
        let Some(body) = body.filter(|_| self.program.errors.len() == errors) else {
            return (Ty::error(), Constness::Failed);
        };
        if unknown {
            return (ty, Constness::Unknown);
        }
        self.program.check_reachable(body.callees.iter().map(|callee| callee.instance.clone()));
        let result = match &body[root].ty {
            _ if self.program.errors.len() > errors => return (Ty::error(), Constness::Failed),
            Type::Str => match &body[root].kind {
                Kind::Str(text) => Ok(text.as_bytes().to_vec()),
                _ => Err(Diagnostic::fault("a constant `str` is a literal")),
            },
            other if !other.is_plain() => {
                Err(Diagnostic::fault(format!("a constant must be plain, and `{other}` is not")))
            }
            _ => (self.program.evaluate)(&body),
        };
        match result {
            Ok(bytes) => {
                let ty = body[root].ty.clone();
                (
                    (&ty).into(),
                    Constness::Value(Constant { adaptive: adaptive && ty.is_plain(), ty, bytes: bytes.into() }),
                )
            }
            Err(error) => {
                self.report(error.with_kind(ErrorKind::Refused).at(expr.span).note("while computing a constant"));
                (Ty::error(), Constness::Failed)
            }
        }
    }

    pub fn plain_constant(&mut self, expr: &ast::Expr, ty: &Type) -> Option<Arc<[u8]>> {
        if let (_, Constness::Value(constant)) = self.evaluate(expr, Some(&ty.into())) {
            Some(constant.bytes)
        } else {
            None
        }
    }

    /// Like [`Self::evaluate`], for an expression that need not be constant and is checked elsewhere too.
    pub(super) fn try_evaluate(&mut self, expr: &ast::Expr, expected: &Ty) -> Constness {
        let errors = self.program.errors.len();
        let (_, value) = self.evaluate(expr, Some(expected));
        // Errors elsewhere belong to the items that it uses, which are not checked again.
        let within =
            |span: Span| span.file == expr.span.file && expr.span.start <= span.start && span.end <= expr.span.end;
        let is_own = |error: &mut Diagnostic| {
            error.span.is_none_or(within) || error.notes.iter().any(|note| note.contains("constant"))
        };
        self.program.errors.extract_if(errors.., is_own).for_each(drop);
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
                Constness::Value(constant) => constant.integer(),
                Constness::Unknown => {
                    self.dependent = true;
                    return Ty::of(Head::Unknown, []);
                }
                _ => return Ty::error(),
            },
        };
        match number.map(|number| (number, i64::try_from(number))) {
            Some((_, Ok(number @ 0..))) => return Ty::of(Head::Number(number), []),
            Some((number, _)) => self.refuse(expr.span, format!("{number} is not a valid length")),
            None => self.refuse(expr.span, "expected an integer constant"),
        }
        Ty::error()
    }

    pub(super) fn const_item(&mut self, def: &Arc<Def>, used_at: Span) -> Option<Constant> {
        if let Some(known) = self.program.constants.get(&def.serial) {
            return known.clone();
        }
        let ast::ItemKind::Const(ty, value) = &def.item.kind else { return None };
        if !self.program.in_progress.insert(def.serial) {
            self.refuse(used_at, format!("the constant `{}` depends on itself", def.name()));
            return None;
        }
        let mut checker = Checker::new(self.program, def.module, def.item.name.span, 0);
        checker.nesting = self.nesting;
        let constant = match with_stack(|| checker.const_definition(ty.as_ref(), value)).1 {
            Constness::Value(constant) => Some(constant),
            _ => None,
        };
        self.program.in_progress.remove(&def.serial);
        self.program.constants.insert(def.serial, constant.clone());
        constant
    }

    pub(super) fn const_definition(&mut self, ty: Option<&ast::TypeExpr>, value: &ast::Expr) -> (Ty, Constness) {
        let expected = ty.map(|ty| self.value_type(ty));
        self.evaluate(value, expected.as_ref())
    }

    fn adaptive_type(&mut self, ty: &Type) -> Ty {
        match ty {
            Type::Scalar(Scalar::F64) => self.infer.fresh(Class::Float),
            Type::Scalar(_) => self.infer.fresh(Class::Number),
            Type::Fixed(element, len) => Ty::of(Head::Fixed, [self.adaptive_type(element), Ty::number(*len)]),
            _ => Ty::Of(Head::Tuple, ty.fields().iter().map(|field| self.adaptive_type(&field.ty)).collect()),
        }
    }

    pub(super) fn constant(&mut self, constant: &Constant, span: Span) -> ExprId {
        if constant.ty == Type::Str {
            return self.add(Kind::Str(String::from_utf8_lossy(&constant.bytes).into()), Ty::str(), span);
        }
        let ty = if constant.adaptive { self.adaptive_type(&constant.ty) } else { (&constant.ty).into() };
        let id = self.add(Kind::Scalar(0), ty, span);
        self.defer(id, Deferred::Constant(constant.clone()));
        id
    }

    /// A `const` of a body, or a `const` parameter inside a constant expression.
    pub(super) fn const_value(&mut self, ty: &Ty, value: &Constness, span: Span) -> ExprId {
        let ty = self.infer.shallow(ty);
        match value {
            Constness::Value(constant) => self.constant(constant, span),
            Constness::Failed => self.poison(span),
            // Only a view's extents are constant, so it stands as a view of nothing.
            Constness::Extents(extents) => {
                let fixed = extents
                    .iter()
                    .rev()
                    .fold(Ty::unit(), |element, len| Ty::of(Head::Fixed, [element, Ty::number(*len)]));
                let nothing = self.add(Kind::Bytes(Arc::default()), fixed, span);
                self.view_of(nothing, extents.len(), false)
            }
            Constness::Unknown => {
                self.draft.reads_unknown = true;
                self.dependent = true;
                let ty = if let Some(Head::Ref { .. }) = ty.head() { ty.parts()[0].clone() } else { ty };
                self.add(Kind::Scalar(0), ty, span)
            }
        }
    }

    /// Whether `expr` is built from constants and generic arguments alone, and if so whether it has any of the latter.
    fn generic_dependence(&self, expr: &ast::Expr) -> Option<bool> {
        let all = |parts: &[&ast::Expr]| {
            parts.iter().try_fold(false, |any, part| Some(any | with_stack(|| self.generic_dependence(part))?))
        };
        let names_generic = |path: &ast::Path| {
            !path.generics.is_empty() || self.scopes.generic(&path.prefix.as_ref().unwrap_or(&path.name).text).is_some()
        };
        match &expr.kind {
            ExprKind::Number(..) | ExprKind::Bool(_) | ExprKind::Str(_) => Some(false),
            ExprKind::Path(path) => match path.as_bare().and_then(|name| self.scopes.get(&name.text)) {
                Some(super::names::Binding::Local { .. } | super::names::Binding::ConstParam { .. }) => None,
                Some(super::names::Binding::Const(..)) => Some(true),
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
        match self.try_evaluate(test, &Ty::bool()) {
            Constness::Value(constant) => Some(constant.bytes[0] != 0),
            _ => None,
        }
    }
}
