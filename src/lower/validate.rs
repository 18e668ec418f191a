//! Refuses, before anything runs, kernel code that no arguments could make right. It does so by lowering it.

use super::calls::behind_borrow;
use super::errors::RaceWarning;
use super::value::is_large;
use super::{Checker, Context, KernelError, Lowered, Lowering, MAX_INPUT_SCALARS, Mode, Operand, reached};
use crate::check::tree::{Body, ExprId, Local};
use crate::check::{ConstArg, Instance, Script, closures_in_kernels};
use crate::diagnostic::{Diagnostic, ErrorKind, Result, Span, bug};
use crate::types::Type;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// Stands in for each number in a `const` parameter.
const STAND_IN: i128 = 32;

/// How a value of this type usually reaches a kernel. `None` for what is for host code alone.
fn usual_operand(ty: &Type) -> Option<Operand> {
    let target = behind_borrow(ty);
    Some(match target {
        Type::View { .. } | Type::Array(..) => Operand::View,
        Type::Function(_) => Operand::AnyFunction,
        Type::Str => Operand::Text(Arc::default()),
        _ if target.is_plain() && (matches!(ty, Type::Ref { .. }) || target.scalar_count() > MAX_INPUT_SCALARS) => {
            Operand::Buffer
        }
        _ if target.is_plain() => Operand::Scalars,
        _ if !target.variants().is_empty() => return None,
        Type::Fixed(..) | Type::Record(_) => {
            Operand::Bundle(target.parts().map(|(part, _)| usual_operand(part)).collect::<Option<_>>()?)
        }
        Type::Scalar(_) | Type::Number(_) => bug!("an argument has the type `{ty}`"),
        Type::Ref { .. } | Type::List(_) => return None,
        Type::Device | Type::Stream | Type::Team | Type::Region(_) | Type::SharedSize(_) => return None,
    })
}

fn operand_for(local: &Local, span: Span) -> Result<Operand> {
    usual_operand(&local.ty)
        .ok_or_else(|| KernelError::HostVariable { name: local.name.clone(), ty: local.ty.clone() }.at(span))
}

/// The operands of a launch with these `const` values, and contiguous views. With no values, nothing is compiled in.
pub fn typical(body: &Body, consts: &[ConstArg]) -> Result<Vec<Operand>> {
    let mut consts = consts.iter();
    let operand = |param: &crate::check::tree::Param| {
        let local = body.local(param.local);
        Ok(match param.is_const.then(|| consts.next()).flatten() {
            _ if param.is_shared => Operand::Shared,
            Some(ConstArg::Plain(bytes))
                if behind_borrow(&local.ty).is_plain() && !matches!(local.ty, Type::Ref { writable: true, .. }) =>
            {
                Operand::Constant(bytes.clone())
            }
            Some(ConstArg::Extents(extents)) => {
                let stride = |axis: usize| {
                    extents[axis + 1..]
                        .iter()
                        .fold(local.ty.element().size(), |bytes, extent| bytes.saturating_mul(*extent))
                };
                Operand::ConstantView(extents.iter().copied().chain((0..extents.len()).map(stride)).collect())
            }
            _ => operand_for(local, body.span)?,
        })
    };
    body.header.params.iter().map(operand).collect()
}

fn stand_in(ty: &Type) -> ConstArg {
    match ty.rank() {
        Some(rank) => ConstArg::Extents(vec![STAND_IN as usize; rank]),
        None if !ty.is_plain() => ConstArg::Unknown,
        None => {
            let mut bytes = vec![0; ty.size()];
            ty.each_scalar(0, &mut |scalar, offset| {
                scalar.write(
                    if scalar.is_float() { scalar.round_from_int(STAND_IN) } else { scalar.wrap(STAND_IN as u64) },
                    &mut bytes[offset..],
                );
            });
            ConstArg::Plain(bytes.into())
        }
    }
}

/// It gives the warnings.
fn validate_kernel(
    instance: &Arc<Instance>,
    body: &Arc<Body>,
    checker: &mut dyn Checker,
    cancel: &AtomicBool,
) -> Result<Vec<Diagnostic>> {
    let mut checked = body.clone();
    if body.dependent {
        let consts = body
            .header
            .params
            .iter()
            .filter(|param| param.is_const)
            .map(|param| stand_in(behind_borrow(&body.local(param.local).ty)));
        // What fails for the stand-ins may be right for the real values.
        match checker.specialised(instance, consts.collect()).and_then(|instance| instance.body().cloned()) {
            Ok(specialised) if !specialised.dependent => checked = specialised,
            _ => return Ok(vec![]),
        }
    }
    let mut lowering = Lowering::new(&checked, Context::new(false, checker, cancel));
    lowering.mode = if body.dependent { Mode::StandIn } else { Mode::Kernel };
    lowering.lacks_constants = body.header.params.iter().any(|param| param.is_const);
    let args = lowering.arguments(&typical(&checked, &[])?);
    reached(args.and_then(|args| lowering.kernel_body(args)))?;
    let item = &instance.def.item;
    let placed = |warning: Diagnostic| {
        let is_elsewhere = warning.span.is_some_and(|span| !item.span.contains(span));
        warning.with_all(is_elsewhere.then_some(RaceWarning::InKernel { span: item.name.span }))
    };
    lowering.finish().map(|kernel| super::races::warnings(&kernel).into_iter().map(placed).collect())
}

/// `arg` is the argument that takes it to a kernel.
fn validate_closure(
    body: &Arc<Body>,
    (id, arg): (ExprId, ExprId),
    checker: &mut dyn Checker,
    cancel: &AtomicBool,
) -> Result<()> {
    let (Some(closure), ty @ Type::Function(types), span) = (body.closure(id), &body[id].ty, body[id].span) else {
        bug!("what is given to a kernel as a closure is none")
    };
    if let Some(written) = closure.written_variable(body) {
        return Err(KernelError::WritingClosure { name: written.name.clone() }.at(body[arg].span));
    }
    let mut lowering = Lowering::new(body, Context::new(false, checker, cancel));
    lowering.mode = Mode::Closure;
    // It may be meant for a block kernel, which is checked again at its launch.
    lowering.add_threads(crate::ir::WARP);
    let captures = closure.captures.iter().map(|(local, outer)| operand_for(body.local(*local), body[*outer].span));
    let operand = Operand::Closure { body: body.clone(), id, captures: captures.collect::<Result<_>>()? };
    let mut call = || {
        let function = lowering.operand(&operand, &body.name, ty, false, span)?;
        let args = types[..types.len() - 1].iter().map(|ty| lowering.any_value(ty, span)).collect::<Lowered<_>>()?;
        lowering.call_value(&function, args, &types[types.len() - 1], span)
    };
    reached(call()).map(drop)
}

/// A user's kernel, or host code with closures that reach any kernel.
pub struct Suspect<'s> {
    /// `None` for the statements outside items.
    pub instance: Option<&'s Arc<Instance>>,
    body: &'s Arc<Body>,
    closures: Vec<(ExprId, ExprId)>,
}

impl<'s> Suspect<'s> {
    /// Those that were checked for a script.
    pub fn all_in(script: &'s Script) -> impl Iterator<Item = Suspect<'s>> {
        let users = script
            .checked
            .iter()
            .filter_map(|instance| Some((Some(instance), instance.body().ok()?)))
            .filter(|(_, body)| !body.span.in_library());
        users.chain([(None, &script.body)]).filter_map(|(instance, body)| {
            let is_kernel = body.header.space.is_some();
            let closures = if is_kernel || body.dependent { vec![] } else { closures_in_kernels(body) };
            (is_kernel || !closures.is_empty()).then_some(Suspect { instance, body, closures })
        })
    }

    /// Its refusals and warnings.
    pub fn validate(&self, checker: &mut dyn Checker, cancel: &AtomicBool) -> Vec<Diagnostic> {
        match self.instance.filter(|_| self.body.header.space.is_some()) {
            Some(instance) => validate_kernel(instance, self.body, checker, cancel)
                .unwrap_or_else(|error| vec![instance.blame(error)]),
            None => self
                .closures
                .iter()
                .filter_map(|ids| validate_closure(self.body, *ids, checker, cancel).err())
                .collect(),
        }
    }
}

/// What validation has found, in the order of the source and each place once.
pub fn verdict(mut found: Vec<Diagnostic>) -> Vec<Diagnostic> {
    found.sort_by_key(|error| (error.span, error.kind == ErrorKind::Warning));
    found.dedup_by_key(|error| error.span);
    found.into_iter().map(Diagnostic::into_refusal).collect()
}

/// The refusals and warnings of all the suspects in a script.
pub fn validate(script: &Script, checker: &mut dyn Checker, cancel: &AtomicBool) -> Vec<Diagnostic> {
    verdict(Suspect::all_in(script).flat_map(|suspect| suspect.validate(checker, cancel)).collect())
}

impl Lowering<'_> {
    /// A value of which nothing is known, but that all threads agree on it.
    pub(super) fn any_value(&mut self, ty: &Type, span: Span) -> Lowered {
        let operand = usual_operand(ty).ok_or_else(|| self.error(span, KernelError::HostOnly { call: None }))?;
        let operand = if ty.is_plain() && !is_large(ty) { Operand::Scalars } else { operand };
        self.operand(&operand, &"value".into(), ty, true, span)
    }
}
