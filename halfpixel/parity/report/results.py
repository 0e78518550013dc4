"""The result of a check. Every way to show one reads only this."""

from __future__ import annotations

from enum import Enum
from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from halfpixel import __version__
from halfpixel.errors import failing_as
from halfpixel.graph.operators import Location


class Status(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"
    # TensorRT would refuse the file or may read it differently, and it wasn't said to be meant for TensorRT.
    WARNING = "warning"
    # A resize that one side has and the other doesn't show. The outputs still cover it.
    UNPAIRED = "unpaired"


class _Part(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class Weights(_Part):
    """One side of a resize along its worst axis."""

    positions: list[float]  # Where some of the outputs sample.
    taps: list[tuple[int, float]]  # The worst output's inputs, and their weights.


class Picture(_Part):
    axis: int
    outputs: list[int]  # Those whose positions are listed.
    worst_output: int
    source: Weights
    graph: Weights


class ResizeResult(_Part):
    status: Status
    node: str | None
    path: str = ""
    line: str = ""
    call: str = ""
    input: str = ""
    # "weights": the worst case over all inputs within ±1. "samples": the largest error on probe inputs.
    method: Literal["weights", "samples", "constant"] | None = None
    error: float | None = None
    allowed: float | None = None
    cause: str = ""
    picture: Picture | None = None
    heat: list[list[float]] | None = None  # The error on noise, across the output.

    @property
    def where(self) -> str:
        return str(Location(self.path, self.line))


class OutputResult(_Part):
    status: Status
    name: str
    trial: str
    error: float | None = None
    allowed: float | None = None
    cause: str = ""
    heat: list[list[float]] | None = None


class Finding(_Part):
    status: Status
    node: str | None
    cause: str


class Backend(_Part):
    name: str
    # Why it, or a part of it, was not run.
    reason: str = ""
    # An audit compares no numbers, so it can fail a check but never pass one.
    is_audit: bool = False
    outputs: list[OutputResult] = []
    resizes: list[ResizeResult] = []
    findings: list[Finding] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        found = {part.status for parts in (self.outputs, self.resizes, self.findings) for part in parts}
        for status in (Status.FAILED, Status.WARNING):
            if status in found:
                return status
        has_compared = any(output.status is Status.PASSED for output in self.outputs)
        return Status.PASSED if not self.reason and (has_compared or self.is_audit) else Status.NOT_RUN


class Report(_Part):
    version: Literal[1] = 1
    halfpixel: str = __version__
    source: str
    artefact: str
    # "formula" where the source's own kernel can't run here.
    oracle: Literal["framework", "formula"] = "framework"
    # The first is the artefact itself.
    backends: list[Backend] = []
    culprit: str | None = None
    cause: str = ""
    remedy: str = ""
    notes: list[str] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        if any(backend.status is Status.FAILED for backend in self.backends):
            return Status.FAILED
        return self.backends[0].status if self.backends else Status.NOT_RUN

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        with failing_as("not a report of this version of halfpixel"):
            return cls.model_validate_json(text)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)

    def to_junit(self) -> str:
        from halfpixel.parity.report.formats import junit

        return junit(self)

    def to_markdown(self) -> str:
        from halfpixel.parity.report.formats import markdown

        return markdown(self)

    def to_html(self) -> str:
        from halfpixel.parity.report.formats import html

        return html(self)

    def __str__(self) -> str:
        from halfpixel.parity.report.formats import text

        return text(self)

    def __bool__(self) -> bool:
        return self.passed
