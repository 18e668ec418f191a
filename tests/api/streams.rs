//! Streams, pending values, events and pinned buffers.

use crate::{Outcome, SAXPY, engine, fails};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

crate::cases!(
    pending_values_move_across,
    a_forgotten_value_is_still_waited_for,
    pinned_pieces_overlap,
    events_order_streams,
    a_download_sees_its_own_moment,
    a_fault_is_not_lost,
);

const LEN: usize = 4096;

fn pending_values_move_across(device: &str) -> Outcome {
    let engine = engine(device);
    let (saxpy, ones) = (engine.compile(SAXPY)?.kernel("saxpy")?, vec![1f32; LEN]);
    let y = engine.stream(|first| {
        let (x, mut y) = (first.upload(&ones)?, first.upload(&ones)?);
        first.launch(&saxpy, (2f32, &x, &mut y))?;
        engine.stream(|second| {
            let (x, mut y) = (second.accept(x)?, second.accept(y)?);
            second.launch(&saxpy, (4f32, &x, &mut y))?;
            y.wait()
        })
    })?;
    assert_eq!(y.to_vec()?, [7.0; LEN]);
    Ok(())
}

fn a_forgotten_value_is_still_waited_for(device: &str) -> Outcome {
    let engine = engine(device);
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let (x, mut y, mut pinned) = (vec![1f32; LEN], vec![1f32; LEN], engine.pinned::<f32>(LEN)?);
    engine.stream(|stream| stream.launch(&saxpy, (2f32, &x, &mut y)).map(std::mem::forget))?;
    assert_eq!(y, [3.0; LEN]);
    let panicking = AssertUnwindSafe(|| {
        engine.stream(|stream| -> Outcome {
            stream.launch(&saxpy, (2f32, &x, &mut pinned))?;
            resume_unwind(Box::new(()))
        })
    });
    assert!(catch_unwind(panicking).is_err());
    assert_eq!(pinned[..], [2.0; LEN]);
    Ok(())
}

fn pinned_pieces_overlap(device: &str) -> Outcome {
    let (engine, piece) = (engine(device), if device == "cuda" { 1 << 20 } else { 100 });
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let (mut x, mut y) = (engine.pinned::<f32>(8 * piece)?, engine.pinned::<f32>(8 * piece)?);
    x.iter_mut().enumerate().for_each(|(i, x)| *x = i as f32);
    let mut pieces = x.chunks(piece).zip(y.chunks_mut(piece));
    engine.stream(|even| {
        engine.stream(|odd| {
            while let (Some(first), Some(second)) = (pieces.next(), pieces.next()) {
                even.launch(&saxpy, (2f32, first.0, first.1))?;
                odd.launch(&saxpy, (2f32, second.0, second.1))?;
            }
            Ok(())
        })
    })?;
    assert!(y.iter().enumerate().all(|(i, y)| *y == 2.0 * i as f32));
    Ok(())
}

fn events_order_streams(device: &str) -> Outcome {
    let (engine, other) = (engine(device), engine(device));
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let (x, mut y, mut seen) = (engine.array(&[1f32; LEN])?, engine.zeros::<f32>(&[LEN])?, vec![0f32; LEN]);
    let event = engine.stream(|first| {
        first.launch(&saxpy, (3f32, &x, &mut y))?;
        let event = first.record()?;
        engine.stream(|second| second.follow(&event).and_then(|()| second.download(&y, &mut seen)?.wait()))?;
        Ok(event)
    })?;
    assert!(event.wait().is_ok() && event.is_reached() && seen == [3.0; LEN]);
    fails(other.stream(|stream| stream.follow(&event)), "another engine");
    fails(engine.stream(|stream| stream.download(&y, &mut seen[1..]).map(drop)), "cannot fill");
    Ok(())
}

fn a_download_sees_its_own_moment(device: &str) -> Outcome {
    let engine = engine(device);
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let (x, mut y) = (engine.array(&[1f32; LEN])?, engine.zeros::<f32>(&[LEN])?);
    let (mut pageable, mut pinned) = (vec![9f32; LEN], engine.pinned::<f32>(LEN)?);
    engine.stream(|stream| {
        stream.download(&y, &mut pageable)?;
        stream.launch(&saxpy, (1f32, &x, &mut y))?;
        stream.download(&y, &mut pinned)?;
        stream.launch(&saxpy, (1f32, &x, &mut y)).map(drop)
    })?;
    assert!(pageable == [0.0; LEN] && pinned[..] == [1.0; LEN] && y.to_vec()? == [2.0; LEN]);
    Ok(())
}

fn a_fault_is_not_lost(device: &str) -> Outcome {
    let engine = engine(device);
    let kernel = engine.compile("kernel k(at: i64, a: &mut [i32]) for i in 0..1 { a[at] = 1; }")?.kernel("k")?;
    let mut a = engine.zeros::<i32>(&[2])?;
    let ignoring = engine.stream(|stream| {
        let _ = stream.launch(&kernel, (5, &mut a)).and_then(|pending| pending.wait());
        Ok(())
    });
    fails(ignoring, "index 5");
    fails(kernel.launch((6, &mut a)).and_then(|()| a.to_vec()), "index 6");
    fails(kernel.launch((7, &mut a)).and_then(|()| engine.eval::<i64>("1")), "index 7");
    kernel.launch((1, &mut a))?;
    assert_eq!(a.to_vec()?[1], 1);
    Ok(())
}
