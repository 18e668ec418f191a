//! Checks the prover's verdicts against brute force, on random expressions over ranges that are small enough to list.

use crate::ir::{Available, Builder, Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// Two inputs and two indices, each of which takes this many values.
const WIDTH: usize = 5;
const POINTS: usize = WIDTH.pow(4);

/// A value, and its bits at each point as the unsimplified operations give them.
type Tabled = (Value, Vec<u64>);

struct Problem {
    builder: Builder,
    random: fastrand::Rng,
    ty: Scalar,
    /// The inputs and the indices come first.
    integers: Vec<Tabled>,
    /// The points at which all assumptions hold.
    points: Vec<usize>,
}

impl Problem {
    fn new(seed: u64) -> Problem {
        let (mut builder, mut random) = (Builder::new(true), fastrand::Rng::with_seed(seed));
        let ty = [Scalar::I64, Scalar::I64, Scalar::I32, Scalar::I8, Scalar::U8, Scalar::U64][random.usize(..6)];
        let (least, most) = (ty.int_range().0, ty.int_range().1 - (WIDTH as i128 - 1));
        let leaf = |number: u32| {
            // The ends of the type make sums wrap.
            let low = [0, 0, 0, 1, 2, 5, -2, -2, least, most][random.usize(..10)].max(least);
            let range = Interval::new(low, low + WIDTH as i128 - 1);
            let value = if number < 2 { builder.input(number as usize, ty, range) } else { builder.bound(ty, range) };
            (value, (0..POINTS).map(|point| (low + (point / WIDTH.pow(number) % WIDTH) as i128) as u64).collect())
        };
        Problem { integers: (0..4).map(leaf).collect(), builder, random, ty, points: (0..POINTS).collect() }
    }

    fn constant(&mut self, number: i64) -> Tabled {
        (self.builder.constant(self.ty, number as u64), vec![self.ty.wrap(number as u64); POINTS])
    }

    fn operand(&mut self) -> Tabled {
        let (known, number) = (self.integers.get(self.random.usize(..self.integers.len() + 2)), self.random.i64(-3..9));
        known.cloned().unwrap_or_else(|| self.constant(number))
    }

    /// The operands of `op` are positions in `operands`.
    fn apply(&mut self, op: Op, ty: Scalar, operands: &[Tabled]) -> Tabled {
        let value = self.builder.value(op.map(|operand| operands[operand.index()].0), ty);
        let bits = |point: usize| op.evaluate(ty, self.ty, |operand| operands[operand.index()].1[point]);
        (value, (0..POINTS).map(bits).collect())
    }

    fn condition(&mut self) -> Tabled {
        use Compare::*;
        let (mut operands, [a, b]) = ([self.operand(), self.operand()], [0, 1].map(Value));
        // Most bounds are made tight, so that a proof which is off by one shows.
        let gaps = self.points.iter().map(|point| operands[0].1[*point].wrapping_sub(operands[1].1[*point]) as i64);
        if let Some(gap) = [gaps.clone().min(), gaps.max(), None][self.random.usize(..3)] {
            let terms = [operands[1].clone(), self.constant(gap)];
            operands[1] = self.apply(Op::Binary(Binary::Add, a, b), self.ty, &terms);
        }
        let op = match self.random.usize(..8) {
            0 | 1 if self.ty.is_signed() && operands[1].1.iter().all(|bits| *bits as i64 >= 0) => Op::Below(a, b),
            2 => {
                let (operands, kind) = ([self.condition(), self.condition()], [Binary::And, Binary::Or]);
                let op = Op::Binary(kind[self.random.usize(..2)], a, b);
                return self.apply(op, Scalar::Bool, &operands);
            }
            _ => Op::Compare([Lt, Le, Gt, Ge, Eq, Ne][self.random.usize(..6)], a, b),
        };
        self.apply(op, Scalar::Bool, &operands)
    }

    /// A condition, and its truth at one of the points, so that assuming it leaves some.
    fn possible(&mut self) -> (Tabled, bool) {
        let condition = self.condition();
        let truth = self.random.choice(&self.points).is_some_and(|point| condition.1[*point] != 0);
        (condition, truth)
    }

    fn add_integer(&mut self) {
        use Binary::*;
        let (operands, [a, b, test]) = ([self.operand(), self.operand(), self.condition()], [0, 1, 2].map(Value));
        let op = match [Add, Add, Sub, Mul, Mul, Div, Rem, Min, Max, And, Or, Shr, Shl].get(self.random.usize(..16)) {
            Some(kind) => Op::Binary(*kind, a, b),
            None => {
                [Op::Select(test, a, b), Op::Unary(Unary::Neg, a), Op::Unary(Unary::Abs, a)][self.random.usize(..3)]
            }
        };
        // A check keeps a quotient from being used where its divisor is zero.
        self.points.retain(|point| !matches!(op, Op::Binary(Div | Rem, ..)) || operands[1].1[*point] != 0);
        let result = self.apply(op, self.ty, &operands);
        self.integers.push(result);
    }

    fn evaluate(&self, value: Value, point: usize) -> u64 {
        match self.integers[..4].iter().find(|(leaf, _)| *leaf == value) {
            Some((_, table)) => table[point],
            None => self.builder.graph.evaluate(value, |operand| self.evaluate(operand, point)),
        }
    }
}

#[test]
fn verdicts_and_sufficient_conditions_hold_at_every_point() {
    let (mut proofs, mut conditions) = (0, 0);
    for seed in 0..std::env::var("GK_TEST_PROGRAMS").map_or(2000, |count| count.parse().unwrap()) {
        let mut problem = Problem::new(seed);
        (0..1 + seed % 4).for_each(|_| problem.add_integer());
        for _ in 0..3 {
            let ((test, table), truth) = problem.possible();
            problem.builder.assume(test, truth);
            problem.points.retain(|point| table[*point] == u64::from(truth));
        }
        for available in [Available::Nothing, Available::Launch].repeat(8) {
            let ((test, table), truth) = problem.possible();
            let (condition, graph) = (problem.builder.sufficient(test, truth, available), &problem.builder.graph);
            let mut holding =
                problem.points.iter().filter(|point| problem.evaluate(condition, **point) != 0).peekable();
            let is_earned = holding.peek().is_some() && !graph.is_invariant(test);
            assert!(
                graph.is_invariant(condition) && holding.all(|point| table[*point] == u64::from(truth)),
                "seed {seed}"
            );
            *(if graph.constant(condition).is_some() { &mut proofs } else { &mut conditions }) +=
                usize::from(is_earned);
        }
    }
    assert!(proofs > 300 && conditions > 300, "only {proofs} proofs and {conditions} conditions were found");
}
