"""Recognise the Loop that tf2onnx writes for `tf.image.crop_and_resize`, which resizes one box at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of
from halfpixel.graph.traversal import bodies_of

_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass(frozen=True)
class CropLoop:
    """Such a Loop, with the Resize in its body and what it reads from outside."""

    loop: ir.Node
    resize: ir.Node
    images: ir.Value
    boxes: ir.Value
    image_indices: ir.Value
    # The height and the width of a crop, as the last two elements.
    size: ir.Value


class _MismatchError(Exception):
    """A part of the Loop is not as tf2onnx writes it."""


def crop_loops(model: ir.Model) -> Iterator[CropLoop]:
    for node in list(model.graph.all_nodes()):
        if node.op_identifier() == ("", "Loop", "") and len(node.inputs) == 2 and len(node.outputs) == 1:
            try:
                yield _read(node)
            except (_MismatchError, ValueError):
                continue


def _read(loop: ir.Node) -> CropLoop:
    """Follow the body back from its result. A node with other inputs than expected raises `ValueError`."""
    (body,) = bodies_of(loop)
    (step, goes_on), (condition, crop) = body.inputs, body.outputs
    _require(constant_of(loop.inputs[1]) is not None and bool(constant_of(loop.inputs[1])))
    _require(list(_made_by(condition, "Identity").inputs) == [goes_on])

    resize = _made_by(_transposed(_made_by(crop, "Squeeze").inputs[0], _TO_NHWC), "Resize")
    _require(resize.attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize")
    _require(set(resize.attributes) <= {"coordinate_transformation_mode", "extrapolation_value", "mode"})
    image, roi, _, sizes = resize.inputs
    images, index = _row(_transposed(image, _TO_NCHW))
    image_indices, position = _row(index)
    _require(position is step and _counts(loop.inputs[0], image_indices))

    starts, ends = _made_by(roi, "Concat").inputs
    box = _edges(starts, outer=0, columns=[0, 2])
    _require(box is _edges(ends, outer=1, columns=[2, 4]))
    boxes, position = _row(_made_by(box, "Reshape").inputs[0])
    _require(position is step)

    size = sizes if constant_of(sizes) is not None else _made_by(sizes, "Concat").inputs[-1]
    assert size is not None
    _require(
        all(value.graph is not body or constant_of(value) is not None for value in (images, boxes, image_indices, size))
    )
    return CropLoop(loop, resize, images, boxes, image_indices, size)


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


def _made_by(value: ir.Value | None, operator: str) -> ir.Node:
    node = value.producer() if value else None
    if node is None or (node.domain, node.op_type) != ("", operator):
        raise _MismatchError
    return node


def _holds(value: ir.Value | None, numbers: list[int]) -> bool:
    content = constant_of(value)
    return content is not None and content.ravel().tolist() == numbers


def _transposed(value: ir.Value | None, order: list[int]) -> ir.Value | None:
    node = _made_by(value, "Transpose")
    _require(list(node.attributes.get_ints("perm", ())) == order)
    return node.inputs[0]


def _row(value: ir.Value | None) -> tuple[ir.Value, ir.Value]:
    """The `x` and the `i` of `x[i : i + 1]`."""
    x, start, end, *axes = _made_by(value, "Slice").inputs
    first, one = _made_by(end, "Add").inputs
    _require(first is start and _holds(one, [1]) and len(axes) <= 1 and all(_holds(axis, [0]) for axis in axes))
    assert x is not None and start is not None
    return x, start


def _edges(value: ir.Value | None, outer: int, columns: list[int]) -> ir.Value | None:
    """The box of which one half of a `roi` has these columns, behind the `outer` edge of the batch and the channels."""
    whole, part = _made_by(value, "Concat").inputs
    box, start, end = _made_by(part, "Slice").inputs
    _require(_holds(whole, [outer] * 2) and _holds(start, columns[:1]) and _holds(end, columns[1:]))
    return box


def _counts(count: ir.Value | None, vector: ir.Value) -> bool:
    """Whether `count` is the vector's length."""
    if (known := constant_of(count)) is None:
        return _made_by(count, "Size").inputs[0] is vector
    content = constant_of(vector)
    return list(vector.shape or () if content is None else np.shape(content)) == [known.item()]
