//! Writes a function of floats, with kernels that have no races. Every value stays finite, and most stay smooth.

use crate::dice::Dice;

const JUDGE: &str = include_str!("judge.gk");

/// What the code that is being written can use.
#[derive(Clone, Default)]
struct Scope {
    /// Floats that can be read, and those that can be assigned too.
    values: Vec<String>,
    places: Vec<String>,
    /// Integers that are not negative.
    counts: Vec<String>,
    /// Arrays of `N` floats that can be read anywhere.
    arrays: Vec<String>,
    in_loop: bool,
    /// What follows `return`, if that is allowed.
    returns: Option<&'static str>,
    /// Whether its loops need constant bounds.
    is_bounded: bool,
}

struct Writer {
    dice: Dice,
    items: String,
    names: usize,
    /// The functions of two floats so far, whose loops all have constant bounds.
    functions: Vec<String>,
}

pub fn program(seed: u64) -> String {
    let mut writer = Writer { dice: Dice::new(seed), items: String::new(), names: 0, functions: vec![] };
    (0..writer.dice.below(3)).for_each(|_| writer.function());
    let (is_curved, mut scope) = (writer.dice.percent(25), Scope::default());
    scope.values = ["x.s", "x.p.a", "x.p.v[1]", "x.ps[2].a"].map(String::from).into();
    scope.places = ["s", "t", "p.a", "p.v[0]", "a[1]", "b[4]", "m[2, 3]"].map(String::from).into();
    scope.arrays = ["x.u", "a", "b"].map(String::from).into();
    let steps: String = (0..2 + writer.dice.below(4)).map(|_| writer.host_step(&scope, 1)).collect();
    format!(
        "{JUDGE}const SEED = {seed};\nconst CURVED = {is_curved};\n{}fn f(x: X) -> f64 {{\n\
         let (mut a, mut b, mut m, mut ps) = (copy(x.u), full(N, 0.3), copy(x.m), copy(x.ps));\n\
         let (mut s, mut t, mut p) = (x.s, 0.7, x.p);\n{steps}\
         let mut total = s * t + p.a * p.v[0] + p.v[1];\n\
         for j in 0..N {{\n total += a[j] * noise(j, 3) + sin(b[j]) + ps[j].a * ps[j].v[j % 2];\n\
         for i in 0..H {{ total += m[i, j] * noise(i + 5 * j, 4); }}\n}}\ntotal\n}}\n",
        writer.items
    )
}

impl Writer {
    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    /// One of the forms, with each `@` replaced by an expression, each `?` by a test, and each `#` by a count.
    fn any_of(&mut self, forms: &[&str], scope: &Scope, depth: usize) -> String {
        let form = self.dice.pick(forms);
        let hole = |c: char| match c {
            '@' => self.float(scope, depth),
            '?' => format!("{} < {}", self.float(scope, 0), self.float(scope, depth.min(1))),
            '#' if scope.counts.is_empty() || self.dice.percent(25) => self.dice.below(5).to_string(),
            '#' => self.dice.pick(&scope.counts),
            _ => c.into(),
        };
        form.chars().map(hole).collect()
    }

    fn float(&mut self, scope: &Scope, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1).filter(|_| self.dice.percent(85)) else {
            return match self.dice.below(10) {
                0 => format!("0.{}3f64", 1 + self.dice.below(9)),
                1 | 2 if !scope.arrays.is_empty() => {
                    self.dice.pick(&scope.arrays)
                        + &self.any_of(&["[(# + #) % N]", "[(# * 5 + 1) % N]", "[2]"], scope, 0)
                }
                _ => self.dice.pick(&[&scope.values[..], &scope.places].concat()),
            };
        };
        if self.dice.percent(12) && !self.functions.is_empty() {
            let function = self.dice.pick(&self.functions);
            let forms = [
                "F(@, @)",
                "F(@, @)",
                "checkpoint(|q| F(q.0, q.1), (@, @))",
                "tanh(jvp(|q| F(q, 0.4 * q), @, 1.0).1)",
                "tanh(grad(|q| F(q[0], q[1]), [@, @])[1])",
            ];
            return self.any_of(
                &forms.map(|form| form.replace('F', &function)).each_ref().map(String::as_str),
                scope,
                depth,
            );
        }
        let forms = [
            "(@ + @)",
            "(@ - @)",
            "(@ * @)",
            "(@ * @)",
            "(-@)",
            "(@ / (1.5 + sin(@)))",
            "sin(@)",
            "cos(@)",
            "tanh(@)",
            "atan(@)",
            "exp(sin(@))",
            "sqrt(1.1 + cos(@))",
            "log(0.5 + abs(@))",
            "min(@, @)",
            "max(@, @)",
            "fma(@, @, @)",
            "clamp(@, -0.5, 0.8)",
            "hypot(@, 0.3 + @)",
            "pow(tanh(@), 2)",
            "(if ? { @ } else { @ })",
            "where(?, @, @)",
            "length([@, @, 0.2])",
            "(@ % 0.77)",
            "(@ * floor(@))",
            "P(@, 1, [@, @]).v[# % 2]",
            "({ let q = @; if q > 0.1 { sqrt(q) } else { q } })",
            "with_gradient(|q| 0.5 * q * q, |q, dq| q * dq, sin(@))",
        ];
        self.any_of(&forms, scope, depth)
    }

    fn block(&mut self, scope: &Scope, depth: usize) -> String {
        let mut scope = scope.clone();
        (0..1 + self.dice.below(3)).map(|_| self.statement(&mut scope, depth) + "\n").collect()
    }

    fn statement(&mut self, scope: &mut Scope, depth: usize) -> String {
        let name = self.name("v");
        match self.dice.below(if depth == 0 { 6 } else { 11 }) {
            0 if scope.in_loop => self.any_of(&["if ? { break; }", "if ? { continue; }"], scope, 1),
            1 if let Some(value) = scope.returns => self.any_of(&[&format!("if ? {{ return {value}; }}")], scope, 1),
            2 => {
                let text = self.any_of(&[&format!("let mut {name} = [@, @, @];")], scope, 1);
                (0..2).for_each(|_| {
                    let place = self.any_of(&[&format!("{name}[# % 3]")], scope, 0);
                    scope.places.push(place);
                });
                text
            }
            3 => {
                let text = self.any_of(&[&format!("let mut {name} = @;")], scope, 2);
                scope.places.push(name);
                text
            }
            0 | 1 | 4 | 5 => self.assignment(scope),
            6 | 7 => {
                let test = self.any_of(&["?"], scope, 1);
                format!("if {test} {{\n{}}} else {{\n{}}}", self.block(scope, depth - 1), self.block(scope, depth - 1))
            }
            _ => {
                let open =
                    ["for K in 0..# % 4 {", "let mut K = 0; while K < # % 3 + 1 { K += 1;", "for K in # % 3..=3 {"];
                let closed = ["for K in 0..3 {", "for K in 4..0 step -3 {", "#[unroll] for K in 1..3 {"];
                let form = self.dice.pick(if scope.is_bounded || self.dice.percent(40) { &closed } else { &open });
                let header = if form.starts_with('#') { form.into() } else { self.any_of(&[form], scope, 0) };
                let mut inner = Scope { in_loop: true, ..scope.clone() };
                inner.counts.push(name.clone());
                format!("{}\n{}}}", header.replace('K', &name), self.block(&inner, depth - 1))
            }
        }
    }

    fn assignment(&mut self, scope: &Scope) -> String {
        self.dice.pick(&scope.places)
            + &self.any_of(&[" = sin(@);", " += tanh(@);", " *= cos(@);", " -= 0.5 * atan(@);"], scope, 2)
    }

    fn function(&mut self) {
        let (name, values, places) = (self.name("g"), vec!["y".into()], vec!["z".into()]);
        let scope = Scope { values, places, returns: Some("sin(@)"), is_bounded: true, ..Scope::default() };
        // With no calls inside, inlining stays small.
        let functions = std::mem::take(&mut self.functions);
        let text = format!("fn {name}(y: f64, mut z: f64) -> f64 {{\n{}z * cos(y)\n}}\n", self.block(&scope, 2));
        self.items += &text;
        self.functions = [functions, vec![name]].concat();
    }

    /// Defines a kernel, and gives its launch.
    fn launch(&mut self, host: &Scope) -> String {
        let (output, input) = self.dice.pick(&[("a", "b"), ("b", "a"), ("a", "x.u"), ("b", "flip(a)")]);
        let other = self.dice.pick(&[input, "x.u", "x.m[1]", "x.ps.a", "broadcast_to(x.u[2..3], [N])"]);
        let line = ["u[i]", "w[i]", "u[0]", "r", "q.v[1]", "w[n - 1 - i]", "u[(i + 1) % n]"];
        let stencil = ["u[i - 1]", "u[i]", "u[i + 1]", "w[i + 1]", "w[i - 1]", "r"];
        let plane = ["g[i - 1, j]", "g[i, j + 1]", "g[i, j]", "g[i, j - 1]", "u[j]", "w[i]", "r"];
        let (out, space, argument, values, places): (_, _, _, &[&str], &[&str]) = match self.dice.below(8) {
            0 => ("[f64; n]", "i in 0..n", output, &line, &["out[i]"]),
            1 | 2 => ("[f64; n]", "i in 1..n - 1", output, &stencil, &["out[i]"]),
            3 => ("[f64; h, n]", "i in 1..h, j in 1..n - 1", "m", &plane, &["out[i, j]"]),
            4 => (
                "[f64; h, n]",
                "i in 0..h",
                "m",
                &["g[i, 2]", "g[i, (i * 2) % n]", "u[i]", "r"],
                &["out[i, 0]", "out[i, (i * 5) % n]"],
            ),
            5 => ("[P; n]", "i in 0..n", "ps", &line, &["out[i].a", "out[i].v[0]", "out[i].v[i % 2]"]),
            6 => ("[f64; n]", "i in 1..n - 1 step 2", output, &["out[i - 1]", "out[i + 1]", "u[i]", "r"], &["out[i]"]),
            _ => ("[f64; n]", "i in 0..n", output, &line, &[]),
        };
        let strings = |all: &[&str]| all.iter().map(|it| it.to_string()).collect::<Vec<_>>();
        let mut scope =
            Scope { values: strings(values), places: strings(places), returns: Some(""), ..Scope::default() };
        scope.places.push("z".into());
        scope.counts = strings(&["i", "order[i]"]);
        scope.arrays.extend(self.dice.percent(40).then(|| "u".into()));
        let depth = self.dice.below(3);
        let (start, body) = (self.float(&Scope { places: vec![], ..scope.clone() }, 1), self.block(&scope, depth));
        let end = match places {
            // Only one point adds to each element, so the order of the points changes no bits.
            [] => "if i % 3 == 0 { atomic_add(&mut out[order[i]], z); } else if i == 4 { atomic_sub(&mut out[2], z * r); }".into(),
            _ => self.dice.pick(places).to_owned() + &self.any_of(&[" = sin(z + @);", " += tanh(z * @);"], &scope, 2),
        };
        let name = self.name("k");
        self.items += &format!(
            "kernel {name}(u: &[f64; n], w: &[f64; n], g: &[f64; h, n], order: &[i64; n], r: f64, q: P, out: &mut {out}) \
             for {space} {{\nlet mut z = {start};\n{body}{end}\n}}\n"
        );
        format!(
            "{name}({input}, {other}, x.m, array([3, 0, 5, 5, 1, 2]), {}, p, &mut {argument});\n",
            self.float(host, 1)
        )
    }

    /// Time steps that rotate their arrays, so that a reverse leaves stale adjoints for the next.
    fn time_steps(&mut self, host: &Scope) -> String {
        let stencil = ["now[i - 1]", "now[i]", "now[i + 1]", "before[i]", "r"];
        let (space, values): (_, &[&str]) = match self.dice.below(5) {
            0 => ("0..n", &["now[i]", "before[i]", "r"]),
            1 => ("1..n", &["now[i - 1]", "now[i]", "before[i - 1]"]),
            2 => ("2..n - 1", &["now[i - 2]", "now[i + 1]", "before[i]", "before[i + 1]"]),
            _ => ("1..n - 1", &stencil),
        };
        let scope = Scope { values: values.iter().map(|it| it.to_string()).collect(), ..Scope::default() };
        let forms = ["next[i] = sin(@ + @);", "next[i] = sin(@ * @);", "if ? { next[i] = cos(@); }"];
        let (name, body) = (self.name("k"), self.any_of(&forms, &scope, 2));
        self.items += &format!(
            "kernel {name}(before: &[f64; n], now: &[f64; n], r: f64, next: &mut [f64; n]) for i in {space} {{ {body} }}\n"
        );
        let (rate, between) =
            (self.float(host, 1), if self.dice.percent(30) { self.host_step(host, 0) } else { "".into() });
        let turn = self.dice.pick(&["(a, b, c) = (b, c, a);", "(b, c) = (c, b);", "(a, b, c) = (b, flip(c), a);"]);
        format!(
            "{{ let mut c = copy(x.u); for _round in 0..4 {{ {name}(a, b, {rate}, &mut c); {turn}\n{between}}} }}\n"
        )
    }

    fn host_step(&mut self, scope: &Scope, depth: usize) -> String {
        let forms = [
            "a = tanh(a * b + @);",
            "b[..] = sin(a) * @ - b;",
            "a[1..] = 0.5 * a[0..N - 1] + b[1..];",
            "b *= cos(flip(b));",
            "m += 0.3 * a * sin(m);",
            "m[.., 1] = b[0..H] * x.m[.., 2];",
            "a = tanh(sum(m, axis = 0));",
            "s = sin(dot(a, b));",
            "t = atan(sum(a * x.u) * max(b));",
            "b = sin(cumsum(a));",
            "a = a[array([3, 0, 5, 5, 1, 2])];",
            "b = tanh(matmul(a[0..H], m));",
            "ps.a += sin(b);",
            "p = ps[3];",
            "ps[1] = p;",
            "p.v[..] = a[2..4] * s;",
            "a = checkpoint(|c| sin(c * b + s), a);",
            "{ let old = a; a = b; b = old; }",
            "t = cos(sum(m[1..3, 0..4]));",
            "b = map(a, ps, |c, q| sin(c * q.v[0] + t));",
            "a[0..2] = [s, p.a];",
            "m = tanh(m * mean(m, axis = 1, keepdims = true));",
        ];
        match self.dice.below(10) {
            4 if depth > 0 => self.time_steps(scope),
            ..=4 => self.launch(scope),
            5 if depth > 0 => {
                format!("for _round in 0..2 {{\n{}{}}}\n", self.host_step(scope, 0), self.host_step(scope, 0))
            }
            5..=7 => self.any_of(&forms, scope, 1) + "\n",
            _ => self.block(scope, 2),
        }
    }
}
