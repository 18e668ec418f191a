//! Arguments that are built at run time.

use super::erased::{AnyArg, Kind};
use crate::diagnostic::Diagnostic;
use crate::engine::data::descriptor::MAX_DEPTH;
use crate::engine::errors::{ArgumentError, DescriptorError, ValueError};
use crate::engine::{Arg, Array, Error, Function};
use crate::runtime::Layout;
use crate::types::Scalar;
use std::sync::Arc;

/// Any one argument. A `Vec` of them is all the arguments of a call.
///
/// ```
/// use gk::Argument;
///
/// let module = gk::Engine::new()?.compile("
///     struct Line { slope: f32, offset: f32 }
///     fn at(line: Line, x: f32, times: f32 = 1.0) -> f32 { times * (line.slope * x + line.offset) }
/// ")?;
/// let line = Argument::fields([("offset", Argument::integer(1)), ("slope", Argument::float(0.5))]);
/// let args = vec![line, Argument::new(4f32)?.named("x")];
/// assert_eq!(module.call::<f32>("at", args)?, 3.0);
/// # Ok::<(), gk::Error>(())
/// ```
pub struct Argument<'h>(AnyArg<'h>);

impl<'h> Argument<'h> {
    /// What `arg` is as an argument.
    pub fn new(arg: impl Arg<'h, 'static>) -> Result<Argument<'h>, Error> {
        arg.erase().map(Argument)
    }

    /// A literal, which fits any integer type that holds it, and is rounded to any float type.
    pub fn integer(number: i64) -> Argument<'h> {
        Argument(AnyArg(Kind::Literal(Scalar::I64, number as u64)))
    }

    /// A literal, which is rounded to any float type.
    pub fn float(number: f64) -> Argument<'h> {
        Argument(AnyArg(Kind::Literal(Scalar::F64, number.to_bits())))
    }

    /// `None`, of any `Option`. Any other argument is `Some` of itself where an `Option` is expected.
    pub fn none() -> Argument<'h> {
        Argument(AnyArg(Kind::Nothing))
    }

    /// For a parameter of a type such as `fn(f32) -> f32`.
    pub fn function(function: &Function) -> Argument<'h> {
        Argument(AnyArg(Kind::Function(function.clone())))
    }

    /// The one element of `array`, as a value or a borrow of one. The call may write it, unless `array` is read-only.
    pub fn element<T>(array: &mut Array<T>) -> Argument<'h> {
        let (whole, layout) = (&array.writable, *array.writable.layout());
        if layout.count() != 1 {
            return Argument::refusal(ArgumentError::NotOneValue);
        }
        let element = whole.part(Layout::single(layout.offset, layout.element_size));
        Argument(AnyArg(Kind::Device(array.element.clone(), Arc::new(element), !whole.is_read_only())))
    }

    /// A tuple, a fixed array, or the fields of a struct in their order.
    pub fn tuple(parts: impl IntoIterator<Item = Argument<'h>>) -> Argument<'h> {
        Argument::nested(Kind::Parts(parts.into_iter().map(|part| part.0).collect()))
    }

    /// A `Vec` or a fixed array.
    pub fn list(items: impl IntoIterator<Item = Argument<'h>>) -> Argument<'h> {
        Argument::nested(Kind::List(items.into_iter().map(|item| item.0).collect()))
    }

    /// The fields of a struct by their names, in any order.
    pub fn fields<N: AsRef<str>>(fields: impl IntoIterator<Item = (N, Argument<'h>)>) -> Argument<'h> {
        let fields: Vec<(Arc<str>, _)> = fields.into_iter().map(|(name, it)| (name.as_ref().into(), it.0)).collect();
        let mut seen = rustc_hash::FxHashSet::default();
        match fields.iter().find(|(name, _)| !seen.insert(name.clone())) {
            Some((name, _)) => Argument::refusal(ValueError::FieldTwice { field: name.to_string() }),
            None => Argument::nested(Kind::Fields(fields)),
        }
    }

    /// Stands for what a binding cannot convert. The call is refused with `reason` and the name of the parameter.
    /// If there is an argument that it is `like`, a mismatch of that one's type is reported instead.
    pub fn refused(reason: &str, like: Option<Argument<'h>>) -> Argument<'h> {
        Argument::nested(Kind::Refused(reason.into(), like.map(|like| Box::new(like.0))))
    }

    /// The same, for the parameter of this name. Named arguments come last.
    pub fn named(self, name: &str) -> Argument<'h> {
        let arg = match self.0.0 {
            Kind::Named(_, arg) => arg,
            kind => Box::new(AnyArg(kind)),
        };
        Argument(AnyArg(Kind::Named(name.into(), arg)))
    }

    fn refusal(error: impl Into<Diagnostic>) -> Argument<'h> {
        Argument::refused(&error.into().to_string(), None)
    }

    /// Bounds every recursion over an argument.
    fn nested(kind: Kind<'h>) -> Argument<'h> {
        let arg = AnyArg(kind);
        if arg.depth() > MAX_DEPTH { Argument::refusal(DescriptorError::TooDeep) } else { Argument(arg) }
    }
}

arguments! {
    [] Argument<'h> => |argument| Ok(argument.0);
    [] &Function => |function| Ok(Argument::function(function).0);
}

debug_as!(Argument<'_>, |argument| "Argument({})", argument.0.given());
