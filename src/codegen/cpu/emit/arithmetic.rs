//! The operations of `types::arithmetic`, on pieces. None can trap.

use super::simd::{Parts, Piece, Simd, vector_of};
use crate::diagnostic::bug;
use crate::types::Scalar;
use crate::types::arithmetic::{self, Binary, Compare, Unary};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I32, I32X4, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature};

pub fn integer_condition(op: Compare, signed: bool) -> IntCC {
    let condition = match op {
        Compare::Eq => IntCC::Equal,
        Compare::Ne => IntCC::NotEqual,
        Compare::Lt => IntCC::SignedLessThan,
        Compare::Le => IntCC::SignedLessThanOrEqual,
        Compare::Gt => IntCC::SignedGreaterThan,
        Compare::Ge => IntCC::SignedGreaterThanOrEqual,
    };
    if signed { condition } else { condition.unsigned() }
}

extern "C" fn float_remainder(a: f64, b: f64) -> f64 {
    f64::from_bits(arithmetic::binary(Binary::Rem, Scalar::F64, a.to_bits(), b.to_bits()))
}

impl Simd<'_> {
    /// The canonical form of the low bits.
    pub fn wrap(&mut self, ty: Scalar, piece: Piece) -> Piece {
        let spare = self.type_of(piece).lane_bits().saturating_sub(ty.bits());
        if ty.size() >= 4 || ty == Scalar::Bool || spare == 0 {
            return piece;
        }
        if !ty.is_signed() {
            return self.and_bits(piece, (1 << ty.bits()) - 1);
        }
        let high = self.shift_left(piece, spare);
        self.shift_right(high, spare, true)
    }

    pub fn unary(&mut self, op: Unary, ty: Scalar, a: Piece) -> Piece {
        if ty.is_float() {
            // Cranelift would build the sign's mask with two more instructions each time.
            let (is_vector, sign) = (self.type_of(a).is_vector(), 1 << (ty.bits() - 1));
            return match op {
                Unary::Neg if is_vector && self.is_x86 => {
                    let sign = self.constant_like(a, sign);
                    self.ins().bxor(a, sign)
                }
                Unary::Abs if is_vector && self.is_x86 => self.and_bits(a, sign - 1),
                Unary::Neg => self.ins().fneg(a),
                Unary::Abs => self.ins().fabs(a),
                Unary::Sqrt => self.ins().sqrt(a),
                Unary::Floor => self.ins().floor(a),
                Unary::Ceil => self.ins().ceil(a),
                Unary::Trunc => self.ins().trunc(a),
                Unary::Round => self.ins().nearest(a),
                Unary::Not | Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros => bug!("{op:?} of a float"),
            };
        }
        let result = match op {
            Unary::Not if ty == Scalar::Bool && !self.type_of(a).is_vector() => self.negated(a),
            Unary::Not => self.inverted(a),
            Unary::Neg => self.ins().ineg(a),
            Unary::Abs if ty.is_signed() => self.ins().iabs(a),
            Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros => {
                let unsigned = self.wrap(ty.unsigned(), a);
                return self.by_element(unsigned, unsigned, |simd, a, _| simd.count_bits(op, ty, a));
            }
            Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => a,
            Unary::Sqrt => bug!("the square root of an integer"),
        };
        self.wrap(ty, result)
    }

    fn count_bits(&mut self, op: Unary, ty: Scalar, unsigned: Piece) -> Piece {
        let spare = 32u32.saturating_sub(ty.bits());
        match op {
            Unary::CountOnes => self.ins().popcnt(unsigned),
            Unary::LeadingZeros => {
                let zeros = self.ins().clz(unsigned);
                self.plus(zeros, -i64::from(spare))
            }
            _ => {
                let ended = if spare > 0 { self.plus(unsigned, 1 << ty.bits()) } else { unsigned };
                self.ins().ctz(ended)
            }
        }
    }

    /// `known` is `b`, if that is a constant. A shift's count may be a scalar even if `a` is a vector.
    pub fn binary(&mut self, op: Binary, ty: Scalar, a: Piece, b: Piece, known: Option<u64>) -> Piece {
        if ty.is_float() {
            return self.float_binary(op, ty, a, b, known);
        }
        let signed = ty.is_signed();
        let result = match op {
            Binary::And => return self.both(a, b),
            Binary::Or => return self.ins().bor(a, b),
            Binary::Xor => return self.ins().bxor(a, b),
            Binary::Min => return if signed { self.ins().smin(a, b) } else { self.ins().umin(a, b) },
            Binary::Max => return if signed { self.ins().smax(a, b) } else { self.ins().umax(a, b) },
            Binary::MulHi => return self.high_product(ty, a, b),
            Binary::Shl | Binary::Shr if self.type_of(b).is_vector() => {
                return self.by_element(a, b, |simd, a, b| simd.binary(op, ty, a, b, None));
            }
            Binary::Shl | Binary::Shr => {
                let count = match known {
                    Some(count) => self.constant(I32, count & u64::from(ty.bits() - 1)),
                    None if ty.size() < 4 => self.and_bits(b, u64::from(ty.bits() - 1)),
                    None => b,
                };
                if op == Binary::Shr {
                    return if signed { self.ins().sshr(a, count) } else { self.ins().ushr(a, count) };
                }
                self.ins().ishl(a, count)
            }
            Binary::Add => match [a, b].map(|piece| self.known(piece)) {
                [_, Some(number)] => self.plus(a, number),
                [Some(number), _] => self.plus(b, number),
                _ => self.ins().iadd(a, b),
            },
            Binary::Sub => self.ins().isub(a, b),
            Binary::Mul => match known {
                Some(factor) => self.times(a, factor as i64),
                None => self.ins().imul(a, b),
            },
            Binary::Div => self.quotient(ty, a, b, known),
            Binary::Rem => {
                let quotient = self.quotient(ty, a, b, known);
                let whole = self.binary(Binary::Mul, ty, quotient, b, known);
                self.ins().isub(a, whole)
            }
        };
        self.wrap(ty, result)
    }

    fn high_product(&mut self, ty: Scalar, a: Piece, b: Piece) -> Piece {
        let signed = ty.is_signed();
        if ty.size() < 4 {
            let product = self.ins().imul(a, b);
            return self.shift_right(product, ty.bits(), signed);
        }
        if self.type_of(a) != I32X4 {
            let high = |simd: &mut Self, a, b| if signed { simd.ins().smulhi(a, b) } else { simd.ins().umulhi(a, b) };
            return self.by_element(a, b, high);
        }
        let [low, high] = [false, true].map(|high| {
            let (a, b) = (self.widen_half(a, high, signed), self.widen_half(b, high, signed));
            self.ins().imul(a, b)
        });
        self.pick_lanes(I32X4, low, high, |lane| 2 * lane + 1)
    }

    /// The high half of the product of a `u32` below 2^16 and a constant, as when a sum of pixels is divided. No lane widens.
    pub fn short_high_product(&mut self, short: Piece, factor: i64) -> Piece {
        let [high, low] = [factor >> 16, factor & 0xffff].map(|half| self.times(short, half));
        let carried = self.shift_right(low, 16, false);
        let sum = self.ins().iadd(high, carried);
        self.shift_right(sum, 16, false)
    }

    fn quotient(&mut self, ty: Scalar, a: Piece, b: Piece, known: Option<u64>) -> Piece {
        if let Some(divisor) = known.map(|bits| ty.to_int(bits)).filter(|divisor| *divisor != 0) {
            return self.constant_quotient(ty, a, divisor);
        }
        let is_vector = self.type_of(a).is_vector();
        if is_vector && (ty.size() == 8 || ty == Scalar::U32) {
            return self.by_element(a, b, |simd, a, b| simd.quotient(ty, a, b, None));
        }
        let one = self.constant_like(b, 1);
        if !is_vector && !ty.is_signed() {
            let safe = self.ins().umax(b, one);
            return self.ins().udiv(a, safe);
        }
        let quotient = if is_vector {
            // An `f64` has digits enough that its quotient truncates to the integer one.
            let (a, b) = (self.cast(Scalar::I32, Scalar::F64, &[a]), self.cast(Scalar::I32, Scalar::F64, &[b]));
            let exact = self.zip(&a, &b, |simd, a, b| simd.ins().fdiv(a, b));
            self.cast(Scalar::F64, Scalar::I32, &exact)[0]
        } else {
            let above = self.plus(b, 1);
            let may_trap = self.ins().icmp(IntCC::UnsignedLessThanOrEqual, above, one);
            let safe = self.choose(may_trap, one, b);
            self.ins().sdiv(a, safe)
        };
        let (negates, negated) = (self.compare_with(IntCC::Equal, b, u64::MAX), self.ins().ineg(a));
        self.choose(negates, negated, quotient)
    }

    /// Granlund and Montgomery's multiplication by the inverse, on magnitudes.
    fn constant_quotient(&mut self, ty: Scalar, a: Piece, divisor: i128) -> Piece {
        let wide = if ty.size() == 8 { Scalar::U64 } else { Scalar::U32 };
        let (size, digits) = (divisor.unsigned_abs(), divisor.unsigned_abs().next_power_of_two().trailing_zeros());
        if ty.is_signed() && divisor > 1 && size.is_power_of_two() {
            let sign = self.shift_right(a, wide.bits() - 1, true);
            let bias = self.shift_right(sign, wide.bits() - digits, false);
            let biased = self.ins().iadd(a, bias);
            return self.shift_right(biased, digits, true);
        }
        let magnitude = if ty.is_signed() { self.ins().iabs(a) } else { a };
        let quotient = if size.is_power_of_two() {
            self.shift_right(magnitude, digits, false)
        } else {
            let inverse = self.constant_like(a, ((((1 << digits) - size) << wide.bits()) / size + 1) as u64);
            let high = self.high_product(wide, magnitude, inverse);
            let rest = self.ins().isub(magnitude, high);
            let half = self.shift_right(rest, 1, false);
            let sum = self.ins().iadd(high, half);
            self.shift_right(sum, digits - 1, false)
        };
        if !ty.is_signed() {
            return quotient;
        }
        let sign = self.shift_right(a, wide.bits() - 1, true);
        let flipped = self.ins().bxor(quotient, sign);
        if divisor > 0 { self.ins().isub(flipped, sign) } else { self.ins().isub(sign, flipped) }
    }

    fn float_binary(&mut self, op: Binary, ty: Scalar, a: Piece, b: Piece, known: Option<u64>) -> Piece {
        match op {
            Binary::Add => self.ins().fadd(a, b),
            Binary::Sub => self.ins().fsub(a, b),
            Binary::Mul => self.ins().fmul(a, b),
            Binary::Div => self.ins().fdiv(a, b),
            Binary::Rem => self.by_element(a, b, Self::remainder),
            Binary::Min | Binary::Max => self.extreme(op == Binary::Min, a, b, known.map(|bits| ty.to_f64(bits))),
            Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr | Binary::MulHi => {
                bug!("{op:?} of floats")
            }
        }
    }

    /// The remainder of two `f32`s is exact, and so the same as that of their `f64`s.
    fn remainder(&mut self, a: Piece, b: Piece) -> Piece {
        let is_single = self.type_of(a) == F32;
        let operands = [a, b].map(|operand| if is_single { self.ins().fpromote(F64, operand) } else { operand });
        let mut signature = Signature::new(self.func.signature.call_conv);
        (signature.params, signature.returns) = (vec![AbiParam::new(F64); 2], vec![AbiParam::new(F64)]);
        let signature = self.import_signature(signature);
        let callee = self.constant(I64, (float_remainder as *const ()).expose_provenance() as u64);
        let call = self.ins().call_indirect(signature, callee, &operands);
        let result = self.inst_results(call)[0];
        if is_single { self.ins().fdemote(F32, result) } else { result }
    }

    /// `a` if it is less than `b`, or greater, and else `b`: one instruction on x86-64.
    pub fn first_if_beyond(&mut self, less: bool, a: Piece, b: Piece) -> Piece {
        let test =
            if less { self.ins().fcmp(FloatCC::LessThan, a, b) } else { self.ins().fcmp(FloatCC::LessThan, b, a) };
        let ty = self.type_of(a);
        if !ty.is_vector() {
            return self.ins().select(test, a, b);
        }
        let mask = self.reinterpret(ty, test);
        self.ins().bitselect(mask, a, b)
    }

    fn extreme(&mut self, least: bool, a: Piece, b: Piece, known: Option<f64>) -> Piece {
        if known.is_some_and(|b| !b.is_nan() && (b != 0.0 || b.is_sign_negative() == least)) {
            return self.first_if_beyond(least, a, b);
        }
        let ty = self.type_of(a);
        if !ty.is_vector() {
            // Masks stay in the float registers, where scalar conditions would not.
            let [a, b] = [a, b].map(|scalar| self.ins().splat(vector_of(ty), scalar));
            let found = self.extreme(least, a, b, None);
            return self.element(&[found], 0);
        }
        let found = self.first_if_beyond(least, a, b);
        let is_nan = self.ins().fcmp(FloatCC::Unordered, b, b);
        let found = self.choose(is_nan, a, found);
        // Equal numbers differ at most in the sign of a zero.
        let merged = if least { self.ins().bor(a, b) } else { self.ins().band(a, b) };
        let is_tie = self.ins().fcmp(FloatCC::Equal, a, b);
        self.choose(is_tie, merged, found)
    }

    /// Whether `a < b`, unsigned. x86-64 compares vectors only as signed. Flipping the signs here, and not in
    /// Cranelift, does it once for a repeated `b`.
    pub fn below(&mut self, a: &[Piece], b: &[Piece]) -> Parts {
        let ty = self.type_of(a[0]);
        if !(ty.is_vector() && self.is_x86) {
            return self.zip(a, b, |simd, a, b| simd.ins().icmp(IntCC::UnsignedLessThan, a, b));
        }
        let sign = self.constant(ty, 1 << (ty.lane_bits() - 1));
        let [a, b] = [a, b].map(|parts| self.map(parts, |simd, part| simd.ins().bxor(part, sign)));
        self.zip(&a, &b, |simd, a, b| simd.ins().icmp(IntCC::SignedLessThan, a, b))
    }

    pub fn compare(&mut self, op: Compare, ty: Scalar, a: Piece, b: Piece) -> Piece {
        if !ty.is_float() {
            // In a wider lane an unsigned integer is never negative, and signed comparisons of vectors are cheaper.
            let signed = ty.is_signed() || (ty.is_int() && ty.bits() < self.type_of(a).lane_bits());
            // x86-64 has only the opposite test. Its negation is then in sight, for a blend or a mask to absorb.
            if self.is_x86 && self.type_of(a).is_vector() && (op == Compare::Ne || signed && op == Compare::Le) {
                let opposite = self.ins().icmp(integer_condition(op.negated(), signed), a, b);
                return self.inverted(opposite);
            }
            return self.ins().icmp(integer_condition(op, signed), a, b);
        }
        let condition = match op {
            Compare::Eq => FloatCC::Equal,
            Compare::Ne => FloatCC::NotEqual,
            Compare::Lt => FloatCC::LessThan,
            Compare::Le => FloatCC::LessThanOrEqual,
            Compare::Gt => FloatCC::GreaterThan,
            Compare::Ge => FloatCC::GreaterThanOrEqual,
        };
        self.ins().fcmp(condition, a, b)
    }
}
