"""Convert a frozen graph with tf2onnx, with each resize left as a marker, and read what each stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from halfpixel.convert.emitting.crops import crop_and_resize
from halfpixel.errors import HalfpixelError, failing_as, located, require
from halfpixel.graph import markers
from halfpixel.graph.constants import constant_of
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.mappings import tensorflow as mapping
from halfpixel.resize.coordinates import Affine, Coordinates
from halfpixel.resize.sizes import Operand, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.export import Export

_METHODS = {
    "ResizeBilinear": "bilinear",
    "ResizeNearestNeighbor": "nearest",
    "ResizeBicubic": "bicubic",
    "ResizeArea": "area",
}
OPERATORS = (*_METHODS, "ScaleAndTranslate", "CropAndResize")
_NEWEST_OPSET = 18


@dataclass(frozen=True)
class _Seen:
    """A node as TensorFlow had it."""

    operator: str
    name: str
    input: TensorSpec
    attributes: dict[str, Any]


def to_export(graph: Any, inputs: Sequence[str], outputs: Sequence[str], opset: int) -> Export:
    """`inputs` and `outputs` are tensors of the frozen graph."""
    tf2onnx = require("tf2onnx", "halfpixel[tensorflow]", purpose="exporting a TensorFlow model")
    if opset > _NEWEST_OPSET:
        raise HalfpixelError(f"tf2onnx writes opset {_NEWEST_OPSET} at most, not {opset}, and so no bf16 either")
    seen: list[_Seen] = []
    handlers: dict[str, Any] = {operator: (partial(_mark, seen), []) for operator in OPERATORS}
    with failing_as("tf2onnx can't convert the model"):
        proto, _ = tf2onnx.convert.from_graph_def(
            graph,
            input_names=list(inputs),
            output_names=list(outputs),
            opset=opset,
            custom_op_handlers=handlers,
            extra_opset=[onnx.helper.make_opsetid(markers.MARKER_DOMAIN, 1)],
        )
    model = ir.from_proto(proto)
    plain = set(_plain_scalings(graph))
    found = {}
    # In a branch, tf2onnx forgets the domain.
    for node in [node for node in model.graph.all_nodes() if node.op_type == markers.MARKER_TYPE]:
        node.domain = markers.MARKER_DOMAIN
        original = seen[node.attributes["site"].as_int()]
        with located(original.name):
            found[node] = _site(node, original, original.name in plain)
    return Export(model, found)


def describe(operator: str, attributes: dict[str, Any]) -> str:
    chosen = [
        name if value is True or value == 1 else value
        for name, value in attributes.items()
        if name != "extrapolation_value"
    ]
    return ", ".join([operator, *(value for value in chosen if isinstance(value, str))])


def settings_of(attributes: dict[str, Any]) -> dict[str, Any]:
    names = ("align_corners", "half_pixel_centers", "kernel_type", "antialias", "method", "extrapolation_value")
    found = {name: attributes[name] for name in names if name in attributes}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in found.items()}


def _mark(seen: list[_Seen], graph: Any, node: Any, name: str, arguments: Any) -> Any:
    shape = graph.get_shape(node.input[0]) or [-1] * 4
    dtype = DType.of(ir.DataType(graph.get_dtype(node.input[0])).numpy())
    spec = TensorSpec(dtype, tuple(Dim(size) if size and size > 0 else UNKNOWN for size in shape))
    attributes = settings_of({key: onnx.helper.get_attribute_value(value) for key, value in node.attr.items()})
    seen.append(_Seen(node.type, name, spec, attributes))
    node.attr.clear()
    node.set_attr("site", len(seen) - 1)
    node.type, node.domain = markers.MARKER_TYPE, markers.MARKER_DOMAIN
    return node


def _site(node: ir.Node, seen: _Seen, is_plain: bool) -> MarkedResize:
    operand_inputs: list[OperandInput] = []

    def pair(position: int, dtype: DType) -> list[Any]:
        if (known := constant_of(node.inputs[position])) is not None:
            return list(known.tolist())
        operand_inputs.extend(OperandInput(position, element, dtype) for element in (0, 1))
        return [Operand(len(operand_inputs) - 2), Operand(len(operand_inputs) - 1)]

    attributes, call, location = seen.attributes, describe(seen.operator, seen.attributes), Location(seen.name)
    if seen.operator == "CropAndResize":
        sizes = [ToSize(size) for size in pair(3, DType.S32)]
        resize = mapping.crop_and_resize(
            seen.input, sizes, attributes.get("method", "bilinear"), attributes.get("extrapolation_value", 0.0)
        )
        return MarkedResize(resize, call, location, tuple(operand_inputs), per_box=crop_and_resize)
    sizes = [ToSize(size) for size in pair(1, DType.S32)]
    if seen.operator in _METHODS:
        flags = (bool(attributes.get(name)) for name in ("align_corners", "half_pixel_centers"))
        return MarkedResize(
            mapping.resize_kernel(seen.input, sizes, _METHODS[seen.operator], *flags),
            call,
            location,
            tuple(operand_inputs),
        )

    coordinates: Sequence[Coordinates] = [mapping.RESIZE_GRID] * 2
    scales, shifts = constant_of(node.inputs[2]), constant_of(node.inputs[3])
    if scales is not None and not operand_inputs and all(dim.size for dim in seen.input.dims[1:3]):
        lengths = np.array(
            [[size.size, dim.size] for size, dim in zip(sizes, seen.input.dims[1:3], strict=True)], np.float32
        )
        is_plain = np.array_equal(scales, lengths[:, 0] / lengths[:, 1])
    if not is_plain or shifts is None or shifts.any():
        coordinates = list(map(Affine, pair(2, DType.F32), pair(3, DType.F32)))
    kernel, antialias = attributes.get("kernel_type", "lanczos3").lower(), bool(attributes.get("antialias", True))
    return MarkedResize(
        mapping.scale_and_translate(seen.input, sizes, coordinates, kernel, antialias),
        call,
        location,
        tuple(operand_inputs),
    )


def _plain_scalings(graph: Any) -> Iterator[str]:
    """The ScaleAndTranslate nodes whose scale is `size / shape(images)[1:3]`, as tf.image.resize writes it."""
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        by_name = {node.name: node for node in nodes}
        yield from (
            node.name for node in nodes if node.op == "ScaleAndTranslate" and _divides_size_by_shape(node, by_name)
        )


def _divides_size_by_shape(node: Any, by_name: dict[str, Any]) -> bool:
    import tensorflow as tf

    def source(of: Any, position: int) -> Any:
        """Through casts and identities. An argument of a function is its name."""
        name = of.input[position].partition(":")[0]
        found = by_name.get(name, name)
        return source(found, 0) if getattr(found, "op", "") in ("Cast", "Identity") else found

    def value(of: Any) -> list[float] | None:
        return tf.make_ndarray(of.attr["value"].tensor).tolist() if getattr(of, "op", "") == "Const" else None

    size, scale = source(node, 1), source(node, 2)
    if getattr(scale, "op", "") != "RealDiv" or getattr(part := source(scale, 1), "op", "") != "StridedSlice":
        return False
    shape, numerator = source(part, 0), source(scale, 0)
    is_own_shape = getattr(shape, "op", "") == "Shape" and source(shape, 0) == source(node, 0)
    is_own_size = numerator == size or (value(size) is not None and value(size) == value(numerator))
    return is_own_shape and is_own_size and [value(source(part, i)) for i in (1, 2)] == [[1], [3]]
