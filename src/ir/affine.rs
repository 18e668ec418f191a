//! Affine expressions: a constant plus multiples of *atoms*, which are the values that are not affine in others.

use super::{Graph, Interval, Value};
use smallvec::{SmallVec, smallvec};

/// A value whose expression would have more terms is left as an atom.
const MAX_TERMS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The terms are sorted by atom, and no factor is zero.
    pub terms: SmallVec<[(Value, i64); 4]>,
    pub constant: i128,
}

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Affine {
    pub fn constant(constant: i128) -> Affine {
        Affine { terms: SmallVec::new(), constant }
    }

    pub fn atom(value: Value) -> Affine {
        Affine { terms: smallvec![(value, 1)], constant: 0 }
    }

    pub fn factor(&self, atom: Value) -> i64 {
        self.terms.iter().find(|(other, _)| *other == atom).map_or(0, |(_, factor)| *factor)
    }

    /// The greatest common divisor of the factors, or 0 if there are no terms.
    pub fn divisor(&self) -> u64 {
        self.terms.iter().fold(0, |all, (_, factor)| gcd(all, factor.unsigned_abs()))
    }

    /// Whether it is a multiple of a positive number, whatever its atoms are.
    pub fn is_multiple_of(&self, number: i128) -> bool {
        i128::from(self.divisor()) % number == 0 && self.constant % number == 0
    }

    /// Divides by the factors' common divisor. The result is at most zero exactly when the original is.
    pub fn tightened(mut self) -> Affine {
        let divisor = self.divisor().max(1) as i64;
        self.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        self.constant = -(-self.constant).div_euclid(divisor.into());
        self
    }

    pub fn shifted(mut self, by: i128) -> Affine {
        self.constant += by;
        self
    }

    /// `self + factor * other`, unless it grows too long or too large.
    pub fn plus(&self, factor: i64, other: &Affine) -> Option<Affine> {
        let constant = other.constant.checked_mul(factor.into())?.checked_add(self.constant)?;
        let mut terms = self.terms.clone();
        for &(atom, multiple) in &other.terms {
            let added = multiple.checked_mul(factor)?;
            match terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(position) => terms[position].1 = terms[position].1.checked_add(added)?,
                Err(position) => terms.insert(position, (atom, added)),
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        let bounded = constant.unsigned_abs() < 1 << 100 && terms.iter().all(|(_, factor)| *factor != i64::MIN);
        (bounded && terms.len() <= MAX_TERMS).then_some(Affine { terms, constant })
    }

    pub fn minus(&self, other: &Affine) -> Option<Affine> {
        self.plus(-1, other)
    }

    pub fn times(&self, factor: i64) -> Option<Affine> {
        Affine::default().plus(factor, self)
    }

    pub fn range(&self, graph: &Graph) -> Interval {
        let term = |(atom, factor): &(Value, i64)| graph.range(*atom).times(Interval::exactly((*factor).into()));
        self.terms.iter().map(term).fold(Interval::exactly(self.constant), Interval::plus)
    }
}
