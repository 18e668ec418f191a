//! Runs a program on the host and on each device, and compares what they print and how they fault.
//!
//! Three runners take the kernel as host code. `host` only walks the tree, `host-compiled` compiles all that it can at
//! once, and `host-warm` changes over in the middle of its loops.

use super::marks::{INPUT_END, SECTION_END, SERIAL, unmarked};
use gk::{Engine, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

const PRELUDE: &str = include_str!("prelude.gk");
/// Each further launch may cost a compilation, which is slow for a GPU.
const GPU_LAUNCHES: usize = 4;
/// Each with the work after which it compiles.
const HOST_RUNNERS: [(&str, Option<u64>); 3] = [("host", None), ("host-compiled", Some(0)), ("host-warm", Some(200))];
/// An engine keeps the items of every program, so it is replaced after so many.
const PROGRAMS_PER_ENGINE: usize = 250;

/// The items for a device, or for the host, where a flat kernel becomes a function that visits each point.
fn items(text: &str, on_host: bool) -> Option<String> {
    let [functions, params, space, body] = text.split(SECTION_END).collect::<Vec<_>>()[..] else { unreachable!() };
    if !on_host {
        return Some(format!("{functions}kernel k{SERIAL}({params}) {space} {{\n{body}}}\n"));
    }
    let name =
        |declared: &str| declared.split([':', ' ']).find(|word| !["", "const"].contains(word)).unwrap().to_owned();
    let axes: Vec<String> = space.strip_prefix("for ")?.split(",\n").map(name).collect();
    let arguments: Vec<String> = params.split(",\n").map(name).chain(axes.clone()).collect();
    let (axes, arguments, body) = (axes.join(": i64, "), arguments.join(", "), body.replace("atomic_", "host_"));
    Some(format!(
        "{functions}fn point{SERIAL}({params}, {axes}: i64) {{\n{body}}}\n\
         fn k{SERIAL}({params}) {{ {space} {{ point{SERIAL}({arguments}); }} }}\n"
    ))
}

/// A program as a file that `gk run` takes.
pub fn script(program: &str, on_host: bool) -> String {
    let program = unmarked(program);
    let (head, launches) = program.split_once(INPUT_END).unwrap();
    format!("{PRELUDE}\n{}{launches}", items(head, on_host).unwrap()).replace([INPUT_END, SERIAL], "")
}

enum Outcome {
    Printed(String),
    Fault(String),
}

struct Runner {
    name: String,
    engine: Engine,
    printed: Arc<Mutex<String>>,
}

/// Two failures are of one kind if `kind` is equal.
pub struct Failure {
    pub kind: String,
    pub detail: String,
}

impl Runner {
    fn new(name: &str) -> Runner {
        let printed = Arc::new(Mutex::new(String::new()));
        let kept = printed.clone();
        let builder = match HOST_RUNNERS.iter().find(|(host, _)| *host == name) {
            Some((_, work)) => Engine::builder().device("cpu").compile_after(*work),
            None => Engine::builder().device(name),
        };
        let builder = builder.on_print(move |line| {
            kept.lock().unwrap().extend([line, "\n"]);
            Ok(())
        });
        let engine = builder.build().unwrap();
        engine.input(PRELUDE).unwrap();
        Runner { name: name.to_owned(), engine, printed }
    }

    fn is_host(&self) -> bool {
        self.name.starts_with("host")
    }

    /// Whether it visits the points one by one, in order, and so meets the first of their faults.
    fn is_serial(&self) -> bool {
        self.is_host() || self.name == "debug"
    }

    fn batches_loops(&self) -> bool {
        self.name.starts_with("cuda") || self.name == "cpu" && std::env::var_os("GK_GPU_PASSES").is_some()
    }

    /// What a launch that faults has written by then.
    fn memory_after_fault(&self, launch: &str) -> Result<Outcome, Failure> {
        let (call, shown) = launch.trim().trim_matches(['{', '}']).split_once("\nsync();").unwrap();
        let (making, call) = call.rsplit_once("\nk_").unwrap();
        self.run(making)?;
        self.run(&format!("k_{call}"))?;
        self.run(shown)
    }

    fn run(&self, source: &str) -> Result<Outcome, Failure> {
        let failure = |what: &str, detail: String| Err(Failure { kind: format!("{} {what}", self.name), detail });
        let result = catch_unwind(AssertUnwindSafe(|| self.engine.input(source)));
        let printed = std::mem::take(&mut *self.printed.lock().unwrap());
        let error = match result {
            Ok(Ok(_)) => return Ok(Outcome::Printed(printed)),
            Ok(Err(error)) => error,
            Err(_) => return failure("panics", String::new()),
        };
        let message = error.to_string();
        let headline = headline(&message);
        let is_meant = ["out of range", "by zero", "assert", "step", "slice"].iter().any(|it| headline.contains(it));
        if error.kind() == ErrorKind::Fault && is_meant {
            return Ok(Outcome::Fault(message));
        }
        failure(&format!("says {}", headline.replace(|c: char| c.is_ascii_digit(), "")), message)
    }
}

fn headline(fault: &str) -> &str {
    fault.lines().next().unwrap_or_default()
}

fn point_of(fault: &str) -> Option<&str> {
    fault.lines().find_map(|line| line.split_once("in the kernel")).map(|(_, point)| point)
}

/// Which faults two runs must agree on.
#[derive(Clone, Copy, PartialEq)]
enum Order {
    /// A GPU checks a batch of a loop's iterations together, so even one point may report any of its faults.
    None,
    /// Any point may be the one that reports, but it has only one first fault.
    WithinPoint,
    Total,
}

fn difference(expected: &Outcome, found: &Outcome, order: Order) -> Option<(&'static str, String)> {
    match (expected, found) {
        (Outcome::Fault(expected), Outcome::Fault(found)) => {
            let is_other = match point_of(expected) {
                Some(point) if point_of(found) == Some(point) => order != Order::None && expected != found,
                _ => order == Order::Total && headline(expected) != headline(found),
            };
            is_other.then(|| ("has another fault than", format!("\n{found}\nand not\n{expected}")))
        }
        (Outcome::Fault(fault), _) => Some(("misses a fault of", fault.clone())),
        (_, Outcome::Fault(fault)) => Some(("faults, unlike", fault.clone())),
        (Outcome::Printed(expected), Outcome::Printed(found)) if expected == found => None,
        (Outcome::Printed(expected), Outcome::Printed(found)) => {
            let mut pairs = expected.split([',', '\n']).zip(found.split([',', '\n'])).enumerate();
            let first = pairs.find(|(_, (expected, found))| expected != found);
            Some(("differs from", first.map_or(String::new(), |(at, (a, b))| format!("scalar {at} is {b}, not {a}"))))
        }
    }
}

#[derive(Default)]
pub struct Tally {
    pub launches: usize,
    pub faults: usize,
}

pub struct Judge<'d> {
    devices: &'d [String],
    runners: Vec<Runner>,
    serial: usize,
}

impl Judge<'_> {
    /// The first of `devices` that can run a program says what is right.
    pub fn new(devices: &[String]) -> Judge<'_> {
        Judge { devices, runners: Vec::new(), serial: 0 }
    }

    pub fn judge(&mut self, program: &str) -> Result<Tally, Failure> {
        if self.runners.is_empty() || self.serial.is_multiple_of(PROGRAMS_PER_ENGINE) {
            self.runners = self.devices.iter().map(|name| Runner::new(name)).collect();
        }
        self.serial += 1;
        let verdict = self.compare(&unmarked(program));
        if verdict.as_ref().is_err_and(|failure| failure.kind.ends_with("panics")) {
            self.runners.clear();
        }
        verdict
    }

    fn compare(&self, program: &str) -> Result<Tally, Failure> {
        let numbered = |text: &str| text.replace(SERIAL, &format!("_{}", self.serial));
        let (mut inputs, mut able, mut tally) = (program.split_terminator(INPUT_END), Vec::new(), Tally::default());
        let head = inputs.next().unwrap();
        for runner in &self.runners {
            if let Some(items) = items(head, runner.is_host()) {
                runner.run(&numbered(&items))?;
                able.push(runner);
            }
        }
        // The space is written with `for` too.
        let has_loop = head.split(SECTION_END).enumerate().any(|(section, text)| section != 2 && text.contains("for "));
        let Some((oracle, others)) = able.split_first() else { return Ok(tally) };
        for (number, launch) in inputs.map(numbered).enumerate() {
            let expected = oracle.run(&launch)?;
            let agree = |oracle: &Runner, expected: &Outcome, runner: &Runner, found: Outcome| {
                let order = match [oracle, runner] {
                    both if both.iter().all(|it| it.is_serial()) => Order::Total,
                    both if has_loop && both.iter().any(|it| it.batches_loops()) => Order::None,
                    _ => Order::WithinPoint,
                };
                difference(expected, &found, order).map_or(Ok(()), |(what, detail)| {
                    let kind = format!("{} {what} {}", runner.name, oracle.name);
                    Err(Failure { kind, detail: format!("at launch {number}: {detail}") })
                })
            };
            for runner in others.iter().filter(|runner| number < GPU_LAUNCHES || !runner.name.starts_with("cuda")) {
                agree(oracle, &expected, runner, runner.run(&launch)?)?;
            }
            let mut hosts = able.iter().filter(|runner| runner.is_host());
            if let (Outcome::Fault(_), Some(first)) = (&expected, hosts.next()) {
                let expected = first.memory_after_fault(&launch)?;
                hosts.try_for_each(|runner| agree(first, &expected, runner, runner.memory_after_fault(&launch)?))?;
            }
            tally.launches += 1;
            tally.faults += usize::from(matches!(expected, Outcome::Fault(_)));
        }
        Ok(tally)
    }
}
