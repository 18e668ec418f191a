//! The layout of one element in a file, which need not be C's.

use crate::types::Scalar;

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
    /// A type that gk lacks, such as a date. As a field it can still be skipped.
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
    pub fn complex(scalar: Scalar, big_endian: bool) -> Stored {
        let part = |(name, offset): (&str, usize)| StoredField {
            name: name.into(),
            offset,
            stored: Stored::Scalar { scalar, big_endian },
        };
        Stored::Record { fields: [("re", 0), ("im", scalar.size())].map(part).into(), size: 2 * scalar.size() }
    }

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
