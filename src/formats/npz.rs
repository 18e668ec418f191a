//! NumPy's `.npz` files: zip archives with a `NAME.npy` for each array.

use super::binary::{MAX_DEFLATE_RATIO, StoredArray};
use super::names::{choose_array, quoted};
use super::suggest::Script;
use super::target::Target;
use super::{FormatError, Result, npy};
use std::fs::File;
use std::io::{self, BufReader, Read};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

struct Archive {
    zip: ZipArchive<BufReader<File>>,
    len: u64,
    names: Vec<String>,
}

fn unreadable(error: ZipError) -> FormatError {
    FormatError(format!("it is damaged, cut short or not a .npz file ({error})"))
}

impl Archive {
    fn open(file: File, len: u64) -> Result<Archive> {
        let zip = ZipArchive::new(BufReader::with_capacity(1 << 16, file)).map_err(unreadable)?;
        let names = zip.file_names().map(|name| name.map(|name| name.strip_suffix(".npy").unwrap_or(&name).to_owned()));
        let names = names.collect::<Result<_, _>>().map_err(unreadable)?;
        Ok(Archive { zip, len, names })
    }

    /// The header of an array, and a reader of its elements.
    fn array(&mut self, at: usize) -> Result<(StoredArray, impl Read)> {
        let mut entry = self.zip.by_index(at).map_err(unreadable)?;
        // The entry's sizes are claims too.
        let ratio = if entry.compression() == CompressionMethod::Stored { 1 } else { MAX_DEFLATE_RATIO };
        let len = entry.size().min(entry.compressed_size().min(self.len).saturating_mul(ratio));
        Ok((npy::read_header(&mut entry, len)?, entry))
    }
}

pub fn load(file: File, len: u64, name: Option<&str>, target: Target) -> Result<()> {
    let mut archive = Archive::open(file, len)?;
    let at = choose_array(&archive.names, name)?;
    let place = format!("array {}", quoted(&archive.names[at]));
    let attempt = archive.array(at).and_then(|(array, mut elements)| {
        array.load(&mut elements, target)?;
        // The checksum is compared only by a read that finds the end.
        io::copy(&mut elements, &mut io::sink())?;
        Ok(())
    });
    attempt.map_err(|error| error.within(place))
}

pub fn describe(file: File, len: u64, script: &mut Script) -> Result<()> {
    let mut archive = Archive::open(file, len)?;
    for (at, name) in archive.names.clone().iter().enumerate() {
        match archive.array(at) {
            Ok((array, _)) => script.add(Some(name), &array),
            Err(error) => script.note(&format!("{} cannot be loaded: {error}", quoted(name))),
        }
    }
    Ok(())
}
