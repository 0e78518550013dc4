"""What PyTorch assumes about sizes on its own account, as it takes an operator apart for the exporter."""

import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.formulas import Formula, Op, Size
from halfpixel.sizes.ranges import UndecidedError
from halfpixel.sizes.ways import Guard, Way
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.torch import internals


class Assumptions(Way):
    """A way that notes its guards and keeps its region, since the graph has to hold all over that."""

    def __init__(self, way: Way) -> None:
        super().__init__(way.algebra, way.region, way.sizes)
        self._may_be_one: dict[Formula, None] = {}

    def decide(self, size: Size, line: Callable[[Formula], str]) -> int | float | bool:
        # A shape rule adds no node, and its results were compared on all its ways when the model was explored.
        if any(internals.is_shape_rule(frame) for frame, _ in traceback.walk_stack(sys._getframe())):
            return self.peek(size)
        return super().decide(size, line)

    def add(self, guard: Guard) -> None:
        if all(guard.condition is not known.condition for known in self.guards):
            self.guards.append(guard)

    def at(self, way: Way, lengths: Iterable[Size | None] = ()) -> "Assumptions":
        """A way that answers for a call on tensors of these lengths, and notes its guards here."""
        may_be_one = [n for n in lengths if isinstance(n, Formula) and n.low <= 1]
        self._may_be_one |= dict.fromkeys(may_be_one)
        # A module's own way was settled before later guards narrowed the region.
        other = Assumptions(way if way.peek(self.region) else self)
        other.guards, other.sizes = self.guards, _without_ones(other, may_be_one)
        return other

    def for_all_calls(self) -> "Assumptions":
        return self.at(self, list(self._may_be_one))

    def broken(self) -> list[ShapeGuard]:
        """Each guard, with sizes at which it is false."""
        algebra, found = self.algebra, []
        for guard in self.guards:
            sizes = algebra.witness(algebra.all(self.region, algebra.negated(guard.condition)))
            refusal = HalfpixelError(
                f"{guard.line}: the exporter's graph holds only while {algebra.describe(guard.condition)}; "
                "declare only sizes for which that is true"
            )
            found.append(ShapeGuard(refusal, sizes or self.sizes, self.sizes))
        return found


def _without_ones(way: Way, lengths: Sequence[Formula]) -> Values:
    """Sizes of the way at which few of these lengths are 1. There, an operator would take it for 1 at every size."""
    algebra, region, sizes = way.algebra, way.region, way.sizes
    for length in lengths if any(way.peek(n) == 1 for n in lengths) else ():
        narrowed = algebra.all(region, algebra.apply(Op.LESS, 1, length))
        with suppress(UndecidedError):
            if (found := algebra.witness(narrowed)) is not None:
                region, sizes = narrowed, found
    return sizes
