"""Write the nodes that pick, by the inputs' sizes, which of several branches gives a graph's outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, arange
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import unshaped
from halfpixel.sizes.formulas import Formula, Op, Size

# The shape of each of a graph's outputs. A length that hangs on data is None.
Shapes = Sequence[Sequence[Size | None]]
# For each axis of an output along which the branches differ, its length in each of them.
Uneven = Mapping[int, Sequence[Size]]

_COSTLY = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "Loop", "MatMul")
# What ONNX Runtime's Where takes.
_SELECTABLE = {getattr(ir.DataType, name) for name in ("FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64", "UINT8")}


@dataclass(frozen=True)
class Choice:
    """A graph without outputs, and the branches that give them, each in its region."""

    graph: ir.Graph
    sizes: SizeWriter
    branches: Sequence[ir.Graph]
    regions: Sequence[Size]

    def write(self, shapes: Sequence[Shapes] | None) -> None:
        """With each branch's `shapes`, all are made to give the same ones, as TensorRT demands."""
        uneven = [self._uneven(of_output) for of_output in zip(*shapes or (), strict=True)]
        for position, axes in enumerate(uneven):
            for branch in self.branches:
                self._lengthen(branch, position, axes)
        # TensorRT-RTX fails on some Ifs that compute sizes, and on no Where.
        are_known = shapes and all(None not in shape for own in shapes for shape in own)
        if are_known and all(map(_may_always_run, self.branches)):
            self._write_where()
        else:
            self._write_if()
        for position, axes in enumerate(uneven):
            self._cut_back(position, axes)
        self.sizes.finish()

    def _write_if(self) -> None:
        *others, last = self.branches
        for number, branch in reversed(list(enumerate(others))):
            outputs = [unshaped(value, f"choice{number}/{position}") for position, value in enumerate(last.outputs)]
            bodies, condition = {"then_branch": branch, "else_branch": last}, self.sizes.value_of(self.regions[number])
            choice = ir.node("If", [condition], bodies, outputs=outputs, name=f"choice{number}")
            if number:
                last = ir.Graph([], outputs, nodes=[choice], name=f"others{number}")
        self.graph.append(choice)
        self.graph.outputs.extend(choice.outputs)

    def _write_where(self) -> None:
        results = [list(branch.outputs) for branch in self.branches]
        for branch in self.branches:
            nodes = list(branch)
            branch.outputs.clear()
            branch.remove(nodes)
            self.graph.extend(nodes)
        for position, (*others, chosen) in enumerate(zip(*results, strict=True)):
            for number, own in enumerate(others):
                name, condition = f"choice{number}/{position}", self.sizes.value_of(self.regions[number])
                where = ir.node("Where", [condition, own, chosen], outputs=[unshaped(own, name)], name=f"{name}/Where")
                self.graph.append(where)
                chosen = where.outputs[0]
            self.graph.outputs.append(chosen)

    def _uneven(self, shapes: Shapes) -> Uneven:
        found = {}
        for axis, lengths in enumerate(zip(*shapes, strict=True)):
            if None not in lengths and not all(self.sizes.algebra.are_equal(lengths[0], n) for n in lengths):
                found[axis] = lengths
        return found

    def _lengthen(self, branch: ir.Graph, position: int, axes: Uneven) -> None:
        """Repeat an output's last elements up to the longest branch's. A Pad there crashes TensorRT-RTX's builder."""
        builder = NodeBuilder(f"{branch.name}/lengthen{position}", self.graph.opset_imports[""])
        y = builder.tensor(branch.outputs[position])
        for axis, lengths in axes.items():
            longest = self._length(builder, reduce(Op.MAX, lengths))
            y = builder.op("Gather", y, np.minimum(arange(longest), builder.length(y, axis) - 1), axis=axis)
        _replace_output(branch, position, y)

    def _cut_back(self, position: int, axes: Uneven) -> None:
        builder, ends = NodeBuilder(f"choice/cut{position}", self.graph.opset_imports[""]), []
        for *lengths, end in axes.values():
            for region, own in zip(self.regions, lengths, strict=False):
                end = Op.WHERE(region, own, end)
            ends.append(self._length(builder, end))
        if ends:
            y, starts = builder.tensor(self.graph.outputs[position]), np.zeros(len(ends), np.int64)
            cut = builder.op("Slice", y, starts, builder.vector(ends), np.array(list(axes), np.int64))
            _replace_output(self.graph, position, cut)

    def _length(self, builder: NodeBuilder, size: Size) -> Array:
        return builder.tensor(self.sizes.value_of(size)) if isinstance(size, Formula) else size


def _replace_output(graph: ir.Graph, position: int, y: Tensor) -> None:
    y.value.shape = unshaped(graph.outputs[position], "").shape
    graph.extend(y.builder.nodes)
    graph.outputs[position] = y.value


def _may_always_run(branch: ir.Graph) -> bool:
    """Whether a branch is cheap, and has no resize. A check would look for one in the source at every size."""
    operators = filter(None, map(markers.operator_of, branch.all_nodes()))
    is_cheap = not any(node.op_type in _COSTLY for node in branch.all_nodes())
    is_selectable = all(value.dtype in _SELECTABLE for value in branch.outputs)
    return is_cheap and is_selectable and not any(operator.is_listed for operator in operators)
