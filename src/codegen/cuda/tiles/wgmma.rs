//! The C function for one form of `wgmma`. Its operands are listed one by one, so no template can write it.

use crate::types::Scalar;
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Copy, PartialEq)]
pub struct Wgmma {
    pub element: Scalar,
    pub columns: usize,
    /// Whether each factor is K-major. A left one that is in registers has no such thing.
    pub k_major: (Option<bool>, bool),
    /// Whether it starts from zero, and so does not read the sums.
    pub overwrites: bool,
}

impl Wgmma {
    pub fn name(&self) -> String {
        let left = self.k_major.0.map_or('r', |is| if is { 'k' } else { 'm' });
        let (right, start) = (if self.k_major.1 { 'k' } else { 'n' }, if self.overwrites { "_first" } else { "" });
        format!("gk_wgmma_{}_{}_{left}{right}{start}", self.element, self.columns)
    }
}

impl Display for Wgmma {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Wgmma { element, columns, k_major, overwrites } = *self;
        let (count, transposed) = (columns / 2, |is_k_major: bool| format!(", {}", u8::from(!is_k_major)));
        let numbers =
            |range: std::ops::Range<usize>| range.map(|number| format!("%{number}")).collect::<Vec<_>>().join(",");
        // The instruction takes the sums as pairs, from the two rows in turn.
        let sum = |i: usize| {
            format!("\"{}f\"(d[{}])", if overwrites { '=' } else { '+' }, i / 2 % 2 * (count / 2) + i / 4 * 2 + i % 2)
        };
        let (left_type, left, left_inputs) = match k_major.0 {
            Some(_) => ("u64", numbers(count + 1..count + 2), r#""l"(a)"#),
            None => (
                "const u32*",
                format!("{{{}}}", numbers(count + 1..count + 5)),
                r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])"#,
            ),
        };
        let flags = k_major.0.map(transposed).unwrap_or_default() + &transposed(k_major.1);
        writeln!(out, "GK void {}(f32* d, {left_type} a, u64 b) {{", self.name())?;
        write!(out, "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{element}.{element} ")?;
        writeln!(out, "{{{}}}, {left}, %{count}, {}, 1, 1{flags};\"", numbers(0..count), u8::from(!overwrites))?;
        write!(out, "    : {} : \"l\"(b), {left_inputs});\n}}", (0..count).map(sum).collect::<Vec<_>>().join(", "))
    }
}
