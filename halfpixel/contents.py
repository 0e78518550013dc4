"""What an ONNX file or an engine holds, read without its weights. It imports little, so that `inspect` is quick."""

from __future__ import annotations

import json
import math
import mmap
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from halfpixel import files
from halfpixel.errors import HalfpixelError, failing_as

if TYPE_CHECKING:
    import onnx

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
MODEL_SUFFIXES = (".onnx", *ENGINE_SUFFIXES)
# Keys of an ONNX file's metadata, which are fixed for good. Each holds a JSON object: each input's declared shape, the
# same for those that declare their values too, the version of the source's framework, and the `StoredStages`.
SHAPES_KEY = "halfpixel.shapes"
VALUES_KEY = "halfpixel.values"
VERSIONS_KEY = "halfpixel.versions"
STAGES_KEY = "halfpixel.stages"
# TensorRT drops a network's name that is longer than this.
LONGEST_NAME = 4095
NAME_START = '{"format":'
# The name lies near the start of a plan, behind its tensors and its layers.
_SEARCHED = 1 << 28
# The messages of onnx.proto that lead to weights, by the numbers of their fields.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_SMALL = 1 << 12
_TYPE_NAMES = {"float": "f32", "double": "f64", "float16": "f16", "bfloat16": "bf16", "bool": "pred"}


@dataclass(frozen=True)
class Contents:
    """What is known of a file. Of an engine that halfpixel didn't build, that is little unless it can be loaded.

    Attributes:
        kind: "ONNX" or "engine".
        size: Its bytes, with any external data.
        versions: What made it.
        inputs: Each one's type and shape, with its ranges.
        outputs: The same for those.
        stages: The steps of its preprocessing and its postprocessing.
        operators: How many nodes of each kind it has.
        weights: How many values it stores in each type.
        metadata: What other tools have written into it.
    """

    kind: str
    size: int
    versions: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    operators: dict[str, int] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)


def read_contents(path: Path) -> Contents:
    files.require_content(path)
    is_engine = path.suffix.lower() in ENGINE_SUFFIXES
    with failing_as(f"{path} is cut short or is no {'engine' if is_engine else 'ONNX file'}"), _mapped(path) as data:
        return _of_engine(data) if is_engine else _of_onnx(data, path.parent)


def engine_name(stages: str, contents: Contents) -> str:
    """The stages and the contents as JSON, with as much as fits into a network's name. An engine has no metadata."""
    record = json.loads(stages or '{"format": 1}')
    record["contents"] = {
        key: x for key, x in asdict(contents).items() if key not in ("kind", "size", "stages", "metadata")
    }
    given = [record.get(key, {}).get("postprocess", {}) for key in ("auto", "steps")]
    spare = [(record["contents"], "operators"), *((steps, "names") for steps in given), (record, "contents")]
    for holder, key in [(record, ""), *spare]:
        holder.pop(key, None)
        if len(name := json.dumps(record, separators=(",", ":"))) <= LONGEST_NAME:
            return name
    return ""


def with_ranges(inputs: dict[str, str], outputs: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """These shapes as people read them: a length that only we have named, such as `image_2`, goes by its range."""
    ranges: dict[str, str] = {}
    for name, shape in inputs.items():
        stem = re.sub(r"\W", "_", name)
        ranges |= dict(re.findall(rf"[\[,]({stem}_\d+)=([0-9.]+)", shape))

    def shown(shape: str) -> str:
        return re.sub(r"(?<=[\[,])(\w+)(=[0-9.]+)?(?=[,\]])", lambda found: ranges.get(found[1], found[0]), shape)

    return {name: shown(x) for name, x in inputs.items()}, {name: shown(y) for name, y in outputs.items()}


def split_header(data: bytes | mmap.mmap) -> tuple[dict[str, Any], int]:
    """The JSON that Ultralytics puts in front of an engine, behind its length, and where the engine starts."""
    end = 4 + int.from_bytes(data[:4], "little")
    with suppress(ValueError):
        if data[4:5] == b"{":
            return json.loads(data[4:end]), end
    return {}, 0


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def _of_engine(data: mmap.mmap) -> Contents:
    header, start = split_header(data)
    # The first letter differs between the products and their versions.
    if data[start + 1 : start + 4] != b"trt":
        raise ValueError("it doesn't start as a TensorRT plan does")
    contents = Contents("engine", len(data), metadata={key: str(value) for key, value in header.items()})
    place = data.find(NAME_START.encode(), start, start + _SEARCHED)
    if place < 0:
        return contents
    record, _ = json.JSONDecoder().raw_decode(data[place : place + LONGEST_NAME].decode("latin-1"))
    return replace(contents, stages=record.get("steps", {}), **record.get("contents", {}))


@cache
def _protos() -> Any:
    """ONNX's protobuf classes alone. The package around them takes half a second to import."""
    package = util.find_spec("onnx")
    assert package and package.origin
    spec = util.spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    assert spec and spec.loader
    spec.loader.exec_module(module := util.module_from_spec(spec))
    return module


def _of_onnx(data: mmap.mmap, folder: Path) -> Contents:
    model = _protos().ModelProto.FromString(_without_weights(data, 0, len(data), "model"))
    if not (model.graph.output and model.opset_import):
        raise HalfpixelError("the file is cut short or not an ONNX model: it has no outputs or no opset")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    graphs = list(_graphs([model.graph, *model.functions]))
    nodes = [node for graph in graphs for node in graph.node]
    tensors = [tensor for graph in graphs for tensor in getattr(graph, "initializer", ())]
    tensors += [each.t for node in nodes for each in node.attribute if each.HasField("t")]

    weights = Counter[str]()
    for tensor in tensors:
        weights[_type_name(tensor.data_type)] += math.prod(tensor.dims)
    operators = Counter(f"{node.domain}::{node.op_type}".removeprefix("::") for node in nodes)
    beside = {folder / x.value for tensor in tensors for x in tensor.external_data if x.key == "location"}
    versions = {model.producer_name: model.producer_version} if model.producer_name else {}
    versions |= json.loads(metadata.get(VERSIONS_KEY, "{}")) | {"IR": str(model.ir_version)}
    versions |= {f"opset {each.domain}".strip(): str(each.version) for each in model.opset_import}
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = {x.name: _typed_shape(x) for x in model.graph.input if x.name not in stored}
    declared = json.loads(metadata.get(SHAPES_KEY, "{}")) | json.loads(metadata.get(VALUES_KEY, "{}"))
    return Contents(
        kind="ONNX",
        size=len(data) + sum(file.stat().st_size for file in beside if file.is_file()),
        versions=versions,
        inputs={name: _declared(stated, declared.get(name, "")) for name, stated in inputs.items()},
        outputs={y.name: _typed_shape(y) for y in model.graph.output},
        stages=json.loads(metadata.get(STAGES_KEY, "{}")).get("steps", {}),
        operators=dict(operators.most_common()),
        weights=dict(weights.most_common()),
        metadata={key: value for key, value in metadata.items() if not key.startswith("halfpixel.")},
    )


def _graphs(graphs: list[Any]) -> Iterator[Any]:
    """These graphs or functions, and all the graphs inside their nodes."""
    for graph in graphs:
        yield graph
        yield from _graphs([each.g for node in graph.node for each in node.attribute if each.HasField("g")])


def _type_name(number: int) -> str:
    """As in a declaration."""
    name = str(_protos().TensorProto.DataType.Name(number)).lower()
    return _TYPE_NAMES.get(name, name.replace("uint", "u").replace("int", "s"))


def _typed_shape(value: onnx.ValueInfoProto) -> str:
    if not value.type.HasField("tensor_type"):
        return str(value.type.WhichOneof("value")).removesuffix("_type")
    tensor = value.type.tensor_type
    dims = ",".join(str(dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?") for dim in tensor.shape.dim)
    return f"{_type_name(tensor.elem_type)}[{dims if tensor.HasField('shape') else '…'}]"


def _declared(stated: str, declared: str) -> str:
    """The declared ranges, unless another tool has changed the input and left the metadata."""

    def fixed(text: str) -> list[str]:
        return [part if part.isdigit() else "" for part in text.partition("[")[2].partition("]")[0].split(",")]

    return declared if declared and fixed(declared) == fixed(stated) else stated


def _without_weights(data: mmap.mmap, start: int, end: int, message: str) -> bytes:
    """A protobuf message, less the values of its large tensors. Parsing those would read the whole file."""
    parts, leads_to = [], _LEADS_TO.get(message, dict[int, str]())
    while start < end:
        key, content = _varint(data, start)
        number, wire_type = divmod(key, 8)
        if wire_type == 2:
            length, payload = _varint(data, content)
            stop = payload + length
        else:
            stop = _varint(data, content)[1] if wire_type == 0 else content + {1: 8, 5: 4}[wire_type]
        if stop > end:
            raise ValueError("a field reaches past its end")
        if stop - start < _SMALL or not (number in leads_to or message == "tensor"):
            parts.append(data[start:stop])
        elif number in leads_to:
            inner = _without_weights(data, payload, stop, leads_to[number])
            parts += [data[start:content], _as_varint(len(inner)), inner]
        start = stop
    return b"".join(parts)


def _varint(data: mmap.mmap, place: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    number = 0
    for count, byte in enumerate(data[place : place + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, place + count + 1
    raise ValueError("a number has no end")


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _as_varint(number >> 7)
