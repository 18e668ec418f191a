//! gk inside an application that uses CUDA itself.

use crate::{queue, tuning};
use gk::{Engine, Error};
use std::sync::LazyLock;

pub type Test = fn() -> Result<(), Error>;

/// Each has a name, and the stand-in's settings.
pub const TESTS: &[(&str, &str, Test)] = &[
    ("the_callers_context_is_restored", "gpus=9.0,9.0", || the_callers_context_is_restored(0xca11)),
    ("a_caller_with_no_context_is_left_with_none", "gpus=9.0,9.0", || the_callers_context_is_restored(0)),
    ("a_launch_in_the_callers_context_switches_none", "", a_launch_in_the_callers_context_switches_none),
    ("a_dropped_engine_frees_everything", "", a_dropped_engine_frees_everything),
    ("one_engine_empties_the_pool_of_another", "memory=1024", one_engine_empties_the_pool_of_another),
    ("nvrtc_can_be_cancelled", "endless=1", nvrtc_can_be_cancelled),
    ("a_forked_child_can_drop_an_engine/cuda", "", || a_forked_child_can_drop_an_engine("cuda")),
    ("a_forked_child_can_drop_an_engine/cpu", "", || a_forked_child_can_drop_an_engine("cpu")),
    ("a_call_lies_between_two_waits_of_its_owners_stream", "", a_call_lies_between_two_waits_of_its_owners_stream),
    ("lent_memory_is_not_reused_before_a_wait", "", lent_memory_is_not_reused_before_a_wait),
    (
        "a_captured_call_never_waits_and_keeps_its_memory",
        "capturing=1",
        a_captured_call_never_waits_and_keeps_its_memory,
    ),
    ("queue::nothing_is_left_waiting_on_return", "", queue::nothing_is_left_waiting_on_return),
    ("queue::the_gpu_does_not_wait_for_a_busy_host", "", queue::the_gpu_does_not_wait_for_a_busy_host),
    ("queue::threads_that_meet_stop_holding_launches", "", queue::threads_that_meet_stop_holding_launches),
    ("queue::a_cancel_drops_launches", "endless=2", queue::a_cancel_drops_the_launches_that_wait_and_nothing_else),
    ("tuning::equal_code_is_compiled_once", "", tuning::equal_code_is_compiled_once),
    ("tuning::another_thread_may_end_the_process", "endless=2", tuning::another_thread_may_end_the_process),
    ("tuning::the_fastest_tiling_stays", "quickest=524288", tuning::the_fastest_tiling_stays_and_is_remembered),
    ("tuning::a_process_may_end_while_it_tunes", "endless=2", tuning::a_process_may_end_while_it_tunes),
    #[cfg(feature = "cudarc")]
    ("cudarc_buffers_are_arguments", "gpus=9.0,9.0", cudarc_buffers_are_arguments),
];

const WORK: &str = "
    kernel show(a: &[u8]) for i in 0..4 { print(a[i]); }
    let a = zeros::<u8>(20 << 20);
    on stream() { show(a); }
    print(to(a, device(\"cpu\"))[0]);";
const BUMP: &str = "kernel bump(a: &mut [i32; n]) for i in 0..n { a[i] += 1; }";

/// One of the stand-in's functions.
///
/// # Safety
/// `F` is its type.
unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the stand-in has no initialisers.
    static DRIVER: LazyLock<libloading::Library> =
        LazyLock::new(|| unsafe { libloading::Library::new("libcuda.so.1").unwrap() });
    // SAFETY: the caller gives the type, and the library stays loaded.
    unsafe { *DRIVER.get(name).unwrap() }
}

/// Whether a condition comes true. The limit only keeps a failure from hanging.
pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = std::time::Instant::now();
    std::iter::repeat_with(std::thread::yield_now).take_while(|()| start.elapsed().as_secs() < 300).any(|()| holds())
}

pub fn count(name: &str) -> usize {
    // SAFETY: the stand-in's counters have this type.
    unsafe { function::<extern "C" fn() -> usize>(name)() }
}

fn current_context() -> usize {
    let mut context = 0;
    // SAFETY: this is its type.
    assert_eq!(unsafe { function::<extern "C" fn(&mut usize) -> i32>("cuCtxGetCurrent")(&mut context) }, 0);
    context
}

fn set_context(context: usize) {
    // SAFETY: this is its type.
    assert_eq!(unsafe { function::<extern "C" fn(usize) -> i32>("cuCtxSetCurrent")(context) }, 0);
}

/// The stand-in refuses any work in `callers`.
fn the_callers_context_is_restored(callers: usize) -> Result<(), Error> {
    set_context(callers);
    let print = move |_: &str| {
        assert_eq!(current_context(), callers);
        Ok(())
    };
    let engine = Engine::builder().device("cuda:1").on_print(print).build()?;
    engine.eval::<()>(WORK)?;
    engine.compile(BUMP)?.kernel("bump")?.launch((&mut [1],))?;
    drop(engine.pinned::<u8>(10)?);
    assert_eq!(current_context(), callers);
    drop(engine);
    assert_eq!((current_context(), count("stand_in_live")), (callers, 0));
    Ok(())
}

fn a_launch_in_the_callers_context_switches_none() -> Result<(), Error> {
    const PRIMARY: usize = 0x1000;
    set_context(PRIMARY);
    let engine = Engine::builder().device("cuda:0").build()?;
    let (bump, mut array) = (engine.compile(BUMP)?.kernel("bump")?, engine.zeros::<i32>(&[4])?);
    (0..10).try_for_each(|_| bump.launch((&mut array,)))?;
    assert_eq!(count("stand_in_switches"), 1);
    Ok(())
}

fn one_engine_empties_the_pool_of_another() -> Result<(), Error> {
    let engines = [Engine::builder().device("cuda").build()?, Engine::builder().device("cuda").build()?];
    engines.iter().try_for_each(|engine| engine.eval::<()>("empty::<u8>(900 << 20);"))?;
    let cached = |engine: &Engine| engine.eval::<i64>("stats().bytes_cached >> 20");
    assert_eq!((cached(&engines[0])?, cached(&engines[1])?), (0, 900));
    Ok(())
}

fn nvrtc_can_be_cancelled() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    let outcome = std::thread::scope(|scope| {
        let compiling = scope.spawn(|| engine.eval::<()>("arange::<i32>(4);"));
        while count("stand_in_compilations") == 0 {
            std::thread::yield_now();
        }
        engine.cancel();
        compiling.join().unwrap()
    });
    assert_eq!(outcome.unwrap_err().kind(), gk::ErrorKind::Cancelled);
    Ok(())
}

fn a_dropped_engine_frees_everything() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda:0").build()?;
    engine.eval::<()>(WORK)?;
    assert!(count("stand_in_live") > 0);
    drop(engine);
    assert_eq!(count("stand_in_live"), 0);
    Ok(())
}

/// CUDA's driver refuses a forked child. The CPU goes on, with new helper threads.
fn a_forked_child_can_drop_an_engine(device: &str) -> Result<(), Error> {
    const LARGE_LAUNCH: &str = "for _ in 0..3 { sum(arange::<i64>(1 << 22)); }";
    let engine = Engine::builder().device(device).build()?;
    engine.eval::<()>(WORK)?;
    engine.eval::<()>(LARGE_LAUNCH)?;
    // SAFETY: no other thread is at work, and the child ends without returning.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            let works = engine.eval::<()>(LARGE_LAUNCH).is_ok();
            drop(engine);
            libc::_exit((works != (device == "cpu")).into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    engine.eval("show(a);")
}

#[cfg(feature = "cudarc")]
fn cudarc_buffers_are_arguments() -> Result<(), Error> {
    let stream = cudarc::driver::CudaContext::new(1).unwrap().new_stream().unwrap();
    let mut buffer = stream.clone_htod(&[5, 6]).unwrap();
    for builder in [Engine::builder().cuda_stream(stream.clone()), Engine::builder().device("cuda:1")] {
        builder
            .build()?
            .compile("fn swap(a: &mut [i32]) { (a[0], a[1]) = (a[1], 2 * a[0]); }")?
            .call::<()>("swap", (&mut buffer,))?;
    }
    assert_eq!(stream.clone_dtoh(&buffer).unwrap(), [10, 12]);
    Ok(())
}

/// The stand-in runs no kernel, so the address is never used.
fn on_stream(engine: &Engine, stream: usize) -> Result<gk::Array<gk::Value>, Error> {
    let element = gk::Descriptor::scalar("i32")?;
    let mut memory = gk::Memory::new(0x10000, &element, &[4]);
    (memory.device, memory.writable, memory.cuda_stream) = ("cuda:0", true, Some(stream));
    // SAFETY: the stand-in uses neither the memory nor the stream.
    unsafe { engine.foreign_array(memory, ()) }
}

fn waits() -> Vec<[usize; 2]> {
    let next = || {
        let mut wait = [0; 2];
        // SAFETY: this is its type.
        unsafe { function::<extern "C" fn(&mut [usize; 2])>("take_wait")(&mut wait) };
        Some(wait).filter(|wait| *wait != [0; 2])
    };
    std::iter::from_fn(next).collect()
}

fn a_call_lies_between_two_waits_of_its_owners_stream() -> Result<(), Error> {
    let engine = Engine::builder().device("cpu").build()?;
    let module = engine.compile(&format!("{BUMP} fn twice(a: &mut [i32], b: &[i32]) {{ bump(a); bump(a); }}"))?;
    module.function("bump")?.call::<()>((&mut on_stream(&engine, 77)?,))?;
    let [[own, 77], [77, same]] = waits()[..] else { panic!() };
    assert_eq!(own, same);
    // The legacy stream is 1, and each stream is joined once.
    module.function("twice")?.call::<()>((&mut on_stream(&engine, 0)?, &on_stream(&engine, 0)?))?;
    assert_eq!(waits(), [[own, 1], [1, own]]);
    Ok(())
}

fn lent_memory_is_not_reused_before_a_wait() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    // SAFETY: the stand-in does not use the stream.
    let lent = || unsafe { engine.zeros::<u8>(&[100])?.lend(Some(77)) }.map(|loan| loan.memory().address);
    let (first, second) = (lent()?, lent()?);
    assert!(first != second && waits().iter().map(|wait| wait[0]).eq([77, 77]));
    engine.synchronize()?;
    assert!([first, second].contains(&lent()?));
    Ok(())
}

fn a_captured_call_never_waits_and_keeps_its_memory() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    let module = engine.compile("fn next(a: &[i32]) -> Array<i32> { a + 1 } fn first(a: &[i32]) -> i32 { a[0] }")?;
    let array = on_stream(&engine, 77)?;
    module.function("next")?.call::<gk::Array<i32>>((&array,))?;
    assert!(engine.eval::<i64>("stats().bytes_live")? > 0);
    let error = module.function("first")?.call::<i32>((&array,)).unwrap_err();
    assert!(error.to_string().contains("captured in a CUDA graph"), "{error}");
    Ok(())
}
