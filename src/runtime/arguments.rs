//! The arguments of one launch. Each is added once, and that gives its inputs, its buffers, its part of the
//! variant's key and its [`Operand`], so these cannot disagree. The vectors are reused from launch to launch.

use super::pool::Buffer;
use super::{Array, Layout};
use crate::lower::Operand;
use crate::types::Type;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;

/// An [`Operand`] in a form that needs no allocation.
enum Piece {
    Whole(Operand),
    /// A range of `Arguments::constants`.
    Constant(Range<usize>),
    /// A range of `Arguments::inputs`.
    ConstantView(Range<usize>),
    /// A bundle or closure, whose parts are the next so many operands.
    Group(Operand, usize),
}

#[derive(Clone, PartialEq)]
pub enum Owner {
    /// The address of a buffer's record.
    Buffer(usize),
    /// The address of a host variable, and the way to one of its fields.
    Variable(usize, SmallVec<[u32; 4]>),
}

/// Storage that an argument lends to the kernel.
pub struct Claim {
    pub owner: Owner,
    pub layout: Layout,
    pub frame: u64,
    pub writes: bool,
    /// The number of the parameter.
    pub param: usize,
}

impl Claim {
    pub fn of(array: &Array, writes: bool, param: usize) -> Claim {
        let owner = Owner::Buffer(Arc::as_ptr(&array.buffer) as usize);
        Claim { owner, layout: *array.layout(), frame: array.frame, writes, param }
    }

    fn conflicts(&self, other: &Claim) -> bool {
        let shares = if self.frame == other.frame { Layout::shares_a_byte } else { Layout::ranges_meet };
        (self.writes || other.writes) && self.owner == other.owner && shares(&self.layout, &other.layout)
    }
}

#[derive(Default)]
pub struct Arguments {
    pub(super) key: Vec<u64>,
    pub(super) inputs: Vec<u64>,
    pub(super) buffers: Vec<u64>,
    /// For each buffer: what keeps it alive, the bytes that are lent, and whether they may be written.
    pub(super) accesses: Vec<(Arc<Buffer>, Range<usize>, bool)>,
    pub(super) is_empty_space: bool,
    pub(super) writes_read_only: bool,
    claims: Vec<Claim>,
    pieces: Vec<Piece>,
    constants: Vec<u8>,
}

impl Arguments {
    pub fn clear(&mut self) {
        self.key.clear();
        self.inputs.clear();
        self.buffers.clear();
        self.accesses.clear();
        self.claims.clear();
        self.pieces.clear();
        self.constants.clear();
        self.is_empty_space = false;
        self.writes_read_only = false;
    }

    /// Adds to the key alone. The first words must say what is launched, and settle the type of each argument.
    pub fn identify(&mut self, words: &[u64]) {
        self.key.extend_from_slice(words);
    }

    fn push(&mut self, piece: Piece) {
        self.key.push(match &piece {
            Piece::Whole(Operand::Scalars) => 0,
            Piece::Whole(Operand::Buffer) => 1,
            Piece::Whole(Operand::Target) => 2,
            Piece::Whole(_) => 3,
            Piece::Constant(_) | Piece::ConstantView(_) => 4,
            Piece::Group(..) => 5,
        });
        self.pieces.push(piece);
    }

    pub fn scalars(&mut self, ty: &Type, bytes: &[u8]) {
        self.push(Piece::Whole(Operand::Scalars));
        ty.each_scalar(0, &mut |scalar, at| self.inputs.push(scalar.read(&bytes[at..])));
    }

    pub fn constant(&mut self, ty: &Type, bytes: &[u8]) {
        let start = self.constants.len();
        self.push(Piece::Constant(start..start + ty.size()));
        self.constants.resize(start + ty.size(), 0);
        ty.each_scalar(0, &mut |scalar, at| {
            let bits = scalar.read(&bytes[at..]);
            scalar.write(bits, &mut self.constants[start + at..]);
            self.key.push(bits);
        });
    }

    /// A view, or one value in device memory if the array's rank is 0.
    pub fn array(&mut self, array: &Array, writes: bool, is_const: bool) {
        let (layout, start) = (array.layout(), self.inputs.len());
        self.writes_read_only |= writes && array.is_read_only;
        self.buffers.push(array.address());
        self.accesses.push((array.buffer.clone(), layout.range(), writes));
        self.inputs.extend(layout.extents().iter().map(|extent| *extent as u64));
        self.inputs.extend(layout.strides().iter().map(|stride| *stride as u64));
        if layout.extents().is_empty() {
            self.push(Piece::Whole(Operand::Buffer));
        } else if is_const {
            self.push(Piece::ConstantView(start..self.inputs.len()));
            self.key.extend_from_slice(&self.inputs[start..]);
        } else {
            self.push(Piece::Whole(Operand::View));
        }
    }

    pub fn shared(&mut self, extents: &[usize]) {
        self.push(Piece::Whole(Operand::Shared));
        self.inputs.extend(extents.iter().map(|extent| *extent as u64));
    }

    pub fn text(&mut self, text: &Arc<str>) {
        self.push(Piece::Whole(Operand::Text(text.clone())));
        self.key.push(text.len() as u64);
        self.key.extend(text.bytes().map(u64::from));
    }

    pub fn target(&mut self) {
        self.push(Piece::Whole(Operand::Target));
    }

    /// A bundle or closure with no parts yet. They are the next `count` arguments.
    pub fn group(&mut self, group: Operand, count: usize) {
        self.push(Piece::Group(group, count));
    }

    /// Takes what [`crate::lower::axis_inputs`] gives.
    pub fn axis(&mut self, inputs: [u64; 3]) {
        self.is_empty_space |= inputs[2] == 0;
        self.inputs.extend(inputs);
    }

    /// One axis for each of `extents`, from 0.
    pub fn axes_over(&mut self, extents: &[usize]) {
        extents.iter().for_each(|extent| self.axis([0, 1, *extent as u64]));
    }

    pub fn claim(&mut self, claim: Claim) {
        self.claims.push(claim);
    }

    /// Two parameters that share storage, the first of which is written.
    pub fn conflict(&self) -> Option<(usize, usize)> {
        self.claims.iter().enumerate().find_map(|(at, claim)| {
            let other = self.claims[..at].iter().find(|other| claim.conflicts(other))?;
            Some(if other.writes { (other.param, claim.param) } else { (claim.param, other.param) })
        })
    }

    pub fn operands(&self) -> Vec<Operand> {
        let mut pieces = self.pieces.iter();
        std::iter::from_fn(|| self.next_operand(&mut pieces)).collect()
    }

    fn next_operand(&self, pieces: &mut std::slice::Iter<Piece>) -> Option<Operand> {
        Some(match pieces.next()? {
            Piece::Whole(operand) => operand.clone(),
            Piece::Constant(range) => Operand::Constant(self.constants[range.clone()].into()),
            Piece::ConstantView(range) => {
                Operand::ConstantView(self.inputs[range.clone()].iter().map(|number| *number as usize).collect())
            }
            Piece::Group(group, count) => {
                let mut group = group.clone();
                if let Operand::Bundle(parts) | Operand::Closure { captures: parts, .. } = &mut group {
                    parts.extend((0..*count).filter_map(|_| self.next_operand(pieces)));
                }
                group
            }
        })
    }
}
