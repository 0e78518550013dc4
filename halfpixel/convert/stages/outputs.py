"""The network's outputs, as the postprocessing reads them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.metadata import NETWORK_OUTPUT_KEY
from halfpixel.graph.shaping import move_axis, narrow, unsqueeze
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import dims_of
from halfpixel.sources.postprocessing.steps import Columns, Lengths, Steps

# Each tensor of an answer, with its lengths behind the batch.
Results = dict[str, tuple[Tensor, list[Array]]]

_END = np.iinfo(np.int32).max


@dataclass(frozen=True)
class NetworkOutputs:
    """The outputs that some steps read.

    Attributes:
        steps: Those steps.
        tensors: The outputs, by name.
        shapes: What the graph states of their shapes.
        batch: Their first axis, as the graph states it.
    """

    steps: Steps
    tensors: Mapping[str, Tensor]
    shapes: Mapping[str, Lengths]
    batch: int | ir.SymbolicDim

    @classmethod
    def of(cls, steps: Steps, outputs: Mapping[str, ir.Value], take: Callable[[str], Tensor]) -> "NetworkOutputs":
        stated = {name: value.shape for name, value in outputs.items() if value.shape is not None}
        if unknown := outputs.keys() - stated.keys():
            raise HalfpixelError(f"postprocess: the graph doesn't state the rank of '{unknown.pop()}'")
        shapes = {name: [dim.size for dim in dims_of(shape)] for name, shape in stated.items()}
        steps.require_fit(shapes)
        named = {columns.output for columns in steps.columns(next(iter(outputs))).values()}
        tensors = {name: take(name) for name in outputs if name in named}
        return cls(steps, tensors, shapes, stated[next(iter(tensors))][0])

    def has(self, key: str) -> bool:
        return key in self.steps.columns()

    def read(self, key: str, axis: int, to: int | None = None) -> Tensor:
        """What a key names, in float32. Its columns lie along `axis`, and are moved `to` another.

        An output that lacks that axis is one column.
        """
        columns, to = self._columns(key), axis if to is None else to
        x, rank = self.tensors[columns.output].astype(np.float32), len(self.shapes[columns.output])
        if rank < max(self.steps.outputs[key]):
            expanded: Tensor = unsqueeze(x, to)
            return expanded
        if columns.span != slice(None, None):
            x = narrow(x, axis, columns.span.start or 0, _END if columns.span.stop is None else columns.span.stop)
        return move_axis(x, rank, axis, to)

    def length(self, key: str, axis: int) -> Array:
        """The number of its columns."""
        columns = self._columns(key)
        shape = self.shapes[columns.output]
        if len(shape) < max(self.steps.outputs[key]):
            return 1
        if total := shape[axis]:
            return len(range(total)[columns.span])
        x = self.read(key, axis)
        return x.builder.length(x, axis)

    def _columns(self, key: str) -> Columns:
        return self.steps.columns(next(iter(self.shapes)))[key]


def handed_over(builder: NodeBuilder, value: ir.Value, name: str) -> Tensor:
    """An output of the network, behind the node by which a check finds it."""
    x = builder.tensor(value)
    y = builder.node("Identity", [value], x.dtype)
    y.value.shape = value.shape
    builder.nodes[-1].metadata_props[NETWORK_OUTPUT_KEY] = name
    value.name = f"network/{name}"
    return y


def activated(x: Tensor, activation: str) -> Tensor:
    """A softmax is over the last axis."""
    if activation == "softmax":
        return x.builder.op("Softmax", x, axis=-1)
    return x.builder.op("Sigmoid", x) if activation == "sigmoid" else x


def foreground(x: Tensor, background: str) -> Tensor:
    """The scores along the last of three axes, less that of the background."""
    if background == "none":
        return x
    return narrow(x, 2, 1, _END) if background == "first" else narrow(x, 2, 0, -1)
