//! `glam`'s vectors, quaternions and matrices, as fixed arrays. A matrix is an array of its columns.

use crate::engine::calls::erased::AnyArg;
use crate::{Descriptor, Error, Plain};
use std::sync::Arc;

macro_rules! fixed_arrays {
    ($($name:ident: $array:ty),* $(,)?) => {$(
        // SAFETY: glam lays each out as that array, which `Vec3A` follows with padding.
        unsafe impl Plain for glam::$name {
            fn descriptor() -> Result<Descriptor, Error> {
                <$array>::descriptor()
            }

            fn spread() -> Option<Arc<[usize]>> {
                (size_of::<Self>() != size_of::<$array>()).then(|| [0, 4, 8].into())
            }
        }

        arguments!([] glam::$name => |value| AnyArg::plain(&value););
    )*};
}

fixed_arrays! {
    Vec2: [f32; 2], Vec3: [f32; 3], Vec3A: [f32; 3], Vec4: [f32; 4], Quat: [f32; 4],
    DVec2: [f64; 2], DVec3: [f64; 3], DVec4: [f64; 4], DQuat: [f64; 4],
    IVec2: [i32; 2], IVec3: [i32; 3], IVec4: [i32; 4], UVec2: [u32; 2], UVec3: [u32; 3], UVec4: [u32; 4],
    Mat2: [[f32; 2]; 2], Mat3: [[f32; 3]; 3], Mat4: [[f32; 4]; 4],
    DMat2: [[f64; 2]; 2], DMat3: [[f64; 3]; 3], DMat4: [[f64; 4]; 4],
}
