"""Modules: checked source, with its items as attributes."""

import inspect
import keyword
import os
from collections.abc import Iterable
from typing import Any

from ._errors import Error, MissingItem, refusal
from ._gk import Descriptor, Function, Script
from ._values import Struct, adopt_class, make_class

# A parameter, field or variant: its name, type and default, and the names of its own fields.
_Member = tuple[str, str, str | None, list[str]]


class _Text(str):
    """gk's own words in a Python signature."""

    def __repr__(self) -> str:
        return str(self)


def _signature(params: list[_Member]) -> inspect.Signature | None:
    """`None` if Python cannot have such parameters."""
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    try:
        return inspect.Signature(
            [
                inspect.Parameter(name, kind, annotation=_Text(ty), default=_Text(default) if default else empty)
                for name, ty, default, _ in params
            ]
        )
    except ValueError:
        return None


def _function(script: Script, name: str, forms: list[tuple[str, str, list[_Member]]]) -> Function:
    function = script.function(name)
    docs = "\n\n".join(f"{doc}\n\n{signature}".strip() for signature, doc, _ in forms)
    signature = _signature(forms[0][2]) if len(forms) == 1 else None
    vars(function).update(__name__=name, __qualname__=name, __doc__=docs, __signature__=signature)
    return function


def _enum(name: str, descriptor: Descriptor | None, doc: str, variants: list[_Member]) -> type[Struct]:
    classes = {variant: make_class(name, descriptor, variant, fields) for variant, _, _, fields in variants}
    members = {variant: made if made._fields else made() for variant, made in classes.items()}
    return make_class(name, descriptor, None, [], {"__doc__": doc, **members})


class Module:
    """Checked source. Its kernels, functions, structs, enums and constants are its attributes."""

    __module__ = "gk"

    def __init__(self, script: Script, types: Iterable[type[Struct]] = ()) -> None:
        self.__script = script
        given = {ty._key: ty for ty in types}
        functions: dict[str, list[tuple[str, str, list[_Member]]]] = {}
        items: dict[str, object] = {}
        # Its own items come first, and hide those that it imports.
        for kind, name, signature, doc, members in reversed(script.declarations()):
            if kind == "function":
                functions.setdefault(name, []).insert(0, (signature, doc, members))
            elif kind == "struct":
                fields = [member[0] for member in members]
                # The caller's own class has its methods and defaults.
                own = given.get((name, None, tuple(fields)))
                made = own or make_class(name, script.descriptor(name), None, fields, {"__doc__": doc})
                items[name] = adopt_class(made)
            elif kind == "enum":
                items[name] = _enum(name, script.descriptor(name), doc, members)
            elif kind == "constant":
                items[name] = script.constant(name)
        items |= {name: _function(script, name, forms) for name, forms in functions.items()}
        vars(self).update({f"{name}_": item for name, item in items.items() if keyword.iskeyword(name)} | items)

    def __getattr__(self, name: str) -> Any:
        """The library's functions are found when they are asked for."""
        if name.startswith("_"):
            raise MissingItem(f"error: there is no item named `{name}`")
        try:
            return vars(self).setdefault(name, self.__script.function(name))
        except Error as error:
            raise MissingItem(str(error), error.kind, error.reports) from None

    def __repr__(self) -> str:
        return f"<gk module of {', '.join(sorted(public_items(self))) or 'nothing'}>"


def public_items(module: Module) -> dict[str, Any]:
    return {name: item for name, item in vars(module).items() if not name.startswith("_")}


def checked(path: object, text: object, device: object, types: Iterable[type[Struct]]) -> tuple[Script, Module]:
    types = list(types) if isinstance(types, Iterable) else [types]
    if not all(isinstance(getattr(ty, "_descriptor", None), Descriptor) for ty in types):
        raise refusal("`types` takes a list of plain structs, such as `gk.struct` makes")
    if (
        not isinstance(path, str | os.PathLike)
        or not isinstance(text, str | None)
        or not isinstance(device, str | None)
    ):
        raise refusal("a source, its path and the name of a device are each a `str`")
    try:
        script = Script(path, text, device, [ty._descriptor for ty in types if ty._descriptor])
    except UnicodeError as error:
        raise refusal(f"this is not valid text: {error}") from None
    return script, Module(script, types)


def compile(
    source: str, *, device: str | None = None, types: Iterable[type[Struct]] = (), name: str = "<source>"
) -> Module:
    """Checks `source`. Its statements do not run, and each kernel is compiled when it is first called.

    `device` is where a call with no arrays runs: "auto", "cuda", "cuda:N", "cpu" or "debug". With "debug", calls on the
    host's arrays run there too. `types` are structs that the source may name. Errors show `name`, and imports are
    relative to its folder.
    """
    return checked(name, source if source is not None else b"", device, types)[1]


def load(path: str | os.PathLike[str], *, device: str | None = None, types: Iterable[type[Struct]] = ()) -> Module:
    """Like `compile`, for a file."""
    return checked(path, None, device, types)[1]
