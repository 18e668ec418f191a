//! Plain values as text. A format applies to each scalar inside a value, as in Rust.

use super::format::{Align, Spec, Style};
use super::{Scalar, Type};
use crate::diagnostic::{OrBug, Result, bug};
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
        let mut index = 0;
        while index < len {
            out.push_str(if index > 0 { ", " } else { "" });
            if shortened && index == 3 && len > 6 {
                out.push_str("..., ");
                index = len - 3;
            }
            entry(index, out)?;
            index += 1;
        }
        out.push(']');
        Ok(())
    }

    /// Appends a fixed array, tuple, struct or enum, whose parts `part` appends by number. `tag` gives an enum's.
    pub(crate) fn render_parts(
        &self,
        tag: impl FnOnce() -> u64,
        out: &mut String,
        mut part: impl FnMut(usize, &mut String) -> Result<()>,
    ) -> Result<()> {
        let record = match self {
            Type::Fixed(_, len) => return Type::render_list(*len, *len > Type::LONGEST_PRINTED, out, part),
            Type::Record(record) => record,
            _ => bug!("`{self}` is printed as if it had parts"),
        };
        if self.complex_part().is_some() {
            let mut imaginary = String::new();
            part(0, out).and_then(|()| part(1, &mut imaginary))?;
            let imaginary = imaginary.trim();
            out.extend([if imaginary.starts_with(['-', '+']) { "" } else { "+" }, imaginary, "i"]);
            return Ok(());
        }
        let variant = (!record.variants.is_empty()).then(|| self.variant(tag())).transpose()?;
        let (name, numbers, has_names) = match variant {
            Some(variant) => (Some(&variant.name), variant.numbers(), variant.has_names()),
            None => (record.name.as_ref().map(|name| &name.name), 0..record.fields.len(), record.name.is_some()),
        };
        let (open, close) = match (name, numbers.len()) {
            (Some(name), 0) => (name.to_string(), ""),
            (Some(name), _) if has_names => (format!("{name} {{ "), " }"),
            (Some(name), _) => (format!("{name}("), ")"),
            (None, count) => ("(".into(), if count == 1 { ",)" } else { ")" }),
        };
        out.push_str(&open);
        for (position, number) in numbers.enumerate() {
            out.push_str(if position > 0 { ", " } else { "" });
            if has_names {
                out.extend([variant.map_or(&record.fields[number].name, |variant| &variant.fields[position]), ": "]);
            }
            part(number, out)?;
        }
        out.push_str(close);
        Ok(())
    }
}

/// Appends the plain value at the start of `bytes`. It is a fault if an enum in it has a tag that is out of range.
pub fn render_plain(ty: &Type, bytes: &[u8], spec: &Spec, out: &mut String) -> Result<()> {
    if let Type::Scalar(scalar) = ty {
        render_scalar(*scalar, scalar.read(bytes), spec, out);
        return Ok(());
    }
    ty.render_parts(
        || bytes[0].into(),
        out,
        |index, out| {
            let (part, offset) = ty.part(index).or_bug("a printed part is missing");
            render_plain(part, &bytes[offset..], spec, out)
        },
    )
}
