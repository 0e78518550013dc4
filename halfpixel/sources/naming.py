"""What a source's text tells without loading it."""

import re
from pathlib import Path

from halfpixel.sources import importing
from halfpixel.sources.hubs import HubModel

_SUFFIXES = (".json", ".keras", ".pt", ".pt2", ".py", ".recording", ".torchscript")
# A function of such a name says less than its file does.
_GENERIC = re.compile(r"((get|load|create|make|build)_?)?(model|net|network)?|main", re.IGNORECASE)


def name_of(source: str) -> str:
    """The model's name, fit for a file."""
    if named := HubModel.named_by(source):
        name = Path(named.name).name.removesuffix(".pt")
    elif importing.is_reference(source):
        home, _, function = source.rpartition(":")
        module = Path(home).stem if home.lower().endswith(".py") else home.rpartition(".")[2]
        name = module if _GENERIC.fullmatch(function) else function
    else:
        name = Path(source).stem
    return re.sub(r"[^\w.+-]+", "_", name).strip("._-")[:100] or "model"


def names_source(text: str) -> bool:
    """Whether the text can only be a source, and no ONNX file or engine."""
    return bool(HubModel.named_by(text)) or importing.is_reference(text) or Path(text).suffix.lower() in _SUFFIXES


def with_hub(text: str) -> str:
    """What a text that names no file may mean, if it looks like a hub's name without its prefix."""
    if Path(text).suffix.lower() in (".onnx", ".pth", ".engine", *_SUFFIXES):
        return ""
    if re.fullmatch(r"timm/[\w.-]+|[a-z][a-z0-9_]+\.[a-z0-9_]*(in\d+k|_)[a-z0-9_]*", text):
        return f"timm:{text.removeprefix('timm/')}"
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
        return f"hf:{text}"
    return f"timm:{text} or torchvision:{text}" if re.fullmatch(r"[a-zA-Z]\w+", text) else ""
