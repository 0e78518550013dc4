"""Parse and build in a process of its own, because TensorRT's parser can crash.

Reads one job as JSON from standard input, and writes events as lines of JSON to standard output. It imports
nothing of halfpixel, so that it starts at once.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict

Tell = Callable[..., None]
_OLDEST = (10, 3)
_RESIZE_ENUMS = ("resize_mode", "coordinate_transformation", "selector_for_single_pixel", "nearest_rounding")

# In a job's name, this stands for the version of TensorRT. It is longer than any.
BUILDER_VERSION = "<the builder's version>"


class Job(TypedDict):
    """What to parse and, if `engine` is given, how to build it."""

    path: list[str]  # The parent's `sys.path`.
    module: str
    model: str
    engine: str | None
    name: str  # What the engine is to be called, if anything.
    operators: list[str]
    profiles: Sequence[Mapping[str, Sequence[Sequence[int]]]]
    size_inputs: list[str]  # A profile has their values, and not their shapes.
    workspace: int | None
    timing_cache: str | None
    plugins: list[str]
    capability: str | None  # This machine's GPU, as in `SM90`.


class ResizeLayer(TypedDict):
    """An `IResizeLayer` as the parser made it, with its enums by name."""

    name: str
    output: str
    settings: dict[str, Any]


def main() -> None:
    job: Job = json.load(sys.stdin)
    sys.path[:] = job["path"]
    # The libraries print to standard output themselves.
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def tell(**event: Any) -> None:
        events.write(json.dumps(event) + "\n")

    try:
        trt = import_module(job["module"])
        tell(version=trt.__version__)
        if job["module"] == "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST:
            raise RuntimeError(f"it is {trt.__version__}, and halfpixel needs 10.3 or later")
        logger = _logger(trt, tell)
        builder = trt.Builder(logger)
    except Exception as error:
        tell(unavailable=str(error))
        return
    _load_plugins(trt, builder, logger, job["plugins"], tell)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    # The parser knows only its own operators, and takes any other for the plugin of that name.
    plugins = _plugin_names(trt, builder)
    tell(lacks=[name for name in job["operators"] if not (parser.supports_operator(name) or name in plugins)])
    # The parser says yes to an empty model, too.
    parsed = parser.parse_from_file(job["model"]) and network.num_outputs > 0
    errors = [parser.get_error(i) for i in range(parser.num_errors)]
    tell(refusals=[(error.node_name(), error.node_operator(), error.desc()) for error in errors], parsed=parsed)
    if parsed:
        tell(layers=_resize_layers(trt, network))
    if parsed and job["engine"]:
        _build(trt, builder, network, job, tell)
    tell(finished=True)


def _logger(trt: Any, tell: Tell) -> Any:
    """A logger that passes warnings and errors on."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.WARNING):
                tell(log=(int(severity) <= int(trt.ILogger.ERROR), message))

    return Logger()


def _load_plugins(trt: Any, builder: Any, logger: Any, paths: list[str], tell: Tell) -> None:
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(logger, "")
    for path in paths:
        try:
            # Older plugins register as they load; newer ones wait for the registry to ask.
            if hasattr(ctypes.CDLL(path, ctypes.RTLD_GLOBAL), "getCreators"):
                builder.get_plugin_registry().load_library(path)
        except OSError as error:
            tell(bad_plugin=str(error))
            raise SystemExit from error


def _plugin_names(trt: Any, builder: Any) -> set[str]:
    registries = builder.get_plugin_registry(), trt.get_plugin_registry()
    return {creator.name for registry in registries for creator in registry.all_creators}


def _resize_layers(trt: Any, network: Any) -> list[ResizeLayer]:
    """Read the resize layers back. The bindings hand out the base class, so each is told what it is."""
    found = []
    for layer in map(network.get_layer, range(network.num_layers)):
        if layer.type == trt.LayerType.RESIZE:
            layer.__class__ = trt.IResizeLayer
            settings = {name: getattr(layer, name).name for name in _RESIZE_ENUMS}
            settings |= {"cubic_coeff": layer.cubic_coeff, "exclude_outside": bool(layer.exclude_outside)}
            found.append(ResizeLayer(name=layer.name, output=layer.get_output(0).name, settings=settings))
    return found


def _build(trt: Any, builder: Any, network: Any, job: Job, tell: Tell) -> None:
    """Write the engine and the timing cache, if the builder succeeds."""
    assert job["engine"] is not None
    network.name = job["name"].replace(BUILDER_VERSION, trt.__version__) or network.name
    config = builder.create_builder_config()
    # TF32 keeps 10 bits of each factor, which costs a weighted sum three digits.
    config.clear_flag(trt.BuilderFlag.TF32)
    config.progress_monitor = monitor = _monitor(trt, tell)
    if job["workspace"]:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job["workspace"])
    if job["capability"] and hasattr(trt, "ComputeCapability"):
        _aim_at(trt, config, job["capability"])
    inputs = map(network.get_input, range(network.num_inputs))
    shape_tensors = {x.name for x in inputs if x.name in job["size_inputs"] and x.is_shape_tensor}
    for shapes in job["profiles"]:
        profile = builder.create_optimization_profile()
        for name, (smallest, preferred, largest) in shapes.items():
            if name in shape_tensors:
                profile.set_shape_input(name, smallest, preferred, largest)
            elif name not in job["size_inputs"]:
                profile.set_shape(name, smallest, preferred, largest)
        config.add_optimization_profile(profile)
    cache = Path(job["timing_cache"]) if job["timing_cache"] else None
    if cache:
        content = cache.read_bytes()
        timings = config.create_timing_cache(content)
        # TensorRT-RTX takes any file for an empty cache.
        header = bytes(memoryview(config.create_timing_cache(b"").serialize()))[:4]
        if (
            timings is None
            or content[:4] not in (b"", header)
            or not config.set_timing_cache(timings, ignore_mismatch=False)
        ):
            tell(bad_cache=True)
            return
    engine = builder.build_serialized_network(network, config)
    # The config doesn't keep its monitor alive.
    del monitor
    if engine is not None:
        Path(job["engine"]).write_bytes(memoryview(engine))
        if cache:
            cache.write_bytes(memoryview(config.get_timing_cache().serialize()))
        tell(built=True)


def _aim_at(trt: Any, config: Any, capability: str) -> None:
    """TensorRT-RTX builds for the GPUs on its list from 8.0 up. Any other must be asked for, and a T4 by name."""
    if capability == "SM75" or not hasattr(trt.ComputeCapability, capability):
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(trt.ComputeCapability, capability, trt.ComputeCapability.CURRENT), 0)


def _monitor(trt: Any, tell: Tell) -> Any:
    """A monitor that tells which fraction of the build is done, from its nested phases."""
    phases: dict[str, list[int]] = {}  # Outermost first: steps done, steps in all.

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            phases[name] = [0, max(steps, 1)]

        def step_complete(self, name: str, step: int) -> bool:
            phases.get(name, [0])[0] = step + 1
            done = 0.0
            for finished, steps in reversed(phases.values()):
                done = min(1.0, (finished + done) / steps)
            tell(done=done)
            return True

        def phase_finish(self, name: str) -> None:
            phases.pop(name, None)

    return Monitor()


if __name__ == "__main__":
    main()
