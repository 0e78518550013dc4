"""The errors that a user can cause, and the wording that they share.

Each stage has a class of its own, and they are siblings: code that goes on after one stage's error sees no other's.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from typing import Any

_LISTED = 4


class HalfpixelError(Exception):
    """The input is wrong or can't be converted. The message says what was found, where, and what to do."""

    exit_code = 2


class SourceError(HalfpixelError):
    """The source rejects an input."""


class ExportError(HalfpixelError):
    """The source can't be traced or exported."""


class RunnerError(HalfpixelError):
    """A runtime or a builder refuses a graph, or fails while it runs one."""


class UnavailableError(HalfpixelError):
    """This machine can't do what was asked: a package or a GPU is missing, or there is too little memory."""

    exit_code = 3


@contextmanager
def stage(kind: type[HalfpixelError]) -> Iterator[None]:
    """Report our own errors as this stage's. A fault of the machine stays one."""
    try:
        yield
    except (kind, UnavailableError):
        raise
    except HalfpixelError as error:
        raise kind(str(error)) from error


def require(module: str, install: str, *, purpose: str) -> Any:
    """Import an optional module. `install` is what pip must be given to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(f"{purpose} needs {module} ({error}); run: pip install '{install}'") from error


def suggest(word: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, then all of them."""
    spelled = {choice.casefold(): choice for choice in valid}
    nearest = get_close_matches(str(word).casefold(), spelled, n=1, cutoff=0.5)
    hint = f"did you mean '{spelled[nearest[0]]}'? " if nearest else ""
    return f"{hint}Valid: {', '.join(spelled.values()) or 'none'}"


def listed(names: Sequence[str]) -> str:
    """The first few of some names, and how many more there are."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more


def summary(error: BaseException) -> str:
    """Another library's exception in one line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:500]}" if lines else type(error).__name__


@contextmanager
def failing_as(context: str) -> Iterator[None]:
    """Report whatever other people's code or files raise as our own error."""
    try:
        yield
    except HalfpixelError:
        raise
    except Exception as error:
        raise HalfpixelError(f"{context}: {summary(error)}") from error


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Put advice behind our own errors."""
    try:
        yield
    except HalfpixelError as error:
        raise type(error)(f"{error}{advice}") from error


@contextmanager
def located(where: str) -> Iterator[None]:
    """Put a place in front of our own errors."""
    try:
        yield
    except HalfpixelError as error:
        raise type(error)(f"{where}: {error}") from error
