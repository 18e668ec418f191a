//! The library's functions that have no body.

use super::calls::behind_borrow;
use super::value::{Place, Scalars, Val};
use super::{KernelError, Lowered, Lowering, Mode, Stop, reached};
use crate::check::native::{BlockOp, Native};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::derive::DeriveError;
use crate::diagnostic::{OrBug, Span, bug};
use crate::ir::{Effects, Op, Scope, Stmt, Value, WARP};
use crate::types::arithmetic::{Atomic, Binary, Compare};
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
                let view = if let Kind::ToArray(view) = body[args[0]].kind { view } else { args[0] };
                Ok(Val::Scalars(self.view(view)?.dimensions.iter().map(|dimension| dimension.extent).collect()))
            }
            Native::InKernel => Ok(self.builder.bool(!self.is_host()).into()),
            Native::MayApproximate => Ok(self.builder.bool(self.is_fast() && self.context.approximate).into()),
            Native::Block(BlockOp::Tile(op)) => {
                let (values, types) = (self.exprs(args)?, args.iter().map(|arg| &body[*arg].ty).collect::<Vec<_>>());
                self.tile_operation(op, &values, &types, ty, self.user_span(span))
            }
            Native::Block(op) => {
                let values = self.exprs(args)?;
                self.block_operation(op, &values, ty, self.user_span(span))
            }
            Native::Derivative(op) => self.derivative(op, args, id),
            Native::Host(_) | Native::Cluster(_) | Native::Registered(_) => Err(self.host_only(id)),
            Native::List(_) | Native::Text(_) | Native::File(_) => Err(self.host_only(id)),
            Native::Query(_) => bug!("the checker has left a query unanswered"),
        }
    }

    /// Builds each scalar of the result from the bytes of those that it overlaps.
    fn bitcast(&mut self, value: &Val, from: &Type, to: &Type, span: Span) -> Lowered {
        let sources: Vec<((Scalar, usize), Value)> =
            from.scalars().into_iter().zip(self.scalars(value, from, span)?).collect();
        let mut results = Scalars::new();
        for (scalar, start) in to.scalars() {
            let first = sources.partition_point(|((source, offset), _)| offset + source.size() <= start);
            let mut bits = self.builder.constant(scalar.unsigned(), 0);
            for ((source, offset), value) in
                sources[first..].iter().take_while(|((_, offset), _)| *offset < start + scalar.size())
            {
                let piece = self.builder.bitcast(*value, source.unsigned());
                let piece = self.builder.binary_by(Binary::Shr, piece, 8 * start.saturating_sub(*offset) as i64);
                let piece = self.builder.cast(piece, scalar.unsigned());
                let piece = self.builder.binary_by(Binary::Shl, piece, 8 * offset.saturating_sub(start) as i64);
                bits = self.builder.or(bits, piece);
            }
            results.push(self.builder.bitcast(bits, scalar));
        }
        self.packed(results, to, span)
    }

    fn atomic(&mut self, op: Atomic, args: &[ExprId], span: Span) -> Lowered {
        let ty = behind_borrow(&self.frame.body[args[0]].ty).scalar();
        let (Val::Borrow(place), Some(ty)) = (self.expr(args[0])?, ty) else {
            return Err(self.error(span, KernelError::NotWritable));
        };
        let operands = args[1..].iter().map(|arg| self.scalar(*arg)).collect::<Lowered<Vec<Value>>>()?;
        let zero = self.builder.constant(ty, 0);
        let (expected, operand) = (*operands.first().unwrap_or(&zero), *operands.last().unwrap_or(&zero));
        if op != Atomic::Load {
            self.require_writable(&place, span)?;
        }
        if ty.is_half() {
            return self.add_half(&place, operand, span);
        }
        let old =
            self.access(&place, ty, span, |this, address| Some(this.builder.atomic(op, address, operand, expected)));
        Ok(old.filter(|_| op != Atomic::Store).map_or(Val::unit(), Val::from))
    }

    /// `atomic_add` of a half float swaps its bits until no other thread has come in between.
    fn add_half(&mut self, place: &Place, addend: Value, span: Span) -> Lowered {
        let half = self.builder.graph.ty(addend);
        let atomic = |this: &mut Self, op: Atomic, new: Value, expected: Value| {
            let old = this.access(place, Scalar::U16, span, |this, address| {
                Some(this.builder.atomic(op, address, new, expected))
            });
            old.or_bug("an atomic operation gives nothing")
        };
        self.with_exit(span, |this| {
            let (ty, zero) = (Type::Scalar(half), this.builder.constant(Scalar::U16, 0));
            this.builder.begin_loop(&Effects::default());
            let before = atomic(this, Atomic::Load, zero, zero);
            let old = Val::from(this.builder.bitcast(before, half));
            let sum =
                this.apply(Operation::Binary(Binary::Add), &[(old.clone(), &ty), (addend.into(), &ty)], &ty, span)?;
            let sum = this.scalars(&sum, &ty, span)?[0];
            let after = this.builder.bitcast(sum, Scalar::U16);
            let found = atomic(this, Atomic::CompareSwap, after, before);
            let is_swapped = this.builder.compare(Compare::Eq, found, before);
            this.builder.begin_if(is_swapped, span);
            reached(this.leave(this.frame.exits.len() - 1, &old, span))?;
            this.builder.end_if();
            this.builder.end_loop();
            Err(Stop::Unreachable)
        })
    }

    /// A thread's number, and how many its block has.
    pub(super) fn require_block(&self, span: Span) -> Lowered<(Value, usize)> {
        if self.is_differentiated {
            return Err(DeriveError::BlockOperation.at(self.user_span(span)).into());
        }
        self.space.threads.ok_or_else(|| self.error(span, KernelError::BlockOnly { kernel: self.kernel_name() }))
    }

    fn block_operation(&mut self, op: BlockOp, args: &[Val], ty: &Type, span: Span) -> Lowered {
        let (thread, count) = self.require_block(span)?;
        let is_warp = matches!(op, BlockOp::WarpBarrier | BlockOp::RequireWarpUniform | BlockOp::WarpUniform);
        let scope = if is_warp { Scope::Warp } else { Scope::Block };
        let mut last = thread;
        args.iter().for_each(|arg| arg.each_value(&mut |value| last = value));
        match op {
            BlockOp::Tile(_) => bug!("an operation on tiles is taken for one on scalars"),
            BlockOp::Thread => return Ok(thread.into()),
            BlockOp::BlockSize => return Ok(self.builder.int(count as i64).into()),
            BlockOp::Barrier | BlockOp::WarpBarrier => self.builder.emit(Stmt::Barrier(scope, span)),
            BlockOp::RequireWholeWarps if count % WARP != 0 && self.mode != Mode::StandIn => {
                return Err(self.error(span, KernelError::PartialWarp { threads: count }));
            }
            BlockOp::RequireWholeWarps => {}
            BlockOp::RequireBlockUniform | BlockOp::RequireWarpUniform => {
                // Even with nothing to compare, this says which threads must get here together.
                let nothing = self.builder.bool(true);
                self.builder.emit(Stmt::Require(scope, nothing, span));
                args[0].each_value(&mut |value| self.builder.emit(Stmt::Require(scope, value, span)));
            }
            BlockOp::WarpProduct => {
                let mut operands = Vec::new();
                args.iter().for_each(|arg| arg.each_value(&mut |value| operands.push(value)));
                let operands = operands.try_into().ok().or_bug("a warp's product is not of seven scalars");
                let results = (0..4).map(|element| self.warp_product(thread, element, operands, span)).collect();
                return self.packed(results, ty, span);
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

    /// A GPU has an instruction for this. Elsewhere a lane collects its factors from the lanes that hold them.
    fn warp_product(&mut self, thread: Value, element: u8, operands: [Value; 7], span: Span) -> Value {
        let builder = &mut self.builder;
        if self.context.approximate {
            let result = builder.result(Scalar::F64);
            builder.emit(Stmt::WarpProduct { result, element, operands, span });
            return result;
        }
        let (thread, element) = (builder.cast(thread, Scalar::I32), usize::from(element));
        let (row, column) = (builder.binary_by(Binary::And, thread, 28), builder.binary_by(Binary::Shl, thread, 3));
        let factors = [(operands[element / 2], row, 0), (operands[2], column, element as i64 % 2 * 4)];
        (0..4).fold(operands[3 + element], |total, p| {
            let [x, y] = factors.map(|(value, first, skipped)| {
                let (lane, result) = (builder.binary_by(Binary::Add, first, skipped + p), builder.result(Scalar::F64));
                builder.emit(Stmt::Shuffle { result, value, lane, span });
                result
            });
            builder.value(Op::Fma(x, y, total), Scalar::F64)
        })
    }
}
