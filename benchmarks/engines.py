"""How fast the engines run, with their buffers on the device. This part needs a GPU."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

import halfpixel
from benchmarks import cases
from benchmarks.measuring import Row, fastest, table
from halfpixel.convert.results import EngineResult
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.tensorrt.device import cuda_runtime
from halfpixel.runtimes.tensorrt.engines import EngineRunner

_LAUNCHES = 100


def launches(built: EngineResult, shape: tuple[int, ...]) -> Any:
    engine = EngineRunner(built.path, built.options.product)
    engine.feed({engine.inputs[0]: np.random.default_rng(0).random(shape, np.float32)})
    return partial(engine.launch, _LAUNCHES)


def copies(elements: int) -> Any:
    """A copy reads and writes each element, so half of all that a resize moves is as much traffic."""
    cuda = cuda_runtime()
    source, destination, stream = (*(cuda.DeviceArray((elements // 2,), np.float32) for _ in range(2)), cuda.Stream())

    def run() -> None:
        for _ in range(_LAUNCHES):
            cuda.wrapper().memcpy(
                destination.ptr, source.ptr, source.nbytes, cuda.MemcpyKind.DeviceToDevice, stream.ptr
            )
        stream.synchronize()

    return run


def forms() -> Iterator[Row]:
    for case in (*cases.ANTIALIASED, cases.OTHERS[1], cases.OTHERS[3]):
        ours = halfpixel.to_tensorrt(case.descriptor)
        output = ours.resizes[0].resize.at(case.shape).output.shape_at({})
        mode = {"bicubic": "CUBIC", "bilinear": "LINEAR"}.get(case.arguments.get("mode", ""), "NEAREST")
        node = {"framework": "onnx", "input": case.shape, "sizes": output, "mode": mode}
        layer = halfpixel.to_tensorrt(_lone_node(node))
        runs = (
            launches(ours, case.shape),
            launches(layer, case.shape),
            copies(math.prod(case.shape) + math.prod(output)),
        )
        exact, native, copy = (time / _LAUNCHES for time in fastest(*runs))
        yield Row(f"{case.name}, against a native layer", exact, native, 1.5)
        yield Row(f"{case.name}, against a device copy", exact, copy)


def _lone_node(node: dict[str, Any]) -> Any:
    """One Resize of these sizes, whatever the planner would make of it."""
    result = halfpixel.to_onnx(node | {"mode": "linear"})
    (mode,) = (attribute for attribute in result.model.graph.node[-1].attribute if attribute.name == "mode")
    mode.s = node["mode"].lower().encode()
    return result


def whole_models() -> Iterator[Row]:
    for name, (make, shape) in cases.MODELS.items():
        model, x = make(), np.random.default_rng(0).random(shape, np.float32)
        sources = (model, cases.plain_export(model, x).model_proto)
        runs = [launches(halfpixel.to_tensorrt(source, (x,), precision="fp16"), shape) for source in sources]
        yield Row(f"{name}, fp16, against the plain export", *(time / _LAUNCHES for time in fastest(*runs)), 1.02)


def main() -> None:
    if gpu() is None:
        print("\nEngines were not timed: there is no GPU.")
    else:
        table(f"Engines on {gpu()}", "baseline", chain(forms(), whole_models()))
