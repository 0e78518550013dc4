"""Find the loader for a source. A framework is imported only once its source is met."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import onnx
import onnx_ir as ir
from typing_extensions import Self

from halfpixel import archives, files, progress
from halfpixel.contents import ENGINE_SUFFIXES
from halfpixel.errors import HalfpixelError, require
from halfpixel.graph import onnx_files
from halfpixel.graph.damage import diagnose_corrupt_onnx
from halfpixel.graph.stages import StoredStages
from halfpixel.mappings import baracuda
from halfpixel.mappings.descriptors import read_document
from halfpixel.mappings.schema import Descriptor
from halfpixel.options import Ends, Given, picked
from halfpixel.sources import importing, naming
from halfpixel.sources.descriptor.model import DescriptorSource
from halfpixel.sources.hubs import HubModel
from halfpixel.sources.libraries import Library, library_of
from halfpixel.sources.libraries.ultralytics import load_as_exported, network_of
from halfpixel.sources.onnx.fixed_batch import load_onnx
from halfpixel.sources.postprocessing.reading import read_postprocess
from halfpixel.sources.postprocessing.stage import postprocessed
from halfpixel.sources.preprocessing.reading import read_preprocess
from halfpixel.sources.preprocessing.stage import preprocessed
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source
from halfpixel.sources.stage_options import read_option

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".pkl", ".torchscript", ".ts", ".jit")
_WRAP_IT = "give a function that builds the model as file.py:function, and the checkpoint with --weights"
# A file from tvm.ir.save_json is JSON, as a descriptor is, and has one of these near its start.
_RELAX_HEADER = re.compile(rb'"root_index"|"ir\.IRModule"')


@contextmanager
def working_on(*given: object) -> Iterator[None]:
    """Around one whole call of the API or one command, which reads these sources and artefacts."""
    with diagnose_corrupt_onnx(*given), importing.restoring_path():
        yield


@dataclass(frozen=True)
class GivenSource:
    """Any source that the manual lists, as an object or as on the command line, with all that the user says of it."""

    source: object
    request: Request
    preprocess: object = None
    postprocess: object = None
    weights: files.AnyPath | None = None

    @classmethod
    def of(cls, source: object, example_inputs: object, given: Given) -> Self:
        request = Request.parse(
            example_inputs, given.get("shapes"), constants=given.get("constants"), **picked(given, Ends)
        )
        return cls(source, request, given.get("preprocess"), given.get("postprocess"), given.get("weights"))

    def load(self) -> Source:
        """The source, with its stages if it has any."""
        before, after = read_option(self.preprocess, "preprocess"), read_option(self.postprocess, "postprocess")
        model = _Model(self.source, self.weights)
        if before is None and after is None and self.weights is None and not model.is_from_ultralytics:
            return _network(self.source, self.request)
        load_source: Callable[[Request], Source] = model.load
        if after is None and model.is_from_ultralytics:
            load_source = partial(load_as_exported, model.own, load=model.load)
        steps = None
        if after is not None:
            steps = read_postprocess(after, lambda: model.library("postprocess").postprocessing(model.own, before))
            if steps.library and (load_network := steps.library.load_network):
                load_source = partial(load_network, label=model.label, steps=steps.steps)
        if before is not None:
            pipeline = read_preprocess(before, lambda: model.library("preprocess").preprocessing(model.own))
            load_source = partial(preprocessed, load_source, given=pipeline)
        return postprocessed(load_source, self.request, steps) if steps else load_source(self.request)


def stages_in(source: object) -> StoredStages:
    """The stages that a source has in itself, as an ONNX file of ours may."""
    model = _onnx_model(source)
    return StoredStages.of(model) if model else StoredStages()


class _Model:
    """A source that is opened before it is loaded: to give it its weights, or to ask its library for its stages."""

    def __init__(self, source: object, weights: files.AnyPath | None) -> None:
        is_text = isinstance(source, str | os.PathLike)
        self.label = str(source) if is_text else type(source).__name__
        self._source = source
        self._weights = weights
        self._named = HubModel.named_by(source, weights)
        self.is_from_ultralytics = self._named is not None and self._named.prefix == "ultralytics"
        self._is_code = is_text and not self._named and _names_code(self.label)

    @cached_property
    def own(self) -> object:
        """The model as its library has it, or else its graph."""
        if self._named:
            return self._named.pretrained.module
        model = _resolved(self.label) if self._is_code else _onnx_model(self._source) or self._source
        if self._weights is None:
            return model
        if importing.framework_of(model) != "torch":
            raise HalfpixelError(f"weights are for a torch.nn.Module, and {self.label} is none; {_WRAP_IT}")
        from halfpixel.sources.torch.checkpoints import with_weights

        return with_weights(network_of(model), self._weights)

    def library(self, option: str) -> Library:
        return library_of(self.own, option)

    def load(self, request: Request) -> Source:
        if self._named:
            return self._named.load(request.with_pixels())
        if self._is_code or self._weights is not None:
            return _from_object(network_of(self.own), request.with_pixels(), self.label)
        return _network(network_of(self._source), request)


def _network(source: object, request: Request) -> Source:
    request = request.with_pixels()
    if isinstance(source, str) and baracuda.is_debug_text(source):
        return DescriptorSource(source, request)
    if isinstance(source, str | os.PathLike):
        return _from_text(os.fspath(source), request)
    return _from_object(source, request, type(source).__name__)


def _onnx_model(source: object) -> ir.Model | None:
    if isinstance(source, onnx.ModelProto):
        return onnx_files.from_proto(source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".onnx":
        return onnx_files.load(files.expanded(source))
    return None


def _names_code(text: str) -> bool:
    # Path.exists and Path.is_dir raise on a name that is too long for a file.
    return importing.is_reference(text) and not os.path.exists(files.expanded(text))  # noqa: PTH110


def _resolved(reference: str) -> object:
    progress.stage(f"Loading {reference}")
    return importing.resolve(reference)


def _from_text(text: str, request: Request) -> Source:
    if named := HubModel.named_by(text):
        return named.load(request)
    if _names_code(text):
        return _from_object(_resolved(text), request, text)
    path = files.expanded(text)
    if os.path.isdir(path):  # noqa: PTH112
        return _from_folder(path, request)
    if (meant := naming.with_hub(text)) and not os.path.lexists(path.parts[0]):
        raise HalfpixelError(f"there is no file {text}; for a model by name, did you mean {meant}?")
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
        return load_onnx(onnx_files.load(path), request, label, onnx_files.runnable_path(path))
    if suffix == ".pt2":
        require("torch", "halfpixel[torch]", purpose="a .pt2 file")
        from halfpixel.sources.torch.program import load_program

        return load_program(path, request)
    if suffix == ".keras":
        _require_tensorflow()
        from halfpixel.sources.tensorflow.loading import load_keras

        return load_keras(path, request)
    if archives.is_torchscript(path):
        require("torch", "halfpixel[torch]", purpose="a TorchScript file")
        from halfpixel.sources.torch.script import load_script

        return load_script(path, request)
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
        theirs = f"if it is from Ultralytics, write ultralytics:{path}. Otherwise " if suffix == ".pt" else ""
        raise HalfpixelError(
            f"{path} is a state dict, a checkpoint or cut short, and no model to export; {theirs}{_WRAP_IT}"
        )


def _from_object(source: object, request: Request, label: str) -> Source:
    if isinstance(source, Mapping) and source and all(hasattr(value, "detach") for value in source.values()):
        raise HalfpixelError(f"this is a state dict, which holds weights and no model; {_WRAP_IT}")
    if isinstance(source, Mapping | Descriptor):
        return DescriptorSource(source, request)
    if isinstance(source, onnx.ModelProto):
        return load_onnx(onnx_files.from_proto(source), request, source.graph.name or label)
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
