//! Orders the uses of memory across a device's streams.
//!
//! Each stream numbers its work, and each buffer remembers which numbers used which of its bytes. An event is
//! recorded only when one stream turns out to need another, so work on a single stream pays for none.

use super::Device;
use super::pool::Buffer;
use crate::device::StreamId;
use crate::diagnostic::Result;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Beyond this many, a buffer keeps one use for each stream, which covers all of that stream's.
const MAX_USES: usize = 64;

struct Use {
    stream: StreamId,
    number: u64,
    range: Range<usize>,
    writes: bool,
}

#[derive(Default)]
pub struct Uses(Vec<Use>);

#[derive(Default)]
pub struct Streams {
    /// The streams that scripts have dropped, for reuse.
    pub idle: Vec<StreamId>,
    /// The number of the latest work, on any stream.
    latest: u64,
    /// For a pair of streams, the number of the latest work that the first has waited for on the second.
    waited: FxHashMap<(StreamId, StreamId), u64>,
}

impl Uses {
    fn add(&mut self, new: Use) {
        let is_covered = |old: &Use| {
            old.stream == new.stream
                && old.writes <= new.writes
                && new.range.start <= old.range.start
                && old.range.end <= new.range.end
        };
        self.0.retain(|old| !is_covered(old));
        self.0.push(new);
        if self.0.len() > MAX_USES {
            self.0.sort_unstable_by_key(|old| old.stream.0);
            self.0.dedup_by(|next, kept| {
                if next.stream == kept.stream {
                    kept.number = kept.number.max(next.number);
                    kept.range = kept.range.start.min(next.range.start)..kept.range.end.max(next.range.end);
                    kept.writes |= next.writes;
                }
                next.stream == kept.stream
            });
        }
    }
}

impl Device {
    /// A stream that waits for all work on the default stream so far, since uses are not tracked while there is only one.
    pub(super) fn open_stream(&self) -> Result<StreamId> {
        let mut streams = self.streams.lock();
        let id = streams.idle.pop().map_or_else(|| self.backend.new_stream(), Ok)?;
        if id != StreamId::default() {
            self.has_streams.store(true, Relaxed);
            self.follow(&mut streams, id, StreamId::default())?;
        }
        Ok(id)
    }

    fn follow(&self, streams: &mut Streams, follower: StreamId, leader: StreamId) -> Result<()> {
        if let Some(event) = self.backend.record(leader)? {
            event.delay(follower)?;
        }
        streams.waited.insert((follower, leader), streams.latest);
        Ok(())
    }

    /// Makes `stream` wait for whatever conflicts with one piece of work, which the caller gives it next.
    /// Each access is a buffer, a range of it, and whether that is written.
    #[inline]
    pub(super) fn order<'a>(
        &self,
        stream: StreamId,
        accesses: impl Iterator<Item = (&'a Buffer, Range<usize>, bool)>,
    ) -> Result<()> {
        if !self.has_streams.load(Relaxed) {
            return Ok(());
        }
        let mut streams = self.streams.lock();
        streams.latest += 1;
        for (buffer, range, writes) in accesses {
            let mut uses = buffer.uses.lock();
            for old in uses.0.iter().filter(|old| old.stream != stream && (old.writes || writes)) {
                let overlaps = old.range.start < range.end && range.start < old.range.end;
                if overlaps && streams.waited.get(&(stream, old.stream)).is_none_or(|waited| *waited < old.number) {
                    self.follow(&mut streams, stream, old.stream)?;
                }
            }
            uses.add(Use { stream, number: streams.latest, range, writes });
        }
        Ok(())
    }
}
