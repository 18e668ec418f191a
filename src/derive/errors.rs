//! What cannot be differentiated. It is refused, even if it is found only as a script runs.

use crate::diagnostic::{Span, errors};
use crate::types::Type;
use std::sync::Arc;

const REMEDY: &str = "give the step a reverse of its own with `with_gradient`, or hold its input with `stop_gradient`";

errors! {
    pub enum DeriveError: Refused {
        BlockKernel { kernel: Arc<str>, in_library: bool } => (
            "cannot differentiate {}",
            if *in_library { "this function of the library".into() } else { format!("the block kernel `{kernel}`") }
        ).help(REMEDY);
        BlockOperation => ("a function that is differentiated in a kernel cannot use its block")
            .help("do this outside the function");
        AtomicResult => ("cannot differentiate through the result of an atomic operation")
            .note("it depends on the order in which points run").help(REMEDY);
        AtomicOperation => ("of the atomic operations, only `atomic_add` and `atomic_sub` can be differentiated")
            .help(REMEDY);
        Bits => ("cannot differentiate through the bits of a float")
            .note("`bitcast` and `reinterpret` use them, and so do the library's `eigh` and `svd`").help(REMEDY);
        OpenLoop => ("in a kernel, a loop that is differentiated in reverse needs constant bounds")
            .help("give it constant bounds and `break` early, use `jvp`, or differentiate the launch from the host");
        Frozen => ("a function that is differentiated may not write to its argument or to what it captures")
            .help("write to a `copy`");
        CapturedByStep => ("the functions given to `with_gradient` may not capture what is being differentiated")
            .help("make it a part of their argument");
        Rewritten { path: String } => ("`checkpoint` would read `{path}` again, which has been written under the derivative")
            .help("read it before the `checkpoint`");
        Unfit { ty: Type } => ("a derivative cannot have the type `{ty}`")
            .note("it holds no function, borrow or region, and no `Array` of enums with floats");
        Leaves => ("cannot differentiate through the application's functions, or across a cluster").help(REMEDY);
        ConstArgument { param: Arc<str>, function: Arc<str> } =>
            ("cannot differentiate by `{param}`, since `{function}` uses it as a constant").help("drop its `const`");
        Start { span: Span } => .related(*span, "the derivative is taken here");
        Remembering => .help("a reverse pass remembers what it needs; `checkpoint` runs a part again instead");
    }
}
