"""A library's own postprocessing as steps: its settings are read, and then held to what it really does."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from halfpixel.answers import Answer, best_first
from halfpixel.answers.agreement import Agreement
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.progress import quietly
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.postprocessing import formula, geometry
from halfpixel.sources.postprocessing.probes import probe
from halfpixel.sources.postprocessing.steps import Steps
from halfpixel.sources.preprocessing.pipeline import Placement
from halfpixel.sources.source import Source

# Gives one image's answer, from the steps, the network's outputs with a batch of one, and the pipeline's placements.
AnswerFunction = Callable[[Any, Tensors, Sequence[Placement]], Answer]
# The height and the width that the network is taken to be fed while the steps are tried, and some raw images' own.
TRIED_SIZE = (96, 128)
_TRIED_RAW_SIZES = ((101, 150), (133, 71), (60, 128))
# So low that a box's second class passes too, and that any cap on the boxes shows.
_TRIED_CONFIDENCE = 0.01


@dataclass(frozen=True)
class Postprocessor:
    """What a library does to a network's outputs.

    Attributes:
        name: What to call it in a message.
        readings: The steps that its settings may mean.
        function: Its own code, unless that can't be had.
        takes: The keys that its code follows. If the user changes another, the reference is our formula.
        tried_shapes: Shapes of the network's outputs at `TRIED_SIZE`, on which the readings are tried.
        load_network: Loads the network under a label and for some steps, if it is only a part of the user's model.
        end_to_end: Gives the answers of that whole model, from what the network is fed.
        notes: What the user should be told.
    """

    name: str
    readings: Sequence[dict[str, Any]]
    function: AnswerFunction | None = None
    takes: Collection[str] = ()
    tried_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    load_network: Callable[..., Source] | None = None
    end_to_end: Callable[[Any, Tensors], list[Answer]] | None = None
    notes: Sequence[str] = ()

    def run(self, steps: Steps, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
        assert self.function is not None
        with quietly("transformers"), failing_as(f"{self.name} fails"):
            answer = self.function(steps, outputs, placements)
        return answer if steps.task.gives_map else best_first(answer)

    def steps(self) -> Steps:
        """The reading that gives what it gives."""
        for fields in self.readings:
            steps = Steps.parse(fields)
            if not self.tried_shapes or all(self._agrees(steps, raw) for raw in _TRIED_RAW_SIZES):
                return steps
        raise HalfpixelError(f"{self.name} does something that postprocess has no steps for; write them by hand")

    def _agrees(self, steps: Steps, raw: tuple[int, int]) -> bool:
        like = {name: np.zeros(shape, np.float32) for name, shape in self.tried_shapes.items()}
        outputs = probe(steps, like, TRIED_SIZE, np.random.default_rng(0), is_crowded=True)
        if "confidence" in self.takes:
            steps = steps.model_copy(update={"confidence": _TRIED_CONFIDENCE})
        placements = geometry.letterboxed(raw, TRIED_SIZE)
        theirs, ours = self.run(steps, outputs, placements), formula.answer_of(steps, outputs, placements)
        agreement = Agreement.of(theirs, ours, steps.task)
        wrong = agreement.total - agreement.agreeing + agreement.wrong_mask_pixels
        is_near = agreement.distance <= allowances.POSTPROCESSOR
        return is_near and wrong <= allowances.POSTPROCESSOR * (agreement.total + agreement.mask_pixels)
