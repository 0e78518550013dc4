"""Without a GPU: would TensorRT's parser refuse this file, or read a Resize differently from ONNX Runtime?"""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from halfpixel.convert.planning import matching
from halfpixel.errors import HalfpixelError
from halfpixel.graph.values import label
from halfpixel.mappings.onnx import Settings
from halfpixel.parity.report.results import Backend, Finding, Status
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.resize.description import Resize
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.sources.onnx.finding import find_sites


def audit(model: ir.Model, path: Path, options: BuildOptions, *, is_strict: bool) -> Backend:
    """A misreading is silent, so it always fails. A refusal is loud, and fails only if `is_strict`."""
    parsed = builder.parse(model, path, options)
    doubtful = Status.FAILED if is_strict else Status.WARNING
    findings = [
        Finding(status=doubtful, node=problem.node or None, cause=f"refused: {problem.cause}")
        for problem in parsed.refusals
    ]
    refused = {problem.node for problem in parsed.refusals}
    findings += [finding for finding in _readings(model, parsed, doubtful) if finding.node not in refused]
    return Backend(name=f"{parsed.parser} parser", is_audit=True, findings=findings)


def _readings(model: ir.Model, parsed: builder.Parsed, doubtful: Status) -> Iterator[Finding]:
    try:
        sites = find_sites(model.clone(), TENSORRT)
    except HalfpixelError as error:
        yield Finding(status=Status.WARNING, node=None, cause=f"the resizes can't be read: {error}")
        return
    for node, site in sites.items():
        name = label(node)
        if site.fault is None:
            continue
        misreading = name in parsed.readings and _misreading(site.resize, parsed.readings[name])
        yield Finding(status=Status.FAILED if misreading else doubtful, node=name, cause=misreading or site.fault)


def _misreading(resize: Resize, read: Settings) -> str | None:
    """A difference that holds however the layer rounds, and whether or not it follows a given scale."""
    if any(axis.operands for axis in resize.axes):
        return None
    sample = resize.at([dim.largest or 60 for dim in resize.input.dims])
    for axis in sample.axes:
        extent = sample.known_extent(axis)
        if extent is not None and (table := matching.certain_difference(axis, extent, read, TENSORRT)) is not None:
            difference = explain_difference(axis.table(extent).trimmed(), table.trimmed(), int(extent.n))
            return "TensorRT reads it differently: " + difference.replace("the source", "ONNX").replace(
                "the graph", "TensorRT"
            )
    return None
