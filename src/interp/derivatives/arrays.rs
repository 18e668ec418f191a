//! Which arrays vary, what is kept of those that are overwritten, and the host's own reads and writes.
//!
//! A storage's shadow has the same bytes, so any view of the one is a view of the other.

use super::numbers::{Mark, Number, Numbers};
use super::tape::{Element, Step};
use super::{Level, Machine};
use crate::derive::DeriveError;
use crate::diagnostic::{Diagnostic, Result};
use crate::interp::Value;
use crate::runtime::{Array, Device, Layout};
use crate::types::{Scalar, Type};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};

#[derive(Clone)]
pub enum State {
    /// The shadow of all the storage.
    Tangents(Array),
    /// It gets a shadow once an adjoint reaches it.
    Recorded,
    Refused(Diagnostic),
}

/// The storages that vary, by their serials.
#[derive(Default)]
pub struct Storages {
    states: FxHashMap<u64, (Weak<dyn Send + Sync>, State)>,
    /// How many have been added since those that are freed were dropped.
    added: usize,
}

/// A view that does not keep its storage alive.
#[derive(Clone)]
pub struct Part {
    pub serial: u64,
    pub storage_len: usize,
    pub layout: Layout,
    pub device: Arc<Device>,
}

/// A view that a reverse step will read. It is replaced by a copy if it is about to be overwritten.
pub struct Kept {
    view: RefCell<Array>,
    element: Type,
}

impl Storages {
    pub fn state(&self, array: &Array) -> Option<&State> {
        self.states.get(&array.serial()).map(|(_, state)| state)
    }

    pub fn refusal(&self, array: &Array) -> Option<&Diagnostic> {
        if let Some(State::Refused(error)) = self.state(array) { Some(error) } else { None }
    }

    pub fn set(&mut self, array: &Array, state: State) {
        self.added += 1;
        if self.added > self.states.len() / 8 {
            self.states.retain(|_, (storage, _)| storage.strong_count() > 0);
            self.added = 0;
        }
        self.states.insert(array.serial(), (array.watch_storage(), state));
    }
}

impl Part {
    pub fn of(array: &Array) -> Part {
        let (layout, device) = (*array.layout(), array.device().clone());
        Part { serial: array.serial(), storage_len: array.storage_len(), layout, device }
    }

    /// Whether it is all of its storage, in row-major order.
    pub fn is_whole(&self) -> bool {
        self.layout == self.layout.packed() && self.layout.bytes() == self.storage_len
    }
}

impl Kept {
    pub fn element(&self) -> &Type {
        &self.element
    }

    pub fn view(&self) -> Array {
        self.view.borrow().clone()
    }
}

impl Level {
    pub(super) fn keep(&mut self, view: &Array, element: &Type) -> Rc<Kept> {
        let new = || Rc::new(Kept { view: RefCell::new(view.clone()), element: element.clone() });
        let Some(tape) = &mut self.tape else { return new() };
        let all = tape.kept.entry(view.serial()).or_default();
        let is_same = |kept: &&Rc<Kept>| kept.view.borrow().is_same_view(view) && kept.element == *element;
        all.iter().rev().take(8).find(is_same).cloned().unwrap_or_else(|| all.push_mut(new()).clone())
    }
}

impl Machine<'_> {
    /// Zeroed storage of so many bytes.
    pub(super) fn new_storage(&mut self, device: &Arc<Device>, bytes: usize) -> Result<Array> {
        self.session()?.allocate(device, Layout::contiguous(&[bytes], 1)?, true)
    }

    /// New storage for just these elements, with the same strides.
    pub(super) fn new_like(&mut self, view: &Array, zeroed: bool) -> Result<Array> {
        let (mut layout, range) = (*view.layout(), view.layout().range());
        layout.offset -= range.start;
        Ok(self.session()?.allocate(view.device(), Layout::contiguous(&[range.len()], 1)?, zeroed)?.part(layout))
    }

    /// A copy with the same strides.
    pub(super) fn copy_like(&mut self, view: &Array, element: &Type) -> Result<Array> {
        let copy = self.new_like(view, false)?;
        let [target, source] = [&copy, view].map(|it| it.clone().read_only(false).part(it.layout().unrepeated()));
        self.copy_elements(&target.read_only(false), &source, element).map(|()| copy)
    }

    /// Notes that a storage varies from now on, and says whether that is new.
    pub(super) fn activate(&mut self, level: &mut Level, array: &Array) -> Result<bool> {
        let state = match &level.tape {
            _ if level.storages.state(array).is_some() => return Ok(false),
            _ if self.tracer.punned.contains(&array.serial()) => {
                State::Refused(self.lasting_refusal(DeriveError::Bits))
            }
            Some(_) => State::Recorded,
            None => State::Tangents(self.new_storage(array.device(), array.storage_len())?),
        };
        level.storages.set(array, state);
        Ok(true)
    }

    /// A refusal that is kept in case it matters, and so gets its place now.
    pub(super) fn lasting_refusal(&self, error: impl Into<Diagnostic>) -> Diagnostic {
        self.refusal(error).at(self.host.as_ref().map(|host| host.session.origin).unwrap_or_default())
    }

    /// Copies what a level has kept of the elements that are about to be written.
    pub(super) fn save_kept_by(&mut self, level: &mut Level, written: &Array) -> Result<()> {
        let Some(all) = level.tape.as_mut().and_then(|tape| tape.kept.get_mut(&written.serial())) else {
            return Ok(());
        };
        for kept in all.extract_if(.., |kept| kept.view.borrow().overlaps(written)).collect::<Vec<_>>() {
            kept.view.replace(self.copy_like(&kept.view(), &kept.element)?);
        }
        Ok(())
    }

    pub(super) fn save_kept(&mut self, written: &Array) -> Result<()> {
        let save = |this: &mut Self, level: &mut Level| {
            this.save_kept_by(level, written).and_then(|()| this.save_kept(written))
        };
        self.below(save).unwrap_or(Ok(()))
    }

    /// Comes before a script's write to elements that do not vary, of values that do not either.
    pub fn before_write(&mut self, written: &Array) -> Result<()> {
        self.require_own(written).and_then(|()| self.save_kept(written))
    }

    /// Notes that a storage is seen as elements of both types.
    pub fn note_reinterpreted(&mut self, array: &Array, types: [&Type; 2]) -> Result<()> {
        let all = || types.into_iter().flat_map(Type::scalars).map(|(scalar, _)| scalar);
        if all().any(|scalar| Some(scalar) != all().next()) {
            if self.tracer.array_varies(array) {
                return Err(self.refusal(DeriveError::Bits));
            }
            self.tracer.punned.insert(array.serial());
        }
        Ok(())
    }

    /// Gives its links to a value of type `ty` that has been read from a contiguous view.
    pub fn link_read(&mut self, view: &Array, value: Value, ty: &Type) -> Result<Value> {
        if !self.tracer.array_varies(view) || !ty.has_floats() {
            return Ok(value);
        }
        let numbers = self.link_numbers(view, value.numbers(ty))?;
        self.charge_tapes().map(|()| value.with_numbers(numbers))
    }

    /// The floats at these offsets of a contiguous view.
    pub(super) fn read_numbers(
        &mut self,
        view: &Array,
        floats: impl Iterator<Item = (usize, Scalar)>,
    ) -> Result<Numbers> {
        let read = |_: &mut _, bytes: &[u8]| {
            Ok(floats.map(|(offset, ty)| (offset, Number::constant(ty, ty.read(&bytes[offset..])))).collect())
        };
        let numbers = self.session()?.with_bytes(view, read)?;
        self.link_numbers(view, numbers)
    }

    fn link_numbers(&mut self, view: &Array, numbers: Numbers) -> Result<Numbers> {
        if !self.tracer.array_varies(view) {
            return Ok(numbers);
        }
        let link = |this: &mut Self, level: &mut Level| {
            let numbers = this.link_numbers(view, numbers.clone())?;
            let floats = numbers.iter().map(|(offset, number)| (*offset, number.ty));
            let marks: Vec<Mark> = match (level.storages.state(view), &mut level.tape) {
                (Some(State::Refused(error)), _) => vec![Mark::Refused(error.clone()); numbers.len()],
                (Some(State::Tangents(shadow)), _) => {
                    this.read_numbers(&shadow.part(*view.layout()), floats)?.into_values().map(Mark::Tangent).collect()
                }
                (Some(State::Recorded), Some(tape)) => {
                    let nodes: Vec<_> = floats.map(|(offset, ty)| (offset, ty, tape.new_node())).collect();
                    let (marks, bytes) =
                        (nodes.iter().map(|(.., node)| Mark::Node(*node)).collect(), size_of_val(&nodes[..]));
                    tape.record(Step::Read(Box::new(Element { part: Part::of(view), nodes })), bytes);
                    marks
                }
                _ => return Ok(numbers),
            };
            Ok(numbers.into_iter().zip(marks).map(|((at, it), mark)| (at, it.marked(level, Some(mark)))).collect())
        };
        self.below(link).unwrap_or_else(|| Ok(numbers.clone()))
    }

    /// A script's write of a plain value to a contiguous view of as many bytes.
    pub fn write_traced(&mut self, view: &Array, value: &Value) -> Result<()> {
        let len = view.layout().bytes();
        let numbers = value.linked(0, len).collect();
        self.require_own(view)?;
        match value.untraced() {
            Value::Bytes(bytes) => self.write_numbers(view, bytes, numbers),
            Value::Unit => Ok(()),
            scalar => self.write_numbers(view, &scalar.bits().to_le_bytes()[..len], numbers),
        }?;
        self.charge_tapes()
    }

    /// Writes floats to a contiguous view, and zeros between them.
    pub(super) fn write_floats(&mut self, view: &Array, numbers: Numbers) -> Result<()> {
        let mut bytes = vec![0; view.layout().bytes()];
        numbers.iter().for_each(|(offset, number)| number.ty.write(number.bits, &mut bytes[*offset..]));
        self.write_numbers(view, &bytes, numbers)
    }

    fn write_numbers(&mut self, view: &Array, bytes: &[u8], numbers: Numbers) -> Result<()> {
        let write = |this: &mut Self, level: &mut Level| {
            let (mut outer, mut tangents, mut nodes) = (Numbers::new(), Numbers::new(), Vec::new());
            for (&offset, number) in &numbers {
                let (number, mark) = number.split(level);
                match mark {
                    Some(Mark::Tangent(tangent)) => _ = tangents.insert(offset, tangent),
                    Some(Mark::Node(node)) => nodes.push((offset, number.ty, node)),
                    Some(Mark::Refused(error)) => level.storages.set(view, State::Refused(error)),
                    None => {}
                }
                outer.insert(offset, number);
            }
            this.save_kept_by(level, view)?;
            this.write_numbers(view, bytes, outer)?;
            if !(tangents.is_empty() && nodes.is_empty()) {
                this.activate(level, view)?;
            }
            match (level.storages.state(view), &mut level.tape) {
                (Some(State::Tangents(shadow)), _) => this.write_floats(&shadow.part(*view.layout()), tangents)?,
                (Some(State::Recorded), Some(tape)) => {
                    let bytes = size_of_val(&nodes[..]);
                    tape.record(Step::Write(Box::new(Element { part: Part::of(view), nodes })), bytes);
                }
                _ => {}
            }
            Ok(())
        };
        self.below(write).unwrap_or_else(|| self.session()?.write(view, view.layout().offset, bytes))
    }
}
