//! Expressions of every type. Each can be an operand as it stands.

use super::marks::typed;
use super::types::{self, FLOATS, INTEGERS, Ty, bits, fields, fixed, is_float, is_integer};
use super::{Access, Generator, Theme};

pub const COMPARISONS: &[&str] = &["<", "<", "<=", ">", ">=", "==", "!="];
const LIBRARY_MATH: &[&str] = &[
    "exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "turned", "tan", "atan", "asin", "tanh", "erf",
    "rsqrt",
];

impl Generator {
    pub fn expression(&mut self, ty: Ty, depth: usize) -> String {
        let text = match depth.checked_sub(1) {
            Some(depth) if self.dice.percent(22) => self.of_any_type(ty, depth),
            Some(depth) if self.dice.percent(90) => match ty {
                "bool" => self.boolean(depth),
                _ if is_integer(ty) => self.integer(ty, depth),
                _ if is_float(ty) => self.float(ty, depth),
                _ => self.compound(ty, depth),
            },
            _ => self.leaf(ty),
        };
        typed(ty, &text)
    }

    /// Goes from a place of type `whole` to a part of it of type `part`.
    pub fn path(&mut self, whole: Ty, part: Ty) -> String {
        if whole == part {
            String::new()
        } else if let Some((element, len)) = fixed(whole) {
            let index = if self.dice.percent(65) {
                self.dice.below(len).to_string()
            } else {
                self.confined(&len.to_string(), 0)
            };
            let named = index.parse().ok().and_then(|at: usize| "xyzw".get(at..=at)).filter(|_| self.dice.percent(20));
            named.map_or(format!("[{index}]"), |name| format!(".{name}")) + &self.path(element, part)
        } else {
            let (name, field) = self.choose(fields(whole), |(_, field)| types::contains(field, part)).unwrap();
            format!(".{name}{}", self.path(field, part))
        }
    }

    fn leaf(&mut self, ty: Ty) -> String {
        let variable = self.choose(&self.scope.variables, |it| types::contains(it.ty, ty));
        let other = self.choose(&self.scope.variables, |it| is_integer(it.ty) || is_float(it.ty));
        match (self.dice.below(10), variable, other) {
            (0..3, ..) if let Some(load) = self.load(ty, 0) => load,
            (0..8, Some(variable), _) => format!("{}{}", variable.name, self.path(variable.ty, ty)),
            (0..7, _, Some(other)) if is_integer(ty) || is_float(ty) => format!("({} as {ty})", other.name),
            _ => types::literal(&self.dice, ty),
        }
    }

    fn of_any_type(&mut self, ty: Ty, depth: usize) -> String {
        match self.dice.below(12) {
            0..3 if let Some(load) = self.load(ty, depth) => load,
            3..6 if let Some(call) = self.call(ty, depth) => call,
            6 => {
                let from = types::any(&self.dice);
                format!("apply({}, {})", self.expression(from, depth), self.closure(&[from], ty, depth))
            }
            7 if self.theme != Theme::Stencil => {
                self.scoped(|own| format!("({{ {}{} }})", own.statement(depth.min(1)), own.expression(ty, depth)))
            }
            9 | 10 if self.theme != Theme::Stencil => self.sugared(ty, depth),
            8 if let Some(variable) = self.choose(&self.scope.variables, |it| it.mutable && it.ty == ty) => {
                format!("exchange(&mut {}, {})", variable.name, self.expression(ty, depth))
            }
            _ => {
                let test = self.expression("bool", depth);
                format!("(if {test} {{ {} }} else {{ {} }})", self.expression(ty, depth), self.expression(ty, depth))
            }
        }
    }

    pub fn closure(&mut self, params: &[Ty], result: Ty, depth: usize) -> String {
        self.scoped(|own| {
            own.scope.variables.retain(|it| !it.name.contains('['));
            own.scope.variables.iter_mut().for_each(|it| it.mutable = false);
            own.scope.used.clear();
            own.scope.views.retain(|it| it.access == Access::Read);
            (own.scope.returns, own.scope.may_break, own.scope.has_hash) = (None, false, false);
            let names: Vec<String> = params.iter().map(|_| own.name("c")).collect();
            names.iter().zip(params).for_each(|(name, ty)| own.declare(name, ty, false));
            format!("|{}| {}", names.join(", "), own.expression(result, depth))
        })
    }

    fn call(&mut self, ty: Ty, depth: usize) -> Option<String> {
        let function = self.choose(&self.functions, |it| it.result == ty || is_integer(it.result) && is_integer(ty))?;
        let mut arguments = Vec::new();
        if let Some(wanted) = function.view {
            let view =
                self.choose(&self.scope.views, |it| it.access == Access::Read && (it.ty, it.extents.len()) == wanted)?;
            arguments.push(view.name);
        }
        arguments.extend(function.params.iter().map(|param| self.expression(param, depth.min(1))));
        let call = format!("{}({})", function.name, arguments.join(", "));
        Some(if function.result == ty { call } else { format!("({call} as {ty})") })
    }

    fn applied(&mut self, functions: &[&str], count: usize, ty: Ty, depth: usize) -> String {
        let arguments: Vec<String> = (0..count).map(|_| self.expression(ty, depth)).collect();
        format!("{}({})", self.dice.pick(functions), arguments.join(", "))
    }

    /// Constant right operands have rules of their own.
    fn operand(&mut self, ty: Ty, depth: usize) -> String {
        if self.dice.percent(30) { typed(ty, &types::literal(&self.dice, ty)) } else { self.expression(ty, depth) }
    }

    fn infix(&mut self, operators: &[&str], ty: Ty, depth: usize) -> String {
        format!("({} {} {})", self.expression(ty, depth), self.dice.pick(operators), self.operand(ty, depth))
    }

    fn cast(&mut self, ty: Ty, depth: usize) -> String {
        format!("({} as {ty})", self.expression(types::scalar(&self.dice), depth))
    }

    fn boolean(&mut self, depth: usize) -> String {
        match self.dice.below(12) {
            0..4 => self.infix(COMPARISONS, types::number(&self.dice), depth),
            4..7 => self.condition(depth.min(1)),
            7 | 8 => self.infix(&["&&", "&&", "||", "||", "&", "|", "^", "=="], "bool", depth),
            9 => format!("(!{})", self.expression("bool", depth)),
            10 => self.infix(&["==", "!="], types::any(&self.dice), depth),
            _ => self.applied(&["is_nan", "is_finite"], 1, self.dice.pick(FLOATS), depth),
        }
    }

    pub fn divisor(&mut self, ty: Ty, depth: usize) -> String {
        match self.dice.below(4) {
            _ if self.is_risky() => self.expression(ty, depth),
            0 => format!("({} | 1)", self.expression(ty, depth)),
            1 => format!("max({}, 1)", self.expression(ty, depth)),
            _ => {
                Some(types::literal(&self.dice, ty)).filter(|it| !it.starts_with('0')).unwrap_or(types::integer(ty, -1))
            }
        }
    }

    fn integer(&mut self, ty: Ty, depth: usize) -> String {
        let count = self.dice.pick(INTEGERS);
        match self.dice.below(24) {
            0..6 => self.infix(&["+", "-", "*"], ty, depth),
            6..9 => self.infix(&["&", "|", "^"], ty, depth),
            9..12 => {
                format!("({} {} {})", self.expression(ty, depth), self.dice.pick(&["/", "%"]), self.divisor(ty, depth))
            }
            12 | 13 => {
                format!(
                    "({} {} {})",
                    self.expression(ty, depth),
                    self.dice.pick(&["<<", ">>"]),
                    self.operand(count, depth)
                )
            }
            14 => self.applied(&["min", "max", "mul_hi"], 2, ty, depth),
            15 => self.applied(&["abs", "sign", "count_ones", "leading_zeros", "trailing_zeros"], 1, ty, depth),
            16 => {
                let sign = if ty.starts_with('i') { self.dice.pick(&["-", "!"]) } else { "!" };
                format!("({sign}{})", self.expression(ty, depth))
            }
            17 => match self.dice.pick(&["div_ceil", "div_floor", "mod_floor", "rotate_left", "clamp"]) {
                "clamp" => self.applied(&["clamp"], 3, ty, depth),
                "rotate_left" => format!("rotate_left({}, {})", self.expression(ty, depth), self.operand(count, depth)),
                name => format!("{name}({}, {})", self.expression(ty, depth), self.divisor(ty, depth)),
            },
            18 if let Some(from) = self.choose(FLOATS, |it| bits(it) == bits(ty)) => {
                format!("bitcast::<{ty}>(no_nan({}))", self.expression(from, depth))
            }
            19 => format!("({} as {ty})", self.index(depth.min(2))),
            _ => self.cast(ty, depth),
        }
    }

    fn float(&mut self, ty: Ty, depth: usize) -> String {
        match self.dice.below(40) {
            0..18 => self.infix(&["+", "-", "*", "/"], ty, depth),
            18..22 => self.applied(&["abs", "sign", "floor", "ceil", "trunc", "round", "sqrt"], 1, ty, depth),
            22..25 => self.applied(&["min", "max"], 2, ty, depth),
            25 | 26 => self.applied(&["fma", "clamp"], 3, ty, depth),
            27 => format!("(-{})", self.expression(ty, depth)),
            28 => format!("copysign({}, no_nan({}))", self.expression(ty, depth), self.expression(ty, depth)),
            29 if let Some(from) = self.choose(INTEGERS, |it| bits(it) == bits(ty)) => {
                format!("bitcast::<{ty}>({})", self.expression(from, depth))
            }
            // These are long, and so kept rare.
            30 if self.dice.percent(50) => match self.dice.below(4) {
                0 => self.infix(&["%"], ty, depth),
                1 => self.applied(&["pow", "atan2", "hypot"], 2, ty, depth),
                _ => self.applied(LIBRARY_MATH, 1, ty, depth),
            },
            31 if ty == "f32" => self.applied(&["sum", "length"], 1, self.dice.pick(&["V3", "V4"]), depth),
            _ => self.cast(ty, depth),
        }
    }

    fn compound(&mut self, ty: Ty, depth: usize) -> String {
        match (self.dice.below(8), fixed(ty)) {
            (0, Some((element, len))) => format!("[{}; {len}]", self.expression(element, depth)),
            (1 | 2, Some(_)) => self.infix(&["+", "-", "*"], ty, depth),
            (3, Some((element, _))) if ty != "Grid" => {
                format!("({} * {})", self.expression(element, depth), self.expression(ty, depth))
            }
            (4, _) if ty == "V4" => format!("({} as V4)", self.expression("I4", depth)),
            (4, _) if ty == "I4" => format!("({} as I4)", self.expression("V4", depth)),
            (4, _) if ty == "V3" => self.applied(&["cross", "min"], 2, ty, depth),
            (4..7, None) if ty == "Pixel" => match self.dice.below(4) {
                0 => format!("(-{})", self.expression(ty, depth)),
                1 => format!("({} * {})", self.expression("u8", depth), self.expression(ty, depth)),
                _ => self.infix(&["+", "-", "*"], ty, depth),
            },
            (0..4, None) if ty != "Pair" => {
                let (name, field) = self.dice.pick(fields(ty));
                format!("({ty} {{ {name}: {}, ..{} }})", self.expression(field, depth), self.expression(ty, depth))
            }
            _ => types::built(ty, |part| self.expression(part, depth / 2)).unwrap(),
        }
    }
}
