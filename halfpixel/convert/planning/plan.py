"""A plan: the steps that compute one resize exactly, and the reason for them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from halfpixel.mappings.onnx import Settings
from halfpixel.resize.description import Axis, Resize


class TableSource(Enum):
    """Where a table comes from."""

    CONSTANT = auto()
    COMPUTED = auto()  # In the graph, in the source's own precision.
    STORED = auto()  # One for each size of the range.
    RATIONAL = auto()  # In the graph, in int64, for a source that computes in float64.
    NARROWED = auto()  # In the graph, in float32, for a source that computes in float64.


@dataclass(frozen=True)
class Native:
    axes: tuple[Axis, ...]
    settings: Settings
    # The node's scales, where it takes those and not sizes.
    scales: tuple[float, ...] | None = None
    # The last axis alone, as rows of their own: a 2-D kernel would pass a NaN to the next row, by a zero weight.
    as_rows: bool = False

    def __str__(self) -> str:
        return "Resize"


@dataclass(frozen=True)
class Pool:
    axes: tuple[Axis, ...]
    windows: tuple[int, ...]

    def __str__(self) -> str:
        return "AveragePool"


@dataclass(frozen=True)
class Mean:
    axes: tuple[Axis, ...]

    def __str__(self) -> str:
        return "ReduceMean"


@dataclass(frozen=True)
class Take:
    axis: Axis
    table_source: TableSource
    # Bring the axis to the front first, so that whole rows are copied and not single elements.
    rotates: bool = False

    def __str__(self) -> str:
        return "Gather"


@dataclass(frozen=True)
class Band:
    """Gather each output's taps as whole rows, and sum them by weight."""

    axis: Axis
    table_source: TableSource
    # Bring the axis to the front first, which makes the rows long.
    rotates: bool = False
    # Outputs are done in this many parts, so that the gathered rows stay in the cache.
    chunks: int = 1
    # One Gather and Mul for each tap, and no MatMul.
    unrolled: bool = False
    # Fixed-point weights are split into bytes, whose sums float32 holds exactly, so that MatMul can do the work.
    bytewise: bool = False

    def __str__(self) -> str:
        return "Gather + weighted sum"


Step = Native | Pool | Mean | Take | Band


@dataclass(frozen=True)
class Plan:
    resize: Resize
    steps: tuple[Step, ...]
    reason: str
    switches: tuple[Plan, ...] = ()  # One for each of the resize's.

    @property
    def native(self) -> Native | None:
        """The one Resize that does it all, if that is the plan."""
        only = self.steps[0] if len(self.steps) == 1 and not self.switches else None
        return only if isinstance(only, Native) else None

    @property
    def table_sources(self) -> set[TableSource]:
        own = {step.table_source for step in self.steps if isinstance(step, Take | Band)}
        return own.union(*(switch.table_sources for switch in self.switches))

    @property
    def levels_off(self) -> int:
        """How far an integer result may be from the source's."""
        resize = self.resize
        rounds_floats = resize.is_floating and not resize.output.dtype.is_float and not resize.only_copies
        narrows = not resize.is_floating and TableSource.NARROWED in self.table_sources
        guesses_ties = resize.meets_ties and TableSource.RATIONAL in self.table_sources
        return max([int(rounds_floats or narrows or guesses_ties), *(switch.levels_off for switch in self.switches)])

    @property
    def form(self) -> str:
        form = ", ".join(dict.fromkeys(map(str, self.steps))) or "Identity"
        if not self.resize.is_floating and self.steps:
            form += " in fixed point"
        if TableSource.STORED in self.table_sources:
            return f"{form}, with a stored table for each size"
        return f"{form}, with the table computed in the graph" if self.table_sources - {TableSource.CONSTANT} else form
