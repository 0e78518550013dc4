"""python -m benchmarks.front_end [NAME...]: the CPU time of converting the zoo, beside PyTorch's exporters.

It needs the zoo's environment. Each side runs in a fork of one process that has done the imports and loaded the model.
"""

import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import torch

import halfpixel
from halfpixel import workflow
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape
from halfpixel.sources.request import Request
from zoo.entries import ENTRIES, Entry
from zoo.sides import PLAIN_SECONDS, Flat, declaration_of, export_plainly

MEAN_GOAL, WORST_GOAL, CHECKED_GOAL = 0.5, 1, 1


def convert_with_check(model: torch.nn.Module, declaration: Declaration, path: Path) -> None:
    """What `halfpixel convert` does by default, with TensorRT's parser."""
    source = NamedSource(model, Request.parse(shapes=[spec.declared for spec in declaration.specs.values()]))
    job = workflow.Job(source, ConversionOptions(), path, None, None, CheckOptions(), EngineOptions.of({}).build)
    report = workflow.convert_and_check(job).report
    assert report, report


Side = Callable[[torch.nn.Module, Declaration, Path], object]
SIDES: dict[str, Side] = {
    "halfpixel": lambda model, declaration, path: halfpixel.to_onnx(
        model, shapes=[spec.declared for spec in declaration.specs.values()]
    ).save(path),
    "with the check": convert_with_check,
    "torch.onnx.export": export_plainly,
    "TorchScript": lambda model, declaration, path: export_plainly(model, declaration, path, dynamo=False),
}
# What the forks convert.
loaded: tuple[torch.nn.Module, Declaration]


def convert(side: str) -> float:
    """The CPU seconds that a side takes, with the file written, and with those of the processes that it starts."""
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        started = sum(os.times()[:4])
        SIDES[side](*loaded, Path(folder, "model.onnx"))
        return sum(os.times()[:4]) - started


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

    print("\n### Converting the zoo, in CPU seconds\n")
    print(f"| model | {' | '.join(SIDES)} | ratio | with the check |\n|---|{'--:|' * (len(SIDES) + 2)}")
    ratios, checked_ratios, limits = [], [], []
    for entry in (entry for entry in ENTRIES if entry.name in names or not names):
        ours, checked, theirs, script = times = measure(entry)
        if ours is None or checked is None:
            sys.exit(f"halfpixel doesn't convert {entry.name}, or its check doesn't pass")
        cells = [f"{seconds:.1f}" if seconds else "none" for seconds in times]
        if theirs:
            ratios.append(ours / theirs)
            checked_ratios.append(checked / theirs)
            limits += [script / theirs] if script else []
        cells += [f"{seconds / theirs:.2f}" if theirs else "" for seconds in (ours, checked)]
        print(f"| {entry.name} | {' | '.join(cells)} |", flush=True)

    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"\nGeometric mean of {len(ratios)} ratios: {mean:.2f} (≤ {MEAN_GOAL}: {verdict(mean, MEAN_GOAL)})")
    print(f"Largest: {worst:.2f} (≤ {WORST_GOAL}: {verdict(worst, WORST_GOAL)})")
    mean = statistics.geometric_mean(checked_ratios)
    print(f"Geometric mean with the check: {mean:.2f} (≤ {CHECKED_GOAL}: {verdict(mean, CHECKED_GOAL)})")
    print(f"TorchScript's own mean, over {len(limits)} models: {statistics.geometric_mean(limits):.2f}")


def verdict(ratio: float, goal: float) -> str:
    return "met" if ratio <= goal else "**missed**"


if __name__ == "__main__":
    main(sys.argv[1:])
