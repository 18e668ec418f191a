//! What a module declares.

use super::output::Returned;
use crate::check::{Def, ModuleId, Program, RustCallError};
use crate::diagnostic::{Location, OrBug, Sources, Span};
use crate::engine::data::descriptor::require_name;
use crate::engine::{Descriptor, Error, Module, Output};
use crate::interp::evaluate_alone;
use crate::syntax::ast::{self, ItemKind, TypeKind, ViewMode};
use std::sync::Arc;

/// One item of a source. Types are given as they are written there.
///
/// ```
/// let module = gk::Engine::new()?.compile("
///     /// Scales in place.
///     kernel scale(a: &mut [f32; n], by: f32 = 2.0) for i in 0..n { a[i] *= by; }
/// ")?;
/// let [scale] = &module.declarations()[..] else { panic!() };
/// assert_eq!((scale.kind, &scale.doc[..]), (gk::DeclarationKind::Kernel, "Scales in place."));
/// let [a, by] = &scale.members[..] else { panic!() };
/// assert_eq!((&a.ty[..], a.rank, a.is_mut), ("&mut [f32; n]", Some(1), true));
/// assert_eq!(by.default.as_deref(), Some("2.0"));
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declaration {
    /// What it declares.
    pub kind: DeclarationKind,
    /// Overloads share one.
    pub name: String,
    /// Its `///` comment.
    pub doc: String,
    /// Its text, less the body of a function or kernel.
    pub signature: String,
    /// The names of its generic parameters.
    pub generics: Vec<String>,
    /// The parameters of a function or kernel, the fields of a struct, or the variants of an enum.
    pub members: Vec<Member>,
    /// The type that a function returns, if it returns anything.
    pub result: Option<String>,
    /// Where its name stands.
    pub location: Location,
}

/// What a [`Declaration`] declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeclarationKind {
    /// `kernel`
    Kernel,
    /// `fn`
    Function,
    /// `struct`
    Struct,
    /// `enum`
    Enum,
    /// `type`
    Alias,
    /// `const`
    Constant,
}

/// A parameter, a field or a variant.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Member {
    /// The fields of a variant such as `Some(T)` are named by their numbers.
    pub name: String,
    /// Its `///` comment.
    pub doc: String,
    /// Its type as written. A variant has none.
    pub ty: String,
    /// The default of a parameter, as written.
    pub default: Option<String>,
    /// Whether it is a `const` parameter.
    pub is_const: bool,
    /// Whether it is a `&mut` parameter.
    pub is_mut: bool,
    /// The plain type of a parameter, or of its elements. It is not known where generics or `const` values decide types.
    pub element: Option<Descriptor>,
    /// The rank of a parameter that is an array or a view. It is known where `element` is, but not for `&[T; ..]`.
    pub rank: Option<usize>,
    /// The fields of a variant.
    pub fields: Vec<Member>,
}

fn member(name: &ast::Name, ty: Option<&ast::TypeExpr>, sources: &Sources) -> Member {
    // Only a member that starts its line has a comment of its own.
    let before = sources.text(Span { start: 0, end: name.span.start, ..name.span });
    let line = &before[before.rfind('\n').map_or(0, |end| end + 1)..];
    let start = Span { start: (before.len() - line.len()) as u32, ..name.span };
    let doc = if matches!(line.trim(), "" | "const" | "mut") { sources.doc_comment(start) } else { String::new() };
    Member {
        name: name.text.to_string(),
        doc,
        ty: ty.map_or("", |ty| sources.text(ty.span)).into(),
        ..Member::default()
    }
}

fn parameters(def: &Arc<Def>, function: &ast::Function, program: &mut Program) -> Vec<Member> {
    let instance = def.item.generics.is_empty().then(|| program.checked(def, vec![]).ok()).flatten();
    let body = instance.as_ref().and_then(|it| it.checked_body()).filter(|body| !body.dependent);
    let parameter = |(index, param): (usize, &ast::Param)| {
        let checked = body.map(|body| (&body.header.params[index], &body.local(body.header.params[index].local).ty));
        let element = checked.map(|(_, ty)| if ty.is_plain() { ty } else { ty.element() }).filter(|ty| ty.is_plain());
        Member {
            default: param.default.as_ref().map(|default| program.sources.text(default.span).into()),
            is_const: param.is_const,
            is_mut: matches!(param.ty.kind, TypeKind::View(ViewMode::Write, ..) | TypeKind::Ref { writable: true, .. }),
            element: element.cloned().map(Descriptor),
            rank: checked.filter(|(param, _)| !param.any_rank).and_then(|(_, ty)| ty.rank()),
            ..member(&param.name, Some(&param.ty), &program.sources)
        }
    };
    function.params.iter().enumerate().map(parameter).collect()
}

fn variant(variant: &ast::Variant, sources: &Sources) -> Member {
    let field = |(number, (name, ty)): (usize, &(Option<ast::Name>, ast::TypeExpr))| {
        let numbered = || ast::Name { text: number.to_string().into(), span: ty.span };
        member(&name.clone().unwrap_or_else(numbered), Some(ty), sources)
    };
    Member { fields: variant.fields.iter().enumerate().map(field).collect(), ..member(&variant.name, None, sources) }
}

fn declaration(def: &Arc<Def>, program: &mut Program) -> Option<Declaration> {
    let (kind, members) = match &def.item.kind {
        ItemKind::Function(function) if def.is_kernel() => {
            (DeclarationKind::Kernel, parameters(def, function, program))
        }
        ItemKind::Function(function) => (DeclarationKind::Function, parameters(def, function, program)),
        ItemKind::Struct(fields) => (
            DeclarationKind::Struct,
            fields.iter().map(|(name, ty)| member(name, Some(ty), &program.sources)).collect(),
        ),
        ItemKind::Enum(all) => (DeclarationKind::Enum, all.iter().map(|one| variant(one, &program.sources)).collect()),
        ItemKind::Alias(_) => (DeclarationKind::Alias, vec![]),
        ItemKind::Const(..) => (DeclarationKind::Constant, vec![]),
        ItemKind::Impl(_) | ItemKind::Use { .. } | ItemKind::Test(_) => return None,
    };
    let sources = &program.sources;
    Some(Declaration {
        kind,
        name: def.name().to_string(),
        doc: sources.doc_comment(def.item.span),
        signature: sources.text(def.signature_span()).trim_end().into(),
        generics: def.item.generics.iter().map(|generic| generic.name.text.to_string()).collect(),
        members,
        result: def.function().and_then(|it| it.result.as_ref()).map(|result| sources.text(result.span).into()),
        location: sources.location(def.item.name.span).or_bug("an item outlives its text"),
    })
}

impl Module {
    /// Its own items in the order written, and then the public ones that it imports without an alias. The members of an
    /// `impl` are not among them.
    pub fn declarations(&self) -> Vec<Declaration> {
        let (mut program, own) = (self.handle.engine.0.program.lock(), self.handle.id);
        let imports = program.module(own).imports.iter().filter(|(alias, file)| alias.is_none() && *file != own);
        let files: Vec<ModuleId> = std::iter::once(own).chain(imports.map(|(_, file)| *file)).collect();
        let mut defs: Vec<Arc<Def>> = files.iter().flat_map(|file| program.module(*file).defs()).collect();
        defs.retain(|def| def.item.owner.is_none() && (def.module == own || !def.name().starts_with('_')));
        defs.iter().filter_map(|def| declaration(def, &mut program)).collect()
    }

    /// The value of a `const` that the source can see.
    pub fn constant<R: Output>(&self, name: &str) -> Result<R, Error> {
        require_name("constant", name)?;
        let (engine, module) = (&self.handle.engine, self.handle.id);
        engine.enter(|| {
            let (mut machine, mut program) = (engine.machine()?, engine.0.program.lock());
            if !program.lookup(module, name).iter().any(|(_, def)| def.is_const()) {
                return Err(RustCallError::NoSuchConstant { name: name.into() }.into());
            }
            let (file, _) = program.sources.add("<constant>", name);
            let body = program.lone_expression(module, file).map_err(|errors| engine.render(&errors, &program));
            program.sources.remove(file);
            drop(program);
            let body = body?;
            R::take(Returned {
                engine,
                session: machine.session()?,
                value: evaluate_alone(&body)?,
                ty: &body[body.root].ty,
            })
        })
    }
}
