"""Follow code down each way that the declared sizes can take through its branches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from halfpixel.errors import located
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size, type_of

Result = TypeVar("Result")


@dataclass(frozen=True)
class Guard:
    """A decision that the code took on a size, and would take otherwise at some other declared size.

    Attributes:
        condition: What holds on this side of it.
        line: The model's line that asked.
        frozen: The size, if the code asked for its value and not for a truth.
    """

    condition: Size
    line: str
    frozen: Formula | None = None


@dataclass
class Way:
    """One run of the code, which answers its questions about sizes.

    Attributes:
        algebra: The formulas that the questions are in.
        region: The sizes that take this way, as far as it has come.
        sizes: One of those. Each answer is the one that is right there.
        is_forced: Whether the region is made to take this way, so that a decision leaves no guard.
        guards: The decisions that have narrowed the region.
        home: The sizes that really take it, where it is forced on others only so that it can run there.
        was_asked: Whether any answer could have been another in some other region.
    """

    algebra: Algebra
    region: Size
    sizes: Values
    is_forced: bool = False
    guards: list[Guard] = field(default_factory=list)
    home: Size | None = None
    was_asked: bool = False

    def forced_on(self, region: Size) -> "Way":
        """The same decisions, all over a region that holds this one."""
        return Way(self.algebra, region, self.sizes, is_forced=True, home=self.region)

    def peek(self, size: Size) -> int | float | bool:
        """The value at this way's own sizes. Nothing may depend on it."""
        return self.algebra.ranges.value_at(size, self.sizes)

    def at_home(self, size: Size) -> Size:
        """The size as a number, if it has only one value where the way is really taken."""
        only = None if self.home is None else self.algebra.only_value(size, self.home)
        return size if only is None else only

    def agree_at_home(self, a: Size, b: Size) -> bool:
        return self.home is not None and self.algebra.are_equal(a, b, self.home)

    def known(self, condition: Size) -> bool | None:
        """The truth of a condition, if it is the same all over the region."""
        if not isinstance(condition, Formula):
            return bool(condition)
        self.was_asked = True
        value = bool(self.peek(condition))
        return (
            value if self.algebra.holds(condition if value else self.algebra.negated(condition), self.region) else None
        )

    def decide(self, size: Size, line: Callable[[Formula], str]) -> int | float | bool:
        """The value at this way's own sizes. The region is narrowed to where it has that value."""
        value = self.peek(size)
        if self.is_forced or not isinstance(size, Formula):
            return value
        algebra, self.was_asked = self.algebra, True
        if type_of(size) is bool:
            condition, frozen = size if value else algebra.negated(size), None
        else:
            condition, frozen = algebra.apply(Op.EQUAL, size, value), size
        if not algebra.holds(condition, self.region):
            self.add(Guard(condition, line(size), frozen))
        return value

    def add(self, guard: Guard) -> None:
        self.guards.append(guard)
        self.region = self.algebra.all(self.region, guard.condition)

    def least_ways(self) -> int:
        """About how many ways the guards make, counted on the algebra's sample."""
        asked = [guard.condition if guard.frozen is None else guard.frozen for guard in self.guards]
        columns = [size.samples.tolist() for size in asked if isinstance(size, Formula)]
        return max(1, len(set(zip(*columns, strict=True))))


def follow(first: Way, region: Size, run: Callable[[Way], Result]) -> Iterator[Result]:
    """Run the code once for each way through the region that is not the `first`, which has been run."""
    algebra, way, rest = first.algebra, first, region
    while way.guards:
        rest = algebra.all(rest, algebra.negated(way.region))
        with located(f"{way.guards[-1].line} branches on a size"):
            sizes = algebra.witness(rest)
        if sizes is None:
            return
        way = Way(algebra, region, sizes)
        yield run(way)
