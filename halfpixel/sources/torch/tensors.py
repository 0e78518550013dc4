"""Between NumPy and PyTorch."""

from typing import Any

import numpy as np
import torch

from halfpixel.shapes.specs import DType
from halfpixel.sources.examples import as_array


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy, since a model may write to its input."""
    if array.dtype == DType.BF16.numpy:
        return torch.from_numpy(array.astype(np.float32, order="C")).bfloat16()
    return torch.from_numpy(array.copy(order="C"))


def is_channels_last(tensor: torch.Tensor) -> bool:
    """Whether the channels lie last in memory. A tensor that fits both layouts counts as contiguous."""
    return tensor.ndim in (4, 5) and not tensor.is_contiguous() and tensor.is_contiguous(memory_format=_format(tensor))


def in_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(memory_format=_format(tensor)) if tensor.ndim in (4, 5) else tensor


def interpolate(x: np.ndarray, *, channels_last: bool, **arguments: Any) -> np.ndarray:
    """`torch.nn.functional.interpolate` on an array, in one of the two memory layouts."""
    tensor = to_tensor(x)
    return as_array(torch.nn.functional.interpolate(in_channels_last(tensor) if channels_last else tensor, **arguments))


def _format(tensor: torch.Tensor) -> torch.memory_format:
    return torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d


def cast(tensor: torch.Tensor, dtype: DType) -> torch.Tensor:
    return tensor.to(getattr(torch, dtype.value))


def device_of(model: torch.nn.Module) -> torch.device:
    return next((weight.device for weight in model.parameters()), torch.device("cpu"))
