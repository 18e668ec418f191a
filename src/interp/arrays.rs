//! Slices of arrays and views, and moving their elements between the host and a device.

use super::regions::region;
use super::value::Window;
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, Range, Subscript};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::runtime::{Array, Layout};
use std::sync::Arc;

/// Of a `const` bundle's arrays, only the extents are constant.
#[cold]
pub(super) fn not_an_array() -> Diagnostic {
    Diagnostic::fault("the elements of an array are not known in a constant expression")
}

#[inline]
pub(super) fn layout_of(view: &Value) -> Result<&Layout> {
    view.layout().ok_or_else(not_an_array)
}

/// Other elements of the storage of `view`.
pub(super) fn with_layout(view: &Value, layout: Layout) -> Result<Value> {
    match view {
        Value::Array(array) => Ok(Value::Array(Arc::new(array.part(layout)?))),
        Value::Window(window) => Ok(Value::Window(Arc::new(Window { place: window.place.clone(), layout }))),
        _ => Err(not_an_array()),
    }
}

impl Machine<'_> {
    pub(super) fn slice(
        &mut self,
        body: &Arc<Body>,
        base: ExprId,
        subscripts: &[Subscript],
        span: Span,
    ) -> Flow<Value> {
        let view = self.value(body, base)?;
        if let (Value::Region(whole), [Subscript::Range(range)]) = (&view, subscripts) {
            let (range, _) = self.slice_range(body, range, whole.len())?;
            return Ok(region(whole.part(range.start as i128, range.len() as i128)?));
        }
        let whole = layout_of(&view)?;
        let (mut layout, mut kept) = (*whole, 0);
        for (axis, subscript) in subscripts.iter().enumerate() {
            match subscript {
                Subscript::At(index) => {
                    layout = layout.picked(kept, self.index(body, *index, whole.extents(), axis, span)?)
                }
                Subscript::Range(range) => {
                    let (range, step) = self.slice_range(body, range, whole.extents()[axis])?;
                    layout = layout.narrowed(kept, range, step);
                    kept += 1;
                }
            }
        }
        Ok(with_layout(&view, layout)?)
    }

    fn slice_range(&mut self, body: &Arc<Body>, range: &Range, len: usize) -> Flow<(std::ops::Range<usize>, usize)> {
        let mut bound = |id: Option<ExprId>, default: i128| id.map_or(Ok(default), |id| self.integer(body, id));
        let (start, written_end, step) =
            (bound(range.start, 0)?, bound(range.end, len as i128)?, bound(range.step, 1)?);
        let end = written_end + i128::from(range.inclusive);
        let slice = || format!("the slice {start}..{}{written_end}", if range.inclusive { "=" } else { "" });
        let problem = if step <= 0 {
            format!("the step of a slice must be positive, and this is {step}")
        } else if start < 0 || start.max(end) > len as i128 {
            format!("{} is out of range for length {len}", slice())
        } else if end < start {
            format!("{} ends before it starts", slice())
        } else {
            return Ok((start as usize..end as usize, step as usize));
        };
        Err(Diagnostic::fault(problem).into())
    }

    pub(super) fn field_view(&mut self, body: &Arc<Body>, base: ExprId, at: usize) -> Flow<Value> {
        let (view, field) = (self.value(body, base)?, &body[base].ty.element().fields()[at]);
        Ok(with_layout(&view, layout_of(&view)?.field(field.offset, field.ty.size()))?)
    }

    /// The array that a view is of, or a copy on the current device if it is of a host variable.
    pub(super) fn on_device(&mut self, view: Value) -> Result<Arc<Array>> {
        match view {
            Value::Array(array) => Ok(array),
            Value::Window(window) => self.stage(window.layout, &window.gather()).map(Arc::new),
            _ => Err(not_an_array()),
        }
    }

    /// A new array on the current device, from packed elements.
    pub(super) fn stage(&mut self, layout: Layout, packed: &[u8]) -> Result<Array> {
        let session = self.session()?;
        let device = session.device()?.clone();
        session.upload(&device, layout, packed)
    }

    pub(super) fn packed_bytes(&mut self, view: &Value) -> Result<Vec<u8>> {
        match view {
            Value::Array(array) => self.session()?.with_bytes(array, |_, bytes| Ok(bytes.to_vec())),
            Value::Window(window) => Ok(window.gather()),
            _ => Err(not_an_array()),
        }
    }

    /// A packed copy, on the same side as `view`.
    pub(super) fn packed_copy(&mut self, view: &Value) -> Result<Value> {
        match view {
            Value::Array(array) => Ok(Value::Array(Arc::new(self.session()?.duplicate(array)?))),
            _ => Ok(Value::Window(Arc::new(Window::over(&self.packed_bytes(view)?, *layout_of(view)?)))),
        }
    }

    /// Writes the elements of a copy back to the view that it was made from.
    pub(super) fn copy_back(&mut self, original: &Value, copy: &Value) -> Result<()> {
        match (original, copy) {
            (Value::Array(original), Value::Array(copy)) => self.session()?.copy(original, copy),
            (Value::Window(window), _) => self.packed_bytes(copy).map(|packed| window.scatter(&packed)),
            _ => Err(not_an_array()),
        }
    }
}
