//! The scopes of each construct.

use super::{CallSite, Meaning, Mention, Names, Variable};
use crate::check::Program;
use crate::check::body::FORMATTERS;
use crate::check::errors::Namespace;
use crate::check::modules::{Def, ModuleId, OPTION_VARIANTS, member_key};
use crate::diagnostic::Span;
use crate::syntax::ast::*;
use crate::syntax::lexer::{Token, lex};
use crate::syntax::visit::{self, Visitor};
use crate::types::Type;
use crate::types::format::{self, Argument};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Variable,
    Constant,
    Generic,
}

#[derive(Default)]
struct Scopes {
    /// For each name, its indices in [`Names::variables`], innermost last.
    bindings: FxHashMap<Arc<str>, Vec<(usize, Kind)>>,
    order: Vec<usize>,
    /// What `Self` is.
    owner: Option<Meaning>,
}

pub struct Resolver<'p> {
    program: &'p mut Program,
    module: ModuleId,
    scopes: Scopes,
    /// Of the pattern being walked: whether it may fail, its first variable, and where its variables come into scope.
    binding: (bool, usize, u32),
    pub names: Names,
}

impl<'p> Resolver<'p> {
    pub fn new(program: &'p mut Program, module: ModuleId) -> Self {
        Resolver { program, module, scopes: Scopes::default(), binding: (false, 0, 0), names: Names::default() }
    }

    fn mention(&mut self, name: &Name, meaning: Meaning, whole: Span) {
        self.names.mentions.push(Mention { name: name.clone(), meaning, whole });
    }

    /// Brings a name into scope from the byte `from` on.
    fn declare(&mut self, name: &Name, kind: Kind, written: Option<Span>, from: u32) {
        if &*name.text != "_" {
            let index = self.names.variables.len();
            self.names.variables.push(Variable { name: name.clone(), written, scope: from..u32::MAX });
            self.scopes.bindings.entry(name.text.clone()).or_default().push((index, kind));
            self.scopes.order.push(index);
            self.mention(name, Meaning::Variable(index), name.span);
        }
    }

    /// What `walk` declares is in scope up to the end of `span`.
    fn scoped(&mut self, span: Span, walk: impl FnOnce(&mut Self)) {
        let mark = self.scopes.order.len();
        walk(self);
        for index in self.scopes.order.drain(mark..) {
            let variable = &mut self.names.variables[index];
            variable.scope.end = span.end;
            self.scopes.bindings.get_mut(&variable.name.text).and_then(Vec::pop);
        }
    }

    fn variable(&self, name: &str) -> Option<(usize, Kind)> {
        self.scopes.bindings.get(name)?.last().copied()
    }

    fn items(&mut self, name: &str, wanted: impl Fn(&Def) -> bool) -> Option<Meaning> {
        let found = self.program.lookup(self.module, name).into_iter().map(|(_, def)| def);
        Meaning::of_items(found.filter(|def| wanted(def)).collect())
    }

    /// What a name with no prefix means. It tries every namespace, the expected one first.
    fn meaning_of(&mut self, name: &str, namespace: Namespace) -> Meaning {
        let mut bindings = self.scopes.bindings.get(name).into_iter().flatten().rev();
        let variable = self.variable(name).map(|(index, _)| Meaning::Variable(index));
        let expected = match namespace {
            Namespace::Type => bindings.find(|(_, kind)| *kind == Kind::Generic).map(|it| Meaning::Variable(it.0)),
            // Whether a variable is a closure takes its type to tell, and an editor has the checker's word on calls.
            Namespace::Value | Namespace::Function => variable.clone(),
        };
        let fits = |def: &Def| match namespace {
            Namespace::Value => def.is_const(),
            Namespace::Function => !def.is_const(),
            Namespace::Type => def.is_type(),
        };
        let found = expected.or_else(|| self.scopes.owner.clone().filter(|_| name == "Self"));
        let found = found.or_else(|| self.items(name, fits)).or(variable).or_else(|| self.items(name, |_| true));
        found.unwrap_or_else(|| match self.program.lookup(ModuleId::LIBRARY, "Option").pop() {
            Some((_, def)) if OPTION_VARIANTS.contains(&name) => {
                let option = Meaning::Items(vec![def.clone()]);
                self.program.meaning_after(self.module, &def.item.name, &option, name)
            }
            _ if Type::built_in_names().chain(FORMATTERS).chain(["_"]).any(|other| other == name) => Meaning::Other,
            _ => Meaning::Unknown(namespace),
        })
    }

    /// Notes each name of a path, the last one last, and gives what it means.
    fn resolve(&mut self, path: &Path, namespace: Namespace, whole: Span) -> Meaning {
        self.types(&path.generics);
        let meaning = match &path.prefix {
            None => self.meaning_of(&path.name.text, namespace),
            Some(prefix) => {
                let import = prefix.as_bare().and_then(|alias| self.program.aliased(self.module, &alias.text));
                let owner = import.map(Meaning::Import).inspect(|it| self.mention(&prefix.name, it.clone(), whole));
                let owner = owner.unwrap_or_else(|| self.resolve(prefix, Namespace::Type, prefix.name.span));
                match self.program.meaning_after(self.module, &prefix.name, &owner, &path.name.text) {
                    Meaning::Unknown(_) => Meaning::Unknown(namespace),
                    known => known,
                }
            }
        };
        self.mention(&path.name, meaning.clone(), whole);
        meaning
    }

    fn bind(&mut self, pattern: &Pattern, may_fail: bool, from: u32) {
        let outer = std::mem::replace(&mut self.binding, (may_fail, self.names.variables.len(), from));
        self.patterns([pattern]);
        self.binding = outer;
    }

    fn is_constant(&mut self, name: &str) -> bool {
        self.variable(name)
            .map_or_else(|| self.items(name, Def::is_const).is_some(), |(_, kind)| kind != Kind::Variable)
    }

    fn clauses<'c>(&mut self, clauses: impl IntoIterator<Item = &'c Clause>) {
        for clause in clauses {
            self.subscript(&clause.source);
            self.bind(&clause.pattern, false, clause.pattern.span.end);
        }
    }

    /// The names in the holes of a format string.
    fn holes(&mut self, text: &str, span: Span) {
        let mut names = FxHashSet::default();
        let note = |argument| {
            names.extend(if let Argument::Name(name) = argument { Some(name) } else { None });
            0
        };
        let Ok(_) = format::parse(text, note) else { return };
        let written = self.program.sources.text(span).to_owned();
        for (brace, _) in written.match_indices('{') {
            let hole = written[brace + 1..].split(['{', '}']).next().unwrap_or_default();
            for (token, range) in lex(hole) {
                let is_argument = range.start == 0 || hole[range.end..].starts_with('$');
                if let (Ok(Token::Name(name)), true) = (token, is_argument && names.contains(&hole[range.clone()])) {
                    let start = span.start as usize + brace + 1;
                    let span = Span::new(span.file, start + range.start, start + range.end);
                    self.resolve(&Path::bare(Name { text: name.into(), span }), Namespace::Value, span);
                }
            }
        }
    }

    fn call(&mut self, callee: &Path, args: &[Expr], method: bool, span: Span) {
        if method {
            self.types(&callee.generics);
            self.mention(&callee.name, Meaning::Method { receiver: args[0].span }, span);
        } else {
            self.resolve(callee, Namespace::Function, span);
        }
        let (call, name) = (self.names.calls.len(), &*callee.name.text);
        self.names.calls.push(CallSite { callee: self.names.mentions.len() - 1, args: vec![] });
        let is_formatter = FORMATTERS.contains(&name)
            && callee.prefix.is_none()
            && !method
            && matches!(self.meaning_of(name, Namespace::Function), Meaning::Other);
        for (index, arg) in args.iter().enumerate() {
            let (mut value, mut given) = (arg, None);
            match &arg.kind {
                ExprKind::Assign(None, target, rest) if let Some(name) = target.bare_name() => {
                    self.mention(name, Meaning::Argument(call), name.span);
                    (value, given) = (rest, Some(name.text.clone()));
                }
                ExprKind::Str(text) if is_formatter && index == usize::from(name == "assert") => {
                    self.holes(text, arg.span)
                }
                _ => {}
            }
            self.names.calls[call].args.push((arg.span, given));
            self.exprs([value]);
        }
    }

    fn function(&mut self, function: &Function, from: u32) {
        for param in &function.params {
            self.exprs(&param.default);
        }
        for Param { name, ty, is_const, .. } in &function.params {
            let written = (&*name.text != "self").then(|| name.span.to(ty.span));
            self.declare(name, if *is_const { Kind::Constant } else { Kind::Variable }, written, from);
        }
        // An extent that means nothing yet takes that of the argument.
        let mut binders = FxHashSet::default();
        for param in &function.params {
            let TypeKind::View(_, _, Extents::Listed(extents)) = &param.ty.kind else { continue };
            for name in extents.iter().filter_map(Expr::bare_name) {
                if self.variable(&name.text).is_none() && !self.is_constant(&name.text) {
                    self.declare(name, if param.is_const { Kind::Constant } else { Kind::Variable }, None, from);
                    binders.insert(name.span);
                }
            }
        }
        for param in &function.params {
            match &param.ty.kind {
                TypeKind::View(_, element, Extents::Listed(extents)) => {
                    self.types([&**element]);
                    self.exprs(extents.iter().filter(|it| it.bare_name().is_none_or(|it| !binders.contains(&it.span))));
                }
                // The type of `self` is not written.
                _ if param.ty.span.contains(param.name.span) => {}
                _ => self.types([&param.ty]),
            }
        }
        self.types(&function.result);
        let clauses = || function.space.iter().flat_map(Space::clauses);
        clauses().for_each(|clause| self.subscript(&clause.source));
        clauses().for_each(|clause| self.bind(&clause.pattern, false, clause.pattern.span.end));
        self.exprs(&function.body);
    }

    /// Notes the names by which an item and its parts are declared.
    fn declare_item(&mut self, item: &Item) {
        let key = if item.owner.is_some() { member_key(&item.name.text) } else { item.name.text.clone() };
        let Some(Meaning::Items(defs)) = self.items(&key, |def| def.item.span == item.span) else { return };
        let mut parts: Vec<&Name> = Vec::new();
        if let ItemKind::Struct(fields) = &item.kind {
            parts.extend(fields.iter().map(|(name, _)| name));
        }
        for variant in defs[0].variants() {
            parts.extend([&variant.name].into_iter().chain(variant.fields.iter().flat_map(|(name, _)| name)));
        }
        parts.into_iter().for_each(|name| self.mention(name, Meaning::Part(defs[0].clone(), name.span), name.span));
        self.mention(&item.name, Meaning::Items(defs), item.name.span);
    }
}

impl Visitor for Resolver<'_> {
    fn item(&mut self, item: &Item) {
        // An item sees no variable from around it.
        let outer = std::mem::take(&mut self.scopes);
        self.declare_item(item);
        self.scoped(item.span, |resolver| {
            for Generic { name, bound, .. } in &item.generics {
                let written = bound.as_ref().map_or(name.span, |bound| name.span.to(bound.span));
                resolver.declare(name, Kind::Generic, Some(written), item.span.start);
            }
            if let Some(owner) = &item.owner {
                resolver.types([&owner.ty]);
                let named = resolver.names.mentions.last().filter(|_| matches!(owner.ty.kind, TypeKind::Named(_)));
                resolver.scopes.owner = Some(named.map_or(Meaning::Other, |it| it.meaning.clone()));
            }
            match &item.kind {
                ItemKind::Function(function) => resolver.function(function, item.span.start),
                ItemKind::Use { alias } => {
                    let module = resolver.program.imported_by(resolver.module, item.name.span);
                    for (name, module) in [&item.name].into_iter().chain(alias).filter_map(|it| Some((it, module?))) {
                        resolver.mention(name, Meaning::Import(module), item.span);
                    }
                }
                _ => visit::walk_item(resolver, item),
            }
        });
        self.scopes = outer;
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let { pattern, ty, value } => {
                self.types(ty);
                self.exprs([value]);
                self.bind(pattern, false, value.span.end + 1);
            }
            Stmt::Param { name, span, .. } => {
                visit::walk_statement(self, statement);
                self.declare(name, Kind::Variable, Some(*span), span.end);
            }
            Stmt::Shared(name, ty) => {
                self.types([ty]);
                self.declare(name, Kind::Variable, None, ty.span.end);
            }
            Stmt::Expr { .. } | Stmt::Item(_) | Stmt::Empty => visit::walk_statement(self, statement),
        }
    }

    fn ty(&mut self, ty: &TypeExpr) {
        match &ty.kind {
            TypeKind::Named(path) => drop(self.resolve(path, Namespace::Type, ty.span)),
            // Anywhere but in a parameter, the extents of a view only count its axes.
            TypeKind::View(..) => {
                let first = self.names.mentions.len();
                visit::walk_type(self, ty);
                let mentions = self.names.mentions[first..].iter_mut();
                mentions
                    .filter(|it| matches!(it.meaning, Meaning::Unknown(Namespace::Value)))
                    .for_each(|it| it.meaning = Meaning::Other);
            }
            _ => visit::walk_type(self, ty),
        }
    }

    fn pattern(&mut self, pattern: &Pattern) {
        let (may_fail, first, from) = self.binding;
        match &pattern.kind {
            PatternKind::Name { name, mutable } => {
                // A later alternative binds the variables of the first.
                let is_repeated = self.variable(&name.text).is_some_and(|(index, _)| index >= first);
                let is_variant = OPTION_VARIANTS.contains(&&*name.text);
                if is_repeated || may_fail && !mutable && (is_variant || self.is_constant(&name.text)) {
                    self.resolve(&Path::bare(name.clone()), Namespace::Value, name.span);
                } else {
                    self.declare(name, Kind::Variable, None, from);
                }
            }
            PatternKind::Positional(path, parts) => {
                self.resolve(path, Namespace::Type, pattern.span);
                self.patterns(parts);
            }
            PatternKind::Struct { path, fields, .. } => {
                let owner = self.resolve(path, Namespace::Type, pattern.span);
                for (name, part) in fields {
                    // In `Cell { age }` the name binds, whatever else has it.
                    self.binding.0 = may_fail && part.span != name.span;
                    self.patterns([part]);
                    self.mention(name, owner.field(&name.text), name.span);
                }
                self.binding.0 = may_fail;
            }
            _ => visit::walk_pattern(self, pattern),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Path(path) => drop(self.resolve(path, Namespace::Value, span)),
            ExprKind::Call { callee, args, method } => self.call(callee, args, *method, span),
            ExprKind::Field(base, name) => {
                self.exprs([&**base]);
                self.mention(name, Meaning::Field { base: base.span }, span);
            }
            ExprKind::Struct(path, fields, base) => {
                let owner = self.resolve(path, Namespace::Type, span);
                for (name, value) in fields {
                    self.exprs([value]);
                    self.mention(name, owner.field(&name.text), name.span);
                }
                self.exprs(base.as_deref());
            }
            ExprKind::Block(statements) => self.scoped(span, |resolver| {
                for statement in statements {
                    match statement {
                        Stmt::Item(item) if matches!(item.kind, ItemKind::Const(..)) => {
                            visit::walk_item(resolver, item);
                            resolver.declare(&item.name, Kind::Constant, Some(item.span), item.span.end);
                        }
                        _ => resolver.statement(statement),
                    }
                }
            }),
            ExprKind::Closure(closure) => self.scoped(span, |resolver| {
                for (pattern, ty) in &closure.params {
                    resolver.types(ty);
                    resolver.bind(pattern, false, pattern.span.end);
                }
                resolver.types(&closure.result);
                resolver.exprs([&closure.body]);
            }),
            ExprKind::Fits(pattern, value) => {
                self.exprs([&**value]);
                self.bind(pattern, true, span.end);
            }
            ExprKind::If(test, then, otherwise) => {
                self.scoped(then.span, |resolver| resolver.exprs([&**test, then]));
                self.exprs(otherwise.as_deref());
            }
            ExprKind::While(..) => self.scoped(span, |resolver| visit::walk_expr(resolver, expr)),
            ExprKind::For { clauses, body, .. } => self.scoped(span, |resolver| {
                resolver.clauses(clauses);
                resolver.exprs([&**body]);
            }),
            ExprKind::Match(value, arms) => {
                self.exprs([&**value]);
                for Arm { pattern, guard, body } in arms {
                    self.scoped(body.span, |resolver| {
                        resolver.bind(pattern, true, pattern.span.end);
                        resolver.exprs(guard.iter().chain([body]));
                    });
                }
            }
            _ => visit::walk_expr(self, expr),
        }
    }
}
