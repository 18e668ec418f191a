//! Kernels that multiply tiles in a loop and store the sums, and launches of them on matrices of any strides.

use super::Dice;
use super::marks::{INPUT_END, SECTION_END, SERIAL, optional};
use super::turns::Turn;
use super::types::{self, Ty};

const LAUNCHES: usize = 3;
/// No thread's number, and no corner in a matrix, reaches this.
const SAFE_EDGE: usize = 100_000;

/// Its kernel has the block at `i, j`, the thread `t` and the sums `s`. Its checks fail from the argument `edge` on.
struct Tiles<'d> {
    dice: &'d Dice,
    half: Ty,
    result: Ty,
    /// The rows, depth and columns of one product.
    shape: [usize; 3],
    /// Whether `a`, and `b`, are given transposed.
    is_transposed: [bool; 2],
}

pub fn program(dice: &Dice) -> String {
    let extent = || dice.pick(&[64, 64, 64, 64, 128, 128, 192, 256]);
    let tiles = Tiles {
        dice,
        half: dice.pick(&["f16", "bf16"]),
        result: dice.pick(&["f32", "f32", "f32", "f32", "f16", "bf16", "f64", "i32", "u8"]),
        shape: [dice.pick(&[64, 128]), extent(), extent()],
        is_transposed: [dice.percent(30), dice.percent(40)],
    };
    let Tiles { half, result, shape: [rows, _, columns], .. } = tiles;
    let params = format!(
        "a: &[{half}; _, _], b: &[{half}; _, _], bias: &[f32], k: i64, from: [i64; 3], to: [i64; 2], edge: i64, \
         out: &mut [{result}; m, n]"
    );
    let space = format!("blocks i in 0..m step {rows}, j in 0..n step {columns} threads t in 0..{}", 2 * rows);
    let (body, launches) = (tiles.body(), (0..LAUNCHES).map(|_| tiles.launch()).collect::<String>());
    format!("{SECTION_END}{params}{SECTION_END}{space}{SECTION_END}{body}{INPUT_END}{launches}")
}

impl Tiles<'_> {
    fn sometimes(&self, percent: usize, make: impl FnOnce() -> String) -> String {
        if self.dice.percent(percent) { optional(&make()) } else { String::new() }
    }

    /// A check that may fail for some of `places`.
    fn check(&self, places: &[&str]) -> String {
        let x = self.dice.pick(places);
        self.sometimes(35, || match self.dice.below(3) {
            0 => format!("assert({x} < edge);\n"),
            1 => format!("s[1, 2] += (900000 / max(edge - ({x}), 0)) as f32;\n"),
            _ => format!("s[0, 1] += bias[if {x} < edge {{ 0 }} else {{ -1 }}];\n"),
        })
    }

    /// A corner's index near `index`. The compiler knows that it is aligned, or that it is not, or knows nothing.
    fn corner(&self, index: &str, axis: usize) -> String {
        match self.dice.below(16) {
            0 => format!("{index} + {}", self.dice.pick(&[8, 64, 1, 3])),
            1 => format!("{index} - {}", self.dice.pick(&[8, 64, 5])),
            2 | 3 => format!("{index} + from[{axis}]"),
            4 => format!("{index} + (bias[if {index} < edge {{ 0 }} else {{ -1 }}] as i64 & 8)"),
            _ => index.into(),
        }
    }

    /// A tile of `a` if `side` is 0, or else of `b`, whose inner indices start at `inner`.
    fn tile(&self, side: usize, mut shape: [usize; 2], inner: &str) -> String {
        let (name, indices) = [("a", ["i", inner]), ("b", [inner, "j"])][side];
        let mut corner = [0, 1].map(|axis| self.corner(indices[axis], side + axis));
        let view = match self.dice.below(12) {
            0 => format!("{name}[0..len({name}) + (i + j >= edge) as i64]"),
            1 => format!("{name}[.., min(8, shape({name})[1])..]"),
            _ => name.into(),
        };
        if self.is_transposed[side] {
            shape.reverse();
            corner.reverse();
        }
        let tile = format!("load_tile::<{}, {}>({view}, {})", shape[0], shape[1], corner.join(", "));
        if self.is_transposed[side] { format!("transpose({tile})") } else { tile }
    }

    /// What goes ahead of the loop, and the left factor in it.
    fn left(&self) -> (String, String) {
        let [rows, depth, _] = self.shape;
        let halves = |fragment: String| format!("{fragment} as [{}; 2, {}]", self.half, depth / 4);
        let zeros = format!("fragment::<{depth}>(0.0)");
        match self.dice.below(10) {
            0 => (format!("let kept = {};\n", self.tile(0, [rows, depth], "0")), "kept".into()),
            1 => {
                let value = "((row * 5 + column * 3) % 23) as f32 * 0.37 - 4.0";
                (String::new(), halves(format!("map_at({zeros}, i, p, |x, row, column| {value})")))
            }
            // As in attention. A deeper one might not fit a GPU's shared memory.
            2 | 3 if depth <= 128 => {
                let first = format!("mma(kept, {}, {zeros})", self.tile(1, [64, depth], "p"));
                (format!("let kept = {};\n", self.tile(0, [rows, 64], "0")), halves(first))
            }
            _ => (String::new(), self.tile(0, [rows, depth], "p")),
        }
    }

    /// Work on the sums, which makes a GPU wait for them.
    fn change(&self) -> String {
        let changes = [
            "s[1] *= 0.75;\n",
            "s[0, t % 16] = -s[1, 3];\n",
            "s[0] -= row_max(s[1]);\n",
            "s[1, 0] = row_sum(s[0]);\n",
            "if i == j { s = map_at(s, i, j, |x, row, column| if column <= row { x } else { 0.5 }); }\n",
            "barrier();\n",
        ];
        self.sometimes(20, || self.dice.pick(&changes).into())
    }

    fn products(&self) -> String {
        let ([_, depth, columns], (ahead, left)) = (self.shape, self.left());
        let mut product = format!("s = mma({left}, {}, s);\n", self.tile(1, [depth, columns], "p"));
        if self.dice.percent(10) {
            product = format!("if (p / {depth} + i / 64) % 3 != 1 {{ {product} }}\n");
        }
        let places = ["p", "p + t", "p + i + j"];
        let jump =
            self.sometimes(10, || format!("if p == {depth} {{ {}; }}\n", self.dice.pick(&["break", "continue"])));
        let round = [self.check(&places), product, jump, self.change(), self.check(&places)].concat();
        let first = self.dice.pick(&["0", "0", "0", "0", "8", "3", "-64", "from[1] % 64"]);
        match self.dice.below(12) {
            0 => format!("{ahead}let p = {first};\nfor once in 0..1 {{\n{round}}}\n"),
            1 => format!(
                "{ahead}let mut next = {first};\nwhile next < k {{\nlet p = next;\nnext += {depth};\n{round}}}\n"
            ),
            2 => format!("{ahead}for again in 0..2 {{ for p in {first}..k step {depth} {{\n{round}}} }}\n"),
            _ => format!("{ahead}for p in {first}..k step {depth} {{\n{round}}}\n"),
        }
    }

    /// All blocks shift their corners alike, so no two write one element.
    fn store(&self) -> String {
        let corner = self.dice.pick(&["i, j", "i, j", "i, j", "i + to[0], j + to[1]", "i - 1, j + 3", "i + 8, j - 8"]);
        let closures = [
            "",
            "",
            "",
            ", |x, row, column| x + bias[column]",
            ", |x, row, column| max(x, (row - column) as f32)",
            ", |x, row, column| { assert(row + column < edge); x }",
        ];
        let through_shared = self.sometimes(15, || {
            "shared stage: [f32; 21, 70];\nstore_tile(&mut stage, to[0], to[1], s);\nbarrier();\ns[0, 0] = stage[t % 21, t % 70];\n"
                .into()
        });
        format!("{through_shared}store_tile(&mut out, {corner}, s{});\n", self.dice.pick(&closures))
    }

    fn body(&self) -> String {
        let start = if self.dice.percent(70) { "0.0".into() } else { types::literal(self.dice, "f32") };
        let (start, places) = (format!("let mut s = fragment::<{}>({start});\n", self.shape[2]), ["t", "i + j"]);
        let leave = self.sometimes(5, || "if i + j == 64 { return; }\n".into());
        [start, self.check(&places), leave, self.products(), self.check(&places), self.change(), self.store()].concat()
    }

    /// The statement that makes an array called `whole_{name}`, and a view of it of this shape.
    fn matrix(&self, name: &str, ty: Ty, shape: [usize; 2], exponent: i64) -> [String; 2] {
        let dice = self.dice;
        let turn = Turn::new(dice, 15, &shape, name == "out");
        let shape = turn.stored();
        let (starts, steps, pitch_unit) = match dice.below(8) {
            0 => ([0, 0], [1, 1], 1),
            1 => ([dice.below(3), dice.below(9)], [1, 1], dice.pick(&[1, 8])),
            2 => ([dice.below(2), dice.below(2)], [dice.pick(&[1, 2]), dice.pick(&[1, 2, 3])], 1),
            _ => ([dice.below(2), dice.pick(&[0, 8])], [1, 1], 8),
        };
        let ends = [0, 1].map(|axis| starts[axis] + shape[axis] * steps[axis]);
        let slices = [0, 1].map(|axis| format!("{}..{} step {}", starts[axis], ends[axis], steps[axis]));
        let whole = [ends[0] + dice.below(2), ends[1].next_multiple_of(pitch_unit)];
        let (seed, spread, rarity) =
            (dice.below(1 << 30), dice.pick(&[1, 4, 4, 12, 40]), dice.pick(&[0, 0, 0, 50, 999]));
        let making =
            format!("let mut whole_{name} = some_matrix::<{ty}>({whole:?}, {seed}, {exponent}, {spread}, {rarity});\n");
        [making, turn.of(format!("whole_{name}[{}]", slices.join(", ")))]
    }

    fn launch(&self) -> String {
        let (dice, [rows, depth, columns]) = (self.dice, self.shape);
        // One extent may be large, which keeps the work small. A long inner one goes round a GPU's ring of stages.
        let large = dice.below(3);
        let extent = |axis: usize, side: usize| match dice.below(6) {
            _ if axis == large => {
                side * dice.pick(if axis == 1 { &[2, 3, 6] } else { &[1, 1, 2] }) + dice.pick(&[0, 1, 8])
            }
            0 | 1 => side,
            _ => dice.pick(&[1, 8, 17, 40, 63, 64]),
        };
        let [m, k, n] = [extent(0, rows), if dice.percent(3) { 0 } else { extent(1, depth) }, extent(2, columns)];
        let extremes: &[i64] = if self.half == "f16" { &[-20, -12, 12] } else { &[-66, -48, 62, 64] };
        let exponent = if dice.percent(70) { 1 } else { dice.pick(extremes) };
        let oriented = |side: usize, [x, y]: [usize; 2]| if self.is_transposed[side] { [y, x] } else { [x, y] };
        let [make_a, a] = self.matrix("a", self.half, oriented(0, [m, k]), exponent);
        let [make_b, b] = self.matrix("b", self.half, oriented(1, [k, n]), exponent);
        let [make_out, out] = self.matrix("out", self.result, [m, n], 4);
        let shift = || match dice.below(12) {
            0 => types::edge(dice, "i64"),
            _ => dice.pick(&[0, 0, 0, 8, -8, 16, 1, -1, -37, 63]).to_string(),
        };
        let (from, to) = ([(); 3].map(|()| shift()).join(", "), [(); 2].map(|()| shift()).join(", "));
        let edge = if dice.percent(25) { dice.pick(&[0, 1, 64, 100, 127, 200, k]) } else { SAFE_EDGE };
        let biases = n - usize::from(dice.percent(8));
        optional(&format!(
            "{{\n{make_a}{make_b}{make_out}let mut out = {out};\nlet bias = some_matrix::<f32>([1, {biases}], {n}, 4, 4, 0);\n\
             k{SERIAL}({a}, {b}, bias[0], {k}, [{from}], [{to}], {edge}, &mut out);\nsync();\n\
             show(reshape(whole_out, [size(whole_out)]));\n}}\n{INPUT_END}"
        ))
    }
}
