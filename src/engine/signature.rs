//! Finds what a name means for some arguments from Rust, and checks them against its parameters.

use super::argument::Given;
use super::descriptor::require_alike;
use super::{Engine, Error};
use crate::check::tree::Param;
use crate::check::{Instance, ModuleId, Program};
use crate::diagnostic::{Diagnostic, ErrorKind, counted, with_stack};
use crate::types::{MAX_RANK, Scalar, Type};
use std::sync::Arc;

/// A function or kernel, for arguments of certain types.
pub(super) struct Signature {
    pub instance: Arc<Instance>,
    /// As [`Given::ty`] gives them.
    pub given: Vec<Type>,
    /// The types that they become.
    pub params: Vec<Type>,
    /// Whether each is a scalar, or a view whose elements are those of its parameter.
    pub is_simple: bool,
}

pub(super) fn fixed_levels(ty: &Type) -> usize {
    std::iter::successors(Some(ty), |ty| Some(ty.element())).take_while(|ty| matches!(ty, Type::Fixed(..))).count()
}

/// The type of the elements that `given` lends, and their rank, once all but `kept` levels of fixed array are axes.
fn as_view(given: &Type, kept: usize) -> (&Type, usize) {
    let element = if let Type::View { .. } | Type::Ref { .. } = given { given.element() } else { given };
    let levels = fixed_levels(element).saturating_sub(kept);
    ((0..levels).fold(element, |level, _| level.element()), given.rank().unwrap_or(0) + levels)
}

fn is_writable(given: &Type) -> bool {
    matches!(given, Type::View { writable: true, .. } | Type::Ref { writable: true, .. })
}

/// `writes` is whether the arrays in a bundle must be writable.
fn require_fit(given: &Type, wanted: &Type, any_rank: bool, writes: bool) -> Result<(), String> {
    let needs_mut = || Err("it is written to, so it needs `&mut`".to_owned());
    match (given, wanted) {
        (_, Type::Function(_)) => Err("Rust cannot pass a function; pass it from a function in gk".into()),
        (Type::View { .. } | Type::Ref { .. } | Type::Fixed(..), _) if let Some(rank) = wanted.rank() => {
            let (element, found) = as_view(given, fixed_levels(wanted.element()));
            if found == 0 {
                return Err(format!("expected `{wanted}`, found `{given}`"));
            }
            require_alike(element, wanted.element())?;
            if found != rank && !(any_rank && found <= MAX_RANK) {
                return Err(format!("expected an array of rank {rank}, found one of rank {found}"));
            }
            if (writes || is_writable(wanted)) && !is_writable(given) { needs_mut() } else { Ok(()) }
        }
        (_, Type::Ref { target, writable }) if !target.is_plain() => require_fit(given, target, false, *writable),
        (Type::View { element, rank: 1, .. } | Type::Ref { target: element, .. }, Type::Ref { target, writable }) => {
            require_alike(element, target)?;
            if *writable && !is_writable(given) { needs_mut() } else { Ok(()) }
        }
        (_, Type::Ref { writable: true, .. }) => needs_mut(),
        (_, Type::Ref { target, .. }) => require_fit(given, target, false, false),
        (Type::Ref { target, .. }, _) => require_fit(target, wanted, false, false),
        (Type::Scalar(from), Type::Scalar(to)) if *from != Scalar::Bool && *to != Scalar::Bool => Ok(()),
        (Type::Record(tuple), Type::Record(record))
            if tuple.name.is_none() && tuple.fields.len() == record.fields.len() =>
        {
            tuple.fields.iter().zip(&record.fields).try_for_each(|(given, field)| {
                require_fit(&given.ty, &field.ty, false, writes)
                    .map_err(|why| format!("the field `{}`: {why}", field.name))
            })
        }
        (Type::Record(tuple), Type::Record(record)) if tuple.name.is_none() => {
            match record.fields.get(tuple.fields.len()) {
                Some(missing) => Err(format!("the field `{}` of `{wanted}` is missing", missing.name)),
                None => Err(format!("`{wanted}` has only {}", counted(record.fields.len(), "field"))),
            }
        }
        _ => require_alike(given, wanted),
    }
}

fn require_param(given: &Type, wanted: &Type, param: &Param) -> Result<(), String> {
    match (given, wanted.rank().filter(|_| param.is_shared)) {
        (Type::SharedSize(found), Some(rank)) if *found == rank => Ok(()),
        (_, Some(rank)) => {
            Err(format!("it is shared memory, so it takes a `SharedSize` of {}", counted(rank, "extent")))
        }
        _ => require_fit(given, wanted, param.any_rank, false),
    }
}

/// `wanted` with the lengths of the fixed arrays in `given`. Where lengths depend on `const` parameters, the
/// interpreter compares this with the real type once it has their values.
fn with_lengths(wanted: &Type, given: &Type) -> Type {
    let element = || Arc::new(with_lengths(wanted.element(), as_view(given, fixed_levels(wanted.element())).0));
    let changed = with_stack(|| match (wanted, given) {
        (Type::View { rank, writable, .. }, _) => {
            Some(Type::View { element: element(), rank: *rank, writable: *writable })
        }
        (Type::Array(_, rank), _) => Some(Type::Array(element(), *rank)),
        (Type::Ref { writable, .. }, _) => Some(Type::Ref { target: element(), writable: *writable }),
        (_, Type::Ref { target, .. }) => Some(with_lengths(wanted, target)),
        (Type::Fixed(wanted, _), Type::Fixed(given, len)) => Type::fixed(with_lengths(wanted, given), *len).ok(),
        (Type::Record(own), Type::Record(other)) if own.fields.len() == other.fields.len() => {
            let fields =
                own.fields.iter().zip(&other.fields).map(|(a, b)| (a.name.clone(), with_lengths(&a.ty, &b.ty)));
            Type::record(own.name.clone(), own.generics.clone(), fields.collect()).ok()
        }
        _ => None,
    });
    changed.unwrap_or_else(|| wanted.clone())
}

/// `ty` with each struct replaced by the one of its name in `module`, which must be alike.
pub(super) fn as_known(program: &mut Program, module: ModuleId, ty: &Type) -> Result<Type, String> {
    let mut known = |ty: &Type| with_stack(|| as_known(program, module, ty));
    Ok(match ty {
        Type::Fixed(element, len) => Type::Fixed(Arc::new(known(element)?), *len),
        Type::View { element, rank, writable } => {
            Type::View { element: Arc::new(known(element)?), rank: *rank, writable: *writable }
        }
        Type::Ref { target, writable } => Type::Ref { target: Arc::new(known(target)?), writable: *writable },
        Type::Record(record) if let Some(name) = &record.name => match program.type_named(module, &name.name) {
            Some(known) => require_alike(ty, &known).map(|()| known)?,
            None => ty.clone(),
        },
        Type::Record(tuple) => {
            let fields = tuple.fields.iter().map(|field| known(&field.ty)).collect::<Result<_, _>>()?;
            Type::tuple(fields).unwrap_or_else(|_| ty.clone())
        }
        _ => ty.clone(),
    })
}

/// The type that an argument of type `given` has once it is stored: views are arrays, and borrows their values.
pub(super) fn stored(given: &Type) -> Type {
    match given {
        Type::View { element, rank, .. } => Type::Array(element.clone(), *rank),
        Type::Ref { target, .. } => Type::clone(target),
        Type::Record(tuple) if tuple.name.is_none() => {
            Type::tuple(tuple.fields.iter().map(|field| stored(&field.ty)).collect()).unwrap_or_else(|_| given.clone())
        }
        _ => given.clone(),
    }
}

/// The error for the argument of parameter number `at`.
pub(super) fn bad_argument(instance: &Instance, at: usize, why: &str) -> Diagnostic {
    let param = instance.def.function().and_then(|function| function.params.get(at)).map(|param| &param.name);
    let (name, function) = (param.map_or("", |name| &name.text), instance.def.name());
    let error = Diagnostic::new(ErrorKind::Refused, format!("bad argument for `{name}` of `{function}`: {why}"));
    error.at(param.unwrap_or(&instance.def.item.name).span)
}

fn fitted(instance: Arc<Instance>, given: &[Type]) -> Result<Signature, Diagnostic> {
    let (body, mut params) = (instance.body()?, Vec::new());
    for (at, (param, given)) in body.header.params.iter().zip(given).enumerate() {
        let declared = &body.local(param.local).ty;
        let wanted = if body.dependent && !param.is_shared { with_lengths(declared, given) } else { declared.clone() };
        require_param(given, &wanted, param).map_err(|why| bad_argument(&instance, at, &why))?;
        params.push(wanted);
    }
    let is_simple = given.iter().zip(&params).all(|pair| match pair {
        (Type::Scalar(_), Type::Scalar(_)) => true,
        (Type::View { element, .. }, Type::View { element: wanted, .. }) => {
            fixed_levels(element) == fixed_levels(wanted)
        }
        _ => false,
    });
    Ok(Signature { instance, given: given.to_vec(), params, is_simple })
}

impl Engine {
    /// The first of the functions called `name`, or of the kernels alone, that takes these arguments.
    pub(super) fn signature(
        &self,
        module: ModuleId,
        name: &str,
        only_kernels: bool,
        args: &[Given],
    ) -> Result<Signature, Error> {
        let given = args.iter().map(Given::ty).collect::<Result<Vec<_>, _>>()?;
        let mut program = self.0.program.lock();
        let for_generics = |ty: &Type| {
            let known = as_known(&mut program, module, ty).unwrap_or_else(|_| ty.clone());
            if let Type::Record(_) = known { stored(&known) } else { known }
        };
        let known: Vec<Type> = given.iter().map(for_generics).collect();
        let mut first_errors = None;
        for def in program.overloads(module, name, &known).iter().filter(|def| def.is_kernel() || !only_kernels) {
            match program.called_with(def, &known).and_then(|it| fitted(it, &given).map_err(|error| vec![error])) {
                Ok(signature) => return Ok(signature),
                Err(errors) => drop(first_errors.get_or_insert(errors)),
            }
        }
        let errors = first_errors.unwrap_or_else(|| {
            let found = program.lookup(module, name);
            let declared = found.iter().find_map(|(_, def)| Some((def, def.function()?.params.len())));
            let takes = declared.map_or("other arguments".into(), |(_, count)| counted(count, "argument"));
            let error =
                Diagnostic::new(ErrorKind::Refused, format!("`{name}` takes {takes}, and this gives {}", args.len()));
            vec![declared.into_iter().fold(error, |error, (def, _)| error.at(def.item.name.span))]
        });
        Err(Error::new(&errors, &program.sources, self.0.color))
    }
}
