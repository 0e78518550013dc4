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
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.confirming import confirm_outputs
from halfpixel.sources.export import Export, ShapeGuard, require_converted
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.tensorflow import internals, marking
from halfpixel.sources.tensorflow.tracing import traced
from halfpixel.sources.user_code import running
from halfpixel.sources.widest_path import widest_path

# A function of one tensor for each input, in order.
FlatFunction = Callable[..., object]
# The budget for confirming a trace, in nodes over all sizes: a `tf.function` is traced anew for each size.
_NODES_RUN, _LEAST_SIZES = 512, 2


def quietly() -> AbstractContextManager[None]:
    """Call into TensorFlow without its warnings, or its exporter's."""
    return progress.quietly("tensorflow", "tf2onnx", "absl")


@dataclass(frozen=True)
class _Frozen:
    """A trace of the function.

    Attributes:
        concrete: The trace itself.
        graph: Its `GraphDef`, with the variables as constants.
        inputs: The names of its input tensors.
        outputs: Those of its output tensors, by our names for them.
        path: The path that it takes through the model's Python code.
        guards: Sizes that take the others.
        all_paths: Each of its paths, if it has several.
        reads_sizes: Whether that code reads a length that varies.
    """

    concrete: Any
    graph: Any
    inputs: list[str]
    outputs: dict[str, str]
    path: BranchPath
    guards: Sequence[ShapeGuard]
    all_paths: Sequence[BranchPath]
    reads_sizes: bool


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

    def branch_paths(self) -> Sequence[BranchPath]:
        with quietly():
            return self._frozen.all_paths

    def export(self, opset: int) -> Export:
        with quietly():
            frozen = self._frozen
            progress.step("Exporting to ONNX")
            model = marking.export_marked(frozen.graph, frozen.inputs, list(frozen.outputs.values()), opset)
        require_converted(model)
        name_ends(model, list(self.declaration.specs), list(frozen.outputs))
        return Export(model, guards=frozen.guards, confirmed_sizes=self._confirm(frozen))

    def _confirm(self, frozen: _Frozen) -> int:
        """Hold the trace with varying lengths to the function itself. Without such lengths they are the same graph."""
        if not self.declaration.variables:
            return 0

        def run_trace(inputs: Tensors) -> Tensors:
            with quietly(), running(f"the trace of {self.label}"):
                outputs = frozen.concrete(*map(tf.constant, inputs.values()))
            return dict(zip(frozen.outputs, map(np.asarray, outputs), strict=True))

        further = max(_NODES_RUN // len(frozen.graph.node), _LEAST_SIZES) if frozen.reads_sizes else 0
        return confirm_outputs(self, frozen.path, run_trace, further)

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

        widest = widest_path(
            self, lambda recorder: (*traced(flat, recorder, self.label), list(names)), internals.traced_line
        )
        concrete, reads_sizes, names = widest.trace
        # The variables that it captures follow its arguments.
        inputs = [x.name for x in concrete.inputs[: len(self.declaration.specs)]]
        outputs = [y.name for y in concrete.outputs]
        with running(f"tracing {self.label}"), tf.device("/cpu:0"):
            graph = internals.frozen(concrete, inputs, outputs)
        return _Frozen(
            concrete,
            graph,
            inputs,
            dict(zip(names, outputs, strict=True)),
            widest.path,
            widest.guards,
            widest.all_paths,
            reads_sizes,
        )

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
