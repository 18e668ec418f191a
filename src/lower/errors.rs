//! What kernel code may not do. [`super::validate`] refuses it before a script runs; at a launch it is a fault.

use super::calls::MAX_CALL_DEPTH;
use super::messages::MAX_SHOWN;
use super::tiles::TILE_EXTENTS;
use super::{MAX_LOCAL_BYTES, MAX_SIZE};
use crate::diagnostic::{Span, errors};
use crate::ir::WARP;
use crate::types::Type;
use std::fmt;
use std::sync::Arc;

errors! {
    pub enum KernelError: Fault {
        HostOnly { call: Option<Span> } => ("only host code can do this, and here it runs in a kernel")
            .with(call, |wording, call| wording.related(*call, "called here"));
        HostVariable { name: Arc<str>, ty: Type } => ("a kernel cannot use `{name}`, which is a `{ty}`");
        WritingClosure { name: Arc<str> } => ("this closure writes to `{name}`, so it cannot be given to a launch")
            .help("have it return a value, or write a kernel that takes a `&mut`");
        NestedLaunch => ("a kernel cannot launch a kernel");
        Recursion { function: Arc<str>, kernel: KernelName } =>
            ("`{function}` calls itself, and kernel code may not recurse")
            .note(format!("it runs in {kernel}")).help("write a loop");
        CallsTooDeep { function: Arc<str> } =>
            ("calls nest more than {MAX_CALL_DEPTH} deep at `{function}`, and kernel code may not recurse");
        ConstArgumentVaries { param: Arc<str>, function: Arc<str> } =>
            ("in a kernel, the `const` argument `{param}` of `{function}` must be a constant");
        ChoiceAtRunTime => ("a kernel cannot choose between these while it runs");
        NotWritable => ("a kernel cannot write this")
            .help("of a bundle, it may write the elements of its arrays and nothing else");
        OverlappingAssignment => ("in a kernel, both sides of this assignment cannot be parts of one array")
            .help("write a loop");
        PrintedLengthVaries => ("a kernel prints a view only if its length is constant").help("print its elements");
        TooManyShown => ("a kernel's message shows at most {MAX_SHOWN} numbers");
        BlockOnly { kernel: KernelName } => ("only a block kernel can do this, and {kernel} is a flat kernel")
            .help("a block kernel has `blocks` and `threads` in its header");
        PartialWarp { threads: usize } =>
            ("a warp operation needs a block of whole warps, and {threads} threads are no multiple of {WARP}");
        TileThreads { threads: usize } => ("tiles need a block of 128 or 256 threads, and this one has {threads}");
        TileShape { shape: [usize; 2] } => (
            "each extent of a tile or fragment must be a multiple of {}, up to {}, and this one is {}",
            TILE_EXTENTS.0, TILE_EXTENTS.1, by(shape)
        ).note("a tile may stick out of its matrix");
        TileElement { element: Type } => ("a tile holds `f16` or `bf16`, and this matrix holds `{element}`")
            .help("`convert` it before the launch");
        TileSource { name: Arc<str> } =>
            ("a tile is loaded from a matrix argument that the kernel only reads, and `{name}` is not one");
        TileTarget => ("a tile is stored to an argument or to shared memory, and this is a thread's own variable");
        ProductShapes { left: [usize; 2], right: [usize; 2], sums: [usize; 2], threads: usize } =>
            ("`mma` cannot add {} times {} to sums of {}", by(left), by(right), by(sums))
            .note(format!("a fragment has {} rows in a block of {threads} threads", threads / 2));
        TooManyOperations { kernel: KernelName } =>
            ("with its calls inlined, {kernel} has more than {MAX_SIZE} operations, which is the limit");
        TooMuchLocalMemory { kernel: KernelName, bytes: usize } =>
            ("each thread of {kernel} needs {bytes} bytes of local memory, and the limit is {MAX_LOCAL_BYTES}")
            .help("keep large data in an `Array`, and pass it as a view");
    }
}

errors! {
    pub enum RaceWarning: Warning {
        OnePlace { name: Arc<str> } => ("every point of this kernel writes the same place in `{name}`, which is a race")
            .help("to add up, use `atomic_add(&mut place, value)`; to write once, test the point, as in `if i == 0`");
        LoadedIndex { name: Arc<str> } => ("points that load the same index race to update `{name}`")
            .help("use `atomic_add(&mut place, value)`, or `#[allow]` this if the indices all differ");
        InKernel { span: Span } => .related(*span, "this kernel reaches it");
    }
}

fn by([rows, columns]: &[usize; 2]) -> String {
    format!("{rows} × {columns}")
}

/// `None` where a closure is validated apart from the kernel that it is for.
#[derive(Debug)]
pub struct KernelName(pub Option<Arc<str>>);

impl fmt::Display for KernelName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(name) => write!(out, "`{name}`"),
            None => out.write_str("the kernel that this function is passed to"),
        }
    }
}
