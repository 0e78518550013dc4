"""Convert a frozen graph with tf2onnx, with each resize left as a placeholder, and read what each stands for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, failing_as, located, require
from halfpixel.graph import markers
from halfpixel.graph.constants import constant_of
from halfpixel.graph.operators import Location, MarkedCropAndResize, MarkedOperator, MarkedResize, OperandInput
from halfpixel.mappings import tensorflow as mapping
from halfpixel.resize.coordinates import Affine, Coordinates
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Operand, ToSize
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.tensorflow.internals import GraphNode, keeping_size_arithmetic, placeholder_handler
from halfpixel.sources.tensorflow.scalings import plain_scalings

# The operators that take only a size, and the method of each.
KERNELS = {
    "ResizeBilinear": "bilinear",
    "ResizeNearestNeighbor": "nearest",
    "ResizeBicubic": "bicubic",
    "ResizeArea": "area",
}
OPERATORS = (*KERNELS, "ScaleAndTranslate", "CropAndResize")
# The attributes that say how those operators sample.
_SETTINGS = ("align_corners", "half_pixel_centers", "kernel_type", "antialias", "method", "extrapolation_value")
NEWEST_OPSET = 18


def export_marked(graph: Any, inputs: Sequence[str], outputs: Sequence[str], opset: int) -> ir.Model:
    """The frozen graph between these of its tensors, with each resize marked."""
    tf2onnx = require("tf2onnx", "halfpixel[tensorflow]", purpose="exporting a TensorFlow model")
    if opset > NEWEST_OPSET:
        raise HalfpixelError(f"tf2onnx writes opset {NEWEST_OPSET} at most, not {opset}, and so no bf16 either")
    ledger = markers.Ledger[GraphNode]()
    with failing_as("tf2onnx can't convert the model"), keeping_size_arithmetic():
        proto, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=list(inputs),
            output_names=list(outputs),
            opset=opset,
            custom_op_handlers={operator: (placeholder_handler(ledger), []) for operator in OPERATORS},
            extra_opset=[markers.opset_id()],
        )
    model: ir.Model = ir.from_proto(proto)
    _name_inverses(model)
    plain = plain_scalings(graph)
    for node, original in ledger.collect(model):
        with located(original.name):
            markers.mark(model, node, _Reader(node, original).marked(is_plain=original.name in plain))
    return model


def _name_inverses(model: ir.Model) -> None:
    """tf2onnx passes MatrixInverse on as it is. ONNX Runtime has that operator under another name."""
    for node in model.graph.all_nodes():
        if node.op_type == "MatrixInverse" and not node.attributes.get_int("adjoint", 0):
            node.domain, node.op_type = "com.microsoft", "Inverse"
            node.attributes.clear()
            model.opset_imports[node.domain] = 1


def settings_of(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a node's attributes that say how it samples, with text as `str`."""
    found = {name: attributes[name] for name in _SETTINGS if name in attributes}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in found.items()}


def describe(operator: str, settings: Mapping[str, Any]) -> str:
    """A node in a few words: its operator, its kernel, and the flags that are set."""
    words = [operator]
    for name, value in settings.items():
        if isinstance(value, str):
            words.append(value)
        elif value and name != "extrapolation_value":
            words.append(name)
    return ", ".join(words)


def kernel_rules(operator: str, settings: Mapping[str, Any], spec: TensorSpec, sizes: Sequence[ToSize]) -> Resize:
    """What one of the `KERNELS` computes."""
    corners, centres = (bool(settings.get(name)) for name in ("align_corners", "half_pixel_centers"))
    return mapping.resize_kernel(spec, sizes, KERNELS[operator], corners, centres)


class _Reader:
    """Reads what one placeholder stands for, and collects the operands that it needs."""

    def __init__(self, node: ir.Node, original: GraphNode) -> None:
        self._node = node
        self._original = original
        self._settings = settings_of(original.attributes)
        self._operands: list[OperandInput] = []

    def marked(self, *, is_plain: bool) -> MarkedOperator:
        """`is_plain` says that a ScaleAndTranslate's scale is computed from its size, as a resize has it."""
        operator = self._original.operator
        kind: type[MarkedResize | MarkedCropAndResize] = MarkedResize
        if operator == "CropAndResize":
            kind, resize = MarkedCropAndResize, self._crop_and_resize()
        elif operator == "ScaleAndTranslate":
            resize = self._scale_and_translate(is_plain)
        else:
            resize = kernel_rules(operator, self._settings, self._original.input, self._sizes(1))
        return kind(resize, describe(operator, self._settings), Location(self._original.name), tuple(self._operands))

    def _crop_and_resize(self) -> Resize:
        method, fill = self._settings.get("method", "bilinear"), self._settings.get("extrapolation_value", 0.0)
        return mapping.crop_and_resize(self._original.input, self._sizes(3), method, fill)

    def _scale_and_translate(self, is_plain: bool) -> Resize:
        spec, sizes = self._original.input, self._sizes(1)
        scales, shifts = constant_of(self._node.inputs[2]), constant_of(self._node.inputs[3])
        lengths = [dim.size for dim in spec.dims[1:3]]
        if scales is not None and not self._operands and all(lengths):
            # With fixed shapes the division was folded, and only its result can tell.
            ratios = np.array([size.size for size in sizes], np.float32) / np.array(lengths, np.float32)
            is_plain = np.array_equal(scales, ratios)
        coordinates: Sequence[Coordinates] = [mapping.RESIZE_GRID] * 2
        if not is_plain or shifts is None or shifts.any():
            coordinates = list(map(Affine, self._pair(2, DType.F32), self._pair(3, DType.F32)))
        kernel, antialias = self._settings.get("kernel_type", "lanczos3"), self._settings.get("antialias", True)
        return mapping.scale_and_translate(spec, sizes, coordinates, kernel.lower(), bool(antialias))

    def _sizes(self, position: int) -> list[ToSize]:
        return [ToSize(size) for size in self._pair(position, DType.S32)]

    def _pair(self, position: int, dtype: DType) -> list[Any]:
        """An input's entries for the height and the width: numbers if it is a constant, and else operands."""
        known = constant_of(self._node.inputs[position])
        if known is not None:
            return list(known.tolist())
        first = len(self._operands)
        self._operands += [OperandInput(position, element, dtype) for element in (0, 1)]
        return [Operand(first), Operand(first + 1)]
