"""The artefact's graph on ONNX Runtime's CPU, which is where its inner values are read."""

from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph import subgraphs
from halfpixel.graph.branches import nested_resizes
from halfpixel.graph.values import label
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare.approximations import ApproximationEffect
from halfpixel.parity.compare.paths import Path, paths_of
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.runtimes.dithering import dithering_weights
from halfpixel.runtimes.float64_kernels import with_float64_kernels
from halfpixel.runtimes.observing import BranchObserver, PickObserver, ShapeObserver, SubgraphObserver
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.overflow import OverflowScan
from halfpixel.sources.onnx.finding import read_resizes


@dataclass(frozen=True)
class Inspector:
    """Each way to look into a file. It is set up when it is first needed."""

    file: OnnxFile
    cpu: Loaded

    @property
    def model(self) -> ir.Model:
        return self.file.inspectable

    @cached_property
    def paths(self) -> dict[str, Path]:
        return paths_of(self.file.typed)

    @cached_property
    def resizes(self) -> SubgraphObserver:
        return SubgraphObserver(self.model, subgraphs.find(self.model))

    @cached_property
    def nested_resizes(self) -> list[str]:
        return nested_resizes(self.model)

    @cached_property
    def branches(self) -> BranchObserver:
        return BranchObserver(self.model)

    @cached_property
    def rules(self) -> dict[str, Resize]:
        """What each Resize node means, by its name. They only say which sizes to try, so none is needed."""
        try:
            return {label(node): readings[0].resize for node, readings in read_resizes(self.file.typed).items()}
        except HalfpixelError:
            return {}

    @cached_property
    def shapes(self) -> ShapeObserver:
        return ShapeObserver(self.model)

    @cached_property
    def picks(self) -> PickObserver:
        return PickObserver(self.file.rounded)

    @cached_property
    def approximations(self) -> ApproximationEffect:
        return ApproximationEffect(self.model)

    @cached_property
    def overflows(self) -> OverflowScan:
        return OverflowScan(self.model)

    @cached_property
    def float64_kernels(self) -> OnnxRuntimeRunner:
        return OnnxRuntimeRunner(with_float64_kernels(self.file.rounded), optimises=False)

    @cached_property
    def dithered_weights(self) -> OnnxRuntimeRunner:
        steps = self.file.weight_steps
        return dithering_weights(self.model, {name: allowances.WEIGHT_DITHER * step for name, step in steps.items()})
