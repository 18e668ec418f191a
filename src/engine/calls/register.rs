//! Rust's structs and closures, for scripts to use.

use super::item::option_of;
use crate::check::{ModuleId, Program};
use crate::diagnostic::{Diagnostic, Result, with_stack};
use crate::engine::callbacks::{self, Role};
use crate::engine::data::descriptor::require_name;
use crate::engine::data::plain;
use crate::engine::errors::{ApplicationError, RegisterError};
use crate::engine::{Descriptor, Element, Engine, Error, Item, Plain};
use crate::interp::Value;
use crate::runtime::{Layout, Session};
use crate::types::{Type, Variant};
use std::fmt::Display;
use std::sync::Arc;

/// What a host function takes or returns: a [`Plain`] type, `String` for `str`, `Vec<T>` for a copy of an `Array<T>`,
/// `Vec<String>` for a copy of a `Vec<str>`, an `Option` of any of these, or `()`.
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
        unsafe { plain::from_value(ty, value) }
    }

    unsafe fn to_script(self, _: &mut Session, ty: &Type) -> Result<Value> {
        // SAFETY: `ty` is the descriptor of `T`.
        unsafe { plain::value_of(ty, &self) }
    }
}

impl<T: Plain> HostValue for Vec<T> {
    fn ty() -> Result<Type, Error> {
        Ok(Type::Array(Arc::new(T::ty()?), 1))
    }

    unsafe fn from_script(session: &mut Session, value: &Value, _: &Type) -> Result<Vec<T>> {
        plain::filled(value.view_layout().count(), |bytes| session.download(value.array(), bytes))
    }

    unsafe fn to_script(self, session: &mut Session, ty: &Type) -> Result<Value> {
        let (device, layout) = (session.device()?.clone(), Layout::contiguous(&[self.len()], ty.element().size())?);
        T::encode(&self, |_, bytes| Ok(Value::Array(Arc::new(session.upload(&device, layout, bytes)?))))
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
        Ok(Value::of_text(self))
    }
}

impl HostValue for Vec<String> {
    fn ty() -> Result<Type, Error> {
        Self::item_type()
    }

    unsafe fn from_script(_: &mut Session, value: &Value, _: &Type) -> Result<Vec<String>> {
        Ok(value.items().iter().map(|text| text.text().to_owned()).collect())
    }

    unsafe fn to_script(self, _: &mut Session, _: &Type) -> Result<Value> {
        Ok(Value::of_items(self.into_iter().map(Value::of_text).collect()))
    }
}

impl<T: HostValue> HostValue for Option<T> {
    fn ty() -> Result<Type, Error> {
        option_of(T::ty()?)
    }

    unsafe fn from_script(session: &mut Session, value: &Value, ty: &Type) -> Result<Option<T>> {
        // SAFETY: the one field after the tag has the type of `T`.
        value.as_option(ty)?.map(|held| unsafe { T::from_script(session, &held, &ty.fields()[1].ty) }).transpose()
    }

    unsafe fn to_script(self, session: &mut Session, ty: &Type) -> Result<Value> {
        // SAFETY: as above.
        Ok(Value::option(ty, self.map(|held| unsafe { held.to_script(session, &ty.fields()[1].ty) }).transpose()?))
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
        Ok(Value::Unit)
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
        self.map_err(|error| {
            // It may be one of gk's own, and would then say twice what it is.
            let text = error.to_string();
            let message = ["error: ", "fault: "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(&text);
            ApplicationError::Failed { message: message.into() }.into()
        })
    }
}

macro_rules! closure {
    ($($param:ident $index:tt)*) => {
        impl<Closure, Outcome: HostResult, $($param: HostValue),*> HostFunction<($($param,)*)> for Closure
        where
            Closure: Fn($($param),*) -> Outcome + Send + Sync + 'static,
        {
            fn erase(self) -> Result<(Vec<Type>, Type, crate::interp::HostFunction), Error> {
                let types: (Vec<Type>, Type) = (vec![$($param::ty()?),*], Outcome::Value::ty()?);
                let (params, result) = types.clone();
                let call = move |session: &mut Session, _args: &[Value]| {
                    // SAFETY: each type is the one that was given for this parameter.
                    let _taken = ($(unsafe { $param::from_script(session, &_args[$index], &types.0[$index])? },)*);
                    let value = callbacks::run(Role::HostFunction, || self($(_taken.$index),*).outcome())?;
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
    /// Lets all later source name a Rust struct or enum, and those in its fields.
    pub fn register<T: Plain>(&self) -> Result<(), Error> {
        self.register_descriptor(&T::descriptor()?)
    }

    /// Lets all later source name a struct or an enum, and those in its fields. A name can be given to only one type.
    pub fn register_descriptor(&self, descriptor: &Descriptor) -> Result<(), Error> {
        self.register_in(ModuleId::APPLICATION, descriptor)
    }

    pub(crate) fn register_in(&self, module: ModuleId, descriptor: &Descriptor) -> Result<(), Error> {
        if !matches!(&descriptor.0, Type::Record(record) if record.name.is_some()) {
            return Err(self.error(RegisterError::NotAStruct { ty: descriptor.0.clone() }));
        }
        self.enter(|| declare_structs(&mut self.0.program.lock(), module, &descriptor.0))
    }

    /// Lets the host code of all later source call a closure. The structs in its signature are registered too.
    ///
    /// Its error or panic is a fault of the script. It may use the engine, but where that would wait for the code that
    /// called it, it gets an error instead: for an array that is in use, and for `eval` during an `eval`.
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
        self.enter(|| {
            let mut program = self.0.program.lock();
            params
                .iter()
                .chain([&result])
                .try_for_each(|ty| declare_structs(&mut program, ModuleId::APPLICATION, ty))?;
            let params: Vec<String> = params.iter().enumerate().map(|(index, ty)| format!("a{index}: {ty}")).collect();
            let result = if result.is_unit() { String::new() } else { format!(" -> {result}") };
            let serial = declare(
                &mut program,
                ModuleId::APPLICATION,
                name,
                &format!("fn {name}({}){result};", params.join(", ")),
            );
            self.0.functions.write().insert(serial.map_err(registering(name))?, call);
            Ok(())
        })
    }
}

fn registering(name: &str) -> impl FnOnce(Diagnostic) -> Diagnostic {
    move |error| error.with(RegisterError::Registering { name: name.into() })
}

/// Declares the item in `text`, and gives its serial.
fn declare(program: &mut Program, module: ModuleId, name: &str, text: &str) -> Result<u64> {
    if name.starts_with('_') {
        return Err(RegisterError::PrivateName.into());
    } else if program.module(module).items.contains_key(name) {
        return Err(RegisterError::NameTaken.into());
    }
    Ok(program.declare_registered(module, text)?.serial)
}

fn declare_structs(program: &mut Program, module: ModuleId, ty: &Type) -> Result<()> {
    let record = match ty {
        _ if let Some(of) = ty.optional() => return declare_structs(program, module, of),
        _ if ty.complex_part().is_some() => return Ok(()),
        Type::Record(record) => record,
        Type::Fixed(element, _) | Type::Array(element, _) => return declare_structs(program, module, element),
        _ => return Ok(()),
    };
    record.fields.iter().try_for_each(|field| with_stack(|| declare_structs(program, module, &field.ty)))?;
    let Some(name) = record.name.as_ref().map(|name| &*name.name) else { return Ok(()) };
    let is_declared = program.module(module).items.contains_key(name);
    let declared = if !record.generics.is_empty() {
        Err(RegisterError::Generic.into())
    } else if Type::built_in_names().any(|built_in| built_in == name && name != "Vec") {
        Err(RegisterError::BuiltInName.into())
    } else if is_declared && let Some(known) = program.type_named(module, name) {
        ty.require_alike(&known).map_err(|error| error.with(RegisterError::UnlikeNamesake))
    } else if !record.variants.is_empty() {
        let variant = |variant: &Variant| {
            let field = |(name, number): (&Arc<str>, usize)| match variant.has_names() {
                true => format!("{name}: {}", record.fields[number].ty),
                false => record.fields[number].ty.to_string(),
            };
            let fields = Vec::from_iter(variant.fields.iter().zip(variant.numbers()).map(field)).join(", ");
            if variant.has_names() {
                format!("{} {{ {fields} }}", variant.name)
            } else {
                format!("{}({fields})", variant.name)
            }
        };
        declare(
            program,
            module,
            name,
            &format!("enum {name} {{ {} }}", Vec::from_iter(record.variants.iter().map(variant)).join(", ")),
        )
        .map(drop)
    } else {
        let fields: Vec<String> = record.fields.iter().map(|field| format!("{}: {}", field.name, field.ty)).collect();
        declare(program, module, name, &format!("struct {name} {{ {} }}", fields.join(", "))).map(drop)
    };
    declared.map_err(registering(&ty.to_string()))
}
