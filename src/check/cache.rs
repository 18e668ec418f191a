//! What has been worked out from each item. It is kept until the item, or one that it uses, is replaced or freed.

use super::body::Constant;
use super::infer::Ty;
use super::modules::Def;
use super::overloads::{ParamKind, ParamType};
use super::{ConstArg, Instance};
use crate::diagnostic::Span;
use crate::types::{StructName, Type};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct ItemResults {
    /// The inner `None` stands for a constant that has errors.
    pub constant: Option<Option<Constant>>,
    pub ty: Option<Ty>,
    pub params: Option<Arc<[ParamType]>>,
    /// The type whose `impl` it is in, and its kind.
    pub owner: Option<(Ty, ParamKind)>,
}

type Instances = FxHashMap<(Vec<Type>, Vec<ConstArg>), Arc<Instance>>;

/// A `u64` key is the serial number of an item or an instance.
#[derive(Default)]
pub struct Cache {
    results: FxHashMap<u64, ItemResults>,
    instances: FxHashMap<u64, Instances>,
    /// The instances whose generic arguments mention each struct. They are freed with the struct.
    by_struct: FxHashMap<StructName, FxHashMap<u64, Arc<Instance>>>,
    /// The entries made since the last commit. They are removed after an error, so that a later use reports it again.
    uncommitted_results: Vec<u64>,
    pub uncommitted_instances: Vec<Arc<Instance>>,
}

fn each_struct(ty: &Type, visit: &mut impl FnMut(&StructName)) {
    match ty {
        Type::Record(record) => {
            record.name.iter().for_each(&mut *visit);
            record.fields.iter().map(|field| &field.ty).chain(&record.generics).for_each(|ty| each_struct(ty, visit));
        }
        Type::Fixed(element, _) | Type::Array(element, _) => each_struct(element, visit),
        Type::List(element) | Type::Region(element) => each_struct(element, visit),
        Type::View { element, .. } | Type::Ref { target: element, .. } => each_struct(element, visit),
        Type::Function(types) => types.iter().for_each(|ty| each_struct(ty, visit)),
        Type::Scalar(_) | Type::Str | Type::Device | Type::Stream | Type::Team => {}
        Type::SharedSize(_) | Type::Number(_) => {}
    }
}

impl Cache {
    pub fn results(&self, def: &Def) -> Option<&ItemResults> {
        self.results.get(&def.serial)
    }

    pub fn results_mut(&mut self, def: &Def) -> &mut ItemResults {
        self.uncommitted_results.push(def.serial);
        self.results.entry(def.serial).or_default()
    }

    /// The one instance of `def` for these arguments. A new one is not checked yet.
    pub fn instance(
        &mut self,
        def: &Arc<Def>,
        args: (Vec<Type>, Vec<ConstArg>),
        origin: Span,
        depth: usize,
    ) -> Arc<Instance> {
        let create = |(generics, consts): &(Vec<Type>, Vec<ConstArg>)| {
            let depth = if generics.is_empty() && consts.is_empty() { 0 } else { depth };
            let instance = Instance::new(def.clone(), generics.clone(), consts.clone(), origin, depth);
            let mut index = |name: &StructName| {
                self.by_struct.entry(name.clone()).or_default().insert(instance.serial, instance.clone());
            };
            generics.iter().for_each(|ty| each_struct(ty, &mut index));
            self.uncommitted_instances.push(instance.clone());
            instance
        };
        self.instances.entry(def.serial).or_default().entry(args).or_insert_with_key(create).clone()
    }

    /// Whether it has an instance.
    pub fn is_used(&self, def: &Def) -> bool {
        self.instances.get(&def.serial).is_some_and(|instances| !instances.is_empty())
    }

    pub fn all_instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.instances.values().flat_map(Instances::values)
    }

    pub fn forget_instance(&mut self, instance: &Arc<Instance>) {
        // A specialisation that calls its own template would keep both alive.
        instance.forget_specialisations();
        let args = (instance.generics.clone(), instance.consts.clone());
        if let Some(known) = self.instances.get_mut(&instance.def.serial)
            && known.get(&args).is_some_and(|known| Arc::ptr_eq(known, instance))
        {
            known.remove(&args);
        }
        let mut unindex = |name: &StructName| {
            if let Some(indexed) = self.by_struct.get_mut(name) {
                indexed.remove(&instance.serial);
            }
        };
        instance.generics.iter().for_each(|ty| each_struct(ty, &mut unindex));
    }

    pub fn forget_item(&mut self, def: &Def) {
        self.results.remove(&def.serial);
        let instances = self.instances.remove(&def.serial).into_iter().flat_map(Instances::into_values);
        let mentioning = def.is_type().then(|| self.by_struct.remove(&def.struct_name())).flatten();
        for instance in instances.chain(mentioning.into_iter().flat_map(FxHashMap::into_values)) {
            self.forget_instance(&instance);
        }
    }

    pub fn commit(&mut self) {
        self.uncommitted_results.clear();
        self.uncommitted_instances.clear();
    }

    pub fn roll_back(&mut self) {
        self.uncommitted_results.drain(..).for_each(|serial| drop(self.results.remove(&serial)));
        std::mem::take(&mut self.uncommitted_instances).iter().for_each(|instance| self.forget_instance(instance));
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.all_instances().for_each(|instance| instance.forget_specialisations());
    }
}
