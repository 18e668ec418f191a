//! What a kernel's faults and prints say. A device reports a site and some scalars, and the host words them.

use crate::check::tree::Body;
use crate::diagnostic::{Diagnostic, Span};
use crate::types::format::{Align, Template};
use crate::types::{Type, render_plain};
use std::convert::Infallible;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteId(pub u32);

/// An argument of a message.
#[derive(Clone)]
pub enum Shown {
    /// It takes one reported scalar for each of its own.
    Plain(Type),
    Text(Arc<str>),
}

pub struct Site {
    pub span: Span,
    pub template: Arc<Template>,
    pub shown: Vec<Shown>,
    /// Whether it is the fault of an index that is out of range.
    pub is_index: bool,
}

#[derive(Default)]
pub struct Sites {
    /// The kernel's name.
    pub name: Arc<str>,
    /// What it was lowered from: a kernel, or the host code around a fused expression.
    pub source: Option<Arc<Body>>,
    /// The names of its indices. A fault reports their values after its message's own.
    pub indices: Vec<Arc<str>>,
    /// How many of the indices, at the end, number a thread in its block.
    pub thread_indices: usize,
    pub sites: Vec<Site>,
}

impl Sites {
    /// The message of a site, given each reported scalar with its value in the low bits.
    pub fn text(&self, site: SiteId, args: &[u64]) -> String {
        let Some(site) = self.sites.get(site.0 as usize) else { return String::new() };
        let mut args = args.iter().copied();
        let mut bytes_of = |shown: &Shown| {
            let Shown::Plain(ty) = shown else { return vec![] };
            let mut bytes = vec![0; ty.size()];
            ty.each_scalar(0, &mut |scalar, at| scalar.write(args.next().unwrap_or(0), &mut bytes[at..]));
            bytes
        };
        let values: Vec<Vec<u8>> = site.shown.iter().map(&mut bytes_of).collect();
        let count = |at: usize| match &site.shown[at] {
            Shown::Plain(Type::Scalar(scalar)) => scalar.to_int(scalar.read(&values[at])),
            _ => 0,
        };
        let Ok(text) = site.template.fill::<Infallible>(count, |at, spec, out| {
            match &site.shown[at] {
                Shown::Plain(ty) => render_plain(ty, &values[at], spec, out),
                Shown::Text(text) => {
                    spec.pad(
                        &text.chars().take(spec.precision.unwrap_or(usize::MAX)).collect::<String>(),
                        Align::Left,
                        out,
                    );
                }
            }
            Ok(())
        });
        text
    }

    /// Says which point, or which thread of which block, has these values of the indices.
    pub fn point(&self, values: &[u64]) -> String {
        let named: Vec<String> =
            self.indices.iter().zip(values).map(|(name, value)| format!("{name} = {}", *value as i64)).collect();
        let (blocks, threads) = named.split_at(named.len().saturating_sub(self.thread_indices));
        match threads {
            [] => format!("point {}", blocks.join(", ")),
            _ => format!("thread {} of block {}", threads.join(", "), blocks.join(", ")),
        }
    }

    /// The error for a `Fault` statement's report.
    pub fn fault(&self, site: SiteId, args: &[u64]) -> Diagnostic {
        let mut error = Diagnostic::fault(self.text(site, args));
        error.span = self.sites.get(site.0 as usize).map(|site| site.span);
        let point = self.point(&args[args.len().saturating_sub(self.indices.len())..]);
        error.note(format!("in the kernel `{}`, at {point}", self.name))
    }
}
