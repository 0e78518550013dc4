"""The paths that the declared sizes take through the branches of some code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

from halfpixel.errors import located
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size, all_of, type_of


def has_value(size: Formula, value: Size) -> Size:
    """The condition that a number or a truth has this value."""
    if type_of(size) is bool:
        return size if value else Op.NOT(size)
    return Op.EQUAL(size, value)  # type: ignore[no-any-return]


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


@dataclass(frozen=True)
class BranchPath:
    """The sizes that take the same side of each branch so far.

    Attributes:
        algebra: The formulas that the conditions are in.
        condition: The path condition, which holds at just those sizes.
        witness: One of those sizes. Each decision is the one that is right there.
        guards: The decisions that have narrowed the condition.
    """

    algebra: Algebra
    condition: Size
    witness: Values
    guards: tuple[Guard, ...] = ()

    @classmethod
    def everywhere(cls, algebra: Algebra) -> BranchPath:
        """The path before any decision, with the preferred sizes as its witness."""
        return cls(algebra, True, algebra.witness(True) or {})

    @classmethod
    def only(cls, algebra: Algebra, sizes: Values) -> BranchPath:
        """A path of which just these sizes are known."""
        return cls(algebra, algebra.only(sizes), sizes)

    @property
    def freezes_size(self) -> bool:
        """Whether the code has needed a size as a plain number."""
        return any(guard.frozen is not None for guard in self.guards)

    def restarted(self) -> BranchPath:
        """The same sizes, with no record of the decisions that led to them."""
        return BranchPath(self.algebra, self.condition, self.witness)

    def at_witness(self, size: Size) -> int | float | bool:
        """The size's value at the witness. Code that acts on it must do so through `deciding`."""
        return self.algebra.ranges.value_at(size, self.witness)

    def holds_at(self, sizes: Values) -> bool:
        """Whether these sizes take the path."""
        return bool(self.algebra.ranges.value_at(self.condition, sizes))

    def implies(self, condition: Size) -> bool:
        """Whether a condition is shown to hold at every size of the path."""
        return self.algebra.holds(condition, self.condition)

    def has_equal(self, a: Size, b: Size) -> bool:
        """Whether two sizes are shown to be equal at every size of the path."""
        return a is b or self.implies(Op.EQUAL(a, b))

    def simplified(self, size: Size) -> Size:
        """The size as a plain number, if it has only one value on the path."""
        only = None if self.condition is True else self.algebra.only_value(size, self.condition)
        return size if only is None else only

    def deciding(self, size: Size, line: Callable[[], str]) -> BranchPath:
        """The path narrowed to where a size or a condition has the value that it has at the witness."""
        if not isinstance(size, Formula):
            return self
        condition, frozen = has_value(size, self.at_witness(size)), None if type_of(size) is bool else size
        return self if self.implies(condition) else self.with_guards([Guard(condition, line(), frozen)])

    def with_guards(self, guards: Iterable[Guard]) -> BranchPath:
        added = tuple(guards)
        condition = all_of(self.condition, *(guard.condition for guard in added))
        return replace(self, condition=condition, guards=self.guards + added)

    def estimate_path_count(self) -> int:
        """About how many paths the guards make, counted on the algebra's sample."""
        asked = [guard.condition if guard.frozen is None else guard.frozen for guard in self.guards]
        columns = [size.samples.tolist() for size in asked if isinstance(size, Formula)]
        return max(1, len(set(zip(*columns, strict=True))))


@dataclass
class PathRecorder:
    """Answers the questions that running code asks about sizes. `path` is where it has got to."""

    path: BranchPath
    current_line: Callable[[], str]

    def decide(self, size: Size) -> int | float | bool:
        """The value at the witness. The path is narrowed to where the size has that value."""
        self.path = self.path.deciding(size, self.current_line)
        return self.path.at_witness(size)


class _Run(Protocol):
    @property
    def path(self) -> BranchPath: ...


Run = TypeVar("Run", bound=_Run)


def other_paths(start: BranchPath, first: BranchPath, run: Callable[[BranchPath], Run]) -> Iterator[Run]:
    """Run some code once for each path from `start`, apart from the `first`, which it has taken already."""
    algebra, taken, rest = start.algebra, first, start.condition
    while taken.guards:
        rest = all_of(rest, Op.NOT(taken.condition))
        with located(f"{taken.guards[-1].line} branches on a size"):
            witness = algebra.witness(rest)
        if witness is None:
            return
        result = run(BranchPath(algebra, start.condition, witness))
        taken = result.path
        yield result
