"""The result of a check. Every way to show one reads only this.

These models are the schema of the JSON report, which users keep. No field may be renamed or dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, computed_field, field_validator, model_validator

from halfpixel.graph.operators import Location
from halfpixel.version import __version__

# A coarse grid of errors across an output.
HeatMap = list[list[float]]
# What may cite a file. A name that isn't UTF-8 has surrogates, which JSON can't hold.
Text = Annotated[
    str,
    BeforeValidator(lambda text: text.encode(errors="backslashreplace").decode() if isinstance(text, str) else text),
]


class Status(str, Enum):
    """How a check, a back end or one of its parts came out. Each equals its text, such as "not run"."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"
    # It ran, and an output was never compared or a resize never decided.
    NOT_DECIDED = "not decided"
    # TensorRT would refuse the file or may read it differently, and it wasn't said to be meant for TensorRT.
    WARNING = "warning"
    # A resize that one side has and the other doesn't show, of which the source can tell no more.
    UNPAIRED = "unpaired"


class Role(str, Enum):
    """What a back end's result means for the verdict. Any of them can fail a check."""

    # It runs what was handed in, and is the only one that can pass it.
    ARTEFACT = "artefact"
    # It runs the same graph somewhere else.
    OTHER_RUNTIME = "other runtime"
    # It reads the graph, and compares no numbers.
    AUDIT = "audit"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings", defer_build=True)


class Weights(_Part):
    """One side of a resize along its worst axis.

    Attributes:
        positions: Where some of the outputs sample.
        taps: The worst output's inputs, and their weights.
    """

    positions: list[float]
    taps: list[tuple[int, float]]


class Picture(_Part):
    """What the page plots of a wrong resize. `outputs` are those whose positions are listed."""

    axis: int
    outputs: list[int]
    worst_output: int
    source: Weights
    graph: Weights


class ResizeResult(_Part):
    """One resize at one shape.

    Attributes:
        status: How it came out.
        node: Its name in the graph, if it has a node there.
        path: Its module in the source.
        line: The source's line that calls it.
        call: The call in a few words.
        input: Its input's type and shape.
        method: What `error` is. "weights": the worst case over all inputs within ±1. "samples": the largest error on
            probe inputs. "constant": the relative error of a folded result. "result": the relative error of a
            tensor that the other side computes in another way. "outputs": none, since it is judged by the outputs.
        error: How far the graph is from the source.
        allowed: How far it may be.
        cause: What differs, or why it wasn't decided.
        picture: Both sides' positions and weights, if it failed.
        heat: The error on noise across the output, if it failed.
    """

    status: Status
    node: str | None
    path: str = ""
    line: Text = ""
    call: str = ""
    input: str = ""
    method: Literal["weights", "samples", "constant", "result", "outputs"] | None = None
    error: float | None = None
    allowed: float | None = None
    cause: Text = ""
    picture: Picture | None = None
    heat: HeatMap | None = None

    @property
    def where(self) -> str:
        """The module and the line."""
        return str(Location(self.path, self.line))


class Figures(_Part):
    """How near an output is to the source's, in what its user cares about.

    Attributes:
        cosine: The cosine similarity, if it has floats.
        snr: The signal-to-noise ratio in decibels, if it has floats.
        measure: "top-1 agreement", "mask IoU" or "boxes matched", if the output has such answers.
        agreement: That measure, from 0 to 1.
        answers: How many confident rows, pixels or boxes it was taken over.
    """

    cosine: float | None = None
    snr: float | None = None
    measure: str = ""
    agreement: float | None = None
    answers: int = 0

    def __str__(self) -> str:
        words = [] if self.cosine is None else [f"cosine {self.cosine:.5f}", f"SNR {self.snr:.1f} dB"]
        if self.agreement is not None:
            words.append(f"{self.measure} {self.agreement:.1%} over {self.answers}")
        return ", ".join(words)


class OutputResult(_Part):
    """One output on one set of inputs.

    Attributes:
        status: How it came out.
        name: Its name in the artefact.
        trial: The inputs, such as "random input 1x3x64x64".
        error: The largest difference, among the wrong values if there are any.
        allowed: What that value is allowed.
        precision: What it is held to, such as "float16".
        cause: What differs, or why it wasn't compared.
        remedy: What would have it compared, if it wasn't.
        heat: The error across the output, if it failed.
        figures: Its figures, if it is in half precision or quantised.
    """

    status: Status
    name: str
    trial: Text
    error: float | None = None
    allowed: float | None = None
    precision: str = ""
    cause: Text = ""
    remedy: Text = ""
    heat: HeatMap | None = None
    figures: Figures | None = None


class LayerResult(_Part):
    """One module's result in one trial. Both figures are estimated from fingerprints, to about a tenth of the error.

    Attributes:
        module: Its path in the source.
        node: The node that computes it in the graph.
        error: The length of the difference, relative to that of the result.
        cosine: The cosine similarity of the two results.
    """

    module: str
    node: str
    error: float
    cosine: float


class Finding(_Part):
    """Something that is wrong with a `node`, or with the whole model, such as a refusal or an overflow."""

    status: Status
    node: str | None
    cause: Text


class Backend(_Part):
    """What one runtime or parser made of the artefact.

    Attributes:
        name: The runtime, with its version.
        role: What its result means for the verdict.
        reason: Why it, or a part of it, was not run.
        outputs: Each output on each set of inputs.
        resizes: Each resize at each shape.
        findings: What else it found.
    """

    name: str
    role: Role
    reason: Text = ""
    outputs: list[OutputResult] = []
    resizes: list[ResizeResult] = []
    findings: list[Finding] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_audit(self) -> bool:
        """Whether it only read the graph."""
        return self.role is Role.AUDIT

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        """The worst of its parts. A runtime passes only if it has compared something."""
        found = {part.status for parts in (self.outputs, self.resizes, self.findings) for part in parts}
        for status in (Status.FAILED, Status.NOT_DECIDED, Status.WARNING):
            if status in found:
                return status
        has_compared = any(output.status is Status.PASSED for output in self.outputs)
        return Status.PASSED if not self.was_prevented and (has_compared or self.is_audit) else Status.NOT_RUN

    @property
    def was_prevented(self) -> bool:
        """Whether this machine kept it from running."""
        return bool(self.reason)


def overall_status(backends: Sequence[Backend]) -> Status:
    """Failed if any back end has failed, not decided if any has left a part open, and else the artefact's own."""
    statuses = [backend.status for backend in backends]
    if Status.FAILED in statuses:
        return Status.FAILED
    own = next((backend.status for backend in backends if backend.role is Role.ARTEFACT), Status.NOT_RUN)
    return Status.NOT_DECIDED if own is Status.PASSED and Status.NOT_DECIDED in statuses else own


class Results(_Part):
    """All that a report holds. `Report` has the fields' meanings."""

    version: Literal[2] = 2
    halfpixel: str = __version__
    source: Text
    artefact: Text
    oracle: Literal["framework", "formula"] = "framework"
    backends: list[Backend] = []
    culprit: str | None = None
    cause: Text = ""
    remedy: Text = ""
    notes: list[Text] = []
    layers: list[LayerResult] = []

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, document: Any) -> Any:
        """Format 1 has no role. It lists the artefact's back end first, and flags each audit."""
        if not isinstance(document, dict) or document.get("version") != 1:
            return document
        backends = []
        for position, backend in enumerate(document.get("backends", [])):
            role = Role.ARTEFACT if position == 0 else Role.OTHER_RUNTIME
            backends.append(backend | {"role": Role.AUDIT if backend.get("is_audit") else role})
        return document | {"version": 2, "backends": backends}

    @field_validator("backends")
    @classmethod
    def _order_by_role(cls, backends: list[Backend]) -> list[Backend]:
        return sorted(backends, key=lambda backend: list(Role).index(backend.role))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        """The verdict."""
        return overall_status(self.backends)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether the artefact was run, and matches its source."""
        return self.status is Status.PASSED

    @property
    def of_artefact(self) -> Backend | None:
        """The back end that runs what was handed in."""
        return next((backend for backend in self.backends if backend.role is Role.ARTEFACT), None)

    @property
    def was_prevented(self) -> bool:
        """Whether there is no verdict because this machine can't run the artefact or the source."""
        return self.status is Status.NOT_RUN and self.of_artefact is not None and self.of_artefact.was_prevented
