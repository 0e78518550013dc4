import ast

import halfpixel
from tests.support import ROOT

FRAMEWORKS = {
    "torch",
    "tensorflow",
    "keras",
    "jax",
    "tvm",
    "PIL",
    "cv2",
    "onnx",
    "onnxruntime",
    "tensorrt",
    "tensorrt_rtx",
}


def imports():
    for path in (ROOT / "halfpixel").rglob("*.py"):
        layer = path.relative_to(ROOT / "halfpixel").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((layer, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((layer, [*node.module.split("."), alias.name]) for alias in node.names)


def test_descriptions_and_mappings_import_no_framework():
    assert not {name[0] for layer, name in imports() if layer in ("resize", "mappings")} & FRAMEWORKS


def test_public_names():
    functions = ["add_resize", "check", "explain", "identify", "record", "to_onnx", "to_tensorrt"]
    assert dir(halfpixel) == ["HalfpixelError", "UnavailableError", *functions]
    assert all(getattr(halfpixel, name).__doc__ for name in dir(halfpixel))
