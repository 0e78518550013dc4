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
    """The first obstacle to a single native Resize: the arithmetic, the type, one axis, the opset, or the axes."""
    if not resize.is_floating:
        return "the source rounds in fixed point, which no native Resize does"
    if not native.takes_type(resize):
        return f"{target} has no exact Resize for {resize.input.dtype}"
    # These searches are at the default opset, so what they find is missing only from the one that was asked for.
    for axis in axes:
        if native.find(resize, [axis], target) is None:
            return _why_not_axis(resize, axis, target)
    if native.find(resize, axes, target):
        return f"opset {opset} has no setting for it"
    return f"no single Resize in {target} covers all of its axes"


def _why_not_axis(resize: Resize, axis: Axis, target: Target) -> str:
    """The likeliest reason why no native setting has this axis's table."""
    sampler = axis.sampler
    if not isinstance(sampler, Nearest):
        if not isinstance(sampler, Filter) or not _is_linear_or_cubic(sampler):
            return f"{target} has no {sampler} mode"
        if sampler.antialias and may_shrink(resize, axis) and not target.resize.has_antialias:
            return f"{target} can't antialias"
        if type(axis.coordinates) not in (Grid, OnnxCorners):
            return f"it samples a region or an offset that no native setting in {target} has"
    if follows_scale(resize, axis):
        return f"its step follows the given scale, where {target} may use n/o"
    if isinstance(sampler, Nearest):
        return f"this is exact, where a native Resize in {target} could round a tie the other way"
    return f"no native setting in {target} has its weights"


def _is_linear_or_cubic(sampler: Filter) -> bool:
    return sampler.kernel == TRIANGLE or sampler.kernel.cubic_a is not None
