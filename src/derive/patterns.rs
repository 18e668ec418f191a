//! The index on each axis of a view, recovered from an address as a polynomial.

use super::copier::Copier;
use crate::diagnostic::{Span, with_stack};
use crate::ir::{Address, Interval, Kernel, MAX_EXTENT, MemoryId, MemoryKind, Op, Value, ViewInputs};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A value with more terms is left as an atom.
const MAX_TERMS: usize = 64;

/// The factor of each product of atoms. No factor is zero, and the constant's product is empty.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Polynomial(BTreeMap<Vec<Value>, i64>);

/// How an index depends on the point.
#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    Invariant,
    /// It is a launch invariant plus this multiple of the index of one axis of the space.
    Along {
        axis: usize,
        factor: i64,
    },
    Other,
}

/// A scalar of a launch's buffer: its element's indices, and its byte in that element.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub memory: MemoryId,
    pub indices: Vec<Polynomial>,
    pub byte: Polynomial,
}

impl Polynomial {
    fn term(atoms: Vec<Value>, factor: i64) -> Polynomial {
        Polynomial((factor != 0).then_some((atoms, factor)).into_iter().collect())
    }

    fn add_term(&mut self, mut atoms: Vec<Value>, factor: i64) {
        atoms.sort_unstable();
        let sum = self.0.remove(&atoms).unwrap_or(0).wrapping_add(factor);
        self.0.extend((sum != 0).then_some((atoms, sum)));
    }

    fn plus(mut self, factor: i64, other: &Polynomial) -> Polynomial {
        other.0.iter().for_each(|(atoms, own)| self.add_term(atoms.clone(), own.wrapping_mul(factor)));
        self
    }

    pub fn shifted(mut self, by: i64) -> Polynomial {
        self.add_term(vec![], by);
        self
    }

    fn times(&self, other: &Polynomial) -> Polynomial {
        let mut product = Polynomial::default();
        for ((left, a), (right, b)) in self.0.iter().flat_map(|left| other.0.iter().map(move |right| (left, right))) {
            product.add_term([&left[..], right].concat(), a.wrapping_mul(*b));
        }
        product
    }

    pub fn constant(&self) -> Option<i64> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    /// `self - other`, if that is a constant.
    pub fn distance(&self, other: &Polynomial) -> Option<i64> {
        self.clone().plus(-1, other).constant()
    }

    pub fn course(&self, kernel: &Kernel) -> Course {
        let mut varying = self.0.iter().filter(|(atoms, _)| !atoms.iter().all(|it| kernel.graph.is_invariant(*it)));
        match (varying.next(), varying.next()) {
            (None, _) => Course::Invariant,
            (Some((atoms, &factor)), None) => {
                let axis = kernel.space.axes.iter().position(|axis| *atoms == [axis.index]);
                axis.map_or(Course::Other, |axis| Course::Along { axis, factor })
            }
            _ => Course::Other,
        }
    }

    fn range(&self, kernel: &Kernel) -> Interval {
        let term = |(atoms, factor): (&Vec<Value>, &i64)| {
            atoms.iter().fold(Interval::exactly((*factor).into()), |all, atom| all.times(kernel.graph.range(*atom)))
        };
        self.0.iter().map(term).fold(Interval::exactly(0), Interval::plus)
    }

    pub fn value(&self, copier: &mut Copier) -> Value {
        self.0.iter().fold(copier.builder.int(0), |sum, (atoms, factor)| {
            let product = atoms.iter().fold(copier.builder.int(*factor), |product, atom| {
                let atom = copier.value(*atom);
                copier.builder.binary(Binary::Mul, atom, product)
            });
            copier.builder.binary(Binary::Add, product, sum)
        })
    }
}

fn view_of(kernel: &Kernel, memory: MemoryId) -> ViewInputs {
    match kernel.memory(memory).kind {
        MemoryKind::Global { view: Some(view), .. } => view,
        _ => ViewInputs { first: 0, rank: 0 },
    }
}

impl Pattern {
    /// Whether the point alone says which scalar it is.
    pub fn is_pointwise(&self, kernel: &Kernel) -> bool {
        self.byte.constant().is_some() && self.indices.iter().all(|index| index.course(kernel) != Course::Other)
    }

    /// The first axis of the view that runs along this axis of the space.
    pub fn along(&self, kernel: &Kernel, axis: usize) -> Option<usize> {
        self.indices.iter().position(|it| matches!(it.course(kernel), Course::Along { axis: own, .. } if own == axis))
    }

    /// The indices that tell which point an element belongs to, if no two points can reach one.
    pub fn owner(&self, kernel: &Kernel) -> Option<Vec<(usize, &Polynomial)>> {
        (0..kernel.space.axes.len()).map(|axis| self.along(kernel, axis).map(|at| (at, &self.indices[at]))).collect()
    }

    /// The address of this scalar's adjoint, and whether its view has it.
    fn in_shadow(&self, copier: &mut Copier) -> (Address, Value) {
        let ViewInputs { first, rank } = view_of(&copier.source.kernel, self.memory);
        let (mut is_inside, mut offset) = (copier.builder.bool(true), self.byte.value(copier));
        for (axis, index) in self.indices.iter().enumerate() {
            let (index, builder) = (index.value(copier), &mut copier.builder);
            let extent = builder.input(first + axis, Scalar::I64, Interval::new(0, MAX_EXTENT as i128));
            let stride = builder.input(first + rank + axis, Scalar::I64, Interval::new(0, i64::MAX.into()));
            let is_below = builder.below(index, extent);
            (is_inside, offset) = (builder.and(is_inside, is_below), builder.scaled_sum(index, stride, offset));
        }
        let (memory, span) = (copier.shadow_memory(self.memory), Span::default());
        (Address { memory, index: offset, scale: 1, offset: 0, span }, is_inside)
    }

    /// Adds to this scalar's adjoint, if its view has it. No other point may do so.
    pub fn add_to_shadow(&self, copier: &mut Copier, addend: Value, is_in_view: bool) {
        let (address, is_inside) = self.in_shadow(copier);
        (!is_in_view).then(|| copier.builder.begin_if(is_inside, address.span));
        copier.add_to(address, addend);
        (!is_in_view).then(|| copier.builder.end_if());
    }

    /// The same for a stale adjoint, which stands for zero, and which its view has.
    pub fn add_to_stale_shadow(&self, copier: &mut Copier, addend: Value) {
        let (address, _) = self.in_shadow(copier);
        let zero = copier.builder.constant(copier.builder.graph.ty(addend), 0);
        let sum = copier.builder.binary(Binary::Add, zero, addend);
        copier.builder.store(address, sum);
    }
}

pub struct Patterns<'k> {
    kernel: &'k Kernel,
    known: FxHashMap<Value, Polynomial>,
}

impl<'k> Patterns<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        Patterns { kernel, known: FxHashMap::default() }
    }

    fn expand(&mut self, value: Value) -> Polynomial {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let expanded = with_stack(|| match self.kernel.graph.op(value) {
            Op::Constant(bits) => Some(Polynomial::term(vec![], bits as i64)),
            Op::Unary(Unary::Neg, a) => Some(Polynomial::default().plus(-1, &self.expand(a))),
            Op::Binary(Binary::Add, a, b) => Some(self.expand(a).plus(1, &self.expand(b))),
            Op::Binary(Binary::Sub, a, b) => Some(self.expand(a).plus(-1, &self.expand(b))),
            Op::Binary(Binary::Mul, a, b) => Some(self.expand(a).times(&self.expand(b))),
            _ => None,
        });
        let is_short = |it: &Polynomial| it.0.keys().map(Vec::len).sum::<usize>() <= MAX_TERMS;
        let expanded = expanded.filter(is_short).unwrap_or_else(|| Polynomial::term(vec![value], 1));
        self.known.entry(value).or_insert(expanded).clone()
    }

    /// `None` unless all that is no multiple of a stride is known to stay inside one element.
    pub fn of(&mut self, address: &Address) -> Option<Pattern> {
        let (kernel, memory) = (self.kernel, address.memory);
        let ViewInputs { first, rank } = view_of(kernel, memory);
        let axis_of = |atom: &Value| match kernel.graph.op(*atom) {
            Op::Input(number) => (number as usize).checked_sub(first + rank).filter(|axis| *axis < rank),
            _ => None,
        };
        let mut pattern = Pattern { memory, indices: vec![Polynomial::default(); rank], byte: Polynomial::default() };
        let bytes = Polynomial::term(vec![], address.offset).plus(address.scale, &self.expand(address.index));
        for (mut atoms, factor) in bytes.0 {
            match atoms.iter().position(|atom| axis_of(atom).is_some()) {
                Some(stride) => pattern.indices[axis_of(&atoms.remove(stride))?].add_term(atoms, factor),
                None => pattern.byte.add_term(atoms, factor),
            }
        }
        let own = kernel.memory(memory);
        let size = if rank == 0 { own.row_size? as usize } else { own.element_size };
        pattern.byte.range(kernel).within(Interval::new(0, size as i128 - 1)).then_some(pattern)
    }
}
