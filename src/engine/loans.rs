//! Turns arguments from Rust into the interpreter's values, and hands back what was lent.

use super::argument::{Afterwards, Elements, Given, Kind};
use super::array::{refusal, require_rank};
use super::plain;
use super::signature::fixed_levels;
use super::value::converted;
use crate::diagnostic::Result;
use crate::interp::{Machine, Value};
use crate::runtime::{Array, Holds, Layout, Session};
use crate::types::Type;
use std::sync::Arc;

/// How long the work that takes the arguments may use host memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Term {
    /// Until the call returns.
    Call,
    /// Until its stream has done it.
    Stream,
    /// Not at all: the values are kept.
    Kept,
}

/// What is left to do for host data once the work on it has ended.
pub(super) enum Debt<'h> {
    /// Copying an array with elements of this type to Rust's memory, which is borrowed exclusively for `'h`.
    Elements(Arc<Array>, Type, *mut u8),
    Afterwards(Afterwards<'h>),
}

/// The loans of one call.
pub(super) struct Loans<'h> {
    term: Term,
    /// The arrays that other threads can reach.
    pub holds: Holds,
    /// Each borrow of a variable that stands for a `&mut T`, its type, and where the value goes back to.
    variables: Vec<(Value, Type, *mut u8)>,
    #[cfg(feature = "cudarc")]
    foreign: Vec<super::interop::cudarc::Buffer<'h>>,
    pub debts: Vec<Debt<'h>>,
    pub lends_host_data: bool,
}

impl Debt<'_> {
    /// Copies what is in pinned memory in the current stream's order, after which nothing is owed.
    ///
    /// # Safety
    /// The stream is waited for before the borrow ends.
    pub unsafe fn start(&self, session: &mut Session) -> Result<bool> {
        let Debt::Elements(array, ty, start) = self else { return Ok(false) };
        // SAFETY: with no padding the bytes are initialised, and with no `bool` any bytes may be written there.
        Ok(ty.is_dense()
            && unsafe {
                session.start_download(array, std::slice::from_raw_parts_mut(*start, array.layout().bytes()))?
            })
    }

    /// The work has ended with no fault.
    pub fn pay(self, session: &mut Session) -> Result<()> {
        match self {
            Debt::Afterwards(afterwards) => afterwards(),
            Debt::Elements(array, ty, start) if ty.is_dense() => {
                // SAFETY: as in `start`.
                session.download(&array, unsafe { std::slice::from_raw_parts_mut(start, array.layout().bytes()) })?;
            }
            Debt::Elements(array, ty, start) => {
                let mut bytes = plain::zero_bytes(array.layout().bytes())?;
                session.download(&array, &mut bytes)?;
                plain::mend_bools(&ty, &mut bytes);
                // SAFETY: these are valid values, as many as were borrowed.
                unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            }
        }
        Ok(())
    }
}

impl Elements {
    /// Makes levels of fixed array into axes, until the elements have no more than `wanted` has.
    fn layout_for(&mut self, wanted: &Type) -> Result<Layout> {
        while let Type::Fixed(element, len) = &self.ty
            && fixed_levels(&self.ty) > fixed_levels(wanted)
        {
            self.shape.push(*len);
            self.ty = Type::clone(element);
        }
        require_rank(&self.shape)?;
        Layout::contiguous(&self.shape, self.ty.size())
    }
}

impl<'h> Loans<'h> {
    #[inline]
    pub fn new(term: Term) -> Loans<'h> {
        Loans {
            term,
            holds: Holds::default(),
            variables: Vec::new(),
            #[cfg(feature = "cudarc")]
            foreign: Vec::new(),
            debts: Vec::new(),
            lends_host_data: false,
        }
    }

    /// A value of type `wanted`, which a [`Signature`](super::signature::Signature) has found `given` to fit.
    pub fn lend(&mut self, session: &mut Session, given: Given<'h>, wanted: &Type) -> Result<Value> {
        match (given.0, wanted) {
            (Kind::Shared(shape), _) => {
                let words = shape.iter().flat_map(|extent| (*extent.min(&(i64::MAX as usize)) as u64).to_le_bytes());
                Ok(Value::Bytes(words.collect()))
            }
            (kind, Type::Ref { target, .. }) if !target.is_plain() => {
                self.lend(session, Given(kind), target).map(Value::borrowed)
            }
            (Kind::Text(text), _) => Ok(Value::Str(text)),
            (Kind::Device(_, array, _), _) if !session.runtime.owns(&array) => {
                Err(refusal("this array belongs to another engine".into()))
            }
            (Kind::Device(ty, array, _), _) if wanted.rank().is_some() => {
                self.holds.add(&array);
                if fixed_levels(&ty) == fixed_levels(wanted.element()) {
                    return Ok(Value::Array(array));
                }
                let mut elements = Elements { ty, shape: array.layout().extents().into(), writable: false };
                let layout = elements.layout_for(wanted.element())?;
                let split = array.reinterpreted(elements.ty.size(), 1).and_then(|it| it.reshaped(layout.extents()))?;
                Ok(Value::Array(Arc::new(split)))
            }
            (Kind::Host(elements, start, afterwards), _) if wanted.rank().is_some() => {
                let array = self.host_array(session, elements, start, wanted.element());
                self.debts.extend(afterwards.map(Debt::Afterwards));
                array.map(Value::Array)
            }
            (Kind::Plain(ty, value), _) if wanted.rank().is_some() => {
                let layout = Elements { ty: ty.clone(), shape: Default::default(), writable: false }
                    .layout_for(wanted.element())?;
                let device = session.device()?.clone();
                Ok(Value::Array(Arc::new(value.with_bytes(&ty, |bytes| session.upload(&device, layout, bytes))?)))
            }
            #[cfg(feature = "cudarc")]
            (Kind::Foreign(mut elements, buffer), _) if wanted.rank().is_some() && self.term != Term::Kept => {
                let array = buffer.array(session, elements.layout_for(wanted.element())?)?;
                self.foreign.push(*buffer);
                Ok(Value::Array(Arc::new(array.read_only(!elements.writable))))
            }
            (Kind::Device(_, array, _), Type::Ref { .. }) if array.layout().extents() == [1] => {
                self.holds.add(&array);
                Ok(Value::first_of(array))
            }
            (Kind::Host(Elements { ty, shape, writable }, start, _), _) if shape.is_empty() => {
                // SAFETY: a valid value is borrowed there.
                let value = unsafe { plain::load(&ty, start)? };
                let lent = self.lend(session, Given(Kind::Plain(ty, value)), wanted)?;
                if writable && matches!(wanted, Type::Ref { writable: true, .. }) {
                    self.variables.push((lent.clone(), wanted.clone(), start));
                }
                Ok(lent)
            }
            (kind @ (Kind::Plain(..) | Kind::Parts(_)), Type::Ref { target, .. }) => {
                self.lend(session, Given(kind), target).map(Value::borrowed)
            }
            (Kind::Plain(ty, value), _) => converted(&value, &ty, wanted).map_err(refusal),
            (Kind::Parts(parts), _) => {
                let mut whole = Value::blank(wanted);
                for (at, (part, field)) in parts.into_iter().zip(wanted.fields()).enumerate() {
                    whole.set_part(wanted, at, self.lend(session, part, &field.ty)?);
                }
                Ok(whole)
            }
            (_, Type::Ref { .. }) => Err(refusal("this takes one value, or an `Array` of one element".into())),
            _ => Err(refusal(format!("this cannot be kept as `{wanted}`"))),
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
        let is_usable = ty.is_dense() && layout.bytes() > 0 && start.addr().is_multiple_of(ty.align());
        if device.is_host() && is_usable && self.term != Term::Kept {
            // SAFETY: with no padding the bytes are initialised, and with no `bool` any may be written. Work on the
            // host ends before the call does, and a result that lies in lent memory is copied.
            return Ok(Arc::new(unsafe { Array::lent(&device, start as u64, layout) }.read_only(!writable)));
        }
        // SAFETY: valid values are borrowed there. On a stream they stay so until it has been waited for; a packed copy
        // of them does not, but is not pinned, and so is taken at once.
        let array = unsafe {
            plain::with_bytes(&ty, start, layout.bytes(), |bytes| match self.term {
                Term::Stream => session.start_upload(layout, bytes),
                _ => session.upload(&device, layout, bytes),
            })?
        };
        let array = Arc::new(array.read_only(!writable && self.term != Term::Kept));
        self.debts.extend(writable.then(|| Debt::Elements(array.clone(), ty, start)));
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
            unsafe { plain::store(ty, &value, start) };
        }
        Ok(())
    }
}
