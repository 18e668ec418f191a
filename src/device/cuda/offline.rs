//! Compiling for a typical GPU where there may be none, to show a kernel's code.

use super::driver::Version;
use super::nvrtc::{Compiler, Format, HOPPER, MAX_PARAMETERS};
use super::switches::{tensor_cores, tuning};
use crate::codegen::cuda::{CudaSource, Target, TensorCores, generate};
use crate::diagnostic::Result;
use crate::ir::Kernel;
use std::sync::atomic::AtomicBool;

const TYPICAL_GPU: Version = HOPPER;
const SHARED_BYTES: usize = 227 << 10;

fn compile(source: &str, format: Format, option: Option<&str>) -> Result<(Vec<u8>, String)> {
    Compiler::choose(TYPICAL_GPU, None)?.compile(source, format, option, &AtomicBool::new(false))
}

pub fn source(optimised: &Kernel, cancel: &AtomicBool) -> Result<CudaSource> {
    let tensor_cores = tensor_cores(TensorCores::Pipelined)?;
    let target =
        Target { max_parameters: MAX_PARAMETERS, shared_bytes: SHARED_BYTES, starts_early: true, tensor_cores };
    generate(optimised, tuning()?.tilings(optimised)[0], &target, cancel)
}

pub fn ptx(source: &str) -> Result<String> {
    let (code, _) = compile(source, Format::Ptx, None)?;
    Ok(String::from_utf8_lossy(&code).trim_end_matches('\0').to_owned())
}

pub fn cubin(source: &str) -> Result<Vec<u8>> {
    Ok(compile(source, Format::Cubin, None)?.0)
}

/// The registers and spills of CUDA C, as topics and findings. Only the assembler's log has them.
#[cfg(feature = "cli")]
pub fn resources(source: &str) -> Result<Vec<(&'static str, String)>> {
    let (_, log) = compile(source, Format::Cubin, Some("--ptxas-options=-v"))?;
    let number_before = |words: &str| {
        let numbers = log.match_indices(words).filter_map(|(start, _)| log[..start].split_whitespace().next_back());
        numbers.filter_map(|word| word.parse::<usize>().ok()).max().map_or("?".into(), |most| most.to_string())
    };
    let (spilled, local) = (number_before("bytes spill stores"), number_before("bytes stack frame"));
    let Version { major, minor } = TYPICAL_GPU;
    let mut findings = vec![
        ("registers", format!("{} a thread, on sm_{major}{minor}", number_before("registers"))),
        ("spills", format!("{spilled} bytes, and {local} bytes of local memory a thread")),
    ];
    // The assembler only logs this, under a code from C7510 on.
    findings.extend(log.lines().find(|line| line.contains("(C751")).map(|line| ("serialised", line.to_owned())));
    Ok(findings)
}
