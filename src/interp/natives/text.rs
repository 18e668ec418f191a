//! Joining, cutting and parsing text.

use super::lists::item_bytes;
use crate::check::native::TextOp;
use crate::check::tree::{Body, ExprId, Kind};
use crate::diagnostic::{OrBug, Span, bug};
use crate::interp::errors::HostError;
use crate::interp::memory::{BLOCK, MAX_TEXT_BYTES};
use crate::interp::{Flow, Machine, Value};
use crate::runtime::Layout;
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// The number or `bool` that is all of `text`, in Rust's syntax.
fn parse(ty: Scalar, text: &str) -> Option<u64> {
    match ty {
        Scalar::Bool => text.parse::<bool>().ok().map(u64::from),
        // Only a word, such as `inf`, may stand for what is not finite.
        _ if ty.is_float() => {
            ty.parse_float(text).filter(|bits| ty.to_f64(*bits).is_finite() || text.ends_with(char::is_alphabetic))
        }
        _ => {
            text.parse::<i128>().ok().filter(|number| ty.to_int(ty.wrap(*number as u64)) == *number).map(|it| it as u64)
        }
    }
}

fn total_len(texts: &[Value]) -> usize {
    texts.iter().map(|text| text.text().len()).sum()
}

impl Machine<'_> {
    /// Accounts for a text of this length that is about to be made, `new` bytes of which take new memory.
    pub(super) fn make_room_for_text(&mut self, len: usize, new: usize, span: Span) -> Flow<()> {
        if len > MAX_TEXT_BYTES {
            Err(HostError::TextTooLong.into())
        } else {
            self.account(new + 2 * BLOCK, true, span)
        }
    }

    fn new_text(&mut self, len: usize, span: Span, make: impl FnOnce() -> String) -> Flow<Value> {
        self.make_room_for_text(len, len, span).map(|()| Value::of_text(make()))
    }

    fn texts(&mut self, body: &Arc<Body>, ids: &[ExprId]) -> Flow<Vec<Value>> {
        ids.iter().map(|id| self.value(body, *id)).collect()
    }

    pub fn join(&mut self, body: &Arc<Body>, texts: &[ExprId], span: Span) -> Flow<Value> {
        let texts = self.texts(body, texts)?;
        self.new_text(total_len(&texts), span, || texts.iter().map(Value::text).collect())
    }

    /// `target += value`, or `target = a + b`. A text that only the target holds grows in place, so that a loop of
    /// either takes linear time.
    pub fn append(&mut self, body: &Arc<Body>, target: ExprId, updates: bool, value: ExprId, span: Span) -> Flow<()> {
        let ids = if let Kind::Join(texts) = &body[value].kind { &texts[..] } else { &[value] };
        let (mut texts, place) = (self.texts(body, ids)?, self.place(body, target)?);
        let first = if updates { self.read(&place, &Type::Str)? } else { texts.remove(0) };
        let Value::Str(mut whole) = first else { bug!("what is appended to is no `str`") };
        let is_own = self.change(place.clone(), |old| matches!(old, Value::Str(old) if Arc::ptr_eq(old, &whole)))?;
        let (len, is_shared) = (whole.len() + total_len(&texts), Arc::strong_count(&whole) > 1 + usize::from(is_own));
        self.make_room_for_text(len, if is_shared || len > whole.capacity() { len } else { 0 }, span)?;
        Ok(self.change(place, |old| {
            *old = Value::Unit;
            Arc::make_mut(&mut whole).extend(texts.iter().map(Value::text));
            *old = Value::Str(whole);
        })?)
    }

    fn pieces<'t>(&mut self, pieces: impl Iterator<Item = &'t str> + Clone, span: Span) -> Flow<Value> {
        let bytes = pieces.clone().map(|piece| piece.len() + item_bytes(&Type::Str) + BLOCK).sum();
        self.account(bytes, true, span).map(|()| Value::of_items(pieces.map(Value::of_text).collect()))
    }

    pub(super) fn byte_array(&mut self, bytes: &[u8]) -> Flow<Value> {
        Ok(Value::Array(Arc::new(self.stage(Layout::contiguous(&[bytes.len()], 1)?, bytes)?)))
    }

    /// `ty` is the type of the result.
    pub(super) fn text_op(&mut self, op: TextOp, args: &[Value], ty: &Type, span: Span) -> Flow<Value> {
        let (text, truth) = (|number: usize| args[number].text(), |holds: bool| Ok(Value::Scalar(holds.into())));
        match op {
            TextOp::Len => Ok(Value::Scalar(text(0).len() as u64)),
            TextOp::Split if text(1).is_empty() => Err(HostError::EmptyPattern { function: "split" }.into()),
            TextOp::Split => self.pieces(text(0).split(text(1)), span),
            TextOp::SplitWhitespace => self.pieces(text(0).split_whitespace(), span),
            TextOp::Lines => self.pieces(text(0).lines(), span),
            TextOp::Join => {
                let texts = args[0].items();
                let len = total_len(&texts).saturating_add(texts.len().saturating_sub(1).saturating_mul(text(1).len()));
                self.new_text(len, span, || Vec::from_iter(texts.iter().map(Value::text)).join(text(1)))
            }
            TextOp::Trim => self.new_text(text(0).trim().len(), span, || text(0).trim().into()),
            TextOp::Contains => truth(text(0).contains(text(1))),
            TextOp::StartsWith => truth(text(0).starts_with(text(1))),
            TextOp::EndsWith => truth(text(0).ends_with(text(1))),
            TextOp::Replace if text(1).is_empty() => Err(HostError::EmptyPattern { function: "replace" }.into()),
            TextOp::Replace => {
                let count = text(0).matches(text(1)).count();
                let len = (text(0).len() - count * text(1).len()).saturating_add(count.saturating_mul(text(2).len()));
                self.new_text(len, span, || text(0).replace(text(1), text(2)))
            }
            TextOp::Parse => {
                let wanted = ty.part(1).and_then(|(some, _)| some.scalar()).or_bug("`parse` gives no scalar");
                Ok(Value::option(ty, parse(wanted, text(0)).map(Value::Scalar)))
            }
            TextOp::Bytes => self.byte_array(text(0).as_bytes()),
            TextOp::FromBytes => {
                let len = args[0].view_layout().count();
                self.make_room_for_text(len, len, span)?;
                let mut bytes = self.packed_bytes(&args[0])?;
                bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
                let text = String::from_utf8(bytes)
                    .map_err(|error| HostError::NotUtf8 { valid: error.utf8_error().valid_up_to() });
                Ok(Value::of_text(text?))
            }
        }
    }
}
