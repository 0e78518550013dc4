"""python -m benchmarks.answers [NAME...]: from a frame to the answer on one thread, beside each library's pipeline.

It needs the zoo's environment. The plain export is `torch.onnx.export` at the one size that the frame gives, in ONNX
Runtime, with the library's own steps around it.
"""

import io
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.utils import _pytree as pytree

import halfpixel
from benchmarks.measuring import fastest, in_own_process, on_one_thread, run_on_noise
from zoo.finding import photos
from zoo.pipelines import DEPLOYED, Deployed
from zoo.sides import Flat

FRAMES = ((480, 640), (1080, 1920))
LIBRARY_GOAL, PLAIN_GOAL, MEMORY_GOAL = 0.5, 1, 1024


def plain_export(model: torch.nn.Module, is_yolo: bool) -> Callable[..., Any]:
    """A function in the model's place, which exports it on its first call."""
    exported: dict[str, Any] = {}

    def network(x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not exported:
            x, file = x.clone(), io.BytesIO()
            outputs = model(x)
            # Their own export leaves out what only training needs.
            leaves, exported["tree"] = pytree.tree_flatten(outputs[0] if is_yolo else outputs)
            torch.onnx.export(Flat(model, len(leaves)), (x,), file, dynamo=False, opset_version=18)
            exported["input"] = x.numpy().copy()
            exported["run"] = on_one_thread(onnx.load_from_string(file.getvalue()), exported["input"])
        exported["input"][:] = x.numpy()
        return pytree.tree_unflatten(map(torch.from_numpy, exported["run"]()), exported["tree"])

    return network


def converted(model: torch.nn.Module) -> halfpixel.OnnxResult:
    shapes = "u8[480..1080,640..1920,3]"
    return halfpixel.to_onnx(model, shapes=shapes, preprocess="auto", postprocess="auto", target="onnxruntime")


@torch.no_grad()
def rows(entry: Deployed) -> None:
    model = entry.load()
    ours, pipeline = converted(model).model, entry.pipeline_of(model)
    for size in FRAMES:
        frame, plain = photos(*size)[0], plain_export(model, "YOLO" in entry.name)
        sides = on_one_thread(ours, frame), lambda: pipeline(frame, model), lambda: pipeline(frame, plain)  # noqa: B023
        own, library, exported = fastest(*sides, rounds=4)
        cells = [f"{own:.0f}", f"{library:.0f}", _ratio(own / library, LIBRARY_GOAL)]
        cells += [f"{exported:.0f}", _ratio(own / exported, PLAIN_GOAL)]
        print(f"| {entry.name} | {size[0]}×{size[1]} | {' | '.join(cells)} |", flush=True)


def mask_memory() -> float:
    """The peak of a process that runs SegFormer's 150 classes on a 1080p frame, in MiB."""
    (entry,) = (each for each in DEPLOYED if each.name == "SegFormer-B0")
    with tempfile.TemporaryDirectory() as folder:
        converted(entry.load()).save(path := Path(folder, "model.onnx"))
        return in_own_process(run_on_noise, str(path), (*FRAMES[-1], 3))["memory"]


def _ratio(ratio: float, goal: float) -> str:
    return f"{ratio:.2f}" if ratio <= goal else f"**{ratio:.2f}**"


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(f"\n### From a frame to the answer\n\nThe goals are {LIBRARY_GOAL} and {PLAIN_GOAL}. Bold is a miss.\n")
    print("| model | frame | halfpixel, ms | library, ms | ratio | plain export, ms | ratio |\n|---|---|" + "--:|" * 5)
    for entry in DEPLOYED:
        if entry.name in names or not names:
            rows(entry)
    if not names:
        print(f"\nSegFormer's 150 classes at 1080p peak at {mask_memory():.0f} MiB; the goal is {MEMORY_GOAL}.")


if __name__ == "__main__":
    main(sys.argv[1:])
