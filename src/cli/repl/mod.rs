//! The REPL: inputs from a pipe or a terminal, each run or refused as a whole.

mod commands;
mod completion;
mod editor;
mod highlight;
mod interrupt;
mod picture;
mod plot;
mod table;

use super::terminal::{self, DIM};
use super::{FAULT, Failed, complain, fail, say};
use crate::unstable::{Answer, Content, Room, Workspace, parses};
use crate::{Builder, Error, ErrorKind};
use std::io::{self, BufRead, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use unicode_width::UnicodeWidthStr;

/// What stops an input.
enum Stop {
    /// It has failed, and the next may go on.
    Error(Error),
    Misuse(String),
    Quit,
    Fatal(Failed),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Error(error)
    }
}

impl From<Failed> for Stop {
    fn from(failed: Failed) -> Stop {
        Stop::Fatal(failed)
    }
}

struct Repl {
    workspace: Workspace,
    /// While it is set, what code prints is dropped.
    muted: Arc<AtomicBool>,
    /// Whether a person is typing, and reading the answers.
    at_terminal: bool,
    /// The columns and rows that a drawing may fill.
    screen: (usize, usize),
}

/// Whether an input, or the code that a command takes, needs more lines.
fn is_incomplete(input: &str) -> bool {
    let awaits_its_item = !input.is_empty() && input.lines().all(|line| line.trim_start().starts_with("///"));
    awaits_its_item || commands::code_in(input).is_some_and(crate::is_incomplete)
}

/// What was typed or pasted at once, as inputs. A whole script is one, so that its items may come in any order.
fn inputs_in(text: &str) -> Vec<String> {
    let mut inputs = vec![String::new()];
    for line in text.split_inclusive('\n') {
        match inputs.last_mut() {
            Some(last) if last.is_empty() || is_incomplete(last) => last.push_str(line),
            _ => inputs.push(line.into()),
        }
    }
    let stand_alone = inputs.iter().all(|input| commands::is_command(input) || parses(input));
    if stand_alone && !parses(text) { inputs } else { vec![text.into()] }
}

impl Repl {
    /// Only a person gets tables.
    fn room(&self) -> Option<Room> {
        self.at_terminal.then(|| table::room(self.screen))
    }

    fn show(&self, answer: Option<Answer>) -> Result<(), Failed> {
        let Some(Answer { content, mut description }) = answer else { return Ok(()) };
        let (text, fits) = match content {
            Content::Text(text) if !self.at_terminal => return say(text),
            Content::Text(text) => {
                let text = terminal::printable(&text, &['\n', '\t']);
                let fits = text.width() + description.width() + 5 <= self.screen.0;
                (text, fits)
            }
            Content::Table(table) => {
                let (text, is_rounded) = table::lay_out(&table, self.screen.0);
                description.extend(is_rounded.then_some(", rounded to fit"));
                (text, false)
            }
        };
        let note = terminal::paint(DIM, &format!("// {description}"));
        say(format_args!("{text}{}{note}", if fits { "  " } else { "\n" }))
    }

    fn perform(&mut self, input: &str) -> Result<(), Stop> {
        if commands::is_command(input) {
            return self.command(input);
        }
        let answer = self.workspace.run(input, self.room())?;
        Ok(self.show(answer)?)
    }

    /// Performs inputs up to the first that fails, and says why it did. Gives whether the REPL goes on.
    fn answer(&mut self, inputs: &[String]) -> Result<bool, Failed> {
        match inputs.iter().try_for_each(|input| self.perform(input)) {
            Ok(()) => {}
            Err(Stop::Error(error)) if error.exit_status() == Some(0) => return Ok(false),
            Err(Stop::Error(error)) if error.exit_status().is_some() => return Err(error.into()),
            Err(Stop::Error(error)) if error.kind() != ErrorKind::Cancelled => complain(error),
            Err(Stop::Error(_)) if self.at_terminal => complain("\rinterrupted"),
            Err(Stop::Error(output_closed)) => return Err(output_closed.into()),
            Err(Stop::Misuse(message)) => complain(format_args!("error: {message}")),
            Err(Stop::Quit) => return Ok(false),
            Err(Stop::Fatal(failed)) => return Err(failed),
        }
        Ok(true)
    }

    fn read_pipe(mut self) -> Result<(), Failed> {
        let mut input = String::new();
        for line in io::stdin().lock().split(b'\n') {
            let line = line.map_err(|error| fail(FAULT, format_args!("cannot read standard input: {error}")))?;
            let Ok(line) = str::from_utf8(&line) else {
                complain("error: this input is not UTF-8");
                input.clear();
                continue;
            };
            input.extend([line.trim_start_matches('\u{feff}'), "\n"]);
            if !is_incomplete(&input) && !self.answer(&[std::mem::take(&mut input)])? {
                return Ok(());
            }
        }
        self.answer(&[input]).map(drop)
    }
}

pub fn run(builder: Builder) -> Result<(), Failed> {
    let muted = Arc::new(AtomicBool::new(false));
    let unless_muted = |print: fn(&str) -> io::Result<()>| {
        let muted = muted.clone();
        move |text: &str| if muted.load(Relaxed) { Ok(()) } else { print(text) }
    };
    let at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut builder = builder
        .on_print(unless_muted(|line| writeln!(io::stdout().lock(), "{line}")))
        .on_eprint(unless_muted(|line| writeln!(io::stderr().lock(), "{line}")));
    // At a terminal a line is ended before the prompt, which would overwrite it.
    if !at_terminal {
        builder =
            builder.on_write(unless_muted(|text| write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush())));
    }
    let workspace = Workspace::new(&super::build(builder)?);
    let repl = Repl { workspace, muted, at_terminal, screen: (80, 24) };
    if at_terminal { editor::converse(repl) } else { repl.read_pipe() }
}
