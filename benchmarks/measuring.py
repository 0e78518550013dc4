"""Timing, and tables of ratios."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime


@dataclass(frozen=True)
class Row:
    case: str
    ours: float
    theirs: float
    # The most that ours may be, as a share of theirs.
    goal: float | None = None
    # Both sides run the very same operator, so any difference is noise.
    is_same: bool = False


def table(title: str, theirs: str, rows: Iterable[Row], unit: str = "ms", ours: str = "halfpixel") -> None:
    print(f"\n### {title}\n\n| case | {ours}, {unit} | {theirs}, {unit} | ratio | goal |\n|---|--:|--:|--:|---|")
    for row in rows:
        ratio = row.ours / row.theirs
        verdict = "" if row.goal is None else f"≤ {row.goal:g}: {'met' if ratio <= row.goal else '**missed**'}"
        cells = [
            row.case,
            f"{row.ours:.4g}",
            f"{row.theirs:.4g}",
            f"{ratio:.2f}",
            "same node" if row.is_same else verdict,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def fastest(*functions: Callable[[], object], rounds: int = 9) -> list[float]:
    """The best time of each in milliseconds. They take turns, so that a noisy moment hits them all."""
    best = [np.inf] * len(functions)
    for _ in range(rounds):
        for position, function in enumerate(functions):
            started = time.perf_counter()
            function()
            best[position] = min(best[position], (time.perf_counter() - started) * 1e3)
    return best


def on_one_thread(model: Any, *inputs: np.ndarray) -> Callable[[], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    feeds = {end.name: x for end, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feeds)


def run_on_noise(path: str, shape: tuple[int, ...]) -> dict[str, float]:
    """Load a file and run it on an image, for `in_own_process`."""
    import halfpixel

    halfpixel.load(path)(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    return {}


def in_own_process(function: Callable[..., dict[str, float]], *arguments: object) -> dict[str, float]:
    """The function's figures, and the peak memory of a process that did nothing else, in MiB."""
    call = f"import {function.__module__} as part, {__name__} as own; "
    call += f"own.report(part.{function.__name__}(*{arguments!r}))"
    done = subprocess.run([sys.executable, "-c", call], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def report(figures: dict[str, float]) -> None:
    print(json.dumps({"memory": peak_memory(), **figures}))


def peak_memory() -> float:
    """ru_maxrss would start from the parent's peak."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024
