"""torchvision's `paste_masks_in_image` without its loop, which resizes each mask to a size that hangs on data."""

from collections.abc import Sequence

import torch


def pasted(masks: torch.Tensor, boxes: torch.Tensor, img_shape: Sequence[int], padding: int = 1) -> torch.Tensor:
    """Masks [N,1,m,m], each resized into its box in an image of zeros."""
    from torchvision.models.detection.roi_heads import expand_boxes, expand_masks

    masks, scale = expand_masks(masks, padding)
    left, top, right, bottom = expand_boxes(boxes, scale).trunc()[:, None, None].split(1, -1)
    down = _weights(top, bottom, img_shape[0], masks.shape[2])
    across = _weights(left, right, img_shape[1], masks.shape[3])
    return down @ masks @ across.transpose(2, 3)


def _weights(first: torch.Tensor, last: torch.Tensor, length: int, source: int) -> torch.Tensor:
    """The matrix of a bilinear resize from `source` pixels to those from the first to the last of an axis."""
    pixels = torch.arange(length, device=first.device).float()[:, None]
    # A number over a tensor would be a product with its reciprocal, which rounds twice.
    scale = torch.full_like(first, source) / (last - first + 1).clamp(min=1)
    places = (scale * (pixels - first + 0.5) - 0.5).clamp(0, source - 1)
    weights = (1 - (places - torch.arange(source, device=first.device)).abs()).clamp(min=0)
    return weights * ((pixels >= first) & (pixels <= last))
