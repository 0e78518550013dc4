"""A TensorFlow function as a source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from halfpixel import progress
from halfpixel.graph.editing import name_ends
from halfpixel.graph.operators import Location
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.export import Export, require_converted
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.tensorflow import internals, marking
from halfpixel.sources.user_code import running

# A function of one tensor for each input, in order.
FlatFunction = Callable[..., object]


def quietly() -> AbstractContextManager[None]:
    """Call into TensorFlow without its warnings, or its exporter's."""
    return progress.quietly("tensorflow", "tf2onnx", "absl")


@dataclass(frozen=True)
class _Frozen:
    """A `GraphDef` with its variables as constants, the names of its input tensors, and its outputs' by ours."""

    graph: Any
    inputs: list[str]
    outputs: dict[str, str]


class TensorFlowSource(Source):
    """A flat function, with what the model states as its `own` about each input."""

    def __init__(self, call: FlatFunction, own: Mapping[str, TensorSpec | None], request: Request, label: str) -> None:
        if request.examples is not None and request.shapes is None:
            # As for PyTorch, an example without a declaration means that very shape.
            own = dict.fromkeys(own)
        super().__init__(label, request, Interface.of_flat(request, own))
        self._call = call

    def export(self, opset: int) -> Export:
        with quietly():
            frozen = self._frozen
            progress.step("Exporting to ONNX")
            model = marking.export_marked(frozen.graph, frozen.inputs, list(frozen.outputs.values()), opset)
        require_converted(model)
        name_ends(model, list(self.declaration.specs), list(frozen.outputs))
        return Export(model)

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        with quietly(), running(self.label):
            tensors = [tf.constant(inputs[name]) for name in self.declaration.specs]
            outputs = {name: np.asarray(y) for name, y in self._named(self._call(*tensors)).items()}
            if observer and observer.resize:
                for call in self._resize_calls(tensors):
                    observer.resize(call)
        return outputs

    def _named(self, result: object) -> dict[str, Any]:
        return self.named_outputs(result, tf.is_tensor)

    def _resize_calls(self, tensors: Sequence[Any]) -> Iterator[ObservedCall]:
        operations, fetch = self._resize_operations
        if operations:
            for operation, (*given, y) in zip(operations, fetch(*tensors), strict=True):
                yield _observed(operation, given, y)

    @cached_property
    def _frozen(self) -> _Frozen:
        progress.step(f"Tracing {self.label}")
        names: list[str] = []

        def flat(*tensors: Any) -> list[Any]:
            outputs = self._named(self._call(*tensors))
            names[:] = outputs
            return list(outputs.values())

        specs = self.declaration.specs.values()
        signature = [tf.TensorSpec([dim.size for dim in spec.dims], spec.dtype.value) for spec in specs]
        with running(f"tracing {self.label}"), tf.device("/cpu:0"):
            concrete = tf.function(flat).get_concrete_function(*signature)
            # The variables that it captures follow its arguments.
            inputs = [x.name for x in concrete.inputs[: len(signature)]]
            outputs = [y.name for y in concrete.outputs]
            return _Frozen(internals.frozen(concrete, inputs, outputs), inputs, dict(zip(names, outputs, strict=True)))

    @cached_property
    def _resize_operations(self) -> tuple[list[Any], Any]:
        """The graph's resizes outside its branches, and a function that gives each one's inputs and output."""
        frozen = self._frozen
        imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(frozen.graph, name=""), [])
        operations = [operation for operation in imported.graph.get_operations() if operation.type in marking.OPERATORS]
        if not operations:
            return [], None
        return operations, imported.prune(frozen.inputs, [[*op.inputs, op.outputs[0]] for op in operations])


def _observed(operation: Any, given: Sequence[Any], y: Any) -> ObservedCall:
    """An operation that was `given` these inputs, with its own raw kernel to run it again."""
    public = [name for name in operation.node_def.attr if not name.startswith("_")]
    settings = marking.settings_of({name: operation.get_attr(name) for name in public})
    kernel, names = getattr(tf.raw_ops, operation.type), [argument.name for argument in operation.op_def.input_arg]

    def rerun(x: np.ndarray) -> np.ndarray:
        return np.asarray(kernel(**dict(zip(names, [x, *given[1:]], strict=True)), **settings))

    call = marking.describe(operation.type, settings)
    return ObservedCall(Location(operation.name), call, np.asarray(given[0]), np.asarray(y), rerun)
