//! What is wrong with a kernel that the type checker cannot see.

use super::Scope;
use crate::diagnostic::{Span, errors};

errors! {
    pub enum UniformityError: Refused {
        Divergent { scope: Scope, collective: Span, jump: Option<Span>, by_jump: bool }
            => ("{} must reach this operation together, and some may not", members(*scope))
            .label("this may differ between them")
            .with(jump, |wording, jump| wording.related(*jump, "so some may leave here"))
            .related(*collective, "while others wait here")
            .help(format!(
                "{} or decide for all with `block_any` or `ballot`",
                if *by_jump {
                    "keep every thread going, and guard only its own work with an `if`;"
                } else {
                    "move the operation out of the branch or loop,"
                }
            ));
        TilePlace => ("a tile's view and corner must be the same for every thread of a block, and here they may differ");
        Operand { scope: Scope } => (
            "`op`, what it captures, and the thread to broadcast from must be the same for {}, and here one may differ",
            members(*scope)
        );
    }
}

errors! {
    pub enum LimitError: Fault {
        SharedMemory { bytes: u128, limit: usize }
            => ("this kernel asks for {bytes} bytes of shared memory, and a block may have {limit}");
        Unrolling { iterations: i128, operations: usize } => (
            "this loop is too large to unroll: the limits are {iterations} iterations, and {operations} operations in a kernel"
        ).help("remove `#[unroll]`, or keep it on a short inner loop");
    }
}

fn members(scope: Scope) -> &'static str {
    match scope {
        Scope::Block => "every thread of a block",
        Scope::Warp => "every lane of a warp",
    }
}
