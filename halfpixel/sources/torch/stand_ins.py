"""Two operators of our own, which carry through PyTorch's exporter what its own operators can't."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from halfpixel.sizes.formulas import Formula, Size
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.torch.tensors import in_channels_last, is_traced_channels_last

_LIBRARY = torch.library.Library("halfpixel", "DEF")
_LIBRARY.define("size(int number) -> Scalar")
_LIBRARY.define(
    "resize(Tensor x, SymInt[] output_size, Tensor[] steps, str mode, bool align_corners, bool antialias) -> Tensor"
)
# The formula with this number. Its nodes are ours to write, since the exporter would round in float32.
SIZE = torch.ops.halfpixel.size.default
# A resize or an adaptive pooling whose sizes and steps may all be symbolic. ATen's would freeze them.
RESIZE = torch.ops.halfpixel.resize.default


class Numbering:
    """The formulas of one export, by the numbers that `SIZE` takes."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.formulas: list[Formula] = []

    def number_of(self, formula: Formula) -> int:
        if formula not in self.formulas:
            self.formulas.append(formula)
        return self.formulas.index(formula)


_CURRENT: ContextVar[Numbering] = ContextVar("numbering")


@contextmanager
def numbering(symbols: Symbols) -> Iterator[Numbering]:
    """Around an export: these symbols answer PyTorch's questions, and `SIZE` gives them."""
    token = _CURRENT.set(Numbering(symbols))
    try:
        with internals.consulting(symbols), internals.viewing_any_strides(), internals.shaping_resizes_directly():
            yield _CURRENT.get()
    finally:
        _CURRENT.reset(token)


def number_for(size: Size) -> Any:
    """A formula as a number that can be given to any operator."""
    return SIZE(_CURRENT.get().number_of(size)) if isinstance(size, Formula) else size


def at_home(number: Any) -> Any:
    """A symbolic number as a plain one, if it has only one value where the current way is really taken."""
    symbols = _CURRENT.get().symbols
    size = symbols.size_of(number)
    only = None if size is None else symbols.way.at_home(size)
    return number if only is None or isinstance(only, Formula) else only


def _size(number: int) -> Any:
    current = _CURRENT.get()
    return current.symbols.symbolic(current.formulas[number])


def _resized(x: Any, output_size: Sequence[Any], *settings: Any) -> Any:
    for length in output_size:
        internals.require(length > 0)
    y = x.new_empty((*x.shape[: -len(output_size)], *output_size))
    return in_channels_last(y) if is_traced_channels_last(x) else y


_LIBRARY.impl("size", _size, "CompositeExplicitAutograd")
torch.library.register_fake(SIZE, _size, lib=_LIBRARY)
torch.library.register_fake(RESIZE, _resized, lib=_LIBRARY)
