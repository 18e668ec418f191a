//! Structural equality of types, by which values cross between Rust and gk.

use super::{Type, TypeDifference};
use crate::diagnostic::{Result, with_stack};

impl Type {
    /// Says where it first differs from `expected`. The names of structs do not count, nor those of a tuple's fields,
    /// and a struct of three floats is alike to `[f32; 3]`.
    pub fn require_alike(&self, expected: &Type) -> Result<()> {
        Ok(compare(self, expected, "")?)
    }

    pub fn is_alike(&self, other: &Type) -> bool {
        compare(self, other, "").is_ok()
    }

    /// The one type of all its parts, and their number, if it is a fixed array, or a struct or tuple laid out as one.
    pub fn repeated(&self) -> Option<(&Type, usize)> {
        if let Type::Fixed(element, len) = self {
            return Some((element, *len));
        }
        let (first, fields) = (&self.fields().first()?.ty, self.fields());
        (self.variants().is_empty() && fields.iter().all(|field| field.ty == *first)).then_some((first, fields.len()))
    }
}

fn compare(found: &Type, expected: &Type, path: &str) -> Result<(), TypeDifference> {
    let within = |field: &str| if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") };
    let shown = || expected.to_string();
    match (found, expected) {
        _ if found == expected => Ok(()),
        (Type::Fixed(found, len), Type::Fixed(expected, other)) if len == other && found.scalar().is_none() => {
            with_stack(|| compare(found, expected, path))
        }
        (Type::Fixed(..), Type::Record(_)) | (Type::Record(_), Type::Fixed(..))
            if let Some(((part, len), (other, other_len))) = found.repeated().zip(expected.repeated())
                && len == other_len
                && with_stack(|| part.is_alike(other)) =>
        {
            Ok(())
        }
        (Type::List(found), Type::List(expected)) => with_stack(|| compare(found, expected, path)),
        (Type::Record(left), Type::Record(right)) if left.variants == right.variants => {
            for (found, field) in left.fields.iter().zip(&right.fields) {
                let path = within(&field.name);
                if left.name.is_some() && right.name.is_some() && found.name != field.name {
                    return Err(TypeDifference::FieldName { path, expected: shown(), found: found.name.to_string() });
                }
                with_stack(|| compare(&found.ty, &field.ty, &path))?;
            }
            match (left.fields.get(right.fields.len()), right.fields.get(left.fields.len())) {
                (Some(extra), _) => Err(TypeDifference::ExtraField { path: within(&extra.name), expected: shown() }),
                (_, Some(field)) => Err(TypeDifference::MissingField { path: within(&field.name), expected: shown() }),
                (None, None) => Ok(()),
            }
        }
        _ if path.is_empty() => Err(TypeDifference::Whole { expected: shown(), found: found.to_string() }),
        _ => Err(TypeDifference::FieldType { path: path.into(), expected: shown(), found: found.to_string() }),
    }
}
