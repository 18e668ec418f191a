//! What an expression is while a kernel is being lowered.

use crate::check::tree::{Body, ExprId};
use crate::ir::{MemoryId, Value};
use crate::types::Type;
use smallvec::{SmallVec, smallvec};
use std::rc::Rc;
use std::sync::Arc;

/// A plain value with more scalars than this stays in memory, and is worked on by loops.
const MAX_SCALARS: usize = 256;

pub fn is_large(ty: &Type) -> bool {
    ty.scalar_count() > MAX_SCALARS
}

pub type Scalars = SmallVec<[Value; 4]>;

/// A byte in one of some memories.
#[derive(Clone, PartialEq)]
pub struct Place {
    pub memories: SmallVec<[MemoryId; 1]>,
    /// The number of the memory, as an `i64`.
    pub which: Value,
    pub offset: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Dimension {
    pub extent: Value,
    /// In bytes; in a folded view's own dimension, in elements of the whole.
    pub stride: Value,
}

#[derive(Clone, PartialEq)]
pub struct View {
    pub start: Place,
    pub dimensions: Vec<Dimension>,
    /// Of a view of rank 1 over one of a higher rank: the number of its first element there, and the dimensions there.
    pub folded: Option<(Value, Vec<Dimension>)>,
}

pub struct Closure {
    pub body: Arc<Body>,
    pub id: ExprId,
    pub captures: Vec<Val>,
}

#[derive(Clone)]
pub enum Val {
    /// A plain value, scalar by scalar.
    Scalars(Scalars),
    /// A large plain value in memory that keeps it for as long as it is used.
    Stored(Place),
    /// A borrow of a plain value.
    Borrow(Place),
    View(View),
    /// Something that is not plain, or a borrow of it, part by part.
    Bundle(Rc<[Val]>),
    Closure(Rc<Closure>),
    /// A function that is not known yet, when a kernel is only being validated.
    AnyFunction,
    Text(Arc<str>),
}

impl From<Value> for Val {
    fn from(value: Value) -> Val {
        Val::Scalars(smallvec![value])
    }
}

impl Val {
    pub fn unit() -> Val {
        Val::Scalars(Scalars::new())
    }

    /// The same structure, with each IR value that it holds replaced in turn.
    pub fn map_values(&self, new: &mut impl FnMut(Value) -> Value) -> Val {
        let mut place = |old: &Place| Place { which: new(old.which), offset: new(old.offset), ..old.clone() };
        match self {
            Val::Scalars(scalars) => Val::Scalars(scalars.iter().copied().map(new).collect()),
            Val::Stored(old) => Val::Stored(place(old)),
            Val::Borrow(old) => Val::Borrow(place(old)),
            Val::View(view) => {
                let mut view = View { start: place(&view.start), ..view.clone() };
                for dimension in view.dimensions.iter_mut().chain(view.folded.iter_mut().flat_map(|(_, whole)| whole)) {
                    *dimension = Dimension { extent: new(dimension.extent), stride: new(dimension.stride) };
                }
                view.folded.iter_mut().for_each(|(first, _)| *first = new(*first));
                Val::View(view)
            }
            Val::Bundle(parts) => Val::Bundle(parts.iter().map(|part| part.map_values(new)).collect()),
            Val::Closure(closure) => {
                let captures = closure.captures.iter().map(|capture| capture.map_values(new)).collect();
                Val::Closure(Rc::new(Closure { body: closure.body.clone(), id: closure.id, captures }))
            }
            Val::AnyFunction | Val::Text(_) => self.clone(),
        }
    }

    pub fn each_value(&self, visit: &mut impl FnMut(Value)) {
        self.map_values(&mut |value| {
            visit(value);
            value
        });
    }
}
