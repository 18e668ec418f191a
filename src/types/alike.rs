//! Structural equality of types, by which values cross between Rust and gk.

use super::{Type, TypeDifference};
use crate::diagnostic::{Result, with_stack};

impl Type {
    /// Says where it first differs from `expected`. The names of structs do not count, nor those of a tuple's fields.
    pub fn require_alike(&self, expected: &Type) -> Result<()> {
        Ok(compare(self, expected, "")?)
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
