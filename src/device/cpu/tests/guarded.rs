//! Runs kernels on views that border on pages which cannot be touched, as lent memory may.

use super::{Call, Data, RUNNING, devices};
use crate::device::Observer;
use std::ptr::null_mut;

/// No less than any page.
const PAGE: usize = 64 << 10;

/// A page between two that are closed.
struct Island(*mut u8);

impl Island {
    fn new() -> Island {
        // SAFETY: the mapping is new, and the opened page lies within it.
        unsafe {
            let all = libc::mmap(null_mut(), 3 * PAGE, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
            assert_ne!(all, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(all.add(PAGE), PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
            Island(all.add(PAGE).cast())
        }
    }

    /// The first or the last so many bytes.
    fn shore(&mut self, bytes: usize, at_end: bool) -> &mut [u8] {
        // SAFETY: the page is open, and only this borrow reaches it.
        let page = unsafe { std::slice::from_raw_parts_mut(self.0, PAGE) };
        if at_end { &mut page[PAGE - bytes..] } else { &mut page[..bytes] }
    }
}

impl Drop for Island {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it is left.
        unsafe { libc::munmap(self.0.sub(PAGE).cast(), 3 * PAGE) };
    }
}

fn bytes_of(view: &Data) -> Vec<u8> {
    view.words.iter().flat_map(|word| word.to_le_bytes()).take(view.len * view.size).collect()
}

/// Each body is of a kernel over `i in 0..n`, where `x` and `y` have `n` elements.
fn compare(bodies: &[&str]) {
    for (ty, size, body) in
        [("u8", 1), ("i16", 2), ("u32", 4)].iter().flat_map(|(ty, size)| bodies.iter().map(move |it| (ty, *size, it)))
    {
        let source = format!("kernel k(x: &[{ty}; n], y: &mut [{ty}; n]) for i in 0..n {{ {body} }}");
        for len in [48, 61] {
            let views = vec![Data::new(size, (1..=len).map(|it| it * 37 % 101)), Data::zeros(size, len as usize)];
            let call = Call::new(&source, views, &[len]);
            let wanted = bytes_of(&call.on_debug().unwrap()[1]);
            for code in devices().iter().map(|device| call.compile(device)) {
                for at_end in [false, true] {
                    let mut islands = [Island::new(), Island::new()];
                    let [x, y] = islands.each_mut().map(|island| island.shore(wanted.len(), at_end));
                    x.copy_from_slice(&bytes_of(&call.views[0]));
                    let observer = Observer { print: &|_| Ok(()), cancel: &RUNNING };
                    // SAFETY: each buffer is as long as its view.
                    unsafe { call.launch(&*code, &[x.as_ptr() as u64, y.as_mut_ptr() as u64], observer) }.unwrap();
                    assert_eq!(y, wanted, "{source}");
                }
            }
        }
    }
}

#[test]
fn idle_lanes_touch_no_closed_page() {
    compare(&[
        "if i >= 5 { y[i] = x[i - 5]; }",
        "if i + 7 < n { y[i + 7] = x[i + 7] + x[i]; }",
        "if 2 * i + 1 < n && x[i] > 20 { y[i] = x[2 * i + 1]; }",
        "if i >= 3 && x[i] > 20 { y[i - 3] = x[n + 2 - i]; }",
    ]);
}

#[test]
fn neighbours_and_shuffles_touch_no_closed_page() {
    compare(&[
        "y[i] = x[max(i - 2, 0)] + x[min(i + 2, n - 1)];",
        "y[i] = x[(i + 1) % n] + x[(i + n - 1) % n];",
        "if 3 * i + 2 < n { y[i] = x[3 * i] + x[3 * i + 2]; }",
        "if 3 * i + 2 < n { y[3 * i] = x[i]; y[3 * i + 1] = 1; y[3 * i + 2] = x[3 * i + 2]; }",
    ]);
}
