//! The files that the editor has open, and the problems that are yet to be found in them.

use super::uris::{Uris, path_of};
use crate::unstable::{Analysis, Need, Origin, Place, Problem, Sound, identity, read_saved};
use crate::{CancelHandle, Engine, Error, ErrorKind};
use lsp_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, Location, PublishDiagnosticsParams, Uri,
};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A check that takes longer, as one of many slow constants may, is given up, so that the server answers again.
const LONGEST_CHECK: Duration = Duration::from_secs(10);

struct Document {
    uri: Uri,
    path: PathBuf,
    identity: PathBuf,
    version: i32,
    text: Arc<str>,
    /// It keeps what has been checked of the library from one edit to the next.
    engine: Option<Engine>,
    sound: Sound,
    analysis: Option<Result<Analysis, Error>>,
    /// Whether the editor has been told all that is wrong with this text.
    is_reported: bool,
}

#[derive(Default)]
pub struct Documents {
    /// The one that was edited last is last.
    open: Vec<Document>,
    /// The text of each, which imports get in place of what is saved.
    texts: Arc<Mutex<HashMap<PathBuf, Arc<str>>>>,
    /// The folders of the editor's project.
    pub roots: Vec<PathBuf>,
    uris: Uris,
    /// The URI that was last made for a file that is not open.
    latest: Option<(Origin, Option<Uri>)>,
    news: Vec<PublishDiagnosticsParams>,
}

fn analyse(engine: &Engine, path: &Path, text: &str, need: Need) -> Result<Analysis, Error> {
    engine.with_deadline(Instant::now() + LONGEST_CHECK, || Analysis::new(engine, path, text, need))
}

fn of_whole_file(message: String) -> Vec<Problem> {
    vec![Problem { range: Default::default(), severity: DiagnosticSeverity::ERROR, message, related: vec![] }]
}

impl Documents {
    pub fn new_engine(&self) -> Result<Engine, Error> {
        let texts = self.texts.clone();
        let read = move |path: &Path| {
            texts.lock().get(&identity(path)).map_or_else(|| read_saved(path), |it| Ok(it.to_string()))
        };
        Engine::builder().device("cpu").files(false).imports(read).build()
    }

    fn index_of(&self, uri: &Uri) -> Option<usize> {
        self.open.iter().position(|document| document.uri == *uri)
    }

    pub fn text(&self, uri: &Uri) -> Option<Arc<str>> {
        Some(self.open[self.index_of(uri)?].text.clone())
    }

    /// Has the files that import others checked again.
    pub fn forget_importers(&mut self) {
        for document in &mut self.open {
            if document.analysis.take_if(|it| it.as_ref().is_ok_and(Analysis::has_imports)).is_some() {
                document.is_reported = false;
            }
        }
    }

    pub fn set(&mut self, uri: Uri, version: i32, text: String) {
        let earlier = self.index_of(&uri).map(|index| self.open.remove(index));
        let (engine, sound) = earlier.map(|it| (it.engine, it.sound)).unwrap_or_default();
        let (path, text) = (path_of(&uri), Arc::<str>::from(text));
        let identity = identity(&path);
        self.texts.lock().insert(identity.clone(), text.clone());
        self.forget_importers();
        self.open.push(Document {
            uri,
            path,
            identity,
            version,
            text,
            engine,
            sound,
            analysis: None,
            is_reported: false,
        });
    }

    pub fn close(&mut self, uri: &Uri) {
        let Some(document) = self.index_of(uri).map(|index| self.open.remove(index)) else { return };
        self.texts.lock().remove(&document.identity);
        self.forget_importers();
        self.news.push(PublishDiagnosticsParams::new(document.uri, vec![], None));
    }

    fn analysed(&mut self, index: usize, need: Need, cancel: &CancelHandle) -> Result<&mut Analysis, Error> {
        let engine = self.open[index].engine.take().map_or_else(|| self.new_engine(), Ok)?;
        let Document { path, text, analysis, engine: kept, .. } = &mut self.open[index];
        analysis.take_if(|it| it.as_ref().is_ok_and(|it| !it.meets(need)));
        let analysis =
            analysis.get_or_insert_with(|| engine.with_cancel(cancel, || analyse(&engine, path, text, need)));
        // After a bug, nothing that the engine holds can be trusted.
        *kept = analysis.is_ok().then_some(engine);
        analysis.as_mut().map_err(|error| error.clone())
    }

    /// `None` if the document is not open.
    pub fn analysis(&mut self, uri: &Uri, need: Need) -> Result<Option<&Analysis>, Error> {
        self.index_of(uri)
            .map(|index| self.analysed(index, need, &CancelHandle::new()).map(|analysis| &*analysis))
            .transpose()
    }

    pub fn location(&mut self, Place { origin, range }: Place) -> Option<Location> {
        let is_it = |document: &&Document| matches!(&origin, Origin::File(path) if *path == document.identity);
        if let Some(document) = self.open.iter().find(is_it) {
            return Some(Location::new(document.uri.clone(), range));
        } else if self.latest.as_ref().is_none_or(|(known, _)| *known != origin) {
            self.latest = Some((origin.clone(), self.uris.of(&origin)));
        }
        Some(Location::new(self.latest.as_ref()?.1.clone()?, range))
    }

    /// The places with `name` that mean one of `declarations`: in the open files, and in those of the project that
    /// have a declaration or mention its file.
    pub fn references(&mut self, name: &str, declarations: &[Place]) -> Result<Vec<Place>, Error> {
        let mut found = Vec::new();
        for index in 0..self.open.len() {
            if self.open[index].text.contains(name) {
                let need = self.analysed(index, Need::Outline, &CancelHandle::new())?.need_of_references(name)?;
                found.extend(self.analysed(index, need, &CancelHandle::new())?.references(name, declarations)?);
            }
        }
        let homes =
            declarations.iter().filter_map(|it| if let Origin::File(path) = &it.origin { Some(path) } else { None });
        let (homes, mut paths): (Vec<PathBuf>, _) = (homes.cloned().collect(), Vec::new());
        for root in self.roots.iter().filter(|_| !homes.is_empty()) {
            // A folder that cannot be read ends the search there.
            let _ = crate::cli::scripts::find_in(root, &mut paths);
        }
        let paths: std::collections::BTreeSet<PathBuf> =
            paths.iter().chain(&homes).map(|path| identity(path)).collect();
        let engine = self.new_engine()?;
        for path in paths.iter().filter(|path| self.open.iter().all(|document| document.identity != **path)) {
            let Ok(text) = read_saved(path) else { continue };
            let is_near = |home: &PathBuf| {
                home == path || home.file_name().is_some_and(|it| text.contains(&*it.to_string_lossy()))
            };
            if text.contains(name) && homes.iter().any(is_near) {
                found.extend(analyse(&engine, path, &text, Need::Everything)?.references(name, declarations)?);
            }
        }
        Ok(found)
    }

    fn diagnostic(&mut self, Problem { range, severity, message, related }: Problem) -> Diagnostic {
        let related = related.into_iter().filter_map(|(place, message)| {
            Some(DiagnosticRelatedInformation { location: self.location(place)?, message })
        });
        let related_information = Some(related.collect());
        Diagnostic {
            range,
            severity: Some(severity),
            source: Some("gk".into()),
            message,
            related_information,
            ..Diagnostic::default()
        }
    }

    /// Takes the next step in the search for problems. Gives whether there was one.
    pub fn advance(&mut self, cancel: &CancelHandle) -> bool {
        // Every file gets its errors before any gets its hints.
        let is_validated = |it: &Document| it.analysis.iter().flatten().any(Analysis::is_validated);
        let waiting = self.open.iter().enumerate().filter(|(_, document)| !document.is_reported);
        let Some((index, _)) = waiting.max_by_key(|(_, document)| !is_validated(document)) else { return false };
        let is_new = !self.open[index].analysis.iter().flatten().any(|it| it.meets(Need::Problems));
        let was_validated = is_validated(&self.open[index]);
        let mut sound = std::mem::take(&mut self.open[index].sound);
        let step = self.analysed(index, Need::Problems, cancel).and_then(|analysis| {
            if is_new {
                return Ok(None);
            } else if analysis.is_interrupted() {
                return Ok(Some((of_whole_file(format!("this file takes over {LONGEST_CHECK:?} to check")), true)));
            }
            match analysis.advance(cancel, &mut sound) {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(None),
                outcome => outcome?,
            }
            let is_complete = analysis.is_complete();
            (is_complete || !was_validated).then(|| Ok((analysis.problems()?, is_complete))).transpose()
        });
        self.open[index].sound = sound;
        let (problems, is_complete) = match step {
            Ok(Some(found)) => found,
            Ok(None) => {
                // A check that a message has cut short starts again later.
                self.open[index].analysis.take_if(|_| is_new && cancel.is_cancelled());
                return true;
            }
            Err(error) => (of_whole_file(error.to_string()), true),
        };
        let diagnostics = problems.into_iter().map(|problem| self.diagnostic(problem)).collect();
        let Document { uri, version, is_reported, .. } = &mut self.open[index];
        *is_reported = is_complete;
        self.news.push(PublishDiagnosticsParams::new(uri.clone(), diagnostics, Some(*version)));
        true
    }

    /// What the editor is yet to be told.
    pub fn take_news(&mut self) -> Vec<PublishDiagnosticsParams> {
        // A copy of the library may be deleted between two messages.
        self.latest = None;
        std::mem::take(&mut self.news)
    }
}
