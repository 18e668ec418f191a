//! The steps that turn a stored element into a gk value. Making the plan is where a type that does not fit is refused.

use super::convert::{convert_run, convert_scalar, copy_each, encode_utf8};
use super::{Stored, StoredField};
use crate::formats::Result;
use crate::formats::errors::ArrayError;
use crate::formats::names::Names;
use crate::types::{Record, Scalar, Type};

pub struct Plan {
    pub stored_size: usize,
    pub size: usize,
    steps: Vec<Step>,
}

/// An action on the bytes at `from` in a stored element and at `to` in the value.
struct Step {
    from: usize,
    to: usize,
    action: Action,
}

enum Action {
    Copy(usize),
    Convert { stored: Scalar, big_endian: bool, wanted: Scalar },
    EncodeUtf8 { chars: usize, big_endian: bool, capacity: usize },
    Repeat { count: usize, each: Plan },
}

/// Whether every value of `from` is a value of `to`.
fn widens(from: Scalar, to: Scalar) -> bool {
    if from.is_float() {
        return from == to || to.is_float() && to.size() > from.size();
    }
    let exact_up_to = |digits: u32| (-(1i128 << digits), 1i128 << digits);
    let (least, greatest) = match to {
        Scalar::BF16 => exact_up_to(half::bf16::MANTISSA_DIGITS),
        Scalar::F16 => exact_up_to(half::f16::MANTISSA_DIGITS),
        Scalar::F32 => exact_up_to(f32::MANTISSA_DIGITS),
        Scalar::F64 => exact_up_to(f64::MANTISSA_DIGITS),
        _ => to.int_range(),
    };
    let (min, max) = from.int_range();
    least <= min && max <= greatest
}

impl Plan {
    pub fn new(stored: &Stored, wanted: &Type) -> Result<Plan> {
        Plan::for_field(stored, wanted, "")
    }

    /// `path` names the field in messages, and is empty for the whole element.
    fn for_field(stored: &Stored, wanted: &Type, path: &str) -> Result<Plan> {
        let mut plan = Plan { stored_size: stored.size(), size: wanted.size(), steps: Vec::new() };
        let is_text = matches!(wanted, Type::Fixed(byte, _) if byte.scalar() == Some(Scalar::U8));
        let action = match (stored, wanted) {
            (&Stored::Scalar { scalar, big_endian }, &Type::Scalar(wanted)) => {
                if !widens(scalar, wanted) {
                    return Err(ArrayError::Narrows { field: path.into(), stored: scalar, wanted }.into());
                }
                if scalar == wanted && scalar != Scalar::Bool && (!big_endian || scalar.size() == 1) {
                    Action::Copy(plan.size)
                } else {
                    Action::Convert { stored: scalar, big_endian, wanted }
                }
            }
            (&Stored::Bytes(len), _) if is_text && len <= plan.size => Action::Copy(len),
            (&Stored::Unicode { chars, big_endian }, _) if is_text => {
                Action::EncodeUtf8 { chars, big_endian, capacity: plan.size }
            }
            (Stored::Array(part, count), Type::Fixed(wanted, len)) if count == len => {
                match Plan::for_field(part, wanted, path)? {
                    each if each.is_copy() || plan.size == 0 || plan.stored_size == 0 => {
                        Action::Copy(plan.size.min(plan.stored_size))
                    }
                    each => Action::Repeat { count: *count, each },
                }
            }
            (Stored::Record { fields, .. }, Type::Record(record))
                if record.name.is_some() || record.fields.len() == fields.len() =>
            {
                plan.add_fields(fields, record, path)?;
                return Ok(plan);
            }
            _ => {
                let (field, stored) = (path.into(), stored.clone());
                return Err(match stored {
                    Stored::Foreign { .. } => ArrayError::NoSuchType { field, stored }.into(),
                    _ => ArrayError::WrongType { field, stored, wanted: wanted.clone() }.into(),
                });
            }
        };
        plan.push(Step { from: 0, to: 0, action });
        Ok(plan)
    }

    fn add_fields(&mut self, stored: &[StoredField], wanted: &Record, path: &str) -> Result<()> {
        let names = Names::new(stored.iter().map(|field| &field.name));
        for (position, field) in wanted.fields.iter().enumerate() {
            let found = if wanted.name.is_none() { Some(position) } else { names.find(&field.name)? };
            let source = &stored[found.ok_or_else(|| {
                let names = stored.iter().map(|field| field.name.clone()).collect();
                ArrayError::NoSuchField { field: path.into(), wanted: field.name.to_string(), names }
            })?];
            let path = if path.is_empty() { field.name.to_string() } else { format!("{path}.{}", field.name) };
            for Step { from, to, action } in Plan::for_field(&source.stored, &field.ty, &path)?.steps {
                self.push(Step { from: source.offset + from, to: field.offset + to, action });
            }
        }
        Ok(())
    }

    fn push(&mut self, step: Step) {
        match (self.steps.last_mut(), &step.action) {
            (_, Action::Copy(0)) => {}
            (Some(Step { from, to, action: Action::Copy(len) }), Action::Copy(more))
                if *from + *len == step.from && *to + *len == step.to =>
            {
                *len += more
            }
            _ => self.steps.push(step),
        }
    }

    pub fn is_copy(&self) -> bool {
        self.stored_size == self.size
            && matches!(self.steps[..], [Step { action: Action::Copy(len), .. }] if len == self.size)
    }

    /// Whether the stored bytes are the value already, but for what padding and `bool`s hold.
    fn moves_nothing(&self) -> bool {
        let in_place = |step: &Step| match &step.action {
            Action::Copy(_) => true,
            Action::Convert { wanted, .. } => *wanted == Scalar::Bool,
            Action::EncodeUtf8 { .. } => false,
            Action::Repeat { each, .. } => each.moves_nothing(),
        };
        self.stored_size == self.size && self.steps.iter().all(|step| step.from == step.to && in_place(step))
    }

    fn bytes_written(&self) -> usize {
        let written = |step: &Step| match &step.action {
            Action::Copy(len) | Action::EncodeUtf8 { capacity: len, .. } => *len,
            Action::Convert { wanted, .. } => wanted.size(),
            Action::Repeat { count, each } => count * each.bytes_written(),
        };
        self.steps.iter().map(written).sum()
    }

    /// Whether elements of `wanted` can be read straight into place and scrubbed. Text that is shorter in the file
    /// rules that out, since what follows it there is no part of it.
    pub fn keeps_layout(&self, wanted: &Type) -> bool {
        self.moves_nothing() && self.bytes_written() == unpadded_size(wanted)
    }

    /// Converts as many elements as both sides have. `values` is zeroed.
    pub fn convert(&self, stored: &[u8], values: &mut [u8]) -> Result<()> {
        // A step at a time over all elements, so that each inner loop does one simple thing.
        for step in &self.steps {
            if let Action::Convert { stored: from, big_endian, wanted } = step.action
                && (from.size(), wanted.size()) == (self.stored_size, self.size)
                && convert_run(stored, values, from, big_endian, wanted)
            {
                continue;
            }
            let pairs = stored.chunks_exact(self.stored_size).zip(values.chunks_exact_mut(self.size));
            let mut pairs = pairs.map(|(stored, value)| (&stored[step.from..], &mut value[step.to..]));
            match step.action {
                Action::Copy(1) => copy_each::<1>(pairs),
                Action::Copy(2) => copy_each::<2>(pairs),
                Action::Copy(4) => copy_each::<4>(pairs),
                Action::Copy(8) => copy_each::<8>(pairs),
                Action::Copy(len) => pairs.for_each(|(from, to)| to[..len].copy_from_slice(&from[..len])),
                Action::Convert { stored, big_endian, wanted } => {
                    pairs.for_each(|(from, to)| convert_scalar(from, to, stored, big_endian, wanted))
                }
                Action::EncodeUtf8 { chars, big_endian, capacity } => {
                    pairs.try_for_each(|(from, to)| encode_utf8(&from[..chars * 4], big_endian, &mut to[..capacity]))?
                }
                Action::Repeat { count, ref each } => {
                    pairs.try_for_each(|(from, to)| each.convert(&from[..count * each.stored_size], to))?
                }
            }
        }
        Ok(())
    }
}

fn unpadded_size(ty: &Type) -> usize {
    match ty {
        Type::Fixed(element, len) => unpadded_size(element) * len,
        Type::Record(record) => record.fields.iter().map(|field| unpadded_size(&field.ty)).sum(),
        _ => ty.size(),
    }
}
