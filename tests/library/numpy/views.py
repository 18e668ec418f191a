"""Views, broadcasting, masks and indices, and kernels that read and write views."""

import numpy as np
from compare import Case, random_array, random_axis, random_shape


def thinned(rng, shape):
    """A shape that broadcasts to this one."""
    return tuple(extent if rng.random() < 0.6 else 1 for extent in shape[rng.integers(len(shape)) :])


def views(rng, a):
    axis, other, order = random_axis(rng, a.ndim), random_axis(rng, a.ndim), rng.permutation(a.ndim).tolist()
    yield f"permute(a, {order})", a.transpose(order)
    yield f"moveaxis(a, {axis}, {other})", np.moveaxis(a, axis, other)
    yield f"flip(a, axis = {axis})", np.flip(a, axis)
    yield "flip(a)", np.flip(a)
    yield f"expand_dims(a, axis = {axis})", np.expand_dims(a, axis)
    yield f"squeeze(expand_dims(a, axis = {axis}), axis = {axis})", a
    yield f"broadcast_to(a, {[2, *a.shape]})", np.broadcast_to(a, (2, *a.shape))
    yield "nonzero(a)", np.flatnonzero(a)


def cases(rng):
    for _ in range(4):
        a = random_array(rng, random_shape(rng))
        for expression, expected in views(rng, a):
            yield Case(expression, {"a": a}, expected)
    for _ in range(8):
        a = random_array(rng, random_shape(rng))
        b, c = (random_array(rng, thinned(rng, a.shape), a.dtype) for _ in range(2))
        yield Case("where(b < c, a, b * c) as f64", {"a": a, "b": b, "c": c}, np.where(b < c, a, b * c).astype(float))
        yield Case("{ a -= b; a += flip(a); a }", {"a": a, "b": b}, a - b + np.flip(a - b))
        mask = random_array(rng, a.shape[: rng.integers(1, a.ndim + 1)], bool)
        filled = a.copy()
        filled[mask] = 7
        yield Case("a[mask]", {"a": a, "mask": mask}, a[mask])
        yield Case("{ a[mask] = 7; a }", {"a": a, "mask": mask}, filled)
    for _ in range(5):
        a = random_array(rng, random_shape(rng, least=1))
        rows, axis = rng.integers(len(a), size=random_shape(rng, rng.integers(1, 3))), random_axis(rng, a.ndim)
        yield Case("a[rows]", {"a": a, "rows": rows}, a[rows])
        by = np.argsort(a, axis)
        yield Case(f"take_along_axis(a, by, axis = {axis})", {"a": a, "by": by}, np.take_along_axis(a, by, axis))
        m = random_array(rng, random_shape(rng, 2), np.float64)
        n = random_array(rng, (m.shape[1], 19), m.dtype)
        yield Case("diagonal(m)", {"m": m}, np.diagonal(m))
        yield Case("matmul(m, n)", {"m": m, "n": n}, m @ n, 1e-13)
        yield Case("tabulate(shape(n), |i, j| n[i, j] + sum(n[.., j]))", {"n": n}, n + n.sum(0), 1e-13)
