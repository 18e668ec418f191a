//! NumPy's `.npz` files: zip archives with a `NAME.npy` for each array.

use super::binary::{MAX_DEFLATE_RATIO, StoredArray};
use super::errors::quoted;
use super::names::choose_array;
use super::suggest::Script;
use super::target::Target;
use super::{Contents, Entry, FileError, Result, npy};
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

struct Archive {
    zip: ZipArchive<BufReader<File>>,
    len: u64,
    names: Vec<String>,
}

fn unreadable(error: ZipError) -> FileError {
    FileError::Damaged { extension: ".npz", cause: Some(error.to_string()) }
}

impl Archive {
    fn open(file: File, len: u64) -> Result<Archive> {
        let zip = ZipArchive::new(BufReader::with_capacity(1 << 16, file)).map_err(unreadable)?;
        let names = zip.file_names().map(|name| name.map(|name| name.strip_suffix(".npy").unwrap_or(&name).to_owned()));
        let names = names.collect::<Result<_, _>>().map_err(unreadable)?;
        Ok(Archive { zip, len, names })
    }

    /// The header of an array, and a reader of its elements.
    fn array(&mut self, index: usize) -> Result<(StoredArray, impl Read)> {
        let mut entry = self.zip.by_index(index).map_err(unreadable)?;
        // The entry's sizes are claims too.
        let ratio = if entry.compression() == CompressionMethod::Stored { 1 } else { MAX_DEFLATE_RATIO };
        let len = entry.size().min(entry.compressed_size().min(self.len).saturating_mul(ratio));
        Ok((npy::read_header(&mut entry, len)?, entry))
    }
}

pub fn load(file: File, len: u64, name: Option<&str>, target: Target) -> Result<()> {
    let mut archive = Archive::open(file, len)?;
    let index = choose_array(&archive.names, name)?;
    let attempt = archive.array(index).and_then(|(array, mut elements)| {
        array.load(&mut elements, target)?;
        // The checksum is compared only by a read that finds the end.
        Ok(io::copy(&mut elements, &mut io::sink()).map(drop)?)
    });
    attempt.map_err(|error| error.with(FileError::InArray { name: archive.names[index].clone() }))
}

pub fn names(file: File, len: u64) -> Result<Vec<String>> {
    Ok(Archive::open(file, len)?.names)
}

pub fn save(out: &mut dyn Write, entries: &[Entry], contents: Contents) -> Result<()> {
    let mut zip = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for (number, Entry { name, element, shape }) in entries.iter().enumerate() {
        zip.start_file(format!("{name}.npy"), options).map_err(io::Error::from)?;
        contents(number, &mut |data| npy::save(&mut zip, element, shape, data))?;
    }
    Ok(zip.finish().map(drop).map_err(io::Error::from)?)
}

pub fn describe(file: File, len: u64, script: &mut Script) -> Result<()> {
    let mut archive = Archive::open(file, len)?;
    for (index, name) in archive.names.clone().iter().enumerate() {
        match archive.array(index) {
            Ok((array, _)) => script.add(Some(name), &array),
            Err(error) => script.note(&format!("{} cannot be loaded: {error}", quoted(name))),
        }
    }
    Ok(())
}
