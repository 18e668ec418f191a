//! Whole functions, kernels and scripts.

use super::Checker;
use super::constants::{Constant, Constness};
use super::names::Binding;
use super::signature::{Passing, Signature, bound_class, listed_extents};
use crate::check::infer::{Head, Ty};
use crate::check::modules::Def;
use crate::check::tree::{Body, Extent, ExtentRule, Header, Kind, LocalId, Param, Pattern, Range, Space};
use crate::check::{ConstArg, Global, Instance, Script};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, ExprKind};
use crate::types::{MAX_RANK, Type};
use std::sync::Arc;

const MAX_BLOCK_AXES: usize = 3;
const MAX_THREADS: i64 = 1024;

impl<'p> Checker<'p> {
    fn refuse_repeats<'n>(&mut self, what: &str, names: impl Iterator<Item = &'n ast::Name>) {
        let mut seen = rustc_hash::FxHashSet::default();
        for name in names.filter(|name| &*name.text != "_" && !seen.insert(&name.text)) {
            self.refuse(name.span, format!("the {what} `{}` is declared twice", name.text));
        }
    }

    pub(super) fn refuse_attributes(&mut self, attributes: &[ast::Name], known: &[&str]) {
        for attribute in attributes.iter().filter(|attribute| !known.contains(&&*attribute.text)) {
            let error = Diagnostic::refusal(attribute.span, format!("`#[{}]` means nothing here", attribute.text));
            self.report(error.suggest(&attribute.text, known));
        }
    }

    /// Checks what holds of an item whatever its generic arguments are.
    pub fn item(&mut self, def: &Arc<Def>) {
        let item = &def.item;
        self.refuse_attributes(&item.attributes, if def.is_kernel() { &["fast"] } else { &["fast", "elementwise"] });
        self.refuse_repeats("generic", item.generics.iter().map(|generic| &generic.name));
        for bound in
            item.generics.iter().filter(|generic| bound_class(generic).is_none()).flat_map(|generic| &generic.bound)
        {
            self.refuse(bound.span, "a bound is `Number`, `Integer` or `Float`");
        }
        let generics = self.generic_args(def, &[]);
        match &item.kind {
            ast::ItemKind::Function(function) => {
                self.refuse_repeats("parameter", function.params.iter().map(|param| &param.name));
                if function.body.is_none() {
                    self.refuse(item.name.span, format!("the function `{}` has no body", def.name()));
                }
                self.program.first_param(def);
            }
            ast::ItemKind::Const(..) => drop(self.const_item(def, item.name.span)),
            ast::ItemKind::Struct(fields) => {
                self.refuse_repeats("field", fields.iter().map(|(name, _)| name));
                self.defined_type(def, &generics, item.name.span);
            }
            _ => drop(self.defined_type(def, &generics, item.name.span)),
        }
    }

    pub fn function(mut self, instance: &Instance) -> Option<Body> {
        let def = &instance.def;
        for (generic, ty) in def.item.generics.iter().zip(&instance.generics) {
            self.scopes.bind(&generic.name.text, Binding::Generic(ty.into()));
        }
        let (header, body, result) = match &def.item.kind {
            ast::ItemKind::Test(body) => (Header::default(), body, Ty::unit()),
            ast::ItemKind::Function(function) => {
                let signature =
                    self.signature(def, function, |checker, number, ty| checker.given(instance.consts.get(number), ty));
                (self.header(function, &signature), function.body.as_ref()?, signature.result)
            }
            _ => return None,
        };
        self.draft.result = Some(result.clone());
        let root = self.expr_of(body, &result);
        self.infer.apply_defaults(0);
        let returns = def.function().is_some() && !def.is_kernel();
        let header = Header { result: self.infer.settle(&result).ok().filter(|_| returns), ..header };
        let body = self.finish(def.name().clone(), def.item.name.span, header, root)?;
        Some(Body { fast: def.has_attribute("fast"), dependent: self.dependent, ..body })
    }

    pub(super) fn given(&self, arg: Option<&ConstArg>, ty: &Ty) -> Constness {
        match (arg, self.infer.settle(ty)) {
            (Some(ConstArg::Extents(extents)), _) => Constness::Extents(extents.clone()),
            (Some(ConstArg::Plain(bytes)), Ok(ty)) => {
                let ty = if let Type::Ref { target, .. } = &ty { (**target).clone() } else { ty };
                if ty.size() == bytes.len() || !ty.is_plain() && ty.size() < bytes.len() {
                    Constness::Value(Constant { ty, bytes: bytes.clone(), adaptive: false })
                } else {
                    Constness::Unknown
                }
            }
            _ => Constness::Unknown,
        }
    }

    /// Declares a parameter or an extent, which stays constant if the signature made it so.
    fn declare_in_header(&mut self, name: &ast::Name, ty: Ty, mutable: bool) -> LocalId {
        let Some(Binding::ConstParam { id: None, value, .. }) = self.scopes.get(&name.text).cloned() else {
            return self.declare(name, ty, mutable);
        };
        let id = self.new_local(name, ty.clone(), false);
        self.scopes.bind(&name.text, Binding::ConstParam { id: Some(id), ty, value });
        id
    }

    fn header(&mut self, function: &ast::Function, signature: &Signature) -> Header {
        let mut header = Header::default();
        for (param, (ty, passing)) in function.params.iter().zip(&signature.params) {
            if let Some(space) = &function.space {
                self.kernel_param(param, ty, *passing == Passing::Shared && space.threads.is_none());
            }
            let local = self.declare_in_header(&param.name, ty.clone(), param.mutable);
            let (is_shared, any_rank) = (*passing == Passing::Shared, *passing == Passing::AnyRank);
            header.params.push(Param { local, is_const: param.is_const, is_shared, any_rank });
        }
        let mut order: Vec<(usize, &ast::Param)> = function.params.iter().enumerate().collect();
        order.sort_by_key(|(_, param)| !param.is_const);
        let mut agreeing = Vec::new();
        for (at, param) in order {
            for (axis, extent) in listed_extents(param).iter().enumerate() {
                let name = extent.bare_name();
                let is_const_extent = matches!(
                    name.and_then(|name| self.scopes.get(&name.text)),
                    Some(Binding::ConstParam { id: None, .. })
                );
                match name {
                    Some(name) if &*name.text == "_" => {}
                    Some(name) if is_const_extent || self.binds_extent(function, extent).is_some() => {
                        let rule = ExtentRule::Binds(self.declare_in_header(name, Ty::i64(), false));
                        header.extents.push(Extent { param: at, axis, rule });
                    }
                    _ => agreeing.push((at, axis, extent)),
                }
            }
        }
        for (param, axis, extent) in agreeing {
            header.extents.push(Extent { param, axis, rule: ExtentRule::Equals(self.expr_of(extent, &Ty::i64())) });
        }
        header.space = function.space.as_ref().map(|space| self.space(space));
        header
    }

    fn kernel_param(&mut self, param: &ast::Param, ty: &Ty, shared_in_flat: bool) {
        let shown = self.infer.show(ty);
        let is_host_only = |part: &Ty| matches!(part.head(), Some(Head::Opaque(_) | Head::Region));
        let problem = match self.infer.shallow(ty).head() {
            _ if shared_in_flat => "only a block kernel has shared memory".into(),
            _ if self.infer.any(ty, &is_host_only) => format!("a kernel cannot take `{shown}`, which is for host code"),
            Some(Head::Array) => format!("a kernel takes a view, such as `&[T; n]` or `&mut [T; n]`, not `{shown}`"),
            Some(Head::Ref { .. } | Head::Function) => return,
            _ if self.infer.any(ty, &|part| part.is(&Head::Array)) => {
                format!("a kernel borrows a bundle: write `&{shown}`")
            }
            _ => return,
        };
        self.refuse(param.ty.span, problem);
    }

    fn axis<'c>(&mut self, clause: &'c ast::Clause) -> Option<(&'c ast::Name, &'c ast::Range)> {
        match (&clause.pattern, &clause.source) {
            (ast::Pattern::Name { name, mutable: false }, ast::Subscript::Range(range)) => return Some((name, range)),
            (ast::Pattern::Name { name: ast::Name { span, .. }, .. } | ast::Pattern::Tuple(_, span), _) => {
                self.refuse(*span, "a kernel's index is a plain name, and runs over a range such as `0..n`");
            }
        }
        None
    }

    fn space(&mut self, space: &ast::Space) -> Space {
        let axes: Vec<_> = space.axes.iter().filter_map(|clause| self.axis(clause)).collect();
        let threads: Vec<_> = space.threads.iter().flatten().filter_map(|clause| self.axis(clause)).collect();
        let most = if space.threads.is_some() { MAX_BLOCK_AXES } else { MAX_RANK };
        if let Some((name, _)) = axes.get(most).or(threads.get(most)) {
            self.refuse(name.span, format!("at most {most} ranges may stand here"));
        }
        self.refuse_repeats("index", axes.iter().chain(&threads).map(|(name, _)| *name));
        let ranges: Vec<Range> = axes
            .iter()
            .map(|(_, range)| self.range(range, |checker, bound| checker.expr_of(bound, &Ty::i64())))
            .collect();
        let counts: Vec<i64> = threads.iter().map(|(_, range)| self.thread_count(range)).collect();
        let total = counts.iter().fold(1i64, |total, count| total.saturating_mul(*count));
        if let Some((_, range)) = threads.first().filter(|_| !(1..=MAX_THREADS).contains(&total)) {
            self.refuse(range.span, format!("this block has {total} threads, and a block has 1 to {MAX_THREADS}"));
        }
        let mut declare = |(name, _): &(&ast::Name, &ast::Range)| self.declare(name, Ty::i64(), false);
        Space {
            axes: axes.iter().map(&mut declare).zip(ranges).collect(),
            threads: threads.iter().map(declare).zip(counts).collect(),
        }
    }

    fn thread_count(&mut self, range: &ast::Range) -> i64 {
        let from_zero =
            range.start.as_ref().is_some_and(|start| matches!(start.kind, ExprKind::Number(ast::Number::Int(0), _)));
        if !from_zero || range.step.is_some() {
            self.refuse(range.span, "threads run from 0 in steps of 1");
        }
        let count = range.end.as_ref().map(|end| self.length(end)).and_then(|len| self.infer.number(&len));
        count.map_or(1, |count| (count as i64).saturating_add(range.inclusive.into()))
    }

    pub fn script(mut self, statements: &[ast::Stmt], globals: &'p dyn Fn(&str) -> Option<Global>) -> Option<Script> {
        self.globals = Some(globals);
        let (mut checked, mut declared, mut params, mut value) = (Vec::new(), Vec::new(), Vec::new(), None);
        for statement in statements.iter().filter(|statement| !matches!(statement, ast::Stmt::Item(_))) {
            let first_var = self.infer.count();
            if let Some(earlier) = value.take() {
                self.expect(earlier, &Ty::unit());
                checked.push(earlier);
            }
            match statement {
                ast::Stmt::Param { name, ty, value, span } => {
                    let local = self.param(name, ty.as_ref(), value, *span, &mut checked);
                    params.push((local, *span));
                    declared.push(local);
                }
                ast::Stmt::Expr { expr, ended: false } => value = Some(self.expr(expr)),
                ast::Stmt::Empty => {}
                _ => {
                    let id = self.statement(statement);
                    if let Some(Kind::Let(pattern, _)) = id.map(|id| &self.node(id).kind) {
                        bound_locals(pattern, &mut declared);
                    }
                    checked.extend(id);
                }
            }
            self.infer.apply_defaults(first_var);
            for local in declared.iter().rev().take(1) {
                let (ty, span) = (self.local(*local).ty.clone(), self.local(*local).span);
                if self.settled(&ty, span).is_none() {
                    self.infer.unify(&ty, &Ty::error());
                }
            }
        }
        let ty = value.map_or(Ty::unit(), |value| self.ty(value));
        let root = self.add(Kind::Block { statements: checked, value, locals: 0..0 }, ty, self.origin);
        let body = Arc::new(self.finish("script".into(), self.origin, Header::default(), root)?);
        Some(Script {
            body,
            imported: self.imported,
            declared,
            params,
            tests: vec![],
            checked: vec![],
            has_items: false,
        })
    }

    fn param(
        &mut self,
        name: &ast::Name,
        ty: Option<&ast::TypeExpr>,
        value: &ast::Expr,
        span: Span,
        into: &mut Vec<crate::check::tree::ExprId>,
    ) -> LocalId {
        let value = match ty.map(|ty| self.value_type(ty)) {
            Some(ty) => self.expr_of(value, &ty),
            None => self.expr(value),
        };
        let local = self.declare(name, self.ty(value), false);
        let id = self.add(Kind::Param(local, value), Ty::unit(), span);
        self.defer(value, super::Deferred::Settable);
        into.push(id);
        local
    }
}

fn bound_locals(pattern: &Pattern, into: &mut Vec<LocalId>) {
    match pattern {
        Pattern::Ignore => {}
        Pattern::Bind(local) => into.push(*local),
        Pattern::Tuple(parts) => parts.iter().for_each(|part| bound_locals(part, into)),
    }
}
