"""A library's own preprocessing as a pipeline: its settings are read, and then held to what it really does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.progress import quietly
from halfpixel.resize import allowances
from halfpixel.shapes.seeded import noise
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.preprocessing import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline
from halfpixel.sources.preprocessing.steps import Steps

# Odd and unequal, both ways round, so that each rounding of a size shows.
_TRIED_SHAPES = ((301, 450), (517, 190))
# The libraries' crops differ where so many pixels are cut off.
_TELLING_EXCESS = 3
# An image that is so many tenths of the resized one is blurred with several taps.
_BLURRED = 19
_ANY_IMAGE = TensorSpec.of(np.empty((1, 1, 3), np.uint8))
_TORCH_MODES = {"NEAREST": "nearest-exact", "BILINEAR": "bilinear", "BICUBIC": "bicubic", "LANCZOS": "lanczos"}


@dataclass(frozen=True)
class Processor:
    """An image processor, or a chain of transforms.

    Attributes:
        name: What to call it in a message.
        function: Gives its own CHW result for an RGB image in HWC.
        readings: The pipelines that its settings may mean.
        notes: What the user should be told.
    """

    name: str
    function: Callable[[np.ndarray], Any]
    readings: Iterable[dict[str, Any]]
    notes: tuple[str, ...] = ()

    def run(self, image: np.ndarray) -> np.ndarray:
        with quietly("transformers"), failing_as(f"{self.name} fails"):
            return np.asarray(self.function(np.ascontiguousarray(image)))

    def steps(self) -> Steps:
        """The reading that gives what it gives."""
        for fields, rounding in product(self.readings, ("transformers", "torchvision")):
            steps = Steps.parse({"layout": "NCHW", "rounding": rounding} | fields)
            edge = steps.shortest_edge
            shapes = [*_TRIED_SHAPES]
            if edge and steps.window:
                shapes.append((edge, edge + (steps.window[1] + _TELLING_EXCESS - edge) % 4))
            if steps.blur:
                shapes.append((_BLURRED * Pipeline(steps, _ANY_IMAGE).square // 10, 100))
            if all(self._agrees(steps, shape) for shape in shapes):
                return steps
        raise HalfpixelError(f"{self.name} does more than resize, crop, pad and normalise; write a pipeline by hand")

    def _agrees(self, steps: Steps, shape: tuple[int, int]) -> bool:
        """Whether the steps give the same, on noise of this shape."""
        least = (0, 0) if steps.resize or not steps.window else steps.window
        image = noise(DType.U8, [*np.add(shape, least).tolist(), 3], np.random.default_rng(0))
        ours, theirs = (
            oracle.run(Pipeline(steps, TensorSpec.of(image)), image)[0],
            self.run(image[..., ::-1] if steps.channels == "BGR" else image),
        )
        tolerance = allowances.PROCESSOR
        return ours.shape == theirs.shape and bool(np.allclose(ours, theirs, rtol=tolerance, atol=tolerance))


def resizes(filter_name: str, size: list[int] | None, *, antialias: bool = True) -> list[dict[str, Any]]:
    """A filter of Pillow's as a call of Pillow and as one of PyTorch, to a height and a width if they are given."""
    pillow: dict[str, Any] = {"framework": "pillow", "resample": filter_name}
    mode = _TORCH_MODES.get(filter_name, "bilinear")
    torch = {"framework": "torch", "mode": mode, "antialias": antialias and filter_name != "NEAREST"}
    return [pillow | {"size": size[::-1]}, torch | {"size": size}] if size else [pillow, torch]


def is_a(candidate: object, *names: str) -> bool:
    """Whether its class, or one that this derives from, has one of these names. Asking imports no library."""
    return any(kind.__name__ in names for kind in type(candidate).__mro__)
