//! Copying a kernel through a [`Builder`], which is how every pass works.

use super::{
    Address, Axis, Builder, Effects, For, Interval, Kernel, Label, Op, Report, Space, Stmt, Value, Var, each_statement,
};
use crate::diagnostic::with_stack;
use crate::types::Scalar;
use rustc_hash::FxHashMap;

/// What the names of one kernel have become in another. Memories keep theirs.
#[derive(Clone)]
pub struct Renaming<'k> {
    pub from: &'k Kernel,
    values: Vec<Option<Value>>,
    variables: Vec<Option<Var>>,
    /// The type of each variable's copy, and the range of all that it is set to.
    pub variable_types: Vec<(Scalar, Interval)>,
    labels: FxHashMap<Label, Label>,
}

impl<'k> Renaming<'k> {
    pub fn new(from: &'k Kernel) -> Renaming<'k> {
        let mut ranges: Vec<Option<Interval>> = vec![None; from.variables.len()];
        each_statement(&from.body, &mut |statement| {
            if let Stmt::Set(var, value) = statement {
                let (all, own) = (&mut ranges[var.0 as usize], from.graph.range(*value));
                *all = Some(all.map_or(own, |all| all.hull(own)));
            }
        });
        let variable_types =
            from.variables.iter().zip(ranges).map(|(ty, range)| (*ty, range.unwrap_or(Interval::of(*ty)))).collect();
        let (values, variables) = (vec![None; from.graph.len()], vec![None; from.variables.len()]);
        Renaming { from, values, variables, variable_types, labels: FxHashMap::default() }
    }

    pub fn define(&mut self, old: Value, new: Value) {
        self.values[old.at()] = Some(new);
    }

    pub fn defined(&self, old: Value) -> Option<Value> {
        self.values[old.at()]
    }

    pub fn variable(&mut self, builder: &mut Builder, old: Var) -> Var {
        let (ty, range) = self.variable_types[old.0 as usize];
        *self.variables[old.0 as usize].get_or_insert_with(|| builder.variable(ty, range))
    }

    /// Adds what the copy of `body` will change.
    pub fn add_effects(&mut self, builder: &mut Builder, body: &[Stmt], effects: &mut Effects) {
        each_statement(body, &mut |statement| match statement {
            Stmt::Set(var, _) => effects.variables.push(self.variable(builder, *var)),
            Stmt::Store(at, _) | Stmt::Atomic { at, .. } => {
                effects.memories.push(at.memory);
                effects.synchronises |= matches!(statement, Stmt::Atomic { .. });
            }
            _ => effects.synchronises |= matches!(statement, Stmt::Fence | Stmt::Barrier(..)),
        });
    }
}

/// A pass: a copy that treats some values or statements in its own way.
pub trait Rewrite<'k>: Sized {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>);

    fn builder<'s>(&'s mut self) -> &'s mut Builder
    where
        'k: 's,
    {
        self.parts().0
    }

    /// The copy of a pure value, made where it is computed.
    fn compute(&mut self, old: Value) -> Value {
        copy_value(self, old)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        copy_statement(self, statement);
    }

    fn address(&mut self, at: &Address) -> Address {
        let index = self.value(at.index);
        self.builder().address(at.memory, index, at.scale, at.offset, at.span)
    }

    /// What a value has become. Those that no statement defines are copied when first asked for.
    fn value(&mut self, old: Value) -> Value {
        self.parts().1.defined(old).unwrap_or_else(|| {
            let new = self.for_anywhere(|own| own.compute(old));
            self.parts().1.define(old, new);
            new
        })
    }

    /// Makes a value that is kept for use outside the current list, and so must not rest on what holds only here.
    fn for_anywhere(&mut self, make: impl FnOnce(&mut Self) -> Value) -> Value {
        let truths = std::mem::take(&mut self.builder().truths);
        let value = with_stack(|| make(self));
        self.builder().truths = truths;
        value
    }

    fn list(&mut self, statements: &'k [Stmt]) {
        for statement in statements {
            if self.builder().is_reachable() {
                with_stack(|| self.statement(statement));
            }
        }
    }

    fn effects(&mut self, body: &[Stmt]) -> Effects {
        let (mut effects, (builder, renaming)) = (Effects::default(), self.parts());
        renaming.add_effects(builder, body, &mut effects);
        effects
    }

    /// A loop's bounds and flags, with no body yet.
    fn header(&mut self, counted: &For) -> For {
        let [start, end, step] = [counted.start, counted.end, counted.step].map(|bound| self.value(bound));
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
    fn run(&mut self) -> Kernel {
        let (space, from) = (self.space(), self.parts().1.from);
        self.list(&from.body);
        std::mem::replace(self.builder(), Builder::new(true)).finish(space, from.sites.clone())
    }

    fn axis(&mut self, old: &Axis) -> Axis {
        let (ty, count, limit) =
            (self.parts().1.from.graph.ty(old.index), self.value(old.count), self.value(old.limit));
        let new = self.builder().axis(ty, count, limit);
        self.parts().1.define(old.index, new.index);
        new
    }

    /// Copies the memories and the space.
    fn space(&mut self) -> Space {
        let from = self.parts().1.from;
        self.builder().memories.clone_from(&from.memories);
        let mut space = Space::default();
        space.axes.extend(from.space.axes.iter().map(|axis| self.axis(axis)));
        space.threads = from.space.threads.map(|(thread, count)| {
            let new = self.builder().bound(from.graph.ty(thread), Interval::new(0, count as i128 - 1));
            self.parts().1.define(thread, new);
            (new, count)
        });
        space
    }
}

pub fn copy_value<'k>(pass: &mut impl Rewrite<'k>, old: Value) -> Value {
    let graph = &pass.parts().1.from.graph;
    match graph.op(old) {
        Op::Input(number) => pass.builder().input(number as usize, graph.ty(old), graph.range(old)),
        op => {
            let op = op.map(|operand| pass.value(operand));
            pass.builder().value(op, graph.ty(old))
        }
    }
}

pub fn copy_statement<'k>(pass: &mut impl Rewrite<'k>, statement: &'k Stmt) {
    let graph = &pass.parts().1.from.graph;
    let ty = statement.result().map_or(Scalar::Bool, |result| graph.ty(result));
    let result = match statement {
        Stmt::Let(old) => pass.compute(*old),
        Stmt::Get(_, var) => {
            let (builder, renaming) = pass.parts();
            let var = renaming.variable(builder, *var);
            builder.get(var)
        }
        Stmt::Load(_, at) => {
            let at = pass.address(at);
            pass.builder().load(at, ty)
        }
        Stmt::Atomic { op, at, operand, expected, .. } => {
            let (at, operand, expected) = (pass.address(at), pass.value(*operand), pass.value(*expected));
            let result = pass.builder().result(ty);
            pass.builder().emit(Stmt::Atomic { result, op: *op, at, operand, expected });
            result
        }
        Stmt::Shuffle { value, lane, span, .. } => {
            let (value, lane, result) = (pass.value(*value), pass.value(*lane), pass.builder().result(ty));
            pass.builder().emit(Stmt::Shuffle { result, value, lane, span: *span });
            result
        }
        Stmt::Ballot { test, span, .. } => {
            let (test, result) = (pass.value(*test), pass.builder().result(ty));
            pass.builder().emit(Stmt::Ballot { result, test, span: *span });
            result
        }
        Stmt::Uniform { value, .. } => pass.value(*value),
        _ => return copy_effect(pass, statement),
    };
    statement.result().into_iter().for_each(|old| pass.parts().1.define(old, result));
}

/// Copies a statement that leaves no value behind.
fn copy_effect<'k>(pass: &mut impl Rewrite<'k>, statement: &'k Stmt) {
    match statement {
        Stmt::Set(var, value) => {
            let value = pass.value(*value);
            let (builder, renaming) = pass.parts();
            let var = renaming.variable(builder, *var);
            builder.set(var, value);
        }
        Stmt::Store(at, value) => {
            let (at, value) = (pass.address(at), pass.value(*value));
            pass.builder().store(at, value);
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
            pass.builder().end_if();
        }
        Stmt::Block(label, body) => {
            let new = pass.builder().begin_block();
            pass.parts().1.labels.insert(*label, new);
            pass.list(body);
            pass.builder().end_block();
        }
        Stmt::Break(label, span) => {
            let (builder, renaming) = pass.parts();
            renaming.labels.get(label).into_iter().for_each(|new| builder.break_out(*new, *span));
        }
        Stmt::Loop(body) => {
            let effects = pass.effects(body);
            pass.builder().begin_loop(&effects);
            pass.list(body);
            pass.builder().end_loop();
        }
        Stmt::For(counted) => {
            let header = pass.header(counted);
            pass.counted(counted, header);
        }
        Stmt::Fault(report) | Stmt::Print(report) => {
            let report = Report { site: report.site, args: report.args.iter().map(|arg| pass.value(*arg)).collect() };
            pass.builder().emit(if matches!(statement, Stmt::Fault(_)) {
                Stmt::Fault(report)
            } else {
                Stmt::Print(report)
            });
        }
        Stmt::Fence | Stmt::Barrier(..) => pass.builder().emit(statement.clone()),
        _ => {}
    }
}
