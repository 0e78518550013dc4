"""What the user said about a source's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from halfpixel.shapes.specs import TensorSpec


@dataclass(frozen=True)
class Request:
    """What the user said about a source's inputs and outputs."""

    examples: Any = None
    shapes: Any = None
    input_names: Sequence[str] | None = None
    output_names: Sequence[str] | None = None
    # The inputs of an artefact that the source is checked against. They stand in for shapes that aren't declared.
    hints: Mapping[str, TensorSpec] = field(default_factory=dict)
