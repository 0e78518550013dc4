"""Answer the questions about sizes that the model's code and PyTorch's ask while they are traced."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula, Size, is_data_dependent
from halfpixel.sizes.paths import BranchPath, PathRecorder, has_value
from halfpixel.sources.torch.internals.sym_nodes import ORACLE
from halfpixel.sources.torch.locations import asking_line
from halfpixel.sources.user_code import users_frames


class DataDependentError(HalfpixelError):
    """Python code needs a value that only a run of the graph can tell.

    Attributes:
        functions: The code of the model's functions that were running, innermost first.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or f"{asking_line()}: the model's Python code depends on the values in a tensor, which a graph can't "
            "follow; use torch.where or torch.cond"
        )
        self.functions = [frame.f_code for frame in users_frames()]


class Decisions(PathRecorder):
    """A `SizeOracle` that follows one path.

    Args:
        path: Where it starts.
        on_guard: Is called at each decision that leaves a guard.
        takes_shortcuts: Whether PyTorch takes those that are right at the witness, such as for a length of 1. That
            leaves a guard, so it is only for an operator that fails without them.

    Attributes:
        facts: The conditions that its answers rest on, beyond the declaration.
        refusal: The first error of ours that it raised, which the model's own `try` may have swallowed.
    """

    def __init__(
        self, path: BranchPath, on_guard: Callable[[], None] | None = None, *, takes_shortcuts: bool = False
    ) -> None:
        def current_line() -> str:
            if on_guard:
                on_guard()
            return asking_line()

        super().__init__(path, current_line)
        self.facts: dict[Size, None] = {}
        self.refusal: HalfpixelError | None = None
        self._takes_shortcuts = takes_shortcuts

    @contextmanager
    def answering(self) -> Iterator[None]:
        token = ORACLE.set(self)
        try:
            yield
        finally:
            ORACLE.reset(token)

    def refuse(self, error: HalfpixelError) -> HalfpixelError:
        """Note an error that must end the trace, and return it."""
        self.refusal = self.refusal or error
        return error

    def decide(self, size: Size) -> int | float | bool:
        if not isinstance(size, Formula):
            return size
        if size.is_data_dependent:
            raise self.refuse(DataDependentError())
        value = super().decide(size)
        self._rest_on(has_value(size, value))
        return value

    def expect(self, condition: Size) -> bool:
        return is_data_dependent(condition) or bool(self.decide(condition))

    def assume(self, condition: Size, default: bool) -> bool:
        if self._takes_shortcuts and not is_data_dependent(condition):
            return bool(self.decide(condition))
        truth = self.known(condition)
        return default if truth is None else truth

    def known(self, condition: Size) -> bool | None:
        if not isinstance(condition, Formula):
            return bool(condition)
        if condition.is_data_dependent:
            return None
        truth = bool(self.path.at_witness(condition))
        if not self.path.implies(has_value(condition, truth)):
            return None
        self._rest_on(has_value(condition, truth))
        return truth

    def hint(self, size: Size) -> int | float | bool | None:
        return None if is_data_dependent(size) else self.path.at_witness(size)

    def _rest_on(self, fact: Size) -> None:
        if not self.path.algebra.holds(fact):
            self.facts[fact] = None


def current() -> Decisions:
    """The oracle that answers in this thread now."""
    oracle = ORACLE.get(None)
    if not isinstance(oracle, Decisions):
        raise HalfpixelError("the model uses a size outside the thread or the call in which it was read")
    return oracle
