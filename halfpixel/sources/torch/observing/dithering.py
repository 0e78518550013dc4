"""Move the result of each operator in a running model a little, as another order of roundings would."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

import torch

from halfpixel.sources.source import Dither
from halfpixel.sources.torch.internals.dispatch import Operator, written_parameters
from halfpixel.sources.torch.trees import leaves_of


class Ditherer:
    """An operator handler. It moves only what follows from these `inputs`, and the weights that meet such tensors."""

    def __init__(self, dither: Dither, inputs: Sequence[torch.Tensor]) -> None:
        self._share = dither.share
        self._generator = torch.Generator().manual_seed(dither.seed)
        self._data = WeakSet(x.untyped_storage() for x in inputs)

    def __call__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        read = {x.untyped_storage() for x in _dense_tensors((args, kwargs))}
        if read.isdisjoint(self._data):
            return operator(*args, **kwargs)
        writes = bool(written_parameters(operator))
        if not (writes or operator.is_view):
            args = tuple(self._moved(x) if self._is_weight(x) else x for x in args)
        result = operator(*args, **kwargs)
        for y in _dense_tensors(result):
            is_new = y.untyped_storage() not in read
            self._data.add(y.untyped_storage())
            if y.is_floating_point() and (is_new or writes):
                y.copy_(self._moved(y))
        return result

    def _is_weight(self, x: object) -> bool:
        if not (isinstance(x, torch.Tensor) and x.layout is torch.strided):
            return False
        return x.is_floating_point() and x.untyped_storage() not in self._data

    def _moved(self, x: torch.Tensor) -> torch.Tensor:
        noise = torch.empty(x.shape).uniform_(-self._share, self._share, generator=self._generator).to(x.device)
        # Whole numbers are masks or indices, and an infinity counts as one.
        return torch.where(x.floor() == x, x, (x + x * noise).to(x.dtype))


def _dense_tensors(tree: object) -> list[torch.Tensor]:
    return [
        leaf for leaf in leaves_of(tree).values() if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided
    ]
