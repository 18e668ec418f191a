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
    /// A function that is not known yet, when a kernel is only being vetted.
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

    /// Visits each IR value that it holds.
    pub fn each_value(&self, visit: &mut impl FnMut(Value)) {
        match self {
            Val::Scalars(scalars) => scalars.iter().copied().for_each(visit),
            Val::Stored(place) | Val::Borrow(place) => [place.which, place.offset].into_iter().for_each(visit),
            Val::View(view) => {
                [view.start.which, view.start.offset].into_iter().for_each(&mut *visit);
                let dimensions = view.dimensions.iter().chain(view.folded.iter().flat_map(|(_, whole)| whole));
                dimensions.flat_map(|dimension| [dimension.extent, dimension.stride]).for_each(&mut *visit);
                view.folded.iter().for_each(|(first, _)| visit(*first));
            }
            Val::Bundle(parts) => parts.iter().for_each(|part| part.each_value(visit)),
            Val::Closure(closure) => closure.captures.iter().for_each(|capture| capture.each_value(visit)),
            Val::AnyFunction | Val::Text(_) => {}
        }
    }
}
