//! Other crates' arrays, and what only a GPU has.

pub const CASES: &[crate::Case] = &[
    #[cfg(feature = "ndarray")]
    ("ndarray_views", ndarray_views),
];

#[cfg(feature = "ndarray")]
fn ndarray_views(device: &str) -> crate::Outcome {
    use ndarray::{Array2, array, s};
    let source = "kernel add(a: &[i32; m, n], b: &mut [i32; m, n]) for i in 0..m, j in 0..n { b[i, j] += a[i, j]; }";
    let engine = crate::engine(device);
    let (add, a, mut b) =
        (engine.compile(source)?.kernel("add")?, array![[1, 2], [3, 4]], Array2::<i32>::zeros((2, 4)));
    add.launch((&a, b.slice_mut(s![.., ..;2])))?;
    engine.stream(|stream| stream.launch(&add, (a.t(), b.slice_mut(s![..;-1, 1..;2])))?.wait())?;
    add.launch((array![[10, 0, 0, 0]].broadcast((2, 4)).unwrap(), &mut b))?;
    assert_eq!(b, array![[11, 2, 2, 4], [13, 1, 4, 3]]);

    // The result lies in the packed copy of the view.
    let same = engine.compile("fn same(a: Array<i32, 2>) -> Array<i32, 2> { a }")?;
    assert_eq!(same.call::<Vec<i32>>("same", (a.t(),))?, [1, 3, 2, 4]);
    assert_eq!(same.call::<gk::Array<i32>>("same", (b.slice_mut(s![.., ..;2]),))?.to_vec()?, [11, 2, 13, 4]);
    Ok(())
}

pub mod gpu {
    use crate::{Outcome, SAXPY, builder};

    pub const CASES: &[crate::Case] = &[
        ("a_second_engine_compiles_nothing", a_second_engine_compiles_nothing),
        #[cfg(feature = "cudarc")]
        ("cudarc_buffers", cudarc_buffers),
    ];

    /// A compile would replace the entry with a new file.
    fn a_second_engine_compiles_nothing(device: &str) -> Outcome {
        let folder = tempfile::tempdir().unwrap();
        let entries_after_a_run = || -> Result<Vec<_>, gk::Error> {
            let (engine, mut y) = (builder(device).code_cache(Some(folder.path().into())).build()?, [1f32]);
            engine.compile(SAXPY)?.kernel("saxpy")?.launch((2f32, [3f32], &mut y))?;
            assert_eq!(y, [7.0]);
            let entries = std::fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
            Ok(entries.map(|entry| (entry.path(), entry.metadata().unwrap().modified().unwrap())).collect())
        };
        let first = entries_after_a_run()?;
        assert_eq!((first.len(), entries_after_a_run()?), (1, first));
        Ok(())
    }

    #[cfg(feature = "cudarc")]
    fn cudarc_buffers(device: &str) -> Outcome {
        use cudarc::driver::CudaContext;
        const LEN: usize = 1 << 22;
        let (primary, private) = (CudaContext::new(0).unwrap(), CudaContext::new_non_primary(0, 0).unwrap());
        let streams = [primary.new_stream().unwrap(), primary.default_stream(), private.new_stream().unwrap()];
        let adopting = |at: usize| gk::Engine::builder().cuda_stream(streams[at].clone());
        for (builder, at) in
            [(builder(device), 0), (builder(device), 1), (adopting(0), 0), (adopting(0), 1), (adopting(2), 2)]
        {
            let (engine, stream) = (builder.build()?, &streams[at]);
            let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
            let (x, mut y) = (stream.clone_htod(&vec![1f32; LEN]).unwrap(), stream.alloc_zeros::<f32>(LEN).unwrap());
            saxpy.launch((2f32, &x, &mut y))?;
            saxpy.launch((1f32, &x.slice(1..), &mut y.slice_mut(..LEN - 1)))?;
            engine.stream(|own| own.launch(&saxpy, (4f32, &x, &mut y)).map(drop))?;
            saxpy.launch((8f32, &engine.array(&vec![1f32; LEN])?, &mut y))?;
            drop(x);
            let seen = stream.clone_dtoh(&y).unwrap();
            stream.synchronize().unwrap();
            assert!(seen[..LEN - 1].iter().all(|y| *y == 15.0) && seen[LEN - 1] == 14.0);
        }
        let stray = streams[2].alloc_zeros::<f32>(1).unwrap();
        for device in [device, "cpu"] {
            let saxpy = builder(device).build()?.compile(SAXPY)?.kernel("saxpy")?;
            crate::fails(saxpy.launch((1f32, &stray, &mut [0f32])), "not in the CUDA context");
        }
        Ok(())
    }
}
