//! Statements that each thread runs by itself.

use super::blocks::atomic_update;
use super::marks::optional;
use super::types::{self, INTEGERS, Ty, fields, fixed, is_float, is_integer};
use super::{Access, Generator, Return, Theme, View};

/// Adds a value to the hash.
pub fn hashed(value: &str, ty: Ty) -> String {
    match fixed(ty) {
        Some((element, len)) => (0..len).map(|at| hashed(&format!("{value}[{at}]"), element)).collect(),
        None if is_float(ty) => optional(&format!("h = mix(h, bitcast::<u64>(no_nan({value} as f64)));\n")),
        None if fields(ty).is_empty() => optional(&format!("h = mix(h, {value} as u64);\n")),
        None => fields(ty).iter().map(|(name, field)| hashed(&format!("({value}).{name}"), field)).collect(),
    }
}

impl Generator {
    /// Some statements in the current scope, and then the hashing of most variables that they declare.
    pub fn statements(&mut self, count: usize, depth: usize) -> String {
        let known = self.scope.variables.len();
        let mut text: String = (0..count).map(|_| self.statement(depth)).collect();
        let kept = self.scope.variables[known..].iter().filter(|_| self.scope.has_hash && self.dice.percent(85));
        text.extend(kept.map(|variable| hashed(&variable.name, variable.ty)));
        text
    }

    pub fn block(&mut self, depth: usize) -> String {
        self.scoped(|own| {
            let body = own.statements(1 + own.dice.below(3), depth);
            let end = own.dice.percent(20).then(|| own.exit()).flatten();
            format!("{{\n{body}{}}}", end.map_or(String::new(), |exit| optional(&format!("{exit}\n"))))
        })
    }

    pub fn statement(&mut self, depth: usize) -> String {
        let text = match (self.theme, self.dice.below(20)) {
            (Theme::Stencil, 0..3) if depth > 0 => self.reduction(),
            (Theme::Stencil, 3) if depth > 0 => self.branch(depth - 1),
            (Theme::Stencil, 4..8) => self.narrow_binding(),
            (Theme::Stencil, 12..) => self.store(),
            (Theme::Stencil, _) => self.read(),
            (_, 0..3) if depth > 0 => self.branch(depth - 1),
            (_, 3..6) if depth > 0 && self.scope.loops < 2 => self.scoped(|own| own.repetition(depth - 1)),
            (_, 6) => self.jump(),
            (_, 7 | 8) => self.store(),
            (_, 9) if self.dice.percent(50) => self.subview(),
            (_, 9) if self.is_risky() => format!("assert({});\n", self.condition(1)),
            (Theme::Bounds, 10..13) => self.new_index(),
            (Theme::Bounds, 13 | 14) if self.scope.has_hash => hashed(&self.condition(2), "bool"),
            (Theme::Bounds, 15) => self.step_index(),
            (Theme::Bounds, _) | (_, 15) => self.read(),
            (_, 14) if depth > 0 => self.sugared_statement(depth - 1),
            (_, 10..15) => self.assignment(),
            _ => {
                let ty = types::any(&self.dice);
                let value = self.expression(ty, 1 + self.dice.below(3));
                self.binding(ty, &value)
            }
        };
        optional(&text)
    }

    pub fn binding(&mut self, ty: Ty, value: &str) -> String {
        let (name, mutable) = (self.name("v"), self.dice.percent(60));
        self.declare(&name, ty, mutable);
        format!("let {}{name}: {ty} = {value};\n", if mutable { "mut " } else { "" })
    }

    fn read(&mut self) -> String {
        let ty = self.choose(&self.scope.views, |it| it.access == Access::Read).map_or("i64", |view| view.ty);
        let value = self.load(ty, 1).unwrap_or_else(|| self.expression(ty, 2));
        self.binding(ty, &value)
    }

    fn new_index(&mut self) -> String {
        let (name, value, mutable) = (self.name("x"), self.index(1 + self.dice.below(3)), self.dice.percent(30));
        self.declare(&name, "i64", mutable);
        self.scope.indices.push((name.clone(), None));
        format!("let mut {name} = {value};\n")
    }

    fn step_index(&mut self) -> String {
        match self.choose(&self.scope.variables, |it| it.mutable && it.name.starts_with('x')) {
            Some(index) => format!("{} {} {};\n", index.name, self.dice.pick(&["=", "+=", "+=", "-="]), self.index(1)),
            None => self.new_index(),
        }
    }

    fn update(&mut self, place: &str, ty: Ty) -> String {
        let operators: &[&str] = match ty {
            _ if is_integer(ty) => &["=", "=", "+=", "+=", "-=", "*=", "^=", "|=", "&=", "<<=", ">>=", "/=", "%="],
            _ if is_float(ty) || fixed(ty).is_some() || ty == "Pixel" => &["=", "=", "+=", "-=", "*="],
            _ => &["="],
        };
        let operator = self.dice.pick(operators);
        let depth = if self.theme == Theme::Bounds { 0 } else { 2 };
        let value = match operator {
            "/=" | "%=" => self.divisor(ty, 1),
            _ if self.theme == Theme::Stencil && is_integer(ty) && self.dice.percent(50) => self.narrow(ty, depth),
            _ => self.expression(ty, depth),
        };
        format!("{place} {operator} {value};\n")
    }

    fn part_of(&self, ty: Ty) -> Ty {
        match (fixed(ty), fields(ty)) {
            _ if self.dice.percent(40) => ty,
            (Some((element, _)), _) => self.part_of(element),
            (_, []) => ty,
            (_, fields) => self.part_of(self.dice.pick(fields).1),
        }
    }

    pub fn assignment(&mut self) -> String {
        let Some(variable) = self.choose(&self.scope.variables, |it| it.mutable) else { return self.read() };
        let ty = self.part_of(variable.ty);
        let place = format!("{}{}", variable.name, self.path(variable.ty, ty));
        if self.dice.percent(10) {
            let other = self.choose(&self.scope.variables, |it| it.mutable).unwrap();
            return format!(
                "({place}, {}) = ({}, {});\n",
                other.name,
                self.expression(ty, 1),
                self.expression(other.ty, 1)
            );
        }
        self.update(&place, ty)
    }

    pub fn store(&mut self) -> String {
        let view = self.choose(&self.scope.views, |it| it.access != Access::Read);
        let cell = self.choose(&self.scope.variables, |it| it.mutable && it.name.contains('['));
        let view = match (view, cell) {
            (Some(view), cell) if cell.is_none() || self.dice.percent(50) => view,
            (_, Some(cell)) => return self.update(&cell.name, cell.ty),
            _ => return self.assignment(),
        };
        let ty = self.part_of(view.ty);
        let (place, guard) = if view.extents.is_empty() { (view.name, None) } else { self.element(&view, ty, 1) };
        let store = match view.access {
            Access::Atomic(op) => atomic_update(op, &place, ty, &self.expression(ty, 1)),
            _ => self.update(&place, ty),
        };
        guard.map_or(store.clone(), |guard| format!("if {guard} {{ {store}}}\n"))
    }

    fn subview(&mut self) -> String {
        let is_plain = |view: &View| !matches!(view.access, Access::Atomic(_));
        let Some(View { name: whole, ty, mut extents, access }) = self.choose(&self.scope.views, is_plain) else {
            return self.read();
        };
        let (name, axis) = (self.name("w"), self.dice.below(extents.len()));
        let n = extents[axis].clone();
        let subscript = if extents.len() > 1 && self.dice.percent(60) {
            extents.remove(axis);
            self.confined(&n, 1)
        } else {
            extents[axis] = format!("shape({name})[{axis}]");
            let start = format!("({}) as i64", self.confined(&n, 1));
            match self.dice.below(4) {
                _ if self.is_risky() => format!("{}..{}", self.index(1), self.index(1)),
                0 => format!("{start}.."),
                1 => format!("..{start} + 1"),
                2 => format!("{start}..{n} step 2"),
                _ => format!("{start}..{n} step max({}, 1)", self.index(0)),
            }
        };
        self.scope.views.push(View { name: name.clone(), ty, extents, access });
        format!(
            "let {name} = &{}{whole}[{}{subscript}];\n",
            if access == Access::Own { "mut " } else { "" },
            ".., ".repeat(axis)
        )
    }

    fn test(&mut self) -> String {
        if self.dice.percent(if self.theme == Theme::Arithmetic { 65 } else { 10 }) {
            self.expression("bool", 2)
        } else {
            self.condition(1)
        }
    }

    fn branch(&mut self, depth: usize) -> String {
        if let Some((index, extent)) = self.index_and_extent().filter(|_| self.dice.percent(30)) {
            let guard = self.guard(&index, &extent);
            return self.scoped(|own| {
                own.scope.indices.push((index, Some(extent)));
                format!("if {guard} {}\n", own.block(depth))
            });
        }
        let head = format!("if {} {}", self.test(), self.block(depth));
        match self.dice.below(5) {
            0 | 1 => format!("{head}{}\n", optional(&format!(" else {}", self.block(depth)))),
            2 => format!("{head} else {}", self.branch(depth.saturating_sub(1))),
            _ => head + "\n",
        }
    }

    /// An index that never changes, and the extent of some view.
    fn index_and_extent(&self) -> Option<(String, String)> {
        let is_fixed = |name: &str| !self.scope.variables.iter().any(|it| it.mutable && it.name == name);
        Some((self.choose(&self.scope.indices, |(name, _)| is_fixed(name))?.0, self.extent()?))
    }

    fn extent(&self) -> Option<String> {
        self.choose(&self.scope.views, |it| !it.extents.is_empty()).map(|view| self.dice.pick(&view.extents))
    }

    /// Statements that leave their block, and mostly keep the hash if they end the point.
    fn exit(&mut self) -> Option<String> {
        Some(match self.scope.returns.clone() {
            _ if self.scope.may_break && self.dice.percent(80) => self.dice.pick(&["break;", "continue;"]).to_owned(),
            Some(Return::Value(ty)) => format!("return {};", self.expression(ty, 1)),
            Some(Return::After(store)) => format!("{}return;", if self.dice.percent(70) { &store } else { "" }),
            None => return None,
        })
    }

    fn jump(&mut self) -> String {
        let Some(jump) = self.exit() else { return self.read() };
        match self.index_and_extent() {
            Some((index, extent)) if self.dice.percent(30) => {
                self.scope.indices.push((index.clone(), Some(extent.clone())));
                format!("if !{} {{ {jump} }}\n", self.guard(&index, &extent))
            }
            _ => format!("if {} {{ {jump} }}\n", self.test()),
        }
    }

    /// A loop with no jumps that sums what it loads, in a variable or in memory.
    fn reduction(&mut self) -> String {
        let ty = self.choose(&self.scope.views, |it| it.access == Access::Read).map_or("i64", |view| view.ty);
        let (total, start) = (self.name("v"), types::literal(&self.dice, ty));
        let cell =
            self.choose(&self.scope.variables, |it| it.mutable && it.name.contains('[') && self.dice.percent(50));
        let (place, place_type) = cell.map_or((total.clone(), ty), |cell| (cell.name, cell.ty));
        let repetition = self.scoped(|own| {
            own.loops += 1;
            let (clause, test, read) = (own.clause(), own.dice.percent(25).then(|| own.condition(1)), own.read());
            let body = format!("{read}{}{}", own.statement(0), own.update(&place, place_type));
            format!("for {clause} {{\n{}}}\n", test.map_or(body.clone(), |test| format!("if {test} {{\n{body}}}\n")))
        });
        self.declare(&total, ty, true);
        format!("let mut {total}: {ty} = {start};\n{}", optional(&repetition))
    }

    /// The part of a `for` that declares a variable. It has few rounds, however the program is shrunk.
    fn clause(&mut self) -> String {
        let (name, ty) = (self.name("j"), self.dice.pick(INTEGERS));
        let extent = self.extent().filter(|it| !it.contains('*')).unwrap_or("4i64".into());
        let (to, over) = (self.dice.pick(&["..", "..", "..="]), if self.is_risky() { " + 1" } else { "" });
        let mut may_descend = false;
        let step = match self.dice.below(8) {
            0 | 1 => format!(" step {}", self.dice.pick(&[2, 3, 4, 32, 127])),
            2 if self.is_risky() => {
                may_descend = true;
                format!(" step {}", self.small())
            }
            2 => format!(" step max({}, 1)", self.index(0)),
            _ => String::new(),
        };
        let (range, below) = match self.dice.below(12) {
            0..3 => (format!("0..{extent}{over}{step}"), Some(extent)),
            3 if may_descend => {
                let [start, end] = [0, 1].map(|_| format!("clamp({}, 0, {extent}{over})", self.index(1)));
                (format!("{start}..{end}{step}"), Some(extent))
            }
            3 => (format!("max({}, 0)..min({}, {extent}{over}){step}", self.index(1), self.index(1)), Some(extent)),
            4 => (format!("{extent} - 1{over}{to}0 step -{}", 1 + self.dice.below(3)), Some(extent)),
            5..8 => (format!("{}{to}{}{step}", self.bound(), self.bound()), None),
            8 => {
                let start = self.choose(&self.scope.indices, |_| true).map_or(self.small(), |it| it.0);
                (format!("{start}{to}{start} + {}{step}", self.dice.below(10)), None)
            }
            kind => {
                let (near, stride) = (self.expression(ty, 0), self.dice.pick(&[1, 1, 2, 3, 7, 100]));
                let downward = format!("({near} & 7) + {ty}::MIN{to}{ty}::MIN step -{stride}");
                self.declare(&name, ty, false);
                return match kind {
                    9 if ty.starts_with('i') => format!("{name} in {downward}"),
                    // The greatest steps of all, which only an unsigned number can hold the size of.
                    10 if stride > 3 && ty.starts_with('i') => {
                        format!("{name} in {ty}::MAX - ({near} & 3){to}{ty}::MIN step {ty}::MIN")
                    }
                    10 if stride > 3 => format!("{name} in ({near} & 3){to}{ty}::MAX step {ty}::MAX / 2 + {stride}"),
                    10 => {
                        format!("{name} in {ty}::MIN + ({near} & 3){to}{ty}::MAX step {ty}::MAX / {}", 1 + stride % 5)
                    }
                    _ => format!("{name} in {ty}::MAX - ({near} & 7){to}{ty}::MAX step {stride}"),
                };
            }
        };
        self.declare_index(&name, below);
        format!("{name} in {range}")
    }

    fn bound(&mut self) -> String {
        match self.choose(&self.scope.views, |it| it.name.starts_with("small")) {
            Some(view) if self.dice.percent(50) => format!("{}[{}]", view.name, self.confined(&view.extents[0], 0)),
            _ if self.dice.percent(20) => format!("({} % 13)", self.index(1)),
            _ => self.small(),
        }
    }

    fn repetition(&mut self, depth: usize) -> String {
        self.loops += 1;
        // The head of a loop must not jump.
        (self.scope.loops, self.scope.may_break) = (self.scope.loops + 1, false);
        let (round, rounds) = (self.name("r"), 1 + self.dice.below(9));
        let counted = format!("{round} += 1; if {round} > {rounds} {{ break; }}\n");
        let (head, first) = match self.dice.below(16) {
            0 => ("loop".to_owned(), counted),
            1 => (format!("while {}", self.test()), counted),
            2 | 3 => {
                let (bound, stride) = (self.bound(), 1 + self.dice.below(3));
                self.declare_index(&round, None);
                (format!("while {round} < {bound}"), format!("{round} += {stride};\n"))
            }
            4 => {
                let (name, range) = (self.name("j"), format!("{}..{}", self.index(1), self.index(1)));
                let step = self.dice.pick(&[String::new(), format!(" step {} | 1", self.small())]);
                self.declare_index(&name, None);
                (format!("for {name} in {range}{step}"), counted)
            }
            5 if let Some(view) = self.choose(&self.scope.views, |it| {
                it.access == Access::Read && it.extents.len() == 1 && !it.extents[0].contains('*')
            }) =>
            {
                let name = self.name("e");
                self.declare(&name, view.ty, false);
                (format!("for {name} in {}", view.name), String::new())
            }
            6 => {
                let (name, ty) = (self.name("e"), self.dice.pick(&["V3", "I4", "B5", "Grid"]));
                let values = self.expression(ty, 1);
                self.declare(&name, fixed(ty).unwrap().0, false);
                (format!("for {name} in {values}"), String::new())
            }
            7 => {
                let name = self.name("j");
                self.declare_index(&name, None);
                (format!("#[unroll] for {name} in {}..{}", self.dice.below(2), self.dice.below(5)), String::new())
            }
            8 if self.scope.loops == 1 => {
                (self.scope.loops, self.loops) = (self.scope.loops + 1, self.loops + 1);
                (format!("for {}, {}", self.clause(), self.clause()), String::new())
            }
            _ => (format!("for {}", self.clause()), String::new()),
        };
        self.scope.may_break = true;
        let start = if first.is_empty() { String::new() } else { format!("let mut {round} = 0i64;\n") };
        let last = self.scope.variables.last().filter(|_| self.scope.has_hash && self.dice.percent(60));
        let hash = last.map_or(String::new(), |variable| hashed(&variable.name, variable.ty));
        format!("{start}{head} {{\n{first}{hash}{}}}\n", self.statements(1 + self.dice.below(3), depth))
    }
}
