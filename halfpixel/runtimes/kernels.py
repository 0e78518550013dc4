"""Which Resize nodes have a kernel in both ONNX Runtime and TensorRT."""

from collections.abc import Sequence

from halfpixel.mappings.onnx import Settings

# From this opset on, a Resize has coordinate modes and takes sizes.
COORDINATES_OPSET = 11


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
            return resized <= {2, 3} or resized <= {1, 2}
        case 5:
            return most_axes == 3
        case _:
            return False
