"""How fast the graphs run in ONNX Runtime, on one CPU thread."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from PIL import Image

import halfpixel
from benchmarks import cases
from benchmarks.measuring import Row, fastest, on_one_thread, table


def against_plain(
    listed: Sequence[cases.Case], target: str, goal: float, varying_goal: float, label: str = ""
) -> Iterator[Row]:
    for case in listed:
        result, plain = halfpixel.to_onnx(case.descriptor, target=target), case.plain()
        ours, theirs = fastest(on_one_thread(result.model, case.input), on_one_thread(plain, case.input))
        is_same = result.resizes[0].form in ("Resize", "AveragePool") and result.resizes[0].form in [
            n.op_type for n in plain.graph.node
        ]
        yield Row(case.name + label, ours, theirs, varying_goal if case.varies else goal, is_same)


def against_pillow() -> Iterator[Row]:
    for name, shape, declared, goals in [
        ("1080p → 224²", (1080, 1920), "1080,1920", {"tensorrt": 2, "onnxruntime": 1}),
        ("4K → 224²", (2160, 3840), "2160,3840", {"onnxruntime": 1}),
        ("1080p → 224², varying", (1080, 1920), "32..1080..4096,32..1920..4096", {}),
    ]:
        x = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        for target in ("tensorrt", "onnxruntime"):
            descriptor = {"framework": "pillow", "input": f"u8[{declared},3]", "size": [224, 224]}
            graph = on_one_thread(halfpixel.to_onnx(descriptor, target=target).model, x)
            yield Row(
                f"{name}, for {target}",
                *fastest(graph, partial(Image.fromarray(x).resize, (224, 224))),
                goals.get(target),
            )


def whole_models() -> Iterator[Row]:
    for name, (make, shape) in cases.MODELS.items():
        model, x = make(), np.random.default_rng(0).random(shape, np.float32)
        graphs = halfpixel.to_onnx(model, (x,), target="onnxruntime").model, cases.plain_export(model, x).model_proto
        yield Row(name, *fastest(*(on_one_thread(graph, x) for graph in graphs)), is_same=True)


def main() -> None:
    table('Plain bicubic, `target="onnxruntime"`', "torch.onnx", against_plain(cases.BICUBIC, "onnxruntime", 0.1, 0.1))
    others = [
        *against_plain(cases.OTHERS, "onnxruntime", 1.1, 1.1),
        *against_plain(cases.ANTIALIASED, "onnxruntime", 1, 1, ", antialias"),
    ]
    table('Other float cases, `target="onnxruntime"`', "torch.onnx", [*others, *whole_models()])
    table(
        "Replacements for the antialiased Resize that TensorRT refuses",
        "that Resize",
        against_plain(cases.ANTIALIASED, "tensorrt", 1.25, 2),
    )
    table("Bit-exact uint8, bicubic", "Pillow", against_pillow())
