//! Checks, `assert` and `print`.

use super::value::{Scalars, Val};
use super::{KernelError, Lowered, Lowering, Mode, Stop};
use crate::check::tree::{ExprId, Message};
use crate::diagnostic::Span;
use crate::ir::{Report, Shown, Site, SiteId, SiteKind, Stmt, Value};
use crate::types::Type;

/// How many scalars one message may show.
pub const MAX_SHOWN: usize = 4096;

impl Lowering<'_> {
    fn report(&mut self, span: Span, kind: SiteKind, shown: Vec<Shown>, mut args: Vec<Value>) -> Report {
        if !matches!(kind, SiteKind::Print(_)) {
            args.extend(&self.space.point);
        }
        self.sites.sites.push(Site { span: self.user_span(span), calls: self.frame.calls.clone(), kind, shown });
        Report { site: SiteId(self.sites.sites.len() as u32 - 1), args }
    }

    pub(super) fn still_running(&self) -> Lowered<()> {
        if self.builder.is_reachable() { Ok(()) } else { Err(Stop::Unreachable) }
    }

    /// Faults unless `holds`, and then reports `numbers`.
    pub(super) fn check(&mut self, holds: Value, span: Span, kind: SiteKind, numbers: &[Value]) -> Lowered<()> {
        self.fault_unless(holds, span, |this| {
            let types = numbers.iter().map(|value| Shown::Plain(Type::Scalar(this.builder.graph.ty(*value))));
            Ok(this.report(span, kind, types.collect(), numbers.to_vec()))
        })
    }

    fn fault_unless(
        &mut self,
        holds: Value,
        span: Span,
        fault: impl FnOnce(&mut Self) -> Lowered<Report>,
    ) -> Lowered<()> {
        if self.builder.truth(holds) == Some(true) {
            return Ok(());
        } else if let Mode::Header { passes } = &mut self.mode {
            *passes = self.builder.and(*passes, holds);
            return Ok(());
        }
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
        // The host shortens a long view otherwise than a fixed array.
        let len = self.builder.graph.constant(view.dimensions[0].extent).filter(|_| !self.is_host());
        let len = len.ok_or_else(|| self.error(span, KernelError::PrintedLengthVaries))?;
        if into.len() as u64 + len > MAX_SHOWN as u64 {
            return Err(self.error(span, KernelError::TooManyShown));
        }
        let mut inner = ty.element().clone();
        for index in 0..len {
            let index = self.builder.int(index as i64);
            let item = self.item(view, index, ty.element(), span)?;
            inner = self.as_fixed(&item, if view.dimensions.len() > 1 { ty } else { ty.element() }, span, into)?;
        }
        Type::fixed(inner, len as usize).map_err(|_| self.error(span, KernelError::TooManyShown))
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
                Val::Bundle(_) if !ty.variants().is_empty() => return Err(self.host_only(*id)),
                value => Shown::Plain(self.as_fixed(&value, ty, span, &mut args)?),
            });
            if args.len() > MAX_SHOWN {
                return Err(self.error(span, KernelError::TooManyShown));
            }
        }
        Ok((shown, args.into_vec()))
    }

    pub(super) fn print(&mut self, message: &Message, span: Span) -> Lowered {
        let (shown, args) = self.message(message)?;
        let report = self.report(span, SiteKind::Print(message.template.clone()), shown, args);
        self.builder.emit(Stmt::Print(report));
        Ok(Val::unit())
    }

    pub(super) fn assert(&mut self, test: ExprId, message: Option<&Message>, span: Span) -> Lowered {
        let holds = self.scalar(test)?;
        self.fault_unless(holds, span, |this| {
            let (shown, args) = message.map(|message| this.message(message)).transpose()?.unwrap_or_default();
            Ok(this.report(span, SiteKind::Assertion(message.map(|message| message.template.clone())), shown, args))
        })?;
        Ok(Val::unit())
    }
}
