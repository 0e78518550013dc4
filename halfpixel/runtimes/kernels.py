"""What each of ONNX Runtime's providers computes rightly, and which Resize nodes have a kernel in all runtimes."""

from collections.abc import Sequence
from dataclasses import dataclass

from halfpixel.mappings.onnx import Settings

# From this opset on, a Resize has coordinate modes and takes sizes.
COORDINATES_OPSET = 11


@dataclass(frozen=True)
class ProviderKernels:
    """What one execution provider accepts.

    Attributes:
        name: What messages call it.
        image_axes: The pairs of axes that it can filter at rank 4.
        sums_in_float32: Whether some release that we support takes an integer ReduceSum in float32.
    """

    name: str
    image_axes: Sequence[set[int]]
    sums_in_float32: bool


PROVIDERS = (
    ProviderKernels("CPU", image_axes=[{2, 3}, {1, 2}], sums_in_float32=False),
    # It filters the last two axes whatever the scales say (resize_impl.cu), and until mid-2026 it summed integers in
    # float32 (onnxruntime#28681).
    ProviderKernels("CUDA", image_axes=[{2, 3}], sums_in_float32=True),
)
SUMS_IN_FLOAT32 = any(provider.sums_in_float32 for provider in PROVIDERS)


def providers_without(axes: set[int]) -> list[str]:
    """The providers that can't filter these axes of an image."""
    return [provider.name for provider in PROVIDERS if not any(axes <= pair for pair in provider.image_axes)]


def fits_runtime(rank: int, indices: Sequence[int], settings: Settings, *, rearranged: bool = False) -> bool:
    """Whether both ONNX Runtime and TensorRT have a kernel for these axes: as they lie, or once they are moved last."""
    is_nearest = settings.mode == "nearest"
    most_axes = 2 if settings.mode == "cubic" or settings.antialias else 3
    if rearranged:
        # A filter's kernel takes a batch and channels in front of its axes, and no more.
        return len(indices) <= most_axes and (is_nearest or rank <= most_axes + 2)

    # TensorRT resizes only the innermost axes.
    if any(index < rank - most_axes for index in indices):
        return False
    if is_nearest:
        return True
    resized = set(indices)
    match rank:
        case 2:
            return True
        case 3:
            # ONNX Runtime takes rank 3 as a volume, where a NaN would leak into the next channel through a zero weight.
            return len(indices) == 3
        case 4:
            return not providers_without(resized)
        case 5:
            return most_axes == 3
        case _:
            return False
