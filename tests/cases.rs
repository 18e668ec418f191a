//! Runs each `.gk` file under `tests/cases` and `examples`, and each in the manual, through the binary, on every device.
//!
//! A case runs from its own folder, and its comments say what must happen:
//!
//! ```text
//! //> text          the next line of standard output; the output must be exactly these lines
//! //! exit N        the exit status (default 0)
//! //! stderr text   standard error contains this text, in any letter case, outside file names and quoted source
//! //! quiet         standard error is empty
//! //! memory N      run within N GiB of address space
//! //! seconds N     the time allowed (default 120)
//! //! args a=1 b=2  extra arguments; `{tmp}` is a new folder
//! //! only debug    run on these devices alone
//! //! pes N         run with --pes N
//! //! repl          pipe the file into the REPL
//! code  // <- here  standard error names this line, as FILE:LINE:
//! ```
//!
//! Files whose name starts with `_` are imports. The `nvrtc` runs are on `debug`, and compile each kernel for a GPU too.
//! The `compiled` runs are on `cpu`, and compile all the host code that can be. The `tiled` runs are on `cuda`, and give
//! small launches the tilings of large ones too.

mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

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
        fs::write(folder.join(block.name).with_extension("gk"), &block.text).unwrap();
        // An example of an import shows the imported file as `//! file NAME TEXT`.
        for (name, text) in block.text.lines().filter_map(|line| line.strip_prefix("//! file ")?.split_once(' ')) {
            fs::write(folder.join(name), text).unwrap();
        }
    }
}

fn finish(command: &mut Command, time_limit: Duration) -> Result<ExitStatus, Failed> {
    let (mut child, start) = (command.spawn()?, Instant::now());
    while start.elapsed() < time_limit {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    child.kill()?;
    child.wait()?;
    Err(format!("no answer in {time_limit:?}").into())
}

/// Standard error in lower case, less the quoted source and the file's name, in which any expectation would be found.
fn message_alone(stderr: &str, file: &str) -> String {
    let is_source =
        |line: &str| line.split_once(" |").is_some_and(|(number, _)| number.trim_start().parse::<u32>().is_ok());
    stderr.lines().filter(|line| !is_source(line)).collect::<Vec<_>>().join("\n").replace(file, "").to_lowercase()
}

fn real_device(run: &str) -> &str {
    match run {
        "nvrtc" => "debug",
        "compiled" => "cpu",
        "tiled" => "cuda",
        device => device,
    }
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
        let mut command = support::gk();
        match self.directives("repl").next() {
            Some(_) => command.stdin(File::open(&self.path)?),
            None => command.args(["run", &name]).stdin(Stdio::null()),
        };
        if device == "nvrtc" {
            command.env("GK_DUMP_CUDA", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda"));
        }
        if device == "tiled" {
            command.env("GK_TUNING", "arbitrary");
        }
        if device == "compiled" {
            command.env("GK_COMPILE_AFTER", "0");
        }
        command.args(["--device", real_device(device)]).args(self.directives("pes").flat_map(|count| ["--pes", count]));
        let args = self.directives("args").flat_map(str::split_whitespace);
        command.args(args.map(|arg| arg.replace("{tmp}", &tmp.to_string_lossy())));
        command.current_dir(self.path.parent().unwrap()).stdout(File::create(&out)?).stderr(File::create(&err)?);
        #[cfg(unix)]
        if let Some(gibibytes) = self.directives("memory").next() {
            support::limit_address_space(&mut command, gibibytes.parse()?);
        }
        let time_limit = Duration::from_secs(self.directives("seconds").next().unwrap_or("120").parse()?);
        // Another binary is most likely an emulated one.
        let time_limit = time_limit * if std::env::var_os("GK_TEST_BINARY").is_some() { 10 } else { 1 };
        let status = finish(support::on_this_machine(&mut command), time_limit)?;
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
        let place = marked.map(|(number, _)| format!("{name}:{number}:")).find(|place| !err.contains(place));
        let message = message_alone(&err, &name);
        let text = self.directives("stderr").find(|text| !message.contains(&text.to_lowercase()));
        match text.or(place.as_deref()) {
            Some(text) => Err(format!("standard error lacks {text:?}:\n{err}").into()),
            None if self.directives("quiet").next().is_some() && !err.is_empty() => {
                Err(format!("standard error is not empty:\n{err}").into())
            }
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
    for (device, is_tried) in devices.into_iter().chain([("compiled", true), ("tiled", support::tries_cuda())]) {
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
