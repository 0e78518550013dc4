"""The way from what a network gives back to the raw image's pixels, for points and for maps."""

from collections.abc import Sequence

import numpy as np

from halfpixel.arrays import Array, arange, cast, is_known
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.shaping import clip, concat, gather, narrow, unsqueeze
from halfpixel.graph.tensor import Tensor
from halfpixel.mappings.torch import upsample
from halfpixel.resize.sizes import Operand, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sizes.formulas import Size
from halfpixel.sources.postprocessing import geometry
from halfpixel.sources.preprocessing.pipeline import Placement


def placed(writer: StageWriter, kind: str, placements: Sequence[Placement]) -> Sequence[Placement]:
    """Where the raw image is taken to lie, by this `kind` of geometry."""
    if kind == "letterbox":
        return _written(writer, geometry.letterboxed(*_raw_and_fed(writer)))
    return geometry.stretched(placements) if kind == "stretch" else placements


def in_prototypes(writer: StageWriter) -> Sequence[Placement]:
    return _written(writer, geometry.in_prototypes(*_raw_and_fed(writer)))


def points_in_raw_image(points: Tensor, placements: Sequence[Placement], *, is_normalized: bool, clips: bool) -> Array:
    """Points that have their x and their y along the last axis."""
    builder = points.builder

    def along_x_and_y(lengths: Sequence[Array]) -> Tensor:
        return concat([unsqueeze(builder.typed(cast(n, np.float32), np.float32), 0) for n in lengths[::-1]], 0)

    raw, length, offset, size = map(along_x_and_y, zip(*(vars(each).values() for each in placements), strict=True))
    if is_normalized and all(each.fills for each in placements):
        points = points * raw
    else:
        points = ((points * size if is_normalized else points) - offset) / (length / raw)
    return clip(points, 0, raw) if clips else points


def resized(
    writer: StageWriter,
    x: Tensor,
    channels: Array,
    size: Sequence[Array],
    mode: str = "bilinear",
    *,
    align_corners: bool = False,
) -> Tensor:
    """PyTorch's `interpolate` of maps in NCHW."""
    operands = [length for length in size if not is_known(length)]
    slots = iter(range(len(operands)))
    rules = [ToSize(int(length) if is_known(length) else Operand(next(slots))) for length in size]
    spec = TensorSpec(DType.F32, (UNKNOWN, Dim(channels) if is_known(channels) else UNKNOWN, UNKNOWN, UNKNOWN))
    call = f"{mode}{', align_corners' if align_corners else ''}"
    return writer.marked(
        MarkedResize(upsample(spec, rules, mode, align_corners), call, Location("postprocess")), x, operands
    )


def window(x: Tensor, placements: Sequence[Placement], *, is_cropped: bool) -> Tensor:
    """The part of maps in NCHW that holds the raw image. Where that was cropped, the edge is repeated."""
    for axis, each in enumerate(placements, 2):
        if each.fills:
            continue
        if is_cropped:
            x = gather(x, clip(arange(each.length) + each.offset, 0, each.size - 1), axis)
        else:
            x = narrow(x, axis, each.offset, each.offset + each.length)
    return x


def is_seen(placements: Sequence[Placement]) -> Array:
    """Whether the middle of each raw pixel is in what the network is fed."""
    seen = []
    for each in placements:
        middles = (2 * arange(each.raw) + 1) * each.length + 2 * each.offset * each.raw
        seen.append((middles >= 0) & (middles <= 2 * each.size * each.raw))
    return unsqueeze(seen[0], -1) & seen[1]


def _raw_and_fed(writer: StageWriter) -> tuple[Sequence[Size], Sequence[Size]]:
    pipeline = writer.pipeline
    assert pipeline is not None and pipeline.sizing is not None
    return pipeline.sizing.raw, pipeline.sizing.letterbox()


def _written(writer: StageWriter, placements: Sequence[Placement]) -> list[Placement]:
    return [Placement(*map(writer.size, vars(each).values())) for each in placements]
