"""A Keras model, a `tf.function` or a SavedModel as a source."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from halfpixel import archives, progress
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.graph.editing import name_ends
from halfpixel.graph.operators import Location
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.export import Export, require_converted
from halfpixel.sources.interface import Interface, named_examples, parameter_names
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.tensorflow import marking
from halfpixel.sources.user_code import running

_LOGGERS = ("tensorflow", "tf2onnx", "absl")
# A call with one tensor for each input, in order.
FlatFunction = Callable[..., Any]


def load(source: Any, request: Request, label: str) -> Source:
    if hasattr(source, "layers") or hasattr(source, "compute_output_shape"):
        return _from_keras(source, request, label)
    if hasattr(source, "signatures"):
        return _from_signatures(source, request, label)
    if hasattr(source, "structured_input_signature"):
        return _from_concrete(source, request, label)
    if not callable(source):
        raise HalfpixelError(f"{label} is not a Keras model, a tf.function or a SavedModel")
    signature = getattr(source, "input_signature", None)
    names = parameter_names(getattr(source, "python_function", source), request, len(signature) if signature else None)
    return TensorFlowSource(
        source, dict(zip(names, map(_spec, signature or [None] * len(names)), strict=True)), request, label
    )


def load_keras(path: Path, request: Request) -> Source:
    archives.require_safe_size(path)
    progress.step(f"Loading {path}")
    keras = require("keras", "halfpixel[tensorflow]", purpose="a .keras file")
    with progress.quietly(*_LOGGERS), failing_as(f"{path} doesn't load in Keras's safe mode"):
        model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    return _from_keras(model, request, str(path))


def load_saved_model(path: Path, request: Request) -> Source:
    progress.step(f"Loading {path}")
    with progress.quietly(*_LOGGERS), failing_as(f"{path} doesn't load as a SavedModel"):
        return _from_signatures(tf.saved_model.load(str(path)), request, str(path))


def _from_keras(model: Any, request: Request, label: str) -> Source:
    backend = require("keras", "halfpixel[tensorflow]", purpose="a Keras model").backend.backend()
    if backend != "tensorflow":
        raise HalfpixelError(f"Keras runs on {backend} here; set KERAS_BACKEND=tensorflow to convert {label}")
    try:
        structure = model.input
    except (AttributeError, ValueError):
        structure = getattr(model, "inputs", None) or None
        structure = structure[0] if structure and len(structure) == 1 else structure
    if structure is None:
        names = parameter_names(model.call, request, None)
        return TensorFlowSource(partial(model, training=False), dict.fromkeys(names), request, label)
    leaves = tf.nest.flatten(structure)
    names = (
        sorted(structure)
        if isinstance(structure, Mapping) and len(structure) == len(leaves)
        else [leaf.name for leaf in leaves]
    )

    def call(*tensors: Any) -> Any:
        result = model(tf.nest.pack_sequence_as(structure, tensors), training=False)
        own = getattr(model, "output_names", None) or []
        return (
            dict(zip(own, result, strict=True))
            if isinstance(result, list | tuple) and len(set(own)) == len(result)
            else result
        )

    return TensorFlowSource(call, dict(zip(names, map(_spec, leaves), strict=True)), request, label)


def _from_signatures(saved: Any, request: Request, label: str) -> Source:
    names = list(saved.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise HalfpixelError(f"{label} needs one signature, or one named serving_default; it has {names}")
    # The function holds its variables only weakly.
    return _from_concrete(
        saved.signatures["serving_default" if len(names) > 1 else names[0]], request, label, owner=saved
    )


def _from_concrete(function: Any, request: Request, label: str, owner: Any = None) -> Source:
    structure = function.structured_input_signature
    leaves = tf.nest.flatten(structure)
    specs = {leaf.name or f"input_{i}": _spec(leaf) for i, leaf in enumerate(leaves) if isinstance(leaf, tf.TensorSpec)}

    def call(*tensors: Any, owner: Any = owner) -> Any:
        given = iter(tensors)
        args, kwargs = tf.nest.pack_sequence_as(
            structure, [next(given) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
        )
        return function(*args, **kwargs)

    return TensorFlowSource(call, specs, request, label)


def _spec(tensor: Any) -> TensorSpec | None:
    if tensor is None or tf.TensorShape(tensor.shape).rank is None:
        return None
    return TensorSpec(
        DType.named(tf.as_dtype(tensor.dtype).name), tuple(Dim(size) if size else UNKNOWN for size in tensor.shape)
    )


class TensorFlowSource(Source):
    def __init__(self, call: FlatFunction, own: Mapping[str, TensorSpec | None], request: Request, label: str) -> None:
        self._call, self._request, self.label = call, request, label
        # As for PyTorch, an example without a declaration means that very shape.
        own = dict.fromkeys(own) if request.examples is not None and request.shapes is None else own
        interface = Interface.of(request, own, named_examples(request, list(own)))
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        with progress.quietly(*_LOGGERS):
            graph, inputs, outputs = self._frozen
            progress.step("Exporting to ONNX")
            export = marking.to_export(graph, inputs, list(outputs.values()), opset)
        require_converted(export.model)
        name_ends(export.model, list(self.declaration.specs), list(outputs))
        return export

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        with progress.quietly(*_LOGGERS), running(self.label):
            tensors = [tf.constant(inputs[name]) for name in self.declaration.specs]
            outputs = {name: np.asarray(y) for name, y in self._named(self._call(*tensors)).items()}
            if observer and observer.resize:
                operations, fetch = self._resize_operations
                for operation, (*given, y) in zip(operations, fetch(*tensors) if operations else (), strict=True):
                    observer.resize(_sighting(operation, given, y))
        return outputs

    def _named(self, result: Any) -> dict[str, Any]:
        return self.named_outputs(result, tf.is_tensor)

    @cached_property
    def _frozen(self) -> tuple[Any, list[str], dict[str, str]]:
        """The graph with its variables as constants, its input tensors, and its output tensors by our names."""
        loader = require("tf2onnx.tf_loader", "halfpixel[tensorflow]", purpose="a TensorFlow model")
        progress.step(f"Tracing {self.label}")
        names: list[str] = []

        def flat(*tensors: Any) -> list[Any]:
            outputs = self._named(self._call(*tensors))
            names[:] = outputs
            return list(outputs.values())

        signature = [
            tf.TensorSpec([dim.size for dim in spec.dims], spec.dtype.value) for spec in self.declaration.specs.values()
        ]
        with running(f"tracing {self.label}"), tf.device("/cpu:0"):
            concrete = tf.function(flat).get_concrete_function(*signature)
            inputs, outputs = [x.name for x in concrete.inputs[: len(signature)]], [y.name for y in concrete.outputs]
            graph = loader.from_function(concrete, inputs, outputs)
            # A function that is marked for XLA is not inlined, and tf2onnx would leave it unconverted.
            functions = graph.library.function
            for holder in (*graph.node, *functions, *(node for function in functions for node in function.node_def)):
                for name in {"_XlaMustCompile", "_noinline"}.intersection(holder.attr):
                    del holder.attr[name]
            with tf.Graph().as_default():
                graph = loader.tf_optimize(inputs, outputs, graph)
        return graph, inputs, dict(zip(names, outputs, strict=True))

    @cached_property
    def _resize_operations(self) -> tuple[list[Any], Any]:
        """The graph's resizes outside its branches, and a function that gives each one's inputs and output."""
        graph, inputs, _ = self._frozen
        imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
        operations = [operation for operation in imported.graph.get_operations() if operation.type in marking.OPERATORS]
        return operations, imported.prune(
            inputs, [[*op.inputs, op.outputs[0]] for op in operations]
        ) if operations else None


def _sighting(operation: Any, given: Sequence[Any], y: Any) -> ObservedCall:
    attributes = marking.settings_of(
        {name: operation.get_attr(name) for name in operation.node_def.attr if name[0] != "_"}
    )
    names = [argument.name for argument in operation.op_def.input_arg]

    def rerun(x: np.ndarray) -> np.ndarray:
        return np.asarray(
            getattr(tf.raw_ops, operation.type)(**dict(zip(names, [x, *given[1:]], strict=True)), **attributes)
        )

    return ObservedCall(
        Location(operation.name),
        marking.describe(operation.type, attributes),
        np.asarray(given[0]),
        np.asarray(y),
        rerun,
    )
