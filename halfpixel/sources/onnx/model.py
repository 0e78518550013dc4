"""An ONNX model as a source. It means what ONNX Runtime computes, unless that contradicts the specification."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx import version_converter

from halfpixel.convert.passes.lower_markers import lower
from halfpixel.convert.planning.faults import SLOW_KERNEL
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph import onnx_files, subgraphs
from halfpixel.graph.constants import constant_of
from halfpixel.graph.markers import MARKER_DOMAIN, MARKER_TYPE, markers
from halfpixel.graph.metadata import input_specs
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.values import declare, label, real_inputs
from halfpixel.runtimes.observing import SubgraphObserver, SubgraphRun, inner_tensors, run_alone
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.targets import ONNXRUNTIME, Target
from halfpixel.shapes.declaration import Tensors, noise
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, named_examples, renamed
from halfpixel.sources.onnx.finding import find_sites
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source

# The first opset with all that a table for varying sizes needs.
_TABLE_OPSET = 11


class OnnxSource(Source):
    def __init__(self, model: ir.Model, request: Request, title: str, path: Path | None = None) -> None:
        self._model, self._path, self.label = model, path, title
        own = input_specs(model)
        interface = Interface.of(request, own, named_examples(request, list(own)))
        self.declaration, self.examples, self._own_names = (
            interface.declaration,
            interface.examples,
            interface.own_names,
        )
        outputs = [str(value.name) for value in model.graph.outputs]
        self._outputs = dict(zip(renamed(outputs, request.output_names, "output"), outputs, strict=True))

    def export(self, opset: int, target: Target) -> Export:
        model = self._model.clone()
        for value, (name, spec) in zip(real_inputs(model.graph), self.declaration.specs.items(), strict=True):
            assert value.shape is not None
            # A length that is declared as fixed is relied on, so the graph must say so.
            value.name, value.shape = (
                name,
                ir.Shape([dim.size or n for dim, n in zip(spec.dims, value.shape, strict=True)]),
            )
        for value, name in zip(model.graph.outputs, self._outputs, strict=True):
            value.name = name
        export = Export(model, find_sites(model, target), is_repair=True)
        if model.opset_imports[""] < _TABLE_OPSET and any(map(_needs_computed_table, export.sites.values())):
            return _upgraded(export)
        return export

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        feeds = {self._own_names[name]: x for name, x in inputs.items()}
        outputs = self._session.run(feeds)
        if observer:
            self._watch(feeds, observer)
        return {name: outputs[own] for name, own in self._outputs.items()}

    def run_resizes_alone(self) -> list[ObservedCall]:
        """For a model that can't run whole: each resize on noise, where its other inputs are constants."""
        shapes = {node.outputs[0].name: _some_input(node, site) for node, site in self._sites.items()}
        sightings = []
        for subgraph in subgraphs.find(self._oracle):
            with suppress(HalfpixelError):
                if subgraph.exit.name in shapes and (run := run_alone(subgraph, shapes[subgraph.exit.name])):
                    sightings.append(_sighting(run))
        return sightings

    @property
    def is_real(self) -> bool:  # type: ignore[override]
        return not self._departures

    @cached_property
    def _sites(self) -> dict[ir.Node, MarkedResize]:
        return find_sites(self._inlined, ONNXRUNTIME)

    @cached_property
    def _inlined(self) -> ir.Model:
        model = subgraphs.inlined(self._model)
        for value, spec in zip(real_inputs(model.graph), self.declaration.specs.values(), strict=True):
            declare(value, spec)
        return model

    @cached_property
    def _departures(self) -> dict[ir.Node, MarkedResize]:
        """The resizes for which ONNX Runtime is no oracle."""
        return {node: site for node, site in self._sites.items() if site.fault not in (None, SLOW_KERNEL)}

    @cached_property
    def _oracle(self) -> ir.Model:
        """The model, with the specification's formula in place of each such resize."""
        if self._departures:
            lower(Export(self._inlined, dict(self._departures), is_repair=True), ONNXRUNTIME)
        return self._inlined

    @cached_property
    def _session(self) -> OnnxRuntimeRunner:
        return OnnxRuntimeRunner(self._oracle) if self._departures else OnnxRuntimeRunner(self._model, self._path)

    @cached_property
    def _exposed(self) -> SubgraphObserver:
        found = subgraphs.find(self._oracle)
        return SubgraphObserver(
            self._oracle, [subgraph for subgraph in found if subgraph.entry and not subgraph.is_pooling]
        )

    def _watch(self, feeds: Tensors, observer: Observer) -> None:
        if observer.resize:
            for run in self._exposed.run(feeds):
                observer.resize(_sighting(run))
        if observer.tensor:
            for node, tensor in inner_tensors(self._oracle, feeds):
                observer.tensor(Location(label(node)), tensor)


def _sighting(run: SubgraphRun) -> ObservedCall:
    assert run.input is not None
    # ONNX Runtime truncates a filtered integer, so the order of its additions shows.
    filters_integers = (
        run.input.dtype.kind in "iu" and run.subgraph.node.attributes.get_string("mode", "nearest") != "nearest"
    )
    return ObservedCall(
        Location(run.subgraph.name), run.subgraph.node.op_type, run.input, run.output, run.rerun, int(filters_integers)
    )


def _some_input(node: ir.Node, site: MarkedResize) -> np.ndarray:
    """Noise that the node takes, where a plugin in front of it hides its input's shape."""
    spec, resized = site.resize.input, [axis.index for axis in site.resize.axes]
    sizes = constant_of(node.inputs[3]) if len(node.inputs) > 3 and "axes" not in node.attributes else None
    kept = [1] * spec.rank if sizes is None else sizes
    shape = [dim.size or (11 + 2 * axis if axis in resized else kept[axis]) for axis, dim in enumerate(spec.dims)]
    return noise(spec.dtype, shape, np.random.default_rng(0))


def _needs_computed_table(site: MarkedResize) -> bool:
    return bool(site.fault) and len(site.resize.tables()) < len(site.resize.axes)


def _upgraded(export: Export) -> Export:
    """Before opset 11 there is no Range. ONNX's converter would change what a resize means, so it sees only markers."""
    model, sites = export.model, list(export.sites.values())
    old = model.opset_imports[""]
    for number, node in enumerate(export.sites):
        node.domain, node.op_type = MARKER_DOMAIN, MARKER_TYPE
        node.attributes["site"] = ir.AttrInt64("site", number)
    model.opset_imports[MARKER_DOMAIN] = 1
    with failing_as(f"a resize of varying size needs opset {_TABLE_OPSET}, and the file can't be upgraded from {old}"):
        model = ir.from_proto(version_converter.convert_version(onnx_files.to_proto(model), _TABLE_OPSET))
    found = {node: replace(sites[node.attributes["site"].as_int()], kept_because=None) for node in markers(model)}
    note = f"the opset rose from {old} to {_TABLE_OPSET}, which a resize of varying size needs"
    return Export(model, found, is_repair=True, notes=[note])
