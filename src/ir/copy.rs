//! Copying a kernel through a [`Builder`]. A pass is such a copy, with its own treatment of some values or statements.

use super::{
    Address, Axis, Builder, Effects, For, Interval, Kernel, Label, Op, Report, Space, Stmt, TileOp, Value, Var,
    each_statement,
};
use crate::diagnostic::{Cancellation, Result, bug, with_stack};
use crate::types::Scalar;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering};

/// Maps the values, variables and labels of a kernel to those of its copy. Memories keep their numbers.
#[derive(Clone)]
pub struct CopyMap<'k> {
    pub from: &'k Kernel,
    cancel: &'k AtomicBool,
    values: Vec<Option<Value>>,
    variables: Vec<Option<Var>>,
    /// The type of each variable's copy, and the range of all that it is set to.
    pub variable_types: Vec<(Scalar, Interval)>,
    labels: FxHashMap<Label, Label>,
}

impl<'k> CopyMap<'k> {
    pub fn new(from: &'k Kernel, cancel: &'k AtomicBool) -> CopyMap<'k> {
        let mut ranges: Vec<Option<Interval>> = vec![None; from.variables.len()];
        each_statement(&from.body, &mut |statement| {
            if let Stmt::Set(var, value) = statement {
                let (all, range) = (&mut ranges[var.index()], from.graph.range(*value));
                *all = Some(all.map_or(range, |all| all.hull(range)));
            }
        });
        let variable_types =
            from.variables.iter().zip(ranges).map(|(ty, range)| (*ty, range.unwrap_or(Interval::of(*ty)))).collect();
        let (values, variables) = (vec![None; from.graph.len()], vec![None; from.variables.len()]);
        CopyMap { from, cancel, values, variables, variable_types, labels: FxHashMap::default() }
    }

    pub fn define(&mut self, old: Value, new: Value) {
        self.values[old.index()] = Some(new);
    }

    pub fn defined(&self, old: Value) -> Option<Value> {
        self.values[old.index()]
    }

    pub fn variable(&mut self, builder: &mut Builder, old: Var) -> Var {
        let (ty, range) = self.variable_types[old.index()];
        *self.variables[old.index()].get_or_insert_with(|| builder.variable(ty, range))
    }

    /// Adds what the copy of `body` will change.
    pub fn add_effects(&mut self, builder: &mut Builder, body: &[Stmt], effects: &mut Effects) {
        each_statement(body, &mut |statement| {
            if let Stmt::Set(var, _) = statement {
                effects.variables.push(self.variable(builder, *var));
            }
            effects.add(statement);
        });
    }
}

/// A pass. The provided methods make a plain copy, and a pass overrides those for what it changes.
pub trait Rewrite<'k>: Sized {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>);

    fn builder<'s>(&'s mut self) -> &'s mut Builder
    where
        'k: 's,
    {
        self.parts().0
    }

    /// Copies a pure value, at the statement that computes it.
    fn compute(&mut self, old: Value) -> Value {
        copy_value(self, old)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        copy_statement(self, statement);
    }

    fn address(&mut self, address: &Address) -> Address {
        let index = self.value(address.index);
        self.builder().address(address.memory, index, address.scale, address.offset, address.span)
    }

    /// The copy of a value. Constants and parameters have no statement, and are copied at their first use.
    fn value(&mut self, old: Value) -> Value {
        self.parts().1.defined(old).unwrap_or_else(|| {
            let new = self.unconditionally(|pass| pass.compute(old));
            self.parts().1.define(old, new);
            new
        })
    }

    /// Makes a value that may be reused outside the current list, and so must not depend on the conditions around it.
    fn unconditionally<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let truths = std::mem::take(&mut self.builder().truths);
        let value = with_stack(|| make(self));
        self.builder().truths = truths;
        value
    }

    fn list(&mut self, statements: &'k [Stmt]) {
        for statement in statements {
            let (builder, map) = self.parts();
            builder.is_cancelled |= map.cancel.load(Ordering::Relaxed);
            if builder.is_reachable() {
                with_stack(|| self.statement(statement));
            }
        }
    }

    fn effects(&mut self, body: &[Stmt]) -> Effects {
        let (mut effects, (builder, map)) = (Effects::default(), self.parts());
        map.add_effects(builder, body, &mut effects);
        effects
    }

    /// A loop's bounds and flags, with no body yet.
    fn header(&mut self, counted: &For) -> For {
        let [start, end, step] = counted.bounds().map(|bound| self.value(bound));
        For { start, end, step, body: vec![], ..*counted }
    }

    /// Copies a loop's body under a header that is already copied.
    fn counted(&mut self, counted: &'k For, header: For) {
        let effects = self.effects(&counted.body);
        let index = self.builder().begin_for(header, &effects);
        self.parts().1.define(counted.index, index);
        self.list(&counted.body);
        self.builder().end_for();
    }

    /// Copies the whole kernel.
    fn run(&mut self) -> Result<Kernel> {
        let (space, from) = (self.space(), self.parts().1.from);
        self.list(&from.body);
        self.finish(space)
    }

    fn finish(&mut self, space: Space) -> Result<Kernel> {
        let builder = std::mem::replace(self.builder(), Builder::new(true));
        if builder.is_cancelled {
            return Err(Cancellation::Interrupted.into());
        }
        Ok(builder.finish(space, self.parts().1.from.sites.clone()))
    }

    fn axis(&mut self, old: &Axis) -> Axis {
        let (ty, count, limit) =
            (self.parts().1.from.graph.ty(old.index), self.value(old.count), self.value(old.limit));
        let new = self.builder().axis(ty, count, limit);
        self.parts().1.define(old.index, new.index);
        new
    }

    fn space(&mut self) -> Space {
        let from = self.parts().1.from;
        let axes = from.space.axes.iter().map(|axis| self.axis(axis)).collect();
        let threads = from.space.threads.map(|(thread, count)| {
            let new = self.builder().thread_index(from.graph.ty(thread), count);
            self.parts().1.define(thread, new);
            (new, count)
        });
        Space { axes, threads, point: vec![] }
    }
}

/// A pass that changes nothing by itself.
pub struct Copier<'k>(pub Builder, pub CopyMap<'k>);

impl<'k> Rewrite<'k> for Copier<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.0, &mut self.1)
    }
}

pub fn copy_value<'k>(pass: &mut impl Rewrite<'k>, old: Value) -> Value {
    let graph = &pass.parts().1.from.graph;
    match graph.op(old) {
        Op::Input(number) => pass.builder().input(number as usize, graph.ty(old), graph.range(old)),
        // Unreachable code is skipped, so a value may be missing there.
        Op::Bound if !pass.builder().is_reachable() => pass.builder().result(graph.ty(old)),
        Op::Bound => bug!("a pass uses {old} before it has copied its definition"),
        Op::Held(value) | Op::Slope(value, ..) | Op::Step(_, value, _) => pass.value(value),
        op => {
            let op = op.map(|operand| pass.value(operand));
            pass.builder().value(op, graph.ty(old))
        }
    }
}

pub fn copy_statement<'k>(pass: &mut impl Rewrite<'k>, statement: &'k Stmt) {
    let graph = &pass.parts().1.from.graph;
    let mut copy_report =
        |report: &Report| Report { site: report.site, args: report.args.iter().map(|arg| pass.value(*arg)).collect() };
    let (old, new) = match statement {
        Stmt::Let(old) => (old, pass.compute(*old)),
        Stmt::Get(old, var) => {
            let (builder, map) = pass.parts();
            let var = map.variable(builder, *var);
            (old, builder.get(var))
        }
        Stmt::Load(old, address) => {
            let address = pass.address(address);
            (old, pass.builder().load(address, graph.ty(*old)))
        }
        Stmt::Atomic { result: old, op, address, operand, expected } => {
            let (address, operand, expected) = (pass.address(address), pass.value(*operand), pass.value(*expected));
            (old, pass.builder().atomic(*op, address, operand, expected))
        }
        Stmt::Shuffle { result: old, value, lane, span } => {
            let (value, lane, result) = (pass.value(*value), pass.value(*lane), pass.builder().result(graph.ty(*old)));
            pass.builder().emit(Stmt::Shuffle { result, value, lane, span: *span });
            (old, result)
        }
        Stmt::Ballot { result: old, test, span } => {
            let (test, result) = (pass.value(*test), pass.builder().result(graph.ty(*old)));
            pass.builder().emit(Stmt::Ballot { result, test, span: *span });
            (old, result)
        }
        &Stmt::WarpProduct { result: ref old, element, operands, span } => {
            let (operands, result) = (operands.map(|it| pass.value(it)), pass.builder().result(graph.ty(*old)));
            pass.builder().emit(Stmt::WarpProduct { result, element, operands, span });
            (old, result)
        }
        // The uniformity check has run, so its statements are dropped.
        Stmt::Uniform { result: old, value, .. } => (old, pass.value(*value)),
        Stmt::Require(..) => return,
        Stmt::Tiles(op, _) if matches!(**op, TileOp::Load(_)) => return,
        Stmt::Tiles(op, span) => {
            let op = Box::new(op.map(|value| pass.value(value)));
            return pass.builder().emit(Stmt::Tiles(op, *span));
        }
        Stmt::Set(var, value) => {
            let value = pass.value(*value);
            let (builder, map) = pass.parts();
            let var = map.variable(builder, *var);
            return builder.set(var, value);
        }
        Stmt::Store(address, value) => {
            let (address, value) = (pass.address(address), pass.value(*value));
            return pass.builder().store(address, value);
        }
        Stmt::If { test, then, otherwise, span } => {
            let test = pass.value(*test);
            if let Some(truth) = pass.builder().decide(test) {
                return pass.list(if truth { then } else { otherwise });
            }
            pass.builder().begin_if(test, *span);
            pass.list(then);
            pass.builder().begin_else();
            pass.list(otherwise);
            return pass.builder().end_if();
        }
        Stmt::Block(label, body) => {
            let new = pass.builder().begin_block();
            pass.parts().1.labels.insert(*label, new);
            pass.list(body);
            return pass.builder().end_block();
        }
        Stmt::Break(label, span) => {
            let (builder, map) = pass.parts();
            return builder.break_out(map.labels[label], *span);
        }
        Stmt::Loop(body) => {
            let effects = pass.effects(body);
            pass.builder().begin_loop(&effects);
            pass.list(body);
            return pass.builder().end_loop();
        }
        Stmt::For(counted) => {
            let header = pass.header(counted);
            return pass.counted(counted, header);
        }
        Stmt::Fault(report) => {
            let report = copy_report(report);
            return pass.builder().emit(Stmt::Fault(report));
        }
        Stmt::Print(report) => {
            let report = copy_report(report);
            return pass.builder().emit(Stmt::Print(report));
        }
        Stmt::Fence | Stmt::Barrier(..) => return pass.builder().emit(statement.clone()),
    };
    pass.parts().1.define(*old, new);
}
