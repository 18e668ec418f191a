//! The part of a kernel that the host computes, once for each launch.

use super::{Graph, Kernel, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::binary;
use smallvec::SmallVec;

const FEW_STEPS: usize = 32;

/// Straight-line code that computes some launch invariants from the launch's inputs.
pub struct Prologue {
    /// Each operation with its type and that of its first operand. Operands are the numbers of earlier steps.
    steps: Vec<(Op, Scalar, Scalar)>,
    outputs: Vec<u32>,
}

impl Prologue {
    pub fn new(graph: &Graph, outputs: &[Value]) -> Prologue {
        let (mut steps, mut step_of) = (Vec::new(), vec![0; graph.len()]);
        for value in graph.needed_for(outputs) {
            step_of[value.index()] = steps.len() as u32;
            let op = graph.op(value);
            steps.push((op.map(|operand| Value(step_of[operand.index()])), graph.ty(value), graph.operand_type(value)));
        }
        Prologue { steps, outputs: outputs.iter().map(|value| step_of[value.index()]).collect() }
    }

    /// Its outputs are the counts of a kernel's axes.
    pub fn of_counts(kernel: &Kernel) -> Prologue {
        Prologue::new(&kernel.graph, &Vec::from_iter(kernel.space.axes.iter().map(|axis| axis.count)))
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
                Op::Input(number) => inputs[*number as usize],
                Op::Constant(bits) => *bits,
                Op::Binary(op, a, b) if *ty == Scalar::I64 => {
                    binary(*op, Scalar::I64, results[a.index()], results[b.index()])
                }
                _ => op.evaluate(*ty, *from, |operand| results[operand.index()]),
            };
        }
        self.outputs.iter().for_each(|step| take(results[*step as usize]));
    }
}
