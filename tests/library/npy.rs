//! Just enough of `.npy` to pass runs of scalars to scripts and back.

use std::fmt::Debug;
use std::path::Path;

pub trait Element: Copy + Debug + PartialEq {
    const DESCRIPTOR: &'static str;
    fn bytes(self) -> Vec<u8>;
    fn from_bytes(bytes: &[u8]) -> Self;
}

macro_rules! elements {
    ($($ty:ty: $descriptor:literal),*) => {$(
        impl Element for $ty {
            const DESCRIPTOR: &'static str = $descriptor;
            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().to_vec()
            }
            fn from_bytes(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap())
            }
        }
    )*};
}
elements!(u8: "|u1", i16: "<i2", i32: "<i4", u32: "<u4", i64: "<i8", u64: "<u8", f32: "<f4", f64: "<f8");

pub fn write<T: Element>(path: &Path, values: &[T]) {
    let header = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({},), }}", T::DESCRIPTOR, values.len());
    let mut bytes = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    bytes.extend(format!("{header:117}\n").bytes());
    bytes.extend(values.iter().flat_map(|value| value.bytes()));
    std::fs::write(path, bytes).unwrap();
}

/// The elements in row-major order, whatever the shape.
pub fn read<T: Element>(path: &Path) -> Vec<T> {
    let bytes = std::fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    assert!(String::from_utf8_lossy(header).contains(T::DESCRIPTOR), "{} has another type", path.display());
    data.chunks(size_of::<T>()).map(T::from_bytes).collect()
}
