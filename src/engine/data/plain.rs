//! Rust types that are plain values of gk, and their bytes.

use super::spread::Spread;
use crate::diagnostic::{OrBug, Result};
use crate::engine::calls::erased::AnyArg;
use crate::engine::errors::ApplicationError;
use crate::engine::{Data, Descriptor, Error, Value};
use crate::interp;
use crate::types::{Scalar, Type};
use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;

/// A Rust type that is a plain type of gk: a number, `bool`, [`f16`](struct@half::f16), [`bf16`](half::bf16), an array
/// of plain values, a struct named in [`record!`](crate::record), or an enum named in [`enumeration!`](crate::enumeration).
///
/// # Safety
/// A descriptor that it gives is always the same, has the size of `Self` and no greater alignment, and has a scalar
/// exactly where `Self` has one of that type. Any values of those scalars make a valid `Self`, if each enum's tag is in range.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// Fails if gk cannot lay the type out as Rust has.
    fn descriptor() -> Result<Descriptor, Error>;

    /// Only for an over-aligned type, whose descriptor is smaller: where each of its scalars lies.
    #[doc(hidden)]
    #[inline]
    fn spread() -> Option<Arc<[usize]>> {
        None
    }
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

        impl From<$rust> for Data {
            fn from(scalar: $rust) -> Data {
                Value::new(scalar).ok().or_bug("a scalar is not plain").into()
            }
        }

        arguments!([] $rust => |scalar| AnyArg::plain(&scalar););
    )*};
}

scalars!(bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
scalars!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

// SAFETY: both languages put the elements one after another.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    fn descriptor() -> Result<Descriptor, Error> {
        T::descriptor()?.repeated(N)
    }

    fn spread() -> Option<Arc<[usize]>> {
        let each = T::spread()?;
        Some((0..N).flat_map(|index| each.iter().map(move |offset| index * size_of::<T>() + offset)).collect())
    }
}

/// The ranges of a value's bytes that are not padding.
fn filled_ranges(ty: &Type) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    ty.each_scalar(0, &mut |scalar, offset| match ranges.last_mut() {
        Some(last) if last.end == offset => last.end += scalar.size(),
        _ => ranges.push(offset..offset + scalar.size()),
    });
    ranges
}

/// `count` zeros, or an error if there is no room for them.
///
/// # Safety
/// Zero bytes are a valid `T`.
pub(crate) unsafe fn zeroed<T>(count: usize) -> Result<Vec<T>> {
    let short = || ApplicationError::OutOfMemory { count };
    let layout = Layout::array::<T>(count).map_err(|_| short())?;
    if layout.size() == 0 {
        return Ok(Vec::new());
    }
    // SAFETY: the size is not zero.
    let start = unsafe { std::alloc::alloc_zeroed(layout) };
    // SAFETY: the global allocator gave room for exactly `count` elements, and the caller promises that they are valid.
    if start.is_null() { Err(short().into()) } else { Ok(unsafe { Vec::from_raw_parts(start.cast(), count, count) }) }
}

pub(crate) fn zero_bytes(count: usize) -> Result<Vec<u8>> {
    // SAFETY: any byte is a `u8`.
    unsafe { zeroed(count) }
}

/// Lends the bytes of values of type `ty`. Rust leaves padding uninitialised, so where there is any they are a copy.
///
/// # Safety
/// `start` points to valid values that fill so many `bytes`, and that nothing writes meanwhile.
pub(crate) unsafe fn with_bytes<R>(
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

/// Lends the bytes that `values` have in gk.
///
/// # Safety
/// `ty` is the descriptor of `T`.
#[inline]
pub(crate) unsafe fn bytes_of<T: Plain, R>(
    ty: &Type,
    values: &[T],
    read: impl FnOnce(&[u8]) -> Result<R>,
) -> Result<R> {
    let (start, bytes) = (values.as_ptr().cast(), values.len() * ty.size());
    // SAFETY: the slice holds valid values of that type.
    unsafe {
        let Some(spread) = Spread::of::<T>(ty) else { return with_bytes(ty, start, bytes, read) };
        let mut packed = zero_bytes(bytes)?;
        spread.pack(start, &mut packed);
        read(&packed)
    }
}

/// # Safety
/// `ty` is the descriptor of `T`.
#[inline]
pub(crate) unsafe fn value_of<T: Plain>(ty: &Type, value: &T) -> Result<interp::Value> {
    // SAFETY: this is the caller's promise.
    unsafe { bytes_of(ty, std::slice::from_ref(value), |bytes| Ok(interp::Value::plain(ty, bytes))) }
}

/// The bytes of a `ty` that Rust limits and gk does not: each `bool`, and each tag with its enum.
pub(crate) fn limited_bytes(ty: &Type) -> Vec<(usize, &Type)> {
    let (mut pending, mut found) = (vec![(ty, 0)], Vec::new());
    while let Some((ty, base)) = pending.pop() {
        found.extend((ty.scalar() == Some(Scalar::Bool) || !ty.variants().is_empty()).then_some((base, ty)));
        if ty.innermost().scalar().is_none_or(|scalar| scalar == Scalar::Bool) {
            pending.extend(ty.parts().map(|(part, offset)| (part, base + offset)));
        }
    }
    found
}

/// Whether values of it have no padding, and any bytes are one.
#[inline]
pub(crate) fn is_raw(ty: &Type) -> bool {
    ty.is_dense() && (ty.scalar().is_some() || !ty.holds(&|part| !part.variants().is_empty()))
}

/// Makes values of type `ty` valid for Rust. In gk any byte but 0 is a true `bool`. A tag out of range is an error, and becomes 0.
fn mend(ty: &Type, bytes: &mut [u8]) -> Result<()> {
    let (limited, mut outcome) = (if is_raw(ty) { vec![] } else { limited_bytes(ty) }, Ok(()));
    for one in bytes.chunks_exact_mut(ty.size().max(1)).take_while(|_| !limited.is_empty()) {
        for &(offset, part) in &limited {
            if part.variants().is_empty() {
                one[offset] = one[offset].min(1);
            } else if usize::from(one[offset]) >= part.variants().len() {
                let tag = std::mem::take(&mut one[offset]);
                outcome = outcome.and_then(|()| Ok(part.variant(tag.into()).map(drop)?));
            }
        }
    }
    outcome
}

/// # Safety
/// `start` points to a valid value of type `ty`.
#[inline]
pub(crate) unsafe fn load(ty: &Type, start: *const u8) -> Result<interp::Value> {
    // SAFETY: this is the caller's promise.
    unsafe { with_bytes(ty, start, ty.size(), |bytes| Ok(interp::Value::plain(ty, bytes))) }
}

/// Writes a valid value of type `ty`, even where it gives an error.
///
/// # Safety
/// `start` may be written, for the size of `ty`.
pub(crate) unsafe fn store(ty: &Type, value: &interp::Value, start: *mut u8) -> Result<()> {
    // SAFETY: the caller promises the range, which is initialised before it is borrowed.
    let bytes = unsafe {
        start.write_bytes(0, ty.size());
        std::slice::from_raw_parts_mut(start, ty.size())
    };
    value.with_bytes(ty, |source| bytes.iter_mut().zip(source).for_each(|(byte, source)| *byte = *source));
    mend(ty, bytes)
}

/// # Safety
/// `ty` is [alike](Type::require_alike) to the descriptor of `T`.
pub(crate) unsafe fn from_value<T: Plain>(ty: &Type, value: &interp::Value) -> Result<T> {
    if T::spread().is_some() {
        return filled(1, |bytes| {
            value.write_to(ty, bytes);
            Ok(())
        })
        .map(|one| one[0]);
    }
    let mut plain = std::mem::MaybeUninit::<T>::uninit();
    // SAFETY: `ty` has the layout of `T`, and `Plain` promises that any valid scalars make a `T`.
    unsafe {
        store(ty, value, plain.as_mut_ptr().cast())?;
        Ok(plain.assume_init())
    }
}

/// `count` values, made of the bytes that `write` gives, whatever they are.
pub(crate) fn filled<T: Plain>(count: usize, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Vec<T>> {
    // SAFETY: zero is a value of every scalar. The bytes are all initialised, and are mended before they are used.
    unsafe {
        let (Descriptor(ty), mut elements) = (T::descriptor()?, zeroed::<T>(count)?);
        if let Some(spread) = Spread::of::<T>(&ty) {
            let mut packed = zero_bytes(count * ty.size())?;
            write(&mut packed).and_then(|()| mend(&ty, &mut packed))?;
            spread.unpack(&packed, elements.as_mut_ptr().cast());
            return Ok(elements);
        }
        let bytes = std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(&elements[..]));
        let outcome = write(bytes);
        outcome.and(mend(&ty, bytes)).map(|()| elements)
    }
}

/// Overwrites values of type `ty` with the bytes that `write` gives, whatever they are.
///
/// # Safety
/// `start` points to valid values that fill so many `bytes`, and are borrowed exclusively.
pub(crate) unsafe fn overwrite(
    ty: &Type,
    start: *mut u8,
    bytes: usize,
    write: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<()> {
    if is_raw(ty) {
        // SAFETY: with no padding the bytes are initialised, and with no `bool` or enum any bytes may be written there.
        return write(unsafe { std::slice::from_raw_parts_mut(start, bytes) });
    }
    let mut copy = zero_bytes(bytes)?;
    write(&mut copy)?;
    mend(ty, &mut copy)?;
    // SAFETY: these are valid values, as many as are borrowed.
    unsafe { start.copy_from_nonoverlapping(copy.as_ptr(), bytes) };
    Ok(())
}
