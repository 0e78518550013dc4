"""How long converting and checking take, with the imports done."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import halfpixel
from benchmarks import cases
from benchmarks.measuring import Row, fastest, in_own_process, peak_memory, table
from halfpixel.convert.planning import matching, planner

SHAPE = (1, 3, 224, 308)


def from_scratch(descriptor: dict[str, object]) -> None:
    planner.plan.cache_clear()
    matching._cached_table.cache_clear()
    halfpixel.to_onnx(descriptor).model.SerializeToString()


def descriptors() -> Iterator[Row]:
    for case in (cases.OTHERS[0], cases.OTHERS[3], cases.ANTIALIASED[0], cases.ANTIALIASED[4]):
        yield Row(case.name, *fastest(partial(from_scratch, case.descriptor), case.plain, rounds=4), 0.05)


def dinov2(ours: bool) -> dict[str, float]:
    model, x, small = cases.dinov2(), np.random.default_rng(0).random(SHAPE, np.float32), cases.OTHERS[3]
    # A first small export does the exporter's own lazy imports.
    small.plain()
    halfpixel.check(small.descriptor, halfpixel.to_onnx(small.descriptor))
    started = time.perf_counter()
    result = halfpixel.to_onnx(model, (x,)) if ours else cases.plain_export(model, x)
    (result.model if ours else result.model_proto).SerializeToString()
    figures = {"convert": time.perf_counter() - started, "memory": peak_memory()}
    if ours:
        started = time.perf_counter()
        assert halfpixel.check(model, result).passed
        figures["check"] = time.perf_counter() - started
    return figures


def main() -> None:
    table("Converting a descriptor", "torch.onnx.export", descriptors())
    runs = [[in_own_process(dinov2, side) for side in (True, False)] for _ in range(3)]
    ours, theirs = ({key: min(run[side][key] for run in runs) for key in runs[0][side]} for side in (0, 1))
    rows = [
        Row("time without the check, s", ours["convert"], theirs["convert"], 0.5),
        Row("peak memory, MiB", ours["memory"], theirs["memory"], 1.15),
        Row("the default check, s", ours["check"], theirs["convert"], 1),
    ]
    table("Converting DINOv2-small", "torch.onnx.export", rows, unit="as named")
