//! Rust's structs and closures, for scripts to use.

use super::callbacks::{self, Role};
use super::descriptor::{require_alike, require_name};
use super::{Descriptor, Engine, Error, Plain, plain};
use crate::check::{ModuleId, Program};
use crate::diagnostic::{Diagnostic, Result, with_stack};
use crate::interp::Value;
use crate::runtime::{Layout, Session};
use crate::types::{Scalar, Type};
use std::fmt::Display;
use std::sync::Arc;

/// What a host function takes or returns: a [`Plain`] type, `String` for `str`, `Vec<T>` for a copy of an `Array<T>`,
/// or `()`.
///
/// It cannot be implemented outside gk.
pub trait HostValue: Sized {
    #[doc(hidden)]
    fn ty() -> Result<Type, Error>;

    /// # Safety
    /// `ty` is what [`HostValue::ty`] gives.
    #[doc(hidden)]
    unsafe fn from_script(session: &mut Session, value: &Value, ty: &Type) -> Result<Self>;

    /// # Safety
    /// As for [`HostValue::from_script`].
    #[doc(hidden)]
    unsafe fn to_script(self, session: &mut Session, ty: &Type) -> Result<Value>;
}

/// What a host function returns: a [`HostValue`], or a `Result` of one whose error becomes a fault.
///
/// It cannot be implemented outside gk.
pub trait HostResult {
    #[doc(hidden)]
    type Value: HostValue;

    #[doc(hidden)]
    fn outcome(self) -> Result<Self::Value>;
}

/// A closure that takes up to 16 [`HostValue`]s, whose types are the tuple `Params`, and returns a [`HostResult`].
///
/// It cannot be implemented outside gk.
pub trait HostFunction<Params>: Send + Sync + 'static {
    /// The types of the parameters and of the result, and the closure as the interpreter calls it.
    #[doc(hidden)]
    fn erase(self) -> Result<(Vec<Type>, Type, crate::interp::HostFunction), Error>;
}

impl<T: Plain> HostValue for T {
    fn ty() -> Result<Type, Error> {
        Ok(T::descriptor()?.0)
    }

    unsafe fn from_script(_: &mut Session, value: &Value, ty: &Type) -> Result<T> {
        // SAFETY: `ty` is the descriptor of `T`.
        Ok(unsafe { plain::from_value(ty, value) })
    }

    unsafe fn to_script(self, _: &mut Session, ty: &Type) -> Result<Value> {
        // SAFETY: `ty` is the descriptor of `T`.
        unsafe { plain::load(ty, (&raw const self).cast()) }
    }
}

impl<T: Plain> HostValue for Vec<T> {
    fn ty() -> Result<Type, Error> {
        Ok(Type::Array(Arc::new(T::ty()?), 1))
    }

    unsafe fn from_script(session: &mut Session, value: &Value, ty: &Type) -> Result<Vec<T>> {
        let Value::Array(array) = value else { return Ok(Vec::new()) };
        // SAFETY: the element type is the descriptor of `T`.
        unsafe { plain::download(session, ty.element(), array) }
    }

    unsafe fn to_script(self, session: &mut Session, ty: &Type) -> Result<Value> {
        let (device, layout) = (session.device()?.clone(), Layout::contiguous(&[self.len()], size_of::<T>())?);
        let upload = |bytes: &[u8]| Ok(Value::Array(Arc::new(session.upload(&device, layout, bytes)?)));
        // SAFETY: these are valid values, and the element type is the descriptor of `T`.
        unsafe { plain::with_bytes(ty.element(), self.as_ptr().cast(), layout.bytes(), upload) }
    }
}

impl HostValue for String {
    fn ty() -> Result<Type, Error> {
        Ok(Type::Str)
    }

    unsafe fn from_script(_: &mut Session, value: &Value, _: &Type) -> Result<String> {
        Ok(value.text().to_owned())
    }

    unsafe fn to_script(self, _: &mut Session, _: &Type) -> Result<Value> {
        Ok(Value::Str(self.into()))
    }
}

impl HostValue for () {
    fn ty() -> Result<Type, Error> {
        Ok(Type::unit())
    }

    unsafe fn from_script(_: &mut Session, _: &Value, _: &Type) -> Result<()> {
        Ok(())
    }

    unsafe fn to_script(self, _: &mut Session, _: &Type) -> Result<Value> {
        Ok(Value::UNIT)
    }
}

impl<T: HostValue> HostResult for T {
    type Value = T;

    fn outcome(self) -> Result<T> {
        Ok(self)
    }
}

impl<T: HostValue, E: Display> HostResult for Result<T, E> {
    type Value = T;

    fn outcome(self) -> Result<T> {
        self.map_err(|error| Diagnostic::fault(error.to_string().trim_start_matches("error: ")))
    }
}

macro_rules! closure {
    ($($param:ident $at:tt)*) => {
        impl<Closure, Returned: HostResult, $($param: HostValue),*> HostFunction<($($param,)*)> for Closure
        where
            Closure: Fn($($param),*) -> Returned + Send + Sync + 'static,
        {
            fn erase(self) -> Result<(Vec<Type>, Type, crate::interp::HostFunction), Error> {
                let types: (Vec<Type>, Type) = (vec![$($param::ty()?),*], Returned::Value::ty()?);
                let (params, result) = types.clone();
                let call = move |session: &mut Session, _args: &[Value]| {
                    // SAFETY: each type is the one that was given for this parameter.
                    let _taken = ($(unsafe { $param::from_script(session, &_args[$at], &types.0[$at])? },)*);
                    let value = callbacks::run(Role::HostFunction, || self($(_taken.$at),*).outcome())?;
                    // SAFETY: this is the type that was given for the result.
                    unsafe { value.to_script(session, &types.1) }
                };
                Ok((params, result, Arc::new(call)))
            }
        }
    };
}

closure!();
for_tuples!(closure);

impl Engine {
    /// Lets all later source name a Rust struct, and the structs in its fields.
    pub fn register<T: Plain>(&self) -> Result<(), Error> {
        self.register_descriptor(&T::descriptor()?)
    }

    /// Lets all later source name a struct, and the structs in its fields. A name can be given to only one type.
    pub fn register_descriptor(&self, descriptor: &Descriptor) -> Result<(), Error> {
        if !matches!(&descriptor.0, Type::Record(record) if record.name.is_some()) {
            return Err(self.refusal(format!("only a struct can be registered, and `{descriptor}` is not one")));
        }
        self.declare_structs(&mut self.0.program.lock(), &descriptor.0)
    }

    fn declare_structs(&self, program: &mut Program, ty: &Type) -> Result<(), Error> {
        let refuse =
            |why: String| Error::refusal(Diagnostic::fault(format!("cannot register `{ty}`: {why}")), self.0.color);
        let record = match ty {
            Type::Record(record) => record,
            Type::Fixed(element, _) | Type::Array(element, _) => return self.declare_structs(program, element),
            _ => return Ok(()),
        };
        record.fields.iter().try_for_each(|field| with_stack(|| self.declare_structs(program, &field.ty)))?;
        let Some(name) = record.name.as_ref().map(|name| &*name.name) else { return Ok(()) };
        if !record.generics.is_empty() {
            return Err(refuse("it has generics".into()));
        } else if Scalar::from_name(name).is_some()
            || ["str", "Array", "Device", "Stream", "Team", "Region"].contains(&name)
        {
            return Err(refuse("that is the name of a built-in type".into()));
        } else if name.starts_with('_') {
            return Err(refuse("a name that starts with `_` is private".into()));
        } else if program.module(ModuleId::APPLICATION).items.contains_key(name) {
            let known = program.type_named(ModuleId::APPLICATION, name).unwrap_or_else(Type::unit);
            return require_alike(ty, &known).map_err(|why| refuse(format!("that name is taken, and {why}")));
        }
        let fields: Vec<String> = record.fields.iter().map(|field| format!("{}: {}", field.name, field.ty)).collect();
        let declared = program.declare_for_all(&format!("struct {name} {{ {} }}", fields.join(", ")));
        declared.map(drop).map_err(|error| refuse(error.message.clone()))
    }

    /// Lets the host code of all later source call a closure. The structs in its signature are registered too.
    ///
    /// Its error or panic is a fault of the script. It may use the engine, but where that would wait for the code that
    /// called it, it gets an error instead: for an array that is in use, and for `eval` and `compile` during an `eval`.
    /// A closure that holds the engine keeps it alive for ever.
    ///
    /// ```
    /// let engine = gk::Engine::new()?;
    /// engine.register_function("parse", |text: String| text.parse::<i64>())?;
    /// assert_eq!(engine.eval::<i64>(r#"parse("20") + 1"#)?, 21);
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn register_function<Params>(&self, name: &str, function: impl HostFunction<Params>) -> Result<(), Error> {
        require_name("function", name)?;
        let (params, result, call) = function.erase()?;
        let mut program = self.0.program.lock();
        let refuse =
            |why: &str| Error::refusal(Diagnostic::fault(format!("cannot register `{name}`: {why}")), self.0.color);
        params.iter().chain([&result]).try_for_each(|ty| self.declare_structs(&mut program, ty))?;
        if name.starts_with('_') {
            return Err(refuse("a name that starts with `_` is private"));
        } else if program.module(ModuleId::APPLICATION).items.contains_key(name) {
            return Err(refuse("that name is taken"));
        }
        let params: Vec<String> = params.iter().enumerate().map(|(at, ty)| format!("a{at}: {ty}")).collect();
        let result = if result.is_unit() { String::new() } else { format!(" -> {result}") };
        let declared = program.declare_for_all(&format!("fn {name}({}){result};", params.join(", ")));
        self.0.functions.write().insert(declared.map_err(|error| refuse(&error.message))?.serial, call);
        Ok(())
    }
}
