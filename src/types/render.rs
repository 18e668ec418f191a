//! Plain values as text. A format applies to each scalar inside a value, as in Rust.

use super::format::{Align, Spec, Style};
use super::{Scalar, Type};
use std::fmt::{Debug, Display, LowerExp};

fn number<T: Debug + Display + LowerExp>(value: T, spec: &Spec, is_float: bool) -> String {
    // Rust adds one to the precision of an exponent form, within 16 bits.
    let exponent = || match spec.precision.map(|digits| digits.min(u16::MAX as usize - 1)) {
        Some(digits) => format!("{value:.digits$e}"),
        None => format!("{value:e}"),
    };
    match (spec.style, spec.precision) {
        (Style::LowerExp, _) => exponent(),
        (Style::UpperExp, _) => exponent().replace('e', "E"),
        (_, Some(digits)) if is_float => format!("{value:.digits$}"),
        _ => format!("{value:?}"),
    }
}

pub fn render_scalar(ty: Scalar, bits: u64, spec: &Spec, out: &mut String) {
    let unsigned = ty.unsigned().wrap(bits);
    let (prefix, text) = match (ty, spec.style) {
        (Scalar::Bool, _) => return spec.pad(if bits == 0 { "false" } else { "true" }, Align::Left, out),
        (Scalar::F64, _) => ("", number(f64::from_bits(bits), spec, true)),
        _ if ty.is_float() => ("", number(ty.to_f64(bits) as f32, spec, true)),
        (_, Style::LowerHex) => ("0x", format!("{unsigned:x}")),
        (_, Style::UpperHex) => ("0x", format!("{unsigned:X}")),
        (_, Style::Binary) => ("0b", format!("{unsigned:b}")),
        (_, Style::Octal) => ("0o", format!("{unsigned:o}")),
        _ => ("", number(ty.to_int(bits), spec, false)),
    };
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => ("-", digits),
        None => (if spec.plus && text != "NaN" { "+" } else { "" }, &text[..]),
    };
    let prefix = if spec.alternate { prefix } else { "" };
    let zeros = if spec.zero { spec.width.saturating_sub(sign.len() + prefix.len() + digits.len()) } else { 0 };
    spec.pad(&format!("{sign}{prefix}{}{digits}", "0".repeat(zeros)), Align::Right, out);
}

impl Type {
    /// Above this many elements, an array prints shortened.
    pub(crate) const LONGEST_PRINTED: usize = 1000;

    /// Appends `[a, b, …]`. When `shortened`, only three entries stand at each end.
    pub(crate) fn render_list<E>(
        len: usize,
        shortened: bool,
        out: &mut String,
        mut entry: impl FnMut(usize, &mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        out.push('[');
        let mut at = 0;
        while at < len {
            out.push_str(if at > 0 { ", " } else { "" });
            if shortened && at == 3 && len > 6 {
                out.push_str("..., ");
                at = len - 3;
            }
            entry(at, out)?;
            at += 1;
        }
        out.push(']');
        Ok(())
    }

    /// Appends a fixed array, tuple or struct, whose parts `part` appends by number.
    pub(crate) fn render_parts<E>(
        &self,
        out: &mut String,
        mut part: impl FnMut(usize, &mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        let record = match self {
            Type::Fixed(_, len) => return Type::render_list(*len, *len > Type::LONGEST_PRINTED, out, part),
            Type::Record(record) => record,
            _ => return Ok(()),
        };
        let (open, close) = match (&record.name, record.fields.len()) {
            (Some(name), 0) => (name.name.to_string(), ""),
            (Some(name), _) => (format!("{} {{ ", name.name), " }"),
            (None, count) => ("(".into(), if count == 1 { ",)" } else { ")" }),
        };
        out.push_str(&open);
        for (at, field) in record.fields.iter().enumerate() {
            out.push_str(if at > 0 { ", " } else { "" });
            if record.name.is_some() {
                out.extend([&field.name, ": "]);
            }
            part(at, out)?;
        }
        out.push_str(close);
        Ok(())
    }
}

/// Appends the plain value at the start of `bytes`.
pub fn render_plain(ty: &Type, bytes: &[u8], spec: &Spec, out: &mut String) {
    if let Type::Scalar(scalar) = ty {
        return render_scalar(*scalar, scalar.read(bytes), spec, out);
    }
    let Ok(()) = ty.render_parts::<std::convert::Infallible>(out, |at, out| {
        if let Some((part, offset)) = ty.part(at) {
            render_plain(part, &bytes[offset..], spec, out);
        }
        Ok(())
    });
}
