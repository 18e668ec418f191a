//! One point of a reverse kernel: it runs forwards with no effects, and then backwards.
//!
//! Dead code removal decides what is remembered. Whatever is not known to be needed is read from a *probe*, and a probe
//! that survives shows a need for the next attempt.

use super::copier::{Cell, Copier};
use super::frames::{Frames, exits};
use super::sites::{Purpose, Route, Routes, Shift, Target};
use crate::diagnostic::{Span, bug, with_stack};
use crate::ir::{Address, Effects, For, Label, MemoryId, Op, SiteKind, Stmt, StmtId, Value, Var};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary, Compare, Unary};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Need {
    Taped(Cell),
    /// The point's stores to this buffer must be made again, in a copy.
    Stores(MemoryId),
    /// It cannot be met.
    AtomicResult(Span),
}

/// Where the frames' scalars of one type go.
#[derive(Clone, Copy)]
pub enum Tape {
    Local(MemoryId),
    /// In the [`super::Role::Extra`] of this number, where neighbouring points are neighbours.
    Global(usize),
    /// Nowhere: they are only counted.
    Counted,
}

pub struct Sweep<'s> {
    pub copier: Copier<'s>,
    pub frames: &'s Frames,
    pub routes: &'s Routes,
    pub needs: &'s FxHashSet<Need>,
    pub tapes: Vec<(Scalar, Tape)>,
    /// The memory that probes read, and what each of its words stands for.
    pub probes: (MemoryId, Vec<Need>),
    /// In a gather, the shift of the reads whose adjoints are wanted.
    pub shift: Option<&'s Shift>,
    pub state: State,
}

#[derive(Default)]
pub struct State {
    /// The adjoints of values that do not escape.
    adjoints: FxHashMap<Value, Value>,
    /// The copy of each open block, and how many loops are open around it.
    labels: FxHashMap<Label, (Label, usize)>,
    loops: Vec<StmtId>,
    /// The block around the replay of an iteration, or else around the whole point.
    outermost: Option<Label>,
    is_replay: bool,
}

impl Sweep<'_> {
    fn probe(&mut self, need: Need, ty: Scalar) -> Value {
        let (memory, needs) = &mut self.probes;
        let (index, offset) = (self.copier.builder.int(0), 8 * needs.len() as i64);
        needs.push(need);
        self.copier.builder.load(Address { memory: *memory, index, scale: 1, offset, span: Span::default() }, ty)
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self)) {
        let mark = self.copier.mark();
        with_stack(|| inside(self));
        self.copier.forget_since(mark);
    }

    /// Runs the point whose indices are defined, forwards alone if its tapes are only counted.
    pub fn point(&mut self) {
        let (source, is_counted) = (self.copier.source, matches!(self.tapes[..], [(_, Tape::Counted), ..]));
        self.tapes.iter().for_each(|(ty, _)| self.copier.set_int(Cell::Height(*ty), Scalar::I64, 0));
        for (number, share) in self.routes.shares.iter().enumerate().filter(|it| it.1.purpose != Purpose::Gathered) {
            self.copier.clear(Cell::Share(number), share.ty);
            self.copier.set_int(Cell::Replaced(number), Scalar::Bool, 0);
        }
        for (var, ty) in (0..).map(Var).zip(&source.kernel.variables) {
            source.activity.has_variable(var).then(|| self.copier.clear(Cell::Shadow(var), *ty));
        }
        source.active_inputs().for_each(|(value, _)| self.copier.clear(Cell::Adjoint(value), self.copier.ty(value)));
        self.copier.clear_seeds();
        self.state.outermost = Some(self.copier.builder.begin_block());
        self.scoped(|sweep| {
            sweep.forwards(&source.kernel.body);
            if !is_counted {
                sweep.clear_local_shadows();
                sweep.backwards(&source.kernel.body);
            }
        });
        self.copier.builder.end_block();
        for (number, share) in self.routes.shares_for(Purpose::Partial) {
            if let Target::Input(value) = share.target {
                let adjoint = self.copier.get(Cell::Adjoint(value), share.ty);
                self.copier.set(Cell::Share(number), adjoint);
            }
        }
    }

    fn clear_local_shadows(&mut self) {
        let (copier, span) = (&mut self.copier, Span::default());
        for (id, memory) in (0..).map(MemoryId).zip(&copier.source.kernel.memories) {
            if memory.local_bytes() > 0 && copier.source.activity.has_memory(id) {
                let count = copier.builder.int((memory.local_bytes() / memory.element_size) as i64);
                let (shadow, index) = (copier.shadow_memory(id), copier.begin_counting(count, false, span));
                for (ty, offset) in memory.element.floats() {
                    let (scale, offset, zero) =
                        (memory.element_size as i64, offset as i64, copier.builder.constant(ty, 0));
                    copier.builder.store(Address { memory: shadow, index, scale, offset, span }, zero);
                }
                copier.builder.end_for();
            }
        }
    }

    fn forwards(&mut self, list: &[Stmt]) {
        for statement in list {
            let (passed, may_leave) = (Cell::Passed(StmtId::of(statement)), statement.may_leave());
            if self.copier.is_running() {
                may_leave.then(|| self.copier.set_int(passed, Scalar::Bool, 0));
                self.forward(statement);
                may_leave.then(|| self.copier.set_int(passed, Scalar::Bool, 1));
            }
        }
    }

    fn forward(&mut self, statement: &Stmt) {
        let (source, is_replay) = (self.copier.source, self.state.is_replay);
        let memory = statement.address().map(|address| address.memory);
        let unstored =
            memory.filter(|id| source.kernel.memory(*id).is_global() && !self.needs.contains(&Need::Stores(*id)));
        match statement {
            _ if is_replay && self.frames.is_kept(statement) => return,
            Stmt::Set(var, _) if is_replay && !self.frames.replayed.contains(var) => {}
            Stmt::Store(..) if is_replay || unstored.is_some() => {}
            Stmt::Load(old, _) if let Some(memory) = unstored.filter(|_| self.frames.is_kept(statement)) => {
                let value = self.probe(Need::Stores(memory), self.copier.ty(*old));
                self.copier.define(*old, value);
            }
            Stmt::Atomic { result, op, address, operand, expected } => {
                if unstored.is_none() {
                    let [operand, expected] = [operand, expected].map(|it| self.copier.value(*it));
                    let address = self.copier.address(address);
                    self.copier.builder.atomic(*op, address, operand, expected);
                }
                let value = self.probe(Need::AtomicResult(address.span), self.copier.ty(*result));
                self.copier.define(*result, value);
            }
            // The launch has made these already. Only the checks that guard memory are made again.
            Stmt::Print(_) | Stmt::Fence => {}
            Stmt::Fault(report)
                if is_replay
                    || matches!(source.request.sites.sites[report.site.0 as usize].kind, SiteKind::Assertion(_)) => {}
            Stmt::If { test, then, otherwise, span } => self.branch(*test, [then, otherwise], *span, Self::forwards),
            Stmt::Block(label, body) => {
                self.state.labels.insert(*label, (self.copier.builder.begin_block(), self.state.loops.len()));
                self.scoped(|sweep| sweep.forwards(body));
                self.state.labels.remove(label);
                self.copier.builder.end_block();
            }
            Stmt::Break(label, span) => self.leave(*label, *span),
            Stmt::Loop(_) | Stmt::For(_) if is_replay => self.skip_loop(statement),
            Stmt::Loop(body) => self.forward_loop(statement, None, body),
            Stmt::For(counted) => self.forward_loop(statement, Some(counted), &counted.body),
            _ => self.copier.simple(statement),
        }
        if let Stmt::Get(old, _) | Stmt::Load(old, _) | Stmt::Atomic { result: old, .. } = statement {
            let value = self.copier.value(*old);
            self.copier.set(Cell::Kept(*old), value);
        }
    }

    fn branch(&mut self, test: Value, arms: [&[Stmt]; 2], span: Span, walk: fn(&mut Self, &[Stmt])) {
        let test = self.copier.value(test);
        self.copier.builder.begin_if(test, span);
        self.scoped(|sweep| walk(sweep, arms[0]));
        self.copier.builder.begin_else();
        self.scoped(|sweep| walk(sweep, arms[1]));
        self.copier.builder.end_if();
    }

    fn leave(&mut self, label: Label, span: Span) {
        let outermost = self.state.outermost.map(|block| (block, 0));
        let Some((block, depth)) = self.state.labels.get(&label).copied().or(outermost) else {
            bug!("a break has no block")
        };
        for number in (depth..self.state.loops.len()).rev() {
            let id = self.state.loops[number];
            self.copier.set_int(Cell::Exit(id), Scalar::U32, u64::from(label.0) + 1);
            self.push_frame(id);
        }
        self.copier.builder.break_out(block, span);
    }

    fn forward_loop(&mut self, statement: &Stmt, counted: Option<&For>, body: &[Stmt]) {
        let id = StmtId::of(statement);
        self.copier.set_int(Cell::Trips(id), Scalar::I64, 0);
        self.copier.set_int(Cell::Exit(id), Scalar::U32, 0);
        self.state.loops.push(id);
        self.scoped(|sweep| {
            match counted {
                Some(counted) => sweep.copier.begin_for(counted),
                None => sweep.copier.builder.begin_loop(&Effects::default()),
            }
            let one = sweep.copier.builder.int(1);
            sweep.copier.add_to_cell(Cell::Trips(id), one);
            sweep.forwards(body);
            sweep.push_frame(id);
            if counted.is_some() { sweep.copier.builder.end_for() } else { sweep.copier.builder.end_loop() }
        });
        self.state.loops.pop();
    }

    /// Goes on where an inner loop went.
    fn skip_loop(&mut self, statement: &Stmt) {
        let mut exits = exits(statement);
        let last = exits.pop_if(|_| matches!(statement, Stmt::Loop(_)));
        for (label, span) in exits {
            let exit = self.copier.get(Cell::Exit(StmtId::of(statement)), Scalar::U32);
            let has_left = self.copier.builder.compare_with(Compare::Eq, exit, i64::from(label.0) + 1);
            self.copier.builder.begin_if(has_left, span);
            self.leave(label, span);
            self.copier.builder.end_if();
        }
        last.into_iter().for_each(|(label, span)| self.leave(label, span));
    }

    /// Moves the top of a tape by one scalar, and gives the place of the scalar that it has passed.
    fn move_tape(&mut self, ty: Scalar, is_push: bool) -> Option<Address> {
        let (copier, span) = (&mut self.copier, Span::default());
        let before = copier.get(Cell::Height(ty), Scalar::I64);
        let after = copier.builder.binary_by(Binary::Add, before, if is_push { 1 } else { -1 });
        copier.set(Cell::Height(ty), after);
        let slot = if is_push { before } else { after };
        match self.tapes.iter().find(|(other, _)| *other == ty)?.1 {
            Tape::Counted => None,
            Tape::Local(memory) => Some(Address { memory, index: slot, scale: ty.size() as i64, offset: 0, span }),
            Tape::Global(extra) => {
                let [point, points] = copier.point_number();
                let index = copier.builder.scaled_sum(slot, points, point);
                // A kernel with a race may run longer than when its tape was measured.
                if let Some(whole) = self.state.outermost.filter(|_| is_push) {
                    let len = copier.extra_len(extra);
                    let is_full = copier.builder.compare(Compare::Ge, index, len);
                    copier.builder.begin_if(is_full, span);
                    copier.builder.break_out(whole, span);
                    copier.builder.end_if();
                }
                Some(copier.extra(extra, ty, index))
            }
        }
    }

    fn push_frame(&mut self, id: StmtId) {
        let (frames, needs) = (self.frames, self.needs);
        let cells = frames.of_loop.get(&id).into_iter().flat_map(|frame| &frame.cells);
        for &(cell, ty) in cells.filter(|(cell, _)| needs.contains(&Need::Taped(*cell))) {
            if let Some(address) = self.move_tape(ty, true) {
                let (source, mut value) = (self.copier.source, self.copier.get(cell, ty));
                // An outer level takes a tape as one, so the inside of `sin` must not seem to reach its result.
                if source.request.keeps_rules() && matches!(cell, Cell::Kept(old) if !source.activity.matters(old)) {
                    value = self.copier.builder.with_slopes(value, []);
                }
                self.copier.builder.store(address, value);
            }
        }
    }

    fn pop_frame(&mut self, id: StmtId) {
        for &(cell, ty) in self.frames.of_loop[&id].cells.iter().rev() {
            let value = match self.needs.contains(&Need::Taped(cell)).then(|| self.move_tape(ty, false)).flatten() {
                Some(address) => self.copier.builder.load(address, ty),
                None => self.probe(Need::Taped(cell), ty),
            };
            self.copier.set(cell, value);
        }
    }

    fn backwards(&mut self, list: &[Stmt]) {
        let source = self.copier.source;
        let (stretch, rest) = list.split_at(list.iter().position(Stmt::may_leave).map_or(list.len(), |last| last + 1));
        for value in stretch.iter().filter_map(Stmt::result) {
            if source.activity.has_value(value) && self.frames.escaping.contains(&value) {
                self.copier.clear(Cell::Adjoint(value), self.copier.ty(value));
            }
        }
        if let Some(last) = stretch.last().filter(|_| rest.iter().any(|statement| source.is_active(statement))) {
            let has_passed = self.copier.get(Cell::Passed(StmtId::of(last)), Scalar::Bool);
            self.copier.builder.begin_if(has_passed, Span::default());
            self.scoped(|sweep| sweep.backwards(rest));
            self.copier.builder.end_if();
        }
        for statement in stretch.iter().rev().filter(|statement| source.is_active(statement)) {
            if self.copier.is_running() {
                self.backward(statement);
            }
        }
    }

    pub fn add_adjoint(&mut self, old: Value, addend: Value) {
        if self.frames.escaping.contains(&old) {
            self.copier.source.activity.has_value(old).then(|| self.copier.add_to_cell(Cell::Adjoint(old), addend));
        } else {
            let earlier = self.state.adjoints.remove(&old);
            let sum = earlier.map_or(addend, |earlier| self.copier.builder.binary(Binary::Add, earlier, addend));
            self.state.adjoints.insert(old, sum);
        }
    }

    pub fn take_adjoint(&mut self, old: Value) -> Option<Value> {
        match self.frames.escaping.contains(&old) {
            true => Some(self.copier.get(Cell::Adjoint(old), self.copier.ty(old))),
            false => self.state.adjoints.remove(&old),
        }
    }

    fn backward(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let(old) if let Op::Step(stage, a, b) = self.copier.source.kernel.graph.op(*old) => {
                self.backward_stage(*old, stage, [a, b])
            }
            Stmt::Let(old) | Stmt::Get(old, _) | Stmt::Load(old, _) => {
                let Some(adjoint) = self.take_adjoint(*old) else { return };
                match statement {
                    Stmt::Get(_, var) => self.copier.add_to_cell(Cell::Shadow(*var), adjoint),
                    Stmt::Load(_, address) => self.add_to_shadow(statement, address, adjoint),
                    _ => self.copier.terms(*old).iter().for_each(|term| {
                        let share = self.copier.scaled(adjoint, term, self.copier.ty(term.operand));
                        self.add_adjoint(term.operand, share);
                    }),
                }
            }
            Stmt::Set(var, old) => {
                let adjoint = self.copier.get(Cell::Shadow(*var), self.copier.ty(*old));
                self.copier.clear(Cell::Shadow(*var), self.copier.ty(*old));
                self.add_adjoint(*old, adjoint);
            }
            Stmt::Store(address, old) | Stmt::Atomic { address, operand: old, .. } => {
                let mut adjoint = self.take_shadow(statement, address, self.copier.ty(*old));
                if let Stmt::Atomic { op: Atomic::Update(Binary::Sub), .. } = statement {
                    adjoint = self.copier.builder.unary(Unary::Neg, adjoint);
                }
                self.add_adjoint(*old, adjoint);
            }
            Stmt::If { test, then, otherwise, span } => self.branch(*test, [then, otherwise], *span, Self::backwards),
            Stmt::Block(_, body) => self.scoped(|sweep| sweep.backwards(body)),
            Stmt::Loop(body) => self.scoped(|sweep| sweep.backward_loop(statement, None, body)),
            Stmt::For(counted) => self.scoped(|sweep| sweep.backward_loop(statement, Some(counted), &counted.body)),
            _ => bug!("a statement with no floats is active"),
        }
    }

    fn backward_loop(&mut self, statement: &Stmt, counted: Option<&For>, body: &[Stmt]) {
        let (id, copier) = (StmtId::of(statement), &mut self.copier);
        let header = counted.map(|counted| {
            let [start, end, step] = counted.bounds().map(|bound| copier.value(bound));
            For { start, end, step, body: vec![], ..*counted }
        });
        let trips = match header.as_ref().filter(|_| !statement.may_leave()) {
            Some(header) => {
                let builder = &mut copier.builder;
                let runs =
                    builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, header.start, header.end);
                let (trips, none) = (builder.trip_count(header), builder.int(0));
                let trips = builder.cast(trips, Scalar::I64);
                builder.select(runs, trips, none)
            }
            None => copier.get(Cell::Trips(id), Scalar::I64),
        };
        let (unroll, span) = counted.map_or_else(Default::default, |counted| (counted.unroll, counted.span));
        let done = copier.begin_counting(trips, unroll, span);
        if let Some(header) = header {
            let left = copier.builder.binary(Binary::Sub, trips, done);
            let number = copier.builder.binary_by(Binary::Sub, left, 1);
            let index = copier.builder.scaled_sum(number, header.step, header.start);
            copier.define(header.index, index);
        }
        self.pop_frame(id);
        let replay = State { outermost: Some(self.copier.builder.begin_block()), is_replay: true, ..State::default() };
        let outer = std::mem::replace(&mut self.state, replay);
        self.scoped(|sweep| sweep.forwards(body));
        self.state = outer;
        self.copier.builder.end_block();
        self.backwards(body);
        self.copier.builder.end_for();
    }

    /// `None` for local memory.
    fn route(&self, statement: &Stmt, address: &Address) -> Option<Route> {
        let (request, memory) = (self.copier.source.request, self.copier.source.kernel.memory(address.memory));
        Some(match self.routes.sites.get(&StmtId::of(statement))? {
            // The adjoint of what was there before is wanted only if that varied.
            Route::Own(_) if self.shift.is_none() && request.varies(memory) && !request.is_stale(memory) => {
                Route::Direct
            }
            route => route.clone(),
        })
    }

    fn add_to_shadow(&mut self, statement: &Stmt, address: &Address, adjoint: Value) {
        match (self.route(statement, address), self.shift) {
            (Some(Route::Own(share)), _) | (Some(Route::Partial(share) | Route::Stale(share)), None) => {
                self.copier.add_to_cell(Cell::Share(share), adjoint)
            }
            (Some(Route::Gathered(share, shift)), Some(wanted)) if shift == *wanted => {
                self.copier.add_to_cell(Cell::Share(share), adjoint)
            }
            (None, _) | (Some(Route::Direct), None) => {
                let address = self.copier.shadow(address);
                self.copier.add_to(address, adjoint);
            }
            (Some(Route::Atomic), None) => {
                let address = self.copier.shadow(address);
                self.copier.add_atomically(address, adjoint);
            }
            (Some(Route::Gathered(..)), _)
            | (Some(Route::Direct | Route::Atomic | Route::Partial(_) | Route::Stale(_)), Some(_)) => {}
        }
    }

    /// The adjoint of what a statement writes. What a store has replaced gets none of it.
    fn take_shadow(&mut self, statement: &Stmt, address: &Address, ty: Scalar) -> Value {
        let (route, is_store, copier) =
            (self.route(statement, address), matches!(statement, Stmt::Store(..)), &mut self.copier);
        let (address, nothing) = (copier.shadow(address), copier.builder.constant(ty, ty.round_from(-0.0)));
        let after = copier.builder.load(address, ty);
        let Some(Route::Own(share)) = route else {
            let zero = copier.builder.constant(ty, 0);
            is_store.then(|| copier.builder.store(address, zero));
            return after;
        };
        let (is_replaced, own) = (copier.get(Cell::Replaced(share), Scalar::Bool), copier.get(Cell::Share(share), ty));
        if is_store {
            copier.set_int(Cell::Replaced(share), Scalar::Bool, 1);
            copier.clear(Cell::Share(share), ty);
        }
        let after = copier.builder.select(is_replaced, nothing, after);
        copier.builder.binary(Binary::Add, after, own)
    }
}
