"""What the linters don't hold. The direction of imports is in pyproject.toml."""

import ast
import dataclasses
import inspect
import re

import pytest

import halfpixel
from tests.support import ROOT

FUNCTIONS = ["add_resize", "bench", "check", "explain", "identify", "load", "record", "to_onnx", "to_tensorrt"]
RESULTS = [
    "Backend",
    "Decision",
    "EngineResult",
    "Figures",
    "LayerResult",
    "NativeSettings",
    "OnnxResult",
    "OutputResult",
    "Recording",
    "Report",
    "Rewrite",
    "Timing",
    "Timings",
]
OTHER_TYPES = ["Finding", "HalfpixelError", "Model", "ResizeResult", "Role", "Status", "UnavailableError"]


def test_public_names():
    assert dir(halfpixel) == sorted([*FUNCTIONS, *RESULTS, *OTHER_TYPES])
    assert all(getattr(halfpixel, name).__doc__ for name in dir(halfpixel))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_public_function_names_its_arguments(name):
    function = getattr(halfpixel, name)
    assert set(inspect.signature(function).parameters) <= set(re.findall(r"^ +(\w+): ", function.__doc__, re.MULTILINE))


@pytest.mark.parametrize("name", [*RESULTS, "ResizeResult"])
def test_result_names_its_fields(name):
    kind = getattr(halfpixel, name)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind.model_fields
    public = {field for field in fields if not field.startswith("_")}
    assert public <= set(re.findall(r"^ +(\w+): ", kind.__doc__, re.MULTILINE))


def private_names(path):
    """The names with an underscore that a file imports from others, or takes from anything but its own objects."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") not in ("self", "source", "sys", "aten"):
            yield node.attr
        elif isinstance(node, ast.ImportFrom):
            yield from (*node.module.split("."), *(alias.name for alias in node.names))


def test_private_apis_are_touched_only_in_internals():
    paths = [
        path for path in (ROOT / "halfpixel/sources").rglob("*.py") if "internals" not in (path.stem, path.parent.name)
    ]
    assert {(path.name, name) for path in paths for name in private_names(path) if re.match("_[a-z]", name)} == {
        # It is documented, despite its name.
        ("data_dependent.py", "_assert")
    }
