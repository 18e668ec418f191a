//! What each scalar operation means, for the folder, the interpreter and the `debug` device.
//!
//! Every operation is total on the types that it takes. An integer division by zero gives 0 here; callers fault before they ask.

use super::Scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Not,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Round,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
}

/// Both operands have one type. A shift's count is taken modulo the width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Min,
    Max,
    MulHi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// How an atomic operation makes the new value from the old one and its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    Update(Binary),
    Swap,
    CompareSwap,
    Load,
    Store,
}

impl Binary {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "min", "max", "mul_hi"][self as usize]
    }
}

impl Compare {
    /// Whether it holds of two things that are in this order.
    pub fn holds_for(self, order: std::cmp::Ordering) -> bool {
        compare(self, Scalar::I64, order as i64 as u64, 0)
    }

    pub fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">="][self as usize]
    }

    /// The comparison that holds of two integers exactly when this one does not.
    pub fn negated(self) -> Compare {
        use Compare::*;
        [Ne, Eq, Ge, Gt, Le, Lt][self as usize]
    }

    /// The comparison that means the same with its operands swapped.
    pub fn swapped(self) -> Compare {
        use Compare::*;
        [Eq, Ne, Gt, Ge, Lt, Le][self as usize]
    }

    #[inline]
    fn of<T: PartialOrd>(self, a: T, b: T) -> bool {
        match self {
            Compare::Eq => a == b,
            Compare::Ne => a != b,
            Compare::Lt => a < b,
            Compare::Le => a <= b,
            Compare::Gt => a > b,
            Compare::Ge => a >= b,
        }
    }
}

impl Atomic {
    /// The value left in memory. `expected` matters to `CompareSwap` alone.
    pub fn apply(self, ty: Scalar, old: u64, operand: u64, expected: u64) -> u64 {
        match self {
            Atomic::Update(op) => binary(op, ty, old, operand),
            Atomic::Load => old,
            Atomic::CompareSwap if old != expected => old,
            Atomic::Swap | Atomic::Store | Atomic::CompareSwap => operand,
        }
    }
}

pub fn unary(op: Unary, ty: Scalar, a: u64) -> u64 {
    if ty.is_float() {
        let sign = 1 << (ty.bits() - 1);
        let x = ty.to_f64(a);
        return match op {
            Unary::Neg => a ^ sign,
            Unary::Abs => a & !sign,
            Unary::Sqrt => ty.round_from(x.sqrt()),
            Unary::Floor => ty.round_from(x.floor()),
            Unary::Ceil => ty.round_from(x.ceil()),
            Unary::Trunc => ty.round_from(x.trunc()),
            Unary::Round => ty.round_from(x.round_ties_even()),
            Unary::Not | Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros => ty.unfit_for(op),
        };
    }
    let unsigned = ty.unsigned().wrap(a);
    ty.wrap(match op {
        Unary::Neg => a.wrapping_neg(),
        Unary::Not if ty == Scalar::Bool => a ^ 1,
        Unary::Not => !a,
        Unary::Abs if ty.is_signed() => (a as i64).unsigned_abs(),
        Unary::CountOnes => unsigned.count_ones().into(),
        Unary::LeadingZeros => (unsigned.leading_zeros() - (64 - ty.bits())).into(),
        Unary::TrailingZeros => unsigned.trailing_zeros().min(ty.bits()).into(),
        Unary::Abs => a,
        Unary::Sqrt | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => ty.unfit_for(op),
    })
}

#[inline(always)]
pub fn binary(op: Binary, ty: Scalar, a: u64, b: u64) -> u64 {
    if ty.is_float() {
        return float_binary(op, ty, a, b);
    }
    let signed = ty.is_signed();
    let count = b as u32 & (ty.bits() - 1);
    ty.wrap(match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div | Binary::Rem if b == 0 => 0,
        Binary::Div if signed => (a as i64).wrapping_div(b as i64) as u64,
        Binary::Div => a / b,
        Binary::Rem if signed => (a as i64).wrapping_rem(b as i64) as u64,
        Binary::Rem => a % b,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << count,
        Binary::Shr if signed => (a as i64 >> count) as u64,
        Binary::Shr => a >> count,
        Binary::Min => ty.to_int(a).min(ty.to_int(b)) as u64,
        Binary::Max => ty.to_int(a).max(ty.to_int(b)) as u64,
        Binary::MulHi => (ty.to_int(a).wrapping_mul(ty.to_int(b)) >> ty.bits()) as u64,
    })
}

/// An `f64` has more than twice the digits of the other floats, so rounding through it is still rounding once.
#[inline(always)]
fn float_binary(op: Binary, ty: Scalar, a: u64, b: u64) -> u64 {
    let (x, y) = (ty.to_f64(a), ty.to_f64(b));
    ty.round_from(match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Rem => x % y,
        Binary::Min | Binary::Max => {
            let takes_first = !x.is_nan() && (y.is_nan() || x.total_cmp(&y).is_le() == (op == Binary::Min));
            if takes_first { x } else { y }
        }
        Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr | Binary::MulHi => ty.unfit_for(op),
    })
}

#[inline(always)]
pub fn compare(op: Compare, ty: Scalar, a: u64, b: u64) -> bool {
    if ty.is_signed() {
        op.of(a as i64, b as i64)
    } else if ty.is_float() {
        op.of(ty.to_f64(a), ty.to_f64(b))
    } else {
        op.of(a, b)
    }
}

/// `a * b + c`, rounded once, for `f32` and `f64`.
pub fn fma(ty: Scalar, a: u64, b: u64, c: u64) -> u64 {
    match ty {
        Scalar::F32 => {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }
        Scalar::F64 => f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits(),
        _ => ty.unfit_for("fma"),
    }
}
