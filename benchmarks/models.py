"""Models of the zoo beside `torch.onnx.export`: how fast the graph runs, and how long converting and checking take."""

import time

import torch

import halfpixel
from benchmarks.measuring import Row, fastest, in_own_process, on_one_thread, table
from zoo.entries import ENTRIES
from zoo.sides import Flat, declaration_of, export_plainly

# These need no library that the tests lack, and their plain export is right.
NAMES = ("ResNet-18", "DeepLabV3", "SegFormer-B0", "UPerNet", "DINOv2-small")


def measure(name: str) -> dict[str, float]:
    """Seconds for each side's conversion, and milliseconds for its graph. The lazy imports are done first."""
    entry = next(entry for entry in ENTRIES if entry.name == name)
    declaration, model = declaration_of(entry), entry.load()
    small = {"framework": "torch", "input": "f32[1,1,4,4]", "size": 8}
    halfpixel.check(small, halfpixel.to_onnx(small))
    halfpixel.to_onnx(torch.nn.ReLU(), shapes="f32[1..4]")

    started = time.perf_counter()
    result = halfpixel.to_onnx(model, shapes=entry.shapes[0])
    ours = result.model
    assert halfpixel.check(model, result).passed
    checked = time.perf_counter()
    flat = Flat.of(entry)
    loaded = time.perf_counter()
    theirs = export_plainly(flat, declaration, None).model_proto
    figures = {"both": checked - started, "export": time.perf_counter() - loaded}

    (x,) = declaration.seeded_inputs(declaration.largest(), 0).values()
    figures["ours"], figures["theirs"] = fastest(on_one_thread(ours, x), on_one_thread(theirs, x), rounds=25)
    return figures


def main() -> None:
    found = {name: in_own_process(measure, name) for name in NAMES}
    for title, ours, theirs, goal, unit in [
        ("The graph in ONNX Runtime", "ours", "theirs", 1.02, "ms"),
        ("Converting and checking", "both", "export", 1, "s"),
    ]:
        rows = [Row(name, figures[ours], figures[theirs], goal) for name, figures in found.items()]
        table(title, "torch.onnx.export", rows, unit)
