"""A back end's results as the rows that every format shows: one for each resize, output and finding."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from halfpixel.parity.report.results import Backend, OutputResult, ResizeResult, Status

Result = TypeVar("Result", ResizeResult, OutputResult)


@dataclass(frozen=True)
class Row:
    """A line of a report. `kind` is "resize", "output", "node" or "model"."""

    status: Status
    kind: str
    name: str
    detail: str


def rows(backend: Backend) -> Iterator[Row]:
    """A resize or an output shows its worst trial."""
    for resize in worst_trials(backend.resizes):
        name = " at ".join(dict.fromkeys(filter(None, [resize.node, resize.where])))
        yield Row(resize.status, "resize", name or resize.call, _detail(resize))
    for output in worst_trials(backend.outputs):
        count = sum(other.name == output.name for other in backend.outputs)
        trial = f"worst of {count}: {output.trial}" if count > 1 else output.trial
        yield Row(output.status, "output", output.name, f"{_detail(output)}; {trial}")
    for finding in backend.findings:
        yield Row(finding.status, "node", finding.node or "", finding.cause)


def worst_trials(results: Sequence[Result]) -> list[Result]:
    """For each resize or output, the trial in which it did worst."""
    worst: dict[Hashable, Result] = {}
    for result in results:
        key = result.name if isinstance(result, OutputResult) else (result.node, result.where)
        worst[key] = max(worst.get(key, result), result, key=_badness)
    return list(worst.values())


def _badness(result: ResizeResult | OutputResult) -> tuple[bool, bool, float]:
    """A failure comes first, then a measurement, and among those the largest share of its allowance."""
    return result.status is Status.FAILED, result.status is Status.PASSED, (result.error or 0) / (result.allowed or 1)


def _detail(result: ResizeResult | OutputResult) -> str:
    if result.error is None:
        return result.cause
    is_bound = isinstance(result, ResizeResult) and result.method == "weights"
    measured = f"{'worst-case error' if is_bound else 'error'} {result.error:.2g}, allowed {result.allowed:.2g}"
    return f"{result.cause} ({measured})" if result.cause else measured
