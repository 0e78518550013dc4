"""A source behind an image pipeline. Its first input is the raw image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from halfpixel.errors import HalfpixelError, SourceError, stage
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.examples import Examples, as_array
from halfpixel.sources.export import Export
from halfpixel.sources.images import ImageFile
from halfpixel.sources.preprocessing import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearranged
from halfpixel.sources.preprocessing.processors import Processor
from halfpixel.sources.preprocessing.steps import BOX_MAPPING, Steps
from halfpixel.sources.request import Request, Shapes
from halfpixel.sources.source import Observer, Source

Item = TypeVar("Item")

_RAW_SIZES_TRIED = 32


class PreprocessedSource(Source):
    """A pipeline and the model that it feeds.

    Args:
        load_model: Loads the model, given the request for what the pipeline feeds it.
        request: What the user said, in which the first input is the raw image.
        steps: The pipeline's steps.
        processor: The library's own code for them, if they were read from that.
    """

    def __init__(
        self, load_model: Callable[[Request], Source], request: Request, steps: Steps, processor: Processor | None
    ) -> None:
        self._processor = processor
        self.pipeline = Pipeline(steps, _raw_spec(request, steps))
        image = None if request.examples is None else self._raw(_first(request.examples))

        fed, fed_examples = self.pipeline.output, None
        if request.examples is not None and image is not None:
            fed_examples = _with_first(request.examples, self._preprocessed(image, None))
        inner = replace(request, examples=fed_examples, shapes=_fed_shapes(request, fed), artefact_inputs={})
        own_outputs = tuple(name for name in request.keep_outputs if not (steps.box_mapping and name == BOX_MAPPING))
        self.model = load_model(replace(inner, keep_outputs=own_outputs))
        self._image_name, taken = next(iter(self.model.declaration.specs.items()))
        _require_taken(fed, taken, self._image_name)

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

    @property
    def can_dither(self) -> bool:
        return self.model.can_dither

    def branch_paths(self) -> Sequence[BranchPath]:
        """One raw size for each of the model's own paths that some of a sample of raw sizes take."""
        pending = list(self.model.branch_paths()) if self.model.declaration.variables else []
        algebra, found = Algebra(self.declaration), []
        for number in range(_RAW_SIZES_TRIED):
            sizes = algebra.ranges.sample(number)
            if pending and self.declaration.fits_a_trial(sizes):
                fed_sizes = self.model.declaration.values_of(self.fed(self.declaration.seeded_inputs(sizes, seed=0)))
                missed = [path for path in pending if not path.holds_at(fed_sizes)]
                found += [BranchPath.only(algebra, sizes)] if len(missed) < len(pending) else []
                pending = missed
        return found

    def export(self, opset: int) -> Export:
        """The model alone. Its shape guards are about its own sizes, so a later pass puts the pipeline in front."""
        export = self.model.export(opset)
        if self.pipeline.steps.channels == "BGR":
            return replace(export, notes=[*export.notes, f"input '{self._image_name}' has its channels in BGR order"])
        return export

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        # It is the model's inputs that an observer changes, and not the raw image.
        with stage(SourceError):
            return self._run(inputs, observer or Observer())

    def fitted(self, examples: Examples) -> Tensors:
        return super().fitted(examples if isinstance(examples, Mapping) else (self._raw(examples[0]), *examples[1:]))

    def fed(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """The model's inputs, given those with the raw image."""
        return {**inputs, self._image_name: self._preprocessed(inputs[self._image_name], observer)}

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        outputs = self.model.run(self.fed(inputs, observer), observer)
        if self.pipeline.steps.box_mapping:
            outputs[BOX_MAPPING] = oracle.box_mapping(self.pipeline, inputs[self._image_name])
        return outputs

    def _raw(self, example: object) -> np.ndarray:
        """An example as the graph takes it. An image file gets the declared channels, in their order, and axes."""
        if not isinstance(example, ImageFile):
            return as_array(example)
        pipeline, raw = self.pipeline, self.pipeline.raw
        pixels = example.pixels(pipeline.channels or 3)
        if pixels.dtype not in (np.uint8, raw.dtype.numpy):
            raise HalfpixelError(
                f"{example.path} has {8 * pixels.itemsize} bits a pixel, which a loader for {raw.dtype} would clip "
                f"to white; scale it to 8 bits, or declare the image as {DType.of(pixels.dtype)}"
            )
        pixels = pixels[..., ::-1] if pipeline.steps.channels == "BGR" else pixels
        if raw.rank == 2:
            return pixels[..., 0]
        pixels = rearranged(pixels, "HWC", pipeline.raw_layout)
        return np.repeat(pixels, raw.dims[0].smallest, axis=0) if raw.rank == 4 else pixels

    def _preprocessed(self, image: np.ndarray, observer: Observer | None) -> np.ndarray:
        pipeline = self.pipeline
        if image.ndim != pipeline.raw.rank:
            raise HalfpixelError(f"the image is {TensorSpec.of(image)}, which doesn't fit {pipeline.raw}")
        if self._processor is None:
            return oracle.run(pipeline, image, observer)
        images = rearranged(image, pipeline.raw_layout, "NHWC")
        fed = np.stack(
            list(map(self._processor.run, images[..., ::-1] if pipeline.steps.channels == "BGR" else images))
        )
        if observer and observer.resize:
            # A processor shows no resize of its own, so its steps run beside it, and show what the observer changes.
            fed = fed + (oracle.run(pipeline, image, observer) - oracle.run(pipeline, image))
        return fed


def _require_taken(fed: TensorSpec, taken: TensorSpec, name: str) -> None:
    if taken.rank != fed.rank:
        raise HalfpixelError(
            f"the pipeline feeds the model's first input, '{name}', which is {taken}; list the image first"
        )
    for given, dim in zip(fed.dims, taken.dims, strict=True):
        if dim.variable and given.factor % dim.factor:
            raise HalfpixelError(f'the model takes multiples of {dim.factor}; add "pad_to_multiple": {dim.factor}')


def _raw_spec(request: Request, steps: Steps) -> TensorSpec:
    """The raw image's shape: as declared, or as the artefact, the resize's descriptor or the example has it."""
    first = None if request.examples is None else _first(request.examples)
    example = None if first is None else TensorSpec.of(as_array(first))
    if example and isinstance(first, ImageFile):
        # More bits are taken only where they are declared.
        example = TensorSpec(DType.U8, example.dims)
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
