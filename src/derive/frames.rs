//! What a reverse sweep can compute again, and what it must find on a tape.
//!
//! Each iteration of an active loop ends by pushing a *frame*. Its reverse pops that, replays the iteration without its
//! inner loops and its stores, and then runs it backwards. So a frame needs only what earlier iterations, inner loops
//! and stores have left.

use super::copier::{Cell, Origin};
use super::source::Source;
use crate::diagnostic::{Span, with_stack};
use crate::ir::{Label, MemoryId, Op, Stage, Stmt, StmtId, Value, Var, each_statement, live_variables};
use crate::types::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

/// A loop whose bounds are not constants counts as bounded if it can have at most so many iterations.
const FEW_TRIPS: i128 = 4096;

pub struct Frame {
    /// What it may have to hold.
    pub cells: Vec<(Cell, Scalar)>,
    /// How often a point may push it, if that is bounded.
    pub most: Option<usize>,
}

#[derive(Default)]
pub struct Frames {
    /// For the active loops.
    pub of_loop: FxHashMap<StmtId, Frame>,
    /// The first of them that is not bounded.
    pub open_loop: Option<Span>,
    pub origins: FxHashMap<Value, Origin>,
    /// The variables that begin anew in each iteration, and that no inner loop uses.
    pub replayed: FxHashSet<Var>,
    /// The memories in which a load may see a store of the same point.
    pub reread: FxHashSet<MemoryId>,
    /// The values that are used in another list than their own, or beyond a statement that may break.
    pub escaping: FxHashSet<Value>,
}

/// The blocks outside a statement that it may leave.
pub fn exits(statement: &Stmt) -> Vec<(Label, Span)> {
    let (mut known, mut exits) = (FxHashSet::default(), Vec::new());
    each_statement(std::slice::from_ref(statement), &mut |inner| match inner {
        Stmt::Block(label, _) => _ = known.insert(*label),
        Stmt::Break(label, span) if known.insert(*label) => exits.push((*label, *span)),
        _ => {}
    });
    exits
}

/// The order in which a memory is used. The statements of an outermost loop all count as one moment.
#[derive(Clone, Copy)]
struct Uses {
    first_load: usize,
    last_load: usize,
    first_store: usize,
    last_store: usize,
}

#[derive(Default)]
struct Survey<'k> {
    moment: usize,
    memories: FxHashMap<MemoryId, Uses>,
    /// The innermost loop around all uses of each variable, if they have the same.
    homes: FxHashMap<Var, Option<StmtId>>,
    stretch_count: usize,
    stretches: FxHashMap<Value, usize>,
    uses: Vec<(&'k Stmt, usize)>,
}

impl<'k> Survey<'k> {
    fn new_stretch(&mut self) -> usize {
        self.stretch_count += 1;
        self.stretch_count
    }

    fn list(&mut self, list: &'k [Stmt], around: Option<StmtId>) {
        let mut stretch = self.new_stretch();
        for statement in list {
            self.moment += usize::from(around.is_none());
            self.stretches.extend(statement.result().map(|value| (value, stretch)));
            self.uses.push((statement, stretch));
            if let Stmt::Get(_, var) | Stmt::Set(var, _) = statement {
                self.homes
                    .entry(*var)
                    .and_modify(|home| *home = home.filter(|it| around == Some(*it)))
                    .or_insert(around);
            } else if let Some(address) = statement.address() {
                let never = Uses { first_load: usize::MAX, last_load: 0, first_store: usize::MAX, last_store: 0 };
                let uses = self.memories.entry(address.memory).or_insert(never);
                match statement {
                    Stmt::Load(..) => {
                        (uses.first_load, uses.last_load) = (uses.first_load.min(self.moment), self.moment)
                    }
                    _ => (uses.first_store, uses.last_store) = (uses.first_store.min(self.moment), self.moment),
                }
            }
            let inside = if statement.is_loop() { Some(StmtId::of(statement)) } else { around };
            statement.lists().for_each(|inner| with_stack(|| self.list(inner, inside)));
            if statement.may_leave() {
                stretch = self.new_stretch();
            }
        }
    }
}

impl Frames {
    pub fn of(source: &Source) -> Frames {
        let (kernel, mut survey, mut frames) = (&source.kernel, Survey::default(), Frames::default());
        survey.list(&kernel.body, None);
        let live = live_variables(kernel);
        let is_fresh = |var: Var, home: StmtId| !live[&home].inside.contains(var);
        frames.replayed.extend(survey.homes.iter().filter_map(|(var, home)| is_fresh(*var, (*home)?).then_some(*var)));
        for (statement, stretch) in &survey.uses {
            statement.each_operand(&kernel.graph, |value| {
                frames.escaping.extend((survey.stretches.get(&value) != Some(stretch)).then_some(value));
            });
            if let Stmt::Let(link) = statement
                && let Op::Step(Stage::Argument(_), _, argument) = kernel.graph.op(*link)
            {
                // It gets its adjoint at the end of the chain, wherever that is.
                frames.escaping.insert(argument);
            } else if let Stmt::Load(value, address) = statement {
                let Uses { first_load, last_load, first_store, last_store } = survey.memories[&address.memory];
                // A reverse kernel stores to no buffer unless it must, but it fills its local memories.
                let is_steady = match kernel.memory(address.memory).is_global() {
                    true => last_load < first_store,
                    false => last_store < first_load,
                };
                frames.reread.extend((!is_steady).then_some(address.memory));
                frames.origins.insert(*value, if is_steady { Origin::Load(*address) } else { Origin::Cell });
            } else if let Stmt::Get(value, _) | Stmt::Atomic { result: value, .. } = statement {
                frames.origins.insert(*value, Origin::Cell);
            }
        }
        frames.add_cells(source, &kernel.body, &mut Frame { cells: vec![], most: Some(1) });
        frames
    }

    fn add_cells(&mut self, source: &Source, list: &[Stmt], frame: &mut Frame) {
        let graph = &source.kernel.graph;
        for statement in list {
            let id = StmtId::of(statement);
            if let Some(value) = statement.result().filter(|_| self.is_kept(statement)) {
                frame.cells.push((Cell::Kept(value), graph.ty(value)));
            } else if !statement.is_loop() {
                statement.lists().for_each(|inner| with_stack(|| self.add_cells(source, inner, frame)));
            } else {
                frame.cells.extend([(Cell::Trips(id), Scalar::I64), (Cell::Exit(id), Scalar::U32)]);
                if source.is_active(statement) {
                    self.add_loop(source, statement, frame.most);
                }
            }
        }
    }

    fn add_loop(&mut self, source: &Source, statement: &Stmt, outer: Option<usize>) {
        let (trips, span) = match statement {
            Stmt::For(counted) => {
                let range = source.kernel.graph.trip_range(counted);
                let is_bounded = range.low == range.high || range.high <= FEW_TRIPS;
                (usize::try_from(range.high).ok().filter(|_| is_bounded), counted.span)
            }
            _ => (None, exits(statement).first().map_or_else(Span::default, |(_, span)| *span)),
        };
        self.open_loop = self.open_loop.or(trips.is_none().then_some(span));
        let mut frame = Frame { cells: vec![], most: outer.zip(trips).map(|(a, b)| a.saturating_mul(b)) };
        statement.lists().for_each(|inner| with_stack(|| self.add_cells(source, inner, &mut frame)));
        self.of_loop.insert(StmtId::of(statement), frame);
    }

    /// Whether a replay cannot compute its result.
    pub fn is_kept(&self, statement: &Stmt) -> bool {
        match statement {
            Stmt::Get(_, var) => !self.replayed.contains(var),
            Stmt::Load(_, address) => self.reread.contains(&address.memory),
            _ => matches!(statement, Stmt::Atomic { .. }),
        }
    }
}
