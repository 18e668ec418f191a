//! A snapshot of source and message for every error that an `errors.rs` under `src` declares.
//!
//! Each `.txt` file here holds snapshots in this form, and `GK_BLESS=1` rewrites their messages:
//!
//! ```text
//! === CheckError::UnknownName
//! print(missing);
//! ---
//! error: cannot find `missing`
//! ```
//!
//! The source is run as `case.gk` on `cpu`, in a new folder. These comments in it change that:
//!
//! ```text
//! //! command explain case.gk k   the arguments of `gk`; the source is also its standard input
//! //! env NAME=value              a variable of its environment
//! //! file a.csv x,y\n1,\xff      another file in the folder
//! //! copy tests/data/a.npy       a file of the repository, copied to the folder
//! //! repeat 3 text              so many lines of this text come before the source
//! //! memory 1                   within so many GiB of address space
//! //! needs mpi                   ignored without that tool
//! //! mask 0x                     the word that follows this text differs between runs
//! //! driver settings             with the stand-in for CUDA's driver
//! //! rust name                   calls that function of `api.rs` with the source instead
//! ```

mod api;
mod checker;
mod runtime;
#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

#[derive(Clone)]
struct Snapshot {
    file: PathBuf,
    /// The variants that it must provoke.
    names: String,
    source: String,
    message: String,
}

fn snapshots(file: &Path) -> Vec<Snapshot> {
    let text = format!("\n{}", fs::read_to_string(file).unwrap());
    let parse = |section: &str| {
        let (names, rest) = section.split_once('\n').unwrap();
        let (source, message) = rest.split_once("\n---\n").unwrap_or((rest.trim_end(), ""));
        Snapshot { file: file.into(), names: names.into(), source: source.into(), message: message.trim_end().into() }
    };
    text.split("\n=== ").skip(1).map(parse).collect()
}

/// Reads `\n`, `\r`, `\t` and `\xNN`.
fn unescaped(text: &str) -> Vec<u8> {
    let mut pieces = text.split('\\');
    let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        let (byte, len) = match &piece[..1] {
            "n" => (b'\n', 1),
            "r" => (b'\r', 1),
            "t" => (b'\t', 1),
            _ => (u8::from_str_radix(&piece[1..3], 16).unwrap(), 3),
        };
        bytes.push(byte);
        bytes.extend(piece[len..].bytes());
    }
    bytes
}

impl Snapshot {
    fn directives<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s str> {
        self.source.lines().filter_map(move |line| line.strip_prefix("//! ")?.strip_prefix(name)?.strip_prefix(' '))
    }

    fn provoke(&self) -> Result<String, Failed> {
        let code = self.source.lines().filter(|line| !line.starts_with("//! "));
        let repeated = self.directives("repeat").filter_map(|line| line.split_once(' '));
        let code = repeated.flat_map(|(count, line)| vec![line; count.parse().unwrap()]).chain(code);
        let code: String = code.flat_map(|line| [line, "\n"]).collect();
        if let Some(name) = self.directives("rust").next() {
            let outcome = name
                .strip_prefix("runtime::")
                .map_or_else(|| api::provoke(name, &code), |name| runtime::provoke(name, &code));
            return Ok(outcome.err().ok_or("it succeeds")?.to_string());
        }
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("case.gk"), code)?;
        for (name, text) in self.directives("file").map(|line| line.split_once(' ').unwrap_or((line, ""))) {
            fs::write(folder.path().join(name), unescaped(text))?;
        }
        for path in self.directives("copy").map(support::in_repository) {
            fs::copy(&path, folder.path().join(path.file_name().unwrap()))?;
        }
        let mut command = support::gk();
        command.current_dir(&folder).env("GK_DEVICE", "cpu").stdin(fs::File::open(folder.path().join("case.gk"))?);
        for settings in self.directives("driver") {
            support::driver::stand_in(&mut command, settings);
        }
        #[cfg(unix)]
        if let Some(gibibytes) = self.directives("memory").next() {
            support::limit_address_space(&mut command, gibibytes.parse()?);
        }
        command.envs(self.directives("env").filter_map(|setting| setting.split_once('=')));
        command.args(self.directives("command").next().unwrap_or("run case.gk").split_whitespace());
        let stderr = support::on_this_machine(&mut command).output()?.stderr;
        Ok(String::from_utf8(stderr)?.replace(&*folder.path().to_string_lossy(), "."))
    }

    fn masked(&self, text: String) -> String {
        self.directives("mask").fold(text, |text, before| {
            let mut pieces = text.split(before);
            let first = pieces.next().unwrap().to_owned();
            pieces.fold(first, |all, piece| {
                let word = piece.trim_start();
                let space = &piece[..piece.len() - word.len()];
                format!("{all}{before}{space}…{}", word.trim_start_matches(|c: char| !c.is_whitespace()))
            })
        })
    }

    fn check(&self) -> Result<(), Failed> {
        let output = self.masked(self.provoke()?);
        if let Some(name) = self.names.split(' ').find(|name| !output.contains(&format!("note: [{name}]"))) {
            return Err(format!("this does not provoke {name}:\n{output}").into());
        }
        let is_name = |line: &str| line.contains("= note: [") && line.contains("::") && line.ends_with(']');
        let message = output.lines().filter(|line| !is_name(line)).collect::<Vec<_>>().join("\n");
        let message = message.trim_end_matches([' ', '|', '\n']);
        if message == self.message {
            Ok(())
        } else if std::env::var_os("GK_BLESS").is_some() {
            self.bless(message)
        } else {
            Err(format!("the message is\n{message}\nand should be\n{}", self.message).into())
        }
    }

    fn bless(&self, message: &str) -> Result<(), Failed> {
        static WRITING: Mutex<()> = Mutex::new(());
        let _alone = WRITING.lock();
        let section = |Snapshot { names, source, message: old, .. }: Snapshot| {
            let is_this = names == self.names && source == self.source;
            format!("=== {names}\n{source}\n---\n{}\n", if is_this { message } else { &old })
        };
        Ok(fs::write(&self.file, snapshots(&self.file).into_iter().map(section).collect::<Vec<_>>().join("\n"))?)
    }
}

/// Adds `Enum::Variant` for each error that is declared under `path`.
fn declared(path: &Path, names: &mut BTreeSet<String>) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| declared(&entry.unwrap().path(), names));
    }
    let text = fs::read_to_string(path).unwrap();
    for list in text.split("\nerrors! {").skip(1).map(|rest| rest.split("\n}").next().unwrap()) {
        let name = list.split(" enum ").nth(1).unwrap().split(':').next().unwrap();
        let lines = list.lines().filter_map(|line| line.strip_prefix("        "));
        let variants = lines.filter(|line| line.starts_with(char::is_uppercase));
        names.extend(variants.map(|line| format!("{name}::{}", line.split(' ').next().unwrap())));
    }
}

fn every_error_has_a_snapshot(all: &[Snapshot]) -> Result<(), Failed> {
    let mut missing = BTreeSet::new();
    declared(&support::in_repository("src"), &mut missing);
    // No input provokes these. `diagnostic/bug.rs` tests the words of the first, and `tests/gpus` of the last.
    assert!(
        ["InternalError::Bug", "ApplicationError::NoTimer", "FileError::NoPlots", "RuntimeError::Captured"]
            .iter()
            .all(|name| missing.remove(*name))
    );
    for name in all.iter().flat_map(|snapshot| snapshot.names.split(' ')) {
        missing.remove(name);
    }
    if missing.is_empty() { Ok(()) } else { Err(format!("these have no snapshot: {missing:#?}").into()) }
}

fn main() -> std::process::ExitCode {
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("GK_ERROR_NAMES", "1") };
    let files = support::in_repository("tests/errors").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: BTreeSet<PathBuf> = files.filter(|path| path.extension().is_some_and(|end| end == "txt")).collect();
    let all: Vec<Snapshot> = files.iter().flat_map(|file| snapshots(file)).collect();
    let trial = |(number, snapshot): (usize, Snapshot)| {
        let is_tried = snapshot.directives("needs").all(|tool| match tool {
            "mpi" => support::tries_mpi(),
            "nvrtc" => support::tries_nvrtc(),
            "cuda" => support::tries_cuda(),
            other => panic!("`{other}` is not a tool"),
        });
        let name = format!("{}/{}/{number}", snapshot.file.file_stem().unwrap().display(), snapshot.names);
        Trial::test(name, move || snapshot.check()).with_ignored_flag(!is_tried)
    };
    let mut trials: Vec<Trial> = all.iter().cloned().enumerate().map(trial).collect();
    trials.push(Trial::test("every_error_has_a_snapshot", move || every_error_has_a_snapshot(&all)));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
