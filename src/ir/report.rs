//! What a kernel's faults and prints say. A device reports a site and some scalars, and the host words them.
//!
//! Host code gives the same [`Fault`]s, so a failed check reads alike wherever it runs.

use crate::check::tree::Body;
use crate::diagnostic::{CallStack, Diagnostic, OrBug, Result, Span, bug, errors};
use crate::types::arithmetic::Binary;
use crate::types::format::{Align, Spec, Style, Template};
use crate::types::{Type, render_plain};
use std::sync::Arc;

errors! {
    pub enum Fault: Fault {
        Index { index: i128, len: i128, axis: Option<usize> } =>
            ("index {index} is out of range for length {len}{}", on_axis(axis))
            .when((-len..0).contains(index), |wording| {
                wording.help(format!("to count from the end, use `len`, as in `a[len(a) - {}]`", -index))
            });
        Slice { start: i128, end: i128, inclusive: bool, len: i128 } => (
            "the slice {start}..{}{end} {}",
            if *inclusive { "=" } else { "" },
            match *start < 0 || *start.max(&(end + i128::from(*inclusive))) > *len {
                true => format!("is out of range for length {len}"),
                false => "ends before it starts".into(),
            }
        );
        SliceStep { step: i128 } => ("the step of a slice must be positive, and this is {step}");
        LoopStep => ("the step of this range is zero");
        Division { dividend: i128, op: Binary } => ("division by zero: {dividend} {} 0", op.symbol());
        Extent { of: ExtentOf, found: i128, wanted: i128 } => (
            "shape mismatch: `{}` has extent {found}{}, and `{}` needs {wanted}",
            of.param, on_axis(&of.axis), of.function
        ).when(!of.declared.in_library(), |wording| wording.related(of.declared, format!("this is {wanted}")));
        Shapes { left: Vec<i128>, right: Vec<i128> } => ("shape mismatch: {left:?} and {right:?}");
        Assertion { message: Option<String> } =>
            ("assertion failed{}", message.iter().map(|message| format!(": {message}")).collect::<String>());
        InKernel { name: Option<Arc<str>>, point: String } => .note(match name {
            Some(name) => format!("in the kernel `{name}`, at {point}"),
            None => format!("in a kernel of the library, at {point}"),
        });
    }
}

impl Fault {
    pub fn of_shapes(left: &[usize], right: &[usize]) -> Diagnostic {
        let [left, right] = [left, right].map(|shape| shape.iter().map(|extent| *extent as i128).collect());
        Fault::Shapes { left, right }.into()
    }
}

fn on_axis(axis: &Option<usize>) -> String {
    axis.iter().map(|axis| format!(" on axis {axis}")).collect()
}

/// An extent that a parameter's type demands.
#[derive(Clone, Debug)]
pub struct ExtentOf {
    pub function: Arc<str>,
    pub param: Arc<str>,
    /// `None` if the parameter has only one.
    pub axis: Option<usize>,
    pub declared: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteId(pub u32);

/// An argument of a message.
#[derive(Clone)]
pub enum Shown {
    /// It takes one reported scalar for each of its own.
    Plain(Type),
    Text(Arc<str>),
}

/// Why a site reports. Each check reports the numbers of the [`Fault`] of the same name, in order.
pub enum SiteKind {
    Print(Arc<Template>),
    Assertion(Option<Arc<Template>>),
    Index {
        axis: Option<usize>,
    },
    Slice {
        inclusive: bool,
    },
    SliceStep,
    LoopStep,
    Division(Binary),
    Extent(ExtentOf),
    Shapes,
    /// The tag of this enum is out of range.
    Tag(Type),
}

/// A place in the source that prints or faults.
pub struct Site {
    pub span: Span,
    /// The inlined calls around it.
    pub calls: Arc<CallStack>,
    pub kind: SiteKind,
    pub shown: Vec<Shown>,
}

#[derive(Default)]
pub struct Sites {
    /// The kernel's name.
    pub name: Arc<str>,
    /// What it was lowered from: a kernel, or the host code around a fused expression.
    pub source: Option<Arc<Body>>,
    /// The names of its indices. A fault reports their values after its message's own. Host code has none.
    pub indices: Vec<Arc<str>>,
    /// How many of the indices, at the end, number a thread in its block.
    pub thread_indices: usize,
    pub sites: Vec<Site>,
    pub steps: Vec<super::Step>,
}

/// Appends a `str` as a format string asks.
pub fn render_text(text: &str, spec: &Spec, out: &mut String) {
    if spec.style == Style::Debug {
        return out.push_str(&format!("{text:?}"));
    }
    let end = spec.precision.and_then(|count| text.char_indices().nth(count)).map_or(text.len(), |(end, _)| end);
    spec.pad(&text[..end], Align::Left, out);
}

impl Site {
    /// The bytes of each value that it shows.
    fn values(&self, args: &[u64]) -> Vec<Vec<u8>> {
        let mut args = args.iter().copied();
        let bytes_of = |shown: &Shown| {
            let Shown::Plain(ty) = shown else { return vec![] };
            let mut bytes = vec![0; ty.size()];
            ty.each_scalar(0, &mut |scalar, offset| {
                scalar.write(args.next().or_bug("a report is too short"), &mut bytes[offset..]);
            });
            bytes
        };
        self.shown.iter().map(bytes_of).collect()
    }

    fn integer(&self, values: &[Vec<u8>], number: usize) -> i128 {
        let Shown::Plain(Type::Scalar(scalar)) = self.shown[number] else { bug!("a report lacks an integer") };
        scalar.to_int(scalar.read(&values[number]))
    }

    fn filled(&self, template: &Template, values: &[Vec<u8>]) -> Result<String> {
        let show = |number: usize, spec: &Spec, out: &mut String| {
            match &self.shown[number] {
                Shown::Plain(ty) => render_plain(ty, &values[number], spec, out)?,
                Shown::Text(text) => render_text(text, spec, out),
            }
            Ok(())
        };
        template.fill(|number| self.integer(values, number), show)
    }

    fn placed(&self, mut error: Diagnostic) -> Diagnostic {
        error.calls = CallStack::clone(&self.calls);
        error.at(self.span)
    }

    fn fault(&self, args: &[u64]) -> Diagnostic {
        let values = self.values(args);
        let integer = |number: usize| self.integer(&values, number);
        Diagnostic::from(match self.kind {
            SiteKind::Print(_) => bug!("a `print` reports a fault"),
            SiteKind::Assertion(ref message) => match message.as_ref().map(|it| self.filled(it, &values)).transpose() {
                Ok(message) => Fault::Assertion { message },
                Err(unprintable) => return unprintable,
            },
            SiteKind::Tag(ref ty) => {
                return ty.variant(integer(0) as u64).err().or_bug("a good tag is reported").into();
            }
            SiteKind::Index { axis } => Fault::Index { index: integer(0), len: integer(1), axis },
            SiteKind::Slice { inclusive } => {
                Fault::Slice { start: integer(0), end: integer(1), inclusive, len: integer(2) }
            }
            SiteKind::SliceStep => Fault::SliceStep { step: integer(0) },
            SiteKind::LoopStep => Fault::LoopStep,
            SiteKind::Division(op) => Fault::Division { dividend: integer(0), op },
            SiteKind::Extent(ref of) => Fault::Extent { of: of.clone(), found: integer(0), wanted: integer(1) },
            SiteKind::Shapes => {
                let mut left: Vec<i128> = (0..values.len()).map(integer).collect();
                Fault::Shapes { right: left.split_off(values.len() / 2), left }
            }
        })
    }
}

impl Sites {
    pub fn is_fault(&self, site: SiteId) -> bool {
        !matches!(self.sites[site.0 as usize].kind, SiteKind::Print(_))
    }

    /// The line that a `Print` statement's report stands for. Each scalar has its value in the low bits.
    pub fn text(&self, site: SiteId, args: &[u64]) -> Result<String> {
        let site = &self.sites[site.0 as usize];
        let SiteKind::Print(template) = &site.kind else { bug!("a check prints a line") };
        site.filled(template, &site.values(args)).map_err(|error| site.placed(error))
    }

    /// Says which point, or which thread of which block, has these values of the indices.
    pub fn point(&self, values: &[u64]) -> String {
        let named: Vec<String> =
            self.indices.iter().zip(values).map(|(name, value)| format!("{name} = {}", *value as i64)).collect();
        match named.split_at(named.len() - self.thread_indices) {
            (point, []) => format!("point {}", point.join(", ")),
            (block, thread) => format!("thread {} of block {}", thread.join(", "), block.join(", ")),
        }
    }

    /// The error for a `Fault` statement's report.
    pub fn fault(&self, site: SiteId, args: &[u64]) -> Diagnostic {
        let site = &self.sites[site.0 as usize];
        let error = site.placed(site.fault(args));
        match &args[args.len() - self.indices.len()..] {
            [] => error,
            point => {
                // The library's kernels are private, so their names would tell a user nothing.
                let is_hidden = self.name.starts_with('_') && self.source.iter().any(|body| body.span.in_library());
                error.with(Fault::InKernel { name: (!is_hidden).then(|| self.name.clone()), point: self.point(point) })
            }
        }
    }
}
