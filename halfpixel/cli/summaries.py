"""Decisions and interfaces as lines of text."""

import json
from collections.abc import Iterator, Sequence

from halfpixel.convert.decisions import Decision, NativeSettings
from halfpixel.convert.results import OnnxResult
from halfpixel.mappings.tensorrt import ENUMS
from halfpixel.shapes.specs import DType
from halfpixel.terminal import printable


def conversion(result: OnnxResult) -> str:
    lines = ["Resizes" if result.resizes else "No resizes", *(f"  {decision}" for decision in result.resizes)]
    lines += ["Inputs", *(f"  {name}: {spec}" for name, spec in result.declaration.specs.items()), "Outputs"]
    for value in result.graph.graph.outputs:
        is_number = value.dtype is not None and value.dtype.numpy().name in {dtype.value for dtype in DType}
        dims = ",".join(str(getattr(size, "value", size) or "?") for size in value.shape or ())
        lines.append(
            f"  {value.name}: {DType.of(value.dtype.numpy()) if is_number and value.dtype else value.type}[{dims}]"
        )
    return "\n".join(map(printable, [*lines, *(f"Note: {note}" for note in result.notes)]))


def explanation(decisions: Sequence[Decision]) -> str:
    return "\n\n".join("\n".join(map(printable, _explained(decision))) for decision in decisions) or "No resizes"


def _explained(decision: Decision) -> Iterator[str]:
    yield f"{decision.where}: {decision.call}"
    yield f"  {decision.resize.input} -> {decision.resize.output}"
    yield f"  becomes {decision.form}: {decision.reason}"
    yield from (f"  note: {note}" for note in decision.notes)
    yield f"  ONNX Resize: {_verdict(decision.onnx)}"
    if decision.onnx.settings:
        attributes = dict(decision.onnx.settings)
        amount = "sizes" if "sizes" in attributes else "scales"
        yield f"    {amount} = {attributes.pop(amount)}"
        inputs = '["x", "", "", "sizes"]' if amount == "sizes" else '["x", "", "scales"]'
        keywords = ", ".join(f"{name}={json.dumps(value)}" for name, value in attributes.items())
        yield f'    onnx.helper.make_node("Resize", {inputs}, ["y"], {keywords})'
    yield f"  TensorRT IResizeLayer: {_verdict(decision.tensorrt)}"
    for name, value in decision.tensorrt.settings.items():
        yield f"    layer.{name} = {f'trt.{ENUMS[name]}.{value}' if name in ENUMS else value}"


def _verdict(advice: NativeSettings) -> str:
    remark = f" ({advice.remark})" if advice.remark else ""
    if advice.exact:
        return f"exact{remark}"
    closest = "" if advice.error is None else f"; the closest is off by up to {advice.error:.2g} on data within ±1"
    return f"no setting is exact{remark}{closest}"
