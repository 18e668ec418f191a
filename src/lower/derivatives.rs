//! The library's rules of differentiation, and derivatives that a kernel takes itself.
//!
//! Such a function is lowered as a kernel of its own, with no space. All memory outside it counts as its buffers, and
//! the values that it captures as its inputs. Its derivative is then inlined.

use super::value::{Place, Val, View};
use super::{Lowered, Lowering, reached};
use crate::check::Instance;
use crate::check::native::DerivativeOp;
use crate::check::tree::ExprId;
use crate::derive::{self, DeriveError, Derived, Request, Role};
use crate::diagnostic::{OrBug, Span, bug};
use crate::ir::{self, Builder, Interval, Kernel, Memory, MemoryId, MemoryKind, Op, Space, Stage, Step, Stmt, Value};
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// A function as a kernel, and the values outside it that its inputs are.
struct Apart {
    kernel: Kernel,
    inputs: Vec<Value>,
}

fn is_unknown(value: &Val) -> bool {
    match value {
        Val::AnyFunction => true,
        Val::Closure(closure) => closure.captures.iter().any(is_unknown),
        Val::Bundle(parts) => parts.iter().any(is_unknown),
        Val::Scalars(_) | Val::Stored(_) | Val::Borrow(_) | Val::View(_) | Val::Text(_) => false,
    }
}

fn add_memories(value: &Val, all: &mut Vec<MemoryId>) {
    match value {
        Val::Stored(place) | Val::Borrow(place) | Val::View(View { start: place, .. }) => all.extend(&place.memories),
        Val::Closure(closure) => closure.captures.iter().for_each(|capture| add_memories(capture, all)),
        Val::Bundle(parts) => parts.iter().for_each(|part| add_memories(part, all)),
        Val::Scalars(_) | Val::AnyFunction | Val::Text(_) => {}
    }
}

impl Lowering<'_> {
    fn at_depth<T>(&mut self, derivatives: usize, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.context.derivatives, derivatives);
        let outcome = inside(self);
        self.context.derivatives = outer;
        outcome
    }

    fn floats(&mut self, value: &Val, ty: &Type, span: Span) -> Lowered<Vec<Value>> {
        let scalars = self.scalars(value, ty, span)?;
        Ok(scalars.into_iter().filter(|scalar| self.builder.graph.ty(*scalar).is_float()).collect())
    }

    /// The call of a function whose slopes the library states, if they may be needed.
    pub(super) fn call_with_slopes(
        &mut self,
        function: &Arc<Instance>,
        args: &[Val],
        span: Span,
    ) -> Lowered<Option<Val>> {
        let (Some(depth), Some(checker)) = (self.context.derivatives.checked_sub(1), &mut self.context.checker) else {
            return Ok(None);
        };
        let Some(rule) = checker.slopes(function)? else { return Ok(None) };
        let (body, rule_body) = (function.body()?, rule.body()?);
        let [ty, slopes_type] =
            [body, rule_body].map(|it| it.header.result.as_ref().or_bug("a function has no result"));
        let y = self.at_depth(depth, |this| this.call(function, args.to_vec(), span))?;
        // The rules of `sin` and `cos` call each other, which is no recursion since the depth falls.
        let was_closure = std::mem::replace(&mut self.frame.is_closure, true);
        let slopes = self.at_depth(depth, |this| this.call(&rule, [args, std::slice::from_ref(&y)].concat(), span));
        self.frame.is_closure = was_closure;
        let (mut slopes, mut floats) = (self.floats(&slopes?, slopes_type, span)?.into_iter(), Vec::new());
        for (arg, param) in args.iter().zip(&body.header.params) {
            floats.extend(self.floats(arg, &body.local(param.local).ty, span)?);
        }
        let mut with_slopes =
            |this: &mut Self, y: Value| this.builder.with_slopes(y, floats.iter().copied().zip(&mut slopes));
        let results = self.floats(&y, ty, span)?.into_iter().map(|y| with_slopes(self, y)).collect();
        self.packed(results, ty, span).map(Some)
    }

    pub(super) fn derivative(&mut self, op: DerivativeOp, ids: &[ExprId], id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        let (ty, span, last) = (&body[id].ty, self.user_span(body[id].span), ids.len() - 1);
        if self.is_host() && op != DerivativeOp::StopGradient || !ty.is_plain() || !body[ids[last]].ty.is_plain() {
            return Err(self.host_only(id));
        }
        let args = self.exprs(ids)?;
        match op {
            DerivativeOp::StopGradient if self.context.derivatives == 0 => Ok(args[0].clone()),
            DerivativeOp::StopGradient => {
                let mut scalars = self.scalars(&args[0], ty, span)?;
                for scalar in &mut scalars {
                    if self.builder.graph.ty(*scalar).is_float() {
                        *scalar = self.builder.with_slopes(*scalar, []);
                    }
                }
                self.packed(scalars, ty, span)
            }
            DerivativeOp::WithGradient if self.context.derivatives > 0 => {
                self.step(&args, &body[ids[last]].ty, ty, span)
            }
            DerivativeOp::WithGradient | DerivativeOp::Checkpoint => {
                self.call_value(&args[0], vec![args[last].clone()], ty, span)
            }
            DerivativeOp::Jvp | DerivativeOp::Vjp if is_unknown(&args[0]) => self.any_value(ty, span),
            DerivativeOp::Jvp | DerivativeOp::Vjp => {
                let types = [&body[ids[1]].ty, ty.part(0).or_bug("a product gives no pair").0];
                match self.differentiate(op == DerivativeOp::Jvp, &args, types, span) {
                    Ok(scalars) => self.packed(scalars.into(), ty, span),
                    Err(super::Stop::Error(error))
                        if self.lacks_constants && error.facts().any(|it| matches!(it, DeriveError::OpenLoop)) =>
                    {
                        self.any_value(ty, span)
                    }
                    Err(super::Stop::Error(error)) => Err(error.at(span).into()),
                    Err(stop) => Err(stop),
                }
            }
            DerivativeOp::Linear | DerivativeOp::WithRules | DerivativeOp::Varies => Err(self.host_only(id)),
        }
    }

    /// `with_gradient` of `[f, backward, x]`, in code that may be differentiated.
    fn step(&mut self, args: &[Val], x_type: &Type, y_type: &Type, span: Span) -> Lowered {
        let (y, x) =
            (self.call_value(&args[0], vec![args[2].clone()], y_type, span)?, self.scalars(&args[2], x_type, span)?);
        let [dy, dx] = [y_type, x_type].map(|ty| self.new_local(&"derivative".into(), ty).memories[0]);
        let given = Val::Bundle([Val::Scalars(x.clone()), args[1].clone()].into());
        let Apart { kernel, mut inputs } = self.apart(&given, self.context.derivatives - 1, dx, |this, given| {
            let (Val::Bundle(given), dy, dx) = (given, this.start_of(dy), this.start_of(dx)) else { bug!("no pair") };
            let x = this.scalars(&given[0], x_type, span)?;
            let args = vec![this.packed(x, x_type, span)?, this.load(&dy, y_type, span)?];
            let share = this.call_value(&given[1], args, x_type, span)?;
            this.store(&dx, &share, x_type, span)
        })?;
        let (mut captured, builder) = (Vec::new(), &mut self.builder);
        args[..2].iter().for_each(|function| add_memories(function, &mut captured));
        captured.retain(|memory| !matches!(builder.memories[memory.index()].kind, MemoryKind::Constant(_)));
        args[0].each_value(&mut |value| inputs.push(value));
        let passed = x_type.scalars().into_iter().zip(x).filter(|(_, value)| builder.graph.constant(*value).is_none());
        let stage = |((ty, offset), _): ((Scalar, usize), _)| {
            if ty.is_float() { Stage::Argument(offset as u32) } else { Stage::Input }
        };
        let stages = Vec::from_iter(passed.map(stage)).into_iter().chain(std::iter::repeat(Stage::Input));
        // The chain starts from a value of this very place, so that it is not moved out of a loop.
        let unset = builder.variable(Scalar::F32, Interval::of(Scalar::F32));
        let start = builder.get(unset);
        let chain = stages
            .zip(inputs)
            .fold(start, |chain, (stage, input)| builder.value(Op::Step(stage, chain, input), Scalar::F32));
        let end = builder.value(Op::Step(Stage::End(self.sites.steps.len() as u32), chain, chain), Scalar::F32);
        let adjoints = [(dy.index(), y_type.clone()), (dx.index(), x_type.clone())];
        self.sites.steps.push(Step { kernel, adjoints, captured, span });
        let mut results = self.scalars(&y, y_type, span)?;
        for (result, (ty, offset)) in results.iter_mut().zip(y_type.scalars()).filter(|(_, (ty, _))| ty.is_float()) {
            *result = self.builder.value(Op::Step(Stage::Result(offset as u32), *result, end), ty);
        }
        self.packed(results, y_type, span)
    }

    /// New memory that holds a value, or else zeros.
    fn holding(&mut self, value: Option<&Val>, ty: &Type, span: Span) -> Lowered<Place> {
        let (place, zero) = (self.new_local(&"derivative".into(), ty), self.constant(ty, &vec![0; ty.size()].into()));
        self.store(&place, value.unwrap_or(&zero), ty, span).map(|()| place)
    }

    /// The scalars of `jvp` or `vjp` of `[f, x, seed]`, where `x` and `f(x)` have these types.
    fn differentiate(
        &mut self,
        is_forward: bool,
        args: &[Val],
        [x_type, y_type]: [&Type; 2],
        span: Span,
    ) -> Lowered<Vec<Value>> {
        let (x, y) = (self.holding(Some(&args[1]), x_type, span)?, self.holding(None, y_type, span)?);
        let dx = self.holding(is_forward.then_some(&args[2]), x_type, span)?;
        let dy = self.holding((!is_forward).then_some(&args[2]), y_type, span)?;
        let [x_id, y_id] = [&x, &y].map(|place| place.memories[0]);
        let outside: Vec<MemoryId> = (0..self.builder.memories.len() as u32).map(MemoryId).collect();
        let Apart { kernel, inputs } = self.apart(&args[0], self.context.derivatives + 1, y_id, |this, f| {
            let (x, y) = (this.start_of(x_id), this.start_of(y_id));
            let x = this.load(&x, x_type, span)?;
            let result = this.call_value(f, vec![x], y_type, span)?;
            this.store(&y, &result, y_type, span)
        })?;
        let (keeps_rules, cancel, buffers) = (self.context.derivatives > 0, self.context.cancel, &[x_id.index()]);
        let request = Request {
            stale: &[],
            is_brief: false,
            buffers,
            inputs: &[],
            input_count: inputs.len(),
            sites: &self.sites,
            outer_levels: self.context.derivatives,
            cancel,
        };
        let derived = if is_forward {
            vec![derive::forward(&kernel, request)?.derived]
        } else {
            derive::inline(&mut self.builder, &kernel, &inputs, &outside, keeps_rules, cancel);
            derive::reverse(&kernel, request)?.launches
        };
        for Derived { kernel, roles } in derived {
            let memory = |role: &Role| match *role {
                Role::Primal(buffer) => outside[buffer],
                Role::Shadow(buffer) => if buffer == x_id.index() { &dx } else { &dy }.memories[0],
                Role::Extra(_) => bug!("a derivative in a kernel needs an array"),
            };
            derive::inline(
                &mut self.builder,
                &kernel,
                &inputs,
                &Vec::from_iter(roles.iter().map(memory)),
                keeps_rules,
                cancel,
            );
        }
        self.still_running()?;
        let (primal, shadow, ty) = if is_forward { (&y, dy, y_type) } else { (&x, dx, x_type) };
        for offset in ty.tags_of_floats() {
            let ([from, to], byte) =
                ([primal, &shadow].map(|place| self.moved(place, offset)), &Type::Scalar(Scalar::U8));
            let tag = self.load(&from, byte, span)?;
            self.store(&to, &tag, byte, span)?;
        }
        Ok([self.load_scalars(&y, y_type, span)?, self.load_scalars(&shadow, ty, span)?].concat())
    }

    /// Lowers what `inside` does with `captured` as a kernel of its own. Outside itself it may write only `result`.
    fn apart(
        &mut self,
        captured: &Val,
        derivatives: usize,
        result: MemoryId,
        inside: impl FnOnce(&mut Self, &Val) -> Lowered<()>,
    ) -> Lowered<Apart> {
        let (mut inner, mut inputs, graph) = (Builder::new(false), Vec::new(), &self.builder.graph);
        let as_buffer = |(buffer, memory): (usize, &Memory)| match memory.kind {
            MemoryKind::Constant(_) => memory.clone(),
            _ => Memory { kind: MemoryKind::Global { buffer, view: None }, ..memory.clone() },
        };
        inner.memories = self.builder.memories.iter().enumerate().map(as_buffer).collect();
        let mut pass = |value: Value| match graph.constant(value) {
            Some(bits) => inner.constant(graph.ty(value), bits),
            None => {
                inputs.push(value);
                inner.input(inputs.len() - 1, graph.ty(value), graph.range(value))
            }
        };
        let (captured, point) = (captured.map_values(&mut pass), self.space.point.iter().copied().map(pass).collect());
        let (constants, frozen) = (self.constants.clone(), self.frozen.clone());
        let (outer, space) = (
            std::mem::replace(&mut self.builder, inner),
            std::mem::replace(&mut self.space, Space { point, ..Space::default() }),
        );
        let (pure_results, was_differentiated) =
            (std::mem::take(&mut self.pure_results), std::mem::replace(&mut self.is_differentiated, true));
        let outcome = self.at_depth(derivatives, |this| reached(inside(this, &captured)));
        let inner = std::mem::replace(&mut self.builder, outer);
        (self.space, self.constants, self.frozen) = (space, constants, frozen);
        (self.pure_results, self.is_differentiated) = (pure_results, was_differentiated);
        outcome?;
        let mut kernel = inner.finish(Space::default(), Arc::default());
        ir::promote_locals(&mut kernel);
        let mut write = None;
        ir::each_statement(&kernel.body, &mut |statement| {
            if let Stmt::Store(address, _) | Stmt::Atomic { address, .. } = statement {
                let is_outside = kernel.memory(address.memory).is_global() && address.memory != result;
                write = write.or(is_outside.then_some(address.span));
            }
        });
        write.map_or(Ok(Apart { kernel, inputs }), |span| Err(DeriveError::Frozen.at(span).into()))
    }
}
