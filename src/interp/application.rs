//! Calls between gk and the application that embeds it.

use super::places::Place;
use super::routine::Routines;
use super::{Machine, Stop, Value};
use crate::check::Instance;
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::{Arguments, Array, Session};
use crate::types::Type;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::sync::Arc;

pub type HostFunction = Arc<dyn Fn(&mut Session, &[Value]) -> Result<Value> + Send + Sync>;

/// The application's functions, by the serials of their declarations.
pub type HostFunctions = RwLock<FxHashMap<u64, HostFunction>>;

/// A deep recursion's stack is not worth keeping.
const MAX_SPARE_SLOTS: usize = 4096;

/// What one call leaves for the thread's next, so that a warm launch allocates nothing.
#[derive(Default)]
struct Spares {
    stack: Vec<Value>,
    arguments: Option<Box<Arguments>>,
    routines: Routines,
}

thread_local! {
    static SPARES: Cell<Option<Box<Spares>>> = const { Cell::new(None) };
}

#[inline]
fn with_spares<T>(inside: impl FnOnce(&mut Spares) -> T) -> T {
    let mut spares = SPARES.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let outcome = inside(&mut spares);
    let _ = SPARES.try_with(|kept| kept.set(Some(spares)));
    outcome
}

#[inline]
pub(super) fn with_spare_arguments<T>(inside: impl FnOnce(&mut Arguments) -> T) -> T {
    with_spares(|spares| {
        let arguments = spares.arguments.get_or_insert_default();
        let outcome = inside(arguments);
        arguments.clear();
        outcome
    })
}

impl Value {
    /// A borrow of a new variable that holds this.
    pub fn borrowed(self) -> Value {
        Value::Ref(Arc::new(Place::element(Value::Cell(Arc::new(Mutex::new(self))), 0)))
    }

    /// A borrow of the first element of `array`.
    pub fn first_of(array: Arc<Array>) -> Value {
        let offset = array.layout().offset;
        Value::Ref(Arc::new(Place::element(Value::Array(array), offset)))
    }

    /// Visits each array that can be reached from it.
    pub fn each_array(&self, visit: &mut dyn FnMut(&Array)) {
        crate::diagnostic::with_stack(|| match self {
            Value::Array(array) => visit(array),
            Value::Region(region) => visit(region.local()),
            Value::Parts(parts) => parts.iter().for_each(|part| part.each_array(visit)),
            Value::Closure(closure) => closure.captures.iter().for_each(|part| part.each_array(visit)),
            Value::Cell(cell) => Value::clone(&cell.lock()).each_array(visit),
            Value::Ref(place) => place.holder().each_array(visit),
            _ => {}
        })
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
        let outcome = with_spares(|spares| {
            self.exchange(spares);
            self.mark_stack_floor();
            self.stack.extend(args);
            let outcome = self.invoke_noting(instance, 0, type_of, span, &mut specialised);
            self.stack.clear();
            self.stack.shrink_to(MAX_SPARE_SLOTS);
            self.exchange(spares);
            outcome
        });
        let value = outcome.map_err(|stop| Stop::into_error(stop.at(span)))?;
        Ok((value, specialised.as_ref().unwrap_or(instance).body()?.header.result.clone()))
    }

    fn exchange(&mut self, spares: &mut Spares) {
        std::mem::swap(&mut self.stack, &mut spares.stack);
        std::mem::swap(&mut self.spare_arguments, &mut spares.arguments);
        std::mem::swap(&mut self.routines, &mut spares.routines);
    }

    /// A value that borrows no variable, with its type: what a borrow refers to, or a view as an array.
    pub fn detach<'t>(&mut self, value: Value, ty: &'t Type) -> Result<(Value, &'t Type)> {
        Ok(match &value {
            Value::Ref(place) => (self.read(place, ty.element())?, ty.element()),
            Value::Window(_) => (Value::Array(self.on_device(value)?), ty),
            _ => (value, ty),
        })
    }

    pub(super) fn host_function(&mut self, serial: u64, args: &[Value]) -> Result<Value> {
        let Some(host) = &mut self.host else {
            return Err(Diagnostic::fault("a constant cannot call a host function"));
        };
        let function = host.functions.read().get(&serial).cloned();
        // It may have effects, which must not pass the fault of an earlier kernel.
        host.session.synchronise()?;
        function.ok_or_else(|| Diagnostic::fault("this host function is not registered"))?(&mut host.session, args)
    }
}
