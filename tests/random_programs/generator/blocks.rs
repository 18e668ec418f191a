//! The parts of a block kernel at which threads meet.

use super::marks::optional;
use super::statements::hashed;
use super::types::{self, INTEGERS, Ty};
use super::{Access, Generator, View};

/// The threads that reach a statement together.
#[derive(Clone, Copy)]
pub struct Together {
    pub threads: usize,
    /// Otherwise only each warp does.
    pub whole_block: bool,
    pub in_loop: bool,
}

/// The order of stores does not matter only if all are of one value.
pub fn atomic_update(op: &str, place: &str, ty: Ty, value: &str) -> String {
    format!("atomic_{op}(&mut {place}, {});\n", if op == "store" { types::integer(ty, 7) } else { value.into() })
}

impl Generator {
    pub fn phases(&mut self, together: Together, depth: usize) -> String {
        let known = self.scope.variables.len();
        let mut text: String =
            (0..1 + self.dice.below(2 + depth)).map(|_| optional(&self.phase(together, depth))).collect();
        text.extend(self.scope.variables[known..].iter().map(|variable| hashed(&variable.name, variable.ty)));
        text
    }

    fn phase(&mut self, together: Together, depth: usize) -> String {
        let has_warps = together.threads.is_multiple_of(32);
        match self.dice.below(14) {
            0..3 if depth > 0 => self.scoped(|own| own.uniform_control(together, depth - 1)),
            3..6 if together.whole_block => self.through_shared(together.threads),
            6..8 if together.whole_block => self.block_operation(together.threads),
            3..11 if has_warps => self.warp_operation(),
            11 if together.in_loop => {
                format!("if {} {{ {}; }}\n", self.uniform_test(together), self.dice.pick(&["break", "continue"]))
            }
            12 if self.scope.loops < 2 => self.scoped(|own| own.grid_stride(together.threads)),
            13 if together.whole_block && self.dice.percent(50) => self.cursor(together.threads),
            _ => self.statement(2),
        }
    }

    fn grid_stride(&mut self, threads: usize) -> String {
        let (name, rounds, short) = (self.name("j"), self.dice.below(4), self.small());
        self.declare_index(&name, None);
        (self.scope.loops, self.loops) = (self.scope.loops + 1, self.loops + 1);
        let body = hashed(&name, "i64") + &self.statements(1 + self.dice.below(2), 1);
        format!(
            "for {name} in b0 * {threads} + t..n0 * {} - {short} % 64 step n0 * {threads} {{\n{body}}}\n",
            rounds * threads
        )
    }

    /// An index that outlives a barrier, from a variable that moves on before it.
    fn cursor(&mut self, threads: usize) -> String {
        let (row, cursor, at) = (self.name("s"), self.name("c"), self.name("j"));
        let (rounds, step, len) = (self.small(), self.dice.pick(&[1, 3, threads]), 2 * threads);
        format!(
            "shared {row}: [i64; {len}];\n{row}[t] = t;\n{row}[{threads} + t] = -t;\nlet mut {cursor} = t;\n\
             for _ in 0..{rounds} % 4 {{\nlet {at} = min({cursor}, {len} - 1);\n{}{cursor} += {step};\nbarrier();\n{}}}\n\
             barrier();\n",
            hashed(&at, "i64"),
            hashed(&format!("{row}[{at}]"), "i64")
        )
    }

    fn uniform_test(&mut self, together: Together) -> String {
        match self.dice.below(4) {
            0 | 1 if !together.whole_block => format!("(warp() + {}) % 2 == 0", self.small()),
            2 if !together.whole_block => format!("ballot({}) % 3 == 0", self.condition(1)),
            0 => format!("{}({})", self.dice.pick(&["block_any", "block_all"]), self.condition(1)),
            _ => format!("(b0 + {}) % 3 != 1", self.small()),
        }
    }

    fn uniform_control(&mut self, mut together: Together, depth: usize) -> String {
        if together.threads.is_multiple_of(32) && self.dice.percent(30) {
            // A jump by one warp would part the block for the rest of an outer loop.
            (together.whole_block, together.in_loop) = (false, together.in_loop && !together.whole_block);
        }
        if self.dice.percent(50) {
            let (test, then) = (self.uniform_test(together), self.scoped(|own| own.phases(together, depth)));
            return format!("if {test} {{\n{then}}} else {{\n{}}}\n", self.phases(together, 0));
        }
        let (name, by) = (self.name("j"), if together.whole_block { "b0" } else { "warp()" });
        let end = self.dice.pick(&["3".to_owned(), format!("({by} + {}) % 4", self.small())]);
        self.declare_index(&name, None);
        self.scope.loops += 1;
        format!("for {name} in 0..{end} {{\n{}}}\n", self.phases(Together { in_loop: true, ..together }, depth))
    }

    fn through_shared(&mut self, threads: usize) -> String {
        let (name, atomic) = (self.name("s"), self.dice.percent(30));
        let (ty, access) = if atomic { self.atomic() } else { (types::any(&self.dice), Access::Own) };
        let stride = if threads <= 64 && types::is_integer(ty) { self.dice.pick(&[1, 1, 2, 3, 17]) } else { 1 };
        let len = if atomic { 1 + self.dice.below(40) } else { stride * threads + self.dice.pick(&[0, 0, 1, 7]) };
        let view = View { name: name.clone(), ty, extents: vec![format!("{len}i64")], access };
        let value = self.expression(ty, 2);
        let write = match (access, self.dice.below(4)) {
            (Access::Atomic(op), _) => {
                atomic_update(op, &format!("{name}[{}]", self.confined(&view.extents[0], 1)), ty, &value)
            }
            (_, 0) => format!("if {} {{ {name}[{stride} * thread()] = {value}; }}\n", self.condition(1)),
            (_, 1) => format!("for at in thread()..{len} step {threads} {{ {name}[at] = {value}; }}\n"),
            (_, 2) => format!("{name}[{} - thread()] = {value};\n", len - usize::from(!self.is_risky())),
            _ => format!("{name}[t] = {value};\n"),
        };
        let reads = self.scoped(|own| {
            own.scope.indices.push(("t".into(), view.extents.first().filter(|_| !atomic).cloned()));
            own.scope.views.push(View { access: Access::Read, ..view });
            let (value, first) = (own.load(ty, 1).unwrap(), own.name("v"));
            format!("let {first} = {value};\n{}{}", hashed(&first, ty), own.statements(own.dice.below(3), 1))
        });
        format!("shared {name}: [{ty}; {len}];\n{}barrier();\n{reads}barrier();\n", optional(&write))
    }

    /// A type and an atomic operation on it whose order does not matter.
    pub fn atomic(&self) -> (Ty, Access) {
        let (ty, operations): (Ty, &[&str]) = match self.dice.below(8) {
            0 => (self.dice.pick(&["f32", "f64"]), &["min", "max"]),
            1 => ("bool", &["and", "or", "xor"]),
            _ => (self.dice.pick(INTEGERS), &["add", "add", "sub", "min", "max", "and", "or", "xor", "store"]),
        };
        (ty, Access::Atomic(self.dice.pick(operations)))
    }

    /// It need not be associative, since the order of combining is fixed. So it must not fault: a scan may call it
    /// on values that it then drops.
    fn combiner(&self, ty: Ty) -> &'static str {
        match ty {
            _ if types::is_integer(ty) => self.dice.pick(&["|a, b| a * 3 + b", "|a, b| max(a, b)", "|a, b| a - b"]),
            _ if types::is_float(ty) || types::fixed(ty).is_some() => self.dice.pick(&["|a, b| a + b", "|a, b| a - b"]),
            _ => self.dice.pick(&["|a, b| a", "|a, b| b"]),
        }
    }

    fn block_operation(&mut self, threads: usize) -> String {
        let kind = self.dice.below(4);
        let ty = if kind == 0 { types::number(&self.dice) } else { types::any(&self.dice) };
        let x = self.expression(ty, 2);
        let value = match kind {
            0 => format!("block_sum({x})"),
            1 => format!("block_broadcast({x}, mod_floor({}, {threads}))", self.small()),
            _ => format!("{}({x}, {})", self.dice.pick(&["block_reduce", "block_scan"]), self.combiner(ty)),
        };
        self.binding(ty, &value)
    }

    fn warp_operation(&mut self) -> String {
        let kind = self.dice.below(7);
        let ty = if kind == 0 { types::number(&self.dice) } else { types::any(&self.dice) };
        let x = self.expression(ty, 2);
        let lane = if self.dice.percent(50) { self.small() } else { self.index(1) };
        let value = match kind {
            0 => format!("warp_sum({x})"),
            1 => format!("warp_reduce({x}, {})", self.combiner(ty)),
            2 | 3 => format!("{}({x}, {lane})", self.dice.pick(&["shuffle", "shuffle_xor"])),
            4 => format!("{}({x}, {lane} & 63)", self.dice.pick(&["shuffle_up", "shuffle_down"])),
            5 => {
                let name = self.name("s");
                let read = self.binding(ty, &format!("{name}[warp(), {lane} & 31]"));
                return format!(
                    "shared {name}: [{ty}; 8, 32];\n{name}[warp(), lane()] = {x};\nwarp_barrier();\n{read}warp_barrier();\n"
                );
            }
            _ => {
                let vote = format!("ballot({})", self.expression("bool", 2));
                return self.binding("u32", &vote);
            }
        };
        self.binding(ty, &value)
    }
}
