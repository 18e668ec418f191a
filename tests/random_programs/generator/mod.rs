//! Makes a well-typed, race-free program that ends: functions, one kernel, and some launches of it.

mod blocks;
mod expressions;
mod images;
mod indices;
mod kernels;
mod launches;
mod statements;
mod sugar;
mod tiles;
mod turns;
mod types;

use super::dice::Dice;
use super::marks;
use types::Ty;
pub use types::simplest;

#[derive(Clone, Copy, PartialEq)]
enum Theme {
    /// A few accesses at the edge of their range, and many launches.
    Bounds,
    /// Every type and operation, and control flow.
    Arithmetic,
    /// Short, regular bodies over larger arrays, as SIMD lanes, tiles and batches like them.
    Stencil,
    Blocks,
}

/// A variable, or a place in memory that one thread alone uses.
#[derive(Clone)]
struct Variable {
    name: String,
    ty: Ty,
    mutable: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    /// One thread alone uses it.
    Own,
    /// It is changed only by this atomic operation, whose order does not matter.
    Atomic(&'static str),
}

#[derive(Clone)]
struct View {
    name: String,
    ty: Ty,
    extents: Vec<String>,
    access: Access,
}

#[derive(Clone)]
struct Function {
    name: String,
    params: Vec<Ty>,
    /// It takes a view of this type and rank first.
    view: Option<(Ty, usize)>,
    result: Ty,
}

#[derive(Clone)]
enum Return {
    Value(Ty),
    /// From a kernel, after this store of the hash.
    After(String),
}

#[derive(Clone, Default)]
struct Scope {
    variables: Vec<Variable>,
    views: Vec<View>,
    /// Variables of type `i64` that indices are made of, each with the extent that it is meant to stay below.
    indices: Vec<(String, Option<String>)>,
    /// Expressions of type `i64` that are never far from zero, and so may bound a loop.
    small: Vec<String>,
    /// Indices and conditions that were used before. What is known of one in one place must not leak to another.
    used: Vec<(Ty, String)>,
    returns: Option<Return>,
    may_break: bool,
    loops: usize,
    /// Whether `h`, the hash of what has been computed, is there to be changed.
    has_hash: bool,
}

struct Generator {
    dice: Dice,
    theme: Theme,
    /// How often, in percent, something that could fault is left without its full guard.
    risk: usize,
    scope: Scope,
    functions: Vec<Function>,
    names: usize,
    /// How many loops the program has.
    loops: usize,
}

impl Generator {
    fn name(&mut self, stem: &str) -> String {
        self.names += 1;
        format!("{stem}{}", self.names)
    }

    fn declare(&mut self, name: &str, ty: Ty, mutable: bool) {
        self.scope.variables.push(Variable { name: name.to_owned(), ty, mutable });
    }

    fn declare_index(&mut self, name: &str, below: Option<String>) {
        self.declare(name, "i64", false);
        self.scope.indices.push((name.to_owned(), below));
    }

    fn scoped<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.clone();
        let made = make(self);
        self.scope = outer;
        made
    }

    fn is_risky(&self) -> bool {
        self.dice.percent(self.risk)
    }

    /// One of those that `wanted` accepts. Later ones are likelier.
    fn choose<T: Clone>(&self, all: &[T], wanted: impl Fn(&T) -> bool) -> Option<T> {
        let found: Vec<&T> = all.iter().filter(|it| wanted(it)).collect();
        (!found.is_empty()).then(|| found[self.dice.below(found.len()).max(self.dice.below(found.len()))].clone())
    }
}

/// The program for a seed, with its marks. One in `tiles_every` multiplies tiles, or none if that is 0.
pub fn program(seed: u64, tiles_every: u64) -> String {
    use Theme::*;
    let dice = Dice::new(seed);
    if (seed + 1).is_multiple_of(tiles_every) {
        return tiles::program(&dice);
    }
    let theme = dice.pick(&[Bounds, Bounds, Bounds, Bounds, Arithmetic, Arithmetic, Stencil, Stencil, Blocks]);
    let risk = if theme == Bounds { dice.pick(&[5, 15, 30, 60]) } else { dice.pick(&[0, 0, 0, 2, 8]) };
    Generator { dice, theme, risk, scope: Scope::default(), functions: Vec::new(), names: 0, loops: 0 }.program()
}
