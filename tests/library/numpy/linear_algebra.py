"""Linear algebra. Where signs are free, products of the factors are compared."""

import numpy as np
from compare import Case, random_array, random_shape, type_name
from numpy import linalg


def of_rank(rng, m, n, rank, dtype):
    """Small integers keep the rank exact."""
    return (rng.integers(-3, 4, (m, rank)) @ rng.integers(-3, 4, (rank, n))).astype(dtype)


def conditioned(rng, n, dtype):
    left, right = (linalg.qr(rng.normal(size=(n, n)))[0] for _ in range(2))
    return (left * rng.uniform(0.5, 2, n) @ right).astype(dtype)


def with_other_upper(rng, a):
    return np.tril(a) + np.triu(random_array(rng, a.shape, a.dtype), 1)


def square(rng, n, dtype):
    a = conditioned(rng, n, dtype)
    for b in random_array(rng, n, dtype), random_array(rng, (n, 3), dtype):
        yield "solve(a, b)", {"a": a, "b": b}, linalg.solve(a, b)
    yield "inv(a)", {"a": a}, linalg.inv(a)
    yield "det(a)", {"a": a}, linalg.det(a)
    definite = with_other_upper(rng, a @ a.T)
    yield "cholesky(a)", {"a": definite}, linalg.cholesky(definite)
    low = of_rank(rng, n, n, n // 2, dtype)
    for symmetric in a + a.T, low @ low.T:
        inputs = {"a": with_other_upper(rng, symmetric)}
        yield "eigh(a).0", inputs, linalg.eigvalsh(symmetric)
        yield "{ let (w, v) = eigh(a); matmul(scaled(v, w), transpose(v)) }", inputs, symmetric
        yield "{ let v = eigh(a).1; matmul(transpose(v), v) }", inputs, np.eye(n, dtype=dtype)


def oblong(a):
    identity = np.eye(min(a.shape), dtype=a.dtype)
    yield "svd(a).1", {"a": a}, linalg.svd(a)[1]
    yield "{ let (u, s, vt) = svd(a); matmul(scaled(u, s), vt) }", {"a": a}, a
    yield "{ let u = svd(a).0; matmul(transpose(u), u) }", {"a": a}, identity
    yield "{ let vt = svd(a).2; matmul(vt, transpose(vt)) }", {"a": a}, identity
    yield "norm(a)", {"a": a}, linalg.norm(a)
    yield "trace(a)", {"a": a}, np.trace(a)


def only_arrays(rng, a):
    yield "{ let (q, r) = qr(a); matmul(q, triu(r)) }", {"a": a}, a
    yield "{ let q = qr(a).0; matmul(transpose(q), q) }", {"a": a}, np.eye(min(a.shape), dtype=a.dtype)
    for b in random_array(rng, len(a), a.dtype), random_array(rng, (len(a), 2), a.dtype):
        yield "lstsq(a, b)", {"a": a, "b": b}, linalg.lstsq(a, b, rcond=1e-12)[0]
    yield "pinv(a)", {"a": a}, linalg.pinv(a, 1e-12)
    yield "svdvals(a)", {"a": a}, linalg.svd(a)[1]
    yield "matrix_rank(a)", {"a": a}, np.int64(linalg.matrix_rank(a) if a.size else 0)


def on_arrays(rng, dtype):
    for n in 0, 1, int(rng.integers(2, 17)), int(rng.integers(33, 70)):
        yield from square(rng, n, dtype)
    a, power = conditioned(rng, 5, dtype), int(rng.integers(-5, 6))
    yield "{ let (unit, size) = slogdet(a); array([unit, size]) }", {"a": a}, np.array(linalg.slogdet(a))
    yield "eigvalsh(a)", {"a": a}, linalg.eigvalsh(a)
    yield f"matrix_power(a, {power})", {"a": a}, linalg.matrix_power(a, power)
    yield "qr(a).1", {"a": a}, linalg.qr(a)[1]
    m, n = (int(extent) for extent in rng.integers(4, 40, 2))
    for a in random_array(rng, random_shape(rng, 2), dtype), of_rank(rng, m, n, 3, dtype), of_rank(rng, n, m, 2, dtype):
        yield from oblong(a)
        yield from only_arrays(rng, a)
    a, b = (random_array(rng, random_shape(rng), dtype) for _ in range(2))
    yield "outer(a, b)", {"a": a, "b": b}, np.outer(a, b)
    for axes in range(3):
        a = random_array(rng, random_shape(rng, int(rng.integers(2, 4))), dtype)
        b = random_array(rng, a.shape[a.ndim - axes :] + random_shape(rng, 1)[: rng.integers(axes == 0, 2)], dtype)
        yield f"tensordot(a, b, axes = {axes})", {"a": a, "b": b}, np.tensordot(a, b, axes)[()]


def in_kernel(expression, inputs, expected):
    """The same case with fixed arrays, inside a kernel."""
    loads = ""
    for name, a in inputs.items():
        places = np.array([f"{name}{list(index)}" for index in np.ndindex(a.shape)]).reshape(a.shape)
        loads += f"let {name} = {places.tolist()}; ".replace("'", "")
    value = f"tabulate(1, |_| {{ {loads}{expression} }})[0]"
    return f"array({value})" if np.ndim(expected) else value, inputs, expected


def on_fixed(rng, dtype):
    m, n = (int(extent) for extent in rng.integers(1, 5, 2))
    a, b = random_array(rng, m, dtype), random_array(rng, n, dtype)
    yield "outer(a, b)", {"a": a, "b": b}, np.outer(a, b)
    yield "norm(a)", {"a": a}, linalg.norm(a)
    yield from square(rng, int(rng.integers(2, 5)), dtype)
    yield from oblong(of_rank(rng, m, n, int(rng.integers(1, 5)), dtype))


def cases(rng):
    for dtype, tolerance in (np.float32, 1e-4), (np.float64, 1e-12):
        for expression, inputs, expected in on_arrays(rng, dtype):
            expression = expression.replace("scaled(v, w)", "v * w").replace("scaled(u, s)", "u * s")
            yield Case(expression, inputs, expected, tolerance)
    dtype, tolerance = [(np.float32, 1e-4), (np.float64, 1e-12)][rng.integers(2)]
    for expression, inputs, expected in on_fixed(rng, dtype):
        for matrix, weights in "vw", "us":
            ones = f"[1{type_name(dtype)}; {len(inputs['a'])}]"
            expression = expression.replace(f"scaled({matrix}, {weights})", f"{matrix} * outer({ones}, {weights})")
        yield Case(*in_kernel(expression, inputs, expected), tolerance)
