"""What a loader hands over: an ONNX graph in which some nodes stand for resizes that are still to be planned."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import OutputFixPass

from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import Tensor
from halfpixel.mappings.schema import Descriptor
from halfpixel.resize.description import Resize
from halfpixel.shapes.specs import DType

MARKER_DOMAIN = "halfpixel"
MARKER_TYPE = "Marker"
# Metadata on the last node of each resize that we write. It tells a check where to look, and nothing more.
RESIZE_INPUT_KEY = "halfpixel.input"
FOLDED_KEY = "halfpixel.folded"
MODULE_KEY = "halfpixel.module"
# Metadata on the model: the declaration that it was exported for.
SHAPES_KEY = "halfpixel.shapes"
_SITE_KEY = "halfpixel.site"


@dataclass(frozen=True)
class Location:
    """Where a resize is in its source."""

    path: str = ""  # Of the module, layer or node.
    line: str = ""  # file:line

    def __str__(self) -> str:
        return f"{self.path} ({self.line})" if self.path and self.line else self.path or self.line


@dataclass(frozen=True)
class OperandInput:
    """Where a node gets an operand: one of its inputs, and an element of that if it is a vector."""

    position: int
    element: int | None = None
    dtype: DType = DType.S64


@dataclass(frozen=True)
class MarkedResize:
    resize: Resize
    call: str
    location: Location = field(default_factory=Location)
    operands: tuple[OperandInput, ...] = ()  # One for each of the resize's.
    # Why the node can stay as it is, if it can.
    kept_because: str | None = None
    # Why it can't.
    fault: str | None = None
    descriptor: Descriptor | None = None
    # Writes a resize that has a table for each of several boxes, given the node's inputs and the operands.
    per_box: Callable[[Resize, Sequence[Tensor], Sequence[Tensor]], Tensor] | None = None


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


def marker(inputs: Sequence[ir.Value], name: str, output: ir.Value) -> ir.Node:
    return ir.node(MARKER_TYPE, inputs, domain=MARKER_DOMAIN, name=name, outputs=[output])


def markers(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if (node.domain, node.op_type) == (MARKER_DOMAIN, MARKER_TYPE)]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """In subgraphs and functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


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


def module_path(node: ir.Node) -> str:
    return node.metadata_props.get(MODULE_KEY, "")


def name_ends(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Give the graph's inputs and outputs these names, which inner values then give up."""
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise HalfpixelError(
            f"the exporter made {len(graph.inputs)} inputs and {len(graph.outputs)} outputs of {[*inputs, *outputs]}"
        )
    OutputFixPass()(model)
    wanted = {*inputs, *outputs}
    inner = [value for node in graph.all_nodes() for value in node.outputs] + list(graph.initializers.values())
    for value in inner:
        if value.name in wanted:
            value.name = f"{value.name}/inner"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
