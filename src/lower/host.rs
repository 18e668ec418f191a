//! Host code as a kernel of one point, so that a hot loop or function runs as machine code.
//!
//! ```text
//! let mut total = 0.0;                  kernel(total: &mut f64, a: &[f64], exit: &mut _, first, step, count) {
//! for i in 0..n { total += a[i]; }          for k in 0..count { total += a[first + k * step]; }
//!                                           exit = Finished;
//!                                       }
//! ```
//!
//! Each variable from outside is a borrow, so it is up to date however the code ends: by a jump, a fault or a
//! cancellation. What a kernel cannot do, or would do otherwise than the host, is an error here, and then the
//! interpreter runs the code.

use super::value::{Place, Val};
use super::{Context, Lowered, Lowering, Mode, Operand, Slot, reached};
use crate::check::tree::{Body, ExprId, Kind, LocalId, Pattern, Subscript};
use crate::diagnostic::{Result, bug};
use crate::ir::{Interval, Kernel, Label, MemoryKind, Stmt, each_statement};
use crate::types::{Scalar, Type};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// A piece of a body that can be compiled on its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fragment {
    /// The body of a function or closure, once its parameters are bound.
    Call(ExprId),
    /// The remaining iterations of a `loop`.
    Loop(ExprId),
    /// The remaining iterations of the clause of this number in a `for`.
    For(ExprId, usize),
}

/// How a fragment ended. It is the first word of the last buffer, and the jump's value follows.
#[derive(Clone, Copy)]
pub enum Exit {
    Finished,
    Break,
    Return,
}

/// What a fragment shares with the code around it.
pub struct Interface {
    /// The variables that it uses and does not declare.
    pub variables: Vec<LocalId>,
    pub break_type: Type,
    pub return_type: Type,
}

/// A lowered fragment. Its arguments are the variables; then for a `for`, its items if it has any, and the inputs
/// `first`, `step` and `count`; then the buffer for its [`Exit`].
pub struct HostKernel {
    pub kernel: Kernel,
    /// For each buffer, whether the code may write to it.
    pub writes: Vec<bool>,
}

impl Fragment {
    fn expr(self) -> ExprId {
        let (Fragment::Call(id) | Fragment::Loop(id) | Fragment::For(id, _)) = self;
        id
    }

    /// Of a `for`: its clauses from the one that is resumed, and its body.
    fn clauses(self, body: &Body) -> Option<(&[(Pattern, Subscript)], ExprId)> {
        let Fragment::For(id, first) = self else { return None };
        let Kind::For { clauses, body: inner, .. } = &body[id].kind else { bug!("a resumed loop is no `for`") };
        Some((&clauses[first..], *inner))
    }

    pub fn interface(self, body: &Body) -> Interface {
        let (mut pending, mut patterns) = (vec![self.expr()], Vec::new());
        if let Some((clauses, inner)) = self.clauses(body) {
            pending = vec![inner];
            clauses[1..].iter().for_each(|(_, source)| source.each_child(|child| pending.push(child)));
            patterns.extend(clauses.iter().map(|(pattern, _)| pattern));
        }
        let own_type = &body[self.expr()].ty;
        let (mut variables, mut return_type) = (BTreeSet::new(), own_type.clone());
        while let Some(id) = pending.pop() {
            body[id].kind.each_child(|child| pending.push(child));
            match &body[id].kind {
                Kind::Local(local) => _ = variables.insert(*local),
                Kind::Let(pattern, _) => patterns.push(pattern),
                Kind::For { clauses, .. } => patterns.extend(clauses.iter().map(|(pattern, _)| pattern)),
                Kind::Return(value) => return_type = value.map_or_else(Type::unit, |value| body[value].ty.clone()),
                _ => {}
            }
        }
        patterns.into_iter().for_each(|pattern| pattern.each_local(&mut |local| _ = variables.remove(&local)));
        Interface { variables: variables.into_iter().collect(), break_type: own_type.clone(), return_type }
    }
}

impl Exit {
    pub fn from_code(code: u64) -> Exit {
        [Exit::Finished, Exit::Break, Exit::Return][code as usize]
    }
}

/// Lowers a fragment, unless that takes more than `max_size` operations. A plain operand is [`Operand::Buffer`].
pub fn host_code(
    body: &Arc<Body>,
    fragment: Fragment,
    interface: &Interface,
    operands: &[Operand],
    max_size: usize,
    cancel: &AtomicBool,
) -> Result<HostKernel> {
    let mut lowering = Lowering::for_host(body, max_size, cancel);
    lowering.frame.user_call = body[fragment.expr()].span;
    reached(lowering.fragment(fragment, interface, operands))?;
    let mut writes = vec![false; lowering.buffers];
    let kernel = lowering.finish_unwatched()?;
    each_statement(&kernel.body, &mut |statement| {
        if let Some(address) = statement.address().filter(|_| !matches!(statement, Stmt::Load(..)))
            && let MemoryKind::Global { buffer, .. } = kernel.memory(address.memory).kind
        {
            writes[buffer] = true;
        }
    });
    Ok(HostKernel { kernel, writes })
}

impl<'a> Lowering<'a> {
    pub(super) fn for_host(body: &Arc<Body>, max_size: usize, cancel: &'a AtomicBool) -> Self {
        let mut lowering = Lowering::new(body, Context::plain(cancel));
        (lowering.mode, lowering.max_size, lowering.sites.source) = (Mode::Host, max_size, None);
        lowering
    }

    /// A plain value stays in the host's memory.
    fn host_variable(&mut self, operand: &Operand, ty: &Type, writable: bool) -> Lowered<Slot> {
        let (name, span) = ("variable".into(), self.frame.user_call);
        if !ty.is_plain() {
            return Ok(Slot { value: Some(self.operand(operand, &name, ty, true, span)?), place: None });
        }
        let kind = self.next_buffer(None);
        Ok(Slot { value: None, place: Some(self.new_memory(&name, kind, ty.innermost(), writable)) })
    }

    fn fragment(&mut self, fragment: Fragment, interface: &Interface, operands: &[Operand]) -> Lowered<()> {
        let (body, span) = (self.frame.body.clone(), self.frame.user_call);
        for (id, operand) in interface.variables.iter().zip(operands) {
            let slot = self.host_variable(operand, &body.local(*id).ty, body.local(*id).mutable)?;
            self.frame.slots.insert(*id, slot);
        }
        let clauses = fragment.clauses(&body);
        let items = match clauses {
            Some(([(_, Subscript::At(source)), ..], _)) => {
                let slot = self.host_variable(&operands[interface.variables.len()], &body[*source].ty, false)?;
                slot.value.or(slot.place.map(Val::Stored))
            }
            _ => None,
        };
        let iterations = [(); 3].map(|()| self.next_input(Scalar::I64, Interval::of(Scalar::I64)));
        let kind = self.next_buffer(None);
        let exit = (self.new_memory(&"exit".into(), kind, &Type::I64, true), self.builder.begin_block());

        let returned = reached(self.with_exit(span, |this| {
            let broken = match (fragment, clauses) {
                (Fragment::Call(root), _) => return this.expr(root),
                (_, Some((clauses, inner))) => this.with_exit(span, |this| {
                    this.resumed_clauses(clauses, inner, items, iterations, span)?;
                    this.exit(&exit, Exit::Finished, &Val::unit(), &Type::unit())
                })?,
                (_, None) => this.expr(fragment.expr())?,
            };
            this.exit(&exit, Exit::Break, &broken, &interface.break_type)
        }))?;
        reached(
            returned.map_or(Ok(Val::unit()), |value| self.exit(&exit, Exit::Return, &value, &interface.return_type)),
        )?;
        self.builder.end_block();
        Ok(())
    }

    fn exit(&mut self, (place, label): &(Place, Label), exit: Exit, value: &Val, ty: &Type) -> Lowered {
        let (span, code, after_code) = (self.frame.user_call, self.builder.int(exit as i64), self.moved(place, 8));
        self.store(place, &code.into(), &Type::I64, span)?;
        self.store(&after_code, value, ty, span)?;
        self.builder.break_out(*label, span);
        Err(super::Stop::Unreachable)
    }
}
