//! The formatter, on texts and files.

use crate::diagnostic::Sources;
use crate::engine::{Engine, Error};
use crate::formats::plain;
use crate::syntax;
use std::path::Path;
use std::sync::atomic::AtomicBool;

/// `text` in the one style. Its errors show `name`.
pub fn format(engine: &Engine, name: &Path, text: &str) -> Result<String, Error> {
    engine.enter(|| {
        let mut sources = Sources::default();
        let (file, _) = sources.add(&name.display().to_string(), text);
        Ok(syntax::format::format(&sources, file, text)
            .map_err(|errors| Error::new(&errors, &sources, engine.0.color))?)
    })
}

/// Gives whether the file is not yet formatted. If so, and if it is to `write`, the file is replaced atomically.
pub fn format_file(engine: &Engine, path: &Path, write: bool) -> Result<bool, Error> {
    let text = engine.read(path)?;
    let formatted = format(engine, path, &text)?;
    if write && formatted != text {
        engine.enter(|| plain::write_text(path, &formatted, &AtomicBool::new(false)))?;
    }
    Ok(formatted != text)
}
