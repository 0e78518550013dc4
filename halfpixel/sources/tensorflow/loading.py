"""Make a flat function of a Keras model, a `tf.function` or a SavedModel, with what it states about its inputs."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from halfpixel import archives, progress
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.parameters import by_position, first_names, parameter_names
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source
from halfpixel.sources.tensorflow.model import TensorFlowSource, quietly


def load_tensorflow(source: Any, request: Request, label: str) -> Source:
    """A Keras model or layer, a loaded SavedModel, a concrete function or a `tf.function`."""
    if hasattr(source, "layers") or hasattr(source, "compute_output_shape"):
        return _from_keras(source, request, label)
    if hasattr(source, "signatures"):
        return _from_signatures(source, request, label)
    if hasattr(source, "structured_input_signature"):
        return _from_concrete(source, request, label)
    if not callable(source):
        raise HalfpixelError(f"{label} is not a Keras model, a tf.function or a SavedModel")
    function, signature = getattr(source, "python_function", source), getattr(source, "input_signature", None)
    if not signature:
        return _from_function(source, function, request, label)
    names = first_names(function, len(signature))
    return TensorFlowSource(source, dict(zip(names, map(_spec, signature), strict=True)), request, label)


def load_keras(path: Path, request: Request) -> Source:
    """A `.keras` file, in safe mode, so that it can run no code."""
    archives.require_safe_size(path)
    progress.stage(f"Loading {path}")
    keras = require("keras", "halfpixel[tensorflow]", purpose="a .keras file")
    with quietly(), failing_as(f"{path} doesn't load in Keras's safe mode"):
        model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    return _from_keras(model, request, str(path))


def load_saved_model(path: Path, request: Request) -> Source:
    """A SavedModel's folder."""
    progress.stage(f"Loading {path}")
    with quietly(), failing_as(f"{path} doesn't load as a SavedModel"):
        return _from_signatures(tf.saved_model.load(str(path)), request, str(path))


def _from_function(call: Any, described: Any, request: Request, label: str) -> Source:
    """Something that states nothing about its inputs, and has the parameters of `described`."""
    names = parameter_names(described, request)
    return TensorFlowSource(by_position(call, names, described), dict.fromkeys(names), request, label)


def _from_keras(model: Any, request: Request, label: str) -> Source:
    backend = require("keras", "halfpixel[tensorflow]", purpose="a Keras model").backend.backend()
    if backend != "tensorflow":
        raise HalfpixelError(f"Keras runs on {backend} here; set KERAS_BACKEND=tensorflow to convert {label}")
    structure = _symbolic_inputs(model)
    if structure is None:
        return _from_function(partial(model, training=False), model.call, request, label)

    def call(*tensors: Any) -> Any:
        result = model(tf.nest.pack_sequence_as(structure, tensors), training=False)
        output_names = getattr(model, "output_names", None) or []
        if isinstance(result, list | tuple) and len(set(output_names)) == len(result):
            return dict(zip(output_names, result, strict=True))
        return result

    leaves = tf.nest.flatten(structure)
    # tf.nest lists a dict's values in the order of its keys.
    is_flat_dict = isinstance(structure, Mapping) and len(structure) == len(leaves)
    names = sorted(structure) if is_flat_dict else [leaf.name for leaf in leaves]
    return TensorFlowSource(call, dict(zip(names, map(_spec, leaves), strict=True)), request, label)


def _symbolic_inputs(model: Any) -> Any:
    """A built model's inputs in their structure. A subclassed model has none, and a Sequential only a list."""
    try:
        return model.input
    except (AttributeError, ValueError):
        inputs = getattr(model, "inputs", None) or None
        return inputs[0] if inputs and len(inputs) == 1 else inputs


def _from_signatures(saved: Any, request: Request, label: str) -> Source:
    names = list(saved.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise HalfpixelError(f"{label} needs one signature, or one named serving_default; it has {names}")
    name = "serving_default" if len(names) > 1 else names[0]
    return _from_concrete(saved.signatures[name], request, label, owner=saved)


def _from_concrete(function: Any, request: Request, label: str, owner: object = None) -> Source:
    """`owner` is kept alive with the source, since the function holds its variables only weakly."""
    structure = function.structured_input_signature
    leaves = tf.nest.flatten(structure)
    specs = {leaf.name or f"input_{i}": _spec(leaf) for i, leaf in enumerate(leaves) if isinstance(leaf, tf.TensorSpec)}

    def call(*tensors: Any, owner: object = owner) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, tf.TensorSpec) else leaf for leaf in leaves]
        args, kwargs = tf.nest.pack_sequence_as(structure, filled)
        return function(*args, **kwargs)

    return TensorFlowSource(call, specs, request, label)


def _spec(tensor: Any) -> TensorSpec | None:
    """What a symbolic tensor states, or None if not even its rank."""
    if tensor is None or tf.TensorShape(tensor.shape).rank is None:
        return None
    dims = tuple(Dim(size) if size else UNKNOWN for size in tensor.shape)
    return TensorSpec(DType.named(tf.as_dtype(tensor.dtype).name), dims)
