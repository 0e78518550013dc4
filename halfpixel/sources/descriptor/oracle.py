"""Run a descriptor in its real framework. This is the oracle of a check, so it uses none of our tables."""

from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, UnavailableError, failing_as, require
from halfpixel.mappings import baracuda, jax, opencv, pillow, tensorflow, tensorrt, torch, tvm
from halfpixel.mappings import onnx as onnx_mapping
from halfpixel.mappings.releases import release
from halfpixel.mappings.schema import Descriptor
from halfpixel.progress import quietly
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.specs import DType


def is_runnable(call: Descriptor) -> bool:
    """Whether the call's own kernel can be the oracle.

    baracuda's and TensorRT's need a GPU, and ONNX Runtime is no oracle where it contradicts the specification.
    """
    if isinstance(call, onnx_mapping.ResizeNode):
        return not call.departures(call.resize()) and _runs_in_onnxruntime(call)
    return not isinstance(call, baracuda.InterpolateDescriptor | tensorrt.ResizeLayer)


def run(call: Descriptor, x: np.ndarray) -> np.ndarray:
    """The call's result on `x`: from its own kernel, or from its formula where that can't run."""
    if not is_runnable(call):
        return call.resize().apply(x)
    with quietly(), failing_as(f"{call.framework} itself refuses this call"):
        match call:
            case torch.Interpolate():
                return _torch(call, x)
            case tensorflow.ImageResize() | tensorflow.LegacyResize():
                return _tensorflow(call, x)
            case jax.ImageResize():
                return _jax(call, x)
            case pillow.ImageResize():
                return _pillow(call, x)
            case opencv.ImageResize():
                return _opencv(call, x)
            case onnx_mapping.ResizeNode():
                return _onnx(call, x)
            case tvm.ResizeAttrs():
                return _tvm(call, x)
    raise HalfpixelError(f"{call.framework} can't be run")


def _torch(call: torch.Interpolate, x: np.ndarray) -> np.ndarray:
    require("torch", "halfpixel[torch]", purpose="running a torch descriptor")
    from halfpixel.sources.torch.tensors import interpolate

    arguments = {name: value for name, value in call if name not in ("input", "memory_format")}
    # PyTorch repeats a number for each axis, but not a list of one.
    for name in ("size", "scale_factor"):
        if arguments[name] and len(arguments[name]) == 1:
            (arguments[name],) = arguments[name]
    return interpolate(x, channels_last=call.memory_format != "contiguous_format", **arguments)


def _tensorflow(call: tensorflow.ImageResize | tensorflow.LegacyResize, x: np.ndarray) -> np.ndarray:
    tf = require("tensorflow", "halfpixel[tensorflow]", purpose="running a tensorflow descriptor")
    if isinstance(call, tensorflow.ImageResize):
        return np.asarray(tf.image.resize(x, call.size, call.method, call.preserve_aspect_ratio, call.antialias))
    size = call.size
    if call.preserve_aspect_ratio:
        size = tf.image.resize(x, size, "nearest", preserve_aspect_ratio=True).shape[-3:-1]
    name = "resize_nearest_neighbor" if call.method == "nearest" else f"resize_{call.method}"
    kernel = getattr(tf.compat.v1.image, name)
    flags = {"half_pixel_centers": True} if call.half_pixel_centers else {"align_corners": call.align_corners}
    return np.asarray(kernel(x, size, **flags) if x.ndim == 4 else kernel(x[None], size, **flags)[0])


def _jax(call: jax.ImageResize, x: np.ndarray) -> np.ndarray:
    library = require("jax", "halfpixel[jax]", purpose="running a jax descriptor")
    sizes = call.sizes()
    with library.enable_x64(x.dtype.itemsize == 8):
        shape = [sizes.get(axis, length) for axis, length in enumerate(x.shape)]
        return np.asarray(library.image.resize(x, shape, call.method, call.antialias))


def _pillow(call: pillow.ImageResize, x: np.ndarray) -> np.ndarray:
    image = require("PIL.Image", "halfpixel[images]", purpose="running a pillow descriptor")
    if call.version and release(call.version) != release(image.__version__):
        raise UnavailableError(f"the descriptor names Pillow {call.version}, and {image.__version__} is installed")
    # Pillow has no axis for a lone channel.
    pixels = x[..., 0] if x.shape[2:] == (1,) else x
    resized = image.fromarray(pixels).resize(call.size, image.Resampling[call.resample], call.box, call.reducing_gap)
    return np.asarray(resized).reshape(resized.height, resized.width, *x.shape[2:])


def _opencv(call: opencv.ImageResize, x: np.ndarray) -> np.ndarray:
    cv2 = require("cv2", "opencv-python-headless", purpose="running an opencv descriptor")
    y = cv2.resize(x, call.dsize, fx=call.fx, fy=call.fy, interpolation=getattr(cv2, call.interpolation))
    return np.asarray(y).reshape(*y.shape[:2], *x.shape[2:])


def _runs_in_onnxruntime(call: onnx_mapping.ResizeNode) -> bool:
    resize = call.resize()
    has_type = resize.input.dtype in (DType.F16, DType.F32, DType.U8, DType.S8, DType.S32)
    return has_type and onnx_mapping.has_runtime_kernel(resize, call.settings())


def _onnx(call: onnx_mapping.ResizeNode, x: np.ndarray) -> np.ndarray:
    return np.asarray(_onnx_session(call, x.shape).run({"x": x})["y"])


@lru_cache(maxsize=4)
def _onnx_session(call: onnx_mapping.ResizeNode, shape: tuple[int, ...]) -> OnnxRuntimeRunner:
    """A model of this one node. Probing runs it many times, so it is kept."""
    helper, opset = onnx.helper, min(call.version, 19)
    given = {"roi": np.array(call.roi or [], np.float32), "scales": np.array(call.scales or [], np.float32)}
    attributes = call.model_dump(
        exclude_unset=True, exclude_none=True, exclude={"input", "op_type", "opset", "sizes", *given}
    )
    if call.sizes:
        given["sizes"] = np.array(call.sizes, np.int64)
    if opset < 11:
        del given["roi"]
    if opset < 9:
        attributes["scales"] = given.pop("scales").tolist()
    node = helper.make_node("Resize" if opset >= 10 else "Upsample", ["x", *given], ["y"], **attributes)
    kind = helper.np_dtype_to_tensor_dtype(call.input.dtype.numpy)
    x, y = [helper.make_tensor_value_info(name, kind, dims) for name, dims in (("x", shape), ("y", None))]
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in given.items()]
    graph = helper.make_graph([node], "resize", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return OnnxRuntimeRunner(ir.from_proto(model))


def _tvm(call: tvm.ResizeAttrs, x: np.ndarray) -> np.ndarray:
    library = require("tvm", "halfpixel[tvm]", purpose="running a tvm descriptor")
    return np.asarray(_tvm_function(call, x.shape)(library.runtime.tensor(x)).numpy())


@lru_cache(maxsize=4)
def _tvm_function(call: tvm.ResizeAttrs, shape: tuple[int, ...]) -> Any:
    """The call, compiled for one shape. Probing runs it many times, so it is kept."""
    from tvm import compile, cpu, relax

    operator = relax.op.image.resize2d if len(call.spatial_axes()) == 2 else relax.op.image.resize3d
    arguments = call.model_dump(exclude_none=True, exclude={"input", "out_dtype"})
    arguments["layout"] = call.layout_name
    if call.roi and len(call.roi) == 1:
        (arguments["roi"],) = call.roi
    builder, data = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, call.input.dtype.value))
    with builder.function("main", [data]):
        builder.emit_func_output(builder.emit(operator(data, **arguments)))
    return relax.VirtualMachine(compile(builder.get(), "llvm"), cpu())["main"]
