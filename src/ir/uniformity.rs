//! Proves that the threads of a block, or the lanes of a warp, reach each collective together.
//!
//! ```text
//! if block < 4 { barrier }      accepted: the condition is uniform across the block
//! if thread < 4 { barrier }     refused
//! ```
//!
//! It is a forward data-flow analysis of a raw kernel, which goes over each loop until it reaches a fixed point.

use super::errors::UniformityError;
use super::{Kernel, Label, Op, PersistentVec, Scope, Stmt, StmtId, Value, WARP};
use crate::diagnostic::{OrBug, Result, Span, with_stack};
use crate::types::arithmetic::Binary;
use rustc_hash::FxHashMap;

/// How far a value is uniform: across the block, across each warp, or not at all. Less uniform is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Uniformity {
    #[default]
    Block,
    Warp,
    Varying,
}

impl Uniformity {
    fn across(scope: Scope) -> Uniformity {
        if scope == Scope::Block { Uniformity::Block } else { Uniformity::Warp }
    }
}

/// How uniform it is whether a thread gets here, with the condition and the jump that are to blame.
#[derive(Clone, Copy, Default)]
struct Control {
    uniformity: Uniformity,
    condition: Span,
    jump: Option<Span>,
}

impl Control {
    fn or(self, other: Control) -> Control {
        if other.uniformity > self.uniformity { other } else { self }
    }
}

/// The uniformity of each variable, and then of each memory. `None` stands for unreachable code.
type Places = Option<PersistentVec<Uniformity>>;

struct OpenBlock {
    label: Label,
    /// How the jumps out of it so far affect the threads that remain.
    left: Control,
    places: Places,
}

struct Analysis<'k> {
    kernel: &'k Kernel,
    values: Vec<Uniformity>,
    places: Places,
    blocks: Vec<OpenBlock>,
    /// The fixed point that each loop has reached so far, so that a nested loop does not start afresh.
    loops: FxHashMap<StmtId, Places>,
    control: FxHashMap<StmtId, Uniformity>,
}

fn merge(into: &mut Places, other: Places) {
    match (into.as_mut(), other) {
        (Some(places), Some(other)) => places.merge(&other, Uniformity::max),
        (None, other) => *into = other,
        (Some(_), None) => {}
    }
}

pub fn check_uniformity(raw: &Kernel) -> Result<()> {
    control_uniformity(raw).map(drop)
}

/// For each fault and counted loop of a kernel with collectives, how uniform it is whether and how often a thread runs it.
pub(super) fn control_uniformity(raw: &Kernel) -> Result<FxHashMap<StmtId, Uniformity>> {
    let needs_check = |statement: &Stmt| statement.is_collective() || matches!(statement, Stmt::Require(..));
    let Some((thread, _)) = raw.space.threads.filter(|_| raw.contains(needs_check)) else {
        return Ok(Default::default());
    };
    let (mut values, places) = (vec![Uniformity::Block; raw.graph.len()], Some(PersistentVec::default()));
    values[thread.index()] = Uniformity::Varying;
    let (blocks, loops, control) = Default::default();
    let mut analysis = Analysis { kernel: raw, values, places, blocks, loops, control };
    analysis.list(&raw.body, Control::default()).map(|()| analysis.control)
}

impl Analysis<'_> {
    fn of(&self, value: Value) -> Uniformity {
        self.values[value.index()]
    }

    fn place(&self, place: usize) -> Uniformity {
        self.places.as_ref().map_or(Uniformity::Block, |places| places.get(place))
    }

    fn set_place(&mut self, place: usize, uniformity: Uniformity) -> Uniformity {
        self.places.iter_mut().for_each(|places| places.set(place, uniformity));
        uniformity
    }

    fn list(&mut self, list: &[Stmt], control: Control) -> Result<()> {
        list.iter().try_for_each(|statement| with_stack(|| self.statement(statement, control)))
    }

    /// `branches` is the control of the branches and loops around the statement, without that of earlier jumps.
    fn statement(&mut self, statement: &Stmt, branches: Control) -> Result<()> {
        let kernel = self.kernel;
        let control = self.blocks.iter().fold(branches, |control, block| control.or(block.left));
        let mut used = Uniformity::Block;
        statement.each_use(|value| used = used.max(self.of(value)));
        let under = |span: Span| branches.or(Control { uniformity: used, condition: span, jump: None });
        let memory_place = |address: &super::Address| kernel.variables.len() + address.memory.index();
        let result = match statement {
            Stmt::Let(value) => self.computed(*value),
            Stmt::Get(_, var) => self.place(var.index()),
            Stmt::Set(var, _) => self.set_place(var.index(), used.max(control.uniformity)),
            Stmt::Load(_, address) if !kernel.memory(address.memory).writable => used,
            Stmt::Load(_, address) if kernel.memory(address.memory).is_local() => {
                used.max(self.place(memory_place(address)))
            }
            Stmt::Store(address, _) | Stmt::Atomic { address, .. } if kernel.memory(address.memory).is_local() => self
                .set_place(memory_place(address), used.max(control.uniformity).max(self.place(memory_place(address)))),
            Stmt::Load(..) | Stmt::Store(..) | Stmt::Atomic { .. } => Uniformity::Varying,
            Stmt::If { then, otherwise, span, .. } => {
                let entry = self.places.clone();
                self.list(then, under(*span))?;
                let after_then = std::mem::replace(&mut self.places, entry);
                self.list(otherwise, under(*span))?;
                merge(&mut self.places, after_then);
                return Ok(());
            }
            Stmt::Block(label, body) => {
                self.blocks.push(OpenBlock { label: *label, left: Control::default(), places: None });
                self.list(body, branches)?;
                let places = self.blocks.pop().and_then(|block| block.places);
                merge(&mut self.places, places);
                return Ok(());
            }
            Stmt::Break(label, span) => {
                let block = self.blocks.iter_mut().rfind(|block| block.label == *label).or_bug("a break has no block");
                block.left = block.left.or(Control { jump: control.jump.or(Some(*span)), ..control });
                merge(&mut block.places, self.places.take());
                return Ok(());
            }
            Stmt::Loop(body) => {
                self.repeat(statement, body, branches)?;
                self.places = None;
                return Ok(());
            }
            Stmt::For(counted) => {
                self.control.insert(StmtId::of(statement), control.uniformity.max(used));
                self.values[counted.index.index()] = self.of(counted.start).max(self.of(counted.step));
                return self.repeat(statement, &counted.body, under(counted.span));
            }
            Stmt::Fault(_) => {
                self.control.insert(StmtId::of(statement), control.uniformity);
                self.places = None;
                return Ok(());
            }
            Stmt::Barrier(scope, span) => return together(*scope, *span, control),
            Stmt::Shuffle { value, lane, span, .. } => {
                together(Scope::Warp, *span, control)?;
                self.of(*value).min(self.of(*lane).max(Uniformity::Warp))
            }
            Stmt::Ballot { span, .. } => together(Scope::Warp, *span, control).map(|()| Uniformity::Warp)?,
            Stmt::WarpProduct { span, .. } => together(Scope::Warp, *span, control).map(|()| Uniformity::Varying)?,
            Stmt::Tiles(op, span) => {
                together(Scope::Block, *span, control)?;
                if used > Uniformity::Block {
                    return Err(UniformityError::TilePlace.at(*span));
                }
                op.written().iter().for_each(|memory| {
                    _ = self.set_place(kernel.variables.len() + memory.index(), Uniformity::Varying)
                });
                return Ok(());
            }
            Stmt::Require(scope, _, span) if used > Uniformity::across(*scope) => {
                return Err(UniformityError::Operand { scope: *scope }.at(*span));
            }
            Stmt::Uniform { scope, .. } => used.min(Uniformity::across(*scope)),
            Stmt::Require(scope, _, span) => return together(*scope, *span, control),
            Stmt::Print(_) | Stmt::Fence => return Ok(()),
        };
        statement.result().into_iter().for_each(|value| self.values[value.index()] = result);
        Ok(())
    }

    fn computed(&self, value: Value) -> Uniformity {
        let graph = &self.kernel.graph;
        match graph.op(value) {
            Op::Binary(Binary::Div, a, b)
                if self.kernel.space.threads.is_some_and(|(thread, _)| thread == a)
                    && graph.constant(b).is_some_and(|by| by % WARP as u64 == 0) =>
            {
                Uniformity::Warp
            }
            op => op.operands().map(|operand| self.of(operand)).max().unwrap_or(Uniformity::Block),
        }
    }

    fn repeat(&mut self, statement: &Stmt, body: &[Stmt], branches: Control) -> Result<()> {
        if self.places.is_none() {
            return Ok(());
        }
        merge(&mut self.places, self.loops.remove(&StmtId::of(statement)).flatten());
        loop {
            let exits = |blocks: &[OpenBlock]| blocks.iter().map(|block| block.left.uniformity).collect::<Vec<_>>();
            let (before, exits_before) = (self.places.clone(), exits(&self.blocks));
            self.list(body, branches)?;
            merge(&mut self.places, before.clone());
            let is_stable = self.places.iter().zip(&before).all(|(now, before)| now.differences(before).is_empty());
            if is_stable && exits(&self.blocks) == exits_before {
                self.loops.insert(StmtId::of(statement), before);
                return Ok(());
            }
        }
    }
}

fn together(scope: Scope, collective: Span, control: Control) -> Result<()> {
    if control.uniformity <= Uniformity::across(scope) {
        return Ok(());
    }
    let (jump, by_jump) = (control.jump.filter(|jump| *jump != control.condition), control.jump.is_some());
    Err(UniformityError::Divergent { scope, collective, jump, by_jump }.at(control.condition))
}
