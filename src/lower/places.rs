//! Variables, elements, views and slices, with their checks.

use super::value::{Dimension, Place, Val, View};
use super::{Lowered, Lowering, Slot};
use crate::check::tree::{ExprId, Kind, LocalId, Pattern, Range, Subscript};
use crate::diagnostic::{Span, with_stack};
use crate::ir::Value;
use crate::types::arithmetic::{Binary, Compare};
use crate::types::{Scalar, Type};

/// Where a place expression leads.
pub enum Location {
    Memory(Place),
    /// Something that cannot change.
    Value(Val),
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

    pub(super) fn bind_pattern(&mut self, pattern: &Pattern, value: Val, ty: &Type, span: Span) -> Lowered<()> {
        match pattern {
            Pattern::Ignore => Ok(()),
            Pattern::Bind(local) => self.bind(*local, value, span),
            Pattern::Tuple(patterns) => {
                patterns.iter().zip(ty.fields()).enumerate().try_for_each(|(at, (pattern, field))| {
                    let part = self.part(&value, ty, at, span)?;
                    with_stack(|| self.bind_pattern(pattern, part, &field.ty, span))
                })
            }
        }
    }

    pub(super) fn read(&mut self, id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        match self.locate(id, false)? {
            Location::Value(value) => Ok(value),
            Location::Memory(place) => self.load(&place, &body[id].ty, body[id].span),
        }
    }

    /// The memory of a plain place.
    pub(super) fn place(&mut self, id: ExprId) -> Lowered<Place> {
        let body = self.frame.body.clone();
        match self.locate(id, true)? {
            Location::Memory(place) => Ok(place),
            Location::Value(_) if !body[id].ty.is_plain() => Err(self.not_writable(body[id].span).into()),
            Location::Value(value) => self.in_memory(&value, &body[id].ty, body[id].span),
        }
    }

    /// `wants_memory` says which to give of something that has both a value and memory.
    pub(super) fn locate(&mut self, id: ExprId, wants_memory: bool) -> Lowered<Location> {
        let body = self.frame.body.clone();
        let (ty, span) = (&body[id].ty, body[id].span);
        with_stack(|| match &body[id].kind {
            Kind::Local(local) => match self.frame.slots.get(local).cloned() {
                Some(Slot { place: Some(place), value }) if wants_memory || value.is_none() => {
                    Ok(Location::Memory(place))
                }
                Some(Slot { value: Some(value), .. }) => Ok(Location::Value(value)),
                _ => Err(self.error(span, "a kernel cannot use this variable").into()),
            },
            Kind::Deref(borrow) => Ok(match self.expr(*borrow)? {
                Val::Borrow(place) => Location::Memory(place),
                other => Location::Value(other),
            }),
            Kind::Temporary(local, value) => match self.expr(*value)? {
                value if wants_memory && ty.is_plain() && !self.is_literal(id) => {
                    let place = self.new_local(&body.local(*local).name, ty);
                    self.store(&place, &value, ty, span).map(|()| Location::Memory(place))
                }
                value => Ok(Location::Value(value)),
            },
            Kind::Field(base, at) => {
                let whole = self.locate(*base, wants_memory)?;
                self.part_of(whole, &body[*base].ty, *at, span)
            }
            Kind::Index(base, index) => self.fixed_element(*base, *index, wants_memory, span),
            Kind::Element(base, indices) => {
                let view = self.view(*base)?;
                let indices = indices.iter().map(|index| self.scalar(*index)).collect::<Lowered<Vec<Value>>>()?;
                let checked = indices
                    .iter()
                    .zip(&view.dimensions)
                    .map(|(index, dimension)| self.checked_index(*index, dimension.extent, span));
                let indices = checked.collect::<Lowered<Vec<Value>>>()?;
                Ok(Location::Memory(self.element(&view, &indices)))
            }
            _ => self.expr(id).map(Location::Value),
        })
    }

    /// Whether a temporary holds a constant, which the checker lets nothing write.
    fn is_literal(&self, id: ExprId) -> bool {
        let body = &self.frame.body;
        matches!(body[id].kind, Kind::Temporary(_, value) if matches!(body[value].kind, Kind::Scalar(_) | Kind::Bytes(_)))
    }

    fn part_of(&mut self, whole: Location, ty: &Type, at: usize, span: Span) -> Lowered<Location> {
        Ok(match whole {
            Location::Memory(place) | Location::Value(Val::Stored(place)) => {
                Location::Memory(self.moved(&place, ty.part(at).map_or(0, |(_, offset)| offset)))
            }
            Location::Value(value) => Location::Value(self.part(&value, ty, at, span)?),
        })
    }

    fn fixed_element(&mut self, base: ExprId, index: ExprId, wants_memory: bool, span: Span) -> Lowered<Location> {
        let body = self.frame.body.clone();
        let ty = &body[base].ty;
        let Type::Fixed(element, len) = ty else { return Err(self.error(span, "this cannot be indexed").into()) };
        let whole = self.locate(base, wants_memory || !matches!(body[index].kind, Kind::Scalar(_)))?;
        let (index, extent) = (self.scalar(index)?, self.builder.int(*len as i64));
        let index = self.checked_index(index, extent, span)?;
        if let Some(at) = self.builder.graph.constant(index).filter(|at| *at < *len as u64) {
            return self.part_of(whole, ty, at as usize, span);
        }
        let start = match whole {
            Location::Memory(place) => place,
            Location::Value(Val::Bundle(parts)) => return self.chosen_part(&parts, index, span).map(Location::Value),
            Location::Value(value) => self.in_memory(&value, ty, span)?,
        };
        let stride = self.builder.int(element.size() as i64);
        Ok(Location::Memory(self.stepped(&start, index, stride)))
    }

    /// One of some things that are not plain.
    pub(super) fn chosen_part(&mut self, parts: &[Val], index: Value, span: Span) -> Lowered {
        let mut join = super::join::Join::default();
        for (at, part) in parts.iter().enumerate() {
            let test = if at == 0 {
                self.builder.bool(true)
            } else {
                self.builder.compare_with(Compare::Eq, index, at as i64)
            };
            self.builder.begin_if(test, span);
            self.arrive(&mut join, part, span)?;
            self.builder.end_if();
        }
        self.joined(join)
    }

    /// An index of any integer type, as an `i64` that is in range.
    fn checked_index(&mut self, index: Value, extent: Value, span: Span) -> Lowered<Value> {
        let wide = self.builder.cast(index, Scalar::I64);
        self.check_index(index, wide, extent, span).map(|()| wide)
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
                    self.checked_index(index, dimension.extent, span)?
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
        let defaults = [self.builder.int(0), dimension.extent, self.builder.int(1)];
        let mut written = defaults;
        for (value, id) in written.iter_mut().zip([range.start, range.end, range.step]) {
            *value = id.map_or(Ok(*value), |id| self.scalar(id))?;
        }
        let [start, end, step] = written.map(|value| self.builder.cast(value, Scalar::I64));
        let end = self.builder.binary_by(Binary::Add, end, range.inclusive.into());
        if range.start.is_some() || range.end.is_some() {
            let orders = [(defaults[0], start), (start, end), (end, dimension.extent)]
                .map(|(a, b)| self.builder.compare(Compare::Le, a, b));
            let text = if range.inclusive {
                "the slice {}..={} is out of range for length {}"
            } else {
                "the slice {}..{} is out of range for length {}"
            };
            for holds in orders {
                self.check(holds, span, text, &[written[0], written[1], dimension.extent])?;
            }
        }
        let mut extent = self.builder.binary(Binary::Sub, end, start);
        if range.step.is_some() {
            let is_positive = self.builder.compare_with(Compare::Gt, step, 0);
            self.check(is_positive, span, "the step of a slice must be positive, and this is {}", &[written[2]])?;
            // A greater step gives one element just the same, and could overflow.
            let step = self.builder.binary_by(Binary::Min, step, super::MAX_EXTENT as i64);
            let reach = self.builder.binary(Binary::Add, extent, step);
            let reach = self.builder.binary_by(Binary::Sub, reach, 1);
            extent = self.builder.binary(Binary::Div, reach, step);
        }
        Ok((start, Dimension { extent, stride: self.builder.binary(Binary::Mul, dimension.stride, step) }))
    }
}
