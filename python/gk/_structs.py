"""`gk.struct`: types that Python describes."""

import dataclasses
import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any, overload

import numpy as np

from ._errors import Error, refusal
from ._gk import Descriptor
from ._types import NUMPY_NAMES, described
from ._values import Struct, make_class

_FIXED_ARRAY = re.compile(r"\[(.+);\s*(\d+(?:\s*,\s*\d+)*)\s*\]")
_MAX_DEPTH = 64


def _repeated(element: Descriptor, shape: Any) -> Descriptor:
    lengths = [int(length) for length in (shape if isinstance(shape, tuple | list) else [shape])]
    return functools.reduce(Descriptor.repeated, reversed(lengths), element)


def _annotations(cls: type) -> dict[str, Any]:
    return {name: ty for base in reversed(cls.__mro__) for name, ty in inspect.get_annotations(base).items()}


def _descriptor(ty: Any, name: str, scope: dict[str, Any], depth: int = 0) -> Descriptor:
    """`name` is for a struct that has none, and `scope` for annotations that are text."""

    def inner(part: Any, part_name: str = name) -> Descriptor:
        return _descriptor(part, part_name, scope, depth + 1)

    if depth > _MAX_DEPTH:
        raise refusal(f"this type nests more than {_MAX_DEPTH} deep")
    if isinstance(ty, type) and issubclass(ty, Struct) and ty._descriptor:
        return ty._descriptor
    if isinstance(ty, Mapping):
        return Descriptor.record(name, [(str(field), inner(part, f"{name}_{field}")) for field, part in ty.items()])
    if isinstance(ty, type) and not issubclass(ty, np.generic) and (fields := _annotations(ty)):
        return inner(fields, ty.__name__ if depth else name)
    if isinstance(ty, str):
        if ty in NUMPY_NAMES:
            return Descriptor.scalar(ty)
        if fixed := _FIXED_ARRAY.fullmatch(ty):
            return _repeated(inner(fixed[1].strip()), fixed[2].split(","))
        if scope:
            return _descriptor(_evaluated(ty, scope), name, scope if ty[:1] in "'\"(" else {}, depth + 1)
    if isinstance(ty, tuple) and len(ty) == 2:
        return _repeated(inner(ty[0]), ty[1])
    if typing.get_origin(ty) is tuple and len(set(parts := typing.get_args(ty))) == 1:
        return inner(parts[0]).repeated(len(parts))
    flaws: list[str] = []
    found = described(np.dtype(ty), name, flaws)
    if flaws:
        raise refusal(f"`{name}`: {flaws[0]}")
    return found


def _evaluated(annotation: str, scope: dict[str, Any]) -> Any:
    """Text that is no expression may still be one of NumPy's names for a type."""
    try:
        return eval(annotation, scope)
    except (NameError, SyntaxError):
        return annotation


def _defaults(cls: type) -> dict[str, Any]:
    """A named tuple, and a dataclass with slots, have something else under a field's name."""
    if dataclasses.is_dataclass(cls):
        return {it.name: it.default for it in dataclasses.fields(cls) if it.default is not dataclasses.MISSING}
    own = getattr(cls, "_field_defaults", vars(cls))
    return {field: own[field] for field in _annotations(cls) if field in own}


def _made(fields: Any, name: str | None, scope: dict[str, Any]) -> type[Struct]:
    is_class = isinstance(fields, type)
    name = name or (fields.__name__ if is_class else "Struct")
    try:
        descriptor = _descriptor(fields, name, scope if is_class else {})
    except Error:
        raise
    except (TypeError, ValueError, OverflowError, AttributeError, SyntaxError) as error:
        raise refusal(f"cannot make the struct `{name}`: {error}") from error
    names = [field for field, _, _ in descriptor.fields]
    if not names or descriptor.name != name:
        raise refusal(f"a struct is made from fields, and `{descriptor}` is a type already")
    own = dict(vars(fields)) if is_class else {}
    methods = {key: value for key, value in own.items() if key in ("__doc__", "__module__") or key[:2] != "__"}
    return make_class(name, descriptor, None, names, methods | {"_defaults": _defaults(fields) if is_class else {}})


@overload
def struct(fields: None = None, name: str | None = None) -> Callable[[Any], type[Struct]]: ...
@overload
def struct(fields: Any, name: str | None = None) -> type[Struct]: ...
def struct(fields: Any = None, name: str | None = None) -> Any:
    """Makes a struct from a dict, a NumPy dtype or an annotated class. It is a decorator too.

    A field's type is gk's name for one, such as "f32" or "[u8; 3]", anything that `numpy.dtype` takes, a pair of a type
    and a length, another struct, or a dict. A script can name it if it is in the `types` of `gk.compile`.
    """
    caller = sys._getframe(1)
    scope = {**caller.f_globals, **caller.f_locals}
    return functools.partial(_made, name=name, scope=scope) if fields is None else _made(fields, name, scope)
