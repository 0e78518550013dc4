"""Without a GPU: would TensorRT's parser refuse this file, or read a Resize differently from ONNX Runtime?"""

from collections.abc import Iterator

import onnx_ir as ir

from halfpixel.convert.planning import matching
from halfpixel.convert.planning.faults import fault_of
from halfpixel.errors import HalfpixelError
from halfpixel.graph.values import label
from halfpixel.mappings.onnx import Settings
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.report.results import Backend, Finding, Role, Status
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.resize.description import Resize
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.oldest import too_recent
from halfpixel.sources.onnx.finding import read_resizes

# A stand-in for a length without a bound.
_SOME_LENGTH = 60


def audit(file: OnnxFile, parsed: builder.Parsed, *, is_strict: bool) -> Backend:
    """What the parser made of a file. A misreading is silent, so it always fails. A refusal fails if `is_strict`."""
    doubtful = Status.FAILED if is_strict else Status.WARNING
    findings = [
        Finding(status=doubtful, node=refusal.node or None, cause=f"refused: {refusal.cause}")
        for refusal in parsed.refusals
    ]
    refused = {refusal.node for refusal in parsed.refusals}
    findings += [finding for finding in _faults(file.model, parsed, doubtful) if finding.node not in refused]
    for node, what in too_recent(file.model):
        if label(node) not in refused:
            cause = f"this parser takes {what}, and TensorRT 10.3, as on JetPack 6, doesn't"
            findings.append(Finding(status=Status.WARNING, node=label(node), cause=cause))
    return Backend(name=f"{parsed.parser} parser", role=Role.AUDIT, findings=findings)


def _faults(model: ir.Model, parsed: builder.Parsed, doubtful: Status) -> Iterator[Finding]:
    """A finding for each Resize that a repair would rewrite."""
    try:
        found = read_resizes(model)
    except HalfpixelError as error:
        yield Finding(status=Status.WARNING, node=None, cause=f"the resizes can't be read: {error}")
        return
    for node, readings in found.items():
        name = label(node)
        for reading in readings:
            if fault := fault_of(reading, TENSORRT):
                misreading = _misreading(reading.resize, parsed.readings[name]) if name in parsed.readings else None
                yield Finding(status=Status.FAILED if misreading else doubtful, node=name, cause=misreading or fault)
                break


def _misreading(resize: Resize, layer: Settings) -> str | None:
    """A difference that holds however the layer rounds, and whether or not it follows a given scale."""
    if any(axis.operands for axis in resize.axes):
        return None
    sample = resize.at([dim.largest or _SOME_LENGTH for dim in resize.input.dims])
    for axis in sample.axes:
        extent = sample.known_extent(axis)
        if extent is not None and (table := matching.certain_difference(axis, extent, layer, TENSORRT)) is not None:
            meant, n = axis.table(extent).trimmed(), int(extent.n)
            difference = explain_difference(meant, table.trimmed(), n, sides=("ONNX", "TensorRT"))
            return f"TensorRT reads it differently: {difference}"
    return None
