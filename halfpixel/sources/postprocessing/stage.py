"""Postprocessing as a stage behind a network. The source's outputs are then its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from halfpixel.answers import Answer
from halfpixel.errors import HalfpixelError
from halfpixel.graph.stages import StoredStages
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.sources.postprocessing import formula
from halfpixel.sources.postprocessing.probes import probe
from halfpixel.sources.postprocessing.reading import Postprocess
from halfpixel.sources.postprocessing.steps import BuiltIn, Classify, Detect, Map, Steps
from halfpixel.sources.preprocessing import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, Placement
from halfpixel.sources.preprocessing.stage import stored_pipeline
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source, Stage
from halfpixel.sources.staged import StagedSource


def postprocessed(load_source: Callable[[Request], Source], request: Request, given: Postprocess) -> Source:
    """The source with steps behind it. `load_source` is given the request for the outputs that they read."""
    if request.keep_outputs or request.output_names:
        raise HalfpixelError("postprocess gives the graph its outputs; leave out --keep-outputs and --output-names")
    read = dict.fromkeys(columns.output for columns in given.steps.columns().values())
    source = load_source(replace(request, keep_outputs=() if "" in read else tuple(read), compared_outputs=()))
    stage = Postprocessing(
        given, stored_pipeline(source.stored_stages, source.declaration), next(iter(source.declaration.specs))
    )
    whole = replace(source.request, keep_outputs=())
    return StagedSource(source.network, [*source.stages, stage], whole, source.interface)


class Postprocessing(Stage):
    """The steps behind a network, whose input `image_name` goes through this pipeline, which may have no steps."""

    option = "postprocess"
    steps: Steps

    def __init__(self, given: Postprocess, pipeline: Pipeline | None, image_name: str) -> None:
        self.steps, self.auto, self.is_real = _for_pipeline(given.steps, pipeline), given.auto, given.is_librarys
        self.pipeline = pipeline
        self.image_name = image_name
        self.library = given.library
        self.notes = given.library.notes if given.library else ()
        if _geometry(self.steps) != _geometry(given.steps) and pipeline and pipeline.resize:
            # The library would take the image to be letterboxed.
            self.is_real = False

    @property
    def has_own_run(self) -> bool:
        """Whether the user's model gives the answer itself, and was taken apart for the graph."""
        return bool(self.library and self.library.end_to_end)

    def compared(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The network's outputs that the steps read."""
        self.steps.require_fit({name: y.shape for name, y in outputs.items()})
        read = self.reads(list(outputs))
        return {name: y for name, y in outputs.items() if name in read}

    def reads(self, outputs: Sequence[str]) -> list[str]:
        named = {columns.output for columns in self.steps.columns(outputs[0]).values()}
        return [name for name in outputs if name in named or not named]

    def fed_by(self, inputs: Tensors) -> Tensors:
        """The inputs behind the pipeline."""
        if self.pipeline is None or not self.pipeline.steps.model_fields_set:
            return inputs
        return inputs | {self.image_name: oracle.run(self.pipeline, inputs[self.image_name])}

    def on(self, inputs: Tensors) -> "Answering":
        """The steps for the raw images among these inputs."""
        has_geometry = self.pipeline and isinstance(self.steps, Detect | Map)
        placements = oracle.placements(self.pipeline, inputs[self.image_name]) if self.pipeline and has_geometry else ()
        return Answering(self, inputs, placements)


@dataclass(frozen=True)
class Answering:
    """A stage for one set of the source's inputs."""

    stage: Postprocessing
    inputs: Tensors
    placements: Sequence[Placement]

    def of_source(self, outputs: Tensors) -> list[Answer]:
        """The source's own answer for each image, given what its network makes of the inputs."""
        stage = self.stage
        if stage.library and stage.library.end_to_end:
            return stage.library.end_to_end(stage.steps, stage.fed_by(self.inputs))
        return [self.answer(outputs, image) for image in range(len(next(iter(outputs.values()))))]

    def answer(self, outputs: Tensors, image: int) -> Answer:
        """What the library, or else the formula, makes of the network's outputs for one image of the batch."""
        stage, own = self.stage, {name: y[image : image + 1] for name, y in outputs.items()}
        if stage.is_real and stage.library:
            return stage.library.run(stage.steps, own, self.placements)
        return formula.answer_of(stage.steps, own, self.placements)

    def probe(self, like: Tensors, rng: np.random.Generator, *, is_crowded: bool) -> Tensors:
        """Made-up outputs of the network."""
        height, width = [each.size for each in self.placements] or (1, 1)
        return probe(self.stage.steps, like, (height, width), rng, is_crowded=is_crowded)


def postprocessing_of(source: Source) -> Postprocessing | None:
    return next((stage for stage in source.stages if isinstance(stage, Postprocessing)), None)


def recorded_postprocessing(stages: StoredStages, declaration: Declaration) -> Postprocessing | None:
    """The formula of the postprocessing among these stages, for a source of these inputs."""
    if Postprocessing.option not in stages.steps:
        return None
    steps = Steps.parse(stages.steps[Postprocessing.option])
    if isinstance(steps, BuiltIn):
        raise HalfpixelError(
            f"the answer of a {steps.built_in} needs torchvision to be checked, so it can't be recorded"
        )
    return Postprocessing(Postprocess(steps), stored_pipeline(stages, declaration), next(iter(declaration.specs)))


def _geometry(steps: Steps) -> str | None:
    return steps.geometry if isinstance(steps, Detect | Map) else None


def _for_pipeline(steps: Steps, pipeline: Pipeline | None) -> Steps:
    """The steps, with what follows from the pipeline in front of the network."""
    if pipeline and pipeline.steps.box_mapping:
        raise HalfpixelError("with postprocess, boxes are in the raw image's pixels already; leave out box_mapping")
    if isinstance(steps, BuiltIn) and pipeline and (pipeline.resize or pipeline.moves_image):
        raise HalfpixelError(f"a {steps.built_in} resizes and pads its image itself; give preprocess 'auto'")
    if isinstance(steps, Classify | BuiltIn):
        return steps
    assert isinstance(steps, Detect | Map)
    if pipeline is None:
        raise HalfpixelError(f"postprocess: to {steps.task.value}, the model's first input must be an image")
    if isinstance(steps, Detect) and pipeline.steps.pad_to_square and not steps.normalized:
        raise HalfpixelError("postprocess: behind pad_to_square, boxes must be normalized; or else use a letterbox")
    if steps.geometry == "letterbox" and not (pipeline.steps.box and not pipeline.steps.window):
        steps = steps.model_copy(update={"geometry": "pipeline"})
    if isinstance(steps, Map) and steps.geometry != "stretch" and pipeline.moves_image:
        # The padding is whole pixels only at the size that is fed.
        return steps.model_copy(update={"via_input": True})
    return steps
