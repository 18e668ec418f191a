//! Legal IR to Cranelift.
//!
//! The points of the last axis, or the threads of a block, run in *groups*, as the lanes of 128-bit vectors. What is
//! the same in all lanes, or steps evenly across them, stays a scalar; control on which lanes may disagree runs under
//! a mask. Cranelift's own optimiser is off, because it would undo the interleaving of a value's vectors.

pub mod abi;
mod access;
mod cost;
mod deferred;
mod divergence;
mod emit;
mod flow;
mod order;
pub mod prefetch;
mod regions;
mod shape;
mod storage;

use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Legal, Stmt, each_statement};
use abi::Layout;
use access::Access;
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use std::fmt::Display;

/// A thread that runs no more statements than this ends soon, with no need to look whether it should stop.
const SHORT_WORK: u128 = 1 << 16;

/// Each a topic, and what was found or chosen.
pub type Findings = Vec<(&'static str, String)>;

/// The processor to generate code for.
#[derive(Clone)]
pub struct Target {
    pub isa: OwnedTargetIsa,
    /// The number of lanes, where the kernel leaves a choice. `None` takes the cheapest.
    pub lanes: Option<usize>,
}

pub fn failure(reason: impl Display) -> Diagnostic {
    Diagnostic::fault(format!("cannot compile for this processor: {reason}"))
}

impl Target {
    pub fn host() -> Result<Target> {
        Target::new(cranelift_native::builder().map_err(failure)?)
    }

    pub fn new(processor: isa::Builder) -> Result<Target> {
        let mut flags = settings::builder();
        let verify = if cfg!(debug_assertions) { "true" } else { "false" };
        let chosen = [
            ("opt_level", "none"),
            ("enable_verifier", verify),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ];
        chosen.into_iter().try_for_each(|(name, value)| flags.set(name, value)).map_err(failure)?;
        Ok(Target { isa: processor.finish(settings::Flags::new(flags)).map_err(failure)?, lanes: None })
    }
}

/// What a launch has to know of a generated function.
pub struct Program {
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
pub fn generate(kernel: &Legal, target: &Target) -> (Function, Program) {
    let flow = flow::Flow::new(kernel);
    let (divergence, cost) = cost::choose_lanes(kernel, &flow, target.lanes);
    let mut layout = Layout::new(kernel);
    let (function, of_blocks) = emit::function(kernel, &flow, &divergence, &*target.isa, &mut layout);
    let has_blocks = kernel.space.threads.is_some();
    let grain = if has_blocks { 1 } else { divergence.lanes as u64 };
    let is_atomic = |statement: &Stmt| matches!(statement, Stmt::Atomic { .. });
    let program = Program {
        layout,
        grain,
        grain_cost: cost * grain as f64,
        is_predictable: cost::most_work(&kernel.graph, &kernel.body) <= SHORT_WORK,
        may_wait: has_blocks && kernel.contains(|own| matches!(own, Stmt::Loop(_)) && own.contains(&is_atomic)),
        findings: [findings(kernel, &divergence), of_blocks].concat(),
    };
    (function, program)
}

fn findings(kernel: &Legal, divergence: &divergence::Divergence) -> Findings {
    let mut accesses = std::collections::BTreeMap::<&str, usize>::new();
    let [mut branches, mut blends, mut checks] = [0; 3];
    each_statement(&kernel.body, &mut |statement| {
        if let Some((access, _)) = Access::of_statement(kernel, divergence, statement) {
            *accesses.entry(access.name()).or_default() += 1;
        }
        match statement {
            _ if statement.as_check().is_some() => checks += 1,
            Stmt::Set(..) => blends += usize::from(divergence.is_masked(statement)),
            _ => branches += usize::from(divergence.is_masked(statement)),
        }
    });
    let mut findings = vec![("lanes", divergence.lanes.to_string()), ("checks", checks.to_string())];
    if divergence.lanes > 1 {
        let accesses: Vec<String> = accesses.iter().map(|(name, count)| format!("{count} {name}")).collect();
        findings.push(("accesses", accesses.join(", ")));
        findings.extend([("masked branches", branches.to_string()), ("blended assignments", blends.to_string())]);
    }
    findings
}
