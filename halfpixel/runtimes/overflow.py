"""Find where float16 overflows. ONNX Runtime's CPU computes wide between nodes, and would hide what a GPU shows."""

import glob
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph import subgraphs
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.metadata import original_name
from halfpixel.graph.values import label
from halfpixel.runtimes import half_types
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors

_LARGEST = float(np.finfo(np.float16).max)
_HALF = ir.DataType.FLOAT16


@dataclass(frozen=True)
class Overflow:
    """The first `node` whose result is too large, its `magnitude`, and `patterns` for all that make or read such."""

    node: str
    magnitude: float
    patterns: list[str]

    @property
    def cause(self) -> str:
        return f"float16 overflows at {self.node}: a value reaches {self.magnitude:.3g}, and the largest is 65504"

    @property
    def remedy(self) -> str:
        return f"convert with {as_flags(self.patterns)} (keep_fp32={self.patterns})"


class OverflowScan:
    """A copy of the graph in float32, with the largest magnitude of each float16 tensor as its outputs."""

    def __init__(self, model: ir.Model) -> None:
        model = model.clone()
        graph = model.graph
        self._watched = [
            value for node in graph if node.op_type != "Constant" for value in node.outputs if value.dtype == _HALF
        ]
        self._nodes = {value: [value.producer(), *value.consumers()] for value in self._watched}
        self._patterns = patterns_of(model)
        half_types.widen(model)
        builder = NodeBuilder("halfpixel_scan", model.opset_imports[""])
        sizes = [np.abs(builder.tensor(value)) for value in self._watched]
        # An infinity that the model means, as in a mask, is no overflow.
        peaks = [np.max(np.where(size < np.inf, size, 0)).value for size in sizes]
        graph.extend(builder.nodes)
        graph.outputs.clear()
        graph.outputs.extend(peaks)
        self._runner = OnnxRuntimeRunner(model) if peaks else None

    def run(self, feeds: Tensors, headroom: float = 1) -> Overflow | None:
        """The overflow on these inputs, if there is one, or would be with values so many times as large."""
        if self._runner is None:
            return None
        wide = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}
        peaks = zip(self._watched, self._runner.run(wide).values(), strict=True)
        large = {value: float(peak) for value, peak in peaks if peak > _LARGEST / headroom}
        nodes = [node for value in large for node in self._nodes[value] if node and node.op_type != "Cast"]
        if not nodes:
            return None
        patterns = dict.fromkeys(self._patterns[node] for node in nodes)
        return Overflow(label(nodes[0]), next(iter(large.values())), list(patterns))


def patterns_of(model: ir.Model) -> dict[ir.Node, str]:
    """The `keep_fp32` pattern for each node. A resize or a rewrite is narrowed as a whole, and goes by one name."""
    resizes = {node: resize.name for resize in subgraphs.find(model) for node in resize.nodes}
    # A node that gives one of the graph's outputs is narrowed behind a Cast, and its own result is renamed.
    names = {node: resizes.get(node, original_name(node)).removesuffix("/float16") for node in model.graph.all_nodes()}
    return {node: glob.escape(name) for node, name in names.items()}


def as_flags(patterns: Sequence[str]) -> str:
    return " ".join(f"--keep-fp32 {shlex.quote(pattern)}" for pattern in patterns)
