//! Loops of a pipeline's consumers: when each product starts, when it is waited for, and when its stage is handed back.

use super::accumulators::Accumulators;
use super::pipeline::Overlap;
use super::rotation::Rotation;
use crate::codegen::cuda::writer::{Writer, emit};
use crate::ir::{For, Product, Stmt, StmtId};

#[derive(Clone, Copy)]
pub enum OverlappedLoop<'k> {
    Accumulated(&'k For),
    /// Its first iteration is written apart, since it has no product left over from the one before.
    Peeled(&'k Rotation<'k>),
    Rotated(&'k Rotation<'k>),
}

impl<'k> Writer<'k> {
    /// Keeps the labels of each copy of a statement apart.
    pub fn label_prefix(&self) -> char {
        match self.tile_state.current {
            _ if self.tile_state.is_producer => 'p',
            Some(OverlappedLoop::Peeled(_)) => 'f',
            _ => 'b',
        }
    }

    pub fn counted_loop(&mut self, statement: &'k Stmt, counted: &'k For) {
        let (index, [start, end, step]) = (counted.index, counted.bounds().map(|bound| self.name(bound)));
        let (first, rest) = (
            format!("{} {index} = {start}", self.kernel.graph.ty(index)),
            format!("{index} < {end}; {index} += {step}"),
        );
        let consumers = self.pipeline().filter(|_| !self.tile_state.is_producer);
        let Some(overlap) = consumers.and_then(|pipeline| pipeline.overlaps.get(&StmtId::of(statement))) else {
            return self.repeated(statement, &format!("{first}; {rest}"), &counted.body);
        };
        // The assembler runs products one at a time if a path around the loop joins it before the last wait.
        emit!(self, "if ({start} < {end}) {{");
        match overlap {
            Overlap::Accumulated(accumulators) => self.accumulated(counted, accumulators, |it| {
                it.repeated(statement, &format!("{first}; {rest}"), &counted.body)
            }),
            Overlap::Rotated(rotation) => {
                let moved = rotation.unpacking.iter().chain(&rotation.packing);
                self.tile_state.moved.extend(moved.map(|inner| StmtId::of(inner)));
                self.declare_left(rotation.last.1, rotation.last.1.right.shape[0]);
                emit!(self, "{first};");
                self.tile_state.current = Some(OverlappedLoop::Peeled(rotation));
                self.line("{");
                self.list(&counted.body);
                self.line("}");
                self.tile_state.current = Some(OverlappedLoop::Rotated(rotation));
                self.repeated(statement, &format!("{index} += {step}; {rest}"), &counted.body);
                self.start_last(rotation);
                self.finish_last(rotation);
            }
        }
        self.tile_state.current = None;
        self.line("}");
    }

    fn accumulated(&mut self, counted: &'k For, accumulators: &Accumulators, write_loop: impl FnOnce(&mut Self)) {
        let products = || counted.body.iter().filter_map(Stmt::as_product);
        for (var, place) in &accumulators.places {
            emit!(self, "*(f32*)({}) = x{};", self.address(place), var.0);
        }
        products().for_each(|product| self.pin_sums(product));
        self.tile_state.moved.extend(&accumulators.moves);
        self.tile_state.current = Some(OverlappedLoop::Accumulated(counted));
        write_loop(self);
        products().for_each(|product| self.await_sums(product, 0));
        counted.body.iter().for_each(|inner| self.release(inner, 0));
        for (var, place) in &accumulators.places {
            emit!(self, "x{} = *(f32*)({});", var.0, self.address(place));
        }
    }

    /// Hands back a stage that the statement has used up, unless no more than `kept` are taken.
    fn release(&mut self, statement: &Stmt, kept: usize) {
        for (number, _) in self.rings_of(statement).filter(|(_, ring)| ring.repeats) {
            emit!(self, "ring{number}.release({kept});");
        }
    }

    fn start_last(&mut self, &Rotation { last: (statement, product), .. }: &Rotation<'k>) {
        self.take_stages(statement);
        self.pin_sums(product);
        self.start_from_stages(product, false);
    }

    fn finish_last(&mut self, rotation: &Rotation<'k>) {
        self.await_sums(rotation.last.1, 0);
        self.release(rotation.last.0, 0);
        rotation.unpacking.iter().for_each(|inner| self.statement(inner));
    }

    pub(super) fn product_in_pipeline(&mut self, statement: &'k Stmt, product: &'k Product, from_zero: bool) {
        let (current, depth, id) = (self.tile_state.current, product.right.shape[0], StmtId::of(statement));
        match current {
            Some(OverlappedLoop::Accumulated(counted)) => {
                self.take_stages(statement);
                self.start_from_stages(product, false);
                self.line("gk_await_products<1>();");
                return counted.body.iter().for_each(|inner| self.release(inner, usize::from(StmtId::of(inner) == id)));
            }
            Some(OverlappedLoop::Peeled(rotation) | OverlappedLoop::Rotated(rotation))
                if StmtId::of(rotation.last.0) == id =>
            {
                if let Some(OverlappedLoop::Rotated(_)) = current {
                    self.finish_last(rotation);
                }
                rotation.packing.iter().for_each(|inner| self.statement(inner));
                return self.pack_left(product, 0..depth);
            }
            _ => {}
        }
        self.line("{");
        self.take_stages(statement);
        self.declare_left(product, depth);
        self.pack_left(product, 0..depth);
        if !from_zero {
            self.pin_sums(product);
        }
        self.start_from_stages(product, from_zero);
        let mut left_running = 0;
        if let Some(OverlappedLoop::Rotated(rotation)) = current
            && rotation.first == id
        {
            self.start_last(rotation);
            left_running = 1;
        }
        self.await_sums(product, left_running);
        self.release(statement, 0);
        self.line("}");
    }
}
