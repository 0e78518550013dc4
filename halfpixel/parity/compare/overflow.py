"""Find where float16 overflows. ONNX Runtime's CPU computes wide between nodes, and would hide what a GPU shows."""

import glob
import re
import shlex
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors

_LARGEST = float(np.finfo(np.float16).max)
_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


@dataclass(frozen=True)
class Overflow:
    node: str
    magnitude: float
    # The nodes that make or read a value that is too large.
    patterns: list[str]

    @property
    def cause(self) -> str:
        return f"float16 overflows at {self.node}: a value reaches {self.magnitude:.3g}, and the largest is 65504"

    @property
    def remedy(self) -> str:
        flags = " ".join(f"--keep-fp32 {shlex.quote(pattern)}" for pattern in self.patterns)
        return f"convert with {flags} (keep_fp32={self.patterns})"


class Scan:
    """The graph in float32, with the largest magnitude of each float16 tensor as its outputs."""

    def __init__(self, model: ir.Model) -> None:
        model = model.clone()
        graph = model.graph
        self._watched = [
            value for node in graph if node.op_type != "Constant" for value in node.outputs if value.dtype == _HALF
        ]
        self._nodes = {value: [value.producer(), *value.consumers()] for value in self._watched}
        _widen(model)
        builder = NodeBuilder("halfpixel_scan", model.opset_imports[""])
        sizes = [np.abs(builder.tensor(value)) for value in self._watched]
        # An infinity that the model means, as in a mask, is no overflow.
        peaks = [np.max(np.where(size < np.inf, size, 0)).value for size in sizes]
        graph.extend(builder.nodes)
        graph.outputs.clear()
        graph.outputs.extend(peaks)
        self._session = OnnxRuntimeRunner(model) if peaks else None

    def run(self, feeds: Tensors) -> Overflow | None:
        if self._session is None:
            return None
        peaks = self._session.run(
            {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}
        )
        large = [
            (value, float(peak)) for value, peak in zip(self._watched, peaks.values(), strict=True) if peak > _LARGEST
        ]
        nodes = [node for value, _ in large for node in self._nodes[value] if node and node.op_type != "Cast"]
        if not nodes:
            return None
        # The nodes of a resize's form are named after the resize.
        names = dict.fromkeys(
            re.sub(r"/[A-Z]\w*_\d+$", "", label(node)) if _is_ours(node) else label(node) for node in nodes
        )
        return Overflow(label(nodes[0]), large[0][1], [glob.escape(name) for name in names])


def _is_ours(node: ir.Node) -> bool:
    return node.outputs[0].name == f"{node.name}_output"


def _widen(model: ir.Model) -> None:
    values = [value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())]
    for node in all_nodes(model):
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if name == "to" and attribute.value == _HALF:
                node.attributes[name] = ir.AttrInt64(name, _FLOAT)
            elif attribute.type is ir.AttributeType.TENSOR and attribute.value.dtype == _HALF:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(np.float32)))
    for value in values:
        if value.dtype == _HALF:
            value.type = ir.TensorType(_FLOAT)
        if value.const_value is not None and value.const_value.dtype == _HALF:
            value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32), name=value.name)
