"""A detector up to its first threshold: its own transform, backbone, heads and anchors, for a whole batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import permute_and_flatten

Outputs = dict[str, torch.Tensor]


class DetectorNetwork(torch.nn.Module):  # type: ignore[misc]
    """Gives, for each level of the pyramid, `logits`, `deltas` and `anchors`, with one row for each anchor.

    FCOS has `centerness` too, and an R-CNN the `features` that it pools from. `sizes` has the width and the height of
    the resized image, and then those of the given one.
    """

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: torch.Tensor | Sequence[torch.Tensor]) -> Outputs:
        return self.outputs_for(as_batch(images))[0]

    def outputs_for(self, images: torch.Tensor) -> tuple[Outputs, Sequence[int]]:
        """The outputs, and the height and the width of the resized image."""
        detector, transform, batch = self.detector, self.detector.transform, images.shape[0]
        # The transform takes one image at a time, so here the batch is that image's channels.
        resized, _ = transform.resize(transform.normalize(images).flatten(0, 1))
        padded = transform.batch_images([resized], transform.size_divisible)[0].unflatten(0, (batch, -1))
        features = detector.backbone(padded)
        features = {"0": features} if torch.is_tensor(features) else features

        is_rcnn = isinstance(detector, detection.FasterRCNN)
        levels = list(features.values())
        generator = (detector.rpn if is_rcnn else detector).anchor_generator
        (anchors,) = generator(ImageList(padded, [resized.shape[-2:]]), levels)
        counts = [
            x.shape[2] * x.shape[3] * n for x, n in zip(levels, generator.num_anchors_per_location(), strict=False)
        ]
        if isinstance(detector, detection.ssd.SSD):
            counts = [anchors.shape[0]]
        parts = _proposal_heads(detector, levels) if is_rcnn else _heads(detector, levels, counts)
        parts["anchors"] = anchors.expand(batch, -1, -1).split(counts, 1)
        if is_rcnn:
            parts["features"] = [features[name] for name in pooled_levels(detector, list(features))]

        outputs = {f"{name}_{level}": y for name, tensors in parts.items() for level, y in enumerate(tensors)}
        # They are counted, since TensorRT fails on a resize's computed size that is also read as a number.
        lengths = resized.shape[2], resized.shape[1], images.shape[3], images.shape[2]
        sizes = torch.stack([torch.ones(length, device=images.device).sum() for length in lengths]).long()
        return outputs | {"sizes": sizes.expand(batch, 4)}, resized.shape[-2:]


def as_batch(images: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    """A detector takes a batch, or a list of images."""
    return images if isinstance(images, torch.Tensor) else torch.stack(list(images))


def by_level(outputs: Outputs, name: str) -> list[torch.Tensor]:
    return [y for key, y in outputs.items() if key.startswith(f"{name}_")]


def pooled_levels(detector: Any, names: Sequence[str] | None = None) -> list[str]:
    """The names of the features that an R-CNN's heads read, among those that the backbone has."""
    return [name for name in detector.roi_heads.box_roi_pool.featmap_names if names is None or name in names]


def _heads(detector: Any, levels: list[torch.Tensor], counts: list[int]) -> dict[str, Sequence[torch.Tensor]]:
    names = {"cls_logits": "logits", "bbox_regression": "deltas", "bbox_ctrness": "centerness"}
    return {names[name]: y.split(counts, 1) for name, y in detector.head(levels).items()}


def _proposal_heads(detector: Any, levels: list[torch.Tensor]) -> dict[str, Sequence[torch.Tensor]]:
    def rows(y: torch.Tensor, width: int) -> Any:
        return permute_and_flatten(y, y.shape[0], y.shape[1] // width, width, *y.shape[2:])

    logits, deltas = detector.rpn.head(levels)
    return {"logits": [rows(y, 1) for y in logits], "deltas": [rows(y, 4) for y in deltas]}
