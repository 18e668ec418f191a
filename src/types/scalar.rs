//! The scalar types.
//!
//! A scalar value travels as a `u64` in *canonical* form: a signed integer sign-extended, an unsigned
//! one zero-extended, a float as its bit pattern, a `bool` as 0 or 1.

use crate::diagnostic::{OrBug, bug};
use half::{bf16, f16};
use std::fmt;

/// A scalar type of the language.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

use Scalar::*;

impl Scalar {
    pub(crate) const ALL: [Scalar; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

    /// The name that scripts use.
    pub fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64"][self as usize]
    }

    pub(crate) fn from_name(name: &str) -> Option<Scalar> {
        Self::ALL.into_iter().find(|scalar| scalar.name() == name)
    }

    /// The size in bytes, which is also the alignment.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    #[inline]
    pub(crate) fn bits(self) -> u32 {
        self.size() as u32 * 8
    }
    #[inline]
    pub(crate) fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }
    #[inline]
    pub(crate) fn is_half(self) -> bool {
        matches!(self, F16 | BF16)
    }
    #[inline]
    pub(crate) fn is_int(self) -> bool {
        self != Bool && !self.is_float()
    }
    /// Whether this is a signed integer.
    #[inline]
    pub(crate) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// The unsigned integer of the same size.
    pub(crate) fn unsigned(self) -> Scalar {
        match self {
            Bool | I8 | U8 => U8,
            I16 | U16 | F16 | BF16 => U16,
            I32 | U32 | F32 => U32,
            I64 | U64 | F64 => U64,
        }
    }

    /// The canonical form of the value in the low bits of `raw`.
    #[inline]
    pub(crate) fn wrap(self, raw: u64) -> u64 {
        match self {
            Bool => u64::from(raw as u8 != 0),
            I8 => raw as i8 as u64,
            I16 => raw as i16 as u64,
            I32 => raw as i32 as u64,
            U8 => raw as u8 as u64,
            U16 | F16 | BF16 => raw as u16 as u64,
            U32 | F32 => raw as u32 as u64,
            I64 | U64 | F64 => raw,
        }
    }

    /// The least and greatest value of an integer type or `bool`.
    pub(crate) fn int_range(self) -> (i128, i128) {
        match self {
            Bool => (0, 1),
            _ if self.is_signed() => (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1),
            _ => (0, (1 << self.bits()) - 1),
        }
    }

    /// The number that a canonical integer or `bool` stands for.
    #[inline]
    pub(crate) fn to_int(self, bits: u64) -> i128 {
        if self.is_signed() { i128::from(bits as i64) } else { i128::from(bits) }
    }

    /// The exact value of a canonical float.
    #[inline(always)]
    pub(crate) fn to_f64(self, bits: u64) -> f64 {
        match self {
            F16 => f16::from_bits(bits as u16).to_f64(),
            BF16 => bf16::from_bits(bits as u16).to_f64(),
            F32 => f64::from(f32::from_bits(bits as u32)),
            F64 => f64::from_bits(bits),
            Bool | I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 => self.unfit_for("reading as a float"),
        }
    }

    /// Stops with an internal error. It is a function of its own so that inlined arithmetic stays small.
    #[cold]
    #[track_caller]
    pub(super) fn unfit_for(self, operation: impl fmt::Debug) -> ! {
        bug!("{operation:?} is applied to `{self}`")
    }

    /// The names that [`Self::constant`] knows.
    pub(crate) const CONSTANTS: [&str; 3] = ["MIN", "MAX", "EPSILON"];

    /// `T::MIN`, `T::MAX` or `T::EPSILON`.
    pub(crate) fn constant(self, name: &str) -> Option<u64> {
        let float = |max: f64, epsilon: f64| [-max, max, epsilon].map(|value| Some(self.round_from(value)));
        let values = match self {
            Bool => [None; 3],
            F16 => float(f16::MAX.into(), f16::EPSILON.into()),
            BF16 => float(bf16::MAX.into(), bf16::EPSILON.into()),
            F32 => float(f32::MAX.into(), f32::EPSILON.into()),
            F64 => float(f64::MAX, f64::EPSILON),
            I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 => {
                [Some(self.int_range().0 as u64), Some(self.int_range().1 as u64), None]
            }
        };
        values[Self::CONSTANTS.iter().position(|known| *known == name)?]
    }

    /// Reads a little-endian value from the start of `bytes`, which must hold one.
    #[inline]
    pub(crate) fn read(self, bytes: &[u8]) -> u64 {
        self.wrap(match self.size() {
            1 => bytes[0].into(),
            2 => u16::from_le_bytes([bytes[0], bytes[1]]).into(),
            4 => u32::from_le_bytes(*bytes.first_chunk().or_bug("a scalar is cut short")).into(),
            _ => u64::from_le_bytes(*bytes.first_chunk().or_bug("a scalar is cut short")),
        })
    }

    /// Writes a little-endian value to the start of `bytes`, which must have room.
    #[inline]
    pub(crate) fn write(self, bits: u64, bytes: &mut [u8]) {
        match self.size() {
            1 => bytes[0] = bits as u8,
            2 => bytes[..2].copy_from_slice(&(bits as u16).to_le_bytes()),
            4 => bytes[..4].copy_from_slice(&(bits as u32).to_le_bytes()),
            _ => bytes[..8].copy_from_slice(&bits.to_le_bytes()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
