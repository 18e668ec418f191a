"""Reductions of everything and along an axis."""

import numpy as np
from compare import Case, random_array, random_axis, random_shape

EXACT = ["min", "max", "argmin", "argmax", "any", "all", "count_nonzero"]
ROUNDED = ["sum", "prod", "mean", "var", "std"]


def reduction(rng, name, shape, form):
    a = random_array(rng, shape)
    options = {"axis": random_axis(rng, a.ndim)} if form != "whole" else {}
    if rng.random() < 0.3:
        options["keepdims"] = True
    if name in ("var", "std") and a.shape[options.get("axis", 0)] > 1:
        options["ddof"] = 1
    text = "".join(f", {key} = {str(value).lower()}" for key, value in options.items())
    own_type = {"dtype": a.dtype} if name in ("sum", "prod") else {}
    is_fused = form == "whole" and rng.random() < 0.5
    expected = getattr(np, name)(a + a if is_fused else a, **options, **own_type)
    tolerance = {"f": 2e-4, "d": 1e-12}.get(np.asarray(expected).dtype.char, 0) if name in ROUNDED else 0
    return Case(f"{name}({'a + a' if is_fused else 'a'}{text})", {"a": a}, expected, tolerance)


def cases(rng):
    for name in EXACT + ROUNDED:
        least = 0 if name in ("sum", "prod", "any", "all", "count_nonzero") else 1
        for form in ["whole", "whole", "axis", "axis"]:
            yield reduction(rng, name, random_shape(rng, rng.integers(1, 4), least), form)
    for name in ["sum", "argmax", "var"]:
        for shape in [(5000, 3), (2, 4099), (3, 131, 70), (70, 65)]:
            yield reduction(rng, name, shape, "axis")
