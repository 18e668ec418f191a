//! The specialisation key: the few properties of a launch's arguments that its code is compiled for.

use super::passes::{InputRule, SHORT_LOOP, SHORT_ROW};
use super::{Axis, Interval, Kernel, Memory, MemoryKind, Op, SMALL, Stmt, Value, ViewInputs, WIDEST, each_statement};
use crate::types::arithmetic::Binary;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

const UNIT_STRIDE: u8 = 1;
/// The view starts at a multiple of [`WIDEST`], and so does each stride but the last and a packed row's.
const ALIGNED: u8 = 2;
const IS_SMALL: u8 = 4;
/// Rows of a constant size follow each other without a gap.
const PACKED_ROWS: u8 = 8;

/// In a launch of fewer points, compiling in the count of the last axis does not repay its compile time.
const MANY_POINTS: u64 = 1 << 16;

/// A launch whose last two axes are this long can fill a GPU even if each thread runs the loops of several points.
pub const LONG_AXIS: i128 = 1024;

/// The parts of a launch's arguments that the key describes.
#[derive(Clone, Default)]
pub struct KeyLayout {
    /// The memories that are views.
    views: Vec<usize>,
    /// The other inputs that indices depend on, each with the range that it is tested against.
    inputs: Vec<(usize, Interval)>,
    /// The inputs that count the axes of a flat kernel, if it has several.
    counts: Vec<usize>,
    /// The count of its last axis, if that is a constant.
    row: Option<u64>,
    has_long_loop: bool,
}

impl KeyLayout {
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

/// The bytes in a packed row of a view, if its type or a short last axis of the space suggests a length.
#[inline]
fn row_size(memory: &Memory, short_row: u8) -> Option<u64> {
    memory.row_size.or((short_row > 0).then_some(u64::from(short_row) * memory.element_size as u64))
}

/// It holds the [short row](KeyLayout::short_row), then flags for each view, for each watched input, and for the
/// [plane](KeyLayout::plane).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpecialisationKey(SmallVec<[u8; 24]>);

fn views(raw: &Kernel) -> impl Iterator<Item = (usize, &Memory, usize, ViewInputs)> {
    let view = |id: &usize| {
        let MemoryKind::Global { buffer, view } = raw.memories[*id].kind else { return None };
        Some((*id, &raw.memories[*id], buffer, view?))
    };
    raw.key_layout.views.iter().filter_map(view)
}

impl SpecialisationKey {
    #[inline]
    pub fn of(raw: &Kernel, inputs: &[u64], buffers: &[u64]) -> SpecialisationKey {
        let (mut flags, short_row) = (SmallVec::new(), raw.key_layout.short_row(inputs));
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
                    + u8::from(starts % WIDEST as u64 == 0) * ALIGNED
                    + u8::from(small && span <= limit) * IS_SMALL,
            );
        }
        for (input, range) in &raw.key_layout.inputs {
            flags.push(u8::from(Interval::exactly((inputs[*input] as i64).into()).within(*range)));
        }
        if let Some(plane) = raw.key_layout.plane() {
            flags.push(u8::from(plane.iter().all(|count| (LONG_AXIS..=SMALL).contains(&inputs[*count].into()))));
        }
        SpecialisationKey(flags)
    }

    /// The key for contiguous, aligned views and small numbers.
    pub fn typical(raw: &Kernel) -> SpecialisationKey {
        let short_row = raw.key_layout.row.filter(|count| SHORT_ROW.contains(count)).unwrap_or(0) as u8;
        let packed = |memory: &Memory| u8::from(memory.row_size.is_some()) * PACKED_ROWS;
        let views = views(raw).map(|(_, memory, ..)| UNIT_STRIDE | ALIGNED | IS_SMALL | packed(memory));
        let is_long =
            raw.key_layout.plane().map(|_| u8::from(raw.key_layout.row.is_none_or(|count| LONG_AXIS <= count.into())));
        let inputs = raw.key_layout.inputs.iter().map(|_| 1);
        SpecialisationKey([short_row].into_iter().chain(views).chain(inputs).chain(is_long).collect())
    }

    /// Records in a raw kernel what the key says of its memories, and returns what it says of the inputs.
    pub(super) fn apply(&self, raw: &mut Kernel) -> FxHashMap<usize, InputRule> {
        let (mut rules, mut flags, mut memories) = (FxHashMap::default(), self.0[1..].iter(), raw.memories.clone());
        let short_row = self.0[0];
        for ((id, memory, _, ViewInputs { first, rank }), flags) in views(raw).zip(&mut flags) {
            let (align, small) =
                (if flags & ALIGNED != 0 { WIDEST } else { memory.element_align }, flags & IS_SMALL != 0);
            (memories[id].align, memories[id].small) = (align, small);
            let up_to = |units: usize| Interval::new(0, if small { SMALL * units as i128 } else { i64::MAX.into() });
            for axis in 0..rank {
                rules.insert(first + axis, InputRule::Within(1, up_to(1)));
                let stride = match (rank - axis, row_size(memory, short_row)) {
                    (1, _) if flags & UNIT_STRIDE != 0 => InputRule::Is(memory.element_size as u64),
                    (1, _) => InputRule::Within(memory.element_align, up_to(memory.element_align)),
                    (2, Some(bytes)) if flags & PACKED_ROWS != 0 => InputRule::Is(bytes),
                    _ => InputRule::Within(align, up_to(memory.element_align)),
                };
                rules.insert(first + rank + axis, stride);
            }
        }
        for ((input, range), _) in raw.key_layout.inputs.iter().zip(&mut flags).filter(|(_, holds)| **holds != 0) {
            rules.insert(*input, InputRule::Within(1, *range));
        }
        if let (Some(plane), Some(1)) = (raw.key_layout.plane(), flags.next()) {
            rules.extend(plane.map(|count| (count, InputRule::Within(1, Interval::new(LONG_AXIS, SMALL)))));
        }
        if let ([.., rows, columns], 1..) = (&raw.key_layout.counts[..], short_row) {
            rules.insert(*rows, InputRule::Within(1, Interval::new(1, SMALL / i128::from(short_row))));
            rules.insert(*columns, InputRule::Is(short_row.into()));
        }
        raw.memories = memories;
        rules
    }
}

/// The inputs that `roots` are sums or products of, through variables too.
fn inputs_behind(raw: &Kernel, mut roots: Vec<Value>) -> Vec<Value> {
    let (mut sets, mut gets) = (vec![Vec::new(); raw.variables.len()], FxHashMap::default());
    each_statement(&raw.body, &mut |statement| {
        if let Stmt::Set(var, value) = *statement {
            sets[var.index()].push(value);
        } else if let Stmt::Get(value, var) = *statement {
            gets.insert(value, var);
        }
    });
    let (mut seen, mut inputs) = (FxHashSet::default(), Vec::new());
    while let Some(value) = roots.pop() {
        match (raw.graph.op(value), gets.get(&value)) {
            _ if !raw.graph.ty(value).is_int() || !seen.insert(value) => {}
            (Op::Input(_), _) => inputs.push(value),
            (_, Some(var)) => roots.append(&mut sets[var.index()]),
            (Op::Binary(Binary::MulHi | Binary::Or, ..), _) => {}
            (op, _) => roots.extend(op.operands()),
        }
    }
    inputs
}

/// Chooses what a raw kernel's key describes. No other input can cause it to be compiled again.
pub fn watch_inputs(raw: &mut Kernel) {
    let is_view = |id: &usize| matches!(raw.memories[*id].kind, MemoryKind::Global { view: Some(_), .. });
    raw.key_layout.views = (0..raw.memories.len()).filter(is_view).collect();
    if let ([_, .., last], None) = (&raw.space.axes[..], raw.space.threads) {
        let input =
            |axis: &Axis| if let Op::Input(input) = raw.graph.op(axis.count) { Some(input as usize) } else { None };
        raw.key_layout.counts = raw.space.axes.iter().map(input).collect::<Option<_>>().unwrap_or_default();
        raw.key_layout.has_long_loop = raw.contains(|statement| raw.graph.may_loop_beyond(statement, SHORT_LOOP));
        raw.key_layout.row = raw.graph.constant(last.limit);
    }
    let mut roots: Vec<Value> = raw.space.axes.iter().flat_map(|axis| [axis.count, axis.limit]).collect();
    let mut steps = Vec::new();
    each_statement(&raw.body, &mut |statement| {
        roots.extend(statement.address().map(|address| address.index));
        if let Stmt::Tiles(op, _) = statement {
            roots.extend(op.values());
        }
        if let Stmt::For(counted) = statement {
            roots.extend(counted.bounds());
            steps.push(counted.step);
        }
    });
    let in_steps = inputs_behind(raw, steps);
    let of_view = |input: usize| views(raw).any(|(.., view)| (view.first..view.first + 2 * view.rank).contains(&input));
    let watch = |value: Value| {
        let Op::Input(input) = raw.graph.op(value) else { return None };
        let range =
            Interval::new(if in_steps.contains(&value) { 0 } else { -SMALL }, SMALL).meet(raw.graph.range(value));
        (range != raw.graph.range(value) && !of_view(input as usize)).then_some((input as usize, range))
    };
    raw.key_layout.inputs = inputs_behind(raw, roots).into_iter().filter_map(watch).collect();
}
