"""PyTorch operators of our own. A trace records each as one call, and runs its kernel when it is confirmed."""

import math

import torch

from halfpixel.sources.torch.internals.dispatch import Operator

# The ONNX domain of the placeholders that `network_output` and `nms` become.
DOMAIN = "halfpixel.detectors"

_LIBRARY = torch.library.Library("halfpixel", "DEF")


def _defined(schema: str, kernel: object) -> Operator:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    return getattr(torch.ops.halfpixel, name).default


def _batched_nms(boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, iou: float) -> torch.Tensor:
    from torchvision.ops import batched_nms

    return batched_nms(boxes, scores, classes, iou)


def _nms(
    boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, iou: float, most: int
) -> tuple[torch.Tensor, torch.Tensor]:
    indices, counts = classes.new_zeros(len(boxes), most), classes.new_zeros(len(boxes))
    for image in range(len(boxes)):
        (rows,) = torch.where(scores[image] > -math.inf)
        kept = rows[_batched_nms(boxes[image, rows], scores[image, rows], classes[image, rows], iou)][:most]
        indices[image, : len(kept)], counts[image] = kept, len(kept)
    return indices, counts


# Says that `x` is the network's output of this name. With the `images` beside it, a trace records a constant too.
network_output = _defined("network_output(Tensor x, Tensor images, str name) -> Tensor", lambda x, *_: x.clone())
# `graph.nms.non_max_suppression`.
nms = _defined("nms(Tensor boxes, Tensor scores, Tensor classes, float iou, int most) -> (Tensor, Tensor)", _nms)
# torchvision's function, whose own code branches on the number of boxes.
batched_nms = _defined("batched_nms(Tensor boxes, Tensor scores, Tensor classes, float iou) -> Tensor", _batched_nms)
