//! `print`, `format` and `assert`.

use crate::check::tree::{Body, ExprId, Message, Output};
use crate::diagnostic::{OrBug, Result, Span, bug};
use crate::interp::errors::HostError;
use crate::interp::eval::expressions::scalar_type;
use crate::interp::eval::places::Place;
use crate::interp::memory::{BLOCK, MAX_TEXT_BYTES};
use crate::interp::value::HostView;
use crate::interp::{Flow, Machine, Value};
use crate::ir::{Fault, render_text};
use crate::runtime::Layout;
use crate::types::format::{Align, Spec, Style};
use crate::types::{Type, render_plain};
use std::sync::Arc;

impl Machine<'_> {
    fn message(&mut self, body: &Arc<Body>, message: &Message) -> Flow<String> {
        let values = message.args.iter().map(|arg| self.value(body, *arg)).collect::<Flow<Vec<Value>>>()?;
        let type_of = |number: usize| &body[message.args[number]].ty;
        let count = |number: usize| scalar_type(type_of(number)).to_int(values[number].bits());
        Ok(message.template.fill(count, |number, spec, out| self.show(&values[number], type_of(number), spec, out))?)
    }

    pub fn format(&mut self, body: &Arc<Body>, message: &Message, span: Span) -> Flow<Value> {
        let text = self.message(body, message)?;
        self.account(text.len() + 2 * BLOCK, true, span).map(|()| Value::of_text(text))
    }

    pub fn print(&mut self, body: &Arc<Body>, output: Output, message: &Message) -> Flow<()> {
        let line = self.message(body, message)?;
        Ok(self.session()?.print(output, &line)?)
    }

    pub fn assert(&mut self, body: &Arc<Body>, test: ExprId, message: Option<&Message>) -> Flow<()> {
        if self.scalar(body, test)? != 0 {
            return Ok(());
        }
        Err(Fault::Assertion { message: message.map(|message| self.message(body, message)).transpose()? }.into())
    }

    pub fn show(&mut self, value: &Value, ty: &Type, spec: &Spec, out: &mut String) -> Result<()> {
        if out.len() + if let Value::Str(text) = value { text.len() } else { 0 } > MAX_TEXT_BYTES {
            return Err(HostError::TextTooLong.into());
        }
        match value {
            Value::Unit | Value::Scalar(_) | Value::Bytes(_) | Value::Traced(_) => {
                value.with_bytes(ty, |bytes| render_plain(ty, bytes, spec, out))?
            }
            Value::Parts(parts) => ty.render_parts(
                || parts[0].bits(),
                out,
                |number, out| {
                    self.show_inner(
                        &parts[number],
                        ty.part(number).or_bug("a value has more parts than its type").0,
                        spec,
                        out,
                    )
                },
            )?,
            Value::List(list) => {
                let len = list.lock().len();
                Type::render_list(len, len > Type::LONGEST_PRINTED, out, |index, out| {
                    let item = list.lock()[index].held();
                    self.show_inner(&item, ty.element(), spec, out)
                })?
            }
            Value::Array(_) | Value::HostView(_) => {
                let layout = *value.view_layout();
                // An array with no elements may still have any number of empty rows.
                let entries = layout.extents().iter().take_while(|extent| **extent > 0).product::<usize>();
                if entries > Type::LONGEST_PRINTED {
                    return self.show_rows(value, layout, ty.element(), true, spec, out);
                }
                let copy =
                    Value::HostView(Arc::new(HostView::over(Value::Bytes(self.packed_bytes(value)?.into()), layout)));
                self.show_rows(&copy, layout.packed(), ty.element(), false, spec, out)?;
            }
            Value::Ref(place) => {
                self.read(place, ty.element()).and_then(|held| self.show(&held, ty.element(), spec, out))?
            }
            Value::Str(text) => render_text(text, spec, out),
            Value::Device(device) => spec.pad(device.name(), Align::Left, out),
            Value::Stream(stream) => spec.pad(&format!("stream on {}", stream.device.name()), Align::Left, out),
            Value::Team(team) => spec.pad(&team.to_string(), Align::Left, out),
            Value::Region(region) => spec.pad(&format!("{ty} of length {}", region.len()), Align::Left, out),
            Value::Closure(_) => out.push_str(&ty.to_string()),
            Value::Cell(_) => bug!("a cell has left its slot"),
        }
        Ok(())
    }

    /// A text inside another value stands in quotes.
    fn show_inner(&mut self, value: &Value, ty: &Type, spec: &Spec, out: &mut String) -> Result<()> {
        self.show(value, ty, &Spec { style: if *ty == Type::Str { Style::Debug } else { spec.style }, ..*spec }, out)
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
            let value = self.read(&Place::element(view, rows.offset), element)?;
            return self.show(&value, element, spec, out);
        };
        Type::render_list(*len, shortened, out, |number, out| {
            self.show_rows(view, rows.picked(0, number), element, shortened, spec, out)
        })
    }
}
