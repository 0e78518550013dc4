"""A back end's results as the rows that every format shows: one for each resize, output and finding."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from halfpixel.parity.report.results import Backend, OutputResult, ResizeResult, Status

Result = TypeVar("Result", ResizeResult, OutputResult)

# A trial that measured nothing says least.
_BADNESS = {Status.PASSED: 1, Status.NOT_DECIDED: 2, Status.FAILED: 3}


@dataclass(frozen=True)
class Row:
    """A line of a report. `kind` is "resize", "output", "node" or "model", and empty for a count."""

    status: Status
    kind: str
    name: str
    detail: str
    has_figures: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.detail}" if self.kind else self.detail


def rows(backend: Backend) -> Iterator[Row]:
    """A resize or an output shows its worst trial."""
    for resize in worst_trials(backend.resizes):
        name = " at ".join(dict.fromkeys(filter(None, [resize.node, resize.where])))
        yield Row(resize.status, "resize", name or resize.call, _detail(resize))
    for output in worst_trials(backend.outputs):
        count = sum(other.name == output.name for other in backend.outputs)
        trial = f"worst of {count}: {output.trial}" if count > 1 else output.trial
        # The cause of an answer has its figures in words.
        is_answer = output.error is not None and output.allowed is None
        detail = "; ".join(filter(None, [_detail(output), "" if is_answer else str(output.figures or ""), trial]))
        yield Row(output.status, "output", output.name, detail, has_figures=output.figures is not None)
    for finding in backend.findings:
        yield Row(finding.status, "node", finding.node or "", finding.cause)


def brief_rows(backend: Backend) -> list[Row]:
    """What failed, is open or has figures, and then one row that counts what passed."""
    every = list(rows(backend))
    brief = [row for row in every if row.status is not Status.PASSED or row.has_figures]
    passed = Counter(row.kind for row in every if row.status is Status.PASSED)
    counts = " and ".join(_counted(count, kind) for kind, count in passed.items())
    # A quantised output's own row counts its inputs.
    if passed["output"] and not any(output.precision == "int8" for output in backend.outputs):
        counts += f", on {_counted(len({output.trial for output in backend.outputs}), 'set')} of inputs"
    return [*brief, Row(Status.PASSED, "", "", counts)] if counts else brief


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def worst_trials(results: Sequence[Result]) -> list[Result]:
    """For each resize or output, the trial in which it did worst."""
    worst: dict[Hashable, Result] = {}
    for result in results:
        key = result.name if isinstance(result, OutputResult) else (result.node, result.where)
        worst[key] = max(worst.get(key, result), result, key=_badness)
    return list(worst.values())


def worst_failure(outputs: Sequence[OutputResult]) -> OutputResult | None:
    """The failure that a verdict cites: the worst trial of the first output whose values differ, or else of any."""
    failures = [output for output in worst_trials(outputs) if output.status is Status.FAILED]
    return min(failures, key=lambda output: output.error is None, default=None)


def _badness(result: ResizeResult | OutputResult) -> tuple[int, float]:
    """By status, and then by the share of its allowance."""
    return _BADNESS.get(result.status, 0), (result.error or 0) / (result.allowed or 1)


def _detail(result: ResizeResult | OutputResult) -> str:
    if result.error is None or result.allowed is None:
        return result.cause
    is_bound = isinstance(result, ResizeResult) and result.method == "weights"
    measured = f"{'worst-case error' if is_bound else 'error'} {result.error:.2g}, allowed {result.allowed:.2g}"
    return f"{result.cause} ({measured})" if result.cause else measured
