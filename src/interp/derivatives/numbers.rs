//! The host's floats, with their links to the levels.

use super::Level;
use super::tape::Step;
use crate::derive::{Algebra, DeriveError, Primitive, slope};
use crate::diagnostic::{Diagnostic, Result, bug};
use crate::interp::{Machine, Value};
use crate::runtime::Layout;
use crate::types::arithmetic::{Binary, Compare, Unary, binary, compare, fma, unary};
use crate::types::{Scalar, Type, cast};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Number {
    pub ty: Scalar,
    pub bits: u64,
    /// The link to the innermost level that it depends on.
    link: Option<Arc<Link>>,
}

struct Link {
    level: u64,
    mark: Mark,
    outer: Option<Arc<Link>>,
}

/// What a level knows of a float.
#[derive(Clone)]
pub enum Mark {
    Tangent(Number),
    /// Its number on the tape.
    Node(usize),
    /// It comes from something that cannot be differentiated, which matters only if it reaches the result.
    Refused(Diagnostic),
}

/// Floats by their byte offsets.
pub type Numbers = BTreeMap<usize, Number>;

/// A plain value, some of whose floats have links.
#[derive(Clone)]
pub struct Traced {
    /// A scalar or bytes.
    pub plain: Value,
    numbers: Numbers,
}

impl Number {
    pub fn constant(ty: Scalar, bits: u64) -> Number {
        Number { ty, bits, link: None }
    }

    pub(super) fn marked(self, level: &Level, mark: Option<Mark>) -> Number {
        let Some(mark) = mark else { return self };
        Number { link: Some(Arc::new(Link { level: level.id, mark, outer: self.link })), ..self }
    }

    /// What it is to the levels outside this one, and what this one knows of it.
    pub(super) fn split(&self, level: &Level) -> (Number, Option<Mark>) {
        match self.link.as_ref().filter(|link| link.level == level.id) {
            Some(link) => (Number { link: link.outer.clone(), ..*self }, Some(link.mark.clone())),
            None => (self.clone(), None),
        }
    }

    pub fn without_negative_zero(self) -> Number {
        Number { bits: binary(Binary::Add, self.ty, self.bits, 0), ..self }
    }

    pub fn is_linked(&self) -> bool {
        self.link.is_some()
    }
}

impl Value {
    /// A plain value with these floats, whose bits it has already.
    pub(super) fn with_numbers(self, numbers: impl IntoIterator<Item = (usize, Number)>) -> Value {
        let numbers: Numbers = numbers.into_iter().filter(|(_, number)| number.is_linked()).collect();
        if numbers.is_empty() { self } else { Value::Traced(Arc::new(Traced { plain: self, numbers })) }
    }

    /// A value of type `ty` with these floats, and zeros elsewhere.
    pub(super) fn of_numbers(ty: &Type, numbers: Numbers) -> Value {
        let mut bytes = vec![0; ty.size()];
        numbers.iter().for_each(|(offset, number)| number.ty.write(number.bits, &mut bytes[*offset..]));
        Value::plain(ty, &bytes).with_numbers(numbers)
    }

    #[inline]
    pub fn untraced(&self) -> &Value {
        if let Value::Traced(traced) = self { &traced.plain } else { self }
    }

    /// Its floats with links, among so many bytes from `start`, and their offsets from there.
    pub(super) fn linked(&self, start: usize, len: usize) -> impl Iterator<Item = (usize, Number)> {
        let all = if let Value::Traced(traced) = self { Some(traced.numbers.range(start..start + len)) } else { None };
        all.into_iter().flatten().map(move |(offset, number)| (offset - start, number.clone()))
    }

    /// All the floats of a plain value of type `ty`.
    pub(super) fn numbers(&self, ty: &Type) -> Numbers {
        let constant = |bytes: &[u8], (ty, at): (Scalar, usize)| (at, Number::constant(ty, ty.read(&bytes[at..])));
        let mut all: Numbers =
            self.with_bytes(ty, |bytes| ty.floats().into_iter().map(|it| constant(bytes, it)).collect());
        all.extend(self.linked(0, ty.size()));
        all
    }

    fn number(&self, ty: Scalar) -> Number {
        self.linked(0, 1).next().map_or_else(|| Number::constant(ty, self.bits()), |(_, number)| number)
    }

    /// The value of type `ty` at an offset in a plain value.
    #[inline]
    pub fn plain_part(&self, offset: usize, ty: &Type) -> Value {
        match self {
            Value::Bytes(bytes) => Value::plain(ty, &bytes[offset..]),
            Value::Traced(traced) if matches!(traced.plain, Value::Bytes(_)) => {
                traced.plain.plain_part(offset, ty).with_numbers(self.linked(offset, ty.size()))
            }
            whole => whole.clone(),
        }
    }

    /// Writes a value of type `ty` at an offset in a plain value that is no scalar.
    #[inline]
    pub fn set_plain_part(&mut self, offset: usize, ty: &Type, new: &Value) {
        match (&mut *self, new) {
            (Value::Bytes(_), Value::Traced(_)) | (Value::Traced(_), _) => self.set_traced_part(offset, ty, new),
            (Value::Bytes(bytes), _) => new.write_to(ty, &mut Arc::make_mut(bytes)[offset..]),
            _ => bug!("a part is written to a value that has no bytes"),
        }
    }

    /// The packed elements that lie in a plain value as `layout` says.
    pub fn gathered(&self, layout: &Layout) -> Value {
        let (mut packed, mut numbers) = (vec![0; layout.bytes()], Vec::new());
        layout.gather(self.bytes(), &mut packed);
        if let Value::Traced(_) = self {
            layout.each_run(|stored, run| {
                numbers.extend(self.linked(stored.start, stored.len()).map(|(at, number)| (run.start + at, number)))
            });
        }
        Value::Bytes(packed.into()).with_numbers(numbers)
    }

    pub fn scatter(&mut self, layout: &Layout, packed: &Value) {
        if let (Value::Bytes(storage), Value::Bytes(packed)) = (&mut *self, packed) {
            return layout.scatter(packed, Arc::make_mut(storage));
        }
        layout.each_run(|stored, run| {
            let ty = &Type::Fixed(Arc::new(Type::Scalar(Scalar::U8)), run.len());
            self.set_plain_part(stored.start, ty, &packed.plain_part(run.start, ty));
        });
    }

    #[cold]
    fn set_traced_part(&mut self, offset: usize, ty: &Type, new: &Value) {
        let Traced { mut plain, mut numbers } = match std::mem::take(self) {
            Value::Traced(traced) => Arc::unwrap_or_clone(traced),
            plain => Traced { plain, numbers: Numbers::new() },
        };
        plain.set_plain_part(offset, ty, new.untraced());
        numbers.extract_if(offset..offset + ty.size(), |_, _| true).for_each(drop);
        numbers.extend(new.linked(0, ty.size()).map(|(at, number)| (offset + at, number)));
        *self = if numbers.is_empty() { plain } else { Value::Traced(Arc::new(Traced { plain, numbers })) };
    }
}

impl Traced {
    /// About how much memory its links take.
    pub fn link_bytes(&self) -> usize {
        self.numbers.len() * (2 * size_of::<Number>() + size_of::<Link>())
    }
}

/// Arithmetic that these levels follow.
pub(super) struct Following<'l>(pub &'l mut [Level]);

impl Algebra for Following<'_> {
    type Number = Number;

    fn constant(&mut self, like: &Number, number: f64) -> Number {
        Number::constant(like.ty, like.ty.round_from(number))
    }

    fn binary(&mut self, op: Binary, a: &Number, b: &Number) -> Number {
        self.apply(Primitive::Binary(op), a.ty, &[a.clone(), b.clone()])
    }

    fn indicator(&mut self, op: Compare, a: &Number, b: &Number) -> Number {
        self.constant(a, u8::from(compare(op, a.ty, a.bits, b.bits)).into())
    }

    fn rounded(&mut self, a: &Number) -> Number {
        Number::constant(a.ty, unary(Unary::Round, a.ty, a.bits))
    }
}

fn evaluate(op: Primitive, ty: Scalar, args: &[Number]) -> u64 {
    match op {
        Primitive::Unary(op) => unary(op, ty, args[0].bits),
        Primitive::Binary(op) => binary(op, ty, args[0].bits, args[1].bits),
        Primitive::Fma => fma(ty, args[0].bits, args[1].bits, args[2].bits),
        Primitive::Cast => cast(args[0].ty, ty, args[0].bits),
        Primitive::Scaled if args.iter().any(|factor| ty.to_f64(factor.bits) == 0.0) => 0,
        Primitive::Scaled => binary(Binary::Mul, ty, args[0].bits, args[1].bits),
    }
}

impl Following<'_> {
    fn apply(&mut self, op: Primitive, ty: Scalar, args: &[Number]) -> Number {
        let Some((level, outer)) = self.0.split_last_mut().filter(|_| !op.is_step()) else {
            return Number::constant(ty, evaluate(op, ty, args));
        };
        let (args, marks): (SmallVec<[_; 3]>, SmallVec<[_; 3]>) = args.iter().map(|arg| arg.split(level)).unzip();
        let outer = &mut Following(outer);
        let y = outer.apply(op, ty, &args);
        let term =
            |(number, mark): (usize, Option<Mark>)| Some((mark?, args[number].ty, slope(outer, op, &args, &y, number)));
        let terms: SmallVec<[_; 3]> = marks.into_iter().enumerate().filter_map(term).collect();
        let mark = outer.combine(level, terms);
        y.marked(level, mark)
    }

    /// A change times a slope, in the type `to`.
    pub fn scaled(&mut self, change: Number, slope: Number, to: Scalar) -> Number {
        let cast = |this: &mut Self, number: Number, to: Scalar| match number.ty == to {
            true => number,
            false => this.apply(Primitive::Cast, to, &[number]),
        };
        let change = cast(self, change, slope.ty);
        let product = self.apply(Primitive::Scaled, slope.ty, &[change, slope]);
        cast(self, product, to)
    }

    pub fn add_to(&mut self, sum: &mut Option<Number>, addend: Number) {
        *sum = Some(match sum.take() {
            Some(sum) => self.binary(Binary::Add, &sum, &addend),
            None => addend,
        });
    }

    /// What `level` knows of a float, from the mark, the type and the slope of each that it is computed from.
    pub fn combine(
        &mut self,
        level: &mut Level,
        terms: impl IntoIterator<Item = (Mark, Scalar, Number)>,
    ) -> Option<Mark> {
        let (mut tangent, mut nodes) = (None, SmallVec::new());
        for (mark, ty, slope) in terms {
            match mark {
                Mark::Refused(_) => return Some(mark),
                Mark::Node(node) => nodes.push((node, ty, slope)),
                Mark::Tangent(own) => {
                    let share = self.scaled(own, slope.clone(), slope.ty);
                    self.add_to(&mut tangent, share);
                }
            }
        }
        let Some(tape) = level.tape.as_mut().filter(|_| !nodes.is_empty()) else { return tangent.map(Mark::Tangent) };
        let node = tape.new_node();
        tape.record(Step::Scalar { node, terms: nodes }, 0);
        Some(Mark::Node(node))
    }
}

impl Machine<'_> {
    /// An operation on floats, some of which have links.
    pub fn apply_traced<'a>(
        &mut self,
        op: Primitive,
        args: impl Iterator<Item = (&'a Value, Scalar)>,
        ty: Scalar,
    ) -> Result<Value> {
        let args: SmallVec<[Number; 3]> = args.map(|(value, ty)| value.number(ty)).collect();
        let y = Following(&mut self.tracer.levels).apply(op, ty, &args);
        self.charge_tapes()?;
        Ok(Value::Scalar(y.bits).with_numbers([(0, y)]))
    }

    /// The same bytes as another type. A float with links must stay one.
    pub fn bitcast(&self, value: &Value, from: &Type, to: &Type) -> Result<Value> {
        let (cast, linked) = (value.with_bytes(from, |bytes| Value::plain(to, bytes)), || value.linked(0, from.size()));
        if linked().next().is_some() {
            let floats = to.floats();
            if !linked().all(|(offset, number)| floats.contains(&(number.ty, offset))) {
                return Err(self.refusal(DeriveError::Bits));
            }
        }
        Ok(cast.with_numbers(linked()))
    }

    /// Notes the links of a plain value whose scalars are a launch's inputs from `first` on.
    pub fn lend_links(&mut self, value: &Value, ty: &Type, first: usize) {
        let offsets: Vec<usize> = ty.scalars().into_iter().map(|(_, offset)| offset).collect();
        let input = |offset: usize| first + offsets.partition_point(|other| *other < offset);
        self.tracer.lent.extend(value.linked(0, ty.size()).map(|(offset, number)| (input(offset), number)));
    }
}
