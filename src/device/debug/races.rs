//! The race detector.
//!
//! Each access is stamped with how many block barriers, warp barriers and fences its thread had passed. Barriers order
//! two accesses in one block by their stamps alone. For fence, atomic, fence, each atomic location keeps a log of the
//! fences that came before writes to it; a thread that reads it and then fences knows that log so far, and all that the
//! log's writers knew. The logs are searched only when nothing else orders two accesses.

use crate::diagnostic::Span;
use crate::ir::{MemoryId, WARP};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::rc::Rc;

/// How many unordered accesses of one kind are remembered for a scalar: the first few, and the latest.
const REMEMBERED: usize = 4;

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

/// Some threads, whose accesses with a lower count are ordered before a moment.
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
    pub span: Span,
}

/// How much of each log is known.
type Knowledge = FxHashMap<usize, usize>;

fn learn(knowledge: &mut Knowledge, more: impl IntoIterator<Item = (usize, usize)>) {
    for (log, len) in more {
        let known = knowledge.entry(log).or_default();
        *known = len.max(*known);
    }
}

/// A thread as it was at a fence.
struct Release {
    stamp: Stamp,
    knowledge: Rc<Knowledge>,
}

#[derive(Clone, Default)]
pub struct Clock {
    pub stamp: Stamp,
    knowledge: Rc<Knowledge>,
    /// What its atomic reads have seen, and its next fence will make known.
    seen: Rc<Knowledge>,
    /// Its latest fence.
    own: Option<Rc<Release>>,
    /// The latest fences of the threads that it has met at a barrier.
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
        self.own = Some(Rc::new(Release { stamp: self.stamp, knowledge: self.knowledge.clone() }));
    }

    /// The threads at a barrier pool what they know.
    pub fn meet<'c>(clocks: impl Iterator<Item = &'c mut Clock>) {
        let mut clocks: Vec<&mut Clock> = clocks.collect();
        if clocks.iter().all(|clock| clock.own.is_none() && clock.seen.is_empty() && clock.others.is_empty()) {
            return;
        }
        let (mut knowledge, mut seen, mut latest) =
            (Knowledge::default(), Knowledge::default(), FxHashMap::<u16, Rc<Release>>::default());
        for (at, clock) in clocks.iter().enumerate() {
            let before = at.checked_sub(1).map(|at| &clocks[at]);
            if before.is_none_or(|before| !Rc::ptr_eq(&before.knowledge, &clock.knowledge)) {
                learn(&mut knowledge, clock.knowledge.iter().map(|(log, len)| (*log, *len)));
            }
            if before.is_none_or(|before| !Rc::ptr_eq(&before.seen, &clock.seen)) {
                learn(&mut seen, clock.seen.iter().map(|(log, len)| (*log, *len)));
            }
            let others =
                clock.others.iter().filter(|_| before.is_none_or(|before| !Rc::ptr_eq(&before.others, &clock.others)));
            for release in others.chain(&clock.own) {
                let kept = latest.entry(release.stamp.thread).or_insert_with(|| release.clone());
                if kept.stamp.fences < release.stamp.fences {
                    *kept = release.clone();
                }
            }
        }
        let (knowledge, seen, others) = (Rc::new(knowledge), Rc::new(seen), latest.into_values().collect::<Rc<[_]>>());
        for clock in &mut clocks {
            (clock.knowledge, clock.seen, clock.own, clock.others) =
                (knowledge.clone(), seen.clone(), None, others.clone());
        }
    }
}

#[derive(Default)]
struct Log {
    len: usize,
    /// For each party, its rising counts, each with the length that the log had before it.
    counts: FxHashMap<Party, SmallVec<[(usize, u32); 1]>>,
    /// What the writers knew, in the same way.
    inherited: Vec<(usize, Rc<Knowledge>)>,
}

impl Log {
    fn add(&mut self, release: &Release) {
        let mut is_news = false;
        for (party, count) in release.stamp.counts() {
            let counts = self.counts.entry(party).or_default();
            if counts.last().is_none_or(|(_, last)| *last < count) {
                counts.push((self.len, count));
                is_news = true;
            }
        }
        if is_news {
            self.inherited.extend((!release.knowledge.is_empty()).then(|| (self.len, release.knowledge.clone())));
            self.len += 1;
        }
    }
}

#[derive(Default)]
struct Cell {
    accesses: SmallVec<[Access; 1]>,
    log: Option<usize>,
}

#[derive(Default)]
pub struct Detector {
    /// For each memory, by byte offset.
    cells: FxHashMap<MemoryId, FxHashMap<usize, Cell>>,
    logs: Vec<Log>,
}

/// Whether fences and atomics order an earlier moment before all that a thread with this knowledge does.
fn is_known(logs: &[Log], knowledge: &Knowledge, earlier: &Stamp) -> bool {
    let mut pending: Vec<(usize, usize)> = knowledge.iter().map(|(log, len)| (*log, *len)).collect();
    let (mut searched, mut next) = (Knowledge::default(), 0);
    while let Some(&(number, len)) = pending.get(next) {
        next += 1;
        let (log, from) = (&logs[number], searched.get(&number).copied().unwrap_or(0));
        let covers = |(party, count): (Party, u32)| {
            log.counts.get(&party).is_some_and(|all| all.iter().any(|(at, later)| *at < len && count < *later))
        };
        if from < len && earlier.counts().into_iter().any(covers) {
            return true;
        } else if from < len {
            searched.insert(number, len);
            let inherited = log.inherited.iter().filter(|(at, _)| (from..len).contains(at));
            pending.extend(inherited.flat_map(|(_, knowledge)| knowledge.iter().map(|(log, len)| (*log, *len))));
        }
    }
    false
}

impl Detector {
    /// A block's shared memory starts with no history.
    pub fn forget(&mut self, memory: MemoryId) {
        self.cells.entry(memory).or_default().clear();
    }

    /// Notes an access, and gives an earlier one that it races with.
    pub fn access(&mut self, memory: MemoryId, offset: usize, access: Access, clock: &mut Clock) -> Option<Access> {
        let cell = self.cells.entry(memory).or_default().entry(offset).or_default();
        let conflicts = |other: &&Access| (access.writes || other.writes) && !(access.atomic && other.atomic);
        let is_unordered = |other: &&Access| {
            !other.by.is_locally_before(&access.by) && !is_known(&self.logs, &clock.knowledge, &other.by)
        };
        if let Some(other) = cell.accesses.iter().filter(conflicts).find(is_unordered) {
            return Some(*other);
        }
        // Whatever would race with an access that this one replaces also races with this one.
        let is_alike = |other: &Access| other.writes == access.writes && other.atomic == access.atomic;
        cell.accesses.retain(|other| {
            !(access.writes && !access.atomic || is_alike(other) && other.by.is_locally_before(&access.by))
        });
        match cell.accesses.iter_mut().filter(|other| is_alike(other)).nth(REMEMBERED - 1) {
            Some(latest) => *latest = access,
            None => cell.accesses.push(access),
        }
        if access.atomic {
            if let Some(log) = cell.log {
                learn(Rc::make_mut(&mut clock.seen), [(log, self.logs[log].len)]);
            }
            for release in clock.others.iter().chain(&clock.own).filter(|_| access.writes) {
                let log = *cell.log.get_or_insert_with(|| {
                    self.logs.push(Log::default());
                    self.logs.len() - 1
                });
                self.logs[log].add(release);
            }
        }
        None
    }
}
