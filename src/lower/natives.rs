//! The library's functions that have no body.

use super::calls::behind_borrow;
use super::value::{Scalars, Val};
use super::{Lowered, Lowering};
use crate::check::native::{BlockOp, Native};
use crate::check::tree::{ExprId, Operation};
use crate::diagnostic::Span;
use crate::ir::{Scope, Stmt, Value, WARP};
use crate::types::arithmetic::{Atomic, Binary};
use crate::types::{Scalar, Type};

impl Lowering<'_> {
    pub(super) fn native(&mut self, native: Native, args: &[ExprId], id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        let (ty, span) = (&body[id].ty, body[id].span);
        match native {
            Native::Unary(_) | Native::Binary(_) | Native::Fma | Native::Approximate(_) => {
                self.operation(Operation::Native(native), args, id)
            }
            Native::Bitcast => {
                let value = self.expr(args[0])?;
                self.bitcast(&value, &body[args[0]].ty, ty, span)
            }
            Native::Atomic(op) => self.atomic(op, args, span),
            Native::Fence => {
                self.builder.emit(Stmt::Fence);
                Ok(Val::unit())
            }
            Native::Shape => {
                Ok(Val::Scalars(self.view(args[0])?.dimensions.iter().map(|dimension| dimension.extent).collect()))
            }
            Native::InKernel => Ok(self.builder.bool(true).into()),
            Native::MayApproximate => Ok(self.builder.bool(self.frame.fast && self.context.approximate).into()),
            Native::Block(op) => {
                let values = self.exprs(args)?;
                self.block_operation(op, &values, ty, self.user_span(span))
            }
            _ => Err(self.host_only(id)),
        }
    }

    /// Builds each scalar of the result from the bytes of those that it overlaps.
    fn bitcast(&mut self, value: &Val, from: &Type, to: &Type, span: Span) -> Lowered {
        let sources: Vec<((Scalar, usize), Value)> =
            from.scalars().into_iter().zip(self.scalars(value, from, span)?).collect();
        let mut results = Scalars::new();
        for (scalar, at) in to.scalars() {
            let first = sources.partition_point(|((own, offset), _)| offset + own.size() <= at);
            let mut bits = self.builder.constant(scalar.unsigned(), 0);
            for ((own, offset), value) in
                sources[first..].iter().take_while(|((_, offset), _)| *offset < at + scalar.size())
            {
                let piece = self.builder.bitcast(*value, own.unsigned());
                let piece = self.builder.binary_by(Binary::Shr, piece, 8 * at.saturating_sub(*offset) as i64);
                let piece = self.builder.cast(piece, scalar.unsigned());
                let piece = self.builder.binary_by(Binary::Shl, piece, 8 * offset.saturating_sub(at) as i64);
                bits = self.builder.or(bits, piece);
            }
            results.push(self.builder.bitcast(bits, scalar));
        }
        self.packed(results, to, span)
    }

    fn atomic(&mut self, op: Atomic, args: &[ExprId], span: Span) -> Lowered {
        let ty = behind_borrow(&self.frame.body[args[0]].ty).scalar();
        let (Val::Borrow(place), Some(ty)) = (self.expr(args[0])?, ty) else {
            return Err(self.not_writable(span).into());
        };
        let operands = args[1..].iter().map(|arg| self.scalar(*arg)).collect::<Lowered<Vec<Value>>>()?;
        let zero = self.builder.constant(ty, 0);
        let (expected, operand) = (*operands.first().unwrap_or(&zero), *operands.last().unwrap_or(&zero));
        if op != Atomic::Load {
            self.require_writable(&place, span)?;
        }
        let old = self.access(&place, ty, span, |own, at| {
            let result = own.builder.result(ty);
            own.builder.emit(Stmt::Atomic { result, op, at, operand, expected });
            Some(result)
        });
        Ok(old.filter(|_| op != Atomic::Store).map_or(Val::unit(), Val::from))
    }

    /// A thread's number, and how many its block has.
    pub(super) fn require_block(&self, span: Span) -> Lowered<(Value, usize)> {
        let message = format!("only a block kernel can do this, and `{}` is a flat kernel", self.sites.name);
        self.space.threads.ok_or_else(|| {
            self.error(span, message).help("a block kernel has `blocks` and `threads` in its header").into()
        })
    }

    fn block_operation(&mut self, op: BlockOp, args: &[Val], ty: &Type, span: Span) -> Lowered {
        let (thread, count) = self.require_block(span)?;
        let is_warp = matches!(op, BlockOp::WarpBarrier | BlockOp::RequireWarpUniform | BlockOp::WarpUniform);
        let scope = if is_warp { Scope::Warp } else { Scope::Block };
        let mut last = thread;
        args.iter().for_each(|arg| arg.each_value(&mut |value| last = value));
        match op {
            BlockOp::Thread => return Ok(thread.into()),
            BlockOp::BlockSize => return Ok(self.builder.int(count as i64).into()),
            BlockOp::Barrier | BlockOp::WarpBarrier => self.builder.emit(Stmt::Barrier(scope, span)),
            BlockOp::RequireWholeWarps if count % WARP != 0 && !self.is_stand_in => {
                return Err(self.error(span, format!("a warp operation needs a block of whole warps, and {count} threads are no multiple of {WARP}")).into());
            }
            BlockOp::RequireWholeWarps => {}
            BlockOp::RequireBlockUniform | BlockOp::RequireWarpUniform => {
                // Even with nothing to compare, this says which threads must get here together.
                let nothing = self.builder.bool(true);
                self.builder.emit(Stmt::Require(scope, nothing, span));
                args[0].each_value(&mut |value| self.builder.emit(Stmt::Require(scope, value, span)));
            }
            BlockOp::Ballot => {
                let result = self.builder.result(Scalar::U32);
                self.builder.emit(Stmt::Ballot { result, test: last, span });
                return Ok(result.into());
            }
            BlockOp::Shuffle | BlockOp::BlockUniform | BlockOp::WarpUniform => {
                let lane = (op == BlockOp::Shuffle).then(|| self.builder.cast(last, Scalar::I32));
                let mut scalars = self.scalars(&args[0], ty, span)?;
                for scalar in &mut scalars {
                    let (value, result) = (*scalar, self.builder.result(self.builder.graph.ty(*scalar)));
                    self.builder.emit(lane.map_or(Stmt::Uniform { scope, result, value }, |lane| Stmt::Shuffle {
                        result,
                        value,
                        lane,
                        span,
                    }));
                    *scalar = result;
                }
                return self.packed(scalars, ty, span);
            }
        }
        Ok(Val::unit())
    }
}
