"""What a marker stands for: an operator whose meaning a source has read, and whose nodes are still to be written."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.tensor import Tensor
from halfpixel.mappings.schema import Descriptor
from halfpixel.resize.description import Resize
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class Location:
    """Where an operator is in its source.

    Attributes:
        path: The path of its module, or the name of its layer or node.
        line: The model's own line that calls it, as `file:line`.
    """

    path: str = ""
    line: str = ""

    def __str__(self) -> str:
        if self.path and self.line:
            return f"{self.path} ({self.line})"
        return self.path or self.line


@dataclass(frozen=True)
class OperandInput:
    """Where a node gets a number that is known only at run time: an input, and an element of it if it is a vector."""

    position: int
    element: int | None = None
    dtype: DType = DType.S64

    def read(self, node: ir.Node, builder: NodeBuilder) -> Tensor:
        """The number, as a scalar."""
        value = node.inputs[self.position]
        assert value is not None
        tensor = builder.tensor(value, self.dtype.numpy)
        return tensor if self.element is None else builder.op("Gather", tensor, np.int64(self.element))


@dataclass(frozen=True)
class MarkedOperator(ABC):
    """An operator that applies tables to its node's first input. `convert/lowering.py` writes each kind as nodes.

    Attributes:
        resize: The rules that make its tables.
        call: The call in a few words, for people.
        location: Where the source makes the call.
        operands: Where the node gets each of the resize's operands.
        descriptor: The call in its framework's own arguments, where the source has them.
    """

    resize: Resize
    call: str
    location: Location = field(default_factory=Location)
    operands: tuple[OperandInput, ...] = ()
    descriptor: Descriptor | None = None

    @property
    def is_listed(self) -> bool:
        """Whether the user is told what became of it."""
        return True

    @abstractmethod
    def narrowed(self, dtype: DType) -> MarkedOperator | None:
        """The operator with its data and its result in a half type, or None if they must stay as they are."""


@dataclass(frozen=True)
class MarkedResize(MarkedOperator):
    """A resize. `fault` says why the target can't take the node as it is, where it comes from an ONNX file."""

    fault: str | None = None
    # A model's mean over all of an image, which has a table like any other but which nobody calls a resize.
    is_global_pool: bool = False

    @property
    def is_listed(self) -> bool:
        return not self.is_global_pool

    def narrowed(self, dtype: DType) -> MarkedOperator | None:
        if not self.resize.input.dtype is self.resize.output.dtype is DType.F32:
            return None
        return replace(self, resize=_retyped(self.resize, dtype))


@dataclass(frozen=True)
class SoundResize(MarkedResize):
    """A Resize node of somebody's file that the target computes as it is meant, so that it can stay."""


@dataclass(frozen=True)
class MarkedCropAndResize(MarkedOperator):
    """TensorFlow's crop_and_resize. The node's next two inputs are the boxes, and the image that each is cut from."""

    def narrowed(self, dtype: DType) -> None:
        """TensorFlow gives float32 whatever the images' type."""
        return


@dataclass(frozen=True)
class MarkedMaxPool(MarkedOperator):
    """Adaptive max pooling. Its resize is the area resize that has the same windows."""

    @property
    def is_listed(self) -> bool:
        return False

    def narrowed(self, dtype: DType) -> MarkedOperator | None:
        return replace(self, resize=_retyped(self.resize, dtype)) if self.resize.input.dtype is DType.F32 else None


def _retyped(resize: Resize, dtype: DType) -> Resize:
    switches = tuple(replace(switch, resize=_retyped(switch.resize, dtype)) for switch in resize.switches)
    return replace(resize, input=replace(resize.input, dtype=dtype), output_dtype=None, switches=switches)
