"""What lies on the way to one output of a graph. Nothing else has a say in that output's allowance."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from halfpixel.graph.precision import data_values, is_quantised, precision_of
from halfpixel.graph.traversal import contributors
from halfpixel.graph.values import label
from halfpixel.parity.compare.approximations import APPROXIMATED
from halfpixel.runtimes.float64_kernels import INEXACT
from halfpixel.runtimes.observing import COMPARISONS
from halfpixel.shapes.specs import DType

_RANKINGS = ("TopK", "NonMaxSuppression")
_CHOICES = (*COMPARISONS, "ArgMax", "ArgMin", "Hardmax", "NonZero")
_FILTERS = ("NonZero", "NonMaxSuppression", "Compress", "Unique")
_ROUNDINGS = ("Round", "Floor", "Ceil", "Sign", "Mod", "QuantizeLinear", "DynamicQuantizeLinear")


@dataclass(frozen=True)
class Path:
    """The nodes that an output comes from. The defaults are for an engine, in which any may be.

    Attributes:
        output: Its name.
        precision: The narrowest type that they compute in.
        nodes: Their names, if they are known.
        can_jump: Whether one of them turns a small change of a float into a large one.
        only_compares: Whether all of those are comparisons, or act on their results.
        is_ranked: Whether one picks rows by a score.
        filters: Whether one keeps only some rows, so that a length hangs on data.
        inexact_kernels: The operators among them whose float32 kernels in ONNX Runtime lose many digits.
        approximates: Whether a runtime approximates one.
        is_quantised: Whether one computes on quantised values.
    """

    output: str
    precision: DType
    nodes: frozenset[str] | None = None
    can_jump: bool = True
    only_compares: bool = False
    is_ranked: bool = True
    filters: bool = True
    inexact_kernels: frozenset[str] = frozenset()
    approximates: bool = False
    is_quantised: bool = False

    def has(self, node: str | None) -> bool:
        return self.nodes is None or node is None or node in self.nodes


def paths_of(model: ir.Model) -> dict[str, Path]:
    """The path of each output of a model whose types are stated."""
    data, paths = data_values(model.graph), {}
    for output in model.graph.outputs:
        nodes = contributors([output])
        on_data = [node for node in nodes if data.intersection(node.inputs)]
        paths[str(output.name)] = Path(
            output=str(output.name),
            precision=precision_of(nodes, [output]),
            nodes=frozenset(map(label, nodes)),
            can_jump=any(map(_can_jump, on_data)),
            only_compares=all(map(_follows_a_comparison, filter(_can_jump, on_data))),
            is_ranked=any(node.op_type in _RANKINGS for node in on_data),
            filters=any(node.op_type in _FILTERS or node.domain for node in nodes),
            inexact_kernels=frozenset(node.op_type for node in on_data if node.op_type in INEXACT),
            approximates=any(node.op_type in APPROXIMATED for node in nodes),
            is_quantised=is_quantised(nodes),
        )
    return paths


def _can_jump(node: ir.Node) -> bool:
    if node.op_type == "Cast":
        return _is_float(node.inputs[0]) and not _is_float(node.outputs[0])
    if node.op_type == "GridSample":
        return node.attributes.get_string("mode") == "nearest"
    # An operator of another domain may do anything.
    return bool(node.domain) or node.op_type in (*_RANKINGS, *_CHOICES, *_ROUNDINGS)


def _follows_a_comparison(node: ir.Node) -> bool:
    return node.op_type in COMPARISONS or (node.op_type == "NonZero" and not _is_float(node.inputs[0]))


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and value.dtype is not None and value.dtype.is_floating_point()
