//! The `gk` command. It uses only the public API, and `engine::unstable`.

mod lsp;
mod pes;
mod profile;
mod repl;
mod script_help;
mod scripts;
mod terminal;
mod tests;

use crate::{Builder, Engine, Error, ErrorKind, Target};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

const FAULT: u8 = 1;
const REFUSED: u8 = 2;
/// What a shell reports for a command whose reader has gone.
const OUTPUT_CLOSED: u8 = 141;

/// A small kernel language for GPUs and CPUs. With no arguments, it reads and runs inputs one by one.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// auto, cuda[:N], cpu or debug [default: GK_DEVICE, or auto]
    #[arg(long, global = true)]
    device: Option<String>,
    /// Run a script as so many processes, through mpiexec
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pes: Option<u32>,
    /// Leave the index checks out of a script's kernels, to measure their cost. A bad index then corrupts memory
    #[arg(long, global = true, conflicts_with = "pes")]
    unchecked: bool,
    /// After a script has run, show what each of its kernels and calls of the library has cost
    #[arg(long, global = true, conflicts_with = "pes")]
    profile: bool,
    #[command(subcommand)]
    command: Option<Command>,
    /// A script to run
    file: Option<PathBuf>,
    /// Values for its `param`s
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    params: Vec<(String, String)>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script; `gk run FILE --help` lists its `param`s
    Run {
        file: PathBuf,
        /// Values for its `param`s
        #[arg(value_name = "NAME=VALUE", value_parser = pair)]
        params: Vec<(String, String)>,
    },
    /// Check scripts without running them
    Check {
        /// Files, and folders of .gk files [default: the current folder]
        paths: Vec<PathBuf>,
        /// Fail if there is a warning
        #[arg(long)]
        strict: bool,
    },
    /// Run the `test` blocks of scripts
    Test {
        /// Files, and folders of .gk files [default: the current folder]
        paths: Vec<PathBuf>,
        /// Run only the tests whose titles contain this text
        #[arg(long, value_name = "TEXT")]
        filter: Option<String>,
    },
    /// Format scripts in place
    Fmt {
        /// Files, and folders of .gk files [default: the current folder]
        paths: Vec<PathBuf>,
        /// Change nothing: list the files that are not formatted, and fail if there is any
        #[arg(long)]
        check: bool,
    },
    /// Serve an editor, by the Language Server Protocol on standard input and output
    Lsp {
        /// Some editors always add this
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Show a kernel's code, for contiguous and aligned views
    Emit {
        file: PathBuf,
        kernel: String,
        /// Values for its `const` parameters, their extents and its generics
        #[arg(value_name = "NAME=VALUE", value_parser = pair)]
        values: Vec<(String, String)>,
        #[arg(long, default_value = "ir")]
        to: Form,
    },
    /// Show a kernel's geometry, the checks that remain in it and why, and what it needs of a GPU
    Explain {
        file: PathBuf,
        kernel: String,
        /// Values for its `const` parameters, their extents and its generics
        #[arg(value_name = "NAME=VALUE", value_parser = pair)]
        values: Vec<(String, String)>,
    },
    /// List the devices, and say why any is not usable
    Devices,
    /// Show a data file's shape, and the `struct` that loads it
    Describe { data: PathBuf },
    /// Print a script that teaches a shell to complete gk's arguments
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Ir,
    Cuda,
    Ptx,
    Asm,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected `name=value`")
}

fn borrowed(pairs: &[(String, String)]) -> Vec<(&str, &str)> {
    pairs.iter().map(|(name, value)| (&name[..], &value[..])).collect()
}

/// With standard error gone, there is nowhere left to say so.
fn complain(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// The exit status that a command has ended with, once the reason has been shown.
struct Failed(u8);

impl From<Error> for Failed {
    fn from(error: Error) -> Failed {
        if error.kind() == ErrorKind::Cancelled {
            return Failed(OUTPUT_CLOSED);
        } else if let Some(status) = error.exit_status() {
            return Failed(status);
        }
        complain(&error);
        Failed(if error.kind() == ErrorKind::Refused { REFUSED } else { FAULT })
    }
}

fn fail(status: u8, reason: impl std::fmt::Display) -> Failed {
    complain(format_args!("error: {reason}"));
    Failed(status)
}

fn say(text: impl std::fmt::Display) -> Result<(), Failed> {
    writeln!(io::stdout().lock(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failed(OUTPUT_CLOSED),
        _ => fail(FAULT, format_args!("cannot print: {error}")),
    })
}

fn builder(device: Option<&str>) -> Builder {
    let builder = Engine::builder().color(terminal::takes_color(io::stderr()));
    device.into_iter().fold(builder, Builder::device).on_warning(warn)
}

fn warn(warning: &str) {
    complain(format_args!("warning: {warning}"));
}

fn build(builder: Builder) -> Result<Engine, Error> {
    builder.build().inspect(|engine| crate::unstable::watch_loads(engine, terminal::show_progress))
}

/// What runs nothing needs no device, whichever is named. Its warnings are shown by `gk check`, or when it runs.
fn checker() -> Result<Engine, Error> {
    build(builder(Some("auto")).on_warning(|_| {}))
}

fn perform(
    Options { device, pes, unchecked, profile, command, file, params }: Options,
    program: Option<Vec<OsString>>,
) -> Result<(), Failed> {
    // SAFETY: with this flag the user vouches for the script's indices.
    let settings =
        || if unchecked { unsafe { builder(device.as_deref()).unchecked() } } else { builder(device.as_deref()) };
    let runner = || build(settings());
    match command.or(file.map(|file| Command::Run { file, params })) {
        Some(Command::Run { file, params }) => pes::take_part(|job| {
            if let Some(count) = pes.filter(|count| *count as usize != job.num_pes()) {
                if let started @ 2.. = job.num_pes() {
                    let reason = format!("`--pes` asks for {count}, but the launcher has started {started} PEs");
                    return Err(fail(REFUSED, reason));
                }
                // What is refused is said once, before any PE starts.
                checker()?.check_file(&file)?.check_params(&borrowed(&params))?;
                return pes::launch(program, count, device.as_deref(), &file, &params);
            }
            let script = runner()?.check_file(file)?;
            let params = borrowed(&params);
            let outcome =
                if profile { crate::unstable::profile(&script, &params, profile::show) } else { script.run(&params) };
            // The process is about to end, which frees everything far sooner.
            std::mem::forget(script);
            Ok(outcome?)
        }),
        _ if pes.is_some() => Err(fail(REFUSED, "`--pes` is for running a script: `gk run FILE --pes N`")),
        _ if profile => Err(fail(REFUSED, "`--profile` is for running a script; the REPL has `:profile`")),
        None => pes::take_part(|_| repl::run(settings())),
        Some(Command::Check { paths, strict }) => scripts::check(&checker()?, &paths, strict),
        Some(Command::Test { paths, filter }) => pes::take_part(|_| tests::run(&runner()?, &paths, filter.as_deref())),
        Some(Command::Fmt { paths, check }) => scripts::format(&checker()?, &paths, check),
        Some(Command::Lsp { stdio: _ }) => lsp::run(),
        Some(Command::Emit { file, kernel, values, to }) => {
            let target = [Target::Ir, Target::Cuda, Target::Ptx, Target::Asm][to as usize];
            say(checker()?.check_file(file)?.emit(&kernel, &borrowed(&values), target)?.trim_end())
        }
        Some(Command::Explain { file, kernel, values }) => {
            say(crate::unstable::explain(&checker()?.check_file(file)?, &kernel, &borrowed(&values))?)
        }
        Some(Command::Completions { shell }) => {
            // The generator would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Options::command(), "gk", &mut script);
            say(String::from_utf8_lossy(&script).trim_end())
        }
        Some(Command::Devices) => crate::devices().iter().try_for_each(|device| {
            say(format_args!("{:8}{}{}", device.name, if device.usable { "" } else { "not usable: " }, device.details))
        }),
        Some(Command::Describe { data }) => say(crate::describe(data)?.trim_end()),
    }
}

/// Refuses a first argument that looks more like a command than like a script, and is neither.
fn refuse_unknown_command(file: Option<&PathBuf>) -> Result<(), Failed> {
    let is_word = |text: &&str| text.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
    let is_no_file = |file: &&PathBuf| file.metadata().map_or(true, |found| found.is_dir());
    let Some(word) = file.filter(is_no_file).and_then(|file| file.to_str()).filter(is_word) else { return Ok(()) };
    let options = Options::command();
    let similar = crate::unstable::closest(word, options.get_subcommands().map(clap::Command::get_name));
    let similar = similar.or_else(|| (word == "format").then(|| "fmt".into()));
    let help = similar.map_or("`gk --help` lists the commands".into(), |name| format!("did you mean `gk {name}`?"));
    Err(fail(REFUSED, format_args!("`{word}` is neither a command nor a file\n  = help: {help}")))
}

fn start(args: &[OsString], program: Option<Vec<OsString>>) -> Result<(), Failed> {
    let parsed = Options::try_parse_from(args);
    match &parsed {
        Ok(options) => refuse_unknown_command(options.file.as_ref())?,
        // What follows a misspelt command is wrong for a script, and would get the blame.
        Err(_) => {
            let lenient = Options::command().ignore_errors(true).try_get_matches_from(args).ok();
            refuse_unknown_command(lenient.as_ref().and_then(|matches| matches.get_one("file")))?
        }
    }
    match parsed {
        Ok(options) => perform(options, program),
        Err(error) => match script_help::script_asked_about(args) {
            Some(file) => script_help::show(&file, &checker()?.check_file(&file)?),
            None => error.exit(),
        },
    }
}

/// Gives the exit status. `program` is the command line that starts gk, if this process's executable is not gk itself.
pub fn main(args: Vec<OsString>, program: Option<Vec<OsString>>) -> u8 {
    crate::unstable::keep_cuda_contexts_current();
    start(&args, program).map_or_else(|Failed(status)| status, |()| 0)
}
