"""See the resizes and tensors of a model as it really runs."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from halfpixel.graph.operators import Location
from halfpixel.mappings.torch import upsample
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import ByScale, SizeRule, ToSize
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.examples import as_array
from halfpixel.sources.source import ObservedCall, Observer
from halfpixel.sources.torch import tensors
from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.internals.dispatch import Operator, OperatorMode
from halfpixel.sources.torch.observing.dithering import Ditherer
from halfpixel.sources.torch.observing.rankings import ComparisonMode, RankingMode
from halfpixel.sources.torch.resize_operators import MODES, axes_of, describe, is_global_pool
from halfpixel.sources.torch.substitutes import is_in_substituted_call

_INTERPOLATE = inspect.signature(torch.nn.functional.interpolate)


@contextmanager
def observing(
    observer: Observer, locate: Callable[[], Location], inputs: Sequence[torch.Tensor], *, sizes_vary: bool
) -> Iterator[None]:
    """While this is active, the observer is told what PyTorch computes.

    Args:
        observer: Who is told.
        locate: Says where in the model the running call is.
        inputs: The model's inputs.
        sizes_vary: Whether the model is declared for a range of sizes.
    """
    with ExitStack() as modes:
        if observer.resize or observer.tensor:
            # Under any function mode, PyTorch's own layers also leave their fused paths.
            modes.enter_context(_ResizeMode(observer, locate, sizes_vary))
        if observer.ranking:
            modes.enter_context(RankingMode(observer.ranking))
        if observer.compared:
            modes.enter_context(ComparisonMode(observer.compared))
        if observer.dither:
            modes.enter_context(OperatorMode(Ditherer(observer.dither, inputs)))
        if tell := observer.tensor:
            # Attention in the steps that exporters write for it.
            modes.enter_context(sdpa_kernel(SDPBackend.MATH))
            modes.enter_context(OperatorMode(partial(_tell_results, tell, locate)))
        yield


class _ResizeMode(TorchFunctionMode):  # type: ignore[misc]
    """Tells of each resize, and goes on with the observer's result where it gives one."""

    def __init__(self, observer: Observer, locate: Callable[[], Location], sizes_vary: bool) -> None:
        super().__init__()
        self._observer = observer
        self._locate = locate
        self._sizes_vary = sizes_vary

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        result = function(*args, **kwargs)
        name = name_of(function)
        if self._observer.resize is None or (name != "interpolate" and name not in MODES):
            return result
        x = args[0] if args else kwargs.pop("input")
        settings = _Settings.of(name, args[1:], kwargs, x.ndim)
        if is_global_pool(settings.mode, result.shape[-settings.axes :]) or is_in_substituted_call():
            return result

        seen = ObservedCall(
            location=self._locate(),
            call=describe(settings.mode, settings.align_corners, settings.antialias, settings.scale_factor),
            input=as_array(x),
            output=as_array(result),
            rerun=_rerun(lambda probe: function(probe, *args[1:], **kwargs), x),
            # Over a range of sizes, a graph may have to work out uint8 weights in float32.
            levels=allowances.ONE_LEVEL if self._sizes_vary and x.dtype == torch.uint8 else 0,
            rules=partial(settings.rules, TensorSpec.of(as_array(x)), result.shape, tensors.is_channels_last(x)),
            is_replaceable=True,
        )
        replacement = self._observer.resize(seen)
        return result if replacement is None else torch.empty_like(result).copy_(tensors.to_tensor(replacement))


@dataclass(frozen=True)
class _Settings:
    """How a call samples its last so many `axes`."""

    mode: str
    axes: int
    align_corners: bool
    antialias: bool
    scale_factor: ArrayLike | None = None
    recomputes_scale: bool = False

    @classmethod
    def of(cls, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], rank: int) -> "_Settings":
        """Read the arguments after the tensor."""
        if name != "interpolate":
            return cls(MODES[name], axes_of(name), any(argument is True for argument in args), name.endswith("_aa"))
        given = _INTERPOLATE.bind(None, *args, **kwargs).arguments
        corners, antialias = bool(given.get("align_corners")), bool(given.get("antialias"))
        recomputes = bool(given.get("recompute_scale_factor"))
        return cls(given.get("mode", "nearest"), rank - 2, corners, antialias, given.get("scale_factor"), recomputes)

    def rules(self, spec: TensorSpec, output: Sequence[int], channels_last: bool) -> Resize:
        sizes: list[SizeRule] = [ToSize(size) for size in output[-self.axes :]]
        if self.scale_factor is not None:
            keeps_scale = not self.recomputes_scale and self.mode != "area"
            factors = np.broadcast_to(self.scale_factor, self.axes)
            sizes = [ByScale(float(factor), keeps_scale=keeps_scale) for factor in factors]
        return upsample(spec, sizes, self.mode, self.align_corners, self.antialias, channels_last)


def _tell_results(
    tell: Callable[[Location, np.ndarray], None],
    locate: Callable[[], Location],
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    result = operator(*args, **kwargs)
    results = list(result) if isinstance(result, list | tuple) else [result]
    location = locate()
    for tensor in (*_steps_of(operator, args), *results):
        if isinstance(tensor, torch.Tensor) and not tensor.is_complex():
            tell(location, as_array(tensor))
    return result


def _steps_of(operator: Any, args: Sequence[Any]) -> list[Any]:
    """The tensors on the way to a result, where exporters write the operator as several nodes."""
    aten = torch.ops.aten
    if operator is aten.addmm.default:
        return [args[1] @ args[2]]
    if operator is aten.silu.default:
        return [args[0].sigmoid()]
    if operator is aten.gelu.default:
        scaled = args[0] / math.sqrt(2)
        return [scaled, scaled.erf(), 1 + scaled.erf(), (1 + scaled.erf()) / 2]
    return []


def _rerun(function: Callable[[Any], Any], like: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The call on NumPy arrays. The memory layout and the device choose the kernel, so a probe takes both over."""
    channels_last, device = tensors.is_channels_last(like), like.device

    def rerun(x: np.ndarray) -> np.ndarray:
        probe = tensors.to_tensor(x).to(device)
        return as_array(function(tensors.in_channels_last(probe) if channels_last else probe))

    return rerun
