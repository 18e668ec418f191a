//! Tuples, structs and fixed arrays from their parts. A large one is written straight to where it will live.

use super::value::{Place, Scalars, Val, is_large};
use super::{Lowered, Lowering};
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{OrBug, Span, with_stack};
use crate::types::Type;

/// A value whose expression has been evaluated, but whose parts have not been put together.
pub enum Initialiser {
    Value(Val),
    Repeat(Box<Initialiser>),
    Parts(Vec<Initialiser>),
}

impl Lowering<'_> {
    pub(super) fn initialiser(&mut self, id: ExprId) -> Lowered<Initialiser> {
        let body = self.frame.body.clone();
        let (ty, span) = (&body[id].ty, body[id].span);
        with_stack(|| match &body[id].kind {
            Kind::Repeat(element) => Ok(Initialiser::Repeat(self.initialiser(*element)?.into())),
            Kind::Aggregate(..) if !ty.variants().is_empty() && !ty.is_plain() => Err(self.host_only(id)),
            Kind::Aggregate(written, base) => {
                let mut parts: Vec<Option<Initialiser>> = ty.parts().map(|_| None).collect();
                for (number, part) in written {
                    parts[*number] = Some(self.initialiser(*part)?);
                }
                let base = base.map(|base| self.expr(base)).transpose()?;
                let mut from_base =
                    |number: usize| match (&base, ty.part(number).or_bug("a value has too many parts").0) {
                        (Some(base), _) => self.part(base, ty, number, span).map(Initialiser::Value),
                        // The fields of an enum's other variants.
                        (None, part) => Ok(Initialiser::Value(self.constant(part, &vec![0; part.size()].into()))),
                    };
                let parts =
                    parts.into_iter().enumerate().map(|(number, part)| part.map_or_else(|| from_base(number), Ok));
                parts.collect::<Lowered<_>>().map(Initialiser::Parts)
            }
            _ => self.expr(id).map(Initialiser::Value),
        })
    }

    pub(super) fn value_of(&mut self, initialiser: Initialiser, ty: &Type, span: Span) -> Lowered {
        let parts = match initialiser {
            Initialiser::Value(value) => return Ok(value),
            _ if ty.is_plain() && is_large(ty) => {
                return self
                    .frozen_local(ty, |this, place| this.initialise(place, &initialiser, ty, span))
                    .map(Val::Stored);
            }
            Initialiser::Repeat(element) => {
                let (element, len) = (self.value_of(*element, ty.element(), span)?, super::fixed_len(ty));
                self.require_size(len, span)?;
                vec![element; len]
            }
            Initialiser::Parts(parts) => {
                let value = |(part, (ty, _))| self.value_of(part, ty, span);
                parts.into_iter().zip(ty.parts()).map(value).collect::<Lowered<_>>()?
            }
        };
        if !ty.is_plain() {
            return Ok(Val::Bundle(parts.into()));
        }
        let mut scalars = Scalars::new();
        parts.iter().for_each(|part| part.each_value(&mut |value| scalars.push(value)));
        Ok(Val::Scalars(scalars))
    }

    pub(super) fn initialise(
        &mut self,
        place: &Place,
        initialiser: &Initialiser,
        ty: &Type,
        span: Span,
    ) -> Lowered<()> {
        match initialiser {
            Initialiser::Value(value) => self.store(place, value, ty, span),
            Initialiser::Parts(parts) => parts.iter().zip(ty.parts()).try_for_each(|(part, (ty, offset))| {
                let place = self.moved(place, offset);
                self.initialise(&place, part, ty, span)
            }),
            Initialiser::Repeat(element) if !is_large(ty) => ty.parts().try_for_each(|(ty, offset)| {
                let place = self.moved(place, offset);
                self.initialise(&place, element, ty, span)
            }),
            Initialiser::Repeat(element) => {
                let [len, stride] = [super::fixed_len(ty), ty.element().size()].map(|n| self.builder.int(n as i64));
                self.repeat(len, span, |this, index| {
                    let place = this.stepped(place, index, stride);
                    this.initialise(&place, element, ty.element(), span)
                })
            }
        }
    }
}
