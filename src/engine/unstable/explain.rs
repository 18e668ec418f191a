//! What the compiler has made of a kernel, for a person who is tuning it.

use super::{Workspace, checks};
use crate::check::tree::{Body, Param};
use crate::device::{Device, DeviceKind, cpu, cuda};
use crate::diagnostic::{Diagnostic, Result, counted};
use crate::engine::scripts::ModuleHandle;
use crate::engine::scripts::emit::Variant;
use crate::engine::{Engine, Error, Script, Target};
use crate::ir::{Kernel, Op, Plan, SharedLayout, Stmt, each_statement};
use crate::lower::Operand;
use crate::runtime::{CancelScope, LatestLaunch};
use crate::types::{Scalar, render_plain};
use std::sync::atomic::AtomicBool;

const LONGEST_VALUE: usize = 40;

type Findings = Vec<(&'static str, String)>;

/// The variant that a person means by a kernel's name.
struct Subject<'s> {
    engine: &'s Engine,
    variant: Variant,
    /// The launch that `variant` is from.
    launched: Option<LatestLaunch>,
    variants: usize,
    scope: CancelScope<'s>,
}

/// That of the latest launch, unless there has been none or `values` are given.
fn subject<'s>(module: &'s ModuleHandle, kernel: &str, values: &[(&str, &str)]) -> Result<Subject<'s>> {
    let engine = &module.engine;
    let launched = engine.0.runtime.latest_launch(module.function(kernel, true)?.item.span);
    let variants = launched.as_ref().map_or(0, |launched| launched.variants);
    // Once an item has been redefined, a launch from before may have run other code than the name means now.
    let is_current = |launched: &LatestLaunch| engine.0.program.lock().is_current(&launched.body);
    let launched = launched.filter(|launched| values.is_empty() && is_current(launched));
    let variant = match &launched {
        Some(LatestLaunch { body, operands, variant, .. }) => {
            let launch = variant.as_ref().map(|(facts, holding, _)| (facts.clone(), *holding));
            Variant { body: body.clone(), operands: operands.clone(), launch }
        }
        None => module.typical_variant(kernel, values)?,
    };
    Ok(Subject { engine, variant, launched, variants, scope: CancelScope::open(&engine.0.runtime) })
}

fn const_values(body: &Body, operands: &[Operand]) -> Vec<String> {
    let value = |(param, operand): (&Param, &Operand)| {
        let (local, mut text) = (body.local(param.local), String::new());
        match (operand, &local.ty) {
            (Operand::Constant(bytes), ty) => {
                let shown =
                    render_plain(if ty.is_plain() { ty } else { ty.element() }, bytes, &Default::default(), &mut text);
                text.extend(shown.err().map(|bad_tag| format!("<{bad_tag}>")));
            }
            (Operand::ConstantView(numbers), _) => text = format!("shape {:?}", &numbers[..numbers.len() / 2]),
            _ => return None,
        }
        let shown = if text.len() > LONGEST_VALUE { "…" } else { &text };
        Some(format!("{} = {shown}", local.name))
    };
    body.header.params.iter().zip(operands).filter_map(value).collect()
}

fn shared_memory(layout: &SharedLayout) -> (&'static str, String) {
    let more = if layout.sized.is_empty() { "" } else { ", and what the launch asks for" };
    ("shared memory", format!("{} bytes a block{more}", layout.fixed_bytes))
}

fn f64_arithmetic(kernel: &Kernel) -> (&'static str, String) {
    let (graph, mut count) = (&kernel.graph, 0);
    each_statement(&kernel.body, &mut |statement| {
        let Stmt::Let(value) = *statement else { return };
        let computes = !matches!(graph.op(value), Op::Select(..) | Op::Bitcast(_) | Op::Constant(_));
        count += usize::from(computes && [graph.ty(value), graph.operand_type(value)].contains(&Scalar::F64));
    });
    let advice = "most GPUs outside data centres run these 32 to 64 times slower than f32";
    ("f64 arithmetic", if count == 0 { "none".into() } else { format!("{}; {advice}", counted(count, "operation")) })
}

fn section(title: &str, findings: Findings) -> String {
    let row = |(topic, finding): (&str, String)| format!("\n  {topic:21}{finding}");
    std::iter::once(title.to_owned()).chain(findings.into_iter().map(row)).collect()
}

impl Subject<'_> {
    fn cancel(&self) -> &AtomicBool {
        &self.scope.flag.is_set
    }

    fn heading(&self) -> String {
        let Variant { body, operands, launch } = &self.variant;
        let values = const_values(body, operands);
        let values = if values.is_empty() { String::new() } else { format!(" with {}", values.join(", ")) };
        let views = if launch.is_some() { "as last launched" } else { "for contiguous, aligned views" };
        let variants = match self.variants {
            0 => "none compiled yet".into(),
            count => format!("{count} compiled"),
        };
        section(&format!("kernel {}{values}, {views}", body.name), vec![("variants", variants)])
    }

    fn checks(&self, raw: &Kernel, plan: &Plan, optimised: &Kernel) -> Result<String> {
        let unavoidable = match self.variant.launch {
            Some(_) => checks::all_checks(&plan.optimise(u64::MAX, self.cancel())?),
            // It is optimised with every precondition already.
            None => checks::all_checks(optimised),
        };
        let line = |check| checks::line(check, &self.engine.0.program.lock().sources);
        let lines: Vec<String> = checks::remaining(optimised, &unavoidable).iter().map(line).collect();
        let mut text = format!("checks: {} of {} left in the kernel", lines.len(), checks::all_checks(raw).len());
        if plan.preconditions() > 0 {
            text += &format!("; the host tests {} at each launch", counted(plan.preconditions(), "condition"));
        }
        Ok(lines.iter().fold(text, |text, line| text + "\n  " + line))
    }

    fn on_cpu(&self, optimised: &Kernel) -> Result<Findings> {
        let device = cpu::Cpu::new(None, crate::cluster::Launcher::processes_here())?;
        let threads = counted(device.threads(), "thread");
        let geometry = match optimised.space.threads {
            Some((_, count)) => format!("blocks of {count}, dealt out to {threads}"),
            None => format!("runs of the last axis, dealt out to {threads}"),
        };
        let findings =
            device.compile(optimised, self.cancel())?.describe().into_iter().filter(|(topic, _)| *topic != "checks");
        Ok(std::iter::once(("geometry", geometry)).chain(findings).collect())
    }

    fn on_gpu(&self, asks_nvrtc: bool) -> Result<Findings> {
        let (_, _, optimised) = self.variant.stages(self.engine, true, self.cancel())?;
        let mut findings = match &self.launched {
            Some(LatestLaunch { device: DeviceKind::Cuda, variant: Some((.., code)), .. }) => code.describe(),
            _ => {
                let program = cuda::source(&optimised, self.cancel())?;
                let unknown = |error: Diagnostic| vec![("registers", format!("not known: {error}"))];
                let resources =
                    if asks_nvrtc { cuda::resources(&program.source).unwrap_or_else(unknown) } else { vec![] };
                [program.findings, resources, vec![shared_memory(&program.shared)]].concat()
            }
        };
        findings.push(f64_arithmetic(&optimised));
        Ok(findings)
    }

    /// What it says of the checks and of each kind of device.
    fn findings(&self, asks_nvrtc: bool) -> Result<String> {
        let (raw, plan, optimised) = self.variant.stages(self.engine, false, self.cancel())?;
        let failure = |error: Diagnostic| vec![("cannot compile", error.to_string())];
        let cpu = section("on a CPU", self.on_cpu(&optimised).unwrap_or_else(failure));
        let gpu = section("on a GPU", self.on_gpu(asks_nvrtc).unwrap_or_else(failure));
        Ok([self.checks(&raw, &plan, &optimised)?, cpu, gpu].join("\n"))
    }

    fn explanation(&self) -> Result<String> {
        Ok(format!("{}\n{}", self.heading(), self.findings(true)?))
    }
}

/// The explanation of a variant that has not been launched, without what NVRTC would be slow to add.
pub(super) fn summary(engine: &Engine, variant: Variant) -> Result<String> {
    Subject { engine, variant, launched: None, variants: 0, scope: CancelScope::open(&engine.0.runtime) }
        .findings(false)
}

/// The checks that stay in a variant that has not been launched, each with its reason.
pub(super) fn remaining_checks(engine: &Engine, variant: &Variant) -> Result<Vec<(checks::Check, String)>> {
    let (_, _, optimised) = variant.stages(engine, false, &CancelScope::open(&engine.0.runtime).flag.is_set)?;
    Ok(checks::remaining(&optimised, &checks::all_checks(&optimised)))
}

/// A kernel's geometry, remaining checks and resources on each kind of device. No GPU is needed.
pub fn explain(script: &Script, kernel: &str, values: &[(&str, &str)]) -> Result<String, Error> {
    script.module.engine.enter_refusing(|| subject(&script.module, kernel, values)?.explanation())
}

impl Workspace {
    pub fn explain(&self, kernel: &str, values: &[(&str, &str)]) -> Result<String, Error> {
        self.engine().enter_refusing(|| subject(&self.module, kernel, values)?.explanation())
    }

    /// A kernel's code: as last launched, or else for `values`.
    pub fn code(&self, kernel: &str, values: &[(&str, &str)], target: Target) -> Result<String, Error> {
        self.engine().enter_refusing(|| subject(&self.module, kernel, values)?.variant.code(self.engine(), target))
    }
}
