"""What PyTorch assumes about sizes on its own account, as it takes an operator apart for the exporter."""

import sys
import traceback
from collections.abc import Callable

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula, Size
from halfpixel.sizes.ways import Guard, Way
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.torch import internals


class Assumptions(Way):
    """A way that notes its guards and keeps its region, since the graph has to hold all over that."""

    def __init__(self, way: Way) -> None:
        super().__init__(way.algebra, way.region, way.sizes)

    def decide(self, size: Size, line: Callable[[Formula], str]) -> int | float | bool:
        # A shape rule adds no node, and its results were compared on all its ways when the model was explored.
        if any(internals.is_shape_rule(frame) for frame, _ in traceback.walk_stack(sys._getframe())):
            return self.peek(size)
        return super().decide(size, line)

    def add(self, guard: Guard) -> None:
        if all(guard.condition is not known.condition for known in self.guards):
            self.guards.append(guard)

    def at(self, way: Way) -> "Assumptions":
        """A way that answers at that one's sizes, and notes its guards here."""
        other = Assumptions(way)
        other.guards = self.guards
        return other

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
