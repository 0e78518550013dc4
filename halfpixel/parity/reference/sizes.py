"""Choose the sizes of a check's trials, and account for each that the source rejects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from halfpixel.errors import ExportError, SourceError, UnavailableError, stage
from halfpixel.parity.reference import steps
from halfpixel.parity.reference.trials import Rejection, Trial
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.sweeps import witnesses_of
from halfpixel.sources.source import Source

_TIES = "It takes only inputs whose lengths agree, which a shared name declares, as in B=1..8"


@dataclass(frozen=True)
class _Rejected:
    """Sizes that the source rejects. They are explained if it takes near ones that are multiples, or that agree."""

    values: Values
    error: SourceError
    is_explained: bool


class SizeSearch:
    """The sizes that a source is tried at. `takes` says whether it runs at some, and `given` are the examples'."""

    def __init__(self, source: Source, takes: Callable[[Values], bool], given: Sequence[Values]) -> None:
        self._given = given
        self._source = source
        self._declaration = source.declaration
        self._takes = takes
        self._taken: list[Values] = []
        self._rejected: list[_Rejected] = []
        self._rejections: list[Rejection] = []
        self._left_out: list[SourceError] = []
        self._notes: list[str] = []
        # What the source was found to need.
        self._step = 1
        self._needs_ties = False

    @property
    def rejections(self) -> list[Rejection]:
        """The declared sizes that the source rejects, and that nothing explains."""
        return self._rejections

    @property
    def first_error(self) -> SourceError:
        return self._rejected[0].error

    @property
    def notes(self) -> list[str]:
        if not self._left_out:
            return self._notes
        sentences = [f"left out {len(self._left_out)} of the random shapes, which the source rejects"]
        if self._step > 1:
            sentences.append(
                f"It takes multiples of {self._step}, as in {steps.in_steps(self._declaration, self._step)}"
            )
        if self._needs_ties:
            sentences.append(_TIES)
        return [*self._notes, ". ".join([*sentences, f"Its error: {self._left_out[0]}"])]

    def planned(self) -> Iterator[Values]:
        """The declaration's samples as far as they fit in memory, and then a size on each branch that those miss."""
        declaration = self._declaration
        samples = declaration.runnable_samples()
        if samples != declaration.samples():
            largest = declaration.describe(max(samples, key=declaration.elements))
            self._notes.append(
                f"the largest declared sizes would take too much memory, so none above {largest} was run"
            )
        yield from samples
        if not (declaration.variables and self._taken):
            return
        try:
            with stage(ExportError):
                paths = self._source.branch_paths()
        except (ExportError, UnavailableError) as error:
            self._notes.append(f"no sizes were chosen by the source's branches, since it can't be traced: {error}")
            return
        if paths:
            for candidates in witnesses_of(paths[0].algebra, [path.condition for path in paths], None, self._taken):
                yield candidates[0]

    def search(self, run: Callable[[Values], Trial], sizes: Iterable[Values]) -> Iterator[Trial]:
        """A trial at each of these sizes, or near them where the source needs multiples or lengths that agree."""
        for values in sizes:
            if values in self._taken or any(values == each.values for each in self._rejected):
                continue
            try:
                trial = run(values)
            except SourceError as error:
                near = self._explaining(values)
                self._rejected.append(_Rejected(values, error, is_explained=near is not None))
                if near is None or near in self._taken:
                    continue
                values, trial = near, run(near)
            self._taken.append(values)
            yield trial
            del trial  # Its tensors go before the next trial's are made.
        self._account_for_rejected()

    def _explaining(self, values: Values) -> Values | None:
        """Near sizes that the source takes, if a step or lengths that must agree explain why it rejects these."""
        tied = steps.tied(self._declaration, values)
        if tied != values and self._takes(tied):
            self._needs_ties = True
            return tied
        for base in [values] if tied == values else [tied, values]:
            for step, near in steps.stepped(self._declaration, base, self._step):
                if near != base and self._takes(near):
                    # A size that is merely too small is no longer rejected one step further on.
                    further = steps.one_step_on(self._declaration, base, step)
                    if further != base and self._takes(further):
                        return None
                    self._step, self._needs_ties = step, self._needs_ties or base != values
                    return near
        return None

    def _account_for_rejected(self) -> None:
        """A rejected size is left out only if it is explained, or if no declared range claims it."""
        variables, batches = self._declaration.variables, self._declaration.batches
        has_ranges = all(variable.high for name, variable in variables.items() if name not in batches)
        for each in self._rejected[len(self._rejections) + len(self._left_out) :]:
            if each.is_explained or each.values in self._given:
                self._left_out.append(each.error)
            elif with_batch := self._rejected_batch(each.values):
                self._rejections.append(Rejection(self._declaration.describe(with_batch), str(each.error), with_batch))
            elif has_ranges and (self._taken or all(variable.high for variable in variables.values())):
                self._rejections.append(Rejection(self._declaration.describe(each.values), str(each.error)))
            else:
                self._left_out.append(each.error)

    def _rejected_batch(self, values: Values) -> Values | None:
        """Sizes that the source takes, with the batch of these, if it then rejects them."""
        if not self._taken:
            return None
        batches = self._declaration.batches
        changed = steps.tied(self._declaration, self._taken[0] | {name: values[name] for name in batches}, batches)
        return None if changed in self._taken or self._takes(changed) else changed
