"""Find a size on each side of each If whose condition follows from shapes alone."""

import numpy as np
import onnx_ir as ir

from halfpixel.errors import RunnerError
from halfpixel.graph.precision import data_values
from halfpixel.graph.traversal import upstream
from halfpixel.graph.values import real_inputs
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.sizes.ranges import SAMPLES, Ranges
from halfpixel.sizes.sweeps import sweep

_MOST_SWEPT = 4096
# The budget where layers must run to give the shapes: the elements in the inputs, all together.
_MOST_ELEMENTS = 1 << 23


def sizes_by_branch(model: ir.Model, declaration: Declaration) -> list[Values]:
    """One size for each side that some declared size is found to take, where an If takes both."""
    data = data_values(model.graph)
    conditions = [node.inputs[0] for node in model.graph if node.op_type == "If" and node.inputs[0] not in data]
    wanted = list(filter(None, conditions))
    if not wanted:
        return []
    runs_layers = any(node.outputs[0] in data for node in upstream(wanted, stops_at=lambda node: False))
    ranges, observer = Ranges(declaration), ValueObserver(model, wanted)
    drawn = sorted((ranges.sample(number) for number in range(SAMPLES + 1)), key=declaration.elements)
    swept = list(sweep(declaration, drawn[0], _MOST_SWEPT))

    sides: dict[ir.Value, dict[bool, Values]] = {condition: {} for condition in wanted}
    spent = 0
    # The ends of each range come first.
    ends = 2 * len(declaration.variables)
    for sizes in (*swept[:ends], *drawn, *swept[ends:]):
        spent += declaration.elements(sizes) if runs_layers else 0
        if spent > _MOST_ELEMENTS or all(len(found) == 2 for found in sides.values()):
            break
        if not declaration.fits_a_trial(sizes):
            continue
        specs = zip(real_inputs(model.graph), declaration.specs.values(), strict=True)
        feeds = {str(x.name): np.zeros(spec.shape_at(sizes), spec.dtype.numpy) for x, spec in specs}
        try:
            truths = observer.run(feeds)
        except RunnerError:
            continue
        for condition, truth in truths.items():
            sides[condition].setdefault(bool(truth), sizes)
    return [sizes for found in sides.values() if len(found) == 2 for sizes in found.values()]
