"""onnxscript's translations of ATen operators, as PyTorch's exporter calls them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import onnx_ir as ir
import torch

from halfpixel.sources.private_api import private_api
from halfpixel.sources.torch.internals.dispatch import Operator

with private_api("torch", "its exporter"):
    import onnxscript
    from torch.onnx._internal.exporter import _building, _core, _registration, _tensors
    from torch.onnx._internal.fx.passes import type_promotion

    onnx_type = _core.torch_dtype_to_onnx_dtype

# The opset that the translations are written in.
OPSET = 18


@cache
def _registry(opset: int, *, has_torchvision: bool) -> Any:
    """It has torchvision's operators only if that was imported before it was made."""
    return _registration.ONNXRegistry.from_torchlib(opset_version=opset)


@cache
def translation_of(operator: Operator, opset: int, *, is_complex: bool) -> Callable[..., Any] | None:
    """The function that writes the operator's nodes, for real or for complex arguments."""
    with private_api("torch", "its exporter's registry"):
        registry = _registry(opset, has_torchvision=operator.namespace == "torchvision")
        found = [entry for entry in registry.get_decomps(operator) if entry.is_complex == is_complex]
        return found[0].onnx_function if found else None


@cache
def _promotion_table() -> Any:
    return type_promotion.TypePromotionTable()


def promoted_types(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, torch.dtype]:
    """The type to which PyTorch casts each argument, by position or name. ONNX's operators cast nothing."""
    rule = _promotion_table().get_rule(operator.overloadpacket)
    if rule is None:
        return {}
    preview = rule.preview_type_promotion(tuple(args), dict(kwargs))
    return {**preview.args_dtypes, **preview.kwargs_dtypes}


class NodeRecorder:
    """Collects the nodes that translations write into one graph.

    Attributes:
        op: Writes a node for each of its methods that is called while `recording`.
    """

    def __init__(self, opset: int, functions: dict[ir.OperatorIdentifier, ir.Function]) -> None:
        self.op = onnxscript.values.Opset("", opset)
        self._functions = functions
        self._constants: dict[Any, ir.Value] = {}

    def value(self, name: str | None = None) -> ir.Value:
        """A new value with Python's operators, which translations use."""
        value: ir.Value = _tensors.SymbolicTensor(self.op, name=name)
        return value

    @contextmanager
    def recording(self) -> Iterator[list[ir.Node]]:
        recorder = _building.OpRecorder(self.op, self._constants)
        with onnxscript.evaluator.default_as(recorder):
            yield recorder.nodes
        for identifier, function in recorder.functions.items():
            if identifier not in self._functions:
                self._functions[identifier] = ir.serde.deserialize_function(function.to_function_proto())
