//! Several threads on one engine.

use crate::{Outcome, SAXPY, engine, fails};
use gk::{CancelHandle, ErrorKind};
use std::sync::{Arc, Barrier};
use std::thread::scope;
use std::time::{Duration, Instant};

crate::cases!(
    eight_threads_share_an_engine,
    a_fault_reaches_only_its_own_thread,
    threads_take_turns_at_an_array,
    cancelling_is_not_undone_by_new_work,
    a_handle_cancels_one_call_and_no_other,
    a_deadline_stops_running_checking_and_waiting,
    a_cancel_during_the_check_is_not_lost,
    a_running_eval_does_not_block_compile
);

fn on_eight(work: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let (start, work) = (&Barrier::new(8), &work);
    scope(|scope| {
        let begin = |number| scope.spawn(move || (start.wait(), work(number)).1);
        (0..8).map(begin).collect::<Vec<_>>().into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn eight_threads_share_an_engine(device: &str) -> Outcome {
    let engine = engine(device);
    let (module, x) = (engine.compile(SAXPY)?, engine.array(&[1f32; 100])?);
    let saxpy = module.kernel("saxpy")?;
    engine.set("rounds", 0i64)?;
    on_eight(|number| {
        let own = engine.compile(&format!("fn number() -> i64 {{ {number} }}"))?;
        let (mut host, mut array) = (vec![0f32; 100], engine.zeros::<f32>(&[100])?);
        for _ in 0..10 {
            saxpy.launch((number, &x, &mut array))?;
            engine.stream(|stream| stream.launch(&saxpy, (1, &array, &mut host))?.wait())?;
            engine.eval::<()>("rounds += 1;")?;
            fails(engine.eval::<()>("fn undone() {} assert(false);"), "assert");
        }
        assert_eq!(module.call::<f32>("sum", (&host,))?, 5500.0 * number as f32);
        assert_eq!(own.call::<i64>("number", ())?, number as i64);
        Ok(())
    })?;
    assert_eq!(engine.get::<i64>("rounds")?, 80);
    Ok(())
}

fn a_fault_reaches_only_its_own_thread(device: &str) -> Outcome {
    let engine = engine(device);
    let kernel = engine.compile("kernel k(at: &[i64], a: &mut [i64]) for i in 0..1 { a[at[i]] += 1; }")?.kernel("k")?;
    on_eight(|number| {
        let (at, mut a) = (engine.array(&[(number * (number % 2)) as i64])?, engine.zeros::<i64>(&[1])?);
        for round in 1..=50 {
            match kernel.launch((&at, &mut a)).and_then(|()| a.to_vec()) {
                outcome if number % 2 == 1 => drop(fails(outcome, &format!("index {number} "))),
                outcome => assert_eq!(outcome?, [round]),
            }
        }
        Ok(())
    })
}

fn threads_take_turns_at_an_array(device: &str) -> Outcome {
    let engine = engine(device);
    let bump = engine.compile("kernel bump(a: &mut [i64; n]) for i in 0..n { a[i] += 1; }")?.kernel("bump")?;
    let array = engine.zeros::<i64>(&[2000])?;
    engine.set("a", &mut array.clone())?;
    on_eight(|number| {
        (0..20).try_for_each(|_| match number % 4 {
            0 => bump.launch((&mut array.clone(),)).and_then(|()| engine.synchronize()),
            1 => engine.eval("a += 1;"),
            _ => array.to_vec().map(|all| assert!(all.iter().all(|one| *one == all[0]) || device == "cuda")),
        })
    })?;
    assert_eq!(array.to_vec()?, [80; 2000]);
    Ok(())
}

fn cancelling_is_not_undone_by_new_work(device: &str) -> Outcome {
    let (engine, meeting) = with_meeting(device, 2)?;
    let module = engine.compile("fn spin() { meet(); meet(); loop {} } fn one() -> i64 { 1 }")?;
    scope(|scope| {
        let spinning = scope.spawn(|| module.call::<()>("spin", ()));
        meeting.wait();
        engine.cancel();
        let _ = module.call::<i64>("one", ());
        meeting.wait();
        assert_eq!(spinning.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    assert_eq!(engine.eval::<i64>("let mut n = 0; for i in 0..100000 { n += 1; } n")?, 100_000);
    Ok(())
}

/// An engine whose scripts can `meet()` the holder of the barrier.
fn with_meeting(device: &str, parties: usize) -> Result<(gk::Engine, Arc<Barrier>), gk::Error> {
    let (engine, meeting) = (engine(device), Arc::new(Barrier::new(parties)));
    let inside = meeting.clone();
    engine.register_function("meet", move || _ = inside.wait())?;
    Ok((engine, meeting))
}

fn a_handle_cancels_one_call_and_no_other(device: &str) -> Outcome {
    let ((engine, meeting), handle) = (with_meeting(device, 3)?, CancelHandle::new());
    let module = engine.compile(
        "fn spin() { meet(); meet(); loop {} }
         fn count() -> i64 { meet(); meet(); let mut n = 0; for i in 0..100_000 { n += 1; } n }",
    )?;
    scope(|scope| {
        let spinning = scope.spawn(|| engine.with_cancel(&handle, || module.call::<()>("spin", ())));
        let counting = scope.spawn(|| module.call::<i64>("count", ()));
        meeting.wait();
        handle.cancel();
        meeting.wait();
        assert_eq!(spinning.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(counting.join().unwrap()?, 100_000);
        Ok(())
    })?;
    assert_eq!(engine.with_cancel(&handle, || engine.eval::<i64>("1")).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(engine.eval::<i64>("1")?, 1);
    Ok(())
}

/// It takes minutes to check.
fn slow_constants() -> String {
    let constants = (0..2000).map(|number| format!("const C{number} = slow({number});"));
    constants.collect::<String>() + "fn slow(n: i64) -> i64 { let mut t = n; for i in 0..10_000_000 { t += i; } t }"
}

fn a_deadline_stops_running_checking_and_waiting(device: &str) -> Outcome {
    let (engine, meeting) = with_meeting(device, 2)?;
    let kind_of = |work: &dyn Fn() -> Outcome| {
        engine.with_deadline(Instant::now() + Duration::from_millis(30), work).unwrap_err().kind()
    };
    assert_eq!(kind_of(&|| engine.eval("loop {}")), ErrorKind::Cancelled);
    assert_eq!(kind_of(&|| engine.compile(&slow_constants()).map(drop)), ErrorKind::Cancelled);
    scope(|scope| {
        let first = scope.spawn(|| engine.eval::<()>("meet(); meet();"));
        meeting.wait();
        assert_eq!(kind_of(&|| engine.eval("")), ErrorKind::Cancelled);
        meeting.wait();
        first.join().unwrap()
    })?;
    assert_eq!(engine.with_deadline(Instant::now() + Duration::from_secs(3600), || engine.eval::<i64>("6 * 7"))?, 42);
    Ok(())
}

fn a_cancel_during_the_check_is_not_lost(device: &str) -> Outcome {
    let (engine, source) = (engine(device), slow_constants());
    scope(|scope| {
        let checking = scope.spawn(|| engine.eval::<()>(&source));
        // A cancel that comes before the call has begun is for no one, so they go on until one has met the check.
        while !checking.is_finished() {
            engine.cancel();
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(checking.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    fails(engine.eval::<i64>("C0"), "cannot find");
    Ok(())
}

fn a_running_eval_does_not_block_compile(device: &str) -> Outcome {
    let (engine, meeting) = with_meeting(device, 2)?;
    scope(|scope| {
        let running = scope.spawn(|| engine.eval::<()>("fn undone() {} meet(); meet(); assert(false);"));
        meeting.wait();
        let module = engine.compile("fn seven() -> i64 { 7 }");
        meeting.wait();
        fails(running.join().unwrap(), "assert");
        assert_eq!(module?.call::<i64>("seven", ())?, 7);
        Ok(())
    })
}
