//! Plain values in memory: allocating, loading, storing and copying.

use super::value::{Place, Scalars, Val, is_large};
use super::{KernelError, Lowered, Lowering};
use crate::diagnostic::{OrBug, Span};
use crate::ir::{Address, Effects, Interval, Memory, MemoryId, MemoryKind, Value};
use crate::types::arithmetic::{Binary, Compare};
use crate::types::{Scalar, Type};
use smallvec::smallvec;
use std::sync::Arc;

impl Lowering<'_> {
    /// New memory that holds values of type `element`.
    pub(super) fn new_memory(&mut self, name: &Arc<str>, kind: MemoryKind, element: &Type, writable: bool) -> Place {
        let id = self.builder.memory(Memory::new(name, kind, element, writable));
        self.start_of(id)
    }

    pub(super) fn start_of(&mut self, memory: MemoryId) -> Place {
        Place { memories: smallvec![memory], which: self.builder.int(memory.0.into()), offset: self.builder.int(0) }
    }

    pub(super) fn new_local(&mut self, name: &Arc<str>, ty: &Type) -> Place {
        self.new_memory(name, MemoryKind::Local(ty.size()), ty.innermost(), true)
    }

    pub(super) fn moved(&mut self, place: &Place, bytes: usize) -> Place {
        Place { offset: self.builder.binary_by(Binary::Add, place.offset, bytes as i64), ..place.clone() }
    }

    pub(super) fn stepped(&mut self, place: &Place, index: Value, stride: Value) -> Place {
        Place { offset: self.builder.scaled_sum(index, stride, place.offset), ..place.clone() }
    }

    /// A plain constant.
    pub(super) fn constant(&mut self, ty: &Type, bytes: &Arc<[u8]>) -> Val {
        if is_large(ty) {
            return Val::Stored(self.constant_memory(ty, bytes));
        }
        Val::Scalars(
            ty.scalars()
                .into_iter()
                .map(|(scalar, offset)| self.builder.constant(scalar, scalar.read(&bytes[offset..])))
                .collect(),
        )
    }

    fn constant_memory(&mut self, ty: &Type, bytes: &Arc<[u8]>) -> Place {
        if let Some(known) = self.constants.get(bytes) {
            return self.start_of(*known);
        }
        let place = self.new_memory(&"constant".into(), MemoryKind::Constant(bytes.clone()), ty.innermost(), false);
        self.constants.insert(bytes.clone(), place.memories[0]);
        place
    }

    /// The bytes of a plain value that is constant.
    pub(super) fn bytes_of(&self, value: &Val, ty: &Type) -> Option<Arc<[u8]>> {
        match value {
            Val::Scalars(scalars) => {
                let mut bytes = vec![0; ty.size()];
                for ((scalar, offset), value) in ty.scalars().into_iter().zip(scalars) {
                    scalar.write(self.builder.graph.constant(*value)?, &mut bytes[offset..]);
                }
                Some(bytes.into())
            }
            Val::Stored(place) | Val::Borrow(place) => {
                match (&self.builder.memories[place.memories[0].0 as usize].kind, place.memories.len()) {
                    (MemoryKind::Constant(bytes), 1) => {
                        Some(bytes.get(self.builder.graph.constant(place.offset)? as usize..)?.get(..ty.size())?.into())
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Memory that holds a plain value, and may not be written.
    pub(super) fn in_memory(&mut self, value: &Val, ty: &Type, span: Span) -> Lowered<Place> {
        if let Val::Stored(place) = value {
            return Ok(place.clone());
        } else if let Some(bytes) = self.bytes_of(value, ty) {
            return Ok(self.constant_memory(ty, &bytes));
        }
        self.frozen_local(ty, |this, place| this.store(place, value, ty, span))
    }

    /// New memory that `fill` writes, and nothing after it.
    pub(super) fn frozen_local(
        &mut self,
        ty: &Type,
        fill: impl FnOnce(&mut Self, &Place) -> Lowered<()>,
    ) -> Lowered<Place> {
        let place = self.new_local(&"value".into(), ty);
        fill(self, &place)?;
        self.frozen.insert(place.memories[0]);
        Ok(place)
    }

    fn is_writable(&self, memory: &MemoryId) -> bool {
        self.builder.memories[memory.0 as usize].writable && !self.frozen.contains(memory)
    }

    pub(super) fn require_writable(&self, place: &Place, span: Span) -> Lowered<()> {
        if place.memories.iter().all(|memory| self.is_writable(memory)) {
            Ok(())
        } else {
            Err(self.error(span, KernelError::NotWritable))
        }
    }

    /// Makes an access to whichever memory a place is in. Its result, if any, has type `ty`.
    pub(super) fn access(
        &mut self,
        place: &Place,
        ty: Scalar,
        span: Span,
        mut make: impl FnMut(&mut Self, Address) -> Option<Value>,
    ) -> Option<Value> {
        let address = |this: &Self, memory: MemoryId| Address {
            memory,
            index: place.offset,
            scale: 1,
            offset: 0,
            span: this.user_span(span),
        };
        if let [only] = place.memories[..] {
            return make(self, address(self, only));
        }
        let (var, mut has_result) = (self.builder.variable(ty, Interval::of(ty)), false);
        for (number, memory) in place.memories.iter().enumerate() {
            let is_last = number + 1 == place.memories.len();
            if !is_last {
                let test = self.builder.compare_with(Compare::Eq, place.which, memory.0.into());
                self.builder.begin_if(test, span);
            }
            if let Some(result) = make(self, address(self, *memory)) {
                self.builder.set(var, result);
                has_result = true;
            }
            if !is_last {
                self.builder.begin_else();
            }
        }
        (1..place.memories.len()).for_each(|_| self.builder.end_if());
        has_result.then(|| self.builder.get(var))
    }

    pub(super) fn load_scalars(&mut self, place: &Place, ty: &Type, span: Span) -> Lowered<Scalars> {
        self.require_size(ty.scalar_count(), span)?;
        let load = |(scalar, offset): (Scalar, usize)| {
            let place = self.moved(place, offset);
            self.access(&place, scalar, span, |this, address| Some(this.builder.load(address, scalar)))
        };
        Ok(ty.scalars().into_iter().filter_map(load).collect())
    }

    /// The scalars of a plain value, however many.
    pub(super) fn scalars(&mut self, value: &Val, ty: &Type, span: Span) -> Lowered<Scalars> {
        match value {
            Val::Scalars(scalars) => Ok(scalars.clone()),
            Val::Stored(place) => self.load_scalars(place, ty, span),
            _ => Err(self.error(span, KernelError::HostOnly { call: None })),
        }
    }

    /// The plain value with these scalars.
    pub(super) fn packed(&mut self, scalars: Scalars, ty: &Type, span: Span) -> Lowered {
        let value = Val::Scalars(scalars);
        if is_large(ty) { self.in_memory(&value, ty, span).map(Val::Stored) } else { Ok(value) }
    }

    pub(super) fn load(&mut self, place: &Place, ty: &Type, span: Span) -> Lowered {
        if !is_large(ty) {
            return self.load_scalars(place, ty, span).map(Val::Scalars);
        } else if !place.memories.iter().any(|memory| self.is_writable(memory)) {
            return Ok(Val::Stored(place.clone()));
        }
        self.frozen_local(ty, |this, copy| this.store(copy, &Val::Stored(place.clone()), ty, span)).map(Val::Stored)
    }

    pub(super) fn store(&mut self, place: &Place, value: &Val, ty: &Type, span: Span) -> Lowered<()> {
        self.require_writable(place, span)?;
        if let Val::Stored(source) = value {
            return self.each_piece(ty, &[place.clone(), source.clone()], span, &mut |this, ty, places| {
                let piece = this.load(&places[1], ty, span)?;
                this.store(&places[0], &piece, ty, span)
            });
        }
        for ((scalar, offset), value) in ty.scalars().into_iter().zip(self.scalars(value, ty, span)?) {
            let place = self.moved(place, offset);
            self.access(&place, scalar, span, |this, address| {
                this.builder.store(address, value);
                None
            });
        }
        Ok(())
    }

    /// Runs `body` for each index below `count`.
    pub(super) fn repeat(
        &mut self,
        count: Value,
        span: Span,
        body: impl FnOnce(&mut Self, Value) -> Lowered<()>,
    ) -> Lowered<()> {
        let header = self.counting(count, span);
        let index = self.builder.begin_for(header, &Effects::default());
        super::reached(body(self, index))?;
        self.builder.end_for();
        Ok(())
    }

    /// Walks several values of one type together, in pieces that are not large.
    pub(super) fn each_piece(
        &mut self,
        ty: &Type,
        places: &[Place],
        span: Span,
        visit: &mut impl FnMut(&mut Self, &Type, &[Place]) -> Lowered<()>,
    ) -> Lowered<()> {
        match ty {
            _ if !is_large(ty) => visit(self, ty, places),
            Type::Fixed(element, len) => {
                let (len, stride) = (self.builder.int(*len as i64), self.builder.int(element.size() as i64));
                self.repeat(len, span, |this, index| {
                    let places: Vec<Place> = places.iter().map(|place| this.stepped(place, index, stride)).collect();
                    this.each_piece(element, &places, span, visit)
                })
            }
            _ => ty.parts().try_for_each(|(part, offset)| {
                let places: Vec<Place> = places.iter().map(|place| self.moved(place, offset)).collect();
                self.each_piece(part, &places, span, visit)
            }),
        }
    }

    /// Field or element of this number in a value.
    pub(super) fn part(&mut self, value: &Val, ty: &Type, number: usize, span: Span) -> Lowered {
        let (part, offset) = ty.part(number).or_bug("a value lacks a part that its type has");
        match (value, ty) {
            (Val::Bundle(parts), _) => Ok(parts[number].clone()),
            (Val::Stored(place), _) => {
                let place = self.moved(place, offset);
                self.load(&place, part, span)
            }
            _ => {
                let first = if let Type::Fixed(..) = ty {
                    number * part.scalar_count()
                } else {
                    ty.fields()[..number].iter().map(|field| field.ty.scalar_count()).sum()
                };
                Ok(Val::Scalars(self.scalars(value, ty, span)?[first..first + part.scalar_count()].into()))
            }
        }
    }
}
