//! A kernel's code as text.

use super::ModuleHandle;
use crate::check::tree::{Body, ExtentRule, Kind};
use crate::check::{ConstArg, Program};
use crate::device::{cpu, cuda};
use crate::diagnostic::{Result, with_stack};
use crate::engine::errors::ScriptError;
use crate::engine::{Engine, Error, Script};
use crate::ir::{Kernel, Plan, SpecialisationKey};
use crate::lower::{self, Operand};
use crate::runtime::CancelScope;
use crate::types::{Scalar, Type};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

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
struct Choices<'a> {
    module: &'a ModuleHandle,
    unused: Vec<&'a str>,
    values: &'a [(&'a str, &'a str)],
}

impl<'a> Choices<'a> {
    fn text(&mut self, name: &str) -> Result<&'a str, ScriptError> {
        self.unused.retain(|unused| *unused != name);
        let found = self.values.iter().rfind(|(given, _)| *given == name).map(|(_, text)| *text);
        found.ok_or_else(|| ScriptError::NeedsValue { name: name.into() })
    }

    fn value(&mut self, name: &str, ty: &Type) -> Result<Arc<[u8]>> {
        self.module.check_value((name, self.text(name)?), ty, Program::constant)
    }

    fn length(&mut self, name: &str) -> Result<usize> {
        Ok(Scalar::U32.read(&self.value(name, &Type::Scalar(Scalar::U32))?) as usize)
    }

    fn generic(&mut self, name: &str, is_const: bool) -> Result<Type> {
        if is_const {
            return Ok(Type::Number(self.length(name)? as i64));
        }
        let scalar = Scalar::from_name(self.text(name)?).map(Type::Scalar);
        Ok(scalar.ok_or_else(|| ScriptError::GenericNotScalar { name: name.into() })?)
    }

    /// A function's name, or a closure that captures nothing.
    fn function(&mut self, name: &str, ty: &Type) -> Result<Operand> {
        let text = self.text(name).map_err(|_| ScriptError::NeedsFunction { name: name.into() })?;
        let body = self.module.check_value((name, text), ty, Program::closure)?;
        Ok(Operand::Closure { id: body.root, body, captures: vec![] })
    }

    /// The extent of a `const` view: as declared, or given by its name, or else as `param.axis`.
    fn extent(&mut self, body: &Body, param: usize, axis: usize) -> Result<usize> {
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

    fn const_argument(&mut self, body: &Body, param: usize) -> Result<ConstArg> {
        let local = &body.locals[param];
        Ok(match &local.ty {
            Type::View { rank, .. } => {
                ConstArg::Extents((0..*rank).map(|axis| self.extent(body, param, axis)).collect::<Result<_>>()?)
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
    /// of its `const` views and each of its generics and `fn` parameters. No GPU is needed.
    pub fn emit(&self, kernel: &str, values: &[(&str, &str)], target: Target) -> Result<String, Error> {
        let engine = &self.module.engine;
        engine.enter_refusing(|| self.module.typical_variant(kernel, values)?.code(engine, target))
    }
}

impl ModuleHandle {
    pub fn typical_variant(&self, kernel: &str, values: &[(&str, &str)]) -> Result<Variant> {
        let mut choices = Choices { module: self, unused: values.iter().map(|(name, _)| *name).collect(), values };
        let def = self.function(kernel, true)?;
        let generics = def.item.generics.iter().map(|generic| choices.generic(&generic.name.text, generic.is_const));
        let (generics, mut program) = (generics.collect::<Result<_>>()?, self.engine.0.program.lock());
        let template = program.checked(&def, generics).map_err(|errors| self.engine.render(&errors, &program))?;
        drop(program);
        let mut body = template.body()?.clone();
        let params = (0..body.header.params.len()).filter(|index| body.header.params[*index].is_const);
        let params: Vec<usize> = params.collect();
        let mut consts = vec![ConstArg::Unknown; params.len()];
        for (number, param) in params.into_iter().enumerate() {
            consts[number] = choices.const_argument(&body, param)?;
            // The next parameter's type may depend on this one.
            if body.dependent {
                body = self.engine.0.program.lock().specialised(&template, consts.clone())?.body()?.clone();
            }
        }
        let mut operands = lower::typical(&body, &consts)?;
        for (operand, local) in
            operands.iter_mut().zip(&body.locals).filter(|(it, _)| matches!(it, Operand::AnyFunction))
        {
            *operand = choices.function(&local.name, &local.ty)?;
        }
        match choices.unused.first() {
            Some(name) => Err(ScriptError::UnusedValue { kernel: kernel.into(), name: (*name).into() }.into()),
            None => Ok(Variant { operands, body, launch: None }),
        }
    }
}

/// A kernel, and what it is compiled for.
pub struct Variant {
    pub body: Arc<Body>,
    pub operands: Vec<Operand>,
    /// The specialisation key of a real launch, and which preconditions held.
    pub launch: Option<(SpecialisationKey, u64)>,
}

impl Variant {
    /// The raw kernel, its plan, and the optimised kernel.
    pub fn stages(&self, engine: &Engine, for_gpu: bool, cancel: &AtomicBool) -> Result<(Kernel, Plan, Kernel)> {
        let checker = &mut &engine.0.program;
        let context = lower::Context::new(for_gpu, checker, cancel);
        let raw = with_stack(|| lower::kernel(&self.body, &self.operands, context))?;
        let (key, holding) = self.launch.clone().unwrap_or_else(|| (SpecialisationKey::typical(&raw), u64::MAX));
        let plan = Plan::new(&raw, &key, for_gpu, cancel)?;
        let optimised = plan.optimise(holding, cancel)?;
        Ok((raw, plan, optimised))
    }

    pub fn code(&self, engine: &Engine, target: Target) -> Result<String> {
        let scope = CancelScope::open(&engine.0.runtime);
        let (_, _, optimised) =
            self.stages(engine, matches!(target, Target::Cuda | Target::Ptx), &scope.flag.is_set)?;
        match target {
            Target::Ir => Ok(optimised.to_string()),
            Target::Cuda => Ok(cuda::source(&optimised, &scope.flag.is_set)?.source),
            Target::Ptx => cuda::ptx(&cuda::source(&optimised, &scope.flag.is_set)?.source),
            Target::Asm => cpu::assembly(&optimised, &scope.flag.is_set),
        }
    }
}
