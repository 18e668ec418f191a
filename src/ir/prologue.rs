//! The part of a kernel that the host computes, once for each launch.

use super::{Graph, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::binary;
use smallvec::SmallVec;

const FEW_STEPS: usize = 32;

/// A straight run of operations from a launch's inputs to some values that are the same throughout it.
pub struct Prologue {
    /// Each with its type and its first operand's. Operands number earlier steps.
    steps: Vec<(Op, Scalar, Scalar)>,
    outputs: Vec<u32>,
}

impl Prologue {
    pub fn new(graph: &Graph, outputs: &[Value]) -> Prologue {
        let (mut steps, mut step_of) = (Vec::new(), vec![0; graph.len()]);
        for value in graph.needed_for(outputs) {
            step_of[value.at()] = steps.len() as u32;
            let op = graph.op(value);
            steps.push((op.map(|operand| Value(step_of[operand.at()])), graph.ty(value), graph.operand_type(value)));
        }
        Prologue { steps, outputs: outputs.iter().map(|value| step_of[value.at()]).collect() }
    }

    /// Gives each output to `take` in turn, in canonical form.
    #[inline]
    pub fn run(&self, inputs: &[u64], mut take: impl FnMut(u64)) {
        let (mut few, mut many) = ([0; FEW_STEPS], SmallVec::<[u64; 256]>::new());
        let results = few.get_mut(..self.steps.len()).unwrap_or_else(|| {
            many.resize(self.steps.len(), 0);
            &mut many
        });
        for (step, (op, ty, from)) in self.steps.iter().enumerate() {
            results[step] = match op {
                Op::Input(at) => inputs[*at as usize],
                Op::Constant(bits) => *bits,
                Op::Binary(op, a, b) if *ty == Scalar::I64 => {
                    binary(*op, Scalar::I64, results[a.at()], results[b.at()])
                }
                _ => op.evaluate(*ty, *from, |operand| results[operand.at()]),
            };
        }
        self.outputs.iter().for_each(|step| take(results[*step as usize]));
    }
}
