"""Choose a form for a resize: a native node where its table is exact, and otherwise the table itself."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from halfpixel.convert.planning import costs, native
from halfpixel.convert.planning.plan import Band, Mean, Plan, Pool, Step, Supply, Take, Target
from halfpixel.convert.planning.supply import supply_for
from halfpixel.errors import HalfpixelError
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.coordinates import Grid, OnnxCorners
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.kernels import TRIANGLE
from halfpixel.resize.sampling import Bins, Filter, Nearest
from halfpixel.resize.shapes import Dim, DType
from halfpixel.resize.tables import Table, distance, identity, rounding_allowance

# A stand-in, for the cost model, for a length without a bound.
_TYPICAL_LENGTH = 256
# Up to this many taps, a GPU fuses a Gather and Mul for each into one kernel.
_UNROLLED_TAPS = 2
# So many products of two bytes sum to less than 2^24.
_BYTEWISE_TAPS = 256


@lru_cache(maxsize=256)
def plan(resize: Resize, target: Target, opset: int = 18) -> Plan:
    resize = resize.settled()
    if resize.input.dtype is DType.F64 and target is Target.TENSORRT:
        raise HalfpixelError(
            "TensorRT has no float64, and would compute in float32; use target='onnxruntime', or float32"
        )
    tables = resize.tables()
    # OpenCV's two passes share one rounding, so neither can be left out.
    axes = [
        axis for axis in resize.axes if resize.rounds_once or not _is_identity(resize, axis, tables.get(axis.index))
    ]
    if len(axes) == len(tables) and all(_is_identity(resize, axis, tables.get(axis.index)) for axis in axes):
        axes = []
    steps, reason = _steps(resize, axes, tables, target, opset)
    detours = tuple(plan(detour.resize, target, opset) for detour in resize.detours)
    if detours:
        reason += "; the source switches kernels by size, and so does the graph"
    return Plan(resize, steps, reason, detours)


def levels_off(resize: Resize) -> int:
    """How far an integer result may be from the source's, for any target."""
    try:
        return plan(resize, Target.TENSORRT).levels_off
    except HalfpixelError:
        return plan(resize, Target.ONNXRUNTIME).levels_off


def _steps(
    resize: Resize, axes: Sequence[Axis], tables: dict[int, Table], target: Target, opset: int
) -> tuple[tuple[Step, ...], str]:
    if not axes:
        return (), "it leaves every pixel as it is"
    wide_dtypes = DType.F64 in (resize.input.dtype, resize.output.dtype) or resize.input.dtype.numpy.itemsize > 4
    has_native = resize.is_floating and not wide_dtypes and (resize.input.dtype.is_float or not resize.only_copies)
    whole = native.find(resize, axes, target, opset) if has_native else None
    exact = "a native setting has the same table" + ("" if len(tables) == len(resize.axes) else " at every size")
    if whole and (target is Target.TENSORRT or whole.settings.mode == "nearest"):
        return (whole,), exact

    typical = typical_of(resize)
    options: list[list[Step]] = [[_table_step(resize, axis, tables.get(axis.index), target) for axis in axes]]
    if averages := resize.is_floating and _averages(resize, axes, tables):
        options = (
            [[averages], *options] if isinstance(averages, Pool) and target is Target.ONNXRUNTIME else [[averages]]
        )
    elif has_native and not whole and len(axes) > 1:
        singles = [native.find_part(resize, axis, target, opset) for axis in axes]
        options.append([single or step for single, step in zip(singles, options[0], strict=True)])
    arranged = [costs.arrange(steps, typical, target, keeps_order=not resize.is_floating) for steps in options]
    best = min(arranged, key=lambda steps: costs.cost(steps, typical))
    if whole is None:
        return best, _why_not_native(resize, axes, target, has_native)
    # The model is rough, so a native node gives way only to a clear gain.
    if 2 * costs.cost(best, typical) < costs.cost([whole], typical):
        return best, "it is faster than ONNX Runtime's own kernel"
    return (whole,), exact


def _is_identity(resize: Resize, axis: Axis, table: Table | None) -> bool:
    n = resize.input.dims[axis.index].size
    if table is None or n is None or len(table.indices) != n:
        return False
    return distance(table, identity(n)) <= (1e-12 if resize.input.dtype is DType.F64 else rounding_allowance(1) / 4)


def _table_step(resize: Resize, axis: Axis, table: Table | None, target: Target) -> Step:
    supply = Supply.CONSTANT if table is not None else supply_for(resize, axis, target)
    copies = table is not None and table.taps == 1 and bool(np.all(table.weights == 1)) and resize.is_floating
    if isinstance(axis.sampler, Nearest) or copies:
        return Take(axis, supply)
    if target is Target.TENSORRT:
        return Band(axis, supply, unrolled=table is not None and table.taps <= _UNROLLED_TAPS)
    longest = resize.input.dims[axis.index].largest
    most_taps = axis.typical_taps(longest / resize.output.dims[axis.index].smallest) + 1 if longest else np.inf
    return Band(axis, supply, bytewise=isinstance(resize.arithmetic, RoundEachPass) and most_taps <= _BYTEWISE_TAPS)


def _averages(resize: Resize, axes: Sequence[Axis], tables: dict[int, Table]) -> Mean | Pool | None:
    """Pooling, where every output is the plain mean of an equal share of the input."""
    output = resize.output
    if all(isinstance(axis.sampler, Bins) and output.dims[axis.index].size == 1 for axis in axes):
        return Mean(tuple(axes))
    is_channels_first = resize.input.rank in (4, 5) and min(axis.index for axis in axes) >= 2
    if not is_channels_first or resize.input.dtype is DType.F64 or any(axis.index not in tables for axis in axes):
        return None
    windows = []
    for axis in axes:
        n, o = resize.input.dims[axis.index].smallest, output.dims[axis.index].smallest
        if (
            n % o
            or distance(tables[axis.index], Table(np.arange(n).reshape(o, -1), np.full((o, n // o), o / n))) > 1e-6
        ):
            return None
        windows.append(n // o)
    return Pool(tuple(axes), tuple(windows))


def typical_of(resize: Resize) -> costs.Typical:
    def length(index: int, dim: Dim) -> int:
        if dim.variable and dim.variable.preferred:
            return int(dim.at(dim.variable.preferred))
        return (dim.smallest + dim.largest) // 2 if dim.largest else _TYPICAL_LENGTH if index else 1

    shape = tuple(length(index, dim) for index, dim in enumerate(resize.input.dims))
    dims = resize.output.dims
    outputs = {axis.index: max(1, length(1, dims[axis.index])) for axis in resize.axes}
    taps = {axis.index: int(axis.typical_taps(shape[axis.index] / outputs[axis.index])) for axis in resize.axes}
    return costs.Typical(shape, outputs, taps, frozenset(index for index in outputs if dims[index].size))


def _why_not_native(resize: Resize, axes: Sequence[Axis], target: Target, has_native: bool) -> str:
    """Only wording: the decision came from the tables."""
    runtime = "TensorRT" if target is Target.TENSORRT else "ONNX Runtime"
    if not resize.is_floating:
        return "the source rounds in fixed point, which no native Resize does"
    if not has_native:
        return f"{runtime} has no exact Resize for {resize.input.dtype}"
    axis = next((axis for axis in axes if native.find(resize, [axis], target) is None), None)
    if axis is None:
        return f"no single Resize in {runtime} covers all of its axes"
    sampler = axis.sampler
    if not isinstance(sampler, Nearest | Filter) or (isinstance(sampler, Filter) and not _is_native_kernel(sampler)):
        return f"{runtime} has no {sampler} mode"
    if (
        isinstance(sampler, Filter)
        and sampler.antialias
        and native.may_shrink(resize, axis)
        and target is Target.TENSORRT
    ):
        return "TensorRT can't antialias"
    if not isinstance(axis.coordinates, Grid) and type(axis.coordinates) is not OnnxCorners and not resize.only_copies:
        return f"it samples a region or an offset that no native setting in {runtime} has"
    if native.follows_scale(resize, axis):
        return f"its step follows the given scale, where {runtime} may use n/o"
    if isinstance(sampler, Nearest):
        return f"{runtime} may pick other pixels where a position is a tie"
    return f"no native setting in {runtime} has its weights"


def _is_native_kernel(sampler: Filter) -> bool:
    return sampler.kernel == TRIANGLE or sampler.kernel.cubic_a is not None
