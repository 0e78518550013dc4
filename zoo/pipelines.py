"""The models that go from a raw frame to their answer, and each library's own way there, as its manual has it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import nn

from halfpixel.answers import Answer, Task, best_first
from halfpixel.sources.hubs import HubModel

# A library's pipeline for one frame. The second argument runs the network.
Pipeline = Callable[[np.ndarray, Callable[..., Any]], Answer]


def of_ultralytics(model: Any) -> Pipeline:
    from ultralytics import YOLO

    wrapper = YOLO(model.yaml["yaml_file"])
    wrapper.model = model
    options = {"verbose": False, "retina_masks": True}
    wrapper.predict(np.zeros((32, 32, 3), np.uint8), **options)

    def answer(frame: np.ndarray, network: Callable[..., Any]) -> Answer:
        wrapper.predictor.inference = wrapper.predictor.model if network is model else network
        (result,) = wrapper.predict(frame, **options)
        found = {"boxes": result.boxes.xyxy, "scores": result.boxes.conf, "labels": result.boxes.cls.long()}
        if wrapper.task == "segment":
            found["masks"] = result.masks.data.bool() if result.masks else torch.zeros(0, *frame.shape[:2]).bool()
        if wrapper.task == "pose":
            found["keypoints"] = result.keypoints.data
        return {name: y.numpy() for name, y in found.items()}

    return answer


def of_transformers(model: Any) -> Pipeline:
    import transformers

    kind = type(model).__name__
    if model.name_or_path:
        processor = transformers.AutoImageProcessor.from_pretrained(model.name_or_path)
    else:
        processor = transformers.DPTImageProcessor() if "Depth" in kind else transformers.SegformerImageProcessor()

    def answer(frame: np.ndarray, network: Callable[..., Any]) -> Answer:
        outputs, sizes = network(processor(images=frame, return_tensors="pt")["pixel_values"]), [frame.shape[:2]]
        if "Depth" in kind:
            (found,) = processor.post_process_depth_estimation(outputs, sizes)
            return {"depth": found["predicted_depth"].numpy()[None]}
        if "Segmentation" in kind:
            return {"labels": processor.post_process_semantic_segmentation(outputs, sizes)[0].numpy()[None]}
        (found,) = processor.post_process_object_detection(outputs, target_sizes=sizes)
        return best_first({name: y.numpy() for name, y in found.items()})

    return answer


def of_torchvision(model: Any) -> Pipeline:
    def answer(frame: np.ndarray, network: Callable[..., Any]) -> Answer:
        (found,) = network(torch.from_numpy(frame).permute(2, 0, 1)[None] / 255)
        masks = {"masks": found["masks"][:, 0] > 0.5} if "masks" in found else {}
        return {name: y.numpy() for name, y in (found | masks).items()}

    return answer


def of_timm(model: Any) -> Pipeline:
    import timm
    from PIL import Image

    transforms = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def answer(frame: np.ndarray, network: Callable[..., Any]) -> Answer:
        best = network(transforms(Image.fromarray(frame))[None])[0].softmax(0).topk(5)
        return {"scores": best.values.numpy(), "labels": best.indices.numpy()}

    return answer


@dataclass(frozen=True)
class Deployed:
    """A model with both of its stages.

    Attributes:
        name: The architecture.
        source: Its name on the command line.
        task: Its kind of answer.
        pipeline_of: Gives its library's pipeline.
        batch: The largest number of frames, if it takes a batch.
    """

    name: str
    source: str
    task: Task
    pipeline_of: Callable[[Any], Pipeline]
    batch: int | None = None

    @property
    def has_real_weights(self) -> bool:
        return not self.source.startswith("zoo.")

    @property
    def shape(self) -> str:
        return f"u8[{f'1..{self.batch},' if self.batch else ''}360..720,480..1280,3]"

    @property
    def arguments(self) -> list[str]:
        """What follows `halfpixel convert`."""
        return [self.source, "--preprocess", "auto", "--postprocess", "auto", "--shape", self.shape]

    def load(self) -> nn.Module:
        if named := HubModel.named_by(self.source):
            return named.pretrained.module.eval()
        module, function = self.source.split(":")
        return getattr(import_module(module), function)()


DEPLOYED = [
    Deployed("ResNet-18", "timm:resnet18.a1_in1k", Task.CLASSIFY, of_timm),
    Deployed("DETR", "hf:facebook/detr-resnet-50", Task.DETECT, of_transformers),
    Deployed("YOLO11n", "zoo.finding:yolo11", Task.DETECT, of_ultralytics, batch=3),
    Deployed("YOLO11n-seg", "zoo.finding:yolo11_seg", Task.DETECT, of_ultralytics, batch=2),
    Deployed("YOLO11n-pose", "zoo.finding:yolo11_pose", Task.DETECT, of_ultralytics, batch=3),
    Deployed("SegFormer-B0", "zoo.finding:segformer", Task.SEGMENT, of_transformers),
    Deployed("Depth Anything", "zoo.models:depth_anything", Task.DEPTH, of_transformers),
    Deployed("SSDLite", "zoo.finding:ssdlite", Task.DETECT, of_torchvision),
    Deployed("RetinaNet", "zoo.finding:retinanet", Task.DETECT, of_torchvision),
    Deployed("FCOS", "zoo.finding:fcos", Task.DETECT, of_torchvision),
    Deployed("Faster R-CNN", "zoo.finding:faster_rcnn", Task.DETECT, of_torchvision),
    Deployed("Mask R-CNN", "zoo.finding:mask_rcnn", Task.DETECT, of_torchvision),
]
