//! Whole functions, kernels and scripts.

use super::Checker;
use super::constants::{ConstValue, Constant};
use super::names::Binding;
use super::signature::{Coercion, Signature, bound_class, listed_extents};
use crate::check::errors::{ItemError, NameError, StatementError, TypeError, Warning};
use crate::check::infer::{Head, Ty};
use crate::check::modules::Def;
use crate::check::tree::{Body, Extent, ExtentRule, Header, Kind, LocalId, Param, Range, Space};
use crate::check::{ConstArg, Globals, Instance, Script};
use crate::diagnostic::{Diagnostic, bug, closest};
use crate::syntax::ast::{self, ExprKind};
use crate::types::{MAX_RANK, Type};
use std::sync::Arc;

const MAX_BLOCK_AXES: usize = 3;
pub const MAX_THREADS: i64 = 1024;

impl<'p> Checker<'p> {
    fn refuse_repeats<'n>(&mut self, what: &'static str, names: impl Iterator<Item = &'n ast::Name>) {
        let mut seen = rustc_hash::FxHashSet::default();
        for name in names.filter(|name| &*name.text != "_" && !seen.insert(&name.text)) {
            self.report(NameError::DeclaredTwice { what, name: name.text.clone() }.at(name.span));
        }
    }

    pub(super) fn refuse_attributes(&mut self, attributes: &[ast::Attribute], known: &[&str]) {
        for attribute in attributes.iter().map(|it| &it.name).filter(|name| !known.contains(&&*name.text)) {
            let (name, similar) = (attribute.text.clone(), closest(&attribute.text, known));
            self.report(ItemError::UnknownAttribute { name, similar }.at(attribute.span));
        }
    }

    /// Checks what holds of an item whatever its generic arguments are.
    pub fn item(&mut self, def: &Arc<Def>) {
        let item = &def.item;
        let known: &[&str] = match def.function() {
            Some(ast::Function { space: Some(space), .. }) if space.threads.is_none() => &["allow", "fast", "points"],
            Some(_) if def.is_kernel() => &["allow", "fast"],
            Some(_) => &["allow", "fast", "elementwise"],
            None => &["allow"],
        };
        self.refuse_attributes(&item.attributes, known);
        self.program.owner_name(def);
        self.refuse_repeats("generic", item.generics.iter().map(|generic| &generic.name));
        let unknown = item.generics.iter().filter(|generic| bound_class(generic).is_none());
        for bound in unknown.flat_map(|generic| &generic.bound) {
            self.report(ItemError::UnknownBound.at(bound.span));
        }
        let generics = self.generic_args(def, &[]);
        match &item.kind {
            ast::ItemKind::Function(function) => {
                self.refuse_repeats("parameter", function.params.iter().map(|param| &param.name));
                if function.body.is_none() {
                    self.report(ItemError::NoBody { name: def.name().clone() }.at(item.name.span));
                }
                self.program.param_types(def);
                for (index, _) in function.params.iter().enumerate().filter(|(_, param)| param.default.is_some()) {
                    self.check_default(def, index);
                }
            }
            ast::ItemKind::Const(..) if !generics.is_empty() => {}
            ast::ItemKind::Enum(variants) => {
                self.refuse_repeats("variant", variants.iter().map(|variant| &variant.name));
                for variant in variants {
                    self.refuse_repeats("field", variant.fields.iter().flat_map(|(name, _)| name));
                }
                self.defined_type(def, &generics, item.name.span);
            }
            ast::ItemKind::Const(..) => drop(self.const_item(def, item.name.span)),
            ast::ItemKind::Struct(fields) => {
                self.refuse_repeats("field", fields.iter().map(|(name, _)| name));
                self.defined_type(def, &generics, item.name.span);
            }
            ast::ItemKind::Alias(_) => drop(self.defined_type(def, &generics, item.name.span)),
            ast::ItemKind::Test(_) | ast::ItemKind::Use { .. } | ast::ItemKind::Impl(_) => {}
        }
    }

    pub fn function(mut self, instance: &Instance) -> Option<Body> {
        let def = &instance.def;
        self.bind_generics(def, &Vec::from_iter(instance.generics.iter().map(Ty::from)));
        let (header, body, result) = match &def.item.kind {
            ast::ItemKind::Test(body) => (Header::default(), body, Ty::unit()),
            ast::ItemKind::Function(function) => {
                let signature = self.signature(def, function, &instance.consts);
                (self.header(function, &signature), function.body.as_ref()?, signature.result)
            }
            _ => bug!("`{}` has an instance, and is no function", def.name()),
        };
        self.draft.result = Some(result.clone());
        let root = self.expr_of(body, &result);
        self.infer.apply_defaults(0);
        let returns = def.function().is_some() && !def.is_kernel();
        let header = Header { result: self.infer.resolve(&result).ok().filter(|_| returns), ..header };
        let unread = self.unread_variables();
        let body = self.finish(def.name().clone(), def.item.name.span, header, root)?;
        self.program.warnings.extend(unread);
        let points = def.item.attributes.iter().find_map(|attribute| attribute.points);
        Some(Body { fast: def.has_attribute("fast"), points, dependent: self.dependent, ..body })
    }

    /// The warnings for variables that nothing reads. To be assigned to is not to be read.
    fn unread_variables(&self) -> Vec<Diagnostic> {
        let mut reads = vec![0; self.draft.locals.len()];
        for node in &self.draft.nodes {
            match node.kind {
                Kind::Local(local) => reads[local.0 as usize] += 1,
                Kind::Assign { target, op: None, .. } if let Kind::Local(local) = self.node(target).kind => {
                    reads[local.0 as usize] -= 1
                }
                _ => {}
            }
        }
        let unread = self.draft.locals.iter().zip(reads).filter(|(local, reads)| local.must_be_read && *reads == 0);
        let is_skipped =
            |name: &str| self.draft.skipped.iter().any(|span| self.program.sources.text(*span).contains(name));
        let unread = unread
            .filter(|(local, _)| !local.span.in_library() && !local.name.starts_with('_') && !is_skipped(&local.name));
        unread.map(|(local, _)| Warning::NeverUsed { name: local.name.clone() }.at(local.span)).collect()
    }

    pub(super) fn const_param_value(&self, arg: Option<&ConstArg>, ty: &Ty) -> ConstValue {
        // A bundle's bytes go on with the extents of its arrays.
        let fits = |ty: &Type, len: usize| ty.size() == len || !ty.is_plain() && ty.size() < len;
        match (arg, self.infer.resolve(&self.infer.behind_borrow(ty))) {
            (Some(ConstArg::Extents(extents)), _) => ConstValue::Extents(extents.clone()),
            (Some(ConstArg::Plain(bytes)), Ok(ty)) if fits(&ty, bytes.len()) => {
                ConstValue::Value(Constant { ty, bytes: bytes.clone(), untyped: false, truncation: None })
            }
            _ => ConstValue::Unknown,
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
        for (param, (ty, coercion)) in function.params.iter().zip(&signature.params) {
            if let Some(&Head::View { writable }) = ty.head()
                && self.infer.any(&ty.parts()[0], &Ty::is_handle)
            {
                let element = self.infer.show(&ty.parts()[0]);
                let error = TypeError::ElementNotPlain { ty: element.clone() }.at(param.ty.span);
                let advice = (!param.ty.span.in_library()).then_some(TypeError::BorrowFixedArray { element, writable });
                self.report(error.with_all(advice));
            } else if let Some(space) = &function.space {
                self.kernel_param(param, ty, *coercion == Coercion::Shared && space.threads.is_none());
            }
            let local = self.declare_in_header(&param.name, ty.clone(), param.mutable);
            if ty.is_borrow() {
                self.advise(local, Some(StatementError::DeclareMutBorrow { declared: param.ty.span }));
            } else if !param.is_const {
                self.advise_mut(local);
            }
            let (is_shared, any_rank) = (*coercion == Coercion::Shared, *coercion == Coercion::AnyRank);
            header.params.push(Param { local, is_const: param.is_const, is_shared, any_rank });
        }
        let mut order: Vec<(usize, &ast::Param)> = function.params.iter().enumerate().collect();
        order.sort_by_key(|(_, param)| !param.is_const);
        let mut agreeing = Vec::new();
        for (index, param) in order {
            for (axis, extent) in listed_extents(param, &signature.params[index].0).iter().enumerate() {
                let name = extent.bare_name();
                let binding = name.and_then(|name| self.scopes.get(&name.text));
                let is_const_extent = matches!(binding, Some(Binding::ConstParam { id: None, .. }));
                match name {
                    Some(name) if &*name.text == "_" => {}
                    Some(name) if is_const_extent || self.binds_extent(function, extent).is_some() => {
                        let rule = ExtentRule::Binds(self.declare_in_header(name, Ty::i64(), false));
                        header.extents.push(Extent { param: index, axis, rule });
                    }
                    _ => agreeing.push((index, axis, extent)),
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
        let (ty, shown) = (self.infer.shallow(ty), self.infer.show(ty));
        let is_host_only = |part: &Ty| {
            let is_enum_of_handles = !part.variants().is_empty() && self.infer.any(part, &Ty::is_handle);
            is_enum_of_handles || matches!(part.head(), Some(Head::Opaque(_) | Head::List | Head::Region))
        };
        let error = match ty.head() {
            _ if shared_in_flat => ItemError::SharedInFlatKernel,
            _ if self.infer.any(&ty, &is_host_only) => ItemError::HostOnlyParam { ty: shown },
            Some(Head::Array) => ItemError::ArrayParam { ty: shown },
            Some(Head::Ref { .. } | Head::Function) => return,
            _ if !self.infer.contains(&ty, &Head::Array) => return,
            _ => ItemError::BundleByValue { ty: shown, is_fixed_array: ty.is(&Head::Fixed) },
        };
        self.report(error.at(param.ty.span));
    }

    fn axis<'c>(&mut self, clause: &'c ast::Clause) -> Option<(&'c ast::Name, &'c ast::Range)> {
        if let (ast::PatternKind::Name { name, mutable: false }, ast::Subscript::Range(range)) =
            (&clause.pattern.kind, &clause.source)
        {
            return Some((name, range));
        }
        self.report(ItemError::BadKernelIndex.at(clause.pattern.span));
        None
    }

    fn space(&mut self, space: &ast::Space) -> Space {
        let axes: Vec<_> = space.axes.iter().filter_map(|clause| self.axis(clause)).collect();
        let threads: Vec<_> = space.threads.iter().flatten().filter_map(|clause| self.axis(clause)).collect();
        let most = if space.threads.is_some() { MAX_BLOCK_AXES } else { MAX_RANK };
        if let Some((name, _)) = axes.get(most).or(threads.get(most)) {
            self.report(ItemError::TooManyRanges { most }.at(name.span));
        }
        self.refuse_repeats("index", axes.iter().chain(&threads).map(|(name, _)| *name));
        let bound = |checker: &mut Self, bound: &ast::Expr| checker.expr_of(bound, &Ty::i64());
        let ranges: Vec<Range> = axes.iter().map(|(_, range)| self.range(range, bound)).collect();
        let counts: Vec<i64> = threads.iter().map(|(_, range)| self.thread_count(range)).collect();
        let total = counts.iter().fold(1i64, |total, count| total.saturating_mul(*count));
        if let Some((_, range)) = threads.first().filter(|_| !(1..=MAX_THREADS).contains(&total)) {
            self.report(ItemError::BadThreadCount { count: total }.at(range.span));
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
            self.report(ItemError::BadThreadRange.at(range.span));
        }
        let count = range.end.as_ref().map(|end| self.length(end)).and_then(|len| self.infer.number(&len));
        // The count is missing only if it has an error, or depends on a `const` parameter whose value comes later.
        count.map_or(1, |count| (count as i64).saturating_add(range.inclusive.into()))
    }

    /// Fixes the type of a top-level variable, but for what an empty list or a `None` holds, or a closure takes.
    fn settle(&mut self, local: LocalId) {
        let (ty, span) = (self.local(local).ty.clone(), self.local(local).span);
        if self.infer.shallow(&ty).is(&Head::Function) {
            return;
        }
        self.infer.apply_defaults_in(&ty);
        let may_be_empty = |part: &Ty| match part.head() {
            Some(Head::Struct(head)) => !head.variants.is_empty(),
            head => head == Some(&Head::List),
        };
        if !self.infer.any(&ty, &may_be_empty) && self.resolved(&ty, span).is_none() {
            self.infer.unify(&ty, &Ty::error());
        }
    }

    pub fn script(mut self, statements: &[ast::Stmt], globals: Globals<'p>) -> Option<Script> {
        self.globals = Some(globals);
        let (mut checked, mut declared, mut params, mut value) = (Vec::new(), Vec::new(), Vec::new(), None);
        for statement in statements.iter().filter(|statement| !matches!(statement, ast::Stmt::Item(_))) {
            let (first_var, first_declared) = (self.infer.count(), declared.len());
            if let Some(earlier) = value.take() {
                self.expect(earlier, &Ty::unit());
                checked.push(earlier);
            }
            match statement {
                ast::Stmt::Param { name, ty, value, span } => {
                    let value = match ty.as_ref().map(|ty| self.value_type(ty)) {
                        Some(ty) => self.expr_of(value, &ty),
                        None => self.expr(value),
                    };
                    self.defer(value, super::Obligation::ParamDefault);
                    let local = self.declare(name, self.ty(value), false);
                    checked.push(self.add(Kind::Param(local, value), Ty::unit(), *span));
                    params.push((local, *span));
                    declared.push(local);
                }
                ast::Stmt::Expr { expr, ended: false } => value = Some(self.expr(expr)),
                ast::Stmt::Empty => {}
                _ => {
                    let id = self.statement(statement);
                    if let Some(Kind::Let(pattern, _)) = id.map(|id| &self.node(id).kind) {
                        pattern.each_local(&mut |local| declared.push(local));
                    }
                    checked.extend(id);
                }
            }
            self.infer.apply_defaults_of_literals(first_var);
            declared[first_declared..].iter().for_each(|local| self.settle(*local));
        }
        self.infer.apply_defaults(0);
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
            warnings: vec![],
        })
    }
}
