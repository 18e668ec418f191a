//! Finds, for the checks that remain, conditions that the host can test once for a whole launch.
//!
//! ```text
//! if i >= len { fault }    →    if !flag0 && i >= len { fault }        the host sets flag0 = count <= len
//! ```
//!
//! Simplifying the kernel with its flags as constants then removes the checks whose conditions hold. The alignment of tiles
//! is tested in the same way.

use super::alignment::Definitions;
use crate::diagnostic::Result;
use crate::ir::{Available, Builder, CopyMap, Interval, Kernel, Rewrite, Stmt, TileOp, Value, copy_statement};
use crate::types::Scalar;
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicBool;

/// The inputs from this number on stand for the preconditions. No launch has them: each is replaced by a constant.
pub const FIRST_FLAG: usize = 1 << 30;
/// Further conditions share these flags.
const FLAGS: usize = u64::BITS as usize;

struct Finder<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    conditions: Vec<Value>,
    numbers: FxHashMap<Value, usize>,
    /// Only a GPU asks whether tiles are aligned.
    definitions: Option<&'k Definitions<'k>>,
}

impl Finder<'_> {
    /// The input that stands for a condition.
    fn flag(&mut self, condition: Value) -> Value {
        let number = *self.numbers.entry(condition).or_insert_with(|| {
            self.conditions.push(condition);
            self.conditions.len() - 1
        });
        self.builder.input(FIRST_FLAG + number % FLAGS, Scalar::Bool, Interval::of(Scalar::Bool))
    }
}

impl<'k> Rewrite<'k> for Finder<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        if let (Stmt::Tiles(op, span), Some(definitions)) = (statement, self.definitions)
            && let TileOp::Product(mut product) = op.map(|value| self.value(value))
        {
            let tests = op.tiles().map(|tile| self.unconditionally(|pass| definitions.aligned(tile, pass)));
            if let Some(tests) = tests.collect::<Option<Vec<_>>>() {
                let condition = self.unconditionally(|pass| pass.builder.and(tests[0], tests[tests.len() - 1]));
                product.is_aligned =
                    if self.builder.graph.constant(condition).is_some() { condition } else { self.flag(condition) };
            }
            return self.builder.emit(Stmt::Tiles(Box::new(TileOp::Product(product)), *span));
        }
        let (Some((fails, _)), Stmt::If { then, span, .. }) = (statement.as_check(), statement) else {
            return copy_statement(self, statement);
        };
        let fails = self.value(fails);
        let condition = self.builder.sufficient(fails, false, Available::Launch);
        if self.builder.graph.constant(condition).is_some() {
            return copy_statement(self, statement);
        }
        let holds = self.flag(condition);
        let needed = self.builder.not(holds);
        let test = self.builder.and(needed, fails);
        self.builder.begin_if(test, *span);
        self.list(then);
        self.builder.end_if();
        self.builder.assume(fails, false);
    }
}

/// Returns the kernel with flags on its checks, and the condition of each flag.
pub fn find_preconditions(kernel: &Kernel, for_gpu: bool, cancel: &AtomicBool) -> Result<(Kernel, Vec<Value>)> {
    let (builder, map) = (Builder::for_copy(kernel), CopyMap::new(kernel, cancel));
    let definitions = (for_gpu && kernel.body.iter().any(Stmt::multiplies_tiles)).then(|| Definitions::of(kernel));
    let mut pass =
        Finder { builder, map, conditions: vec![], numbers: FxHashMap::default(), definitions: definitions.as_ref() };
    let space = pass.space();
    pass.list(&kernel.body);
    let mut conditions = std::mem::take(&mut pass.conditions);
    pass.builder.forget_all();
    for (number, extra) in conditions.split_off(FLAGS.min(conditions.len())).into_iter().enumerate() {
        conditions[number % FLAGS] = pass.builder.and(conditions[number % FLAGS], extra);
    }
    Ok((pass.finish(space)?, conditions))
}
