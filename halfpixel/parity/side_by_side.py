"""Run many resizes alone, each at its own size, with one engine for all of them."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import onnx_ir as ir

from halfpixel.graph.editing import new_model
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.runtimes.tensorrt.engines import TensorRT
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import TensorSpec


@contextmanager
def side_by_side(runtime: TensorRT, runs: Sequence[SubgraphRun]) -> Iterator[list[Function]]:
    """A function for each of these runs' resizes. None of them may be a folded one."""
    if not runs:
        yield []
        return
    models = [run.model() for run in runs]
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(models[0].opset_imports), name="resizes")
    feeds, ends = {}, []
    for number, (run, model) in enumerate(zip(runs, models, strict=True)):
        assert run.input is not None
        x, y = _moved(model.graph, graph, f"{number}/")
        y.dtype, y.shape = ir.DataType.from_numpy(run.output.dtype), ir.Shape(run.output.shape)
        feeds[str(x.name)] = run.input
        ends.append((str(x.name), str(y.name)))
    declaration = Declaration({name: TensorSpec.of(x) for name, x in feeds.items()})

    with closing(runtime.load(new_model(graph), declaration)) as runner:

        def alone(entry: str, exit: str, x: np.ndarray) -> np.ndarray:
            runner.feed({entry: x.astype(feeds[entry].dtype)})
            runner.launch()
            return runner.read(exit)

        runner.feed(feeds)
        yield [partial(alone, *pair) for pair in ends]


def _moved(part: ir.Graph, whole: ir.Graph, prefix: str) -> tuple[ir.Value, ir.Value]:
    """Move a graph into another, with a prefix on each name. Returns its one input and its one output."""
    (x,), (y,), nodes, weights = part.inputs, part.outputs, list(part), list(part.initializers.values())
    for node in part.all_nodes():
        node.name = f"{prefix}{node.name}" if node.name else None
    values = [x, *weights, *(value for node in part.all_nodes() for value in node.outputs)]
    for held in (part.inputs, part.outputs, part.initializers):
        held.clear()
    part.remove(nodes)
    for value in values:
        value.name = f"{prefix}{value.name}"
    whole.inputs.append(x)
    whole.extend(nodes)
    whole.outputs.append(y)
    for weight in weights:
        whole.register_initializer(weight)
    return x, y
