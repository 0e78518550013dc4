"""What the passes share: how each says what it needs and ensures, and how a list of them is run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import onnx_ir as ir

from halfpixel.convert.decisions import Decision, Rewrite
from halfpixel.graph import markers
from halfpixel.graph.traversal import all_nodes, is_resize

# Something that is true of a model between two passes.
Condition = Callable[[ir.Model], bool]


def resizes_are_marked(model: ir.Model) -> bool:
    """Every resize of the main graph has a marker, and so has every placeholder."""
    resizes = filter(is_resize, model.graph.all_nodes())
    placeholders = filter(markers.is_placeholder, all_nodes(model))
    return all(markers.operator_of(node) for node in (*resizes, *placeholders))


def markers_are_lowered(model: ir.Model) -> bool:
    """The model is plain ONNX again."""
    has_placeholder = any(map(markers.is_placeholder, all_nodes(model)))
    return not (has_placeholder or markers.marked(model) or markers.DOMAIN in model.opset_imports)


def functions_are_inlined(model: ir.Model) -> bool:
    """No node calls a function of the model."""
    return not any(node.op_identifier() in model.functions for node in model.graph.all_nodes())


@dataclass
class Log:
    """What the passes have to tell the user."""

    decisions: list[Decision] = field(default_factory=list)
    rewrites: list[Rewrite] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Pass(ir.passes.PassBase):
    """A step of the conversion. It changes the model that it is given, unless it says otherwise.

    onnx-ir checks what it `needs` before it runs, and what it `gives` afterwards. A failure there is a fault of ours.
    """

    needs: ClassVar[tuple[Condition, ...]] = ()
    gives: ClassVar[tuple[Condition, ...]] = ()

    @property
    def in_place(self) -> bool:
        return True

    @property
    def changes_input(self) -> bool:
        return True

    def requires(self, model: ir.Model) -> None:
        for condition in self.needs:
            if not condition(model):
                raise ir.passes.PreconditionError(f"{type(self).__name__} needs {condition.__name__}")

    def ensures(self, model: ir.Model) -> None:
        for condition in self.gives:
            if not condition(model):
                raise ir.passes.PostconditionError(f"{type(self).__name__} should give {condition.__name__}")


def run_passes(model: ir.Model, passes: Iterable[ir.passes.PassBase]) -> ir.Model:
    """Run the passes in order. `ir.passes.Sequential` would wrap the errors that are meant for the user."""
    for step in passes:
        model = step(model).model
    return model
