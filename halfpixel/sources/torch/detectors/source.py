"""A torchvision detector as a network and a postprocessing. The reference of each is the detector's own code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torchvision.models import detection

from halfpixel.answers import Answer, best_first
from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import replace_node
from halfpixel.graph.metadata import NETWORK_OUTPUT_KEY
from halfpixel.graph.nms import non_max_suppression
from halfpixel.graph.values import label, names_in
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source
from halfpixel.sources.torch import own_operators
from halfpixel.sources.torch.detectors.fixed_shapes import FixedShapeDetector
from halfpixel.sources.torch.detectors.network import DetectorNetwork, Outputs, by_level, pooled_levels
from halfpixel.sources.torch.internals.modules import has_forward_hook
from halfpixel.sources.torch.isolation.copying import copy_model
from halfpixel.sources.torch.model import ModuleSource
from halfpixel.sources.torch.tensors import device_of, to_tensor

_KINDS = (detection.ssd.SSD, detection.RetinaNet, detection.FCOS, detection.FasterRCNN)
# The keys of `postprocess`, and the attributes that they stand for.
_SETTINGS = {"confidence": "score_thresh", "iou": "nms_thresh", "max_detections": "detections_per_img"}
# The methods that `FixedShapeDetector` stands in for.
_REPLACED = ("forward", "postprocess", "postprocess_detections", "filter_proposals")
_WITHOUT = "convert it without postprocess"


class Detector:
    """A copy of the user's detector. Each method takes the `settings` to run it with."""

    def __init__(self, model: Any) -> None:
        _require_plain(model)
        self._model: Any = copy_model(model)[0].eval()
        self._heads = self._model.roi_heads if isinstance(model, detection.FasterRCNN) else self._model
        self._scales = [(pooler, pooler.scales) for pooler in _poolers(self._model)]

    def settings(self) -> dict[str, Any]:
        kind = next(kind for kind in _KINDS if isinstance(self._model, kind))
        return {"built_in": kind.__name__} | {key: getattr(self._heads, name) for key, name in _SETTINGS.items()}

    def load(self, settings: Mapping[str, Any], request: Request, label: str) -> Source:
        return _DetectorSource(self._with(settings), request, label)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def answers(self, settings: Mapping[str, Any], inputs: Tensors) -> list[Answer]:
        """What the detector gives when it is called as a whole."""
        images = [self._tensor(image) for x in inputs.values() for image in (x if x.ndim == 4 else [x])]
        return [best_first(_answer(each)) for each in self._with(settings)(images)]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def answer(self, settings: Mapping[str, Any], outputs: Tensors) -> Answer:
        """What it makes of these outputs of its network, for one image."""
        model, tensors = self._with(settings), {name: self._tensor(y) for name, y in outputs.items()}
        resized, given = ([tuple(size)] for size in outputs["sizes"].reshape(2, 2)[:, ::-1].tolist())
        stages = _two_stages if isinstance(model, detection.FasterRCNN) else _one_stage
        return _answer(model.transform.postprocess(stages(model, tensors, resized), resized, given)[0])

    def _with(self, settings: Mapping[str, Any]) -> Any:
        for key, name in _SETTINGS.items():
            setattr(self._heads, name, settings[key])
        # A pooler keeps the scales of its first image.
        for pooler, scales in self._scales:
            pooler.scales = scales
        return self._model

    def _tensor(self, x: np.ndarray) -> torch.Tensor:
        return to_tensor(x).to(device_of(self._model))


class _DetectorSource(ModuleSource):
    """It runs as far as the network's outputs, and exports the whole detector."""

    def __init__(self, detector: Any, request: Request, label: str) -> None:
        super().__init__(DetectorNetwork(detector), request, label)
        self._whole = ModuleSource(FixedShapeDetector(detector), request, label)

    def export(self, opset: int) -> Export:
        export = self._whole.export(opset)
        self._branch_paths = self._whole.branch_paths()
        _write_own_operators(export.model)
        return export


def _write_own_operators(model: ir.Model) -> None:
    """They are placeholders until now, so that the optimiser moves nothing across the end of the network."""
    taken = names_in(model.graph.all_nodes())
    for node in [node for node in model.graph.all_nodes() if node.domain == own_operators.DOMAIN]:
        builder = NodeBuilder(label(node), model.opset_imports[""], taken=taken)
        inputs, attributes = [builder.tensor(value) for value in node.inputs if value], node.attributes
        if node.op_type == "network_output":
            replace_node(node, inputs[0], metadata={NETWORK_OUTPUT_KEY: str(attributes.get_string("name"))})
        else:
            iou, most = float(attributes["iou"].value), attributes["most"].value
            selection = non_max_suppression(inputs[0], inputs[1], inputs[2], iou, int(most))
            replace_node(node, selection.indices, selection.count)
    model.opset_imports.pop(own_operators.DOMAIN, None)


def _one_stage(model: Any, outputs: Outputs, sizes: list[Any]) -> Any:
    names = {"cls_logits": "logits", "bbox_regression": "deltas", "bbox_ctrness": "centerness"}
    heads = {key: by_level(outputs, name) for key, name in names.items()}
    anchors = [level[0] for level in by_level(outputs, "anchors")]
    if isinstance(model, detection.ssd.SSD):
        return model.postprocess_detections({key: levels[0] for key, levels in heads.items() if levels}, anchors, sizes)
    return model.postprocess_detections(heads, [anchors], sizes)


def _two_stages(model: Any, outputs: Outputs, sizes: list[Any]) -> Any:
    logits, deltas, anchors = (torch.cat(by_level(outputs, name), 1)[0] for name in ("logits", "deltas", "anchors"))
    boxes = model.rpn.box_coder.decode(deltas, [anchors]).view(1, -1, 4)
    counts = [level.shape[1] for level in by_level(outputs, "logits")]
    proposals, _ = model.rpn.filter_proposals(boxes, logits, sizes, counts)
    features = dict(zip(pooled_levels(model), by_level(outputs, "features"), strict=False))
    return model.roi_heads(features, proposals, sizes)[0]


def _answer(found: Outputs) -> Answer:
    answer = {name: as_array(found[name]) for name in ("boxes", "scores", "labels")}
    return answer | ({"masks": as_array(found["masks"][:, 0] > 0.5)} if "masks" in found else {})


def _poolers(model: Any) -> list[Any]:
    if not isinstance(model, detection.FasterRCNN):
        return []
    return [pooler for pooler in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool) if pooler is not None]


def _require_plain(model: Any) -> None:
    """Refuse a detector that does anything other than what `FixedShapeDetector` does."""
    name, is_rcnn = type(model).__name__, isinstance(model, detection.FasterRCNN)
    if not isinstance(model, _KINDS) or (is_rcnn and model.roi_heads.has_keypoint()):
        raise HalfpixelError(f"{name} is no SSD, RetinaNet, FCOS, Faster R-CNN or Mask R-CNN; {_WITHOUT}")
    poolers = _poolers(model)
    for part in (model, model.transform, *([model.rpn, model.roi_heads] if is_rcnn else []), *poolers):
        methods = [getattr(part, method) for method in _REPLACED if hasattr(part, method)]
        is_plain = all(getattr(each, "__module__", "").startswith("torchvision.") for each in methods)
        if has_forward_hook(part) or not is_plain:
            raise HalfpixelError(f"the {type(part).__name__} of this {name} has code or hooks of its own; {_WITHOUT}")
    if any(pooler.sampling_ratio < 1 or pooler.featmap_names != poolers[0].featmap_names for pooler in poolers):
        raise HalfpixelError(f"the poolers of this {name} need a sampling_ratio, and the same levels; {_WITHOUT}")
