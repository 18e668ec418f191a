//! The values of host code. A value does not carry its type: the tree gives it.

use super::derivatives::Traced;
use super::eval::places::Place;
use crate::check::tree::{Body, ExprId, Kind, Operation};
use crate::cluster::{Region, Team};
use crate::diagnostic::{OrBug, bug, with_stack};
use crate::runtime::{Array, Device, Layout, Stream};
use crate::types::Type;
use crate::types::arithmetic::{Compare, compare};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use std::sync::Arc;

pub type Cell = Arc<Mutex<Value>>;
/// An item that has been borrowed is a [`Value::Cell`], so that the borrow outlives its removal.
pub type List = Arc<Mutex<Vec<Value>>>;

#[derive(Clone, Default)]
pub enum Value {
    /// `()`, and what a slot holds while its variable does not exist. It also stands for a handle in an enum's other variants.
    #[default]
    Unit,
    /// An integer is sign- or zero-extended, and a float is its bits.
    Scalar(u64),
    /// A plain tuple, struct or fixed array, copied when written if it is shared.
    Bytes(Arc<[u8]>),
    /// One that is not plain, likewise.
    Parts(Arc<[Value]>),
    /// A plain value that is being differentiated. None outlives the call that takes the derivative.
    Traced(Arc<Traced>),
    /// An `Array`, or a view of one.
    Array(Arc<Array>),
    /// A view of a fixed array in a host variable.
    HostView(Arc<HostView>),
    Ref(Arc<Place>),
    /// Only in a slot or a list: a variable that has been borrowed. Its borrows keep it alive, so none can dangle.
    Cell(Cell),
    Closure(Arc<Closure>),
    /// It is appended to in place if it is not shared.
    Str(Arc<String>),
    List(List),
    Device(Arc<Device>),
    Stream(Arc<Stream>),
    Team(Team),
    Region(Arc<Region>),
}

pub struct HostView {
    /// The layout counts from the start of the plain value that this place is in.
    pub place: Place,
    pub layout: Layout,
}

pub struct Closure {
    pub body: Arc<Body>,
    pub id: ExprId,
    pub captures: Vec<Value>,
}

// Closures that capture each other may be a longer chain than the stack is deep.
impl Drop for Closure {
    fn drop(&mut self) {
        with_stack(|| self.captures.clear());
    }
}

impl Closure {
    /// What settles its code. Each use of one named function is the same closure, wherever it is written.
    pub fn identity(&self) -> [u64; 2] {
        let (body, written) = (&self.body, self.written());
        match body[written.body].kind {
            Kind::Call(callee, _) | Kind::Native(_, callee, _) | Kind::Elementwise(Operation::Call(callee), _)
                if written.forwards =>
            {
                [body.instance(callee).serial, 0]
            }
            _ => [body.serial, self.id.0.into()],
        }
    }

    pub fn written(&self) -> &crate::check::tree::Closure {
        self.body.closure(self.id).or_bug("a closure's value does not lead to a closure")
    }

    pub fn typed_captures(&self) -> impl Iterator<Item = (&Value, &Type)> {
        self.captures.iter().zip(self.written().captures.iter().map(|(local, _)| &self.body.local(*local).ty))
    }
}

impl Value {
    /// The plain value at the start of `bytes`.
    #[inline]
    pub fn plain(ty: &Type, bytes: &[u8]) -> Value {
        match ty {
            Type::Scalar(scalar) => Value::Scalar(scalar.read(bytes)),
            _ => Value::Bytes(bytes[..ty.size()].into()),
        }
    }

    /// A tuple, struct or fixed array whose parts are yet to be set.
    pub fn blank(ty: &Type) -> Value {
        if ty.is_plain() {
            Value::Bytes(std::iter::repeat_n(0, ty.size()).collect())
        } else {
            let part =
                |(part, _): (&Type, usize)| if ty.variants().is_empty() { Value::Unit } else { Value::zero(part) };
            Value::Parts(ty.parts().map(part).collect())
        }
    }

    /// What a field of an enum holds while the value is another variant.
    fn zero(ty: &Type) -> Value {
        match ty {
            Type::Scalar(_) => Value::Scalar(0),
            _ if ty.is_plain() => Value::blank(ty),
            Type::Fixed(..) | Type::Record(_) => Value::Parts(ty.parts().map(|(part, _)| Value::zero(part)).collect()),
            _ => Value::Unit,
        }
    }

    /// `Some(value)` or `None`, where `ty` is an `Option`.
    pub fn option(ty: &Type, value: Option<Value>) -> Value {
        let mut whole = Value::blank(ty);
        if let Some(value) = value {
            whole.set_part(ty, 0, Value::Scalar(1));
            whole.set_part(ty, 1, value);
        }
        whole
    }

    /// What it holds, where `ty` is an `Option`.
    pub fn as_option(&self, ty: &Type) -> crate::diagnostic::Result<Option<Value>> {
        Ok(ty.variant(self.part(ty, 0).bits())?.numbers().next().map(|number| self.part(ty, number)))
    }

    pub fn of_text(text: impl Into<String>) -> Value {
        Value::Str(Arc::new(text.into()))
    }

    pub fn of_items(items: Vec<Value>) -> Value {
        Value::List(Arc::new(Mutex::new(items)))
    }

    /// A value of `ty` whose scalars are all 64 bits wide.
    pub fn of_words(words: impl Iterator<Item = u64>) -> Value {
        Value::Bytes(words.flat_map(u64::to_le_bytes).collect::<smallvec::SmallVec<[u8; 64]>>()[..].into())
    }

    /// A `const` bundle from its [`crate::check::ConstArg::Plain`] form. Its arrays have extents, and no elements.
    pub fn from_constant_bundle(ty: &Type, bytes: &[u8], extents: &mut impl Iterator<Item = usize>) -> Value {
        match ty.rank() {
            _ if ty.is_plain() => Value::plain(ty, bytes),
            Some(rank) => {
                let layout = Layout::contiguous(&extents.take(rank).collect::<Vec<usize>>(), 0).ok();
                Value::HostView(Arc::new(HostView::over(
                    Value::Bytes(Arc::default()),
                    layout.or_bug("a constant's array is too large"),
                )))
            }
            None => Value::Parts(
                ty.parts().map(|(part, offset)| Value::from_constant_bundle(part, &bytes[offset..], extents)).collect(),
            ),
        }
    }

    /// Appends the extents of each array in it, as 64-bit words.
    pub fn write_extents(&self, into: &mut Vec<u8>) {
        match (self, self.layout()) {
            (Value::Parts(parts), _) => parts.iter().for_each(|part| part.write_extents(into)),
            (_, layout) => into.extend(
                layout.iter().flat_map(|layout| layout.extents()).flat_map(|extent| (*extent as u64).to_le_bytes()),
            ),
        }
    }

    #[inline]
    pub fn bits(&self) -> u64 {
        if let Value::Scalar(bits) = self.untraced() { *bits } else { bug!("a value is taken for a scalar") }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Value::Bytes(bytes) = self.untraced() { bytes } else { bug!("a value is taken for a plain aggregate") }
    }

    pub fn text(&self) -> &str {
        if let Value::Str(text) = self { text } else { bug!("a value is taken for a `str`") }
    }

    pub fn list(&self) -> &List {
        if let Value::List(list) = self { list } else { bug!("a value is taken for a `Vec`") }
    }

    /// The items of a list, as they are now.
    pub fn items(&self) -> Vec<Value> {
        self.list().lock().iter().map(Value::held).collect()
    }

    pub fn array(&self) -> &Arc<Array> {
        if let Value::Array(array) = self { array } else { bug!("a value is taken for an array") }
    }

    /// The layout of an array or view.
    #[inline]
    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Value::Array(array) => Some(array.layout()),
            Value::HostView(host_view) => Some(&host_view.layout),
            _ => None,
        }
    }

    #[inline]
    pub fn view_layout(&self) -> &Layout {
        self.layout().or_bug("a value is taken for a view")
    }

    /// Other elements of the storage of this array or view.
    pub fn with_layout(&self, layout: Layout) -> Value {
        match self {
            Value::HostView(view) => Value::HostView(Arc::new(HostView { place: view.place.clone(), layout })),
            array => Value::Array(Arc::new(array.array().part(layout))),
        }
    }

    /// Writes all that is plain in it to the start of `bytes`.
    #[inline]
    pub fn write_to(&self, ty: &Type, bytes: &mut [u8]) {
        match self {
            Value::Parts(parts) => {
                parts.iter().zip(ty.parts()).for_each(|(part, (ty, offset))| part.write_to(ty, &mut bytes[offset..]));
            }
            _ if ty.is_plain() => self.with_bytes(ty, |plain| bytes[..plain.len()].copy_from_slice(plain)),
            _handle => {}
        }
    }

    /// Lends the bytes of a plain value.
    #[inline]
    pub fn with_bytes<T>(&self, ty: &Type, read: impl FnOnce(&[u8]) -> T) -> T {
        match self.untraced() {
            Value::Bytes(bytes) => read(bytes),
            Value::Unit if ty.size() == 0 => read(&[]),
            scalar => read(&scalar.bits().to_le_bytes()[..ty.size()]),
        }
    }

    /// The field or fixed-array element of this number, in a value of type `ty`.
    pub fn part(&self, ty: &Type, number: usize) -> Value {
        match (self, ty.part(number)) {
            (Value::Bytes(_) | Value::Traced(_), Some((part, offset))) => self.plain_part(offset, part),
            (Value::Parts(parts), Some(_)) => parts[number].clone(),
            _ => bug!("a `{ty}` has no part {number}"),
        }
    }

    pub fn set_part(&mut self, ty: &Type, number: usize, value: Value) {
        match (&mut *self, ty.part(number)) {
            (Value::Bytes(_) | Value::Traced(_), Some((part, offset))) => self.set_plain_part(offset, part, &value),
            (Value::Parts(parts), Some(_)) => Arc::make_mut(parts)[number] = value,
            _ => bug!("a `{ty}` has no part {number}"),
        }
    }

    /// `step` is called for each item of a list, so that the work can be cancelled.
    pub fn equals<E>(&self, other: &Value, ty: &Type, step: &mut impl FnMut() -> Result<(), E>) -> Result<bool, E> {
        let mut all = |pairs: &mut dyn Iterator<Item = ((&Value, &Value), &Type)>| {
            for ((a, b), ty) in pairs {
                if !step().and_then(|()| a.equals(b, ty, step))? {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        Ok(match (self, other) {
            (Value::Str(a), Value::Str(b)) => a == b,
            // Tags come first, so these are in a variant that neither value is.
            (Value::Unit, Value::Unit) => true,
            (Value::Parts(a), Value::Parts(b)) => all(&mut a.iter().zip(&**b).zip(ty.parts().map(|(part, _)| part)))?,
            (Value::List(_), Value::List(_)) => {
                let (a, b) = (self.items(), other.items());
                a.len() == b.len() && all(&mut a.iter().zip(&b).zip(std::iter::repeat(ty.element())))?
            }
            (Value::Device(a), Value::Device(b)) => Arc::ptr_eq(a, b),
            _ if ty.is_plain() => self.with_bytes(ty, |a| {
                other.with_bytes(ty, |b| {
                    let mut same = true;
                    ty.each_scalar(0, &mut |scalar, offset| {
                        same &= compare(Compare::Eq, scalar, scalar.read(&a[offset..]), scalar.read(&b[offset..]));
                    });
                    same
                })
            }),
            _ => bug!("two values of type `{ty}` are compared"),
        })
    }

    /// What a variable holds, whether or not it has been borrowed.
    pub fn held(&self) -> Value {
        if let Value::Cell(cell) = self { cell.lock().clone() } else { self.clone() }
    }

    /// Visits the variables that this is, borrows or captures, if those are changed in place.
    pub fn each_cell(&self, visit: &mut dyn FnMut(&Cell)) {
        let (mut pending, mut seen) = (vec![self.clone()], FxHashSet::default());
        while let Some(value) = pending.pop() {
            match &value {
                Value::Closure(closure) if seen.insert(Arc::as_ptr(closure)) => {
                    pending.extend(closure.captures.iter().cloned())
                }
                other => other.cell().into_iter().for_each(&mut *visit),
            }
        }
    }

    fn cell(&self) -> Option<&Cell> {
        match self {
            Value::Cell(cell) => Some(cell),
            Value::Ref(place) => place.cell(),
            Value::HostView(host_view) => host_view.place.cell(),
            _ => None,
        }
    }
}
