"""A whole detector, in which each list of boxes has a fixed length. A row without a box scores minus infinity."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torchvision.models import detection

from halfpixel.answers import COUNT
from halfpixel.sources.torch.detectors.network import DetectorNetwork, Outputs, as_batch, by_level
from halfpixel.sources.torch.detectors.pooling import pooled
from halfpixel.sources.torch.own_operators import network_output, nms
from halfpixel.sources.torch.pasting import pasted

# `RoIHeads.postprocess_detections` drops a box that is narrower than this.
_LEAST_SIDE = 1e-2


class _Boxes(NamedTuple):
    """Corners [B,N,4], and a score and a class for each."""

    boxes: torch.Tensor
    scores: torch.Tensor
    labels: torch.Tensor

    @property
    def is_real(self) -> torch.Tensor:
        return self.scores > -math.inf

    def only(self, is_kept: torch.Tensor) -> "_Boxes":
        return self._replace(scores=self.scores.masked_fill(~is_kept, -math.inf))

    def at_least(self, side: float) -> "_Boxes":
        sides = self.boxes[..., 2:] - self.boxes[..., :2]
        return self.only((sides[..., 0] >= side) & (sides[..., 1] >= side))

    def clipped(self, sizes: torch.Tensor) -> "_Boxes":
        return self._replace(boxes=torch.minimum(self.boxes.clamp(min=0), _for_corners(sizes[:, :2])))

    def suppressed(self, iou: float, most: int) -> "_Boxes":
        indices, count = nms(self.boxes, self.scores, self.labels, iou, most)
        kept = _Boxes(_rows(self.boxes, indices), self.scores.gather(1, indices), self.labels.gather(1, indices))
        return kept.only(torch.arange(most, device=count.device) < count[:, None])


class FixedShapeDetector(DetectorNetwork):
    """Gives the outputs of `detect`, in the pixels of the given image."""

    def forward(self, images: torch.Tensor | Sequence[torch.Tensor]) -> Outputs:
        images, detector = as_batch(images), self.detector
        outputs, resized = self.outputs_for(images)
        outputs = {name: network_output(y, images, name) for name, y in outputs.items()}
        sizes = outputs["sizes"]
        if isinstance(detector, detection.FasterRCNN):
            found = _classified(detector.roi_heads, outputs, _proposals(detector.rpn, outputs), resized)
        else:
            ranked = _by_class if isinstance(detector, detection.ssd.SSD) else _by_level
            candidates = ranked(detector, outputs)
            passing = candidates.only(candidates.scores > detector.score_thresh)
            found = passing.clipped(sizes).suppressed(detector.nms_thresh, detector.detections_per_img)

        is_real = found.is_real
        scales = _for_corners(sizes[:, 2:].float() / sizes[:, :2].float())
        boxes = torch.where(is_real[..., None], found.boxes * scales, 0)
        answer = {COUNT: is_real.float().sum(1).long(), "boxes": boxes}
        answer |= {"scores": torch.where(is_real, found.scores, 0), "labels": torch.where(is_real, found.labels, 0)}
        if isinstance(detector, detection.FasterRCNN) and detector.roi_heads.has_mask():
            masks = _masks(detector.roi_heads, outputs, found, resized) * is_real.flatten()[:, None, None, None]
            in_image = pasted(masks, boxes.flatten(0, 1), images.shape[2:]) > 0.5
            answer["masks"] = in_image.squeeze(1).unflatten(0, boxes.shape[:2])
        return answer


def _by_class(ssd: Any, outputs: Outputs) -> _Boxes:
    """The best boxes of each class but the background."""
    boxes = _decoded(ssd.box_coder, outputs["deltas_0"], outputs["anchors_0"])
    scores = outputs["logits_0"].softmax(-1)[..., 1:].transpose(1, 2)
    scores, indices = scores.topk(min(ssd.topk_candidates, scores.shape[2]))
    labels = 1 + torch.arange(scores.shape[1], device=scores.device)[:, None].expand_as(indices)
    return _Boxes(_rows(boxes, indices.flatten(1)), scores.flatten(1), labels.flatten(1))


def _by_level(detector: Any, outputs: Outputs) -> _Boxes:
    """The best pairs of a box and a class on each level, as RetinaNet and FCOS take them."""
    levels = []
    for level, logits in enumerate(by_level(outputs, "logits")):
        scores, classes = logits.sigmoid(), logits.shape[2]
        if isinstance(detector, detection.FCOS):
            scores = (scores * outputs[f"centerness_{level}"].sigmoid()).sqrt()
        scores, indices = _best(scores.flatten(1), detector.topk_candidates)
        rows = indices.div(classes, rounding_mode="trunc")
        levels.append(_Boxes(_decoded_rows(detector.box_coder, outputs, level, rows), scores, indices - rows * classes))
    return _joined(levels)


def _proposals(rpn: Any, outputs: Outputs) -> _Boxes:
    """`RegionProposalNetwork.filter_proposals`. Each level is a class of its NMS."""
    levels = []
    for level, logits in enumerate(by_level(outputs, "logits")):
        best, rows = _best(logits.flatten(1), rpn.pre_nms_top_n())
        boxes = _decoded_rows(rpn.box_coder, outputs, level, rows)
        levels.append(_Boxes(boxes, best.sigmoid(), torch.full_like(rows, level)).only(best > -math.inf))
    found = _joined(levels).clipped(outputs["sizes"]).at_least(rpn.min_size)
    return found.only(found.scores >= rpn.score_thresh).suppressed(rpn.nms_thresh, rpn.post_nms_top_n())


def _classified(heads: Any, outputs: Outputs, proposals: _Boxes, resized: Sequence[int]) -> _Boxes:
    """`RoIHeads.postprocess_detections`."""
    features = pooled(heads.box_roi_pool, by_level(outputs, "features"), proposals.boxes, resized)
    logits, deltas = heads.box_predictor(heads.box_head(features))
    shape = (*proposals.scores.shape, logits.shape[1])
    boxes = heads.box_coder.decode_single(deltas, proposals.boxes.flatten(0, 1)).view(*shape, 4)[:, :, 1:]
    scores = logits.softmax(-1).view(shape)[..., 1:]
    labels = torch.arange(1, shape[2], device=scores.device).expand_as(scores)
    is_passing = (scores > heads.score_thresh) & proposals.is_real[..., None]
    found = _Boxes(boxes.flatten(1, 2), scores.flatten(1), labels.flatten(1)).only(is_passing.flatten(1))
    return found.clipped(outputs["sizes"]).at_least(_LEAST_SIDE).suppressed(heads.nms_thresh, heads.detections_per_img)


def _masks(heads: Any, outputs: Outputs, found: _Boxes, resized: Sequence[int]) -> torch.Tensor:
    """The probabilities inside each box, for its own class: [B·D,1,h,w]."""
    features = pooled(heads.mask_roi_pool, by_level(outputs, "features"), found.boxes, resized)
    logits = heads.mask_predictor(heads.mask_head(features))
    return logits.gather(1, found.labels.view(-1, 1, 1, 1).expand(-1, 1, *logits.shape[2:])).sigmoid()


def _best(scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The largest in each row, and their indices. They are so many however short the rows are."""
    best, indices = torch.nn.functional.pad(scores, (0, count), value=-math.inf).topk(count)
    return best, indices.clamp(max=scores.shape[1] - 1)


def _decoded(coder: Any, deltas: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
    decode = getattr(coder, "decode_single", coder.decode)
    return decode(deltas.flatten(0, 1), anchors.flatten(0, 1)).view(deltas.shape)


def _decoded_rows(coder: Any, outputs: Outputs, level: int, rows: torch.Tensor) -> torch.Tensor:
    # Every image has the same anchors. TensorRT fails on a GatherElements of those where sizes vary.
    anchors = outputs[f"anchors_{level}"][0].index_select(0, rows.flatten()).view(*rows.shape, 4)
    return _decoded(coder, _rows(outputs[f"deltas_{level}"], rows), anchors)


def _rows(boxes: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))


def _joined(levels: Sequence[_Boxes]) -> _Boxes:
    return _Boxes(*(torch.cat(parts, 1) for parts in zip(*levels, strict=True)))


def _for_corners(x_and_y: torch.Tensor) -> torch.Tensor:
    """[B,2] as [B,1,4]."""
    return torch.cat([x_and_y, x_and_y], 1)[:, None].float()
