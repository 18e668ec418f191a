//! The faults that only host code has. Those that it shares with kernels are [`crate::ir::Fault`]s.

use super::MAX_CONSTANT_STEPS;
use super::derivatives::MAX_TAPE_BYTES;
use super::memory::{MAX_HELD_BYTES, MAX_TEXT_BYTES};
use crate::diagnostic::errors;
use crate::types::Type;
use std::sync::Arc;

errors! {
    pub enum HostError: Fault {
        TooManyCalls { open: usize } => ("recursion is too deep: {open} calls are open");
        StackUsedUp => ("recursion is too deep: the stack is used up");
        TextTooLong => ("this text is longer than {MAX_TEXT_BYTES} bytes, which is the limit");
        VariablesTooLarge { bytes: usize } =>
            ("out of memory: variables hold {bytes} bytes of plain values, lists and text, and the limit is {MAX_HELD_BYTES}")
            .help("keep large data in an `Array`");
        NoMemoryForValue { bytes: usize } => ("out of memory: variables hold {bytes} bytes, and the host has no more")
            .help("keep large data in an `Array`");
        TapeTooLong => ("out of memory: the host's steps of a reverse pass may take {MAX_TAPE_BYTES} bytes");
        OtherOutline => ("a value and its derivative differ in the length of a `Vec`, or in a variant");
        Removed { index: usize } => ("the item {index} of this `Vec` was removed while it was being reached");
        EmptyPattern { function: &'static str } => ("`{function}` cannot look for an empty text");
        NotUtf8 { valid: usize } => ("these bytes are not UTF-8, from the one at {valid} on");
        NoSuchExtent { count: usize, shape: Vec<i64> } => ("no one extent for the -1 gives {shape:?} {count} elements");
        BadStatus { status: i64 } => ("an exit status is 0 to 255, and this is {status}");
        NegativeExtent { extent: i64 } => ("an extent cannot be negative, and this is {extent}");
        BlockOnly => ("only a block kernel can do this, and here it runs on the host");
        StillDependent { function: Arc<str> } => ("a type in `{function}` depends on a value that is not constant");
        ArgumentType { function: Arc<str>, param: Arc<str>, wanted: Type, given: Type } =>
            ("for these `const` values `{function}` takes `{param}` as `{wanted}`, not `{given}`");
    }
}

errors! {
    pub enum ConstantError: Fault {
        TooManySteps => ("this takes more than {MAX_CONSTANT_STEPS} steps");
        NeedsHost => ("a constant cannot use arrays, devices, files or `print`");
        HostFunction => ("a constant cannot call a host function");
        UnknownElements => ("the elements of an array are not known in a constant expression");
        ConstArgumentVaries { function: Arc<str> } => ("here the `const` arguments of `{function}` must be constants");
    }
}

errors! {
    pub enum LaunchError: Fault {
        Overlap { kernel: Arc<str>, written: Arc<str>, other: Option<Arc<str>> } => (
            "the kernel `{kernel}` writes to `{written}`, {}",
            other.as_ref().map_or("and two of its fields overlap".into(), |other| format!("which overlaps `{other}`"))
        ).help("a writable argument may share no element with another argument or a capture");
        ZeroStep { kernel: Arc<str>, index: Arc<str> } =>
            ("the range of `{index}` in the kernel `{kernel}` has a step of zero");
        TooManyPoints { kernel: Arc<str> } => ("the kernel `{kernel}` has more points than an `i64` can count");
        HostType { ty: Type } => ("a kernel cannot take `{ty}`, which is for host code");
        ForTheseArguments { cause: crate::diagnostic::Span } => .moved_from(*cause).label("for the arguments of this call");
    }
}
