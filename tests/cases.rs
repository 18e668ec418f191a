//! Runs each `.gk` file under `tests/cases` and `examples`, and each in the manual, through the binary, on every device.
//!
//! A case runs from its own folder, and its comments say what must happen:
//!
//! ```text
//! //> text          the next line of standard output; the output must be exactly these lines
//! //! exit N        the exit status (default 0)
//! //! stderr text   standard error contains this text, in any letter case
//! //! args a=1 b=2  extra arguments; `{tmp}` is a new folder
//! //! only debug    run on these devices alone
//! //! pes N         run with --pes N
//! //! repl          pipe the file into the REPL
//! code  // <- here  standard error names this line, as FILE:LINE:
//! ```
//!
//! Files whose name starts with `_` are imports. The `nvrtc` runs are on `debug`, and compile each kernel for a GPU too.

mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
struct Case {
    path: PathBuf,
    text: String,
}

fn find_cases(folder: &Path, found: &mut Vec<Case>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy();
        if path.is_dir() {
            find_cases(&path, found);
        } else if name.ends_with(".gk") && !name.starts_with('_') {
            found.push(Case { text: fs::read_to_string(&path).unwrap().trim_start_matches('\u{feff}').into(), path });
        }
    }
}

/// Writes each `gk` block of the manual to `folder`, as a case.
fn extract_examples(folder: &Path) {
    fs::create_dir(folder).unwrap();
    for block in support::manual::blocks().into_iter().filter(|block| block.language == "gk") {
        fs::write(folder.join(block.name).with_extension("gk"), block.text).unwrap();
    }
}

fn finish(command: &mut Command) -> Result<ExitStatus, Failed> {
    let (mut child, start) = (command.spawn()?, Instant::now());
    while start.elapsed() < TIME_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    child.wait()?;
    Err(format!("no answer in {TIME_LIMIT:?}").into())
}

impl Case {
    fn directives<'c>(&'c self, name: &'c str) -> impl Iterator<Item = &'c str> {
        let all = self.text.lines().filter_map(|line| line.strip_prefix("//!")).map(str::trim);
        all.map(|line| line.split_once(' ').unwrap_or((line, "")))
            .filter(move |(key, _)| *key == name)
            .map(|(_, rest)| rest)
    }

    fn runs_on(&self, device: &str) -> bool {
        self.directives("only").all(|devices| devices.split_whitespace().any(|only| only == device))
    }

    fn run(&self, device: &str) -> Result<(), Failed> {
        let (name, scratch) = (self.path.file_name().unwrap().to_string_lossy(), tempfile::tempdir()?);
        let [out, err, tmp] = ["out", "err", "tmp"].map(|name| scratch.path().join(name));
        fs::create_dir(&tmp)?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_gk"));
        match self.directives("repl").next() {
            Some(_) => command.stdin(File::open(&self.path)?),
            None => command.args(["run", &name]).stdin(Stdio::null()),
        };
        if device == "nvrtc" {
            command.env("GK_DUMP_CUDA", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda"));
        }
        command
            .args(["--device", if device == "nvrtc" { "debug" } else { device }])
            .args(self.directives("pes").flat_map(|count| ["--pes", count]));
        let args = self.directives("args").flat_map(str::split_whitespace);
        command.args(args.map(|arg| arg.replace("{tmp}", &tmp.to_string_lossy())));
        command.current_dir(self.path.parent().unwrap()).stdout(File::create(&out)?).stderr(File::create(&err)?);
        let status = finish(support::on_this_machine(&mut command))?;
        let (out, err) = (fs::read_to_string(out)?, fs::read_to_string(err)?);

        let expected_status: i32 = self.directives("exit").next().unwrap_or("0").parse()?;
        if status.code() != Some(expected_status) || err.contains("panicked at") {
            return Err(format!("{status}, expected {expected_status}:\n{err}").into());
        }
        let expected =
            self.text.lines().filter_map(|line| line.strip_prefix("//>")).map(|line| line.get(1..).unwrap_or(""));
        if !out.lines().eq(expected.clone()) {
            return Err(format!(
                "the output is\n{out}\nand should be\n{}\n{err}",
                expected.collect::<Vec<_>>().join("\n")
            )
            .into());
        }
        let marked = (1..).zip(self.text.lines()).filter(|(_, line)| line.ends_with("// <- here"));
        let mut wanted =
            marked.map(|(number, _)| format!("{name}:{number}:")).chain(self.directives("stderr").map(String::from));
        match wanted.find(|text| !err.to_lowercase().contains(&text.to_lowercase())) {
            Some(text) => Err(format!("standard error lacks {text:?}:\n{err}").into()),
            None => Ok(()),
        }
    }
}

fn main() -> std::process::ExitCode {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let root = repository.join("tests/cases");
    let mut cases = Vec::new();
    find_cases(&root, &mut cases);
    find_cases(&repository.join("examples"), &mut cases);
    let extracted = tempfile::tempdir().unwrap();
    extract_examples(&extracted.path().join("manual"));
    find_cases(extracted.path(), &mut cases);
    cases.sort_by(|a, b| a.path.cmp(&b.path));
    let mut trials = Vec::new();
    let devices = [("debug", true), ("cpu", true), ("nvrtc", support::tries_nvrtc()), ("cuda", support::tries_cuda())];
    for (device, is_tried) in devices {
        for case in cases.iter().filter(|case| case.runs_on(device)).cloned() {
            let relative = [&root, extracted.path(), repository]
                .into_iter()
                .find_map(|base| case.path.strip_prefix(base).ok())
                .unwrap();
            let name = format!("{device}/{}", relative.with_extension("").display());
            let is_tried = is_tried && (case.directives("pes").all(|count| count == "1") || support::tries_mpi());
            trials.push(Trial::test(name, move || case.run(device)).with_ignored_flag(!is_tried));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
