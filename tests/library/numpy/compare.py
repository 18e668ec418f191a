"""Compares gk's library with NumPy: `compare.py GK TOPIC [SEED]`.

A topic is a file here whose `cases(rng)` yields `Case`s. Each input reaches gk as a view with random strides.
"""

import importlib
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

NAMES = {"b1": "bool", "c8": "c64", "c16": "c128"}
NUMBERS = [np.uint8, np.int32, np.int64, np.float32, np.float64]


@dataclass
class Case:
    expression: str
    inputs: dict
    expected: object
    # Relative to the greatest expected magnitude.
    tolerance: float = 0.0


def type_name(dtype):
    dtype = np.dtype(dtype)
    return NAMES.get(f"{dtype.kind}{dtype.itemsize}", f"{dtype.kind}{8 * dtype.itemsize}")


def random_shape(rng, rank=None, least=0):
    extents = [extent for extent in [0, 1, 1, 2, 2, 3, 3, 5, 8, 17] if extent >= least]
    return tuple(int(extent) for extent in rng.choice(extents, rank or rng.integers(1, 5)))


def random_array(rng, shape, dtype=None):
    dtype = np.dtype(dtype or rng.choice(NUMBERS))
    if dtype.kind == "c":
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
    if dtype.kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(-9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 10, shape).astype(dtype)


def random_axis(rng, rank):
    return int(rng.integers(-rank, rank))


def as_view(rng, array, path):
    """Saves other elements, and gives gk's expression for the view of them that is `array`."""
    text = "{}"
    if rng.random() < 0.3:
        axis = random_axis(rng, array.ndim)
        array, text = np.flip(array, axis), text.format(f"flip({{}}, axis = {axis})")
    if rng.random() < 0.3:
        order = rng.permutation(array.ndim)
        array, text = array.transpose(np.argsort(order)), text.format(f"permute({{}}, {order.tolist()})")
    if rng.random() < 0.2:
        array = np.repeat(array, 2, axis=-1)
        text = text.format(f"{{}}[{'.., ' * (array.ndim - 1)}0..{array.shape[-1]} step 2]")
    np.save(path, np.ascontiguousarray(array))
    return text.format(f'load::<{type_name(array.dtype)}, {array.ndim}>("{path.name}")')


def difference(case, found):
    expected = np.atleast_1d(case.expected)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"it is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
    if case.tolerance:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        agrees = np.allclose(found, expected, rtol=0, atol=case.tolerance * scale, equal_nan=True)
    else:
        agrees = np.array_equal(found, expected, equal_nan=expected.dtype.kind in "fc")
    return None if agrees else f"it is\n{found}\nnot\n{expected}"


def main(gk, topic, seed="1"):
    rng = np.random.default_rng(int(seed))
    cases = list(importlib.import_module(topic).cases(rng))
    assert cases
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for number, case in enumerate(cases):
            views = {name: as_view(rng, array, folder / f"{name}{number}.npy") for name, array in case.inputs.items()}
            inputs = " ".join(f"let mut {name} = {view};" for name, view in views.items())
            result = case.expression if np.ndim(case.expected) else f"array([{case.expression}])"
            lines.append(f'{{ {inputs} save("{number}.npy", {result}); }}')
        (folder / "cases.gk").write_text("\n".join(lines))
        subprocess.run([Path(gk).resolve(), "run", "cases.gk"], cwd=folder, check=True)
        found = (difference(case, np.load(folder / f"{number}.npy")) for number, case in enumerate(cases))
        failures = [f"{line}\n{why}" for line, why in zip(lines, found, strict=True) if why]
    if failures:
        sys.exit("\n\n".join(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
