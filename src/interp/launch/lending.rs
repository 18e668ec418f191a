//! Host values as a kernel's arguments.

use crate::check::tree::Body;
use crate::diagnostic::{Result, with_stack};
use crate::interp::errors::LaunchError;
use crate::interp::eval::calls::Gathered;
use crate::interp::eval::places::Place;
use crate::interp::{Machine, Value};
use crate::lower::{KernelError, MAX_INPUT_SCALARS, Operand};
use crate::runtime::{Arguments, Array, Footprint, Layout};
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// How one argument, and all that is inside it, is lent.
#[derive(Clone, Copy, Default)]
pub struct Lending {
    param: usize,
    is_const: bool,
    writes: bool,
}

/// Host storage that a kernel writes through a copy on the device.
pub enum WriteBack {
    View(Value, Type, Array),
    Variable(Place, Type, Array),
}

/// An argument that can be lent as it is.
#[derive(Clone, Copy)]
pub enum Passed<'a> {
    Scalar(u64),
    View(&'a Array),
}

impl Lending {
    #[inline]
    fn of(body: &Body, param: usize) -> (Lending, &Type) {
        let ty = &body.locals[param].ty;
        (Lending { param, is_const: body.header.params[param].is_const, writes: ty.is_writable() }, ty)
    }

    #[inline]
    fn array(self, arguments: &mut Arguments, array: &Array) {
        arguments.footprint(Footprint::of(array, self.writes, self.param));
        arguments.array(array, self.writes, self.is_const);
    }

    #[inline]
    fn plain(self, arguments: &mut Arguments, ty: &Type, bytes: &[u8]) {
        if self.is_const { arguments.constant(ty, bytes) } else { arguments.scalars(ty, bytes) }
    }

    fn add_footprint(self, arguments: &mut Arguments, view: &Value) {
        let footprint = match view {
            Value::HostView(view) => view.place.footprint(view.layout, self.writes, self.param),
            array => Some(Footprint::of(array.array(), self.writes, self.param)),
        };
        footprint.into_iter().for_each(|footprint| arguments.footprint(footprint));
    }
}

impl Passed<'_> {
    /// `None` if the parameter of this number is of another kind.
    #[inline]
    pub(super) fn lend(self, arguments: &mut Arguments, body: &Body, param: usize) -> Option<()> {
        match (self, Lending::of(body, param)) {
            (Passed::Scalar(bits), (lending, ty @ Type::Scalar(_))) => {
                lending.plain(arguments, ty, &bits.to_le_bytes())
            }
            (Passed::View(array), (lending, Type::View { rank, .. })) if array.layout().extents().len() == *rank => {
                lending.array(arguments, array);
            }
            _ => return None,
        }
        Some(())
    }
}

impl Machine<'_> {
    /// Lends the arguments that stand on the stack from `base`.
    #[inline]
    pub(super) fn lend_all(
        &mut self,
        arguments: &mut Arguments,
        body: &Body,
        base: usize,
        gathered: &[Gathered],
        write_backs: &mut Vec<WriteBack>,
    ) -> Result<()> {
        for (number, param) in body.header.params.iter().enumerate() {
            let (lending, ty) = Lending::of(body, number);
            match &self.stack[base + number] {
                Value::Scalar(bits) => lending.plain(arguments, ty, &bits.to_le_bytes()),
                Value::Array(array) => lending.array(arguments, array),
                Value::Bytes(size) if param.is_shared => {
                    arguments.shared(size.chunks(8).map(|it| Scalar::U64.read(it)))
                }
                other => self.lend(arguments, &other.clone(), ty, lending, write_backs)?,
            }
        }
        gathered.iter().for_each(|one| Lending::of(body, one.param).0.add_footprint(arguments, &one.original));
        Ok(())
    }

    pub(super) fn lend(
        &mut self,
        arguments: &mut Arguments,
        value: &Value,
        ty: &Type,
        lending: Lending,
        write_backs: &mut Vec<WriteBack>,
    ) -> Result<()> {
        match value {
            Value::Array(array) => lending.array(arguments, array),
            Value::HostView(view) => {
                lending.add_footprint(arguments, value);
                let copy = self.stage_value(view.layout, &view.gather())?;
                arguments.array(&copy, lending.writes, lending.is_const);
                write_backs.extend(lending.writes.then(|| WriteBack::View(value.clone(), ty.element().clone(), copy)));
            }
            Value::Ref(place) => return self.lend_place(arguments, place, ty.element(), lending, write_backs),
            Value::Parts(_) if !ty.variants().is_empty() => return Err(LaunchError::HostType { ty: ty.clone() }.into()),
            Value::Parts(parts) => {
                arguments.group(Operand::Bundle(vec![]), parts.len());
                for (part, (ty, _)) in parts.iter().zip(ty.parts()) {
                    self.lend(arguments, part, ty, lending, write_backs)?;
                }
            }
            Value::Closure(closure) => {
                if let Some(written) = closure.written().written_variable(&closure.body) {
                    return Err(KernelError::WritingClosure { name: written.name.clone() }.into());
                }
                let group = Operand::Closure { body: closure.body.clone(), id: closure.id, captures: vec![] };
                arguments.group(group, closure.captures.len());
                arguments.identify(&closure.identity());
                for (capture, ty) in closure.typed_captures() {
                    let lending = Lending { param: lending.param, ..Lending::default() };
                    with_stack(|| self.lend(arguments, capture, ty, lending, write_backs))?;
                }
            }
            Value::Str(text) => arguments.text(&text.as_str().into()),
            // What is being differentiated is never compiled in.
            Value::Traced(_) if lending.is_const => {
                self.lend(arguments, value, ty, Lending { is_const: false, ..lending }, write_backs)?
            }
            Value::Bytes(_) | Value::Traced(_) if !lending.is_const && ty.scalar_count() > MAX_INPUT_SCALARS => {
                arguments.array(&self.stage_value(Layout::single(0, ty.size()), value)?, false, false);
            }
            Value::Traced(_) => {
                self.lend_links(value, ty, arguments.inputs().len());
                value.with_bytes(ty, |bytes| arguments.scalars(ty, bytes));
            }
            Value::Unit | Value::Scalar(_) | Value::Bytes(_) => {
                value.with_bytes(ty, |bytes| lending.plain(arguments, ty, bytes));
            }
            Value::Cell(_)
            | Value::List(_)
            | Value::Device(_)
            | Value::Stream(_)
            | Value::Team(_)
            | Value::Region(_) => {
                return Err(LaunchError::HostType { ty: ty.clone() }.into());
            }
        }
        Ok(())
    }

    fn lend_place(
        &mut self,
        arguments: &mut Arguments,
        place: &Place,
        ty: &Type,
        lending: Lending,
        write_backs: &mut Vec<WriteBack>,
    ) -> Result<()> {
        let Lending { param, is_const, writes } = lending;
        if let Some(element) = place.on_device(ty) {
            arguments.footprint(Footprint::of(&element, writes, param));
            if writes || !is_const {
                arguments.array(&element, writes, false);
                return Ok(());
            }
        } else if let Some(footprint) = place.footprint(place.layout(ty), writes, param).filter(|_| ty.is_plain()) {
            arguments.footprint(footprint);
        }
        let value = self.read(place, ty)?;
        if !writes || !ty.is_plain() {
            return self.lend(arguments, &value, ty, lending, write_backs);
        }
        let copy = self.stage_value(Layout::single(0, ty.size()), &value)?;
        arguments.array(&copy, true, false);
        write_backs.push(WriteBack::Variable(place.clone(), ty.clone(), copy));
        Ok(())
    }

    pub(super) fn write_back(&mut self, write_back: WriteBack) -> Result<()> {
        match write_back {
            WriteBack::View(view, element, copy) => self.copy_back(&view, &Value::Array(Arc::new(copy)), &element),
            WriteBack::Variable(place, ty, copy) => {
                let value = self.session()?.with_bytes(&copy, |_, bytes| Ok(Value::plain(&ty, bytes)))?;
                let value = self.link_read(&copy, value, &ty)?;
                self.write(place, &ty, value)
            }
        }
    }
}
