//! Replays batches of commands that repeat as CUDA graphs, which cost the driver far less than their launches do.
//!
//! A batch has two keys. The *exact* one covers all its arguments. The *loose* one covers only its kernels and its place
//! since the last wait, and its graph is updated where the arguments differ. A graph holds addresses and owns no memory:
//! it runs only in place of commands that have the same addresses.

use super::bindings::*;
use super::commands::Command;
use super::context::{Binding, Owned};
use super::driver::DRIVER;
use super::function::Function;
use crate::diagnostic::{Result, bug};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A graph costs a few times its launches to make, so a key gets one when it has been seen this often.
const HOT: u32 = 4;
const MAX_GRAPHS: usize = 128;
const MAX_SIGHTINGS: usize = 4096;
/// A graph makes way for another only after so many batches have not used it, so that a long loop cannot churn them.
const STALE: u64 = 4096;
/// The host waits at one graph in so many, for the one at which it last did. A GPU's queue counts graphs, not launches,
/// so the host would otherwise get far enough ahead to delay a fault or Ctrl-C.
const MARK_EVERY: u64 = 8;

/// The hashes of a batch so far.
#[derive(Default)]
pub struct Fingerprint {
    exact: FxHasher,
    loose: FxHasher,
    pub len: usize,
}

impl Fingerprint {
    #[inline]
    pub fn add(&mut self, command: &Command) {
        command.shape().hash(&mut self.loose);
        match command {
            Command::Launch(launch) => launch.words.iter().for_each(|word| self.exact.write_u64(*word)),
            Command::Zero { address, .. } | Command::Write { address, .. } => self.exact.write_u64(*address),
        }
        self.len += 1;
    }

    fn keys(mut self, stream: Handle, place: usize) -> [u64; 2] {
        self.loose.write_usize(stream);
        self.exact.write_u64(self.loose.finish());
        self.loose.write_usize(place);
        [self.exact.finish(), self.loose.finish()]
    }
}

/// A chain of nodes, each with the command that it now stands for.
struct Graph {
    executable: Owned<Handle>,
    /// An update names a node of the graph that the executable was made from.
    _template: Owned<Handle>,
    nodes: Vec<(Handle, Command)>,
}

fn memset_node(address: u64, bytes: usize) -> MemsetNode {
    let size = if (address | bytes as u64).is_multiple_of(4) { 4 } else { 1 };
    MemsetNode { address, pitch: bytes, value: 0, element_size: size as u32, width: bytes / size, height: 1 }
}

impl Graph {
    fn new<'c>(binding: &Binding, commands: impl Iterator<Item = &'c Command>) -> Result<Graph, Failure> {
        // SAFETY: the queue drops its graphs before the context, and the driver frees a running one once it has ended.
        // Each node follows at most one other, and the driver copies its parameters.
        unsafe {
            let template = binding.adopt(DRIVER.cuGraphCreate(0)?, Driver::cuGraphDestroy);
            let mut nodes: Vec<(Handle, Command)> = Vec::new();
            for command in commands {
                let overlaps = |(_, before): &&(Handle, Command)| {
                    before.function().is_some() && command.function().is_some_and(|function| function.starts_early())
                };
                let overlapped = nodes.last().filter(overlaps).map(|(node, _)| *node);
                let awaited = nodes.last().filter(|_| overlapped.is_none());
                let (after, count) = awaited.map_or((std::ptr::null(), 0), |(node, _)| (std::ptr::from_ref(node), 1));
                let node = match command {
                    Command::Launch(launch) => {
                        launch.with_node(|node| DRIVER.cuGraphAddKernelNode_v2(*template, after, count, node))
                    }
                    Command::Zero { address, bytes } => {
                        let node = memset_node(*address, *bytes);
                        DRIVER.cuGraphAddMemsetNode(*template, after, count, &node, binding.context_handle)
                    }
                    Command::Write { .. } => bug!("a batch holds a copy from the host"),
                }?;
                if let Some(before) = overlapped {
                    DRIVER.cuGraphAddDependencies_v2(*template, &before, &node, &PROGRAMMATIC_EDGE, 1)?;
                }
                nodes.push((node, command.clone()));
            }
            let executable =
                binding.adopt(DRIVER.cuGraphInstantiateWithFlags(*template, 0)?, Driver::cuGraphExecDestroy);
            Ok(Graph { executable, _template: template, nodes })
        }
    }

    /// Makes it stand for these commands. `None` if it cannot. Launches that have been made are not affected.
    fn updated<'c>(mut self, binding: &Binding, commands: impl ExactSizeIterator<Item = &'c Command>) -> Option<Graph> {
        (commands.len() == self.nodes.len()).then_some(())?;
        for ((handle, old), new) in self.nodes.iter_mut().zip(commands).filter(|((_, old), new)| old != *new) {
            // SAFETY: the node is of this graph and of this kind, and the driver copies its parameters.
            let outcome = unsafe {
                match new {
                    _ if new.shape() != old.shape() => return None,
                    Command::Launch(launch) => launch
                        .with_node(|node| DRIVER.cuGraphExecKernelNodeSetParams_v2(*self.executable, *handle, node)),
                    Command::Zero { address, bytes } => {
                        let node = memset_node(*address, *bytes);
                        DRIVER.cuGraphExecMemsetNodeSetParams(*self.executable, *handle, &node, binding.context_handle)
                    }
                    Command::Write { .. } => bug!("a graph holds a copy from the host"),
                }
            };
            outcome.ok()?;
            *old = new.clone();
        }
        Some(self)
    }
}

struct Entry {
    /// `None` if the driver has refused it. The commands then run one by one, and any real failure is theirs.
    graph: Option<Graph>,
    last_used: u64,
}

#[derive(Default)]
pub struct Graphs {
    entries: FxHashMap<u64, Entry>,
    sightings: FxHashMap<u64, u32>,
    batches: u64,
    replays: u64,
    mark: Option<Owned<Handle>>,
}

impl Graphs {
    /// Counts a batch, and gives the key of the graph that it deserves, if any.
    pub fn hot_key(&mut self, batch: Fingerprint, stream: Handle, place: usize) -> Option<u64> {
        self.batches += 1;
        if self.sightings.len() >= MAX_SIGHTINGS {
            self.sightings.clear();
        }
        if self.batches.is_multiple_of(STALE) && self.entries.len() >= MAX_GRAPHS {
            self.entries.retain(|_, entry| entry.last_used + STALE > self.batches);
        }
        batch.keys(stream, place).into_iter().find(|key| match self.entries.get(key) {
            Some(entry) => entry.graph.is_some(),
            None => {
                let count = self.sightings.entry(*key).or_default();
                *count = HOT.min(*count + 1);
                *count == HOT && self.entries.len() < MAX_GRAPHS
            }
        })
    }

    /// Runs the commands as the graph of their key, and tells whether it could.
    ///
    /// # Safety
    /// As for [`Command::submit`].
    pub unsafe fn replay<'c>(
        &mut self,
        binding: &Binding,
        (key, stream): (u64, Handle),
        commands: impl ExactSizeIterator<Item = &'c Command>,
    ) -> Result<bool> {
        if binding.is_captured(stream)? {
            return Ok(false);
        }
        let graph = match self.entries.get_mut(&key) {
            Some(entry) => entry.graph.take().and_then(|graph| graph.updated(binding, commands)),
            None => Graph::new(binding, commands).ok(),
        };
        let executable = graph.as_ref().map(|graph| *graph.executable);
        self.entries.insert(key, Entry { graph, last_used: self.batches });
        let Some(executable) = executable else { return Ok(false) };
        // SAFETY: the graph does what the commands would, and each event is alive.
        unsafe {
            match DRIVER.cuGraphLaunch(executable, stream) {
                // A graph's first launch allocates.
                Err(Failure { code: CUDA_ERROR_OUT_OF_MEMORY, .. }) => {
                    self.entries.insert(key, Entry { graph: None, last_used: self.batches });
                    return Ok(false);
                }
                other => other?,
            }
            self.replays += 1;
            if self.replays.is_multiple_of(MARK_EVERY)
                && let Ok(mark) = binding.new_event(CU_EVENT_DISABLE_TIMING)
            {
                DRIVER.cuEventRecord(*mark, stream)?;
                self.mark.replace(mark).map_or(Ok(()), |earlier| DRIVER.cuEventSynchronize(*earlier))?;
            }
        }
        Ok(true)
    }

    /// Drops the graphs that launch a function.
    pub fn forget(&mut self, function: &Arc<Function>) {
        let is_it = |(_, command): &(Handle, Command)| command.function().is_some_and(|it| Arc::ptr_eq(it, function));
        self.entries.retain(|_, entry| !entry.graph.iter().any(|graph| graph.nodes.iter().any(is_it)));
    }
}
