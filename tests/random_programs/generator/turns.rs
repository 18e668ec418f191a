//! Views whose strides are in any order and of any sign, or are zero.

use super::Dice;

/// How a view of some shape is made from a row-major one.
pub struct Turn {
    shape: Vec<usize>,
    /// For each axis of the view, the stored axis that it runs along.
    order: Vec<usize>,
    flipped: Vec<usize>,
    /// The axes along which one element is repeated.
    repeated: Vec<usize>,
}

impl Turn {
    /// It leaves the view as it is, but `chance` times in 100.
    pub fn new(dice: &Dice, chance: usize, shape: &[usize], writable: bool) -> Turn {
        let axes = || 0..shape.len();
        let mut turn = Turn { shape: shape.into(), order: axes().collect(), flipped: vec![], repeated: vec![] };
        if dice.percent(chance) {
            axes().for_each(|axis| turn.order.swap(axis, dice.below(axis + 1)));
            turn.flipped.extend(axes().filter(|_| dice.percent(if shape.len() == 1 { 75 } else { 40 })));
            turn.repeated.extend(axes().filter(|_| !writable && dice.percent(25)));
        }
        turn
    }

    /// The shape of the row-major view.
    pub fn stored(&self) -> Vec<usize> {
        let mut stored = vec![0; self.shape.len()];
        for (axis, len) in self.shape.iter().enumerate() {
            stored[self.order[axis]] = if self.repeated.contains(&axis) { 1 } else { *len };
        }
        stored
    }

    /// The expression for the view, from that for the row-major one.
    pub fn of(&self, mut view: String) -> String {
        if !self.order.is_sorted() {
            view = format!("permute({view}, {:?})", self.order);
        }
        view = self.flipped.iter().fold(view, |view, axis| format!("flip({view}, axis = {axis})"));
        if self.repeated.is_empty() { view } else { format!("broadcast_to({view}, {:?})", self.shape) }
    }
}
