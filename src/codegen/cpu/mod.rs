//! Legal IR to Cranelift.
//!
//! The points of the last axis, or the threads of a block, run in *groups*, as the lanes of 128-bit vectors. What is
//! the same in all lanes, or steps evenly across them, stays a scalar; control on which lanes may disagree runs under
//! a mask. Cranelift's own optimiser is off, because it would undo the interleaving of a value's vectors.

pub mod abi;
mod access;
mod bundles;
mod coalesce;
mod cost;
mod divergence;
mod emit;
mod findings;
mod flow;
mod order;
mod packing;
pub mod patch;
mod prefetch;
mod ramp;
mod regions;
mod rematerialise;
mod shape;
mod storage;

use crate::diagnostic::{OrBug, Result};
use crate::ir::{Legal, Stmt};
use abi::Layout;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
pub use findings::Findings;
use std::sync::atomic::AtomicBool;

/// A thread that runs no more statements than this ends soon, and need not poll for a stop.
const SHORT_WORK: u128 = 1 << 16;

/// The processor to generate code for.
#[derive(Clone)]
pub struct Target {
    pub isa: OwnedTargetIsa,
    /// The number of lanes, where the kernel leaves a choice. `None` takes the cheapest.
    pub lanes: Option<usize>,
}

impl Target {
    pub fn new(processor: isa::Builder, lanes: Option<usize>) -> Target {
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) { "true" } else { "false" };
        let chosen = [
            ("opt_level", "none"),
            ("enable_verifier", verify),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ];
        chosen.into_iter().for_each(|(name, value)| flags.set(name, value).ok().or_bug("Cranelift lacks a setting"));
        Target {
            isa: processor.finish(settings::Flags::new(flags)).ok().or_bug("Cranelift refuses its settings"),
            lanes,
        }
    }

    /// Whether the processor converts vectors of `f16`, which Cranelift does not ask.
    fn converts_halves(&self) -> bool {
        let has_vex = self.isa.isa_flags().iter().any(|flag| flag.name == "has_avx" && flag.as_bool() == Some(true));
        #[cfg(target_arch = "x86_64")]
        let has_vex = has_vex && std::arch::is_x86_feature_detected!("f16c");
        has_vex
    }
}

/// What a launch has to know of a generated function.
pub struct LaunchInfo {
    pub layout: Layout,
    /// Work is dealt out in multiples of this many points of the last axis.
    pub grain: u64,
    /// About how many instructions a grain takes.
    pub grain_cost: f64,
    /// Whether that is a fair guess for every launch, there being no loop of unknown length.
    pub is_predictable: bool,
    /// Whether a block may wait for another.
    pub may_wait: bool,
    pub findings: Findings,
}

/// The function is an [`abi::Entry`]. It holds the addresses of the kernel's constant memories.
pub fn generate(kernel: &Legal, target: &Target, cancel: &AtomicBool) -> Result<(Function, LaunchInfo)> {
    let flow = flow::Flow::new(kernel);
    let (divergence, cost) = cost::choose_lanes(kernel, &flow, target.lanes);
    let mut layout = Layout::new(kernel);
    let (function, of_blocks) = emit::function(kernel, &flow, &divergence, target, &mut layout, cancel)?;
    let has_blocks = kernel.space.threads.is_some();
    let grain = if has_blocks { 1 } else { divergence.lanes as u64 };
    let is_atomic = |statement: &Stmt| matches!(statement, Stmt::Atomic { .. });
    let info = LaunchInfo {
        layout,
        grain,
        grain_cost: cost * grain as f64,
        is_predictable: flow.whole.inner_work <= SHORT_WORK,
        may_wait: has_blocks && kernel.contains(|outer| matches!(outer, Stmt::Loop(_)) && outer.contains(&is_atomic)),
        findings: [findings::findings(kernel, &flow, &divergence, target.lanes.is_none()), of_blocks].concat(),
    };
    Ok((function, info))
}
