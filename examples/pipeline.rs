//! Overlaps copies with kernels, on two streams and pinned memory: `cargo run --release --example pipeline`.

const PIECE: usize = 1 << 20;

fn main() -> Result<(), gk::Error> {
    let engine = gk::Engine::new()?;
    let source = "kernel root(a: &mut [f32; n]) for i in 0..n { a[i] = sqrt(a[i]); }";
    let root = engine.compile(source)?.kernel("root")?;

    let mut data = engine.pinned::<f32>(16 * PIECE)?;
    data.fill(9.0);
    let (front, back) = data.split_at_mut(8 * PIECE);
    engine.stream(|first| {
        engine.stream(|second| {
            // While one stream copies its piece, the other computes.
            for (one, other) in front.chunks_mut(PIECE).zip(back.chunks_mut(PIECE)) {
                first.launch(&root, (one,))?;
                second.launch(&root, (other,))?;
            }
            Ok(())
        })
    })?;
    assert!(data.iter().all(|root| *root == 3.0));
    println!("took {} roots on {}", data.len(), engine.device()?);
    Ok(())
}
