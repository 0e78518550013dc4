"""Really compute what follows from pinned inputs alone, so that a model may take sizes and decisions from them."""

from collections.abc import Sequence
from typing import Any

import torch

from halfpixel.sources.torch import internals
from halfpixel.sources.torch.calls import Arguments, leaves_of, with_leaves
from halfpixel.sources.torch.symbols import SYMBOLIC


class PinnedTensors:
    """The real tensors of a trace: these inputs, and all that has been computed from them."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._tensors = {id(tensor): tensor for tensor in inputs}

    def are_all_in(self, given: Arguments) -> bool:
        """Whether a call takes such tensors, and no other tensor or symbolic size."""
        if not self._tensors:
            return False
        unknowns = [leaf for leaf in leaves_of(given).values() if isinstance(leaf, (torch.Tensor, *SYMBOLIC))]
        return bool(unknowns) and all(id(leaf) in self._tensors for leaf in unknowns)

    def computed(self, function: Any, given: Arguments) -> Any:
        with internals.on_real_tensors():
            result = function(*given[0], **given[1])
        self._tensors |= {id(leaf): leaf for leaf in leaves_of(result).values() if torch.is_tensor(leaf)}
        return result

    def as_numbers(self, name: str, given: Arguments) -> Arguments:
        """A call's arguments, with a number for each such scalar that is a size, a scale or the end of a slice."""
        numbers = {}
        for path, leaf in leaves_of(given).items() if self._tensors else ():
            if id(leaf) in self._tensors and (name == "interpolate" or path[-1] in ("start", "stop")):
                with internals.on_real_tensors():
                    numbers[path] = leaf if leaf.numel() > 1 else leaf.item()
        changed: Arguments = with_leaves(given, numbers)
        return changed
