"""Seeded models that find something in a photo. With a library's own initial weights, every score ties."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from skimage import data
from torch import nn

from zoo import models

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")
_FITTED_SIZE = (320, 448)
# So many scores of each head pass the threshold, over all the photos.
_PASSING = 24
_GRAIN = 8


def photos(height: int, width: int) -> np.ndarray:
    """The real photographs that scikit-image ships, at this size, in NHWC."""
    pixels = np.stack([Image.fromarray(getattr(data, name)()).resize((width, height)) for name in PHOTOS])
    # Without a sensor's grain, a seeded model gives the boxes all over a flat sky the same score.
    grain = np.random.default_rng(0).integers(-_GRAIN, _GRAIN + 1, pixels.shape)
    return np.clip(pixels + grain, 0, 255).astype(np.uint8)


@torch.no_grad()
def _fitted(model: nn.Module, heads: Iterable[nn.Module] = (), threshold: float = 0.5) -> nn.Module:
    """With its BatchNorm fitted to the photos, and its heads scaled until a few of their scores pass the threshold."""
    images = torch.from_numpy(photos(*_FITTED_SIZE)).permute(0, 3, 1, 2) / 255
    models.fit_norms(model, images)
    logits: dict[Any, list[torch.Tensor]] = {head: [] for head in heads}
    hooks = [
        head.register_forward_hook(lambda head, _, y: logits[head].append(y.transpose(0, 1).flatten(1)))
        for head in logits
    ]
    for head in logits:
        head.bias.zero_()
    model(images)
    for hook, (head, seen) in zip(hooks, logits.items(), strict=True):
        hook.remove()
        # Each class gets the same mean and spread over the pixels.
        values = torch.cat(seen, 1)
        spread, mean = torch.std_mean(values, 1)
        least = ((values - mean[:, None]) / spread[:, None]).flatten().topk(_PASSING).values[-1]
        head.weight /= spread[:, None, None, None]
        head.bias += math.log(threshold / (1 - threshold)) - least - mean / spread
    return model


def _yolo(name: str) -> nn.Module:
    from ultralytics import YOLO

    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml").model
    return _fitted(model, [level[-1] for level in model.model[-1].cv3], 0.25)


def yolo11() -> nn.Module:
    return _yolo("yolo11n")


def yolo11_seg() -> nn.Module:
    return _yolo("yolo11n-seg")


def yolo11_pose() -> nn.Module:
    return _yolo("yolo11n-pose")


def segformer() -> nn.Module:
    torch.manual_seed(0)
    return _fitted(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=150)))


def _detector(name: str, **options: Any) -> Any:
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=5, **options)


def ssdlite() -> nn.Module:
    model = models.spread(_detector("ssdlite320_mobilenet_v3_large", score_thresh=0.8))
    return _fitted(model, [level[-1] for level in model.head.classification_head.module_list[:3]])


def retinanet() -> nn.Module:
    model = _detector("retinanet_resnet50_fpn", min_size=320, max_size=480)
    return _fitted(model, [model.head.classification_head.cls_logits], model.score_thresh)


def fcos() -> nn.Module:
    model = _detector("fcos_resnet50_fpn", min_size=320, max_size=480)
    return _fitted(model, [model.head.classification_head.cls_logits], model.score_thresh)


def faster_rcnn() -> nn.Module:
    return _fitted(models.spread(_detector("fasterrcnn_mobilenet_v3_large_320_fpn")))


def mask_rcnn() -> nn.Module:
    few = {"rpn_post_nms_top_n_test": 100, "box_detections_per_img": 20}
    return _fitted(models.spread(_detector("maskrcnn_resnet50_fpn", min_size=320, max_size=480, **few)))
