//! Runs kernels from a string on Rust's own data: `cargo run --example particles`.

#![forbid(unsafe_code)]

#[derive(Clone, Copy)]
#[repr(C)]
struct Particle {
    pos: [f32; 3],
    mass: f32,
}
gk::record!(Particle { pos, mass });

const SOURCE: &str = "
    kernel saxpy(const a: f32, x: &[f32; n], y: &mut [f32; n]) for i in 0..n { y[i] += a * x[i]; }
    kernel fall(dt: f32, particles: &mut [Particle; n]) for i in 0..n { particles[i].pos[2] -= dt * particles[i].mass; }
    fn total(x: &[f32]) -> f32 { sum(x) }
";

fn main() -> Result<(), gk::Error> {
    let engine = gk::Engine::new()?;
    engine.register::<Particle>()?;
    let module = engine.compile(SOURCE)?;
    let saxpy = module.kernel("saxpy")?;

    let x = engine.array(&[1.0f32, 2.0, 3.0])?; // It stays on the device.
    let mut y = vec![0.0f32; 3];
    saxpy.launch((2.0f32, &x, &mut y[..]))?; // This lends y, and copies it back.

    let total: f32 = module.call("total", (&x,))?;
    let three: i64 = engine.eval("1 + 2")?;
    engine.stream(|s| s.launch(&saxpy, (2.0f32, &x, &mut y[..]))?.wait())?;
    assert_eq!((&y[..], total, three), (&[4.0, 8.0, 12.0][..], 6.0, 3));

    let mut particles = vec![Particle { pos: [0.0, 0.0, 10.0], mass: 2.0 }; 1000];
    module.kernel("fall")?.launch((0.5, &mut particles))?;
    println!("on {}: y = {y:?}, and a particle is at {:?}", engine.device()?, particles[0].pos);
    Ok(())
}
