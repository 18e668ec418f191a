//! Integers as sums: a constant, and multiples of values that are no sums themselves, the *atoms*.

use super::{Graph, Interval, Value};
use smallvec::{SmallVec, smallvec};

/// A longer sum is left as an atom.
const MAX_TERMS: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    /// In the order of their atoms. No factor is zero.
    pub terms: SmallVec<[(Value, i64); 4]>,
    pub constant: i128,
}

pub fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Form {
    pub fn constant(constant: i128) -> Form {
        Form { terms: SmallVec::new(), constant }
    }

    pub fn atom(value: Value) -> Form {
        Form { terms: smallvec![(value, 1)], constant: 0 }
    }

    pub fn factor(&self, atom: Value) -> i64 {
        self.terms.iter().find(|(own, _)| *own == atom).map_or(0, |(_, factor)| *factor)
    }

    /// The greatest number that divides every factor; 0 if there is none.
    pub fn divisor(&self) -> u64 {
        self.terms.iter().fold(0, |all, (_, factor)| gcd(all, factor.unsigned_abs()))
    }

    /// Whether it is a multiple of a positive number, whatever its atoms are.
    pub fn is_multiple_of(&self, number: i128) -> bool {
        i128::from(self.divisor()) % number == 0 && self.constant % number == 0
    }

    /// The smallest sum that is at most zero exactly when this one is.
    pub fn tightened(mut self) -> Form {
        let divisor = self.divisor().max(1) as i64;
        self.terms.iter_mut().for_each(|(_, factor)| *factor /= divisor);
        self.constant = -(-self.constant).div_euclid(divisor.into());
        self
    }

    pub fn shifted(mut self, by: i128) -> Form {
        self.constant += by;
        self
    }

    /// `self + factor * other`, unless it grows too long or too large.
    pub fn plus(&self, factor: i64, other: &Form) -> Option<Form> {
        let constant = other.constant.checked_mul(factor.into())?.checked_add(self.constant)?;
        let mut terms = self.terms.clone();
        for &(atom, own) in &other.terms {
            let added = own.checked_mul(factor)?;
            match terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) => terms[at].1 = terms[at].1.checked_add(added)?,
                Err(at) => terms.insert(at, (atom, added)),
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        let bounded = constant.unsigned_abs() < 1 << 100 && terms.iter().all(|(_, factor)| *factor != i64::MIN);
        (bounded && terms.len() <= MAX_TERMS).then_some(Form { terms, constant })
    }

    pub fn minus(&self, other: &Form) -> Option<Form> {
        self.plus(-1, other)
    }

    pub fn times(&self, factor: i64) -> Option<Form> {
        Form::default().plus(factor, self)
    }

    pub fn range(&self, graph: &Graph) -> Interval {
        let term = |(atom, factor): &(Value, i64)| graph.range(*atom).times(Interval::exactly((*factor).into()));
        self.terms.iter().map(term).fold(Interval::exactly(self.constant), Interval::plus)
    }
}
