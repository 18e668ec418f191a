//! The few facts about a launch's arguments that a variant is compiled for.

use super::passes::InputRule;
use super::{Interval, Kernel, Memory, MemoryKind, Op, SMALL, Stmt, Value, ViewInputs, each_statement};
use crate::types::arithmetic::Binary;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The widest access.
const WIDE: u64 = 16;

const UNIT_STRIDE: u8 = 1;
/// The view starts at a multiple of [`WIDE`], and so does each stride but the last and a packed row's.
const ALIGNED: u8 = 2;
const IS_SMALL: u8 = 4;
/// Rows of a constant size follow each other without a gap.
const PACKED_ROWS: u8 = 8;

/// What [`Facts`] asks about.
#[derive(Clone, Default)]
pub struct Watched {
    /// The memories that are views.
    views: Vec<usize>,
    /// The other inputs that indices depend on, each with the range that it is hoped to be in.
    inputs: Vec<(usize, Interval)>,
}

/// Flags for each view, then for each watched input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Facts(SmallVec<[u8; 24]>);

fn views(raw: &Kernel) -> impl Iterator<Item = (usize, &Memory, usize, ViewInputs)> {
    let view = |at: &usize| match raw.memories[*at].kind {
        MemoryKind::Global { buffer, view } => Some((*at, &raw.memories[*at], buffer, view?)),
        _ => None,
    };
    raw.watched.views.iter().filter_map(view)
}

impl Facts {
    #[inline]
    pub fn of(raw: &Kernel, inputs: &[u64], buffers: &[u64]) -> Facts {
        let mut flags = SmallVec::new();
        for (_, memory, buffer, ViewInputs { first, rank }) in views(raw) {
            let (extents, strides) = inputs[first..first + 2 * rank].split_at(rank);
            let limit = SMALL as u64 * memory.element_align as u64;
            let (mut starts, mut span, mut small) = (buffers[buffer], memory.element_size as u64, true);
            let packed = rank > 1 && memory.row_size == Some(strides[rank - 2]);
            for (axis, (extent, stride)) in extents.iter().zip(strides).enumerate() {
                starts |= if axis + 1 + usize::from(packed) < rank && *extent > 1 { *stride } else { 0 };
                span = span.saturating_add(extent.saturating_sub(1).saturating_mul(*stride));
                small &= *extent <= SMALL as u64 && *stride <= limit;
            }
            let unit = strides[rank - 1] == memory.element_size as u64 || extents[rank - 1] <= 1;
            flags.push(
                u8::from(packed) * PACKED_ROWS
                    + u8::from(unit) * UNIT_STRIDE
                    + u8::from(starts % WIDE == 0) * ALIGNED
                    + u8::from(small && span <= limit) * IS_SMALL,
            );
        }
        flags.extend(
            raw.watched
                .inputs
                .iter()
                .map(|(input, range)| u8::from(Interval::exactly((inputs[*input] as i64).into()).within(*range))),
        );
        Facts(flags)
    }

    /// Those of contiguous, aligned views and small numbers.
    pub fn typical(raw: &Kernel) -> Facts {
        Facts(
            views(raw)
                .map(|_| UNIT_STRIDE | ALIGNED | IS_SMALL | PACKED_ROWS)
                .chain(raw.watched.inputs.iter().map(|_| 1))
                .collect(),
        )
    }

    /// Notes in a raw kernel what these say of its memories, and gives what they say of its inputs.
    pub(super) fn apply(&self, raw: &mut Kernel) -> FxHashMap<usize, InputRule> {
        let (mut rules, mut flags, mut memories) = (FxHashMap::default(), self.0.iter(), raw.memories.clone());
        for ((at, memory, _, ViewInputs { first, rank }), flags) in views(raw).zip(&mut flags) {
            let (align, small) =
                (if flags & ALIGNED != 0 { WIDE as usize } else { memory.element_align }, flags & IS_SMALL != 0);
            (memories[at].align, memories[at].small) = (align, small);
            let up_to = |units: usize| Interval::new(0, if small { SMALL * units as i128 } else { i64::MAX.into() });
            for axis in 0..rank {
                rules.insert(first + axis, InputRule::Within(1, up_to(1)));
                let stride = match axis + 1 == rank {
                    true if flags & UNIT_STRIDE != 0 => InputRule::Is(memory.element_size as u64),
                    false
                        if let (Some(bytes), true) =
                            (memory.row_size, axis + 2 == rank && flags & PACKED_ROWS != 0) =>
                    {
                        InputRule::Is(bytes)
                    }
                    is_last => InputRule::Within(
                        if is_last { memory.element_align } else { align },
                        up_to(memory.element_align),
                    ),
                };
                rules.insert(first + rank + axis, stride);
            }
        }
        for ((input, range), _) in raw.watched.inputs.iter().zip(flags).filter(|(_, holds)| **holds != 0) {
            rules.insert(*input, InputRule::Within(1, *range));
        }
        raw.memories = memories;
        rules
    }
}

/// The inputs that `roots` are sums or products of, through variables too.
fn inputs_behind(
    raw: &Kernel,
    mut roots: Vec<Value>,
    sets: &[Vec<Value>],
    gets: &FxHashMap<Value, usize>,
) -> Vec<Value> {
    let (mut seen, mut seen_variables, mut inputs) =
        (vec![false; raw.graph.len()], vec![false; sets.len()], Vec::new());
    while let Some(value) = roots.pop() {
        if std::mem::replace(&mut seen[value.at()], true) || !raw.graph.ty(value).is_int() {
            continue;
        }
        match (raw.graph.op(value), gets.get(&value)) {
            (Op::Input(_), _) => inputs.push(value),
            (_, Some(var)) if !std::mem::replace(&mut seen_variables[*var], true) => roots.extend(&sets[*var]),
            (Op::Binary(Binary::MulHi | Binary::Or, ..), _) => {}
            (op, _) => roots.extend(op.operands()),
        }
    }
    inputs
}

/// Fills in [`Kernel::watched`]. Other plain inputs never lead to another variant.
pub fn watch_inputs(raw: &mut Kernel) {
    let is_view = |at: &usize| matches!(raw.memories[*at].kind, MemoryKind::Global { view: Some(_), .. });
    raw.watched.views = (0..raw.memories.len()).filter(is_view).collect();
    let mut roots: Vec<Value> = raw.space.axes.iter().flat_map(|axis| [axis.count, axis.limit]).collect();
    let (mut steps, mut sets, mut gets) = (Vec::new(), vec![Vec::new(); raw.variables.len()], FxHashMap::default());
    each_statement(&raw.body, &mut |statement| match statement {
        Stmt::Set(var, value) => sets[var.0 as usize].push(*value),
        Stmt::Get(value, var) => drop(gets.insert(*value, var.0 as usize)),
        Stmt::For(counted) => {
            roots.extend([counted.start, counted.end, counted.step]);
            steps.push(counted.step);
        }
        _ => roots.extend(statement.address().map(|at| at.index)),
    });
    let in_steps = inputs_behind(raw, steps, &sets, &gets);
    let of_view = |input: usize| views(raw).any(|(.., view)| (view.first..view.first + 2 * view.rank).contains(&input));
    let watch = |value: Value| {
        let Op::Input(input) = raw.graph.op(value) else { return None };
        let range =
            Interval::new(if in_steps.contains(&value) { 0 } else { -SMALL }, SMALL).meet(raw.graph.range(value));
        (range != raw.graph.range(value) && !of_view(input as usize)).then_some((input as usize, range))
    };
    raw.watched.inputs = inputs_behind(raw, roots, &sets, &gets).into_iter().filter_map(watch).collect();
}
