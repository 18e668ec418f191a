//! Files of text or bytes, and folders.

use super::{Destination, FileError, Result, disk};
use encoding_rs::{Encoding, UTF_8};
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A read looks for a cancellation after at most this many bytes.
const LONGEST_READ: usize = 16 << 20;

fn reading<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().map_err(|error| error.with(FileError::Reading { path: path.into() }))
}

fn writing(path: &Path, outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| error.with(FileError::Writing { path: path.into() }))
}

/// The text in a file of at most `limit` bytes, which is UTF-8 unless a byte order mark says otherwise.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    reading(path, || {
        let mut bytes = Vec::new();
        if disk::open(path)?.0.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
            return Err(FileError::LongText { limit }.into());
        }
        let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        Ok(text.ok_or(FileError::NotText { encoding: encoding.name() })?.into_owned())
    })
}

pub fn read_bytes(path: &Path, destination: &mut dyn Destination, cancel: &AtomicBool) -> Result<()> {
    reading(path, || {
        let (mut file, len) = disk::open(path)?;
        for chunk in destination.allocate(&[len as usize])?.chunks_mut(LONGEST_READ) {
            if cancel.load(Relaxed) { Err(io::ErrorKind::Other.into()) } else { file.read_exact(chunk) }?;
        }
        Ok(())
    })
}

pub fn write_text(path: &Path, text: &str, cancel: &AtomicBool) -> Result<()> {
    writing(path, disk::replace(path, cancel, |out| Ok(out.write_all(text.as_bytes())?)))
}

pub fn append_text(path: &Path, text: &str, cancel: &AtomicBool) -> Result<()> {
    writing(path, disk::append(path, cancel, |out| Ok(out.write_all(text.as_bytes())?)))
}

pub fn make_folder(path: &Path) -> Result<()> {
    writing(path, std::fs::create_dir_all(path).map_err(Into::into))
}
