use super::*;
use crate::formats::{disk, save};
use std::{fs, io};

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let file = TestFile::new("a.npy", "earlier");
    let outcome = disk::replace(&file.path, |out| {
        out.write_all(&[0; 1 << 17])?;
        Err(io::Error::from(io::ErrorKind::StorageFull).into())
    });
    assert!(outcome.is_err());
    assert_eq!(file.contents(), b"earlier");
    assert_eq!(fs::read_dir(file.folder.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn saving_follows_links_and_keeps_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let file = TestFile::new("a.csv", "earlier");
    fs::set_permissions(&file.path, fs::Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("link.csv", "a.csv"), ("dangling.csv", "new.csv")] {
        let link = file.folder.path().join(link);
        symlink(target, &link).unwrap();
        save(&link, &U8, &[1], &[7]).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(file.folder.path().join(target)).unwrap(), b"7\n");
    }
    assert_eq!(fs::metadata(&file.path).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_load_stops_when_progress_says_so() {
    let data = vec![0; 5 << 20];
    for file in [TestFile::saved("a.npy", &U8, &[data.len()], &data), TestFile::new("a.csv", "1\n".repeat(3 << 20))] {
        let mut loaded = Loaded { element: U8, shape: Vec::new(), bytes: Vec::new() };
        let request = Request { path: &file.path, name: None, element: &U8, rank: 1 };
        let outcome = crate::formats::load(&request, &mut loaded, &mut |done, total| done == total);
        assert!(outcome.unwrap_err().0.ends_with("interrupted"));
    }
}

#[test]
fn a_wrong_path_is_named() {
    let file = TestFile::new("a.txt", "1");
    file.assert_refused(&U8, 1, "must end in .npy");
    assert!(load(&file.folder.path().join("absent.npy"), None, &U8, 1).unwrap_err().contains("absent.npy"));
    assert!(save(&file.folder.path().join("absent/a.npy"), &U8, &[0], &[]).unwrap_err().0.contains("no folder"));
}
