//! `load`, `save`, and files of text and bytes.

use crate::check::native::FileOp;
use crate::diagnostic::{Cancellation, OrBug, Result, Span, bug};
use crate::formats::{self, Chart, ChartData, Destination, FileError, Progress, Target, plain};
use crate::interp::memory::MAX_TEXT_BYTES;
use crate::interp::{Flow, Machine, Value};
use crate::runtime::{Array, ArrayWriter, Layout, Running, Session};
use crate::types::Type;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A load shows its progress once it has taken this long.
const SLOW_LOAD: Duration = Duration::from_secs(1);

struct NewArray<'s, 'r> {
    session: &'s mut Session<'r>,
    element_size: usize,
    writer: Option<ArrayWriter>,
}

impl Destination for NewArray<'_, '_> {
    fn allocate(&mut self, shape: &[usize]) -> Result<&mut [u8]> {
        let (layout, device) = (Layout::contiguous(shape, self.element_size)?, self.session.device()?.clone());
        Ok(self.writer.insert(ArrayWriter::new(self.session, &device, layout)?).bytes())
    }
}

/// A cancellation reads the same wherever it struck.
pub(super) fn or_interrupted<T>(outcome: Result<T>, cancel: &AtomicBool) -> Result<T> {
    outcome.map_err(|error| if cancel.load(Relaxed) { Cancellation::Interrupted.into() } else { error })
}

impl<'r> Machine<'r> {
    pub(super) fn session_with_files(&mut self, path: &str, writes: bool) -> Result<&mut Session<'r>> {
        self.watch_file(path, writes)?;
        let session = self.session()?;
        if !session.runtime.settings.files {
            return Err(FileError::Forbidden { path: path.into() }.into());
        }
        Ok(session)
    }

    /// The folder of the source that `span` is in.
    fn folder_of(&mut self, span: Span) -> Result<PathBuf> {
        let program = self.host()?.program.lock();
        let source = program.sources.get(span.file).or_bug("code runs after its text is freed");
        Ok(Path::new(&source.name).parent().unwrap_or(Path::new("")).to_owned())
    }

    pub(super) fn load(&mut self, path: &str, name: Option<&str>, ty: &Type) -> Result<Array> {
        let session = self.session_with_files(path, false)?;
        let (running, watcher) = (Running::begin(session.runtime), session.runtime.load_watcher.get());
        let cancel = &running.flag().is_set;
        let rank = ty.rank().or_bug("`load` gives no array");
        let mut new = NewArray { session, element_size: ty.element().size(), writer: None };
        let (start, mut watching) = (Instant::now(), None);
        let mut report = |done: u64, total: u64| {
            watching = watcher.filter(|_| start.elapsed() >= SLOW_LOAD);
            watching.inspect(|watch| watch(path, Some(done as f64 / total.max(1) as f64)));
            if cancel.load(Relaxed) { Err(Cancellation::Interrupted.into()) } else { Ok(()) }
        };
        let target =
            Target { element: ty.element(), rank, progress: Progress::new(&mut report), destination: &mut new };
        let outcome = formats::load(Path::new(path), name, target);
        watching.inspect(|watch| watch(path, None));
        let warnings = or_interrupted(outcome, cancel)?;
        let array = new.writer.or_bug("a load succeeded with no array").finish(session)?;
        warnings.into_iter().try_for_each(|warning| self.warn(warning))?;
        Ok(array)
    }

    pub(super) fn file_op(&mut self, op: FileOp, args: &[Value], ty: &Type, span: Span) -> Flow<Value> {
        let reads = matches!(op, FileOp::LoadAll | FileOp::ReadText | FileOp::ReadBytes | FileOp::Exists);
        let (session, path) = (self.session_with_files(args[0].text(), !reads)?, Path::new(args[0].text()));
        session.synchronise()?;
        let running = Running::begin(session.runtime);
        let cancel = &running.flag().is_set;
        match op {
            FileOp::Draw | FileOp::WriteText | FileOp::AppendText if session.is_replaying => {}
            FileOp::LoadAll => return self.load_all(args[0].text(), ty, span),
            FileOp::Draw => {
                let [_, first, second, are_joined, title, x_label, y_label] = args else {
                    bug!("a chart has other arguments")
                };
                let mut floats = |view: &Value| {
                    let numbers = |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
                    session.with_bytes(view.array(), |_, bytes| Ok(numbers(bytes)))
                };
                let data = match *first.view_layout().extents() {
                    [rows, columns] => ChartData::Grid { values: floats(first)?, shape: [rows, columns] },
                    _ => {
                        ChartData::Points { x: floats(first)?, y: floats(second)?, are_joined: are_joined.bits() != 0 }
                    }
                };
                let chart = Chart { data, title: title.text(), labels: [x_label.text(), y_label.text()] };
                or_interrupted(formats::save_chart(path, &chart, cancel), cancel)?
            }
            FileOp::ReadText => {
                let text = plain::read_text(path, MAX_TEXT_BYTES)?;
                return self.make_room_for_text(text.len(), text.len(), span).map(|()| Value::of_text(text));
            }
            FileOp::ReadBytes => {
                let mut new = NewArray { session, element_size: 1, writer: None };
                or_interrupted(plain::read_bytes(path, &mut new, cancel), cancel)?;
                return Ok(Value::Array(Arc::new(
                    new.writer.or_bug("a read succeeded with no array").finish(session)?,
                )));
            }
            FileOp::Beside => {
                let whole = self.folder_of(span)?.join(path).to_string_lossy().into_owned();
                return self.make_room_for_text(whole.len(), whole.len(), span).map(|()| Value::of_text(whole));
            }
            FileOp::Exists => return Ok(Value::Scalar(path.exists().into())),
            FileOp::WriteText => or_interrupted(plain::write_text(path, args[1].text(), cancel), cancel)?,
            FileOp::AppendText => or_interrupted(plain::append_text(path, args[1].text(), cancel), cancel)?,
            FileOp::MakeDir => plain::make_folder(path)?,
        }
        Ok(Value::Unit)
    }

    pub(super) fn save(&mut self, path: &str, view: &Value, element: &Type) -> Result<()> {
        self.session_with_files(path, true)?.synchronise()?;
        let shape = view.view_layout().extents();
        let running = Running::begin(self.session()?.runtime);
        let cancel = &running.flag().is_set;
        let save = |_: &mut Session, data: &[u8]| formats::save(Path::new(path), element, shape, data, cancel);
        or_interrupted(self.with_packed(view, element, save), cancel)
    }
}
