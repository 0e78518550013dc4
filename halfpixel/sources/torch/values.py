"""The tensors of a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Size
from halfpixel.sources.torch.internals import sym_nodes
from halfpixel.sources.torch.internals.dispatch import Handler, Operator, ValuelessTensor
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.trees import Leaf, leaves_of

# Is given the operators that TorchScript or an extension runs on a traced tensor, which no function mode sees.
OPAQUE_CALLS: ContextVar[Handler] = ContextVar("opaque calls")


@dataclass(frozen=True)
class TensorMeta(Leaf):
    """All that is known of a tensor but its values."""

    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def of(cls, tensor: torch.Tensor) -> TensorMeta:
        shape, strides = tuple(map(size_of, tensor.shape)), tuple(map(size_of, tensor.stride()))
        return cls(shape, strides, tensor.dtype, tensor.device)

    @classmethod
    def dense(
        cls, shape: Sequence[Size], dtype: torch.dtype, device: torch.device, *, channels_last: bool = False
    ) -> TensorMeta:
        """A tensor that fills its memory, with the last axis or else the channels innermost."""
        axes = list(range(len(shape)))
        if channels_last:
            axes.append(axes.pop(1))
        strides: list[Size] = [1] * len(shape)
        stride: Size = 1
        for axis in reversed(axes):
            strides[axis] = stride
            stride = stride * shape[axis]
        return cls(tuple(shape), tuple(strides), dtype, device)

    @property
    def is_contiguous(self) -> bool:
        """Whether that is so at every size of the path that is being traced."""
        return sym_nodes.is_contiguous(self.shape, self.strides)

    @property
    def is_channels_last(self) -> bool:
        return sym_nodes.is_channels_last(self.shape, self.strides)

    def resized(self, shape: Sequence[Size], *, channels_last: bool = False) -> TensorMeta:
        """A new tensor of this type and another shape."""
        return self.dense(shape, self.dtype, self.device, channels_last=channels_last)

    def made(self, make: Callable[..., torch.Tensor]) -> torch.Tensor:
        """What a factory makes of the symbolic lengths and strides."""
        return make(list(map(symbolic, self.shape)), list(map(symbolic, self.strides)))


@dataclass(frozen=True, eq=False)
class Value(Leaf):
    """An input, or a tensor that a call has made. `base` is the tensor whose memory it shares, if it is a view."""

    meta: TensorMeta
    base: Operand | None = None


# A tensor that a call reads. A real one is a weight, or another constant that the trace hasn't computed.
Operand: TypeAlias = Value | torch.Tensor


def is_operand(leaf: object) -> bool:
    return isinstance(leaf, Value | torch.Tensor)


def meta_of(operand: Operand) -> TensorMeta:
    return operand.meta if isinstance(operand, Value) else TensorMeta.of(operand)


def types_and_shapes(operands: object) -> list[tuple[object, ...]]:
    """Those of each tensor in a nested result."""
    return [(meta.dtype, meta.shape) for meta in map(meta_of, leaves_of(operands).values())]


def root_of(operand: Operand) -> Operand:
    """The tensor that owns the memory."""
    while isinstance(operand, Value) and operand.base is not None:
        operand = operand.base
    return operand


class TracedTensor(ValuelessTensor):
    """What running code is given for a `value`."""

    value: Value

    @classmethod
    def of(cls, value: Value) -> TracedTensor:
        meta = value.meta
        tensor: TracedTensor = meta.made(lambda shape, strides: cls(shape, strides, meta.dtype, meta.device))
        tensor.value = value
        return tensor

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return "tensor(...)"

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    @staticmethod
    def dispatched(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        handle = OPAQUE_CALLS.get(None)
        if handle is None:
            raise HalfpixelError("the model hands a tensor to another thread, where it can't be traced")
        return handle(operator, args, kwargs)
