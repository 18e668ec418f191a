//! Checks, `assert` and `print`.

use super::value::{Scalars, Val};
use super::{Lowered, Lowering, Stop};
use crate::check::tree::{ExprId, Message};
use crate::diagnostic::Span;
use crate::ir::{Report, Shown, Site, SiteId, Stmt, Value};
use crate::types::Type;
use crate::types::format::{Hole, Piece, Spec, Template};
use std::sync::Arc;

/// How many scalars one message may show.
const MAX_SHOWN: usize = 4096;

/// Text with a `{}` for each argument in turn.
fn template(text: &str) -> Template {
    let hole = |value: usize| Piece::Hole(Hole { value, spec: Spec::default(), width: None, precision: None });
    let pieces = text
        .split("{}")
        .enumerate()
        .flat_map(|(at, text)| at.checked_sub(1).map(hole).into_iter().chain([Piece::Text(text.into())]));
    Template(pieces.collect())
}

impl Lowering<'_> {
    fn report(&mut self, span: Span, template: Arc<Template>, shown: Vec<Shown>, args: Vec<Value>) -> Report {
        self.sites.sites.push(Site { span: self.user_span(span), template, shown, is_index: false });
        Report { site: SiteId(self.sites.sites.len() as u32 - 1), args }
    }

    pub(super) fn still_running(&self) -> Lowered<()> {
        if self.builder.is_reachable() { Ok(()) } else { Err(Stop::Unreachable) }
    }

    /// Faults unless `holds`. `text` has a `{}` for each of `shown`.
    pub(super) fn check(&mut self, holds: Value, span: Span, text: &str, shown: &[Value]) -> Lowered<()> {
        if self.builder.truth(holds) == Some(true) {
            return Ok(());
        }
        let types = shown.iter().map(|value| Shown::Plain(Type::Scalar(self.builder.graph.ty(*value)))).collect();
        let report = self.report(span, Arc::new(template(text)), types, [shown, &self.space.point].concat());
        self.unless(holds, span, |_| Ok(report))
    }

    /// Faults unless `0 <= wide < extent`. `index` is `wide` as the source has it.
    pub(super) fn check_index(&mut self, index: Value, wide: Value, extent: Value, span: Span) -> Lowered<()> {
        let (holds, site) = (self.builder.below(wide, extent), self.sites.sites.len());
        let outcome = self.check(holds, span, "index {} is out of range for length {}", &[index, extent]);
        self.sites.sites[site..].iter_mut().for_each(|site| site.is_index = true);
        outcome
    }

    fn unless(&mut self, holds: Value, span: Span, fault: impl FnOnce(&mut Self) -> Lowered<Report>) -> Lowered<()> {
        let fails = self.builder.not(holds);
        self.builder.begin_if(fails, self.user_span(span));
        super::reached(fault(self))?.into_iter().for_each(|report| self.builder.emit(Stmt::Fault(report)));
        self.builder.end_if();
        self.still_running()
    }

    /// A view as the fixed array that holds the same, if its extents are constant.
    fn as_fixed(&mut self, value: &Val, ty: &Type, span: Span, into: &mut Scalars) -> Lowered<Type> {
        let Val::View(view) = value else {
            into.extend(self.scalars(value, ty, span)?);
            return Ok(ty.clone());
        };
        let len = self.builder.graph.constant(view.dimensions[0].extent).filter(|len| *len <= MAX_SHOWN as u64);
        let len = len.ok_or_else(|| {
            self.error(span, "a kernel prints a view only if its length is constant").help("print its elements")
        })?;
        let mut inner = ty.element().clone();
        for at in 0..len {
            let index = self.builder.int(at as i64);
            let item = self.item(view, index, ty.element(), span)?;
            inner = self.as_fixed(&item, if view.dimensions.len() > 1 { ty } else { ty.element() }, span, into)?;
        }
        Type::fixed(inner, len as usize).map_err(|_| self.error(span, "this is too large to print").into())
    }

    fn message(&mut self, message: &Message) -> Lowered<(Vec<Shown>, Vec<Value>)> {
        let body = self.frame.body.clone();
        let (mut shown, mut args) = (Vec::new(), Scalars::new());
        for id in &message.args {
            let (ty, span) = (&body[*id].ty, body[*id].span);
            shown.push(match self.expr(*id)? {
                Val::Text(text) => Shown::Text(text),
                Val::Borrow(place) => {
                    args.extend(self.load_scalars(&place, ty.element(), span)?);
                    Shown::Plain(ty.element().clone())
                }
                value => Shown::Plain(self.as_fixed(&value, ty, span, &mut args)?),
            });
            if args.len() > MAX_SHOWN {
                return Err(self.error(span, format!("a kernel's message shows at most {MAX_SHOWN} numbers")).into());
            }
        }
        Ok((shown, args.into_vec()))
    }

    pub(super) fn print(&mut self, message: &Message, span: Span) -> Lowered {
        let (shown, args) = self.message(message)?;
        let report = self.report(span, message.template.clone(), shown, args);
        self.builder.emit(Stmt::Print(report));
        Ok(Val::unit())
    }

    pub(super) fn assert(&mut self, test: ExprId, message: Option<&Message>, span: Span) -> Lowered {
        let holds = self.scalar(test)?;
        match message {
            _ if self.builder.truth(holds) == Some(true) => {}
            None => self.check(holds, span, "assertion failed", &[])?,
            Some(message) => self.unless(holds, span, |own| {
                let (shown, mut args) = own.message(message)?;
                args.extend(&own.space.point);
                Ok(own.report(span, message.template.clone(), shown, args))
            })?,
        }
        Ok(Val::unit())
    }
}
