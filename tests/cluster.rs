//! Jobs of several processes: launching and ending them, and taking part from Rust.
//!
//! For the latter, `mpiexec` starts this same program, with the name of what each PE is to do in `GK_TEST_PE`.

mod support;

use gk::{Engine, Job};
use libtest_mimic::{Arguments, Trial};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};
use support::{gk, mpiexec, on_this_machine, output};

const RING: &str = "tests/cases/regions/ring.gk";
const RING_OUTPUT: &str = "[0, 30000, 30001] [11024, 0]\n";

fn run(script: impl AsRef<Path>, pes: usize) -> Command {
    let mut command = gk();
    on_this_machine(&mut command).arg("run").arg(script.as_ref()).args(["--pes", &pes.to_string()]);
    command
}

fn assert_refused(command: &mut Command, texts: &[&str]) {
    let done = command.output().unwrap();
    let errors = String::from_utf8_lossy(&done.stderr);
    assert_eq!(done.status.code(), Some(2), "{errors}");
    assert!(texts.iter().all(|text| errors.contains(text)), "{errors}");
}

/// A library that is installed beside `mpiexec`.
fn beside_launcher(name: &str) -> Option<PathBuf> {
    let launcher = mpiexec().get_program().to_owned();
    let path = env::var_os("PATH")?;
    let found = env::split_paths(&path).map(|bin| bin.join(&launcher)).find(|program| program.is_file())?;
    Some(found.parent()?.parent()?.join("lib").join(name)).filter(|library| library.is_file())
}

fn alone_loads_nothing() {
    let printed = output(gk().args(["run", "tests/cases/regions/alone.gk"]).env("GK_MPI_LIB", "no-such-library.so"));
    assert!(printed.starts_with("0 of 1\n"));
}

fn no_launcher_says_what_to_install() {
    assert_refused(
        run(RING, 4).env("PATH", "").env_remove("GK_MPIEXEC"),
        &["`mpiexec` was not found", "pip install mpich"],
    );
}

fn no_library_says_what_to_set() {
    for library in ["no-such-library.so", "libm.so.6"] {
        assert_refused(gk().arg(RING).env("PMI_SIZE", "4").env("GK_MPI_LIB", library), &[library, "GK_MPI_LIB"]);
    }
}

fn a_library_of_another_launcher_is_noticed() {
    let mut command = gk();
    on_this_machine(&mut command).arg(RING).env("OMPI_COMM_WORLD_SIZE", "4");
    assert_refused(&mut command, &["does not match the launcher", "GK_MPI_LIB"]);
}

fn a_task_farm_needs_no_mpi() {
    let mut command = gk();
    command.env("SLURM_STEP_NUM_TASKS", "4").env("GK_MPI_LIB", "no-such-library.so");
    assert_eq!(output(command.arg("tests/cases/library/histogram_half_edges.gk")), "[1, 1]\n[1, 1]\n");
}

/// A shell whose /dev/shm is its own, and has Docker's size.
fn with_small_shared_memory(script: &str) -> Command {
    let mut command = Command::new("unshare");
    let script = format!("mount -t tmpfs -o size=64m tmpfs /dev/shm && {script}");
    on_this_machine(&mut command).args(["--map-root-user", "--mount", "sh", "-c", &script]);
    command
}

fn a_region_larger_than_shared_memory_is_a_fault() {
    let script = tempfile::NamedTempFile::with_suffix(".gk").unwrap();
    for (regions, fits) in [("r(8)", true), ("r(100)", false), ("(r(12), r(12), r(12))", false)] {
        let source =
            format!("fn r(mib: i64) -> Region<u8> {{ region::<u8>(world(), mib << 20) }} let all = {regions};");
        fs::write(&script, source).unwrap();
        let mut command = with_small_shared_memory("exec \"$0\" run \"$1\" --pes 2");
        let done = command.arg(env!("CARGO_BIN_EXE_gk")).arg(script.path()).output().unwrap();
        let errors = String::from_utf8_lossy(&done.stderr);
        assert_eq!((done.status.success(), errors.contains("--shm-size")), (fits, !fits), "{regions}: {errors}");
    }
}

fn joins_the_job_of_a_launcher() {
    let mut command = mpiexec();
    command.args(["-n", "2", env!("CARGO_BIN_EXE_gk"), "tests/cases/regions/broadcast_handle.gk"]);
    assert_eq!(output(&mut command), "[1, 3]\n");
    assert_eq!(output(command.args(["--pes", "2"])), "[1, 3]\n");
}

fn runs_on_the_standard_interface() {
    assert_eq!(output(run(RING, 4).env("GK_MPI_LIB", beside_launcher("libmpi_abi.so.1").unwrap())), RING_OUTPUT);
}

fn runs_over_tcp() {
    let tcp = [
        ("MPIR_CVAR_NOLOCAL", "1"),
        ("MPIR_CVAR_CH4_NETMOD", "ofi"),
        ("FI_PROVIDER", "tcp"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_osc", "^sm,rdma,ucx"),
    ];
    assert_eq!(output(run(RING, 4).envs(tcp)), RING_OUTPUT);
    assert_eq!(output(run("tests/cases/regions/owner_takes_no_part.gk", 2).envs(tcp)), "42\n");
}

fn heat_has_the_same_bits_on_any_number_of_pes() {
    let folder = tempfile::tempdir().unwrap();
    let plates = [1, 2, 4].map(|pes| {
        let path = folder.path().join(format!("{pes}.npy"));
        output(run("examples/heat.gk", pes).arg(format!("out={}", path.display())));
        fs::read(path).unwrap()
    });
    assert!(plates[0].len() > 50 * 50 * 4 && plates.iter().all(|plate| *plate == plates[0]));
}

/// A process that `parent` has started, directly or not, and that has no children.
fn youngest(parent: u32) -> u32 {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let children: String = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    children.split_whitespace().last().map_or(parent, |child| youngest(child.parse().unwrap()))
}

/// Kills one process of a job that would never end, and gives the status of the `gk` that started it.
fn kill_in_endless_job(victim: fn(u32) -> u32) -> Option<i32> {
    let script = tempfile::NamedTempFile::with_suffix(".gk").unwrap();
    fs::write(&script, r#"barrier(world()); print("ready"); loop { barrier(world()); }"#).unwrap();
    let mut job = run(&script, 2).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    // SAFETY: this only sends a signal, to a process of the job that was just started.
    assert_eq!(unsafe { libc::kill(victim(job.id()) as i32, libc::SIGKILL) }, 0);
    // The pipe closes once the launcher has gone.
    lines.for_each(drop);
    job.wait().unwrap().code()
}

fn a_killed_pe_ends_the_job() {
    assert_eq!(kill_in_endless_job(youngest), Some(1));
}

fn killing_gk_ends_its_job() {
    assert_eq!(kill_in_endless_job(|gk| gk), None);
}

fn engine() -> Engine {
    Engine::builder().device("cpu").build().unwrap()
}

/// The pages that this process has mapped, and those that are in memory.
fn pages() -> Vec<i64> {
    fs::read_to_string("/proc/self/statm").unwrap().split(' ').take(2).map(|count| count.parse().unwrap()).collect()
}

fn ten_thousand_regions_leave_memory_flat() {
    let (job, engine) = (Job::join().unwrap(), engine());
    let churn = "fn churn(count: i64) {
        for k in 0..count {
            let len = if k % 200 == 0 { 1000000 } else { 10000 + k % 7 };
            put_all(region::<i64>(world(), len), len - 1, k);
        }
        barrier(world());
    }";
    engine.input(&format!("{churn} churn(400);")).unwrap();
    let before = pages();
    assert_eq!(engine.input("churn(10000); stats().bytes_live").unwrap().as_deref(), Some("0"));
    let after = pages();
    // Kept, the regions would be 300,000 pages.
    assert!(before.iter().zip(&after).all(|(before, after)| after - before < 1000), "{before:?} became {after:?}");
    job.finish().unwrap();
}

/// It holds for any number of PEs.
fn teams_and_regions_work_from_rust() {
    let (job, all) = (Job::join().unwrap(), engine().world().unwrap());
    let (me, pes) = (all.pe(), all.num_pes());
    let words = all.region::<u32>(4).unwrap();
    words.slice(1..3).unwrap().put((me + 1) % pes, 1, &[me as u32 + 10]).unwrap();
    words.reinterpret::<u8>().unwrap().put_all(12 + me, &[1]).unwrap();
    let ticket = words.fetch_add(0, 0, 1).unwrap();
    all.barrier().unwrap();
    let mut seen = [0; 3];
    words.get((me + 1) % pes, 1, &mut seen).unwrap();
    assert_eq!(seen, [0, me as u32 + 10, if pes == 1 { 1 } else { 0x101 }]);

    let last = pes as u32 - 1;
    assert_eq!((all.all_min(&[ticket]).unwrap(), all.all_max(&[ticket]).unwrap()), (vec![0], vec![last]));
    assert_eq!(all.all_sum(&[0.5; 99]).unwrap(), [0.5 * pes as f64; 99]);
    assert_eq!(all.all_gather(&vec![me as i8; me + 1]).unwrap(), [0, 1, 1][..2 * pes - 1]);
    assert_eq!(all.broadcast(&vec![7u16; 100 * me], pes - 1).unwrap(), vec![7; 100 * (pes - 1)]);
    assert_eq!(all.broadcast_region(&words.slice(me..4).unwrap(), 0).unwrap().len(), 4);
    assert_eq!(all.split(me as i64).unwrap().region::<f32>(0).unwrap().team().num_pes(), 1);

    // None of these errors harms the job.
    assert!(words.put(pes, 0, &[1]).is_err() && words.put(0, usize::MAX, &[1]).is_err());
    assert!(
        words.get(0, 2, &mut seen).is_err() && words.slice(3..5).is_err() && all.region::<u64>(usize::MAX).is_err()
    );
    assert_eq!(all.all_sum(&vec![1; me]).is_err(), pes > 1);
    job.finish().unwrap();
    assert_eq!(all.barrier().is_err(), pes > 1);
}

/// It has padding, and a `bool`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Tagged {
    lit: bool,
    weight: f64,
}
gk::record!(Tagged { lit, weight });

/// It holds for any number of PEs.
fn structs_and_arrays_travel_from_rust() {
    let (job, engine) = (Job::join().unwrap(), engine());
    let all = engine.world().unwrap();
    let (me, pes) = (all.pe(), all.num_pes());
    let (next, tagged) = ((me + 1) % pes, |pe: usize| Tagged { lit: true, weight: pe as f64 });
    let structs = all.region::<Tagged>(1).unwrap();
    structs.put(next, 0, &[tagged(me)]).unwrap();
    structs.reinterpret::<u8>().unwrap().put(next, 0, &[7]).unwrap();
    let mut seen = [Tagged { lit: false, weight: -1.0 }];
    structs.get(next, 0, &mut seen).unwrap();
    assert_eq!((u8::from(seen[0].lit), seen[0].weight), (1, me as f64));
    assert_eq!(all.all_gather(&seen).unwrap(), (0..pes).map(tagged).collect::<Vec<_>>());
    assert_eq!(all.broadcast(&seen, pes - 1).unwrap(), [tagged(pes - 1)]);
    assert_eq!(all.all_sum(&[[1, 2]]).unwrap(), [[pes as i32, 2 * pes as i32]]);
    assert!(all.all_sum(&seen).is_err() && all.region::<bool>(1).unwrap().fetch_add(0, 0, true).is_err());

    let (words, matrix) = (all.region::<i32>(4).unwrap(), engine.array(&[1, 2, 3, 4, 5, 6]).unwrap());
    let matrix = matrix.reshape(&[2, 3]).unwrap();
    words.put_array(next, 0, &matrix.slice(1, 1..).unwrap()).unwrap();
    words.get_array(next, 2, &mut matrix.slice(1, ..1).unwrap()).unwrap();
    words.get_array(next, 0, &mut matrix.slice(0, 1..).unwrap()).unwrap();
    assert_eq!(matrix.to_vec().unwrap(), [5, 2, 3, 2, 3, 5]);
    assert!(words.put_array(next, 0, &matrix).is_err());

    let mut own: gk::Array<i32> = engine.eval("let r = region::<i32>(world(), 4); local(r)").unwrap();
    own.copy_from(&[1, 2, 3, 4]).unwrap();
    engine.eval::<()>("put(r, pe(world()), 1, local(r)[0..3]);").unwrap();
    assert_eq!(own.to_vec().unwrap(), [1, 1, 2, 3]);
    job.finish().unwrap();
}

fn a_program_that_initialised_mpi_keeps_it() {
    use libloading::os::unix::Library;
    use std::ffi::c_int;
    let own = if env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        ["libmpi.so.40"; 2]
    } else {
        ["libmpi.so.12", "libmpich.so.12"]
    };
    let path = beside_launcher(own[0]).unwrap_or(own[1].into());
    // SAFETY: the library is MPI, whose standard gives these signatures, and it is not closed before the last call.
    unsafe {
        let mpi = Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_GLOBAL).unwrap();
        assert_eq!(mpi.get::<unsafe extern "C" fn(usize, usize) -> c_int>("MPI_Init").unwrap()(0, 0), 0);
        let (job, engine) = (Job::join().unwrap(), engine());
        let exchange = "{ let r = region::<i64>(world(), 1); put_all(r, 0, 4); all_sum(world(), local(r)[0]) }";
        assert_eq!(engine.input(exchange).unwrap().as_deref(), Some("8"));
        let elsewhere = std::thread::scope(|scope| scope.spawn(|| engine.input("barrier(world());")).join().unwrap());
        assert!(elsewhere.unwrap_err().to_string().contains("MPI_THREAD_SERIALIZED"));
        job.finish().unwrap();
        let mut is_finalised = 1;
        mpi.get::<unsafe extern "C" fn(*mut c_int) -> c_int>("MPI_Finalized").unwrap()(&mut is_finalised);
        assert_eq!(is_finalised, 0);
        assert_eq!(mpi.get::<unsafe extern "C" fn() -> c_int>("MPI_Finalize").unwrap()(), 0);
        assert!(engine.input("barrier(world());").is_err());
        std::mem::forget(mpi);
    }
}

macro_rules! named {
    ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn())),*] };
}

fn trial(name: &str, is_tried: bool, test: impl FnOnce() + Send + 'static) -> Trial {
    let passes_unless_it_panics = || {
        test();
        Ok(())
    };
    Trial::test(name, passes_unless_it_panics).with_ignored_flag(!is_tried)
}

fn main() {
    let on_two_pes = named![
        teams_and_regions_work_from_rust,
        structs_and_arrays_travel_from_rust,
        ten_thousand_regions_leave_memory_flat,
        a_program_that_initialised_mpi_keeps_it
    ];
    if let Ok(wanted) = env::var("GK_TEST_PE") {
        on_two_pes.iter().find(|(name, _)| *name == wanted).unwrap().1();
        return println!("done");
    }
    let without_mpi = named![
        alone_loads_nothing,
        no_launcher_says_what_to_install,
        no_library_says_what_to_set,
        a_task_farm_needs_no_mpi
    ];
    let with_mpi = named![
        a_library_of_another_launcher_is_noticed,
        joins_the_job_of_a_launcher,
        runs_over_tcp,
        heat_has_the_same_bits_on_any_number_of_pes,
        a_killed_pe_ends_the_job,
        killing_gk_ends_its_job,
    ];
    let mut trials = Vec::from(without_mpi.map(|(name, test)| trial(name, true, test)));
    trials.extend(with_mpi.map(|(name, test)| trial(name, support::tries_mpi(), test)));
    trials.push(trial("a_team_of_one_works_from_rust", true, teams_and_regions_work_from_rust));
    trials.push(trial("structs_and_arrays_travel_in_a_team_of_one", true, structs_and_arrays_travel_from_rust));
    let has_standard = support::tries_mpi() && beside_launcher("libmpi_abi.so.1").is_some();
    trials.extend(named![runs_on_the_standard_interface].map(|(name, test)| trial(name, has_standard, test)));
    let can_mount =
        support::tries_mpi() && with_small_shared_memory("true").output().is_ok_and(|it| it.status.success());
    trials
        .extend(named![a_region_larger_than_shared_memory_is_a_fault].map(|(name, test)| trial(name, can_mount, test)));
    trials.extend(on_two_pes.map(|(name, _)| {
        trial(name, support::tries_mpi(), move || {
            let printed = output(mpiexec().args(["-n", "2"]).arg(env::current_exe().unwrap()).env("GK_TEST_PE", name));
            assert_eq!(printed.matches("done").count(), 2);
        })
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
