"""Ultralytics' predictor as the reference of a check. Only a model of theirs leads here."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from halfpixel.answers import Answer, Task
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.preprocessing.pipeline import Placement


class Predictor:
    """The steps of their predictor around a module of this task, which is fed this height and width at most."""

    def __init__(self, model: Any, task: str, size: Sequence[int], *, is_rt_detr: bool) -> None:
        import ultralytics

        wrapper = ultralytics.RTDETR if is_rt_detr else ultralytics.YOLO
        # Without `retina_masks`, masks stay in the letterbox's pixels.
        options = {"task": task, "mode": "predict", "rect": True, "retina_masks": True, "save": False}
        self._predictor = wrapper.task_map.fget(None)[task]["predictor"](overrides=options)
        # Their own set-up would choose a device for the whole process, and fuse a copy of the model.
        self._predictor.model = SimpleNamespace(
            names=model.names,
            stride=max(int(model.stride.max()), 32),
            end2end=getattr(model, "end2end", False),
            kpt_shape=getattr(model.model[-1], "kpt_shape", None),
            format="pt",
            fp16=False,
        )
        self._predictor.imgsz, self._predictor.device, self._predictor.batch = list(size), "cpu", [[""]]
        self._model = model

    def preprocess(self, image: np.ndarray) -> Any:
        """What the model is fed for an RGB image."""
        return self._predictor.preprocess([np.ascontiguousarray(image[..., ::-1])])[0]

    def transforms(self) -> Any:
        """A classifier's own, if they are for its size."""
        from ultralytics.data.augment import classify_transforms

        own, size = getattr(self._model, "transforms", None), self._predictor.imgsz
        fits = own and np.all(np.equal(getattr(own.transforms[0], "size", size), size))
        return own if fits else classify_transforms(size)

    def postprocess(self, steps: Any, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
        import torch

        if steps.task is Task.DETECT:
            arguments = self._predictor.args
            arguments.conf, arguments.max_det = steps.confidence, steps.max_detections
            arguments.iou, arguments.agnostic_nms = steps.iou or 0, steps.class_agnostic
        # It reads only the sizes of the two images.
        fed = torch.empty(1, 0, *(each.size for each in placements))
        raw = np.empty([*([each.raw for each in placements] or (1, 1)), 0], np.uint8)
        given = [torch.tensor(y).float() for y in outputs.values()]
        (result,) = self._predictor.postprocess(given if given[1:] else given[0], fed, [raw])
        return _answer(result, steps)


def _answer(result: Any, steps: Any) -> Answer:
    if steps.task is Task.CLASSIFY:
        best = result.probs.data.topk(min(steps.top, len(result.probs.data)))
        return {"scores": best.values.numpy(), "labels": best.indices.numpy()}
    if steps.task is Task.DEPTH:
        return {"depth": result.depth.data.numpy()[None]}
    if steps.task is Task.SEGMENT:
        return {"labels": result.semantic_mask.data.long().numpy()[None]}
    boxes = result.boxes
    answer = {"boxes": boxes.xyxy.numpy(), "scores": boxes.conf.numpy(), "labels": boxes.cls.long().numpy()}
    if steps.keypoints is not None:
        answer["keypoints"] = result.keypoints.data.numpy()
    if steps.masks is not None:
        masks = np.zeros((0, *result.orig_shape), np.uint8) if result.masks is None else result.masks.data.numpy()
        answer["masks"] = masks.view(bool)
    return answer
