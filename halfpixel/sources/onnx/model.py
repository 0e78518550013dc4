"""An ONNX model as a source. It means what ONNX Runtime computes, unless that contradicts the specification."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.errors import RunnerError
from halfpixel.graph import subgraphs
from halfpixel.graph.branches import nested_resizes
from halfpixel.graph.constants import constant_of
from halfpixel.graph.crop_loops import crop_loops
from halfpixel.graph.editing import infer_types, inlined
from halfpixel.graph.metadata import RESIZE_INPUT_KEY, input_specs
from halfpixel.graph.operators import Location
from halfpixel.graph.precision import is_quantised, precision_of
from halfpixel.graph.traversal import all_nodes, contributors
from halfpixel.graph.values import declare, label, real_inputs
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.runtimes.observing import BranchObserver, SubgraphObserver, SubgraphRun, inner_tensors, run_alone
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.seeded import noise
from halfpixel.shapes.specs import DType
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.export import Export, Origin
from halfpixel.sources.interface import Interface, renamed
from halfpixel.sources.onnx import ultralytics
from halfpixel.sources.onnx.finding import read_resizes
from halfpixel.sources.onnx.formula import replace_with_formula
from halfpixel.sources.onnx.inputs import apply_interface, settle_defaults
from halfpixel.sources.onnx.narrowed_scales import widen_scales
from halfpixel.sources.onnx.shape_branches import sizes_by_branch
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source


@dataclass(frozen=True)
class _Oracle:
    """The model as it is meant: without functions, and with the formula wherever ONNX Runtime is no oracle.

    `resizes` has what each Resize of the file means, and `shapes` a shape that it takes, by its output's name.
    """

    model: ir.Model
    has_formulas: bool
    resizes: dict[str | None, Resize]
    shapes: dict[str | None, list[int]]


class OnnxSource(Source):
    """Somebody's ONNX model, which it may change. `path` is its file, if it has one."""

    def __init__(self, model: ir.Model, request: Request, label: str, path: Path | None = None) -> None:
        ranges = input_specs(model)
        self._notes = settle_defaults(model, request) + widen_scales(model)
        interface = Interface.of_flat(request, input_specs(model) | ranges)
        interface = replace(interface, declaration=ultralytics.in_strides(model, interface.declaration))
        super().__init__(label, request, interface)
        is_changed = self._notes or interface.casts or len(real_inputs(model.graph)) != len(ranges) or interface.pinned
        apply_interface(model, interface)
        if request.keep_outputs:
            _keep_outputs(model, request.kept({str(value.name): value for value in model.graph.outputs}).values())
        self._model = model
        self._path = None if is_changed or request.keep_outputs else path
        self._own_inputs = interface.own_names
        outputs = [str(value.name) for value in model.graph.outputs]
        self._own_outputs = dict(zip(renamed(outputs, request.output_names, "output"), outputs, strict=True))

    @property
    def is_real(self) -> bool:
        return not self._oracle.has_formulas

    @cached_property
    def precision(self) -> DType:
        model = inlined(self._model)
        infer_types(model)
        return precision_of(contributors(model.graph.outputs), model.graph.outputs)

    @property
    def is_quantised(self) -> bool:
        return is_quantised(all_nodes(self._model))

    @property
    def checks_indices(self) -> bool:
        return True

    @cached_property
    def hides_resizes(self) -> bool:
        return bool(nested_resizes(self._oracle.model))

    def branch_paths(self) -> Sequence[BranchPath]:
        found = sizes_by_branch(self._oracle.model, self.declaration)
        algebra = Algebra(self.declaration)
        return [BranchPath.only(algebra, sizes) for sizes in found]

    def export(self, opset: int) -> Export:
        model = self._model.clone()
        for value, (name, spec) in zip(real_inputs(model.graph), self.declaration.specs.items(), strict=True):
            assert value.shape is not None
            value.name = name
            # A length that is declared as fixed is relied on, so the graph must say so.
            value.shape = ir.Shape([dim.size or n for dim, n in zip(spec.dims, value.shape, strict=True)])
        for value, name in zip(model.graph.outputs, self._own_outputs, strict=True):
            value.name = name
        return Export(model, Origin.FILE, notes=self._notes)

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        feeds = self._feeds(inputs)
        outputs = self._outputs(feeds)
        if observer.resize:
            for run in self._resize_observer.run(feeds):
                reaches = frozenset(name for name, nodes in self._contributors.items() if run.subgraph.node in nodes)
                observer.resize(replace(self._observed(run), reaches=reaches))
        if observer.tensor:
            for node, tensor in inner_tensors(self._oracle.model, feeds):
                observer.tensor(Location(label(node)), tensor)
        return {name: outputs[own] for name, own in self._own_outputs.items()}

    def run_branches(self, inputs: Tensors) -> list[ObservedCall]:
        """The resizes of each branch and loop, whether or not these inputs take it."""
        return [self._observed(run) for run in self._branch_observer.run(self._feeds(inputs))]

    def run_resizes_alone(self) -> list[ObservedCall]:
        """For a model that can't run whole: each resize on noise, where its other inputs are constants."""
        oracle, calls = self._oracle, []
        for subgraph in subgraphs.find(oracle.model):
            name = subgraph.exit.name
            if name in oracle.resizes:
                x = noise(oracle.resizes[name].input.dtype, oracle.shapes[name], np.random.default_rng(0))
                with suppress(RunnerError):
                    if run := run_alone(subgraph, x):
                        calls.append(self._observed(run))
        return calls

    def _outputs(self, feeds: Tensors) -> Tensors:
        return self._runner.run(feeds)

    def _feeds(self, inputs: Tensors) -> Tensors:
        return {self._own_inputs[name]: x for name, x in inputs.items()}

    @cached_property
    def _contributors(self) -> dict[str, set[ir.Node]]:
        outputs = zip(self._own_outputs, self._oracle.model.graph.outputs, strict=True)
        return {name: contributors([value]) for name, value in outputs}

    @cached_property
    def _branch_observer(self) -> BranchObserver:
        return BranchObserver(self._oracle.model)

    @cached_property
    def _oracle(self) -> _Oracle:
        model = inlined(self._model)
        for value, spec in zip(real_inputs(model.graph), self.declaration.specs.values(), strict=True):
            declare(value, spec)
        resizes, shapes, has_formulas = {}, {}, False
        for node, (reading,) in read_resizes(model).items():
            resizes[node.outputs[0].name] = reading.resize
            shapes[node.outputs[0].name] = _some_shape(node, reading.resize)
            if reading.departs_from_specification or not reading.has_runtime_kernel:
                replace_with_formula(model, node, reading.resize, reading.operands)
                has_formulas = True
        for crop in crop_loops(model):
            # It is observed as one resize of all the images, which is what a repair makes of it.
            crop.loop.metadata_props[RESIZE_INPUT_KEY] = str(crop.images.name)
        return _Oracle(model, has_formulas, resizes, shapes)

    @cached_property
    def _runner(self) -> OnnxRuntimeRunner:
        if self._oracle.has_formulas:
            return OnnxRuntimeRunner(self._oracle.model)
        return OnnxRuntimeRunner(self._model, self._path)

    @cached_property
    def _resize_observer(self) -> SubgraphObserver:
        found = subgraphs.find(self._oracle.model)
        return SubgraphObserver(self._oracle.model, [part for part in found if part.entry and not part.is_pooling])

    def _observed(self, run: SubgraphRun) -> ObservedCall:
        assert run.input is not None
        subgraph = run.subgraph
        # A form that we wrote earlier has no Resize of its own, and a repair leaves it as it is.
        resize = self._oracle.resizes.get(subgraph.exit.name)
        levels = allowances.levels_off(resize) if resize else 0
        location, rules = Location(subgraph.name), (lambda: resize) if resize else None
        return ObservedCall(location, subgraph.node.op_type, run.input, run.output, run.rerun, levels, rules)


def _keep_outputs(model: ir.Model, kept: Iterable[ir.Value]) -> None:
    model.graph.outputs.clear()
    model.graph.outputs.extend(kept)
    RemoveUnusedNodesPass()(model)


def _some_shape(node: ir.Node, resize: Resize) -> list[int]:
    """A shape that the node takes, even where a plugin in front of it hides its input's."""
    sizes = constant_of(node.inputs[3]) if len(node.inputs) > 3 and "axes" not in node.attributes else None
    resized = {axis.index for axis in resize.axes}
    shape = []
    for index, dim in enumerate(resize.input.dims):
        if dim.size:
            shape.append(dim.size)
        elif index in resized:
            # Odd, and unequal from axis to axis.
            shape.append(11 + 2 * index)
        else:
            shape.append(1 if sizes is None else int(sizes[index]))
    return shape
