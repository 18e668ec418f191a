//! Finds the varying values whose lanes can be *packed*: 8 or 16 bits wide, and not 32.
//!
//! ```text
//! v1: u8 = load m0[i]      8 bits
//! v2: i32 = cast v1        8 bits, since its range is still 0..=255
//! v3: i32 = sub v2, v0     16 bits, if v0 is a byte too
//! v4: f32 = cast v3        not packed
//! ```
//!
//! Packing starts at narrow loads and variables, and lasts for as long as ranges show that no bits are lost.

use super::access::AccessPattern::{self, Contiguous, MostlyContiguous, Strided};
use super::access::INTERLEAVED;
use super::divergence::Divergence;
use super::shape::Shape;
use crate::ir::{Interval, Kernel, Op, Stmt, Value, Var, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};

/// The bytes of a lane that is not packed.
const WIDE: usize = 4;

/// Each entry is the type of a lane. That of a comparison is the type as which it compares.
#[derive(Default)]
pub struct Packing {
    values: Vec<Option<Scalar>>,
    variables: Vec<Option<Scalar>>,
}

impl Packing {
    pub fn value(&self, value: Value) -> Option<Scalar> {
        self.values.get(value.index()).copied().flatten()
    }

    pub fn variable(&self, variable: Var) -> Option<Scalar> {
        self.variables.get(variable.index()).copied().flatten()
    }

    pub fn new(kernel: &Kernel, divergence: &Divergence) -> Packing {
        if divergence.lanes < 8 {
            return Packing::default();
        }
        let packing = Packing { values: vec![None; kernel.graph.len()], variables: Vec::new() };
        let (mut finder, mut statements) = (Finder { kernel, divergence, packing }, Vec::new());
        each_statement(&kernel.body, &mut |statement| statements.push(statement));
        // A block's variables pass through the scratch, where lanes are wide.
        let variable = |(number, ty): (usize, &Scalar)| {
            let is_varying = divergence.variable(Var(number as u32)) == Shape::Varying;
            let packs = kernel.space.threads.is_none() && ty.is_int() && is_varying;
            packs.then(|| finder.holder(Interval::of(*ty), 1)).flatten()
        };
        finder.packing.variables = kernel.variables.iter().enumerate().map(variable).collect();
        statements.iter().for_each(|statement| finder.pack(statement));
        finder.widen_where_free(&statements);
        finder.packing
    }
}

struct Finder<'a> {
    kernel: &'a Kernel,
    divergence: &'a Divergence,
    packing: Packing,
}

impl Finder<'_> {
    /// The narrowest lane of at least `bytes` that holds a range, and of which a group fills a vector.
    fn holder(&self, range: Interval, bytes: usize) -> Option<Scalar> {
        let suits = |lane: &Scalar| lane.size() >= bytes && lane.size() * self.divergence.lanes >= 16;
        [Scalar::U8, Scalar::I8, Scalar::U16, Scalar::I16].into_iter().filter(suits).find(|lane| range.fits(*lane))
    }

    /// The range of what a lane holds: a number, or else the bits in memory.
    fn range(&self, value: Value) -> Interval {
        match self.kernel.graph.ty(value) {
            Scalar::Bool => Interval::of(Scalar::U8),
            ty if ty.is_float() => Interval::of(ty.unsigned()),
            _ => self.kernel.graph.range(value),
        }
    }

    fn is_varying(&self, value: Value) -> bool {
        self.divergence.shape(value) == Shape::Varying
    }

    fn is_dense(&self, statement: &Stmt) -> bool {
        let pattern = AccessPattern::of_statement(self.kernel, self.divergence, statement);
        matches!(pattern, Some((Contiguous | MostlyContiguous | Strided(1..=INTERLEAVED), _)))
    }

    fn pack(&mut self, statement: &Stmt) {
        let Some(result) = statement.result().filter(|result| self.is_varying(*result)) else { return };
        self.packing.values[result.index()] = match statement {
            Stmt::Let(_) => self.of_operation(result),
            Stmt::Get(_, variable) => self.packing.variable(*variable),
            Stmt::Load(..) if self.is_dense(statement) => self.holder(self.range(result), 1),
            _ => None,
        };
    }

    /// The widest lane of the varying ones among some values, if there are any and all are packed.
    fn widest(&self, values: impl Iterator<Item = Value>) -> Option<usize> {
        let varying = values.filter(|value| self.is_varying(*value));
        varying.map(|value| self.packing.value(value).map_or(WIDE, Scalar::size)).max().filter(|bytes| *bytes < WIDE)
    }

    fn of_operation(&self, value: Value) -> Option<Scalar> {
        let graph = &self.kernel.graph;
        let (op, ty, from) = (graph.op(value), graph.ty(value), graph.operand_type(value));
        let bytes = match op {
            Op::Select(_, a, b) if self.is_varying(a) || self.is_varying(b) => self.widest([a, b].into_iter())?,
            _ => self.widest(op.operands())?,
        };
        // The low bits of these results follow from the low bits of their operands.
        let modular = |bytes: usize| self.holder(self.range(value), bytes.min(ty.size()));
        let exact =
            |values: &[Value]| self.holder(values.iter().map(|it| self.range(*it)).reduce(Interval::hull)?, bytes);
        let shifts_within =
            |lane: &Scalar, count: Value| graph.constant(count).is_some_and(|it| it < lane.bits().into());
        match op {
            Op::Select(..) if ty.is_half() => modular(bytes),
            _ if ty.is_float() || from.is_float() => None,
            Op::Unary(Unary::Not, _) | Op::Binary(Binary::And | Binary::Or | Binary::Xor, ..) if ty == Scalar::Bool => {
                self.holder(self.range(value), bytes)
            }
            Op::Compare(_, a, b) => exact(&[a, b]),
            _ if ty == Scalar::Bool => None,
            Op::Unary(Unary::Neg | Unary::Not, _) | Op::Select(..) | Op::Cast(_) => modular(bytes),
            Op::Binary(Binary::Add | Binary::Sub | Binary::And | Binary::Or | Binary::Xor, ..) => modular(bytes),
            // No processor multiplies bytes.
            Op::Binary(Binary::Mul, ..) => self.holder(self.range(value), 2),
            Op::Binary(Binary::Shl, _, count) => modular(bytes).filter(|lane| shifts_within(lane, count)),
            Op::Binary(Binary::Shr, a, count) => exact(&[a, value]).filter(|lane| shifts_within(lane, count)),
            Op::Binary(Binary::Min | Binary::Max, a, b) => exact(&[a, b, value]),
            Op::Unary(Unary::Abs, a) => exact(&[a, value]),
            _ => None,
        }
    }

    /// A load widens at no cost, so it gives lanes as wide as its narrowest user wants. A cast passes that wish on.
    fn widen_where_free(&mut self, statements: &[&Stmt]) {
        let graph = &self.kernel.graph;
        let mut wanted = vec![WIDE; graph.len()];
        for statement in statements.iter().rev() {
            if let Stmt::Load(value, _) | Stmt::Let(value) = **statement
                && matches!(graph.op(value), Op::Bound | Op::Cast(_))
                && self.packing.value(value).is_some()
            {
                self.packing.values[value.index()] = self.holder(self.range(value), wanted[value.index()]);
            }
            let mut want = |value: Value, bytes: usize| wanted[value.index()] = wanted[value.index()].min(bytes);
            match **statement {
                Stmt::Let(value) => {
                    let converts = matches!(graph.op(value), Op::Cast(a) if graph.ty(a) == Scalar::F16);
                    let bytes = self.packing.value(value).map_or(if converts { 2 } else { WIDE }, Scalar::size);
                    graph.op(value).operands().for_each(|operand| want(operand, bytes));
                }
                Stmt::Store(_, value) => want(value, graph.ty(value).size()),
                Stmt::Set(variable, value) => want(value, self.packing.variable(variable).map_or(WIDE, Scalar::size)),
                Stmt::If { test, .. } => want(test, 1),
                _ => {}
            }
        }
    }
}
