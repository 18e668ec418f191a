//! Runs the manual's shell commands and REPL transcripts. Its `gk` blocks are cases, and its `rust` blocks doc tests.

mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::path::Path;
use std::process::Command;
use support::manual::{Block, blocks};

/// The lines of a transcript whose figures depend on the machine.
const VARYING: [&str; 7] = ["compile ", "run ", "geometry ", "lanes ", "prefetches ", "code ", "registers "];

fn path_with_gk() -> Result<String, Failed> {
    let binaries = Path::new(env!("CARGO_BIN_EXE_gk")).parent().unwrap();
    Ok(format!("{}:{}", binaries.display(), std::env::var("PATH")?))
}

/// Sets Neovim up with `settings`, and edits a file in it.
fn edit_in_neovim(settings: &str) -> Result<(), Failed> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("init.lua"), settings)?;
    let mut neovim = Command::new("nvim");
    neovim.args(["--headless", "-u", "init.lua", "-l"]).arg(support::in_repository("tests/editors/neovim.lua"));
    neovim
        .envs(["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"].map(|name| (name, home.path())));
    support::output(neovim.current_dir(&home).env("PATH", path_with_gk()?));
    Ok(())
}

fn run_commands(text: &str) -> Result<(), Failed> {
    let path = path_with_gk()?;
    // The command that runs the tests is the one that is running.
    for line in text.lines().filter(|line| !line.starts_with("cargo test --all-features")) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &line.replace("cargo run --release --", "gk")]).env("PATH", &path);
        support::output(support::on_this_machine(&mut shell).current_dir(support::in_repository("")));
    }
    Ok(())
}

/// The words of a line that are the same through a pipe, which shows no types and draws plots at a size of its own.
fn steady_part(line: &str) -> Vec<&str> {
    let line = VARYING.into_iter().find(|topic| line.trim_start().starts_with(topic)).unwrap_or(line);
    line.split("  // ").next().unwrap().split(['┤', '│']).next().unwrap().split_whitespace().collect()
}

fn steady<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Vec<&'a str>> {
    lines.into_iter().map(steady_part).filter(|words| !words.is_empty()).collect()
}

fn replay(text: &str) -> Result<(), Failed> {
    let (inputs, answers): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with("gk> "));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, inputs.iter().map(|input| format!("{}\n", &input[4..])).collect::<String>())?;
    let found = support::output(support::gk().args(["--device", "cpu"]).stdin(file.reopen()?));
    if steady(found.lines()) == steady(answers) { Ok(()) } else { Err(format!("the REPL answers\n{found}").into()) }
}

fn trial(Block { name, language, text }: Block) -> Option<Trial> {
    let lacks_mpi = text.contains("mpiexec") && !support::tries_mpi();
    let lacks_nvrtc = text.contains("on a GPU") && !support::tries_nvrtc();
    let lacks_neovim = language == "lua" && !support::tries_neovim();
    let trial = match &*language {
        "gk" => return None,
        "rust" if name.starts_with("embedding") || name.starts_with("clusters") => return None,
        // The tests of the Python package run these.
        "python" if name.starts_with("python") || name.starts_with("README") => return None,
        "text" if name.starts_with("architecture") => return None,
        "toml" if name.starts_with("editors") => return None,
        "lua" => Trial::test(name, move || edit_in_neovim(&text)),
        "sh" => Trial::test(name, move || run_commands(&text)),
        "console" => Trial::test(name, move || replay(&text)),
        _ => Trial::test(name, move || Err(format!("no test runs this `{language}` block").into())),
    };
    Some(trial.with_ignored_flag(lacks_mpi || lacks_nvrtc || lacks_neovim))
}

fn main() -> std::process::ExitCode {
    libtest_mimic::run(&Arguments::from_args(), blocks().into_iter().filter_map(trial).collect()).exit_code()
}
