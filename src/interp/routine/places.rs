//! Compiles reads and writes of variables, their parts, and the elements of arrays.

use super::emit::{Compiled, Compiler, NeedsFrame, Role};
use super::expressions::scalars_before;
use super::fits_registers;
use super::instruction::{Instruction, Register};
use crate::check::tree::{Body, ExprId, Kind, LocalId, Operation};
use crate::diagnostic::{Span, with_stack};
use crate::interp::expressions::scalar_type;
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};

/// A place: a part of the way to it is known now, and the rest is in the register `varying`.
#[derive(Clone, Copy)]
struct Spot {
    /// The variable that holds, borrows or views it, and then distances are in bytes. Otherwise they are in registers.
    holder: Option<LocalId>,
    fixed: u32,
    varying: Option<Register>,
}

impl Compiler {
    /// The routine's own variable that `id` is, if that stays in its slot.
    /// With `any_form`, a view counts as the `Array` that is made of it.
    pub fn holder(&self, body: &Body, id: ExprId, any_form: bool) -> Option<LocalId> {
        match &body[id].kind {
            Kind::Local(local) if self.frame.returns.is_some() => self.frame.aliases.get(local).copied(),
            Kind::Local(local) => (!self.frame.registers.contains_key(local)).then_some(*local),
            Kind::Slice(whole, subscripts) if subscripts.is_empty() => self.holder(body, *whole, any_form),
            Kind::ToArray(view) if any_form => self.holder(body, *view, any_form),
            _ => None,
        }
    }

    /// Whether instructions can get to this place.
    pub fn reaches(&self, body: &Body, mut id: ExprId) -> bool {
        while body[id].ty.is_plain() {
            match &body[id].kind {
                Kind::Field(base, _) | Kind::Index(base, _) => id = *base,
                Kind::Local(local) => {
                    return self.frame.registers.contains_key(local) || self.holder(body, id, false).is_some();
                }
                Kind::Deref(base) | Kind::Element(base, _) => return self.holder(body, *base, false).is_some(),
                Kind::Temporary(_, value) => return fits_registers(&body[*value].ty),
                _ => break,
            }
        }
        false
    }

    fn spot(&mut self, body: &Body, id: ExprId, to_write: bool) -> Compiled<Spot> {
        let expr = &body[id];
        let start = |holder, fixed| Spot { holder, fixed, varying: None };
        Ok(match &expr.kind {
            Kind::Local(local) if let Some(first) = self.frame.registers.get(local) => start(None, *first),
            Kind::Local(_) => start(self.holder(body, id, false), 0),
            Kind::Deref(borrow) => start(self.holder(body, *borrow, false), 0),
            Kind::Temporary(_, value) => {
                let (value, count) = (self.expression_of(body, *value, &expr.ty)?, expr.ty.scalar_count());
                self.publish();
                start(
                    None,
                    if to_write { self.copied(value, count, Role::Variable) } else { self.snapshot(value, count) },
                )
            }
            Kind::Field(base, at) => {
                let (spot, ty) = (with_stack(|| self.spot(body, *base, to_write))?, &body[*base].ty);
                let distance =
                    if spot.holder.is_some() { ty.fields()[*at].offset as u32 } else { scalars_before(ty, *at) };
                Spot { fixed: spot.fixed + distance, ..spot }
            }
            Kind::Index(base, index) => {
                let spot = with_stack(|| self.spot(body, *base, to_write))?;
                self.indexed(body, spot, &body[*base].ty, *index, expr.span)?
            }
            Kind::Element(base, indices) => {
                let view = self.holder(body, *base, false).ok_or(NeedsFrame)?;
                let (offset, site) = (self.registers(1, Role::Result), self.site(expr.span));
                for (axis, id) in (0..).zip(indices) {
                    let (index, ty) = (self.expression(body, *id)?, scalar_type(&body[*id].ty));
                    self.emit(Instruction::Locate { offset, view, axis, index, ty, site });
                }
                Spot { holder: Some(view), fixed: 0, varying: Some(offset) }
            }
            _ => return Err(NeedsFrame),
        })
    }

    fn indexed(&mut self, body: &Body, spot: Spot, fixed: &Type, id: ExprId, span: Span) -> Compiled<Spot> {
        let len = if let Type::Fixed(_, len) = fixed { *len as u32 } else { 0 };
        let stride = if spot.holder.is_some() { fixed.element().size() } else { fixed.element().scalar_count() };
        let index = self.expression(body, id)?;
        if let Some(index) = self.known(index).filter(|index| *index < len.into()) {
            return Ok(Spot { fixed: spot.fixed + index as u32 * stride as u32, ..spot });
        }
        let (site, stride) = (self.site(span), self.constant(stride as u64));
        self.emit(Instruction::CheckIndex { index, ty: scalar_type(&body[id].ty), len, site });
        let distance = self.binary(Binary::Mul, Scalar::I64, index, stride, span);
        let varying =
            spot.varying.map_or(distance, |earlier| self.binary(Binary::Add, Scalar::I64, earlier, distance, span));
        Ok(Spot { varying: Some(varying), ..spot })
    }

    /// The instruction that reads the scalar number `at` of a place, or with `writes` writes it, given a register.
    fn access(
        &mut self,
        spot: Spot,
        at: u32,
        (ty, offset): (Scalar, usize),
        writes: bool,
    ) -> impl FnOnce(Register) -> Instruction + use<> {
        let distance = spot.varying.unwrap_or_else(|| self.constant(0));
        let (first, further) = (spot.fixed + at, spot.fixed + offset as u32);
        move |register| match (spot.holder, writes) {
            (None, false) => Instruction::Pick { into: register, first, distance },
            (None, true) => Instruction::Put { first, distance, from: register },
            (Some(holder), false) => Instruction::Load { into: register, holder, offset: distance, further, ty },
            (Some(holder), true) => Instruction::Store { holder, offset: distance, further, ty, from: register },
        }
    }

    fn read(&mut self, spot: Spot, ty: &Type) -> Register {
        match (spot, ty) {
            (Spot { holder: None, varying: None, fixed }, _) if ty.scalar_count() > 0 => fixed,
            (_, Type::Scalar(scalar)) => {
                let load = self.access(spot, 0, (*scalar, 0), false);
                self.compute(load)
            }
            _ => {
                let first = self.registers(ty.scalar_count(), Role::Result);
                for (at, scalar) in (0..).zip(ty.scalars()) {
                    let load = self.access(spot, at, scalar, false);
                    self.emit(load(first + at));
                }
                first
            }
        }
    }

    pub fn fetch(&mut self, body: &Body, id: ExprId) -> Compiled {
        self.spot(body, id, false).map(|spot| self.read(spot, &body[id].ty))
    }

    /// Element number `index` of the fixed array in the registers from `first`.
    pub fn item(&mut self, first: Register, element: &Type, index: Register, span: Span) -> Register {
        let stride = self.constant(element.scalar_count() as u64);
        let varying = Some(self.binary(Binary::Mul, Scalar::I64, index, stride, span));
        self.read(Spot { holder: None, fixed: first, varying }, element)
    }

    pub fn assign(&mut self, body: &Body, target: ExprId, op: Option<Binary>, value: ExprId, span: Span) -> Compiled {
        let ty = &body[target].ty;
        let given = if op.is_some() { &body[value].ty } else { ty };
        let mut new = self.operand(body, value, given, &[target])?;
        let spot = self.spot(body, target, true)?;
        if let Some(op) = op {
            let old = self.read(spot, ty);
            new = self.lifted(body, Operation::Binary(op), &[(old, ty), (new, given)], ty, span)?;
        }
        if let Spot { holder: None, varying: None, fixed } = spot {
            self.copy(fixed, new, ty.scalar_count());
        } else {
            for (at, scalar) in (0..).zip(ty.scalars()) {
                let store = self.access(spot, at, scalar, true);
                self.emit(store(new + at));
            }
        }
        Ok(new)
    }
}
