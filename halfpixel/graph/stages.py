"""A graph's stages: what its file says of them, and the border between its network and its postprocessing.

Both only tell a check where to look and what to compare with. Neither is evidence.
"""

from typing import Any, Literal

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from pydantic import BaseModel, ConfigDict

from halfpixel.contents import STAGES_KEY
from halfpixel.errors import failing_as
from halfpixel.graph.editing import discard
from halfpixel.graph.metadata import NETWORK_OUTPUT_KEY
from halfpixel.graph.traversal import bodies_of, values_read


class StoredStages(BaseModel):
    """The stages as an ONNX file, an engine or a recording has them, by the option that gives each.

    Attributes:
        format: The number of this format.
        steps: Each stage's steps, as a user would write them.
        auto: What the user wrote instead, where the steps are those of the model's own library.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal[1] = 1
    steps: dict[str, dict[str, Any]] = {}
    auto: dict[str, dict[str, Any]] = {}

    @classmethod
    def of(cls, model: ir.Model) -> "StoredStages":
        return cls.parse(model.metadata_props.get(STAGES_KEY, "{}"))

    @classmethod
    def parse(cls, text: str) -> "StoredStages":
        with failing_as("the file's record of its stages is damaged, or is from a later halfpixel"):
            return cls.model_validate_json(text)

    def store_in(self, model: ir.Model) -> None:
        """Add these to the stages that the model has already."""
        earlier = StoredStages.of(model)
        merged = StoredStages(steps=earlier.steps | self.steps, auto=earlier.auto | self.auto)
        model.metadata_props[STAGES_KEY] = merged.model_dump_json()


def network_outputs(model: ir.Model) -> dict[str, ir.Value]:
    """The values that the postprocessing reads, by the network's names for them."""
    border = (node for node in model.graph if NETWORK_OUTPUT_KEY in node.metadata_props)
    return {node.metadata_props[NETWORK_OUTPUT_KEY]: node.outputs[0] for node in border}


def postprocessing_nodes(model: ir.Model) -> set[ir.Node]:
    """The nodes that give the network's outputs, and all that follow from those."""
    found: set[ir.Node] = set()
    for node in model.graph if network_outputs(model) else ():
        if NETWORK_OUTPUT_KEY in node.metadata_props or any(x.producer() in found for x in values_read(node)):
            found.add(node)
    return found | {inner for node in found for body in bodies_of(node) for inner in body.all_nodes()}


def without_postprocessing(model: ir.Model) -> ir.Model:
    """A copy that ends in the network's outputs."""
    model = model.clone()
    if outputs := network_outputs(model):
        model.graph.outputs.clear()
        model.graph.outputs.extend(outputs.values())
        _remove_unused(model)
        for name, value in outputs.items():
            value.name = name
    return model


def without_network(model: ir.Model) -> tuple[ir.Model, dict[str, str]]:
    """A copy that takes the network's outputs as further inputs, and each such input's name by the network's."""
    model = model.clone()
    names = {}
    for name, value in network_outputs(model).items():
        given = ir.Value(name=f"{value.name}/given", type=value.type)
        value.replace_all_uses_with(given)
        model.graph.inputs.append(given)
        names[name] = str(given.name)
    _remove_unused(model)
    return model, names


def _remove_unused(model: ir.Model) -> None:
    # A body that is removed still counts as a reader of what it has captured.
    for node in reversed(list(model.graph)):
        if not any(value.uses() or value.is_graph_output() for value in node.outputs):
            discard(inner for body in bodies_of(node) for inner in body.all_nodes())
            model.graph.remove(node, safe=True)
    RemoveUnusedNodesPass()(model)
