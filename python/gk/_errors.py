"""Errors and warnings."""

import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

_Place = tuple[str, int, int, int, int]


class Location(NamedTuple):
    """A range of a source. Lines and characters are counted from 1, and the end is the first character after it."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


class Report(NamedTuple):
    """One thing that is wrong: the bare message, its place, and the calls that led to a fault, innermost first."""

    message: str
    location: Location | None = None
    calls: tuple[Location, ...] = ()


class Error(Exception):
    """Any failure of gk. Its text is the whole message, with the source lines.

    `kind` is "refused", "fault", "cancelled", "exited" or "internal". `reports` has each error of a compile, and
    `message`, `file`, `line` and `column` are those of the first.
    """

    __module__ = "gk"

    def __init__(self, text: str, kind: str = "refused", reports: Sequence[Report] = ()) -> None:
        super().__init__(text)
        self.kind = kind
        self.reports = tuple(reports) or (Report(text),)
        self.message, location, _ = self.reports[0]
        self.file = location.file if location else None
        self.line = location.line if location else None
        self.column = location.column if location else None


class MissingItem(Error, AttributeError):
    """It is an `AttributeError` too, so that `hasattr` works on a module."""


class Warning(UserWarning):
    """A probable mistake in a source, or a GPU that cannot be used."""

    __module__ = "gk"


def reported(text: str, kind: str, reports: list[tuple[str, _Place | None, list[_Place]]]) -> Error:
    made = [
        Report(message, Location(*place) if place else None, tuple(Location(*call) for call in calls))
        for message, place, calls in reports
    ]
    return Error(text, kind, made)


def refusal(message: str) -> Error:
    return Error(f"error: {message}", reports=[Report(message)])


def reason(error: Exception) -> str:
    """Why an argument could not be converted, as a part of a longer message."""
    return error.message if isinstance(error, Error) else str(error) or type(error).__name__


def warn(text: str) -> None:
    """Names the first caller outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, Warning, stacklevel=level)
