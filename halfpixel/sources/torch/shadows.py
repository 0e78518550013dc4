"""Keep a size symbolic through Python's own `int`, `float`, `len`, `min` and `max`, and the roots of `math`.

Those either return a plain number or branch. Where a model is seen to give them a size, its module gets others under
the same names, for as long as it is traced.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from halfpixel.sources.torch.numbers import as_plain_numbers
from halfpixel.sources.torch.stand_ins import at_home
from halfpixel.sources.torch.symbols import SYMBOLIC, Symbols

Namespace = dict[str, Any]


class _Shadow(type):
    """The class of a shadow of `int` or `float`, which passes for that type wherever it is not called."""

    original: type
    convert: Callable[[Any], Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (isinstance(args[0], SYMBOLIC) or torch.is_tensor(args[0])):
            return cls.convert(args[0].item() if torch.is_tensor(args[0]) else args[0])
        return cls.original(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original | (torch.SymInt if cls.original is int else torch.SymFloat))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.original)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.original

    def __hash__(cls) -> int:
        return hash(cls.original)


def _shadow_of(original: type, convert: Callable[[Any], Any]) -> type:
    def converted(number: Any) -> Any:
        return convert(number * 1 if isinstance(number, torch.SymBool) else number)

    members = {"original": original, "convert": staticmethod(converted), "dtype": np.dtype(original)}
    return _Shadow(original.__name__, (original,), members)


def _length(sized: Any) -> Any:
    return sized.shape[0] if torch.is_tensor(sized) and sized.ndim else len(sized)


def _extreme(name: str, pick: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not torch.is_tensor(args[0]):
        args = (list(args[0]),)
    numbers = args[0] if len(args) == 1 else args
    if kwargs or torch.is_tensor(numbers) or not any(isinstance(number, SYMBOLIC) for number in numbers):
        return getattr(builtins, name)(*args, **kwargs)
    # Swin takes the shorter side for its window on the way on which that is the window's size.
    return at_home(reduce(pick, numbers))


def _lifted(original: Callable[[float], float], name: str, number: Any) -> Any:
    return getattr(torch.sym_float(number), f"__sym_{name}__")() if isinstance(number, SYMBOLIC) else original(number)


_ROOTS = {name: partial(_lifted, getattr(math, name), name) for name in ("sqrt", "log2")}
# By name: what a module has that freezes a size, and what it gets in its place.
_OF_VALUES = {
    "int": (int, _shadow_of(int, torch.sym_int)),
    "float": (float, _shadow_of(float, torch.sym_float)),
    "len": (len, _length),
    "math": (math, SimpleNamespace(**vars(math) | _ROOTS)),
    **{name: (getattr(math, name), lifted) for name, lifted in _ROOTS.items()},
}
_OF_TRUTHS = {
    "min": (min, partial(_extreme, "min", torch.sym_min)),
    "max": (max, partial(_extreme, "max", torch.sym_max)),
}


class Shadows:
    """The names that are shadowed, each in some module's namespace, and those that were found since."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, str], tuple[Namespace, Any]] = {}
        self._found: dict[tuple[int, str], tuple[Namespace, Any]] = {}
        self._met: set[tuple[int, str]] = set()

    @property
    def has_found(self) -> bool:
        return bool(self._found)

    def notice(self, frame: FrameType | None, *, asks_value: bool) -> None:
        """This frame has asked for a size's value, or else for a truth. Note the names that it may have called."""
        if frame is None:
            return
        namespace = frame.f_globals
        for name, (original, shadow) in (_OF_VALUES if asks_value else _OF_TRUTHS).items():
            key = id(namespace), name
            if name in frame.f_code.co_names and namespace.get(name, original) is original and key not in self._met:
                self._met.add(key)
                self._found[key] = namespace, shadow

    @contextmanager
    def trying_found(self) -> Iterator[Callable[[], None]]:
        """Shadow what was found too. It is dropped afterwards, unless the function that this gives is called."""
        found, self._found = self._found, {}
        before, self._kept = self._kept, self._kept | found
        try:
            yield lambda: before.update(found)
        finally:
            self._kept = before

    @contextmanager
    def active(self, symbols: Symbols) -> Iterator[None]:
        """While this is active, a size behaves in the model's code as the plain number would."""
        with ExitStack() as patches:
            for (_, name), (namespace, shadow) in self._kept.items():
                patches.callback(_restore, namespace, name, namespace.get(name))
                namespace[name] = shadow
            patches.enter_context(as_plain_numbers(symbols))
            yield


def _restore(namespace: Namespace, name: str, own: object) -> None:
    del namespace[name]
    if own is not None:
        namespace[name] = own
