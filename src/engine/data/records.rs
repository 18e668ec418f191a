//! The macros that make Rust's structs and enums plain, and check their layouts.

use super::plain::Plain;
use super::spread::offsets;
use crate::device::ALLOCATION_ALIGN;
use crate::engine::errors::DescriptorError;
use crate::engine::{Descriptor, Error};
use crate::types::Type;
use std::alloc::Layout;
use std::sync::Arc;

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
/// `align(N)` is allowed. Where that adds padding, gk's type has none, and values are copied to and from it.
#[macro_export]
macro_rules! record {
    ($name:ident { $($field:ident),+ $(,)? }) => {
        const _: () = {
            static KNOWN: ::std::sync::LazyLock<$crate::__private::Described> = ::std::sync::LazyLock::new(|| {
                let _every_field = |whole: &$name| $name { $($field: whole.$field),+ };
                $crate::__private::describe::<$name>(::core::stringify!($name), &[$((
                    ::core::stringify!($field),
                    ::core::mem::offset_of!($name, $field),
                    $crate::__private::field(|whole: &$name| whole.$field),
                )),+])
            });

            // SAFETY: every field is listed and plain, and `describe` refuses any layout but the one that it gives.
            unsafe impl $crate::Plain for $name {
                fn descriptor() -> ::core::result::Result<$crate::Descriptor, $crate::Error> {
                    ::core::clone::Clone::clone(&*KNOWN).map(|(descriptor, _)| descriptor)
                }

                fn spread() -> ::core::option::Option<::std::sync::Arc<[usize]>> {
                    ::core::clone::Clone::clone(&KNOWN.as_ref().ok()?.1)
                }
            }
        };

        $crate::__plain_argument!($name);
    };
}

/// Makes a `#[repr(u8)]` enum with no fields [`Plain`], and an argument. It lists all the variants, in order.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq)]
/// #[repr(u8)]
/// enum Phase { Solid, Liquid }
/// gk::enumeration!(Phase { Solid, Liquid });
///
/// let engine = gk::Engine::new()?;
/// engine.register::<Phase>()?;
/// assert_eq!(engine.eval::<Phase>("Phase::Liquid")?, Phase::Liquid);
/// # Ok::<(), gk::Error>(())
/// ```
///
/// A variant that is left out does not compile. Numbers that do not count from 0 are an error when the type is first used,
/// and so is a tag from gk that is out of range.
#[macro_export]
macro_rules! enumeration {
    ($name:ident { $($variant:ident),+ $(,)? }) => {
        // SAFETY: every variant is listed, and `describe_enum` refuses any layout but one byte that counts from 0.
        unsafe impl $crate::Plain for $name {
            fn descriptor() -> ::core::result::Result<$crate::Descriptor, $crate::Error> {
                static KNOWN: ::std::sync::OnceLock<::core::result::Result<$crate::Descriptor, $crate::Error>> =
                    ::std::sync::OnceLock::new();
                let _every_variant = |one: Self| match one { $(Self::$variant => {})+ };
                ::core::clone::Clone::clone(KNOWN.get_or_init(|| {
                    let variants = [$((::core::stringify!($variant), Self::$variant as i128)),+];
                    $crate::__private::describe_enum::<Self>(::core::stringify!($name), &variants)
                }))
            }
        }

        $crate::__plain_argument!($name);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __plain_argument {
    ($name:ident) => {
        impl<'h> $crate::Arg<'h, '_> for $name {
            fn erase(self) -> ::core::result::Result<$crate::__private::AnyArg<'h>, $crate::Error> {
                $crate::__private::AnyArg::plain(&self)
            }
        }
    };
}

/// The descriptor of `E`, from the name and number of each variant.
pub fn describe_enum<E>(name: &str, variants: &[(&str, i128)]) -> Result<Descriptor, Error> {
    if size_of::<E>() != 1 || !variants.iter().map(|(_, number)| *number).eq(0..variants.len() as i128) {
        return Err(Error::bare(DescriptorError::EnumLayout { name: name.into() }));
    }
    Descriptor::enumeration(
        name.trim_start_matches("r#"),
        variants.iter().map(|(name, _)| name.trim_start_matches("r#")),
    )
}

/// What [`describe`] needs of a field's type.
pub struct FieldType {
    descriptor: Result<Descriptor, Error>,
    layout: Layout,
    /// Gives the offsets of its scalars.
    offsets: fn(&Type) -> Vec<usize>,
    is_spread: bool,
}

/// The type of the field that the closure reads.
pub fn field<S, F: Plain>(_: fn(&S) -> F) -> FieldType {
    let is_spread = F::spread().is_some();
    FieldType { descriptor: F::descriptor(), layout: Layout::new::<F>(), offsets: offsets::<F>, is_spread }
}

/// A struct's descriptor, and what [`Plain::spread`] gives.
pub type Described = Result<(Descriptor, Option<Arc<[usize]>>), Error>;

/// Describes `S`, from the name, offset and type of each field.
pub fn describe<S>(name: &str, fields: &[(&str, usize, FieldType)]) -> Described {
    let listed = fields.iter().map(|(name, _, ty)| Ok((name.trim_start_matches("r#"), ty.descriptor.clone()?)));
    let descriptor = Descriptor::record(name.trim_start_matches("r#"), &listed.collect::<Result<Vec<_>, Error>>()?)?;
    let (size, align, mut end) = (size_of::<S>(), align_of::<S>(), 0usize);
    let mut is_spread = size != descriptor.size();
    for (own, (_, found, ty)) in descriptor.0.fields().iter().zip(fields) {
        let in_c = end.next_multiple_of(ty.layout.align());
        if *found != in_c {
            let (name, field) = (name.into(), own.name.to_string());
            return Err(Error::bare(DescriptorError::Offset { name, field, found: *found, in_c }));
        }
        (end, is_spread) = (in_c + ty.layout.size(), is_spread || ty.is_spread || in_c != own.offset);
    }
    if !(descriptor.align()..=ALLOCATION_ALIGN).contains(&align) {
        return Err(Error::bare(DescriptorError::Size { ty: descriptor.0, size, align }));
    }
    let pairs = descriptor.0.fields().iter().zip(fields);
    let scalars = pairs.flat_map(|(own, (_, start, ty))| (ty.offsets)(&own.ty).into_iter().map(move |it| start + it));
    let spread = is_spread.then(|| scalars.collect());
    Ok((descriptor, spread))
}
