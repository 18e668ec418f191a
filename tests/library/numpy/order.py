"""Scans and sorts along an axis, quantiles and sets."""

import numpy as np
from compare import Case, random_array, random_axis, random_shape


def sorts(a, axis):
    yield Case(f"sort(a, axis = {axis})", {"a": a}, np.sort(a, axis))
    yield Case(f"argsort(a, axis = {axis})", {"a": a}, np.argsort(a, axis, kind="stable"))


def scans(a, axis):
    tolerance = 1e-4 if a.dtype.kind == "f" else 0
    yield Case(f"cumsum(a, axis = {axis})", {"a": a}, np.cumsum(a, axis, a.dtype), tolerance)
    yield Case(f"cumprod(a, axis = {axis})", {"a": a}, np.cumprod(a, axis, a.dtype), tolerance)


def quantiles(a, axis, q):
    one, tolerance = {"a": a}, 1e-6 if a.dtype == np.float32 else 1e-14
    yield Case("median(a)", one, np.median(a), tolerance)
    yield Case(f"median(a, axis = {axis})", one, np.median(a, axis), tolerance)
    yield Case(f"quantile(a, {q})", one, np.quantile(a, q), 10 * tolerance)
    yield Case(f"quantile(a, {q}, axis = {axis})", one, np.quantile(a, q, axis), 10 * tolerance)


def sample(rng, shape, dtype):
    a = random_array(rng, shape, dtype)
    if a.dtype.kind == "f" and a.size and rng.random() < 0.5:
        a.flat[rng.integers(a.size, size=2)] = np.nan
    return a


def cases(rng):
    # Each type has its own kernels to compile.
    for dtype in rng.choice([np.uint8, np.int32, np.int64]), rng.choice([np.float32, np.float64]):
        for _ in range(2):
            a, b = (sample(rng, random_shape(rng), dtype) for _ in range(2))
            axis = random_axis(rng, a.ndim)
            yield from sorts(a, axis)
            yield from scans(a, axis)
            yield Case("sort(a)", {"a": a}, np.sort(a))
            yield Case("cumprod(a)", {"a": a}, np.cumprod(a, dtype=dtype), 1e-4 if a.dtype.kind == "f" else 0)
            yield Case("isin(a, b)", {"a": a, "b": b}, np.isin(a, b))
            for k, part in enumerate(np.unique(a, return_counts=True)):
                yield Case(f"unique_counts(a).{k}", {"a": a}, part)
            a = sample(rng, random_shape(rng, least=1), dtype)
            yield from quantiles(a, random_axis(rng, a.ndim), round(rng.random(), 2))
        for length in rng.integers(20, 130), rng.integers(130, 700), rng.integers(17000, 20000):
            a = sample(rng, (rng.integers(1, 4), length, 2), dtype)
            yield from sorts(a, 1)
            yield from scans(a, 1)
