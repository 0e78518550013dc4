"""Run every native setting and every exact form on this machine's back ends, against the tables.

This is the one place where our tables are the oracle: it asks whether the runtimes do what we take them to do.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from halfpixel import progress
from halfpixel.convert.api import build, build_options, to_onnx
from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.planning.planner import plan
from halfpixel.convert.results import OnnxResult
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import new_model
from halfpixel.graph.values import spec_of, typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.mappings.onnx import ROUNDINGS, Settings
from halfpixel.mappings.tensorrt import exact_axis
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import ToSize
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.onnxruntime import CPU, CUDA, OnnxRuntimeRunner, onnxruntime
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_NATIVE_INPUT = TensorSpec.fixed(DType.F32, (1, 2, 12, 9))
# Powers of two keep the ties exact; then sizes without ties, and a lone pixel.
_NATIVE_SIZES = {"nearest": [(6, 36)], "linear": [(7, 20), (1, 5)], "cubic": [(7, 20)]}
_FIXED, _RANGE = "f32[1,2,26,31]", "f32[1,2,8..40,8..40]"
_FORMS: dict[str, dict[str, Any]] = {
    "Gather": {"framework": "torch", "input": _FIXED, "size": [22, 64]},
    "AveragePool": {"framework": "torch", "input": "f32[1,2,12,15]", "size": [4, 5], "mode": "area"},
    "ReduceMean": {"framework": "torch", "input": _FIXED, "size": 1, "mode": "area"},
    "unrolled band": {"framework": "torch", "input": _FIXED, "scale_factor": 1.7, "mode": "bilinear"},
    "band": {"framework": "torch", "input": _FIXED, "size": [9, 11], "mode": "bicubic", "antialias": True},
    "fill": {"framework": "onnx", "input": _FIXED, "sizes": [9, 11], "axes": [2, 3], "mode": "linear",
             "coordinate_transformation_mode": "tf_crop_and_resize", "roi": [-0.2, 0.1, 0.8, 1.2]},
    "computed Gather": {"framework": "torch", "input": _RANGE, "size": [22, 110], "mode": "nearest-exact"},
    "computed band": {"framework": "torch", "input": _RANGE, "scale_factor": 0.7, "mode": "bicubic", "antialias": True},
    "computed bins": {"framework": "torch", "input": _RANGE, "size": 6, "mode": "area"},
    "Pillow int32": {"framework": "pillow", "input": "u8[26,31,4]", "size": [11, 40]},
    "OpenCV int32": {"framework": "opencv", "input": "u8[26,31,3]", "dsize": [11, 40]},
    "int64 weights": {"framework": "pillow", "input": "u8[8..40,8..40,3]", "size": [11, 13]},
    "stored weights": {"framework": "pillow", "input": "u8[8..40,8..40,3]", "size": [11, 13], "resample": "LANCZOS"},
}  # fmt: skip

Run = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class Outcome:
    backend: str
    compared: int = 0
    differences: tuple[str, ...] = ()
    # Why it was not run, or what else was found.
    remark: str = ""


@dataclass(frozen=True)
class _Suite:
    """Many cases in one graph, so that one engine serves them."""

    onnx: OnnxResult
    trials: list[tuple[Tensors, Tensors]]


def selftest() -> Iterator[Outcome]:
    suites = [_natives(), *map(_form, _FORMS)]
    backends: dict[str, Callable[[OnnxResult], Run]] = {
        "ONNX Runtime CPU": lambda onnx: OnnxRuntimeRunner(onnx.graph, provider=CPU).run,
        "ONNX Runtime CUDA": _on_cuda,
        "TensorRT": _as_engine,
    }
    for name, load in backends.items():
        progress.step(f"Testing {name}")
        try:
            errors = [error for suite in suites for error in _errors(suite, load)]
            differences = tuple(text for text in errors if text)
            yield Outcome(name, len(errors), differences, _given_scale(load))
        except UnavailableError as error:
            yield Outcome(name, remark=f"not run ({error})")


def _errors(suite: _Suite, load: Callable[[OnnxResult], Run]) -> Iterator[str]:
    """For each comparison, what differs, or nothing."""
    try:
        run = load(suite.onnx)
        for inputs, wanted in suite.trials:
            found, (x,) = run(inputs), inputs.values()
            for name, y in wanted.items():
                error = np.abs(found[name] - y.astype(np.float64)).max() if found[name].shape == y.shape else np.inf
                yield "" if error <= allowances.SELFTEST else f"{name} on {TensorSpec.of(x)}: off by {error:.2g}"
    except UnavailableError:
        raise
    except HalfpixelError as error:
        yield f"{next(iter(suite.trials[0][1]))}: {error}"


def _natives() -> _Suite:
    every = [Settings("nearest", name, rounding) for name, rounding in product(_COORDINATES, ROUNDINGS)]
    every += [Settings("linear", name) for name in _COORDINATES]
    every += [
        Settings("cubic", name, "floor", a, out) for name, a, out in product(_COORDINATES, (-0.75, -0.5), (False, True))
    ]
    builder, x = NodeBuilder("native", 18), typed_value("input", _NATIVE_INPUT)
    inputs, wanted, outputs = Declaration({"input": _NATIVE_INPUT}).seeded_inputs({}, 0), {}, []
    for settings in every:
        corners = settings.mode == "nearest" and settings.coordinate_transformation_mode == "align_corners"
        for size in [(23, 33)] if corners else _NATIVE_SIZES[settings.mode]:
            resize = Resize(_NATIVE_INPUT, tuple(exact_axis(settings, 2 + i, ToSize(o)) for i, o in enumerate(size)))
            y = builder.op("Resize", builder.tensor(x), None, None, [1, 2, *size], **settings.attributes()).value
            y.name = " ".join(map(str, [*settings.attributes().values(), size]))
            wanted[y.name] = resize.apply(inputs["input"])
            outputs.append(y)
    return _Suite(_result(builder, x, outputs), [(inputs, wanted)])


def _form(name: str) -> _Suite:
    descriptor = _FORMS[name]
    onnx, resize = to_onnx(descriptor, output_names=[name]), parse_descriptor(descriptor).resize()
    trials = []
    for values in onnx.declaration.samples():
        inputs = onnx.declaration.seeded_inputs(values, 0)
        trials.append((inputs, {name: _by_tables(resize, inputs["input"])}))
    return _Suite(onnx, trials)


def _by_tables(resize: Resize, x: np.ndarray) -> np.ndarray:
    """Fixed point needs more than the tables, so there the graph for one size, in ONNX's own evaluator, stands in."""
    if resize.is_floating:
        return resize.apply(x)
    builder, value = NodeBuilder("fixed", 18), typed_value("input", TensorSpec.of(x))
    y = emit(plan(resize.at(x.shape), TENSORRT), builder.tensor(value)).value
    return np.asarray(ReferenceEvaluator(_result(builder, value, [y]).model).run(None, {"input": x})[0])  # type: ignore[index]


def _given_scale(load: Callable[[OnnxResult], Run]) -> str:
    """TensorRT doesn't document whether a layer steps by a given scale or by n/o. We rely on neither."""
    spec = TensorSpec.fixed(DType.F32, (1, 1, 2, 4))
    builder, x = NodeBuilder("probe", 18), typed_value("input", spec)
    y = builder.op("Resize", builder.tensor(x), None, np.array([1, 1, 0.6, 0.6], np.float32), mode="linear").value
    (found,) = load(_result(builder, x, [y]))({"input": np.arange(1, 9, dtype=np.float32).reshape(1, 1, 2, 4)}).values()
    readings = {"follows a given scale": [8 / 3, 13 / 3], "steps by n/o, whatever the given scale": [3.5, 5.5]}
    return next(
        (f"it {text}" for text, y in readings.items() if np.allclose(found, y, atol=allowances.SELFTEST)),
        f"a given scale yields {found}",
    )


def _result(builder: NodeBuilder, x: ir.Value, outputs: list[ir.Value]) -> OnnxResult:
    graph = ir.Graph([x], outputs, nodes=builder.nodes, opset_imports={"": builder.opset}, name="selftest")
    return OnnxResult(new_model(graph), [], Declaration({"input": spec_of(x)}), TENSORRT)


def _on_cuda(onnx: OnnxResult) -> Run:
    if gpu() is None or CUDA not in onnxruntime().get_available_providers():
        raise UnavailableError("no GPU" if gpu() is None else "no CUDA provider")
    return OnnxRuntimeRunner(onnx.graph, provider=CUDA).run


def _as_engine(onnx: OnnxResult) -> Run:
    if gpu() is None:
        raise UnavailableError("no GPU")
    product = products.choose()
    engine = build(onnx, build_options(onnx.declaration, product))
    return EngineRunner(engine.path, product).run
