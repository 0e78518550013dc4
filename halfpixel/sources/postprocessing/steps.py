"""What `postprocess=` says. Users keep these in files, so the keys are fixed for good."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from halfpixel.answers import Task
from halfpixel.errors import HalfpixelError, suggest
from halfpixel.mappings.descriptors import named_fields, validate
from halfpixel.mappings.schema import Number, Size, Sizes, one_of, spelling

Share = Annotated[Number, Field(ge=0, le=1)]
Activation = Annotated[str, one_of("none", "sigmoid", "softmax")]
Background = Annotated[str, one_of("none", "first", "last")]
Geometry = Annotated[str, one_of("pipeline", "stretch", "letterbox")]
# The lengths of an output's axes, with None for each that isn't known.
Lengths = Sequence[int | None]

_COLUMNS = re.compile(
    r"(?P<output>.*?)(\[\s*(?P<start>-?[0-9]+)?\s*(?P<colon>:)?\s*(?P<stop>-?[0-9]+)?\s*\])?", re.DOTALL
)
_DETECTIONS_BEHIND_NMS = 300
_MOST_CLASSES = 1 << 20


def _by_number(names: object) -> object:
    """Class names as a list. Libraries keep them by their number, and may leave some out."""
    if not isinstance(names, Mapping):
        return names
    numbered = {int(number): name for number, name in names.items()}
    if not all(0 <= number < _MOST_CLASSES for number in numbered):
        raise ValueError(f"a class's number must be from 0 to {_MOST_CLASSES}")
    return [numbered.get(number, str(number)) for number in range(max(numbered, default=-1) + 1)]


@dataclass(frozen=True)
class Columns:
    """Some columns of an output, as in "output_0[4:]". Without a name, it is the network's first."""

    output: str
    span: slice

    @classmethod
    def parse(cls, text: str, first_output: str = "") -> Columns:
        parts = _COLUMNS.fullmatch(text.strip())
        assert parts is not None
        start, stop = (None if number is None else int(number) for number in (parts["start"], parts["stop"]))
        if start is not None and not parts["colon"]:
            stop = start + 1 or None
        return cls(parts["output"] or first_output, slice(start, stop))


class Steps(BaseModel):
    """The keys of every task. `outputs` lists the keys that name an output of the network, with that output's ranks."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)
    outputs: ClassVar[Mapping[str, tuple[int, ...]]]

    task: Task
    names: Annotated[tuple[str, ...], BeforeValidator(_by_number)] = ()

    @classmethod
    def parse(cls, document: Any) -> Steps:
        """The steps in a mapping, with its keys in any spelling."""
        fields = named_fields(document, "postprocess")
        kinds = {kind.value: schema for kind, schema in _SCHEMAS.items()}
        task = spelling(str(fields.get("task")))
        if task not in kinds:
            raise HalfpixelError(f'postprocess: say what the "task" is; {suggest(fields.get("task", ""), kinds)}')
        schema = BuiltIn if "built_in" in fields else kinds[task]
        return validate(schema, fields | {"task": task}, "postprocess")

    def columns(self, first_output: str = "") -> dict[str, Columns]:
        """What each key that is given reads."""
        texts = {key: getattr(self, key) for key in self.outputs}
        return {key: Columns.parse(text, first_output) for key, text in texts.items() if text is not None}

    def require_fit(self, shapes: Mapping[str, Lengths]) -> None:
        """Refuse steps that can't be applied to network outputs of these shapes."""
        for key, columns in self.columns(next(iter(shapes))).items():
            if columns.output not in shapes:
                raise HalfpixelError(
                    f"postprocess: {key} names no output of the model: '{columns.output}'; "
                    f"{suggest(columns.output, shapes)}"
                )
            if len(shapes[columns.output]) not in self.outputs[key]:
                raise HalfpixelError(
                    f"postprocess: {key} must have {' or '.join(map(str, self.outputs[key]))} axes, of which the first "
                    f"is the batch, and '{columns.output}' has {len(shapes[columns.output])}"
                )


class Classify(Steps):
    outputs = {"output": (2,)}

    output: str = ""
    activation: Activation = "softmax"
    top: Size = 5


class Map(Steps):
    """An answer for each pixel. The resize is that of PyTorch's `interpolate`."""

    outputs: ClassVar[Mapping[str, tuple[int, ...]]] = {"output": (3, 4)}

    output: str = ""
    layout: Annotated[str, one_of("NCHW", "NHWC")] = "NCHW"
    mode: Annotated[str, one_of("bilinear", "bicubic")] = "bilinear"
    align_corners: bool = False
    geometry: Geometry = "pipeline"
    via_input: bool = False


class Depth(Map):
    def require_fit(self, shapes: Mapping[str, Lengths]) -> None:
        super().require_fit(shapes)
        columns = self.columns(next(iter(shapes)))["output"]
        shape = shapes[columns.output]
        channels = shape[self.layout.index("C")] if len(shape) == 4 else None
        if channels and len(range(channels)[columns.span]) != 1:
            raise HalfpixelError(f"postprocess: a depth has one channel, and '{columns.output}' has {channels}")


class Segment(Map):
    """With `queries`, the output holds each query's mask, as in MaskFormer."""

    outputs = {"output": (3, 4), "queries": (3,)}

    queries: str | None = None
    background: Background = "last"
    mask_size: Sizes | None = None


class Detect(Steps):
    outputs = {
        "boxes": (3,),
        "scores": (2, 3),
        "labels": (2, 3),
        "objectness": (2, 3),
        "keypoints": (3,),
        "masks": (3,),
        "prototypes": (4,),
    }

    boxes: str
    scores: str
    labels: str | None = None
    objectness: str | None = None
    keypoints: str | None = None
    masks: str | None = None
    prototypes: str | None = None
    layout: Annotated[str, one_of("BNC", "BCN")] = "BNC"
    box_format: Annotated[str, one_of("xyxy", "xywh", "cxcywh", "yxyx")]
    normalized: bool = False
    keypoint_size: Annotated[Size, Field(ge=2, le=3)] = 3
    activation: Activation = "none"
    background: Background = "none"
    multi_label: bool = False
    confidence: Share = 0.25
    iou: Share | None = None
    class_agnostic: bool = False
    class_offset: Size | None = None
    max_candidates: Size | None = None
    max_detections: Size | None = None
    geometry: Geometry = "pipeline"
    clip: bool = True

    def require_fit(self, shapes: Mapping[str, Lengths]) -> None:
        super().require_fit(shapes)
        if (self.masks is None) != (self.prototypes is None):
            raise HalfpixelError("postprocess: masks holds the coefficients of the prototypes; give both or neither")
        if self.multi_label and self.labels is not None:
            raise HalfpixelError("postprocess: multi_label needs a score for each class, and conflicts with labels")
        widths = {key: self.width_of(key, shapes) for key in self.columns() if key != "prototypes"}
        needed = {"boxes": 4, "labels": 1, "objectness": 1} | ({} if self.labels is None else {"scores": 1})
        if self.prototypes is not None:
            needed["masks"] = shapes[self.columns(next(iter(shapes)))["prototypes"].output][1] or 0
        for key, width in widths.items():
            is_wrong = width is not None and (width == 0 or width != (needed.get(key) or width))
            if is_wrong or (key == "keypoints" and (width or 0) % self.keypoint_size):
                raise HalfpixelError(
                    f"postprocess: {key} has {width} values for each box, with the layout {self.layout}; "
                    f'pick its columns as in "{next(iter(shapes))}[0:4]", or change the layout'
                )
        self.most_kept(shapes)

    def width_of(self, key: str, shapes: Mapping[str, Lengths]) -> int | None:
        """How many values for each box a key reads, if that is known."""
        columns = self.columns(next(iter(shapes)))[key]
        shape = shapes[columns.output]
        total = shape[self.layout.index("C")] if len(shape) == 3 else 1
        return None if total is None else len(range(total)[columns.span])

    def most_kept(self, shapes: Mapping[str, Lengths]) -> int:
        """The number of rows of the answer. Without an NMS, the default has room for every box."""
        rows = shapes[self.columns(next(iter(shapes)))["boxes"].output][self.layout.index("N")]
        most = self.max_detections or (rows if self.iou is None else _DETECTIONS_BEHIND_NMS)
        if most is None:
            raise HalfpixelError(
                "postprocess: the model's number of boxes varies; give max_detections, or iou for an NMS"
            )
        return most


class BuiltIn(Steps):
    """The steps that a torchvision detector has in itself. `built_in` is the name of its class."""

    outputs = {}

    built_in: str
    confidence: Share
    iou: Share
    max_detections: Size


_SCHEMAS: dict[Task, type[Steps]] = {
    Task.CLASSIFY: Classify,
    Task.DETECT: Detect,
    Task.SEGMENT: Segment,
    Task.DEPTH: Depth,
}
