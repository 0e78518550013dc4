"""A TensorFlow function as a source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import tensorflow as tf

from halfpixel import progress
from halfpixel.graph.editing import name_ends
from halfpixel.graph.operators import Location
from halfpixel.resize.sizes import ToSize
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sizes.ways import Way
from halfpixel.sources.export import Export, ShapeGuard, require_converted
from halfpixel.sources.interface import Interface
from halfpixel.sources.one_way import widest_way
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.tensorflow import internals, marking
from halfpixel.sources.tensorflow.tracing import traced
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
    # The sizes that take another way through the model's Python code.
    guards: Sequence[ShapeGuard]


class TensorFlowSource(Source):
    """A flat function, with what the model states as its `own` about each input."""

    def __init__(self, call: FlatFunction, own: Mapping[str, TensorSpec | None], request: Request, label: str) -> None:
        if request.examples is not None and request.shapes is None:
            # As for PyTorch, an example without a declaration means that very shape.
            own = {name: spec if name in request.constants else None for name, spec in own.items()}
        super().__init__(label, request, Interface.of_flat(request, own))
        self._function = call

    @property
    def newest_opset(self) -> int:
        return marking.NEWEST_OPSET

    @property
    def checks_indices(self) -> bool:
        return not tf.config.get_visible_devices("GPU")

    @property
    def hides_resizes(self) -> bool:
        with quietly():
            functions = self._frozen.graph.library.function
        return any(node.op in marking.OPERATORS for function in functions for node in function.node_def)

    def export(self, opset: int) -> Export:
        with quietly():
            frozen = self._frozen
            progress.step("Exporting to ONNX")
            model = marking.export_marked(frozen.graph, frozen.inputs, list(frozen.outputs.values()), opset)
        require_converted(model)
        name_ends(model, list(self.declaration.specs), list(frozen.outputs))
        return Export(model, guards=frozen.guards)

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        with quietly(), running(self.label):
            tensors = [tf.constant(inputs[name]) for name in self.declaration.specs]
            outputs = {name: np.asarray(y) for name, y in self._named(self._call(*tensors)).items()}
            if observer.resize:
                for call in self._resize_calls(inputs):
                    observer.resize(call)
        return outputs

    def _call(self, *tensors: Any) -> object:
        arguments = self.interface.arguments(tensors, lambda x, dtype: tf.cast(x, dtype.value))
        return self._function(*(tf.constant(x) if isinstance(x, np.ndarray) else x for x in arguments))

    def _named(self, result: object) -> dict[str, Any]:
        return self.named_outputs(result, tf.is_tensor)

    def _resize_calls(self, inputs: Tensors) -> Iterator[ObservedCall]:
        """The resizes outside the graph's branches."""
        graph = self._graph
        operations = [operation for operation in graph.get_operations() if operation.type in marking.OPERATORS]
        if not operations:
            return
        feeds = dict(zip(self._frozen.inputs, (inputs[name] for name in self.declaration.specs), strict=True))
        # A session has its own functions. In the eager context, a frozen branch would clash with its original.
        with tf.compat.v1.Session(graph=graph) as session:
            seen = session.run([[*operation.inputs, operation.outputs[0]] for operation in operations], feeds)
        for operation, (*given, y) in zip(operations, seen, strict=True):
            yield _observed(operation, given, y)

    @cached_property
    def _frozen(self) -> _Frozen:
        progress.step(f"Tracing {self.label}")
        names: list[str] = []

        def flat(*tensors: Any) -> list[Any]:
            outputs = self._named(self._call(*tensors))
            names[:] = outputs
            return list(outputs.values())

        functions = {}

        def trace(way: Way) -> None:
            functions[id(way)] = traced(flat, way, self.label), list(names)

        way, guards = widest_way(self, trace)
        concrete, names = functions[id(way)]
        # The variables that it captures follow its arguments.
        inputs = [x.name for x in concrete.inputs[: len(self.declaration.specs)]]
        outputs = [y.name for y in concrete.outputs]
        with running(f"tracing {self.label}"), tf.device("/cpu:0"):
            graph = internals.frozen(concrete, inputs, outputs)
        return _Frozen(graph, inputs, dict(zip(names, outputs, strict=True)), guards)

    @cached_property
    def _graph(self) -> Any:
        frozen = self._frozen.graph
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(frozen, name="")
        return graph


def _observed(operation: Any, given: Sequence[Any], y: Any) -> ObservedCall:
    """An operation that was `given` these inputs, with its own raw kernel to run it again."""
    public = [name for name in operation.node_def.attr if not name.startswith("_")]
    settings = marking.settings_of({name: operation.get_attr(name) for name in public})
    kernel, names = getattr(tf.raw_ops, operation.type), [argument.name for argument in operation.op_def.input_arg]

    def rerun(x: np.ndarray) -> np.ndarray:
        return np.asarray(kernel(**dict(zip(names, [x, *given[1:]], strict=True)), **settings))

    call = marking.describe(operation.type, settings)
    seen = ObservedCall(Location(operation.name), call, np.asarray(given[0]), np.asarray(y), rerun)
    if operation.type not in marking.KERNELS:
        return seen
    sizes = [ToSize(size) for size in seen.output.shape[1:3]]
    return replace(
        seen, rules=partial(marking.kernel_rules, operation.type, settings, TensorSpec.of(seen.input), sizes)
    )
