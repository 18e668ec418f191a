//! Data files: `.npy`, `.npz`, `.safetensors`, `.png`, `.csv`, `.tsv` and `.txt`, chosen by extension.
//!
//! A load learns the shape, asks its [`Destination`] for storage once, and streams into it.

mod binary;
mod disk;
mod errors;
mod image;
mod names;
mod npy;
mod npz;
pub mod plain;
#[cfg(feature = "plots")]
mod plot;
mod suggest;
mod table;
mod target;
mod tensors;
#[cfg(test)]
mod tests;

pub use errors::FileError;
pub use npy::{dtype_of, type_of_dtype};
pub use target::{Destination, Progress, Target};

use crate::diagnostic::{Diagnostic, Result};
use crate::types::Type;
use errors::TableWarning;
use std::path::Path;
use std::sync::atomic::AtomicBool;

#[derive(Clone, Copy)]
enum Format {
    Npy,
    Npz,
    Safetensors,
    Png,
    /// Saved with this separator. A load finds out which one the file uses.
    Table(u8),
    /// A table with spaces between its cells.
    Spaced,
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
            "txt" => Format::Spaced,
            "xlsx" | "xls" | "ods" => return Err(FileError::Workbook.into()),
            _ if path.is_dir() => return Err(FileError::NotAFile { is_folder: true }.into()),
            _ => return Err(FileError::UnknownExtension.into()),
        })
    }
}

fn spaced(file: std::fs::File, len: u64) -> Result<table::Source> {
    let mut source = table::Source::new(file, len, b',')?;
    source.try_spaces().map(|_| source)
}

/// Fills `target` from a file, or from the array of that `name` in it, and returns the warnings.
pub fn load(path: &Path, name: Option<&str>, target: Target) -> Result<Vec<Diagnostic>> {
    let mut warnings = Vec::new();
    let outcome = Format::of(path).and_then(|format| {
        let (mut file, len) = disk::open(path)?;
        match (format, name) {
            (Format::Npz, name) => npz::load(file, len, name, target),
            (Format::Safetensors, name) => tensors::load(file, len, name, target),
            (_, Some(name)) => Err(FileError::NeedlessName { name: name.into() }.into()),
            (Format::Npy, None) => npy::read_header(&mut file, len)?.load(&mut file, target),
            (Format::Png, None) => image::load(file, len, target),
            (Format::Table(usual), None) => {
                table::load_any(table::Source::new(file, len, usual)?, target, &mut warnings)
            }
            (Format::Spaced, None) => table::load(&spaced(file, len)?, target, &mut warnings),
        }
    });
    outcome.map_err(|error| error.with(FileError::Loading { path: path.into() }))?;
    Ok(warnings.into_iter().map(|warning| warning.with(TableWarning::InFile { path: path.into() })).collect())
}

/// Replaces the file at `path`, atomically. `data` is row-major, little-endian, in the C layout of `element`; its
/// padding bytes are arbitrary, and a `bool` is any non-zero byte.
pub fn save(path: &Path, element: &Type, shape: &[usize], data: &[u8], cancel: &AtomicBool) -> Result<()> {
    let outcome = Format::of(path).and_then(|format| match format {
        Format::Npy => disk::replace(path, cancel, |out| npy::save(out, element, shape, data)),
        Format::Png => disk::replace(path, cancel, |out| image::save(out, element, shape, data)),
        Format::Table(separator) => {
            disk::replace(path, cancel, |out| table::save(out, separator, element, shape, data))
        }
        Format::Npz | Format::Safetensors => Err(FileError::HoldsSeveral.into()),
        Format::Spaced => Err(FileError::LoadOnly.into()),
    });
    outcome.map_err(|error| error.with(FileError::Saving { path: path.into() }))
}

/// One of the arrays of a file that holds several.
pub struct Entry {
    pub name: String,
    pub element: Type,
    pub shape: Vec<usize>,
}

/// Lends the elements of the entry of this number, as [`save`] takes them.
type Contents<'a> = &'a mut dyn FnMut(usize, &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

/// Like [`save`], for several arrays. Only one of them has to be in the host's memory at a time.
pub fn save_all(path: &Path, entries: &[Entry], cancel: &AtomicBool, contents: Contents) -> Result<()> {
    let outcome = Format::of(path).and_then(|format| match format {
        Format::Npz => disk::replace(path, cancel, |out| npz::save(out, entries, contents)),
        Format::Safetensors => disk::replace(path, cancel, |out| tensors::save(out, entries, contents)),
        Format::Npy | Format::Png | Format::Table(_) | Format::Spaced => Err(FileError::HoldsOne.into()),
    });
    outcome.map_err(|error| error.with(FileError::Saving { path: path.into() }))
}

#[cfg_attr(not(feature = "plots"), allow(dead_code))]
pub struct Chart<'a> {
    pub data: ChartData,
    pub title: &'a str,
    /// Those of the horizontal axis and of the vertical one.
    pub labels: [&'a str; 2],
}

#[cfg_attr(not(feature = "plots"), allow(dead_code))]
pub enum ChartData {
    Points { x: Vec<f64>, y: Vec<f64>, are_joined: bool },
    Grid { values: Vec<f64>, shape: [usize; 2] },
}

#[cfg_attr(not(feature = "plots"), expect(unused_variables))]
pub fn save_chart(path: &Path, chart: &Chart, cancel: &AtomicBool) -> Result<()> {
    #[cfg(feature = "plots")]
    let outcome = plot::save(path, chart, cancel);
    #[cfg(not(feature = "plots"))]
    let outcome: Result<()> = Err(FileError::NoPlots.into());
    outcome.map_err(|error| error.with(FileError::Saving { path: path.into() }))
}

pub fn array_names(path: &Path) -> Result<Vec<String>> {
    let outcome = Format::of(path).and_then(|format| match (format, disk::open(path)?) {
        (Format::Npz, (file, len)) => npz::names(file, len),
        (Format::Safetensors, (file, len)) => tensors::names(file, len),
        _ => Err(FileError::HoldsOne.into()),
    });
    outcome.map_err(|error| error.with(FileError::Loading { path: path.into() }))
}

/// The shapes in a file, with a `struct` and a `load` call that would load it: a gk script, ending in a newline.
pub fn describe(path: &Path) -> Result<String> {
    let outcome = Format::of(path).and_then(|format| {
        let (mut file, len) = disk::open(path)?;
        let mut script = suggest::Script::new(path);
        match format {
            Format::Npy => script.add(None, &npy::read_header(&mut file, len)?),
            Format::Npz => npz::describe(file, len, &mut script)?,
            Format::Safetensors => tensors::describe(file, len, &mut script)?,
            Format::Png => script.add(None, &image::read_header(file, len)?),
            Format::Table(usual) => table::describe(&mut table::Source::new(file, len, usual)?, &mut script)?,
            Format::Spaced => table::describe(&mut spaced(file, len)?, &mut script)?,
        }
        Ok(script.finish())
    });
    outcome.map_err(|error| error.with(FileError::Describing { path: path.into() }))
}
