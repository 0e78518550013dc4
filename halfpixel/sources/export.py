"""What a source hands to the conversion."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import onnx
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.traversal import all_nodes, is_resize
from halfpixel.shapes.declaration import Values


class Origin(Enum):
    """Who wrote a graph, which decides how much of it the conversion may change."""

    # A framework's exporter, just now. Each resize is a marked placeholder.
    EXPORTER = auto()
    # Somebody's ONNX file. Its resizes are Resize nodes, not yet marked, and all else must stay as it is.
    FILE = auto()


@dataclass(frozen=True)
class ShapeGuard:
    """Sizes at which something is false that an export assumed, so that its graph must be tried there.

    Attributes:
        refusal: The error if the graph is wrong there.
        values: The declaration's variables at those sizes.
        traced: Those of the export, where it was the exporter that assumed something, and not the model that branched.
    """

    refusal: HalfpixelError
    values: Values
    traced: Values | None = None


@dataclass(frozen=True)
class Export:
    """A source as an ONNX graph whose resizes are still to be written. The conversion may change `model`.

    Attributes:
        model: The graph.
        origin: Who wrote it.
        guards: The sizes at which it may be wrong.
        notes: What the user should be told.
        uneven_if: If it has an If with a branch that can't run at every size, the error for a target without such.
        confirmed_sizes: At how many sizes the model itself was run, and did what its trace predicts.
        has_exact_shapes: Whether the shapes that it states for inner values are sure to be right.
    """

    model: ir.Model
    origin: Origin = Origin.EXPORTER
    guards: Sequence[ShapeGuard] = ()
    notes: Sequence[str] = ()
    uneven_if: HalfpixelError | None = None
    confirmed_sizes: int = 0
    has_exact_shapes: bool = False


def require_converted(model: ir.Model) -> None:
    """Refuse an export with a resize that escaped its marker, or with an operator that ONNX doesn't have.

    Exporters pass on what they can't convert with only a log line.
    """
    nodes = [node for node in all_nodes(model) if node.op_identifier() not in model.functions]
    if escaped := [node.name for node in nodes if is_resize(node)]:
        raise HalfpixelError(
            f"the exporter wrote the resize {escaped[0]} on its own, so it can't be vouched for; please report this"
        )
    if unknown := {node.op_type: node.name for node in nodes if node.domain == "" and not onnx.defs.has(node.op_type)}:
        listed = ", ".join(f"{operator} ({name})" for operator, name in unknown.items())
        raise HalfpixelError(f"the exporter has no ONNX form for {listed}")
