//! The arguments of one launch. Each is added once, and that gives its inputs, its buffers, its part of the
//! specialisation key and its [`Operand`], so these cannot disagree. The vectors are reused from launch to launch.

use super::pool::Buffer;
use super::{Array, Layout};
use crate::diagnostic::{OrBug, Span};
use crate::lower::{Operand, Turns};
use crate::types::Type;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// An [`Operand`] that needs no allocation.
enum OperandRef {
    Whole(Operand),
    /// A range of `Arguments::constants`.
    Constant(Range<usize>),
    /// A range of `Arguments::inputs`.
    ConstantView(Range<usize>),
    /// A bundle or closure, whose parts are the next so many operands.
    Group(Operand, usize),
    /// Its view is the next operand.
    Turned(Turns),
}

/// What holds the bytes of an argument.
#[derive(Clone, PartialEq)]
pub enum Storage {
    /// The address of the `Buffer` itself.
    Buffer(usize),
    /// Memory of the application, which any buffer may overlap.
    Foreign,
    /// The address of a host variable, and the path to one of its fields.
    Variable(usize, SmallVec<[u32; 4]>),
}

/// The bytes that a kernel can reach through one argument.
pub struct Footprint {
    pub storage: Storage,
    pub layout: Layout,
    /// See [`Array::root_shape`].
    pub root_shape: u64,
    pub writes: bool,
    /// The number of the parameter.
    pub param: usize,
}

impl Footprint {
    pub fn of(array: &Array, writes: bool, param: usize) -> Footprint {
        let is_foreign = array.buffer.is_foreign();
        let storage = if is_foreign { Storage::Foreign } else { Storage::Buffer(Arc::as_ptr(&array.buffer) as usize) };
        Footprint { storage, layout: array.placed_layout(), root_shape: array.root_shape, writes, param }
    }

    fn conflicts(&self, other: &Footprint) -> bool {
        let overlap = if self.root_shape == other.root_shape { Layout::shares_a_byte } else { Layout::ranges_overlap };
        let may_share = match (&self.storage, &other.storage) {
            (Storage::Foreign, Storage::Buffer(_)) | (Storage::Buffer(_), Storage::Foreign) => true,
            (own, other) => own == other,
        };
        (self.writes || other.writes) && may_share && overlap(&self.layout, &other.layout)
    }
}

/// Two parameters that share storage, the first of which is written.
pub fn conflict(footprints: &[Footprint]) -> Option<(usize, usize)> {
    footprints.iter().enumerate().find_map(|(index, footprint)| {
        let other = footprints[..index].iter().find(|other| footprint.conflicts(other))?;
        Some(if other.writes { (other.param, footprint.param) } else { (footprint.param, other.param) })
    })
}

#[derive(Default)]
pub struct Arguments {
    pub(super) key: Vec<u64>,
    pub(super) inputs: Vec<u64>,
    pub(super) buffers: Vec<u64>,
    /// For each buffer: what keeps it alive, the bytes that are lent, and whether they may be written.
    pub(super) accesses: Vec<(Arc<Buffer>, Range<usize>, bool)>,
    /// The size of the elements of all its arrays.
    pub(super) bytes: usize,
    /// While profiling, the name of a user's kernel and where it is written.
    pub kernel: Option<(Arc<str>, Span)>,
    /// While differentiating, the array behind each buffer, and whether it may be written.
    pub views: Option<Vec<(Array, bool)>>,
    pub is_empty_space: bool,
    pub(super) writes_read_only: bool,
    footprints: Vec<Footprint>,
    operand_refs: Vec<OperandRef>,
    constants: Vec<u8>,
}

impl Arguments {
    /// Empty ones, with room for a usual launch. Growing them would cost as much as the rest of its preparation.
    pub fn with_room() -> Arguments {
        let [key, inputs, buffers] = [64, 64, 8].map(Vec::with_capacity);
        Arguments { key, inputs, buffers, accesses: Vec::with_capacity(8), ..Arguments::default() }
    }

    pub fn clear(&mut self) {
        self.key.clear();
        self.inputs.clear();
        self.buffers.clear();
        self.accesses.clear();
        self.footprints.clear();
        self.operand_refs.clear();
        self.constants.clear();
        (self.bytes, self.kernel, self.views) = (0, None, None);
        self.is_empty_space = false;
        self.writes_read_only = false;
    }

    /// Adds words to the specialisation key. The first must identify the kernel, and so the type of each argument.
    pub fn identify(&mut self, words: &[u64]) {
        self.key.extend_from_slice(words);
    }

    fn push(&mut self, operand: OperandRef) {
        self.key.push(match &operand {
            OperandRef::Whole(Operand::Scalars) => 0,
            OperandRef::Whole(Operand::Buffer) => 1,
            OperandRef::Whole(Operand::Target) => 2,
            OperandRef::Whole(_) => 3,
            OperandRef::Constant(_) | OperandRef::ConstantView(_) => 4,
            OperandRef::Group(..) => 5,
            OperandRef::Turned(turns) => u64::from_le_bytes([6, turns.flipped, turns.repeated, 0, 0, 0, 0, 0]),
        });
        self.operand_refs.push(operand);
    }

    pub fn scalars(&mut self, ty: &Type, bytes: &[u8]) {
        self.push(OperandRef::Whole(Operand::Scalars));
        ty.each_scalar(0, &mut |scalar, offset| self.inputs.push(scalar.read(&bytes[offset..])));
    }

    pub fn constant(&mut self, ty: &Type, bytes: &[u8]) {
        let start = self.constants.len();
        self.push(OperandRef::Constant(start..start + ty.size()));
        self.constants.resize(start + ty.size(), 0);
        ty.each_scalar(0, &mut |scalar, offset| {
            let bits = scalar.read(&bytes[offset..]);
            scalar.write(bits, &mut self.constants[start + offset..]);
            self.key.push(bits);
        });
    }

    /// Those of a kernel that is made from another, and so has no operands of its own.
    pub fn derived<'a>(key: &[u64], inputs: &[u64], views: impl Iterator<Item = (&'a Array, bool)>) -> Arguments {
        let mut arguments = Arguments::with_room();
        arguments.identify(key);
        arguments.inputs.extend_from_slice(inputs);
        views.for_each(|(array, writes)| arguments.buffer(array, writes));
        arguments
    }

    #[inline]
    fn buffer(&mut self, array: &Array, writes: bool) {
        let range = array.layout().range();
        self.writes_read_only |= writes && array.is_read_only;
        self.bytes = self.bytes.saturating_add(array.layout().bytes());
        self.buffers.push(array.buffer.address() + range.start as u64);
        self.accesses.push((array.buffer.clone(), range, writes));
        self.views.iter_mut().for_each(|views| views.push((array.clone(), writes)));
    }

    /// A view, or one value in device memory if the array's rank is 0.
    pub fn array(&mut self, array: &Array, writes: bool, is_const: bool) {
        let (layout, start) = (array.layout(), self.inputs.len());
        let turns = layout.turns();
        self.buffer(array, writes);
        self.inputs.extend(layout.extents().iter().map(|extent| *extent as u64));
        self.inputs.extend(layout.strides().iter().map(|stride| stride.unsigned_abs() as u64));
        if turns != Turns::default() {
            self.push(OperandRef::Turned(turns));
        }
        if layout.extents().is_empty() {
            self.push(OperandRef::Whole(Operand::Buffer));
        } else if is_const {
            self.push(OperandRef::ConstantView(start..self.inputs.len()));
            self.key.extend_from_slice(&self.inputs[start..]);
        } else {
            self.push(OperandRef::Whole(Operand::View));
        }
    }

    pub fn shared(&mut self, extents: impl Iterator<Item = u64>) {
        self.push(OperandRef::Whole(Operand::Shared));
        self.inputs.extend(extents);
    }

    pub fn text(&mut self, text: &Arc<str>) {
        self.push(OperandRef::Whole(Operand::Text(text.clone())));
        self.key.push(text.len() as u64);
        self.key.extend(text.bytes().map(u64::from));
    }

    pub fn target(&mut self) {
        self.push(OperandRef::Whole(Operand::Target));
    }

    /// Adds a bundle or closure, whose parts are the next `count` arguments.
    pub fn group(&mut self, group: Operand, count: usize) {
        self.push(OperandRef::Group(group, count));
    }

    /// Takes the start of a range, its step, and how many indices it has.
    pub fn axis(&mut self, inputs: [u64; 3]) {
        self.is_empty_space |= inputs[2] == 0;
        self.inputs.extend(inputs);
    }

    /// One axis for each of `extents`, from 0.
    pub fn axes_over(&mut self, extents: &[usize]) {
        extents.iter().for_each(|extent| self.axis([0, 1, *extent as u64]));
    }

    pub fn footprint(&mut self, footprint: Footprint) {
        self.footprints.push(footprint);
    }

    #[inline]
    pub fn conflict(&self) -> Option<(usize, usize)> {
        conflict(&self.footprints)
    }

    #[inline]
    pub fn key(&self) -> &[u64] {
        &self.key
    }

    #[inline]
    pub fn inputs(&self) -> &[u64] {
        &self.inputs
    }

    pub fn operands(&self) -> Vec<Operand> {
        let mut operand_refs = self.operand_refs.iter();
        std::iter::from_fn(|| self.next_operand(&mut operand_refs)).collect()
    }

    fn next_operand(&self, operand_refs: &mut std::slice::Iter<OperandRef>) -> Option<Operand> {
        Some(match operand_refs.next()? {
            OperandRef::Whole(operand) => operand.clone(),
            OperandRef::Constant(range) => Operand::Constant(self.constants[range.clone()].into()),
            OperandRef::ConstantView(range) => {
                Operand::ConstantView(self.inputs[range.clone()].iter().map(|number| *number as usize).collect())
            }
            OperandRef::Turned(turns) => Operand::Turned(*turns, Box::new(self.next_operand(operand_refs)?)),
            OperandRef::Group(group, count) => {
                let mut group = group.clone();
                if let Operand::Bundle(parts) | Operand::Closure { captures: parts, .. } = &mut group {
                    parts.extend((0..*count).map(|_| self.next_operand(operand_refs).or_bug("a group lacks a part")));
                }
                group
            }
        })
    }
}
