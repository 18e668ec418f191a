//! Turns arguments from Rust into the interpreter's values, and writes back what the call has changed.

use super::argument::{AnyArg, Elements, Finaliser, Kind};
use crate::diagnostic::Result;
use crate::engine::data::array::require_rank;
use crate::engine::data::plain;
use crate::engine::data::value::converted;
use crate::engine::errors::ArgumentError;
use crate::interp::{Machine, Value};
use crate::runtime::{Array, ArrayLocks, Layout, Session};
use crate::types::Type;
use std::sync::Arc;

/// How long the work that takes the arguments may use host memory.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Borrowing {
    /// Until the call returns.
    #[default]
    ForCall,
    /// Until its stream has done it.
    ForStream,
    /// Not at all: the values are kept.
    None,
}

/// What is left to do for host data once the work on it has ended.
pub(crate) enum WriteBack<'h> {
    /// Copying an array with elements of this type to Rust's memory, which is borrowed exclusively for `'h`.
    Elements(Arc<Array>, Type, *mut u8),
    Finalise(Finaliser<'h>),
}

/// The arguments of one call.
#[derive(Default)]
pub(crate) struct Marshaller<'h> {
    borrowing: Borrowing,
    /// The arrays that other threads can reach.
    pub locks: ArrayLocks,
    /// Each borrow of a variable that stands for a `&mut T`, its type, and where the value goes back to.
    variables: Vec<(Value, Type, *mut u8)>,
    #[cfg(feature = "cudarc")]
    foreign: Vec<super::interop::cudarc::Buffer<'h>>,
    pub write_backs: Vec<WriteBack<'h>>,
    pub lends_host_data: bool,
}

impl WriteBack<'_> {
    /// Copies what is in pinned memory in the current stream's order, and gives whether that was all there is to do.
    ///
    /// # Safety
    /// The stream is waited for before the borrow ends.
    pub unsafe fn start(&self, session: &mut Session) -> Result<bool> {
        let WriteBack::Elements(array, ty, start) = self else { return Ok(false) };
        // SAFETY: with no padding the bytes are initialised, and with no `bool` or enum any bytes may be written there.
        Ok(plain::is_raw(ty)
            && unsafe {
                session.start_download(array, std::slice::from_raw_parts_mut(*start, array.layout().bytes()))?
            })
    }

    /// The work has ended with no fault.
    pub fn finish(self, session: &mut Session) -> Result<()> {
        match self {
            WriteBack::Finalise(finaliser) => finaliser(),
            // SAFETY: as many values as the array has are borrowed exclusively there.
            WriteBack::Elements(array, ty, start) => unsafe {
                plain::overwrite(&ty, start, array.layout().bytes(), |bytes| session.download(&array, bytes))?;
            },
        }
        Ok(())
    }
}

impl Elements {
    /// Makes levels of fixed array into axes, until the elements have no more than `wanted` has.
    fn layout_for(&mut self, wanted: &Type) -> Result<Layout> {
        while let Type::Fixed(element, len) = &self.ty
            && self.ty.fixed_depth() > wanted.fixed_depth()
        {
            self.shape.push(*len);
            self.ty = Type::clone(element);
        }
        require_rank(&self.shape)?;
        Layout::contiguous(&self.shape, self.ty.size())
    }
}

impl<'h> Marshaller<'h> {
    #[inline]
    pub fn new(borrowing: Borrowing) -> Marshaller<'h> {
        Marshaller { borrowing, ..Marshaller::default() }
    }

    /// A value of type `wanted`, which a [`Signature`](super::signature::Signature) has found `arg` to fit.
    pub fn marshal(&mut self, session: &mut Session, arg: AnyArg<'h>, wanted: &Type) -> Result<Value> {
        match (arg.0, wanted) {
            (Kind::Shared(shape), _) if self.borrowing != Borrowing::None => {
                let words = shape.iter().flat_map(|extent| (*extent.min(&(i64::MAX as usize)) as u64).to_le_bytes());
                Ok(Value::Bytes(words.collect()))
            }
            (kind, Type::Ref { target, .. })
                if !target.is_plain() || matches!(kind, Kind::Plain(..) | Kind::Parts(_)) =>
            {
                self.marshal(session, AnyArg(kind), target).map(Value::borrowed)
            }
            (kind @ (Kind::Host(..) | Kind::Device(..)), Type::List(element)) => {
                let array = self.marshal(session, AnyArg(kind), &Type::Array(element.clone(), 1))?;
                session.with_bytes(array.array(), |_, bytes| {
                    Ok(Value::unpacked(element, array.view_layout().count(), bytes))
                })
            }
            (Kind::Text(text), _) => Ok(Value::of_text(text)),
            (Kind::Device(_, array, _), _) if !session.runtime.owns(&array) => {
                Err(ArgumentError::OtherEngine { what: "array" }.into())
            }
            (Kind::Device(ty, array, _), _) if wanted.rank().is_some() => {
                self.locks.add(&array);
                if ty.fixed_depth() == wanted.element().fixed_depth() {
                    return Ok(Value::Array(array));
                }
                let mut elements = Elements { ty, shape: array.layout().extents().into(), writable: false };
                let layout = elements.layout_for(wanted.element())?;
                let split = array.reinterpreted(elements.ty.size(), 1).and_then(|it| it.reshaped(layout.extents()))?;
                Ok(Value::Array(Arc::new(split)))
            }
            (Kind::Host(elements, start, finaliser), _) if wanted.rank().is_some() => {
                let array = self.host_array(session, elements, start, wanted.element());
                self.write_backs.extend(finaliser.map(WriteBack::Finalise));
                array.map(Value::Array)
            }
            (Kind::Plain(Type::List(item), list), _) if wanted.rank().is_some() => {
                let shape = [list.list().lock().len()].into_iter().collect();
                let layout =
                    Elements { ty: Type::clone(&item), shape, writable: false }.layout_for(wanted.element())?;
                let device = session.device()?.clone();
                Ok(Value::Array(Arc::new(session.upload(&device, layout, &list.packed(&item))?)))
            }
            (Kind::Plain(ty, value), _) if wanted.rank().is_some() => {
                let layout = Elements { ty: ty.clone(), shape: Default::default(), writable: false }
                    .layout_for(wanted.element())?;
                let device = session.device()?.clone();
                Ok(Value::Array(Arc::new(value.with_bytes(&ty, |bytes| session.upload(&device, layout, bytes))?)))
            }
            #[cfg(feature = "cudarc")]
            (Kind::Foreign(mut elements, buffer), _)
                if wanted.rank().is_some() && self.borrowing != Borrowing::None =>
            {
                let array = buffer.array(session, elements.layout_for(wanted.element())?)?;
                self.foreign.push(*buffer);
                Ok(Value::Array(Arc::new(array.read_only(!elements.writable))))
            }
            (Kind::Device(_, array, _), Type::Ref { .. }) if array.layout().extents() == [1] => {
                self.locks.add(&array);
                Ok(Value::first_of(array))
            }
            (Kind::Host(Elements { ty, shape, writable }, start, _), _) if shape.is_empty() => {
                // SAFETY: a valid value is borrowed there.
                let value = unsafe { plain::load(&ty, start)? };
                let lent = self.marshal(session, AnyArg(Kind::Plain(ty, value)), wanted)?;
                if writable && matches!(wanted, Type::Ref { writable: true, .. }) {
                    self.variables.push((lent.clone(), wanted.clone(), start));
                }
                Ok(lent)
            }
            (Kind::Plain(ty, value), _) => converted(&value, &ty, wanted),
            (Kind::Parts(parts), _) => {
                let mut whole = Value::blank(wanted);
                for (index, (part, field)) in parts.into_iter().zip(wanted.fields()).enumerate() {
                    whole.set_part(wanted, index, self.marshal(session, part, &field.ty)?);
                }
                Ok(whole)
            }
            (_, Type::Ref { .. }) => Err(ArgumentError::NotOneValue.into()),
            _ => Err(ArgumentError::OnlyForCall.into()),
        }
    }

    fn host_array(
        &mut self,
        session: &mut Session,
        mut elements: Elements,
        start: *mut u8,
        wanted: &Type,
    ) -> Result<Arc<Array>> {
        let (layout, device) = (elements.layout_for(wanted)?, session.device()?.clone());
        let Elements { ty, writable, .. } = elements;
        self.lends_host_data = true;
        let is_usable = plain::is_raw(&ty) && layout.bytes() > 0 && start.addr().is_multiple_of(ty.align());
        if device.is_host() && is_usable && self.borrowing != Borrowing::None {
            // SAFETY: with no padding the bytes are initialised, and with no `bool` or enum any may be written. Work on the
            // host ends before the call does, and a result that lies in lent memory is copied.
            return Ok(Arc::new(unsafe { Array::lent(&device, start as u64, layout) }.read_only(!writable)));
        }
        // SAFETY: valid values are borrowed there. On a stream they stay so until it has been waited for; a packed copy
        // of them does not, but is not pinned, and so is taken at once.
        let array = unsafe {
            plain::with_bytes(&ty, start, layout.bytes(), |bytes| match self.borrowing {
                Borrowing::ForStream => session.start_upload(layout, bytes),
                _ => session.upload(&device, layout, bytes),
            })?
        };
        let array = Arc::new(array.read_only(!writable && self.borrowing != Borrowing::None));
        self.write_backs.extend(writable.then(|| WriteBack::Elements(array.clone(), ty, start)));
        Ok(array)
    }

    /// Must follow the call, whether or not that failed.
    #[inline]
    pub fn end_call(&mut self, machine: &mut Machine) -> Result<()> {
        #[cfg(feature = "cudarc")]
        while let Some(buffer) = self.foreign.pop() {
            buffer.give_back(machine.session()?);
        }
        while let Some((borrow, ty, start)) = self.variables.pop() {
            let (value, ty) = machine.detach(borrow, &ty)?;
            // SAFETY: a value of a type alike to this is borrowed exclusively there.
            unsafe { plain::store(ty, &value, start)? };
        }
        Ok(())
    }
}
