//! Lends the interpreter's variables to compiled code, which works on them where they lie.

use super::{Remaining, Version};
use crate::check::tree::Body;
use crate::diagnostic::{Result, with_stack};
use crate::interp::eval::places::Place;
use crate::interp::{Machine, Value};
use crate::lower::{Exit, Interface, Operand};
use crate::runtime::{self, Array, Footprint, Layout};
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// What one buffer of compiled code stands for.
enum Lent {
    /// Bytes of the plain value that a place is in. A signed scalar must be sign-extended again after a write.
    Variable(Place, Layout, Option<Scalar>),
    Array(Arc<Array>),
}

/// The vectors are reused from one entry to the next.
#[derive(Default)]
pub struct HostArguments {
    /// What is compiled in: closures and texts.
    pub key: Vec<u64>,
    pub operands: Vec<Operand>,
    lent: Vec<Lent>,
    inputs: Vec<u64>,
    buffers: Vec<u64>,
    footprints: Vec<Footprint>,
    exit: Vec<u64>,
}

impl HostArguments {
    pub fn clear(&mut self) {
        [&mut self.key, &mut self.inputs, &mut self.buffers, &mut self.exit].into_iter().for_each(Vec::clear);
        self.operands.clear();
        self.lent.clear();
        self.footprints.clear();
    }

    fn view(&mut self, layout: Layout, lent: Lent) -> Operand {
        self.inputs.extend(layout.extents().iter().map(|extent| *extent as u64));
        self.inputs.extend(layout.strides().iter().map(|stride| stride.unsigned_abs() as u64));
        self.lent.push(lent);
        Operand::View
    }
}

impl Machine<'_> {
    /// `None` if compiled code cannot reach one of the variables, such as an array on a GPU or one that varies.
    pub(super) fn gather(
        &mut self,
        arguments: &mut HostArguments,
        body: &Body,
        interface: &Interface,
        remaining: &Remaining,
    ) -> Option<()> {
        let is_differentiating = self.tracer.is_on();
        for local in &interface.variables {
            let operand = self.operand(arguments, self.variable_place(*local), &body.local(*local).ty)?;
            arguments.operands.push(operand);
        }
        if let Some((items, ty)) = remaining.items {
            let operand = self.operand(arguments, Place::temporary(items.clone()), ty)?;
            arguments.operands.push(operand);
        }
        arguments.inputs.extend([remaining.first, remaining.step, remaining.count]);
        let varies = |lent: &mut Lent| match lent {
            Lent::Variable(place, ..) => self.is_traced(place),
            Lent::Array(array) => self.tracer.array_varies(array),
        };
        (!is_differentiating || !arguments.lent.iter_mut().any(varies)).then_some(())
    }

    fn operand(&mut self, arguments: &mut HostArguments, place: Place, ty: &Type) -> Option<Operand> {
        if ty.is_plain() {
            let layout = place.layout(ty);
            arguments.lent.push(match place.on_device(ty) {
                Some(element) => Lent::Array(Arc::new(element)),
                None => Lent::Variable(place, layout, ty.scalar().filter(|scalar| scalar.is_signed())),
            });
            return Some(Operand::Buffer);
        }
        Some(match self.read(&place, ty).ok()? {
            view if view.layout().is_some_and(|layout| layout.turns().flipped != 0) => return None,
            Value::Array(array) if array.device().is_host() => arguments.view(*array.layout(), Lent::Array(array)),
            Value::HostView(view) => arguments.view(view.layout, Lent::Variable(view.place.clone(), view.layout, None)),
            Value::Ref(target) => self.operand(arguments, Place::clone(&target), ty.element())?,
            Value::List(_) => return None,
            Value::Parts(_) if !ty.variants().is_empty() => return None,
            Value::Parts(_) => {
                let part = |(number, (part, _))| self.operand(arguments, place.clone().into_part(ty, number), part);
                Operand::Bundle(ty.parts().enumerate().map(part).collect::<Option<_>>()?)
            }
            Value::Closure(closure) => {
                arguments.key.extend(closure.identity());
                let captures = closure
                    .typed_captures()
                    .map(|(capture, ty)| with_stack(|| self.operand(arguments, Place::temporary(capture.clone()), ty)));
                let captures = captures.collect::<Option<_>>()?;
                Operand::Closure { body: closure.body.clone(), id: closure.id, captures }
            }
            Value::Str(text) if text.len() < crate::interp::memory::LARGE => {
                arguments.key.extend([text.len() as u64].into_iter().chain(text.bytes().map(u64::from)));
                Operand::Text(text.as_str().into())
            }
            Value::Array(_) | Value::Str(_) | Value::Device(_) | Value::Stream(_) | Value::Team(_) => return None,
            // Of the values that look plain, only the size of shared memory has a type that is not.
            Value::Region(_) | Value::Unit | Value::Scalar(_) | Value::Bytes(_) | Value::Cell(_) => return None,
            Value::Traced(_) => return None,
        })
    }

    /// Runs compiled code. `None` if it would write to what is read-only, or to what it also has under another name.
    pub(super) fn enter(
        &mut self,
        version: &Version,
        arguments: &mut HostArguments,
        interface: &Interface,
    ) -> Option<Result<(Exit, Value)>> {
        let HostArguments { lent, inputs, buffers, footprints, exit, .. } = arguments;
        let mut has_arrays = false;
        for (lent, &writes) in lent.iter_mut().zip(&version.writes) {
            match lent {
                // Only the interpreter watches the writes of a function that is being differentiated.
                Lent::Variable(place, ..) if writes && self.is_frozen(place) => return None,
                Lent::Array(_) if writes && self.tracer.is_on() => return None,
                Lent::Variable(place, layout, _) => {
                    footprints.extend(place.footprint(*layout, writes, 0));
                    // This may move the bytes, so it comes before any address is taken.
                    writes.then(|| self.unshare(place));
                }
                Lent::Array(array) if writes && array.require_writable().is_err() => return None,
                Lent::Array(array) => {
                    has_arrays = true;
                    footprints.push(Footprint::of(array, writes, 0));
                }
            }
        }
        if runtime::conflict(footprints).is_some() {
            return None;
        }
        for lent in lent.iter_mut() {
            buffers.push(match lent {
                Lent::Variable(place, layout, _) => self.address(place, layout)?,
                Lent::Array(array) => array.host_start()?,
            });
        }
        exit.resize(1 + interface.break_type.size().max(interface.return_type.size()).div_ceil(8), 0);
        buffers.push(exit.as_mut_ptr() as u64);

        let session = &mut self.host.as_mut()?.session;
        let ready = if has_arrays || version.prints { session.synchronise() } else { Ok(()) };
        // SAFETY: the code was lowered for operands with this key, which gave these inputs and buffers. Each buffer lies
        // in host memory that `lent` or the stack keeps, and nothing else runs that could move it. What is written is
        // this machine's alone, and overlaps no other buffer.
        let outcome = ready.and_then(|()| unsafe { session.run_host_code(&*version.code, inputs, buffers) });
        for lent in lent.iter_mut().zip(&version.writes).filter(|(_, writes)| **writes) {
            if let (Lent::Variable(place, _, Some(signed)), _) = lent {
                self.sign_extend(place, *signed);
            }
        }
        Some(outcome.map(|()| {
            let (how, bytes) = (Exit::from_code(exit[0]), exit[1..].iter().flat_map(|word| word.to_le_bytes()));
            let ty = match how {
                Exit::Finished => return (how, Value::Unit),
                Exit::Break => &interface.break_type,
                Exit::Return => &interface.return_type,
            };
            (how, Value::plain(ty, &bytes.collect::<smallvec::SmallVec<[u8; 64]>>()))
        }))
    }
}
