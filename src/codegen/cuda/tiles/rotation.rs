//! Software pipelining. A loop's last product is put off until the next iteration has started its first, and is waited for
//! only where its sums are needed. So the tensor cores get both at once, and work while other threads do the softmax.
//!
//! ```text
//! for j { s = q × k[j]; A; o *= f; o += p × v[j] }   →   for j { s = q × k[j]; o += p × v[j - 1]; A; wait; o *= f }
//! ```

use crate::ir::{For, Kernel, Op, Product, Stmt, StmtId, Value};
use rustc_hash::FxHashSet;

pub struct Rotation<'k> {
    pub first: StmtId,
    pub last: (&'k Stmt, &'k Product),
    /// What takes the sums out of their fragment, and what then makes the last product's fragments ready. Both follow the wait.
    pub unpacking: Vec<&'k Stmt>,
    pub packing: Vec<&'k Stmt>,
}

pub fn rotation<'k>(kernel: &Kernel, counted: &'k For) -> Option<Rotation<'k>> {
    let (body, graph) = (&counted.body, &kernel.graph);
    let (first, last) = (body.iter().position(Stmt::multiplies_tiles)?, body.iter().rposition(Stmt::multiplies_tiles)?);
    let (Stmt::Tiles(op, _), Some(product)) = (&body[last], body[last].as_product()) else { return None };
    let branches = |inner: &Stmt| inner.may_leave() || inner.is_compound() && inner.multiplies_tiles();
    if first == last || body.iter().any(branches) {
        return None;
    }
    let fragments = Vec::from_iter(op.fragments());
    let is_in_fragment = |statement: &Stmt| statement.address().is_some_and(|it| fragments.contains(&it.memory));
    let (mut late, mut variables, mut unpacking, mut packing) =
        (FxHashSet::default(), FxHashSet::default(), Vec::new(), Vec::new());
    for statement in &body[last + 1..] {
        match *statement {
            Stmt::Load(value, _) if is_in_fragment(statement) => late.insert(value),
            Stmt::Set(var, value) if late.contains(&value) => variables.insert(var),
            _ => continue,
        };
        unpacking.push(statement);
    }
    let is_packed = |statement: &Stmt| matches!(statement, Stmt::Store(..)) && is_in_fragment(statement);
    let packed: FxHashSet<_> = (body[first..last].iter().filter(|statement| is_packed(statement)))
        .filter_map(|statement| if let Stmt::Store(_, value) = statement { Some(*value) } else { None })
        .collect();
    let uses_late = |statement: &Stmt, late: &FxHashSet<Value>| {
        let mut any = false;
        statement.each_operand(graph, |value| any |= late.contains(&value));
        any
    };
    for statement in &body[first..last] {
        // A cast waits too, so that it can write the registers that the running product reads.
        let waits = match *statement {
            Stmt::Get(_, var) => variables.contains(&var),
            Stmt::Let(value) => {
                uses_late(statement, &late) || packed.contains(&value) && matches!(graph.op(value), Op::Cast(_))
            }
            _ => is_packed(statement),
        };
        if waits {
            late.extend(statement.result());
            packing.push(statement);
        }
    }
    let moved: FxHashSet<_> = unpacking.iter().chain(&packing).map(|statement| StmtId::of(statement)).collect();
    let depends = |inner: &Stmt| {
        let has_variable = matches!(inner, Stmt::Get(_, var) | Stmt::Set(var, _) if variables.contains(var));
        !moved.contains(&StmtId::of(inner)) && (has_variable || is_in_fragment(inner) || uses_late(inner, &late))
    };
    let (first, last) = (StmtId::of(&body[first]), (&body[last], product));
    (!body.iter().any(|statement| statement.contains(&depends))).then_some(Rotation { first, last, unpacking, packing })
}
