//! The inputs that start with a colon.

use super::{Repl, Stop, picture, plot};
use crate::Target;
use crate::cli::profile::{self, duration};
use crate::cli::{borrowed, complain, pair, say};
use crate::unstable::{Timing, TokenKind, parses, tokens};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

/// What follows a command's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Name,
    Code(&'static str),
    File,
    Kernel,
    Device,
}

pub struct Command {
    pub name: &'static str,
    pub takes: Takes,
    help: &'static str,
    perform: fn(&mut Repl, &str) -> Result<(), Stop>,
}

#[rustfmt::skip]
pub const COMMANDS: [Command; 17] = [
    Command { name: "help", takes: Takes::Nothing, help: "show this list", perform: |_, _| help() },
    Command { name: "doc", takes: Takes::Name, help: "show an item's signature and documentation", perform: |repl, name| Ok(say(repl.workspace.doc(name)?)?) },
    Command { name: "type", takes: Takes::Code("EXPR"), help: "show an expression's type, without running it", perform: |repl, code| Ok(say(repl.workspace.type_of(code)?)?) },
    Command { name: "vars", takes: Takes::Nothing, help: "list the variables", perform: |repl, _| Ok(repl.workspace.variables().iter().try_for_each(say)?) },
    Command { name: "show", takes: Takes::Code("ARRAY | X, Y"), help: "draw a vector, a matrix or an image, or Y against X", perform: Repl::draw },
    Command { name: "time", takes: Takes::Code("STATEMENT"), help: "time a statement, apart from its compilation", perform: Repl::time },
    Command { name: "profile", takes: Takes::Code("STATEMENT"), help: "run a statement, and show what each kernel costs", perform: Repl::profile },
    Command { name: "explain", takes: Takes::Kernel, help: "show a kernel's geometry, checks and resources", perform: Repl::explain },
    Command { name: "ir", takes: Takes::Kernel, help: "show its optimised form", perform: |repl, kernel| repl.emit(kernel, Target::Ir) },
    Command { name: "cuda", takes: Takes::Kernel, help: "show its CUDA C", perform: |repl, kernel| repl.emit(kernel, Target::Cuda) },
    Command { name: "ptx", takes: Takes::Kernel, help: "show its PTX", perform: |repl, kernel| repl.emit(kernel, Target::Ptx) },
    Command { name: "asm", takes: Takes::Kernel, help: "show its code for this CPU", perform: |repl, kernel| repl.emit(kernel, Target::Asm) },
    Command { name: "load", takes: Takes::File, help: "run a script here, as one input", perform: Repl::load },
    Command { name: "save", takes: Takes::File, help: "write the accepted inputs as a script", perform: Repl::save },
    Command { name: "device", takes: Takes::Device, help: "show the device, or change it", perform: Repl::device },
    Command { name: "reset", takes: Takes::Nothing, help: "forget all items and variables", perform: |repl, _| { repl.workspace.reset(); Ok(()) } },
    Command { name: "quit", takes: Takes::Nothing, help: "leave, as Ctrl-D does", perform: |_, _| Err(Stop::Quit) },
];

/// The first line of what `:save` writes. It replaces only a file that starts so.
const SAVED: &str = "// Saved from the gk REPL.\n";

impl Command {
    fn usage(&self) -> String {
        let argument = match self.takes {
            Takes::Nothing => "",
            Takes::Name => "NAME",
            Takes::Code(what) => what,
            Takes::File => "FILE",
            Takes::Kernel => "KERNEL [name=value …]",
            Takes::Device => "[NAME]",
        };
        format!(":{} {argument}", self.name).trim_end().into()
    }
}

pub fn is_command(input: &str) -> bool {
    input.trim_start().starts_with(':')
}

/// The name of a command, and all that follows it.
pub fn split(input: &str) -> Option<(&str, &str)> {
    let rest = input.trim_start().strip_prefix(':')?;
    Some(rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len())))
}

/// The command of this name, or the only one that starts so.
pub fn find(name: &str) -> Option<&'static Command> {
    // This was short for `:ptx` before there was `:profile`.
    let name = if name == "p" { "ptx" } else { name };
    let mut matching = COMMANDS.iter().filter(|command| command.name.starts_with(name));
    matching.next().filter(|_| matching.next().is_none())
}

/// The part of an input that is code.
pub fn code_in(input: &str) -> Option<&str> {
    let Some((name, code)) = split(input) else { return Some(input) };
    let needs_only_semicolon = parses(&format!("{code}\n;"));
    matches!(find(name)?.takes, Takes::Code(_)).then_some(code).filter(|_| !needs_only_semicolon)
}

fn help() -> Result<(), Stop> {
    say(
        "Type items, statements or an expression. A command may be shortened while it is the only one that starts so.\n",
    )?;
    COMMANDS.iter().try_for_each(|command| say(format_args!("  {:33}{}", command.usage(), command.help)))?;
    Ok(say("\nTab completes or indents, Ctrl-R searches the history, and Ctrl-C stops an input or drops it.")?)
}

/// A path with or without quotes, in which `~` is the home folder.
pub fn path(text: &str) -> PathBuf {
    let text = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    text.strip_prefix("~/").zip(std::env::home_dir()).map_or(text.into(), |(rest, home)| home.join(rest))
}

type Values = Vec<(String, String)>;

/// A kernel's name and the `name=value` pairs after it. A value may hold spaces.
fn kernel_and_values(text: &str) -> Result<(&str, Values), Stop> {
    let (kernel, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let mut values = Values::new();
    for word in rest.split_whitespace() {
        match (pair(word), values.last_mut()) {
            (Ok(pair), _) => values.push(pair),
            (Err(_), Some((_, value))) => value.extend([" ", word]),
            (Err(expected), None) => return Err(Stop::Misuse(format!("{expected}, found `{word}`"))),
        }
    }
    Ok((kernel, values))
}

/// A statement may lack its semicolon.
fn ended(statement: &str) -> String {
    if parses(statement) { statement.into() } else { format!("{statement}\n;") }
}

/// Expressions between commas, as a tuple.
fn as_tuple(code: &str) -> Option<String> {
    [format!("({code})"), format!("({code}\n)")].into_iter().find(|tuple| parses(tuple)).filter(|_| !parses(code))
}

fn write_script(path: &Path, script: &str) -> std::io::Result<()> {
    if path.exists() && !(path.is_file() && std::fs::read(path)?.starts_with(SAVED.as_bytes())) {
        return Err(std::io::Error::other(
            "it exists, and `:save` did not write it; remove it, or choose another name",
        ));
    }
    write!(std::fs::File::create(path)?, "{SAVED}{script}")
}

impl Repl {
    pub(super) fn command(&mut self, input: &str) -> Result<(), Stop> {
        let (name, argument) = split(input).map_or(("", ""), |(name, argument)| (name, argument.trim()));
        let Some(command) = find(name) else {
            let names = COMMANDS.iter().map(|command| command.name);
            let near: Vec<&str> =
                names.filter(|own| own.starts_with(name) || strsim::osa_distance(own, name) < 2).collect();
            let advice = if near.is_empty() || name.is_empty() { "help".into() } else { near.join("` or `:") };
            return Err(Stop::Misuse(format!("there is no command `:{name}`; try `:{advice}`")));
        };
        let is_empty = tokens(argument).all(|(kind, _)| kind == TokenKind::Comment);
        if command.takes != Takes::Device && is_empty != (command.takes == Takes::Nothing) {
            return Err(Stop::Misuse(format!("expected `{}`", command.usage())));
        }
        (command.perform)(self, argument)
    }

    fn draw(&mut self, array: &str) -> Result<(), Stop> {
        let array = array.trim_end_matches(';');
        // Only the parser can tell a comma between arrays from one in `zeros::<f32, 2>`.
        if let Some(tuple) = as_tuple(array) {
            return Ok(say(plot::draw_against(&self.workspace.coordinates(&tuple)?, self.screen))?);
        }
        let samples = self.workspace.samples(array)?;
        let drawing = match samples.shape[..] {
            _ if samples.shape.contains(&0) => format!("an empty array of shape {:?}", samples.shape),
            [_] => plot::draw(&samples, self.screen),
            [_, _] | [_, _, 1..=4] => picture::draw(&samples, self.screen),
            _ => {
                let drawable = "`:show` draws [n], [h, w], and [h, w, c] with up to 4 channels";
                return Err(Stop::Misuse(format!("{drawable}; this has the shape {:?}", samples.shape)));
            }
        };
        Ok(say(drawing)?)
    }

    fn time(&mut self, statement: &str) -> Result<(), Stop> {
        self.muted.store(true, Relaxed);
        let timing = self.workspace.time(&ended(statement));
        self.muted.store(false, Relaxed);
        let Timing { compiling, variants, runs } = timing?;
        let [least, median, most] = [0, runs.len() / 2, runs.len() - 1].map(|at| duration(runs[at]));
        let plural = if variants == 1 { "" } else { "s" };
        say(format_args!("compile  {}, {variants} new variant{plural}", duration(compiling)))?;
        Ok(say(format_args!("run      {median}, the median of {} runs from {least} to {most}", runs.len()))?)
    }

    fn profile(&mut self, statement: &str) -> Result<(), Stop> {
        Ok(self.workspace.profile(&ended(statement), profile::show)?)
    }

    fn explain(&mut self, text: &str) -> Result<(), Stop> {
        let (kernel, values) = kernel_and_values(text)?;
        Ok(say(self.workspace.explain(kernel, &borrowed(&values))?)?)
    }

    fn emit(&mut self, text: &str, target: Target) -> Result<(), Stop> {
        let (kernel, values) = kernel_and_values(text)?;
        Ok(say(self.workspace.code(kernel, &borrowed(&values), target)?.trim_end())?)
    }

    fn load(&mut self, file: &str) -> Result<(), Stop> {
        let answer = self.workspace.load(&path(file), self.room())?;
        Ok(self.show(answer)?)
    }

    fn save(&mut self, file: &str) -> Result<(), Stop> {
        let path = path(file);
        write_script(&path, &self.workspace.script(&path)?)
            .map_err(|error| Stop::Misuse(format!("cannot save {}: {error}", path.display())))?;
        if let Err(error) = self.workspace.engine().check_file(&path) {
            complain(format_args!("warning: {} is saved, but needs an edit before it runs:\n{error}", path.display()));
        }
        Ok(())
    }

    fn device(&mut self, name: &str) -> Result<(), Stop> {
        if !name.is_empty() {
            self.workspace.set_device(name)?;
        }
        Ok(say(self.workspace.device()?)?)
    }
}
