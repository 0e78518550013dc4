"""Each rewrite beside the operator that it replaces, both in ONNX Runtime on one CPU thread."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import halfpixel
from benchmarks.measuring import fastest, in_own_process, on_one_thread, peak_memory

Case = tuple[onnx.ModelProto, list[np.ndarray]]
TIME_GOAL, MEMORY_GOAL = 1.5, 4
_RNG = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return _RNG.standard_normal(shape, np.float32)


def one_node(operator: str, inputs: Sequence[Any], outputs: Sequence[int] = (1,), **attributes: Any) -> Case:
    """Arrays among the inputs are fed, and the others are constants. `outputs` has each one's type."""
    named = {f"x{position}": x for position, x in enumerate(inputs)}
    fed = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
    constants = [numpy_helper.from_array(np.array(x), name) for name, x in named.items() if name not in fed]
    ends = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in fed.items()]
    results = [helper.make_tensor_value_info(f"y{position}", dtype, None) for position, dtype in enumerate(outputs)]
    node = helper.make_node(operator, named, [result.name for result in results], **attributes)
    graph = helper.make_graph([node], operator, ends, results, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model, data_prop=True), list(fed.values())


def roi_align(ratio: int, channels: int, size: int, count: int) -> Case:
    starts = _RNG.uniform(0, 0.7 * size, (count, 2))
    boxes = np.hstack([starts, starts + _RNG.uniform(2, 0.2 * size, (count, 2))]).astype(np.float32)
    inputs = [normal(1, channels, size, size), boxes, np.zeros(count, np.int64)]
    return one_node("RoiAlign", inputs, output_height=7, output_width=7, sampling_ratio=ratio)


def deform_conv(channels: int, size: int) -> Case:
    inputs = [normal(1, channels, size, size), list(normal(channels, channels, 3, 3)), normal(1, 18, size, size)]
    return one_node("DeformConv", inputs, pads=[1] * 4)


def col2im(kernel: int, stride: int, channels: int, size: int) -> Case:
    columns = normal(1, channels * kernel**2, ((size - kernel) // stride + 1) ** 2)
    return one_node("Col2Im", [columns, [size] * 2, [kernel] * 2], strides=[stride] * 2)


def max_pool(channels: int, size: int, outputs: Sequence[int], **attributes: Any) -> Case:
    return one_node("MaxPool", [normal(1, channels, size, size)], outputs, **attributes)


def max_unpool(channels: int, size: int) -> Case:
    pool, (x,) = max_pool(channels, size, [1, 7], kernel_shape=[2, 2], strides=[2, 2])
    pooled: Any = on_one_thread(pool, x)()
    return one_node("MaxUnpool", pooled, kernel_shape=[2, 2], strides=[2, 2])


def scatter_rows(rows: int, count: int, width: int) -> Case:
    inputs = [normal(rows, width), _RNG.integers(0, rows, (count, 1)), normal(count, width)]
    return one_node("ScatterND", inputs, reduction="add")


# For each: how it is made, and the arguments of a small and of a real size.
CASES: dict[str, tuple[Callable[..., Case], tuple[int, ...], tuple[int, ...]]] = {
    "RoiAlign": (partial(roi_align, 2), (16, 32, 10), (256, 100, 300)),
    "RoiAlign, adaptive": (partial(roi_align, 0), (16, 32, 10), (256, 100, 300)),
    "DeformConv": (deform_conv, (16, 16), (128, 64)),
    "AffineGrid": (lambda n: one_node("AffineGrid", [normal(1, 2, 3), [1, 3, n, n]]), (32,), (720,)),
    "CenterCropPad": (lambda n: one_node("CenterCropPad", [normal(3, n, 2 * n), [3, 3 * n // 2, n]]), (32,), (720,)),
    "Col2Im, 3×3": (partial(col2im, 3, 1), (4, 16), (64, 96)),
    "Col2Im, patches": (partial(col2im, 8, 8), (3, 32), (3, 1024)),
    "MaxPool, indices": (partial(max_pool, outputs=[1, 7], kernel_shape=[2, 2], strides=[2, 2]), (8, 32), (64, 256)),
    "MaxPool, dilated": (partial(max_pool, outputs=[1], kernel_shape=[3, 3], dilations=[2, 2]), (8, 32), (64, 128)),
    "MaxUnpool": (max_unpool, (8, 32), (64, 256)),
    "DFT": (lambda rows, n: one_node("DFT", [normal(rows, n, 2)]), (16, 32), (192 * 33, 64)),
    "DFT, long": (lambda rows, n: one_node("DFT", [normal(rows, n, 2)]), (16, 256), (512, 1024)),
    "STFT": (lambda n, k: one_node("STFT", [normal(1, n, 1), k // 4, list(normal(k))]), (2000, 64), (160000, 512)),
    "TopK": (lambda n: one_node("TopK", [normal(1, n), [n]], [1, 7]), (4096,), (25200,)),
    "ScatterND, add": (scatter_rows, (100, 300, 8), (16384, 50000, 64)),
    "Det": (lambda count, n: one_node("Det", [normal(count, n, n)]), (6, 4), (10000, 3)),
    "Softmax, rank 1": (lambda n: one_node("Softmax", [normal(n)]), (1000,), (1000000,)),
}


def memory(name: str) -> dict[str, float]:
    """What a session and its first run add to the process, as a multiple of the inputs and outputs."""
    make, _, real = CASES[name]
    model, inputs = make(*real)
    ours = halfpixel.to_onnx(model).model
    # This resets the process's peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_memory()
    outputs: Any = on_one_thread(ours, *inputs)()
    weights = sum(tensor.ByteSize() for tensor in model.graph.initializer)
    return {"ratio": (peak_memory() - before) * 2**20 / (weights + sum(x.nbytes for x in (*inputs, *outputs)))}


def _marked(ratio: float, goal: float) -> str:
    return f"{ratio:.2f}" if ratio <= goal else f"**{ratio:.1f}**"


def main() -> None:
    print(f"\n### Rewrites; the goals are {TIME_GOAL} in time and {MEMORY_GOAL} in memory, and a miss is bold\n")
    print("| operator | small: ms | ratio | real: ms | ratio | memory |\n|---|--:|--:|--:|--:|--:|")
    for name, (make, *sizes) in CASES.items():
        cells = [name]
        for arguments in sizes:
            model, inputs = make(*arguments)
            ours, theirs = fastest(*(on_one_thread(each, *inputs) for each in (halfpixel.to_onnx(model).model, model)))
            cells += [f"{ours:.2g}" if ours < 10 else f"{ours:.0f}", _marked(ours / theirs, TIME_GOAL)]
        cells.append(_marked(in_own_process(memory, name)["ratio"], MEMORY_GOAL))
        print(f"| {' | '.join(cells)} |", flush=True)
