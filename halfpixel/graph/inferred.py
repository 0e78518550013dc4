"""The types and shapes of a model's values, inferred on a copy and only when they are first asked for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from halfpixel.graph.constants import constant_of
from halfpixel.graph.traversal import bodies_of

# In a value's `meta`, where its front end knows them: the largest lengths that it takes at the declared sizes.
LARGEST_KEY = "halfpixel.largest"
_INFER = ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)


class InferredShapes:
    """Answers for the values that the model has at the first question. The model itself is not changed.

    Args:
        model: A model without functions that matter.
        largest_inputs: The shape of each input at the largest declared sizes.
        trusts_stated: Whether the inner shapes that it states are right. An edited file may have stale ones.
    """

    def __init__(self, model: ir.Model, largest_inputs: Mapping[str, Sequence[int]], *, trusts_stated: bool) -> None:
        self._model = model
        self._largest_inputs = largest_inputs
        self._trusts_stated = trusts_stated

    def dtype(self, value: ir.Value) -> ir.DataType | None:
        return value.dtype or self._inferred.get(value, value).dtype

    def lengths(self, value: ir.Value | None) -> list[int | None] | None:
        """Each fixed length, and None for one that varies. None if even the rank is unknown."""
        if value is None:
            return None
        is_stated = self._trusts_stated and value.shape is not None
        return _fixed(value if is_stated else self._inferred.get(value, value))

    def are_equal(self, one: ir.Value, other: ir.Value) -> bool:
        """Whether inference shows that two values have the same shape."""
        first, second = (self._inferred.get(value, value).shape for value in (one, other))
        return first is not None and not first.has_unknown_dim() and first == second

    def largest(self, value: ir.Value, axis: int) -> int | None:
        """An estimate of an axis's largest length. It may pick a form, which must be right at any length."""
        lengths = self.lengths(value)
        if lengths and lengths[axis] is not None:
            return lengths[axis]
        lengths = value.meta.get(LARGEST_KEY) or _fixed(self._at_largest.get(value, value))
        return lengths[axis] if lengths else None

    def largest_number(self, value: ir.Value) -> int | None:
        """As `largest`, for the one element of a value that follows from shapes."""
        content = constant_of(self._at_largest.get(value))
        return None if content is None else int(content.item())

    @cached_property
    def _inferred(self) -> dict[ir.Value, ir.Value]:
        return self._infer({}, keeps_stated=self._trusts_stated)

    @cached_property
    def _at_largest(self) -> dict[ir.Value, ir.Value]:
        return self._infer(self._largest_inputs, keeps_stated=False)

    def _infer(self, inputs: Mapping[str, Sequence[int]], *, keeps_stated: bool) -> dict[ir.Value, ir.Value]:
        model = self._model.clone()
        for value in model.graph.inputs:
            if value.name in inputs:
                value.shape = ir.Shape(inputs[str(value.name)])
        if not keeps_stated:
            for node in model.graph.all_nodes():
                for value in node.outputs:
                    # The rank stays, since inference often loses it at a Reshape.
                    if node.domain == "" and value.shape is not None:
                        value.shape = ir.Shape([None] * len(value.shape))
        _state_ranks_of_transforms(model)
        _INFER(model)
        return dict(zip(_values(self._model), _values(model), strict=True))


def _state_ranks_of_transforms(model: ir.Model) -> None:
    """Inference gives up at a DFT whose length is computed, although the rank doesn't depend on it."""
    if not (transforms := _transforms(model)):
        return
    without_lengths = model.clone()
    for node in _transforms(without_lengths):
        node.replace_input_with(1, None)
    _INFER(without_lengths)
    for node, other in zip(transforms, _transforms(without_lengths), strict=True):
        if shape := other.outputs[0].shape:
            node.outputs[0].shape = ir.Shape([*[None] * (len(shape) - 1), shape[-1]])


def _transforms(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.op_type == "DFT" and len(node.inputs) > 1]


def _values(model: ir.Model) -> Iterator[ir.Value]:
    yield from model.graph.inputs
    for node in model.graph.all_nodes():
        yield from node.outputs
        for body in bodies_of(node):
            yield from body.inputs


def _fixed(value: ir.Value) -> list[int | None] | None:
    shape = value.shape if value.const_value is None else value.const_value.shape
    return None if shape is None else [n if isinstance(n, int) and n >= 0 else None for n in shape]
