//! Variables, elements, views and slices, with their checks.

use super::value::{Dimension, Place, Val, View};
use super::{KernelError, Lowered, Lowering, MAX_EXTENT, Slot};
use crate::check::tree::{ExprId, Kind, LocalId, Pattern, Range, Subscript};
use crate::diagnostic::{OrBug, Span, bug, with_stack};
use crate::ir::{MemoryKind, SiteKind, Value};
use crate::types::arithmetic::{Binary, Compare};
use crate::types::{Scalar, Type};

/// Where a place expression leads.
pub enum Location {
    Memory(Place),
    /// Something that cannot change.
    Value(Val),
}

/// What to give of something that can be had both as a value and in memory.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Need {
    Value,
    Memory,
    Writable,
}

fn has_fixed_array(ty: &Type) -> bool {
    matches!(ty, Type::Fixed(..)) || ty.fields().iter().any(|field| has_fixed_array(&field.ty))
}

impl Lowering<'_> {
    pub(super) fn bind(&mut self, id: LocalId, value: Val, span: Span) -> Lowered<()> {
        let body = self.frame.body.clone();
        let local = body.local(id);
        let slot = if !local.ty.is_plain() {
            Slot { value: Some(value), place: None }
        } else if local.mutable {
            let place = self.new_local(&local.name, &local.ty);
            self.store(&place, &value, &local.ty, span)?;
            Slot { value: None, place: Some(place) }
        } else {
            // Stored now, in case a loop indexes it. The stores go away if nothing loads.
            let place = if has_fixed_array(&local.ty) { Some(self.in_memory(&value, &local.ty, span)?) } else { None };
            Slot { value: Some(value), place }
        };
        self.frame.slots.insert(id, slot);
        Ok(())
    }

    /// Gives a mutable variable the memory of its large value, in place of a copy, if nothing else can refer to that
    /// memory: it is not among the `earlier_memories`, and so was made for this value. Says whether it did.
    pub(super) fn adopt(&mut self, id: LocalId, value: &Val, earlier_memories: usize) -> bool {
        let (local, Val::Stored(place)) = (self.frame.body.local(id), value) else { return false };
        let [memory] = place.memories[..] else { return false };
        let found = &mut self.builder.memories[memory.0 as usize];
        let is_whole = matches!(found.kind, MemoryKind::Local(bytes) if bytes == local.ty.size());
        let adopts = local.mutable && memory.0 as usize >= earlier_memories && is_whole && self.frozen.remove(&memory);
        if adopts {
            found.name = local.name.clone();
            self.frame.slots.insert(id, Slot { value: None, place: Some(place.clone()) });
        }
        adopts
    }

    pub(super) fn bind_pattern(&mut self, pattern: &Pattern, value: Val, ty: &Type, span: Span) -> Lowered<()> {
        match pattern {
            Pattern::Ignore => Ok(()),
            Pattern::Bind(local) => self.bind(*local, value, span),
            Pattern::Parts(patterns) => patterns.iter().try_for_each(|(number, pattern)| {
                let (part, (part_type, _)) =
                    (self.part(&value, ty, *number, span)?, ty.part(*number).or_bug("a pattern has no such part"));
                with_stack(|| self.bind_pattern(pattern, part, part_type, span))
            }),
        }
    }

    /// The tag of the enum at a place, which is checked.
    pub(super) fn tag(&mut self, place: ExprId, span: Span) -> Lowered<Value> {
        let (ty, whole) = (self.frame.body[place].ty.clone(), self.locate(place, Need::Value)?);
        let byte = Type::Scalar(Scalar::U8);
        let tag = match self.part_of(whole, &ty, 0, span)? {
            Location::Value(tag) => self.scalars(&tag, &byte, span)?[0],
            Location::Memory(place) => self.load_scalars(&place, &byte, span)?[0],
        };
        let holds = self.builder.compare_with(Compare::Le, tag, ty.variants().len() as i64 - 1);
        self.check(holds, span, SiteKind::Tag(ty), &[tag]).map(|()| tag)
    }

    pub(super) fn read(&mut self, id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        match self.locate(id, Need::Value)? {
            Location::Value(value) => Ok(value),
            Location::Memory(place) => self.load(&place, &body[id].ty, body[id].span),
        }
    }

    /// The memory of a plain place, for a borrow or view of type `borrow`.
    pub(super) fn borrow(&mut self, id: ExprId, borrow: &Type) -> Lowered<Place> {
        let body = self.frame.body.clone();
        let writes = matches!(borrow, Type::Ref { writable: true, .. } | Type::View { writable: true, .. });
        match self.locate(id, if writes { Need::Writable } else { Need::Memory })? {
            Location::Memory(place) => Ok(place),
            Location::Value(_) if !body[id].ty.is_plain() => Err(self.error(body[id].span, KernelError::NotWritable)),
            Location::Value(value) => self.in_memory(&value, &body[id].ty, body[id].span),
        }
    }

    pub(super) fn locate(&mut self, id: ExprId, need: Need) -> Lowered<Location> {
        let body = self.frame.body.clone();
        let (ty, span) = (&body[id].ty, body[id].span);
        with_stack(|| match &body[id].kind {
            Kind::Local(local) => match self.frame.slots.get(local).cloned() {
                Some(Slot { place: Some(place), value }) if need > Need::Value || value.is_none() => {
                    Ok(Location::Memory(place))
                }
                Some(Slot { value: Some(value), .. }) => Ok(Location::Value(value)),
                _ => bug!("`{}` is used before it is bound", body.local(*local).name),
            },
            Kind::Deref(borrow) => Ok(match self.expr(*borrow)? {
                Val::Borrow(place) => Location::Memory(place),
                other => Location::Value(other),
            }),
            Kind::Temporary(local, value) => match self.expr(*value)? {
                value if ty.is_plain() && (need == Need::Writable || need == Need::Memory && !self.is_literal(id)) => {
                    let place = self.new_local(&body.local(*local).name, ty);
                    self.store(&place, &value, ty, span).map(|()| Location::Memory(place))
                }
                value => Ok(Location::Value(value)),
            },
            Kind::Field(base, number) => {
                let whole = self.locate(*base, need)?;
                self.part_of(whole, &body[*base].ty, *number, span)
            }
            Kind::Index(base, index) => self.fixed_element(*base, *index, need, span),
            Kind::Element(base, indices) => {
                let view = self.view(*base)?;
                let indices = indices.iter().map(|index| self.scalar(*index)).collect::<Lowered<Vec<Value>>>()?;
                let checked =
                    indices.iter().enumerate().map(|(axis, index)| self.checked_along(&view, axis, *index, span));
                let indices = checked.collect::<Lowered<Vec<Value>>>()?;
                Ok(Location::Memory(self.element(&view, &indices)))
            }
            _ => self.expr(id).map(Location::Value),
        })
    }

    /// Whether a temporary holds a constant, so that all threads can read one copy.
    fn is_literal(&self, id: ExprId) -> bool {
        let body = &self.frame.body;
        matches!(body[id].kind, Kind::Temporary(_, value) if matches!(body[value].kind, Kind::Scalar(_) | Kind::Bytes(_)))
    }

    fn part_of(&mut self, whole: Location, ty: &Type, number: usize, span: Span) -> Lowered<Location> {
        Ok(match whole {
            Location::Memory(place) | Location::Value(Val::Stored(place)) => {
                Location::Memory(self.moved(&place, ty.part(number).or_bug("a place lacks a part that its type has").1))
            }
            Location::Value(value) => Location::Value(self.part(&value, ty, number, span)?),
        })
    }

    fn fixed_element(&mut self, base: ExprId, index: ExprId, need: Need, span: Span) -> Lowered<Location> {
        let body = self.frame.body.clone();
        let ty = &body[base].ty;
        let (len, is_constant) = (super::fixed_len(ty), matches!(body[index].kind, Kind::Scalar(_)));
        let whole = self.locate(base, if is_constant || need > Need::Memory { need } else { Need::Memory })?;
        let (index, extent) = (self.scalar(index)?, self.builder.int(len as i64));
        let index = self.checked_index(index, extent, None, span)?;
        if let Some(number) = self.builder.graph.constant(index).filter(|number| *number < len as u64) {
            return self.part_of(whole, ty, number as usize, span);
        }
        let start = match whole {
            Location::Memory(place) => place,
            Location::Value(Val::Bundle(parts)) => return self.chosen_part(&parts, index, span).map(Location::Value),
            Location::Value(value) => self.in_memory(&value, ty, span)?,
        };
        let stride = self.builder.int(ty.element().size() as i64);
        Ok(Location::Memory(self.stepped(&start, index, stride)))
    }

    /// One of some things that are not plain.
    pub(super) fn chosen_part(&mut self, parts: &[Val], index: Value, span: Span) -> Lowered {
        let mut join = super::join::Join::default();
        for (number, part) in parts.iter().enumerate() {
            let test = if number == 0 {
                self.builder.bool(true)
            } else {
                self.builder.compare_with(Compare::Eq, index, number as i64)
            };
            self.builder.begin_if(test, span);
            self.arrive(&mut join, part, span)?;
            self.builder.end_if();
        }
        self.joined(join)
    }

    /// An index of any integer type, as an `i64` that is in range.
    fn checked_index(&mut self, index: Value, extent: Value, axis: Option<usize>, span: Span) -> Lowered<Value> {
        let wide = self.builder.cast(index, Scalar::I64);
        let holds = self.builder.below(wide, extent);
        self.check(holds, span, SiteKind::Index { axis }, &[index, extent]).map(|()| wide)
    }

    fn checked_along(&mut self, view: &View, axis: usize, index: Value, span: Span) -> Lowered<Value> {
        self.checked_index(index, view.dimensions[axis].extent, (view.dimensions.len() > 1).then_some(axis), span)
    }

    /// The place of an element, for indices that are in range.
    pub(super) fn element(&mut self, view: &View, indices: &[Value]) -> Place {
        let Some((first, whole)) = &view.folded else {
            return indices
                .iter()
                .zip(&view.dimensions)
                .fold(view.start.clone(), |place, (index, dimension)| self.stepped(&place, *index, dimension.stride));
        };
        let mut number = self.builder.scaled_sum(indices[0], view.dimensions[0].stride, *first);
        let mut place = view.start.clone();
        for (axis, dimension) in whole.iter().enumerate().rev() {
            let index = if axis == 0 { number } else { self.builder.binary(Binary::Rem, number, dimension.extent) };
            number = self.builder.binary(Binary::Div, number, dimension.extent);
            place = self.stepped(&place, index, dimension.stride);
        }
        place
    }

    /// What `for` gives for an index that is in range: an element, or a view of the next rank down.
    pub(super) fn item(&mut self, view: &View, index: Value, element: &Type, span: Span) -> Lowered {
        let start = self.element(view, &[index]);
        match &view.dimensions[1..] {
            [] => self.load(&start, element, span),
            rest => Ok(Val::View(View { start, dimensions: rest.to_vec(), folded: None })),
        }
    }

    pub(super) fn view(&mut self, id: ExprId) -> Lowered<View> {
        match self.expr(id)? {
            Val::View(view) => Ok(view),
            _ => Err(self.host_only(id)),
        }
    }

    /// A view of the outer `rank` levels of a fixed array.
    pub(super) fn view_of(&mut self, start: Place, mut ty: &Type, rank: usize) -> View {
        let mut dimensions = Vec::new();
        while let Type::Fixed(element, len) = ty
            && dimensions.len() < rank
        {
            dimensions.push(Dimension {
                extent: self.builder.int(*len as i64),
                stride: self.builder.int(element.size() as i64),
            });
            ty = element;
        }
        View { start, dimensions, folded: None }
    }

    /// A view of rank 1 over a view, in row-major order.
    pub(super) fn flattened(&mut self, view: View) -> View {
        let (Some(last), 2..) = (view.dimensions.last(), view.dimensions.len()) else { return view };
        let (mut size, mut is_contiguous) = (self.builder.int(1), true);
        for dimension in view.dimensions.iter().rev() {
            is_contiguous &= self.builder.binary(Binary::Mul, size, last.stride) == dimension.stride;
            size = self.builder.binary(Binary::Mul, size, dimension.extent);
        }
        let stride = if is_contiguous { last.stride } else { self.builder.int(1) };
        let folded = (!is_contiguous).then(|| (self.builder.int(0), view.dimensions));
        View { start: view.start, dimensions: vec![Dimension { extent: size, stride }], folded }
    }

    pub(super) fn slice(&mut self, base: ExprId, subscripts: &[Subscript], span: Span) -> Lowered {
        let mut view = self.view(base)?;
        let mut kept = Vec::new();
        for (axis, dimension) in view.dimensions.clone().into_iter().enumerate() {
            let first = match subscripts.get(axis) {
                None => {
                    kept.push(dimension);
                    continue;
                }
                Some(Subscript::At(index)) => {
                    let index = self.scalar(*index)?;
                    self.checked_along(&view, axis, index, span)?
                }
                Some(Subscript::Range(range)) => {
                    let (first, sliced) = self.sliced(dimension, range, span)?;
                    kept.push(sliced);
                    first
                }
            };
            match &mut view.folded {
                Some((number, _)) => *number = self.builder.scaled_sum(first, dimension.stride, *number),
                None => view.start = self.stepped(&view.start, first, dimension.stride),
            }
        }
        Ok(Val::View(View { dimensions: kept, ..view }))
    }

    /// The first index of a range, and the dimension that it leaves.
    fn sliced(&mut self, dimension: Dimension, range: &Range, span: Span) -> Lowered<(Value, Dimension)> {
        let (zero, written) = (self.builder.int(0), self.bounds(range, Some(dimension.extent))?);
        let [start, end, step] = written.map(|value| {
            // A `u64` must not turn negative. Past the longest extent, all numbers act alike.
            let is_wide = self.builder.graph.ty(value) == Scalar::U64;
            let value = if is_wide { self.builder.binary_by(Binary::Min, value, 2 * MAX_EXTENT as i64) } else { value };
            self.builder.cast(value, Scalar::I64)
        });
        let end = self.builder.binary_by(Binary::Add, end, range.inclusive.into());
        let is_positive = self.builder.compare_with(Compare::Gt, step, 0);
        self.check(is_positive, span, SiteKind::SliceStep, &[written[2]])?;
        if range.start.is_some() || range.end.is_some() {
            let orders = [(zero, start), (start, end), (end, dimension.extent)];
            for holds in orders.map(|(low, high)| self.builder.compare(Compare::Le, low, high)) {
                let kind = SiteKind::Slice { inclusive: range.inclusive };
                self.check(holds, span, kind, &[written[0], written[1], dimension.extent])?;
            }
        }
        let mut extent = self.builder.binary(Binary::Sub, end, start);
        if range.step.is_some() {
            // A greater step gives one element just the same, and could overflow.
            let step = self.builder.binary_by(Binary::Min, step, MAX_EXTENT as i64);
            let reach = self.builder.binary(Binary::Add, extent, step);
            let reach = self.builder.binary_by(Binary::Sub, reach, 1);
            extent = self.builder.binary(Binary::Div, reach, step);
        }
        Ok((start, Dimension { extent, stride: self.builder.binary(Binary::Mul, dimension.stride, step) }))
    }
}
