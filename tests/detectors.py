"""torchvision's five detectors on a backbone of a few channels, with seeded weights."""

from collections import OrderedDict
from functools import partial

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, mask_rcnn, ssdlite
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign

WIDTH, CLASSES = 32, 4
SIZES = {"min_size": 96, "max_size": 128}


class Pyramid(nn.Module):
    out_channels = WIDTH

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, WIDTH, 8, 8), nn.Conv2d(WIDTH, WIDTH, 3, 2, 1)

    def forward(self, x):
        fine = self.fine(x)
        return OrderedDict({"0": fine, "1": self.coarse(fine)})


def _ssd():
    anchors = DefaultBoxGenerator([[2], [2]])
    head = ssdlite.SSDLiteHead([WIDTH] * 2, anchors.num_anchors_per_location(), CLASSES, nn.BatchNorm2d)
    return detection.ssd.SSD(Pyramid(), anchors, (64, 64), CLASSES, head=head, score_thresh=0.3)


def _retinanet():
    anchors = AnchorGenerator([(16,), (32,)], [(0.5, 2)] * 2)
    return detection.RetinaNet(Pyramid(), CLASSES, anchor_generator=anchors, score_thresh=0.03, **SIZES)


def _fcos():
    return detection.FCOS(Pyramid(), CLASSES, anchor_generator=AnchorGenerator([(8,), (16,)], [(1,)] * 2), **SIZES)


def _rcnn(kind, **parts):
    return kind(
        Pyramid(),
        rpn_anchor_generator=AnchorGenerator([(16,), (32,)], [(0.5, 2)] * 2),
        rpn_post_nms_top_n_test=40,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=32),
        box_head=faster_rcnn.TwoMLPHead(WIDTH * 9, WIDTH),
        box_predictor=faster_rcnn.FastRCNNPredictor(WIDTH, CLASSES),
        box_detections_per_img=12,
        **parts,
        **SIZES,
    )


def _mask_rcnn():
    return _rcnn(
        detection.MaskRCNN,
        mask_roi_pool=MultiScaleRoIAlign(["0", "1"], 4, 2, canonical_scale=32),
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [8], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(8, 8, CLASSES),
    )


_BUILDERS = {
    "SSDLite": _ssd,
    "RetinaNet": _retinanet,
    "FCOS": _fcos,
    "Faster R-CNN": partial(_rcnn, detection.FasterRCNN),
    "Mask R-CNN": _mask_rcnn,
}
NAMES = list(_BUILDERS)


def detector(name):
    """Its weights are larger than torchvision's own, with which all scores tie."""
    torch.manual_seed(0)
    model = _BUILDERS[name]()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    if name == "RetinaNet":
        nn.init.constant_(model.head.classification_head.cls_logits.bias, -3.7)
    return model.eval()
