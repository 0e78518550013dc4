"""An ONNX file whose batch is fixed, as a source for other batches. It means the file, run on one image at a time."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.batch_axes import find_batch_axes
from halfpixel.graph.editing import infer_types, inlined
from halfpixel.graph.free_batch import BatchRewriter
from halfpixel.graph.metadata import input_specs, store_input_specs
from halfpixel.graph.tensor import RANGE_OPSET
from halfpixel.graph.values import real_inputs
from halfpixel.runtimes.observing import ShapeObserver
from halfpixel.shapes.declaration import Declaration, Tensors, bind
from halfpixel.shapes.specs import Dim, TensorSpec
from halfpixel.sources.export import Export
from halfpixel.sources.onnx.model import OnnxSource
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source

_BATCH = "batch"


def load_onnx(model: ir.Model, request: Request, label: str, path: Path | None = None) -> Source:
    """The file as a source, with its batch freed if another is declared, or if the artefact under check has another."""
    own = {name: spec for name, spec in input_specs(model).items() if name not in request.constants}
    is_about_them = not isinstance(request.shapes, Mapping) or request.shapes.keys() <= own.keys()
    declared = bind(request.shapes, list(own)) if is_about_them else {}
    if freed := _with_other_batch(own, declared):
        return FreedSource(model, replace(request, shapes=_with_one_batch(declared, freed)), label, freed)
    of_artefact = dict(zip(own, request.artefact_inputs.values(), strict=False))
    if request.shapes is None and (freed := _with_other_batch(own, of_artefact)):
        with suppress(HalfpixelError):
            return FreedSource(model, replace(request, shapes=_with_one_batch(of_artefact, freed)), label, freed)
    return OnnxSource(model, request, label, path)


class FreedSource(OnnxSource):
    """A file in which the first axis of the `freed` inputs now varies."""

    def __init__(self, model: ir.Model, request: Request, label: str, freed: list[str]) -> None:
        if model.opset_imports[""] < RANGE_OPSET:
            raise HalfpixelError(f"freeing a batch needs opset {RANGE_OPSET} or later; raise the file's opset first")
        assert isinstance(request.shapes, Mapping)
        own, declared = input_specs(model), request.shapes
        fixed = {
            name: spec.with_dims({0: own[name].dims[0]}) if name in freed else spec for name, spec in declared.items()
        }
        self._original = OnnxSource(model.clone(), Request(shapes=fixed, constants=request.constants), label)
        self._freed = freed
        self._old_batch = own[freed[0]].dims[0].smallest

        model = inlined(model)
        infer_types(model)
        sizes = Declaration.of({**own, **self._original.declaration.specs})
        feeds = sizes.seeded_inputs(sizes.runnable(sizes.preferred()), seed=0) | dict(self._original.interface.pinned)
        shapes = ShapeObserver(model).run(feeds)
        inputs = [value for value in real_inputs(model.graph) if value.name in freed]
        places = find_batch_axes(model.graph, inputs, shapes, self._old_batch)
        self._output_axes = {str(y.name): places[y].axis for y in model.graph.outputs if y in places}
        if mixed := [y.name for y in model.graph.outputs if y in places and places[y].times > 1]:
            raise HalfpixelError(f"the batch can't be freed: output '{mixed[0]}' would have the images interleaved")
        BatchRewriter(model, inputs, places, shapes).free(_BATCH)
        super().__init__(model, request, label)

    def export(self, opset: int) -> Export:
        export = super().export(opset)
        store_input_specs(export.model, self.declaration.specs)
        return replace(export, notes=[*export.notes, f"the file's batch of {self._old_batch} is freed"])

    def _outputs(self, feeds: Tensors) -> Tensors:
        runs = []
        for image in range(len(feeds[self._freed[0]])):
            alone = {name: feeds[name][[image] * self._old_batch] for name in self._freed}
            runs.append(self._original.run(feeds | alone))
        outputs = dict(runs[0])
        for name, axis in self._output_axes.items():
            outputs[name] = np.concatenate([np.split(run[name], self._old_batch, axis)[0] for run in runs], axis)
        return outputs


def _with_other_batch(own: Mapping[str, TensorSpec], declared: Mapping[str, TensorSpec]) -> list[str]:
    """The inputs whose first axis is fixed, and is declared otherwise."""
    pairs = {name: (own[name].dims, spec.dims) for name, spec in declared.items() if spec.rank == own[name].rank > 0}
    return [name for name, (old, new) in pairs.items() if old[0].size and old[0].size != new[0].size]


def _with_one_batch(declared: Mapping[str, TensorSpec], freed: list[str]) -> dict[str, TensorSpec]:
    """The shapes, with one variable for the batch of all the freed inputs."""
    first = declared[freed[0]].dims[0]
    for name in freed:
        dim = declared[name].dims[0]
        is_named_alike = (
            dim.variable and first.variable and dim.variable.name and dim.variable.name == first.variable.name
        )
        if not is_named_alike and (dim.smallest, dim.largest) != (first.smallest, first.largest):
            raise HalfpixelError(f"'{name}' and '{freed[0]}' are declared with different batches")
    if first.variable:
        first = Dim(first.factor, replace(first.variable, name=first.variable.name or _BATCH))
    return {name: spec.with_dims({0: first}) if name in freed else spec for name, spec in declared.items()}
