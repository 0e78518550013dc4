"""Find the loader for a source. A framework is imported only once its source is met."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, require
from halfpixel.graph import onnx_files
from halfpixel.mappings import baracuda
from halfpixel.mappings.descriptors import read_document
from halfpixel.mappings.schema import Descriptor
from halfpixel.sources.descriptor.model import DescriptorSource
from halfpixel.sources.importing import framework_of, is_reference, resolve
from halfpixel.sources.onnx.model import OnnxSource
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pkl", ".torchscript", ".ts", ".jit")
_WRAP_IT = "write a function that builds the model and loads the weights, and give it as file.py:function"
_RELAX_HEADER = re.compile(rb'"root_index"|"ir\.IRModule"')


def load(source: Any, request: Request, preprocess: Any = None) -> Source:
    if isinstance(source, Source):
        return source
    if preprocess is not None:
        from halfpixel.sources.preprocessing.model import PreprocessedSource

        return PreprocessedSource(source, request, preprocess, load)
    if isinstance(source, str) and baracuda.is_debug_text(source):
        return DescriptorSource(source, request)
    if isinstance(source, str | os.PathLike):
        return _from_text(os.fspath(source), request)
    return _from_object(source, request, type(source).__name__)


def _from_text(text: str, request: Request) -> Source:
    path = Path(text).expanduser()
    if text[:3].lower() == "hf:":
        from halfpixel.sources.hub import load_model

        return load_model(text[3:], request)
    if not os.path.exists(path) and is_reference(text):  # noqa: PTH110 (Path.exists raises on a long name)
        progress.step(f"Loading {text}")
        return _from_object(resolve(text), request, text)
    suffix = path.suffix.lower()
    if os.path.isdir(path):  # noqa: PTH112
        if not (path / "saved_model.pb").exists():
            raise HalfpixelError(f"{path} is a folder but no SavedModel; for a transformers folder write hf:{path}")
        return _tensorflow().load_saved_model(path, request)  # type: ignore[no-any-return]
    files.require_content(path)
    if suffix == ".onnx":
        return OnnxSource(onnx_files.load(path), request, text, path)
    if suffix == ".pt2":
        require("torch", "halfpixel[torch]", purpose="a .pt2 file")
        from halfpixel.sources.torch import program

        return program.load(path, request)
    if suffix == ".keras":
        return _tensorflow().load_keras(path, request)  # type: ignore[no-any-return]
    if suffix == ".py":
        raise HalfpixelError(f"say which model in {path} is meant, as in {path}:model")
    if suffix in (".engine", ".plan", ".trt"):
        raise HalfpixelError(f"{path} is an engine, which is a result and no source; give the model that it came from")
    if suffix in (".h5", ".hdf5", ".pb"):
        raise HalfpixelError(f"{path} is in an old TensorFlow format; save it as .keras or as a SavedModel folder")
    if suffix in _CHECKPOINTS:
        raise HalfpixelError(f"{path} is a state dict, a checkpoint or TorchScript, not a model to export; {_WRAP_IT}")
    with path.open("rb") as file:
        start = file.read(256)
    if _RELAX_HEADER.search(start):
        return _relax().load_module(path, request)  # type: ignore[no-any-return]
    try:
        document = read_document(path)
    except HalfpixelError as error:
        if suffix == ".json":
            raise
        raise HalfpixelError(f"{error}. If it is no descriptor, its name must end in .onnx, .pt2 or .keras") from error
    return DescriptorSource(document, request)


def _from_object(source: Any, request: Request, label: str) -> Source:
    if isinstance(source, Mapping) and source and all(hasattr(value, "detach") for value in source.values()):
        raise HalfpixelError(f"this is a state dict, which holds weights and no model; {_WRAP_IT}")
    if isinstance(source, Mapping | Descriptor):
        return DescriptorSource(source, request)
    if isinstance(source, onnx.ModelProto):
        return OnnxSource(onnx_files.from_proto(source), request, source.graph.name or label)
    match framework_of(source):
        case "torch":
            from halfpixel.sources.torch import model

            return model.load(source, request, label)
        case "keras" | "tensorflow":
            return _tensorflow().load(source, request, label)  # type: ignore[no-any-return]
        case "tvm":
            return _relax().RelaxSource(source, request, label)  # type: ignore[no-any-return]
    if callable(source) and not isinstance(source, type) and "jax" in sys.modules:
        from halfpixel.sources.jax.model import JaxSource

        return JaxSource(source, request, label)
    raise HalfpixelError(
        f"{label} is not a source: give a descriptor, a torch.nn.Module, an ExportedProgram, a ModelProto, "
        "a Keras model, a tf.function, a JAX function, a Relax module, or a path to one"
    )


def _tensorflow() -> Any:
    require("tensorflow", "halfpixel[tensorflow]", purpose="a TensorFlow model")
    from halfpixel.sources.tensorflow import model

    return model


def _relax() -> Any:
    require("tvm", "halfpixel[tvm]", purpose="a Relax module")
    from halfpixel.sources.relax import model

    return model
