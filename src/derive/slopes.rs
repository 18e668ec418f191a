//! The slopes of the operations on floats, for kernels and for the host alike.

use crate::diagnostic::bug;
use crate::types::arithmetic::{Binary, Compare, Unary};

#[derive(Clone, Copy, Debug)]
pub enum Primitive {
    Unary(Unary),
    Binary(Binary),
    Fma,
    Cast,
    /// A product that is zero if either factor is, even if the other is NaN. So what is not chosen adds nothing.
    Scaled,
}

/// What slopes are computed with.
pub trait Algebra {
    type Number: Clone;
    /// A constant of the type of `like`.
    fn constant(&mut self, like: &Self::Number, number: f64) -> Self::Number;
    fn binary(&mut self, op: Binary, a: &Self::Number, b: &Self::Number) -> Self::Number;
    /// 1 if the comparison holds, and else 0.
    fn indicator(&mut self, op: Compare, a: &Self::Number, b: &Self::Number) -> Self::Number;
    fn rounded(&mut self, a: &Self::Number) -> Self::Number;
}

impl Primitive {
    /// Whether its slope is zero wherever it has one.
    pub fn is_step(self) -> bool {
        matches!(self, Primitive::Unary(Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round))
    }
}

/// The slope of `y = op(args)` along the argument of this number, in the type of `y`.
pub fn slope<A: Algebra>(with: &mut A, op: Primitive, args: &[A::Number], y: &A::Number, number: usize) -> A::Number {
    let quotient = |with: &mut A, dividend: f64, divisor: &A::Number| {
        let dividend = with.constant(y, dividend);
        with.binary(Binary::Div, &dividend, divisor)
    };
    match (op, number) {
        (Primitive::Cast | Primitive::Binary(Binary::Add), _)
        | (Primitive::Binary(Binary::Sub | Binary::Rem), 0)
        | (Primitive::Fma, 2) => with.constant(y, 1.0),
        (Primitive::Unary(Unary::Neg) | Primitive::Binary(Binary::Sub), _) => with.constant(y, -1.0),
        (Primitive::Binary(Binary::Mul) | Primitive::Fma | Primitive::Scaled, _) => args[1 - number].clone(),
        (Primitive::Binary(Binary::Div), 0) => quotient(with, 1.0, &args[1]),
        (Primitive::Binary(Binary::Div), _) => {
            let factor = quotient(with, -1.0, &args[1]);
            with.binary(Binary::Mul, y, &factor)
        }
        (Primitive::Binary(Binary::Rem), _) => {
            let multiple = with.binary(Binary::Sub, y, &args[0]);
            let times = with.binary(Binary::Div, &multiple, &args[1]);
            with.rounded(&times)
        }
        // A tie goes to the first.
        (Primitive::Binary(Binary::Min | Binary::Max), _) => {
            with.indicator([Compare::Eq, Compare::Ne][number], y, &args[0])
        }
        (Primitive::Unary(Unary::Sqrt), _) => quotient(with, 0.5, y),
        (Primitive::Unary(Unary::Abs), _) => {
            let zero = with.constant(y, 0.0);
            let [above, below] = [Compare::Gt, Compare::Lt].map(|order| with.indicator(order, &args[0], &zero));
            with.binary(Binary::Sub, &above, &below)
        }
        (Primitive::Unary(_) | Primitive::Binary(_), _) => bug!("the slope of {op:?} is asked for"),
    }
}
