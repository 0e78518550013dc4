"""What `bench` returns."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from halfpixel.terminal import printable
from halfpixel.version import __version__


class Timing(BaseModel):
    """One file on one back end. Where it was not run, it has a `reason` and no figures.

    Attributes:
        file: Its path.
        backend: What ran it.
        device: On what.
        reason: Why it was not run.
        shapes: Those of its inputs.
        runs: How many were timed, after the warm-up.
        warm_up_ms: The time of the very first.
        median_ms: From inputs on the host to outputs on the host.
        p95_ms: The 95th percentile of the same.
        without_copies_ms: On a GPU: the median with the inputs and the outputs left there.
        images_per_second: The batch over the median.
        ratio: Its median over that of the first file on this back end.
        layers: The milliseconds of its slowest modules, if they were asked for.
    """

    model_config = ConfigDict(frozen=True)

    file: str
    backend: str
    device: str = ""
    reason: str = ""
    shapes: dict[str, list[int]] = {}
    runs: int = 0
    warm_up_ms: float | None = None
    median_ms: float | None = None
    p95_ms: float | None = None
    without_copies_ms: float | None = None
    images_per_second: float | None = None
    ratio: float | None = None
    layers: dict[str, float] = {}


class Timings(BaseModel):
    """The result of `bench`. It prints as the command line shows it.

    Attributes:
        version: The number of the JSON format.
        halfpixel: The version that timed.
        results: Each file on each back end.
    """

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    halfpixel: str = __version__
    results: list[Timing]

    @classmethod
    def of(cls, timings: Sequence[Timing]) -> "Timings":
        """With the ratios worked out."""
        firsts = {each.backend: each.median_ms for each in reversed(timings) if each.median_ms}
        ratios = [each.median_ms and each.median_ms / firsts[each.backend] for each in timings]
        return cls(
            results=[each.model_copy(update={"ratio": ratio}) for each, ratio in zip(timings, ratios, strict=True)]
        )

    @property
    def has_run(self) -> bool:
        return any(each.runs for each in self.results)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def __str__(self) -> str:
        lines: list[str] = []
        for backend in dict.fromkeys(each.backend for each in self.results):
            lines += _lines(backend, [each for each in self.results if each.backend == backend])
        for each in self.results:
            if each.layers:
                lines.append(f"The slowest modules of {each.file} on {each.backend}")
                lines += [f"  {milliseconds:8.3f} ms  {module}" for module, milliseconds in each.layers.items()]
        return "\n".join(map(printable, lines))


def _lines(backend: str, timings: Sequence[Timing]) -> Iterator[str]:
    timed, reasons = [each for each in timings if each.runs], {each.reason for each in timings}
    if not timed and len(reasons) == 1:
        yield f"{backend}: not run ({reasons.pop()})"
        return
    yield f"{backend}, on {timed[0].device}" if timed else backend
    if timed:
        yield from _table(timed)
    yield from (f"  not run  {each.file}: {each.reason}" for each in timings if not each.runs)


def _table(timings: Sequence[Timing]) -> Iterator[str]:
    columns = {
        "file": [printable(each.file) for each in timings],
        "inputs": [", ".join("x".join(map(str, shape)) for shape in each.shapes.values()) for each in timings],
        "warm-up ms": [_figure(each.warm_up_ms) for each in timings],
        "median ms": [_figure(each.median_ms) for each in timings],
        "p95 ms": [_figure(each.p95_ms) for each in timings],
        "without copies ms": [_figure(each.without_copies_ms) for each in timings],
        "images/s": [_figure(each.images_per_second) for each in timings],
        "ratio": [f"{each.ratio:.2f}" for each in timings],
    }
    shown = [[title, *cells] for title, cells in columns.items() if any(cells)]
    widths = [max(map(len, column)) for column in shown]
    for name, *cells in zip(*shown, strict=True):
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _figure(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
