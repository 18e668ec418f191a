//! For contributors: with `GK_DUMP_CUDA` set to a folder, every kernel that is launched, on any device, is also compiled
//! by NVRTC, and its CUDA C and machine code are left there. It needs no GPU.

use super::errors::RuntimeError;
use crate::device::cuda;
use crate::diagnostic::Result;
use crate::ir::{Kernel, Plan, SpecialisationKey};
use std::path::Path;
use std::sync::atomic::AtomicBool;

pub fn dump(raw: &Kernel, inputs: &[u64], buffers: &[u64], cancel: &AtomicBool) -> Result<()> {
    let Some(folder) = std::env::var_os("GK_DUMP_CUDA").filter(|folder| !folder.is_empty()) else { return Ok(()) };
    let plan = Plan::new(raw, &SpecialisationKey::of(raw, inputs, buffers), true, cancel)?;
    let source = cuda::source(&plan.optimise(plan.holding(inputs), cancel)?, cancel)?.source;
    let name: String = raw.sites.name.chars().filter(|c| c.is_alphanumeric() || *c == '_').take(64).collect();
    let path = Path::new(&folder).join(format!("{name}-{:.12}.cubin", blake3::hash(source.as_bytes()).to_hex()));
    if path.exists() {
        return Ok(());
    }
    let failure = |cause| RuntimeError::CannotDump { path: path.clone(), cause }.into();
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(path.with_extension("cu"), &source))
        .map_err(failure)?;
    std::fs::write(&path, cuda::cubin(&source)?).map_err(failure)
}
