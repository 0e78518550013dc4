"""Have TensorRT parse a model, hold its resize layers to the plan, and build the engine."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, RunnerError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.metadata import location_of
from halfpixel.graph.traversal import all_nodes, is_resize
from halfpixel.graph.values import label
from halfpixel.mappings import tensorrt
from halfpixel.mappings.onnx import Settings
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.machine_faults import machine_fault
from halfpixel.runtimes.tensorrt import turing
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.runtimes.tensorrt.process import Outcome, run_worker
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.runtimes.tensorrt.worker import ResizeLayer

# TensorRT only warns, in these words, of a profile at one end of which the engine would fail.
_BAD_PROFILE = "not self-consistent"
# What TensorRT has and TensorRT-RTX lacks: outputs whose shape hangs on data, and the plugins that it ships with.
_ONLY_IN_TENSORRT = {
    "CropAndResize", "CropAndResizeDynamic", "DeformConv", "GroupNormalizationPlugin", "ModulatedDeformConv2d",
    "NonMaxSuppression", "NonZero", "RoiAlign",
}  # fmt: skip
_SHAPED_BY_DATA = ("NonMaxSuppression", "NonZero")
# What to write in the place of an operator that no rewrite covers.
_ADVICE = {
    "Compress": "keep every row, and mask with where",
    "NonMaxSuppression": "leave the NMS to --postprocess, whose shapes are fixed",
    "NonZero": "keep every row and mask with where, or take a fixed number with topk or nonzero_static",
    "Unique": "sort and mark where neighbours differ, or count the classes with scatter_add",
    **dict.fromkeys(("SequenceConstruct", "SequenceEmpty", "SplitToSequence"), "stack the list into one tensor"),
}


@dataclass(frozen=True)
class Refusal:
    """Why TensorRT doesn't take a node, or the whole model if `node` is empty.

    `is_rtx_only` says that the parser was TensorRT-RTX's, and that TensorRT itself has what it lacks.
    `place` is where the model calls the node, if that is known.
    """

    node: str
    cause: str
    is_rtx_only: bool = False
    place: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.place, self.node, self.cause]))


@dataclass(frozen=True)
class Parsed:
    """What a parser made of a model.

    Attributes:
        parser: The product and its version.
        refusals: What it doesn't take.
        readings: How it read each Resize node, by the node's name.
    """

    parser: str
    refusals: Sequence[Refusal]
    readings: Mapping[str, Settings]


def parse(model: ir.Model, path: Path, options: BuildOptions) -> Parsed:
    """Put the model's file at `path` to the parser, and build nothing."""
    progress.stage(f"Parsing with {options.product}")
    outcome = run_worker(model, path, options)
    readings = {label(node): tensorrt.read_layer(layer["settings"]) for node, layer in _layers(model, outcome)}
    return Parsed(f"{options.product} {outcome.version}", _refusals(model, outcome, options.product), readings)


def build(model: ir.Model, path: Path, options: BuildOptions, engine: Path) -> str:
    """Build the model's file at `path` into `engine`. Returns the product and the version that built it."""
    options = options.for_model(model)
    progress.stage(f"Building with {options.product}")
    # The worker gets a copy, so that a failed build leaves the user's cache as it was.
    cache = None
    if options.timing_cache:
        cache = engine.with_suffix(".timings")
        cache.write_bytes(options.timing_cache.read_bytes() if options.timing_cache.exists() else b"")

    with ExitStack() as cleanup:
        if options.product is Product.RTX and (device := gpu()) and device.capability == turing.CAPABILITY:
            model = turing.without_matrix_products(model)
            path = cleanup.enter_context(onnx_files.on_disk(model))
        outcome = run_worker(model, path, options, engine, cache)
    built_with = f"{options.product} {outcome.version}"
    if refusals := _refusals(model, outcome, options.product) or _unplanned_layers(model, outcome):
        raise refused(built_with, refusals)
    if outcome.bad_cache:
        raise HalfpixelError(
            f"{options.timing_cache} is not a timing cache of {built_with} on this GPU; name another file"
        )
    if not outcome.built or any(_BAD_PROFILE in text for _, text in outcome.logs):
        if fault := machine_fault("\n".join(text for is_error, text in outcome.logs if is_error)):
            raise UnavailableError(f"{built_with} can't build on this machine: {fault}")
        causes = (text for is_error, text in outcome.logs if is_error or _BAD_PROFILE in text)
        raise RunnerError(f"{built_with} can't build the engine: {next(causes, 'it gave no reason')}")
    if cache and options.timing_cache:
        files.write(options.timing_cache, cache.read_bytes())
    return built_with


def refused(parser: str, refusals: Sequence[object]) -> RunnerError:
    return RunnerError(f"{parser} can't take this model:\n  " + "\n  ".join(map(str, refusals)))


def _refusals(model: ir.Model, outcome: Outcome, product: Product) -> list[Refusal]:
    """Every node whose operator is missing, although the parser stops at the first, and what else it refused."""
    lacks = [] if outcome.parsed else outcome.lacks
    lacking = [node for node in all_nodes(model) if node.domain == "" and node.op_type in lacks]
    causes = {label(node): f"there is no {node.op_type} operator" for node in lacking}
    for name, operator, text in outcome.refusals:
        if operator not in outcome.lacks:
            # The parser wraps its sentence in the C++ assertion that failed.
            cause = " ".join(re.sub(r'^Assertion failed: .*?: |^.* && "|"$', "", text).split())
            causes.setdefault(name.removeprefix("node_of_"), f"{operator}: {cause}" if operator else cause)
    if outcome.crash is not None:
        causes[""] = outcome.crash
    if not causes and not outcome.parsed:
        errors = (text for is_error, text in outcome.logs if is_error)
        causes[""] = next(errors, "the parser found no outputs")

    refusals = {name: Refusal(name, cause) for name, cause in causes.items()}
    for node in all_nodes(model):
        name, place = label(node), str(location_of(node))
        # Its parser stops at the first NonZero, and takes a NonMaxSuppression that its builder fails on.
        is_certain = node.op_type in _SHAPED_BY_DATA and not outcome.built
        if product is Product.RTX and _only_rtx_lacks(node) and (name in causes or is_certain):
            cause = f"{product} has no {node.op_type}, though {Product.TENSORRT} has"
            refusals[name] = Refusal(name, cause + _advice(node), is_rtx_only=True, place=place)
        elif name in causes:
            refusals[name] = Refusal(name, causes[name] + _advice(node), place=place)
    return list(refusals.values())


def _advice(node: ir.Node) -> str:
    return f"; {_ADVICE[node.op_type]}" if node.op_type in _ADVICE else ""


def _only_rtx_lacks(node: ir.Node) -> bool:
    reduces = node.op_type == "ScatterElements" and node.attributes.get_string("reduction", "none") != "none"
    return reduces or node.op_type in _ONLY_IN_TENSORRT or node.op_type.endswith("_TRT")


def _layers(model: ir.Model, outcome: Outcome) -> Iterator[tuple[ir.Node, ResizeLayer]]:
    """Each Resize node with the layer that the parser made of it."""
    resizes = list(filter(is_resize, all_nodes(model)))
    by_output = {node.outputs[0].name: node for node in resizes}
    by_name = {node.name: node for node in resizes}
    for layer in outcome.layers:
        node = by_output.get(layer["output"]) or by_name.get(layer["name"])
        if node is not None:
            yield node, layer


def _unplanned_layers(model: ir.Model, outcome: Outcome) -> list[Refusal]:
    """The resize layers whose settings are not those of their nodes."""
    refusals = []
    for node, layer in _layers(model, outcome):
        if any(attribute.is_ref() for attribute in node.attributes.values()):
            continue
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        planned, found = tensorrt.planned_attributes(attributes, model.opset_imports[""]), layer["settings"]
        if differing := {name: found[name] for name in planned if found[name] != planned[name]}:
            refusals.append(Refusal(label(node), f"its IResizeLayer has {differing}, and the plan has {planned}"))
    return refusals
