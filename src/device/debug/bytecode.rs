//! A kernel as a flat list of steps, so that a thread can stop at a collective and go on later.

use crate::device::Budget;
use crate::diagnostic::with_stack;
use crate::ir::{For, Kernel, Label, Op, Prologue, Stmt, TileOp, Value};
use crate::types::Scalar;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub enum Step {
    /// With its type, and its first operand's.
    Compute(Value, Op, Scalar, Scalar),
    /// A statement with no lists inside.
    Do(Stmt),
    Jump(usize),
    JumpUnless(Value, usize),
    /// Starts a loop or, if the flag is set, steps it. Past the end it jumps to the target. The loop has no body.
    Count(Box<For>, bool, usize),
}

pub struct Bytecode {
    /// Without its body.
    pub kernel: Kernel,
    pub steps: Vec<Step>,
    /// Gives the kernel's host values.
    pub prologue: Prologue,
    pub budget: Arc<Budget>,
}

/// The jumps that wait for the end of each `Block`.
type Breaks = FxHashMap<Label, Vec<usize>>;

impl Bytecode {
    pub fn new(kernel: &Kernel, budget: Arc<Budget>) -> Bytecode {
        let prologue = Prologue::new(&kernel.graph, &kernel.host_values());
        let mut code = Bytecode { prologue, kernel: kernel.clone(), steps: vec![], budget };
        let body = std::mem::take(&mut code.kernel.body);
        code.add(&body, &mut Breaks::default());
        code
    }

    /// Adds a step whose target [`Self::patch_jump`] gives later.
    fn push_jump(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn patch_jump(&mut self, from: usize) {
        let here = self.steps.len();
        if let Step::Jump(target) | Step::JumpUnless(_, target) | Step::Count(.., target) = &mut self.steps[from] {
            *target = here;
        }
    }

    fn add(&mut self, list: &[Stmt], breaks: &mut Breaks) {
        list.iter().for_each(|statement| with_stack(|| self.statement(statement, breaks)));
    }

    fn statement(&mut self, statement: &Stmt, breaks: &mut Breaks) {
        let (graph, start) = (&self.kernel.graph, self.steps.len());
        match statement {
            Stmt::Let(value) => {
                self.steps.push(Step::Compute(*value, graph.op(*value), graph.ty(*value), graph.operand_type(*value)))
            }
            Stmt::If { test, then, otherwise, .. } => {
                let skip_then = self.push_jump(Step::JumpUnless(*test, 0));
                self.add(then, breaks);
                let skip_otherwise = self.push_jump(Step::Jump(0));
                self.patch_jump(skip_then);
                self.add(otherwise, breaks);
                self.patch_jump(skip_otherwise);
            }
            Stmt::Block(label, body) => {
                self.add(body, breaks);
                breaks.remove(label).into_iter().flatten().for_each(|from| self.patch_jump(from));
            }
            Stmt::Break(label, _) => breaks.entry(*label).or_default().push(self.push_jump(Step::Jump(0))),
            Stmt::Loop(body) => {
                self.add(body, breaks);
                self.steps.push(Step::Jump(start));
            }
            Stmt::For(counted) => {
                let header = Box::new(For { body: vec![], ..**counted });
                let first = self.push_jump(Step::Count(header.clone(), false, 0));
                self.add(&counted.body, breaks);
                let next = self.push_jump(Step::Count(header, true, 0));
                self.steps.push(Step::Jump(first + 1));
                self.patch_jump(first);
                self.patch_jump(next);
            }
            Stmt::Require(..) => {}
            Stmt::Tiles(op, _) if matches!(**op, TileOp::Load(_)) => {}
            // `Run::statement` matches the rest exhaustively.
            _ => self.steps.push(Step::Do(statement.clone())),
        }
    }
}
