"""What a source hands to the conversion."""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.markers import MARKER_DOMAIN
from halfpixel.graph.operators import MarkedResize
from halfpixel.graph.traversal import all_nodes

_SITE_KEY = "halfpixel.site"


@dataclass(frozen=True)
class ShapeGuard:
    """A condition on sizes that the exporter assumed, and declared sizes at which it is false."""

    condition: str
    line: str
    values: dict[str, int]


@dataclass
class Export:
    model: ir.Model
    sites: dict[ir.Node, MarkedResize]
    # Somebody else's file, in which nothing but resizes may change.
    is_repair: bool = False
    has_new_inputs: bool = False
    doubts: list[ShapeGuard] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Nodes that stay in float32 at any precision.
    wide: set[ir.Node] = field(default_factory=set)

    def copy(self) -> "Export":
        """With a model of its own, whose weights are shared."""
        model = self.model.clone()
        twins = dict(zip(all_nodes(self.model), all_nodes(model), strict=True))
        return Export(model, {twins[node]: site for node, site in self.sites.items()}, self.is_repair)

    def keep_sites_through(self, change: Callable[[], object]) -> None:
        """Make a change to the model that may copy its nodes."""
        listed = list(self.sites.values())
        for number, node in enumerate(self.sites):
            node.metadata_props[_SITE_KEY] = str(number)
        change()
        tagged = [node for node in all_nodes(self.model) if _SITE_KEY in node.metadata_props]
        self.sites = {node: listed[int(node.metadata_props.pop(_SITE_KEY))] for node in tagged}


def require_converted(model: ir.Model) -> None:
    """Exporters pass on what they can't convert with only a log line, and write Resize nodes that nobody planned."""
    nodes = [
        node
        for node in all_nodes(model)
        if node.domain != MARKER_DOMAIN and node.op_identifier() not in model.functions
    ]
    if escaped := [node.name for node in nodes if node.op_type in ("Resize", "Upsample")]:
        raise HalfpixelError(
            f"the exporter wrote the resize {escaped[0]} on its own, so it can't be vouched for; please report this"
        )
    if unknown := {node.op_type: node.name for node in nodes if node.domain == "" and not onnx.defs.has(node.op_type)}:
        raise HalfpixelError(
            f"the exporter has no ONNX form for {', '.join(f'{op} ({name})' for op, name in unknown.items())}"
        )
