//! A persistent vector, in which data-flow analyses keep their state for each variable.
//!
//! An analysis copies its state at every branch and merges it at every join. With a plain vector that would cost the
//! number of variables times the number of branches. Here copies share their nodes, so both cost only what differs.

use std::rc::Rc;

const CHILDREN: usize = 8;

/// A trie in which every index has an entry, at first the default.
#[derive(Clone, Default)]
pub struct PersistentVec<T> {
    /// Entry 0. The other entries are dealt out to the children in turn.
    first: T,
    children: Option<Rc<[PersistentVec<T>; CHILDREN]>>,
}

impl<T: Copy + Default + PartialEq> PersistentVec<T> {
    pub fn get(&self, index: usize) -> T {
        match (index.checked_sub(1), &self.children) {
            (None, _) => self.first,
            (Some(rest), Some(children)) => children[rest % CHILDREN].get(rest / CHILDREN),
            (Some(_), None) => T::default(),
        }
    }

    pub fn set(&mut self, mut index: usize, entry: T) {
        if self.get(index) != entry {
            let mut node = self;
            while let Some(rest) = index.checked_sub(1) {
                node = &mut Rc::make_mut(node.children.get_or_insert_default())[rest % CHILDREN];
                index = rest / CHILDREN;
            }
            node.first = entry;
        }
    }

    fn shares_children(&self, other: &Self) -> bool {
        self.children.as_ref().map(Rc::as_ptr) == other.children.as_ref().map(Rc::as_ptr)
    }

    /// Joins each entry with that of `other`. `join` is that of a lattice whose least element is the default.
    pub fn merge(&mut self, other: &Self, join: fn(T, T) -> T) {
        self.first = join(self.first, other.first);
        match (&self.children, &other.children) {
            (Some(ours), Some(theirs)) if !Rc::ptr_eq(ours, theirs) => {
                let mut merged = (**ours).clone();
                merged.iter_mut().zip(&**theirs).for_each(|(child, other)| child.merge(other, join));
                let is_result = |side: &&Rc<[Self; CHILDREN]>| {
                    side.iter().zip(&merged).all(|(a, b)| a.first == b.first && a.shares_children(b))
                };
                // Reusing a side's node keeps later merges cheap.
                let reused = [theirs, ours].into_iter().find(is_result).cloned();
                self.children = Some(reused.unwrap_or_else(|| Rc::new(merged)));
            }
            (None, theirs) => self.children.clone_from(theirs),
            (Some(_), _) => {}
        }
    }

    /// The indices at which the two differ, in no particular order.
    pub fn differences(&self, other: &Self) -> Vec<usize> {
        let mut found = Vec::new();
        self.add_differences(other, 0, 1, &mut found);
        found
    }

    /// This node holds the entries `start`, `start + stride` and so on.
    fn add_differences(&self, other: &Self, start: usize, stride: usize, found: &mut Vec<usize>) {
        if self.first != other.first {
            found.push(start);
        }
        let empty = Self::default();
        for child in (0..CHILDREN).take_while(|_| !self.shares_children(other)) {
            let [ours, theirs] = [self, other].map(|node| node.children.as_ref().map_or(&empty, |all| &all[child]));
            ours.add_differences(theirs, start + (child + 1) * stride, stride * CHILDREN, found);
        }
    }
}
