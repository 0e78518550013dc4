"""Read a descriptor, as a dict or a file, into its framework's `Descriptor`."""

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
    schema.framework: schema
    for schema in (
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
# Other names of the frameworks, as `spelling` gives them.
_ALIASES = {
    "pytorch": "torch", "tf": "tensorflow", "tf2": "tensorflow", "tf1": "tensorflow-v1", "tfv1": "tensorflow-v1",
    "v1": "tensorflow-v1", "pil": "pillow", "cv2": "opencv", "trt": "tensorrt", "relax": "tvm", "onnxruntime": "onnx",
}  # fmt: skip
# How many of a descriptor's problems one error lists.
_MAX_PROBLEMS = 3


def parse_descriptor(descriptor: object, default_input: TensorSpec | None = None) -> Descriptor:
    """Read and validate a descriptor.

    Args:
        descriptor: A mapping of arguments, the path of a file, baracuda's Rust text, or a `Descriptor`.
        default_input: The input to assume where the descriptor states none.
    """
    if isinstance(descriptor, Descriptor):
        return descriptor
    if isinstance(descriptor, str) and baracuda.is_debug_text(descriptor):
        descriptor = baracuda.read_debug_text(descriptor)
    elif isinstance(descriptor, str | Path):
        descriptor = read_document(Path(descriptor))
    fields = named_fields(descriptor, "a descriptor")
    schema = schema_for(fields)
    del fields["framework"]
    if default_input is not None and "input" in schema.model_fields:
        fields.setdefault("input", default_input)
    return validate(schema, fields, schema.framework)


def schema_for(fields: Mapping[str, Any]) -> type[Descriptor]:
    """The class of descriptor for the framework that the fields name, in any spelling."""
    if "framework" not in fields:
        raise HalfpixelError(f"the descriptor needs a 'framework', one of {', '.join(SCHEMAS)}")
    framework = fields["framework"]
    names = {spelling(name): name for name in SCHEMAS} | _ALIASES
    name = names.get(spelling(str(framework)))
    if name is None:
        raise HalfpixelError(f"unknown framework {framework!r:.80}; {suggest(framework, SCHEMAS)}")
    return SCHEMAS[name]


def read_document(path: Path) -> Any:
    """Read a file of JSON, or of baracuda's Rust text. A file past the limit is refused without reading all of it."""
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


def named_fields(document: object, what: str) -> dict[str, Any]:
    """A mapping's fields, with lower-case keys and plain values. `what` names the document, for the error."""
    if not isinstance(document, Mapping):
        raise HalfpixelError(f"{what} is an object of named arguments, not {type(document).__name__}")
    return _without_repeats([(str(key).strip().lower(), _plain(value)) for key, value in document.items()])


def validate(schema: type[Schema], fields: Mapping[str, Any], owner: str) -> Schema:
    """Build `schema` from fields whose keys may be in any spelling. An error starts with `owner`."""
    names = {spelling(name): name for name in schema.model_fields}
    fields = _without_repeats([(names.get(spelling(key), key), value) for key, value in fields.items()])
    try:
        return schema.model_validate(fields)
    except ValidationError as error:
        # Unknown keys go first: a misspelt key is also why the right one is missing.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        described = [_describe(problem, schema) for problem in problems[:_MAX_PROBLEMS]]
        raise HalfpixelError(f"{owner}: {'; '.join(described)}") from None


def _describe(problem: Mapping[str, Any], schema: type[BaseModel]) -> str:
    """One of pydantic's errors, in our words."""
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
    """The pairs as a dict. A repeated key is refused, since one of its values would be lost without a word."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise HalfpixelError(f"'{key:.80}' is given twice")
        fields[key] = value
    return fields


def _plain(value: object, depth: int = 0) -> object:
    """The value with NumPy's arrays and scalars, and tuples, turned into Python's lists and numbers."""
    if depth > MAX_NESTING:
        raise HalfpixelError(f"the descriptor is nested more than {MAX_NESTING} deep")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items()}
    return value
