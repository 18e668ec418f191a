//! Opening files, and replacing them atomically.

use super::Result;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

/// A file and its length, against which its header's claims are checked.
pub fn open(path: &Path) -> Result<(File, u64)> {
    // Ask before opening, which would wait for ever on a pipe with no writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        fail!("it is {}, not a file", if metadata.is_dir() { "a folder" } else { "a pipe or a device" });
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// Makes what `write` writes the contents of `path`. After any failure the earlier file is intact.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let earlier = match fs::metadata(path) {
        Ok(metadata) => Some(metadata),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    if let Some(earlier) = &earlier {
        // A rename would not notice that the file is read-only, and would destroy a pipe or a device.
        let file = OpenOptions::new().write(true).open(path)?;
        if !earlier.is_file() {
            return write_buffered(&file, write);
        }
    }
    let path = follow_links(path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        fail!("there is no folder {}", folder.display());
    }
    // Created like any new file, so that the umask decides its permissions.
    let temporary = tempfile::Builder::new().prefix(".gk-").make_in(folder, |name| File::create_new(name))?;
    if let Some(earlier) = earlier {
        temporary.as_file().set_permissions(earlier.permissions())?;
    }
    write_buffered(temporary.as_file(), write)?;
    // Some file systems report a full disk only now.
    temporary.as_file().sync_all()?;
    temporary.persist(&path).map_err(|failure| failure.error)?;
    Ok(())
}

fn write_buffered(file: &File, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    Ok(out.flush()?)
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    fail!("it is behind too many symbolic links")
}
