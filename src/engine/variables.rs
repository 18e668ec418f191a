//! The top-level variables that one input leaves for the next.

use crate::check::tree::LocalId;
use crate::check::{Global, Script};
use crate::interp::{Machine, Value};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Variables(pub BTreeMap<Arc<str>, (Global, Value)>);

impl Variables {
    /// Those that `script` uses or declares, once `machine` has run it.
    pub fn left_by(script: &Script, machine: &Machine) -> Variables {
        let variable = |id: &LocalId| {
            let local = script.body.local(*id);
            (local.name.clone(), (Global { ty: local.ty.clone(), mutable: local.mutable }, machine.variable(*id)))
        };
        Variables(script.imported.iter().chain(&script.declared).map(variable).collect())
    }

    pub fn update(&mut self, newer: Variables) {
        self.0.extend(newer.0);
    }

    pub fn global(&self, name: &str) -> Option<Global> {
        self.0.get(name).map(|(global, _)| global.clone())
    }

    /// The values of those that `script` uses.
    pub fn given_to(&self, script: &Script) -> Vec<(LocalId, Value)> {
        let value_of = |id: &LocalId| Some((*id, self.0.get(&script.body.local(*id).name)?.1.clone()));
        script.imported.iter().filter_map(value_of).collect()
    }
}

/// The result gives the variables back the values that they have now.
pub(super) fn undoer(given: &[(LocalId, Value)]) -> impl FnOnce() + use<> {
    let undoers: Vec<_> = given.iter().filter_map(|(_, value)| value.undoer()).collect();
    move || undoers.into_iter().for_each(|undo| undo())
}
