//! The race detector.
//!
//! Each access is stamped with how many block barriers, warp barriers and fences its thread had passed. Barriers order
//! two accesses in one block by their stamps alone. For fence, atomic, fence, each atomic location keeps a log of the
//! fences that came before writes to it; a thread that reads it and then fences knows that log so far, and all that the
//! log's writers knew. The logs are searched only when nothing else orders two accesses.

use crate::device::Reservation;
use crate::diagnostic::Result;
use crate::ir::{MemoryId, WARP};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;

/// How many unordered accesses of one kind are remembered for a scalar: the first few, and the latest.
const REMEMBERED: usize = 4;
/// How many consecutive scalars have their shadow allocated together.
const PAGE: usize = 32;
/// About how many bytes an entry of a hash table or of a log takes, with its share of the spare capacity.
const ENTRY_BYTES: usize = 128;

/// A thread at one moment.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    /// The number of its block, or of its point in a flat kernel.
    pub group: u64,
    pub thread: u16,
    pub block_barriers: u32,
    pub warp_barriers: u32,
    fences: u32,
}

/// A set of threads that share a counter: of block barriers, of warp barriers, or of one thread's fences.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Party {
    Block(u64),
    Warp(u64, usize),
    Thread(u64, u16),
}

impl Stamp {
    fn counts(&self) -> [(Party, u32); 3] {
        let warp = Party::Warp(self.group, usize::from(self.thread) / WARP);
        [
            (Party::Block(self.group), self.block_barriers),
            (warp, self.warp_barriers),
            (Party::Thread(self.group, self.thread), self.fences),
        ]
    }

    fn is_locally_before(&self, later: &Stamp) -> bool {
        let same_warp = usize::from(self.thread) / WARP == usize::from(later.thread) / WARP;
        self.group == later.group
            && (self.thread == later.thread
                || self.block_barriers < later.block_barriers
                || same_warp && self.warp_barriers < later.warp_barriers)
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    pub by: Stamp,
    pub writes: bool,
    pub atomic: bool,
    /// Its place in the bytecode.
    pub step: u32,
}

/// A vector clock: for each log, how many of its entries happen before a moment.
type VectorClock = FxHashMap<usize, usize>;

fn learn(knowledge: &mut VectorClock, more: impl IntoIterator<Item = (usize, usize)>) {
    for (log, len) in more {
        let known = knowledge.entry(log).or_default();
        *known = len.max(*known);
    }
}

/// A thread as it was at a fence.
struct Release {
    stamp: Stamp,
    knowledge: Rc<VectorClock>,
}

#[derive(Clone, Default)]
pub struct Clock {
    pub stamp: Stamp,
    knowledge: Rc<VectorClock>,
    /// What its atomic reads have seen, and its next fence will make known.
    seen: Rc<VectorClock>,
    /// Its latest fence.
    last_fence: Option<Rc<Release>>,
    /// The latest fences of the threads that it has shared a barrier with.
    others: Rc<[Rc<Release>]>,
}

impl Clock {
    pub fn new(group: u64, thread: u16, fresh: &Clock) -> Clock {
        Clock { stamp: Stamp { group, thread, ..Stamp::default() }, ..fresh.clone() }
    }

    pub fn fence(&mut self) {
        if !self.seen.is_empty() {
            learn(Rc::make_mut(&mut self.knowledge), Rc::make_mut(&mut self.seen).drain());
        }
        self.stamp.fences = self.stamp.fences.saturating_add(1);
        self.last_fence = Some(Rc::new(Release { stamp: self.stamp, knowledge: self.knowledge.clone() }));
    }

    /// The threads at a barrier pool what they know.
    pub fn join<'c>(clocks: impl Iterator<Item = &'c mut Clock>) {
        let mut clocks: Vec<&mut Clock> = clocks.collect();
        if clocks.iter().all(|clock| clock.last_fence.is_none() && clock.seen.is_empty() && clock.others.is_empty()) {
            return;
        }
        let (mut knowledge, mut seen, mut latest) =
            (VectorClock::default(), VectorClock::default(), FxHashMap::<u16, Rc<Release>>::default());
        for (position, clock) in clocks.iter().enumerate() {
            let before = clocks[..position].last();
            if before.is_none_or(|before| !Rc::ptr_eq(&before.knowledge, &clock.knowledge)) {
                learn(&mut knowledge, clock.knowledge.iter().map(|(log, len)| (*log, *len)));
            }
            if before.is_none_or(|before| !Rc::ptr_eq(&before.seen, &clock.seen)) {
                learn(&mut seen, clock.seen.iter().map(|(log, len)| (*log, *len)));
            }
            let others =
                clock.others.iter().filter(|_| before.is_none_or(|before| !Rc::ptr_eq(&before.others, &clock.others)));
            for release in others.chain(&clock.last_fence) {
                let kept = latest.entry(release.stamp.thread).or_insert_with(|| release.clone());
                if kept.stamp.fences < release.stamp.fences {
                    *kept = release.clone();
                }
            }
        }
        let (knowledge, seen, others) = (Rc::new(knowledge), Rc::new(seen), latest.into_values().collect::<Rc<[_]>>());
        for clock in &mut clocks {
            (clock.knowledge, clock.seen, clock.last_fence, clock.others) =
                (knowledge.clone(), seen.clone(), None, others.clone());
        }
    }
}

#[derive(Default)]
struct Log {
    len: usize,
    /// For each party, the counts that it has released, each with its position in the log.
    counts: FxHashMap<Party, SmallVec<[(usize, u32); 1]>>,
    /// The vector clock of the writer at each position.
    inherited: Vec<(usize, Rc<VectorClock>)>,
}

impl Log {
    /// Returns how many entries it has added.
    fn add(&mut self, release: &Release) -> usize {
        let mut added = 0;
        for (party, count) in release.stamp.counts() {
            let counts = self.counts.entry(party).or_default();
            if counts.last().is_none_or(|(_, last)| *last < count) {
                counts.push((self.len, count));
                added += 1;
            }
        }
        if added > 0 {
            self.inherited.extend((!release.knowledge.is_empty()).then(|| (self.len, release.knowledge.clone())));
            self.len += 1;
            added += release.knowledge.len().div_ceil(4);
        }
        added
    }
}

/// The nth access that is remembered for each scalar of a page. Most pages need only the first layer.
type Layer = Box<[Option<Access>; PAGE]>;

/// The shadow of one memory.
#[derive(Clone, Default)]
struct Shadow {
    /// By the size of the scalars, and the number of the page.
    pages: FxHashMap<(usize, usize), SmallVec<[Layer; 2]>>,
    /// The number of each atomic location's log, by its byte offset.
    logs: FxHashMap<usize, usize>,
    bytes: usize,
}

pub struct Detector {
    shadows: Vec<Shadow>,
    logs: Vec<Log>,
    memory: Reservation,
    /// How much of `memory` is in use.
    bytes: usize,
}

/// Whether fences and atomics order an earlier moment before all that a thread with this knowledge does.
fn is_known(logs: &[Log], knowledge: &VectorClock, earlier: &Stamp) -> bool {
    let mut pending: Vec<(usize, usize)> = knowledge.iter().map(|(log, len)| (*log, *len)).collect();
    let (mut searched, mut next) = (VectorClock::default(), 0);
    while let Some(&(number, len)) = pending.get(next) {
        next += 1;
        let (log, from) = (&logs[number], searched.get(&number).copied().unwrap_or(0));
        let covers = |(party, count): (Party, u32)| {
            log.counts
                .get(&party)
                .is_some_and(|all| all.iter().any(|(position, later)| *position < len && count < *later))
        };
        if from < len && earlier.counts().into_iter().any(covers) {
            return true;
        } else if from < len {
            searched.insert(number, len);
            let inherited = log.inherited.iter().filter(|(position, _)| (from..len).contains(position));
            pending.extend(inherited.flat_map(|(_, knowledge)| knowledge.iter().map(|(log, len)| (*log, *len))));
        }
    }
    false
}

impl Detector {
    pub fn new(memories: usize, memory: Reservation) -> Detector {
        Detector { shadows: vec![Shadow::default(); memories], logs: vec![], memory, bytes: 0 }
    }

    /// A block's shared memory starts with no history.
    pub fn forget(&mut self, memory: MemoryId) {
        self.bytes -= std::mem::take(&mut self.shadows[memory.index()]).bytes;
    }

    /// Notes an access to a scalar of `size` bytes, and gives an earlier one that it races with.
    pub fn access(
        &mut self,
        memory: MemoryId,
        offset: usize,
        size: usize,
        access: Access,
        clock: &mut Clock,
    ) -> Result<Option<Access>> {
        let (shadow, slot) = (&mut self.shadows[memory.index()], offset / size % PAGE);
        let layers = shadow.pages.entry((size, offset / size / PAGE)).or_default();
        let mut accesses: SmallVec<[Access; 4]> = layers.iter().map_while(|layer| layer[slot]).collect();
        let conflicts = |other: &&Access| (access.writes || other.writes) && !(access.atomic && other.atomic);
        let is_unordered = |other: &&Access| {
            !other.by.is_locally_before(&access.by) && !is_known(&self.logs, &clock.knowledge, &other.by)
        };
        if let Some(other) = accesses.iter().filter(conflicts).find(is_unordered) {
            return Ok(Some(*other));
        }
        // Whatever would race with an access that this one replaces also races with this one.
        let is_alike = |other: &Access| other.writes == access.writes && other.atomic == access.atomic;
        accesses.retain(|other| {
            !(access.writes && !access.atomic || is_alike(other) && other.by.is_locally_before(&access.by))
        });
        match accesses.iter_mut().filter(|other| is_alike(other)).nth(REMEMBERED - 1) {
            Some(latest) => *latest = access,
            None => accesses.push(access),
        }
        if accesses.len() > layers.len() {
            layers.push(Box::new([None; PAGE]));
            shadow.bytes += size_of::<[Access; PAGE]>() + ENTRY_BYTES;
            self.bytes += size_of::<[Access; PAGE]>() + ENTRY_BYTES;
        }
        layers.iter_mut().enumerate().for_each(|(number, layer)| layer[slot] = accesses.get(number).copied());
        if access.atomic {
            if let Some(&log) = shadow.logs.get(&offset) {
                learn(Rc::make_mut(&mut clock.seen), [(log, self.logs[log].len)]);
            }
            for release in clock.others.iter().chain(&clock.last_fence).filter(|_| access.writes) {
                let log = *shadow.logs.entry(offset).or_insert_with(|| {
                    self.logs.push(Log::default());
                    self.logs.len() - 1
                });
                self.bytes += ENTRY_BYTES * self.logs[log].add(release);
            }
        }
        if self.bytes > self.memory.bytes() {
            self.memory.resize(self.bytes)?;
        }
        Ok(None)
    }
}
