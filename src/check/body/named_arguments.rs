//! Named and default arguments.
//!
//! ```text
//! fn f(a: i64, b: i64 = 2, c: i64 = 3)
//! f(c = x(), a = y())    →    { let c = x(); let a = y(); f(a, 2, c) }
//! ```

use super::Checker;
use super::arguments::Argument;
use super::calls::Call;
use crate::check::errors::CallError;
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Candidate, Def};
use crate::check::tree::ExprId;
use crate::diagnostic::{OrBug, Result, Span, closest};
use crate::syntax::ast::{self, ExprKind};

/// Parameters of the library that a bare number would not tell from an operand, as in `max(a, 0)`.
const BY_NAME_ONLY: [&str; 3] = ["axis", "keepdims", "ddof"];

/// For each parameter of `def`, the number of its argument, or `None` if it takes its default.
pub(super) fn arrangement(def: &Def, call: &Call) -> Result<Vec<Option<usize>>> {
    arranged(def, call.args.iter().map(|arg| (arg.name.and_then(ast::Expr::bare_name).cloned(), arg.span)), call.span)
}

/// The same from the name and the place of each argument, which are no more than there are parameters.
pub fn arranged(
    def: &Def,
    args: impl Iterator<Item = (Option<ast::Name>, Span)>,
    call: Span,
) -> Result<Vec<Option<usize>>> {
    let params = &def.function().or_bug("what is no function is called").params;
    let (mut order, mut has_names) = (vec![None; params.len()], false);
    for (index, (name, place)) in args.enumerate() {
        let Some(ast::Name { text, span }) = &name else {
            if has_names {
                return Err(CallError::PositionAfterName.at(place));
            }
            let name = &params[index].name.text;
            if BY_NAME_ONLY.contains(&&**name) && def.is_added() && !def.name().starts_with('_') {
                return Err(CallError::NeedsName { name: name.clone() }.at(place));
            }
            order[index] = Some(index);
            continue;
        };
        has_names = true;
        let Some(position) = params.iter().position(|param| param.name.text == *text) else {
            let similar = closest(text, params.iter().map(|param| &param.name.text));
            return Err(CallError::NoSuchParam { function: def.name().clone(), name: text.clone(), similar }.at(*span));
        };
        if order[position].replace(index).is_some() {
            return Err(CallError::ArgumentTwice { name: text.clone() }.at(*span));
        }
    }
    match params.iter().zip(&order).find(|(param, given)| given.is_none() && param.default.is_none()) {
        Some((param, _)) => Err(CallError::NoArgument { name: param.name.text.clone() }.at(call)),
        None => Ok(order),
    }
}

impl Checker<'_> {
    /// The call with each `name = value` as an assignment, if it can run that way. It did before arguments had names.
    pub(super) fn with_assignments<'a>(&mut self, functions: &[Candidate], call: &Call<'a>) -> Option<Call<'a>> {
        let mut names = call.args.iter().filter_map(|arg| arg.name?.bare_name()).peekable();
        let has_no_default =
            |def: &Def| def.function().is_some_and(|it| it.params.iter().all(|param| param.default.is_none()));
        let functions: Vec<Candidate> = match names.peek() {
            Some(_) => functions.iter().filter(|(_, def)| has_no_default(def)).cloned().collect(),
            None => vec![],
        };
        if functions.is_empty() || !names.all(|name| self.variable_type(&name.text).is_some()) {
            return None;
        }
        let assigning = |checker: &mut Self| Call {
            args: call.args.iter().map(|arg| checker.unnamed(arg)).collect(),
            owner: call.owner.clone(),
            ..*call
        };
        let earlier = self.program.errors.len();
        self.undone(|checker| {
            let call = assigning(checker);
            checker.call_one_of(functions, &call);
        });
        let runs = self.program.errors.len() == earlier;
        self.retract_errors(earlier, &[call.span]);
        runs.then(|| assigning(self))
    }

    /// An argument whose `name = value` is an assignment.
    pub(super) fn unnamed<'a>(&mut self, arg: &Argument<'a>) -> Argument<'a> {
        let assignment = arg.name.map(|_| self.as_written(arg));
        assignment.map_or_else(|| arg.clone(), |assignment| self.operand(assignment))
    }

    /// The argument for the parameter of this number, which a call leaves out.
    pub(super) fn default_argument<'a>(&mut self, def: &'a Def, generics: &[Ty], index: usize) -> Argument<'a> {
        let function = def.function().or_bug("what is no function is called");
        let written = function.params[index].default.as_ref().or_bug("a parameter has no argument and no default");
        let (ty, _) =
            self.inside(def, generics, |checker| checker.signature(def, function, &[])).params.swap_remove(index);
        let value = self.inside(def, generics, |checker| checker.default_value(written, &ty));
        let mut argument = self.operand(value);
        (argument.written, argument.is_default) = (Some(written), true);
        argument
    }

    /// Checks that the default of the parameter of this number fits it.
    pub(super) fn check_default(&mut self, def: &Def, index: usize) {
        let (function, generics) =
            (def.function().or_bug("what is no function has a default"), self.generic_args(def, &[]));
        let params = self.inside(def, &generics, |checker| checker.signature(def, function, &[])).params;
        let default = self.default_argument(def, &generics, index);
        self.pass_all(&[default], &params[index..=index]);
    }

    fn default_value(&mut self, written: &ast::Expr, ty: &Ty) -> ExprId {
        // `None` may be of a type that is not plain, or not known yet.
        if let ExprKind::Path(path) = &written.kind
            && let owner = self.prefix_type(path)
            && let Some(variant) = self.variant_named(path, owner.as_ref())
        {
            return self.bare_variant(&variant, written.span);
        }
        let ty = self.infer.behind_borrow(ty);
        let is_known = !ty.is_borrow() && self.infer.resolve(&ty).is_ok() && !self.infer.contains(&ty, &Head::Unknown);
        let (ty, value) = self.evaluate(written, is_known.then_some(&ty));
        self.const_value(&ty, &value, written.span)
    }

    /// Makes `values`, which are in the order of the parameters, be evaluated as their arguments are written.
    /// It gives the statements that must come first.
    pub(super) fn in_written_order(
        &mut self,
        call: &Call,
        order: &[Option<usize>],
        values: &mut [ExprId],
    ) -> Vec<ExprId> {
        let mut statements = Vec::new();
        let mut given: Vec<(usize, usize)> =
            order.iter().enumerate().filter_map(|(param, arg)| Some(((*arg)?, param))).collect();
        if !given.is_sorted() {
            given.sort_unstable();
            for (_, param) in given.into_iter().filter(|(arg, _)| call.args[*arg].value.is_some()) {
                values[param] = self.kept(values[param], &mut statements);
            }
        }
        statements
    }
}
