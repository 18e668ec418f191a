//! Tiles, and their products and stores. A `Tile` is a bundle of a view and a corner, and is read only by `mma`.

use super::value::{Val, View};
use super::{KernelError, Lowered, Lowering, Mode};
use crate::check::native::TileNative;
use crate::diagnostic::{OrBug, Span, bug};
use crate::ir::{Factor, MemoryId, Product, Stmt, Tile, TileOp, Value};
use crate::types::{Scalar, Type};
use std::rc::Rc;

/// A tile's extents are multiples of the first, up to the second.
pub const TILE_EXTENTS: (usize, usize) = (64, 256);

/// A tile whose memory may be one of several.
struct Placed<'v> {
    view: &'v View,
    corner: [Value; 2],
    element: Scalar,
    shape: [usize; 2],
}

/// The element and the shape of a `Tile<T, R, C>`, or of the matrix that a fragment `[T; 2, C]` is a part of.
fn dimensions(ty: &Type, threads: usize) -> (&Type, [usize; 2]) {
    match ty {
        Type::Fixed(row, _) => (row.element(), [threads / 2, 4 * super::fixed_len(row)]),
        Type::Record(tile) if let [element, Type::Number(rows), Type::Number(columns)] = &tile.generics[..] => {
            (element, [*rows as usize, *columns as usize])
        }
        _ => bug!("`{ty}` is taken for a tile"),
    }
}

fn placed<'v>(tile: &'v Val, ty: &Type, threads: usize) -> Placed<'v> {
    let (Val::Bundle(parts), (element, shape)) = (tile, dimensions(ty, threads)) else { bug!("a tile is no bundle") };
    let [Val::View(view), Val::Scalars(corner)] = &parts[..] else { bug!("a tile has no view and corner") };
    Placed { view, corner: [corner[0], corner[1]], element: element.scalar().or_bug("a tile holds no scalars"), shape }
}

fn bundle(view: View, corner: [Value; 2]) -> Val {
    Val::Bundle(Rc::new([Val::View(view), Val::Scalars(corner.into_iter().collect())]))
}

impl Lowering<'_> {
    pub(super) fn tile_operation(
        &mut self,
        op: TileNative,
        args: &[Val],
        types: &[&Type],
        ty: &Type,
        span: Span,
    ) -> Lowered {
        let (_, threads) = self.require_block(span)?;
        let view_and_corner = || match args {
            [Val::View(view), Val::Scalars(top), Val::Scalars(left), ..] => (view, [top[0], left[0]]),
            _ => bug!("a tile is given no view and corner"),
        };
        // Here the block's size and the tiles' extents may be made up, and the launch checks the real ones.
        let is_real = !matches!(self.mode, Mode::StandIn | Mode::Closure);
        if is_real && ![128, 256].contains(&threads) {
            return Err(self.error(span, KernelError::TileThreads { threads }));
        }
        match op {
            TileNative::Load => {
                let (view, corner) = view_and_corner();
                let tile = bundle(view.clone(), corner);
                if is_real {
                    let source = self.source(&tile, ty, threads, span)?;
                    self.each_memory(&source, span, |this, tile| this.emit_tiles(TileOp::Load(tile), span));
                }
                Ok(tile)
            }
            TileNative::Transpose => {
                let Placed { view, corner: [top, left], .. } = placed(&args[0], types[0], threads);
                Ok(bundle(
                    View { dimensions: view.dimensions.iter().rev().copied().collect(), ..view.clone() },
                    [left, top],
                ))
            }
            TileNative::Product if is_real => self.product(args, types, threads, span),
            TileNative::Store if is_real => {
                let ((view, corner), (element, shape)) = (view_and_corner(), dimensions(types[3], threads));
                self.require_shape(shape, span)?;
                self.require_writable(&view.start, span)?;
                if view.start.memories.iter().any(|memory| self.builder.memories[memory.index()].is_local()) {
                    return Err(self.error(span, KernelError::TileTarget));
                }
                let target =
                    Placed { view, corner, element: element.scalar().or_bug("a fragment holds no scalars"), shape };
                let fragment = self.fragment_in_memory(&args[3], types[3], span)?;
                self.each_memory(&target, span, |this, tile| this.emit_tiles(TileOp::Store { tile, fragment }, span));
                Ok(Val::unit())
            }
            TileNative::Product => self.any_value(ty, span),
            TileNative::Store => Ok(Val::unit()),
        }
    }

    fn product(&mut self, args: &[Val], types: &[&Type], threads: usize, span: Span) -> Lowered {
        let right = self.source(&args[1], types[1], threads, span)?;
        let [left, sums] = [types[0], types[2]].map(|ty| dimensions(ty, threads).1);
        if left != [sums[0], right.shape[0]] || sums[1] != right.shape[1] {
            return Err(self.error(span, KernelError::ProductShapes { left, right: right.shape, sums, threads }));
        }
        let (sums, is_aligned) = (self.fragment_in_memory(&args[2], types[2], span)?, self.builder.bool(false));
        let multiply = |this: &mut Self, left: Factor| {
            this.each_memory(&right, span, |this, right| {
                this.emit_tiles(TileOp::Product(Product { left: left.clone(), right, sums, is_aligned }), span);
            });
        };
        if types[0].is_plain() {
            let left = self.fragment_in_memory(&args[0], types[0], span)?;
            multiply(self, Factor::Fragment(left));
        } else {
            let left = self.source(&args[0], types[0], threads, span)?;
            self.each_memory(&left, span, |this, left| multiply(this, Factor::Tile(left)));
        }
        let place = self.start_of(sums);
        self.load(&place, types[2], span)
    }

    fn require_shape(&self, shape: [usize; 2], span: Span) -> Lowered<()> {
        let (unit, most) = TILE_EXTENTS;
        let fits = shape.iter().all(|extent| (unit..=most).contains(extent) && extent % unit == 0);
        if fits { Ok(()) } else { Err(self.error(span, KernelError::TileShape { shape })) }
    }

    /// A tile that can be multiplied.
    fn source<'v>(&self, tile: &'v Val, ty: &Type, threads: usize, span: Span) -> Lowered<Placed<'v>> {
        let (element, shape) = dimensions(ty, threads);
        if !element.scalar().is_some_and(Scalar::is_half) {
            return Err(self.error(span, KernelError::TileElement { element: element.clone() }));
        }
        self.require_shape(shape, span)?;
        let source = placed(tile, ty, threads);
        let mut memories = source.view.start.memories.iter().map(|memory| &self.builder.memories[memory.index()]);
        match memories.find(|memory| memory.writable || !memory.is_view()) {
            Some(memory) => Err(self.error(span, KernelError::TileSource { name: memory.name.clone() })),
            None => Ok(source),
        }
    }

    fn fragment_in_memory(&mut self, value: &Val, ty: &Type, span: Span) -> Lowered<MemoryId> {
        let place = self.new_local(&"fragment".into(), ty);
        self.store(&place, value, ty, span).map(|()| place.memories[0])
    }

    /// Lets `emit` work on the tile, for whichever memory it is in.
    fn each_memory(&mut self, placed: &Placed, span: Span, mut emit: impl FnMut(&mut Self, Tile)) {
        let &Placed { view, corner, element, shape } = placed;
        let [rows, columns] = view.dimensions[..] else { bug!("a tile is laid over no matrix") };
        let (extents, strides) = ([rows.extent, columns.extent], [rows.stride, columns.stride]);
        self.access(&view.start, element, span, |this, address| {
            emit(
                this,
                Tile { memory: address.memory, element, shape, offset: address.index, extents, strides, corner },
            );
            None
        });
    }

    fn emit_tiles(&mut self, op: TileOp, span: Span) {
        self.builder.emit(Stmt::Tiles(Box::new(op), span));
    }
}
