"""The inputs that `bench` runs each file on."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.graph.stages import StoredStages
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.images import ImageFile
from halfpixel.sources.interface import Interface
from halfpixel.sources.preprocessing.stage import stored_pipeline
from halfpixel.sources.request import Request


class Workload:
    """The user's inputs, or random ones: of the user's shapes, or of the first file's size if the others take it."""

    def __init__(self, example_inputs: object, shapes: object) -> None:
        self._request = Request.parse(example_inputs, shapes)
        self._first: list[TensorSpec] = []

    def for_model(self, declaration: Declaration, stages: StoredStages) -> tuple[Tensors, int]:
        """The inputs of a model with these shapes, and how many images they hold."""
        request = self._request
        pipeline = stored_pipeline(stages, declaration) if "preprocess" in stages.steps else None
        if pipeline and isinstance(request.examples, tuple) and isinstance(request.examples[0], ImageFile):
            request = replace(request, examples=(pipeline.read(request.examples[0]), *request.examples[1:]))
        interface = Interface.of_flat(request.with_pixels(), declaration.specs)
        feeds = interface.examples or self._random(interface.declaration)
        first = next(iter(feeds.values()))
        self._first = self._first or list(map(TensorSpec.of, feeds.values()))
        has_batch = first.ndim == 4 if pipeline else first.ndim > 1
        return feeds, len(first) if has_batch else 1

    def _random(self, declaration: Declaration) -> Tensors:
        if self._request.shapes is None:
            with suppress(HalfpixelError, ValueError):
                pairs = zip(declaration.specs.items(), self._first, strict=True)
                like_first = {
                    name: np.broadcast_to(np.zeros((), own.dtype.numpy), x.shape_at({})) for (name, own), x in pairs
                }
                return declaration.seeded_inputs(declaration.values_of(like_first), seed=0)
        sizes = dict(declaration.preferred())
        for name, spec in declaration.specs.items():
            for axis, dim in enumerate(spec.dims):
                if dim.variable and dim.largest is None and axis:
                    raise HalfpixelError(f"input '{name}' is {spec}, with no size to time; give one with --shape")
                if dim.variable and dim.largest is None:
                    sizes[dim.variable.name] = dim.variable.low
        return declaration.seeded_inputs(sizes, seed=0)
