"""Read and write ONNX files, with weights of any size left on disk."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir

from halfpixel import files
from halfpixel.errors import HalfpixelError, failing_as, summary
from halfpixel.graph.damage import require_text
from halfpixel.graph.traversal import all_nodes

# Protobuf ends at 2 GB, and serialising holds two more copies in memory.
INLINE_LIMIT = 1 << 30
# Smaller tensors stay in the model, where shape inference can read them.
_SMALLEST_EXTERNAL = 1024


def load(path: Path) -> ir.Model:
    """Read an ONNX file. Its external data is checked to be there, and is not read."""
    files.require_content(path)
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        require_text(proto)
        model = ir.from_proto(proto)
    except Exception as error:
        raise HalfpixelError(
            f"{path} is cut short or not an ONNX file ({summary(error)}); copy or export it again"
        ) from error
    if not model.graph.outputs or "" not in model.opset_imports:
        raise HalfpixelError(f"{path} is cut short or not an ONNX model: it has no outputs or no opset")
    for tensor in _tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = path.absolute().parent
            _require_data(tensor, path)
    if _is_in_hub_cache(path):
        _follow_links(model)
    return model


def is_self_contained(path: Path) -> bool:
    """Whether a runtime opens the file. They refuse the links of Hugging Face's cache, and names that aren't text."""
    return not _is_in_hub_cache(path) and str(path.absolute()).isprintable()


def runnable_path(path: Path) -> Path | None:
    """The path if a runtime opens that file, and else None: the model must then be written anew."""
    return path if is_self_contained(path) else None


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Take a model that is in memory with all its weights."""
    with failing_as("the ONNX model is damaged"):
        require_text(proto)
        model = ir.from_proto(proto)
    if has_external_data(model):
        raise HalfpixelError("the ModelProto's external data isn't loaded; give the path of its file instead")
    return model


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in _tensors(model))


def has_external_data(model: ir.Model) -> bool:
    return any(isinstance(tensor, ir.ExternalTensor) for tensor in _tensors(model))


def save(model: ir.Model, path: files.AnyPath) -> None:
    """Write the model to `path`, whole or not at all.

    External data is named after its content, so the earlier model stays whole until the new one replaces it. Its data
    is never deleted, since a copy of it may need that.
    """
    target = files.destination(path)
    read = {Path(tensor.path) for tensor in _tensors(model) if isinstance(tensor, ir.ExternalTensor)}
    if any(files.is_same(target, data) for data in read):
        raise HalfpixelError(f"{path} holds the weights of the source; choose another name")
    with files.staging(target) as folder:
        staged, data = _write(model, folder), folder / "data"
        if data.exists():
            name = f"{target.name}.{_digest(data)}.data"
            _point_at(staged, name)
            # A runtime looks for the data beside the path that it is given, even if that is a link.
            beside_link = files.expanded(path).parent.resolve() / name
            if beside_link.parent != target.parent:
                with files.staging(beside_link) as other:
                    files.publish(Path(shutil.copy(data, other)), beside_link, like=target)
            files.publish(data, target.with_name(name), like=target)
        files.publish(staged, target)


def saved_data(path: files.AnyPath) -> list[Path]:
    """The data files that any save to this path has written."""
    target = files.destination(path)
    ours = re.compile(re.escape(target.name) + r"\.[0-9a-f]{12}\.data")
    return sorted(file for file in target.parent.glob("*.data") if ours.fullmatch(file.name))


def older_data(path: files.AnyPath) -> list[Path]:
    """The data files that earlier saves to this path wrote, and that its model no longer names."""
    target, found = files.destination(path), saved_data(path)
    tensors = _tensors(ir.load(target, format="protobuf")) if found else ()
    named = {tensor.location for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    return [file for file in found if file.name not in named]


@contextmanager
def on_disk(model: ir.Model) -> Iterator[Path]:
    """A temporary file with the model, for a runtime that reads files."""
    with files.staging(Path(tempfile.gettempdir(), "model.onnx")) as folder:
        yield _write(model, folder)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights in memory."""
    if not has_external_data(model):
        return ir.to_proto(model)
    with on_disk(model) as path:
        return onnx.load(path)


def _write(model: ir.Model, folder: Path) -> Path:
    """Write `model.onnx` into the folder, and beside it `data` if the weights are large or were external."""
    path = folder / "model.onnx"
    if has_external_data(model) or weight_bytes(model) > INLINE_LIMIT:
        # onnx-ir moves only initializers to the new data file, so a Constant must not point at the old one.
        for node in all_nodes(model):
            for name, attribute in node.attributes.items():
                if isinstance(tensor := attribute.value, ir.ExternalTensor):
                    node.attributes[name] = ir.AttrTensor(name, ir.tensor(tensor.numpy().copy()))
        ir.save(model, path, external_data="data", size_threshold_bytes=_SMALLEST_EXTERNAL)
    else:
        path.write_bytes(ir.to_proto(model).SerializeToString())
    return path


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """The weights, and the tensors in nodes' attributes."""
    for graph in model.graphs():
        yield from (value.const_value for value in graph.initializers.values() if value.const_value is not None)
    for node in all_nodes(model):
        attributes = node.attributes.values()
        yield from (a.as_tensor() for a in attributes if a.type is ir.AttributeType.TENSOR and not a.is_ref())


def _require_data(tensor: ir.ExternalTensor, path: Path) -> None:
    """The tensor's data must be whole and in the model's folder, so that a file can't have us read another."""
    data = path.absolute().parent / tensor.location
    is_inside = data.resolve().is_relative_to(path.absolute().parent.resolve())
    is_named_inside = not Path(tensor.location).is_absolute() and ".." not in Path(tensor.location).parts
    is_blob = _is_in_hub_cache(path) and is_named_inside and data.resolve().parent == path.resolve().parent
    if not (is_inside or is_blob):
        raise HalfpixelError(
            f"{path} points outside its folder, to '{tensor.location}'; copy the data beside the model"
        )
    if not data.is_file():
        raise HalfpixelError(
            f"{path} keeps its weights in '{tensor.location}', which is missing; copy it beside the model"
        )
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        files.require_content(data)
        raise HalfpixelError(f"{data} is cut short; copy it again")


def _is_in_hub_cache(path: Path) -> bool:
    """There, each file of a repository's snapshot is a link into that repository's `blobs`."""
    blobs = path.resolve().parent
    return blobs.name == "blobs" and path.absolute().parent.resolve().is_relative_to(blobs.with_name("snapshots"))


def _follow_links(model: ir.Model) -> None:
    """Have each tensor name the file that really holds its data. onnx-ir reads through no link."""

    def direct(old: ir.ExternalTensor) -> ir.ExternalTensor:
        blob = Path(old.path).resolve()
        return _moved(old, blob.name, blob.parent)

    _replace_external(model, direct)


def _replace_external(model: ir.Model, new: Callable[[ir.ExternalTensor], ir.TensorProtocol]) -> None:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = new(value.const_value)
    for node in all_nodes(model):
        for name, attribute in node.attributes.items():
            if isinstance(attribute.value, ir.ExternalTensor):
                node.attributes[name] = ir.AttrTensor(name, new(attribute.value))


def _moved(old: ir.ExternalTensor, location: str, folder: Path | str = "") -> ir.ExternalTensor:
    return ir.ExternalTensor(
        location, old.offset, old.length, old.dtype, shape=old.shape, name=str(old.name), base_dir=folder
    )


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()[:12]


def _point_at(path: Path, location: str) -> None:
    """Rewrite the model at `path` so that it names another data file."""
    model = ir.load(path)
    _replace_external(model, lambda old: _moved(old, location))
    ir.save(model, path)
