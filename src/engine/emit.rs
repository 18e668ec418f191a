//! A kernel's code as text.

use super::{Engine, Error, Script};
use crate::check::tree::{Body, ExtentRule, Kind};
use crate::check::{ConstArg, Instance};
use crate::device::{cpu, cuda};
use crate::diagnostic::{Diagnostic, ErrorKind, Result, counted, with_stack};
use crate::ir::{Facts, Kernel, Plan};
use crate::lower::{self, Operand};
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// A form of a kernel's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The optimised intermediate form.
    Ir,
    /// CUDA C.
    Cuda,
    /// What NVRTC makes of the CUDA C.
    Ptx,
    /// This machine's assembly.
    Asm,
}

/// The `name=value` pairs, and which have been used.
struct Given<'a> {
    script: &'a Script,
    unused: Vec<&'a str>,
    values: &'a [(&'a str, &'a str)],
}

impl<'a> Given<'a> {
    fn text(&mut self, name: &str) -> Result<&'a str, Error> {
        self.unused.retain(|unused| *unused != name);
        let found = self.values.iter().rev().find(|(own, _)| *own == name).map(|(_, text)| *text);
        found.ok_or_else(|| {
            self.script.engine.refusal(format!("this kernel needs a value for `{name}`: add `{name}=…`"))
        })
    }

    fn value(&mut self, name: &str, ty: &Type) -> Result<Arc<[u8]>, Error> {
        self.script.constant(name, self.text(name)?, ty)
    }

    fn length(&mut self, name: &str) -> Result<usize, Error> {
        Ok(Scalar::U32.read(&self.value(name, &Type::Scalar(Scalar::U32))?) as usize)
    }

    fn generic(&mut self, name: &str, is_const: bool) -> Result<Type, Error> {
        if is_const {
            return Ok(Type::Number(self.length(name)? as i64));
        }
        let scalar = Scalar::from_name(self.text(name)?).map(Type::Scalar);
        scalar.ok_or_else(|| self.script.engine.refusal(format!("`{name}` must be a scalar type here, such as `f32`")))
    }

    /// The extent of a `const` view: as declared, or given by its name, or else as `param.axis`.
    fn extent(&mut self, body: &Body, param: usize, axis: usize) -> Result<usize, Error> {
        let rule = body.header.extents.iter().find(|it| (it.param, it.axis) == (param, axis)).map(|it| &it.rule);
        match rule {
            Some(ExtentRule::Binds(local)) => self.length(&body.local(*local).name),
            Some(ExtentRule::Equals(id)) if let Kind::Local(local) = body[*id].kind => {
                self.length(&body.local(local).name)
            }
            Some(ExtentRule::Equals(id)) if let Kind::Scalar(len @ 0..0x1_0000_0000) = body[*id].kind => {
                Ok(len as usize)
            }
            _ => self.length(&format!("{}.{axis}", body.locals[param].name)),
        }
    }

    fn const_argument(&mut self, body: &Body, param: usize) -> Result<ConstArg, Error> {
        let local = &body.locals[param];
        Ok(match &local.ty {
            Type::View { rank, .. } => {
                ConstArg::Extents((0..*rank).map(|axis| self.extent(body, param, axis)).collect::<Result<_, _>>()?)
            }
            Type::Ref { target, writable: false } if target.is_plain() => {
                ConstArg::Plain(self.value(&local.name, target)?)
            }
            ty if ty.is_plain() => ConstArg::Plain(self.value(&local.name, ty)?),
            _ => ConstArg::Unknown,
        })
    }
}

impl Script {
    /// The code of a kernel for contiguous, aligned views. `values` gives each of its `const` parameters, each extent
    /// of its `const` views and each of its generics. No GPU is needed.
    pub fn emit(&self, kernel: &str, values: &[(&str, &str)], target: Target) -> Result<String, Error> {
        let variant = self.typical_variant(kernel, values)?;
        variant.code(&self.engine, target).map_err(|error| self.engine.error(error.with_kind(ErrorKind::Refused)))
    }

    pub(super) fn typical_variant(&self, kernel: &str, values: &[(&str, &str)]) -> Result<Variant, Error> {
        let refuse = |error: Diagnostic| self.engine.error(error.with_kind(ErrorKind::Refused));
        let mut given = Given { script: self, unused: values.iter().map(|(name, _)| *name).collect(), values };
        let template = self.kernel(kernel, &mut given)?;
        let mut body = template.body().map_err(refuse)?.clone();
        let params: Vec<usize> = (0..body.header.params.len()).filter(|at| body.header.params[*at].is_const).collect();
        let mut consts = vec![ConstArg::Unknown; params.len()];
        for (number, param) in params.into_iter().enumerate() {
            consts[number] = given.const_argument(&body, param)?;
            // The next parameter's type may depend on this one.
            if body.dependent {
                let instance = self.engine.0.program.lock().specialised(&template, consts.clone());
                body = instance.and_then(|instance| instance.body().cloned()).map_err(refuse)?;
            }
        }
        if let Some(name) = given.unused.first() {
            return Err(self
                .engine
                .refusal(format!("`{kernel}` has no `const` parameter, extent or generic named `{name}`")));
        }
        Ok(Variant { operands: lower::typical(&body, &consts).map_err(refuse)?, body, launch: None })
    }

    fn kernel(&self, name: &str, given: &mut Given) -> Result<Arc<Instance>, Error> {
        let found = self.engine.0.program.lock().lookup(self.module, name);
        let Some((_, def)) = found.into_iter().find(|(_, def)| def.is_kernel()) else {
            let mut defs = self.engine.0.program.lock().module(self.module).defs();
            defs.retain(|def| def.is_kernel());
            let error = Diagnostic::new(ErrorKind::Refused, format!("there is no kernel named `{name}`"));
            let error = error.note(format!("this file has {}", counted(defs.len(), "kernel")));
            return Err(self.engine.error(error.suggest(name, defs.iter().map(|def| def.name()))));
        };
        let generics = def.item.generics.iter().map(|generic| given.generic(&generic.name.text, generic.is_const));
        let generics = generics.collect::<Result<_, _>>()?;
        let mut program = self.engine.0.program.lock();
        program.checked(&def, generics).map_err(|errors| Error::new(&errors, &program.sources, self.engine.0.color))
    }
}

/// A kernel, and what it is compiled for.
pub(super) struct Variant {
    pub body: Arc<Body>,
    pub operands: Vec<Operand>,
    /// The facts of a real launch, and which preconditions held.
    pub launch: Option<(Facts, u64)>,
}

impl Variant {
    /// The raw kernel, its plan, and the optimised kernel.
    pub fn forms(&self, engine: &Engine, for_gpu: bool) -> Result<(Kernel, Plan, Kernel)> {
        let specialise = &mut |template: &Arc<Instance>, consts| engine.0.program.lock().specialised(template, consts);
        let context = lower::Context { approximate: for_gpu, specialise };
        let raw = with_stack(|| lower::kernel(&self.body, &self.operands, context))?;
        let (facts, holding) = self.launch.clone().unwrap_or_else(|| (Facts::typical(&raw), u64::MAX));
        let plan = Plan::new(&raw, &facts)?;
        let optimised = plan.optimised(holding);
        Ok((raw, plan, optimised))
    }

    pub fn code(&self, engine: &Engine, target: Target) -> Result<String> {
        let (_, _, optimised) = self.forms(engine, matches!(target, Target::Cuda | Target::Ptx))?;
        match target {
            Target::Ir => Ok(optimised.to_string()),
            Target::Cuda => cuda::source(&optimised),
            Target::Ptx => cuda::ptx(&optimised),
            Target::Asm => cpu::assembly(&optimised),
        }
    }
}
