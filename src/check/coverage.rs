//! Finds a value that no pattern fits, by Maranget's algorithm: it splits the values of the first column by the
//! constructors that the rows name there, and goes on with the rows that fit each.

use super::errors::PatternError;
use super::modules::ModuleId;
use super::tree::{Body, ExprId, Kind, LocalId, Pattern};
use crate::diagnostic::{OrBug, Result, Span, with_stack};
use crate::types::{Scalar, Type};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// The problem is NP-hard, so the search has a budget of cells of rows.
const MAX_STEPS: usize = 50_000_000;
/// A constant with more scalars covers nothing.
const MAX_CONSTANT_SCALARS: usize = 256;
/// A value that is shown has `..` for more parts than this.
const MAX_PARTS_SHOWN: usize = 16;

/// A checked pattern.
#[derive(Clone)]
pub enum Pat {
    /// `_` or a variable.
    Any(Option<LocalId>),
    /// A literal or a constant.
    Value(ExprId),
    Range {
        start: Option<ExprId>,
        end: Option<ExprId>,
        inclusive: bool,
        span: Span,
    },
    /// The tag of a variant, and some parts of the value by their numbers.
    Parts(Option<usize>, Vec<(usize, Pat)>),
    Or(Vec<Pat>),
}

impl Pat {
    /// Whether it looks at the value.
    pub fn tests(&self) -> bool {
        match self {
            Pat::Any(_) => false,
            Pat::Parts(None, parts) => parts.iter().any(|(_, part)| part.tests()),
            Pat::Value(_) | Pat::Range { .. } | Pat::Parts(Some(_), _) | Pat::Or(_) => true,
        }
    }

    /// The variables that it binds, in the way of its first alternative.
    pub fn bindings(&self) -> Pattern {
        match self {
            Pat::Any(Some(local)) => Pattern::Bind(*local),
            Pat::Any(None) | Pat::Value(_) | Pat::Range { .. } => Pattern::Ignore,
            Pat::Parts(_, parts) => {
                let parts = parts.iter().map(|(number, part)| (*number, part.bindings()));
                let parts: Vec<_> = parts.filter(|(_, part)| !matches!(part, Pattern::Ignore)).collect();
                if parts.is_empty() { Pattern::Ignore } else { Pattern::Parts(parts) }
            }
            Pat::Or(all) => all[0].bindings(),
        }
    }

    fn binds(&self) -> bool {
        !matches!(self.bindings(), Pattern::Ignore)
    }

    /// In how many ways it can bind its variables.
    pub fn alternatives(&self) -> usize {
        match self {
            Pat::Parts(_, parts) => parts.iter().map(|(_, part)| part.alternatives()).fold(1, usize::saturating_mul),
            Pat::Or(all) if self.binds() => all.iter().map(Pat::alternatives).fold(0, usize::saturating_add),
            Pat::Any(_) | Pat::Value(_) | Pat::Range { .. } | Pat::Or(_) => 1,
        }
    }

    /// Each of those ways, in order.
    pub fn expanded(&self) -> Vec<Pat> {
        match self {
            _ if self.alternatives() == 1 => vec![self.clone()],
            Pat::Parts(tag, parts) => {
                let with_part = |so_far: Vec<Vec<(usize, Pat)>>, (number, part): &(usize, Pat)| {
                    let ways = part.expanded();
                    let extended = |before: &Vec<_>| {
                        Vec::from_iter(ways.iter().map(|way| [&before[..], &[(*number, way.clone())]].concat()))
                    };
                    so_far.iter().flat_map(extended).collect()
                };
                parts.iter().fold(vec![vec![]], with_part).into_iter().map(|parts| Pat::Parts(*tag, parts)).collect()
            }
            Pat::Or(all) => all.iter().flat_map(Pat::expanded).collect(),
            Pat::Any(_) | Pat::Value(_) | Pat::Range { .. } => vec![self.clone()],
        }
    }
}

/// The values that a pattern is known to fit.
enum Cover {
    All,
    /// Integers, or `bool`s.
    Numbers(RangeInclusive<i128>),
    Parts(Option<usize>, BTreeMap<usize, Cover>),
    /// With no members, it stands for a text or a float, of which no list is complete.
    Union(Vec<Cover>),
}

const NOTHING: Cover = Cover::Union(Vec::new());

/// All the values of a type that has few enough to list.
fn numbers_of(ty: &Type) -> Option<RangeInclusive<i128>> {
    match ty.scalar()? {
        Scalar::Bool => Some(0..=1),
        scalar => scalar.is_int().then(|| scalar.int_range()).map(|(min, max)| min..=max),
    }
}

fn number(body: &Body, id: ExprId) -> Option<i128> {
    let (Kind::Scalar(bits), Some(_)) = (&body[id].kind, numbers_of(&body[id].ty)) else { return None };
    Some(body[id].ty.scalar()?.to_int(*bits))
}

impl Cover {
    fn of(pat: &Pat, body: &Body) -> Result<Cover> {
        Ok(match pat {
            Pat::Any(_) => Cover::All,
            Pat::Value(id) => match &body[*id].kind {
                Kind::Bytes(bytes) if body[*id].ty.scalar_count() <= MAX_CONSTANT_SCALARS => {
                    Cover::of_bytes(&body[*id].ty, bytes)
                }
                _ => number(body, *id).map_or(NOTHING, |number| Cover::Numbers(number..=number)),
            },
            Pat::Range { start, end, inclusive, span } => {
                let low = start.map_or(Some(i128::MIN), |id| number(body, id));
                let high = end.map_or(Some(i128::MAX), |id| Some(number(body, id)? - i128::from(!inclusive)));
                match low.zip(high) {
                    Some((low, high)) if low > high => return Err(PatternError::EmptyRange.at(*span)),
                    bounds => bounds.map_or(NOTHING, |(low, high)| Cover::Numbers(low..=high)),
                }
            }
            Pat::Parts(tag, parts) => {
                let tested = parts.iter().filter(|(_, part)| part.tests());
                Cover::Parts(
                    *tag,
                    tested.map(|(number, part)| Ok((*number, Cover::of(part, body)?))).collect::<Result<_>>()?,
                )
            }
            Pat::Or(all) => Cover::Union(all.iter().map(|pat| Cover::of(pat, body)).collect::<Result<_>>()?),
        })
    }

    fn of_bytes(ty: &Type, bytes: &[u8]) -> Cover {
        if let Some(scalar) = ty.scalar() {
            let number = numbers_of(ty).map(|_| scalar.to_int(scalar.read(bytes)));
            return number.map_or(NOTHING, |number| Cover::Numbers(number..=number));
        }
        let tag = (!ty.variants().is_empty()).then(|| usize::from(bytes[0]));
        let is_part = |number: &usize| {
            tag.is_none_or(|tag| ty.variants().get(tag).is_some_and(|it| it.numbers().contains(number)))
        };
        let parts = ty.parts().enumerate().filter(|(number, _)| is_part(number));
        Cover::Parts(
            tag,
            parts.map(|(number, (part, offset))| (number, Cover::of_bytes(part, &bytes[offset..]))).collect(),
        )
    }

    fn each_alternative<'c>(&'c self, visit: &mut impl FnMut(&'c Cover)) {
        match self {
            Cover::Union(all) => all.iter().for_each(|cover| cover.each_alternative(visit)),
            _ => visit(self),
        }
    }
}

/// The patterns that are left of one arm. The next column is the last.
type Row<'c> = Vec<&'c Cover>;

struct Search {
    steps: usize,
}

impl Search {
    /// A value for each column, such that no row fits them all.
    fn missing(&mut self, rows: Vec<Row>, types: &[&Type]) -> Result<Option<Vec<String>>> {
        self.steps += (rows.len() + 1) * (types.len() + 1);
        if self.steps > MAX_STEPS {
            return Err(PatternError::TooComplex.into());
        } else if rows.iter().any(|row| row.iter().all(|cover| matches!(cover, Cover::All))) {
            return Ok(None);
        }
        let Some((ty, others)) = types.split_last().filter(|_| !rows.is_empty()) else {
            return Ok(Some(vec!["_".into(); types.len()]));
        };
        let mut split: Vec<(&Cover, &[&Cover])> = Vec::new();
        for (first, rest) in rows.iter().filter_map(|row| row.split_last()) {
            first.each_alternative(&mut |cover| split.push((cover, rest)));
        }
        let rows_for = |fits: &dyn Fn(&Cover) -> bool| {
            let fitting = split.iter().filter(|(cover, _)| matches!(cover, Cover::All) || fits(cover));
            Vec::from_iter(fitting.map(|(_, rest)| rest.to_vec()))
        };
        let ending_in = |found: Option<Vec<String>>, shown: String| found.map(|rest| [rest, vec![shown]].concat());
        if split.iter().all(|(cover, _)| matches!(cover, Cover::All)) {
            return Ok(ending_in(with_stack(|| self.missing(rows_for(&|_| false), others))?, "_".into()));
        } else if let Some(all) = numbers_of(ty) {
            // The numbers from one of these up to the next are alike to every row.
            let mut starts = BTreeSet::from([*all.start()]);
            for (cover, _) in &split {
                let Cover::Numbers(range) = cover else { continue };
                starts
                    .extend([*range.start(), range.end().saturating_add(1)].into_iter().filter(|it| all.contains(it)));
            }
            // Numbers near zero make the plainest examples.
            starts.insert(0);
            for start in starts.range(0..).chain(starts.range(..0)) {
                self.steps += split.len();
                let rows = rows_for(&|cover| matches!(cover, Cover::Numbers(range) if range.contains(start)));
                let shown =
                    if ty.scalar() == Some(Scalar::Bool) { (*start == 1).to_string() } else { start.to_string() };
                if let found @ Some(_) = ending_in(with_stack(|| self.missing(rows, others))?, shown) {
                    return Ok(found);
                }
            }
            return Ok(None);
        }
        for tag in (0..ty.variants().len().max(1)).map(|tag| (tag < ty.variants().len()).then_some(tag)) {
            let parts_of = |cover: &'_ Cover| matches!(cover, Cover::Parts(other, _) if *other == tag);
            let tested = split.iter().filter(|(cover, _)| parts_of(cover)).flat_map(|(cover, _)| cover.parts());
            let numbers: BTreeSet<usize> = tested.flat_map(BTreeMap::keys).copied().collect();
            self.steps += split.len() * (numbers.len() + 1);
            let fitting = split.iter().filter(|(cover, _)| matches!(cover, Cover::All) || parts_of(cover));
            let rows = fitting.take_while(|_| self.steps <= MAX_STEPS).map(|(cover, rest)| {
                let part = |number| cover.parts().and_then(|parts| parts.get(number)).unwrap_or(&Cover::All);
                rest.iter().copied().chain(numbers.iter().rev().map(part)).collect()
            });
            let part_type = |number: &usize| ty.part(*number).or_bug("a pattern has a part that its type lacks").0;
            let (rows, types) =
                (rows.collect(), Vec::from_iter(others.iter().copied().chain(numbers.iter().rev().map(part_type))));
            if let Some(mut found) = with_stack(|| self.missing(rows, &types))? {
                let parts = numbers.into_iter().zip(found.split_off(others.len()).into_iter().rev()).collect();
                return Ok(ending_in(Some(found), shown(ty, tag, parts)));
            }
        }
        Ok(None)
    }
}

impl Cover {
    fn parts(&self) -> Option<&BTreeMap<usize, Cover>> {
        if let Cover::Parts(_, parts) = self { Some(parts) } else { None }
    }
}

/// A value of `ty` with these parts, as a pattern.
fn shown(ty: &Type, tag: Option<usize>, mut parts: BTreeMap<usize, String>) -> String {
    parts.retain(|_, part| part != "_");
    let (name, variant) =
        (if let Type::Record(record) = ty { record.name.as_ref() } else { None }, tag.map(|tag| &ty.variants()[tag]));
    let numbers = variant.map_or_else(|| 0..ty.parts().take(MAX_PARTS_SHOWN + 1).count(), |variant| variant.numbers());
    let head = match (name, variant) {
        (Some(name), Some(variant)) if name.origin == ModuleId::LIBRARY.0 => variant.name.to_string(),
        (Some(name), Some(variant)) => format!("{}::{}", name.name, variant.name),
        (name, _) => name.map(|name| name.name.to_string()).unwrap_or_default(),
    };
    if variant.map_or(name.is_some(), |variant| variant.has_names()) {
        let field =
            |number: usize| variant.map_or_else(|| &ty.fields()[number].name, |it| &it.fields[number - it.first]);
        let rest = (parts.len() < numbers.len()).then(|| "..".into());
        let fields: Vec<String> =
            parts.iter().map(|(number, part)| format!("{}: {part}", field(*number))).chain(rest).collect();
        return format!("{head} {{ {} }}", fields.join(", "));
    }
    let rest = (numbers.len() > MAX_PARTS_SHOWN).then_some("..");
    let listed = numbers.take(MAX_PARTS_SHOWN).map(|number| parts.get(&number).map_or("_", |part| part));
    match Vec::from_iter(listed.chain(rest)).join(", ") {
        none if none.is_empty() && variant.is_some() => head,
        all if matches!(ty, Type::Fixed(..)) => format!("[{all}]"),
        all => format!("{head}({all})"),
    }
}

/// Refuses `rows` unless every value of `ty` fits one of them.
pub fn require_covered(body: &Body, ty: &Type, rows: &[Pat], by_match: bool) -> Result<()> {
    let covers = rows.iter().map(|pat| Cover::of(pat, body)).collect::<Result<Vec<Cover>>>()?;
    let found = Search { steps: 0 }.missing(covers.iter().map(|cover| vec![cover]).collect(), &[ty])?;
    found
        .and_then(|mut found| found.pop())
        .map_or(Ok(()), |value| Err(PatternError::NotCovered { value, by_match }.into()))
}
