//! `print`, `format` and `assert`.

use super::arrays::layout_of;
use super::places::Place;
use super::value::Window;
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, Message};
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::Layout;
use crate::types::format::{Align, Spec, Style};
use crate::types::{Scalar, Type, render_plain};
use std::sync::Arc;

const MAX_TEXT_BYTES: usize = 64 << 20;

#[cold]
pub(super) fn failed_assertion(message: Option<String>) -> Diagnostic {
    Diagnostic::fault(message.map_or("assertion failed".into(), |message| format!("assertion failed: {message}")))
}

impl Machine<'_> {
    pub(super) fn message(&mut self, body: &Arc<Body>, message: &Message) -> Flow<String> {
        let values = message.args.iter().map(|arg| self.value(body, *arg)).collect::<Flow<Vec<Value>>>()?;
        let type_of = |at: usize| &body[message.args[at]].ty;
        let count = |at: usize| type_of(at).scalar().unwrap_or(Scalar::I64).to_int(values[at].bits());
        Ok(message.template.fill(count, |at, spec, out| self.show(&values[at], type_of(at), spec, out))?)
    }

    pub(super) fn print(&mut self, body: &Arc<Body>, message: &Message) -> Flow<()> {
        let line = self.message(body, message)?;
        Ok(self.session()?.print(&line)?)
    }

    pub(super) fn assert(&mut self, body: &Arc<Body>, test: ExprId, message: Option<&Message>) -> Flow<()> {
        if self.scalar(body, test)? != 0 {
            return Ok(());
        }
        Err(failed_assertion(message.map(|message| self.message(body, message)).transpose()?).into())
    }

    pub(super) fn show(&mut self, value: &Value, ty: &Type, spec: &Spec, out: &mut String) -> Result<()> {
        if out.len() + value.text().len() > MAX_TEXT_BYTES {
            return Err(Diagnostic::fault(format!(
                "this text is longer than {MAX_TEXT_BYTES} bytes, which is the limit"
            )));
        }
        match value {
            Value::Scalar(_) | Value::Bytes(_) => value.with_bytes(ty, |bytes| render_plain(ty, bytes, spec, out)),
            Value::Parts(parts) => ty.render_parts(out, |at, out| match (&parts[at], ty.part(at)) {
                (text @ Value::Str(_), _) => self.show(text, &Type::Str, &Spec { style: Style::Debug, ..*spec }, out),
                (part, found) => found.map_or(Ok(()), |(ty, _)| self.show(part, ty, spec, out)),
            })?,
            Value::Array(_) | Value::Window(_) => {
                let layout = *layout_of(value)?;
                // An array with no elements may still have any number of empty rows.
                let entries = layout.extents().iter().take_while(|extent| **extent > 0).product::<usize>();
                if entries > Type::LONGEST_PRINTED {
                    return self.show_rows(value, layout, ty.element(), true, spec, out);
                }
                let copy = Value::Window(Arc::new(Window::over(&self.packed_bytes(value)?, layout)));
                self.show_rows(&copy, layout.packed(), ty.element(), false, spec, out)?;
            }
            Value::Ref(place) => {
                self.read(place, ty.element()).and_then(|held| self.show(&held, ty.element(), spec, out))?
            }
            Value::Str(text) if spec.style == Style::Debug => out.push_str(&format!("{text:?}")),
            Value::Str(text) => {
                let end =
                    spec.precision.and_then(|count| text.char_indices().nth(count)).map_or(text.len(), |(at, _)| at);
                spec.pad(&text[..end], Align::Left, out);
            }
            Value::Device(device) => spec.pad(device.name(), Align::Left, out),
            Value::Stream(stream) => spec.pad(&format!("stream on {}", stream.device.name()), Align::Left, out),
            Value::Team(team) => spec.pad(&team.to_string(), Align::Left, out),
            Value::Region(region) => spec.pad(&format!("{ty} of length {}", region.len()), Align::Left, out),
            Value::Cell(_) | Value::Closure(_) => out.push_str(&ty.to_string()),
        }
        Ok(())
    }

    fn show_rows(
        &mut self,
        view: &Value,
        rows: Layout,
        element: &Type,
        shortened: bool,
        spec: &Spec,
        out: &mut String,
    ) -> Result<()> {
        let Some(len) = rows.extents().first() else {
            let value = self.read(&Place::element(view.clone(), rows.offset), element)?;
            return self.show(&value, element, spec, out);
        };
        Type::render_list(*len, shortened, out, |at, out| {
            self.show_rows(view, rows.picked(0, at), element, shortened, spec, out)
        })
    }
}
