//! Turns arguments from Rust into the interpreter's values, and writes back what the call has changed.

use super::erased::{AnyArg, Elements, Finaliser, Kind};
use crate::check::RustCallError;
use crate::diagnostic::{OrBug, Result, with_stack};
use crate::engine::callbacks;
use crate::engine::data::array::require_rank;
use crate::engine::data::plain;
use crate::engine::data::value::{converted, rounded};
use crate::engine::errors::{ArgumentError, ValueError};
use crate::interp::{Machine, Value};
use crate::runtime::{Array, ArrayLocks, Layout, Session};
use crate::types::{MAX_RANK, Type};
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
    variables: Vec<(Value, Type, *mut u8, Option<Finaliser<'h>>)>,
    #[cfg(feature = "cudarc")]
    foreign: Vec<super::interop::cudarc::Buffer<'h>>,
    pub write_backs: Vec<WriteBack<'h>>,
    pub lends_host_data: bool,
    /// Whether every array must be on the device of the call.
    pub needs_one_device: bool,
    /// If a change to a copy is to be reported: the borrow of each copy that may be written, its type, and its first value.
    pub copies: Option<Vec<(Value, Type, Value)>>,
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

/// The packed elements of an array as one value.
fn whole_value(layout: Layout, element: &Type, bytes: &[u8], wanted: &Type) -> Result<Value> {
    if layout.extents().is_empty() {
        return converted(&Value::plain(element, bytes), element, wanted);
    }
    regrouped(layout.packed(), element, wanted).map(|_| Value::plain(wanted, bytes))
}

/// The same bytes as elements that are alike to `wanted`: levels of fixed array become axes, or the last axes levels.
fn regrouped(mut layout: Layout, mut found: &Type, wanted: &Type) -> Result<Layout> {
    while let Type::Fixed(element, len) = found
        && found.fixed_depth() > wanted.fixed_depth()
        && !found.is_alike(wanted)
    {
        if layout.extents().len() == MAX_RANK {
            require_rank(&[0; MAX_RANK + 1])?;
        }
        (layout, found) = (layout.split(*len), element);
    }
    let Err(unlike) = found.require_alike(wanted) else { return Ok(layout) };
    let (part, len) = wanted.repeated().ok_or(unlike)?;
    let layout = regrouped(layout, found, part)?;
    let (element, shape) = (wanted.clone(), layout.extents().to_vec());
    match shape.last() {
        Some(last) if *last == len => Ok(layout.folded().ok_or(ArgumentError::PartsApart { element })?),
        _ => Err(ArgumentError::PartCount { element, len, shape }.into()),
    }
}

/// Whether a bundle has the same plain parts, and the same views of the same arrays.
fn is_unchanged(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Parts(old), Value::Parts(new)) => {
            old.iter().zip(&**new).all(|(old, new)| with_stack(|| is_unchanged(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => old.is_same_view(new),
        (Value::Scalar(old), Value::Scalar(new)) => old == new,
        (Value::Bytes(old), Value::Bytes(new)) => old == new,
        (Value::Str(old), Value::Str(new)) => old == new,
        _ => std::mem::discriminant(before) == std::mem::discriminant(after),
    }
}

impl Elements {
    fn layout_for(&self, wanted: &Type) -> Result<Layout> {
        if self.shape.len() > MAX_RANK {
            require_rank(&self.shape)?;
        }
        let layout = regrouped(Layout::contiguous(&self.shape, self.ty.size())?, &self.ty, wanted)?;
        require_rank(layout.extents()).map(|()| layout)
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
            (Kind::Named(_, arg), _) => self.marshal(session, *arg, wanted),
            (Kind::Refused(reason, _), _) => Err(RustCallError::Refused { reason }.into()),
            // The signature has its value.
            (Kind::Function(_), _) if self.borrowing != Borrowing::None => Ok(Value::Unit),
            (Kind::Nothing, _) if wanted.optional().is_some() => Ok(Value::option(wanted, None)),
            (kind, _)
                if let Some(held) = wanted.optional()
                    && !matches!(&kind, Kind::Plain(ty, _) | Kind::Host(Elements { ty, .. }, ..) if ty.optional().is_some()) =>
            {
                Ok(Value::option(wanted, Some(self.marshal(session, AnyArg(kind), held)?)))
            }
            (kind, Type::Ref { target, writable })
                if !target.is_plain() || !matches!(kind, Kind::Host(..) | Kind::Device(..)) =>
            {
                let value = self.marshal(session, AnyArg(kind), target)?;
                let borrow = value.clone().borrowed();
                if let Some(copies) = self.copies.as_mut().filter(|_| *writable && !target.is_plain()) {
                    copies.push((borrow.clone(), wanted.clone(), value));
                }
                Ok(borrow)
            }
            (kind @ (Kind::Host(..) | Kind::Device(..)), Type::List(element)) => {
                let array = self.marshal(session, AnyArg(kind), &Type::Array(element.clone(), 1))?;
                self.locks.take(callbacks::may_wait())?;
                session.with_bytes(array.array(), |_, bytes| {
                    Ok(Value::Bytes(bytes.into()).unpacked(element, array.view_layout().count()))
                })
            }
            (Kind::Text(text), _) => Ok(Value::of_text(text)),
            (Kind::Device(_, array, _), _) if !session.runtime.owns(&array) => {
                Err(ArgumentError::OtherEngine { what: "array" }.into())
            }
            (Kind::Device(_, array, _), _)
                if self.needs_one_device && !Arc::ptr_eq(array.device(), session.device()?) =>
            {
                let (found, call) = (array.device().name().into(), session.device()?.name().into());
                Err(ArgumentError::OtherDevice { found, call }.into())
            }
            (Kind::Device(ty, array, _), _) if wanted.rank().is_some() => {
                self.admit(session, &array)?;
                if wanted.rank() == Some(array.layout().extents().len()) && ty.size() == wanted.element().size() {
                    return Ok(Value::Array(array));
                }
                let layout = regrouped(*array.layout(), &ty, wanted.element())?;
                require_rank(layout.extents())?;
                Ok(Value::Array(Arc::new(array.part(layout))))
            }
            (Kind::Device(ty, array, _), _) if wanted.is_plain() => {
                self.admit(session, &array)?;
                self.locks.take(callbacks::may_wait())?;
                session.with_bytes(&array, |_, bytes| whole_value(*array.layout(), &ty, bytes, wanted))
            }
            (Kind::Host(Elements { ty, shape, .. }, start, _kept), _) if wanted.is_plain() && !shape.is_empty() => {
                require_rank(&shape)?;
                let layout = Layout::contiguous(&shape, ty.size())?;
                // SAFETY: valid values are borrowed there.
                unsafe {
                    plain::with_bytes(&ty, start, layout.bytes(), |bytes| whole_value(layout, &ty, bytes, wanted))
                }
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
                Ok(Value::Array(Arc::new(session.upload(&device, layout, list.packed(&item).bytes())?)))
            }
            (Kind::Plain(ty, value), _) if wanted.rank().is_some() => {
                let layout = Elements { ty: ty.clone(), shape: Default::default(), writable: false }
                    .layout_for(wanted.element())?;
                let device = session.device()?.clone();
                Ok(Value::Array(Arc::new(value.with_bytes(&ty, |bytes| session.upload(&device, layout, bytes))?)))
            }
            #[cfg(feature = "cudarc")]
            (Kind::Foreign(elements, buffer), _) if wanted.rank().is_some() && self.borrowing != Borrowing::None => {
                let array = buffer.array(session, elements.layout_for(wanted.element())?)?;
                self.foreign.push(*buffer);
                Ok(Value::Array(Arc::new(array.read_only(!elements.writable))))
            }
            (Kind::Device(_, array, _), Type::Ref { .. }) if array.layout().count() == 1 => {
                self.admit(session, &array)?;
                Ok(Value::first_of(array))
            }
            (Kind::Host(Elements { ty, shape, writable }, start, finaliser), _) if shape.is_empty() => {
                // SAFETY: a valid value is borrowed there.
                let value = unsafe { plain::load(&ty, start)? };
                let lent = self.marshal(session, AnyArg(Kind::Plain(ty, value)), wanted)?;
                if writable && matches!(wanted, Type::Ref { writable: true, .. }) {
                    self.variables.push((lent.clone(), wanted.clone(), start, finaliser));
                }
                Ok(lent)
            }
            (Kind::Plain(ty, value), _) => converted(&value, &ty, wanted),
            (Kind::Literal(from, bits), Type::Scalar(to)) => rounded(from, *to, bits).map(Value::Scalar),
            (Kind::List(items), Type::List(element)) => {
                let items = items.into_iter().map(|item| self.marshal(session, item, element));
                items.collect::<Result<_>>().map(Value::of_items)
            }
            (Kind::List(items), &Type::Fixed(_, expected)) if items.len() != expected => {
                Err(ValueError::ElementCount { expected, found: items.len() }.into())
            }
            (Kind::Fields(mut fields), _) => {
                let position = |name: &str| wanted.fields().iter().position(|field| *field.name == *name);
                fields.sort_by_cached_key(|(name, _)| position(name).or_bug("a field that fits is not there"));
                self.marshal(session, AnyArg(Kind::Parts(fields.into_iter().map(|(_, it)| it).collect())), wanted)
            }
            (Kind::Parts(parts) | Kind::List(parts), _) => {
                let mut whole = Value::blank(wanted);
                for (index, (part, (ty, _))) in parts.into_iter().zip(wanted.parts()).enumerate() {
                    whole.set_part(wanted, index, self.marshal(session, part, ty)?);
                }
                Ok(whole)
            }
            (_, Type::Ref { .. }) => Err(ArgumentError::NotOneValue.into()),
            _ => Err(ArgumentError::OnlyForCall.into()),
        }
    }

    fn admit(&mut self, session: &mut Session, array: &Array) -> Result<()> {
        self.locks.add(array);
        session.join(array)
    }

    fn host_array(
        &mut self,
        session: &mut Session,
        elements: Elements,
        start: *mut u8,
        wanted: &Type,
    ) -> Result<Arc<Array>> {
        let (layout, device) = (elements.layout_for(wanted)?, session.device()?.clone());
        let Elements { ty, writable, .. } = elements;
        self.lends_host_data = true;
        let is_usable = plain::is_raw(&ty) && layout.bytes() > 0 && start.addr().is_multiple_of(wanted.align());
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
        while let Some((borrow, ty, start, finaliser)) = self.variables.pop() {
            let (value, ty) = machine.detach(borrow, &ty)?;
            // SAFETY: a value of a type alike to this is borrowed exclusively there.
            unsafe { plain::store(ty, &value, start)? };
            finaliser.into_iter().for_each(|finalise| finalise());
        }
        for (borrow, ty, before) in self.copies.take().into_iter().flatten() {
            let (after, ty) = machine.detach(borrow, &ty)?;
            if !is_unchanged(&before, &after) {
                return Err(ArgumentError::ChangedCopy { ty: ty.clone() }.into());
            }
        }
        Ok(())
    }
}
