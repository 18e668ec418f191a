//! Enums, patterns, methods, named arguments and named closures.

use super::Generator;
use super::types::{self, INTEGERS, Ty};

type PatternMaker = Box<dyn Fn(&mut Generator) -> String>;

impl Generator {
    fn shape(&mut self, depth: usize) -> String {
        match self.dice.below(7) {
            0 => "Shape::Empty".into(),
            1 => format!("Shape::Dot({})", self.expression("i32", depth)),
            2 => {
                format!("(Shape::Bar {{ k: {}, x: {} }})", self.expression("u8", depth), self.expression("f32", depth))
            }
            3 => format!("Shape::Spot({}, {})", self.expression("i32", depth), self.expression("Pixel", depth)),
            _ => format!("some_shape({}, {})", self.expression("i32", depth), self.expression("u8", 0)),
        }
    }

    fn bound_name(&mut self, ty: Ty) -> String {
        let name = self.name("m");
        self.declare(&name, ty, false);
        name
    }

    /// A pattern for an integer, which may bind it.
    fn number_pattern(&mut self, ty: Ty, may_bind: bool) -> String {
        let (low, width) = (self.dice.below(9), self.dice.below(9));
        match self.dice.below(7) {
            0 => format!("{low}"),
            1 => format!("{low}..={}", low + width),
            2 => format!("{low} | {ty}::MAX | {}..100", low + width),
            3 => format!("..={low}"),
            4 | 5 if may_bind => self.bound_name(ty),
            _ => "_".into(),
        }
    }

    fn shape_pattern(&mut self) -> String {
        match self.dice.below(7) {
            0 => "Shape::Empty".into(),
            1 => format!("Shape::Dot({})", self.number_pattern("i32", true)),
            2 => format!("Shape::Bar {{ x: {}, k: {} }}", self.bound_name("f32"), self.number_pattern("u8", true)),
            3 => format!(
                "Shape::Spot({}, Pixel {{ g: {}, .. }})",
                self.number_pattern("i32", true),
                self.number_pattern("u8", true)
            ),
            4 => format!("Shape::Spot(.., {})", self.bound_name("Pixel")),
            5 => format!("Shape::Bar {{ .. }} | Shape::Dot({})", self.number_pattern("i32", false)),
            _ => format!("Shape::Dot({0}) | Shape::Spot({0}, _)", self.bound_name("i32")),
        }
    }

    /// A value to match, and what makes patterns for it.
    fn subject(&mut self, depth: usize) -> (String, PatternMaker) {
        let (number, any) = (self.dice.pick(INTEGERS), types::any(&self.dice));
        match self.dice.below(6) {
            0 => (self.expression(number, depth), Box::new(move |own| own.number_pattern(number, true))),
            1 => (
                format!("({}, {})", self.expression("bool", depth), self.expression(number, depth)),
                Box::new(move |own| {
                    format!("({}, {})", own.dice.pick(&["true", "false", "_"]), own.number_pattern(number, true))
                }),
            ),
            2 => {
                (
                    format!("keep_if({}, {})", self.expression("bool", depth), self.expression(any, depth)),
                    Box::new(move |own| {
                        if own.dice.percent(30) { "None".into() } else { format!("Some({})", own.bound_name(any)) }
                    }),
                )
            }
            _ => (self.shape(depth), Box::new(Generator::shape_pattern)),
        }
    }

    fn matching(&mut self, depth: usize, mut body: impl FnMut(&mut Self) -> String) -> String {
        let (value, pattern) = self.subject(depth);
        if self.dice.percent(30) {
            let taken = self.scoped(|own| format!("if let {} = ({value}) {{ {} }}", pattern(own), body(own)));
            return format!("{taken} else {{ {} }}", body(self));
        }
        let mut arms = String::new();
        for _ in 0..self.dice.below(4) {
            arms += &self.scoped(|own| {
                let pattern = pattern(own);
                let guard = if own.dice.percent(30) {
                    format!(" if {}", own.expression("bool", depth.min(1)))
                } else {
                    String::new()
                };
                format!("{pattern}{guard} => {{ {} }}\n", body(own))
            });
        }
        format!("match ({value}) {{\n{arms}_ => {{ {} }} }}", body(self))
    }

    pub fn sugared(&mut self, ty: Ty, depth: usize) -> String {
        match self.dice.below(8) {
            0 => {
                let (a, b) = (self.expression(ty, depth), self.expression(ty, depth));
                let test = if self.dice.percent(60) {
                    format!("takes_first = {}, ", self.expression("bool", depth))
                } else {
                    String::new()
                };
                format!("either(second = {a}, {test}first = {b})")
            }
            1 => format!(
                "keep_if({}, {}).unwrap_or({})",
                self.expression("bool", depth),
                self.expression(ty, depth),
                self.expression(ty, 0)
            ),
            2 if ty == "u8" => format!("({}).brightest()", self.expression("Pixel", depth)),
            2 if ty == "bool" => format!("({} == {})", self.shape(depth), self.shape(depth)),
            _ => format!("({})", self.matching(depth, |own| own.expression(ty, depth.min(1)))),
        }
    }

    pub fn sugared_statement(&mut self, depth: usize) -> String {
        let pixel = self.choose(&self.scope.variables, |it| it.mutable && it.ty == "Pixel");
        match (self.dice.below(5), pixel) {
            (0, Some(pixel)) => format!("{}.brighten(by = {});\n", pixel.name, self.expression("u8", 1)),
            (0..3, _) => self.writing_closure(),
            _ => self.matching(depth, |own| own.block(depth)) + "\n",
        }
    }

    /// A closure that changes a variable or memory around it, and two calls of it.
    fn writing_closure(&mut self) -> String {
        let (name, ty) = (self.name("f"), types::any(&self.dice));
        let closure = self.scoped(|own| {
            (own.scope.returns, own.scope.may_break) = (None, false);
            // What it only reads is copied, and a place in memory would be checked at that time.
            own.scope.variables.retain(|it| !it.name.contains('['));
            own.scope.views.retain(|it| !it.extents.is_empty());
            own.scope.used.clear();
            let param = own.bound_name(ty);
            format!("|{param}: {ty}| {{ {} }}", if own.dice.percent(50) { own.store() } else { own.assignment() })
        });
        format!(
            "let {name} = {closure};\n{name}({});\napply({}, {name});\n",
            self.expression(ty, 1),
            self.expression(ty, 0)
        )
    }
}
