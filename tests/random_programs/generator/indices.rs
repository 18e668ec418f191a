//! Indices and their guards, which are just right or just wrong, for the sake of check elimination.

use super::expressions::COMPARISONS;
use super::images::NEIGHBOURS;
use super::marks::typed;
use super::types::{self, INTEGERS, Ty, is_integer};
use super::{Access, Generator, Theme, View};

/// Longer expressions would grow with each reuse.
const MAX_REUSED_BYTES: usize = 300;

impl Generator {
    pub fn small(&self) -> String {
        match self.choose(&self.scope.small, |_| true) {
            Some(small) if self.dice.percent(65) => small,
            _ => format!("{}i64", self.dice.pick(&[0, 1, 1, 2, 2, 3, 4, 5, 8, 9, 17])),
        }
    }

    fn sees(&self, index: &str) -> bool {
        self.scope.indices.iter().any(|(name, _)| name == index)
    }

    fn constant(&self) -> String {
        if self.dice.percent(8) {
            return types::edge(&self.dice, "i64");
        }
        types::integer("i64", self.dice.pick(&[1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 7, 8, 16, 32, -1, -1, -2, -3]))
    }

    /// What usually goes with an index: a constant, an extent or a parameter.
    fn coefficient(&mut self) -> String {
        match self.dice.below(5) {
            0 => self.small(),
            1 => self.index(0),
            _ => self.constant(),
        }
    }

    /// One that was used before, or else a new one, which sometimes depends on the launch's arguments alone.
    fn old_or_new(&mut self, ty: Ty, chance: usize, make: impl FnOnce(&mut Self) -> String) -> String {
        match self.choose(&self.scope.used, |(own, _)| *own == ty) {
            Some((_, old)) if self.dice.percent(chance) => return old,
            _ => {}
        }
        let new = match self.dice.percent(12) {
            true => self.scoped(|own| {
                own.scope.indices.retain(|(name, _)| name.starts_with(['p', 'q', 'n']));
                make(own)
            }),
            false => make(self),
        };
        self.scope.used.extend(Some((ty, new.clone())).filter(|_| new.len() < MAX_REUSED_BYTES));
        new
    }

    /// An `i64` of the kind that indices are.
    pub fn index(&mut self, depth: usize) -> String {
        if depth == 0 { self.fresh_index(0) } else { self.old_or_new("i64", 20, |own| own.fresh_index(depth)) }
    }

    fn fresh_index(&mut self, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1).filter(|_| self.dice.percent(85)) else {
            let narrow = self.choose(&self.scope.variables, |it| is_integer(it.ty) && it.name != "h");
            return typed(
                "i64",
                &match (self.dice.below(10), self.choose(&self.scope.indices, |_| true), narrow) {
                    (0, _, Some(narrow)) => format!("({} as i64)", narrow.name),
                    (0..9, Some((index, _)), _) => index,
                    _ => self.small(),
                },
            );
        };
        let (a, narrow) = (self.index(depth), self.dice.pick(INTEGERS));
        let text = match self.dice.below(33) {
            0..6 => format!("({a} {} {})", self.dice.pick(&["+", "-"]), self.coefficient()),
            6..9 => format!("({a} {} {})", self.dice.pick(&["+", "-"]), self.index(depth)),
            9 | 10 => format!("({a} * {})", self.coefficient()),
            11 | 12 => format!("({a} * {} + {})", self.coefficient(), self.index(0)),
            13 => format!("({} - 1 - {a})", self.small()),
            14..17 => format!("{}({a}, {})", self.dice.pick(&["min", "max"]), self.index(depth)),
            17..20 => format!("({a} {} {})", self.dice.pick(&["/", "%"]), self.index_divisor()),
            20 => format!("{}({a}, {})", self.dice.pick(&["div_ceil", "div_floor", "mod_floor"]), self.index_divisor()),
            21 => format!("({a} {} {})", self.dice.pick(&["&", "&", "|", "^"]), self.coefficient()),
            22 => format!(
                "({a} {} {})",
                self.dice.pick(&[">>", ">>", "<<"]),
                self.dice.pick(&[1, 1, 2, 3, 5, 31, 32, 62, 63, 65])
            ),
            23 => format!("({a} as {narrow} as i64)"),
            24 | 25 => {
                let (op, b) = (self.dice.pick(&["+", "-", "*", ">>", "&", "<<"]), self.coefficient());
                format!("((({a} as {narrow}) {op} ({b} as {narrow})) as i64)")
            }
            26 => format!("((({a} as {narrow}) {} {}) as i64)", self.dice.pick(&["/", "%"]), self.divisor(narrow, 0)),
            29 if let Some((point, _)) = self.choose(&self.scope.indices, |(name, _)| name.starts_with('i')) => {
                let [width, height] =
                    [0, 1].map(|_| format!("max({}, 1)", self.dice.pick(&["n0", "q", "p0 & 7", "3"])));
                let parts = [
                    format!("{point} % {width}"),
                    format!("{point} / {width}"),
                    format!("{point} / ({width} * {height})"),
                ];
                format!("({} - {})", self.dice.pick(&parts), self.dice.pick(&parts))
            }
            30 => format!("({a} + {} as i64)", self.condition(0)),
            27 | 31 | 32 => format!("(if {} {{ {a} }} else {{ {} }})", self.condition(0), self.index(depth)),
            28 if let Some(load) = self.load(narrow, 0) => format!("({load} as i64)"),
            _ => format!("({}({a}))", self.dice.pick(&["abs", "abs", "-", "!"])),
        };
        typed("i64", &text)
    }

    fn index_divisor(&mut self) -> String {
        match self.dice.below(4) {
            1 => format!("(1i64 << ({} & 3))", self.index(0)),
            0 if self.is_risky() => self.index(0),
            0 => format!("max({}, 1)", self.index(0)),
            _ => self.constant(),
        }
    }

    /// A comparison of indices.
    pub fn condition(&mut self, depth: usize) -> String {
        self.old_or_new("bool", 40, |own| own.fresh_condition(depth))
    }

    fn fresh_condition(&mut self, depth: usize) -> String {
        let (a, op, narrow) = (self.index(depth), self.dice.pick(COMPARISONS), self.dice.pick(INTEGERS));
        let text = match self.dice.below(12) {
            0..5 if ["b0", "t0", "t", "n0"].iter().all(|name| self.sees(name)) && self.dice.percent(60) => {
                self.halo_test()
            }
            0..3 => format!("({a} {op} {})", self.index(depth)),
            3..6 => format!("({a} {op} {})", self.small()),
            6 | 7 => format!("({a} {op} {})", self.dice.pick(&["0".to_owned(), self.constant()])),
            8 => format!("(({a} as {narrow}) {op} ({} as {narrow}))", self.index(depth)),
            9 => self.guard(&a, &self.small()),
            _ => format!("({} {} {})", self.condition(depth), self.dice.pick(&["&&", "||"]), self.condition(0)),
        };
        typed("bool", &text)
    }

    /// Says that `x` is an index below `n`, or nearly.
    pub fn guard(&mut self, x: &str, n: &str) -> String {
        let (low, high) = (
            self.dice.pick(&["X >= 0", "X > -1", "0 <= X", "!(X < 0)"]),
            self.dice.pick(&["X < N", "X <= N - 1", "N > X", "!(X >= N)"]),
        );
        let pattern = match (self.is_risky(), self.dice.below(6)) {
            (false, 0) => "(X as u64) < (N as u64)".to_owned(),
            (false, 1) => format!("{high} && {low}"),
            (false, _) => format!("{low} && {high}"),
            (true, 0) => self
                .dice
                .pick(&[low, high, high, "(X as u32) < (N as u32)", "(X as u8) < (N as u8)", "abs(X) < N"])
                .to_owned(),
            (true, 1 | 2) => {
                let wrong = [
                    "X >= -1",
                    "X + 1 > 0",
                    "X - 1 >= -1",
                    "X != -1",
                    "X as i32 >= 0",
                    "X / 2 >= 0",
                    "-X <= 0",
                    "X * 2 >= 0",
                ];
                format!("{} && {high}", self.dice.pick(&wrong))
            }
            (true, _) => {
                let wrong = [
                    "X <= N",
                    "X + 1 <= N",
                    "X + 2 < N",
                    "X - N < 0",
                    "X != N",
                    "X * 2 < N * 2",
                    "X / 2 <= N / 2",
                    "X / 4 < N / 4",
                    "(X as i32) < (N as i32)",
                    "X * X < N * N",
                ];
                format!("{low} && {}", self.dice.pick(&wrong))
            }
        };
        typed("bool", &format!("({})", filled(&pattern, x, n)))
    }

    /// An index that is forced below `n`, or nearly, if `n` is positive.
    pub fn confined(&mut self, n: &str, depth: usize) -> String {
        const RIGHT: &[&str] = &[
            "clamp(X, 0, N - 1)",
            "max(min(X, N - 1), 0)",
            "mod_floor(X, N)",
            "(X as u64) % (N as u64)",
            "(X as u32) % (N as u32)",
            "X & (N - 1)",
            "abs(X % N)",
            "min(X as u64, (N - 1) as u64)",
        ];
        const WRONG: &[&str] = &[
            "clamp(X, 0, N)",
            "clamp(X, -1, N - 1)",
            "min(X, N - 1)",
            "max(X, 0)",
            "X % N",
            "abs(X) % N",
            "(X + N) % N",
            "mod_floor(X, N + 1)",
            "mod_floor(X, N) + 1",
            "X & N",
            "X & 7",
            "X as u8",
            "(X as i32) % (N as i32)",
            "min(X as i8, (N - 1) as i8)",
            "N - 1 - X",
            "X",
        ];
        filled(self.dice.pick(if self.is_risky() { WRONG } else { RIGHT }), &self.index(depth), n)
    }

    /// An index for an axis of extent `n`. It may add to `guards`, which must hold where it is used.
    fn subscript(&mut self, n: &str, depth: usize, guards: &mut Vec<String>) -> String {
        let fitting =
            |(_, below): &(String, Option<String>)| below.as_ref().is_some_and(|it| n.starts_with(it.as_str()));
        let (fitting, stencil) = (self.choose(&self.scope.indices, fitting), self.theme == Theme::Stencil);
        let depth = if self.theme == Theme::Bounds { depth.max(self.dice.below(3)) } else { depth };
        let index = match (self.dice.below(if stencil { 8 } else { 14 }), fitting) {
            _ if let Some(product) = self.row_major(n) => return product,
            (0..5, Some((index, _))) if self.is_risky() => return format!("{index} + {}", self.constant()),
            (0..7, Some((index, _))) if self.sees("q") && self.dice.percent(25) => {
                return filled(self.dice.pick(NEIGHBOURS), &format!("({index})"), n);
            }
            (0..4, Some((index, _))) if n.contains('+') => return format!("{index} + {}", self.dice.below(3)),
            (0..4, Some((index, _))) if self.dice.percent(10) => return format!("{n} - 1 - {index}"),
            (0..4, Some((index, _))) => return index,
            (0..7, Some((index, _))) => format!("({index} + {})", self.dice.pick(&[-2, -1, -1, 1, 1, 2, 4])),
            (0..10, _) if self.dice.percent(70) => return self.confined(n, depth),
            _ => self.index(depth),
        };
        guards.push(self.guard(&index, n));
        index
    }

    /// `i * w + j` for an extent `h * w`.
    fn row_major(&mut self, n: &str) -> Option<String> {
        let (rows, columns) =
            n.strip_prefix('(')?.strip_suffix(')')?.split_once(" * ").filter(|_| self.dice.percent(80))?;
        let [i, j] = [rows, columns].map(|extent| {
            match self.choose(&self.scope.indices, |(_, below)| below.as_deref() == Some(extent)) {
                Some((index, _)) if self.dice.percent(80) => index,
                _ => format!("(({}) as i64)", self.confined(extent, 1)),
            }
        });
        let (stride, shift) =
            if self.is_risky() { (self.index(0), self.dice.below(2)) } else { (columns.to_owned(), 0) };
        Some(format!("{i} * {stride} + {j} + {shift}"))
    }

    /// A part of an element, and the guard that it needs.
    pub fn element(&mut self, view: &View, ty: Ty, depth: usize) -> (String, Option<String>) {
        let mut guards = Vec::new();
        let subscripts: Vec<String> = view.extents.iter().map(|n| self.subscript(n, depth, &mut guards)).collect();
        let place = format!(
            "{}[{}]{}",
            view.name,
            subscripts.join(self.dice.pick(&[", ", ", ", "]["])),
            self.path(view.ty, ty)
        );
        (place, (!guards.is_empty()).then(|| guards.join(" && ")))
    }

    pub fn load(&mut self, ty: Ty, depth: usize) -> Option<String> {
        let is_readable = |view: &View| !matches!(view.access, Access::Atomic(_)) && types::contains(view.ty, ty);
        let view = self.choose(&self.scope.views, is_readable)?;
        Some(match self.element(&view, ty, depth) {
            (place, None) => place,
            (place, Some(guard)) => format!("(if {guard} {{ {place} }} else {{ {} }})", types::literal(&self.dice, ty)),
        })
    }
}

/// Puts `x` and `n` in place of `X` and `N`.
fn filled(pattern: &str, x: &str, n: &str) -> String {
    let n = if n.starts_with(|c: char| c.is_ascii_digit()) && !n.ends_with("i64") {
        format!("{n}i64")
    } else {
        n.to_owned()
    };
    pattern.split('X').map(|piece| piece.replace('N', &n)).collect::<Vec<_>>().join(x)
}
