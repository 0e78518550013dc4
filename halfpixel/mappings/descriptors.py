"""Read a descriptor, as a dict or a file, into its framework's `Call`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from halfpixel.errors import HalfpixelError, failing_as, suggest
from halfpixel.limits import MAX_NESTING, MAX_TEXT
from halfpixel.mappings import baracuda, jax, onnx, opencv, pillow, tensorflow, tensorrt, torch, tvm
from halfpixel.mappings.schema import Descriptor, spelling
from halfpixel.shapes.specs import TensorSpec

Schema = TypeVar("Schema", bound=BaseModel)

SCHEMAS: dict[str, type[Descriptor]] = {
    call.framework: call
    for call in (
        torch.Interpolate,
        tensorflow.ImageResize,
        tensorflow.LegacyResize,
        jax.ImageResize,
        pillow.ImageResize,
        opencv.ImageResize,
        onnx.ResizeNode,
        tensorrt.ResizeLayer,
        tvm.ResizeAttrs,
        baracuda.InterpolateDescriptor,
    )
}
_ALIASES = {
    "pytorch": "torch", "tf": "tensorflow", "tf2": "tensorflow", "tf1": "tensorflow-v1", "tfv1": "tensorflow-v1",
    "v1": "tensorflow-v1", "pil": "pillow", "cv2": "opencv", "trt": "tensorrt", "relax": "tvm", "onnxruntime": "onnx",
}  # fmt: skip


def parse_descriptor(descriptor: Any, default_input: TensorSpec | None = None) -> Descriptor:
    if isinstance(descriptor, Descriptor):
        return descriptor
    if isinstance(descriptor, str) and baracuda.is_debug_text(descriptor):
        descriptor = baracuda.read_debug_text(descriptor)
    elif isinstance(descriptor, str | Path):
        descriptor = read_document(Path(descriptor))
    fields = named_fields(descriptor, "a descriptor")
    call = schema_for(fields)
    del fields["framework"]
    if default_input is not None and "input" in call.model_fields:
        fields.setdefault("input", default_input)
    return validate(call, fields, call.framework)


def schema_for(fields: Mapping[str, Any]) -> type[Descriptor]:
    if "framework" not in fields:
        raise HalfpixelError(f"the descriptor needs a 'framework', one of {', '.join(SCHEMAS)}")
    framework = fields["framework"]
    names = {spelling(name): name for name in SCHEMAS} | _ALIASES
    if spelling(str(framework)) not in names:
        raise HalfpixelError(f"unknown framework {framework!r:.80}; {suggest(framework, SCHEMAS)}")
    return SCHEMAS[names[spelling(str(framework))]]


def read_document(path: Path) -> Any:
    """A file of JSON, or of baracuda's Rust text."""
    with failing_as(f"{path} can't be read"):
        with path.open("rb") as file:
            data = file.read(MAX_TEXT + 1)
        if len(data) > MAX_TEXT:
            raise HalfpixelError(f"{path} is larger than a descriptor may be, {MAX_TEXT} bytes")
        text = data.decode(json.detect_encoding(data))
    if baracuda.is_debug_text(text):
        return baracuda.read_debug_text(text)
    with failing_as(f"{path} is not valid JSON"):
        return json.loads(text, object_pairs_hook=_without_repeats)


def named_fields(document: Any, what: str) -> dict[str, Any]:
    if not isinstance(document, Mapping):
        raise HalfpixelError(f"{what} is an object of named arguments, not {type(document).__name__}")
    return _without_repeats([(str(key).strip().lower(), _plain(value)) for key, value in document.items()])


def validate(schema: type[Schema], fields: Mapping[str, Any], owner: str) -> Schema:
    names = {spelling(name): name for name in schema.model_fields}
    fields = _without_repeats([(names.get(spelling(key), key), value) for key, value in fields.items()])
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise HalfpixelError(f"{owner}: {'; '.join(_word(problem, schema) for problem in problems[:3])}") from None


def _word(problem: Any, schema: type[BaseModel]) -> str:
    key = str(problem["loc"][0]) if problem["loc"] else ""
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key '{key:.80}', which may change the result; {suggest(key, schema.model_fields)}"
        case "missing" if len(problem["loc"]) == 1:
            return f"'{key}' is missing"
        case "value_error":
            return f"{key}: {problem['ctx']['error']}".lstrip(": ")
        case "greater_than":
            return f"{key}: must be greater than zero, and is {problem['input']}"
    return f"{key}: {problem['msg'].replace('Input should', 'must')}, and is {problem['input']!r:.80}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise HalfpixelError(f"'{key:.80}' is given twice")
        fields[key] = value
    return fields


def _plain(value: Any, depth: int = 0) -> Any:
    if depth > MAX_NESTING:
        raise HalfpixelError(f"the descriptor is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return value
