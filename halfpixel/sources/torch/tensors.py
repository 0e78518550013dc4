"""Between NumPy and PyTorch."""

from typing import Any

import numpy as np
import torch

from halfpixel.shapes.specs import DType
from halfpixel.sources.examples import as_array
from halfpixel.sources.torch import internals


def to_tensor(array: np.ndarray) -> Any:
    """A contiguous copy, since a model may write to its input."""
    if array.dtype == DType.BF16.numpy:
        return torch.from_numpy(array.astype(np.float32, order="C")).bfloat16()
    return torch.from_numpy(array.copy(order="C"))


def is_channels_last(tensor: Any) -> bool:
    """Whether the channels lie last in memory. A tensor that fits both layouts counts as contiguous."""
    return tensor.ndim in (4, 5) and not tensor.is_contiguous() and tensor.is_contiguous(memory_format=_format(tensor))


def is_traced_channels_last(fake: Any) -> bool:
    """As `is_channels_last`, by the strides at the traced size, since asking a fake tensor would add guards."""

    def traced(size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        # A size that hangs on data has no traced value, and any length but one will do.
        return int(internals.traced_value_of(size) or 2)

    shape, strides = list(map(traced, fake.shape)), list(map(traced, fake.stride()))
    return is_channels_last(torch.empty_strided(shape, strides, device="meta"))


def in_channels_last(tensor: Any) -> Any:
    return tensor.to(memory_format=_format(tensor)) if tensor.ndim in (4, 5) else tensor


def interpolate(x: np.ndarray, *, channels_last: bool, **arguments: Any) -> np.ndarray:
    """`torch.nn.functional.interpolate` on an array, in one of the two memory layouts."""
    tensor = to_tensor(x)
    return as_array(torch.nn.functional.interpolate(in_channels_last(tensor) if channels_last else tensor, **arguments))


def _format(tensor: Any) -> Any:
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def cast(tensor: Any, dtype: DType) -> Any:
    return tensor.to(getattr(torch, dtype.value))


def device_of(model: Any) -> Any:
    return next((weight.device for weight in model.parameters()), "cpu")
