"""Arithmetic, functions and products of complex arrays."""

import numpy as np
from compare import Case, random_array, random_shape

FUNCTIONS = {"conj": np.conj, "abs": np.abs, "arg": np.angle, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
PRODUCTS = [((3, 5), (5, 2)), ((4, 3), (3,)), ((3,), (3, 4)), ((7,), (7,)), ((2, 3, 4), (2, 4, 5)), ((2, 0), (0, 3))]


def cases(rng):
    for dtype, real, tolerance in [(np.complex64, np.float32, 1e-6), (np.complex128, np.float64, 2e-15)]:
        shape = random_shape(rng, least=1)
        a, b, x = random_array(rng, shape, dtype), random_array(rng, shape[-1:], dtype), random_array(rng, shape, real)
        for name, function in FUNCTIONS.items():
            yield Case(f"{name}(a)", {"a": a}, function(a), tolerance)
        for sign, operator in OPERATORS.items():
            yield Case(f"a {sign} b", {"a": a, "b": b}, operator(a, b), tolerance)
            yield Case(f"a {sign} x", {"a": a, "x": x}, operator(a, x), tolerance)
            yield Case(f"2.5 {sign} a", {"a": a}, operator(2.5, a), tolerance)
        yield Case("-a", {"a": a}, -a)
        yield Case("polar(x, 3.0 * x)", {"x": x}, x * np.exp(1j * (3 * x)), tolerance)
        yield Case("sum(a + 1.0)", {"a": a}, np.sum(a + 1), 10 * tolerance)
        for left, right in PRODUCTS:
            a, b = random_array(rng, left, dtype), random_array(rng, right, dtype)
            yield Case("matmul(a, b)", {"a": a, "b": b}, a @ b, 10 * tolerance)
