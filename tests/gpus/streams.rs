//! Which stream waits for which. The default stream is number 0.

use crate::{gk, succeeds};

/// What the stand-in and a script print, once the streams `one` and `two` have followed the default one.
fn waits(source: &str) -> Vec<String> {
    let prelude = "
        kernel write(a: &mut [u8; n]) for i in 0..n { a[i] = 1; }
        kernel read(a: &[u8; n]) for i in 0..n { assert(a[i] < 2); }
        let mut a = empty::<u8>(1000);
        let (one, two) = (stream(), stream());";
    let printed = succeeds(&mut gk("waits=1"), &format!("{prelude}\n{source}"));
    let mut lines: Vec<String> = printed.lines().map(String::from).collect();
    assert_eq!(lines.drain(..2).as_slice(), ["1 waits for 0", "2 waits for 0"]);
    lines
}

pub fn a_stream_waits_only_for_uses_that_conflict() {
    let mut source = String::new();
    for (what, work, expected) in [
        ("the halves are apart", "on one { write(&mut a[..50]); } on two { write(&mut a[50..]); }", &[][..]),
        ("a read follows a write, once", "on two { read(a[..50]); read(a[..50]); }", &["2 waits for 1"]),
        ("reads overlap", "on one { read(a[..50]); }", &["2 waits for 1"]),
        ("a write follows a read", "on one { write(&mut a[..1]); }", &["2 waits for 1", "1 waits for 2"]),
    ] {
        source += work;
        assert_eq!(waits(&source), expected, "{what}");
    }
}

pub fn many_small_uses_are_all_remembered() {
    let source = "on one { for i in 0..1000 { write(&mut a[i..i + 1]); } } on two { read(a[3..4]); }";
    assert_eq!(waits(source), ["2 waits for 1"]);
}

pub fn reused_memory_waits_for_its_last_owner() {
    let source = "
        on one {
            { let mut first = empty::<u8>(100); on two { write(&mut first); } }
            zeros::<u8>(90);
        }";
    assert_eq!(waits(source), ["1 waits for 2"]);
}
