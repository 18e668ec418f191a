//! `Vec<T>`.

use crate::check::native::ListOp;
use crate::derive::DeriveError;
use crate::diagnostic::Span;
use crate::interp::errors::HostError;
use crate::interp::memory::{BLOCK, footprint};
use crate::interp::{Flow, Machine, Value};
use crate::runtime::Layout;
use crate::types::Type;
use std::sync::Arc;

/// What an item of this type takes in a list, apart from what its handles refer to.
pub fn item_bytes(ty: &Type) -> usize {
    size_of::<Value>() + if ty.scalar().is_some() { 0 } else { BLOCK + footprint(ty) }
}

impl Value {
    /// A list of so many plain items, from the one plain value that has them all.
    pub fn unpacked(&self, item: &Type, len: usize) -> Value {
        Value::of_items((0..len).map(|index| self.plain_part(index * item.size(), item)).collect())
    }

    /// A list's plain items as one plain value. Derivatives follow them there and back.
    pub fn packed(&self, item: &Type) -> Value {
        let items = self.list().lock();
        let mut packed = Value::Bytes(std::iter::repeat_n(0, items.len() * item.size()).collect());
        items.iter().enumerate().for_each(|(index, one)| packed.set_plain_part(index * item.size(), item, &one.held()));
        packed
    }
}

impl Machine<'_> {
    /// `last` is the type of the last argument, and `ty` that of the result.
    pub(super) fn list_op(&mut self, op: ListOp, args: &[Value], last: &Type, ty: &Type, span: Span) -> Flow<Value> {
        let first = match args.first() {
            Some(Value::Ref(place)) => self.read(place, ty)?,
            other => other.cloned().unwrap_or_default(),
        };
        if matches!(op, ListOp::Push | ListOp::Truncate) && self.tracer.is_frozen_list(first.list()) {
            return Err(self.refusal(DeriveError::Frozen).into());
        }
        Ok(match op {
            ListOp::New => self.account(3 * BLOCK, true, span).map(|()| Value::of_items(Vec::new()))?,
            ListOp::Len => Value::Scalar(first.list().lock().len() as u64),
            ListOp::Push => self.push(&first, args[1].clone(), last, span).map(|()| Value::Unit)?,
            ListOp::Truncate => {
                first.list().lock().truncate(args[1].bits() as usize);
                Value::Unit
            }
            ListOp::Copy => {
                let len = first.list().lock().len();
                self.account(len * size_of::<Value>(), true, span).map(|()| Value::of_items(first.items()))?
            }
            ListOp::ToArray => {
                let (element, len) = (ty.element(), first.list().lock().len());
                let layout = Layout::contiguous(&[len], element.size())?;
                self.account(layout.bytes(), true, span)?;
                Value::Array(Arc::new(self.stage_value(layout, &first.packed(element))?))
            }
            ListOp::FromArray => {
                let (element, len) = (ty.element(), first.view_layout().count());
                self.account(len.saturating_mul(item_bytes(element)), true, span)?;
                self.packed_value(&first, element)?.unpacked(element, len)
            }
        })
    }

    fn push(&mut self, list: &Value, item: Value, ty: &Type, span: Span) -> Flow<()> {
        let items = list.list().lock();
        // A list that is full is about to double.
        let growth = if items.len() == items.capacity() { items.len() * size_of::<Value>() } else { 0 };
        drop(items);
        self.account(growth + item_bytes(ty), true, span)?;
        let mut items = list.list().lock();
        items.try_reserve(1).map_err(|_| HostError::NoMemoryForValue { bytes: growth })?;
        items.push(item);
        Ok(())
    }
}
