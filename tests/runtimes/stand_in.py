"""A stand-in for a GPU: the driver, the CUDA runtime, and a loaded engine.

It tests our own plumbing and is no evidence about TensorRT. Engines are really built, and then ONNX Runtime computes in
their place. Like TensorRT, it is given only addresses, and reads their bytes in the types that the engine declares.
"""

import ctypes
import math
import types
from dataclasses import dataclass, field

import numpy as np
import tensorrt_rtx as trt
from polygraphy.cuda import cuda

from halfpixel.contents import STAGES_KEY
from halfpixel.graph.editing import infer_types
from halfpixel.graph.values import real_inputs
from halfpixel.runtimes import gpu
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.tensorrt import builder

TYPES = {"FLOAT16": "HALF", "BFLOAT16": "BF16"}
OUT_OF_MEMORY, ILLEGAL_ADDRESS = 2, 700


@dataclass
class Machine:
    """What the stand-in has counted, and how it is told to fail."""

    capability: tuple = (8, 6)
    builds: int = 0
    contexts: int = 0
    allocations: int = 0
    # The buffers and the streams that are not yet freed.
    buffers: dict = field(default_factory=dict)
    streams: int = 0
    # For a call's name: the CUDA status that it returns, or the error that TensorRT logs as it fails.
    faults: dict = field(default_factory=dict)
    # Changes each output, as a wrong kernel would.
    distort: object = None
    engines: dict = field(default_factory=dict)

    def holds(self, address, size):
        return any(start <= address and address + size <= start + len(held) for start, held in self.buffers.items())

    def install(self, monkeypatch):
        driver = types.SimpleNamespace(**vars(ctypes) | {"CDLL": lambda name: Driver(self)})
        monkeypatch.setattr(gpu, "ctypes", driver)
        gpu.gpu.cache_clear()
        wrapper = cuda.Cuda.__new__(cuda.Cuda)
        wrapper.handle = CudaRuntime(self)
        monkeypatch.setattr(cuda, "G_CUDA", wrapper)
        monkeypatch.setattr(trt, "Runtime", lambda logger: Runtime(self, logger))
        run_worker = builder.run_worker

        def counted(model, path, options, engine=None, cache=None):
            outcome = run_worker(model, path, options, engine, cache)
            if outcome.built:
                self.builds += 1
                self.engines[engine.read_bytes()] = model.clone(), options
            return outcome

        monkeypatch.setattr(builder, "run_worker", counted)


@dataclass
class Driver:
    machine: Machine

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, device, number):
        return 0

    def cuDeviceGetName(self, name, length, device):
        name.value = b"a stand-in"

    def cuDeviceComputeCapability(self, major, minor, device):
        major._obj.value, minor._obj.value = self.machine.capability


@dataclass
class CudaRuntime:
    machine: Machine

    def cudaStreamCreate(self, stream):
        status = self.machine.faults.get("cudaStreamCreate", 0)
        stream._obj.value = 1
        self.machine.streams += not status
        return status

    def cudaStreamDestroy(self, stream):
        self.machine.streams -= 1
        return 0

    def cudaStreamSynchronize(self, stream):
        return 0

    def cudaMalloc(self, pointer, size):
        if size.value > self.machine.faults.get("cudaMalloc above", math.inf):
            return OUT_OF_MEMORY
        held = ctypes.create_string_buffer(b"\xff" * size.value, size.value)
        pointer._obj.value = ctypes.addressof(held)
        self.machine.buffers[ctypes.addressof(held)] = held
        self.machine.allocations += 1
        return 0

    def cudaFree(self, pointer):
        return 0 if not pointer.value or self.machine.buffers.pop(pointer.value, None) else ILLEGAL_ADDRESS

    def cudaMemcpyAsync(self, destination, source, size, kind, stream):
        on_device = destination if kind is cuda.MemcpyKind.HostToDevice else source
        if not self.machine.holds(on_device.value, size.value):
            return ILLEGAL_ADDRESS
        ctypes.memmove(destination, source, size.value)
        return 0


class Runtime:
    def __init__(self, machine, logger):
        self.machine, self.logger = machine, logger
        if self.fails("Runtime"):
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def fails(self, call):
        if call in self.machine.faults:
            self.logger.log(trt.ILogger.ERROR, self.machine.faults[call])
        return call in self.machine.faults

    def deserialize_cuda_engine(self, content):
        if self.fails("deserialize_cuda_engine") or content not in self.machine.engines:
            return None
        return Engine(self, *self.machine.engines[content])


class Engine:
    def __init__(self, runtime, model, options):
        infer_types(model)
        self.runtime, self.runner = runtime, OnnxRuntimeRunner(model)
        self.ends = {value.name: value for value in (*real_inputs(model.graph), *model.graph.outputs)}
        self.name = model.metadata_props.get(STAGES_KEY, "Unnamed Network 0")
        self.profiles, self.size_inputs = options.shape_ranges(), options.size_inputs
        self.num_io_tensors, self.num_optimization_profiles = len(self.ends), len(self.profiles) or 1

    def get_tensor_name(self, number):
        return list(self.ends)[number]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name in self.runner.inputs else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        kind = self.ends[name].dtype.name
        return getattr(trt.DataType, TYPES.get(kind, kind))

    def get_tensor_format(self, name):
        return trt.TensorFormat.LINEAR

    def get_tensor_shape(self, name):
        return trt.Dims([n if isinstance(n, int) else -1 for n in self.ends[name].shape])

    def is_shape_inference_io(self, name):
        return name in self.size_inputs

    def get_tensor_profile_shape(self, name, profile):
        return [trt.Dims(shape) for shape in self.profiles[profile][name]]

    def get_tensor_profile_values(self, profile, name):
        return [list(values) for values in self.profiles[profile][name]]

    def create_execution_context(self):
        self.runtime.machine.contexts += 1
        return None if self.runtime.fails("create_execution_context") else Context(self)


class Context:
    def __init__(self, engine):
        self.engine, self.machine = engine, engine.runtime.machine
        self.active_optimization_profile = 0
        self.shapes, self.addresses, self.allocators = {}, {}, {}

    def set_optimization_profile_async(self, profile, stream):
        self.active_optimization_profile, self.shapes = profile, {}
        return True

    def set_input_shape(self, name, shape):
        low = high = self.engine.get_tensor_shape(name)
        if -1 in tuple(low):
            low, _, high = self.engine.get_tensor_profile_shape(name, self.active_optimization_profile)
        self.shapes[name] = tuple(shape)
        return len(shape) == len(low) and all(a <= n <= b for a, n, b in zip(low, shape, high, strict=True))

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return bool(address)

    def set_output_allocator(self, name, allocator):
        assert isinstance(allocator, trt.IOutputAllocator)
        self.allocators[name] = allocator
        return True

    def execute_async_v3(self, stream):
        if self.engine.runtime.fails("execute_async_v3"):
            return False
        outputs = self.engine.runner.run({name: self.read(name) for name in self.engine.runner.inputs})
        for name, y in outputs.items():
            content = (self.machine.distort(y) if self.machine.distort else y).tobytes()
            address = self.allocators[name].reallocate_output_async(name, 0, len(content), 256, stream)
            if not address:
                return False
            assert self.machine.holds(address, len(content))
            ctypes.memmove(address, content, len(content))
            self.allocators[name].notify_shape(name, trt.Dims(y.shape))
        return True

    def read(self, name):
        dtype, address = self.engine.ends[name].dtype.numpy(), self.addresses[name]
        size = math.prod(self.shapes[name]) * dtype.itemsize
        # A size lies on the host, and all else on the device.
        assert self.machine.holds(address, size) != self.engine.is_shape_inference_io(name)
        return np.frombuffer(ctypes.string_at(address, size), dtype).reshape(self.shapes[name])
