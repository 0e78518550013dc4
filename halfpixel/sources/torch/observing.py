"""See the resizes and tensors of a model as it really runs."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.graph.operators import Location
from halfpixel.resize import allowances
from halfpixel.sources.interface import as_array
from halfpixel.sources.source import ObservedCall, Observer
from halfpixel.sources.torch import tensors
from halfpixel.sources.torch.operators import MODES, describe
from halfpixel.sources.user_code import users_line

_INTERPOLATE = inspect.signature(torch.nn.functional.interpolate)


class ObservingMode(TorchFunctionMode):  # type: ignore[misc]
    """While it is active, tells an observer what PyTorch's functions compute.

    Args:
        observer: Who is told.
        locate: Says where in the model the running call is.
        sizes_vary: Whether the model is declared for a range of sizes.
    """

    def __init__(self, observer: Observer, locate: Callable[[], Location], *, sizes_vary: bool) -> None:
        super().__init__()
        self._observer = observer
        self._locate = locate
        self._sizes_vary = sizes_vary

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        result = function(*args, **kwargs)
        # An ATen operator's name ends in its overload.
        name = getattr(function, "__name__", "").partition(".")[0]
        if self._observer.resize and (name == "interpolate" or name in MODES):
            x = args[0] if args else kwargs.pop("input")
            rerun = _rerun(lambda probe: function(probe, *args[1:], **kwargs), x)
            # Over a range of sizes, a graph may have to work out uint8 weights in float32.
            levels = allowances.ONE_LEVEL if self._sizes_vary and x.dtype == torch.uint8 else 0
            call = _describe(name, args[1:], kwargs)
            self._observer.resize(ObservedCall(self._locate(), call, as_array(x), as_array(result), rerun, levels))
        if self._observer.tensor and isinstance(result, torch.Tensor) and result.is_floating_point():
            self._observer.tensor(self._locate(), as_array(result))
        return result


def stack_locator(model: Any) -> Callable[[], Location]:
    """A function that finds the innermost of the model's modules and lines on the stack, below our caller."""
    paths = {id(module): path for path, module in model.named_modules()}
    caller = sys._getframe(1)

    def locate() -> Location:
        lines, path = [], None
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not caller:
            lines.append((frame.f_code.co_filename, frame.f_lineno))
            if path is None and frame.f_code.co_varnames[:1] == ("self",):
                path = paths.get(id(frame.f_locals.get("self")))
            frame = frame.f_back
        return Location(path or "", users_line(reversed(lines)))

    return locate


def _rerun(function: Callable[[Any], Any], like: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The call on NumPy arrays. The memory layout and the device choose the kernel, so a probe takes both over."""
    channels_last, device = tensors.is_channels_last(like), like.device

    def rerun(x: np.ndarray) -> np.ndarray:
        probe = tensors.to_tensor(x).to(device)
        return as_array(function(tensors.in_channels_last(probe) if channels_last else probe))

    return rerun


def _describe(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The call in a few words, from the arguments after its tensor."""
    if name != "interpolate":
        return describe(MODES[name], any(argument is True for argument in args), name.endswith("_aa"), None)
    given = _INTERPOLATE.bind(None, *args, **kwargs).arguments
    corners, antialias = bool(given.get("align_corners")), bool(given.get("antialias"))
    return describe(given.get("mode", "nearest"), corners, antialias, given.get("scale_factor"))
