"""Math functions on arrays. tests/math_accuracy measures their errors more finely."""

import math

import numpy as np
from compare import Case, random_array, random_shape

UNARY = {"asinh": np.asinh, "acosh": np.acosh, "atanh": np.atanh, "cbrt": np.cbrt}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 1e-45, 5e-324, np.inf, -np.inf, np.nan]


def cases(rng):
    np.seterr(all="ignore")
    for dtype in np.float32, np.float64:
        tolerance, shape = 8 * float(np.finfo(dtype).eps), random_shape(rng, least=1)
        a, b = 2 * random_array(rng, shape, dtype), random_array(rng, shape[-1:], dtype)
        for name, function in UNARY.items():
            yield Case(f"{name}(a)", {"a": a}, function(a), tolerance)
        yield Case("log_add_exp(a, b)", {"a": a, "b": b}, np.logaddexp(a, b), tolerance)
        n = random_array(rng, shape, rng.choice([np.uint8, np.int32, np.int64]))
        yield Case("pow(a, n)", {"a": a, "n": n}, (a.astype(float) ** n).astype(dtype), tolerance)

        a = np.array([*SPECIAL, *rng.normal(size=5)], dtype)
        yield Case("is_inf(a)", {"a": a}, np.isinf(a))
        yield Case("signbit(a)", {"a": a}, np.signbit(a))
        yield Case("next_after(a, b)", {"a": a, "b": a[:, None]}, np.nextafter(a, a[:, None]))

    # These are quotients, so that every element is judged by its own size.
    near_zeros = rng.choice([1, 2], 50) + rng.normal(size=50) * 1e-6
    x = np.concatenate([rng.uniform(-170, 171, 300), rng.uniform(-2, 30, 300), near_zeros])
    yield Case("gamma(x) / y", {"x": x, "y": np.vectorize(math.gamma)(x)}, np.ones_like(x), 1e-13)
    x = np.concatenate([rng.uniform(-300, -20, 100), rng.uniform(3, 50, 100), 10 ** rng.uniform(-300, 300, 100)])
    yield Case("lgamma(x) / y", {"x": x, "y": np.vectorize(math.lgamma)(x)}, np.ones_like(x), 1e-12)
