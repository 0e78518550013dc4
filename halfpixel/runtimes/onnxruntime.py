"""Run an ONNX model in ONNX Runtime."""

import json
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from enum import Enum
from functools import cache
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import RunnerError, UnavailableError, require, summary
from halfpixel.graph import onnx_files
from halfpixel.graph.values import real_inputs
from halfpixel.runtimes import half_types
from halfpixel.runtimes.gpu import require_gpu
from halfpixel.runtimes.machine_faults import machine_fault
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType

# What ONNX Runtime says when it lacks an operator or an opset. It raises the same classes for a model that is wrong.
_LACKS = (
    "is not a registered function/op",
    "No Op registered",
    "NOT_IMPLEMENTED",
    "Unsupported model IR version",
    "is under development",
)
_FATAL_ONLY = 4
_PROFILED_RUNS, _KERNEL_TIME = 5, "_kernel_time"
_FLOATS: dict[ir.DataType | None, DType] = {ir.DataType.from_numpy(each.numpy): each for each in DType if each.is_float}


class NoKernelError(UnavailableError):
    """The model may be right, but this ONNX Runtime can't run one of its operators."""


def onnxruntime() -> Any:
    """The package, from whichever of its builds is installed."""
    return require("onnxruntime", "halfpixel[cpu]", purpose="running ONNX")


class Provider(Enum):
    """An execution provider, as a `Runtime`."""

    CPU = "CPUExecutionProvider"
    CUDA = "CUDAExecutionProvider"

    @property
    def title(self) -> str:
        if self is Provider.CUDA:
            return "ONNX Runtime CUDA"
        try:
            return f"ONNX Runtime {onnxruntime().__version__} CPU"
        except UnavailableError:
            return "ONNX Runtime"

    def load(
        self,
        model: ir.Model,
        declaration: Declaration,
        path: Path | None = None,
        *,
        is_deployed: bool = False,
        threads: int | None = None,
    ) -> "OnnxRuntimeRunner":
        if self is Provider.CUDA:
            require_gpu()
            if self.value not in onnxruntime().get_available_providers():
                raise UnavailableError("this ONNX Runtime has no CUDA provider; onnxruntime-gpu has one")
            _load_cuda_libraries()
        return OnnxRuntimeRunner(model, path, provider=self, is_deployed=is_deployed, threads=threads)


@cache
def _load_cuda_libraries() -> str:
    """Load CUDA and cuDNN from NVIDIA's wheels, which are on no search path. Returns what didn't load."""
    with redirect_stdout(StringIO()) as printed:
        onnxruntime().preload_dlls()
    return printed.getvalue()


class OnnxRuntimeRunner:
    """An inference session, as a `Runner`.

    Args:
        model: The model to run.
        path: Its own file, if it has one. That is then what runs.
        provider: Where it runs.
        optimises: Whether ONNX Runtime may fuse and fold nodes, as it does by default.
        is_deployed: Whether it has ONNX Runtime's own settings, and not those that suit a check.
        threads: How many it then uses, if not one for each core.
    """

    def __init__(
        self,
        model: ir.Model,
        path: Path | None = None,
        *,
        provider: Provider = Provider.CPU,
        optimises: bool = True,
        is_deployed: bool = False,
        threads: int | None = None,
    ) -> None:
        self.title = provider.title
        self.inputs = [str(value.name) for value in real_inputs(model.graph)]
        self.outputs = [str(value.name) for value in model.graph.outputs]
        floats = [x for x in real_inputs(model.graph) if isinstance(x.type, ir.TensorType) and x.dtype in _FLOATS]
        self.float_types = {str(x.name): _FLOATS[x.dtype] for x in floats}
        self._provider = provider
        self._optimises = optimises
        self._is_deployed = is_deployed
        self._threads = threads
        ends = (*model.graph.inputs, *model.graph.outputs)
        self._bfloat16_ends = {value.name for value in ends if value.dtype == ir.DataType.BFLOAT16}
        if self._bfloat16_ends:
            model, path = half_types.with_float32_ends(model), None

        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        self._path = path or cleanup.enter_context(onnx_files.on_disk(model))
        self._is_large = not is_deployed and onnx_files.weight_bytes(model) > onnx_files.INLINE_LIMIT
        session = self._open()
        # A check has several sessions, so a large model is in memory only while it runs.
        self._session = None if self._is_large else session
        if not (self._is_large or is_deployed):
            cleanup.close()

    def takes(self, feeds: Tensors) -> bool:
        return True

    def run(self, feeds: Tensors) -> Tensors:
        inputs = {name: feeds[name] for name in self.inputs}
        session = self._session or self._open()
        try:
            outputs = session.run(self.outputs, self._with_ends_as(np.dtype(np.float32), inputs))
        except Exception as error:
            # cuDNN may load as late as the first Conv.
            raise machine_fault(str(error)) or RunnerError(
                f"ONNX Runtime can't run the model: {summary(error)}"
            ) from error
        return self._with_ends_as(DType.BF16.numpy, dict(zip(self.outputs, outputs, strict=True)))

    def on_device(self, feeds: Tensors) -> Callable[[], None]:
        """A function that runs it on these inputs, which are copied to the GPU once, and leaves the outputs there."""
        session = self._session or self._open()
        binding, to_device = session.io_binding(), onnxruntime().OrtValue.ortvalue_from_numpy
        for name, x in self._with_ends_as(np.dtype(np.float32), feeds).items():
            binding.bind_ortvalue_input(name, to_device(x, "cuda", 0))
        for name in self.outputs:
            binding.bind_output(name, "cuda")

        def launch() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return launch

    def profile(self, feeds: Tensors) -> dict[str, float]:
        """Each node's median milliseconds, under the name that ONNX Runtime gives it once it has fused what it can."""
        with TemporaryDirectory(prefix="halfpixel-") as folder:
            options = self._options()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
            session = self._open(options)
            for _ in range(_PROFILED_RUNS):
                session.run(self.outputs, self._with_ends_as(np.dtype(np.float32), feeds))
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        times = defaultdict(list)
        for event in events:
            if event["name"].endswith(_KERNEL_TIME):
                times[event["name"].removesuffix(_KERNEL_TIME)].append(event["dur"] / 1000)
        return {name: float(np.median(each)) for name, each in times.items()}

    def close(self) -> None:
        self._session = None

    def _with_ends_as(self, dtype: np.dtype[Any], tensors: Tensors) -> Tensors:
        return {name: x.astype(dtype) if name in self._bfloat16_ends else x for name, x in tensors.items()}

    def _open(self, options: Any = None) -> Any:
        runtime = onnxruntime()
        providers: list[object] = [Provider.CPU.value]
        if self._provider is Provider.CUDA:
            providers.insert(0, (Provider.CUDA.value, {"use_tf32": "0"}))
        try:
            session = runtime.InferenceSession(
                str(self._path), options or self._options(), providers, enable_fallback=False
            )
        except Exception as error:
            if fault := machine_fault(str(error)):
                raise fault from error
            # Whether the model itself is wrong is for the CPU to say.
            lacks = self._provider is Provider.CUDA or any(sign in str(error) for sign in _LACKS)
            cause = summary(error).split(" failed:", 1)[-1]
            kind = NoKernelError if lacks else RunnerError
            raise kind(f"ONNX Runtime {runtime.__version__} can't load the model: {cause}") from error
        if self._provider.value not in session.get_providers():
            cause = str(machine_fault(_load_cuda_libraries()) or "run with -v for its reason")
            raise UnavailableError(
                f"ONNX Runtime's {self._provider.value} didn't load, and it fell back to the CPU: {cause}"
            )
        return session

    def _options(self) -> Any:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if self._is_deployed:
            options.intra_op_num_threads = self._threads or 0
            return options
        # The arena keeps the peak of every shape that was ever run.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Its own int8 kernels saturate on some CPUs, and round otherwise than the Q and DQ nodes that they stand for.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        # Packing copies each weight out of the mapped file.
        options.add_session_config_entry("session.disable_prepacking", str(int(self._is_large)))
        if not self._optimises:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return options
