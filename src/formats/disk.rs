//! Opening files, and replacing them atomically.

use super::{FileError, Result};
use crate::diagnostic::OrBug;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::iter::successors;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Linux's own limit.
const MAX_LINKS: usize = 40;
/// A save looks for a cancellation after at most this many bytes.
const LONGEST_WRITE: usize = 16 << 20;

/// A file and its length, against which its header's claims are checked.
pub fn open(path: &Path) -> Result<(File, u64)> {
    // Ask before opening, which would wait for ever on a pipe with no writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(FileError::NotAFile { is_folder: metadata.is_dir() }.into());
    }
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// Makes what `write` writes the contents of `path`. After any failure the earlier file is intact.
pub fn replace(path: &Path, cancel: &AtomicBool, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let earlier = match fs::metadata(path) {
        Ok(metadata) => Some(metadata),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    if let Some(earlier) = &earlier {
        // A rename would not notice that the file is read-only, and would destroy a pipe or a device.
        let file = OpenOptions::new().write(true).open(path)?;
        if !earlier.is_file() {
            return Output { file: &file, bytes_left: u64::MAX, cancel }.fill(write);
        }
    }
    // Unlike `canonicalize`, this follows a link to a file that does not exist yet.
    let links = successors(Some(path.to_owned()), |link| Some(link.parent()?.join(fs::read_link(link).ok()?)));
    let path = links.take(MAX_LINKS + 1).last().or_bug("a chain of links has no start");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(FileError::NoFolder { folder: folder.into() }.into());
    }
    let fill = |file: &File| -> Result<()> {
        // Only a privileged user may give a file away. Any other becomes its owner, as with an editor.
        #[cfg(unix)]
        if let Some(earlier) = &earlier {
            use std::os::unix::fs::{MetadataExt, fchown};
            _ = fchown(file, Some(earlier.uid()), Some(earlier.gid()));
        }
        // A new file keeps the permissions that the umask gave it.
        earlier.map_or(Ok(()), |earlier| file.set_permissions(earlier.permissions()))?;
        Output { file, bytes_left: file_size_limit(), cancel }.fill(write)?;
        // Some file systems report a full disk only now.
        Ok(file.sync_all()?)
    };
    let mut names = tempfile::Builder::new();
    // Where a process that is killed can leave such a file behind, its owner should see it.
    let names = names.prefix("gk-unfinished-");
    #[cfg(target_os = "linux")]
    if let Some(file) = unnamed::create(folder) {
        fill(&file)?;
        // A link cannot replace a file, so the new one then has a temporary name until the rename that follows.
        if unnamed::link(&file, &path).is_err() {
            names.make_in(folder, |name| unnamed::link(&file, name))?.persist(&path).map_err(io::Error::from)?;
        }
        return Ok(());
    }
    let temporary = names.make_in(folder, |name| File::create_new(name))?;
    fill(temporary.as_file())?;
    Ok(temporary.persist(&path).map(drop).map_err(io::Error::from)?)
}

/// Adds what `write` writes to the end of `path`, which is made if it does not exist.
pub fn append(path: &Path, cancel: &AtomicBool, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let file = OpenOptions::new().append(true).create(true).open(path)?;
    Output { file: &file, bytes_left: file_size_limit().saturating_sub(file.metadata()?.len()), cancel }.fill(write)
}

/// A file whose writes fail once the save is cancelled, and at the size limit, where a signal would end the process.
struct Output<'a> {
    file: &'a File,
    bytes_left: u64,
    cancel: &'a AtomicBool,
}

impl Output<'_> {
    fn fill(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, self);
        write(&mut out)?;
        Ok(out.flush()?)
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.cancel.load(Relaxed) {
            return Err(io::ErrorKind::Other.into());
        }
        self.bytes_left.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.file.write(&bytes[..bytes.len().min(LONGEST_WRITE)]).inspect(|len| self.bytes_left -= *len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn file_size_limit() -> u64 {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it only writes to `limit`.
        if unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0 {
            return limit.rlim_cur;
        }
    }
    u64::MAX
}

/// Files that have no name until they are complete, and so vanish however the process ends.
#[cfg(target_os = "linux")]
mod unnamed {
    use super::*;
    use libc::{AT_FDCWD, AT_SYMLINK_FOLLOW, O_TMPFILE};
    use std::ffi::CString;
    use std::os::unix::prelude::{AsRawFd, OpenOptionsExt, OsStrExt};

    /// `None` if the file system has no such files, as NFS has not, or there is no /proc to link one from.
    pub fn create(folder: &Path) -> Option<File> {
        let file = OpenOptions::new().write(true).custom_flags(O_TMPFILE).open(folder).ok();
        file.filter(|_| Path::new("/proc/self/fd").is_dir())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let to = CString::new(name.as_os_str().as_bytes())?;
        // SAFETY: both paths end in a zero byte.
        let status = unsafe { libc::linkat(AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), AT_SYMLINK_FOLLOW) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
