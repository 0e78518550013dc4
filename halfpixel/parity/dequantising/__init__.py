"""Take the quantisation out of a graph. What is left must be the source, up to the rounding of its weights."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.graph.precision import is_quantised
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.dequantising.activations import bypass_activations
from halfpixel.parity.dequantising.weights import Originals, half_constants, restore_halves, restore_quantised
from halfpixel.runtimes import half_types
from halfpixel.shapes.declaration import Tensors


def dequantised(file: OnnxFile, source: ir.Model | None, example: Tensors | None) -> OnnxFile | None:
    """The file's graph in float32, without Q/DQ. None if it has quantised operators, which can't be taken out.

    `source` is the source's graph, if one can be had, and `example` is a set of real inputs for the file.
    """
    model, originals = file.typed.clone(), Originals(source)
    halves = half_constants(model)
    half_types.widen(model)
    bypass_activations(model, example, source)
    steps = restore_quantised(model, originals)
    # The scales go with their nodes, and need no originals.
    RemoveUnusedNodesPass()(model)
    if is_quantised(model.graph.all_nodes()):
        return None
    stored_in = restore_halves(model, halves, originals)
    RemoveUnusedNodesPass()(model)
    return OnnxFile(None, model, weight_steps=steps, stored_in=stored_in)
