"""A plan: the steps that compute one resize exactly, and the reason for them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from halfpixel.mappings.onnx import Settings
from halfpixel.resize.description import Axis, Resize


class TableSource(Enum):
    """How a graph comes by an axis's table."""

    CONSTANT = auto()  # The one table of an axis whose sizes are fixed.
    COMPUTED = auto()  # In the graph, in the source's own precision.
    STORED = auto()  # One for each size of the range.
    RATIONAL = auto()  # In the graph, in int64, for a source that computes in float64.
    NARROWED = auto()  # In the graph, in float32, for a source that computes in float64.


@dataclass(frozen=True)
class Native:
    """One Resize node, for all of these axes."""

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
    """Average windows that tile the input without overlap."""

    axes: tuple[Axis, ...]
    windows: tuple[int, ...]  # One length for each axis.

    def __str__(self) -> str:
        return "AveragePool"


@dataclass(frozen=True)
class Mean:
    """Average each of these axes down to one pixel."""

    axes: tuple[Axis, ...]

    def __str__(self) -> str:
        return "ReduceMean"


@dataclass(frozen=True)
class Take:
    """Copy one input pixel to each output, along one axis."""

    axis: Axis
    table_source: TableSource
    # Bring the axis to the front first, so that whole rows are copied and not single elements.
    rotates: bool = False
    # GatherElements with an index for each output element, which is quicker on the last axis than a Gather.
    by_element: bool = False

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

    @property
    def in_blocks(self) -> bool:
        """Whether a few outputs at a time are a dense matrix on their rows. Integers have no NaN for that to spread."""
        return self.bytewise and self.table_source is TableSource.CONSTANT

    def __str__(self) -> str:
        return "Gather + weighted sum"


Step = Native | Pool | Mean | Take | Band


@dataclass(frozen=True)
class Plan:
    """The steps that compute a resize, in their order, and the reason that is shown to the user."""

    resize: Resize
    steps: tuple[Step, ...]
    reason: str
    switches: tuple[Plan, ...] = ()  # A plan for each of the resize's kernel switches.

    @property
    def native(self) -> Native | None:
        """The one Resize that does it all, if that is the plan."""
        if len(self.steps) != 1 or self.switches:
            return None
        (step,) = self.steps
        return step if isinstance(step, Native) else None

    @property
    def table_sources(self) -> set[TableSource]:
        """Where the tables come from, those of the switches included."""
        sources = {step.table_source for step in self.steps if isinstance(step, Take | Band)}
        for switch in self.switches:
            sources |= switch.table_sources
        return sources

    @property
    def levels_off(self) -> int:
        """By how many levels an integer result may differ from the source's."""
        resize = self.resize
        rounds_floats = resize.is_floating and not resize.output.dtype.is_float and not resize.only_copies
        narrows = not resize.is_floating and TableSource.NARROWED in self.table_sources
        guesses_ties = resize.meets_ties and TableSource.RATIONAL in self.table_sources
        levels = 1 if rounds_floats or narrows or guesses_ties else 0
        for switch in self.switches:
            levels = max(levels, switch.levels_off)
        return levels

    @property
    def form(self) -> str:
        """The plan in a few words, such as "Gather + weighted sum in fixed point"."""
        distinct_steps = dict.fromkeys(str(step) for step in self.steps)
        form = ", ".join(distinct_steps) if self.steps else "Identity"
        if not self.resize.is_floating and self.steps:
            form += " in fixed point"
        if TableSource.STORED in self.table_sources:
            return f"{form}, with a stored table for each size"
        if self.table_sources - {TableSource.CONSTANT}:
            return f"{form}, with the table computed in the graph"
        return form
