"""See the resizes and tensors of a model as it really runs."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.graph.operators import Location
from halfpixel.sources.interface import as_array
from halfpixel.sources.source import ObservedCall, Observer
from halfpixel.sources.torch import tensors
from halfpixel.sources.torch.operators import MODES, describe
from halfpixel.sources.user_code import line_in, users_line

_INTERPOLATE = inspect.signature(torch.nn.functional.interpolate)


class Observing(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, model: Any, observer: Observer, levels: int) -> None:
        super().__init__()
        self._paths = {id(module): path for path, module in model.named_modules()}
        self._observer, self._levels = observer, levels

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "").partition(".")[0]
        if self._observer.resize and (name == "interpolate" or name in MODES):
            x = args[0] if args else kwargs.pop("input")
            call = _describe(name, args, kwargs)
            rerun = _rerun(lambda probe: function(probe, *args[1:], **kwargs), x)
            self._observer.resize(
                ObservedCall(
                    self._place(), call, as_array(x), as_array(result), rerun, self._levels * (x.dtype == torch.uint8)
                )
            )
        if self._observer.tensor and isinstance(result, torch.Tensor) and result.is_floating_point():
            self._observer.tensor(self._place(), as_array(result))
        return result

    def _place(self) -> Location:
        frames, path = [], None
        frame = sys._getframe()
        while frame.f_back is not None and frame.f_code is not run_observed.__code__:
            frames.append((frame.f_code.co_filename, frame.f_lineno))
            owner = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames[:1] else None
            if isinstance(owner, torch.fx.Interpreter) and (node := frame.f_locals.get("n")) is not None:
                paths = [found for found, _ in node.meta.get("nn_module_stack", {}).values()]
                return Location(paths[-1] if paths else "", line_in(node.meta.get("stack_trace") or ""))
            path = self._paths.get(id(owner)) if path is None else path
            frame = frame.f_back
        return Location(path or "", users_line(reversed(frames)))


def run_observed(model: Any, observer: Observer, run: Callable[[], Any], *, sizes_vary: bool) -> Any:
    # Over a wide range of sizes, a graph may have to work out uint8 weights in float32.
    with Observing(model, observer, levels=int(sizes_vary)):
        return run()


def _rerun(function: Callable[[Any], Any], like: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The memory layout and the device choose the kernel, so a probe takes both over."""
    channels_last, device = tensors.is_channels_last(like), like.device

    def rerun(x: np.ndarray) -> np.ndarray:
        probe = tensors.to_tensor(x).to(device)
        return as_array(function(tensors.in_channels_last(probe) if channels_last else probe))

    return rerun


def _describe(name: str, args: Any, kwargs: dict[str, Any]) -> str:
    if name != "interpolate":
        return describe(MODES[name], any(argument is True for argument in args), name.endswith("_aa"), None)
    given = _INTERPOLATE.bind(None, *args[1:], **kwargs).arguments
    return describe(
        given.get("mode", "nearest"), given.get("align_corners"), given.get("antialias"), given.get("scale_factor")
    )
