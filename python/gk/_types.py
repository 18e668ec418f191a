"""gk's plain types as NumPy's, and back."""

import functools
import importlib
from typing import Any

import numpy as np

from ._errors import refusal
from ._gk import Descriptor

NUMPY_NAMES = {"bool": "bool", "bf16": "bfloat16", "c64": "complex64", "c128": "complex128"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind, widths in [("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)), ("float", (16, 32, 64))]
    for bits in widths
}
GK_NAMES = {theirs: own for own, theirs in NUMPY_NAMES.items()}


def described(dtype: np.dtype[Any], name: str, flaws: list[str], path: str = "") -> Descriptor:
    """The type with the fields of `dtype`. Where its layout is not that of `dtype`, `flaws` gets the reason."""
    place = f"the field `{path}`" if path else "its element"
    if dtype.subdtype:
        element, shape = dtype.subdtype
        return functools.reduce(Descriptor.repeated, reversed(shape), described(element, name, flaws, path))
    if dtype.fields is None:
        if not dtype.isnative:
            flaws.append(f"{place} has the other byte order; convert it with `astype(dtype.newbyteorder('='))`")
        if dtype.kind == "S" and dtype.itemsize:
            return Descriptor.scalar("u8").repeated(dtype.itemsize)
        if dtype.name not in GK_NAMES:
            raise refusal(f"{place} is `{dtype}`, for which gk has no type")
        return Descriptor.scalar(GK_NAMES[dtype.name])

    inner: dict[str, list[str]] = {field: [] for field in dtype.names or ()}
    paths = {field: f"{path}.{field}".lstrip(".") for field in inner}
    fields = [(field, described(dtype[field], f"{name}_{field}", inner[field], paths[field])) for field in inner]
    record, mend = Descriptor.record(name, fields), "make the dtype with `align=True`"
    for field, offset, _ in record.fields:
        if (given := dtype.fields[field][1]) != offset:
            flaws.append(f"the field `{paths[field]}` is at offset {given}, where gk has it at {offset}; {mend}")
        flaws += inner[field]
    if dtype.itemsize != record.size:
        last = paths[fields[-1][0]]
        flaws.append(
            f"{place} has {dtype.itemsize} bytes, and {record.size} in gk, with the padding after `{last}`; {mend}"
        )
    return record


class _Elements(dict[np.dtype[Any], tuple[Descriptor, str | None]]):
    """The type that each dtype stands for, and the first thing that is wrong with its layout."""

    def __missing__(self, dtype: np.dtype[Any]) -> tuple[Descriptor, str | None]:
        flaws: list[str] = []
        self[dtype] = described(dtype, "Record", flaws), next(iter(flaws), None)
        return self[dtype]


ELEMENTS = _Elements()
#: The same for the record dtypes that gk has made, by their `id`, since those of two types may be equal.
OWN_DTYPES: dict[int, tuple[Descriptor, None]] = {}


def _bfloat16() -> np.dtype[Any]:
    """NumPy has no such type of its own, and then it is two raw bytes."""
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        found = np.dtype("V2")
    return found


@functools.cache
def _record_dtype(descriptor: Descriptor) -> np.dtype[Any]:
    """The cache keeps it alive, and so its `id` its own."""
    prefix = "" if descriptor.name else "f"
    dtype = np.dtype([(prefix + name, dtype_of(ty)) for name, _, ty in descriptor.fields], align=True)
    OWN_DTYPES[id(dtype)] = descriptor, None
    return dtype


def dtype_of(descriptor: Descriptor) -> np.dtype[Any]:
    """From then on, arrays of that dtype are of this very type, whose name and variants a dtype does not have."""
    dtype: np.dtype[Any]
    if descriptor.element:
        element, length = descriptor.element
        inner = dtype_of(element)
        return np.dtype((inner.base, (length, *inner.shape)))
    if str(descriptor) == "bf16":
        dtype = _bfloat16()
    elif descriptor.name in NUMPY_NAMES and (not descriptor.fields or str(descriptor).startswith("Complex<")):
        dtype = np.dtype(NUMPY_NAMES[descriptor.name])
    else:
        dtype = _record_dtype(descriptor)
    ELEMENTS[dtype] = descriptor, None
    return dtype
