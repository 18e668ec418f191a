//! The instructions of a routine. The destination comes first.

use super::Scalars;
use crate::check::tree::{ExprId, LocalId};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// A value of several scalars is named by the first of its registers.
pub type Register = u32;
/// A label while compiling, and then an index into the code.
pub type Target = u32;
/// An index into `Routine::sites`.
pub type Site = u32;

#[derive(Clone, Copy)]
pub enum Instruction {
    Move(Register, Register),
    // The commonest cases of `Binary`, which need no second dispatch.
    AddI64(Register, Register, Register),
    SubI64(Register, Register, Register),
    MulI64(Register, Register, Register),
    AddF64(Register, Register, Register),
    SubF64(Register, Register, Register),
    MulF64(Register, Register, Register),
    /// Never an integer division by zero.
    Binary(Binary, Scalar, Register, Register, Register),
    Divide(Binary, Scalar, Register, Register, Register, Site),
    Unary(Unary, Scalar, Register, Register),
    /// From the first type to the second.
    Cast(Scalar, Scalar, Register, Register),
    Compare(Compare, Scalar, Register, Register, Register),
    Fma(Scalar, Register, [Register; 3]),

    Jump(Target),
    JumpUnless(Register, Target),
    JumpUnlessCompare(Compare, Scalar, Register, Register, Target),
    /// The jump back to a loop's start, which counts as a step.
    Again(Target),
    /// `state` is three registers: the start, which becomes the index; the end, which becomes the number of rounds
    /// after this one; and the step. Jumps if there are no rounds.
    BeginRange {
        state: Register,
        ty: Scalar,
        inclusive: bool,
        empty: Target,
        site: Site,
    },
    /// Jumps back with the next index, if there is one.
    NextRound(Register, Target),
    Assert(Register, Site),

    /// Faults unless the index is below the length.
    CheckIndex {
        index: Register,
        ty: Scalar,
        len: u32,
        site: Site,
    },
    /// Reads the register that lies `distance`'s value after `first`.
    Pick {
        into: Register,
        first: Register,
        distance: Register,
    },
    Put {
        first: Register,
        distance: Register,
        from: Register,
    },
    Extent {
        into: Register,
        view: LocalId,
        axis: u8,
    },
    /// Checks an index into a view, and moves `offset` on by it: from the view's start if `axis` is 0.
    Locate {
        offset: Register,
        view: LocalId,
        axis: u8,
        index: Register,
        ty: Scalar,
        site: Site,
    },
    /// Reads from what a variable holds, borrows or views, at the sum of two byte offsets.
    Load {
        into: Register,
        holder: LocalId,
        offset: Register,
        further: u32,
        ty: Scalar,
    },
    Store {
        holder: LocalId,
        offset: Register,
        further: u32,
        ty: Scalar,
        from: Register,
    },

    /// An index into `Routine::escapes`.
    Escape(u32),
    /// Ends the locals from the first number up to the second.
    EndLocals(u32, u32),
    /// A function's call of itself, with all its arguments' scalars in a row.
    Recurse {
        into: Register,
        args: Register,
        site: Site,
    },
    Finish,
}

impl Instruction {
    /// The one register that it writes, if any other would do as well.
    pub fn destination(&mut self) -> Option<&mut Register> {
        use Instruction::*;
        match self {
            AddI64(into, ..) | SubI64(into, ..) | MulI64(into, ..) | AddF64(into, ..) | SubF64(into, ..) => Some(into),
            MulF64(into, ..) | Binary(_, _, into, ..) | Divide(_, _, into, ..) | Unary(_, _, into, _) => Some(into),
            Cast(_, _, into, _) | Compare(_, _, into, ..) | Fma(_, into, _) => Some(into),
            Pick { into, .. } | Extent { into, .. } | Load { into, .. } => Some(into),
            _ => None,
        }
    }

    pub fn target(&mut self) -> Option<&mut Target> {
        use Instruction::*;
        match self {
            Jump(target) | JumpUnless(_, target) | JumpUnlessCompare(.., target) | Again(target) => Some(target),
            BeginRange { empty: target, .. } | NextRound(_, target) => Some(target),
            _ => None,
        }
    }
}

/// A variable that lives in registers.
#[derive(Clone)]
pub struct Held {
    pub local: LocalId,
    pub first: Register,
    pub scalars: Scalars,
}

/// Where a loop's `break` and `continue` go.
#[derive(Clone)]
pub struct Exits {
    pub leave: Target,
    pub next: Target,
    pub result: (Register, Scalars),
}

/// An expression that the tree runs.
pub struct Escape {
    pub id: ExprId,
    pub spilled: Vec<Held>,
    pub reloaded: Vec<Held>,
    pub result: (Register, Scalars),
    /// Those of the routine's innermost loop around it.
    pub exits: Option<Exits>,
}
