//! `print` and its kin, whose format strings are checked here.

use super::calls::Call;
use super::finish::Obligation;
use super::{Checker, arguments};
use crate::check::errors::CallError;
use crate::check::infer::{Class, Ty};
use crate::check::modules::Candidate;
use crate::check::tree::{ExprId, Kind, Message, Output};
use crate::syntax::ast::{self, ExprKind};
use crate::types::format::{self, Argument};
use std::sync::Arc;

/// What takes a format string, and so is no item of the library.
pub const FORMATTERS: [&str; 5] = ["print", "format", "assert", "eprint", "write"];

impl Checker<'_> {
    /// Whether a call of a name that `functions` have is one of a formatter.
    pub(super) fn calls_formatter(&mut self, functions: &[Candidate], call: &Call) -> bool {
        let mut takers = functions.iter().filter(|(_, def)| def.takes(call.args.len()));
        match &*call.name.text {
            "print" | "format" | "assert" => {
                takers.next().is_none()
                    || matches!(call.args.first().and_then(|arg| arg.kind()), Some(ExprKind::Str(_)))
            }
            // These came after the first release, and yield as the library's `#[added]` functions do.
            "eprint" | "write" => {
                self.with_assignments(functions, call).is_none() && !takers.any(|(_, def)| self.accepts(def, call))
            }
            _ => false,
        }
    }

    pub(super) fn message_call(&mut self, Call { name, args, span, .. }: &Call) -> ExprId {
        let (kind, ty) = match (&*name.text, &args[..]) {
            ("assert", []) => return self.fail(CallError::NoCondition.at(*span)),
            ("assert", [test, rest @ ..]) => {
                let test = self.as_written(test);
                (
                    Kind::Assert(self.coerce(test, &Ty::bool()), (!rest.is_empty()).then(|| self.message(rest))),
                    Ty::unit(),
                )
            }
            ("format", _) => (Kind::Format(self.message(args)), Ty::str()),
            ("write", _) => (Kind::Print(Output::Unended, self.message(args)), Ty::unit()),
            ("eprint", _) => (Kind::Print(Output::ErrorLine, self.message(args)), Ty::unit()),
            _ => (Kind::Print(Output::Line, self.message(args)), Ty::unit()),
        };
        self.add(kind, ty, *span)
    }

    fn message(&mut self, written: &[arguments::Argument]) -> Message {
        let (text, span, values) = match written {
            [] => ("", self.origin, written),
            [first, rest @ ..] if let Some(ExprKind::Str(text)) = first.kind() => (&**text, first.span, rest),
            [only] => ("{}", only.span, written),
            [first, ..] => {
                self.report(CallError::NoFormatString.at(first.span));
                ("", first.span, &[][..])
            }
        };
        let mut args: Vec<ExprId> = values.iter().map(|arg| self.as_value(arg)).collect();
        // What the text mentions beyond the given arguments is numbered after them.
        let (mut used, mut others) = (vec![false; args.len()], Vec::new());
        let number = |argument| match argument {
            Argument::Position(index) if index < values.len() => {
                used[index] = true;
                index
            }
            other => {
                others.push(other);
                values.len() + others.len() - 1
            }
        };
        let Ok(template) = format::parse(text, number).map_err(|error| self.report(error.at(span))) else {
            return Message { template: Arc::default(), args };
        };
        args.extend(others.into_iter().map(|other| match other {
            Argument::Name(name) => self.path(&ast::Path::bare(ast::Name { text: name.into(), span }), span),
            Argument::Position(_) => self.fail(CallError::TooFewFormatArguments { found: values.len() }.at(span)),
        }));
        for (_, hole) in &template.holes {
            self.defer(args[hole.value], Obligation::Printed { as_integer: hole.spec.needs_integer() });
            for count in hole.width.into_iter().chain(hole.precision) {
                if !self.infer.narrow(&self.ty(args[count]), Class::Integer) {
                    self.wrong_type(args[count], |found| CallError::BadWidth { found });
                }
            }
        }
        if let Some(index) = used.iter().position(|used| !used) {
            self.report(CallError::UnusedFormatArgument.at(values[index].span));
        }
        Message { template: Arc::new(template), args }
    }
}
