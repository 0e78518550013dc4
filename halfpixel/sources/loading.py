"""Find the loader for a source. A framework is imported only once its source is met."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, require
from halfpixel.graph import onnx_files
from halfpixel.graph.damage import diagnose_corrupt_onnx
from halfpixel.mappings import baracuda
from halfpixel.mappings.descriptors import read_document
from halfpixel.mappings.schema import Descriptor
from halfpixel.runtimes.tensorrt.products import ENGINE_SUFFIXES
from halfpixel.sources import importing
from halfpixel.sources.descriptor.model import DescriptorSource
from halfpixel.sources.hubs import HubModel
from halfpixel.sources.onnx import ultralytics
from halfpixel.sources.onnx.model import OnnxSource
from halfpixel.sources.preprocessing.model import PreprocessedSource
from halfpixel.sources.preprocessing.reading import read_preprocess
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pkl", ".torchscript", ".ts", ".jit")
_WRAP_IT = "write a function that builds the model and loads the weights, and give it as file.py:function"
# A file from tvm.ir.save_json is JSON, as a descriptor is, and has one of these near its start.
_RELAX_HEADER = re.compile(rb'"root_index"|"ir\.IRModule"')


@contextmanager
def working_on(*given: object) -> Iterator[None]:
    """Around one whole call of the API or one command, which reads these sources and artefacts."""
    with diagnose_corrupt_onnx(*given), importing.restoring_path():
        yield


def load(source: object, request: Request, preprocess: object = None) -> Source:
    """Any source that the manual lists, as an object or as on the command line, behind its pipeline if it has one."""
    if preprocess is not None:
        steps, processor = read_preprocess(preprocess, lambda: _own_preprocessing(source))
        return PreprocessedSource(lambda inner: load(source, inner), request, steps, processor)
    request = request.with_pixels()
    if isinstance(source, str) and baracuda.is_debug_text(source):
        return DescriptorSource(source, request)
    if isinstance(source, str | os.PathLike):
        return _from_text(os.fspath(source), request)
    return _from_object(source, request, type(source).__name__)


def _own_preprocessing(source: object) -> object:
    """What "auto" stands for."""
    if named := HubModel.named_by(source):
        return named.preprocessing()
    model = None
    if isinstance(source, onnx.ModelProto):
        model = onnx_files.from_proto(source)
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".onnx":
        model = onnx_files.load(files.expanded(source))
    if model is None or not ultralytics.has_written(model):
        raise HalfpixelError(
            "preprocess 'auto' is for hf:, timm: and torchvision: sources, and for ONNX files from Ultralytics; "
            "for others give a pipeline"
        )
    return ultralytics.pipeline_of(model)


def _from_text(text: str, request: Request) -> Source:
    if named := HubModel.named_by(text):
        return named.load(request)
    path = files.expanded(text)
    # Path.exists and Path.is_dir raise on a name that is too long for a file.
    if not os.path.exists(path) and importing.is_reference(text):  # noqa: PTH110
        progress.step(f"Loading {text}")
        return _from_object(importing.resolve(text), request, text)
    if os.path.isdir(path):  # noqa: PTH112
        return _from_folder(path, request)
    files.require_content(path)
    return _from_file(path, request, text)


def _from_folder(path: Path, request: Request) -> Source:
    if not (path / "saved_model.pb").exists():
        raise HalfpixelError(f"{path} is a folder but no SavedModel; for a transformers folder write hf:{path}")
    _require_tensorflow()
    from halfpixel.sources.tensorflow.loading import load_saved_model

    return load_saved_model(path, request)


def _from_file(path: Path, request: Request, label: str) -> Source:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        return OnnxSource(onnx_files.load(path), request, label, path if onnx_files.is_self_contained(path) else None)
    if suffix == ".pt2":
        require("torch", "halfpixel[torch]", purpose="a .pt2 file")
        from halfpixel.sources.torch.program import load_program

        return load_program(path, request)
    if suffix == ".keras":
        _require_tensorflow()
        from halfpixel.sources.tensorflow.loading import load_keras

        return load_keras(path, request)
    _refuse_what_is_no_source(path)

    with path.open("rb") as file:
        is_relax = _RELAX_HEADER.search(file.read(256))
    if is_relax:
        require("tvm", "halfpixel[tvm]", purpose="a Relax module")
        from halfpixel.sources.relax.model import load_module

        return load_module(path, request)
    try:
        document = read_document(path)
    except HalfpixelError as error:
        if suffix == ".json":
            raise
        raise HalfpixelError(f"{error}. If it is no descriptor, its name must end in .onnx, .pt2 or .keras") from error
    return DescriptorSource(document, request)


def _refuse_what_is_no_source(path: Path) -> None:
    """Say what to give in place of the files that people often try."""
    suffix = path.suffix.lower()
    if suffix == ".py":
        raise HalfpixelError(f"say which model in {path} is meant, as in {path}:model")
    if suffix in ENGINE_SUFFIXES:
        raise HalfpixelError(f"{path} is an engine, which is a result and no source; give the model that it came from")
    if suffix in (".h5", ".hdf5", ".pb"):
        raise HalfpixelError(f"{path} is in an old TensorFlow format; save it as .keras or as a SavedModel folder")
    if suffix in _CHECKPOINTS:
        raise HalfpixelError(f"{path} is a state dict, a checkpoint or TorchScript, not a model to export; {_WRAP_IT}")


def _from_object(source: object, request: Request, label: str) -> Source:
    if isinstance(source, Mapping) and source and all(hasattr(value, "detach") for value in source.values()):
        raise HalfpixelError(f"this is a state dict, which holds weights and no model; {_WRAP_IT}")
    if isinstance(source, Mapping | Descriptor):
        return DescriptorSource(source, request)
    if isinstance(source, onnx.ModelProto):
        return OnnxSource(onnx_files.from_proto(source), request, source.graph.name or label)
    match importing.framework_of(source):
        case "torch":
            from halfpixel.sources.torch.model import load_torch

            return load_torch(source, request, label)
        case "keras" | "tensorflow":
            _require_tensorflow()
            from halfpixel.sources.tensorflow.loading import load_tensorflow

            return load_tensorflow(source, request, label)
        case "tvm":
            from halfpixel.sources.relax.model import RelaxSource

            return RelaxSource(source, request, label)
    # A JAX function is a plain function, so all that shows is that JAX was imported.
    if callable(source) and not isinstance(source, type) and "jax" in sys.modules:
        from halfpixel.sources.jax.model import JaxSource

        return JaxSource(source, request, label)
    raise HalfpixelError(
        f"{label} is not a source: give a descriptor, a torch.nn.Module, an ExportedProgram, a ModelProto, "
        "a Keras model, a tf.function, a JAX function, a Relax module, or a path to one"
    )


def _require_tensorflow() -> None:
    require("tensorflow", "halfpixel[tensorflow]", purpose="a TensorFlow model")
