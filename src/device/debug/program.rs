//! A kernel as a flat list of steps, so that a thread can stop at a collective and go on later.

use crate::diagnostic::with_stack;
use crate::ir::{Kernel, Label, Op, Prologue, Stmt, Value};
use crate::types::Scalar;

pub enum Step {
    /// With its type, and its first operand's.
    Compute(Value, Op, Scalar, Scalar),
    /// A statement with no lists inside.
    Do(Stmt),
    Jump(usize),
    JumpUnless(Value, usize),
    /// Sets a loop's index to `from`, plus `step` after a round, and jumps to `exit` if that is past `end`.
    Count {
        index: Value,
        from: Value,
        step: Option<Value>,
        end: Value,
        inclusive: bool,
        exit: usize,
    },
}

pub struct Program {
    /// Without its body.
    pub kernel: Kernel,
    pub steps: Vec<Step>,
    /// Gives the parameters, then the count of each axis.
    pub prologue: Prologue,
}

impl Program {
    pub fn new(kernel: &Kernel) -> Program {
        let outputs: Vec<Value> =
            kernel.parameters.iter().copied().chain(kernel.space.axes.iter().map(|axis| axis.count)).collect();
        let mut program =
            Program { prologue: Prologue::new(&kernel.graph, &outputs), kernel: kernel.clone(), steps: vec![] };
        let body = std::mem::take(&mut program.kernel.body);
        program.add(&body, &mut Vec::new());
        program
    }

    /// Adds a step whose target [`Self::land`] gives later.
    fn leap(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn land(&mut self, from: usize) {
        let here = self.steps.len();
        if let Step::Jump(target) | Step::JumpUnless(_, target) | Step::Count { exit: target, .. } =
            &mut self.steps[from]
        {
            *target = here;
        }
    }

    fn add(&mut self, list: &[Stmt], breaks: &mut Vec<(Label, usize)>) {
        list.iter().for_each(|statement| with_stack(|| self.statement(statement, breaks)));
    }

    fn statement(&mut self, statement: &Stmt, breaks: &mut Vec<(Label, usize)>) {
        let (graph, start) = (&self.kernel.graph, self.steps.len());
        match statement {
            Stmt::Let(value) => {
                self.steps.push(Step::Compute(*value, graph.op(*value), graph.ty(*value), graph.operand_type(*value)))
            }
            Stmt::If { test, then, otherwise, .. } => {
                let skip_then = self.leap(Step::JumpUnless(*test, 0));
                self.add(then, breaks);
                let skip_otherwise = self.leap(Step::Jump(0));
                self.land(skip_then);
                self.add(otherwise, breaks);
                self.land(skip_otherwise);
            }
            Stmt::Block(label, body) => {
                self.add(body, breaks);
                breaks.extract_if(.., |(target, _)| target == label).for_each(|(_, from)| self.land(from));
            }
            Stmt::Break(label, _) => breaks.push((*label, self.leap(Step::Jump(0)))),
            Stmt::Loop(body) => {
                self.add(body, breaks);
                self.steps.push(Step::Jump(start));
            }
            Stmt::For(counted) => {
                let count = |from: Value, step: Option<Value>| Step::Count {
                    index: counted.index,
                    from,
                    step,
                    end: counted.end,
                    inclusive: counted.inclusive,
                    exit: 0,
                };
                let first = self.leap(count(counted.start, None));
                self.add(&counted.body, breaks);
                let next = self.leap(count(counted.index, Some(counted.step)));
                self.steps.push(Step::Jump(first + 1));
                self.land(first);
                self.land(next);
            }
            Stmt::Require(..) => {}
            _ => self.steps.push(Step::Do(statement.clone())),
        }
    }
}
