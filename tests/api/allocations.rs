//! A warm launch allocates nothing.

use crate::{Outcome, SAXPY, engine};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

crate::cases!(a_warm_launch_allocates_nothing);

thread_local! {
    static COUNT: Cell<usize> = const { Cell::new(0) };
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

/// All that this thread has ever allocated.
pub fn allocated_bytes() -> usize {
    ALLOCATED.get()
}

/// The same, less what this thread has freed.
pub fn live_bytes() -> isize {
    ALLOCATED.get() as isize - FREED.get() as isize
}

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promises are the ones that this asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn a_warm_launch_allocates_nothing(device: &str) -> Outcome {
    let engine = engine(device);
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let (x, mut y) = (engine.array(&[1f32; 64])?, engine.zeros::<f32>(&[64])?);
    let mut launch = || (0..100).try_for_each(|_| saxpy.launch((2f32, &x, &mut y)));
    launch()?;
    let before = COUNT.get();
    launch()?;
    let count = COUNT.get() - before;
    // `debug` builds the tables of its race detector.
    assert!(count == 0 || device == "debug", "{count} allocations");
    assert_eq!(y.to_vec()?, [400.0; 64]);
    Ok(())
}
