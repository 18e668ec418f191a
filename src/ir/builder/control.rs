//! Branches and loops, and what is known after them. A small branch is if-converted:
//!
//! ```text
//! if c { set x0 = a } else { set x0 = b }    →    set x0 = select c, a, b
//! ```

use super::{Builder, State};
use crate::diagnostic::{OrBug, Span, bug};
use crate::ir::{Axis, For, Interval, Label, MemoryId, Op, Stmt, Value, Var};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::FxHashSet;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};

/// A branch whose arms cost more than this between them is not if-converted.
const MAX_SELECT_COST: usize = 24;
/// The limit for a branch on a launch invariant, which is cheap because all threads take the same arm.
const MAX_UNIFORM_SELECT_COST: usize = 6;

/// What a loop's body may change.
#[derive(Default)]
pub struct Effects {
    pub variables: Vec<Var>,
    pub memories: FxHashSet<MemoryId>,
    /// Whether it may see what other threads have written meanwhile.
    pub synchronises: bool,
}

impl Effects {
    /// Adds a statement's effects on memory.
    pub fn add(&mut self, statement: &Stmt) {
        let (written, synchronises) = statement.memory_effects();
        self.memories.extend(written);
        self.synchronises |= synchronises;
    }
}

/// A finished list, and what is known at its end.
struct Arm {
    statements: VecDeque<Stmt>,
    list: u32,
    state: Option<State>,
}

/// The paths that meet at the end of a construct.
struct Join {
    /// What is known on all of them.
    common: State,
    /// The next path is compared with this one, from which it differs little, and not with `common`.
    latest: State,
    paths: usize,
}

fn add_path(join: &mut Option<Join>, state: Option<State>) {
    let Some(state) = state else { return };
    let Some(Join { common, latest, paths }) = join else {
        return *join = Some(Join { common: state.clone(), latest: state, paths: 1 });
    };
    latest.variables.differences(&state.variables).into_iter().for_each(|var| common.variables.set(var, None));
    // Both lists are in the order of their accesses, so each search starts where the last one ended.
    let mut next = 0;
    common.retain_memory(|address, value| {
        let is_same = |position: &usize| {
            state.memory[*position].1 == value && state.memory[*position].0.distance(address) == Some(0)
        };
        (next..state.memory.len()).chain(0..next).find(is_same).map(|found| next = found).is_some()
    });
    (*latest, *paths) = (state, *paths + 1);
}

enum Construct {
    If { test: Value, untrue: Value, span: Span, first_value: usize, then: Option<Arm> },
    Block { label: Label, breaks: Option<Join> },
    Loop,
    For(Box<For>),
    Trial,
}

/// A construct that is being built, and the list that it will go into.
pub(super) struct OpenConstruct {
    construct: Construct,
    outer: Arm,
    assumptions: (usize, usize),
}

impl Builder {
    fn open(&mut self, construct: Construct) {
        let outer =
            Arm { statements: std::mem::take(&mut self.current), list: self.current_list, state: self.state.clone() };
        self.open.push(OpenConstruct { construct, outer, assumptions: self.mark() });
        self.current_list = self.next_list();
        self.lists.push(Cell::new(Some(self.current_list)));
    }

    /// Ends the current list, and returns to the state before the construct.
    fn close(&mut self) -> (Construct, Arm) {
        let OpenConstruct { construct, outer, assumptions } = self.open.pop().or_bug("no construct is open");
        let statements = std::mem::replace(&mut self.current, outer.statements);
        let arm = Arm { statements, list: self.current_list, state: std::mem::replace(&mut self.state, outer.state) };
        self.lists[arm.list as usize].set(None);
        self.current_list = outer.list;
        self.forget_since(assumptions);
        (construct, arm)
    }

    /// Makes a finished list part of the current one.
    fn splice(&mut self, mut arm: Arm) {
        self.lists[arm.list as usize].set(Some(self.current_list));
        // The shorter list is the one to move, or a chain of `else if`s would be moved once for each link.
        if arm.statements.len() > self.current.len() {
            std::mem::swap(&mut self.current, &mut arm.statements);
            arm.statements.into_iter().rev().for_each(|earlier| self.current.push_front(earlier));
        } else {
            self.current.extend(arm.statements);
        }
        self.state = arm.state;
    }

    /// Adds a construct, unless no thread reaches it.
    fn add(&mut self, statement: Stmt) {
        if self.is_reachable() {
            self.current.push_back(statement);
        }
    }

    /// The number that the next list to be opened will have.
    pub fn next_list(&self) -> u32 {
        self.lists.len() as u32
    }

    pub fn begin_if(&mut self, test: Value, span: Span) {
        // The negation is made now, because a statement's values must be older than those of the statements after it.
        let untrue = self.not(test);
        self.open(Construct::If { test, untrue, span, first_value: self.graph.len(), then: None });
        self.assume(test, true);
    }

    pub fn begin_else(&mut self) {
        let (Construct::If { test, untrue, span, first_value, then: None }, then) = self.close() else {
            bug!("an `else` has no `if`")
        };
        self.open(Construct::If { test, untrue, span, first_value, then: Some(then) });
        self.assume(untrue, true);
    }

    pub fn end_if(&mut self) {
        if let Some(OpenConstruct { construct: Construct::If { then: None, .. }, .. }) = self.open.last() {
            self.begin_else();
        }
        let (Construct::If { test, untrue, span, first_value, then: Some(then) }, otherwise) = self.close() else {
            bug!("no `if` is open")
        };
        if !self.is_reachable() {
            return;
        }
        if then.state.is_none() || otherwise.state.is_none() {
            let (leaves, stays, left, rest) =
                if then.state.is_none() { (test, untrue, then, otherwise) } else { (untrue, test, otherwise, then) };
            self.add(Stmt::If { test: leaves, then: left.statements.into(), otherwise: vec![], span });
            self.splice(rest);
            self.assume(leaves, false);
            self.assume(stays, true);
        } else if self.is_worth_converting(test, first_value, [&then, &otherwise]) {
            self.if_convert(test, then, otherwise);
        } else {
            self.add(Stmt::If { test, then: then.statements.into(), otherwise: otherwise.statements.into(), span });
            let mut join = None;
            [then.state, otherwise.state].into_iter().for_each(|state| add_path(&mut join, state));
            self.state = join.map(|join| join.common);
        }
    }

    fn is_worth_converting(&self, test: Value, first_value: usize, arms: [&Arm; 2]) -> bool {
        let statements = || arms.iter().flat_map(|arm| &arm.statements);
        let limit = if self.graph.is_invariant(test) { MAX_UNIFORM_SELECT_COST } else { MAX_SELECT_COST };
        if !statements().all(|statement| matches!(statement, Stmt::Get(..) | Stmt::Set(..))) {
            return false;
        }
        let mut pending = Vec::new();
        statements().for_each(|statement| statement.each_use(|value| pending.push(value)));
        let (mut cost, mut seen) = (pending.len() / 2, FxHashSet::default());
        while let Some(value) = pending.pop().filter(|_| cost <= limit) {
            if value.index() >= first_value && !self.graph.is_invariant(value) && seen.insert(value) {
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
    fn if_convert(&mut self, test: Value, then: Arm, otherwise: Arm) {
        let mut results = BTreeMap::<Var, [Option<Value>; 2]>::new();
        for (side, arm) in [then, otherwise].into_iter().enumerate() {
            self.lists[arm.list as usize].set(Some(self.current_list));
            for statement in arm.statements {
                match statement {
                    Stmt::Set(var, value) => results.entry(var).or_default()[side] = Some(value),
                    get => self.current.push_back(get),
                }
            }
        }
        for (var, sides) in results {
            let [a, b] = sides.map(|side| side.unwrap_or_else(|| self.get(var)));
            let chosen = self.select(test, a, b);
            self.set(var, chosen);
        }
    }

    pub fn begin_block(&mut self) -> Label {
        let label = Label(self.block_depths.len() as u32);
        self.block_depths.push(self.open.len());
        self.open(Construct::Block { label, breaks: None });
        label
    }

    pub fn break_out(&mut self, target: Label, span: Span) {
        let Some(state) = self.state.take() else { return };
        self.current.push_back(Stmt::Break(target, span));
        let depth = self.block_depths[target.0 as usize];
        match self.open.get_mut(depth).map(|open| &mut open.construct) {
            // A break out of a trial is thrown away with it.
            _ if self.trial_depths.last().is_some_and(|trial| *trial > depth) => {}
            Some(Construct::Block { label, breaks }) if *label == target => add_path(breaks, Some(state)),
            _ => bug!("a break is outside its block"),
        }
    }

    pub fn end_block(&mut self) {
        let (Construct::Block { label, mut breaks }, mut arm) = self.close() else { bug!("no block is open") };
        if matches!(arm.statements.back(), Some(Stmt::Break(target, _)) if *target == label) {
            arm.statements.pop_back();
            arm.state = breaks.take_if(|join| join.paths == 1).map(|join| join.common);
        }
        if breaks.is_none() {
            return self.splice(arm);
        }
        self.add(Stmt::Block(label, arm.statements.into()));
        add_path(&mut breaks, arm.state);
        self.state = breaks.map(|join| join.common);
    }

    pub fn begin_loop(&mut self, effects: &Effects) {
        self.forget(effects);
        self.open(Construct::Loop);
    }

    pub fn end_loop(&mut self) {
        let (Construct::Loop, arm) = self.close() else { bug!("no `loop` is open") };
        self.add(Stmt::Loop(arm.statements.into()));
        self.state = None;
    }

    /// Opens a loop with the bounds and flags of `header`, and gives its index.
    pub fn begin_for(&mut self, header: For, effects: &Effects) -> Value {
        let For { start, end, step, inclusive, .. } = header;
        let (ty, low) = (self.graph.ty(start), self.graph.range(start).low);
        let range = Interval::new(low, low.max(self.graph.range(end).high - i128::from(!inclusive)));
        self.forget(effects);
        self.open(Construct::For(Box::new(header)));
        let index = self.bound(ty, range);
        if let Some(OpenConstruct { construct: Construct::For(counted), .. }) = self.open.last_mut() {
            counted.index = index;
        }
        // When the distance is a whole number of steps, the last index is a whole step short of the end.
        let distance = self.graph.exact_affine(end).minus(&self.graph.exact_affine(start));
        let whole =
            |stride: &i128| *stride > 0 && distance.as_ref().is_some_and(|distance| distance.is_multiple_of(*stride));
        let gap = if inclusive { 0 } else { self.graph.number(step).filter(whole).unwrap_or(1) };
        self.assume_order(start, gap, end);
        self.assume_order(start, 0, index);
        self.assume_order(index, gap, end);
        index
    }

    pub fn end_for(&mut self) {
        let (Construct::For(mut counted), arm) = self.close() else { bug!("no `for` is open") };
        counted.body = arm.statements.into();
        self.add(Stmt::For(counted));
    }

    /// The number of iterations of a loop that has at least one, as an `i64` if that surely holds it and else a `u64`.
    pub fn trip_count(&mut self, header: &For) -> Value {
        let longest = self.graph.difference(header.end, header.start).plus(Interval::new(0, header.inclusive.into()));
        let is_signed = longest.fits(Scalar::I64) && self.graph.step_range(header).fits(Scalar::I64);
        let (distance, gap) = (self.binary(Binary::Sub, header.end, header.start), i64::from(!header.inclusive));
        // The maximum changes nothing in a loop that runs, but gives the result a range.
        let distance =
            if is_signed { self.binary_by(Binary::Max, distance, gap) } else { self.cast(distance, Scalar::U64) };
        let (last, step) =
            (self.binary_by(Binary::Sub, distance, gap), self.cast(header.step, self.graph.ty(distance)));
        let mut further = self.binary(Binary::Div, last, step);
        if header.inclusive && !is_signed {
            // A count of 2^64 would wrap, and such a loop never ends anyway.
            further = self.binary_by(Binary::Min, further, -2);
        }
        self.binary_by(Binary::Add, further, 1)
    }

    /// Opens a list that will be thrown away.
    pub fn begin_trial(&mut self) {
        self.trial_depths.push(self.open.len());
        self.open(Construct::Trial);
    }

    /// Ends a trial, and whatever was left open inside it.
    pub fn end_trial(&mut self) {
        while !matches!(self.close().0, Construct::Trial) {}
        self.trial_depths.pop();
    }

    /// The index of a thread in a block of `count`.
    pub fn thread_index(&mut self, ty: Scalar, count: usize) -> Value {
        self.last_axis = None;
        self.bound(ty, Interval::new(0, count as i128 - 1))
    }

    /// A new axis of the space. `count` and `limit` are equal.
    pub fn axis(&mut self, ty: Scalar, count: Value, limit: Value) -> Axis {
        let most = self.graph.range(count).high.min(self.graph.range(limit).high);
        let index = self.bound(ty, Interval::new(0, (most - 1).max(0)));
        let zero = self.int(0);
        for end in [count, limit] {
            self.assume_order(zero, 1, end);
            self.assume_order(index, 1, end);
        }
        self.last_axis = Some(index);
        Axis { index, count, limit }
    }
}
