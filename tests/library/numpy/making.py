"""New arrays, from nothing and from others."""

import numpy as np
from compare import NUMBERS, Case, random_array, random_axis, random_shape, type_name


def from_nothing(rng):
    dtype = rng.choice([*NUMBERS, np.bool_])
    name, shape = type_name(dtype), random_shape(rng)
    (rows, columns), k = random_shape(rng, 2), int(rng.integers(-3, 4))
    yield Case(f"ones::<{name}>({list(shape)})", {}, np.ones(shape, dtype))
    yield Case(f"eye::<{name}>({rows})", {}, np.eye(rows, dtype=dtype))
    yield Case(f"eye::<{name}>({rows}, {columns}, k = {k})", {}, np.eye(rows, columns, k, dtype))
    lo, hi, by = int(rng.integers(-20, 5)), int(rng.integers(-5, 20)), int(rng.integers(1, 5))
    yield Case(f"arange({lo}, {hi})", {}, np.arange(lo, hi))
    yield Case(f"arange({hi}, {lo}, {-by})", {}, np.arange(hi, lo, -by))
    yield Case(f"arange({lo / 3}, {hi / 7}, {by / 10})", {}, np.arange(lo / 3, hi / 7, by / 10), 1e-13)
    yield Case(f"unique(random_int({lo}, {lo + by}, [20, 30]))", {}, np.arange(lo, lo + by))
    yield Case(f"sort(permutation({rows}))", {}, np.arange(rows))


def from_others(rng):
    a = random_array(rng, random_shape(rng))
    one, axis = {"a": a}, random_axis(rng, a.ndim)
    yield Case("zeros_like(a)", one, np.zeros_like(a))
    yield Case("ones_like(a)", one, np.ones_like(a))
    yield Case("full_like(a, 7)", one, np.full_like(a, 7))
    yield Case("array(shape(empty_like(a)))", one, np.array(a.shape))
    times, shift = int(rng.integers(4)), int(rng.integers(-20, 20))
    yield Case(f"repeat(a, {times}, axis = {axis})", one, np.repeat(a, times, axis))
    yield Case(f"roll(a, {shift}, axis = {axis})", one, np.roll(a, shift, axis))
    yield Case(f"diff(a, axis = {axis})", one, np.diff(a, axis=axis))
    counts = rng.choice([0, 1, 1, 1, 2, 2, 2, 3], rng.integers(1, 5)).tolist()
    yield Case(f"tile(a, {counts})", one, np.tile(a, counts))
    if a.ndim > 1:
        k = int(rng.integers(-3, 4))
        yield Case(f"tril(a, k = {k})", one, np.tril(a, k))
        yield Case(f"triu(a, k = {k})", one, np.triu(a, k))
    shape = list(a.shape)
    shape[axis] = times
    b = random_array(rng, shape, a.dtype)
    yield Case(f"concat([a, b, a], axis = {axis})", {"a": a, "b": b}, np.concatenate([a, b, a], axis))
    b, axis = random_array(rng, a.shape, a.dtype), random_axis(rng, a.ndim + 1)
    yield Case(f"stack([a, b], axis = {axis})", {"a": a, "b": b}, np.stack([a, b], axis))
    x, y = (random_array(rng, random_shape(rng, 1)) for _ in range(2))
    k = int(rng.integers(2))
    yield Case(f"meshgrid(x, y).{k}", {"x": x, "y": y}, np.meshgrid(x, y)[k])


def cases(rng):
    for _ in range(5):
        yield from from_nothing(rng)
        yield from from_others(rng)
