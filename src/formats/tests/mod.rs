//! Tests through the module's own interface, on files that they make.

mod disk;
mod images;
mod npy;
mod tables;

use super::{Destination, Progress, Target};
use crate::diagnostic::{Result, Sources};
use crate::types::format::Spec;
use crate::types::{Scalar, StructName, Type, render_plain};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const BOOL: Type = Type::Scalar(Scalar::Bool);
const U8: Type = Type::Scalar(Scalar::U8);
const U16: Type = Type::Scalar(Scalar::U16);
const I32: Type = Type::Scalar(Scalar::I32);
const I64: Type = Type::I64;
const F32: Type = Type::Scalar(Scalar::F32);
const F64: Type = Type::Scalar(Scalar::F64);

fn fixed(element: Type, len: usize) -> Type {
    Type::fixed(element, len).unwrap()
}

fn record(fields: &[(&str, Type)]) -> Type {
    let fields = fields.iter().map(|(name, ty)| ((*name).into(), ty.clone())).collect();
    Type::record(Some(StructName { name: "S".into(), origin: 0 }), Vec::new(), fields).unwrap()
}

#[derive(Debug)]
struct Loaded {
    element: Type,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Destination for Loaded {
    fn allocate(&mut self, shape: &[usize]) -> Result<&mut [u8]> {
        let len = shape.iter().product::<usize>() * self.element.size();
        assert!(len < 1 << 26, "no file here holds {len} bytes, so the claim should have been refused");
        (self.shape, self.bytes) = (shape.to_vec(), vec![0; len]);
        Ok(&mut self.bytes)
    }
}

impl Loaded {
    /// The shape, and then each element.
    fn text(&self) -> String {
        let mut text = format!("{:?}", self.shape);
        for element in self.bytes.chunks(self.element.size()) {
            text.push(' ');
            render_plain(&self.element, element, &Spec::default(), &mut text).unwrap();
        }
        text
    }
}

fn load(path: &Path, name: Option<&str>, element: &Type, rank: usize) -> Result<Loaded, String> {
    let mut loaded = Loaded { element: element.clone(), shape: Vec::new(), bytes: Vec::new() };
    let mut unwatched = |_, _| Ok(());
    let target = Target { element, rank, progress: Progress::new(&mut unwatched), destination: &mut loaded };
    super::load(path, name, target).map_err(|error| error.render(&Sources::default(), false))?;
    Ok(loaded)
}

/// A file in a folder of its own.
struct TestFile {
    folder: TempDir,
    path: PathBuf,
}

impl TestFile {
    fn new(name: &str, contents: impl AsRef<[u8]>) -> TestFile {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        TestFile { folder, path }
    }

    fn saved(name: &str, element: &Type, shape: &[usize], data: &[u8]) -> TestFile {
        let file = TestFile::new(name, "");
        super::save(&file.path, element, shape, data, &false.into()).unwrap();
        file
    }

    fn contents(&self) -> Vec<u8> {
        std::fs::read(&self.path).unwrap()
    }

    #[track_caller]
    fn load(&self, element: &Type, rank: usize) -> Loaded {
        load(&self.path, None, element, rank).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, element: &Type, rank: usize, cause: &str) {
        let message = load(&self.path, None, element, rank).unwrap_err();
        assert!(message.contains(cause) && message.contains(self.path.to_str().unwrap()), "{message}");
    }

    /// With the folder left out.
    fn describe(&self) -> String {
        super::describe(&self.path).unwrap().replace(&format!("{}/", self.folder.path().display()), "")
    }

    /// Loads and describes many damaged copies. None may panic or allocate without cause; some must still load.
    fn assert_survives_damage(&self, element: &Type, rank: usize, rounds: usize, insertions: &[&str]) {
        let original = self.contents();
        let mut random = fastrand::Rng::with_seed(1);
        let mut below = |bound: usize| random.usize(..bound);
        let mut refused = 0;
        for _ in 0..rounds {
            let mut bytes = original.clone();
            for _ in 0..=below(3) {
                let (index, piece) = (below(bytes.len() + 1), insertions[below(insertions.len())].bytes());
                let until = |len: usize| index..(index + len).min(bytes.len());
                match below(8) {
                    0 => bytes.truncate(index),
                    1 => drop(bytes.drain(until(below(8)))),
                    2 | 3 => drop(bytes.splice(until(1), [below(256) as u8])),
                    4 | 5 => drop(bytes.splice(until(piece.len()), piece)),
                    _ => drop(bytes.splice(index..index, piece)),
                }
            }
            std::fs::write(&self.path, &bytes).unwrap();
            refused += usize::from(load(&self.path, None, element, rank).is_err());
            let _ = super::describe(&self.path);
        }
        assert!(0 < refused && refused < rounds, "{refused} of {rounds} were refused");
    }
}
