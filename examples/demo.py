"""What the plain exporter does to a small segmentation network, and what halfpixel does. Run it with `make demo`."""

import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from fixtures.segmenter import build

SOURCE, SHAPE = "fixtures/segmenter.py:build", (1, 3, 97, 131)


def halfpixel(*arguments: object) -> int:
    words = list(map(str, arguments))
    print(
        f"\n$ halfpixel {' '.join(Path(word).name if word.startswith(folder) else word for word in words)}", flush=True
    )
    return subprocess.run([sys.executable, "-m", "halfpixel", *words], cwd=Path(__file__).parents[1]).returncode


with tempfile.TemporaryDirectory() as folder:
    print("1. The plain exporter: torch.onnx.export, checked against PyTorch and put to TensorRT's parser", flush=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    torch.onnx.export(build(), (torch.rand(SHAPE),), f"{folder}/plain.onnx", verbose=False)
    halfpixel("check", SOURCE, f"{folder}/plain.onnx")

    print("\n2. halfpixel, on the same network", flush=True)
    outputs = ["-o", f"{folder}/exact.onnx", "--engine", f"{folder}/exact.engine"]
    sys.exit(halfpixel("convert", SOURCE, "--shape", "x".join(map(str, SHAPE)), *outputs))
