//! Places: finding, reading, writing and borrowing them.

use super::expressions::scalar_type;
use crate::check::tree::{Body, ExprId, Kind, LocalId};
use crate::derive::DeriveError;
use crate::diagnostic::{OrBug, Result, Span, bug};
use crate::interp::errors::{ConstantError, HostError};
use crate::interp::memory::{BLOCK, footprint};
use crate::interp::value::{Cell, HostView, List};
use crate::interp::{Flow, Machine, Value};
use crate::ir::Fault;
use crate::lower::fixed_len;
use crate::runtime::{Array, Footprint, Layout, Storage};
use crate::types::arithmetic::Binary;
use crate::types::{MAX_RANK, Scalar, Type};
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
    /// An item of a list. A borrow never holds one either.
    Item(List, usize),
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
        for number in path {
            let Value::Parts(parts) = value else { bug!("a place leads into a value with no parts") };
            value = &parts[*number as usize];
        }
        read(value)
    };
    if let Value::Cell(cell) = value { descend(&cell.lock()) } else { descend(value) }
}

#[inline]
fn reach_mut<T>(value: &mut Value, path: &[u32], write: impl FnOnce(&mut Value) -> T) -> T {
    let descend = |mut value: &mut Value| {
        for number in path {
            let Value::Parts(parts) = value else { bug!("a place leads into a value with no parts") };
            value = &mut Arc::make_mut(parts)[*number as usize];
        }
        write(value)
    };
    if let Value::Cell(cell) = value { descend(&mut cell.lock()) } else { descend(value) }
}

/// What comes after the index in `list[0][f()]` may have shortened the list.
fn item(items: &mut [Value], index: usize) -> Result<&mut Value> {
    items.get_mut(index).ok_or_else(|| HostError::Removed { index }.into())
}

#[inline]
pub fn in_range(index: i128, extents: &[usize], axis: usize, span: Span) -> Result<usize> {
    match extents[axis] as i128 {
        len if (0..len).contains(&index) => Ok(index as usize),
        len => Err(Fault::Index { index, len, axis: (extents.len() > 1).then_some(axis) }.at(span)),
    }
}

impl Place {
    fn new(root: Root, offset: usize) -> Place {
        Place { root, path: SmallVec::new(), offset }
    }

    pub fn temporary(value: Value) -> Place {
        Place::new(Root::Held(value), 0)
    }

    /// A variable that lives as long as its borrows do.
    pub fn new_variable(value: Value) -> Place {
        Place::temporary(Value::Cell(Arc::new(Mutex::new(value))))
    }

    /// The element of an array or view that lies at `offset`.
    pub fn element(view: &Value, offset: usize) -> Place {
        match view {
            Value::HostView(view) => Place { offset, ..view.place.clone() },
            array => Place::new(Root::Device(array.array().clone()), offset),
        }
    }

    /// The field or element of this number in this place, whose type is `ty`.
    #[inline]
    pub fn into_part(mut self, ty: &Type, number: usize) -> Place {
        match ty.part(number) {
            Some((_, offset)) if ty.is_plain() => self.offset += offset,
            _ => self.path.push(number as u32),
        }
        self
    }

    /// The host's value that a borrowed place is in.
    pub fn held(&self) -> Option<&Value> {
        if let Root::Held(value) = &self.root { Some(value) } else { None }
    }

    /// The variable or array that a borrowed place is in.
    pub fn holder(&self) -> Value {
        match &self.root {
            Root::Held(value) => value.clone(),
            Root::Device(array) => Value::Array(array.clone()),
            Root::Slot(_) | Root::Item(..) => bug!("a borrow refers to a slot or a list"),
        }
    }

    pub fn cell(&self) -> Option<&Cell> {
        if let Root::Held(Value::Cell(cell)) = &self.root { Some(cell) } else { None }
    }

    /// This place as an array of rank 0, if it is in device memory.
    pub fn on_device(&self, ty: &Type) -> Option<Array> {
        let Root::Device(array) = &self.root else { return None };
        Some(array.part(Layout::single(self.offset, ty.size())))
    }

    /// The footprint of lending `layout` of this host place. `None` if it was never borrowed, and so has no other name.
    pub fn footprint(&self, layout: Layout, writes: bool, param: usize) -> Option<Footprint> {
        let storage = Storage::Variable(Arc::as_ptr(self.cell()?) as usize, self.path.clone());
        Some(Footprint { storage, layout, root_shape: 0, writes, param })
    }

    pub fn layout(&self, ty: &Type) -> Layout {
        Layout::single(self.offset, ty.size())
    }
}

impl HostView {
    /// A view of a new variable that holds packed elements.
    pub fn over(packed: Value, layout: Layout) -> HostView {
        HostView { place: Place::new_variable(packed), layout: layout.packed() }
    }

    /// Its elements, packed into one plain value.
    pub fn gather(&self) -> Value {
        reach(&self.place.holder(), &self.place.path, |value| value.gathered(&self.layout))
    }
}

impl Machine<'_> {
    /// An integer of any type, as the number that it stands for.
    #[inline]
    pub fn integer(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<i128> {
        let bits = self.scalar(body, id)?;
        Ok(scalar_type(&body[id].ty).to_int(bits))
    }

    /// A variable of the current frame, through its cell if it has been borrowed.
    pub fn variable_place(&self, local: LocalId) -> Place {
        let slot = self.base + local.0 as usize;
        if let cell @ Value::Cell(_) = &self.stack[slot] {
            Place::temporary(cell.clone())
        } else {
            Place::new(Root::Slot(slot), 0)
        }
    }

    pub fn place(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Place> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.place(body, id));
        }
        let expr = &body[id];
        Ok(match &expr.kind {
            Kind::Local(local) => Place::new(Root::Slot(self.base + local.0 as usize), 0),
            Kind::Deref(borrow) => match self.value(body, *borrow)? {
                Value::Ref(place) => Place::clone(&place),
                other => Place::temporary(other),
            },
            Kind::Field(base, number) => self.place(body, *base)?.into_part(&body[*base].ty, *number),
            Kind::Index(base, index) => {
                let (place, ty) = (self.place(body, *base)?, &body[*base].ty);
                place.into_part(ty, in_range(self.integer(body, *index)?, &[fixed_len(ty)], 0, expr.span)?)
            }
            Kind::Element(base, indices) => {
                // As in a kernel, all indices are evaluated before any is checked.
                let (view, mut numbers) = (self.value(body, *base)?, [0; MAX_RANK]);
                for (number, index) in numbers.iter_mut().zip(indices) {
                    *number = self.integer(body, *index)?;
                }
                if let Value::List(list) = view {
                    let index = in_range(numbers[0], &[list.lock().len()], 0, expr.span)?;
                    return Ok(Place::new(Root::Item(list, index), 0));
                }
                let (layout, mut offset) = (view.view_layout(), 0);
                for (axis, stride) in layout.strides().iter().enumerate() {
                    offset += in_range(numbers[axis], layout.extents(), axis, expr.span)? as isize * stride;
                }
                Place::element(&view, layout.offset.wrapping_add_signed(offset))
            }
            Kind::Temporary(_, value) => Place::temporary(self.value(body, *value)?),
            _ => Place::temporary(self.value(body, id)?),
        })
    }

    #[inline]
    pub fn read(&mut self, place: &Place, ty: &Type) -> Result<Value> {
        let mut items;
        let root = match &place.root {
            Root::Item(list, index) => {
                items = list.lock();
                item(&mut items, *index)?
            }
            Root::Slot(slot) => &self.stack[*slot],
            Root::Held(value) => value,
            Root::Device(array) => {
                let mut bytes: SmallVec<[u8; 32]> = SmallVec::from_elem(0, ty.size());
                self.session()?.read(array, place.offset, &mut bytes)?;
                let value = Value::plain(ty, &bytes);
                return if self.tracer.has_levels() {
                    self.link_read(&array.part(place.layout(ty)), value, ty)
                } else {
                    Ok(value)
                };
            }
        };
        reach(root, &place.path, |value| match value {
            Value::Bytes(bytes) if bytes.len() < place.offset + ty.size() => Err(ConstantError::UnknownElements.into()),
            Value::Bytes(bytes) if ty.scalar().is_some() || bytes.len() != ty.size() => {
                Ok(Value::plain(ty, &bytes[place.offset..]))
            }
            Value::Traced(_) => Ok(value.plain_part(place.offset, ty)),
            whole => Ok(whole.clone()),
        })
    }

    #[inline]
    pub fn write(&mut self, place: Place, ty: &Type, new: Value) -> Result<()> {
        if let Root::Device(array) = &place.root {
            if self.tracer.is_on() {
                return self.write_traced(&array.part(place.layout(ty)), &new);
            }
            return new.with_bytes(ty, |bytes| self.session()?.write(array, place.offset, bytes));
        }
        let offset = place.offset;
        self.change(place, |value| match value.untraced() {
            Value::Bytes(bytes) if !matches!(new.untraced(), Value::Bytes(new) if new.len() == bytes.len()) => {
                value.set_plain_part(offset, ty, &new);
            }
            _ => *value = new,
        })
    }

    /// Writes packed elements to a view of a variable.
    pub fn scatter(&mut self, view: &HostView, packed: &Value) -> Result<()> {
        self.change(view.place.clone(), |value| value.scatter(&view.layout, packed))
    }

    /// Whether a place was there before the function that is being differentiated was called.
    pub fn is_frozen(&self, place: &Place) -> bool {
        match &place.root {
            Root::Item(list, _) => self.tracer.is_frozen_list(list),
            _ => place.cell().is_some_and(|cell| self.tracer.is_frozen_cell(cell)),
        }
    }

    /// Whether the value that a place of the host is in has links.
    pub fn is_traced(&mut self, place: &mut Place) -> bool {
        reach(self.root_mut(&mut place.root), &place.path, |value| matches!(value, Value::Traced(_)))
    }

    /// Lets `change` work on the value that a place of the host is, or on the plain one that it is in.
    #[inline]
    pub fn change<T>(&mut self, mut place: Place, change: impl FnOnce(&mut Value) -> T) -> Result<T> {
        if self.tracer.is_on() && self.is_frozen(&place) {
            return Err(self.refusal(DeriveError::Frozen));
        } else if let Root::Item(list, index) = &place.root {
            return Ok(reach_mut(item(&mut list.lock(), *index)?, &place.path, change));
        }
        Ok(reach_mut(self.root_mut(&mut place.root), &place.path, change))
    }

    /// The value that a place in a host variable is part of.
    fn root_mut<'p>(&'p mut self, root: &'p mut Root) -> &'p mut Value {
        match root {
            Root::Slot(slot) => &mut self.stack[*slot],
            Root::Held(value) => value,
            Root::Device(_) | Root::Item(..) => bug!("an element of an array or a list is taken for a variable"),
        }
    }

    /// Gives the plain value that a place is in bytes of its own, so that they can be written where they lie.
    pub fn unshare(&mut self, place: &mut Place) {
        reach_mut(self.root_mut(&mut place.root), &place.path, |value| {
            if let Value::Bytes(bytes) = value {
                Arc::make_mut(bytes);
            }
        });
    }

    /// Where `layout` starts in the plain value that a place is in. `None` for an array of a `const` bundle, which has
    /// no elements.
    pub fn address(&mut self, place: &mut Place, layout: &Layout) -> Option<u64> {
        let (start, len) = reach(self.root_mut(&mut place.root), &place.path, |value| match value {
            Value::Bytes(bytes) => (Arc::as_ptr(bytes).cast::<u8>(), bytes.len()),
            Value::Scalar(bits) => (std::ptr::from_ref(bits).cast(), 8),
            Value::Unit => (std::ptr::dangling::<u64>().cast(), 0),
            _ => bug!("a value is taken for a plain one"),
        });
        let is_whole = layout.range().end <= len && (layout.element_size > 0 || layout.extents().is_empty());
        is_whole.then(|| start as u64 + layout.offset as u64)
    }

    /// Restores the canonical form of a scalar whose low bytes have been written.
    pub fn sign_extend(&mut self, place: &mut Place, ty: Scalar) {
        reach_mut(self.root_mut(&mut place.root), &place.path, |value| {
            if let Value::Scalar(bits) = value {
                *bits = ty.wrap(*bits);
            }
        });
    }

    pub fn assign(
        &mut self,
        body: &Arc<Body>,
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
        span: Span,
    ) -> Flow<()> {
        if matches!((&body[target].ty, op, &body[value].kind), (Type::Str, Some(_), _) | (_, _, Kind::Join(_))) {
            return self.append(body, target, op.is_some(), value, span);
        }
        let (mut new, ty) = (self.value(body, value)?, &body[target].ty);
        let place = self.place(body, target)?;
        // An item that grows is not among the values that a call passes, so it is counted here.
        if let Root::Item(..) = place.root {
            self.account(footprint(&body[value].ty) + BLOCK, false, span)?;
        }
        if let Some(op) = op {
            let old = self.read(&place, ty)?;
            new = self.combine(body, op, [(old, ty), (new, &body[value].ty)], span)?;
        }
        Ok(self.write(place, ty, new)?)
    }

    /// A place that stays valid for as long as it is held.
    pub fn borrow(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Place> {
        let mut place = self.place(body, id)?;
        let in_cell = |holder: &mut Value| {
            if !matches!(holder, Value::Cell(_)) {
                *holder = Value::Cell(Arc::new(Mutex::new(std::mem::take(holder))));
            }
            Root::Held(holder.clone())
        };
        let root = match &mut place.root {
            Root::Device(_) => return Ok(place),
            Root::Item(list, index) => {
                let root = in_cell(item(&mut list.lock(), *index)?);
                if let Root::Held(Value::Cell(cell)) = &root {
                    self.tracer.note_borrowed(list, cell);
                }
                root
            }
            variable => in_cell(self.root_mut(variable)),
        };
        Ok(Place { root, ..place })
    }

    /// A view of type `view` of the fixed array at a place.
    pub fn view_of(&mut self, body: &Arc<Body>, fixed: ExprId, view: &Type) -> Flow<Value> {
        let place = self.borrow(body, fixed)?;
        let levels = std::iter::successors(Some(&body[fixed].ty), |ty| Some(ty.element()));
        let extents: SmallVec<[usize; MAX_RANK]> =
            levels.take(view.rank().or_bug("a view has no rank")).map(fixed_len).collect();
        let mut layout = Layout::contiguous(&extents, view.element().size())?;
        layout.offset = place.offset;
        Ok(match &place.root {
            Root::Device(array) => Value::Array(Arc::new(array.part(layout))),
            _ => Value::HostView(Arc::new(HostView { place, layout })),
        })
    }
}
