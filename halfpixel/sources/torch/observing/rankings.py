"""Let an observer take part in the choices of a running model: its rankings, and its comparisons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.sources.examples import as_array
from halfpixel.sources.source import Comparison, Ranking
from halfpixel.sources.torch.functions import name_of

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
_COMPARISONS: dict[str, np.ufunc] = {
    **dict.fromkeys(["gt", "greater"], np.greater),
    **dict.fromkeys(["ge", "greater_equal"], np.greater_equal),
    **dict.fromkeys(["lt", "less"], np.less),
    **dict.fromkeys(["le", "less_equal"], np.less_equal),
    **dict.fromkeys(["ne", "not_equal"], np.not_equal),
    "eq": np.equal,
}


class ComparisonMode(TorchFunctionMode):  # type: ignore[misc]
    """Tells of each comparison of floats, and goes on with the observer's result where it gives one."""

    def __init__(self, tell: Callable[[Comparison], np.ndarray | None]) -> None:
        super().__init__()
        self._tell = tell

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        test = _COMPARISONS.get(name_of(function).strip("_"))
        if test is None or len(args) != 2 or not _starts_with_floats(args):
            return result
        # One that works in place has overwritten its left side.
        if not torch.is_tensor(result) or result.dtype is not torch.bool:
            return result
        left = as_array(args[0])
        # The model may go on to write to either tensor.
        sides = np.broadcast_arrays(left.copy(), as_array(args[1]).astype(left.dtype))
        other = self._tell(Comparison(test, *sides))
        return result if other is None else torch.tensor(other, device=result.device)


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
