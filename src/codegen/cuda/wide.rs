//! Finds the loads, and the stores, in one list that can be a single aligned access of 4, 8 or 16 bytes.
//!
//! ```text
//! v1 = load m0[4 * i]; v2 = load m0[4 * i + 1]    →    const uint2 w0 = *(const uint2*)(m0 + …);
//! ```
//!
//! A thread that stores most of a longer *run* hands it to its warp, whose stores then cover whole cache lines.
//!
//! A wide load is made at the first of its loads, and a wide store at the last of its stores. A wide load of global
//! memory may read bytes that the kernel does not use: they lie in the same aligned 16 bytes, and so in the same allocation.

use crate::diagnostic::OrBug;
use crate::ir::{Address, Kernel, LONGEST_RUN, MemoryKind, Stmt, Value, WIDEST};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The most groups that are open at once, and the most accesses that one tracks. This keeps the search linear.
const MAX_TRACKED: usize = 256;

#[derive(Clone)]
struct Member {
    /// Its place in the list.
    position: usize,
    value: Value,
    bytes: Range<i64>,
}

/// Accesses at known distances from each other, which may be moved together.
struct Group {
    base: Address,
    is_store: bool,
    members: Vec<Member>,
    /// What has been stored since the group's first load, or was then waiting for a wide store.
    changed: Vec<Range<i64>>,
}

pub struct WideAccess {
    pub address: Address,
    /// Over [`WIDEST`] for a run.
    pub size: usize,
    /// What the address is known to be a multiple of.
    pub align: usize,
    /// Each value, and its byte in the access.
    pub parts: Vec<(Value, usize)>,
    /// The place in the list where the access is made.
    pub made_at: usize,
}

#[derive(Default)]
pub struct WideAccesses {
    pub all: Vec<WideAccess>,
    /// For a place in the list, the access that it takes part in.
    pub of: FxHashMap<usize, usize>,
    allows_runs: bool,
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The bytes from one thread's stores to the next thread's, if they are whole words that cover most of that.
fn run_length(kernel: &Kernel, group: &Group) -> Option<usize> {
    let (Group { base, members, .. }, x) = (group, kernel.space.axes.last()?.index);
    let length = kernel.graph.affine(base.index).factor(x).checked_mul(base.scale)?;
    let covered: i64 = members.iter().map(|member| member.bytes.end - member.bytes.start).sum();
    let span = members.last()?.bytes.end - members.first()?.bytes.start;
    let is_words = |piece: &[Member]| piece[0].bytes.start % 4 == 0 && piece[piece.len() - 1].bytes.end % 4 == 0;
    let is_run = group.is_store
        && kernel.space.threads.is_none()
        && kernel.memory(base.memory).is_global()
        && (span..=LONGEST_RUN).contains(&length)
        && covered > (length / 2).max(WIDEST as i64)
        && members.chunk_by(|a, b| a.bytes.end == b.bytes.start).all(is_words);
    is_run.then_some(length as usize)
}

impl WideAccesses {
    pub fn find(kernel: &Kernel, list: &[Stmt], allows_runs: bool) -> WideAccesses {
        let (mut found, mut open) = (WideAccesses { allows_runs, ..WideAccesses::default() }, Vec::<Group>::new());
        for (position, statement) in list.iter().enumerate() {
            let (Stmt::Load(value, address) | Stmt::Store(address, value)) = statement else {
                let is_harmless =
                    matches!(statement, Stmt::Let(_) | Stmt::Get(..) | Stmt::Set(..)) || statement.is_guard();
                let ended = open.extract_if(.., |group| !is_harmless && kernel.memory(group.base.memory).writable);
                ended.for_each(|group| found.add(kernel, group));
                continue;
            };
            if !matches!(kernel.memory(address.memory).kind, MemoryKind::Global { .. } | MemoryKind::Shared(_)) {
                continue;
            }
            let is_store = matches!(statement, Stmt::Store(..));
            let bytes = address.offset..address.offset + kernel.graph.ty(*value).size() as i64;
            let must_end = |group: &mut Group| match group.base.distance(address) {
                _ if group.members.len() + group.changed.len() >= MAX_TRACKED => true,
                _ if group.base.memory != address.memory || !is_store && !group.is_store => false,
                Some(_) => group.is_store && group.members.iter().any(|member| overlap(&member.bytes, &bytes)),
                None => true,
            };
            open.extract_if(.., must_end).for_each(|group| found.add(kernel, group));
            open.drain(..open.len().saturating_sub(MAX_TRACKED)).for_each(|group| found.add(kernel, group));
            let (mut joined, mut changed) = (None, Vec::new());
            for group in open.iter_mut().filter(|group| group.base.distance(address).is_some()) {
                if group.is_store == is_store {
                    joined = Some(group);
                } else if is_store {
                    group.changed.push(bytes.clone());
                } else {
                    changed.extend(group.members.iter().map(|member| member.bytes.clone()));
                }
            }
            let member = Member { position, value: *value, bytes };
            match joined {
                Some(group) if group.changed.iter().any(|changed| overlap(changed, &member.bytes)) => {}
                Some(group) => group.members.push(member),
                None => open.push(Group { base: *address, is_store, members: vec![member], changed }),
            }
        }
        open.into_iter().for_each(|group| found.add(kernel, group));
        found
    }

    fn add(&mut self, kernel: &Kernel, mut group: Group) {
        let memory = kernel.memory(group.base.memory);
        let step = if kernel.graph.constant(group.base.index) == Some(0) {
            WIDEST
        } else {
            1 << group.base.scale.trailing_zeros().min(8)
        };
        let may_take_more = !group.is_store && memory.is_global();
        group.members.sort_by_key(|member| member.bytes.start);
        let align = step.min(memory.align).min(WIDEST);
        if let Some(size) = run_length(kernel, &group).filter(|_| self.allows_runs && align >= 4) {
            let start = group.members[0].bytes.start;
            let align = 1 << (align | size | start as usize).trailing_zeros();
            return self.push(&group, &group.members, start, [size, align]);
        }
        let mut left = std::mem::take(&mut group.members);
        for size in [WIDEST, 8, 4].into_iter().filter(|size| *size <= align) {
            let start_of = |member: &Member| member.bytes.start.div_euclid(size as i64) * size as i64;
            for members in std::mem::take(&mut left).chunk_by(|a, b| start_of(a) == start_of(b)) {
                let covered: usize =
                    members.iter().map(|member| (member.bytes.end - member.bytes.start) as usize).sum();
                let are_apart = members.windows(2).all(|pair| pair[0].bytes.end <= pair[1].bytes.start);
                if members.len() < 2 || !are_apart || covered < size && !(may_take_more && 2 * covered > size) {
                    left.extend_from_slice(members);
                    continue;
                }
                self.push(&group, members, start_of(&members[0]), [size, size]);
            }
        }
    }

    fn push(&mut self, group: &Group, members: &[Member], start: i64, [size, align]: [usize; 2]) {
        let places = members.iter().map(|member| member.position);
        self.of.extend(places.clone().map(|position| (position, self.all.len())));
        self.all.push(WideAccess {
            address: Address { offset: start, ..group.base },
            size,
            align,
            parts: members.iter().map(|member| (member.value, (member.bytes.start - start) as usize)).collect(),
            made_at: if group.is_store { places.max() } else { places.min() }.or_bug("a wide access is empty"),
        });
    }
}
