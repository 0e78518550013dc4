"""Let an observer take part in the choices of a running model: its rankings, and its comparisons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.sources.examples import as_array
from halfpixel.sources.source import Comparison, Ranking
from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.tensors import to_tensor

# Each function's parameters after the tensor, and whether it picks the largest.
_FUNCTIONS = {
    "topk": (("k", "dim", "largest"), True),
    "sort": (("dim", "descending"), False),
    "argsort": (("dim", "descending"), False),
    "argmax": (("dim",), True),
    "argmin": (("dim",), False),
    "max": (("dim",), True),
    "min": (("dim",), False),
}
_ALONG_THE_LAST_AXIS = ("topk", "sort", "argsort")
_COMPARISONS = ("gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal")


class ComparisonMode(TorchFunctionMode):  # type: ignore[misc]
    """Changes the left side of each comparison of floats."""

    def __init__(self, change: Callable[[Comparison], np.ndarray]) -> None:
        super().__init__()
        self._change = change

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, comparison = name_of(function).strip("_"), None
        if name in _COMPARISONS and _starts_with_floats(args):
            comparison = Comparison(as_array(args[0]))
        elif name in ("eq", "ne") and _starts_with_floats(args) and _starts_with_floats(args[1:]):
            comparison = Comparison(as_array(args[0]), as_array(args[1])) if args[0].shape == args[1].shape else None
        if comparison:
            args = torch.empty_like(args[0]).copy_(to_tensor(self._change(comparison))), *args[1:]
        return function(*args, **(kwargs or {}))


class RankingMode(TorchFunctionMode):  # type: ignore[misc]
    """Tells of each TopK, sort and argmax, and goes on with the observer's indices where it gives any."""

    def __init__(self, tell: Callable[[Ranking], np.ndarray | None]) -> None:
        super().__init__()
        self._tell = tell

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = name_of(function)
        if name not in _FUNCTIONS or not _starts_with_floats(args):
            return result
        return self._observed(name, args[0], args[1:], kwargs or {}, result)

    def _observed(self, name: str, scores: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        parameters, picks_largest = _FUNCTIONS[name]
        given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
        axis = given.get("dim", given.get("axis", -1 if name in _ALONG_THE_LAST_AXIS else None))
        # Without an axis it reduces everything, and with a tensor in its place it is elementwise.
        if not isinstance(axis, int) or scores.ndim == 0 or scores.numel() == 0:
            return result

        own = result if torch.is_tensor(result) else result[1]
        indices = own if own.ndim == scores.ndim else own.unsqueeze(axis)
        # The model may go on to write to either tensor.
        copies = as_array(scores).copy(), as_array(indices).copy()
        other = self._tell(Ranking(*copies, axis, given.get("largest", given.get("descending", picks_largest))))
        if other is None:
            return result
        indices = torch.tensor(other, device=scores.device)
        if torch.is_tensor(result):
            return indices.reshape(own.shape)
        return type(result)((scores.gather(axis, indices).reshape(own.shape), indices.reshape(own.shape)))


def _starts_with_floats(args: Sequence[Any]) -> bool:
    return bool(args) and torch.is_tensor(args[0]) and args[0].is_floating_point()
