//! Rust types that are plain values of gk, and their bytes.

use super::{Descriptor, Error};
use crate::diagnostic::{Diagnostic, Result};
use crate::interp;
use crate::runtime::{Array, Session};
use crate::types::{Scalar, Type};
use std::alloc::Layout;
use std::ops::Range;

/// A Rust type that is a plain type of gk: a number, `bool`, [`f16`](struct@half::f16), [`bf16`](half::bf16), an array
/// of plain values, or a struct named in [`record!`](crate::record).
///
/// # Safety
/// A descriptor that it gives is always the same, has the size and alignment of `Self`, and has a scalar exactly
/// where `Self` has one of that type. Any values of those scalars make a valid `Self`.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// Fails if gk cannot lay the type out as Rust has.
    fn descriptor() -> Result<Descriptor, Error>;
}

macro_rules! scalars {
    ($($rust:ty => $scalar:ident),*) => {$(
        // SAFETY: the two are the same scalar type.
        unsafe impl Plain for $rust {
            #[inline]
            fn descriptor() -> Result<Descriptor, Error> {
                Ok(Descriptor(Type::Scalar(Scalar::$scalar)))
            }
        }

        impl<'h> super::Arg<'h, '_> for $rust {
            #[inline]
            fn give(self) -> Result<super::argument::Given<'h>, Error> {
                super::argument::Given::plain(&self)
            }
        }
    )*};
}

scalars!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
scalars!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

// SAFETY: both languages put the elements one after another.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    fn descriptor() -> Result<Descriptor, Error> {
        T::descriptor()?.repeated(N)
    }
}

/// Makes a `#[repr(C)]` struct [`Plain`], and an argument. It lists all the fields, in order.
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Particle { pos: [f32; 3], mass: f32 }
/// gk::record!(Particle { pos, mass });
///
/// assert_eq!(<Particle as gk::Plain>::descriptor()?.fields()[1].offset, 12);
/// # Ok::<(), gk::Error>(())
/// ```
///
/// A field that is left out does not compile,
///
/// ```compile_fail,E0063
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Particle { pos: [f32; 3], mass: f32 }
/// gk::record!(Particle { pos });
/// ```
///
/// nor does one that is not plain.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Named { name: &'static str }
/// gk::record!(Named { name });
/// ```
///
/// A layout that is not C's is an error when the type is first used, which names the first field at fault.
#[macro_export]
macro_rules! record {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        // SAFETY: every field is listed and plain, and `describe` refuses any layout but the one that it gives.
        unsafe impl $crate::Plain for $name {
            fn descriptor() -> ::core::result::Result<$crate::Descriptor, $crate::Error> {
                static KNOWN: ::std::sync::OnceLock<::core::result::Result<$crate::Descriptor, $crate::Error>> =
                    ::std::sync::OnceLock::new();
                let _every_field = |whole: &Self| Self { $($field: whole.$field),+ };
                ::core::clone::Clone::clone(KNOWN.get_or_init(|| {
                    $crate::__private::describe::<Self>(::core::stringify!($name), &[$((
                        ::core::stringify!($field),
                        ::core::mem::offset_of!(Self, $field),
                        $crate::__private::field(|whole: &Self| whole.$field),
                    )),+])
                }))
            }
        }

        impl<'h> $crate::Arg<'h, '_> for $name {
            fn give(self) -> ::core::result::Result<$crate::__private::Given<'h>, $crate::Error> {
                $crate::__private::Given::plain(&self)
            }
        }
    };
}

/// The descriptor of the field that the closure reads.
pub fn field<S, F: Plain>(_: fn(&S) -> F) -> Result<Descriptor, Error> {
    F::descriptor()
}

/// The descriptor of `S`, from the name, offset and type of each field.
pub fn describe<S>(name: &str, fields: &[(&str, usize, Result<Descriptor, Error>)]) -> Result<Descriptor, Error> {
    let listed = fields.iter().map(|(name, _, ty)| Ok((name.trim_start_matches("r#"), ty.clone()?)));
    let descriptor = Descriptor::record(name.trim_start_matches("r#"), &listed.collect::<Result<Vec<_>, Error>>()?)?;
    let mut pairs = descriptor.0.fields().iter().zip(fields);
    let problem = match pairs.find(|(field, (_, offset, _))| field.offset != *offset) {
        Some((field, (_, offset, _))) => {
            format!("`{name}.{}` is at offset {offset}, where C puts it at {}", field.name, field.offset)
        }
        None if (size_of::<S>(), align_of::<S>()) == (descriptor.size(), descriptor.align()) => return Ok(descriptor),
        None => {
            let (size, align) = (descriptor.size(), descriptor.align());
            format!(
                "`{name}` has size {} and alignment {}, and in C {size} and {align}",
                size_of::<S>(),
                align_of::<S>()
            )
        }
    };
    Err(Error::refused(format!("{problem}; give it a plain `#[repr(C)]`, and list its fields in order")))
}

/// The ranges of a value's bytes that are not padding.
fn filled_ranges(ty: &Type) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    ty.each_scalar(0, &mut |scalar, at| match ranges.last_mut() {
        Some(last) if last.end == at => last.end += scalar.size(),
        _ => ranges.push(at..at + scalar.size()),
    });
    ranges
}

/// `count` zeros, or an error if there is no room for them.
///
/// # Safety
/// Zero bytes are a valid `T`.
pub(super) unsafe fn zeroed<T>(count: usize) -> Result<Vec<T>> {
    let short = || Diagnostic::fault(format!("out of memory: cannot allocate {count} elements on the host"));
    let layout = Layout::array::<T>(count).map_err(|_| short())?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { std::alloc::alloc_zeroed(layout) };
    // SAFETY: the global allocator gave room for exactly `count` elements, and the caller promises that they are valid.
    if start.is_null() { Err(short()) } else { Ok(unsafe { Vec::from_raw_parts(start.cast(), count, count) }) }
}

pub(super) fn zero_bytes(count: usize) -> Result<Vec<u8>> {
    // SAFETY: any byte is a `u8`.
    unsafe { zeroed(count) }
}

/// Lends the bytes of values of type `ty`. Rust leaves padding uninitialised, so where there is any they are a copy.
///
/// # Safety
/// `start` points to valid values that fill so many `bytes`, and that nothing writes meanwhile.
pub(super) unsafe fn with_bytes<R>(
    ty: &Type,
    start: *const u8,
    bytes: usize,
    read: impl FnOnce(&[u8]) -> Result<R>,
) -> Result<R> {
    if ty.is_dense() || ty.scalar().is_some() || bytes == 0 {
        // SAFETY: with no padding, all of the bytes are initialised.
        return read(unsafe { std::slice::from_raw_parts(start, bytes) });
    }
    let (ranges, mut copy) = (filled_ranges(ty), zero_bytes(bytes)?);
    for base in (0..bytes).step_by(ty.size()) {
        for range in &ranges {
            let into = &mut copy[base + range.start..base + range.end];
            // SAFETY: these bytes are scalars of one of the values.
            into.copy_from_slice(unsafe { std::slice::from_raw_parts(start.add(base + range.start), range.len()) });
        }
    }
    read(&copy)
}

/// Makes each `bool` among values of type `ty` 0 or 1. In gk any other byte is true, and in Rust it is undefined.
pub(super) fn mend_bools(ty: &Type, bytes: &mut [u8]) {
    let offsets = bool_offsets(ty);
    if !offsets.is_empty() {
        bytes.chunks_exact_mut(ty.size()).for_each(|one| offsets.iter().for_each(|at| one[*at] = one[*at].min(1)));
    }
}

pub(super) fn bool_offsets(ty: &Type) -> Vec<usize> {
    let mut offsets = Vec::new();
    if !ty.is_dense() {
        ty.each_scalar(0, &mut |scalar, at| offsets.extend((scalar == Scalar::Bool).then_some(at)));
    }
    offsets
}

/// # Safety
/// `start` points to a valid value of type `ty`.
#[inline]
pub(super) unsafe fn load(ty: &Type, start: *const u8) -> Result<interp::Value> {
    // SAFETY: this is the caller's promise.
    unsafe { with_bytes(ty, start, ty.size(), |bytes| Ok(interp::Value::plain(ty, bytes))) }
}

/// Writes a valid value of type `ty`.
///
/// # Safety
/// `start` may be written, for the size of `ty`.
pub(super) unsafe fn store(ty: &Type, value: &interp::Value, start: *mut u8) {
    // SAFETY: the caller promises the range, which is initialised before it is borrowed.
    let bytes = unsafe {
        start.write_bytes(0, ty.size());
        std::slice::from_raw_parts_mut(start, ty.size())
    };
    value.with_bytes(ty, |own| bytes.iter_mut().zip(own).for_each(|(byte, own)| *byte = *own));
    mend_bools(ty, bytes);
}

/// # Safety
/// `ty` is [alike](super::descriptor::require_alike) to the descriptor of `T`.
pub(super) unsafe fn from_value<T: Plain>(ty: &Type, value: &interp::Value) -> T {
    let mut plain = std::mem::MaybeUninit::<T>::uninit();
    // SAFETY: `ty` has the layout of `T`, and `Plain` promises that any valid scalars make a `T`.
    unsafe {
        store(ty, value, plain.as_mut_ptr().cast());
        plain.assume_init()
    }
}

/// The elements of `array`, in row-major order.
///
/// # Safety
/// As for [`from_value`], and `ty` is the type of the elements.
pub(super) unsafe fn download<T: Plain>(session: &mut Session, ty: &Type, array: &Array) -> Result<Vec<T>> {
    // SAFETY: zero is a value of every scalar. The bytes are all initialised, and are mended before they are used.
    unsafe {
        let mut elements = zeroed::<T>(array.layout().count())?;
        let bytes = std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(&elements[..]));
        let outcome = session.download(array, bytes);
        mend_bools(ty, bytes);
        outcome.map(|()| elements)
    }
}

/// The type of `T`, for work whose errors are not yet worded.
pub(super) fn type_of<T: Plain>() -> Result<Type> {
    T::descriptor().map(|Descriptor(ty)| ty).map_err(|error| Diagnostic::fault(error.to_string()))
}

/// Overwrites `elements` with the bytes that `write` gives, whatever they are.
pub(super) fn overwrite<T: Plain>(elements: &mut [T], write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let (ty, bytes, start) = (type_of::<T>()?, size_of_val(elements), elements.as_mut_ptr().cast::<u8>());
    if ty.is_dense() {
        // SAFETY: with no padding the bytes are initialised, and with no `bool` any bytes may be written there.
        return write(unsafe { std::slice::from_raw_parts_mut(start, bytes) });
    }
    let mut copy = zero_bytes(bytes)?;
    write(&mut copy)?;
    mend_bools(&ty, &mut copy);
    // SAFETY: these are valid values, as many as are borrowed.
    unsafe { start.copy_from_nonoverlapping(copy.as_ptr(), bytes) };
    Ok(())
}

/// The values that are packed in `bytes`.
pub(super) fn from_bytes<T: Plain>(bytes: &[u8]) -> Result<Vec<T>> {
    // SAFETY: zero is a value of every scalar.
    let mut elements = unsafe { zeroed::<T>(bytes.len().checked_div(size_of::<T>()).unwrap_or(0))? };
    overwrite(&mut elements, |own| {
        own.copy_from_slice(&bytes[..own.len()]);
        Ok(())
    })?;
    Ok(elements)
}
