"""`bench`: time files side by side, on each back end that this machine has."""

import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from typing_extensions import Unpack

from halfpixel import files as file_system
from halfpixel import progress
from halfpixel.contents import ENGINE_SUFFIXES
from halfpixel.convert.options import EngineOptions
from halfpixel.errors import HalfpixelError, RunnerError, UnavailableError, located
from halfpixel.graph import onnx_files
from halfpixel.graph.damage import diagnose_corrupt_onnx
from halfpixel.graph.metadata import input_specs
from halfpixel.graph.stages import StoredStages
from halfpixel.options import Bench, Given, takes
from halfpixel.running.layers import slowest_modules
from halfpixel.running.timings import Timing, Timings
from halfpixel.running.workloads import Workload
from halfpixel.runtimes.gpu import gpu, require_gpu
from halfpixel.runtimes.onnxruntime import Provider
from halfpixel.runtimes.tensorrt.engines import ENGINE, EngineRunner, TensorRT
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import TensorSpec

# The files take turns, so that a busy moment of the machine hits them all.
_ROUNDS, _LEAST_RUNS_IN_A_ROUND, _WARM_UP_RUNS = 5, 2, 3


@takes(Bench)
def bench(
    files: Sequence[file_system.AnyPath] | file_system.AnyPath, example_inputs: object = None, **options: Unpack[Bench]
) -> Timings:
    """Time ONNX files and engines side by side, on each back end that this machine has.

    Args:
        files: Their paths. Each is compared with the first that runs on the same back end.
        example_inputs: What to run them on. The default is random inputs of the first file's preferred size.
        **options

    Raises:
        HalfpixelError: A file is damaged, or doesn't take the inputs.
    """
    paths = [file_system.expanded(each) for each in ([files] if isinstance(files, str | os.PathLike) else files)]
    seconds = options.get("seconds", 1.0)
    if not (paths and 0 < seconds < np.inf):
        raise HalfpixelError("bench needs a file, and a positive number of seconds")
    workload = Workload(example_inputs, options.get("shapes"))
    with ExitStack() as cleanup:
        sides: list[_Side] = []
        for path in paths:
            progress.stage(f"Loading {path}")
            file_system.require_content(path)
            load = _of_engine if path.suffix.lower() in ENGINE_SUFFIXES else _of_onnx
            sides += load(path, workload, options, cleanup)
        _measure([side for side in sides if side.run], seconds)
        return Timings.of([side.timing() for side in sides])


@dataclass
class _Side:
    """One file on one back end. `launch` runs it with the inputs and the outputs left on the GPU."""

    path: Path
    backend: str
    device: str = ""
    feeds: Tensors = field(default_factory=dict)
    images: int = 1
    run: Callable[[], object] | None = None
    launch: Callable[[], object] | None = None
    profile: Callable[[], dict[str, float]] = dict
    reason: str = ""
    first: float = 0
    times: list[float] = field(default_factory=list)
    launches: list[float] = field(default_factory=list)

    def timing(self) -> Timing:
        if not self.times:
            return Timing(file=str(self.path), backend=self.backend, reason=self.reason)
        median = float(np.median(self.times))
        return Timing(
            file=str(self.path),
            backend=self.backend,
            device=self.device,
            shapes={name: list(x.shape) for name, x in self.feeds.items()},
            runs=len(self.times),
            warm_up_ms=self.first,
            median_ms=median,
            p95_ms=float(np.percentile(self.times, 95)),
            without_copies_ms=float(np.median(self.launches)) if self.launches else None,
            images_per_second=1000 * self.images / median,
            layers=self.profile(),
        )


def _of_engine(path: Path, workload: Workload, options: Given, cleanup: ExitStack) -> list[_Side]:
    try:
        require_gpu()
        build = EngineOptions.of(options).build
        runner = cleanup.enter_context(closing(EngineRunner(path, build.product, build.plugins)))
    except UnavailableError as error:
        return [_Side(path, ENGINE, reason=str(error))]
    with located(str(path)):
        feeds, images = workload.for_model(Declaration.of(runner.specs()), runner.stages)
    return [_Side(path, ENGINE, runner.title, feeds, images, lambda: runner.run(feeds), runner.launch)]


def _of_onnx(path: Path, workload: Workload, options: Given, cleanup: ExitStack) -> Iterator[_Side]:
    with diagnose_corrupt_onnx(path):
        model, own_file = onnx_files.load(path), onnx_files.runnable_path(path)
        with located(str(path)):
            declaration = Declaration.of(input_specs(model))
            feeds, images = workload.for_model(declaration, StoredStages.of(model))

    def on_provider(provider: Provider) -> _Side:
        threads = options.get("threads")
        runner = cleanup.enter_context(
            closing(provider.load(model, declaration, own_file, is_deployed=True, threads=threads))
        )
        device = str(gpu()) if provider is Provider.CUDA else _processor(threads)
        side = _Side(path, provider.title, device, feeds, images, lambda: runner.run(feeds))
        side.launch = runner.on_device(feeds) if provider is Provider.CUDA else None
        if options.get("layers"):
            side.profile = lambda: slowest_modules(model, runner.profile(feeds))
        return side

    def as_engine() -> _Side:
        require_gpu()
        fixed = Declaration.of({name: TensorSpec.of(x) for name, x in feeds.items()})
        profile = declaration if all(variable.high for variable in declaration.variables.values()) else fixed
        runner = cleanup.enter_context(
            closing(TensorRT(EngineOptions.of(options).build).load(model, profile, own_file))
        )
        return _Side(path, ENGINE, runner.title, feeds, images, lambda: runner.run(feeds), runner.launch)

    loaders = {provider.title: partial(on_provider, provider) for provider in Provider} | {ENGINE: as_engine}
    for backend, load in loaders.items():
        try:
            yield load()
        except (UnavailableError, RunnerError) as error:
            yield _Side(path, backend, reason=str(error))


def _measure(sides: Sequence[_Side], seconds: float) -> None:
    progress.stage("Timing")
    for side in sides:
        try:
            side.first, *_ = _times(side.run, _WARM_UP_RUNS, 0)
        except (UnavailableError, RunnerError) as error:
            side.run, side.reason = None, str(error)
    turns = [side for _ in range(_ROUNDS) for side in sides if side.run]
    for number, side in enumerate(turns):
        progress.step(f"{side.path} on {side.backend}", number, len(turns))
        side.times += _times(side.run, _LEAST_RUNS_IN_A_ROUND, seconds / _ROUNDS)
        side.launches += _times(side.launch, _LEAST_RUNS_IN_A_ROUND, seconds / _ROUNDS)


def _times(run: Callable[[], object] | None, least: int, seconds: float) -> list[float]:
    """The milliseconds of each run, for at least so many and so long."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while run and (len(times) < least or time.perf_counter() < end):
        started = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - started))
    return times


def _processor(threads: int | None) -> str:
    return f"the CPU ({platform.machine()}), {f'{threads} of' if threads else 'with'} {os.cpu_count()} threads"
