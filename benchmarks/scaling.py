"""Time and memory at ten times the usual axis length, resize count and weight size."""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import halfpixel
from benchmarks.measuring import Row, in_own_process, peak_memory, table

_WIDTH = 5120  # A square float32 matrix of this width is 100 MiB.


def timed(source: object, *, builds: bool = False) -> dict[str, float]:
    small = {"framework": "onnx", "input": "f32[4,4]", "scales": [2, 2]}
    halfpixel.check(small, halfpixel.to_onnx(small), target="onnxruntime")
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        halfpixel.to_onnx(source).save(Path(folder, "a.onnx"))
        figures = {"convert": time.perf_counter() - started, "convert memory": peak_memory()}
        started = time.perf_counter()
        assert halfpixel.check(source, Path(folder, "a.onnx"), target="onnxruntime").passed
        figures |= {"check": time.perf_counter() - started, "check memory": peak_memory()}
        if builds:
            started = time.perf_counter()
            halfpixel.to_tensorrt(source)
            figures["build"] = time.perf_counter() - started
    return figures


def axis(length: int) -> dict[str, float]:
    sizes = [1, 3, 8, length * 3 // 4 + 1]
    return timed({"framework": "onnx", "input": [1, 3, 8, length], "sizes": sizes, "mode": "cubic", "antialias": 1})


def resizes(count: int) -> dict[str, float]:
    """Each has sizes of its own, so that no plan is reused."""
    sizes = [
        onnx.numpy_helper.from_array(np.int64([1, 2, 40 + i * 7 % 23, 40 + i * 5 % 29]), f"s{i}") for i in range(count)
    ]
    nodes = [
        helper.make_node("Resize", [f"x{i}", "", "", f"s{i}"], [f"x{i + 1}"], f"r{i}", mode="linear", antialias=1)
        for i in range(count)
    ]
    return timed(_model(nodes, sizes, [1, 2, 64, 64], f"x{count}"))


def weights(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        tensors, rng = [onnx.numpy_helper.from_array(np.int64([1, 1, 4, _WIDTH]), "sizes")], np.random.default_rng(0)
        with Path(folder, "weights").open("wb") as file:
            for i in range(count):
                place = {"location": "weights", "offset": str(file.tell()), "length": str(4 * _WIDTH**2)}
                entries = [onnx.StringStringEntryProto(key=key, value=value) for key, value in place.items()]
                tensors.append(
                    onnx.TensorProto(
                        name=f"w{i}", data_type=1, dims=[_WIDTH] * 2, data_location=1, external_data=entries
                    )
                )
                for _ in range(64):
                    file.write((rng.random((_WIDTH // 64, _WIDTH), np.float32) * np.float32(2 / _WIDTH)).tobytes())
        nodes = [helper.make_node("Resize", ["x0", "", "", "sizes"], ["x1"], mode="linear", antialias=1)]
        nodes += [helper.make_node("MatMul", [f"x{i + 1}", f"w{i}"], [f"x{i + 2}"]) for i in range(count)]
        onnx.save(_model(nodes, tensors, [1, 1, 9, _WIDTH], f"x{count + 1}"), Path(folder, "big.onnx"))
        return timed(Path(folder, "big.onnx"), builds=True)


def probing() -> dict[str, float]:
    import torch  # noqa: F401

    return timed(
        {"framework": "torch", "input": "f32[1,3,2160,3840]", "size": 224, "mode": "bicubic", "antialias": True}
    )


def wrong_node(count: int) -> dict[str, float]:
    """A chain of so many nodes, of which one near the end has another factor."""

    def chain(wrong: int | None) -> onnx.ModelProto:
        factors = np.random.default_rng(0).uniform(0.9, 1.1, (count // 2, 1, 2, 16, 16)).astype(np.float32)
        nodes, tensors = [], []
        for i, factor in enumerate(factors):
            tensors.append(onnx.numpy_helper.from_array(factor * np.float32(1.3 if i == wrong else 1), f"k{i}"))
            nodes.append(helper.make_node("Mul", [f"x{i}", f"k{i}"], [f"y{i}"], f"scale{i}"))
            nodes.append(helper.make_node("Transpose", [f"y{i}"], [f"x{i + 1}"], f"turn{i}", perm=[0, 1, 3, 2]))
        return _model(nodes, tensors, [1, 2, 16, 16], f"x{count // 2}")

    wrong = count // 2 - 5
    source, graph = chain(None), chain(wrong)
    started = time.perf_counter()
    assert halfpixel.check(source, graph, target="onnxruntime").culprit == f"scale{wrong}"
    return {"check": time.perf_counter() - started}


def wide_range() -> dict[str, float]:
    """A small network whose output is as large as its input, over sizes of which the largest don't fit in memory."""
    from torch import nn

    up = nn.Upsample(scale_factor=2, mode="bilinear")
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 3, 1), up)
    result = halfpixel.to_onnx(model, shapes="f32[1..8,3,64..4096,64..4096]")
    started = time.perf_counter()
    assert halfpixel.check(model, result, target="onnxruntime").passed
    return {"check": time.perf_counter() - started, "check memory": peak_memory()}


def _model(
    nodes: list[onnx.NodeProto], tensors: list[onnx.TensorProto], shape: list[int], output: str
) -> onnx.ModelProto:
    x, y = helper.make_tensor_value_info("x0", 1, shape), helper.make_tensor_value_info(output, 1, [None] * 4)
    return helper.make_model(
        helper.make_graph(nodes, "scaling", [x], [y], tensors),
        opset_imports=[helper.make_opsetid("", 18)],
        ir_version=10,
    )


def main() -> None:
    rows = []
    for name, function, usual in [
        ("axis of 40,000", axis, 4000),
        ("500 resizes", resizes, 50),
        ("naming a wrong node among 5,000", wrong_node, 500),
        ("3,000 MiB of weights", weights, 3),
    ]:
        small, large = in_own_process(function, usual), in_own_process(function, 10 * usual)
        rows += [
            Row(f"{name}: {key}, {'MiB' if 'memory' in key else 's'}", large[key], max(small[key], 1e-3))
            for key in large
            if key != "memory"
        ]
    table("Ten times the usual size", "a tenth of it", rows, unit="as named", ours="large")
    print(f"\nChecking an antialiased bicubic 4K → 224² takes {in_own_process(probing)['check']:.1f} s.")
    wide = in_own_process(wide_range)
    print(f"A check over 1..8 × 64..4096² takes {wide['check']:.1f} s and {wide['check memory']:.0f} MiB (goal 2 GB).")
