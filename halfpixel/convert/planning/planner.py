"""Choose a form for a resize: a native node where its table is exact, and otherwise the table itself."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from halfpixel.convert.planning import costs, native
from halfpixel.convert.planning.plan import Band, Mean, Plan, Pool, Step, TableSource, Take
from halfpixel.convert.planning.reasons import why_not_native
from halfpixel.convert.planning.table_sources import table_source_for
from halfpixel.errors import HalfpixelError
from halfpixel.resize import allowances
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Bins, Nearest
from halfpixel.resize.tables import Table, distance, identity
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import Dim, DType

# A stand-in, for the cost model, for a length without a bound.
_TYPICAL_LENGTH = 256
# So many products of two bytes sum to less than 2^24.
_BYTEWISE_TAPS = 256


@lru_cache(maxsize=256)
def plan(resize: Resize, target: Target, opset: int = 18) -> Plan:
    resize = resize.settled()
    if resize.input.dtype is DType.F64 and not target.has_float64:
        raise HalfpixelError(
            f"{target} has no float64, and would compute in float32; use target='onnxruntime', or float32"
        )
    tables = resize.tables()
    axes = [axis for axis in resize.axes if not _is_identity(resize, axis, tables.get(axis.index))]
    # OpenCV's two passes share one rounding, so neither can be left out alone.
    if axes and resize.rounds_once:
        axes = list(resize.axes)
    steps, reason = _steps(resize, axes, tables, target, opset)
    switches = tuple(plan(switch.resize, target, opset) for switch in resize.switches)
    if switches:
        reason += "; the source switches kernels by size, and so does the graph"
    return Plan(resize, steps, reason, switches)


def _steps(
    resize: Resize, axes: Sequence[Axis], tables: dict[int, Table], target: Target, opset: int
) -> tuple[tuple[Step, ...], str]:
    if not axes:
        return (), "it leaves every pixel as it is"
    whole = native.find(resize, axes, target, opset) if native.takes_type(resize) else None
    exact = "a native setting has the same table" + ("" if len(tables) == len(resize.axes) else " at every size")
    if whole and (target.tuning.prefers_native_nodes or whole.settings.mode == "nearest"):
        return (whole,), exact

    typical = typical_of(resize)
    options = _options(resize, axes, tables, target, opset, mixes=whole is None and native.takes_type(resize))
    arranged = [costs.arrange(steps, typical, target, keeps_order=not resize.is_floating) for steps in options]
    best = min(arranged, key=lambda steps: costs.cost(steps, typical))
    if whole is None:
        return best, why_not_native(resize, axes, target, opset)
    # The model is rough, so a native node gives way only to a clear gain.
    if 2 * costs.cost(best, typical) < costs.cost([whole], typical):
        return best, "it is faster than ONNX Runtime's own kernel"
    return (whole,), exact


def _options(
    resize: Resize, axes: Sequence[Axis], tables: dict[int, Table], target: Target, opset: int, *, mixes: bool
) -> Iterator[Sequence[Step]]:
    """The exact forms to choose among. With `mixes`, some axes may be native."""
    averages = _averages(resize, axes, tables) if resize.is_floating else None
    if averages:
        yield [averages]
        # ONNX Runtime's pooling can be slower than a band.
        if isinstance(averages, Mean) or target.tuning.prefers_native_nodes:
            return
    steps = [_table_step(resize, axis, tables.get(axis.index), target) for axis in axes]
    yield steps
    if mixes and len(axes) > 1:
        yield [native.find_part(resize, axis, target, opset) or step for axis, step in zip(axes, steps, strict=True)]


def _is_identity(resize: Resize, axis: Axis, table: Table | None) -> bool:
    n = resize.input.dims[axis.index].size
    if table is None or n is None or len(table.indices) != n:
        return False
    return distance(table, identity(n)) <= allowances.for_identity(resize.input.dtype)


def _table_step(resize: Resize, axis: Axis, table: Table | None, target: Target) -> Step:
    table_source = TableSource.CONSTANT if table is not None else table_source_for(resize, axis, target)
    copies = table is not None and table.taps == 1 and bool(np.all(table.weights == 1)) and resize.is_floating
    if isinstance(axis.sampler, Nearest) or copies:
        return Take(axis, table_source)
    if table is not None and table.taps <= target.tuning.unrolled_taps:
        return Band(axis, table_source, unrolled=True)
    if not target.tuning.sums_integers_in_floats:
        return Band(axis, table_source)
    longest = resize.input.dims[axis.index].largest
    most_taps = axis.typical_taps(longest / resize.output.dims[axis.index].smallest) + 1 if longest else np.inf
    return Band(
        axis, table_source, bytewise=isinstance(resize.arithmetic, RoundEachPass) and most_taps <= _BYTEWISE_TAPS
    )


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
        if n % o:
            return None
        means = Table(np.arange(n).reshape(o, -1), np.full((o, n // o), o / n))
        if distance(tables[axis.index], means) > allowances.rounding_allowance(1):
            return None
        windows.append(n // o)
    return Pool(tuple(axes), tuple(windows))


def typical_of(resize: Resize) -> costs.TypicalSize:
    def length(index: int, dim: Dim) -> int:
        if dim.variable and dim.variable.preferred:
            return int(dim.at(dim.variable.preferred))
        return (dim.smallest + dim.largest) // 2 if dim.largest else _TYPICAL_LENGTH if index else 1

    shape = tuple(length(index, dim) for index, dim in enumerate(resize.input.dims))
    dims = resize.output.dims
    outputs = {axis.index: max(1, length(1, dims[axis.index])) for axis in resize.axes}
    taps = {axis.index: int(axis.typical_taps(shape[axis.index] / outputs[axis.index])) for axis in resize.axes}
    return costs.TypicalSize(shape, outputs, taps, frozenset(index for index in outputs if dims[index].size))
