//! Branches and loops, and what is known inside and after them.

use super::{Builder, State};
use crate::diagnostic::Span;
use crate::ir::{For, Form, Interval, Label, Memory, MemoryId, MemoryKind, Op, Stmt, Value, Var};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// Arms that cost more than this between them stay a branch.
const MAX_SELECT_COST: usize = 24;
/// The same, where all threads take the same arm.
const MAX_UNIFORM_SELECT_COST: usize = 6;

/// What a loop's body may change.
#[derive(Default)]
pub struct Effects {
    pub variables: Vec<Var>,
    pub memories: Vec<MemoryId>,
    /// Whether it may see what other threads have written meanwhile.
    pub synchronises: bool,
}

/// Whether no other thread changes it.
pub(super) fn is_private(memory: &Memory) -> bool {
    !memory.writable || matches!(memory.kind, MemoryKind::Local(_))
}

/// A finished list, and what is known at its end.
struct Arm {
    statements: Vec<Stmt>,
    list: u32,
    state: Option<State>,
}

enum Construct {
    If { test: Value, untrue: Value, span: Span, first_value: usize, then: Option<Arm> },
    Block { label: Label, breaks: Vec<State> },
    Loop,
    For(Box<For>),
    Trial,
}

/// An open construct, and what it interrupted.
pub(super) struct Frame {
    construct: Construct,
    outer: Vec<Stmt>,
    outer_list: u32,
    entry: Option<State>,
    known: (usize, usize),
}

impl Builder {
    fn open_list(&mut self) {
        self.current_list = self.lists.len() as u32;
        self.lists.push(Some(self.current_list));
    }

    fn open(&mut self, construct: Construct) {
        let outer = std::mem::take(&mut self.current);
        self.frames.push(Frame {
            construct,
            outer,
            outer_list: self.current_list,
            entry: self.state.clone(),
            known: self.mark(),
        });
        self.open_list();
    }

    /// Ends the current list, and returns to the state before the construct.
    fn close(&mut self) -> Option<(Construct, Arm)> {
        let frame = self.frames.pop()?;
        let statements = std::mem::replace(&mut self.current, frame.outer);
        let arm = Arm { statements, list: self.current_list, state: std::mem::replace(&mut self.state, frame.entry) };
        self.lists[arm.list as usize] = None;
        self.current_list = frame.outer_list;
        self.forget_since(frame.known);
        Some((frame.construct, arm))
    }

    /// Makes a finished list part of the current one.
    fn splice(&mut self, arm: Arm) {
        self.lists[arm.list as usize] = Some(self.current_list);
        self.current.extend(arm.statements);
        self.state = arm.state;
    }

    /// Adds a construct, unless no thread reaches it.
    fn add(&mut self, statement: Stmt) {
        if self.is_reachable() {
            self.current.push(statement);
        }
    }

    /// The number that the next list to be opened will have.
    pub fn next_list(&self) -> u32 {
        self.lists.len() as u32
    }

    fn mark(&self) -> (usize, usize) {
        (self.facts.len(), self.truth_order.len())
    }

    fn forget_since(&mut self, (facts, truths): (usize, usize)) {
        self.facts.truncate(facts);
        for value in self.truth_order.drain(truths..) {
            self.truths.remove(&value);
        }
    }

    /// Forgets all that has been assumed.
    pub fn forget_all(&mut self) {
        self.forget_since((0, 0));
    }

    /// The value of a `bool`, if it is constant or has been assumed.
    pub fn truth(&self, value: Value) -> Option<bool> {
        self.graph.constant(value).map(|bits| bits != 0).or_else(|| self.truths.get(&value).copied())
    }

    /// Notes that `a + gap <= b` for the rest of the current list.
    pub fn assume_order(&mut self, a: Value, gap: i128, b: Value) {
        if let Some(difference) = self.graph.exact_form(a).minus(&self.graph.exact_form(b)) {
            self.add_fact(difference.shifted(gap));
        }
    }

    fn add_fact(&mut self, fact: Form) {
        if let Some(innermost) = self.innermost_atom(&fact).filter(|_| self.optimising) {
            self.facts.push((innermost, fact.tightened()));
        }
    }

    /// Notes the value of a `bool` for the rest of the current list.
    pub fn assume(&mut self, test: Value, truth: bool) {
        let mut pending = vec![(test, truth)];
        while let Some((test, truth)) = pending.pop() {
            if !self.optimising || self.truth(test).is_some() {
                continue;
            }
            self.truths.insert(test, truth);
            self.truth_order.push(test);
            match (self.graph.op(test), truth) {
                (Op::Unary(Unary::Not, inner), _) => pending.push((inner, !truth)),
                (Op::Binary(Binary::And, a, b), true) | (Op::Binary(Binary::Or, a, b), false) => {
                    pending.extend([(a, truth), (b, truth)])
                }
                (Op::Below(a, b), true) => {
                    let zero = self.constant(self.graph.ty(a), 0);
                    self.assume_order(zero, 0, a);
                    self.assume_order(a, 1, b);
                }
                (Op::Compare(op, a, b), _) if self.graph.ty(a).is_int() => {
                    self.assume_comparison(if truth { op } else { op.negated() }, a, b)
                }
                _ => {}
            }
        }
    }

    /// Notes only the order that a comparison of integers gives, if it gives one by itself.
    pub(in crate::ir) fn assume_order_of(&mut self, test: Value, truth: bool) {
        if let Op::Compare(op @ (Compare::Lt | Compare::Le), a, b) = self.graph.op(test)
            && self.graph.ty(a).is_int()
        {
            self.assume_comparison(if truth { op } else { op.negated() }, a, b);
        }
    }

    fn assume_comparison(&mut self, op: Compare, a: Value, b: Value) {
        match op {
            Compare::Lt | Compare::Le => self.assume_order(a, (op == Compare::Lt).into(), b),
            Compare::Gt | Compare::Ge => self.assume_order(b, (op == Compare::Gt).into(), a),
            Compare::Eq => [(a, b), (b, a)].into_iter().for_each(|(low, high)| self.assume_order(low, 0, high)),
            Compare::Ne => {
                for (low, high) in [(a, b), (b, a)] {
                    let ordered = self.compare(Compare::Le, low, high);
                    if self.decide(ordered) == Some(true) {
                        self.assume_order(low, 1, high);
                    }
                }
            }
        }
    }

    /// The value of a `bool`, if what is known here settles it.
    pub fn decide(&mut self, test: Value) -> Option<bool> {
        let proved = |builder: &mut Builder| {
            [false, true].into_iter().find(|truth| builder.optimising && builder.proves(test, *truth))
        };
        self.truth(test).or_else(|| proved(self))
    }

    pub fn begin_if(&mut self, test: Value, span: Span) {
        // Made now, because a statement's values must be older than those of the statements after it.
        let untrue = self.not(test);
        self.open(Construct::If { test, untrue, span, first_value: self.graph.len(), then: None });
        self.assume(test, true);
    }

    pub fn begin_else(&mut self) {
        if let Some((Construct::If { test, untrue, span, first_value, .. }, then)) = self.close() {
            self.open(Construct::If { test, untrue, span, first_value, then: Some(then) });
            self.assume(untrue, true);
        }
    }

    pub fn end_if(&mut self) {
        if let Some(Frame { construct: Construct::If { then: None, .. }, .. }) = self.frames.last() {
            self.begin_else();
        }
        let Some((Construct::If { test, untrue, span, first_value, then: Some(then) }, otherwise)) = self.close()
        else {
            return;
        };
        if !self.is_reachable() {
            return;
        }
        if then.state.is_none() || otherwise.state.is_none() {
            let (leaves, stays, left, rest) =
                if then.state.is_none() { (test, untrue, then, otherwise) } else { (untrue, test, otherwise, then) };
            self.add(Stmt::If { test: leaves, then: left.statements, otherwise: vec![], span });
            self.splice(rest);
            self.assume(leaves, false);
            self.assume(stays, true);
        } else if self.is_worth_selecting(test, first_value, [&then, &otherwise]) {
            self.select_between(test, then, otherwise);
        } else {
            self.add(Stmt::If { test, then: then.statements, otherwise: otherwise.statements, span });
            self.state = self.joined(then.state.into_iter().chain(otherwise.state));
        }
    }

    fn is_worth_selecting(&self, test: Value, first_value: usize, arms: [&Arm; 2]) -> bool {
        let mut statements = arms.iter().flat_map(|arm| &arm.statements);
        let limit = if self.graph.is_invariant(test) { MAX_UNIFORM_SELECT_COST } else { MAX_SELECT_COST };
        if !statements.all(|statement| matches!(statement, Stmt::Get(..) | Stmt::Set(..))) {
            return false;
        }
        let mut pending = Vec::new();
        arms.iter()
            .flat_map(|arm| &arm.statements)
            .for_each(|statement| statement.each_use(|value| pending.push(value)));
        let (mut cost, mut seen) = (pending.len() / 2, rustc_hash::FxHashSet::default());
        while let Some(value) = pending.pop().filter(|_| cost <= limit) {
            if value.at() >= first_value && !self.graph.is_invariant(value) && seen.insert(value) {
                let op = self.graph.op(value);
                cost += match op {
                    Op::Binary(Binary::Div | Binary::Rem, ..) | Op::Unary(Unary::Sqrt, _) => 8,
                    _ => usize::from(op != Op::Bound),
                };
                pending.extend(op.operands());
            }
        }
        cost <= limit
    }

    /// Computes both arms, which only get and set variables, and keeps the results of one.
    fn select_between(&mut self, test: Value, then: Arm, otherwise: Arm) {
        let mut results = std::collections::BTreeMap::<Var, [Option<Value>; 2]>::new();
        for (side, arm) in [then, otherwise].into_iter().enumerate() {
            self.lists[arm.list as usize] = Some(self.current_list);
            for statement in arm.statements {
                match statement {
                    Stmt::Set(var, value) => results.entry(var).or_default()[side] = Some(value),
                    get => self.current.push(get),
                }
            }
        }
        for (var, sides) in results {
            let [a, b] = sides.map(|side| side.unwrap_or_else(|| self.get(var)));
            let chosen = self.select(test, a, b);
            self.set(var, chosen);
        }
    }

    /// What is known wherever a thread came from.
    fn joined(&self, states: impl IntoIterator<Item = State>) -> Option<State> {
        states.into_iter().reduce(|mut all, other| {
            all.variables.truncate(other.variables.len());
            for (own, other) in all.variables.iter_mut().zip(&other.variables) {
                *own = own.filter(|_| own == other);
            }
            all.memory.retain(|(at, value)| {
                other.memory.iter().any(|(own, held)| held == value && own.distance(at) == Some(0))
            });
            all
        })
    }

    pub fn begin_block(&mut self) -> Label {
        let label = Label(self.labels);
        self.labels += 1;
        self.open(Construct::Block { label, breaks: vec![] });
        label
    }

    pub fn break_out(&mut self, target: Label, span: Span) {
        let Some(state) = self.state.take() else { return };
        self.current.push(Stmt::Break(target, span));
        for frame in self.frames.iter_mut().rev() {
            if let Construct::Block { label, breaks } = &mut frame.construct
                && *label == target
            {
                return breaks.push(state);
            } else if let Construct::Trial = frame.construct {
                return;
            }
        }
    }

    pub fn end_block(&mut self) {
        let Some((Construct::Block { label, mut breaks }, mut arm)) = self.close() else { return };
        if matches!(arm.statements.last(), Some(Stmt::Break(target, _)) if *target == label) {
            arm.statements.pop();
            arm.state = breaks.pop();
        }
        if breaks.is_empty() {
            return self.splice(arm);
        }
        self.add(Stmt::Block(label, arm.statements));
        self.state = self.joined(breaks.into_iter().chain(arm.state));
    }

    fn forget(&mut self, effects: &Effects) {
        let Some(state) = &mut self.state else { return };
        for var in &effects.variables {
            state.variables.get_mut(var.0 as usize).into_iter().for_each(|held| *held = None);
        }
        let is_kept = |memory: MemoryId| {
            !effects.memories.contains(&memory)
                && (!effects.synchronises || is_private(&self.memories[memory.0 as usize]))
        };
        state.memory.retain(|(at, _)| is_kept(at.memory));
    }

    pub fn begin_loop(&mut self, effects: &Effects) {
        self.forget(effects);
        self.open(Construct::Loop);
    }

    pub fn end_loop(&mut self) {
        if let Some((_, arm)) = self.close() {
            self.add(Stmt::Loop(arm.statements));
            self.state = None;
        }
    }

    /// Opens a loop with the bounds and flags of `header`, and gives its index.
    pub fn begin_for(&mut self, header: For, effects: &Effects) -> Value {
        let For { start, end, step, inclusive, .. } = header;
        let (ty, low) = (self.graph.ty(start), self.graph.range(start).low);
        let range = Interval::new(low, low.max(self.graph.range(end).high - i128::from(!inclusive)));
        self.forget(effects);
        self.open(Construct::For(Box::new(header)));
        let index = self.bound(ty, range);
        if let Some(Frame { construct: Construct::For(counted), .. }) = self.frames.last_mut() {
            counted.index = index;
        }
        // When the distance is a whole number of steps, the last index is a whole step short of the end.
        let distance = self.graph.exact_form(end).minus(&self.graph.exact_form(start));
        let whole =
            |stride: &i128| *stride > 0 && distance.as_ref().is_some_and(|distance| distance.is_multiple_of(*stride));
        let gap = if inclusive { 0 } else { self.graph.number(step).filter(whole).unwrap_or(1) };
        self.assume_order(start, gap, end);
        self.assume_order(start, 0, index);
        self.assume_order(index, gap, end);
        index
    }

    pub fn end_for(&mut self) {
        if let Some((Construct::For(mut counted), arm)) = self.close() {
            counted.body = arm.statements;
            self.add(Stmt::For(counted));
        }
    }

    /// Opens a list that will be thrown away.
    pub fn begin_trial(&mut self) {
        self.open(Construct::Trial);
    }

    /// Also closes whatever was left open inside.
    pub fn end_trial(&mut self) {
        while self.close().is_some_and(|(construct, _)| !matches!(construct, Construct::Trial)) {}
    }

    /// An index that the space gives: below `count`, which is also `limit`.
    pub fn axis(&mut self, ty: Scalar, count: Value, limit: Value) -> crate::ir::Axis {
        let most = self.graph.range(count).high.min(self.graph.range(limit).high);
        let index = self.bound(ty, Interval::new(0, (most - 1).max(0)));
        let zero = self.int(0);
        for end in [count, limit] {
            self.assume_order(zero, 1, end);
            self.assume_order(index, 1, end);
        }
        crate::ir::Axis { index, count, limit }
    }
}
