//! The library's rules of differentiation, which it states as functions beside those that they are for.

use super::{Instance, ModuleId, Program};
use crate::diagnostic::{OrBug, Result};
use crate::types::Type;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    /// `_slope_f(x, …, y)` gives the slope of each float of `y = f(x, …)` along each float of its arguments, in order.
    Slopes,
    /// `_derivable_f` runs in place of `f` on the host, when an argument varies.
    Substitute,
}

impl Program {
    /// The rule of this kind for a function. It is in the same file, and has as many generic parameters.
    pub fn rule(&mut self, function: &Instance, rule: Rule) -> Result<Option<Arc<Instance>>> {
        let (def, (prefix, more)) =
            (&function.def, if rule == Rule::Slopes { ("_slope", 1) } else { ("_derivable", 0) });
        if def.module != ModuleId::LIBRARY || def.item.owner.is_some() {
            return Ok(None);
        }
        let named = self.lookup(ModuleId::LIBRARY, &format!("{prefix}_{}", def.name().trim_start_matches('_')));
        let found = named.into_iter().map(|(_, other)| other).find(|other| {
            other.item.span.file == def.item.span.file
                && other.item.generics.len() == def.item.generics.len()
                && other.arity() == def.arity().map(|arity| arity + more)
        });
        let has_floats = function.generics.iter().any(Type::has_floats);
        let checked = found.filter(|_| has_floats).map(|def| self.checked(&def, function.generics.clone()));
        checked.transpose().map_err(|mut errors| errors.swap_remove(0))
    }

    /// A function of the library that has no overloads.
    pub fn library_function(&mut self, name: &str, generics: Vec<Type>) -> Result<Arc<Instance>> {
        let (_, def) = self.lookup(ModuleId::LIBRARY, name).pop().or_bug("the library lacks a function");
        self.checked(&def, generics).map_err(|mut errors| errors.swap_remove(0))
    }
}
