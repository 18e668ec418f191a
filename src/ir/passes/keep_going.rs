//! Lets a thread go on after a fault for as long as its block may still multiply tiles. Tensor cores need all the
//! threads of a warpgroup, and a loop that a thread could leave is a quarter slower.
//!
//! ```text
//! if i >= n { fault }          if i >= n { print the fault; set failed }
//! v = load m0[i]          →    if !failed || i is inside m0 { v = load m0[i] }
//! store m1[j] = v              if !failed { store m1[j] = v }
//! product …                    product …
//! A                            if !failed { A }
//! ```
//!
//! It runs on the raw kernel, so the prover draws nothing from such a check. Where the checks are proved, the flags are
//! never set, and all of this folds away.
//!
//! The threads of a block must still agree on what is uniform. So a failed thread does load what lies inside a memory,
//! and works on shared memory. And it skips a loop only for a fault that is as uniform as the loop.

use crate::diagnostic::{Result, Span};
use crate::ir::uniformity::{Uniformity, control_uniformity};
use crate::ir::{
    Address, Builder, CopyMap, Effects, Factor, Interval, Kernel, Product, Report, Rewrite, Stmt, StmtId, TileOp,
    Value, Var, copy_statement,
};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicBool;

struct KeepGoing<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    control: FxHashMap<StmtId, Uniformity>,
    /// For each degree of uniformity, whether there has been a fault that is at least so uniform.
    failed: [Var; 3],
    may_stop: bool,
}

impl<'k> KeepGoing<'k> {
    fn has_failed(&mut self, uniformity: Uniformity) -> Value {
        self.builder.get(self.failed[uniformity as usize])
    }

    fn is_inside(&mut self, address: &Address, size: usize) -> Value {
        let (index, builder) = (self.value(address.index), &mut self.builder);
        let (scale, offset) = (builder.int(address.scale), builder.int(address.offset));
        let (byte, span) = (builder.scaled_sum(index, scale, offset), builder.span_of(address.memory));
        let last = builder.binary_by(Binary::Sub, span, size as i64);
        let (from_start, up_to_end) =
            (builder.compare_with(Compare::Ge, byte, 0), builder.compare(Compare::Le, byte, last));
        builder.and(from_start, up_to_end)
    }

    /// Copies a statement that runs unless there has been a fault, or else if `anyway`. It gives zero if it does not run.
    fn guarded(&mut self, statement: &'k Stmt, uniformity: Uniformity, anyway: Option<Value>) {
        let result = statement.result().filter(|_| !statement.is_loop()).map(|old| {
            let ty = self.map.from.graph.ty(old);
            let (var, zero) = (self.builder.variable(ty, Interval::of(ty)), self.builder.constant(ty, 0));
            self.builder.set(var, zero);
            (old, var)
        });
        let failed = self.has_failed(uniformity);
        let is_sound = self.builder.not(failed);
        let runs = anyway.map_or(is_sound, |anyway| self.builder.or(is_sound, anyway));
        self.builder.begin_if(runs, Span::default());
        copy_statement(self, statement);
        if let Some((old, var)) = result {
            let new = self.value(old);
            self.builder.set(var, new);
        }
        self.builder.end_if();
        if let Some((old, var)) = result {
            self.map.define(old, self.builder.get(var));
        }
    }

    /// After a fault of the whole block a matrix may lie anywhere, so each tile is moved off its own.
    fn tiles(&mut self, op: &TileOp, span: Span) {
        let (mut op, failed) = (op.map(|value| self.value(value)), self.has_failed(Uniformity::Block));
        let tiles = match &mut op {
            TileOp::Load(_) => return,
            TileOp::Product(Product { left: Factor::Tile(left), right, .. }) => vec![left, right],
            TileOp::Product(Product { right: tile, .. }) | TileOp::Store { tile, .. } => vec![tile],
        };
        for tile in tiles {
            let outside = self.builder.int(-(tile.shape[0] as i64));
            tile.corner[0] = self.builder.select(failed, outside, tile.corner[0]);
        }
        self.builder.emit(Stmt::Tiles(Box::new(op), span));
    }
}

impl<'k> Rewrite<'k> for KeepGoing<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn effects(&mut self, body: &[Stmt]) -> Effects {
        let mut effects = Effects { variables: self.failed.into(), ..Default::default() };
        self.map.add_effects(&mut self.builder, body, &mut effects);
        effects
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let from = self.map.from;
        let control = || self.control.get(&StmtId::of(statement)).copied().unwrap_or(Uniformity::Varying);
        match statement {
            _ if self.may_stop => copy_statement(self, statement),
            Stmt::Fault(Report { site, args }) => {
                let (control, truth) = (control(), self.builder.bool(true));
                let report = Report { site: *site, args: args.iter().map(|arg| self.value(*arg)).collect() };
                self.builder.emit(Stmt::Print(report));
                self.failed[control as usize..].iter().for_each(|failed| self.builder.set(*failed, truth));
            }
            Stmt::Load(value, address) | Stmt::Store(address, value) | Stmt::Atomic { result: value, address, .. } => {
                let memory = from.memory(address.memory);
                if address.constant(&from.graph).is_some_and(|byte| byte < memory.local_bytes()) {
                    return copy_statement(self, statement);
                }
                let is_harmless = matches!(statement, Stmt::Load(..)) || !memory.is_global();
                let anyway = is_harmless.then(|| self.is_inside(address, from.graph.ty(*value).size()));
                self.guarded(statement, Uniformity::Varying, anyway);
            }
            Stmt::Print(_) => self.guarded(statement, Uniformity::Varying, None),
            Stmt::For(_) => self.guarded(statement, control(), None),
            Stmt::Loop(body) => {
                let (effects, exit) = (self.effects(body), self.builder.begin_block());
                self.builder.begin_loop(&effects);
                let failed = self.has_failed(Uniformity::Block);
                self.builder.begin_if(failed, Span::default());
                self.builder.break_out(exit, Span::default());
                self.builder.end_if();
                self.list(body);
                self.builder.end_loop();
                self.builder.end_block();
            }
            Stmt::Tiles(op, span) => self.tiles(op, *span),
            _ => copy_statement(self, statement),
        }
    }
}

pub fn keep_going_after_faults(raw: Kernel, cancel: &AtomicBool) -> Result<Kernel> {
    let Some(last) = raw.body.iter().rposition(Stmt::multiplies_tiles) else { return Ok(raw) };
    let mut builder = Builder::for_copy(&raw);
    let failed = [(); 3].map(|()| builder.variable(Scalar::Bool, Interval::of(Scalar::Bool)));
    let (map, control) = (CopyMap::new(&raw, cancel), control_uniformity(&raw)?);
    let mut pass = KeepGoing { builder, map, control, failed, may_stop: false };
    let (space, untruth) = (pass.space(), pass.builder.bool(false));
    failed.into_iter().for_each(|failed| pass.builder.set(failed, untruth));
    pass.list(&raw.body[..=last]);

    let failed = pass.has_failed(Uniformity::Varying);
    let is_sound = pass.builder.not(failed);
    pass.may_stop = true;
    pass.builder.begin_if(is_sound, Span::default());
    pass.list(&raw.body[last + 1..]);
    pass.builder.end_if();
    pass.finish(space)
}
