"""A network with stages in front of it or behind it."""

from collections.abc import Sequence
from dataclasses import replace

from halfpixel.errors import SourceError, stage
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.examples import Examples
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source, Stage

_RAW_SIZES_TRIED = 32


class StagedSource(Source):
    """A network and its stages. `request` and `interface` are those of the whole, whose first input is the raw image.

    A run ends in the network's outputs, which a check compares value by value. Postprocessing gives its answer apart.
    """

    def __init__(self, network: Source, stages: Sequence[Stage], request: Request, interface: Interface) -> None:
        super().__init__(network.label, request, interface)
        self.network = network
        self.stages = tuple(stages)

    @property
    def is_real(self) -> bool:
        return self.network.is_real and all(each.is_real for each in self.stages)

    @property
    def precision(self) -> DType:
        return self.network.precision

    @property
    def newest_opset(self) -> int:
        return self.network.newest_opset

    @property
    def is_quantised(self) -> bool:
        return self.network.is_quantised

    @property
    def checks_indices(self) -> bool:
        return self.network.checks_indices

    @property
    def hides_resizes(self) -> bool:
        return self.network.hides_resizes

    @property
    def can_dither(self) -> bool:
        return self.network.can_dither

    def branch_paths(self) -> Sequence[BranchPath]:
        """One raw size for each of the network's own paths that some of a sample of raw sizes take."""
        if self.declaration is self.network.declaration:
            return self.network.branch_paths()
        pending = list(self.network.branch_paths()) if self.network.declaration.variables else []
        algebra, found = Algebra(self.declaration), []
        for number in range(_RAW_SIZES_TRIED):
            sizes = algebra.ranges.sample(number)
            if pending and self.declaration.fits_a_trial(sizes):
                fed = self.fed(self.declaration.seeded_inputs(sizes, seed=0))
                fed_sizes = self.network.declaration.values_of(fed)
                missed = [path for path in pending if not path.holds_at(fed_sizes)]
                found += [BranchPath.only(algebra, sizes)] if len(missed) < len(pending) else []
                pending = missed
        return found

    def export(self, opset: int) -> Export:
        """The network alone. Its shape guards are about its own sizes, so a later pass adds the stages."""
        export = self.network.export(opset)
        return replace(export, notes=[*export.notes, *(note for each in self.stages for note in each.notes)])

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        # It is the network's inputs that an observer changes, and not the raw image.
        with stage(SourceError):
            return self._run(inputs, observer or Observer())

    def fitted(self, examples: Examples) -> Tensors:
        for each in self.stages:
            examples = each.read(examples)
        return super().fitted(examples)

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        outputs = self.network.run(self.fed(inputs, observer), observer)
        for each in self.stages:
            outputs = each.compared(inputs, outputs)
        return outputs
