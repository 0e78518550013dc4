"""What halfpixel writes into an ONNX file's metadata. Users keep these files, so the keys are fixed for good."""

import json
from contextlib import suppress

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.values import real_inputs, spec_of
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import TensorSpec

# Metadata on the last node of each resize that we write. It tells a check where to look, and nothing more.
RESIZE_INPUT_KEY = "halfpixel.input"


FOLDED_KEY = "halfpixel.folded"


MODULE_KEY = "halfpixel.module"


# Metadata on the model: the declaration that it was exported for.
SHAPES_KEY = "halfpixel.shapes"


def module_path(node: ir.Node) -> str:
    return node.metadata_props.get(MODULE_KEY, "")


def input_specs(model: ir.Model) -> dict[str, TensorSpec]:
    """The inputs' shapes, with the ranges that a file of ours was exported for."""
    specs = {str(value.name): spec_of(value, keeps_names=True) for value in real_inputs(model.graph)}
    with suppress(HalfpixelError, ValueError, AttributeError):
        declared = {
            name: parse_shape(text) for name, text in json.loads(model.metadata_props.get(SHAPES_KEY, "")).items()
        }
        if [(name, [dim.size for dim in spec.dims]) for name, spec in declared.items()] == [
            (name, [dim.size for dim in spec.dims]) for name, spec in specs.items()
        ]:
            return declared
    return specs
