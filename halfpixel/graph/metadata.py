"""What halfpixel writes into an ONNX file's metadata. Users keep these files, so the keys are fixed for good."""

import json
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from halfpixel.contents import SHAPES_KEY, VALUES_KEY, VERSIONS_KEY
from halfpixel.errors import HalfpixelError
from halfpixel.graph.operators import Location
from halfpixel.graph.values import label, real_inputs, spec_of
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import DType, TensorSpec

# On the last node of each resize that we write: the name of the resize's input, or that it became a constant.
# Both tell a check where to look, and are never evidence.
RESIZE_INPUT_KEY = "halfpixel.input"
FOLDED_KEY = "halfpixel.folded"
# On any node: the path of the PyTorch module that it came from.
MODULE_KEY = "halfpixel.module"
# On each node that a rewrite has written: the name of the node that they replace.
REWRITTEN_KEY = "halfpixel.rewritten"
# In a node's `meta`, which is not saved: the model's own line that it came from.
LINE_KEY = "halfpixel.line"
# On the model: the source's names of the only outputs that were asked for, one to a line.
_KEPT_KEY = "halfpixel.kept_outputs"
# On the model: that it has a pipeline. Files from before `STAGES_KEY` have only this.
PREPROCESSES_KEY = "halfpixel.preprocesses"
# On each node that hands one of the network's outputs to the postprocessing: the network's name for that output.
NETWORK_OUTPUT_KEY = "halfpixel.network_output"


def module_path(node: ir.Node) -> str:
    """The path of the module that the node came from, or nothing."""
    return node.metadata_props.get(MODULE_KEY, "")


def original_name(node: ir.Node) -> str:
    """The name of the node that this one is part of the rewrite of, or else its own."""
    return node.metadata_props.get(REWRITTEN_KEY) or label(node)


def location_of(node: ir.Node) -> Location:
    """The node's module, and during a conversion the model's own line too."""
    return Location(module_path(node), node.meta.get(LINE_KEY, ""))


def store_versions(model: ir.Model, versions: Mapping[str, str]) -> None:
    model.metadata_props[VERSIONS_KEY] = json.dumps(versions)


def store_kept_outputs(model: ir.Model, names: Sequence[str]) -> None:
    model.metadata_props[_KEPT_KEY] = "\n".join(names)


def kept_outputs(model: ir.Model) -> tuple[str, ...]:
    return tuple(model.metadata_props.get(_KEPT_KEY, "").splitlines())


def store_input_specs(model: ir.Model, specs: Mapping[str, TensorSpec]) -> None:
    """Write the declared ranges into the model, since ONNX's own shapes have no bounds."""
    model.metadata_props[SHAPES_KEY] = json.dumps({name: str(spec) for name, spec in specs.items()})
    model.metadata_props.pop(VALUES_KEY, None)
    if with_values := {name: spec.declared for name, spec in specs.items() if spec.values}:
        model.metadata_props[VALUES_KEY] = json.dumps(with_values)


def input_specs(model: ir.Model) -> dict[str, TensorSpec]:
    """The inputs' shapes, with the ranges that a file of ours was exported for."""
    stated = {str(value.name): spec_of(value, keeps_names=True) for value in real_inputs(model.graph)}
    try:
        stored = json.loads(model.metadata_props.get(SHAPES_KEY, ""))
        stored |= json.loads(model.metadata_props.get(VALUES_KEY, "{}"))
        declared = {name: parse_shape(text) for name, text in stored.items()}
    except (HalfpixelError, ValueError, AttributeError, TypeError):
        return stated
    # Another tool may have changed the inputs and left the metadata.
    return declared if _fixed_lengths(declared) == _fixed_lengths(stated) else stated


def _fixed_lengths(specs: Mapping[str, TensorSpec]) -> list[tuple[str, DType, list[int | None]]]:
    return [(name, spec.dtype, [dim.size for dim in spec.dims]) for name, spec in specs.items()]
