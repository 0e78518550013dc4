"""All that a check has seen, as immutable values. The verdict is a function of these alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from halfpixel.answers.agreement import Agreement
from halfpixel.graph.operators import Location
from halfpixel.parity.compare.costs import Cost
from halfpixel.parity.reference.trials import Rejection
from halfpixel.parity.report.results import Backend, Finding, LayerResult, OutputResult, ResizeResult, Role
from halfpixel.runtimes.overflow import Overflow
from halfpixel.similarity import Tally


class Graph(Enum):
    """Which graph a runtime ran, in the order in which a fault is looked for. The text ends the runtime's name."""

    # The same conversion without half precision, whose rounding would hide a small fault.
    FLOAT32 = ", on the graph in float32"
    DEQUANTISED = ", on the graph without its activations' Q/DQ"
    NETWORK = ", on the network's outputs"
    ARTEFACT = ""


@dataclass(frozen=True)
class OutputObservation:
    """One output in one trial.

    Attributes:
        name: Its name in the artefact.
        trial: The trial's label.
        shapes: The shapes of the trial's inputs.
        is_given: Whether the user gave those inputs.
        result: How its values compared. It is None for a quantised output, which is judged by its figures.
        tally: The sums behind those figures, where they were taken.
        agreement: If it stands for an answer, how far that agrees with the source's own.
    """

    name: str
    trial: str
    shapes: str
    is_given: bool
    result: OutputResult | None
    tally: Tally | None = None
    agreement: Agreement | None = None


@dataclass(frozen=True)
class RejectedSize:
    """A declared size that the source rejects. `crash` is the artefact's own error at such a batch."""

    rejection: Rejection
    crash: str = ""


@dataclass(frozen=True)
class WrongNode:
    """The first node whose result is not the source's, and its place in the source."""

    name: str
    operator: str
    location: Location


@dataclass(frozen=True)
class RuntimeObservations:
    """What one runtime did with one graph.

    Attributes:
        name: The runtime, with its version.
        role: What its result means for the verdict.
        graph: What it ran.
        reason: Why this machine kept it, or a part of it, from running.
        outputs: Each output in each trial.
        resizes: Each resize at each shape.
        rejected: The declared sizes at which nothing could be compared.
        findings: What else it found.
        overflow: The first overflow of float16.
        wrong_node: Where its worst failing output starts to differ.
        costs: The layers that cost most, if a quantised output is noisy.
    """

    name: str
    role: Role
    graph: Graph = Graph.ARTEFACT
    reason: str = ""
    outputs: Sequence[OutputObservation] = ()
    resizes: Sequence[ResizeResult] = ()
    rejected: Sequence[RejectedSize] = ()
    findings: Sequence[Finding] = ()
    overflow: Overflow | None = None
    wrong_node: WrongNode | None = None
    costs: Sequence[Cost] = ()


@dataclass(frozen=True)
class Observations:
    """One whole check.

    Attributes:
        source: The source's name.
        artefact: The artefact's name.
        runtimes: What each runtime did.
        audits: What each parser found.
        is_real: False where a formula stood in for a kernel of the source.
        notes: Remarks for the report.
        layers: Each module's error, if that was asked for.
        resize_nodes: The names of the graph's Resize nodes.
        convert_command: What converts the source, which fixes a wrong resize. It is empty where it made the artefact.
        needs_engine: Whether an engine that can't run here leaves no verdict. If not, it gets its ONNX model's.
    """

    source: str
    artefact: str
    runtimes: Sequence[RuntimeObservations]
    audits: Sequence[Backend] = ()
    is_real: bool = True
    notes: Sequence[str] = ()
    layers: Sequence[LayerResult] = ()
    resize_nodes: frozenset[str] = frozenset()
    convert_command: str = ""
    needs_engine: bool = True
