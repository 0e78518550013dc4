"""What the stages share while they are written: the builder, the raw image's sizes, and marked resizes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.operators import MarkedResize, OperandInput
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.tensor import RANGE_OPSET, Tensor
from halfpixel.graph.values import names_in, typed_value
from halfpixel.sizes.formulas import Formula, Size
from halfpixel.sources.preprocessing.pipeline import Pipeline, Placement


class StageWriter:
    """Collects the nodes of one stage of a model. `raw` is the input that holds the pipeline's raw image."""

    def __init__(self, model: ir.Model, option: str, pipeline: Pipeline | None, raw: ir.Value) -> None:
        opset = model.opset_imports[""]
        if opset < RANGE_OPSET:
            raise HalfpixelError(f"{option} needs opset {RANGE_OPSET} or later, and the model has {opset}")
        self.pipeline = pipeline
        self.builder = NodeBuilder(option, opset, taken=names_in(model.graph.all_nodes()))
        self._model = model
        self._raw = self.builder.tensor(raw)
        self._sizes = SizeWriter(model.graph, pipeline.sizing.algebra, [raw]) if pipeline and pipeline.sizing else None
        self._resizes = 0

    @property
    def is_cropped(self) -> bool:
        """Whether the network is fed only a part of the raw image."""
        return bool(self.pipeline and self.pipeline.steps.window)

    def raw_length(self, side: int) -> Array:
        """The raw image's height (side 0) or width (side 1)."""
        assert self.pipeline is not None
        axis = self.pipeline.raw_layout.index("HW"[side])
        return self.pipeline.raw.dims[axis].size or self.builder.length(self._raw, axis)

    def adopted(self, placement: Placement) -> Placement:
        """A placement from an earlier stage, such that arithmetic on it adds nodes to this one."""
        lengths = vars(placement).values()
        own = {id(n): self.builder.tensor(n.value, n.dtype) for n in lengths if isinstance(n, Tensor)}
        return Placement(*(own.get(id(n), n) for n in lengths))

    def size(self, size: Size) -> Array:
        """A number, or the scalar that holds a formula of the pipeline's sizing."""
        if not isinstance(size, Formula):
            return size
        assert self._sizes is not None
        return self.builder.tensor(self._sizes.value_of(size), np.int64)

    def marked(self, operator: MarkedResize, x: Tensor, operands: Sequence[Tensor]) -> Tensor:
        """A resize that is planned and written like any of the network's."""
        self._resizes += 1
        name = f"{self.builder.prefix}/resize{self._resizes if self._resizes > 1 else ''}"
        inputs = [x.value, *(operand.value for operand in operands)]
        node = markers.placeholder(inputs, name, typed_value(f"{name}/resized", operator.resize.output))
        markers.mark(self._model, node, replace(operator, operands=tuple(map(OperandInput, range(1, len(inputs))))))
        self.builder.nodes.append(node)
        return self.builder.tensor(node.outputs[0])

    def finish(self) -> None:
        """Put the nodes of the formulas at the start of the graph."""
        if self._sizes:
            self._sizes.finish()
