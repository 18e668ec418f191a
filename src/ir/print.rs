//! The IR as text.

use super::{Address, Factor, Kernel, MemoryKind, Op, Product, Report, SharedSize, Stmt, Tile, TileOp, Value};
use crate::diagnostic::with_stack;
use crate::types::format::Spec;
use crate::types::render_scalar;
use std::fmt::{self, Display, Formatter};

/// Deeper lists are indented no further, so that the text stays linear in the kernel's size.
const MAX_INDENT: usize = 40;

impl Display for Value {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "v{}", self.0)
    }
}

fn name(kernel: &Kernel, value: Value) -> String {
    let mut text = String::new();
    match kernel.graph.constant(value) {
        Some(bits) => render_scalar(kernel.graph.ty(value), bits, &Spec::default(), &mut text),
        None => text = value.to_string(),
    }
    text
}

fn definition(kernel: &Kernel, value: Value) -> String {
    let operands: Vec<String> = kernel.graph.op(value).operands().map(|operand| name(kernel, operand)).collect();
    let word = match kernel.graph.op(value) {
        Op::Input(number) => format!("input {number}"),
        Op::Unary(op, _) => format!("{op:?}"),
        Op::Binary(op, ..) => format!("{op:?}"),
        Op::Compare(op, ..) => format!("{op:?}"),
        Op::Approximate(op, _) => format!("approximate_{op:?}"),
        Op::Held(_) => "held".into(),
        Op::Slope(..) => "slope".into(),
        Op::Step(stage, ..) => format!("step_{stage:?}"),
        Op::Constant(_) => "constant".into(),
        Op::Bound => "bound".into(),
        Op::Below(..) => "below".into(),
        Op::Fma(..) => "fma".into(),
        Op::Select(..) => "select".into(),
        Op::Cast(_) => "cast".into(),
        Op::Bitcast(_) => "bitcast".into(),
    };
    format!("{value}: {} = {} {}", kernel.graph.ty(value), word.to_lowercase(), operands.join(", "))
        .trim_end()
        .to_owned()
}

/// A statement without the lists inside it.
pub(super) fn headline(kernel: &Kernel, statement: &Stmt) -> String {
    let name = |value: &Value| name(kernel, *value);
    let place = |address: &Address| {
        format!("m{}[{} * {} + {}]", address.memory.0, name(&address.index), address.scale, address.offset)
    };
    let report = |report: &Report| {
        format!("site {} ({})", report.site.0, report.args.iter().map(name).collect::<Vec<_>>().join(", "))
    };
    let tile = |tile: &Tile| {
        let [extents, strides, corner] =
            [tile.extents, tile.strides, tile.corner].map(|pair| pair.each_ref().map(name).join(", "));
        format!(
            "tile {:?} at [{corner}] of m{}[{}; {extents}; {strides}]",
            tile.shape,
            tile.memory.0,
            name(&tile.offset)
        )
    };
    let action = match statement {
        Stmt::Let(value) => return definition(kernel, *value),
        Stmt::For(counted) => {
            let (index, dots) = (counted.index, if counted.inclusive { "..=" } else { ".." });
            let [start, end, step] = [&counted.start, &counted.end, &counted.step].map(name);
            return format!("for {index}: {} in {start}{dots}{end} step {step}", kernel.graph.ty(index));
        }
        Stmt::Get(_, var) => format!("get x{}", var.0),
        Stmt::Set(var, value) => format!("set x{} = {}", var.0, name(value)),
        Stmt::Load(_, address) => format!("load {}", place(address)),
        Stmt::Store(address, value) => format!("store {} = {}", place(address), name(value)),
        Stmt::Atomic { op, address, operand, expected, .. } => {
            format!("atomic {op:?} {}, {}, {}", place(address), name(operand), name(expected))
        }
        Stmt::Fence => "fence".into(),
        Stmt::If { test, .. } => format!("if {}", name(test)),
        Stmt::Block(label, _) => format!("block b{}", label.0),
        Stmt::Break(label, _) => format!("break b{}", label.0),
        Stmt::Loop(_) => "loop".into(),
        Stmt::Fault(fault) => format!("fault {}", report(fault)),
        Stmt::Print(line) => format!("print {}", report(line)),
        Stmt::Barrier(scope, _) => format!("barrier {scope:?}"),
        Stmt::Shuffle { value, lane, .. } => format!("shuffle {}, {}", name(value), name(lane)),
        Stmt::WarpProduct { element, operands, .. } => {
            format!("warp_product.{element} {}", operands.each_ref().map(name).join(", "))
        }
        Stmt::Ballot { test, .. } => format!("ballot {}", name(test)),
        Stmt::Tiles(op, _) => match &**op {
            TileOp::Load(loaded) => tile(loaded),
            TileOp::Product(Product { left, right, sums, is_aligned }) => {
                let left = match left {
                    Factor::Tile(left) => tile(left),
                    Factor::Fragment(fragment) => format!("m{}", fragment.0),
                };
                format!("product m{} += {left} × {}, aligned {}", sums.0, tile(right), name(is_aligned))
            }
            TileOp::Store { tile: target, fragment } => format!("store {} = m{}", tile(target), fragment.0),
        },
        Stmt::Require(scope, value, _) => format!("require {scope:?} {}", name(value)),
        Stmt::Uniform { scope, value, .. } => format!("uniform {scope:?} {}", name(value)),
    };
    statement.result().map_or(action.clone(), |result| format!("{result}: {} = {action}", kernel.graph.ty(result)))
}

fn write_list(kernel: &Kernel, list: &[Stmt], depth: usize, out: &mut Formatter<'_>) -> fmt::Result {
    let indent = "  ".repeat(depth.min(MAX_INDENT));
    for statement in list {
        write!(out, "{indent}{}", headline(kernel, statement))?;
        for (arm, inner) in statement.lists().enumerate().filter(|(arm, inner)| *arm == 0 || !inner.is_empty()) {
            writeln!(out, "{} {{", if arm > 0 { " else" } else { "" })?;
            with_stack(|| write_list(kernel, inner, depth + 1, out))?;
            write!(out, "{indent}}}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

impl Display for Kernel {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "kernel {}", self.sites.name)?;
        for (id, memory) in self.memories.iter().enumerate() {
            let kind = match &memory.kind {
                MemoryKind::Local(0) => continue,
                MemoryKind::Global { buffer, .. } => format!("buffer {buffer}"),
                MemoryKind::Shared(SharedSize::Fixed(bytes)) => format!("{bytes} shared bytes"),
                MemoryKind::Shared(SharedSize::Launch(_)) => "shared, sized at the launch".into(),
                MemoryKind::Local(bytes) => format!("{bytes} local bytes"),
                MemoryKind::Constant(bytes) => format!("{} constant bytes", bytes.len()),
            };
            let access = if memory.writable { "writable" } else { "read-only" };
            writeln!(out, "  m{id} `{}`: {kind}, {access}, aligned to {}", memory.name, memory.align)?;
        }
        writeln!(out, "on the host")?;
        let needed = self.graph.needed_for(&self.host_values());
        for value in needed.into_iter().filter(|value| self.graph.constant(*value).is_none()) {
            writeln!(out, "  {}", definition(self, value))?;
        }
        for axis in &self.space.axes {
            writeln!(out, "each {}: {} below {}", axis.index, self.graph.ty(axis.index), name(self, axis.count))?;
        }
        if let Some((thread, count)) = self.space.threads {
            writeln!(out, "each thread {thread}: {} below {count}", self.graph.ty(thread))?;
        }
        write_list(self, &self.body, 1, out)
    }
}
