//! Finds the loops whose products only add to their own sums. Those stay in their fragments, and each product is waited
//! for only once the next has started.
//!
//! ```text
//! for p { store m1 = get x0; product m1; set x0 = load m1 }    →    store m1 = get x0; for p { product m1 }; set x0 = load m1
//! ```

use crate::ir::{Address, Factor, For, Kernel, Stmt, StmtId, Value, Var, each_statement};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Accumulators {
    /// Each variable, and its place in a fragment.
    pub places: Vec<(Var, Address)>,
    /// The statements that would move them to and fro.
    pub moves: FxHashSet<StmtId>,
}

pub fn accumulators(kernel: &Kernel, counted: &For) -> Option<Accumulators> {
    let products: Vec<_> = counted.body.iter().filter_map(Stmt::as_product).collect();
    let (mut uses, mut accesses) = (FxHashMap::<Value, usize>::default(), FxHashMap::<Var, usize>::default());
    let mut is_plain = products.iter().all(|product| matches!(product.left, Factor::Tile(_)))
        && FxHashSet::from_iter(products.iter().map(|product| product.sums)).len() == products.len()
        && !counted.body.iter().any(Stmt::may_leave);
    each_statement(&counted.body, &mut |statement| {
        statement.each_operand(&kernel.graph, |value| *uses.entry(value).or_default() += 1);
        if let Stmt::Get(_, var) | Stmt::Set(var, _) = statement {
            *accesses.entry(*var).or_default() += 1;
        }
        is_plain &= !(statement.is_compound() && statement.multiplies_tiles());
    });
    // The statement that passes each value on, from a variable or to one.
    let link = |statement: &'_ Stmt| match *statement {
        Stmt::Get(value, var) | Stmt::Set(var, value) => Some((value, (var, StmtId::of(statement)))),
        _ => None,
    };
    let links: FxHashMap<_, _> = counted.body.iter().filter_map(link).collect();
    let (mut stored, mut loaded, mut moves) = (FxHashMap::default(), FxHashMap::default(), FxHashSet::default());
    let mut places = Vec::new();
    for statement in &counted.body {
        let is_of_sums =
            |inner: &Stmt| inner.address().is_some_and(|it| products.iter().any(|product| product.sums == it.memory));
        let (Stmt::Store(address, value) | Stmt::Load(value, address)) = statement else {
            is_plain &= !statement.contains(&is_of_sums);
            continue;
        };
        if is_of_sums(statement) {
            let (var, link) = *links.get(value).filter(|(var, _)| uses.get(value) == Some(&1) && accesses[var] == 2)?;
            let is_store = statement.result().is_none();
            if is_store { &mut stored } else { &mut loaded }
                .insert(var, (address.memory, address.constant(&kernel.graph)?));
            places.extend(is_store.then_some((var, *address)));
            moves.extend([link, StmtId::of(statement)]);
        }
    }
    (is_plain && !products.is_empty() && stored == loaded).then_some(Accumulators { places, moves })
}
