//! Between paths and URIs, and the library's embedded files as files that an editor can open.

use crate::unstable::{Origin, library_hash};
use etcetera::BaseStrategy;
use lsp_types::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// A document that is no file yet counts as one in the current folder.
pub fn path_of(uri: &Uri) -> PathBuf {
    let Some(rest) = uri.as_str().strip_prefix("file://") else { return uri.as_str().replace(['/', '\\'], "_").into() };
    let path = percent_decode_str(&rest[rest.find('/').unwrap_or(0)..]).decode_utf8_lossy();
    // On Windows it is `/c:/folder`.
    path.strip_prefix('/').filter(|_| cfg!(windows)).unwrap_or(&path).into()
}

fn uri_of(path: &Path) -> Option<Uri> {
    let path = path.to_string_lossy();
    let path =
        if cfg!(windows) { format!("/{}", path.trim_start_matches(r"\\?\").replace('\\', "/")) } else { path.into() };
    format!("file://{}", percent_encode(path.as_bytes(), ESCAPED)).parse().ok()
}

/// Writes a read-only copy of a file of the library, unless that is there already.
fn copy_to(path: &Path, text: &str) -> io::Result<()> {
    if std::fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    std::fs::create_dir_all(folder)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder)?;
    copy.write_all(text.as_bytes())?;
    let mut permissions = copy.as_file().metadata()?.permissions();
    permissions.set_readonly(true);
    copy.as_file().set_permissions(permissions)?;
    Ok(copy.persist(path).map(drop)?)
}

#[derive(Default)]
pub struct Uris {
    /// It stands in for a cache folder that cannot be written, and goes with the server.
    spare: Option<tempfile::TempDir>,
}

impl Uris {
    pub fn of(&mut self, origin: &Origin) -> Option<Uri> {
        let (name, text) = match origin {
            Origin::File(path) => return uri_of(path),
            Origin::Library(name, text) => (name, text),
        };
        // Each version of the library has its own folder, so that servers of two versions leave each other's alone.
        let cache = etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("gk-library"));
        let cached =
            cache.map(|cache| cache.join(library_hash()).join(name)).filter(|path| copy_to(path, text).is_ok());
        if cached.is_none() && self.spare.is_none() {
            self.spare = tempfile::tempdir().ok();
        }
        let spare = || Some(self.spare.as_ref()?.path().join(name)).filter(|path| copy_to(path, text).is_ok());
        uri_of(&cached.or_else(spare)?)
    }
}
