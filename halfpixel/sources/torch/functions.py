"""What can be told about a call into PyTorch from its function's name and its arguments."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import torch

from halfpixel.sources.torch.trees import Arguments, leaves_of

Function = Callable[..., Any]

# The calls that give back their input's values for some arguments, such as a padding of zero. A model may skip them.
MAY_RETURN_SAME_VALUES = {
    "pad", "__getitem__", "interpolate", "contiguous", "clone", "detach", "view", "reshape", "expand", "narrow", "to",
    "type", "float", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
}  # fmt: skip

# The calls that read only the type and the device of one tensor, by its position, and those that read its shape too.
TYPE_TEMPLATES = {"to": 1, "type_as": 1} | dict.fromkeys(
    ("new_zeros", "new_ones", "new_full", "new_empty", "new_tensor"), 0
)
SHAPE_TEMPLATES = {"expand_as": 1, "view_as": 1, "reshape_as": 1}
SHAPE_TEMPLATES |= dict.fromkeys(("zeros_like", "ones_like", "full_like", "empty_like"), 0)

# The methods that change a tensor's shape in place and none of its values, each with the one that gives a view instead.
RESHAPES_IN_PLACE: dict[str, Function] = {
    f"{name}_": getattr(torch.Tensor, name)
    for name in ("squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims")
}

# What a tensor tells of itself without a call of any operator.
_TYPE_QUERIES = {
    "dtype", "device", "layout", "is_floating_point", "is_complex", "is_cuda", "is_cpu", "is_meta",
    "is_mps", "is_nested", "is_sparse", "is_quantized", "requires_grad", "requires_grad_", "grad_fn", "get_device",
}  # fmt: skip
SHAPE_QUERIES = {"shape", "size", "ndim", "dim"}

_INTERPOLATE = inspect.signature(torch.nn.functional.interpolate)
_WRITES = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)__")
_DRAWS = re.compile(r"rand(n|int|perm|om)?(_like|_)?|(log_)?normal_?|bernoulli_?|multinomial|poisson|gumbel_softmax"
                    r"|(uniform|exponential|geometric|cauchy)_")  # fmt: skip


@lru_cache(maxsize=4096)
def name_of(function: object) -> str:
    """A function's name, an ATen operator's without its overload, or that of the property which it gets."""
    name = str(getattr(function, "__name__", ""))
    if name == "__get__":
        return name_of(getattr(function, "__self__", None))
    return name.partition(".")[0]


def is_type_query(name: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> bool:
    """Whether the call only asks a tensor about itself. `x.type()` does, and `x.type(dtype)` casts."""
    return name in _TYPE_QUERIES or (name == "type" and len(args) == 1 and not kwargs)


def written_tensors(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """The tensors whose values the call changes."""
    name = name_of(function)
    if kwargs.get("out") is not None:
        written = kwargs["out"]
    elif kwargs.get("inplace") or _writes(name):
        written = args[0] if args else next(iter(kwargs.values()), None)
    elif name == "batch_norm" and kwargs.get("training"):
        written = args[1:3]
    else:
        return []
    return list(filter(torch.is_tensor, leaves_of(written).values()))


@cache
def _writes(name: str) -> bool:
    return bool(_WRITES.fullmatch(name)) and name not in (*RESHAPES_IN_PLACE, "requires_grad_")


def is_random(function: Function, kwargs: Mapping[str, Any]) -> bool:
    """Whether the call draws from PyTorch's generator."""
    name = name_of(function)
    return bool(_DRAWS.fullmatch(name) or ("dropout" in name and kwargs.get("training")))


def interpolate_arguments(args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Arguments:
    """The arguments of `interpolate` in one form, with a size or a scale for each axis."""
    given = _INTERPOLATE.bind(*args, **(kwargs or {})).arguments
    x = given.pop("input")
    for name in ("size", "scale_factor"):
        if given.get(name) is not None:
            given[name] = per_axis(given[name], x.ndim - 2)
    if factors := given.get("scale_factor"):
        given["scale_factor"] = tuple(factor * 1.0 if isinstance(factor, int) else factor for factor in factors)
    return (x,), given


def per_axis(amounts: Any, count: int) -> tuple[Any, ...]:
    """An amount for each axis, from a sequence, an array or a tensor of them, or from one for all."""
    has_axes = isinstance(amounts, Sequence) or getattr(amounts, "ndim", 0) > 0
    return tuple(amounts) if has_axes else (amounts,) * count
