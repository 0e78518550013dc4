"""Where a library takes the raw image to lie in what the network gives. The lengths are numbers or formulas."""

from collections.abc import Sequence

from halfpixel.sizes.formulas import Op, Size
from halfpixel.sources.preprocessing.pipeline import Placement

# Prototypes are this many times as coarse as the network's input.
PROTOTYPE_STRIDE = 4


def stretched(placements: Sequence[Placement]) -> list[Placement]:
    """As if the raw image filled all that is fed."""
    return [Placement(each.raw, each.size, 0, each.size) for each in placements]


def letterboxed(raw: Sequence[Size], size: Sequence[Size]) -> list[Placement]:
    """The raw image, fitted into the middle of this size.

    Ultralytics' `scale_boxes` and `scale_masks` work that out anew, so it may be a pixel off the real letterbox.
    """
    gain = Op.MIN(size[0] / raw[0], size[1] / raw[1])
    lengths = [Op.MAX(round(length * gain), 1) for length in raw]
    return [Placement(n, length, (m - length) // 2, m) for n, length, m in zip(raw, lengths, size, strict=True)]


def in_prototypes(raw: Sequence[Size], size: Sequence[Size]) -> list[Placement]:
    """The same for prototypes that are upsampled until the padding is whole pixels, as in `process_mask_native`."""
    rows, columns = (each.size - each.length for each in letterboxed(raw, size))

    def is_multiple(of: int) -> Size:
        holds: Size = Op.EQUAL(rows % of + columns % of, 0)
        return holds

    factor = Op.WHERE(
        is_multiple(2 * PROTOTYPE_STRIDE), 1, Op.WHERE(is_multiple(PROTOTYPE_STRIDE), 2, PROTOTYPE_STRIDE)
    )
    return letterboxed(raw, [length // PROTOTYPE_STRIDE * factor for length in size])
