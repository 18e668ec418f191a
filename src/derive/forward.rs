//! Forward mode: each active float is computed together with its tangent.

use super::copier::{Cell, Copier};
use super::source::Source;
use super::{Derived, Request};
use crate::diagnostic::{Result, bug, with_stack};
use crate::ir::{Effects, Interval, Kernel, Label, Stmt, Value};
use crate::types::arithmetic::Binary;
use rustc_hash::FxHashMap;

pub struct Forward {
    /// It does all that the original does. It takes the tangents of the inputs that vary as further inputs, in order.
    pub derived: Derived,
    /// The buffers that it writes, and that vary afterwards.
    pub outputs: Vec<usize>,
}

struct Tangents<'s> {
    copier: Copier<'s>,
    tangents: FxHashMap<Value, Value>,
    labels: FxHashMap<Label, Label>,
}

pub fn forward(raw: &Kernel, request: Request) -> Result<Forward> {
    let source = &Source::new(raw, request, false)?;
    let mut pass = Tangents { copier: Copier::new(source), tangents: Default::default(), labels: Default::default() };
    pass.copier.same_space();
    for (value, number) in source.active_inputs() {
        let (ty, position) = (pass.copier.ty(value), request.inputs.iter().take_while(|it| **it != number).count());
        pass.tangents.insert(value, pass.copier.builder.input(request.input_count + position, ty, Interval::of(ty)));
    }
    pass.list(&source.kernel.body);
    Ok(Forward { derived: pass.copier.finish(true)?, outputs: source.outputs() })
}

impl Tangents<'_> {
    fn tangent(&mut self, old: Value) -> Value {
        self.tangents.get(&old).copied().unwrap_or_else(|| self.copier.builder.constant(self.copier.ty(old), 0))
    }

    fn list(&mut self, list: &[Stmt]) {
        let mark = self.copier.mark();
        for statement in list {
            if self.copier.is_running() {
                with_stack(|| self.primal(statement));
                self.tangent_of(statement);
            }
        }
        self.copier.forget_since(mark);
    }

    fn primal(&mut self, statement: &Stmt) {
        let copier = &mut self.copier;
        match statement {
            Stmt::Atomic { result, op, address, operand, expected } => {
                let (address, [operand, expected]) =
                    (copier.address(address), [operand, expected].map(|it| copier.value(*it)));
                let old = copier.builder.atomic(*op, address, operand, expected);
                copier.define(*result, old);
            }
            Stmt::If { test, then, otherwise, span } => {
                let test = copier.value(*test);
                copier.builder.begin_if(test, *span);
                self.list(then);
                self.copier.builder.begin_else();
                self.list(otherwise);
                self.copier.builder.end_if();
            }
            Stmt::Block(label, body) => {
                self.labels.insert(*label, copier.builder.begin_block());
                self.list(body);
                self.copier.builder.end_block();
            }
            Stmt::Break(label, span) => copier.builder.break_out(self.labels[label], *span),
            Stmt::Loop(body) => {
                copier.builder.begin_loop(&Effects::default());
                self.list(body);
                self.copier.builder.end_loop();
            }
            Stmt::For(counted) => {
                copier.begin_for(counted);
                self.list(&counted.body);
                self.copier.builder.end_for();
            }
            _ => copier.simple(statement),
        }
    }

    fn tangent_of(&mut self, statement: &Stmt) {
        let source = self.copier.source;
        if statement.is_compound() || !source.is_active(statement) {
            return;
        }
        let (old, tangent) = match *statement {
            Stmt::Let(old) => {
                let (ty, mut sum) = (self.copier.ty(old), None);
                for term in self.copier.terms(old) {
                    let tangent = self.tangent(term.operand);
                    let share = self.copier.scaled(tangent, &term, ty);
                    sum = Some(sum.map_or(share, |sum| self.copier.builder.binary(Binary::Add, sum, share)));
                }
                (old, sum)
            }
            Stmt::Get(old, var) => (old, Some(self.copier.get(Cell::Shadow(var), self.copier.ty(old)))),
            Stmt::Load(old, address) => {
                let address = self.copier.shadow(&address);
                (old, Some(self.copier.builder.load(address, self.copier.ty(old))))
            }
            Stmt::Set(var, old) => {
                let tangent = self.tangent(old);
                return self.copier.set(Cell::Shadow(var), tangent);
            }
            Stmt::Store(address, old) => {
                let (address, tangent) = (self.copier.shadow(&address), self.tangent(old));
                return self.copier.builder.store(address, tangent);
            }
            Stmt::Atomic { op, address, operand, .. } => {
                let (address, tangent) = (self.copier.shadow(&address), self.tangent(operand));
                self.copier.builder.atomic(op, address, tangent, tangent);
                return;
            }
            _ => bug!("a statement with no floats is active"),
        };
        self.tangents.extend(tangent.map(|tangent| (old, tangent)));
    }
}
