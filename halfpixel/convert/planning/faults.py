"""Why a target would not compute what a Resize node means, if it would not."""

from dataclasses import dataclass, replace

from halfpixel.convert.planning import matching
from halfpixel.mappings import onnx, tensorrt
from halfpixel.resize.description import Resize
from halfpixel.runtimes.targets import TENSORRT, Target
from halfpixel.shapes.specs import DType

SLOW_KERNEL = "ONNX Runtime's cubic kernel is slow"


@dataclass(frozen=True)
class NodeEncoding:
    """How a node is written, which is nothing to its meaning but matters to TensorRT's parser."""

    has_sizes: bool
    has_computed_scales: bool
    has_integer_coefficient: bool


def fault_of(call: onnx.Attributes, resize: Resize, spelling: NodeEncoding, target: Target) -> str | None:
    if target is TENSORRT:
        return _refusal(call, resize, spelling) or _other_reading(call, resize) or _runtime_fault(call, resize)
    is_slow = call.mode == "cubic" and not call.antialias and resize.input.dtype.is_float
    return _runtime_fault(call, resize) or (SLOW_KERNEL if is_slow else None)


def _refusal(call: onnx.Attributes, resize: Resize, spelling: NodeEncoding) -> str | None:
    settings, spec = call.settings(), resize.input
    indices = sorted(axis.index for axis in resize.axes)
    reaches_outer_axis = bool(indices) and indices[0] < spec.rank - tensorrt.INNERMOST_AXES[settings.mode]
    refused = {
        "antialias": call.antialias,
        settings.coordinate_transformation_mode: settings.coordinate_transformation_mode
        not in tensorrt.COORDINATE_MODES,
        f"keep_aspect_ratio_policy={call.keep_aspect_ratio_policy}": call.keep_aspect_ratio_policy != "stretch",
        "scales computed at run time": spelling.has_computed_scales,
        f"a Resize on {spec.dtype}": spec.dtype not in (DType.F16, DType.BF16, DType.F32, DType.S8),
        "axes with sizes on a varying shape": bool(call.axes) and spelling.has_sizes and not spec.is_fixed,
        f"{settings.mode} on axes {indices}": reaches_outer_axis,
        "an integer as cubic_coeff_a": spelling.has_integer_coefficient,
    }
    return next((f"TensorRT refuses or misreads {cause}" for cause, holds in refused.items() if holds), None)


def _other_reading(call: onnx.Attributes, resize: Resize) -> str | None:
    parsed = call.settings()
    if parsed.nearest_mode == onnx.LEGACY_ROUNDING:
        parsed = replace(parsed, nearest_mode="floor")
    if all(matching.matches(resize, axis, parsed, TENSORRT) for axis in resize.axes):
        return None
    return "TensorRT may pick other pixels" if resize.only_copies else "TensorRT may step by n/o, and not by the scale"


def _runtime_fault(call: onnx.Attributes, resize: Resize) -> str | None:
    if call.departures(resize):
        return "ONNX Runtime departs from the specification"
    return None if onnx.has_runtime_kernel(resize, call.settings()) else "ONNX Runtime has no kernel for these axes"
