//! Arithmetic on whole arrays: each expression or assignment is one launch.

use super::lending::Lending;
use crate::check::tree::{Body, ExprId, Kind};
use crate::diagnostic::{OrBug, Result, Span, bug};
use crate::interp::value::HostView;
use crate::interp::{Flow, Machine, Value};
use crate::ir::Fault;
use crate::lower::{self, Fusion, Operand};
use crate::runtime::{Array, Layout};
use crate::types::MAX_RANK;
use crate::types::arithmetic::Binary;
use smallvec::SmallVec;
use std::sync::Arc;

/// `target[p] = value[p]`, or `op=`, at every point.
struct Assignment<'b> {
    body: &'b Arc<Body>,
    /// The whole expression, whose type is not always the target's.
    id: ExprId,
    target: ExprId,
    op: Option<Binary>,
    value: ExprId,
    /// The parts of `value` that the host has evaluated.
    leaves: Vec<(ExprId, Value)>,
}

impl Assignment<'_> {
    fn span(&self) -> Span {
        self.body[self.id].span
    }

    /// The shape that all its arrays broadcast to.
    fn shape(&self) -> Result<SmallVec<[usize; MAX_RANK]>> {
        let mut shape = SmallVec::<[usize; MAX_RANK]>::new();
        for other in self.leaves.iter().filter_map(|(_, leaf)| leaf.layout()).map(Layout::extents) {
            let meet = |(a, b): (&usize, &usize)| a == b || *a == 1 || *b == 1;
            if !shape.iter().rev().zip(other.iter().rev()).all(meet) {
                return Err(Fault::of_shapes(&shape, other));
            }
            shape.insert_from_slice(0, &other[..other.len().saturating_sub(shape.len())]);
            shape
                .iter_mut()
                .rev()
                .zip(other.iter().rev())
                .filter(|(own, _)| **own == 1)
                .for_each(|(own, new)| *own = *new);
        }
        Ok(shape)
    }

    fn require_shape(&self, shape: &[usize]) -> Result<()> {
        for (id, layout) in self.leaves.iter().filter_map(|(id, leaf)| Some((*id, leaf.layout()?))) {
            if layout.extents() != shape && !(lower::broadcasts(self.body, id) && layout.broadcast(shape).is_some()) {
                return Err(Fault::of_shapes(shape, layout.extents()));
            }
        }
        Ok(())
    }
}

fn spread(layout: &Layout, target: &Layout) -> Layout {
    layout.broadcast(target.extents()).or_bug("a shape that was tested does not broadcast")
}

impl Machine<'_> {
    fn leaves(&mut self, body: &Arc<Body>, value: ExprId) -> Flow<Vec<(ExprId, Value)>> {
        lower::fusion_leaves(body, value).into_iter().map(|id| Ok((id, self.value(body, id)?))).collect()
    }

    /// The new array that an element-wise expression gives.
    pub fn compute_array(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let assignment = Assignment { body, id, target: id, op: None, value: id, leaves: self.leaves(body, id)? };
        let shape = &assignment.shape()?;
        let (layout, session) = (Layout::contiguous(shape, body[id].ty.element().size())?, self.session()?);
        let device = session.device()?.clone();
        let result = session.allocate(&device, layout, false)?;
        self.fuse(assignment, &result)?;
        Ok(Value::Array(Arc::new(result)))
    }

    pub fn fill(
        &mut self,
        body: &Arc<Body>,
        id: ExprId,
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
    ) -> Flow<()> {
        let assignment = Assignment { body, id, target, op, value, leaves: self.leaves(body, value)? };
        let view = self.value(body, target)?;
        assignment.require_shape(view.view_layout().extents())?;
        match &view {
            Value::HostView(host_view) => self.fill_on_host(assignment, host_view),
            _ => Ok(self.on_device(view).and_then(|target| self.fuse(assignment, &target))?),
        }
    }

    fn fuse(&mut self, assignment: Assignment, target: &Array) -> Result<()> {
        self.with_origin(assignment.span(), |machine| machine.launch_fusion(assignment, target))
    }

    fn launch_fusion(&mut self, mut assignment: Assignment, target: &Array) -> Result<()> {
        let (body, span) = (assignment.body, assignment.span());
        let element = body[assignment.target].ty.element();
        let is_target = |id: ExprId, array: &Array| array.is_same_view(target) && body[id].ty.element() == element;
        let mut layouts: SmallVec<[Layout; 4]> = [*target.layout()].into_iter().collect();
        for (id, leaf) in assignment.leaves.iter_mut().filter(|(_, leaf)| leaf.layout().is_some()) {
            let mut array = self.on_device(leaf.clone())?;
            // The right side counts as computed first, so it must not see what the launch writes.
            if !is_target(*id, &array) && array.overlaps(target) {
                array = Arc::new(self.duplicate(&array, body[*id].ty.element())?);
            }
            layouts.push(spread(array.layout(), target.layout()));
            *leaf = Value::Array(array);
        }
        Layout::collapse(&mut layouts);
        let rank = layouts[0].extents().len();
        self.with_launcher(|machine, super::Launcher { arguments, .. }| {
            arguments.identify(&[body.serial, assignment.id.0.into(), rank as u64]);
            arguments.array(&target.part(layouts[0]), true, false);
            let mut collapsed = layouts[1..].iter();
            for (id, leaf) in &assignment.leaves {
                match leaf {
                    Value::Array(array) if let Some(layout) = collapsed.next() => match is_target(*id, array) {
                        true => arguments.target(),
                        false => arguments.array(&array.part(*layout), false, false),
                    },
                    _ => machine.lend(arguments, leaf, &body[*id].ty, Lending::default(), &mut vec![])?,
                }
            }
            arguments.axes_over(layouts[0].extents());
            machine.submit(arguments, span, |operands, context| {
                let ids = assignment.leaves.iter().map(|(id, _)| *id);
                let leaves: Vec<(ExprId, Operand)> = ids.zip(operands[1..].iter().cloned()).collect();
                let Assignment { value, op, .. } = assignment;
                lower::fusion(
                    &Fusion { body, value, op, target: &operands[0], leaves: &leaves, element, rank, span },
                    context,
                )
            })
        })
    }

    /// A fixed array is the host's own, and small: writing to it launches nothing.
    fn fill_on_host(&mut self, mut assignment: Assignment, host_view: &HostView) -> Flow<()> {
        let body = assignment.body;
        for (id, leaf) in assignment.leaves.iter_mut().filter(|(_, leaf)| leaf.layout().is_some()) {
            let view = leaf.with_layout(spread(leaf.view_layout(), &host_view.layout));
            *leaf = self.packed_value(&view, body[*id].ty.element())?;
        }
        let (element, operand) = (body[assignment.target].ty.element(), &body[assignment.value].ty);
        let operand = if operand.rank().is_some() { operand.element() } else { operand };
        let mut packed = host_view.gather();
        for point in 0..host_view.layout.count() {
            let (mut new, offset) = (self.at_point(&assignment, assignment.value, point)?, point * element.size());
            if let Some(op) = assignment.op {
                let args = [(packed.plain_part(offset, element), element), (new, operand)];
                new = self.combine(body, op, args, assignment.span())?;
            }
            packed.set_plain_part(offset, element, &new);
        }
        Ok(self.scatter(host_view, &packed)?)
    }

    /// One element of the part `id` of the value, whose array leaves have become their packed bytes.
    fn at_point(&mut self, assignment: &Assignment, id: ExprId, point: usize) -> Flow<Value> {
        let (body, expr) = (assignment.body, &assignment.body[id]);
        if self.stack_is_low() {
            return self.on_new_stack(expr.span, |machine| machine.at_point(assignment, id, point));
        }
        let element = expr.ty.element();
        match (assignment.leaves.iter().find(|(leaf, _)| *leaf == id), &expr.kind) {
            (Some((_, packed)), _) if expr.ty.rank().is_some() => {
                Ok(packed.plain_part(point * element.size(), element))
            }
            (Some((_, leaf)), _) => Ok(leaf.clone()),
            (None, Kind::Elementwise(op, operands)) => {
                let mut args = Vec::new();
                for operand in operands {
                    let (value, ty) = (self.at_point(assignment, *operand, point)?, &body[*operand].ty);
                    args.push((value, if ty.rank().is_some() { ty.element() } else { ty }));
                }
                self.lifted(body, *op, &args, element, expr.span)
            }
            (None, _) => bug!("a part of a fusion is neither a leaf nor an operation"),
        }
    }
}
