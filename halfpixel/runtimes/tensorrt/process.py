"""Run the worker that parses and builds, and gather what it tells."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import onnx_ir as ir

from halfpixel import progress
from halfpixel.contents import STAGES_KEY, engine_name, read_contents
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph.traversal import all_nodes
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.machine_faults import MORE_MEMORY, machine_fault, memory_fault
from halfpixel.runtimes.tensorrt import worker
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.runtimes.tensorrt.products import Product, search_path
from halfpixel.runtimes.tensorrt.worker import BUILDER_VERSION
from halfpixel.version import __version__

_WORKER = Path(worker.__file__)
# The status of a process that got SIGKILL.
_KILLED = -9
# TensorRT-RTX needs no driver to parse or build, and complains all the same.
_ABOUT_DRIVER = re.compile(r"CUDA driver|libcuda|nvcuda|CUDA initialization|cudaGetDevice|CUDA-capable", re.IGNORECASE)


@dataclass
class Outcome:
    """What the worker told, as far as it got. Each of its events sets the fields that it names."""

    version: str = ""
    # Why TensorRT didn't start, or a plugin didn't load.
    unavailable: str | None = None
    bad_plugin: str | None = None
    # The operators that the parser doesn't know.
    lacks: list[str] = field(default_factory=list)
    # For each node that it refused: its name, its operator and the parser's words.
    refusals: list[tuple[str, str, str]] = field(default_factory=list)
    parsed: bool = False
    layers: list[worker.ResizeLayer] = field(default_factory=list)
    bad_cache: bool = False
    built: bool = False
    finished: bool = False
    # What TensorRT logged: whether it is an error, and its text.
    logs: list[tuple[bool, str]] = field(default_factory=list)
    # How the process ended, if it didn't finish.
    crash: str | None = None


def run_worker(
    model: ir.Model, path: Path, options: BuildOptions, engine: Path | None = None, cache: Path | None = None
) -> Outcome:
    """Parse the model's file at `path`. With `engine`, build it there too, reading and updating the timing `cache`."""
    device = gpu()
    job = worker.Job(
        path=search_path(),
        module=options.product.module,
        model=str(path),
        engine=str(engine) if engine else None,
        name=_name(model, path, options) if engine else "",
        operators=sorted({node.op_type for node in all_nodes(model) if node.domain == ""}),
        profiles=options.shape_ranges(),
        size_inputs=list(options.size_inputs),
        workspace=options.workspace,
        timing_cache=str(cache) if cache else None,
        plugins=[str(plugin.absolute()) for plugin in options.plugins],
        capability="SM{}{}".format(*device.capability) if device else None,
    )
    with tempfile.TemporaryFile() as stderr:
        outcome, status = _communicate(job, options.product, stderr)
        stderr.seek(0)
        printed = stderr.read().decode(errors="replace").strip().splitlines()

    if outcome.unavailable is not None:
        needs_gpu = options.product is Product.TENSORRT and not device
        remedy = "; without a GPU, use --builder tensorrt-rtx" if needs_gpu else ""
        # The exception says only that a factory returned null, and the log says why.
        said = "\n".join([*(text for _, text in outcome.logs), outcome.unavailable])
        cause = (device and machine_fault(said)) or " ".join(said.split())
        raise UnavailableError(f"{options.product} doesn't start: {cause}{remedy}")
    if outcome.bad_plugin is not None:
        raise HalfpixelError(f"a plugin doesn't load: {outcome.bad_plugin}")
    if not outcome.finished:
        stage = "builder" if outcome.parsed else "parser"
        last_line = next((line for line in reversed(printed) if not _ABOUT_DRIVER.search(line)), "")
        # The kernel kills the largest process when the memory runs out.
        if status == _KILLED or memory_fault("\n".join(printed)):
            raise UnavailableError(f"{options.product}'s {stage} was ended with status {status}: {MORE_MEMORY}")
        outcome.crash = f"the {stage} crashed with status {status}. {last_line}".strip()
    outcome.logs = [(is_error, text) for is_error, text in outcome.logs if device or not _ABOUT_DRIVER.search(text)]
    return outcome


def _communicate(job: worker.Job, product: Product, stderr: IO[bytes]) -> tuple[Outcome, int]:
    """What the worker tells, and its exit status."""
    command, pipe = [sys.executable, str(_WORKER)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, text=True) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            child.stdin.write(json.dumps(job))
            child.stdin.close()
            outcome = _gather(map(json.loads, child.stdout), product)
        except BaseException:
            child.kill()
            raise
    return outcome, child.returncode


def _gather(events: Iterable[dict[str, Any]], product: Product) -> Outcome:
    told: dict[str, Any] = {}
    logs = []
    for event in events:
        match event:
            case {"done": fraction}:
                progress.step("", round(100 * fraction), 100)
            case {"log": [is_error, text]}:
                progress.LOGGER.debug("%s: %s", product, text)
                logs.append((is_error, text))
            case _:
                told |= event
    return Outcome(**told, logs=logs)


def _name(model: ir.Model, path: Path, options: BuildOptions) -> str:
    """What the engine keeps of the file, with the ranges of its first profile. The worker fills in its own version."""
    contents = read_contents(path)
    ranges = {name: spec.declared for profile in options.profiles[:1] for name, spec in profile.specs.items()}
    versions = {str(options.product): BUILDER_VERSION, "halfpixel": __version__} | contents.versions
    return engine_name(
        model.metadata_props.get(STAGES_KEY, ""), replace(contents, inputs=ranges or contents.inputs, versions=versions)
    )
