"""Find every resize in a file, in subgraphs and functions too, without changing the file.

Shapes and constants are read from a twin of the model, with its functions inlined and its shapes inferred anew.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from halfpixel.errors import failing_as, located
from halfpixel.graph.operators import MarkedResize
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label
from halfpixel.resize.sizes import ByScale
from halfpixel.runtimes.targets import Target
from halfpixel.sources.onnx.reading import is_resize, read

_ORIGIN_KEY = "halfpixel.origin"


def find_sites(model: ir.Model, target: Target) -> dict[ir.Node, MarkedResize]:
    """A function is inlined only if its callers need one of its resizes written in different ways."""
    while True:
        nodes = [node for node in all_nodes(model) if is_resize(node)]
        found = {nodes[number]: sites for number, sites in sorted(_read_twin(model, target).items())}
        split = {
            node for node, sites in found.items() if any(s.fault for s in sites) and len({s.resize for s in sites}) > 1
        }
        if not split:
            return {node: next((site for site in sites if site.fault), sites[0]) for node, sites in found.items()}
        owners = [function for function in model.functions.values() if split.intersection(function.all_nodes())]
        InlinePass(criteria=owners.__contains__)(model)


def _read_twin(model: ir.Model, target: Target) -> dict[int, list[MarkedResize]]:
    """What each resize node, by its number, means in each place where it runs."""
    twin, originals = model.clone(), [node for node in all_nodes(model) if is_resize(node)]
    if not originals:
        return {}
    for number, node in enumerate(filter(is_resize, all_nodes(twin))):
        node.metadata_props[_ORIGIN_KEY] = str(number)
    with failing_as("the model's functions can't be inlined"):
        InlinePass()(twin)
    _infer(twin)
    found = defaultdict(list)
    for node in filter(is_resize, list(twin.graph.all_nodes())):
        number = int(node.metadata_props[_ORIGIN_KEY])
        name = label(originals[number])
        with located(f"node '{name}'"):
            site = read(node, twin.opset_imports[""], target)
        found[number].append(replace(site, location=replace(site.location, path=name)))
        if _corrects_size(node, site):
            _infer(twin)
    return found


def _infer(twin: ir.Model) -> None:
    """Shapes that the file states may be stale. Only those of operators unknown to ONNX are trusted."""
    for node in twin.graph.all_nodes():
        if node.domain == "":
            for value in node.outputs:
                value.shape = None
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(twin)


def _corrects_size(node: ir.Node, site: MarkedResize) -> bool:
    """ONNX infers 10 × 0.7 as 6 and the runtimes make it 7, so the twin gets scales on which all agree."""
    resize, inferred = site.resize, node.outputs[0].shape
    sizes = [dim.size for dim in resize.output.dims]
    if inferred is None or not any(isinstance(axis.size, ByScale) for axis in resize.axes) or node.graph is None:
        return False
    wrong = [
        axis for axis, size in enumerate(sizes) if size and isinstance(inferred[axis], int) and inferred[axis] != size
    ]
    if not wrong or "scales" in node.attributes or site.operands:
        return False
    scales = {axis.index: getattr(axis.size, "factor", 1.0) for axis in resize.axes}
    scales |= {axis: ((sizes[axis] or 0) + 0.5) / resize.input.dims[axis].smallest for axis in wrong}
    agreed = np.array([scales.get(axis, 1) for axis in range(len(sizes))], np.float32)
    node.graph.insert_before(node, constant := ir.node("Constant", [], {"value": ir.tensor(agreed)}))
    node.replace_input_with(min(2, len(node.inputs) - 1), constant.outputs[0])
    node.attributes.pop("axes", None)
    return True
