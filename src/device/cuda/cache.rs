//! Compiled GPU code and the choices of tuning, on disk. It is disposable: whatever goes wrong here costs only time.
//!
//! An entry is named by the hash of all that its code depends on. It holds the hash of that name and the code, then the
//! code. Entries appear by renaming, so several processes can share the folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const MAX_BYTES: u64 = 256 << 20;
const EXTENSION: &str = "gkcode";
/// The folder is measured at one write in this many.
const TRIM_EVERY: u8 = 16;
/// A hit on an entry older than this marks it as used.
const STALE: Duration = Duration::from_secs(3600);

pub struct Cache {
    folder: PathBuf,
    max_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name(blake3::Hash);

impl Name {
    pub fn of(key: &[&[u8]]) -> Name {
        let mut hasher = blake3::Hasher::new();
        key.iter().for_each(|part| _ = hasher.update(&part.len().to_le_bytes()).update(part));
        Name(hasher.finalize())
    }

    fn checksum(&self, code: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), code)
    }
}

impl Cache {
    pub fn new(folder: PathBuf) -> Cache {
        Cache { folder, max_bytes: MAX_BYTES }
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.folder.join(format!("{}.{EXTENSION}", name.0))
    }

    pub fn get(&self, name: &Name) -> Option<Vec<u8>> {
        let path = self.path(name);
        let stored = fs::read(&path).ok()?;
        let (_, code) = stored.split_first_chunk().filter(|(found, code)| name.checksum(code) == **found)?;
        let modified = fs::metadata(&path).and_then(|about| about.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE)) {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(code.to_vec())
    }

    pub fn put(&self, name: &Name, code: &[u8]) {
        let write = || -> std::io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.folder)?;
            file.write_all(&[name.checksum(code).as_bytes(), code].concat())?;
            file.persist(self.path(name)).map(drop).map_err(|failure| failure.error)
        };
        if write().is_ok()
            && (name.0.as_bytes()[0].is_multiple_of(TRIM_EVERY) || code.len() as u64 > self.max_bytes / 256)
        {
            self.trim();
        }
    }

    /// Removes the entries that were used longest ago, and with them what killed writers left.
    fn trim(&self) {
        let files = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.path().extension().is_some_and(|extension| extension == EXTENSION));
        let mut entries: Vec<_> = files
            .filter_map(|entry| entry.metadata().ok().map(|about| (about.modified().ok(), about.len(), entry.path())))
            .collect();
        entries.sort();
        let mut kept = 0;
        for (_, bytes, path) in entries.into_iter().rev() {
            kept += bytes;
            if kept > self.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn builds(cache: &Cache, key: &str) -> bool {
        let (name, code) = (Name::of(&[key.as_bytes()]), key.repeat(100).into_bytes());
        let found = cache.get(&name).inspect(|found| assert_eq!(*found, code));
        if found.is_none() {
            cache.put(&name, &code);
        }
        found.is_none()
    }

    #[test]
    fn an_entry_is_built_once_and_again_if_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::new(folder.path().join("new"));
        assert_eq!([builds(&cache, "a"), builds(&cache, "a")], [true, false]);
        let entry = fs::read_dir(&cache.folder).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&entry).unwrap();
        for damaged in [&whole[..whole.len() - 1], &[], &[&whole[..40], b"?", &whole[41..]].concat()] {
            fs::write(&entry, damaged).unwrap();
            assert_eq!([builds(&cache, "a"), builds(&cache, "a")], [true, false]);
        }
        assert!(builds(&cache, "b"));
    }

    #[test]
    fn a_folder_that_cannot_be_written_costs_only_a_compile() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::new(file.path().join("below a file"));
        assert!(builds(&cache, "a") && builds(&cache, "a"));
    }

    #[test]
    fn the_cache_is_bounded_and_leaves_other_files() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes.txt"), [0; 5000]).unwrap();
        let cache = Cache { folder: folder.path().into(), max_bytes: 2000 };
        assert!((0..50).all(|key| builds(&cache, &key.to_string())));
        let total: u64 =
            fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
        assert!((5001..=7000).contains(&total), "{total}");
    }
}
