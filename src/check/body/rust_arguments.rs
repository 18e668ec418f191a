//! Fits arguments from Rust to a signature. Unifying them with its parameters also infers its generic arguments.
//!
//! Rust has no literals that adapt, and cannot name a script's types, so it has conversions that a script lacks: a
//! number becomes any number that holds it, a tuple or a struct any struct that is alike, the levels of a Rust array
//! become axes, and an array of one element a borrow of that element.

use super::Checker;
use super::signature::Coercion;
use crate::check::Def;
use crate::check::errors::RustCallError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::Body;
use crate::diagnostic::{Diagnostic, OrBug, Result, with_stack};
use crate::types::{MAX_RANK, Scalar, Type, TypeDifference};

fn require_mut(arg: &Type, is_written: bool) -> Result<()> {
    let is_writable = matches!(arg, Type::View { writable: true, .. } | Type::Ref { writable: true, .. });
    if is_written && !is_writable { Err(RustCallError::NeedsMut.into()) } else { Ok(()) }
}

impl Def {
    /// Says that `error` is about the argument from Rust for parameter number `index`.
    pub fn bad_argument(&self, index: usize, error: Diagnostic) -> Diagnostic {
        let param = &self.function().or_bug("what is no function has arguments").params[index].name;
        error.with(RustCallError::InArgument { param: param.text.clone(), name: self.name().clone() }).at(param.span)
    }
}

impl Checker<'_> {
    /// The generic arguments of `def` that these arguments imply.
    pub fn infer_from_rust(&mut self, def: &Def, args: &[Type]) -> Result<Vec<Type>> {
        let (function, generics) =
            (def.function().or_bug("what is no function is called"), self.generic_args(def, &[]));
        let signature = self.inside(def, &generics, |checker| checker.signature(def, function, &[]));
        // Lengths that depend on the generic arguments are not known yet, so an error here may be none.
        let fitted = self.fit_all(args, &signature.params, false);
        let resolve = |(generic, ty): (&crate::syntax::ast::Generic, &Ty)| {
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
    pub fn fit_from_rust(&mut self, def: &Def, body: &Body, args: &[Type]) -> Result<Vec<Type>> {
        let mut params = Vec::new();
        for param in &body.header.params {
            let ty = Ty::from(&body.local(param.local).ty);
            let coercion = if param.any_rank { Coercion::AnyRank } else { Coercion::None };
            params.push(match param.is_shared {
                true => (ty, Coercion::Shared),
                false => (if body.dependent { self.with_open_lengths(&ty) } else { ty }, coercion),
            });
        }
        self.fit_all(args, &params, false).map_err(|(index, error)| def.bad_argument(index, error))?;
        Ok(params.iter().map(|(ty, _)| self.infer.resolve(ty).ok().or_bug("a fitted parameter has no type")).collect())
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
        Ty::Of(head.clone(), parts.iter().enumerate().map(open).collect())
    }

    /// Fits every argument, and gives the first error with its number. What converts goes last, so that `T` comes
    /// from an array rather than from the number beside it.
    fn fit_all(&mut self, args: &[Type], params: &[(Ty, Coercion)], writes: bool) -> Result<(), (usize, Diagnostic)> {
        let is_struct = |ty: &Ty| matches!(self.infer.behind_borrow(ty).head(), Some(Head::Struct(_)));
        let mut order: Vec<usize> = (0..args.len()).collect();
        order.sort_by_key(|&index| {
            (args[index].is_tuple() && is_struct(&params[index].0), args[index].scalar().is_some())
        });
        let fit =
            |index: usize| Some((index, self.fit(&args[index], &params[index].0, params[index].1, writes).err()?));
        order.into_iter().filter_map(fit).min_by_key(|(index, _)| *index).map_or(Ok(()), Err)
    }

    /// `writes` is whether the arrays of a bundle must be writable.
    fn fit(&mut self, arg: &Type, param: &Ty, coercion: Coercion, writes: bool) -> Result<()> {
        let target = self.infer.behind_borrow(param);
        if target.head().is_none() {
            self.infer.unify(&target, &(&arg.stored()).into());
        }
        let param = self.infer.shallow(param);
        let fit =
            |checker: &mut Self, arg, param, writes| with_stack(|| checker.fit(arg, param, Coercion::None, writes));
        match (arg, param.head()) {
            (_, Some(Head::View { .. })) if coercion == Coercion::Shared => {
                match self.infer.number(&param.parts()[1]).or_bug("a view has no rank") {
                    rank if *arg == Type::SharedSize(rank) => Ok(()),
                    rank => Err(RustCallError::NeedsSharedSize { rank }.into()),
                }
            }
            (_, Some(Head::Function)) => Err(RustCallError::Function.into()),
            (Type::List(item), _) if param.is_array() && item.is_plain() => {
                self.fit(&Type::View { element: item.clone(), rank: 1, writable: false }, &param, coercion, writes)
            }
            (Type::View { .. } | Type::Ref { .. } | Type::Fixed(..), _) if param.is_array() => {
                self.fit_array(arg, &param, coercion == Coercion::AnyRank)?;
                require_mut(arg, writes || param.is(&Head::View { writable: true }))
            }
            (_, Some(Head::List)) if writes => Err(RustCallError::WrittenList.into()),
            (Type::View { element, rank: 1, .. }, Some(Head::List)) => self.require_alike(element, &param.parts()[0]),
            (_, Some(&Head::Ref { writable })) => match arg {
                _ if self.infer.any(&target, &Ty::is_handle) => fit(self, arg, &target, writable),
                Type::View { rank: 1, .. } | Type::Ref { .. } => {
                    self.require_alike(arg.element(), &target).and_then(|()| require_mut(arg, writable))
                }
                _ if writable => Err(RustCallError::NeedsMut.into()),
                _ => fit(self, arg, &target, false),
            },
            (Type::Ref { target, .. }, _) => fit(self, target, &param, false),
            (Type::Scalar(from), Some(Head::Scalar(to))) if *from != Scalar::Bool && *to != Scalar::Bool => Ok(()),
            (_, Some(Head::Tuple | Head::Struct(_))) if arg.is_tuple() && param.variants().is_empty() => {
                self.fit_fields(arg, &param, writes)
            }
            _ => self.require_alike(arg, &param),
        }
    }

    fn fit_array(&mut self, arg: &Type, param: &Ty, any_rank: bool) -> Result<()> {
        let (element, rank) = (&param.parts()[0], &param.parts()[1]);
        let (lent, axes) = (if let Type::Fixed(..) = arg { arg } else { arg.element() }, arg.rank().unwrap_or(0));
        // An element that is still to be inferred keeps all the levels that the rank does not need.
        let levels = match self.infer.innermost(element).head() {
            None => self.infer.number(rank).unwrap_or(1).saturating_sub(axes).min(lent.fixed_depth()),
            Some(_) => lent.fixed_depth().saturating_sub(self.fixed_depth(element)),
        };
        let found = axes + levels;
        if found == 0 {
            return Err(TypeDifference::Whole { expected: self.infer.show(param), found: arg.to_string() }.into());
        }
        let has_rank = any_rank && found <= MAX_RANK || self.infer.unify(rank, &Ty::number(found));
        self.require_alike((0..levels).fold(lent, |level, _| level.element()), element)?;
        if has_rank { Ok(()) } else { Err(RustCallError::Rank { expected: self.infer.show(rank), found }.into()) }
    }

    fn fit_fields(&mut self, tuple: &Type, param: &Ty, writes: bool) -> Result<()> {
        let names = param.field_names();
        let args: Vec<Type> = tuple.fields().iter().map(|field| field.ty.clone()).collect();
        if let Some(field) = names.get(args.len()) {
            return Err(
                TypeDifference::MissingField { path: field.to_string(), expected: self.infer.show(param) }.into()
            );
        } else if args.len() > names.len() {
            return Err(RustCallError::TooManyFields { ty: self.infer.show(param), has: names.len() }.into());
        }
        let fields: Vec<_> = param.parts().iter().map(|ty| (ty.clone(), Coercion::None)).collect();
        with_stack(|| self.fit_all(&args, &fields, writes))
            .map_err(|(index, error)| error.with(RustCallError::InField { field: names[index].clone() }))
    }

    fn require_alike(&mut self, arg: &Type, param: &Ty) -> Result<()> {
        self.infer.unify_parts(param, &arg.into());
        match self.infer.resolve(param) {
            Ok(expected) => arg.require_alike(&expected),
            Err(_) => Err(TypeDifference::Whole { expected: self.infer.show(param), found: arg.to_string() }.into()),
        }
    }
}
