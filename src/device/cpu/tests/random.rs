//! Writes random kernels that have no race and no fault.

use fastrand::Rng;

/// Each point or thread writes only this many elements of `out`, which are its own.
pub const SLOTS: usize = 12;

const VARIABLES: &str = "let mut a = i; let mut b = x[i]; let mut c = 3; let mut w = i as i32; let mut s = 7u8;
    let mut f = 0.5f32; let mut p = false; let mut own = [1; 5];";
const RESULTS: &str = "out[i] += a + 3 * b + 5 * c + w as i64 + s as i64 + f as i64 + p as i64 + own[i % 5];";

pub struct Writer {
    random: Rng,
    /// The indices of the loops around the current statement.
    indices: Vec<String>,
    names: usize,
    /// 0 in a flat kernel.
    threads: usize,
}

impl Writer {
    pub fn new(seed: u64, threads: usize) -> Writer {
        Writer { random: Rng::with_seed(seed), indices: Vec::new(), names: 0, threads }
    }

    /// Its space is `rows` by `n / rows` points, or `n / threads` blocks.
    pub fn kernel(&mut self, rows: usize) -> String {
        let head = "kernel k(x: &[i64; n], out: &mut [i64], counts: &mut [i64; 4])";
        let start = match self.threads {
            0 => format!("for r in 0..{rows}, t in 0..n / {rows} {{ let i = r * (n / {rows}) + t;"),
            threads => format!(
                "blocks r in 0..n / {threads} threads t in 0..{threads} {{ shared all: [i64; {threads}]; let i = r * {threads} + t;"
            ),
        };
        let body = if self.threads == 0 { self.list(4, false) + &self.list(3, false) } else { self.together(3, false) };
        let early = self.list(2, false);
        format!("{head} {start}\n{VARIABLES}\n{body}{early}{RESULTS}\n}}")
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.random.usize(..N)]
    }

    fn uniform(&mut self) -> String {
        self.pick(["0", "1", "2", "3", "5", "8", "16", "32", "r", "(n % 7)", "x[r]"]).into()
    }

    fn number(&mut self, depth: u32) -> String {
        if depth == 0 || self.random.usize(..4) == 0 {
            return match self.random.usize(..4) {
                0 => self.uniform(),
                1 if !self.indices.is_empty() => self.random.choice(&self.indices).unwrap().clone(),
                _ => self.pick(["a", "b", "c", "t", "t", "i", "(w as i64)", "(s as i64)", "(f as i64)"]).into(),
            };
        }
        let (left, right, constant) =
            (self.number(depth - 1), self.number(depth - 1), self.pick([2, 3, 8, 16, 24, 32]));
        match self.random.usize(..12) {
            0..3 => format!("({left} {} {right})", self.pick(["+", "-", "*", "&", "|", "^"])),
            3..6 => format!("({left} {} {constant})", self.pick(["+", "-", "*", "/", "%", "&", "^", "|"])),
            6 => format!("({left} {})", self.pick(["& 31", "& 7", ">> 3", ">> 4", "<< 1"])),
            7 => format!("x[({left} & 0xffff) % n]"),
            8 => format!("x[{}]", self.pick(["i", "n - 1 - i", "max(i - 2, 0)", "i / 2", "t"])),
            9 => format!("own[({left} & 0xff) % 5]"),
            10 => format!("({left} as {} as i64)", self.pick(["i32", "u32", "i16"])),
            _ => format!("(if {} {{ {left} }} else {{ {right} }})", self.test(depth - 1)),
        }
    }

    fn test(&mut self, depth: u32) -> String {
        let compare = self.pick(["<", "<=", ">", ">=", "==", "!="]);
        match self.random.usize(..9) {
            0 => "p".into(),
            1 if depth > 0 => {
                format!("({} {} {})", self.test(depth - 1), self.pick(["&&", "||", "&", "|"]), self.test(depth - 1))
            }
            2 if depth > 0 => format!("!{}", self.test(depth - 1)),
            3 => format!("({} {compare} {})", self.uniform(), self.uniform()),
            4 | 5 => {
                format!("({} {compare} {})", self.pick(["t", "i", "t - 3", "40 - t", "2 * t"]), self.uniform())
            }
            6 => format!("({} % 3 {compare} 1)", self.number(depth)),
            _ => format!("({} {compare} {})", self.number(depth), self.number(depth)),
        }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("k{}", self.names)
    }

    fn with_index(&mut self, body: impl FnOnce(&mut Writer) -> String) -> (String, String) {
        let name = self.name();
        self.indices.push(name.clone());
        let body = body(self);
        self.indices.pop();
        (name, body)
    }

    fn list(&mut self, depth: u32, in_loop: bool) -> String {
        (0..1 + self.random.usize(..3)).map(|_| self.statement(depth, in_loop) + "\n").collect()
    }

    fn statement(&mut self, depth: u32, in_loop: bool) -> String {
        let (number, test) = (self.number(2), self.test(1));
        match self.random.usize(..if depth == 0 { 9 } else { 18 }) {
            0..3 => format!("{} {} {number};", self.pick(["a", "b", "c"]), self.pick(["=", "+="])),
            3 => format!("w = w * 3 + {number} as i32; s ^= w as u8;"),
            4 if self.random.usize(..4) == 0 => {
                let mix = format!("(mul_hi(h, x[(h & 0xff) % n] - h) >> h) ^ {number} ^ h");
                format!("{{ let mut h = b; if {test} {{ {} a = h; }} c += h; }}", format!("h = {mix};").repeat(6))
            }
            4 => format!("p = {test}; f = f * 0.5 + ({number} % 100) as f32;"),
            5 => format!("own[({} & 0xff) % 5] += {number};", self.number(1)),
            6 => format!("out[{} * n + i] += {number};", 1 + self.random.usize(..3)),
            7 => format!(
                "out[{}] += {number};",
                self.pick(["4 * n + 3 * i + 1", "8 * n - 1 - i", "8 * n + 4 * i + (b & 3)"])
            ),
            8 => format!("atomic_add(&mut counts[{} & 3], {number});", self.number(0)),
            9 | 10 => format!("if {test} {{ {} }}", self.list(depth - 1, in_loop)),
            11 => format!(
                "if {test} {{ {} }} else {{ {} }}",
                self.list(depth - 1, in_loop),
                self.list(depth - 1, in_loop)
            ),
            12..15 => {
                let exit = if in_loop { self.pick(["break", "continue", "break", "return"]) } else { "return" };
                let before = if self.random.usize(..2) == 0 { self.list(depth - 1, in_loop) } else { String::new() };
                let rarely = if exit == "return" { format!("&& {} % 4 == 1", self.number(1)) } else { String::new() };
                format!("if {test} {rarely} {{ {before} {exit}; }}")
            }
            15 | 16 => {
                let ranges = [
                    "0..3",
                    "0..n % 7",
                    "0..b & 7",
                    "t..40 step 16",
                    "t..64 step 32",
                    "(a & 3)..5",
                    "t..t + 2",
                    "0..t / 16",
                ];
                let (range, (name, body)) = (self.pick(ranges), self.with_index(|writer| writer.list(depth - 1, true)));
                format!("for {name} in {range} {{ {body} }}")
            }
            _ => {
                let (name, body) = self.with_index(|writer| writer.list(depth - 1, true));
                format!("let mut {name} = 0; while {name} < 5 && {test} {{ {name} += 1; {body} }}")
            }
        }
    }

    /// A statement that every thread comes out of.
    fn apart(&mut self) -> String {
        loop {
            let statement = self.statement(2, false);
            if !statement.contains("return") {
                return statement;
            }
        }
    }

    /// The same for the whole block, though the compiler may not see it.
    fn agreed(&mut self) -> String {
        match self.random.usize(..4) {
            0 if self.random.usize(..3) == 0 => format!("block_any({})", self.test(1)),
            1 => format!("block_broadcast({}, 0) % 3 == 0", self.number(1)),
            2 => "u % 3 == 1".into(),
            _ => format!("{} < {}", self.uniform(), self.uniform()),
        }
    }

    /// Statements with barriers, which every thread reaches.
    fn together(&mut self, depth: u32, in_loop: bool) -> String {
        let statements: String =
            (0..2 + self.random.usize(..3)).map(|_| self.cooperation(depth, in_loop) + "\n").collect();
        if depth == 3 { format!("let mut u = r;\n{statements}") } else { statements }
    }

    fn cooperation(&mut self, depth: u32, in_loop: bool) -> String {
        let (threads, number) = (self.threads, self.number(1));
        match self.random.usize(..if depth == 0 { 8 } else { 14 }) {
            0..3 => self.apart(),
            3 | 4 => {
                let other = self.pick(["0", "t + 1", "t * 3", "b & 0xff"]);
                format!("all[t] += {number}; barrier(); c += all[({other}) % {threads}]; barrier();")
            }
            5 => format!("u += {}; if {} {{ u += 1; }} a += u;", self.uniform(), self.agreed()),
            6 if threads % 32 == 0 => {
                let exchanges = [
                    "shuffle_xor(b, 5)",
                    "shuffle(a, b)",
                    "shuffle_up(w, 3) as i64",
                    "ballot(p) as i64",
                    "warp_sum(c)",
                    "shuffle(p, t + 1) as i64",
                ];
                format!("if warp() != {} {{ b += {}; }}", self.random.usize(..3), self.pick(exchanges))
            }
            6 => format!("barrier(); if t < {} {{ {} }} barrier();", self.uniform(), self.apart()),
            7 if self.random.usize(..3) == 0 => format!("b += block_scan({number}, |l, h| l + h) + block_sum(a);"),
            7 => "barrier();".into(),
            8 => {
                format!("if {} {{ {} }} else {{ {} }}", self.agreed(), self.together(depth - 1, in_loop), self.apart())
            }
            9 if in_loop => {
                format!("if {} {{ {} {}; }}", self.agreed(), self.apart(), self.pick(["break", "continue"]))
            }
            9 => format!("if {} && r == 1 {{ barrier(); {} return; }}", self.agreed(), self.list(2, false)),
            10 | 11 => {
                let (end, (name, body)) =
                    (self.pick(["2", "n % 4", "u & 3"]), self.with_index(|writer| writer.together(depth - 1, true)));
                let last = if self.random.usize(..2) == 0 {
                    format!("barrier(); if {} {{ continue; }} {}", self.test(1), self.apart())
                } else {
                    String::new()
                };
                format!("for {name} in 0..{end} {{ {body} {last} }}")
            }
            _ => {
                let (name, body) = self.with_index(|writer| writer.together(depth - 1, true));
                format!("let mut {name} = 0; while {name} < 3 && {} {{ {name} += 1; {body} }}", self.agreed())
            }
        }
    }
}
