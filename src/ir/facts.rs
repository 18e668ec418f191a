//! The few facts about a launch's arguments that a variant is compiled for.

use super::passes::{InputRule, SHORT_LOOP, SHORT_ROW};
use super::{Axis, For, Interval, Kernel, Memory, MemoryKind, Op, SMALL, Stmt, Value, ViewInputs, each_statement};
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

/// A launch of fewer points does not earn a variant for the count of its last axis.
const MANY_POINTS: u64 = 1 << 16;

/// With its last two axes this long, a launch has points to spare, and a GPU's thread can run loops for several.
pub const LONG_AXIS: i128 = 1024;

/// What [`Facts`] asks about.
#[derive(Clone, Default)]
pub struct Watched {
    /// The memories that are views.
    views: Vec<usize>,
    /// The other inputs that indices depend on, each with the range that it is hoped to be in.
    inputs: Vec<(usize, Interval)>,
    /// The inputs that count the axes of a flat kernel, if it has several.
    counts: Vec<usize>,
    /// The count of its last axis, if that is a constant.
    row: Option<u64>,
    has_long_loop: bool,
}

impl Watched {
    /// The count of the last axis if it is worth compiling in, and else 0.
    #[inline]
    fn short_row(&self, inputs: &[u64]) -> u8 {
        let [.., rows, columns] = self.counts[..] else { return 0 };
        let points = || self.counts.iter().fold(1u64, |points, count| points.saturating_mul(inputs[*count]));
        let is_worth_it = SHORT_ROW.contains(&inputs[columns])
            && inputs[rows].saturating_mul(inputs[columns]) <= SMALL as u64
            && (self.row.is_some() || points() >= MANY_POINTS);
        if is_worth_it { inputs[columns] as u8 } else { 0 }
    }

    /// The counts of the last two axes, if it matters whether they are [long](LONG_AXIS).
    #[inline]
    fn plane(&self) -> Option<&[usize; 2]> {
        self.counts.last_chunk().filter(|_| self.has_long_loop)
    }
}

/// The bytes of a row of a view, if the type or else the `short_row` of the space suggests them.
#[inline]
fn row_size(memory: &Memory, short_row: u8) -> Option<u64> {
    memory.row_size.or((short_row > 0).then_some(u64::from(short_row) * memory.element_size as u64))
}

/// The [short row](Watched::short_row), then flags for each view, each watched input and the [plane](Watched::plane).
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
        let (mut flags, short_row) = (SmallVec::new(), raw.watched.short_row(inputs));
        flags.push(short_row);
        for (_, memory, buffer, ViewInputs { first, rank }) in views(raw) {
            let (extents, strides) = inputs[first..first + 2 * rank].split_at(rank);
            let limit = SMALL as u64 * memory.element_align as u64;
            let (mut starts, mut span, mut small) = (buffers[buffer], memory.element_size as u64, true);
            let packed = rank > 1 && row_size(memory, short_row) == Some(strides[rank - 2]);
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
        for (input, range) in &raw.watched.inputs {
            flags.push(u8::from(Interval::exactly((inputs[*input] as i64).into()).within(*range)));
        }
        if let Some(plane) = raw.watched.plane() {
            flags.push(u8::from(plane.iter().all(|count| (LONG_AXIS..=SMALL).contains(&inputs[*count].into()))));
        }
        Facts(flags)
    }

    /// Those of contiguous, aligned views and small numbers.
    pub fn typical(raw: &Kernel) -> Facts {
        let short_row = raw.watched.row.filter(|count| SHORT_ROW.contains(count)).unwrap_or(0) as u8;
        let packed = |memory: &Memory| u8::from(memory.row_size.is_some()) * PACKED_ROWS;
        let views = views(raw).map(|(_, memory, ..)| UNIT_STRIDE | ALIGNED | IS_SMALL | packed(memory));
        let is_long =
            raw.watched.plane().map(|_| u8::from(raw.watched.row.is_none_or(|count| LONG_AXIS <= count.into())));
        Facts([short_row].into_iter().chain(views).chain(raw.watched.inputs.iter().map(|_| 1)).chain(is_long).collect())
    }

    /// Notes in a raw kernel what these say of its memories, and gives what they say of its inputs.
    pub(super) fn apply(&self, raw: &mut Kernel) -> FxHashMap<usize, InputRule> {
        let (mut rules, mut flags, mut memories) = (FxHashMap::default(), self.0.iter(), raw.memories.clone());
        let short_row = flags.next().copied().unwrap_or(0);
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
                            (row_size(memory, short_row), axis + 2 == rank && flags & PACKED_ROWS != 0) =>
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
        for ((input, range), _) in raw.watched.inputs.iter().zip(&mut flags).filter(|(_, holds)| **holds != 0) {
            rules.insert(*input, InputRule::Within(1, *range));
        }
        if let (Some(plane), Some(1)) = (raw.watched.plane(), flags.next()) {
            rules.extend(plane.map(|count| (count, InputRule::Within(1, Interval::new(LONG_AXIS, SMALL)))));
        }
        if let ([.., rows, columns], 1..) = (&raw.watched.counts[..], short_row) {
            rules.insert(*rows, InputRule::Within(1, Interval::new(1, SMALL / i128::from(short_row))));
            rules.insert(*columns, InputRule::Is(short_row.into()));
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
    if let ([_, .., last], None) = (&raw.space.axes[..], raw.space.threads) {
        let input =
            |axis: &Axis| if let Op::Input(input) = raw.graph.op(axis.count) { Some(input as usize) } else { None };
        raw.watched.counts = raw.space.axes.iter().map(input).collect::<Option<_>>().unwrap_or_default();
        let is_long =
            |counted: &For| raw.graph.range(counted.end).high - raw.graph.range(counted.start).low > SHORT_LOOP;
        raw.watched.has_long_loop =
            raw.contains(|statement| matches!(statement, Stmt::For(counted) if is_long(counted)));
        raw.watched.row = raw.graph.constant(last.limit);
    }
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
