"""A source behind an image pipeline. Its first input is the raw image."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from halfpixel.convert.passes import prepend_pipeline, shape_guards
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.mappings.descriptors import read_document
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.notation import is_by_name, parse_shape, parse_shapes
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources import hub
from halfpixel.sources.export import Export
from halfpixel.sources.interface import as_array
from halfpixel.sources.preprocessing import oracle, processors
from halfpixel.sources.preprocessing.pipeline import Pipeline, Steps
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source

# The exact forms need Range, and Gather with negative axes.
_LOWEST_OPSET = 11


class PreprocessedSource(Source):
    def __init__(self, source: Any, request: Request, preprocess: Any, load: Callable[[Any, Request], Source]) -> None:
        if isinstance(preprocess, str) and preprocess.strip().lower() == "auto":
            if not (isinstance(source, str) and source[:3].lower() == "hf:"):
                raise HalfpixelError(
                    "preprocess 'auto' takes the image processor of an hf:ID source; for others give a pipeline"
                )
            preprocess = hub.load_processor(source[3:])
        self._processor = preprocess if processors.is_processor(preprocess) else None
        steps = processors.steps_of(preprocess) if self._processor else Steps.parse(_document(preprocess))

        examples, shapes = request.examples, request.shapes
        if examples is not None and not isinstance(examples, Mapping | tuple | list):
            examples = (examples,)
        if shapes is not None and not is_by_name(shapes):
            shapes = parse_shapes(shapes)
        image = None if examples is None else as_array(_first(examples))
        self.pipeline = Pipeline(steps, _raw_spec(shapes, image, request.hints, steps))

        fed = self.pipeline.output
        inner = replace(
            request,
            examples=None if image is None else _with_first(examples, self._preprocessed(image, None)),
            shapes=_with_first(shapes, fed) if shapes else _with_first(_placeholder(examples, request.hints), fed),
            hints={},
        )
        self._model = load(source, inner)
        self._name = next(iter(self._model.declaration.specs))
        if (taken := self._model.declaration.specs[self._name]).rank != fed.rank:
            raise HalfpixelError(
                f"the pipeline feeds the model's first input, '{self._name}', which is {taken}; list the image first"
            )
        self.declaration = Declaration.of({**self._model.declaration.specs, self._name: self.pipeline.raw})
        self.examples = None if image is None else {**(self._model.examples or {}), self._name: image}
        if self.examples:
            self.declaration.values_of(self.examples)
        self.label, self.is_real = self._model.label, self._model.is_real

    def export(self, opset: int, target: Target) -> Export:
        export = self._model.export(opset, target)
        if (found := export.model.opset_imports[""]) < _LOWEST_OPSET:
            raise HalfpixelError(f"a pipeline needs opset {_LOWEST_OPSET} or later, and the model has {found}")
        # They are about the model's own sizes, so they are settled before it gets another input.
        shape_guards.settle(export, self._model)
        prepend_pipeline.prepend(export, self.pipeline)
        return export

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        return self._model.run({**inputs, self._name: self._preprocessed(inputs[self._name], observer)}, observer)

    def _preprocessed(self, image: Any, observer: Observer | None) -> Any:
        if image.ndim != self.pipeline.raw.rank:
            raise HalfpixelError(f"the image is {TensorSpec.of(image)}, which doesn't fit {self.pipeline.raw}")
        ours = oracle.run(self.pipeline, image, observer)
        return processors.process(self._processor, image) if self._processor else ours


def _document(preprocess: Any) -> Any:
    if isinstance(preprocess, str) and preprocess.lstrip().startswith("{"):
        with failing_as("preprocess is not valid JSON"):
            return json.loads(preprocess)
    return read_document(Path(preprocess)) if isinstance(preprocess, str | os.PathLike) else preprocess


def _raw_spec(shapes: Any, image: Any, hints: Mapping[str, TensorSpec], steps: Steps) -> TensorSpec:
    example = None if image is None else TensorSpec.of(image)
    if shapes:
        spec = parse_shape(_first(shapes))
        return spec if spec.states_dtype else TensorSpec(example.dtype if example else DType.U8, spec.dims)
    hint = next(iter(hints.values()), None)
    found = hint if hint and all(dim.largest for dim in hint.dims) else steps.stated_input() or example or hint
    if found is None:
        raise HalfpixelError("preprocessing needs the raw image's shape, such as --shape 'u8[256..1080,256..1920,3]'")
    return found


def _placeholder(examples: Any, hints: Mapping[str, TensorSpec]) -> Any:
    """Shapes in the form that the other inputs are given in."""
    if isinstance(examples, Mapping):
        return {next(iter(examples)): None}
    return [None] if examples is not None else list(hints.values()) or [None]


def _first(given: Any) -> Any:
    if not given:
        raise HalfpixelError("the example inputs hold no image")
    return next(iter(given.values() if isinstance(given, Mapping) else given))


def _with_first(given: Any, first: Any) -> Any:
    return {**given, next(iter(given)): first} if isinstance(given, Mapping) else (first, *given[1:])
