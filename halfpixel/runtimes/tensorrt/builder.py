"""Have TensorRT parse a model, hold its resize layers to the plan, and build the engine."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label
from halfpixel.mappings import tensorrt
from halfpixel.mappings.onnx import Settings
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.tensorrt.options import BuildOptions, profile_shapes
from halfpixel.runtimes.tensorrt.products import Product

_WORKER = Path(__file__).with_name("worker.py")


@dataclass(frozen=True)
class Problem:
    node: str
    cause: str

    def __str__(self) -> str:
        return f"{self.node}: {self.cause}" if self.node else self.cause


@dataclass(frozen=True)
class Parsed:
    parser: str  # The product and its version.
    refusals: tuple[Problem, ...]
    # How it read each Resize node, by the node's name.
    readings: Mapping[str, Settings] = field(default_factory=dict)


def parse(model: ir.Model, path: Path, options: BuildOptions) -> Parsed:
    progress.step(f"Parsing with {options.product}")
    return _parsed(model, _work(model, path, options, None, None), options.product)


def build(model: ir.Model, path: Path, options: BuildOptions, engine: Path) -> str:
    """Writes the engine, and returns the product and version that built it."""
    for profile in options.profiles:
        profile.require_bounds("an engine")
    progress.step(f"Building with {options.product}")
    cache = options.timing_cache and engine.with_suffix(".timings")
    if cache and options.timing_cache:
        cache.write_bytes(options.timing_cache.read_bytes() if options.timing_cache.exists() else b"")
    events = _work(model, path, options, engine, cache)
    parsed = _parsed(model, events, options.product)
    if problems := parsed.refusals or _departures(model, events.get("layers", [])):
        raise HalfpixelError(f"{parsed.parser} can't take this model:\n  " + "\n  ".join(map(str, problems)))
    if "bad_cache" in events:
        raise HalfpixelError(
            f"{options.timing_cache} is not a timing cache of {parsed.parser} on this GPU; name another file"
        )
    # TensorRT only warns of a profile at one end of which the engine would fail.
    faults = [text for is_error, text in events["logs"] if is_error or "not self-consistent" in text]
    if "built" not in events or any("not self-consistent" in text for text in faults):
        raise HalfpixelError(f"{parsed.parser} can't build the engine: {faults[0] if faults else 'it gave no reason'}")
    if cache and options.timing_cache:
        files.write(options.timing_cache, cache.read_bytes())
    return parsed.parser


def _work(
    model: ir.Model, path: Path, options: BuildOptions, engine: Path | None, cache: Path | None
) -> dict[str, Any]:
    device = gpu()
    job = {
        "path": sys.path,
        "module": options.product.module,
        "model": str(path),
        "engine": engine and str(engine),
        "operators": sorted({node.op_type for node in all_nodes(model) if node.domain == ""}),
        "profiles": profile_shapes(options),
        "workspace": options.workspace,
        "timing_cache": cache and str(cache),
        "plugins": [str(plugin.absolute()) for plugin in options.plugins],
        "capability": device and "SM{}{}".format(*device.capability),
    }
    events: dict[str, Any] = {"logs": []}
    with tempfile.TemporaryFile() as chatter:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": chatter}
        with subprocess.Popen([sys.executable, _WORKER], text=True, **pipes) as child:  # type: ignore[call-overload]
            try:
                child.stdin.write(json.dumps(job))
                child.stdin.close()
                for line in child.stdout:
                    _note(json.loads(line), events, options.product)
            except BaseException:
                child.kill()
                raise
        chatter.seek(0)
        last_words = chatter.read().decode(errors="replace").strip().rpartition("\n")[2]
    if "unavailable" in events:
        remedy = (
            "; without a GPU, use --builder tensorrt-rtx" if options.product is Product.TENSORRT and not device else ""
        )
        raise UnavailableError(f"{options.product} doesn't start: {events['unavailable']}{remedy}")
    if "bad_plugin" in events:
        raise HalfpixelError(f"a plugin doesn't load: {events['bad_plugin']}")
    if "finished" not in events:
        stage = "builder" if events.get("parsed") else "parser"
        events["crash"] = f"the {stage} crashed with status {child.returncode}. {last_words}".strip()
    return events


def _note(event: dict[str, Any], events: dict[str, Any], product: Product) -> None:
    if "done" in event:
        progress.step(f"Building with {product}", event["done"])
    elif "log" in event:
        progress.LOGGER.debug("%s: %s", product, event["log"][1])
        events["logs"].append(event["log"])
    else:
        events |= event


def _parsed(model: ir.Model, events: dict[str, Any], product: Product) -> Parsed:
    nodes = list(all_nodes(model))
    lacking = [node for node in nodes if node.domain == "" and node.op_type in events.get("lacks", ())]
    refusals = {label(node): f"there is no {node.op_type} operator" for node in lacking}
    for name, operator, text in events.get("refusals", []):
        if operator not in events["lacks"]:
            cause = " ".join(re.sub(r'^Assertion failed: .*?: |^.* && "|"$', "", text).split())
            refusals.setdefault(name.removeprefix("node_of_"), f"{operator}: {cause}" if operator else cause)
    if "crash" in events:
        refusals[""] = events["crash"]
    if not refusals and not events.get("parsed"):
        refusals[""] = next((text for is_error, text in events["logs"] if is_error), "the parser found no outputs")
    readings = {
        label(node): tensorrt.read_layer(layer["settings"])
        for layer, node in _with_nodes(model, events.get("layers", []))
        if node is not None
    }
    return Parsed(
        f"{product} {events.get('version', '')}", tuple(Problem(*item) for item in refusals.items()), readings
    )


def _with_nodes(model: ir.Model, layers: list[dict[str, Any]]) -> list[tuple[dict[str, Any], ir.Node | None]]:
    resizes = [node for node in all_nodes(model) if node.op_type in ("Resize", "Upsample")]
    by_output, by_name = {node.outputs[0].name: node for node in resizes}, {node.name: node for node in resizes}
    return [(layer, by_output.get(layer["output"]) or by_name.get(layer["name"])) for layer in layers]


def _departures(model: ir.Model, layers: list[dict[str, Any]]) -> list[Problem]:
    """The resize layers whose settings are not those of their nodes."""
    problems = []
    for layer, node in _with_nodes(model, layers):
        if node is None or any(attribute.is_ref() for attribute in node.attributes.values()):
            continue
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        planned = tensorrt.planned_attributes(attributes, model.opset_imports[""])
        if found := {
            name: layer["settings"][name] for name, value in planned.items() if layer["settings"][name] != value
        }:
            problems.append(Problem(label(node), f"its IResizeLayer has {found}, and the plan has {planned}"))
    return problems
