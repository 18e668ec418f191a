//! `print`, `format` and `assert`, whose format strings are checked here.

use super::Checker;
use super::finish::Deferred;
use crate::check::infer::{Class, Ty};
use crate::check::tree::{ExprId, Kind, Message};
use crate::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, ExprKind};
use crate::types::format::{self, Argument, Hole, Piece, Template};
use std::sync::Arc;

impl Checker<'_> {
    pub(super) fn message_call(&mut self, name: &str, args: &[ast::Expr], span: Span) -> ExprId {
        let (kind, ty) = match (name, args) {
            ("assert", []) => return self.fail_at(span, "`assert` takes a condition"),
            ("assert", [test, rest @ ..]) => {
                let test = self.expr_of(test, &Ty::bool());
                (Kind::Assert(test, (!rest.is_empty()).then(|| self.message(rest))), Ty::unit())
            }
            ("print", _) => (Kind::Print(self.message(args)), Ty::unit()),
            _ => (Kind::Format(self.message(args)), Ty::str()),
        };
        self.add(kind, ty, span)
    }

    fn message(&mut self, written: &[ast::Expr]) -> Message {
        let (text, span, given) = match written {
            [] => ("", self.origin, written),
            [ast::Expr { kind: ExprKind::Str(text), span }, rest @ ..] => (&**text, *span, rest),
            [only] => ("{}", only.span, written),
            [first, ..] => {
                let error = Diagnostic::refusal(first.span, "the first of several arguments is a format string");
                self.report(error.help("for example `print(\"{} {}\", a, b)`"));
                ("", first.span, &[][..])
            }
        };
        let mut args: Vec<ExprId> = given.iter().map(|arg| self.shown(arg)).collect();
        let mut used = vec![false; args.len()];
        let pieces = format::parse(text).unwrap_or_else(|problem| {
            self.refuse(span, problem);
            used.fill(true);
            vec![]
        });
        let mut number = |checker: &mut Self, argument: Argument| match argument {
            Argument::Position(at) if at < used.len() => {
                used[at] = true;
                (at, args[at])
            }
            other => {
                args.push(match other {
                    Argument::Name(name) => checker.path(&ast::Path::bare(ast::Name { text: name.into(), span }), span),
                    _ => checker.fail_at(
                        span,
                        format!("this format string needs more than the {} given", counted(used.len(), "argument")),
                    ),
                });
                (args.len() - 1, args[args.len() - 1])
            }
        };
        let mut template = Template::default();
        for piece in pieces {
            template.0.push(match piece {
                Piece::Text(text) => Piece::Text(text),
                Piece::Hole(Hole { value, spec, width, precision }) => {
                    let (value, id) = number(self, value);
                    self.defer(id, Deferred::Shown { as_integer: spec.needs_integer() });
                    let [width, precision] = [width, precision].map(|count| {
                        let (at, id) = number(self, count?);
                        if !self.infer.narrow(&self.ty(id), Class::Integer) {
                            self.wrong_type(id, "a width or precision is an integer, not {}");
                        }
                        Some(at)
                    });
                    Piece::Hole(Hole { value, spec, width, precision })
                }
            });
        }
        if let Some(at) = used.iter().position(|used| !used) {
            self.report(
                Diagnostic::refusal(given[at].span, "the format string never uses this argument")
                    .help("add a `{}` for it"),
            );
        }
        Message { template: Arc::new(template), args }
    }

    fn shown(&mut self, arg: &ast::Expr) -> ExprId {
        match &arg.kind {
            ExprKind::Borrow { place, .. } => self.expr(place),
            _ => self.expr(arg),
        }
    }
}
