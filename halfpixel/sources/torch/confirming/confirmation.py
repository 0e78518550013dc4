"""Confirm the traces at the sizes that matter.

Code can always tell a traced size from an `int`, so a trace is only a claim. The model must make the same calls, with
the same arguments and on the same weights, when it really runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from halfpixel import progress
from halfpixel.errors import HalfpixelError, SourceError, advising
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.formulas import Size
from halfpixel.sizes.sweeps import MOST_SIZES, sweep, witnesses_of
from halfpixel.sources.confirming import outputs_agree
from halfpixel.sources.torch.confirming.numbering import NumberedCall, Numbers
from halfpixel.sources.torch.confirming.runs import RealRun, run_model, run_trace
from halfpixel.sources.torch.isolation.state import StateGuard
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.values import Value

# The budget for sizes beyond the witnesses, in elements read or written. It follows the number of the model's calls, as
# the time of the whole conversion does, and is one or two milliseconds for each.
_WORK_PER_CALL, _LEAST_WORK = 1 << 20, 1 << 26
# What a call costs whatever its sizes.
_CALL_OVERHEAD = 1 << 15


@dataclass(frozen=True)
class Confirmation:
    """How many sizes were confirmed, and the model's own error at one that it doesn't take."""

    count: int
    rejection: HalfpixelError | None


class Confirmer:
    """Compares the traces of a model, which have these inputs, with the model itself.

    An opaque trace is bound to make other calls than the model does, so it is held only to the model's outputs.
    """

    def __init__(self, subject: Subject, traces: Sequence[Trace], inputs: Sequence[Value], *, is_opaque: bool) -> None:
        self._subject = subject
        self._traces = traces
        self._inputs = inputs
        self._is_opaque = is_opaque
        self._algebra = traces[0].path.algebra
        self._numbers = Numbers()
        self._confirmed: list[Values] = []
        self._rejections: list[HalfpixelError] = []

    def confirm(self, conditions: Sequence[Size], example: Values | None, *, sweeps: bool) -> Confirmation:
        """Confirm a witness of each condition, and with `sweeps` more lengths of each axis. Raises at a difference."""
        progress.step("Confirming the trace")
        declaration, first = self._subject.declaration, None
        for candidates in witnesses_of(self._algebra, conditions, example, self._confirmed):
            for sizes in candidates:
                if run := self._confirm_at(sizes):
                    first = first or (sizes, run)
                    break
        if first is None:
            raise self._rejections[0]

        base, run = first
        budget = max(_LEAST_WORK, _WORK_PER_CALL * run.call_count)
        for sizes in sweep(declaration, base, MOST_SIZES) if sweeps else ():
            growth = declaration.elements(sizes) / max(declaration.elements(base), 1)
            work = _CALL_OVERHEAD * run.call_count + int(run.work * growth)
            if work <= budget and sizes not in self._confirmed:
                budget -= work
                self._confirm_at(sizes)
        return Confirmation(len(self._confirmed), next(iter(self._rejections), None))

    def _confirm_at(self, sizes: Values) -> RealRun | None:
        """The model's run at these sizes, or None if it doesn't take them."""
        subject = self._subject
        trace = next((each for each in self._traces if each.path.holds_at(sizes)), None)
        if trace is None:
            return None
        with subject.state.restoring() as guard:
            try:
                real = run_model(subject, sizes, self._numbers)
            except SourceError as error:
                self._rejections.append(error)
                return None
            if not self._confirmed and (changes := guard.changes()):
                self._require_no_state(real, sizes, guard, changes)

        shapes = subject.declaration.describe(sizes)
        with subject.state.restoring(), advising(f" (on {shapes})"):
            predicted = run_trace(subject, trace, self._inputs, sizes, self._numbers)
        if not self._agree(real, predicted):
            call = _first_difference(real, predicted) or _first_difference(predicted, real)
            where = f"{call.location or 'the model'}: from this call of {call.name} on, " if call else ""
            raise HalfpixelError(
                f"{where}the model does something else on {shapes} than when it is traced. Its code tells a traced "
                "size or tensor from a real one, or keeps state outside the model; declare fixed sizes, or change that"
            )
        self._confirmed.append(sizes)
        return real

    def _require_no_state(self, first: RealRun, sizes: Values, guard: StateGuard, changes: Sequence[str]) -> None:
        """A graph keeps nothing between its runs. Some state shows only once another input has come between."""

        def call_again(seed: int) -> RealRun:
            guard.rewind_torch_generator()
            return run_model(self._subject, sizes, self._numbers, seed)

        def has_first_outputs(run: RealRun) -> bool:
            return [y.tobytes() for y in run.outputs.values()] == [y.tobytes() for y in first.outputs.values()]

        second = call_again(seed=0)
        if second.numbers == first.numbers:
            return
        call_again(seed=1)
        if not (has_first_outputs(second) and has_first_outputs(call_again(seed=0))):
            raise HalfpixelError(
                f"{self._subject.label} gives another result on its second call with the same input, since each call "
                f"changes {', '.join(changes[:3])}; make that state an input and an output, or reset it in forward"
            )

    def _agree(self, wanted: RealRun, found: RealRun) -> bool:
        if wanted.numbers == found.numbers:
            return True
        return self._is_opaque and outputs_agree(wanted.outputs, found.outputs, inputs={})


def _first_difference(run: RealRun, other: RealRun) -> NumberedCall | None:
    """The first call that a run's outputs depend on, and that the other run didn't make."""
    needed, pending = set(), list(run.numbers.values())
    while pending:
        number = pending.pop()
        if number not in needed and number in run.calls and number not in other.calls:
            needed.add(number)
            pending += run.calls[number].operands
    return next((call for number, call in run.calls.items() if number in needed), None)
