//! Divergence analysis: finds, for one number of lanes, the shape of each value and variable, and what needs a mask.
//!
//! ```text
//! v1 = 2 * i + n     linear, with stride 2
//! v2 = load m0[v1]   varying
//! if v2 < 0 { … }    masked
//! ```

use super::flow::{Flow, falls_through};
use super::packing::Packing;
use super::shape::{Shape, shape_of};
use crate::diagnostic::{OrBug, with_stack};
use crate::ir::{For, Kernel, Label, Stmt, StmtId, Value, Var, VarSet};
use crate::types::arithmetic::Atomic;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Divergence {
    pub lanes: usize,
    pub values: Vec<Shape>,
    pub packing: Packing,
    variables: Vec<Option<Shape>>,
    /// The `Block`s that some lanes may leave before others.
    labels: FxHashSet<Label>,
    /// The `If`s and `For`s on whose condition lanes may disagree, and the `Set`s that must spare idle lanes.
    masked: FxHashSet<StmtId>,
    /// For each divergent statement, the variables that it sets and that are dead before it.
    fresh: FxHashMap<StmtId, Vec<Var>>,
}

impl Divergence {
    pub fn new(kernel: &Kernel, flow: &Flow, lanes: usize) -> Divergence {
        let graph = &kernel.graph;
        let mut values = vec![Shape::UNIFORM; graph.len()];
        for value in graph.values().filter(|value| graph.is_invariant(*value)) {
            values[value.index()] = shape_of(graph, value, &values, lanes);
        }
        let space = &kernel.space;
        if let Some(index) = space.threads.map(|(thread, _)| thread).or(space.axes.last().map(|axis| axis.index)) {
            values[index.index()] = Shape::counting(lanes);
        }
        let (variables, (packing, labels, masked, fresh)) = (vec![None; kernel.variables.len()], Default::default());
        let found = Divergence { lanes, values, packing, variables, labels, masked, fresh };
        let mut walk = Walk { kernel, flow, found, points: Vec::new(), changed: lanes > 1 };
        while std::mem::take(&mut walk.changed) {
            walk.list(&kernel.body);
        }
        Divergence { packing: Packing::new(kernel, &walk.found), ..walk.found }
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.values[value.index()]
    }

    pub fn variable(&self, variable: Var) -> Shape {
        self.variables[variable.index()].unwrap_or(Shape::UNIFORM)
    }

    pub fn is_left_early(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    pub fn is_masked(&self, statement: &Stmt) -> bool {
        self.masked.contains(&StmtId::of(statement))
    }

    /// Whether some lanes may break out of a statement while others continue after it.
    pub fn narrows(&self, flow: &Flow, statement: &Stmt) -> bool {
        flow.escapes(statement).iter().any(|label| self.is_left_early(*label))
    }

    pub fn fresh(&self, statement: &Stmt) -> &[Var] {
        self.fresh.get(&StmtId::of(statement)).map_or(&[], Vec::as_slice)
    }
}

/// A reconvergence point around the current statement, where idle lanes become active again.
struct Reconvergence<'k> {
    label: Option<Label>,
    live: &'k VarSet,
    /// Whether any lane may be waiting there while the current statement runs.
    occupied: bool,
}

struct Walk<'k> {
    kernel: &'k Kernel,
    flow: &'k Flow<'k>,
    found: Divergence,
    points: Vec<Reconvergence<'k>>,
    changed: bool,
}

impl<'k> Walk<'k> {
    fn list(&mut self, list: &'k [Stmt]) {
        with_stack(|| list.iter().for_each(|statement| self.statement(statement)));
    }

    fn is_awaited(&self, variable: Var) -> bool {
        self.points.iter().any(|point| point.occupied && point.live.contains(variable))
    }

    fn mask(&mut self, statement: &Stmt) {
        self.changed |= self.found.masked.insert(StmtId::of(statement));
    }

    fn note_fresh(&mut self, statement: &Stmt) {
        let summary = self.flow.of(statement);
        let mut fresh = summary.assigned.without(&summary.live.before);
        fresh.retain(|variable| !self.is_awaited(*variable));
        self.found.fresh.insert(StmtId::of(statement), fresh);
    }

    fn within(&mut self, point: Reconvergence<'k>, list: &'k [Stmt]) {
        self.points.push(point);
        self.list(list);
        self.points.pop();
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let (kernel, flow) = (self.kernel, self.flow);
        let uniform_if = |holds: bool| if holds { Shape::UNIFORM } else { Shape::Varying };
        let is_uniform = |value: &Value| self.found.shape(*value).is_uniform();
        let (result, shape) = match statement {
            Stmt::Let(value) => (value, shape_of(&kernel.graph, *value, &self.found.values, self.found.lanes)),
            Stmt::Get(value, variable) => (value, self.found.variable(*variable)),
            Stmt::Load(result, address) | Stmt::Atomic { result, op: Atomic::Load, address, .. } => {
                let is_local = kernel.memory(address.memory).is_local();
                (result, uniform_if(is_uniform(&address.index) && !is_local))
            }
            Stmt::Atomic { result, .. } => (result, Shape::Varying),
            Stmt::Shuffle { result, value, lane, .. } => (result, uniform_if(is_uniform(value) || is_uniform(lane))),
            Stmt::Ballot { result, .. } => (result, Shape::UNIFORM),
            Stmt::WarpProduct { result, .. } => (result, Shape::Varying),
            Stmt::Set(variable, value) => return self.set(statement, *variable, *value),
            Stmt::If { test, then, otherwise, .. } => {
                let summary = flow.of(statement);
                let occupied = self.found.is_masked(statement) || !(is_uniform(test) || summary.has_block_barrier);
                if occupied {
                    self.mask(statement);
                    self.note_fresh(statement);
                }
                self.within(Reconvergence { label: None, live: &summary.live.inside, occupied }, then);
                let occupied = occupied && falls_through(then);
                return self.within(Reconvergence { label: None, live: &summary.live.after, occupied }, otherwise);
            }
            Stmt::Block(label, body) => {
                if self.found.is_left_early(*label) {
                    self.note_fresh(statement);
                }
                let live = &flow.of(statement).live.after;
                return self.within(Reconvergence { label: Some(*label), live, occupied: false }, body);
            }
            Stmt::Break(label, _) => return self.leave(*label),
            Stmt::Loop(body) => {
                self.enter_loop(statement);
                return self.list(body);
            }
            Stmt::For(counted) => return self.counted(statement, counted),
            Stmt::Store(..) | Stmt::Tiles(..) | Stmt::Fence | Stmt::Fault(_) | Stmt::Print(_) | Stmt::Barrier(..) => {
                return;
            }
            Stmt::Require(..) | Stmt::Uniform { .. } => return,
        };
        self.found.values[result.index()] = shape;
    }

    fn set(&mut self, statement: &Stmt, variable: Var, value: Value) {
        if self.is_awaited(variable) {
            self.mask(statement);
        }
        let shape = if self.found.is_masked(statement) { Shape::Varying } else { self.found.shape(value) };
        let joined = Some(self.found.variables[variable.index()].map_or(shape, |known| known.join(shape)));
        self.changed |= std::mem::replace(&mut self.found.variables[variable.index()], joined) != joined;
    }

    fn leave(&mut self, label: Label) {
        let target = self.points.iter().rposition(|point| point.label == Some(label)).or_bug("a break has no block");
        if self.points[target + 1..].iter().any(|point| point.occupied) {
            self.points[target].occupied = true;
            self.changed |= self.found.labels.insert(label);
        }
    }

    /// Lanes that left in an earlier iteration wait during the whole of this one.
    fn enter_loop(&mut self, statement: &Stmt) {
        let escapes = &self.flow.of(statement).escapes;
        for point in &mut self.points {
            point.occupied |=
                point.label.is_some_and(|label| escapes.contains(&label) && self.found.is_left_early(label));
        }
    }

    fn counted(&mut self, statement: &'k Stmt, counted: &'k For) {
        let summary = self.flow.of(statement);
        let [start, end, step] = [counted.start, counted.end, counted.step].map(|value| self.found.shape(value));
        let mut index = if step.is_uniform() { start.plus(0, step) } else { Shape::Varying };
        if summary.has_block_barrier {
            index = if index.is_uniform() { index } else { Shape::UNIFORM };
        } else if !index.is_on_one_side(end, self.found.lanes) {
            self.mask(statement);
            self.note_fresh(statement);
        }
        self.found.values[counted.index.index()] = index;
        self.enter_loop(statement);
        let occupied = self.found.is_masked(statement);
        self.within(Reconvergence { label: None, live: &summary.live.after, occupied }, &counted.body);
    }
}
