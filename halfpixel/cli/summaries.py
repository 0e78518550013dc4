"""The commands' results as lines of text."""

import json
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from halfpixel import workflow
from halfpixel.contents import with_ranges
from halfpixel.convert.decisions import Decision, NativeSettings, Rewrite
from halfpixel.convert.results import OnnxResult
from halfpixel.diagnostics.doctor import Observation
from halfpixel.diagnostics.selftest import SelftestOutcome
from halfpixel.mappings.tensorrt import ENUMS
from halfpixel.shapes.specs import DType
from halfpixel.terminal import printable


def conversion(result: OnnxResult) -> str:
    """What became of each resize and of each operator that the target lacks, and the graph's interface."""
    lines = ["Resizes" if result.resizes else "No resizes"]
    lines += [f"  {decision}" for decision in result.resizes]
    if result.rewrites:
        lines += ["Rewrites", *(f"  {rewrite}" for rewrite in result.rewrites)]
    inputs = {name: spec.declared for name, spec in result.declaration.specs.items()}
    inputs, outputs = with_ranges(inputs, {str(y.name): _typed_shape(y) for y in result.graph.graph.outputs})
    lines += ["Inputs", *(f"  {name}: {shape}" for name, shape in inputs.items())]
    lines += ["Outputs", *(f"  {name}: {shape}" for name, shape in outputs.items())]
    if count := result.confirmed_sizes:
        lines.append(f"The model itself confirmed its trace at {count} {'size' if count == 1 else 'sizes'}")
    lines += [f"Note: {note}" for note in result.notes]
    return "\n".join(map(printable, lines))


def outcome(done: workflow.Outcome, *, verbose: bool) -> Iterator[str]:
    """The report, the files that were written, and how to build the engine elsewhere."""
    if done.report is None:
        yield from (printable(f"Warning: {warning}") for warning in done.warnings)
    elif done.refusal and done.report.passed:
        yield "The graph matches its source in ONNX Runtime, but TensorRT refuses it"
    else:
        yield done.report.to_text(verbose=verbose)
    if done.onnx_path:
        yield f"Wrote {done.onnx_path}"
    for older in done.older_data:
        yield f"Note: {older} is from an earlier save and was left, since a copy of that model may need it"
    if done.engine and done.engine_path:
        yield f"Wrote {done.engine_path} with {done.engine.built_with}, the only version that loads it"
        if not done.engine.has_class_names:
            yield "Note: an engine has no room for so many class names; `run` shows their numbers"
        if not done.onnx_path:
            yield "To build it on another machine, add -o: trtexec needs the converted ONNX file"
        elif not done.has_failed:
            yield f"To build it on another machine: {done.engine.trtexec(done.onnx_path, done.engine_path)}"


def explanation(decisions: Sequence[Decision | Rewrite]) -> str:
    """Each decision with the code for its native node and layer, and each rewrite."""
    return "\n\n".join("\n".join(map(printable, _explained(decision))) for decision in decisions) or "No resizes"


def observations(seen: Iterable[Observation]) -> str:
    """What `doctor` found."""
    return "\n".join(f"  {'warning' if each.is_warning else 'ok':8}{each.subject}: {each.text}" for each in seen)


def selftest(outcomes: Iterable[SelftestOutcome]) -> str:
    """How each back end did, and what differs."""
    lines = []
    for each in outcomes:
        counted = f"{each.compared - len(each.differences)} of {each.compared} match the tables; "
        lines.append(f"{each.backend}: {counted if each.compared else ''}{each.remark}")
        lines += [f"  failed  {difference}" for difference in each.differences]
    return "\n".join(lines)


def _typed_shape(value: ir.Value) -> str:
    """As in a declaration, or with ONNX's own type for what is no tensor of numbers."""
    dims = ",".join(str(getattr(size, "value", size) or "?") for size in value.shape or ())
    numbers = {dtype.value: dtype for dtype in DType}
    kind = numbers.get(value.dtype.numpy().name, value.type) if value.dtype else value.type
    return f"{kind}[{dims}]"


def _explained(decision: Decision | Rewrite) -> Iterator[str]:
    yield f"{decision.where}: {decision.call}"
    if isinstance(decision, Decision):
        yield f"  {decision.resize.input} -> {decision.resize.output}"
    yield f"  becomes {decision.form}: {decision.reason}"
    yield from (f"  note: {note}" for note in decision.notes)
    if isinstance(decision, Decision):
        yield from _native_code(decision)


def _native_code(decision: Decision) -> Iterator[str]:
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
        code = f"trt.{ENUMS[name]}.{value}" if name in ENUMS else value
        yield f"    layer.{name} = {code}"


def _verdict(native: NativeSettings) -> str:
    remark = f" ({native.remark})" if native.remark else ""
    if native.exact:
        return f"exact{remark}"
    closest = "" if native.error is None else f"; the closest is off by up to {native.error:.2g} on data within ±1"
    return f"no setting is exact{remark}{closest}"
