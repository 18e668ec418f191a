//! Source texts and places in them.

use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

impl FileId {
    const LIBRARY: u32 = 1 << 31;

    /// The id of the library's file number `index`.
    pub fn library(index: usize) -> FileId {
        FileId(Self::LIBRARY | index as u32)
    }
}

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(file: FileId, start: usize, end: usize) -> Span {
        Span { file, start: start as u32, end: end as u32 }
    }

    pub fn in_library(self) -> bool {
        self.file.0 & FileId::LIBRARY != 0
    }

    pub fn contains(self, inner: Span) -> bool {
        self.file == inner.file && self.start <= inner.start && inner.end <= self.end
    }

    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }
}

#[derive(Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: Cow<'static, str>,
}

#[derive(Default)]
pub struct Sources {
    files: FxHashMap<FileId, Arc<SourceFile>>,
    added: u32,
}

impl Sources {
    pub fn add(&mut self, name: &str, text: &str) -> (FileId, Arc<SourceFile>) {
        self.added = self.added % (FileId::LIBRARY - 1) + 1;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        // With CR alone for a line end, the first `//` comment would take the whole file.
        let text = if text.trim_end_matches('\n').contains('\n') {
            text.to_owned()
        } else {
            text.replace("\r\n", "\n").replace('\r', "\n")
        };
        (FileId(self.added), self.insert(FileId(self.added), name, text.into()))
    }

    pub fn insert(&mut self, id: FileId, name: &str, text: Cow<'static, str>) -> Arc<SourceFile> {
        let file = Arc::new(SourceFile { name: name.to_owned(), text });
        self.files.insert(id, file.clone());
        file
    }

    pub fn remove(&mut self, id: FileId) {
        self.files.remove(&id);
    }

    pub fn get(&self, id: FileId) -> Option<&SourceFile> {
        self.files.get(&id).map(|file| &**file)
    }

    pub fn text(&self, span: Span) -> &str {
        self.get(span.file).and_then(|file| file.text.get(span.start as usize..span.end as usize)).unwrap_or("")
    }

    /// The file's name, and the line and column counted from 1.
    pub fn locate(&self, span: Span) -> Option<(&str, usize, usize)> {
        let file = self.get(span.file)?;
        let before = file.text.get(..span.start as usize)?;
        let column = before.chars().rev().take_while(|&c| c != '\n').count();
        Some((&file.name, before.matches('\n').count() + 1, column + 1))
    }

    /// The `///` comment above the item that starts at `span`.
    pub fn doc_comment(&self, span: Span) -> String {
        let before = self.text(Span { start: 0, end: span.start, ..span }).trim_end_matches([' ', '\t']);
        let above = before.lines().rev().map(str::trim_start).filter(|line| !line.starts_with("#["));
        let mut lines: Vec<&str> = above.map_while(|line| line.strip_prefix("///")).collect();
        lines.reverse();
        lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
    }
}
