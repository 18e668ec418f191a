//! Whole-array arithmetic: one kernel for a host's expression, or a loop for one inside a kernel.

use super::value::{Dimension, Val, View};
use super::{Context, KernelError, Lowered, Lowering, Operand, reached};
use crate::check::tree::{Body, Expr, ExprId, Header, Kind};
use crate::diagnostic::{Result, Span, bug, with_stack};
use crate::ir::{Kernel, SiteKind, Value};
use crate::types::Type;
use crate::types::arithmetic::{Binary, Compare};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// `target[p] = value[p]`, or `op=`, for each point. The target comes first among the arguments, then the leaves.
pub struct Fusion<'a> {
    pub body: &'a Arc<Body>,
    pub value: ExprId,
    pub op: Option<Binary>,
    pub target: &'a Operand,
    pub leaves: &'a [(ExprId, Operand)],
    pub element: &'a Type,
    pub rank: usize,
    pub span: Span,
}

type Leaves = FxHashMap<ExprId, Val>;

/// The parts of an array's expression that are evaluated ahead of it, in order.
pub fn fusion_leaves(body: &Body, value: ExprId) -> Vec<ExprId> {
    let (mut pending, mut leaves) = (vec![value], Vec::new());
    while let Some(id) = pending.pop() {
        match &body[id].kind {
            Kind::Elementwise(_, args) if body[id].ty.rank().is_some() => pending.extend(args.iter().rev()),
            _ => leaves.push(id),
        }
    }
    leaves
}

/// Whether the extents of a leaf may be repeated. A fixed array that is stored must have the target's own length.
pub fn broadcasts(body: &Body, leaf: ExprId) -> bool {
    !matches!(body[leaf].kind, Kind::ViewOf(_))
}

/// What an array or a scalar operand is at one point.
fn at_point(ty: &Type) -> &Type {
    if ty.rank().is_some() { ty.element() } else { ty }
}

pub fn fusion(fusion: &Fusion, context: Context) -> Result<Kernel> {
    let mut lowering = Lowering::new(fusion.body, context);
    (lowering.sites.name, lowering.frame.user_call) = ("array arithmetic".into(), fusion.span);
    reached(lowering.fused(fusion))?;
    lowering.finish()
}

/// The kernel that copies its second view to its first.
pub fn copy(element: &Type, rank: usize, views: &[Operand], context: Context) -> Result<Kernel> {
    let (span, value) = (Span::default(), ExprId(0));
    let source = Expr { kind: Kind::Scalar(0), ty: Type::Array(Arc::new(element.clone()), rank), span };
    let (exprs, locals, callees, header) = (vec![source], vec![], vec![], Header::default());
    let body = Body {
        serial: 0,
        name: "copy".into(),
        span,
        exprs,
        locals,
        callees,
        header,
        root: value,
        fast: false,
        points: None,
        dependent: false,
        block_only: None,
    };
    fusion(
        &Fusion {
            body: &Arc::new(body),
            value,
            op: None,
            target: &views[0],
            leaves: &[(value, views[1].clone())],
            element,
            rank,
            span,
        },
        context,
    )
}

impl Lowering<'_> {
    fn fused(&mut self, fusion: &Fusion) -> Lowered<()> {
        let view_type = |element: &Type, writable: bool| Type::View {
            element: Arc::new(element.clone()),
            rank: fusion.rank,
            writable,
        };
        let target =
            self.operand(fusion.target, &"result".into(), &view_type(fusion.element, true), true, fusion.span)?;
        let mut leaves = Leaves::default();
        for (id, operand) in fusion.leaves {
            let ty = &fusion.body[*id].ty;
            let ty = if ty.rank().is_some() { &view_type(ty.element(), false) } else { ty };
            let leaf = if let Operand::Target = operand {
                target.clone()
            } else {
                self.operand(operand, &"operand".into(), ty, false, fusion.span)?
            };
            leaves.insert(*id, leaf);
        }
        let name = |axis: usize| if fusion.rank == 1 { "element".into() } else { format!("index {axis}").into() };
        let point: Vec<Value> = (0..fusion.rank).map(|axis| self.axis(&name(axis), None)).collect();
        let Val::View(target) = target else { bug!("the target of a fusion is no view") };
        self.fill_point(&target, fusion.element, (fusion.op, fusion.value), &leaves, &point, fusion.span)
    }

    fn fill_point(
        &mut self,
        target: &View,
        element: &Type,
        (op, value): (Option<Binary>, ExprId),
        leaves: &Leaves,
        point: &[Value],
        span: Span,
    ) -> Lowered<()> {
        let body = self.frame.body.clone();
        let (right, place) = (self.value_at(value, leaves, point)?, self.element(target, point));
        self.update(&place, element, op, (right, at_point(&body[value].ty)), (span, span))
    }

    fn value_at(&mut self, id: ExprId, leaves: &Leaves, point: &[Value]) -> Lowered {
        let body = self.frame.body.clone();
        let (ty, span) = (at_point(&body[id].ty), body[id].span);
        match (leaves.get(&id), &body[id].kind) {
            (Some(Val::View(view)), _) => {
                let place = self.element(view, point);
                self.load(&place, ty, span)
            }
            (Some(plain), _) => Ok(plain.clone()),
            (None, Kind::Elementwise(op, args)) => {
                let args = args
                    .iter()
                    .map(|arg| Ok((with_stack(|| self.value_at(*arg, leaves, point))?, at_point(&body[*arg].ty))));
                let args = args.collect::<Lowered<Vec<_>>>()?;
                self.apply(*op, &args, ty, span)
            }
            (None, _) => bug!("a part of a fusion is neither a leaf nor an operation"),
        }
    }

    /// `target[..] = value` in a kernel. It has no memory for a copy, so the right side may not overlap the left in part.
    pub(super) fn fill(&mut self, target: ExprId, op: Option<Binary>, value: ExprId, span: Span) -> Lowered<()> {
        let body = self.frame.body.clone();
        let order = fusion_leaves(&body, value);
        let mut leaves: Leaves = order.iter().copied().zip(self.exprs(&order)?).collect();
        let view = self.view(target)?;
        for id in &order {
            let Some(Val::View(source)) = leaves.get_mut(id) else { continue };
            if *source != view && source.start.memories.iter().any(|memory| view.start.memories.contains(memory)) {
                return Err(self.error(span, KernelError::OverlappingAssignment));
            }
            self.broadcast(source, &view, broadcasts(&body, *id), span)?;
        }
        self.each_point(&view, &mut Vec::new(), span, &mut |this, point| {
            this.fill_point(&view, body[target].ty.element(), (op, value), &leaves, point, span)
        })
    }

    /// Gives `source` the axes of `target`, and checks that their extents meet.
    fn broadcast(&mut self, source: &mut View, target: &View, may_repeat: bool, span: Span) -> Lowered<()> {
        let [zero, one] = [0, 1].map(|number| self.builder.int(number));
        let new_axes = target.dimensions.len() - source.dimensions.len();
        source.dimensions.splice(0..0, vec![Dimension { extent: one, stride: zero }; new_axes]);
        let extents: Vec<Value> = target.dimensions.iter().chain(&source.dimensions).map(|it| it.extent).collect();
        for (left, right) in target.dimensions.iter().zip(&mut source.dimensions) {
            let mut holds = self.builder.compare(Compare::Eq, left.extent, right.extent);
            if may_repeat && self.builder.graph.constant(holds) != Some(1) {
                let repeats = self.builder.compare(Compare::Eq, right.extent, one);
                holds = self.builder.binary(Binary::Or, holds, repeats);
                right.stride = self.builder.select(repeats, zero, right.stride);
            }
            self.check(holds, span, SiteKind::Shapes, &extents)?;
        }
        Ok(())
    }

    fn each_point(
        &mut self,
        view: &View,
        point: &mut Vec<Value>,
        span: Span,
        visit: &mut dyn FnMut(&mut Self, &[Value]) -> Lowered<()>,
    ) -> Lowered<()> {
        let Some(dimension) = view.dimensions.get(point.len()) else { return visit(self, point) };
        self.repeat(dimension.extent, span, |this, index| {
            point.push(index);
            this.each_point(view, point, span, visit)
        })
    }
}
