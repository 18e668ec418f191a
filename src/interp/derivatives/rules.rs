//! Calls whose derivative a rule gives: the library's slopes and substitutes, `with_gradient` and `checkpoint`.

use super::arrays::Kept;
use super::numbers::{Following, Mark, Number};
use super::products::Call;
use super::tape::{Adjoints, End, Step};
use super::trees::{ALWAYS_COPY, Tree};
use super::{Level, Machine};
use crate::check::native::DerivativeOp;
use crate::check::{Instance, ModuleId, Rule};
use crate::derive::DeriveError;
use crate::diagnostic::{OrBug, Result, Span, bug};
use crate::interp::{Stop, Value};
use crate::runtime::{self, Array, Device};
use crate::types::Type;
use std::rc::Rc;
use std::sync::Arc;

/// A call of `f(x)` with its rules.
#[derive(Clone)]
struct Rules {
    kind: Kind,
    result: Type,
    span: Span,
}

#[derive(Clone)]
enum Kind {
    /// The function that goes with `x` is `f`, which runs again from this state of the random numbers.
    Checkpoint([u64; 2]),
    /// It is `backward(x, dy)`. These are `f`, and `forward(x, dx)`.
    Given(Value, Option<Value>),
    /// It is the transpose of this `f`.
    Linear(Value),
    /// There is none: `x` is moved between these devices.
    Transfer([Arc<Device>; 2]),
}

/// Such a call on a tape.
pub struct Ruled {
    rules: Rules,
    /// The pair of a function and `x`, with stand-ins for its arrays, and how many of its leaves are the function's.
    call: (Tree, usize),
    kept: Vec<Option<Rc<Kept>>>,
    arguments: Vec<End>,
    /// The result's tree, with no arrays either.
    y: Tree,
    results: Vec<End>,
}

fn pair(value: &Value) -> &[Value] {
    if let Value::Parts(parts) = value { parts } else { bug!("a function and its argument are no pair") }
}

fn drop_arrays(tree: &mut Tree) {
    tree.leaves.iter_mut().filter(|(_, ty)| ty.rank().is_some()).for_each(|(leaf, _)| *leaf = Value::Scalar(0));
}

impl Machine<'_> {
    pub(super) fn call_instance(&mut self, function: &Arc<Instance>, args: &[Value], span: Span) -> Result<Value> {
        let (base, body) = (self.stack.len(), function.body()?);
        self.stack.extend_from_slice(args);
        let outcome = self.invoke(function, base, &|number| &body.locals[number].ty, span, &mut None);
        self.stack.truncate(base);
        outcome.map_err(Stop::into_error)
    }

    /// Calls a function of the library by its rule, if it has one and the arguments from `base` on vary.
    pub fn call_by_rule(&mut self, function: &Arc<Instance>, base: usize, span: Span) -> Result<Option<Value>> {
        if function.def.module != ModuleId::LIBRARY {
            return Ok(None);
        } else if !self.tracer.rules.contains_key(&function.serial) {
            let mut program = self.host()?.program.lock();
            let mut find = |rule: Rule| program.rule(function, rule).map(|found| Some((rule, found?))).transpose();
            let found = find(Rule::Slopes).or_else(|| find(Rule::Substitute)).transpose()?;
            self.tracer.rules.insert(function.serial, found);
        }
        let Some((kind, rule)) = self.tracer.rules[&function.serial].clone() else { return Ok(None) };
        let args = self.stack[base..][..function.body()?.header.params.len()].to_vec();
        match kind {
            _ if !args.iter().any(|arg| self.tracer.varies(arg)) => Ok(None),
            Rule::Substitute => self.call_instance(&rule, &args, span).map(Some),
            Rule::Slopes => {
                self.below(|this, level| this.call_with_slopes(level, [function, &rule], args, span)).transpose()
            }
        }
    }

    fn call_with_slopes(
        &mut self,
        level: &mut Level,
        [function, rule]: [&Arc<Instance>; 2],
        mut args: Vec<Value>,
        span: Span,
    ) -> Result<Value> {
        let (body, mut floats) = (function.body()?, Vec::<(Number, Option<Mark>)>::new());
        let [ty, slopes_type] =
            [body, rule.body()?].map(|it| it.header.result.as_ref().or_bug("a function has no result"));
        for (arg, local) in args.iter_mut().zip(&body.locals) {
            floats.extend(arg.numbers(&local.ty).values().map(|number| number.split(level)));
            level.unmark(arg, &local.ty);
        }
        let y = self.call_instance(function, &args, span)?;
        if floats.iter().all(|(_, mark)| mark.is_none()) {
            return Ok(y);
        }
        args.push(y.clone());
        let mut slopes = self.call_instance(rule, &args, span)?.numbers(slopes_type).into_values();
        let mut link = |(offset, number): (usize, Number)| {
            let terms =
                floats.iter().zip(&mut slopes).filter_map(|((arg, mark), slope)| Some((mark.clone()?, arg.ty, slope)));
            let mark = Following(&mut self.tracer.levels).combine(level, terms.collect::<Vec<_>>());
            (offset, number.marked(level, mark))
        };
        Ok(y.untraced().clone().with_numbers(y.numbers(ty).into_iter().map(&mut link)))
    }

    /// The natives that take `f` first and `x` last.
    pub(super) fn ruled_step(
        &mut self,
        op: DerivativeOp,
        args: &[Value],
        types: &[&Type],
        result: &Type,
        span: Span,
    ) -> Result<Value> {
        let (f, last) = (args[0].clone(), args.len() - 1);
        let kind = match op {
            DerivativeOp::Checkpoint => Kind::Checkpoint(self.session()?.runtime.random_state()),
            _ if args[..last].iter().any(|function| self.tracer.varies(function)) => {
                return Err(self.refusal(DeriveError::CapturedByStep));
            }
            DerivativeOp::Linear => Kind::Linear(f),
            _ => Kind::Given(f, (op == DerivativeOp::WithRules).then(|| args[1].clone())),
        };
        let call = self.call_tree([&args[last - 1], &args[last]], [types[last - 1], types[last]])?;
        self.run_ruled(&Rules { kind, result: result.clone(), span }, call)
    }

    /// A packed copy on any device.
    pub fn transfer(&mut self, array: &Array, device: &Arc<Device>, element: &Type) -> Result<Array> {
        if Arc::ptr_eq(array.device(), device) {
            return self.duplicate(array, element);
        } else if !self.tracer.array_varies(array) || !element.has_floats() {
            return self.session()?.transfer(array, device);
        }
        let result = Type::Array(Arc::new(element.clone()), array.layout().extents().len());
        let values = [Value::Device(device.clone()), Value::Array(Arc::new(array.clone()))];
        let call = self.call_tree(values.each_ref(), [&Type::Device, &result])?;
        let rules = Rules {
            kind: Kind::Transfer([array.device().clone(), device.clone()]),
            result,
            span: self.session()?.origin,
        };
        Ok(Array::clone(self.run_ruled(&rules, call)?.array()))
    }

    /// The result of a ruled call. Its arrays of floats share no storage, as their adjoints cannot.
    pub(super) fn unshared(&mut self, y: Value, ty: &Type, first_own: u64) -> Result<Value> {
        if ty.is_plain() {
            return Ok(y);
        }
        let mut y = self.tree(&y, ty)?;
        self.own_leaves(y.leaves.iter_mut(), first_own).and_then(|()| self.whole(&y))
    }

    fn moved(&mut self, array: &Value, device: &Arc<Device>, rules: &Rules) -> Result<Value> {
        Ok(Value::Array(Arc::new(self.transfer(array.array(), device, rules.result.element())?)))
    }

    fn run_ruled(&mut self, rules: &Rules, call: (Tree, usize)) -> Result<Value> {
        let has_forward_rule = !matches!(rules.kind, Kind::Checkpoint(_) | Kind::Given(_, None));
        if self.tracer.levels.last().is_some_and(|level| level.tape.is_some() || has_forward_rule) {
            return self.below(|this, level| this.run_ruled_at(level, rules, call)).or_bug("a level has gone");
        }
        let (whole, first_own) = (self.whole(&call.0)?, runtime::next_serial());
        let y = match &rules.kind {
            Kind::Checkpoint(_) => self.call_frozen(&pair(&whole)[0], &pair(&whole)[1..], rules.span),
            Kind::Given(f, _) | Kind::Linear(f) => self.call_frozen(f, &pair(&whole)[1..], rules.span),
            Kind::Transfer([_, to]) => self.moved(&pair(&whole)[1], to, rules),
        };
        self.unshared(y?, &rules.result, first_own)
    }

    fn run_ruled_at(&mut self, level: &mut Level, rules: &Rules, (mut x, captured): (Tree, usize)) -> Result<Value> {
        let varies = x.leaves.iter().try_fold(false, |any, leaf| level.reaches(leaf).map(|it| any | it));
        let is_forward = level.tape.is_none() && varies == Ok(true);
        let tangents = x.leaves.iter_mut().filter(|_| is_forward).map(|leaf| self.take_tangent(level, leaf));
        let tangents = tangents.collect::<Result<Vec<_>>>()?;
        let arguments = x.leaves.iter_mut().map(|leaf| level.end(leaf)).collect();
        let y = self.run_ruled(rules, (x.clone(), captured))?;
        let mut y = if varies == Ok(false) { return Ok(y) } else { self.tree(&y, &rules.result)? };
        if let Err(error) = &varies {
            y.leaves.iter_mut().for_each(|leaf| level.refuse(leaf, error));
        } else if is_forward {
            let (whole, dx, first_own) = (self.whole(&x)?, self.grown(&x, tangents)?, runtime::next_serial());
            let dy = match &rules.kind {
                Kind::Given(_, Some(forward)) => {
                    self.call_frozen(forward, &[&whole, &dx].map(|it| pair(it)[1].clone()), rules.span)
                }
                _ => {
                    let call =
                        self.tree(&Value::Parts([pair(&whole)[0].clone(), pair(&dx)[1].clone()].into()), x.ty())?;
                    self.run_ruled(rules, (call, captured))
                }
            };
            let mut dy = self.tree(&dy?, &rules.result)?;
            self.own_leaves(dy.leaves.iter_mut(), first_own)?;
            y.leaves
                .iter_mut()
                .zip(&dy.leaves)
                .try_for_each(|(leaf, (tangent, _))| self.set_tangent(level, leaf, tangent))?;
        } else {
            let needs_x = matches!(rules.kind, Kind::Checkpoint(_) | Kind::Given(..));
            let mut keep = |(leaf, ty): &(Value, Type)| {
                (needs_x && ty.rank().is_some()).then(|| level.keep(leaf.array(), ty.element()))
            };
            let kept = x.leaves.iter().map(&mut keep).collect();
            let results = y.leaves.iter_mut().map(|leaf| level.start(leaf)).collect();
            let whole = self.whole(&y)?;
            [&mut x, &mut y].into_iter().for_each(drop_arrays);
            let bytes = size_of::<Ruled>() + (x.leaves.len() + y.leaves.len()) * 2 * size_of::<End>();
            let ruled = Ruled { rules: rules.clone(), call: (x, captured), kept, arguments, y, results };
            let step = Step::Ruled(self.surroundings()?, Box::new(ruled));
            level.tape.as_mut().or_bug("a forward level records").record(step, bytes);
            return Ok(whole);
        }
        self.whole(&y)
    }

    pub(super) fn take_back_ruled(&mut self, ruled: Ruled, adjoints: &mut Adjoints) -> Result<()> {
        let Ruled { rules, call: (mut x, captured), kept, arguments, mut y, results } = ruled;
        if !results.iter().any(|end| adjoints.has_reached(end)) {
            return Ok(());
        }
        for ((leaf, ty), end) in y.leaves.iter_mut().zip(&results) {
            *leaf = self.take_adjoint(adjoints, end, ty)?;
        }
        for ((leaf, _), kept) in x.leaves.iter_mut().zip(kept) {
            kept.into_iter().for_each(|kept| *leaf = Value::Array(Arc::new(kept.view())));
        }
        let (types, first_own) = (Vec::from_iter(x.leaves.iter().map(|(_, ty)| ty.clone())), runtime::next_serial());
        let shares = match &rules.kind {
            Kind::Checkpoint(random) => {
                let is_wanted: Vec<bool> = arguments.iter().map(End::varies).collect();
                let call = Call { tree: x, is_wanted: &is_wanted, result: &rules.result, span: rules.span };
                self.replaying(*random, |this| this.pull_back(call, None, y))?.2
            }
            kind => {
                let (whole, dy) = (self.whole(&x)?, self.whole(&y)?);
                let dx = match (kind, pair(&whole)) {
                    (Kind::Transfer([from, _]), _) => self.moved(&dy, from, &rules),
                    (Kind::Linear(_), [transpose, _]) => self.call_frozen(transpose, &[dy], rules.span),
                    (_, both) => self.call_frozen(&both[0], &[both[1].clone(), dy], rules.span),
                };
                let dx = self.tree(&Value::Parts([pair(&whole)[0].clone(), dx?].into()), x.ty())?;
                x.require_outline(&dx)?;
                dx.leaves
                    .into_iter()
                    .enumerate()
                    .map(|(number, (leaf, _))| (number >= captured).then_some(leaf))
                    .collect()
            }
        };
        // One array may be the share of several leaves, and then none may keep it.
        let serials: Vec<u64> = shares.iter().flatten().filter_map(|it| Some(it.held_array()?.serial())).collect();
        let is_distinct = rustc_hash::FxHashSet::from_iter(&serials).len() == serials.len();
        for ((end, share), ty) in arguments.iter().zip(shares).zip(types) {
            let first_own = if is_distinct { first_own } else { ALWAYS_COPY };
            share.map_or(Ok(()), |share| self.add_adjoint(adjoints, end, &(share, ty), first_own))?;
        }
        Ok(())
    }

    /// Notes the files that are written under a derivative, and refuses to read one of them in a replay.
    pub fn watch_file(&mut self, path: &str, writes: bool) -> Result<()> {
        let whole = || std::path::absolute(path).unwrap_or_else(|_| path.into());
        if writes && self.tracer.is_on() {
            self.tracer.written.insert(whole());
        } else if !writes && self.session()?.is_replaying && self.tracer.written.contains(&whole()) {
            return Err(self.refusal(DeriveError::Rewritten { path: path.into() }));
        }
        Ok(())
    }

    /// Runs code a second time, with the random numbers that it had and with no output.
    fn replaying<T>(&mut self, random: [u64; 2], work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        // A GPU's prints arrive when it is waited for.
        let session = self.session()?;
        session.synchronise()?;
        let (runtime, was_replaying) = (session.runtime, std::mem::replace(&mut session.is_replaying, true));
        let later = runtime.random_state();
        runtime.set_random_state(random);
        let outcome = work(self);
        runtime.set_random_state(later);
        let session = self.session()?;
        let waited = session.synchronise();
        session.is_replaying = was_replaying;
        waited.and(outcome)
    }
}
