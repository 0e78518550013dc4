"""What a rule is, and what it is told of the node that it rewrites."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.inferred import InferredShapes
from halfpixel.graph.shaping import gather
from halfpixel.graph.tensor import Tensor


class NoFormError(HalfpixelError):
    """A rule can't rewrite this node, which then stays as it is."""


@dataclass(frozen=True, eq=False)
class Match:
    """A node, what is known of the graph around it, and the builder of the nodes that take its place."""

    node: ir.Node
    shapes: InferredShapes
    builder: NodeBuilder

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: attribute.value for name, attribute in self.node.attributes.items()}

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def has_input(self, position: int) -> bool:
        return position < len(self.node.inputs) and self.node.inputs[position] is not None

    def has_output(self, position: int) -> bool:
        return position < len(self.node.outputs) and bool(self.node.outputs[position].name)

    def input(self, position: int) -> Tensor:
        return self.tensor(self.node.inputs[position])

    def tensor(self, value: ir.Value | None) -> Tensor:
        """A value of the graph, as it was before any rewrite."""
        assert value is not None
        dtype = self.shapes.dtype(value)
        if dtype is None:
            raise NoFormError(f"the type of '{value.name}' can't be inferred")
        return self.builder.tensor(value, dtype.numpy())

    def input_rank(self, position: int) -> int | None:
        """The rank of an input, if it can be inferred."""
        lengths = self.shapes.lengths(self.node.inputs[position])
        return None if lengths is None else len(lengths)

    def rank(self, x: Tensor) -> int:
        return len(self._lengths(x))

    def shape(self, x: Tensor, rank: int | None = None) -> list[Array]:
        """Each length as a number, or as a scalar if it varies. `rank` is for an operator that fixes it."""
        lengths = self._lengths(x) if rank is None else self.shapes.lengths(x.value) or [None] * rank
        return [self.builder.length(x, axis) if n is None else n for axis, n in enumerate(lengths)]

    def fixed_length(self, x: Tensor, axis: int) -> int:
        length = self._lengths(x)[axis]
        if length is None:
            raise NoFormError(f"axis {axis} of '{x.value.name}' must have a fixed length")
        return length

    def constant(self, x: Tensor) -> np.ndarray:
        content = constant_of(x.value)
        if content is None:
            raise NoFormError(f"'{x.value.name}' must be a constant")
        return content

    def number(self, x: Tensor) -> Array:
        """The one element of a tensor, as a number if it is a constant."""
        content = constant_of(x.value)
        if content is None:
            return self.builder.op("Reshape", x.astype(np.int64), np.zeros(0, np.int64))
        return content.item()

    def numbers(self, x: Tensor, count: int) -> list[Array]:
        """The elements of a vector, as numbers if it is a constant."""
        content = constant_of(x.value)
        return [gather(x, np.int64(i)) for i in range(count)] if content is None else list(content.tolist())

    def _lengths(self, x: Tensor) -> Sequence[int | None]:
        lengths = self.shapes.lengths(x.value)
        if lengths is None:
            raise NoFormError(f"the rank of '{x.value.name}' can't be inferred")
        return lengths


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How one kind of node is rewritten. The manual's table is made of these.

    Attributes:
        operators: The operators that it matches.
        behind: Operators that the model must have too, for any node to need it.
        applies: Whether a node of those needs it.
        reason: Why TensorRT needs it. `{}` stands for the operator.
        form: What it writes, in a few words.
        cost: How its cost grows and where its limit is, if it grows faster than the operator's.
        write: Gives the node's outputs.
        is_listed: False for a mere change of spelling, which no user is told of.
    """

    operators: Sequence[str]
    behind: Sequence[str] = ()
    applies: Callable[[Match], bool] = lambda match: True
    reason: str = "TensorRT has no {}"
    form: str
    cost: str = ""
    write: Callable[[Match], Array | Sequence[Array]]
    is_listed: bool = True
