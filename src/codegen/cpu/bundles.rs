//! Finds the loads, or the stores, by which each lane reaches adjacent scalars, such as a struct's fields.
//!
//! ```text
//! load m0[v * 16], load m0[v * 16 + 4], … + 8, … + 12    →    a vector from each lane, and a transpose
//! ```

use crate::diagnostic::OrBug;
use crate::ir::{Address, Kernel, MemoryId, Stmt, StmtId, Value, each_statement};
use crate::types::Scalar;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The most narrow scalars in a pixel.
const MAX_CHANNELS: usize = 4;

/// Accesses of one size, in the order of their addresses. Wide ones fill a vector.
pub struct Bundle<'k> {
    pub members: Vec<(&'k Address, Value)>,
    /// The member that does it all: the first load, or the last store.
    pub leader: StmtId,
}

#[derive(Default)]
pub struct Bundles<'k> {
    all: Vec<Bundle<'k>>,
    numbers: FxHashMap<StmtId, usize>,
}

/// For each index, scale and size, the accesses by offset, each with its position in the list.
type Window = BTreeMap<(Value, i64, usize), BTreeMap<i64, usize>>;

fn access(statement: &Stmt) -> Option<(&Address, Value)> {
    let (Stmt::Load(value, address) | Stmt::Store(address, value)) = statement else { return None };
    Some((address, *value))
}

impl<'k> Bundles<'k> {
    pub fn new(kernel: &'k Kernel) -> Bundles<'k> {
        let mut bundles = Bundles::default();
        bundles.find(kernel, &kernel.body);
        each_statement(&kernel.body, &mut |statement| statement.lists().for_each(|list| bundles.find(kernel, list)));
        bundles
    }

    pub fn of(&self, statement: &Stmt) -> Option<&Bundle<'k>> {
        self.numbers.get(&StmtId::of(statement)).map(|number| &self.all[*number])
    }

    /// The members of a bundle have nothing between them that they could not pass.
    fn find(&mut self, kernel: &Kernel, list: &'k [Stmt]) {
        let mut open = BTreeMap::<MemoryId, (bool, Window)>::new();
        for (position, statement) in list.iter().enumerate() {
            let Some((address, value)) = access(statement) else {
                // An assignment may end one of a block's regions.
                let is_own = kernel.space.threads.is_none() && matches!(statement, Stmt::Set(..));
                if !is_own && !matches!(statement, Stmt::Let(_) | Stmt::Get(..)) {
                    std::mem::take(&mut open).into_values().for_each(|window| self.close(list, window));
                }
                continue;
            };
            let (ty, stores) = (kernel.graph.ty(value), matches!(statement, Stmt::Store(..)));
            let key = (address.index, address.scale, ty.size());
            let is_apart = |window: &Window| window.get(&key).is_some_and(|run| !run.contains_key(&address.offset));
            if open
                .get(&address.memory)
                .is_some_and(|(stored, window)| *stored != stores || stores && !is_apart(window))
            {
                self.close(list, open.remove(&address.memory).or_bug("a window has gone"));
            }
            if !kernel.memory(address.memory).is_local() && (ty != Scalar::Bool || stores) {
                let (_, window) = open.entry(address.memory).or_insert((stores, Window::new()));
                window.entry(key).or_default().insert(address.offset, position);
            }
        }
        open.into_values().for_each(|window| self.close(list, window));
    }

    fn close(&mut self, list: &'k [Stmt], (stores, window): (bool, Window)) {
        for ((.., size), accesses) in window {
            let accesses = Vec::from_iter(accesses);
            for run in accesses.chunk_by(|(a, _), (b, _)| b - a == size as i64) {
                let is_pixel = stores && size < 4 && (2..=MAX_CHANNELS).contains(&run.len());
                let length = if is_pixel { run.len() } else { 16 / size };
                for members in run.chunks_exact(length).filter(|_| is_pixel || size >= 4) {
                    let positions = members.iter().map(|(_, position)| *position);
                    let leader = if stores { positions.clone().max() } else { positions.clone().min() };
                    self.numbers
                        .extend(positions.clone().map(|position| (StmtId::of(&list[position]), self.all.len())));
                    let members = positions.filter_map(|position| access(&list[position])).collect();
                    self.all.push(Bundle { members, leader: StmtId::of(&list[leader.or_bug("a bundle is empty")]) });
                }
            }
        }
    }
}
