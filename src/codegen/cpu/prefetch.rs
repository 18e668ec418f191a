//! Asks for memory ahead of the accesses that stream through it.
//!
//! With 128-bit vectors the processor's reorder buffer spans few cache lines, too few to keep memory busy.

use crate::ir::{Address, For, Kernel, Stmt};
use rustc_hash::FxHashMap;

pub const LINE: i64 = 64;
/// How many bytes ahead.
const DISTANCE: i64 = 6 << 10;
/// The same for a short loop down the rows of a block, each of which the block reads for only a few thousand bytes.
const IN_STRIP: i64 = 512;
const STRIP_ROWS: i128 = 16;

/// The accesses whose next run, for the next group or iteration, reaches the memory that follows theirs, each with how far
/// ahead to ask.
pub fn streaming(kernel: &Kernel) -> FxHashMap<*const Address, i64> {
    let mut found = FxHashMap::default();
    let mut lists: Vec<(&[Stmt], Option<&For>)> = vec![(&kernel.body, None)];
    while let Some((list, around)) = lists.pop() {
        for statement in list {
            match statement {
                Stmt::Load(_, address) | Stmt::Store(address, _) if kernel.memory(address.memory).is_global() => {
                    found.extend(distance(kernel, address, around).map(|bytes| (std::ptr::from_ref(address), bytes)))
                }
                Stmt::For(counted) => lists.push((&counted.body, Some(counted))),
                Stmt::Loop(_) => {}
                _ => lists.extend(statement.lists().map(|inner| (&inner[..], around))),
            }
        }
    }
    found
}

fn distance(kernel: &Kernel, address: &Address, around: Option<&For>) -> Option<i64> {
    let (graph, Some(counted)) = (&kernel.graph, around) else {
        return Some(between_blocks(kernel, address).unwrap_or(DISTANCE));
    };
    let iterations_apart = i128::from(graph.affine(address.index).factor(counted.index)) * i128::from(address.scale);
    let bytes = graph.number(counted.step)?.checked_mul(iterations_apart)?;
    if (LINE.into()..=DISTANCE.into()).contains(&bytes) {
        return Some(DISTANCE);
    }
    let is_wide = kernel.space.threads.is_some_and(|(_, threads)| threads as i64 * address.scale > IN_STRIP);
    (is_wide && graph.trip_range(counted).high <= STRIP_ROWS).then_some(IN_STRIP)
}

/// A block that reads a tile of several rows moves along each by only the tile's width, so the same number of bytes is not as far ahead.
fn between_blocks(kernel: &Kernel, address: &Address) -> Option<i64> {
    let ((_, threads), last) = kernel.space.threads.zip(kernel.space.axes.last())?;
    let step = kernel.graph.affine(address.index).factor(last.index).checked_mul(address.scale)?;
    let bytes = (threads as i64).checked_mul(address.scale)?;
    (1..bytes).contains(&step).then(|| (i128::from(DISTANCE) * i128::from(step) / i128::from(bytes)) as i64)
}
