"""An output replaces only a file of its own kind. Any other may be an input, such as the model's checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from halfpixel import files
from halfpixel.contents import ENGINE_SUFFIXES
from halfpixel.errors import HalfpixelError
from halfpixel.graph import onnx_files
from halfpixel.parity.reference.recording import is_recording
from halfpixel.sources.images import is_image


@dataclass(frozen=True)
class Kind:
    """A kind of output: its `name`, the `suffixes` that no input has, and a test of a file's content."""

    name: str
    suffixes: tuple[str, ...]
    is_content_of: Callable[[Path], bool]

    def require_replaceable(self, *paths: Path | None) -> None:
        for path in filter(None, paths):
            target = files.destination(path)
            if not target.exists() or not target.stat().st_size or path.suffix.lower() in self.suffixes:
                continue
            if not self.is_content_of(target):
                raise HalfpixelError(
                    f"{path} is there already and is no {self.name}; choose another name, or remove it"
                )


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1 << 10)


def _is_onnx(path: Path) -> bool:
    try:
        onnx_files.load(path)
    except HalfpixelError:
        return False
    return True


def _is_engine(path: Path) -> bool:
    # The first letter differs between the products and their versions.
    return _start_of(path)[1:4] == b"trt"


def _is_report(path: Path) -> bool:
    start = _start_of(path).lstrip()
    if start.startswith(b"{"):
        return b'"halfpixel"' in start or b'"halfpixel_project"' in start
    return start.startswith((b"## halfpixel", b"<?xml", b"<!doctype html")) or (
        path.suffix.lower() == ".json" and not start.startswith(b"[")
    )


ONNX = Kind("ONNX file", (".onnx",), _is_onnx)
ENGINE = Kind("engine", ENGINE_SUFFIXES, _is_engine)
REPORT = Kind("report", (".xml", ".md", ".html"), _is_report)
RECORDING = Kind("recording", (".recording",), is_recording)
ARRAYS = Kind("archive of arrays", (".npz",), lambda path: False)
PICTURE = Kind("picture", (), is_image)
