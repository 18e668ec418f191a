//! Calls between gk and the application that embeds it.

use super::errors::ConstantError;
use super::eval::places::Place;
use super::{MAX_CACHED_SLOTS, Machine, Value};
use crate::check::Instance;
use crate::diagnostic::{OrBug, Result};
use crate::runtime::{Array, Session};
use crate::types::Type;
use parking_lot::RwLock;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub type HostFunction = Arc<dyn Fn(&mut Session, &[Value]) -> Result<Value> + Send + Sync>;

/// The application's functions, by the serials of their declarations.
pub type HostFunctions = RwLock<FxHashMap<u64, HostFunction>>;

impl Value {
    /// A borrow of a new variable that holds this.
    pub fn borrowed(self) -> Value {
        Value::Ref(Arc::new(Place::new_variable(self)))
    }

    /// A borrow of the first element of `array`.
    pub fn first_of(array: Arc<Array>) -> Value {
        let offset = array.layout().offset;
        Value::Ref(Arc::new(Place::element(&Value::Array(array), offset)))
    }

    /// Visits it, and each value that can be reached from it.
    pub fn each_reachable(&self, visit: &mut dyn FnMut(&Value)) {
        let (mut pending, mut seen) = (vec![self.clone()], FxHashSet::default());
        while let Some(value) = pending.pop() {
            visit(&value);
            match &value {
                Value::Parts(parts) => pending.extend(parts.iter().cloned()),
                Value::Closure(closure) if seen.insert(Arc::as_ptr(closure).addr()) => {
                    pending.extend(closure.captures.iter().cloned())
                }
                Value::List(list) if seen.insert(Arc::as_ptr(list).addr()) => {
                    pending.extend(list.lock().iter().filter(|item| !matches!(item, Value::Scalar(_))).cloned())
                }
                Value::Cell(_) => pending.push(value.held()),
                Value::Ref(place) => pending.push(place.holder()),
                Value::HostView(view) => pending.push(view.place.holder()),
                Value::Closure(_) | Value::List(_) | Value::Array(_) | Value::Region(_) => {}
                Value::Unit | Value::Scalar(_) | Value::Bytes(_) | Value::Traced(_) | Value::Str(_) => {}
                Value::Device(_) | Value::Stream(_) | Value::Team(_) => {}
            }
        }
    }

    /// The array that it is, or that it has on this PE.
    pub fn held_array(&self) -> Option<&Array> {
        match self {
            Value::Array(array) => Some(array),
            Value::Region(region) => Some(region.local()),
            _ => None,
        }
    }

    /// Visits each array that can be reached from it.
    pub fn each_array(&self, visit: &mut dyn FnMut(&Array)) {
        self.each_reachable(&mut |value| value.held_array().into_iter().for_each(&mut *visit));
    }
}

impl<'r> Machine<'r> {
    /// Calls a function or kernel, and gives its result with that result's type. It waits for nothing that it starts.
    /// The caller has checked the arguments against all of the signature that depends on no `const` parameter, and
    /// `type_of` gives their types.
    pub fn call_from_outside<'t>(
        &mut self,
        instance: &Arc<Instance>,
        args: impl Iterator<Item = Value>,
        type_of: &dyn Fn(usize) -> &'t Type,
    ) -> Result<(Value, Option<Type>)> {
        let (span, mut specialised) = (instance.def.item.name.span, None);
        let value = self.with_caches(|machine| {
            machine.session()?.may_hold = !instance.def.is_kernel();
            std::mem::swap(&mut machine.stack, &mut machine.caches.stack);
            machine.stack.extend(args);
            let outcome = machine.invoke(instance, 0, type_of, span, &mut specialised);
            machine.stack.clear();
            machine.stack.shrink_to(MAX_CACHED_SLOTS);
            std::mem::swap(&mut machine.stack, &mut machine.caches.stack);
            let (submitted, ended) = (machine.session()?.submit(), machine.session()?.end_output());
            submitted?;
            outcome.and_then(|value| Ok(ended.map(|()| value)?)).map_err(|stop| stop.at(span))
        })?;
        Ok((value, specialised.as_ref().unwrap_or(instance).body()?.header.result.clone()))
    }

    /// A value that borrows no variable, with its type: what a borrow refers to, or a view as an array.
    pub fn detach<'t>(&mut self, value: Value, ty: &'t Type) -> Result<(Value, &'t Type)> {
        Ok(match &value {
            Value::Ref(place) => (self.read(place, ty.element())?, ty.element()),
            Value::HostView(_) => (Value::Array(self.on_device(value)?), ty),
            _ => (value, ty),
        })
    }

    pub fn host_function(&mut self, serial: u64, args: &[Value]) -> Result<Value> {
        let host = self.host.as_mut().ok_or(ConstantError::HostFunction)?;
        let function = host.functions.read().get(&serial).cloned();
        // It may have effects, which must not overtake the fault of an earlier kernel.
        host.session.synchronise()?;
        function.or_bug("a host function is declared and not registered")(&mut host.session, args)
    }
}
