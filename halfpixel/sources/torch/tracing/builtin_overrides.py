"""Keep a size's formula through Python's own `int`, `float`, `len`, `min`, `max` and `type`, and through `math`.

Those would return a plain number, branch, or tell a size from an `int`. So each module whose code runs in the trace
gets others under the same names, for as long as it is traced.
"""

import builtins
import math
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, reduce
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import torch

from halfpixel.sizes.formulas import Op, Size
from halfpixel.sources import bytecode
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.internals.sym_nodes import is_traced
from halfpixel.sources.torch.tracing.numbers import as_size, lifted, traced_number
from halfpixel.sources.torch.values import TracedTensor


def _converted(kind: type, op: Op, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs:
        return kind(*args, **kwargs)
    number = args[0].item() if isinstance(args[0], TracedTensor) else args[0]
    return traced_number(op(as_size(number))) if is_traced(number) else kind(number)


def _len(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, TracedTensor) and sized.ndim else len(sized)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], TracedTensor):
        return torch.Tensor
    return args[0].__class__ if len(args) == 1 and is_traced(args[0]) else type(*args, **kwargs)


def _extreme(original: Callable[..., Any], op: Op, *args: Any, **kwargs: Any) -> Any:
    numbers = list(args[0]) if len(args) == 1 else args
    sizes = list(map(as_size, numbers))
    if kwargs or None in sizes or not any(map(is_traced, numbers)):
        return original(numbers, **kwargs)
    # Swin takes the shorter side for its window on the path on which that is the window's size.
    return traced_number(decisions.current().path.simplified(reduce(op, sizes)))


def _map(function: Any, *iterables: Any, **options: Any) -> Any:
    overridden = (override for name, override in BUILTINS.items() if function is getattr(builtins, name))
    return map(next(overridden, function), *iterables, **options)


def _logarithm(size: Size, base: Size | None = None) -> Any:
    return Op.LOG(size) if base is None else Op.LOG(size) / Op.LOG(base)


BUILTINS: dict[str, Callable[..., Any]] = {
    "int": partial(_converted, int, Op.INT),
    "float": partial(_converted, float, Op.FLOAT),
    "len": _len,
    "type": _type,
    "min": partial(_extreme, min, Op.MIN),
    "max": partial(_extreme, max, Op.MAX),
    "map": _map,
}
_MATH: dict[str, Callable[..., Any]] = {
    "sqrt": lifted(Op.SQRT, math.sqrt),
    "isqrt": lifted(lambda size: Op.FLOOR(Op.SQRT(size)), math.isqrt),
    "hypot": lifted(lambda *sizes: Op.SQRT(sum(size * size for size in sizes)), math.hypot),
    "exp": lifted(Op.EXP, math.exp),
    "log": lifted(_logarithm, math.log),
    "log2": lifted(Op.LOG2, math.log2),
    "log10": lifted(Op.LOG10, math.log10),
    "pow": lifted(Op.POWER, math.pow),
    "fabs": lifted(lambda size: Op.FLOAT(Op.ABS(size)), math.fabs),
}
_MATH_MODULE = SimpleNamespace(**vars(math) | _MATH)


class _CalleeName(str):
    """A key among a module's globals that is found only by this thread, and only by code that calls what it finds.

    Everywhere else the name stays the builtin's, as it must in `dtype=int` or `kind is float`.
    """

    __hash__ = str.__hash__

    def __init__(self, name: str) -> None:
        self._thread = threading.get_ident()

    def __eq__(self, other: object) -> bool:
        is_same_text = str.__eq__(self, other) is True
        return is_same_text and threading.get_ident() == self._thread and bytecode.is_loading_callee(sys._getframe(1))


class BuiltinOverrides(ExitStack):
    """Overrides the names that some functions use, until this is left."""

    def __init__(self) -> None:
        super().__init__()
        self._overridden: set[tuple[int, str]] = set()

    def cover(self, frame: FrameType) -> None:
        """Override the names of a function that is about to run."""
        for name in frame.f_code.co_names:
            self._override(frame.f_globals, name, frame.f_code)

    def _override(self, namespace: dict[str, Any], name: str, code: CodeType) -> None:
        own = namespace.get(name)
        if name in BUILTINS and own is None and (id(namespace), name) not in self._overridden:
            self._overridden.add((id(namespace), name))
            key = _CalleeName(name)
            namespace[key] = BUILTINS[name]
            self.callback(namespace.pop, key, None)
        # These give any other caller just what `math` gives.
        elif own is math and not _MATH.keys().isdisjoint(code.co_names):
            self._replace(namespace, name, _MATH_MODULE)
        elif own is not None and name in _MATH and own is getattr(math, name):
            self._replace(namespace, name, _MATH[name])

    def _replace(self, namespace: dict[str, Any], name: str, override: object) -> None:
        self.callback(namespace.__setitem__, name, namespace[name])
        namespace[name] = override
