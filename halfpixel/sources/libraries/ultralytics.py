"""The stages of a model from Ultralytics, or of an ONNX file that it has exported: what its predictor does."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.values import real_inputs
from halfpixel.shapes.notation import parse_shape
from halfpixel.sources.libraries.ultralytics_predictor import Predictor
from halfpixel.sources.onnx.ultralytics import DAMAGED, with_stride
from halfpixel.sources.postprocessing.postprocessors import TRIED_SIZE, Postprocessor
from halfpixel.sources.preprocessing import torchvision
from halfpixel.sources.preprocessing.processors import Processor, is_a
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source

# The predictor's defaults. It moves the boxes of each class this far apart before its NMS.
_NMS = {"iou": 0.7, "class_offset": 7680, "max_candidates": 30000}
_CONFIDENCE, _DETECTIONS, _IMAGE_SIZE = 0.25, 300, 640
_TRIED_BOXES, _TRIED_PROTOTYPES = 50, 32
_FORMULA = (
    "Ultralytics' predictor needs their model, and not only its file, so the reference of the answer is our formula"
)


@dataclass(frozen=True)
class _Settings:
    """What their predictor asks of a model.

    Attributes:
        task: Their name for its task.
        size: The height and the width that it is fed, at most.
        stride: A letterbox pads only to a multiple of this. It is None where the size is fixed.
        names: Its classes.
        outputs: Its outputs that the predictor reads.
        has_colour: Whether it takes three channels.
        is_rt_detr: Whether it is their RT-DETR.
        ranks_boxes: Whether it gives each box with its score and its class, and needs no NMS.
        keypoints: The number of its keypoints, and of the values of each.
    """

    task: str
    size: Sequence[int]
    stride: int | None
    names: Mapping[int, str]
    outputs: Sequence[str]
    has_colour: bool
    is_rt_detr: bool
    ranks_boxes: bool
    keypoints: Sequence[int]


def preprocessing(model: Any) -> object:
    settings = _settings(model)
    steps = _pipeline(settings)
    if isinstance(model, ir.Model) or not settings.has_colour:
        return steps
    predictor = Predictor(network_of(model), settings.task, settings.size, is_rt_detr=settings.is_rt_detr)
    if settings.task != "classify":
        return Processor("Ultralytics' predictor", predictor.preprocess, [steps])
    transforms = torchvision.read(predictor.transforms())
    return replace(transforms, readings=[each | {"channels": "BGR"} for each in transforms.readings])


def postprocessing(model: Any, processor: object) -> Postprocessor:
    settings, name = _settings(model), "Ultralytics' predictor"
    steps = _postprocess(settings) | {"names": settings.names}
    if isinstance(model, ir.Model):
        return Postprocessor(name, [steps], notes=[_FORMULA])
    predictor = Predictor(network_of(model), settings.task, settings.size, is_rt_detr=settings.is_rt_detr)
    takes = ["confidence", "max_detections", "top", *([] if settings.ranks_boxes else ["iou", "class_agnostic"])]
    return Postprocessor(name, [steps], predictor.postprocess, takes, _tried_shapes(settings))


def load_as_exported(model: Any, request: Request, load: Callable[[Request], Source]) -> Source:
    """Their module with the ends and the metadata of their own export, so that their loader takes the file."""
    settings = _settings(model)
    shapes = request.shapes
    if not (request.states_inputs or request.artefact_inputs):
        shapes = (parse_shape([1, 3 if settings.has_colour else 1, *settings.size]),)
    elif isinstance(shapes, tuple) and settings.task != "classify":
        shapes = tuple(with_stride(spec, settings.stride or 1) for spec in shapes)
    request = replace(request, shapes=shapes, input_names=request.input_names or ("images",))
    if request.keep_outputs and request.keep_outputs != tuple(settings.outputs):
        return load(request)
    names = request.output_names or tuple(f"output{number}" for number in range(len(settings.outputs)))
    source = load(replace(request, keep_outputs=tuple(settings.outputs), output_names=names))

    declaration = source.declaration
    batch, channels, *size = next(iter(declaration.specs.values())).shape_at(
        declaration.runnable(declaration.largest())
    )
    stated: dict[str, object] = {
        "author": "Ultralytics",
        "task": settings.task,
        "head": type(model.model[-1]).__name__,
        "stride": settings.stride,
    }
    stated |= {"batch": batch, "channels": channels, "imgsz": size, "names": dict(settings.names)}
    stated |= {
        "end2end": settings.ranks_boxes and not settings.is_rt_detr,
        "args": {"dynamic": bool(declaration.variables)},
    }
    stated |= {"kpt_shape": list(settings.keypoints)} if settings.keypoints else {}
    source.metadata = {key: str(value) for key, value in stated.items()}
    return source


def network_of(model: Any) -> Any:
    """The module inside their `YOLO` and its like. Anything else stays as it is."""
    is_wrapper = any(kind.__module__ == "ultralytics.engine.model" for kind in type(model).__mro__)
    if is_wrapper and isinstance(model.model, str):
        raise HalfpixelError(f"this {type(model).__name__} only wraps {model.model}; give that file itself")
    return model.model if is_wrapper else model


def _settings(model: Any) -> _Settings:
    if isinstance(model, ir.Model):
        with failing_as(DAMAGED):
            return _of_file(model)
    with failing_as(f"{type(model).__name__} is no whole model of Ultralytics'"):
        return _of_module(network_of(model))


def _of_file(model: ir.Model) -> _Settings:
    metadata = model.metadata_props

    def literal(key: str, default: Any = None) -> Any:
        return ast.literal_eval(metadata[key]) if key in metadata else default

    height, width = literal("imgsz")
    shape = real_inputs(model.graph)[0].shape
    is_rt_detr = "RTDETR" in metadata.get("head", metadata.get("description", "")).upper().replace("-", "")
    return _Settings(
        task=metadata.get("task", "detect"),
        size=(height, width),
        stride=None if shape is None or shape.is_static(2) else max(literal("stride"), 1),
        names=literal("names", {}),
        outputs=[str(value.name) for value in model.graph.outputs],
        has_colour=literal("channels", 3) == 3,
        is_rt_detr=is_rt_detr,
        ranks_boxes=is_rt_detr or bool(literal("end2end") or literal("args", {}).get("nms")),
        keypoints=literal("kpt_shape", ()),
    )


def _of_module(model: Any) -> _Settings:
    from ultralytics.nn.tasks import guess_model_task

    task = getattr(model, "task", None) or guess_model_task(model)
    head, arguments = model.model[-1], getattr(model, "args", {})
    stride = max(int(model.stride.max()), 32)
    size = np.broadcast_to(dict(arguments).get("imgsz", _IMAGE_SIZE), 2)
    # Unless it is being exported, a head also gives what training needs.
    outputs = ["output"] if task in ("depth", "semantic") or head.export else ["output_0"]
    return _Settings(
        task=task,
        size=(-(-size // stride) * stride).tolist(),
        stride=stride,
        names=model.names,
        outputs=[f"{outputs[0]}_0", f"{outputs[0]}_1"] if task == "segment" else outputs,
        has_colour=model.yaml.get("channels", 3) == 3,
        is_rt_detr=is_a(head, "RTDETRDecoder"),
        ranks_boxes=is_a(head, "RTDETRDecoder") or getattr(model, "end2end", False),
        keypoints=getattr(head, "kpt_shape", ()),
    )


def _pipeline(settings: _Settings) -> dict[str, Any]:
    height, width = settings.size
    steps: dict[str, Any] = {"scale": 1 / 255, "layout": "NCHW"} | ({"channels": "BGR"} if settings.has_colour else {})
    if settings.task == "classify":
        resize = {"framework": "pillow", "resample": "BILINEAR"}
        sizing = {"shortest_edge": height} if height == width else {"resize": resize | {"size": [width, height]}}
        return steps | {"resize": resize, "crop": [height, width], "rounding": "torchvision"} | sizing
    if settings.is_rt_detr or settings.task == "depth":
        return steps | {"resize": {"framework": "opencv", "dsize": [width, height]}}
    return steps | {"resize": {"framework": "opencv"}, "letterbox": [height, width], "pad_to_multiple": settings.stride}


def _postprocess(settings: _Settings) -> dict[str, Any]:
    output = settings.outputs[0]
    match settings.task:
        case "classify":
            return {"task": "classify", "output": output, "activation": "none"}
        case "depth":
            return {"task": "depth", "output": output, "align_corners": True, "via_input": True, "geometry": "stretch"}
        case "semantic":
            return {"task": "segment", "output": output, "via_input": True, "geometry": "letterbox"}
        case "detect" | "segment" | "pose":
            return _detection(settings)
    raise HalfpixelError(f"postprocess has no steps for Ultralytics' task '{settings.task}'")


def _detection(settings: _Settings) -> dict[str, Any]:
    output = settings.outputs[0]
    steps = {"task": "detect", "boxes": f"{output}[:4]", "confidence": _CONFIDENCE, "max_detections": _DETECTIONS}
    if settings.ranks_boxes:
        end = 6
        steps |= {"scores": f"{output}[4]", "labels": f"{output}[5]", "box_format": "xyxy", "geometry": "letterbox"}
    else:
        end = 4 + len(settings.names)
        steps |= {
            "scores": f"{output}[4:{end}]",
            "layout": "BCN",
            "box_format": "cxcywh",
            "geometry": "letterbox",
            **_NMS,
        }
    if settings.is_rt_detr:
        steps |= {"box_format": "cxcywh", "normalized": True, "geometry": "stretch", "clip": False}
    if settings.task == "segment":
        steps |= {"masks": f"{output}[{end}:]", "prototypes": settings.outputs[-1]}
    if settings.task == "pose":
        steps |= {"keypoints": f"{output}[{end}:]", "keypoint_size": settings.keypoints[1]}
    return steps


def _tried_shapes(settings: _Settings) -> dict[str, Sequence[int]]:
    coarse = [length // 4 for length in TRIED_SIZE]
    classes, output = len(settings.names), settings.outputs[0]
    if settings.task in ("classify", "depth", "semantic"):
        return {
            output: {"classify": (1, classes), "depth": (1, 1, *coarse), "semantic": (1, 3, *coarse)}[settings.task]
        }
    extra = {"segment": _TRIED_PROTOTYPES, "pose": int(np.prod(settings.keypoints))}.get(settings.task, 0)
    rows = (1, _TRIED_BOXES, 6 + extra) if settings.ranks_boxes else (1, 4 + classes + extra, _TRIED_BOXES)
    prototypes = {settings.outputs[-1]: (1, extra, *coarse)} if settings.task == "segment" else {}
    return {output: rows, **prototypes}
