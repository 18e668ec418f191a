//! Places: finding, reading, writing and borrowing them.

use super::value::{Cell, Window};
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, Kind, LocalId};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::runtime::{Array, Claim, Layout, Owner};
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Clone)]
enum Root {
    /// An index into the stack. A borrow never holds one.
    Slot(usize),
    /// A temporary, or the cell of a borrowed variable.
    Held(Value),
    Device(Arc<Array>),
}

#[derive(Clone)]
pub struct Place {
    root: Root,
    /// The parts that lead through values that are not plain.
    path: SmallVec<[u32; 4]>,
    /// Within the plain value that the path reaches, or in the array's storage.
    offset: usize,
}

/// Calls `read` with what `path` reaches from `value`.
#[inline]
fn reach<T>(value: &Value, path: &[u32], read: impl FnOnce(&Value) -> T) -> T {
    let descend = |mut value: &Value| {
        for at in path {
            if let Value::Parts(parts) = value {
                value = &parts[*at as usize];
            }
        }
        read(value)
    };
    if let Value::Cell(cell) = value { descend(&cell.lock()) } else { descend(value) }
}

#[inline]
fn reach_mut(value: &mut Value, path: &[u32], write: impl FnOnce(&mut Value)) {
    let descend = |mut value: &mut Value| {
        for at in path {
            let Value::Parts(parts) = value else { return };
            value = &mut Arc::make_mut(parts)[*at as usize];
        }
        write(value);
    };
    if let Value::Cell(cell) = value { descend(&mut cell.lock()) } else { descend(value) }
}

#[cold]
pub(super) fn out_of_range(index: i128, extents: &[usize], axis: usize, span: Span) -> Diagnostic {
    let message = match extents {
        [len] => format!("index {index} is out of range for length {len}"),
        _ => format!("index {index} is out of range for axis {axis} of shape {extents:?}"),
    };
    Diagnostic::fault(message).at(span)
}

impl Place {
    fn at(root: Root, offset: usize) -> Place {
        Place { root, path: SmallVec::new(), offset }
    }

    /// The element of an array or view that lies at `offset`.
    pub(super) fn element(array: Value, offset: usize) -> Place {
        match array {
            Value::Array(array) => Place::at(Root::Device(array), offset),
            Value::Window(window) => Place { offset, ..window.place.clone() },
            other => Place::at(Root::Held(other), 0),
        }
    }

    /// The field or element number `at` of this place, whose type is `ty`.
    #[inline]
    fn into_part(mut self, ty: &Type, at: usize) -> Place {
        match ty.part(at) {
            Some((_, offset)) if ty.is_plain() => self.offset += offset,
            _ => self.path.push(at as u32),
        }
        self
    }

    /// The variable or array that a borrowed place is in.
    pub(super) fn holder(&self) -> Value {
        match &self.root {
            Root::Held(value) => value.clone(),
            Root::Device(array) => Value::Array(array.clone()),
            Root::Slot(_) => Value::UNIT,
        }
    }

    pub(super) fn cell(&self) -> Option<&Cell> {
        if let Root::Held(Value::Cell(cell)) = &self.root { Some(cell) } else { None }
    }

    /// This place as an array of rank 0, if it is in device memory.
    pub(super) fn on_device(&self, ty: &Type) -> Option<Result<Array>> {
        let Root::Device(array) = &self.root else { return None };
        Some(array.part(Layout::single(self.offset, ty.size())))
    }

    /// What lending `layout` of this host place to a kernel claims.
    pub(super) fn claim(&self, layout: Layout, writes: bool, param: usize) -> Claim {
        let owner = Owner::Variable(self.cell().map_or(0, |cell| Arc::as_ptr(cell) as usize), self.path.clone());
        Claim { owner, layout, frame: 0, writes, param }
    }

    pub(super) fn layout(&self, ty: &Type) -> Layout {
        Layout::single(self.offset, ty.size())
    }
}

impl Window {
    /// A view of a new variable that holds packed elements.
    pub(super) fn over(packed: &[u8], layout: Layout) -> Window {
        let cell = Value::Cell(Arc::new(Mutex::new(Value::Bytes(packed.into()))));
        Window { place: Place::at(Root::Held(cell), 0), layout: layout.packed() }
    }

    pub(super) fn gather(&self) -> Vec<u8> {
        let mut packed = vec![0; self.layout.bytes()];
        if let Root::Held(root) = &self.place.root {
            reach(root, &self.place.path, |value| {
                if let Value::Bytes(storage) = value {
                    self.layout.gather(storage, &mut packed);
                }
            });
        }
        packed
    }

    pub(super) fn scatter(&self, packed: &[u8]) {
        let Some(cell) = self.place.cell() else { return };
        reach_mut(&mut cell.lock(), &self.place.path, |value| {
            if let Value::Bytes(storage) = value {
                self.layout.scatter(packed, Arc::make_mut(storage));
            }
        });
    }
}

impl Machine<'_> {
    /// An integer of any type, as the number that it stands for.
    #[inline]
    pub(super) fn integer(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<i128> {
        let bits = self.scalar(body, id)?;
        Ok(body[id].ty.scalar().unwrap_or(Scalar::I64).to_int(bits))
    }

    #[inline]
    pub(super) fn index(
        &mut self,
        body: &Arc<Body>,
        id: ExprId,
        extents: &[usize],
        axis: usize,
        span: Span,
    ) -> Flow<usize> {
        // In canonical form a negative index is a huge one.
        match self.scalar(body, id)? {
            index if index < extents[axis] as u64 => Ok(index as usize),
            bits => {
                Err(out_of_range(body[id].ty.scalar().unwrap_or(Scalar::I64).to_int(bits), extents, axis, span).into())
            }
        }
    }

    pub(super) fn place(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Place> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.place(body, id));
        }
        let expr = &body[id];
        Ok(match &expr.kind {
            Kind::Local(local) => Place::at(Root::Slot(self.base + local.0 as usize), 0),
            Kind::Deref(borrow) => match self.value(body, *borrow)? {
                Value::Ref(place) => Place::clone(&place),
                other => Place::at(Root::Held(other), 0),
            },
            Kind::Field(base, at) => self.place(body, *base)?.into_part(&body[*base].ty, *at),
            Kind::Index(base, index) => {
                let (place, ty) = (self.place(body, *base)?, &body[*base].ty);
                let len = if let Type::Fixed(_, len) = ty { *len } else { 0 };
                place.into_part(ty, self.index(body, *index, &[len], 0, expr.span)?)
            }
            Kind::Element(base, indices) => {
                let array = self.value(body, *base)?;
                let layout = super::arrays::layout_of(&array)?;
                let mut offset = layout.offset;
                for (axis, index) in indices.iter().enumerate() {
                    offset += self.index(body, *index, layout.extents(), axis, expr.span)? * layout.strides()[axis];
                }
                Place::element(array, offset)
            }
            Kind::Temporary(_, value) => Place::at(Root::Held(self.value(body, *value)?), 0),
            _ => Place::at(Root::Held(self.value(body, id)?), 0),
        })
    }

    #[inline]
    pub(super) fn read(&mut self, place: &Place, ty: &Type) -> Result<Value> {
        let root = match &place.root {
            Root::Slot(slot) => &self.stack[*slot],
            Root::Held(value) => value,
            Root::Device(array) => {
                let mut bytes: SmallVec<[u8; 32]> = SmallVec::from_elem(0, ty.size());
                self.session()?.read(array, place.offset, &mut bytes)?;
                return Ok(Value::plain(ty, &bytes));
            }
        };
        reach(root, &place.path, |value| match value {
            Value::Bytes(bytes) if bytes.len() < place.offset + ty.size() => Err(super::arrays::not_an_array()),
            Value::Bytes(bytes) if ty.scalar().is_some() || bytes.len() != ty.size() => {
                Ok(Value::plain(ty, &bytes[place.offset..]))
            }
            whole => Ok(whole.clone()),
        })
    }

    #[inline]
    pub(super) fn write(&mut self, place: Place, ty: &Type, new: Value) -> Result<()> {
        let Place { mut root, path, offset } = place;
        let root = match &mut root {
            Root::Slot(slot) => &mut self.stack[*slot],
            Root::Held(value) => value,
            Root::Device(array) => return new.with_bytes(ty, |bytes| self.session()?.write(array, offset, bytes)),
        };
        reach_mut(root, &path, |value| match value {
            Value::Bytes(bytes) if !matches!(&new, Value::Bytes(new) if new.len() == bytes.len()) => {
                new.write_to(ty, &mut Arc::make_mut(bytes)[offset..]);
            }
            whole => *whole = new,
        });
        Ok(())
    }

    /// What lies at `offset` in whatever a variable holds, borrows or views.
    fn place_through(&mut self, holder: LocalId, offset: usize) -> Place {
        let own = Place::at(Root::Slot(self.base + holder.0 as usize), offset);
        reach(self.slot(holder), &[], |held| match held {
            Value::Ref(place) => Place { offset: place.offset + offset, ..Place::clone(place) },
            Value::Array(_) | Value::Window(_) => Place::element(held.clone(), offset),
            _ => own,
        })
    }

    #[inline(never)]
    pub(super) fn load_scalar(&mut self, holder: LocalId, offset: usize, ty: Scalar) -> Result<u64> {
        match (&self.stack[self.base + holder.0 as usize], &mut self.host) {
            (Value::Bytes(bytes), _) => Ok(ty.read(&bytes[offset..])),
            (Value::Array(array), Some(host)) => host.session.read_scalar(array, offset, ty),
            _ => {
                let place = self.place_through(holder, offset);
                Ok(self.read(&place, &Type::Scalar(ty))?.bits())
            }
        }
    }

    #[inline(never)]
    pub(super) fn store_scalar(&mut self, holder: LocalId, offset: usize, ty: Scalar, bits: u64) -> Result<()> {
        match (&mut self.stack[self.base + holder.0 as usize], &mut self.host) {
            (Value::Bytes(bytes), _) => ty.write(bits, &mut Arc::make_mut(bytes)[offset..]),
            (Value::Array(array), Some(host)) => host.session.write_scalar(array, offset, ty, bits)?,
            _ => {
                let place = self.place_through(holder, offset);
                self.write(place, &Type::Scalar(ty), Value::Scalar(bits))?;
            }
        }
        Ok(())
    }

    pub(super) fn assign(
        &mut self,
        body: &Arc<Body>,
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
        span: Span,
    ) -> Flow<()> {
        let (mut new, ty) = (self.value(body, value)?, &body[target].ty);
        let place = self.place(body, target)?;
        if let Some(op) = op {
            let old = self.read(&place, ty)?;
            new = self.combine(body, op, [(old, ty), (new, &body[value].ty)], span)?;
        }
        Ok(self.write(place, ty, new)?)
    }

    /// A place that stays valid for as long as it is held.
    pub(super) fn borrow(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Place> {
        let mut place = self.place(body, id)?;
        let holder = match &mut place.root {
            Root::Slot(slot) => &mut self.stack[*slot],
            Root::Held(value) => value,
            Root::Device(_) => return Ok(place),
        };
        if !matches!(holder, Value::Cell(_)) {
            *holder = Value::Cell(Arc::new(Mutex::new(std::mem::replace(holder, Value::UNIT))));
        }
        let root = Root::Held(holder.clone());
        Ok(Place { root, ..place })
    }

    /// A view of type `view` of the fixed array at a place.
    pub(super) fn view_of(&mut self, body: &Arc<Body>, fixed: ExprId, view: &Type) -> Flow<Value> {
        let place = self.borrow(body, fixed)?;
        let levels = std::iter::successors(Some(&body[fixed].ty), |ty| Some(ty.element()));
        let len = |ty: &Type| if let Type::Fixed(_, len) = ty { *len } else { 0 };
        let extents: SmallVec<[usize; 6]> = levels.take(view.rank().unwrap_or(1)).map(len).collect();
        let mut layout = Layout::contiguous(&extents, view.element().size())?;
        layout.offset = place.offset;
        Ok(match &place.root {
            Root::Device(array) => Value::Array(Arc::new(array.part(layout)?)),
            _ => Value::Window(Arc::new(Window { place, layout })),
        })
    }
}
