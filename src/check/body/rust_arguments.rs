//! Fits arguments from Rust to a signature. Unifying them with its parameters also infers its generic arguments.
//!
//! Rust cannot name a script's types, so it has conversions that a script lacks: a number becomes any number that holds
//! it, a tuple or a struct any struct that is alike, the levels of a Rust array become axes and the last axes levels,
//! an array of one element a borrow of that element, and any value `Some` of it.

use super::Checker;
use super::signature::{Coercion, bound_class};
use crate::check::errors::RustCallError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::Body;
use crate::check::{Def, Given, Instance, ModuleId};
use crate::diagnostic::{Diagnostic, OrBug, Result, with_stack};
use crate::syntax::ast;
use crate::types::{MAX_RANK, Scalar, Type, TypeDifference};
use std::sync::Arc;

fn require_mut(arg: &Type, is_written: bool) -> Result<()> {
    if is_written && !arg.is_writable() { Err(RustCallError::NeedsMut.into()) } else { Ok(()) }
}

impl Def {
    /// Says that `error` is about the argument from Rust for parameter number `index`.
    pub fn bad_argument(&self, index: usize, error: Diagnostic) -> Diagnostic {
        let param = &self.function().or_bug("what is no function has arguments").params[index].name;
        error.with(RustCallError::InArgument { param: param.text.clone(), name: self.name().clone() }).at(param.span)
    }
}

impl Checker<'_> {
    /// The generic arguments of `def` that these arguments imply. `args` are in the order of the parameters, and
    /// `functions` has the number, the module and the name of each that is a function.
    pub fn infer_from_rust(
        &mut self,
        def: &Def,
        explicit: &[ast::TypeExpr],
        args: &[Option<&Given>],
        functions: &[(usize, ModuleId, ast::Expr)],
    ) -> Result<Vec<Type>> {
        let (function, generics) =
            (def.function().or_bug("what is no function is called"), self.generic_args(def, explicit));
        let signature = self.inside(def, &generics, |checker| checker.signature(def, function, &[]));
        // Lengths that depend on the generic arguments are not known yet, so an error here may be none.
        let fitted = self.fit_all(args, &signature.params, false);
        for (param, module, path) in functions.iter().filter(|_| fitted.is_ok()) {
            self.module = *module;
            self.lone_argument(path, &signature.params[*param].0);
        }
        for (generic, ty) in def.item.generics.iter().zip(&generics) {
            // A literal takes the type that the bound asks for.
            if let (Some(class), Some(Class::Number)) = (bound_class(generic), self.infer.class(ty)) {
                self.infer.narrow(ty, class);
            }
        }
        self.infer.apply_defaults(0);
        let resolve = |(generic, ty): (&ast::Generic, &Ty)| {
            self.infer.resolve(ty).map_err(|_| match fitted.clone() {
                Err((index, error)) => def.bad_argument(index, error),
                Ok(()) => {
                    RustCallError::GenericUnknown { generic: generic.name.text.clone(), name: def.name().clone() }
                        .into()
                }
            })
        };
        def.item.generics.iter().zip(&generics).map(resolve).collect()
    }

    /// The types that these arguments become as the parameters of `body`.
    pub fn fit_from_rust(&mut self, def: &Def, body: &Body, args: &[Option<&Given>]) -> Result<Vec<Type>> {
        let (mut params, declared) = (Vec::new(), |index: usize| &body.local(body.header.params[index].local).ty);
        for (index, param) in body.header.params.iter().enumerate() {
            let ty = Ty::from(declared(index));
            let coercion = if param.any_rank { Coercion::AnyRank } else { Coercion::None };
            params.push(match param.is_shared {
                true => (ty, Coercion::Shared),
                false => (if body.dependent { self.with_open_lengths(&ty) } else { ty }, coercion),
            });
        }
        self.fit_all(args, &params, false).map_err(|(index, error)| def.bad_argument(index, error))?;
        // A length that no argument has decided is compared with the real one when the call runs.
        let resolved = |index: usize| self.infer.resolve(&params[index].0).unwrap_or_else(|_| declared(index).clone());
        Ok((0..params.len()).map(resolved).collect())
    }

    /// The body that gives the default of a parameter, whose type is `ty`.
    pub fn lone_default(self, instance: &Instance, param: usize, ty: &Type) -> Option<Arc<Body>> {
        let generics = Vec::from_iter(instance.generics.iter().map(Ty::from));
        self.lone(instance.def.item.name.span, |checker| {
            let default = checker.default_argument(&instance.def, &generics, param);
            checker.pass_all(&[default], &[(ty.into(), Coercion::None)])[0]
        })
    }

    /// Lets the arguments decide the lengths of fixed arrays, which may depend on `const` parameters. The interpreter
    /// compares them with the real lengths once it has those values.
    fn with_open_lengths(&mut self, ty: &Ty) -> Ty {
        let Ty::Of(head, parts) = ty else { return ty.clone() };
        let open = |(index, part): (usize, &Ty)| match head {
            Head::Fixed if index == 1 => self.infer.fresh(Class::Any),
            Head::Struct(head) if index >= head.fields.len() => part.clone(),
            _ => self.with_open_lengths(part),
        };
        Ty::Of(head.for_other_parts(), parts.iter().enumerate().map(open).collect())
    }

    /// Fits every argument, and gives the first error with its number. What converts goes last, so that `T` comes
    /// from an array rather than from the number beside it.
    fn fit_all(
        &mut self,
        args: &[Option<&Given>],
        params: &[(Ty, Coercion)],
        writes: bool,
    ) -> Result<(), (usize, Diagnostic)> {
        let is_struct = |ty: &Ty| matches!(self.infer.behind_borrow(ty).head(), Some(Head::Struct(_)));
        let mut order = Vec::from_iter(args.iter().enumerate().filter_map(|(index, arg)| Some((index, (*arg)?))));
        order.sort_by_cached_key(|(index, arg)| {
            let is = |test: fn(&Type) -> bool| arg.ty().is_none_or(|ty| test(&ty));
            (is(Type::is_tuple) && is_struct(&params[*index].0), is(|ty| ty.scalar().is_some()))
        });
        let fit = |(index, arg): (usize, &Given)| {
            Some((index, with_stack(|| self.fit(arg, &params[index].0, params[index].1, writes)).err()?))
        };
        order.into_iter().filter_map(fit).min_by_key(|(index, _)| *index).map_or(Ok(()), Err)
    }

    fn unlike(&self, arg: &dyn std::fmt::Display, param: &Ty) -> Diagnostic {
        TypeDifference::Whole { expected: self.infer.show(param), found: arg.to_string() }.into()
    }

    /// `writes` is whether the arrays of a bundle must be writable.
    fn fit(&mut self, arg: &Given, param: &Ty, coercion: Coercion, writes: bool) -> Result<()> {
        let target = self.infer.behind_borrow(param);
        if let (None, Some(ty), false) = (target.head(), arg.ty(), matches!(arg, Given::Literal { .. })) {
            self.infer.unify(&target, &(&ty.stored()).into());
        }
        let param = self.infer.shallow(param);
        let is_option =
            matches!(param.head(), Some(Head::Struct(head)) if &*head.name.name == "Option" && head.name.origin == 0);
        let fit = |checker: &mut Self, arg: &Given, param: &Ty, writes| {
            with_stack(|| checker.fit(arg, param, Coercion::None, writes))
        };
        match (arg, param.head()) {
            (Given::Refused(reason), _) => Err(RustCallError::Refused { reason: reason.clone() }.into()),
            (_, Some(Head::View { .. })) if coercion == Coercion::Shared => {
                match self.infer.number(&param.parts()[1]).or_bug("a view has no rank") {
                    rank if *arg == Given::Typed(Type::SharedSize(rank)) => Ok(()),
                    rank => Err(RustCallError::NeedsSharedSize { rank }.into()),
                }
            }
            (Given::Function(..), Some(Head::Function)) => Ok(()),
            (_, Some(Head::Function)) => Err(RustCallError::Function.into()),
            (_, Some(Head::List)) if writes => Err(RustCallError::WrittenList.into()),
            (Given::Nothing, _) if is_option => Ok(()),
            (_, _) if is_option && !matches!(arg, Given::Typed(ty) if ty.optional().is_some()) => {
                fit(self, arg, &param.parts()[1], writes)
            }
            (Given::Typed(ty), _) => self.fit_typed(ty, &param, coercion, writes),
            (_, Some(&Head::Ref { writable })) if self.infer.any(&target, &Ty::is_handle) => {
                fit(self, arg, &target, writable)
            }
            (_, Some(Head::Ref { writable: true })) => Err(RustCallError::NeedsMut.into()),
            (_, Some(Head::Ref { .. })) => fit(self, arg, &target, false),
            (Given::Literal { is_float }, _) => {
                let fits = self.infer.narrow(&param, if *is_float { Class::Float } else { Class::Number });
                if fits { Ok(()) } else { Err(self.unlike(arg, &param)) }
            }
            (Given::Tuple(parts), Some(Head::Fixed))
                if self.infer.unify(&param.parts()[1], &Ty::number(parts.len())) =>
            {
                parts.iter().try_for_each(|part| fit(self, part, &param.parts()[0], writes))
            }
            (Given::List(items), Some(Head::Fixed | Head::List)) => {
                items.iter().try_for_each(|item| fit(self, item, &param.parts()[0], writes))
            }
            (Given::List(_), _) if param.is_array() => Err(RustCallError::ListAsArray.into()),
            (Given::Tuple(parts), Some(Head::Tuple | Head::Struct(_))) if param.variants().is_empty() => {
                self.fit_fields(Vec::from_iter(parts.iter().map(Some)), &param, writes)
            }
            (Given::Fields(fields), Some(Head::Struct(head))) if head.variants.is_empty() => {
                if let Some((extra, _)) = fields.iter().find(|(name, _)| !head.fields.contains(name)) {
                    return Err(TypeDifference::ExtraField {
                        path: extra.to_string(),
                        expected: self.infer.show(&param),
                    }
                    .into());
                }
                let find = |name: &Arc<str>| fields.iter().find(|(given, _)| given == name).map(|(_, field)| field);
                self.fit_fields(head.fields.iter().map(find).collect(), &param, writes)
            }
            _ => Err(self.unlike(arg, &param)),
        }
    }

    fn fit_typed(&mut self, arg: &Type, param: &Ty, coercion: Coercion, writes: bool) -> Result<()> {
        let target = self.infer.behind_borrow(param);
        let fit = |checker: &mut Self, arg: &Type, param: &Ty, writes| {
            with_stack(|| checker.fit(&Given::Typed(arg.clone()), param, Coercion::None, writes))
        };
        match (arg, param.head()) {
            (Type::List(item), _) if param.is_array() && item.is_plain() => {
                self.fit_typed(&Type::View { element: item.clone(), rank: 1, writable: false }, param, coercion, writes)
            }
            (Type::View { .. } | Type::Ref { .. } | Type::Fixed(..), _) if param.is_array() => {
                self.fit_array(arg, param, coercion == Coercion::AnyRank)?;
                require_mut(arg, writes || param.is(&Head::View { writable: true }))
            }
            (Type::View { element, rank: 1, .. }, Some(Head::List)) => self.require_alike(element, &param.parts()[0]),
            (Type::View { element, rank, .. }, Some(Head::Fixed)) => {
                let level = (0..*rank).try_fold(param.clone(), |level, _| self.repeated_part(&level));
                let level = level.ok_or_else(|| self.unlike(arg, param))?;
                self.require_alike(element, &level)
            }
            (_, Some(&Head::Ref { writable })) => match arg {
                _ if self.infer.any(&target, &Ty::is_handle) => fit(self, arg, &target, writable),
                Type::View { rank: 1, .. } | Type::Ref { .. } => {
                    self.require_alike(arg.element(), &target).and_then(|()| require_mut(arg, writable))
                }
                _ if writable => Err(RustCallError::NeedsMut.into()),
                _ => fit(self, arg, &target, false),
            },
            (Type::Ref { target, .. }, _) => fit(self, target, param, false),
            (Type::Scalar(from), Some(Head::Scalar(to))) if *from != Scalar::Bool && *to != Scalar::Bool => Ok(()),
            (_, Some(Head::Tuple | Head::Struct(_))) if arg.is_tuple() && param.variants().is_empty() => {
                let fields = Vec::from_iter(arg.fields().iter().map(|field| Given::Typed(field.ty.clone())));
                self.fit_fields(fields.iter().map(Some).collect(), param, writes)
            }
            _ => self.require_alike(arg, param),
        }
    }

    /// The one type of all the parts of a fixed array, or of a struct that is laid out as one.
    fn repeated_part(&self, ty: &Ty) -> Option<Ty> {
        match self.infer.shallow(ty) {
            Ty::Of(Head::Fixed, parts) => Some(parts[0].clone()),
            other => Some(self.infer.resolve(&other).ok()?.repeated()?.0.into()),
        }
    }

    fn fit_array(&mut self, arg: &Type, param: &Ty, any_rank: bool) -> Result<()> {
        let (mut element, rank) = (param.parts()[0].clone(), &param.parts()[1]);
        let (lent, axes) = (if let Type::Fixed(..) = arg { arg } else { arg.element() }, arg.rank().unwrap_or(0));
        // An element that is still to be inferred keeps all the levels that the rank does not need.
        let levels = match self.infer.innermost(&element).head() {
            None => self.infer.number(rank).unwrap_or(1).saturating_sub(axes).min(lent.fixed_depth()),
            Some(_) => lent.fixed_depth().saturating_sub(self.fixed_depth(&element)),
        };
        let (lent, mut found) = ((0..levels).fold(lent, |level, _| level.element()), axes + levels);
        if found == 0 {
            return Err(self.unlike(arg, param));
        }
        // The last axes may be the parts of each element, as the colours of pixels are.
        let depth = |ty: &Type| std::iter::successors(Some(ty), |ty| Some(ty.repeated()?.0)).count();
        while found > self.infer.number(rank).unwrap_or(1)
            && let Some(part) = self.repeated_part(&element)
            && std::iter::successors(Some(element.clone()), |ty| self.repeated_part(ty)).count() > depth(lent)
            && (lent.fields().is_empty() || self.infer.shallow(&element).is(&Head::Fixed))
        {
            (element, found) = (part, found - 1);
        }
        let has_rank = any_rank && found <= MAX_RANK || self.infer.unify(rank, &Ty::number(found));
        self.require_alike(lent, &element)?;
        if has_rank { Ok(()) } else { Err(RustCallError::Rank { expected: self.infer.show(rank), found }.into()) }
    }

    /// `args` are in the order of the fields.
    fn fit_fields(&mut self, args: Vec<Option<&Given>>, param: &Ty, writes: bool) -> Result<()> {
        let names = param.field_names();
        if let Some(field) = names.get(args.iter().take_while(|arg| arg.is_some()).count()) {
            return Err(
                TypeDifference::MissingField { path: field.to_string(), expected: self.infer.show(param) }.into()
            );
        } else if args.len() > names.len() {
            return Err(RustCallError::TooManyFields { ty: self.infer.show(param), has: names.len() }.into());
        }
        let fields: Vec<_> = param.parts().iter().map(|ty| (ty.clone(), Coercion::None)).collect();
        self.fit_all(&args, &fields, writes)
            .map_err(|(index, error)| error.with(RustCallError::InField { field: names[index].clone() }))
    }

    fn require_alike(&mut self, arg: &Type, param: &Ty) -> Result<()> {
        // A struct that stands for a fixed array gives it its length.
        let as_fixed = arg.repeated().filter(|_| self.infer.shallow(param).is(&Head::Fixed));
        let parts = as_fixed.map_or(arg.into(), |(part, len)| Ty::fixed(part.into(), Ty::number(len)));
        self.infer.unify_parts(param, &parts);
        match self.infer.resolve(param) {
            Ok(expected) => arg.require_alike(&expected),
            Err(_) => Err(self.unlike(arg, param)),
        }
    }
}
