//! The values of host code. A value does not carry its type: the tree gives it.

use super::places::Place;
use crate::check::tree::{Body, ExprId};
use crate::cluster::{Region, Team};
use crate::runtime::{Array, Device, Layout, Stream};
use crate::types::Type;
use crate::types::arithmetic::{Compare, compare};
use parking_lot::Mutex;
use std::sync::Arc;

pub type Cell = Arc<Mutex<Value>>;

#[derive(Clone)]
pub enum Value {
    /// In canonical form.
    Scalar(u64),
    /// A plain tuple, struct or fixed array, copied when written if it is shared.
    Bytes(Arc<[u8]>),
    /// One that is not plain, likewise.
    Parts(Arc<[Value]>),
    /// An `Array`, or a view of one.
    Array(Arc<Array>),
    /// A view of a fixed array in a host variable.
    Window(Arc<Window>),
    Ref(Arc<Place>),
    /// Only in a slot: a variable that has been borrowed. Its borrows keep it alive, so none can dangle.
    Cell(Cell),
    Closure(Arc<Closure>),
    Str(Arc<str>),
    Device(Arc<Device>),
    Stream(Arc<Stream>),
    Team(Team),
    Region(Arc<Region>),
}

pub struct Window {
    /// The layout counts from the start of the plain value that this place is in.
    pub place: Place,
    pub layout: Layout,
}

pub struct Closure {
    pub body: Arc<Body>,
    pub id: ExprId,
    pub captures: Vec<Value>,
}

impl Value {
    pub const UNIT: Value = Value::Scalar(0);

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
            Value::Parts(ty.parts().map(|_| Value::UNIT).collect())
        }
    }

    /// A value of `ty` whose scalars are all 64 bits wide.
    pub(super) fn of_words(words: impl Iterator<Item = u64>) -> Value {
        Value::Bytes(words.flat_map(u64::to_le_bytes).collect::<smallvec::SmallVec<[u8; 64]>>()[..].into())
    }

    /// A `const` bundle from its [`crate::check::ConstArg::Plain`] form. Its arrays have extents, and no elements.
    pub(super) fn from_constant_bundle(ty: &Type, bytes: &[u8], extents: &mut impl Iterator<Item = usize>) -> Value {
        match ty.rank() {
            _ if ty.is_plain() => Value::plain(ty, bytes),
            Some(rank) => {
                let extents: Vec<usize> = extents.chain(std::iter::repeat(0)).take(rank).collect();
                Layout::contiguous(&extents, 0)
                    .map_or(Value::UNIT, |layout| Value::Window(Arc::new(Window::over(&[], layout))))
            }
            None => Value::Parts(
                ty.parts().map(|(part, at)| Value::from_constant_bundle(part, &bytes[at..], extents)).collect(),
            ),
        }
    }

    /// Appends the extents of each array in it, as 64-bit words.
    pub(super) fn write_extents(&self, into: &mut Vec<u8>) {
        match (self, self.layout()) {
            (Value::Parts(parts), _) => parts.iter().for_each(|part| part.write_extents(into)),
            (_, layout) => into.extend(
                layout.iter().flat_map(|layout| layout.extents()).flat_map(|extent| (*extent as u64).to_le_bytes()),
            ),
        }
    }

    #[inline]
    pub(super) fn bits(&self) -> u64 {
        if let Value::Scalar(bits) = self { *bits } else { 0 }
    }

    pub fn text(&self) -> &str {
        if let Value::Str(text) = self { text } else { "" }
    }

    /// The layout of an array or view.
    #[inline]
    pub(super) fn layout(&self) -> Option<&Layout> {
        match self {
            Value::Array(array) => Some(array.layout()),
            Value::Window(window) => Some(&window.layout),
            _ => None,
        }
    }

    /// Writes all that is plain in it to the start of `bytes`.
    #[inline]
    pub fn write_to(&self, ty: &Type, bytes: &mut [u8]) {
        match (self, ty) {
            (Value::Scalar(bits), Type::Scalar(scalar)) => scalar.write(*bits, bytes),
            (Value::Bytes(own), _) => bytes[..own.len()].copy_from_slice(own),
            (Value::Parts(parts), _) => {
                parts.iter().zip(ty.parts()).for_each(|(part, (ty, offset))| part.write_to(ty, &mut bytes[offset..]));
            }
            _ => {}
        }
    }

    /// Lends the bytes of a plain value.
    #[inline]
    pub fn with_bytes<T>(&self, ty: &Type, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Value::Bytes(bytes) => read(bytes),
            _ => read(&self.bits().to_le_bytes()[..ty.size().min(8)]),
        }
    }

    /// A field or fixed-array element of a value of type `ty`.
    pub fn part(&self, ty: &Type, at: usize) -> Value {
        match (self, ty.part(at)) {
            (Value::Bytes(bytes), Some((part, offset))) => Value::plain(part, &bytes[offset..]),
            (Value::Parts(parts), Some(_)) => parts[at].clone(),
            _ => Value::UNIT,
        }
    }

    pub fn set_part(&mut self, ty: &Type, at: usize, value: Value) {
        match (self, ty.part(at)) {
            (Value::Bytes(bytes), Some((part, offset))) => value.write_to(part, &mut Arc::make_mut(bytes)[offset..]),
            (Value::Parts(parts), Some(_)) => Arc::make_mut(parts)[at] = value,
            _ => {}
        }
    }

    pub(super) fn equals(&self, other: &Value, ty: &Type) -> bool {
        match (self, other) {
            (Value::Str(a), Value::Str(b)) => a == b,
            (Value::Device(a), Value::Device(b)) => Arc::ptr_eq(a, b),
            (Value::Bytes(a), Value::Bytes(b)) => {
                let mut same = true;
                ty.each_scalar(0, &mut |scalar, at| {
                    same &= compare(Compare::Eq, scalar, scalar.read(&a[at..]), scalar.read(&b[at..]));
                });
                same
            }
            _ => true,
        }
    }

    /// Notes what the variable that this is, or borrows, holds now. The result puts that back.
    pub fn undoer(&self) -> Option<impl FnOnce() + use<>> {
        let cell = match self {
            Value::Cell(cell) => cell,
            Value::Ref(place) => place.cell()?,
            Value::Window(window) => window.place.cell()?,
            _ => return None,
        };
        let (cell, held) = (cell.clone(), cell.lock().clone());
        Some(move || *cell.lock() = held)
    }
}
