//! A kernel's parameters, extents and space.

use super::calls::behind_borrow;
use super::value::{Closure, Dimension, Val, View};
use super::{Context, Lowered, Lowering, MAX_EXTENT, Operand, reached};
use crate::check::tree::{Body, ExprId, ExtentRule, Range};
use crate::diagnostic::{OrBug, Result, Span, bug, with_stack};
use crate::ir::{Interval, Kernel, MemoryKind, Op, SharedSize, Value, ViewInputs};
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};
use std::rc::Rc;
use std::sync::Arc;

/// The raw kernel for these arguments. The caller checks the extents and evaluates the ranges at each launch.
pub fn kernel(body: &Arc<Body>, operands: &[Operand], context: Context) -> Result<Kernel> {
    let mut lowering = Lowering::new(body, context);
    let args = lowering.arguments(operands);
    reached(args.and_then(|args| lowering.kernel_body(args)))?;
    lowering.finish()
}

impl Lowering<'_> {
    pub(super) fn next_input(&mut self, ty: Scalar, range: Interval) -> Value {
        self.inputs += 1;
        self.builder.input(self.inputs - 1, ty, range)
    }

    fn extent_inputs(&mut self, count: usize) -> Vec<Value> {
        (0..count).map(|_| self.next_input(Scalar::I64, Interval::new(0, MAX_EXTENT as i128))).collect()
    }

    pub(super) fn next_buffer(&mut self, view: Option<ViewInputs>) -> MemoryKind {
        self.buffers += 1;
        MemoryKind::Global { buffer: self.buffers - 1, view }
    }

    pub(super) fn arguments(&mut self, operands: &[Operand]) -> Lowered<Vec<Val>> {
        let body = self.frame.body.clone();
        let locals = body.header.params.iter().map(|param| body.local(param.local));
        locals
            .zip(operands)
            .map(|(local, operand)| self.operand(operand, &local.name, &local.ty, false, body.span))
            .collect()
    }

    /// Takes the inputs and buffers of one argument. `writable` is what a borrow around it allows.
    pub(super) fn operand(
        &mut self,
        operand: &Operand,
        name: &Arc<str>,
        ty: &Type,
        writable: bool,
        span: Span,
    ) -> Lowered {
        let writable =
            if let Type::View { writable, .. } | Type::Ref { writable, .. } = ty { *writable } else { writable };
        let (target, rank) = (behind_borrow(ty), ty.rank().or(behind_borrow(ty).rank()).unwrap_or(1));
        let inputs = ViewInputs { first: self.inputs, rank };
        Ok(match operand {
            Operand::Scalars => Val::Scalars(
                target.scalars().into_iter().map(|(scalar, _)| self.next_input(scalar, Interval::of(scalar))).collect(),
            ),
            Operand::Constant(bytes) => self.constant(target, bytes),
            Operand::Buffer => {
                let (kind, is_borrow) = (self.next_buffer(None), matches!(ty, Type::Ref { .. }));
                let place = self.new_memory(name, kind, target.innermost(), writable && is_borrow);
                self.builder.memories[place.memories[0].index()].row_size = Some(target.size() as u64);
                if is_borrow { Val::Borrow(place) } else { self.load(&place, target, span)? }
            }
            Operand::View | Operand::ConstantView(_) => {
                let (kind, mut numbers) = (self.next_buffer(Some(inputs)), self.extent_inputs(rank));
                numbers.extend((0..rank).map(|_| self.next_input(Scalar::I64, Interval::new(0, i64::MAX.into()))));
                if let Operand::ConstantView(fixed) = operand {
                    numbers.iter_mut().zip(fixed).for_each(|(number, fixed)| *number = self.builder.int(*fixed as i64));
                }
                let dimensions =
                    (0..rank).map(|axis| Dimension { extent: numbers[axis], stride: numbers[rank + axis] }).collect();
                Val::View(View {
                    start: self.new_memory(name, kind, target.element(), writable),
                    dimensions,
                    folded: None,
                })
            }
            Operand::Turned(turns, view) => {
                let Val::View(mut view) = self.operand(view, name, ty, writable, span)? else {
                    bug!("no view is turned")
                };
                for (axis, Dimension { extent, stride }) in view.dimensions.iter_mut().enumerate() {
                    if turns.flipped >> axis & 1 != 0 {
                        let last = self.builder.binary_by(Binary::Sub, *extent, 1);
                        view.start = self.stepped(&view.start, last, *stride);
                        *stride = self.builder.binary_by(Binary::Mul, *stride, -1);
                    } else if turns.repeated >> axis & 1 != 0 {
                        *stride = self.builder.int(0);
                    }
                }
                Val::View(view)
            }
            Operand::Shared => {
                let (extents, mut stride, mut dimensions) =
                    (self.extent_inputs(rank), self.builder.int(ty.element().size() as i64), Vec::new());
                for extent in extents.into_iter().rev() {
                    dimensions.insert(0, Dimension { extent, stride });
                    stride = self.builder.binary(Binary::Mul, stride, extent);
                }
                Val::View(View {
                    start: self.new_memory(name, MemoryKind::Shared(SharedSize::Launch(inputs)), ty.element(), true),
                    dimensions,
                    folded: None,
                })
            }
            Operand::Bundle(parts) => {
                let part = |(number, (operand, (ty, _))): (usize, (&Operand, (&Type, usize)))| {
                    let name = target
                        .fields()
                        .get(number)
                        .map_or(format!("{name}[{number}]"), |field| format!("{name}.{}", field.name));
                    with_stack(|| self.operand(operand, &name.into(), ty, writable, span))
                };
                Val::Bundle(parts.iter().zip(target.parts()).enumerate().map(part).collect::<Lowered<_>>()?)
            }
            Operand::Text(text) => Val::Text(text.clone()),
            Operand::Closure { body, id, captures } => {
                let closure = body.closure(*id).or_bug("a closure's operand does not lead to a closure");
                let locals = closure.captures.iter().map(|(local, _)| body.local(*local));
                let captures = captures
                    .iter()
                    .zip(locals)
                    .map(|(operand, local)| with_stack(|| self.operand(operand, &local.name, &local.ty, false, span)));
                Val::Closure(Rc::new(Closure {
                    body: body.clone(),
                    id: *id,
                    captures: captures.collect::<Lowered<_>>()?,
                }))
            }
            Operand::AnyFunction => Val::AnyFunction,
            Operand::Target => bug!("a target is an operand outside a fusion"),
        })
    }

    /// The value of a header's expression, if the host can compute it from the inputs. The host has made its checks.
    fn invariant(&mut self, id: ExprId) -> Option<Value> {
        self.builder.begin_trial();
        let value = self.scalar(id).ok();
        self.builder.end_trial();
        value.filter(|value| self.builder.graph.is_invariant(*value))
    }

    fn is_plain_sum(&self, value: Value) -> bool {
        match self.builder.graph.op(value) {
            Op::Binary(Binary::Add | Binary::Sub, a, b) => {
                with_stack(|| self.is_plain_sum(a)) && self.builder.graph.constant(b).is_some()
            }
            op => matches!(op, Op::Input(_) | Op::Constant(_)),
        }
    }

    /// Adds an axis to the space, and gives its index as the source sees it.
    pub(super) fn axis(&mut self, name: &Arc<str>, range: Option<&Range>) -> Value {
        let [start, step] = [(); 2].map(|()| self.next_input(Scalar::I64, Interval::of(Scalar::I64)));
        let count = self.next_input(Scalar::I64, Interval::new(1, i64::MAX.into()));
        let mut known = |id: Option<ExprId>, default: i64| {
            if let Some(id) = id { self.invariant(id) } else { Some(self.builder.int(default)) }
        };
        let (start, step) = (
            known(range.and_then(|range| range.start), 0).unwrap_or(start),
            known(range.and_then(|range| range.step), 1).unwrap_or(step),
        );
        let limit = range.filter(|range| range.step.is_none()).and_then(|range| {
            let end = self.invariant(range.end?)?;
            let distance = self.builder.binary(Binary::Sub, end, start);
            Some(self.builder.binary_by(Binary::Add, distance, range.inclusive.into()))
        });
        let axis = self.builder.axis(Scalar::I64, count, limit.unwrap_or(count));
        self.space.axes.push(axis);
        let index = self.builder.scaled_sum(axis.index, step, start);
        self.name_index(name, index)
    }

    fn name_index(&mut self, name: &Arc<str>, index: Value) -> Value {
        self.sites.indices.push(name.clone());
        self.space.point.push(index);
        index
    }

    pub(super) fn add_threads(&mut self, count: usize) -> Value {
        let thread = self.builder.thread_index(Scalar::I64, count);
        self.space.threads = Some((thread, count));
        thread
    }

    pub(super) fn kernel_body(&mut self, mut args: Vec<Val>) -> Lowered {
        let body = self.frame.body.clone();
        let (header, span) = (&body.header, body.span);
        header.params.iter().zip(&args).try_for_each(|(param, arg)| self.bind(param.local, arg.clone(), span))?;
        for extent in &header.extents {
            let Val::View(view) = &mut args[extent.param] else { bug!("an argument with extents is no view") };
            let found = &mut view.dimensions[extent.axis].extent;
            match extent.rule {
                ExtentRule::Binds(local) => self.bind(local, (*found).into(), span)?,
                ExtentRule::Equals(_) if self.builder.graph.constant(*found).is_some() => {}
                ExtentRule::Equals(expected) => {
                    *found = self.invariant(expected).filter(|value| self.is_plain_sum(*value)).unwrap_or(*found);
                    if let (Some(len), true) =
                        (self.builder.graph.constant(*found), extent.axis + 1 == view.dimensions.len())
                    {
                        let memory = &mut self.builder.memories[view.start.memories[0].0 as usize];
                        memory.row_size = len.checked_mul(memory.element_size as u64);
                    }
                    self.bind(header.params[extent.param].local, args[extent.param].clone(), span)?;
                }
            }
        }
        let space = header.space.as_ref().or_bug("a function is lowered as a kernel");
        let mut indices: Vec<_> = space
            .axes
            .iter()
            .map(|(local, range)| (*local, self.axis(&body.local(*local).name, Some(range))))
            .collect();
        let mut inner: i64 = space.threads.iter().map(|(_, count)| count).product();
        if !space.threads.is_empty() {
            let thread = self.add_threads(inner as usize);
            self.sites.thread_indices = space.threads.len();
            for (number, (local, count)) in space.threads.iter().enumerate() {
                inner /= count;
                let index = self.builder.binary_by(Binary::Div, thread, inner);
                let index = if number == 0 { index } else { self.builder.binary_by(Binary::Rem, index, *count) };
                indices.push((*local, self.name_index(&body.local(*local).name, index)));
            }
        }
        indices.into_iter().try_for_each(|(local, index)| self.bind(local, index.into(), span))?;
        self.with_exit(span, |this| this.expr(body.root))
    }
}
