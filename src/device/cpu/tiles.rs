//! What a kernel's code calls for an operation on tiles.

use crate::codegen::cpu::abi::TileCall;
use crate::device::tiles::{self, Fragment, Window};
use crate::ir::{Tile, TileOp};

/// # Safety
/// `words` are those that the code has written for this call, and its launch is still running.
pub unsafe fn run(call: &TileCall, words: &[u64]) {
    let &TileCall { ref op, threads, lanes, local_bytes } = call;
    let (memories, rest) = words.split_at(op.tiles().count());
    let (fragments, values) = rest.split_at(op.fragments().count());
    let [mut memories, mut fragments, mut values] = [memories, fragments, values].map(|words| words.iter().copied());
    let mut window = |_: &Tile| Window::of_tile(memories.next().unwrap_or(0), &mut values);
    // Local memory interleaves the lanes of a group.
    let mut fragment = |_, columns: usize, size: usize| {
        let (first, groups) = (fragments.next().unwrap_or(0), (0..threads).step_by(lanes));
        let starts = groups.flat_map(|group| (0..lanes).map(move |lane| group * local_bytes + lane * size));
        Fragment::new(starts.map(|start| first + start as u64), lanes * size, columns)
    };
    // SAFETY: the fragments are in this worker's scratch, and each matrix is a view that the kernel has checked.
    unsafe {
        match op {
            TileOp::Load(_) => {}
            TileOp::Product(product) => tiles::multiply(product, threads, window, fragment),
            TileOp::Store { tile, fragment: memory } => {
                let store = match tile.element.size() {
                    1 => tiles::store::<u8>,
                    2 => tiles::store::<u16>,
                    4 => tiles::store::<u32>,
                    _ => tiles::store::<u64>,
                };
                store(&fragment(*memory, tile.shape[1], tile.element.size()), tile.shape[0], &window(tile));
            }
        }
    }
}
