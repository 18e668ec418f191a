//! Slices of arrays and views, and moving their elements between the host and a device.

use super::places::in_range;
use crate::check::tree::{Body, ExprId, Range, Subscript};
use crate::diagnostic::{OrBug, Result, Span};
use crate::interp::value::HostView;
use crate::interp::{Flow, Machine, Value};
use crate::ir::Fault;
use crate::lower::MAX_EXTENT;
use crate::runtime::{Array, Device, Layout};
use crate::types::Type;
use std::sync::Arc;

impl Machine<'_> {
    pub fn slice(&mut self, body: &Arc<Body>, base: ExprId, subscripts: &[Subscript], span: Span) -> Flow<Value> {
        let view = self.value(body, base)?;
        if let (Value::Region(whole), [Subscript::Range(range)]) = (&view, subscripts) {
            let (range, _) = self.slice_range(body, range, whole.len())?;
            return Ok(Value::Region(Arc::new(whole.part(range.start as i128, range.len() as i128)?)));
        }
        let whole = view.view_layout();
        let (mut layout, mut kept) = (*whole, 0);
        for (axis, subscript) in subscripts.iter().enumerate() {
            match subscript {
                Subscript::At(index) => {
                    layout = layout.picked(kept, in_range(self.integer(body, *index)?, whole.extents(), axis, span)?)
                }
                Subscript::Range(range) => {
                    let (range, step) = self.slice_range(body, range, whole.extents()[axis])?;
                    layout = layout.narrowed(kept, range, step);
                    kept += 1;
                }
            }
        }
        Ok(view.with_layout(layout))
    }

    fn slice_range(&mut self, body: &Arc<Body>, range: &Range, len: usize) -> Flow<(std::ops::Range<usize>, usize)> {
        let ([start, end, step], inclusive) = (self.bounds(body, range, Some(len))?, range.inclusive);
        let past_end = end + i128::from(inclusive);
        if step <= 0 {
            return Err(Fault::SliceStep { step }.into());
        } else if start < 0 || past_end < start || past_end > len as i128 {
            return Err(Fault::Slice { start, end, inclusive, len: len as i128 }.into());
        }
        Ok((start as usize..past_end as usize, step.min(MAX_EXTENT as i128) as usize))
    }

    pub fn field_view(&mut self, body: &Arc<Body>, base: ExprId, number: usize) -> Flow<Value> {
        let (view, (ty, offset)) =
            (self.value(body, base)?, body[base].ty.element().part(number).or_bug("a view lacks a field"));
        Ok(view.with_layout(view.view_layout().field(offset, ty.size())))
    }

    /// The array that a view is of, or a copy on the current device if it is of a host variable.
    pub fn on_device(&mut self, view: Value) -> Result<Arc<Array>> {
        match view {
            Value::HostView(host_view) => self.stage_value(host_view.layout, &host_view.gather()).map(Arc::new),
            array => Ok(array.array().clone()),
        }
    }

    /// A new array on the current device, from packed elements.
    pub fn stage(&mut self, layout: Layout, packed: &[u8]) -> Result<Array> {
        let session = self.session()?;
        let device = session.device()?.clone();
        session.upload(&device, layout, packed)
    }

    /// The same, from a plain value of as many bytes.
    pub fn stage_value(&mut self, layout: Layout, packed: &Value) -> Result<Array> {
        let device = self.session()?.device()?.clone();
        self.upload(&device, layout, packed)
    }

    pub fn upload(&mut self, device: &Arc<Device>, layout: Layout, packed: &Value) -> Result<Array> {
        let array = self.session()?.allocate(device, layout, false)?;
        self.write_traced(&array, packed).map(|()| array)
    }

    pub fn packed_bytes(&mut self, view: &Value) -> Result<Vec<u8>> {
        match view {
            Value::HostView(view) => Ok(view.gather().bytes().to_vec()),
            array => self.session()?.with_bytes(array.array(), |_, bytes| Ok(bytes.to_vec())),
        }
    }

    /// The elements of a view, packed into one plain value.
    pub fn packed_value(&mut self, view: &Value, element: &Type) -> Result<Value> {
        let array = match view {
            Value::HostView(view) => return Ok(view.gather()),
            _ if self.tracer.array_varies(view.array()) => &self.duplicate(view.array(), element)?,
            _ => view.array(),
        };
        let bytes = self.session()?.with_bytes(array, |_, bytes| Ok(Value::Bytes(bytes.into())))?;
        self.link_read(array, bytes, &Type::Fixed(Arc::new(element.clone()), array.layout().count()))
    }

    /// A packed copy, on the same side as `view`.
    pub fn packed_copy(&mut self, view: &Value, element: &Type) -> Result<Value> {
        Ok(match view {
            Value::HostView(view) => Value::HostView(Arc::new(HostView::over(view.gather(), view.layout))),
            array => Value::Array(Arc::new(self.duplicate(array.array(), element)?)),
        })
    }

    /// Writes the elements of a copy back to the view that it was made from.
    pub fn copy_back(&mut self, original: &Value, copy: &Value, element: &Type) -> Result<()> {
        match original {
            Value::HostView(view) => self.packed_value(copy, element).and_then(|packed| self.scatter(view, &packed)),
            array => self.copy_into(array.array(), copy.array(), element),
        }
    }
}
