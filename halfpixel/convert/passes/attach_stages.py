"""Put a source's stages around its network."""

from collections.abc import Sequence

import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.convert.stages import postprocessing, preprocessing
from halfpixel.sources.postprocessing.stage import Postprocessing
from halfpixel.sources.preprocessing.pipeline import Placement
from halfpixel.sources.preprocessing.stage import Preprocessing
from halfpixel.sources.source import Source


class AttachStagesPass(Pass):
    """Write each stage, with its resizes marked like any other, and record the stages in the model."""

    needs = (resizes_are_marked,)
    gives = (resizes_are_marked,)

    def __init__(self, source: Source) -> None:
        self._source = source

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        placements: Sequence[Placement] = ()
        for stage in self._source.stages:
            match stage:
                case Preprocessing():
                    placements = preprocessing.prepend(stage, model)
                case Postprocessing():
                    postprocessing.append(stage, model, placements)
        self._source.stored_stages.store_in(model)
        return ir.passes.PassResult(model, modified=True)
