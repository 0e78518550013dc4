"""A recording's manifest. Each format only adds fields to the last, whose defaults say that nothing is known.

Users keep these files, so every field name and every `kind` here is fixed for good, whatever the code calls the same
thing. Any other change needs a new format, with a reader for these beside it.
"""

from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from halfpixel.graph.stages import StoredStages

VERSION = 4
# The archive's member that holds the manifest, as UTF-8 bytes.
MANIFEST = "halfpixel_recording"
# The first word of a trial's label, which is where format 1 says that the user gave its inputs.
GIVEN = "given"

Key = TypeVar("Key")
Item = TypeVar("Item")


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Array(_Entry):
    """A member of the archive. `dtype` is NumPy's name for its type: bfloat16 is stored as float32."""

    kind: Literal["array"] = "array"
    name: str
    dtype: str


class Pairs(_Entry, Generic[Key, Item]):
    """A mapping that keeps its order and the type of its keys."""

    kind: Literal["dict"] = "dict"
    items: list[tuple[Key, Item]]


class Shape(_Entry):
    kind: Literal["tuple"] = "tuple"
    items: list[int]


class ElementType(_Entry):
    """A type by its name in a declaration, such as `f32`."""

    kind: Literal["dtype"] = "dtype"
    name: str


class Location(_Entry):
    kind: Literal["Place"] = "Place"
    path: str
    line: str


class Sums(_Entry):
    """A tensor's fingerprint."""

    kind: Literal["Fingerprint"] = "Fingerprint"
    shape: Shape
    sums: Array


class Weights(_Entry):
    """The measured table of one axis. Measuring finds no padding and no fill mask, so those two are always null."""

    kind: Literal["Table"] = "Table"
    indices: Array
    weights: Array
    real: None = None
    inside: None = None


class Measurement(_Entry):
    """A resize's tables by axis, or else its outputs on the standard probe inputs."""

    kind: Literal["Response"] = "Response"
    tables: Pairs[int, Weights] | None
    fill: float
    samples: list[Array]


class Influence(_Entry):
    """Whether a resize is the same for all inputs, and the outputs that follow from it."""

    constant: bool
    reaches: list[str]


class ResizeCall(_Entry):
    kind: Literal["Probed"] = "Probed"
    place: Location
    call: str
    dtype: ElementType
    input: Sums
    output: Sums
    response: Measurement
    levels: int
    formula: bool = False
    influence: Influence | None = None


class InnerTensor(_Entry):
    kind: Literal["Traced"] = "Traced"
    place: Location
    tensor: Sums
    noise: float | None = None
    measured_in: str = "f32"


class OutputNoise(_Entry):
    """How far rounding moves each value of an output, in the type that `measured_in` names."""

    output: str
    values: Array
    measured_in: str


class OutputJumps(_Entry):
    """How far each value of each output jumps under nudges of one size, and how far each of its lengths."""

    nudge: float
    sizes: Pairs[str, Array]
    coarse: bool
    lengths: dict[str, list[int]] = {}


class SourceRun(_Entry):
    """One trial. `resizes` is null where an earlier trial of the same shapes has them."""

    kind: Literal["Trial"] = "Trial"
    label: str
    inputs: Pairs[str, Array]
    outputs: Pairs[str, Array]
    resizes: list[ResizeCall] | None
    longest_resized: int
    resizes_integers: bool
    levels: int
    trace: list[InnerTensor]
    branch_resizes: list[ResizeCall] = []
    noise: list[OutputNoise] = []
    jumps: list[OutputJumps] = []
    inner_noise: list[OutputNoise] = []
    random_outputs: list[str] = []


class RejectedShapes(_Entry):
    """Declared shapes that the source rejects. `batch_sizes` has each variable's value, if the batch is the cause."""

    shapes: str
    cause: str
    batch_sizes: dict[str, int] | None


class Manifest(_Entry):
    """The whole document. `inputs` holds each input's declared shape, and `real` is false for a formula."""

    version: Literal[1, 2, 3, 4] = 4
    source: str
    inputs: dict[str, str]
    real: bool
    notes: list[str]
    trials: list[SourceRun]
    rejected: list[RejectedShapes] = []
    stages: StoredStages = StoredStages()
