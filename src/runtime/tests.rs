//! Streams and the pool, on a device that only notes what it is asked to do.

use super::pool::Budget;
use super::{Array, Device, DeviceName, Layout, Runtime, Session, Settings, Stream};
use crate::device::{self, Code, DeviceKind, Event, StreamId};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::Kernel;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Each is a stream, and the one that it waited for.
type Waits = Arc<Mutex<Vec<(usize, usize)>>>;

#[derive(Default)]
struct Noting {
    streams: AtomicUsize,
    waits: Waits,
}

struct Mark(StreamId, Waits);

impl Event for Mark {
    fn delay(&self, stream: StreamId) -> Result<()> {
        self.1.lock().push((stream.0, self.0.0));
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn is_reached(&self) -> bool {
        true
    }
}

impl device::Device for Noting {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cuda
    }

    fn name(&self) -> &str {
        "noting"
    }

    fn compile(&self, _: &Kernel) -> Result<Arc<dyn Code>> {
        Err(Diagnostic::fault("this device runs nothing"))
    }

    fn new_stream(&self) -> Result<StreamId> {
        Ok(StreamId(self.streams.fetch_add(1, Relaxed) + 1))
    }

    fn record(&self, stream: StreamId) -> Result<Option<Box<dyn Event>>> {
        Ok(Some(Box::new(Mark(stream, self.waits.clone()))))
    }
}

fn runtime() -> Runtime {
    Runtime::new(Settings {
        device: DeviceName::Debug,
        gpu_turn: 0,
        print: Box::new(|_| Ok(())),
        warn: Box::new(|_| {}),
        cancel: Arc::default(),
        seed: 0,
        memory_limit: usize::MAX,
        files: false,
        unchecked: false,
        code_cache: None,
        cuda_stream: None,
    })
}

type Taken = Vec<(usize, usize)>;

/// A device with the streams 1 and 2, and a way to take the waits since the last time.
fn two_streams() -> (Arc<Device>, [Arc<Stream>; 2], impl Fn() -> Taken) {
    let noting = Noting::default();
    let waits = noting.waits.clone();
    let device = Device::new(Box::new(noting), Arc::new(Budget::new(usize::MAX)));
    let streams = [(); 2].map(|()| Stream::new(&device).unwrap());
    let take = move || std::mem::take(&mut *waits.lock());
    assert_eq!(take(), [(1, 0), (2, 0)], "a new stream follows the default one");
    (device, streams, take)
}

fn bytes(count: usize) -> Layout {
    Layout::contiguous(&[count], 1).unwrap()
}

fn access(array: &Array, stream: &Stream, range: std::ops::Range<usize>, writes: bool) {
    array.device().order(stream.id, [(&*array.buffer, range, writes)].into_iter()).unwrap();
}

#[test]
fn a_stream_waits_only_for_uses_that_conflict() {
    let (runtime, (device, [one, two], waits)) = (runtime(), two_streams());
    let array = Session::new(&runtime).allocate(&device, bytes(100), false).unwrap();
    access(&array, &one, 0..50, true);
    access(&array, &two, 50..100, true);
    assert_eq!(waits(), [], "the halves are apart");
    access(&array, &two, 0..50, false);
    access(&array, &two, 0..50, false);
    assert_eq!(waits(), [(2, 1)], "a read follows a write, once");
    access(&array, &one, 0..50, false);
    assert_eq!(waits(), [], "reads overlap");
    access(&array, &one, 0..1, true);
    assert_eq!(waits(), [(1, 2)], "a write follows a read");
}

#[test]
fn many_small_uses_are_all_remembered() {
    let (runtime, (device, [one, two], waits)) = (runtime(), two_streams());
    let array = Session::new(&runtime).allocate(&device, bytes(1000), false).unwrap();
    (0..1000).for_each(|at| access(&array, &one, at..at + 1, true));
    access(&array, &two, 3..4, false);
    assert_eq!(waits(), [(2, 1)]);
}

#[test]
fn reused_memory_waits_for_its_last_owner() {
    let (runtime, (device, [one, two], waits)) = (runtime(), two_streams());
    let mut session = Session::new(&runtime);
    session.stream = Some(one);
    let first = session.allocate(&device, bytes(100), false).unwrap();
    let address = first.address();
    access(&first, &two, 0..100, true);
    drop(first);
    assert_eq!(session.allocate(&device, bytes(90), true).unwrap().address(), address);
    assert_eq!(waits(), [(1, 2)]);
}

#[test]
fn the_cache_stays_near_the_most_that_was_live() {
    let runtime = runtime();
    let mut session = Session::new(&runtime);
    let device = session.device().unwrap().clone();
    for step in 0..50 {
        session.allocate(&device, bytes((100 + 4 * step) << 20), false).unwrap();
    }
    let [.., live, cached] = runtime.stats();
    assert_eq!(live, 0);
    assert!((296 << 20..=(296 + 512) << 20).contains(&cached), "{cached}");
}
