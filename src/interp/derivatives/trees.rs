//! A value as its *leaves*, which are the plain values and the arrays in it.

use super::arrays::{Part, State};
use super::numbers::{Mark, Numbers};
use super::tape::{End, Nodes, require_shape};
use super::{Level, Machine};
use crate::diagnostic::{Diagnostic, OrBug, Result, bug, with_stack};
use crate::interp::Value;
use crate::interp::errors::HostError;
use crate::interp::value::Closure;
use crate::runtime::Array;
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// No array has a serial from this on.
pub const ALWAYS_COPY: u64 = u64::MAX;

pub type Leaf = (Value, Type);

#[derive(Clone)]
pub struct Tree {
    /// The value with no arrays or links in it.
    frame: Value,
    ty: Type,
    pub leaves: Vec<Leaf>,
    /// The length of each list, and the tag of each enum that holds floats or handles.
    outline: Vec<usize>,
}

type Visit<'v, 'r> = &'v mut dyn FnMut(&mut Machine<'r>, Value, &Type) -> Result<Value>;

impl Tree {
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn require_outline(&self, other: &Tree) -> Result<()> {
        if self.outline == other.outline { Ok(()) } else { Err(HostError::OtherOutline.into()) }
    }
}

impl<'r> Machine<'r> {
    /// The same structure with other leaves. Its lists and borrows are new.
    fn map_leaves(
        &mut self,
        value: &Value,
        ty: &Type,
        outline: &mut Vec<usize>,
        visit: Visit<'_, 'r>,
    ) -> Result<Value> {
        let mut all = |this: &mut Self, outline: &mut Vec<usize>, parts: &mut dyn Iterator<Item = (&Value, &Type)>| {
            parts.map(|(part, ty)| with_stack(|| this.map_leaves(part, ty, outline, visit))).collect::<Result<Vec<_>>>()
        };
        Ok(match value {
            _ if ty.is_plain() => {
                outline.extend(ty.tags_of_floats().into_iter().map(|offset| usize::from(value.bytes()[offset])));
                visit(self, value.clone(), ty)?
            }
            Value::Unit => Value::Unit,
            Value::Parts(parts) if let ([tag, fields @ ..], [_, ..]) = (&parts[..], ty.variants()) => {
                outline.push(tag.bits() as usize);
                let fields = all(self, outline, &mut fields.iter().zip(ty.parts().skip(1).map(|it| it.0)))?;
                Value::Parts([tag.clone()].into_iter().chain(fields).collect())
            }
            _ if ty.rank().is_some() => visit(self, value.clone(), ty)?,
            Value::Parts(parts) => {
                Value::Parts(all(self, outline, &mut parts.iter().zip(ty.parts().map(|it| it.0)))?.into())
            }
            Value::List(_) => {
                let items = value.items();
                outline.push(items.len());
                Value::of_items(all(self, outline, &mut items.iter().zip(std::iter::repeat(ty.element())))?)
            }
            Value::Closure(closure) => {
                let captures = all(self, outline, &mut closure.typed_captures())?;
                Value::Closure(Arc::new(Closure { body: closure.body.clone(), id: closure.id, captures }))
            }
            Value::Ref(place) => {
                let held = self.read(place, ty.element())?;
                self.map_leaves(&held, ty.element(), outline, visit)?.borrowed()
            }
            _ => value.clone(),
        })
    }

    pub(super) fn tree(&mut self, value: &Value, ty: &Type) -> Result<Tree> {
        let (mut leaves, mut outline) = (Vec::new(), Vec::new());
        let frame = self.map_leaves(value, ty, &mut outline, &mut |this, leaf, ty| {
            let (leaf, stand_in) = match ty.rank() {
                Some(_) => (Value::Array(this.on_device(leaf)?), Value::Scalar(0)),
                None => (leaf.clone(), leaf.untraced().clone()),
            };
            leaves.push((leaf, ty.clone()));
            Ok(stand_in)
        })?;
        Ok(Tree { frame, ty: ty.clone(), leaves, outline })
    }

    /// The value of a tree's structure and variants that has these leaves.
    pub(super) fn grown(&mut self, tree: &Tree, leaves: impl IntoIterator<Item = Value>) -> Result<Value> {
        let (mut leaves, byte) = (leaves.into_iter(), &Type::Scalar(Scalar::U8));
        self.map_leaves(&tree.frame, &tree.ty, &mut vec![], &mut |_, old, ty| {
            let mut new = leaves.next().or_bug("a tree lacks a leaf");
            ty.tags_of_floats().into_iter().for_each(|at| new.set_plain_part(at, byte, &old.plain_part(at, byte)));
            Ok(new)
        })
    }

    pub(super) fn whole(&mut self, tree: &Tree) -> Result<Value> {
        self.grown(tree, tree.leaves.iter().map(|(leaf, _)| leaf.clone()))
    }

    pub(super) fn stop_gradient(&mut self, value: &Value, ty: &Type) -> Result<Value> {
        let levels = std::mem::take(&mut self.tracer.levels);
        let copy = self.map_leaves(value, ty, &mut vec![], &mut |this, leaf, ty| match ty.rank() {
            Some(_) => this
                .on_device(leaf)
                .and_then(|it| this.duplicate(&it, ty.element()))
                .map(|it| Value::Array(Arc::new(it))),
            None => Ok(leaf.untraced().clone()),
        });
        self.tracer.levels = levels;
        copy
    }

    /// An array that is all of a storage which nothing else has: this one if it was made from `first_own` on, or a copy.
    pub(super) fn owned(&mut self, array: &Array, element: &Type, first_own: u64) -> Result<Array> {
        let is_own = array.serial() >= first_own && !array.is_read_only();
        let is_plain = Part::of(array).is_whole() && !self.tracer.punned.contains(&array.serial());
        if is_own && is_plain { Ok(array.clone()) } else { self.duplicate(array, element) }
    }

    /// Makes the arrays of floats among these leaves [owned](Self::owned), each in a storage of its own.
    pub(super) fn own_leaves<'l>(&mut self, leaves: impl Iterator<Item = &'l mut Leaf>, first_own: u64) -> Result<()> {
        let mut taken = rustc_hash::FxHashSet::default();
        for (leaf, ty) in leaves.filter(|(_, ty)| ty.rank().is_some() && ty.has_floats()) {
            let own = self.owned(
                leaf.array(),
                ty.element(),
                if taken.insert(leaf.array().serial()) { first_own } else { ALWAYS_COPY },
            )?;
            *leaf = Value::Array(Arc::new(own));
        }
        Ok(())
    }

    /// The tangent of a leaf, whose links to the level are taken off.
    pub(super) fn take_tangent(&mut self, level: &Level, (leaf, ty): &mut Leaf) -> Result<Value> {
        let Value::Array(array) = leaf else {
            let tangent = |(offset, mark)| if let Mark::Tangent(it) = mark { Some((offset, it)) } else { None };
            return Ok(Value::of_numbers(ty, level.unmark(leaf, ty).into_iter().filter_map(tangent).collect()));
        };
        Ok(Value::Array(Arc::new(match level.storages.state(array) {
            Some(State::Tangents(shadow)) => shadow.part(*array.layout()),
            _ => self.session()?.allocate(array.device(), *array.layout(), true)?,
        })))
    }

    /// Gives an [owned](Self::owned) leaf a tangent that is owned too.
    pub(super) fn set_tangent(&mut self, level: &mut Level, (leaf, ty): &mut Leaf, tangent: &Value) -> Result<()> {
        if let Value::Array(array) = leaf {
            require_shape(array.layout().extents(), tangent.array())?;
            if ty.has_floats() {
                let is_there = Arc::ptr_eq(array.device(), tangent.array().device());
                let moved =
                    (!is_there).then(|| self.transfer(tangent.array(), array.device(), ty.element())).transpose()?;
                level.storages.set(array, State::Tangents(moved.unwrap_or_else(|| Array::clone(tangent.array()))));
            }
        } else {
            level.mark(leaf, ty, tangent.numbers(ty).into_values().map(Mark::Tangent).collect());
        }
        Ok(())
    }
}

impl Level {
    /// Links each float of a plain value to it.
    fn mark(&self, leaf: &mut Value, ty: &Type, marks: Vec<Mark>) {
        let numbers = leaf.numbers(ty).into_iter().zip(marks).map(|((at, it), mark)| (at, it.marked(self, Some(mark))));
        *leaf = leaf.untraced().clone().with_numbers(numbers);
    }

    /// Takes its links off a plain value, and gives what they said.
    pub(super) fn unmark(&self, leaf: &mut Value, ty: &Type) -> Vec<(usize, Mark)> {
        let (mut outer, mut marks) = (Numbers::new(), Vec::new());
        for (offset, (number, mark)) in leaf.linked(0, ty.size()).map(|(offset, it)| (offset, it.split(self))) {
            outer.insert(offset, number);
            marks.extend(mark.map(|mark| (offset, mark)));
        }
        *leaf = leaf.untraced().clone().with_numbers(outer);
        marks
    }

    /// Whether a leaf depends on its `x`, or the reason why its derivative is not known.
    pub(super) fn reaches(&self, (leaf, ty): &Leaf) -> Result<bool> {
        if let Value::Array(array) = leaf {
            let refusal = self.storages.refusal(array).filter(|_| ty.has_floats());
            return refusal.cloned().map_or(Ok(self.storages.state(array).is_some() && ty.has_floats()), Err);
        }
        leaf.linked(0, ty.size()).try_fold(false, |any, (_, number)| match number.split(self).1 {
            Some(Mark::Refused(error)) => Err(error),
            mark => Ok(any || mark.is_some()),
        })
    }

    pub(super) fn refuse(&mut self, (leaf, ty): &mut Leaf, error: &Diagnostic) {
        match leaf {
            Value::Array(array) if ty.has_floats() => self.storages.set(array, State::Refused(error.clone())),
            Value::Array(_) => {}
            _ => self.mark(leaf, ty, vec![Mark::Refused(error.clone()); ty.floats().len()]),
        }
    }

    /// Where the adjoint of a leaf goes. Its links to the level are taken off.
    pub(super) fn end(&self, (leaf, ty): &mut Leaf) -> End {
        if let Value::Array(array) = leaf {
            return End::Array(Part::of(array), self.storages.state(array).is_some() && ty.has_floats());
        }
        let numbers: Numbers = leaf.linked(0, ty.size()).collect();
        let node = |(at, mark)| if let Mark::Node(node) = mark { Some((at, numbers[&at].ty, node)) } else { None };
        End::Nodes(self.unmark(leaf, ty).into_iter().filter_map(node).collect())
    }

    /// Makes an [owned](Machine::owned) leaf vary from here on, and says where its adjoint will be.
    pub(super) fn start(&mut self, (leaf, ty): &mut Leaf) -> End {
        let Some(tape) = &mut self.tape else { bug!("a forward level is asked for nodes") };
        if let Value::Array(array) = leaf {
            ty.has_floats().then(|| self.storages.set(array, State::Recorded));
            return End::Array(Part::of(array), ty.has_floats());
        }
        let nodes: Nodes = ty.floats().into_iter().map(|(scalar, offset)| (offset, scalar, tape.new_node())).collect();
        self.mark(leaf, ty, nodes.iter().map(|(.., node)| Mark::Node(*node)).collect());
        End::Nodes(nodes)
    }
}
