//! `load` and `save`.

use super::arrays::layout_of;
use super::{Machine, Value};
use crate::diagnostic::{Diagnostic, Result};
use crate::formats::{self, Destination, Request};
use crate::runtime::{Array, Filling, Layout, Session};
use crate::types::Type;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A load shows its progress once it has taken this long.
const SLOW_LOAD: Duration = Duration::from_secs(1);

struct NewArray<'s, 'r> {
    session: &'s mut Session<'r>,
    element_size: usize,
    filling: Option<Filling>,
}

impl Destination for NewArray<'_, '_> {
    fn allocate(&mut self, shape: &[usize]) -> Result<&mut [u8], String> {
        let filling = Layout::contiguous(shape, self.element_size).and_then(|layout| {
            let device = self.session.device()?.clone();
            Filling::new(self.session, &device, layout)
        });
        Ok(self.filling.insert(filling.map_err(|error| error.message.clone())?).bytes())
    }
}

impl<'r> Machine<'r> {
    fn session_with_files(&mut self, path: &str) -> Result<&mut Session<'r>> {
        let session = self.session()?;
        if !session.runtime.settings.files {
            return Err(Diagnostic::fault(format!("cannot use {path}: scripts may not touch files here")));
        }
        Ok(session)
    }

    pub(super) fn load(&mut self, path: &str, name: Option<&str>, ty: &Type) -> Result<Array> {
        let session = self.session_with_files(path)?;
        let (cancel, watcher) = (&session.runtime.settings.cancel, session.runtime.load_watcher.get());
        let request = Request { path: Path::new(path), name, element: ty.element(), rank: ty.rank().unwrap_or(1) };
        let mut new = NewArray { session, element_size: ty.element().size(), filling: None };
        let (start, mut watching) = (Instant::now(), None);
        let outcome = formats::load(&request, &mut new, &mut |done, total| {
            watching = watcher.filter(|_| start.elapsed() >= SLOW_LOAD);
            watching.inspect(|watch| watch(path, Some(done as f64 / total.max(1) as f64)));
            !cancel.load(Relaxed)
        });
        watching.inspect(|watch| watch(path, None));
        match (outcome, new.filling) {
            (Ok(()), Some(filling)) => filling.finish(session),
            (Err(_), _) if cancel.load(Relaxed) => Err(Diagnostic::cancelled()),
            (Err(error), _) => Err(Diagnostic::fault(error.0)),
            (Ok(()), None) => Err(Diagnostic::fault(format!("cannot load {path}: it holds no array"))),
        }
    }

    pub(super) fn save(&mut self, path: &str, view: &Value, element: &Type) -> Result<()> {
        self.session_with_files(path)?.synchronise()?;
        let shape = layout_of(view)?.extents();
        let save = |data: &[u8]| {
            formats::save(Path::new(path), element, shape, data).map_err(|error| Diagnostic::fault(error.0))
        };
        match view {
            Value::Array(array) => self.session()?.with_bytes(array, |_, data| save(data)),
            _ => save(&self.packed_bytes(view)?),
        }
    }
}
