"""An image pipeline as a stage in front of a network. The source's first input is then the raw image."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.graph.stages import StoredStages
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.examples import Examples, as_array
from halfpixel.sources.images import ImageFile
from halfpixel.sources.preprocessing import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearranged
from halfpixel.sources.preprocessing.reading import Preprocess
from halfpixel.sources.preprocessing.steps import BOX_MAPPING, Steps
from halfpixel.sources.request import Request, Shapes
from halfpixel.sources.source import Observer, Source, Stage
from halfpixel.sources.staged import StagedSource

Item = TypeVar("Item")


def preprocessed(load_network: Callable[[Request], Source], request: Request, given: Preprocess) -> Source:
    """The network behind a pipeline. `load_network` is given the request for what the pipeline feeds it."""
    stage = Preprocessing(given, _raw_spec(request, given.steps))
    image = None if request.examples is None else stage.raw_image(_first(request.examples))

    fed, fed_examples = stage.pipeline.output, None
    if request.examples is not None and image is not None:
        fed_examples = _with_first(request.examples, stage.run(image, None))
    inner = replace(request, examples=fed_examples, shapes=_fed_shapes(request, fed), artefact_inputs={})
    own_outputs = tuple(name for name in request.keep_outputs if not (given.steps.box_mapping and name == BOX_MAPPING))
    network = load_network(replace(inner, keep_outputs=own_outputs))
    stage.image_name, taken = next(iter(network.declaration.specs.items()))
    _require_taken(fed, taken, stage.image_name)
    if given.steps.channels == "BGR":
        stage.notes = [*stage.notes, f"input '{stage.image_name}' has its channels in BGR order"]

    declaration = Declaration.of({**network.declaration.specs, stage.image_name: stage.pipeline.raw})
    examples = None
    if image is not None:
        examples = {**(network.examples or {}), stage.image_name: image}
        declaration.values_of(examples)
    interface = replace(network.interface, declaration=declaration, examples=examples)
    return StagedSource(network, [stage], request, interface)


class Preprocessing(Stage):
    """A pipeline for raw images of some shape.

    Attributes:
        pipeline: Its steps for that shape.
        image_name: The input that it prepares, once the network is loaded.
    """

    option = "preprocess"

    def __init__(self, given: Preprocess, raw: TensorSpec) -> None:
        self.steps, self.auto = given.steps, given.auto
        self.pipeline = Pipeline(given.steps, raw)
        self.is_real = oracle.is_real(self.pipeline)
        self.notes = given.processor.notes if given.processor else ()
        self.image_name = ""
        self._given = given

    def read(self, examples: Examples) -> Examples:
        return examples if isinstance(examples, Mapping) else (self.raw_image(examples[0]), *examples[1:])

    def fed(self, inputs: Tensors, observer: Observer | None) -> Tensors:
        return {**inputs, self.image_name: self.run(inputs[self.image_name], observer)}

    def compared(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        if not self.pipeline.steps.box_mapping:
            return outputs
        return outputs | {BOX_MAPPING: oracle.box_mapping(self.pipeline, inputs[self.image_name])}

    def raw_image(self, example: object) -> np.ndarray:
        """An example as the graph takes it."""
        return self.pipeline.read(example) if isinstance(example, ImageFile) else as_array(example)

    def run(self, image: np.ndarray, observer: Observer | None) -> np.ndarray:
        """What the network is fed for a raw image."""
        pipeline, processor = self.pipeline, self._given.processor
        if image.ndim != pipeline.raw.rank:
            raise HalfpixelError(f"the image is {TensorSpec.of(image)}, which doesn't fit {pipeline.raw}")
        if processor is None:
            return oracle.run(pipeline, image, observer)
        images = rearranged(image, pipeline.raw_layout, "NHWC")
        fed = np.stack(list(map(processor.run, images[..., ::-1] if pipeline.steps.channels == "BGR" else images)))
        if observer and observer.resize:
            # A processor shows no resize of its own, so its steps run beside it, and show what the observer changes.
            fed = fed + (oracle.run(pipeline, image, observer) - oracle.run(pipeline, image))
        return fed


def stored_pipeline(stages: StoredStages, declaration: Declaration) -> Pipeline | None:
    """What these stages do to the first input. Without preprocessing that is nothing, if it is an image at all."""
    image = next(iter(declaration.specs.values()))
    if Preprocessing.option in stages.steps:
        return Pipeline(Steps.parse(stages.steps[Preprocessing.option]), image)
    return Pipeline(Steps(), image) if image.rank == 4 else None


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
