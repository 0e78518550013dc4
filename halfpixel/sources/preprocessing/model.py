"""A source behind an image pipeline. Its first input is the raw image."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.mappings.descriptors import read_document
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.preprocessing import oracle, processors
from halfpixel.sources.preprocessing.pipeline import Pipeline, Steps
from halfpixel.sources.request import Request, Shapes
from halfpixel.sources.source import Observer, Source

Item = TypeVar("Item")


class PreprocessedSource(Source):
    """A pipeline and the model that it feeds.

    Args:
        load_model: Loads the model, given the request for what the pipeline feeds it.
        request: What the user said, in which the first input is the raw image.
        preprocess: The steps as a dict, JSON text or a file, or an image processor.
    """

    def __init__(self, load_model: Callable[[Request], Source], request: Request, preprocess: object) -> None:
        self._processor = preprocess if processors.is_processor(preprocess) else None
        steps = processors.steps_of(preprocess) if self._processor else Steps.parse(_document(preprocess))
        image = None if request.examples is None else as_array(_first(request.examples))
        self.pipeline = Pipeline(steps, _raw_spec(request, image, steps))

        fed, fed_examples = self.pipeline.output, None
        if request.examples is not None and image is not None:
            fed_examples = _with_first(request.examples, self._preprocessed(image, None))
        self.model = load_model(
            replace(request, examples=fed_examples, shapes=_fed_shapes(request, fed), artefact_inputs={})
        )
        self._image_name, taken = next(iter(self.model.declaration.specs.items()))
        if taken.rank != fed.rank:
            raise HalfpixelError(
                f"the pipeline feeds the model's first input, '{self._image_name}', which is {taken}; "
                "list the image first"
            )

        declaration = Declaration.of({**self.model.declaration.specs, self._image_name: self.pipeline.raw})
        examples = None
        if image is not None:
            examples = {**(self.model.examples or {}), self._image_name: image}
            declaration.values_of(examples)
        super().__init__(
            self.model.label, request, replace(self.model.interface, declaration=declaration, examples=examples)
        )

    @property
    def is_real(self) -> bool:
        return self.model.is_real and oracle.is_real(self.pipeline)

    @property
    def precision(self) -> DType:
        return self.model.precision

    @property
    def newest_opset(self) -> int:
        return self.model.newest_opset

    @property
    def is_quantised(self) -> bool:
        return self.model.is_quantised

    @property
    def checks_indices(self) -> bool:
        return self.model.checks_indices

    @property
    def hides_resizes(self) -> bool:
        return self.model.hides_resizes

    def export(self, opset: int) -> Export:
        """The model alone. Its shape guards are about its own sizes, so a later pass puts the pipeline in front."""
        return self.model.export(opset)

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        # It is the model's inputs that an observer changes, and not the raw image.
        return self._run(inputs, observer or Observer())

    def fed(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """The model's inputs, given those with the raw image."""
        return {**inputs, self._image_name: self._preprocessed(inputs[self._image_name], observer)}

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        return self.model.run(self.fed(inputs, observer), observer)

    def _preprocessed(self, image: np.ndarray, observer: Observer | None) -> np.ndarray:
        if image.ndim != self.pipeline.raw.rank:
            raise HalfpixelError(f"the image is {TensorSpec.of(image)}, which doesn't fit {self.pipeline.raw}")
        if self._processor is None:
            return oracle.run(self.pipeline, image, observer)
        fed = processors.process(self._processor, image)
        if observer and observer.resize:
            # A processor shows no resize of its own, so its steps run beside it, and show what the observer changes.
            fed = fed + (oracle.run(self.pipeline, image, observer) - oracle.run(self.pipeline, image))
        return fed


def _document(preprocess: object) -> object:
    """The steps as a mapping, from JSON text or from a file."""
    if isinstance(preprocess, str) and preprocess.lstrip().startswith("{"):
        with failing_as("preprocess is not valid JSON"):
            return json.loads(preprocess)
    return read_document(Path(preprocess)) if isinstance(preprocess, str | os.PathLike) else preprocess


def _raw_spec(request: Request, image: np.ndarray | None, steps: Steps) -> TensorSpec:
    """The raw image's shape: as declared, or as the artefact, the resize's descriptor or the example has it."""
    example = None if image is None else TensorSpec.of(image)
    if request.shapes:
        spec = _first(request.shapes)
        return (
            spec
            if spec.states_dtype
            else TensorSpec(example.dtype if example else DType.U8, spec.dims).with_values(spec.values)
        )
    of_artefact = next(iter(request.artefact_inputs.values()), None)
    if of_artefact and all(dim.largest for dim in of_artefact.dims):
        return of_artefact
    found = steps.stated_input() or example or of_artefact
    if found is None:
        raise HalfpixelError("preprocessing needs the raw image's shape, such as --shape 'u8[256..1080,256..1920,3]'")
    return found


def _fed_shapes(request: Request, fed: TensorSpec) -> Shapes:
    """The model's own shapes: what the pipeline gives, and the other inputs as the request has them."""
    if request.shapes:
        return _with_first(request.shapes, fed)
    if isinstance(request.examples, Mapping):
        return {next(iter(request.examples)): fed}
    if request.examples is not None:
        return (fed,)
    return _with_first(tuple(request.artefact_inputs.values()), fed)


def _first(given: Mapping[str, Item] | tuple[Item, ...]) -> Item:
    if not given:
        raise HalfpixelError("the example inputs hold no image")
    return next(iter(given.values())) if isinstance(given, Mapping) else given[0]


def _with_first(given: Mapping[str, Item] | tuple[Item, ...], first: Item) -> Mapping[str, Item] | tuple[Item, ...]:
    return {**given, next(iter(given)): first} if isinstance(given, Mapping) else (first, *given[1:])
