//! Sources, and where their imports come from.

use crate::check::SourceReader;
use crate::diagnostic::Result;
use crate::engine::Descriptor;
use crate::engine::callbacks::{self, Role};
use crate::engine::errors::SourceError;
use crate::syntax::MAX_SOURCE_BYTES;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

pub type Resolver = std::sync::Arc<dyn Fn(&Path) -> io::Result<String> + Send + Sync>;

/// What [`Engine::check`](crate::Engine::check) takes.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) path: PathBuf,
    /// `None` if it is still to be read.
    pub(super) text: Option<String>,
    pub(super) types: Vec<Descriptor>,
}

impl Source {
    /// A text. Errors show its name, and its imports are relative to the folder in that name.
    pub fn new(name: impl AsRef<Path>, text: &str) -> Source {
        Source { text: Some(text.into()), ..Source::file(name) }
    }

    /// A file.
    pub fn file(path: impl AsRef<Path>) -> Source {
        Source { path: path.as_ref().into(), text: None, types: vec![] }
    }

    /// Lets this source alone name these structs and enums, and those in their fields, unless it defines its own.
    pub fn with_types(mut self, types: impl IntoIterator<Item = Descriptor>) -> Source {
        self.types.extend(types);
        self
    }
}

/// The [`SourceReader`] of files.
pub fn read_source(path: &Path) -> Result<(PathBuf, String)> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| SourceError::Unreadable { cause })? > MAX_SOURCE_BYTES {
        return Err(SourceError::TooLong.into());
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        SourceError::NotUtf8 { line: valid.split(|byte| *byte == b'\n').count() }
    })?;
    Ok((path.canonicalize().unwrap_or_else(|_| path.to_owned()), text))
}

/// The reader that asks the application. It is given paths without `.`, and without `..` after a folder.
pub fn resolved_by(resolve: Resolver) -> SourceReader {
    Box::new(move |written| {
        let mut path = PathBuf::new();
        for part in written.components() {
            match part {
                Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
                Component::CurDir => {}
                _ => path.push(part),
            }
        }
        let text =
            callbacks::run(Role::Listener, || Ok(resolve(&path).map_err(|cause| SourceError::Unreadable { cause })?));
        text.map(|text| (path, text)).map_err(|error| error.into_refusal())
    })
}
