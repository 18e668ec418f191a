//! Finds, for one number of lanes, the shape of every value and variable, and where the lanes of a group part ways.

use super::flow::{Flow, StmtId, falls_through};
use super::shape::{Shape, shape_of};
use crate::diagnostic::with_stack;
use crate::ir::{For, Kernel, Label, MemoryKind, Stmt, Value, Var};
use crate::types::arithmetic::Atomic;
use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Divergence {
    pub lanes: usize,
    pub values: Vec<Shape>,
    variables: Vec<Option<Shape>>,
    /// The `Block`s that some lanes may leave before others.
    labels: FxHashSet<Label>,
    /// The `If`s and `For`s on whose condition lanes may disagree, and the `Set`s that must spare idle lanes.
    masked: FxHashSet<StmtId>,
    /// For each statement that parts lanes, the variables that it sets and whose earlier content nobody needs.
    fresh: FxHashMap<StmtId, Vec<Var>>,
}

impl Divergence {
    pub fn new(kernel: &Kernel, flow: &Flow, lanes: usize) -> Divergence {
        let graph = &kernel.graph;
        let mut values = vec![Shape::UNIFORM; graph.len()];
        for value in graph.values().filter(|value| graph.is_invariant(*value)) {
            values[value.at()] = shape_of(graph, value, &values, lanes);
        }
        let space = &kernel.space;
        if let Some(index) = space.threads.map(|(thread, _)| thread).or(space.axes.last().map(|axis| axis.index)) {
            values[index.at()] = Shape::counting(lanes);
        }
        let (labels, masked, fresh) = Default::default();
        let found = Divergence { lanes, values, variables: vec![None; kernel.variables.len()], labels, masked, fresh };
        let mut walk = Walk { kernel, flow, found, places: Vec::new(), changed: lanes > 1 };
        while std::mem::take(&mut walk.changed) {
            walk.list(&kernel.body);
        }
        walk.found
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.values[value.at()]
    }

    pub fn variable(&self, variable: Var) -> Shape {
        self.variables[variable.0 as usize].unwrap_or(Shape::UNIFORM)
    }

    pub fn is_left_early(&self, label: Label) -> bool {
        self.labels.contains(&label)
    }

    pub fn is_masked(&self, statement: &Stmt) -> bool {
        self.masked.contains(&StmtId::of(statement))
    }

    /// Whether fewer lanes may come out of a statement than went in, though some do.
    pub fn narrows(&self, flow: &Flow, statement: &Stmt) -> bool {
        flow.escapes(statement).iter().any(|label| self.is_left_early(*label))
    }

    pub fn fresh(&self, statement: &Stmt) -> &[Var] {
        self.fresh.get(&StmtId::of(statement)).map_or(&[], Vec::as_slice)
    }
}

/// A place around the current statement where idle lanes go on.
struct Place<'k> {
    label: Option<Label>,
    live: &'k FixedBitSet,
    /// Whether any lane may be waiting there by now.
    occupied: bool,
}

struct Walk<'k> {
    kernel: &'k Kernel,
    flow: &'k Flow,
    found: Divergence,
    places: Vec<Place<'k>>,
    changed: bool,
}

impl<'k> Walk<'k> {
    fn list(&mut self, list: &'k [Stmt]) {
        with_stack(|| list.iter().for_each(|statement| self.statement(statement)));
    }

    fn is_awaited(&self, variable: usize) -> bool {
        self.places.iter().any(|place| place.occupied && place.live.contains(variable))
    }

    fn mask(&mut self, statement: &Stmt) {
        self.changed |= self.found.masked.insert(StmtId::of(statement));
    }

    fn note_fresh(&mut self, statement: &Stmt) {
        let summary = self.flow.of(statement);
        let unneeded = summary.assigned.difference(&summary.live_before).filter(|at| !self.is_awaited(*at));
        let fresh = unneeded.map(|at| Var(at as u32)).collect();
        self.found.fresh.insert(StmtId::of(statement), fresh);
    }

    fn within(&mut self, place: Place<'k>, list: &'k [Stmt]) {
        self.places.push(place);
        self.list(list);
        self.places.pop();
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let (kernel, flow) = (self.kernel, self.flow);
        let uniform_if = |holds: bool| if holds { Shape::UNIFORM } else { Shape::Varying };
        let is_uniform = |value: &Value| self.found.shape(*value).is_uniform();
        let (result, shape) = match statement {
            Stmt::Let(value) => (value, shape_of(&kernel.graph, *value, &self.found.values, self.found.lanes)),
            Stmt::Get(value, variable) => (value, self.found.variable(*variable)),
            Stmt::Load(result, at) | Stmt::Atomic { result, op: Atomic::Load, at, .. } => {
                let is_local = matches!(kernel.memory(at.memory).kind, MemoryKind::Local(_));
                (result, uniform_if(is_uniform(&at.index) && !is_local))
            }
            Stmt::Atomic { result, .. } => (result, Shape::Varying),
            Stmt::Shuffle { result, value, lane, .. } => (result, uniform_if(is_uniform(value) || is_uniform(lane))),
            Stmt::Set(variable, value) => return self.set(statement, *variable, *value),
            Stmt::If { test, then, otherwise, .. } => {
                let summary = flow.of(statement);
                let occupied = self.found.is_masked(statement) || !(is_uniform(test) || summary.has_block_barrier);
                if occupied {
                    self.mask(statement);
                    self.note_fresh(statement);
                }
                self.within(Place { label: None, live: &summary.live_inside, occupied }, then);
                let occupied = occupied && falls_through(then);
                return self.within(Place { label: None, live: &summary.live_after, occupied }, otherwise);
            }
            Stmt::Block(label, body) => {
                if self.found.is_left_early(*label) {
                    self.note_fresh(statement);
                }
                let live = &flow.of(statement).live_after;
                return self.within(Place { label: Some(*label), live, occupied: false }, body);
            }
            Stmt::Break(label, _) => return self.leave(*label),
            Stmt::Loop(body) => {
                self.enter_loop(statement);
                return self.list(body);
            }
            Stmt::For(counted) => return self.counted(statement, counted),
            _ => return,
        };
        self.found.values[result.at()] = shape;
    }

    fn set(&mut self, statement: &Stmt, variable: Var, value: Value) {
        let at = variable.0 as usize;
        if self.is_awaited(at) {
            self.mask(statement);
        }
        let shape = if self.found.is_masked(statement) { Shape::Varying } else { self.found.shape(value) };
        let joined = Some(self.found.variables[at].map_or(shape, |known| known.join(shape)));
        self.changed |= std::mem::replace(&mut self.found.variables[at], joined) != joined;
    }

    fn leave(&mut self, label: Label) {
        let Some(target) = self.places.iter().rposition(|place| place.label == Some(label)) else { return };
        if self.places[target + 1..].iter().any(|place| place.occupied) {
            self.places[target].occupied = true;
            self.changed |= self.found.labels.insert(label);
        }
    }

    /// Lanes that left in an earlier round wait during the whole of this one.
    fn enter_loop(&mut self, statement: &Stmt) {
        let escapes = &self.flow.of(statement).escapes;
        for place in &mut self.places {
            place.occupied |=
                place.label.is_some_and(|label| escapes.contains(&label) && self.found.is_left_early(label));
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
        self.found.values[counted.index.at()] = index;
        self.enter_loop(statement);
        let occupied = self.found.is_masked(statement);
        self.within(Place { label: None, live: &summary.live_after, occupied }, &counted.body);
    }
}
