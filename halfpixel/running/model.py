"""`load`: an ONNX file or an engine, ready to run."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from halfpixel import files, progress
from halfpixel.contents import ENGINE_SUFFIXES
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.damage import diagnose_corrupt_onnx
from halfpixel.graph.metadata import input_specs
from halfpixel.graph.stages import StoredStages
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.onnxruntime import Provider
from halfpixel.runtimes.runner import Runner
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.examples import as_array
from halfpixel.sources.images import ImageFile
from halfpixel.sources.interface import named
from halfpixel.sources.postprocessing.steps import Steps
from halfpixel.sources.preprocessing.pipeline import Pipeline
from halfpixel.sources.preprocessing.stage import stored_pipeline


def load(path: files.AnyPath, *, builder: str | None = None, plugins: Sequence[files.AnyPath] = ()) -> "Model":
    """Get an ONNX file or an engine ready to run, with its runtime's own settings.

    Args:
        path: The file. An ONNX file runs on ONNX Runtime's CUDA provider where that works, and else on the CPU.
        builder: For an engine: "tensorrt" or "tensorrt-rtx". The default is the first of these that is installed.
        plugins: For an engine: the paths of the plugin libraries that it needs.

    Raises:
        HalfpixelError: The file is missing or damaged.
        UnavailableError: This machine lacks the runtime, or a GPU for an engine.
    """
    if not isinstance(path, str | os.PathLike):
        raise HalfpixelError(f"load takes the path of an ONNX file or an engine; save this {type(path).__name__} first")
    path = files.expanded(path)
    if path.suffix.lower() in ENGINE_SUFFIXES:
        files.require_content(path)
        engine = EngineRunner(path, products.choose(builder), list(map(Path, plugins)))
        return Model(path, engine, Declaration.of(engine.specs()), engine.stages)
    with diagnose_corrupt_onnx(path):
        graph = onnx_files.load(path)
        declaration, own_file = Declaration.of(input_specs(graph)), onnx_files.runnable_path(path)
        runner = None
        if gpu():
            try:
                runner = Provider.CUDA.load(graph, declaration, own_file, is_deployed=True)
            except UnavailableError as error:
                progress.LOGGER.warning("%s runs on the CPU: %s", path, error)
        runner = runner or Provider.CPU.load(graph, declaration, own_file, is_deployed=True)
        return Model(path, runner, declaration, StoredStages.of(graph))


class Model:
    """A loaded ONNX file or engine. Call it with arrays, by position or by name, for a dict of arrays by output.

    Attributes:
        path: Its file.
        runtime: What runs it.
        inputs: Each input's type and shape, with its ranges.
        outputs: The names of its outputs.
        task: "classify", "detect", "segment" or "depth" if it ends in an answer, and else None.
        names: The name of each class, if the file has them.
        pipeline: How its first input holds an image, if it has preprocessing.
    """

    def __init__(self, path: Path, runner: Runner, declaration: Declaration, stages: StoredStages) -> None:
        steps = Steps.parse(stages.steps["postprocess"]) if "postprocess" in stages.steps else None
        self.path = path
        self.runtime = runner.title
        self.inputs = {name: str(spec) for name, spec in declaration.specs.items()}
        self.outputs = list(runner.outputs)
        self.task = steps.task if steps else None
        self.names = steps.names if steps else ()
        self.pipeline: Pipeline | None = stored_pipeline(stages, declaration) if "preprocess" in stages.steps else None
        self._runner = runner
        self._declaration = declaration

    def __call__(self, /, *by_position: object, **by_name: object) -> Tensors:
        """Run it. The first input may be the path of an image, if the file has preprocessing."""
        names = list(self.inputs)
        if len(by_position) > len(names) or (by_name.keys() & set(names[: len(by_position)])):
            raise HalfpixelError(f"{self.path} takes each of these inputs once: {', '.join(names)}")
        given = dict(zip(names, by_position, strict=False)) | by_name
        inputs = named({name: self._array(name, value) for name, value in given.items()}, names)
        # An engine may have further profiles.
        if not (isinstance(self._runner, EngineRunner) and self._takes_in_a_profile(inputs)):
            self._declaration.values_of(inputs)
        for name, spec in self._declaration.specs.items():
            _require_declared_size(name, inputs[name], spec)
        return self._runner.run(inputs)

    def close(self) -> None:
        """Free its memory on the GPU. Leaving a `with` block does so too."""
        self._runner.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _takes_in_a_profile(self, inputs: Tensors) -> bool:
        has_ranks = all(inputs[name].ndim == spec.rank for name, spec in self._declaration.specs.items())
        return has_ranks and self._runner.takes(inputs)

    def _array(self, name: str, value: object) -> np.ndarray:
        spec = self._declaration.specs.get(name)
        if isinstance(value, str | os.PathLike):
            value = ImageFile(files.expanded(value))
        if isinstance(value, ImageFile) and spec:
            if self.pipeline:
                return self.pipeline.read(value).astype(spec.dtype.numpy, copy=False)
            if spec.dtype is not DType.U8:
                raise HalfpixelError(f"{self.path} takes {spec}, and no raw image; convert it with --preprocess")
        x = as_array(value)
        # Python's floats and NumPy's default are float64.
        return x.astype(spec.dtype.numpy, copy=False) if spec and spec.dtype.is_float and x.dtype.kind == "f" else x


def _require_declared_size(name: str, x: np.ndarray, spec: TensorSpec) -> None:
    """An input that is a size is part of the declared shapes too."""
    if spec.may_be_size and spec.dtype.is_index and spec.values:
        lows, highs = np.array([(each.low, each.high) for each in spec.values]).T
        if np.any((x.ravel() < lows) | (x.ravel() > highs)):
            raise HalfpixelError(f"input '{name}' is {x.tolist()}, which doesn't fit {spec.declared}")
