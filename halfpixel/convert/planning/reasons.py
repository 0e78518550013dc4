"""Why a resize has no native form, in words. This is only wording: the decision comes from the tables."""

from collections.abc import Sequence

from halfpixel.convert.planning import native
from halfpixel.resize.coordinates import Grid, OnnxCorners
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.kernels import TRIANGLE
from halfpixel.resize.ranges import follows_scale, may_shrink
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.runtimes.targets import Target


def why_not_native(resize: Resize, axes: Sequence[Axis], target: Target, opset: int) -> str:
    if not resize.is_floating:
        return "the source rounds in fixed point, which no native Resize does"
    if not native.takes_type(resize):
        return f"{target} has no exact Resize for {resize.input.dtype}"
    axis = next((axis for axis in axes if native.find(resize, [axis], target) is None), None)
    if axis is not None:
        return _about_axis(resize, axis, target)
    if native.find(resize, axes, target):
        return f"opset {opset} has no setting for it"
    return f"no single Resize in {target} covers all of its axes"


def _about_axis(resize: Resize, axis: Axis, target: Target) -> str:
    sampler = axis.sampler
    if not isinstance(sampler, Nearest):
        if not isinstance(sampler, Filter) or (sampler.kernel != TRIANGLE and sampler.kernel.cubic_a is None):
            return f"{target} has no {sampler} mode"
        if sampler.antialias and may_shrink(resize, axis) and not target.resize.has_antialias:
            return f"{target} can't antialias"
        if type(axis.coordinates) not in (Grid, OnnxCorners):
            return f"it samples a region or an offset that no native setting in {target} has"
    if follows_scale(resize, axis):
        return f"its step follows the given scale, where {target} may use n/o"
    if isinstance(sampler, Nearest):
        return f"{target} may pick other pixels where a position is a tie"
    return f"no native setting in {target} has its weights"
