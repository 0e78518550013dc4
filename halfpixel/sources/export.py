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
    """A condition on sizes that the exporter assumed, with declared sizes at which it is false.

    Attributes:
        condition: The condition, in terms of the inputs' shapes.
        line: The model's line that asked.
        values: The declaration's variables at those sizes.
    """

    condition: str
    line: str
    values: Values

    def refusal(self, evidence: str = "") -> HalfpixelError:
        """The error for a graph that holds only while the condition does."""
        return HalfpixelError(
            f"{self.line}: the model's code freezes a size here: the export holds only while {self.condition}"
            f"{evidence}. Keep the size symbolic (no int(), float() or branch on it), or declare only sizes for which "
            "that is true"
        )


@dataclass(frozen=True)
class Export:
    """A source as an ONNX graph whose resizes are still to be written. The conversion may change `model`."""

    model: ir.Model
    origin: Origin = Origin.EXPORTER
    guards: Sequence[ShapeGuard] = ()
    notes: Sequence[str] = ()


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
