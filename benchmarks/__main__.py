"""python -m benchmarks [PART...]: prints a Markdown table for each part."""

import os
import platform
import sys
from importlib import import_module, metadata

PARTS = ("graphs", "rewrites", "conversion", "models", "scaling", "engines")

versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "onnx", "pillow"))
print(
    f"{platform.machine()}, {os.cpu_count()} cores; {versions}, onnxruntime {import_module('onnxruntime').__version__}"
)
for part in sys.argv[1:] or PARTS:
    if part not in PARTS:
        sys.exit(f"unknown part '{part}'; there are {', '.join(PARTS)}")
    import_module(f"benchmarks.{part}").main()
