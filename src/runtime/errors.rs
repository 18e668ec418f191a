//! What can go wrong with arrays and launches, whatever the device.

use crate::diagnostic::errors;

/// A way to view the same bytes in another shape.
#[derive(Debug)]
pub enum Recast {
    Reshape,
    Reinterpret,
}

errors! {
    pub enum RuntimeError: Fault {
        UnknownDevice { name: String } => ("there is no device `{name}`")
            .help("the devices are `auto`, `cuda`, `cuda:N`, `cpu` and `debug`");
        ForbiddenDevice { name: String } => ("the device `{name}` is not allowed here");
        Captured => ("a call that is captured in a CUDA graph cannot wait for the GPU, or copy to or from the host")
            .help("have it give arrays, and take scalars by value");
        WrongDevice { array: String, launch: String } => ("an array is on {array}, and this launch is on {launch}")
            .help("move it with `to(a, device())`, or launch inside `on`");
        ArrayTooLarge { shape: Vec<usize>, bytes: u128 } =>
            ("out of memory: an array of shape {shape:?} takes {bytes} bytes");
        ReadOnly => ("this writes to a broadcast, or to an array that is lent for reading")
            .help("write to a `copy` of it; Rust lends for writing with `&mut`");
        ArrayInUse => ("this array is in use, and a host function may not wait");
        Strided { recast: Recast, from: Vec<usize>, to: Vec<usize> } => ("cannot {} a strided array of shape {from:?} to {to:?}",
            match recast { Recast::Reshape => "reshape", Recast::Reinterpret => "reinterpret" })
            .help("`copy` it first");
        ReshapeCount { from: Vec<usize>, to: Vec<usize> } =>
            ("cannot reshape {from:?}, which has {} elements, to {to:?}", from.iter().product::<usize>());
        ReinterpretSize { row_bytes: usize, size: usize } =>
            ("cannot reinterpret {row_bytes} bytes as elements of {size} bytes");
        ReinterpretAlignment { offset: usize, align: usize } =>
            ("cannot reinterpret an array that starts at byte {offset}: it must be aligned to {align}");
        CannotDump { path: std::path::PathBuf, cause: std::io::Error } => ("cannot write {}: {cause}", path.display())
            .help("set GK_DUMP_CUDA to a folder that can be written, or unset it");
    }
}

errors! {
    pub enum RuntimeWarning: Warning {
        ManyVariants { kernel: String, param: String, count: usize } =>
            ("the kernel `{kernel}` has been compiled for {count} values of `const {param}`; \
              without `const`, one variant would serve them all");
    }
}
