"""The stages of a `transformers` model: its image processor, and that processor's `post_process_*`."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import Any

from halfpixel.answers import Answer
from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.hubs import huggingface
from halfpixel.sources.libraries.classifiers import classifier
from halfpixel.sources.postprocessing.postprocessors import Postprocessor
from halfpixel.sources.postprocessing.steps import Detect, Steps
from halfpixel.sources.preprocessing.pipeline import Placement
from halfpixel.sources.preprocessing.processors import is_a
from halfpixel.sources.preprocessing.transformers import read

# The numbers of classes and of queries, and the size of a map, on which a processor is tried.
_CLASSES, _QUERIES, _MAP = 5, 7, (24, 32)
# Mask2Former's processor takes every mask to this size first.
_MASK_SIZE = 384


def preprocessing(model: Any) -> object:
    processor = _processor(model)
    if model.name_or_path:
        return processor
    note = f"the model was not loaded from a folder or a hub, so its processor is a default {type(processor).__name__}"
    return replace(read(processor), notes=(note,))


def _processor(model: Any) -> object:
    """The processor that is saved beside the model. One that was built from a configuration has its class's default."""
    if model.name_or_path:
        return huggingface.load_preprocessing(model.name_or_path)
    return huggingface.default_preprocessing(model.config)


def postprocessing(model: Any, processor: object) -> Postprocessor:
    kinds, config = " ".join(kind.__name__ for kind in type(model).__mro__), model.config
    names = config.id2label or {}
    if "ForImageClassification" in kinds:
        # As in their pipeline for the task.
        is_multi_label = config.problem_type == "multi_label_classification" or config.num_labels == 1
        return classifier("logits", names, "sigmoid" if is_multi_label else "softmax")
    processor = processor if is_a(processor, "BaseImageProcessor") else _processor(model)
    if "ForObjectDetection" in kinds:
        return _detector(_method(processor, "object_detection"), config)
    if "ForDepthEstimation" in kinds:
        return _depth_estimator(_method(processor, "depth_estimation"))
    if "ForSemanticSegmentation" in kinds:
        return _segmenter(_method(processor, "semantic_segmentation"), names)
    if "Segmentation" in kinds:
        outputs = ("logits", "pred_masks") if "DetrFor" in kinds else ("class_queries_logits", "masks_queries_logits")
        return _query_segmenter(_method(processor, "semantic_segmentation"), names, *outputs)
    raise HalfpixelError(
        f"{type(model).__name__} has no head that classifies, detects, segments or gives a depth, so postprocess "
        "'auto' has nothing to follow; give the steps"
    )


def _method(processor: object, task: str) -> Any:
    method = getattr(processor, f"post_process_{task}", None)
    if method is None:
        raise HalfpixelError(f"{type(processor).__name__} has no post_process_{task}; give the steps")
    return method


def _detector(method: Any, config: Any) -> Postprocessor:
    defaults = {name: parameter.default for name, parameter in inspect.signature(method).parameters.items()}
    queries = getattr(config, "num_queries", None) or getattr(config, "num_detection_tokens", None)
    common = {"task": "detect", "boxes": "pred_boxes", "scores": "logits", "box_format": "cxcywh", "normalized": True}
    common |= {"confidence": defaults["threshold"], "clip": False, "names": config.id2label}
    rankings = [
        {"activation": "softmax", "background": "last", "max_detections": queries},
        {"activation": "sigmoid", "max_detections": queries},
        *(
            {"activation": "sigmoid", "multi_label": True, "max_detections": n}
            for n in (queries, defaults.get("top_k"))
        ),
    ]
    # OWLv2's processor takes its padding off. The others take the image to fill what is fed.
    readings = [common | ranking | {"geometry": "stretch"} for ranking in rankings]
    if is_a(method.__self__, "Owlv2ImageProcessor", "Owlv2ImageProcessorPil"):
        return Postprocessor(method.__qualname__, [common | rankings[1]], partial(_detections, method), ("confidence",))
    shapes = {"logits": (1, queries or _QUERIES, _CLASSES), "pred_boxes": (1, queries or _QUERIES, 4)}
    return Postprocessor(method.__qualname__, readings, partial(_detections, method), ("confidence",), shapes)


def _depth_estimator(method: Any) -> Postprocessor:
    common = {"task": "depth", "output": "predicted_depth", "geometry": "stretch"}
    resizes = product(("bicubic", "bilinear"), (False, True))
    readings = [common | {"mode": mode, "align_corners": aligns} for mode, aligns in resizes]
    shapes = {"predicted_depth": (1, *_MAP)}
    return Postprocessor(method.__qualname__, readings, partial(_depth, method), tried_shapes=shapes)


def _segmenter(method: Any, names: Any) -> Postprocessor:
    reading = {"task": "segment", "output": "logits", "geometry": "stretch", "names": names}
    shapes = {"logits": (1, _CLASSES, *_MAP)}
    return Postprocessor(method.__qualname__, [reading], partial(_labels, method), tried_shapes=shapes)


def _query_segmenter(method: Any, names: Any, queries: str, masks: str) -> Postprocessor:
    common = {"task": "segment", "output": masks, "queries": queries, "geometry": "stretch", "names": names}
    readings = [common | each for each in ({}, {"mask_size": _MASK_SIZE}, {"background": "none"})]
    shapes = {queries: (1, _QUERIES, _CLASSES), masks: (1, _QUERIES, *_MAP)}
    return Postprocessor(method.__qualname__, readings, partial(_labels, method), tried_shapes=shapes)


def _called(method: Any, outputs: Tensors, placements: Sequence[Placement], **options: Any) -> Any:
    import torch

    given = SimpleNamespace(**{name: torch.tensor(y).float() for name, y in outputs.items()})
    return method(given, target_sizes=[tuple(each.raw for each in placements)], **options)[0]


def _detections(method: Any, steps: Detect, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    found = _called(method, outputs, placements, threshold=steps.confidence)
    return {name: found[name].numpy() for name in ("boxes", "scores", "labels")}


def _depth(method: Any, steps: Steps, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    depth = _called(method, outputs, placements)["predicted_depth"].numpy()
    return {"depth": depth.reshape(1, *(each.raw for each in placements))}


def _labels(method: Any, steps: Steps, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    return {"labels": _called(method, outputs, placements).numpy()[None]}
