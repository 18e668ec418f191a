//! Register promotion: a place that each iteration of a loop stores to stays in a variable meanwhile.
//!
//! ```text
//! for k in 0..n { store m0[i] = (load m0[i]) + f(k) }
//!     →    if 0 < n { x = load m0[i] }; for k in 0..n { x += f(k) }; if 0 < n { store m0[i] = x }
//! ```

use crate::diagnostic::Result;
use crate::ir::{
    Address, Builder, CopyMap, Effects, For, Interval, Kernel, Rewrite, Stmt, Value, Var, copy_statement,
    each_statement,
};
use crate::types::Scalar;
use crate::types::arithmetic::Compare;
use rustc_hash::FxHashSet;
use std::sync::atomic::AtomicBool;

/// More would not stay in registers.
const MAX_PLACES: usize = 8;

type Place<'k> = (&'k Address, Scalar);

fn place<'k>(kernel: &Kernel, statement: &'k Stmt) -> Option<Place<'k>> {
    let (Stmt::Load(value, address) | Stmt::Store(address, value)) = statement else { return None };
    Some((address, kernel.graph.ty(*value)))
}

fn is_same((a, a_type): Place, (b, b_type): Place) -> bool {
    (a.memory, a.index, a.scale, a.offset, a_type) == (b.memory, b.index, b.scale, b.offset, b_type)
}

fn are_apart((a, a_type): Place, (b, b_type): Place) -> bool {
    let ends_before =
        |first: &Address, ty: Scalar, second: &Address| first.offset.saturating_add(ty.size() as i64) <= second.offset;
    a.memory != b.memory
        || (a.index, a.scale) == (b.index, b.scale) && (ends_before(a, a_type, b) || ends_before(b, b_type, a))
}

/// The places that each iteration stores to, and that nothing in the loop can reach in another way.
fn accumulators<'k>(kernel: &Kernel, statement: &'k Stmt) -> Vec<Place<'k>> {
    let Stmt::For(counted) = statement else { return vec![] };
    let mut found: Vec<Place> = Vec::new();
    let stores = counted.body.iter().filter(|inner| matches!(inner, Stmt::Store(..)));
    for stored in stores.filter_map(|inner| place(kernel, inner)).take(MAX_PLACES) {
        found.extend(found.iter().all(|known| !is_same(*known, stored)).then_some(stored));
    }
    // Another thread, or whoever sees a fault, could tell that a store has been put off.
    let is_seen = |inner: &Stmt| {
        inner.is_collective() || matches!(inner, Stmt::Atomic { .. } | Stmt::Fence | Stmt::Fault(_) | Stmt::Print(_))
    };
    if found.is_empty() || statement.contains(&is_seen) || statement.may_leave() {
        return vec![];
    }
    let mut inside = FxHashSet::<Value>::default();
    each_statement(std::slice::from_ref(statement), &mut |inner| {
        inside.extend(inner.result());
        if let Some(other) = place(kernel, inner) {
            found.retain(|own| is_same(*own, other) || are_apart(*own, other));
        }
    });
    found.retain(|(address, _)| !inside.contains(&address.index));
    found
}

struct Promoter<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    /// Those of the loops around the current statement.
    promoted: Vec<(Place<'k>, Var)>,
}

impl<'k> Promoter<'k> {
    fn variable(&self, place: Place) -> Option<Var> {
        self.promoted.iter().find(|(own, _)| is_same(*own, place)).map(|(_, variable)| *variable)
    }

    fn promote(&mut self, counted: &'k For, places: Vec<Place<'k>>) {
        let (header, outer) = (self.header(counted), self.promoted.len());
        let runs =
            self.builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, header.start, header.end);
        let moved = places.into_iter().map(|place @ (_, ty)| (place, self.builder.variable(ty, Interval::of(ty))));
        let moved: Vec<_> = moved.collect();
        // A place may be out of range if the loop does not run.
        self.builder.begin_if(runs, counted.span);
        for ((address, ty), variable) in &moved {
            let address = self.address(address);
            let old = self.builder.load(address, *ty);
            self.builder.set(*variable, old);
        }
        self.builder.end_if();
        self.promoted.extend(&moved);
        self.counted(counted, header);
        self.promoted.truncate(outer);
        self.builder.begin_if(runs, counted.span);
        for ((address, _), variable) in moved {
            let (address, new) = (self.address(address), self.builder.get(variable));
            self.builder.store(address, new);
        }
        self.builder.end_if();
    }
}

impl<'k> Rewrite<'k> for Promoter<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn effects(&mut self, body: &[Stmt]) -> Effects {
        let variables = self.promoted.iter().map(|(_, variable)| *variable).collect();
        let mut effects = Effects { variables, ..Effects::default() };
        self.map.add_effects(&mut self.builder, body, &mut effects);
        effects
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let mut places = accumulators(self.map.from, statement);
        places.retain(|place| self.variable(*place).is_none());
        match (statement, place(self.map.from, statement).and_then(|place| self.variable(place))) {
            (Stmt::For(counted), _) if !places.is_empty() => self.promote(counted, places),
            (Stmt::Load(old, _), Some(variable)) => self.map.define(*old, self.builder.get(variable)),
            (Stmt::Store(_, value), Some(variable)) => {
                let value = self.value(*value);
                self.builder.set(variable, value);
            }
            _ => copy_statement(self, statement),
        }
    }
}

/// `None` if no loop has such a place.
pub fn promote_accumulators(kernel: &Kernel, cancel: &AtomicBool) -> Result<Option<Kernel>> {
    let promoter =
        || Promoter { builder: Builder::for_copy(kernel), map: CopyMap::new(kernel, cancel), promoted: vec![] };
    kernel.contains(|statement| !accumulators(kernel, statement).is_empty()).then(|| promoter().run()).transpose()
}
