//! Data files: `.npy`, `.npz`, `.safetensors`, `.png`, `.csv` and `.tsv`, chosen by extension.
//!
//! A load learns the shape, asks its [`Destination`] for storage once, and streams into it. The modules below word
//! what went wrong; the functions here add the file's name.

/// Returns a [`FormatError`] with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::formats::FormatError(format!($($message)*)))
    };
}

mod binary;
mod disk;
mod image;
mod names;
mod npy;
mod npz;
mod suggest;
mod table;
mod target;
mod tensors;
#[cfg(test)]
mod tests;

pub use npy::{numpy_dtype, type_from_numpy_dtype};

use crate::types::Type;
use std::path::Path;
use std::{fmt, io};
use target::Target;

/// The whole message, which names the file.
#[derive(Debug)]
pub struct FormatError(pub String);

type Result<T, E = FormatError> = std::result::Result<T, E>;

impl FormatError {
    fn within(self, place: impl fmt::Display) -> FormatError {
        FormatError(format!("{place}: {self}"))
    }
}

impl fmt::Display for FormatError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for FormatError {}

impl From<io::Error> for FormatError {
    fn from(error: io::Error) -> FormatError {
        FormatError(match error.kind() {
            io::ErrorKind::UnexpectedEof => "the file is cut short".into(),
            _ => error.to_string(),
        })
    }
}

/// What `load::<element, rank>(path, name)` asks for.
pub struct Request<'a> {
    pub path: &'a Path,
    pub name: Option<&'a str>,
    pub element: &'a Type,
    pub rank: usize,
}

pub trait Destination {
    /// Called once, when the shape is known (`shape.len() == rank`). Returns zeroed row-major storage of exactly
    /// `product(shape) * element.size()` bytes, or the message to fail with.
    fn allocate(&mut self, shape: &[usize]) -> Result<&mut [u8], String>;
}

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Png,
    /// Saved with this separator. A load finds out which one the file uses.
    Table(u8),
}

impl Format {
    fn of(path: &Path) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Ok(match &extension[..] {
            "npy" => Format::Npy,
            "npz" => Format::Npz,
            "safetensors" => Format::Safetensors,
            "png" => Format::Png,
            "csv" => Format::Table(b','),
            "tsv" => Format::Table(b'\t'),
            "xlsx" | "xls" | "ods" => fail!("gk does not read or write workbooks; use a .csv file"),
            _ => fail!("the name must end in .npy, .npz, .safetensors, .png, .csv or .tsv, which tells the format"),
        })
    }
}

/// Fills `into` from a file. `progress(done, total)` is called every few megabytes; when it returns false the load
/// stops with an error.
pub fn load(request: &Request, into: &mut dyn Destination, progress: &mut dyn FnMut(u64, u64) -> bool) -> Result<()> {
    let mut attempt = || {
        require_plain(request.element)?;
        let format = Format::of(request.path)?;
        let (mut file, len) = disk::open(request.path)?;
        let target = Target::new(request, into, progress);
        match (format, request.name) {
            (Format::Npz, name) => npz::load(file, len, name, target),
            (Format::Safetensors, name) => tensors::load(file, len, name, target),
            (_, Some(name)) => fail!("only .npz and .safetensors files hold arrays by name; leave out {name:?}"),
            (Format::Npy, None) => npy::load(&mut file, len, target),
            (Format::Png, None) => image::load(file, len, target),
            (Format::Table(usual), None) => table::load(&table::Source::new(file, len, usual)?, target),
        }
    };
    attempt().map_err(|error| error.within(format_args!("cannot load {}", request.path.display())))
}

/// Replaces the file at `path`, atomically. `data` is row-major, little-endian, in the C layout of `element`; its
/// padding bytes are arbitrary, and a `bool` is any non-zero byte.
pub fn save(path: &Path, element: &Type, shape: &[usize], data: &[u8]) -> Result<()> {
    let attempt = || {
        require_plain(element)?;
        if target::byte_count(shape, element.size())? != data.len() {
            fail!("{} bytes are not an array of {element} with shape {shape:?}", data.len());
        }
        match Format::of(path)? {
            Format::Npy => disk::replace(path, |out| npy::save(out, element, shape, data)),
            Format::Png => disk::replace(path, |out| image::save(out, element, shape, data)),
            Format::Table(separator) => disk::replace(path, |out| table::save(out, separator, element, shape, data)),
            Format::Npz | Format::Safetensors => fail!("gk only loads this format; save to a .npy file"),
        }
    };
    attempt().map_err(|error| error.within(format_args!("cannot save {}", path.display())))
}

/// The shapes in a file, with a `struct` and a `load` call that would load it: a gk script, ending in a newline.
pub fn describe(path: &Path) -> Result<String> {
    let attempt = || {
        let format = Format::of(path)?;
        let (mut file, len) = disk::open(path)?;
        let mut script = suggest::Script::new(path);
        match format {
            Format::Npy => script.add(None, &npy::read_header(&mut file, len)?),
            Format::Npz => npz::describe(file, len, &mut script)?,
            Format::Safetensors => tensors::describe(file, len, &mut script)?,
            Format::Png => image::describe(file, len, &mut script)?,
            Format::Table(usual) => table::describe(&table::Source::new(file, len, usual)?, &mut script)?,
        }
        Ok(script.finish())
    };
    attempt().map_err(|error: FormatError| error.within(format_args!("cannot describe {}", path.display())))
}

fn require_plain(element: &Type) -> Result<()> {
    if !element.is_plain() {
        fail!("a file holds only plain values, and {element} is not plain");
    }
    Ok(())
}
