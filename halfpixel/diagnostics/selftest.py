"""Run every native setting and every exact form on this machine's runtimes, against the tables.

This is the one place where our tables are the oracle: it asks whether the runtimes do what we take them to do.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from halfpixel import progress
from halfpixel.convert.api import to_onnx
from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.planning.planner import plan
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import new_model
from halfpixel.graph.values import typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.mappings.onnx import ROUNDINGS, Settings
from halfpixel.mappings.tensorrt import exact_axis
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import ToSize
from halfpixel.runtimes.gpu import require_gpu
from halfpixel.runtimes.onnxruntime import Provider
from halfpixel.runtimes.runner import Runtime
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.engines import TensorRT
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec

_OPSET = 18
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_NATIVE_INPUT = TensorSpec.fixed(DType.F32, (1, 2, 12, 9))
# Powers of two keep the ties exact; then sizes without ties, and a lone pixel.
_NATIVE_SIZES = {"nearest": [(6, 36)], "linear": [(7, 20), (1, 5)], "cubic": [(7, 20)]}
_NEAREST_CORNERS_SIZES = [(23, 33)]
_FIXED, _RANGE = "f32[1,2,26,31]", "f32[1,2,8..40,8..40]"
# A descriptor that takes each exact form.
FORMS: dict[str, dict[str, Any]] = {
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
    # The CUDA provider can't filter NHWC, and older releases of it sum integers in float32.
    "channels last": {"framework": "tensorflow", "input": "f32[1,26,31,3]", "size": [40, 17]},
    "large int32 sums": {"framework": "pillow", "input": "u8[256,320,3]", "size": [224, 224]},
    # Its table of output sizes is longer than the 64 elements that TensorRT 10.3 allows a shape tensor.
    "stored sizes": {"framework": "torch", "input": "f32[1,2,20..200]", "scale_factor": 0.7, "mode": "linear",
                     "recompute_scale_factor": True},
}  # fmt: skip


@dataclass(frozen=True)
class SelftestOutcome:
    """How one back end did: how many results were `compared`, and which differ.

    `remark` says why it was not run, or else how it reads a given scale.
    """

    backend: str
    compared: int = 0
    differences: tuple[str, ...] = ()
    remark: str = ""


@dataclass(frozen=True)
class _Suite:
    """A graph, with each set of inputs and the outputs that it must give. One engine serves all its cases."""

    name: str
    model: ir.Model
    declaration: Declaration
    trials: Sequence[tuple[Tensors, Tensors]]


def run_selftest() -> list[SelftestOutcome]:
    """Test ONNX Runtime's CPU and CUDA providers and TensorRT, as far as this machine has them."""
    suites = [_natives(), *map(_form, FORMS)]
    runtimes: dict[str, Callable[[], Runtime]] = {
        "ONNX Runtime CPU": lambda: Provider.CPU,
        "ONNX Runtime CUDA": lambda: Provider.CUDA,
        "TensorRT": _tensorrt,
    }
    outcomes = []
    for name, start in runtimes.items():
        progress.stage(f"Testing {name}")
        try:
            runtime = start()
            results = [result for suite in suites for result in _differences(suite, runtime)]
            outcomes.append(SelftestOutcome(name, len(results), tuple(filter(None, results)), _given_scale(runtime)))
        except UnavailableError as error:
            outcomes.append(SelftestOutcome(name, remark=f"not run ({error})"))
    return outcomes


def _tensorrt() -> Runtime:
    require_gpu()
    return TensorRT(BuildOptions(products.choose()))


def _differences(suite: _Suite, runtime: Runtime) -> Iterator[str | None]:
    """For each comparison, what differs, or None. A suite that doesn't load or run is one difference."""
    try:
        with closing(runtime.load(suite.model, suite.declaration)) as runner:
            results = [runner.run(inputs) for inputs, _ in suite.trials]
        for (inputs, wanted), found in zip(suite.trials, results, strict=True):
            spec = TensorSpec.of(inputs["input"])
            for name, y in wanted.items():
                error = np.abs(found[name] - y.astype(np.float64)).max() if found[name].shape == y.shape else np.inf
                yield None if error <= allowances.SELFTEST else f"{name} on {spec}: off by {error:.2g}"
    except RunnerError as error:
        yield f"{suite.name}: {error}"


def _natives() -> _Suite:
    """Every setting of a native Resize that the planner may choose, against its formula in exact arithmetic."""
    every = [Settings("nearest", name, rounding) for name, rounding in product(_COORDINATES, ROUNDINGS)]
    every += [Settings("linear", name) for name in _COORDINATES]
    for name, a, excludes in product(_COORDINATES, (-0.75, -0.5), (False, True)):
        every.append(Settings("cubic", name, cubic_coeff_a=a, exclude_outside=excludes))

    builder, x = NodeBuilder("native", _OPSET), typed_value("input", _NATIVE_INPUT)
    declaration = Declaration({"input": _NATIVE_INPUT})
    inputs, wanted, outputs = declaration.seeded_inputs({}, 0), {}, []
    for settings in every:
        is_nearest_corners = (settings.mode, settings.coordinate_transformation_mode) == ("nearest", "align_corners")
        for size in _NEAREST_CORNERS_SIZES if is_nearest_corners else _NATIVE_SIZES[settings.mode]:
            axes = tuple(exact_axis(settings, index, ToSize(o)) for index, o in enumerate(size, start=2))
            y = builder.op("Resize", builder.tensor(x), None, None, [1, 2, *size], **settings.attributes()).value
            y.name = " ".join(map(str, [*settings.attributes().values(), size]))
            wanted[y.name] = Resize(_NATIVE_INPUT, axes).apply(inputs["input"])
            outputs.append(y)
    return _Suite("native settings", _model(builder, x, outputs), declaration, [(inputs, wanted)])


def _form(name: str) -> _Suite:
    """One exact form, at each of the sizes that a check would try."""
    result, resize = to_onnx(FORMS[name], output_names=[name]), parse_descriptor(FORMS[name]).resize()
    trials = []
    for values in result.declaration.samples():
        inputs = result.declaration.seeded_inputs(values, 0)
        trials.append((inputs, {name: _by_tables(resize, inputs["input"])}))
    return _Suite(name, result.graph, result.declaration, trials)


def _by_tables(resize: Resize, x: np.ndarray) -> np.ndarray:
    """The right result. Fixed point needs more than tables, so there the graph for this one size is evaluated."""
    if resize.is_floating:
        return resize.apply(x)
    builder, value = NodeBuilder("fixed", _OPSET), typed_value("input", TensorSpec.of(x))
    y = emit(plan(resize.at(x.shape), TENSORRT), builder.tensor(value)).value
    evaluator = ReferenceEvaluator(ir.to_proto(_model(builder, value, [y])))
    return np.asarray(evaluator.run(None, {"input": x})[0])  # type: ignore[index]


def _given_scale(runtime: Runtime) -> str:
    """Whether a Resize steps by a given scale or by n/o. TensorRT doesn't document it, so we rely on neither."""
    image = np.arange(1, 9, dtype=np.float32).reshape(1, 1, 2, 4)
    builder, x = NodeBuilder("probe", _OPSET), typed_value("input", TensorSpec.of(image))
    y = builder.op("Resize", builder.tensor(x), None, np.array([1, 1, 0.6, 0.6], np.float32), mode="linear").value
    with closing(runtime.load(_model(builder, x, [y]), Declaration({"input": TensorSpec.of(image)}))) as runner:
        (found,) = runner.run({"input": image}).values()
    if np.allclose(found, [8 / 3, 13 / 3], atol=allowances.SELFTEST):
        return "it follows a given scale"
    if np.allclose(found, [3.5, 5.5], atol=allowances.SELFTEST):
        return "it steps by n/o, whatever the given scale"
    return f"a given scale yields {found}"


def _model(builder: NodeBuilder, x: ir.Value, outputs: Sequence[ir.Value]) -> ir.Model:
    return new_model(ir.Graph([x], outputs, nodes=builder.nodes, opset_imports={"": _OPSET}, name="selftest"))
