//! Mutates the input of each parser, which must neither panic, crash nor hang. An input that brings a new kind of
//! answer is mutated further.
//!
//! ```text
//! GK_FUZZ_FIRST     the seed (0)
//! GK_FUZZ_COUNT     how many inputs each parser gets at least (1500)
//! GK_FUZZ_SECONDS   how long each runs at least (0)
//! GK_FUZZ_PARSERS   which run, side by side (source,formatter,editor,npy,format)
//! GK_FUZZ_FOLDER    where failing inputs are kept, and the latest (gk-fuzz-parsers in the temporary folder)
//! ```

#[path = "../support/dice.rs"]
mod dice;
mod editor;
mod format;
mod formatter;
mod mutate;
mod npy;
#[path = "../support/settings.rs"]
mod settings;
mod source;
#[path = "../support/watch.rs"]
mod watch;

use dice::Dice;
use gk::{Engine, Error};
use settings::setting;
use std::cell::Cell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// An engine keeps each file that it has checked, so it is replaced after so many inputs.
const INPUTS_PER_ENGINE: u64 = 1000;
/// A longer input is not mutated further.
const MAX_KEPT_BYTES: usize = 6000;

struct Parser {
    name: &'static str,
    corpus: fn() -> Vec<String>,
    dictionary: &'static [&'static str],
    /// Whether its scripts may touch files.
    files: bool,
    /// Gives the message of a refusal, and panics at what is wrong.
    run: fn(&Trial, &str) -> Result<(), String>,
}

struct Trial<'t> {
    dice: &'t Dice,
    engine: Engine,
    has_items: Cell<bool>,
    printed: Arc<Mutex<String>>,
    /// The file of the latest input, but for its extension.
    stem: &'t Path,
    written: Cell<PathBuf>,
}

impl<'t> Trial<'t> {
    fn new(parser: &Parser, dice: &'t Dice, stem: &'t Path) -> Trial<'t> {
        let printed = Arc::new(Mutex::new(String::new()));
        let kept = printed.clone();
        let builder = Engine::builder().device("debug").files(parser.files).memory_limit(1 << 26);
        let builder = builder.on_print(move |line| {
            kept.lock().unwrap().push_str(line);
            Ok(())
        });
        Trial {
            dice,
            engine: builder.build().unwrap(),
            has_items: false.into(),
            printed,
            stem,
            written: Cell::default(),
        }
    }

    fn write(&self, extension: &str, bytes: &[u8]) -> PathBuf {
        let path = self.stem.with_extension(extension);
        // Some file systems wait for the disk when a file is overwritten.
        let _ = std::fs::remove_file(&path);
        std::fs::write(&path, bytes).unwrap();
        self.written.set(path.clone());
        path
    }

    /// Runs `source`, which may use `items`.
    fn input(&self, items: &str, source: &str) -> Result<Option<String>, Error> {
        if !self.has_items.replace(true) {
            self.engine.input(items).unwrap();
        }
        self.engine.input(source)
    }

    fn printed(&self) -> String {
        std::mem::take(&mut self.printed.lock().unwrap())
    }
}

/// The first line of a message, without what it quotes or counts.
fn kind_of(message: &str) -> String {
    let unquoted = message.lines().next().unwrap_or_default().split(['`', '"']).step_by(2);
    unquoted.flat_map(|words| words.split(' ')).filter(|word| word.chars().all(char::is_alphabetic)).take(12).collect()
}

/// Gives the number of failures.
fn fuzz(parser: &Parser, thread: usize, folder: &Path) -> u64 {
    let (seed, count, seconds) = (setting("FIRST", 0), setting("COUNT", 1500), setting("SECONDS", 0));
    let (dice, stem, start) =
        (Dice::new(seed), folder.join(format!("{}-{}", parser.name, std::process::id())), Instant::now());
    let (mut corpus, mut kinds, mut trial) = ((parser.corpus)(), HashSet::new(), Trial::new(parser, &dice, &stem));
    let (given, mut inputs, mut accepted, mut failures) = (corpus.len(), 0, 0, 0);
    while inputs < count || start.elapsed().as_secs() < seconds {
        inputs += 1;
        watch::running(thread, Some(inputs));
        let pick = || &corpus[dice.below(if dice.percent(40) { given } else { corpus.len() })];
        let change = |text: String, _| mutate::mutate(&dice, &text, pick(), parser.dictionary);
        let text = (0..dice.pick(&[1, 1, 1, 2, 2, 4])).fold(pick().clone(), change);
        let answer = catch_unwind(AssertUnwindSafe(|| (parser.run)(&trial, &text)));
        let is_new = match &answer {
            Ok(Ok(())) => dice.percent(2),
            Ok(Err(message)) => kinds.insert(kind_of(message)),
            Err(_) => {
                let latest = trial.written.take();
                let kept = folder.join(format!("failure-{inputs}-{}", latest.file_name().unwrap().display()));
                println!("{} fails on {}", parser.name, kept.display());
                std::fs::rename(latest, kept).unwrap();
                failures += 1;
                false
            }
        };
        accepted += u64::from(matches!(answer, Ok(Ok(()))));
        corpus.extend(Some(text).filter(|text| is_new && text.len() <= MAX_KEPT_BYTES));
        if answer.is_err() || inputs % INPUTS_PER_ENGINE == 0 {
            trial = Trial::new(parser, &dice, &stem);
        }
    }
    watch::running(thread, None);
    let (name, kinds, time) = (parser.name, kinds.len(), start.elapsed());
    println!("{name}: {inputs} inputs in {time:.0?}: {failures} failed, {accepted} accepted, {kinds} kinds of refusal");
    failures
}

fn main() -> ExitCode {
    if settings::is_filtered_out("fuzz_parsers") {
        return ExitCode::SUCCESS;
    }
    let folder = setting("FOLDER", std::env::temp_dir().join("gk-fuzz-parsers"));
    let (names, parsers) = (
        setting("PARSERS", "source,formatter,editor,npy,format".to_owned()),
        [source::SOURCE, formatter::FORMATTER, editor::EDITOR, npy::NPY, format::FORMAT],
    );
    std::fs::create_dir_all(&folder).unwrap();
    watch::start();
    let failures: u64 = std::thread::scope(|scope| {
        let chosen = parsers.iter().filter(|parser| names.split(',').any(|name| name == parser.name)).enumerate();
        let folder = &folder;
        let running: Vec<_> =
            chosen.map(|(thread, parser)| scope.spawn(move || fuzz(parser, thread, folder))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    ExitCode::from(u8::from(failures > 0))
}
