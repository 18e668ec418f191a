//! The items of a program: its functions, and its kernel's parameters, space and body.

use super::blocks::Together;
use super::launches::{Argument, Extent, Signature};
use super::marks::{INPUT_END, SECTION_END, SERIAL, optional};
use super::types::{self, INTEGERS, Ty};
use super::{Access, Function, Generator, Return, Scope, Theme, View};

impl Generator {
    pub fn program(&mut self) -> String {
        let rank =
            if self.theme == Theme::Blocks { self.dice.pick(&[1, 1, 2]) } else { self.dice.pick(&[1, 1, 1, 2, 2, 3]) };
        let mut signature = Signature { params: Vec::new(), arguments: Vec::new(), dimensions: rank, rank };
        let mut axes: Vec<Extent> = (0..rank).map(Extent::Of).collect();
        let threads = (self.theme == Theme::Blocks).then(|| self.threads());
        axes.extend(threads.as_ref().map(|threads| Extent::Constant(threads.iter().product())));
        self.view_param(&mut signature, "out", "u64", &axes, true);
        self.plain_params(&mut signature);
        self.inputs(&mut signature);
        let functions: String = (0..self.dice.pick(&[0, 0, 1, 2])).map(|_| self.function()).collect();
        let mut body = format!("{}let mut h = 0u64;\n", if threads.is_some() { "let t = thread();\n" } else { "" });
        let (space, point) = match &threads {
            Some(threads) => self.block_space(rank, threads),
            None => self.flat_space(rank, &mut body),
        };
        body += &self.bundle(&mut signature);
        body += &self.outputs(&mut signature, &axes, &point);
        self.scope.has_hash = true;
        let store = optional(&format!("out[{}] = h;\n", point.join(", ")));
        body += &match threads {
            Some(threads) => {
                self.phases(Together { threads: threads.iter().product(), whole_block: true, in_loop: false }, 2)
            }
            None => self.flat_body(&store),
        };
        body += &optional(&self.store());
        body += &store;
        let params = signature.params.join(",\n");
        let launches = self.launches(&signature);
        format!("{functions}{SECTION_END}{params}{SECTION_END}{space}{SECTION_END}{body}{INPUT_END}{launches}")
    }

    fn flat_body(&mut self, store: &str) -> String {
        self.scope.returns = Some(Return::After(store.to_owned()));
        match self.theme {
            Theme::Bounds => self.statements(1 + self.dice.below(5), 2),
            Theme::Stencil => self.statements(1 + self.dice.below(4), 1),
            _ => self.statements(2 + self.dice.below(5), 2),
        }
    }

    fn threads(&self) -> Vec<usize> {
        let shapes: [&[usize]; 12] =
            [&[32], &[32], &[64], &[64], &[96], &[256], &[2, 32], &[8, 8], &[2, 4, 4], &[1], &[7], &[5, 9]];
        self.dice.pick(&shapes).to_vec()
    }

    /// The header's space, and the indices in `out` of a point. `guards` end the points that `out` lacks.
    fn flat_space(&mut self, rank: usize, guards: &mut String) -> (String, Vec<String>) {
        let (mut ranges, mut point) = (Vec::new(), Vec::new());
        for axis in 0..rank {
            let (i, n) = (format!("i{axis}"), format!("n{axis}"));
            let (range, is_shifted) = match self.dice.below(12) {
                0 => (format!("1..{n} - 1"), false),
                1 => (format!("{}..{n}", self.dice.pick(&["1", "3", "max(q, 0)"])), false),
                2 => (format!("0..min({n}, p0)"), false),
                3 if self.is_risky() => {
                    (self.dice.pick(&[format!("0..={n}"), format!("q..{n}"), "0..q".into()]), false)
                }
                4 if self.theme == Theme::Bounds => (format!("p0..p0 + {n}"), true),
                5 => (format!("0..={n} - 1"), false),
                6 if self.theme == Theme::Stencil => {
                    *guards += &format!("if {i} >= {n} {{ return; }}\n");
                    (format!("0..{}", self.dice.pick(&[6, 10, 18, 33])), false)
                }
                _ => (format!("0..{n}"), false),
            };
            self.declare_index(&i, Some(n).filter(|_| !is_shifted));
            self.scope.small.extend(Some(i.clone()).filter(|_| !is_shifted));
            ranges.push(format!("{i} in {range}"));
            point.push(if is_shifted { format!("{i} - p0") } else { i });
        }
        (format!("for {}", ranges.join(",\n")), point)
    }

    fn block_space(&mut self, rank: usize, threads: &[usize]) -> (String, Vec<String>) {
        let mut point: Vec<String> = (0..rank).map(|axis| format!("b{axis}")).collect();
        let mut range = |name: &str, end: String| {
            self.declare_index(name, Some(end.clone()));
            format!("{name} in 0..{end}")
        };
        let blocks: Vec<String> =
            point.iter().enumerate().map(|(axis, name)| range(name, format!("n{axis}"))).collect();
        let own: Vec<String> =
            threads.iter().enumerate().map(|(axis, end)| range(&format!("t{axis}"), format!("{end}i64"))).collect();
        self.declare_index("t", None);
        point.push("t".into());
        (format!("blocks {} threads {}", blocks.join(", "), own.join(", ")), point)
    }

    fn constness(&self) -> &'static str {
        if self.dice.percent(12) { "const " } else { "" }
    }

    fn view_param(&mut self, signature: &mut Signature, name: &str, ty: Ty, extents: &[Extent], writable: bool) {
        let declared: Vec<String> = extents.iter().map(|extent| extent.text()).collect();
        let borrow = if writable { "&mut " } else { "&" };
        signature.params.push(format!("{}{name}: {borrow}[{ty}; {}]", self.constness(), declared.join(", ")));
        signature.arguments.push(Argument::View { name: name.to_owned(), ty, extents: extents.to_vec(), writable });
        for (extent, text) in extents.iter().zip(declared) {
            if matches!(extent, Extent::Of(_)) && !self.scope.small.contains(&text) {
                self.scope.indices.push((text.clone(), None));
                self.scope.small.push(text);
            }
        }
    }

    fn plain_params(&mut self, signature: &mut Signature) {
        signature.add(format!("{}q: i64", self.constness()), Argument::Small);
        self.scope.small.push("q".into());
        self.declare_index("q", None);
        for number in 0..1 + self.dice.below(3) {
            let ty = match self.theme {
                _ if number == 0 => "i64",
                Theme::Bounds => self.dice.pick(&["i64", self.dice.pick(INTEGERS)]),
                _ => types::any(&self.dice),
            };
            let (name, borrow) = (format!("p{number}"), if number > 0 && self.dice.percent(15) { "&" } else { "" });
            signature.add(format!("{}{name}: {borrow}{ty}", self.constness()), Argument::Plain(ty));
            if ty == "i64" { self.declare_index(&name, None) } else { self.declare(&name, ty, false) }
        }
        if self.dice.percent(10) {
            let (from, to) = (types::any(&self.dice), types::number(&self.dice));
            let outer = std::mem::take(&mut self.scope);
            self.declare("captured", from, false);
            signature.add(format!("f: fn({from}) -> {to}"), Argument::Closure(from, self.closure(&[from], to, 2)));
            self.scope = outer;
            self.functions.push(Function { name: "f".into(), params: vec![from], view: None, result: to });
        }
    }

    fn new_extent(&self, signature: &mut Signature) -> Extent {
        let known = self.dice.below(signature.dimensions);
        match self.dice.below(10) {
            0..3 => Extent::Of(known),
            3 => Extent::Padded(known),
            4 => Extent::Constant(self.dice.pick(&[1, 3, 4, 8, 16])),
            _ => {
                signature.dimensions += 1;
                Extent::Of(signature.dimensions - 1)
            }
        }
    }

    fn inputs(&mut self, signature: &mut Signature) {
        for _ in 0..1 + self.dice.below(3) {
            let is_small = self.dice.percent(20);
            let name = self.name(if is_small { "small" } else { "a" });
            let ty = match self.theme {
                _ if is_small => "i64",
                Theme::Bounds => self.dice.pick(INTEGERS),
                _ => self.element_type(),
            };
            let (rank, like_space) = (signature.rank, if self.theme == Theme::Stencil { 70 } else { 25 });
            let mut extents: Vec<Extent> = match self.dice.below(10) {
                _ if is_small => vec![self.new_extent(signature)],
                0 | 1 if rank > 1 => vec![Extent::Product(rank - 2, rank - 1)],
                _ if self.dice.percent(like_space) => {
                    (0..rank).map(self.dice.pick(&[Extent::Of, Extent::Padded])).collect()
                }
                0..7 => vec![self.new_extent(signature)],
                _ => vec![Extent::Of(self.dice.below(rank)), self.new_extent(signature)],
            };
            if self.dice.percent(20) {
                extents.reverse();
            }
            self.view_param(signature, &name, ty, &extents, false);
            self.scope.views.push(View {
                name,
                ty,
                extents: extents.iter().map(|it| it.text()).collect(),
                access: Access::Read,
            });
        }
    }

    /// Sometimes adds a bundle, and gives the statement that names its parts.
    fn bundle(&mut self, signature: &mut Signature) -> String {
        if !self.dice.percent(12) {
            return String::new();
        }
        let (name, ty, extent) =
            (self.name("a"), self.element_type(), Extent::Of(self.dice.below(signature.dimensions)));
        signature.add(format!("bundle: &Bundle<{ty}>"), Argument::Bundle(ty, extent));
        self.declare("extra", ty, false);
        self.scope.views.push(View {
            name: name.clone(),
            ty,
            extents: vec![format!("len({name})")],
            access: Access::Read,
        });
        format!("let {name} = bundle.data;\nlet extra = bundle.extra;\n")
    }

    /// Adds the writable parameters, and gives the statements that name a thread's own parts of them.
    fn outputs(&mut self, signature: &mut Signature, axes: &[Extent], point: &[String]) -> String {
        let mut statements = String::new();
        for _ in 0..self.dice.below(3) + usize::from(self.theme == Theme::Stencil) {
            let (name, ty) = (self.name("o"), self.element_type());
            let (mut axes, mut point) = (axes.to_vec(), point.to_vec());
            match self.dice.below(10) {
                0 | 1 if axes.len() < 3 => {
                    let (row, len) =
                        (self.name("row"), self.dice.pick(&[Extent::Constant(3), Extent::Constant(4), Extent::Short]));
                    let extent = if len == Extent::Short { format!("len({row})") } else { len.text() };
                    axes.push(len);
                    statements += &optional(&format!("let {row} = &mut {name}[{}];\n", point.join(", ")));
                    self.scope.views.push(View { name: row, ty, extents: vec![extent], access: Access::Own });
                }
                2 | 3 => {
                    let (ty, access) = self.atomic();
                    let extents = if self.dice.percent(30) { vec![] } else { vec![self.new_extent(signature)] };
                    if extents.is_empty() {
                        signature.add(format!("{name}: &mut {ty}"), Argument::Counter(name.clone(), ty));
                    } else {
                        self.view_param(signature, &name, ty, &extents, true);
                    }
                    self.scope.views.push(View {
                        name,
                        ty,
                        extents: extents.iter().map(|it| it.text()).collect(),
                        access,
                    });
                    continue;
                }
                kind => {
                    match (kind, &axes[..]) {
                        (4, _) => _ = (axes.reverse(), point.reverse()),
                        (5, [Extent::Of(0), Extent::Of(1)]) => {
                            (axes, point) =
                                (vec![Extent::Product(0, 1)], vec![format!("({}) * n1 + {}", point[0], point[1])]);
                        }
                        (6, _) => {
                            axes[0] = Extent::Padded(0);
                            point[0] += if self.is_risky() { " + p0" } else { self.dice.pick(&[" + 1", " + 2"]) };
                        }
                        (7, _) => point[0] = format!("n0 - 1 - ({})", point[0]),
                        _ => {}
                    }
                    self.declare(&format!("{name}[{}]", point.join(", ")), ty, true);
                }
            }
            self.view_param(signature, &name, ty, &axes, true);
        }
        statements
    }

    fn function(&mut self) -> String {
        let view = self.choose(&self.scope.views, |_| self.dice.percent(50));
        let (outer, callable) = (std::mem::take(&mut self.scope), self.functions.clone());
        self.functions.retain(|function| function.name != "f");
        let pick = |own: &Self| if own.theme == Theme::Bounds { "i64" } else { types::any(&own.dice) };
        let (name, result) = (format!("{}{SERIAL}", self.name("g")), pick(self));
        let params: Vec<Ty> = (0..1 + self.dice.below(3)).map(|_| pick(self)).collect();
        self.scope = Scope { returns: Some(Return::Value(result)), loops: 1, ..Scope::default() };
        let mut declared = Vec::new();
        if let Some(view) = &view {
            let extents: Vec<String> = (0..view.extents.len()).map(|axis| format!("m{axis}")).collect();
            declared.push(format!("a: &[{}; {}]", view.ty, extents.join(", ")));
            self.scope.indices.extend(extents.iter().map(|extent| (extent.clone(), None)));
            self.scope.views.push(View { name: "a".into(), extents, ..view.clone() });
        }
        for ty in &params {
            let name = self.name("u");
            declared.push(format!("{name}: {ty}"));
            if *ty == "i64" { self.declare_index(&name, None) } else { self.declare(&name, ty, false) }
        }
        let body = self.statements(self.dice.below(4), 1) + &self.expression(result, 2);
        (self.scope, self.functions) = (outer, callable);
        let text = format!("fn {name}({}) -> {result} {{\n{body}\n}}\n", declared.join(", "));
        self.functions.push(Function { name, params, view: view.map(|view| (view.ty, view.extents.len())), result });
        optional(&text)
    }
}
