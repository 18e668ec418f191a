//! The REPL at a terminal: line editing and history.

use super::interrupt::Interrupts;
use super::{Repl, completion, highlight, inputs_in, is_incomplete};
use crate::cli::terminal::{self, BOLD, DIM};
use crate::cli::{FAULT, Failed, complain, fail, say};
use crate::unstable::parses;
use etcetera::BaseStrategy;
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Context, Editor};
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

const PROMPT: &str = "gk> ";
const HISTORY_LENGTH: usize = 10_000;

struct Helper<'r> {
    repl: &'r RefCell<Repl>,
    /// An input that has been entered shows no matching bracket.
    is_entered: Cell<bool>,
}

impl rustyline::Helper for Helper<'_> {}

impl rustyline::hint::Hinter for Helper<'_> {
    type Hint = String;
}

impl Completer for Helper<'_> {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(completion::complete(&self.repl.borrow().workspace, &line[..cursor]))
    }
}

impl Highlighter for Helper<'_> {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        highlight::highlight(line, (!self.is_entered.get()).then_some(cursor)).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.is_entered.set(kind == CmdKind::ForcedRefresh);
        true
    }
}

/// `input` with the semicolon that a blank line stands for, if that is all it lacks.
fn ended_by_blank_line(input: &str) -> Option<String> {
    let code = input.trim_end();
    let mended = [format!("{code};"), format!("{code}\n;")].into_iter().find(|mended| parses(mended));
    mended.filter(|_| input[code.len()..].contains('\n') && is_incomplete(input))
}

impl Validator for Helper<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let goes_on = is_incomplete(context.input()) && ended_by_blank_line(context.input()).is_none();
        Ok(if goes_on { ValidationResult::Incomplete } else { ValidationResult::Valid(None) })
    }
}

fn history_file() -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("gk/history"))
}

/// Appends, so that several REPLs can share the file.
fn keep_history(editor: &mut Editor<Helper, FileHistory>, file: &Path) -> rustyline::Result<()> {
    file.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    editor.append_history(file)
}

fn unusable(error: ReadlineError) -> Failed {
    fail(FAULT, format_args!("cannot use the terminal: {error}"))
}

pub(super) fn converse(repl: Repl) -> Result<(), Failed> {
    let (version, device) = (env!("CARGO_PKG_VERSION"), repl.workspace.device()?);
    say(terminal::paint(DIM, &format!("gk {version} on {device}. Type :help for help.")))?;
    let (interrupts, repl) = (Interrupts::catch(repl.workspace.engine()), RefCell::new(repl));
    let config = Config::builder().completion_type(CompletionType::List).completion_show_all_if_ambiguous(true);
    let config = config.max_history_size(HISTORY_LENGTH).map_err(unusable)?.build();
    let mut editor = Editor::with_config(config).map_err(unusable)?;
    editor.set_helper(Some(Helper { repl: &repl, is_entered: Cell::new(false) }));
    let mut history = history_file();
    // There is no file at first, and any other trouble shows when the history is written.
    let _ = history.as_ref().map(|file| editor.load_history(file));
    loop {
        let text = match editor.readline(&(PROMPT, terminal::paint(BOLD, PROMPT))) {
            Ok(text) => ended_by_blank_line(&text).unwrap_or(text),
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                complain("error: this input is not UTF-8");
                continue;
            }
            Err(error) => return Err(unusable(error)),
        };
        editor.add_history_entry(text.trim_end()).map_err(unusable)?;
        if let Some(Err(error)) = history.as_ref().map(|file| keep_history(&mut editor, file)) {
            complain(format_args!("warning: the history will not be kept: {error}"));
            history = None;
        }
        let mut repl = repl.borrow_mut();
        repl.screen = editor.dimensions().map_or(repl.screen, |(columns, rows)| (columns.into(), rows.into()));
        if !interrupts.stopping(|| repl.answer(&inputs_in(&text)))? {
            return Ok(());
        }
    }
}
