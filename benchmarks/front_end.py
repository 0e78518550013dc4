"""python -m benchmarks.front_end [NAME...]: the CPU time of converting the zoo, beside PyTorch's exporters.

It needs the zoo's environment. Each side runs in a fork of one process that has done the imports and loaded the model.
"""

import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import torch

import halfpixel
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape
from zoo.entries import ENTRIES, Entry
from zoo.sides import PLAIN_SECONDS, Flat, declaration_of, export_plainly

MEAN_GOAL, WORST_GOAL = 0.5, 1

Side = Callable[[torch.nn.Module, Declaration, Path], object]
SIDES: dict[str, Side] = {
    "halfpixel": lambda model, declaration, path: halfpixel.to_onnx(
        model, shapes=[spec.declared for spec in declaration.specs.values()]
    ).save(path),
    "torch.onnx.export": export_plainly,
    "TorchScript": lambda model, declaration, path: export_plainly(model, declaration, path, dynamo=False),
}
# What the forks convert.
loaded: tuple[torch.nn.Module, Declaration]


def convert(side: str) -> float:
    """The CPU seconds that a side takes, with the file written."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        started = time.process_time()
        SIDES[side](*loaded, Path(folder, "model.onnx"))
        return time.process_time() - started


def convert_or_give_up(side: str) -> float | None:
    signal.alarm(PLAIN_SECONDS)
    # The TorchScript exporter prints its whole graph when it fails, from C++.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    try:
        return convert(side)
    except Exception:
        return None


def measure(entry: Entry) -> list[float | None]:
    """Each side's time, or None where it fails or runs out of time."""
    global loaded
    loaded, times = (Flat.of(entry), declaration_of(entry)), []
    for side in SIDES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            try:
                times.append(pool.submit(convert_or_give_up, side).result())
            except BrokenProcessPool:
                times.append(None)
    return times


def main(names: list[str]) -> None:
    global loaded
    # A first small conversion does each side's lazy imports.
    loaded = Flat(torch.nn.Conv2d(1, 1, 1)), Declaration.of({"x0": parse_shape("f32[2..4,1,3,3]")})
    for side in SIDES:
        convert(side)

    print(f"\n### Converting the zoo, in CPU seconds\n\n| model | {' | '.join(SIDES)} | ratio |\n|---|--:|--:|--:|--:|")
    ratios, limits = [], []
    for entry in (entry for entry in ENTRIES if entry.name in names or not names):
        ours, theirs, script = times = measure(entry)
        if ours is None:
            sys.exit(f"halfpixel doesn't convert {entry.name}")
        ratios += [ours / theirs] if theirs else []
        limits += [script / theirs] if theirs and script else []
        cells = [f"{seconds:.1f}" if seconds else "none" for seconds in times]
        print(f"| {entry.name} | {' | '.join(cells)} | {f'{ours / theirs:.2f}' if theirs else ''} |", flush=True)

    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"\nGeometric mean of {len(ratios)} ratios: {mean:.2f} (≤ {MEAN_GOAL}: {verdict(mean, MEAN_GOAL)})")
    print(f"Largest: {worst:.2f} (≤ {WORST_GOAL}: {verdict(worst, WORST_GOAL)})")
    print(f"TorchScript's own mean, over {len(limits)} models: {statistics.geometric_mean(limits):.2f}")


def verdict(ratio: float, goal: float) -> str:
    return "met" if ratio <= goal else "**missed**"


if __name__ == "__main__":
    main(sys.argv[1:])
