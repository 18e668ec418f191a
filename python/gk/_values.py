"""The classes of structs and enums, and their values."""

import dataclasses
import operator
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from ._errors import refusal
from ._gk import Descriptor
from ._types import ELEMENTS, GK_NAMES, NUMPY_NAMES, dtype_of

# The name of a type, that of a variant if it is one, and the names of the fields.
_Key = tuple[str, str | None, tuple[str, ...]]


class _StructType(type):
    """Two classes with the same names stand for one type, since each module and result may have its own."""

    _key: _Key
    _descriptor: Descriptor | None

    @property
    def dtype(cls) -> np.dtype[Any]:
        """NumPy's type for arrays of it."""
        if cls._descriptor is None:
            raise AttributeError(f"`{cls.__name__}` is generic or holds arrays, and so has no dtype")
        return dtype_of(cls._descriptor)

    def __instancecheck__(cls, value: object) -> bool:
        if not isinstance(type(value), _StructType) or cls is Struct:
            return super().__instancecheck__(value)
        own, other = cls._key, type(value)._key  # type: ignore[attr-defined]
        return bool(own == other or own == (other[0], None, ()))


class Struct(tuple[Any, ...], metaclass=_StructType):
    """A value of a struct, or of a variant of an enum: a named tuple whose numbers have gk's types.

    It is built by position, by keyword or from a dict. Nested values may be tuples or dicts.
    """

    __module__ = "gk"
    __slots__ = ()
    _key: ClassVar[_Key] = ("", None, ())
    _descriptor: ClassVar[Descriptor | None] = None
    _fields: ClassVar[tuple[str, ...]] = ()
    _defaults: ClassVar[Mapping[str, object]] = {}

    def __new__(cls, /, *args: Any, **named: Any) -> Self:
        (name, variant, fields), shown = cls._key, cls.__qualname__
        whole = _as_fields(args[0]) if len(args) == 1 and not named else None
        if whole is not None and (len(fields) != 1 or list(whole) == list(fields)):
            args, named = (), dict(whole)
        if len(args) > len(fields):
            raise refusal(f"`{shown}` has {len(fields)} fields, and this gives {len(args)}")
        for field in named:
            if field not in fields[len(args) :]:
                raise refusal(
                    f"`{shown}` is given `{field}` twice" if field in fields else f"`{shown}` has no field `{field}`"
                )
        given = {**cls._defaults, **dict(zip(fields, args, strict=False)), **named}
        if missing := [field for field in fields if field not in given]:
            raise refusal(f"the field `{missing[0]}` of `{shown}` is missing")
        value = super().__new__(cls, [given[field] for field in fields])
        if cls._descriptor and cls._descriptor.variants and not variant:
            raise refusal(f"`{name}` is an enum, whose values are its variants")
        return super().__new__(cls, cls._descriptor.rounded(value)) if cls._descriptor else value

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, /, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**self._asdict() | changes)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"`{type(self).__qualname__}` has no field `{name}`")

    def __eq__(self, other: object) -> bool:
        return getattr(other, "_key", self._key) == self._key and super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        parts = [repr(value) if name.isdigit() else f"{name}={value!r}" for name, value in self._asdict().items()]
        return type(self).__qualname__ + (f"({', '.join(parts)})" if parts else "")

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        name, variant, fields = self._key
        return rebuilt, (name, None, variant, fields, tuple(self))


_CLASSES: weakref.WeakValueDictionary[_Key, type[Struct]] = weakref.WeakValueDictionary()


def make_class(
    name: str,
    descriptor: Descriptor | None,
    variant: str | None,
    fields: Iterable[str],
    namespace: Mapping[str, object] | None = None,
) -> type[Struct]:
    key = (name, variant, tuple(fields))
    members = {"__slots__": (), "__module__": "gk", **(namespace or {})}
    members |= {field: property(operator.itemgetter(index)) for index, field in enumerate(key[2])}
    members |= {"_key": key, "_descriptor": descriptor, "_fields": key[2], "__match_args__": key[2]}
    members["__qualname__"] = f"{name}.{variant}" if variant else name
    made: Any = _StructType(variant or name, (Struct,), members)
    return adopt_class(made)


def adopt_class(cls: type[Struct]) -> type[Struct]:
    """Results of its type are of this class from now on."""
    _CLASSES[cls._key] = cls
    return cls


def rebuilt(
    name: str, descriptor: Descriptor | None, variant: str | None, fields: Sequence[str], values: Sequence[object]
) -> Struct:
    """A value that gk has given, or that was pickled."""
    known = _CLASSES.get((name, variant, tuple(fields)))
    is_other = known and descriptor and known._descriptor != descriptor
    if known is None or is_other and _layout(known._descriptor) != _layout(descriptor):
        known = make_class(name, descriptor, variant, fields)
    return tuple.__new__(known, values)


def _layout(descriptor: Descriptor | None) -> object:
    if descriptor is None:
        return None
    parts = [(name, _layout(ty)) for name, _, ty in descriptor.fields]
    element = descriptor.element and _layout(descriptor.element[0])
    return str(descriptor), element, [name for name, _ in descriptor.variants], parts


def _as_fields(given: Any) -> Mapping[str, Any] | None:
    if isinstance(given, Mapping):
        return given
    if isinstance(given, np.void) and given.dtype.names:
        return {name: given[name] for name in given.dtype.names}
    if dataclasses.is_dataclass(given) and not isinstance(given, type):
        return {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
    return None


def _stand_in(given: Any) -> object | None:
    """A dict or a tuple of its parts."""
    if isinstance(given, Struct):
        return given._asdict()
    if isinstance(given, complex):
        return {"re": given.real, "im": given.imag}
    if (fields := _as_fields(given)) is not None:
        return dict(fields)
    return tuple(given) if isinstance(given, tuple) else None


def as_argument(given: Any) -> object | None:
    """What stands for `given` in a call, if it is a value with parts."""
    if isinstance(given, Struct) and given._descriptor:
        return given._descriptor.value(given)
    if isinstance(given, Struct) and given._key[1]:
        raise TypeError(f"`{given._key[0]}` is an enum that is generic or holds arrays, and cannot be passed")
    return _stand_in(given)


def plain(given: Any) -> tuple[str | None, object]:
    """What stands for `given` in a plain value, after its variant if it has one."""
    if (parts := _stand_in(given)) is not None:
        return given._key[1] if isinstance(given, Struct) else None, parts
    if isinstance(given, bytes):
        return None, list(given)
    if hasattr(given, "tolist") and type(listed := given.tolist()) is not type(given):
        return None, listed
    raise refusal(f"a `{type(given).__name__}` that is {given!r:.40} cannot be a part of a plain value")


def generics_text(generics: Any) -> list[str]:
    """Generic arguments as a script would write them."""

    def text(one: Any) -> str:
        if isinstance(one, str | int | np.integer):
            return str(one)
        if isinstance(one, _StructType):
            return one.__name__
        if (name := str(one).removeprefix("torch.")) in GK_NAMES:
            return GK_NAMES[name]
        try:
            descriptor, _ = ELEMENTS[np.dtype(one)]
        except TypeError:
            raise refusal(f"{one!r} is neither a type nor a number") from None
        return descriptor.name if descriptor.name in NUMPY_NAMES else str(descriptor)

    return [text(one) for one in (generics if type(generics) is tuple else (generics,))]
