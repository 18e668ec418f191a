//! Proves that the threads of a block, or the lanes of a warp, reach each collective together.
//!
//! It follows a raw kernel's control flow, and finds for each value among which threads it may differ. A loop is
//! followed again until nothing changes.

use super::{Kernel, Label, MemoryKind, Op, Scope, Stmt, Value, WARP};
use crate::diagnostic::{Diagnostic, Result, Span, with_stack};
use crate::types::arithmetic::Binary;
use rustc_hash::FxHashMap;

/// Among which threads something may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Spread {
    Nowhere,
    BetweenWarps,
    BetweenLanes,
}

impl Spread {
    /// The most that is allowed of what must be the same throughout `scope`.
    fn allowed(scope: Scope) -> Spread {
        if scope == Scope::Block { Spread::Nowhere } else { Spread::BetweenWarps }
    }
}

/// Which threads may be missing, and why.
#[derive(Clone, Copy)]
struct Control {
    spread: Spread,
    condition: Span,
    jump: Option<Span>,
}

impl Control {
    fn or(self, other: Control) -> Control {
        if other.spread > self.spread { other } else { self }
    }
}

/// The spread of each variable, and then of each memory.
type Places = Vec<Spread>;

struct OpenBlock {
    label: Label,
    /// What the jumps out of it so far do to the threads that remain.
    left: Control,
    places: Option<Places>,
}

struct Analysis<'k> {
    kernel: &'k Kernel,
    values: Vec<Spread>,
    /// `None` where no thread can be.
    places: Option<Places>,
    blocks: Vec<OpenBlock>,
    /// What each loop has settled on so far, so that nested loops do not start afresh.
    loops: FxHashMap<*const Stmt, Places>,
}

fn merge(into: &mut Option<Places>, other: Option<Places>) {
    match (into.as_mut(), other) {
        (Some(own), Some(other)) => own.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own)),
        (None, other) => *into = other,
        _ => {}
    }
}

pub fn check_uniformity(raw: &Kernel) -> Result<()> {
    let Some((thread, _)) = raw.space.threads else { return Ok(()) };
    let places = Some(vec![Spread::Nowhere; raw.variables.len() + raw.memories.len()]);
    let mut analysis = Analysis {
        kernel: raw,
        values: vec![Spread::Nowhere; raw.graph.len()],
        places,
        blocks: vec![],
        loops: FxHashMap::default(),
    };
    analysis.values[thread.at()] = Spread::BetweenLanes;
    analysis.list(&raw.body, Control { spread: Spread::Nowhere, condition: Span::default(), jump: None })
}

impl Analysis<'_> {
    fn of(&self, value: Value) -> Spread {
        self.values[value.at()]
    }

    fn place(&mut self, at: usize) -> Option<&mut Spread> {
        self.places.as_mut().map(|places| &mut places[at])
    }

    fn list(&mut self, list: &[Stmt], control: Control) -> Result<()> {
        list.iter().try_for_each(|statement| with_stack(|| self.statement(statement, control)))
    }

    /// `branches` is what the branches and loops around the statement do; jumps before it do the rest.
    fn statement(&mut self, statement: &Stmt, branches: Control) -> Result<()> {
        let kernel = self.kernel;
        let control = self.blocks.iter().fold(branches, |control, block| control.or(block.left));
        let mut used = Spread::Nowhere;
        statement.each_use(|value| used = used.max(self.of(value)));
        let under = |span: Span| branches.or(Control { spread: used, condition: span, jump: None });
        let memory =
            statement.address().map(|at| (kernel.memory(at.memory), kernel.variables.len() + at.memory.0 as usize));
        let local = memory.filter(|(memory, _)| matches!(memory.kind, MemoryKind::Local(_))).map(|(_, at)| at);
        let result = match statement {
            Stmt::Let(value) => self.computed(*value),
            Stmt::Get(_, var) => self.place(var.0 as usize).map_or(used, |spread| *spread),
            Stmt::Set(var, _) => {
                self.place(var.0 as usize).into_iter().for_each(|spread| *spread = used.max(control.spread));
                return Ok(());
            }
            Stmt::Load(..) if memory.is_some_and(|(memory, _)| !memory.writable) => used,
            Stmt::Load(..) | Stmt::Store(..) | Stmt::Atomic { .. } => match local.and_then(|at| self.place(at)) {
                Some(spread) if matches!(statement, Stmt::Load(..)) => used.max(*spread),
                Some(spread) => {
                    *spread = used.max(control.spread).max(*spread);
                    *spread
                }
                None => Spread::BetweenLanes,
            },
            Stmt::If { then, otherwise, span, .. } => {
                let entry = self.places.clone();
                self.list(then, under(*span))?;
                let after_then = std::mem::replace(&mut self.places, entry);
                self.list(otherwise, under(*span))?;
                merge(&mut self.places, after_then);
                return Ok(());
            }
            Stmt::Block(label, body) => {
                self.blocks.push(OpenBlock {
                    label: *label,
                    left: Control { spread: Spread::Nowhere, ..control },
                    places: None,
                });
                self.list(body, branches)?;
                let places = self.blocks.pop().and_then(|block| block.places);
                merge(&mut self.places, places);
                return Ok(());
            }
            Stmt::Break(label, span) => {
                if let Some(block) = self.blocks.iter_mut().rfind(|block| block.label == *label) {
                    block.left = block.left.or(Control { jump: control.jump.or(Some(*span)), ..control });
                    merge(&mut block.places, self.places.take());
                }
                return Ok(());
            }
            Stmt::Loop(body) => {
                self.repeat(statement, body, branches)?;
                self.places = None;
                return Ok(());
            }
            Stmt::For(counted) => {
                self.values[counted.index.at()] = self.of(counted.start).max(self.of(counted.step));
                return self.repeat(statement, &counted.body, under(counted.span));
            }
            Stmt::Fault(_) => {
                self.places = None;
                return Ok(());
            }
            Stmt::Barrier(scope, span) => return together(*scope, *span, control),
            Stmt::Shuffle { value, lane, span, .. } => {
                together(Scope::Warp, *span, control)?;
                self.of(*value).min(self.of(*lane).max(Spread::BetweenWarps))
            }
            Stmt::Ballot { span, .. } => together(Scope::Warp, *span, control).map(|()| Spread::BetweenWarps)?,
            Stmt::Require(scope, _, span) if used > Spread::allowed(*scope) => {
                let message = format!(
                    "`op`, what it captures, and the thread to broadcast from must be the same for {}, and here one may differ",
                    members(*scope)
                );
                return Err(Diagnostic::refusal(*span, message));
            }
            Stmt::Uniform { scope, .. } => used.min(Spread::allowed(*scope)),
            Stmt::Require(scope, _, span) => return together(*scope, *span, control),
            Stmt::Print(_) | Stmt::Fence => return Ok(()),
        };
        statement.result().into_iter().for_each(|value| self.values[value.at()] = result);
        Ok(())
    }

    fn computed(&self, value: Value) -> Spread {
        let graph = &self.kernel.graph;
        match graph.op(value) {
            Op::Binary(Binary::Div, a, b)
                if self.kernel.space.threads.is_some_and(|(thread, _)| thread == a)
                    && graph.constant(b).is_some_and(|by| by % WARP as u64 == 0) =>
            {
                Spread::BetweenWarps
            }
            op => op.operands().map(|operand| self.of(operand)).max().unwrap_or(Spread::Nowhere),
        }
    }

    fn repeat(&mut self, statement: &Stmt, body: &[Stmt], branches: Control) -> Result<()> {
        if self.places.is_none() {
            return Ok(());
        }
        merge(&mut self.places, self.loops.remove(&std::ptr::from_ref(statement)));
        loop {
            let snapshot =
                |own: &Self| (own.places.clone(), own.blocks.iter().map(|block| block.left.spread).collect::<Vec<_>>());
            let before = snapshot(self);
            self.list(body, branches)?;
            merge(&mut self.places, before.0.clone());
            if snapshot(self) == before {
                self.loops.extend(before.0.map(|places| (std::ptr::from_ref(statement), places)));
                return Ok(());
            }
        }
    }
}

fn members(scope: Scope) -> &'static str {
    if scope == Scope::Block { "every thread of a block" } else { "every lane of a warp" }
}

fn together(scope: Scope, span: Span, control: Control) -> Result<()> {
    if control.spread <= Spread::allowed(scope) {
        return Ok(());
    }
    let message = format!("{} must reach this operation together, and some may not", members(scope));
    let mut error = Diagnostic::refusal(control.condition, message).label("this may differ between them");
    if let Some(jump) = control.jump.filter(|jump| *jump != control.condition) {
        error = error.related(jump, "so some may leave here");
    }
    Err(error.related(span, "while others wait here").help(match control.jump {
        Some(_) => "keep every thread going, and guard only its own work with an `if`; or decide for all with `block_any` or `ballot`",
        None => "move the operation out of the branch or loop, or decide for all with `block_any` or `ballot`",
    }))
}
