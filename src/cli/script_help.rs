//! `gk run FILE --help`.

use super::{Failed, Options, say};
use crate::Script;
use clap::{Arg, ArgAction, CommandFactory};
use std::path::{Path, PathBuf};

/// The script that the command line would run, were it not asking for help.
pub fn script_asked_about(args: &[std::ffi::OsString]) -> Option<PathBuf> {
    let help = Arg::new("help").short('h').long("help").global(true).action(ArgAction::SetTrue);
    let matches = Options::command().disable_help_flag(true).arg(help).try_get_matches_from(args).ok()?;
    matches.subcommand_matches("run").unwrap_or(&matches).get_one::<PathBuf>("file").cloned()
}

pub fn show(file: &Path, script: &Script) -> Result<(), Failed> {
    let all = crate::unstable::parameters(script);
    if all.is_empty() {
        return say(format_args!("Usage: gk run {}\n\nThis script has no parameters.", file.display()));
    }
    say(format_args!("Usage: gk run {} [NAME=VALUE]...\n\nParameters:\n{}", file.display(), all.join("\n")))
}
