//! What a reverse level remembers, and the pass that takes it back.

use super::Machine;
use super::arrays::{Kept, Part};
use super::numbers::{Following, Number, Numbers};
use super::reverses::Launched;
use super::rules::Ruled;
use crate::derive::Role;
use crate::device::Reservation;
use crate::diagnostic::{OrBug, Result, Span};
use crate::interp::errors::HostError;
use crate::interp::{Stop, Value};
use crate::ir::Fault;
use crate::runtime::{Array, Device, Layout, Stream};
use crate::types::{Scalar, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;
use std::sync::Arc;

/// The most host memory that the steps of one tape may take.
pub const MAX_TAPE_BYTES: usize = 1 << 30;

pub struct Tape {
    steps: Vec<Step>,
    node_count: usize,
    /// By the serials of their storages.
    pub kept: FxHashMap<u64, Vec<Rc<Kept>>>,
    bytes: usize,
    reservation: Reservation,
}

/// The offset, the type and the node of some floats.
pub type Nodes = Vec<(usize, Scalar, usize)>;

/// Floats that have passed between the host and a contiguous view.
pub struct Element {
    pub part: Part,
    pub nodes: Nodes,
}

/// Where work went, and the user's call that faults name.
pub struct Surroundings(Option<Arc<Stream>>, Span);

pub enum Step {
    /// A float, with the node, the type and the slope of each that it is computed from.
    Scalar {
        node: usize,
        terms: SmallVec<[(usize, Scalar, Number); 2]>,
    },
    Read(Box<Element>),
    Write(Box<Element>),
    Launch(Surroundings, Box<Launched>),
    Ruled(Surroundings, Box<Ruled>),
}

/// Where the adjoint of a plain value or of an array is.
pub enum End {
    Nodes(Nodes),
    /// With whether the array varies.
    Array(Part, bool),
}

/// What has reached each node and each storage so far.
pub struct Adjoints {
    nodes: Vec<Option<Number>>,
    shadows: FxHashMap<u64, Array>,
    /// For some shadows, a box of floats that stand for zeros, whatever they hold.
    stale: FxHashMap<u64, (Layout, Scalar)>,
}

impl Tape {
    pub fn new(reservation: Reservation) -> Tape {
        Tape { steps: Vec::new(), node_count: 0, kept: FxHashMap::default(), bytes: 0, reservation }
    }

    pub fn new_node(&mut self) -> usize {
        (self.node_count, self.bytes) = (self.node_count + 1, self.bytes + size_of::<Option<Number>>());
        self.node_count - 1
    }

    /// `bytes` are those that the step refers to.
    pub fn record(&mut self, step: Step, bytes: usize) {
        self.bytes += size_of::<Step>() + bytes + if let Step::Scalar { .. } = step { 0 } else { size_of::<Element>() };
        self.steps.push(step);
    }

    pub fn adjoints(&self) -> Adjoints {
        Adjoints { nodes: vec![None; self.node_count], shadows: FxHashMap::default(), stale: FxHashMap::default() }
    }
}

impl End {
    pub fn varies(&self) -> bool {
        match self {
            End::Nodes(nodes) => !nodes.is_empty(),
            End::Array(_, varies) => *varies,
        }
    }
}

impl Adjoints {
    pub fn has_reached(&self, end: &End) -> bool {
        match end {
            End::Nodes(nodes) => nodes.iter().any(|(.., node)| self.nodes[*node].is_some()),
            End::Array(part, varies) => *varies && self.shadows.contains_key(&part.serial),
        }
    }
}

pub fn require_shape(wanted: &[usize], found: &Array) -> Result<()> {
    let found = found.layout().extents();
    if wanted == found { Ok(()) } else { Err(Fault::of_shapes(wanted, found)) }
}

impl Machine<'_> {
    /// Counts the tapes against the limits on memory.
    pub(super) fn charge_tapes(&mut self) -> Result<()> {
        for tape in self.tracer.levels.iter_mut().filter_map(|level| level.tape.as_mut()) {
            if tape.bytes > tape.reservation.bytes() {
                // A failed allocation aborts, so the room for the next steps is taken here.
                if tape.bytes > MAX_TAPE_BYTES || tape.steps.try_reserve(tape.steps.len() / 4).is_err() {
                    return Err(HostError::TapeTooLong.into());
                }
                tape.reservation.resize(tape.bytes + tape.bytes / 16)?;
            }
        }
        Ok(())
    }

    pub(super) fn surroundings(&mut self) -> Result<Surroundings> {
        self.session().map(|session| Surroundings(session.stream.clone(), session.origin))
    }

    fn within<T>(
        &mut self,
        Surroundings(stream, origin): Surroundings,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.session()?.stream, stream);
        let outcome = self.with_origin(origin, work);
        self.session()?.stream = outer;
        outcome.map_err(|error| error.at(origin))
    }

    /// Does work with this as the current device.
    pub(super) fn on_device_of<T>(
        &mut self,
        device: &Arc<Device>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Surroundings(stream, origin) = self.surroundings()?;
        let stream = stream.filter(|it| Arc::ptr_eq(&it.device, device)).unwrap_or_else(|| Stream::default_of(device));
        self.within(Surroundings(Some(stream), origin), work)
    }

    /// Zeroes what is stale in the shadow of a storage.
    fn settle(&mut self, adjoints: &mut Adjoints, serial: u64) -> Result<()> {
        let Some(((layout, ty), shadow)) = adjoints.stale.remove(&serial).zip(adjoints.shadows.get(&serial)) else {
            return Ok(());
        };
        let zeros = Layout::single(0, ty.size()).broadcast(layout.extents()).or_bug("one value does not broadcast");
        let zeros = self.new_storage(shadow.device(), ty.size())?.part(zeros).read_only(true);
        self.copy_elements(&shadow.part(layout), &zeros, &Type::Scalar(ty))
    }

    fn shadow(&mut self, adjoints: &mut Adjoints, part: &Part) -> Result<Array> {
        self.settle(adjoints, part.serial)?;
        let known = adjoints.shadows.get(&part.serial).cloned();
        let storage = known.map_or_else(|| self.new_storage(&part.device, part.storage_len), Ok)?;
        Ok(adjoints.shadows.entry(part.serial).or_insert(storage).part(part.layout))
    }

    fn add_to_nodes(&mut self, adjoints: &mut Adjoints, nodes: &Nodes, mut numbers: Numbers) {
        for (node, number) in nodes.iter().filter_map(|(offset, _, node)| Some((*node, numbers.remove(offset)?))) {
            Following(&mut self.tracer.levels).add_to(&mut adjoints.nodes[node], number);
        }
    }

    /// Adds to the adjoint of a value of type `ty`. An array that was made from the serial `first_own` on may be kept.
    pub(super) fn add_adjoint(
        &mut self,
        adjoints: &mut Adjoints,
        end: &End,
        (value, ty): &(Value, Type),
        first_own: u64,
    ) -> Result<()> {
        let (part, array, element) = match end {
            End::Nodes(nodes) => {
                self.add_to_nodes(adjoints, nodes, value.numbers(ty));
                return Ok(());
            }
            End::Array(_, false) => return Ok(()),
            End::Array(part, true) => (part, value.array(), ty.element()),
        };
        require_shape(part.layout.extents(), array)?;
        let moved = (!Arc::ptr_eq(array.device(), &part.device))
            .then(|| self.transfer(array, &part.device, element))
            .transpose()?;
        let array = moved.as_ref().unwrap_or(array);
        let is_all_floats = !element.holds(&|it| it.scalar().is_some_and(|scalar| !scalar.is_float()));
        if part.is_whole() && is_all_floats && !adjoints.shadows.contains_key(&part.serial) {
            let own = self.owned(array, element, first_own)?;
            adjoints.shadows.insert(part.serial, own);
            return Ok(());
        }
        let shadow = self.shadow(adjoints, part)?;
        self.add_elements(&shadow, array, element)
    }

    /// Takes the adjoint of a value of type `ty`, which is all of its storage if it is an array.
    pub(super) fn take_adjoint(&mut self, adjoints: &mut Adjoints, end: &End, ty: &Type) -> Result<Value> {
        Ok(match end {
            End::Nodes(nodes) => {
                let taken = nodes.iter().filter_map(|(offset, _, node)| Some((*offset, adjoints.nodes[*node].take()?)));
                // Adding zero turns -0.0 into 0.0, as a shadow does.
                let positive = |(offset, number): (usize, Number)| (offset, number.without_negative_zero());
                Value::of_numbers(ty, taken.map(positive).collect())
            }
            End::Array(part, varies) => {
                self.settle(adjoints, part.serial)?;
                Value::Array(Arc::new(match varies.then(|| adjoints.shadows.remove(&part.serial)).flatten() {
                    Some(shadow) => shadow.part(part.layout).reshaped(part.layout.extents())?,
                    None => self.session()?.allocate(&part.device, part.layout, true)?,
                }))
            }
        })
    }

    /// The reverse pass.
    pub(super) fn take_back(&mut self, mut tape: Tape, adjoints: &mut Adjoints) -> Result<()> {
        tape.kept.clear();
        while let Some(step) = tape.steps.pop() {
            self.step().map_err(Stop::into_error)?;
            match step {
                Step::Scalar { node, terms } => {
                    let (Some(adjoint), with) = (adjoints.nodes[node].take(), &mut Following(&mut self.tracer.levels))
                    else {
                        continue;
                    };
                    for (node, ty, slope) in terms {
                        let share = with.scaled(adjoint.clone(), slope, ty);
                        with.add_to(&mut adjoints.nodes[node], share);
                    }
                }
                Step::Read(read) => self.take_back_read(&read, adjoints)?,
                Step::Write(write) if adjoints.shadows.contains_key(&write.part.serial) => {
                    let shadow = self.shadow(adjoints, &write.part)?;
                    let numbers =
                        self.read_numbers(&shadow, write.nodes.iter().map(|(offset, ty, _)| (*offset, *ty)))?;
                    self.add_to_nodes(adjoints, &write.nodes, numbers);
                    self.write_floats(&shadow, Numbers::new())?;
                }
                Step::Write(_) => {}
                Step::Launch(around, mut launched) => {
                    self.within(around, |this| this.take_back_launch(&mut launched, adjoints))?
                }
                Step::Ruled(around, ruled) => self.within(around, |this| this.take_back_ruled(*ruled, adjoints))?,
            }
            self.charge_tapes()?;
        }
        Ok(())
    }

    fn take_back_read(&mut self, Element { part, nodes }: &Element, adjoints: &mut Adjoints) -> Result<()> {
        if nodes.iter().all(|(.., node)| adjoints.nodes[*node].is_none()) {
            return Ok(());
        }
        let shadow = self.shadow(adjoints, part)?;
        let mut sums = self.read_numbers(&shadow, nodes.iter().map(|(offset, ty, _)| (*offset, *ty)))?;
        for (offset, _, node) in nodes {
            let mut sum = adjoints.nodes[*node].take();
            sums.remove(offset).into_iter().for_each(|old| Following(&mut self.tracer.levels).add_to(&mut sum, old));
            sums.extend(sum.map(|sum| (*offset, sum)));
        }
        self.write_floats(&shadow, sums)
    }

    /// Whether a reverse may store to these floats, because they stand for zeros. They are then no longer stale.
    fn claim(&mut self, adjoints: &mut Adjoints, part: &Part, floats: &Layout) -> Result<bool> {
        let is_same = |stale: &Layout| {
            stale.element_size == floats.element_size
                && (stale == floats
                    || stale.is_contiguous() && floats.is_contiguous() && stale.range() == floats.range())
        };
        if adjoints.stale.get(&part.serial).is_some_and(|(stale, _)| is_same(stale)) {
            adjoints.stale.remove(&part.serial);
        } else if floats.bytes() == part.storage_len && !adjoints.shadows.contains_key(&part.serial) {
            let storage = self.session()?.allocate(&part.device, Layout::contiguous(&[part.storage_len], 1)?, false)?;
            adjoints.shadows.insert(part.serial, storage);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Chooses the footprints that are stale, and gives those that will be so afterwards, by their storages.
    fn choose_stale(
        &mut self,
        launched: &mut Launched,
        adjoints: &mut Adjoints,
    ) -> Result<Vec<(u64, (Layout, Scalar))>> {
        let (mut buffers, mut left) = (Vec::new(), Vec::new());
        for (footprint, floats) in launched.footprints() {
            let (buffer, part) = (footprint.buffer, &launched.parts[footprint.buffer]);
            if launched.parts.iter().filter(|other| other.serial == part.serial).count() > 1 {
                continue;
            } else if footprint.is_written {
                left.push((part.serial, (floats, footprint.ty)));
            } else if !(launched.uses(Role::Shadow(buffer)) && self.claim(adjoints, part, &floats)?) {
                continue;
            }
            buffers.push(buffer);
        }
        self.make_stale(launched, &buffers).map(|()| left)
    }

    fn take_back_launch(&mut self, launched: &mut Launched, adjoints: &mut Adjoints) -> Result<()> {
        if launched.outputs().iter().any(|buffer| adjoints.shadows.contains_key(&launched.parts[*buffer].serial)) {
            let left_stale = self.choose_stale(launched, adjoints)?;
            let shadow =
                |(buffer, part)| launched.uses(Role::Shadow(buffer)).then(|| self.shadow(adjoints, part)).transpose();
            let shadows = launched.parts.iter().enumerate().map(shadow).collect::<Result<_>>()?;
            for (input, adjoint) in self.run_reverse(launched, shadows)? {
                for (_, node) in launched.nodes.iter().filter(|(other, _)| *other == input) {
                    Following(&mut self.tracer.levels).add_to(&mut adjoints.nodes[*node], adjoint.clone());
                }
            }
            for (serial, floats) in left_stale {
                self.settle(adjoints, serial)?;
                adjoints.stale.extend(adjoints.shadows.contains_key(&serial).then_some((serial, floats)));
            }
        }
        for serial in &launched.begun {
            adjoints.shadows.remove(serial);
            adjoints.stale.remove(serial);
        }
        Ok(())
    }
}
