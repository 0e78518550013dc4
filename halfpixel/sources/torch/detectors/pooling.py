"""`MultiScaleRoIAlign` for a fixed number of boxes. Its own code splits them by level, into lists of any length.

Here all levels lie in one table, from which each box reads its own.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import torch
from torchvision.ops.poolers import LevelMapper

from halfpixel.sources.torch.substitutes import pyramid_scale


def pooled(pooler: Any, features: list[torch.Tensor], boxes: torch.Tensor, image_size: Sequence[int]) -> torch.Tensor:
    """The features inside each of the boxes [B,D,4], as [B·D,C,h,w]."""
    scales = pooler.scales or [pyramid_scale(level, image_size) for level in features]
    finest, coarsest = (int(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    mapper = LevelMapper(finest, coarsest, pooler.canonical_scale, pooler.canonical_level)
    levels = mapper([boxes.flatten(0, 1)]).clamp(0, len(features) - 1)

    def of_level(values: Sequence[float]) -> torch.Tensor:
        return torch.tensor(values, device=boxes.device)[levels][:, None]

    heights, widths = ([level.shape[axis] for level in features] for axis in (2, 3))
    *starts, total = accumulate((h * w for h, w in zip(heights, widths, strict=True)), initial=0)
    table = torch.cat([level.flatten(2) for level in features], 2).transpose(1, 2).flatten(0, 1)
    images = torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand(boxes.shape[:2]).reshape(-1, 1)
    first_pixels, width = of_level(starts) + images * total, of_level(widths)

    left, top, right, bottom = (boxes.flatten(0, 1) * of_level(scales)).split(1, 1)
    samples, (rows, columns) = pooler.sampling_ratio, pooler.output_size
    down = [_taps(top, bottom, rows, (n + 0.5) / samples, of_level(heights)) for n in range(samples)]
    across = [_taps(left, right, columns, (n + 0.5) / samples, width) for n in range(samples)]
    sums = []
    for (y, y_weights), (x, x_weights) in product(down, across):
        # Each is boxes × rows × columns × the four corners.
        pixels = (first_pixels[..., None] + y * width[..., None])[:, :, None, :, None] + x[:, None, :, None, :]
        weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
        sums.append(weights.reshape(-1, 1, 4) @ table[pixels.reshape(-1, 4)])
    mean = sum(sums[1:], sums[0]) / len(sums)
    return mean.view(-1, rows, columns, table.shape[1]).permute(0, 3, 1, 2)


def _taps(
    start: torch.Tensor, end: torch.Tensor, bins: int, within: float, length: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The two pixels around one sample of each bin, and their weights: boxes × bins × 2."""
    size = (end - start).clamp(min=1) / bins
    places = start + torch.arange(bins, device=start.device) * size + within * size
    last = (length - 1).float()
    # A sample that is over a pixel outside counts as zero.
    is_inside = (places >= -1) & (places <= last + 1)
    places = torch.minimum(torch.where(is_inside, places, 0).clamp(min=0), last)
    low = places.floor()
    pixels = torch.stack([low, torch.minimum(low + 1, last)], -1).long()
    return pixels, torch.stack([1 - (places - low), places - low], -1) * is_inside[..., None]
