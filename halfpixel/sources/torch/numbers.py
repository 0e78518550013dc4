"""Where a SymInt or a SymFloat behaves otherwise than the number that it stands for, make it behave alike."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from halfpixel.sizes.formulas import Op
from halfpixel.sources.torch.stand_ins import number_for
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.user_code import is_users, looks_up

Method = Callable[..., Any]

_COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")


@contextmanager
def as_plain_numbers(symbols: Symbols) -> Iterator[None]:
    """While this is active, the model's own code can't tell a symbolic size from a plain one by these means."""
    methods = {(torch.SymFloat, "__floordiv__"): _floor_division(symbols, torch.SymFloat.__floordiv__)}
    for kind, plain in ((torch.SymInt, int), (torch.SymFloat, float)):
        methods[kind, "__getattribute__"] = _passing_for(plain)
        methods[kind, "__hash__"] = _hashing(plain, kind.__hash__)
        # NumPy rounds an object by this method.
        methods[kind, "rint"] = lambda size: torch.sym_float(round(size))
        methods |= {(kind, name): _deciding(symbols, getattr(kind, name)) for name in _COMPARISONS}
    with ExitStack() as patches:
        for (kind, name), method in methods.items():
            patches.enter_context(patch.object(kind, name, method, create=True))
        yield


def _passing_for(plain: type) -> Method:
    """`isinstance` believes an object's `__class__`."""

    def attribute(size: object, name: str) -> Any:
        if name == "__class__":
            frame = sys._getframe(1)
            asker = frame.f_back if frame.f_code.co_name == "__instancecheck__" else frame
            if asker and is_users(asker.f_code.co_filename):
                return plain
        return object.__getattribute__(size, name)

    return attribute


def _hashing(plain: type, original: Method) -> Method:
    """A size that is looked up in a set or a dict is needed as a plain number."""

    def hashed(size: Any) -> Any:
        frame = sys._getframe(1)
        return hash(plain(size)) if is_users(frame.f_code.co_filename) and looks_up(frame) else original(size)

    return hashed


def _deciding(symbols: Symbols, compare: Method) -> Method:
    """A comparison gives a plain truth. PyTorch takes no symbolic one for a flag such as `is_causal`."""

    def compared(size: Any, other: Any) -> Any:
        truth = compare(size, other)
        is_users_own = isinstance(truth, torch.SymBool) and is_users(sys._getframe(1).f_code.co_filename)
        return bool(truth) if is_users_own and symbols.size_of(truth) is not None else truth

    return compared


def _floor_division(symbols: Symbols, original: Method) -> Method:
    """Python's `//` on floats. PyTorch takes the floor of the quotient, which for `1 // 0.1` is 10 and not 9."""

    def divided(dividend: Any, divisor: Any) -> Any:
        a, b = symbols.size_of(dividend), symbols.size_of(divisor)
        if a is None or b is None:
            return original(dividend, divisor)
        return number_for(symbols.algebra.apply(Op.FLOOR_DIVIDE, a, b))

    return divided
