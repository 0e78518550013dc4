"""Choose a form for a resize: a native node where its table is exact, and otherwise the table itself."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from halfpixel.convert.plan import Band, Mean, Plan, Pool, Step, TableSource, Take
from halfpixel.convert.planning import costs, native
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

# Stand-ins, for the cost model, for lengths without a bound: the first axis's, and any other's.
_TYPICAL_BATCH = 1
_TYPICAL_LENGTH = 256
# So many products of two bytes sum to less than 2^24.
_BYTEWISE_TAPS = 256
# The cost model is rough, so an exact native node gives way only to a form that is so many times as fast.
_CLEAR_SPEEDUP = 2
_MOST_INDICES = 1 << 23
# The first with GatherElements.
_ELEMENTS_OPSET = 11


@lru_cache(maxsize=256)
def plan(resize: Resize, target: Target, opset: int = 18, *, is_in_branch: bool = False) -> Plan:
    """Choose the steps that compute the resize exactly on the target, at every size of its input."""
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
    steps, reason = _choose_steps(resize, axes, tables, target, opset, is_in_branch)
    switches = tuple(plan(switch.resize, target, opset, is_in_branch=is_in_branch) for switch in resize.switches)
    if switches:
        reason += "; the source switches kernels by size, and so does the graph"
    return Plan(resize, steps, reason, switches)


def typical_of(resize: Resize) -> costs.TypicalSize:
    """The one size at which the cost model prices a resize whose sizes may vary."""
    shape = []
    for index, dim in enumerate(resize.input.dims):
        shape.append(_typical_length(dim, unbounded=_TYPICAL_BATCH if index == 0 else _TYPICAL_LENGTH))

    output_dims = resize.output.dims
    outputs = {}
    taps = {}
    for axis in resize.axes:
        o = max(1, _typical_length(output_dims[axis.index], unbounded=_TYPICAL_LENGTH))
        outputs[axis.index] = o
        taps[axis.index] = int(axis.typical_taps(shape[axis.index] / o))
    fixed_outputs = frozenset(index for index in outputs if output_dims[index].size)
    return costs.TypicalSize(tuple(shape), outputs, taps, fixed_outputs)


def _typical_length(dim: Dim, *, unbounded: int) -> int:
    """The preferred length, or else the middle of the range, or else `unbounded`."""
    if dim.variable and dim.variable.preferred:
        return int(dim.at(dim.variable.preferred))
    if dim.largest:
        return (dim.smallest + dim.largest) // 2
    return unbounded


def _choose_steps(
    resize: Resize, axes: Sequence[Axis], tables: Mapping[int, Table], target: Target, opset: int, is_in_branch: bool
) -> tuple[tuple[Step, ...], str]:
    """The fastest exact steps for these axes, and the reason for them. `tables` has the axes of known size."""
    if not axes:
        return (), "it leaves every pixel as it is"

    is_barred = (
        is_in_branch and any(axis.operands for axis in axes) and not target.resize.takes_computed_sizes_in_branches
    )
    takes_type = native.takes_type(resize) and not is_barred
    node = native.find(resize, axes, target, opset) if takes_type else None
    why_native = "a native setting has the same table"
    if len(tables) != len(resize.axes):
        why_native += " at every size"
    if node and (target.tuning.prefers_native_nodes or node.settings.mode == "nearest"):
        return (node,), why_native

    typical = typical_of(resize)
    forms = _other_forms(resize, axes, tables, target, opset, may_mix=takes_type and node is None)
    arranged = [costs.arrange(steps, typical, target, keeps_order=not resize.is_floating) for steps in forms]
    best = min(arranged, key=lambda steps: costs.cost(steps, typical))
    if is_barred:
        return best, f"{target} may not build a Resize with computed sizes in a branch"
    if node is None:
        return best, why_not_native(resize, axes, target, opset)
    if _CLEAR_SPEEDUP * costs.cost(best, typical) < costs.cost([node], typical):
        return best, "it is faster than ONNX Runtime's own kernel"
    return (node,), why_native


def _other_forms(
    resize: Resize, axes: Sequence[Axis], tables: Mapping[int, Table], target: Target, opset: int, *, may_mix: bool
) -> Iterator[Sequence[Step]]:
    """The exact forms other than a single native Resize. With `may_mix`, one of them has some native axes."""
    pooling = _pooling_step(resize, axes, tables) if resize.is_floating else None
    if pooling:
        yield [pooling]
        # ONNX Runtime's AveragePool can be slower than a band, so there both are priced.
        if isinstance(pooling, Mean) or target.tuning.prefers_native_nodes:
            return
    steps = [_table_step(resize, axis, tables.get(axis.index), target, opset) for axis in axes]
    yield steps
    if may_mix and len(axes) > 1:
        yield [native.find_part(resize, step.axis, target, opset) or step for step in steps]


def _is_identity(resize: Resize, axis: Axis, table: Table | None) -> bool:
    """Whether the axis is known to leave every pixel as it is. One that keeps its length may still blur or shift."""
    n = resize.input.dims[axis.index].size
    if table is None or n is None or len(table.indices) != n:
        return False
    return distance(table, identity(n)) <= allowances.for_identity(resize.input.dtype)


def _table_step(resize: Resize, axis: Axis, table: Table | None, target: Target, opset: int) -> Take | Band:
    """The step that applies one axis's table. `table` is None where it depends on sizes that vary."""
    table_source = TableSource.CONSTANT if table is not None else table_source_for(resize, axis, target)
    if isinstance(axis.sampler, Nearest):
        return Take(axis, table_source, by_element=opset >= _ELEMENTS_OPSET and _takes_by_element(resize, axis, target))
    if table is not None:
        only_copies = table.taps == 1 and bool(np.all(table.weights == 1))
        if only_copies and resize.is_floating:
            return Take(axis, table_source)
        if table.taps <= target.tuning.unrolled_taps:
            return Band(axis, table_source, unrolled=True)
    bytewise = target.tuning.sums_integers_in_floats and _can_sum_bytewise(resize, axis)
    return Band(axis, table_source, bytewise=bytewise)


def _takes_by_element(resize: Resize, axis: Axis, target: Target) -> bool:
    """Whether this is the last axis of a small tensor of fixed size, whose indices a runtime then expands once."""
    if target.tuning.gathers_elements_fast or axis.index != resize.input.rank - 1 or not resize.input.is_fixed:
        return False
    return math.prod(dim.size or _MOST_INDICES for dim in resize.output.dims) < _MOST_INDICES


def _can_sum_bytewise(resize: Resize, axis: Axis) -> bool:
    """Whether this is a pass over uint8 pixels with so few taps, at every size, that float32 sums them exactly."""
    longest = resize.input.dims[axis.index].largest
    if not isinstance(resize.arithmetic, RoundEachPass) or not longest:
        return False
    largest_step = longest / resize.output.dims[axis.index].smallest
    most_taps = axis.typical_taps(largest_step) + 1
    return bool(most_taps <= _BYTEWISE_TAPS)


def _pooling_step(resize: Resize, axes: Sequence[Axis], tables: Mapping[int, Table]) -> Mean | Pool | None:
    """One pooling step for all the axes, where every output is the plain mean of an equal share of the input."""
    output = resize.output
    if all(isinstance(axis.sampler, Bins) and output.dims[axis.index].size == 1 for axis in axes):
        return Mean(tuple(axes))

    is_channels_first = resize.input.rank in (4, 5) and all(axis.index >= 2 for axis in axes)
    has_fixed_sizes = all(axis.index in tables for axis in axes)
    if not is_channels_first or not has_fixed_sizes or resize.input.dtype is DType.F64:
        return None
    windows = []
    for axis in axes:
        n = resize.input.dims[axis.index].smallest
        o = output.dims[axis.index].smallest
        if n % o:
            return None
        window = n // o
        means = Table(np.arange(n).reshape(o, window), np.full((o, window), o / n))
        if distance(tables[axis.index], means) > allowances.rounding_allowance(1):
            return None
        windows.append(window)
    return Pool(tuple(axes), tuple(windows))
