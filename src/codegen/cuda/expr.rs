//! Scalar operations as C expressions that have no undefined behaviour.
//!
//! Each scalar type has a C type of its own name. Integer arithmetic is unsigned unless it is known not to wrap.

use crate::check::native::Approximation;
use crate::diagnostic::bug;
use crate::ir::{Graph, Interval, Op, Value};
use crate::types::Scalar::{self, *};
use crate::types::arithmetic::{Binary, Unary};

/// A C expression, with the range of its value if it is an integer.
pub struct CExpr {
    pub text: String,
    pub range: Interval,
}

/// The unsigned type that C computes in for one of this size.
pub fn word(ty: Scalar) -> Scalar {
    if ty.size() == 8 { U64 } else { U32 }
}

/// The bits of a value, as the unsigned integer of its size.
pub fn to_bits(ty: Scalar, text: &str) -> String {
    match ty {
        F32 => format!("__float_as_uint({text})"),
        F64 => format!("(u64)__double_as_longlong({text})"),
        _ => format!("({}){text}", ty.unsigned()),
    }
}

/// The value whose bits are the low ones of an integer.
pub fn from_bits(ty: Scalar, text: &str) -> String {
    match ty {
        F32 => format!("__uint_as_float({text})"),
        F64 => format!("__longlong_as_double({text})"),
        Bool => format!("((u8)({text}) != 0)"),
        _ => format!("({ty})({text})"),
    }
}

pub fn name(graph: &Graph, value: Value) -> String {
    let (Some(bits), ty) = (graph.constant(value), graph.ty(value)) else { return value.to_string() };
    match ty {
        Bool => (bits != 0).to_string(),
        I32 if bits as i32 >= 0 => bits.to_string(),
        F32 | F64 => from_bits(ty, &format!("{bits:#x}u{}", if ty == F64 { "ll" } else { "" })),
        _ => format!("({ty}){:#x}ull", ty.unsigned().wrap(bits)),
    }
}

/// The low bits of a wider integer.
///
/// NVRTC would do the arithmetic before it in 16 bits, which its assembler gets wrong: it compares `neg.s16` of -32768 as
/// if it were 32768, and drops `not.b16` of a value that a branch has made known.
fn wrapped(ty: Scalar, text: &str) -> String {
    if matches!(ty, I8 | U8 | I16 | U16) { format!("({ty})gk_opaque({text})") } else { format!("({ty})({text})") }
}

fn unary(op: Unary, ty: Scalar, a: &str) -> String {
    let (suffix, word, bits) = (if ty == F32 { "f" } else { "" }, word(ty), to_bits(ty, a));
    let long = if ty.size() == 8 { "ll" } else { "" };
    match op {
        Unary::Neg if ty.is_float() => format!("-{a}"),
        Unary::Neg => wrapped(ty, &format!("0u - ({word}){a}")),
        Unary::Not if ty == Bool => format!("!{a}"),
        Unary::Not => wrapped(ty, &format!("~{a}")),
        Unary::Abs if ty.is_float() => format!("fabs{suffix}({a})"),
        Unary::Abs => wrapped(ty, &format!("{a} < 0 ? 0u - ({word}){a} : ({word}){a}")),
        Unary::Sqrt => format!("sqrt{suffix}({a})"),
        Unary::Floor => format!("floor{suffix}({a})"),
        Unary::Ceil => format!("ceil{suffix}({a})"),
        Unary::Trunc => format!("trunc{suffix}({a})"),
        Unary::Round => format!("rint{suffix}({a})"),
        Unary::CountOnes => format!("({ty})__popc{long}({bits})"),
        Unary::LeadingZeros => format!("({ty})(__clz{long}({bits}) - {})", word.bits() - ty.bits()),
        Unary::TrailingZeros => format!("({ty})min(__clz{long}(__brev{long}({bits})), {})", ty.bits()),
    }
}

pub fn binary(op: Binary, ty: Scalar, left: &CExpr, right: &CExpr) -> String {
    let (a, b, symbol, word) = (&left.text, &right.text, op.symbol(), word(ty));
    let may_be = |number: i128| Interval::exactly(number).within(right.range);
    match op {
        Binary::Rem if ty.is_float() => format!("fmod{}({a}, {b})", if ty == F32 { "f" } else { "" }),
        Binary::Min | Binary::Max if ty.is_float() => format!("gk_{symbol}({a}, {b})"),
        _ if ty.is_float() => format!("{a} {symbol} {b}"),
        Binary::And | Binary::Or => format!("({ty})({a} {symbol} {b})"),
        Binary::Xor => wrapped(ty, &format!("{a} ^ {b}")),
        Binary::Add | Binary::Sub | Binary::Mul => match Interval::binary(op, ty, left.range, right.range) {
            Some(range) if ty.is_signed() && range.fits(ty) => wrapped(ty, &format!("{a} {symbol} {b}")),
            _ => wrapped(ty, &format!("({word}){a} {symbol} ({word}){b}")),
        },
        Binary::Div | Binary::Rem => {
            let by_minus_one = if op == Binary::Div { unary(Unary::Neg, ty, a) } else { "0".into() };
            let zero = if may_be(0) { format!("{b} == 0 ? 0 : ") } else { String::new() };
            let minus_one = if may_be(-1) { format!("{b} == -1 ? {by_minus_one} : ") } else { String::new() };
            format!("({ty})({zero}{minus_one}{a} {symbol} {b})")
        }
        Binary::Shl => format!("({ty})(({word}){a} << ({b} & {}))", ty.bits() - 1),
        Binary::Shr => format!("({ty})({a} >> ({b} & {}))", ty.bits() - 1),
        Binary::Min | Binary::Max => format!("({a} {} {b} ? {a} : {b})", if op == Binary::Min { '<' } else { '>' }),
        Binary::MulHi => match ty {
            I32 => format!("__mulhi({a}, {b})"),
            U32 => format!("__umulhi({a}, {b})"),
            I64 => format!("__mul64hi({a}, {b})"),
            U64 => format!("__umul64hi({a}, {b})"),
            _ => format!("({ty})((u32){a} * (u32){b} >> {})", ty.bits()),
        },
    }
}

fn cast(from: Scalar, to: Scalar, a: &str) -> String {
    let (least, most) = to.int_range();
    match to {
        _ if from.is_half() => format!("gk_from_{from}({a})"),
        F16 | BF16 => format!("gk_to_{to}({a})"),
        I32 | U32 | I64 | U64 if from.is_float() => format!("gk_to_{to}({a})"),
        I8 | U8 | I16 | U16 if from.is_float() => format!("({to})min(max(gk_to_i32({a}), {least}), {most})"),
        I8 | U8 | I16 | U16 if from.size() > 2 => wrapped(to, a),
        _ => format!("({to}){a}"),
    }
}

/// Whether it is a 32-bit integer plus or minus a constant, which may wrap. Where NVRTC 13.0 can tell that it does, it
/// may widen the operand in place of the result.
fn is_wrapping_offset(graph: &Graph, value: Value) -> bool {
    let (Op::Binary(op @ (Binary::Add | Binary::Sub), a, b), ty @ (I32 | U32)) = (graph.op(value), graph.ty(value))
    else {
        return false;
    };
    let fits = Interval::binary(op, ty, graph.range(a), graph.range(b)).is_some_and(|range| range.fits(ty));
    !fits && [a, b].iter().any(|operand| graph.constant(*operand).is_some())
}

/// How a pure value is computed.
pub fn definition(graph: &Graph, value: Value) -> String {
    let (ty, from) = (graph.ty(value), graph.operand_type(value));
    let name = |operand: Value| name(graph, operand);
    let typed = |operand: Value| CExpr { text: name(operand), range: graph.range(operand) };
    match graph.op(value) {
        Op::Constant(_) | Op::Input(_) | Op::Bound => bug!("a statement computes {value}, which has no operands"),
        Op::Unary(op, a) => unary(op, ty, &name(a)),
        Op::Binary(op, a, b) => binary(op, ty, &typed(a), &typed(b)),
        Op::Compare(op, a, b) => format!("{} {} {}", name(a), op.symbol(), name(b)),
        Op::Below(a, b) => format!("{} < {}", to_bits(from, &name(a)), to_bits(from, &name(b))),
        Op::Fma(a, b, c) => format!("fma{}({}, {}, {})", if ty == F32 { "f" } else { "" }, name(a), name(b), name(c)),
        Op::Select(test, a, b) => format!("{} ? {} : {}", name(test), name(a), name(b)),
        Op::Cast(a) if matches!(ty, I64 | U64) && is_wrapping_offset(graph, a) => {
            format!("({ty})({from})gk_opaque({})", name(a))
        }
        Op::Cast(a) => cast(from, ty, &name(a)),
        Op::Bitcast(a) => from_bits(ty, &to_bits(from, &name(a))),
        Op::Held(_) | Op::Slope(..) | Op::Step(..) => bug!("a rule of differentiation has reached CUDA"),
        Op::Approximate(kind, a) => {
            let instruction = match kind {
                Approximation::Exp2 => "ex2",
                Approximation::Log2 => "lg2",
                Approximation::Sin => "sin",
                Approximation::Cos => "cos",
                Approximation::Rsqrt => "rsqrt",
                Approximation::Tanh => "tanh",
                Approximation::Sqrt => "sqrt",
                Approximation::Reciprocal => "rcp",
            };
            format!("gk_{instruction}({})", name(a))
        }
    }
}
