"""Run an engine. This needs a GPU."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.contents import NAME_START
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.stages import StoredStages
from halfpixel.runtimes.gpu import require_gpu
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.device import DeviceMemory, calling_cuda
from halfpixel.runtimes.tensorrt.loading import LoadedEngine
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec, ValueRange

# What a report calls an engine that didn't load.
ENGINE = "TensorRT engine"
# TensorRT's names for the types whose names NumPy doesn't share.
_TYPES = {"FLOAT": "f32", "HALF": "f16", "BOOL": "pred"}


@dataclass(frozen=True)
class TensorRT:
    """TensorRT as a `Runtime`: it builds an engine for the declared shapes, and loads it."""

    options: BuildOptions
    title: str = ENGINE

    def load(self, model: ir.Model, declaration: Declaration, path: Path | None = None) -> "EngineRunner":
        require_gpu()
        with ExitStack() as cleanup:
            path = path or cleanup.enter_context(onnx_files.on_disk(model))
            engine = Path(cleanup.enter_context(TemporaryDirectory(prefix="halfpixel-")), "model.engine")
            builder.build(model, path, replace(self.options, profiles=[declaration]), engine)
            return EngineRunner(engine, self.options.product, self.options.plugins)


class EngineRunner:
    """An engine's file as a `Runner`, with one execution context for all its runs.

    Polygraphy's own runner feeds raw bytes whatever their type, keeps its outputs' buffers, and serves one product.
    """

    def __init__(self, path: Path, product: Product, plugins: Sequence[Path] = ()) -> None:
        device = require_gpu()
        self._loaded = LoadedEngine(path, product, plugins)
        self.title = f"{self._loaded.loader} engine on {device}"
        engine, trt = self._loaded.engine, self._loaded.trt
        names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
        self.inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self._dtypes = {name: self._dtype(name) for name in names}
        self.float_types = {name: self._dtypes[name] for name in self.inputs if self._dtypes[name].is_float}
        if packed := [name for name in names if engine.get_tensor_format(name) != trt.TensorFormat.LINEAR]:
            raise UnavailableError(
                f"'{packed[0]}' of the engine is not in the linear format, the only one that we feed"
            )

        self._context = engine.create_execution_context()
        if self._context is None:
            raise UnavailableError(str(self._loaded.failure("the engine gets no execution context")))
        with calling_cuda():
            self._memory = DeviceMemory()
        self._free = weakref.finalize(self, self._memory.free)
        self._allocator = _allocator(trt, self._memory)
        for name in self.outputs:
            self._context.set_output_allocator(name, self._allocator)
        # TensorRT reads an input that is a size from the host, for as long as it is set.
        self._on_host: Tensors = {}

    @property
    def stages(self) -> StoredStages:
        """Those that it was built with, if halfpixel has built it."""
        name = str(self._loaded.engine.name)
        return StoredStages.parse(name) if name.startswith(NAME_START) else StoredStages()

    def specs(self) -> dict[str, TensorSpec]:
        """The inputs, with the ranges of the first profile."""
        specs = {}
        for name in self.inputs:
            dims = tuple(Dim.spanning(np.arange(low, high + 1)) for low, high in self._lengths(name, 0))
            values = [ValueRange(low, high) for low, high in self._values(name, 0)]
            specs[name] = TensorSpec(self._dtypes[name], dims).with_values(values if len(dims) < 2 else ())
        return specs

    def output_types(self) -> dict[str, str]:
        """Each output's type and shape, as the engine states them."""
        shapes = {name: self._loaded.engine.get_tensor_shape(name) for name in self.outputs}
        return {
            name: f"{self._dtypes[name]}[{','.join(str(n) if n >= 0 else '?' for n in shape)}]"
            for name, shape in shapes.items()
        }

    def takes(self, feeds: Tensors) -> bool:
        return self._profile_for(feeds) is not None

    def run(self, feeds: Tensors) -> Tensors:
        self.feed(feeds)
        self.launch()
        return {name: self.read(name) for name in self.outputs}

    def feed(self, feeds: Tensors) -> None:
        """Set these inputs. The others keep their values."""
        profile, context = self._profile_for(feeds), self._context
        if profile is None:
            raise RunnerError(f"no profile of the engine takes inputs of shapes {[x.shape for x in feeds.values()]}")
        is_active = profile == context.active_optimization_profile
        if not (is_active or context.set_optimization_profile_async(profile, self._memory.stream.ptr)):
            raise self._loaded.failure(f"the engine doesn't take its profile {profile}")
        for name in filter(feeds.__contains__, self.inputs):
            x = _as_declared(name, feeds[name], self._dtypes[name])
            if self._loaded.engine.is_shape_inference_io(name):
                self._on_host[name], address = x, x.ctypes.data
            else:
                with calling_cuda():
                    address = self._memory.write(name, x)
            if not (context.set_input_shape(name, x.shape) and context.set_tensor_address(name, address)):
                raise self._loaded.failure(f"the engine doesn't take {TensorSpec.of(x)} as '{name}'")

    def launch(self, times: int = 1) -> None:
        """Run on the inputs that are set, and wait for the end."""
        with calling_cuda():
            for _ in range(times):
                if not self._context.execute_async_v3(self._memory.stream.ptr):
                    fault, self._allocator.fault = self._allocator.fault, None
                    raise fault or self._loaded.failure("the engine doesn't run")
            self._memory.stream.synchronize()

    def read(self, name: str) -> np.ndarray:
        """An output of the last launch."""
        with calling_cuda():
            return self._memory.read(name, self._allocator.shapes[name], self._dtypes[name].numpy)

    def close(self) -> None:
        self._context = self._loaded.engine = None
        self._free()

    def _dtype(self, name: str) -> DType:
        kind = self._loaded.engine.get_tensor_dtype(name).name
        return DType.named(_TYPES.get(kind, kind))

    def _profile_for(self, feeds: Tensors) -> int | None:
        """The first optimisation profile that holds these inputs."""
        for profile in range(self._loaded.engine.num_optimization_profiles):
            if all(self._holds(profile, name, feeds[name]) for name in self.inputs if name in feeds):
                return profile
        return None

    def _holds(self, profile: int, name: str, x: np.ndarray) -> bool:
        pairs = [*zip(x.shape, self._lengths(name, profile), strict=False)]
        pairs += zip(x.flat, self._values(name, profile), strict=False)
        return all(low <= n <= high for n, (low, high) in pairs)

    def _lengths(self, name: str, profile: int) -> list[tuple[int, int]]:
        """The smallest and the largest length of each of an input's axes."""
        engine = self._loaded.engine
        shape = tuple(engine.get_tensor_shape(name))
        smallest, _, largest = engine.get_tensor_profile_shape(name, profile) if -1 in shape else [shape] * 3
        return list(zip(smallest, largest, strict=True))

    def _values(self, name: str, profile: int) -> list[tuple[int, int]]:
        """The smallest and the largest value of each element, if the input is a size."""
        engine = self._loaded.engine
        # Unlike its neighbours, this one takes the profile first.
        ends = engine.get_tensor_profile_values(profile, name) if engine.is_shape_inference_io(name) else None
        return list(zip(ends[0], ends[-1], strict=True)) if ends else []


def _as_declared(name: str, x: np.ndarray, dtype: DType) -> np.ndarray:
    """The input as the engine will read its bytes. A float may be narrowed, and nothing else may change."""
    converted = np.array(x, dtype.numpy, order="C", copy=None)
    given = DType.of(x.dtype)
    if given is not dtype and not (given.is_float and dtype.is_float) and not np.array_equal(converted, x):
        raise RunnerError(f"the engine takes '{name}' as {dtype}, which can't hold these values in {given}")
    return converted


def _allocator(trt: Any, memory: DeviceMemory) -> Any:
    """Gives each output its buffer once TensorRT knows its size, which may hang on data."""

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.shapes: dict[str, tuple[int, ...]] = {}
            self.fault: UnavailableError | None = None

        def reallocate_output(self, name: str, current: int, size: int, alignment: int, stream: int = 0) -> int:
            try:
                with calling_cuda():
                    return memory.reserve(name, size)
            # No exception gets back through TensorRT, which takes a null address for a failure.
            except UnavailableError as error:
                self.fault = error
                return 0

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Sequence[int]) -> None:
            self.shapes[name] = tuple(shape)

    return Allocator()
