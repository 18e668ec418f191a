use super::*;
use crate::diagnostic::{Cancellation, ErrorKind};
use crate::formats::save;
use std::fs;

#[cfg(unix)]
#[test]
fn saving_follows_links_and_keeps_permissions() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    let file = TestFile::new("a.csv", "earlier");
    fs::set_permissions(&file.path, fs::Permissions::from_mode(0o640)).unwrap();
    // This succeeds only for a privileged user.
    _ = std::os::unix::fs::chown(&file.path, Some(1234), None);
    let owner = fs::metadata(&file.path).unwrap().uid();
    for (link, target) in [("link.csv", "a.csv"), ("dangling.csv", "new.csv")] {
        let link = file.folder.path().join(link);
        symlink(target, &link).unwrap();
        save(&link, &U8, &[1], &[7], &false.into()).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(file.folder.path().join(target)).unwrap(), b"7\n");
    }
    assert_eq!(fs::metadata(&file.path).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::metadata(&file.path).unwrap().uid(), owner);
}

#[test]
fn a_load_stops_when_progress_says_so() {
    let data = vec![0; 5 << 20];
    for file in [TestFile::saved("a.npy", &U8, &[data.len()], &data), TestFile::new("a.csv", "1\n".repeat(3 << 20))] {
        let mut loaded = Loaded { element: U8, shape: Vec::new(), bytes: Vec::new() };
        let mut stop = |_, _| Err(Cancellation::Interrupted.into());
        let target = Target { element: &U8, rank: 1, progress: Progress::new(&mut stop), destination: &mut loaded };
        assert_eq!(crate::formats::load(&file.path, None, target).unwrap_err().kind, ErrorKind::Cancelled);
    }
}
