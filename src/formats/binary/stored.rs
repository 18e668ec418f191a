//! The layout of one element in a file, which need not be C's.

use crate::formats::names;
use crate::types::Scalar;
use std::fmt;

/// Whoever builds one checks that its size does not overflow, and that each field lies inside its record.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Scalar {
        scalar: Scalar,
        big_endian: bool,
    },
    /// Zero-padded bytes: NumPy's `S`.
    Bytes(usize),
    /// Zero-padded UTF-32: NumPy's `U`.
    Unicode {
        chars: usize,
        big_endian: bool,
    },
    Array(Box<Stored>, usize),
    Record {
        fields: Vec<StoredField>,
        size: usize,
    },
    /// A type that gk lacks, such as a date or a complex number. As a field it can still be skipped.
    Foreign {
        name: String,
        size: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredField {
    pub name: String,
    pub offset: usize,
    pub stored: Stored,
}

impl Stored {
    pub fn little_endian(scalar: Scalar) -> Stored {
        Stored::Scalar { scalar, big_endian: false }
    }

    pub fn size(&self) -> usize {
        match self {
            Stored::Scalar { scalar, .. } => scalar.size(),
            Stored::Unicode { chars, .. } => chars * 4,
            Stored::Array(element, len) => element.size() * len,
            Stored::Bytes(size) | Stored::Record { size, .. } | Stored::Foreign { size, .. } => *size,
        }
    }
}

impl fmt::Display for Stored {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Stored::Scalar { scalar, .. } => write!(out, "{scalar}"),
            Stored::Bytes(len) => write!(out, "text of {len} bytes"),
            Stored::Unicode { chars, .. } => write!(out, "text of {chars} characters"),
            Stored::Array(element, len) => write!(out, "[{element}; {len}]"),
            Stored::Record { fields, .. } => {
                write!(out, "records with the fields {}", names::list(fields.iter().map(|field| &field.name)))
            }
            Stored::Foreign { name, .. } => out.write_str(name),
        }
    }
}
