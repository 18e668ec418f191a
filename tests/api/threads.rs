//! Several threads on one engine.

use crate::{Outcome, SAXPY, engine, fails};
use gk::ErrorKind;
use std::sync::Barrier;
use std::thread::scope;

crate::cases!(
    eight_threads_share_an_engine,
    a_fault_reaches_only_its_own_thread,
    threads_take_turns_at_an_array,
    cancelling_is_not_undone_by_new_work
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
    let (engine, meeting) = (engine(device), std::sync::Arc::new(Barrier::new(2)));
    let inside = meeting.clone();
    engine.register_function("meet", move || {
        inside.wait();
    })?;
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
