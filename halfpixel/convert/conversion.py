"""The order of the passes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx_ir as ir
from onnx.shape_inference import InferenceError
from onnx_ir.passes.common import (
    CheckerPass,
    InlinePass,
    LiftConstantsToInitializersPass,
    NameFixPass,
    RemoveUnusedNodesPass,
    ShapeInferencePass,
)

from halfpixel import progress
from halfpixel.convert.decisions import Decision, Rewrite
from halfpixel.convert.fp32_fallback import find_fallback
from halfpixel.convert.lowering import Context, lowering_of
from halfpixel.convert.options import ConversionOptions
from halfpixel.convert.passes.attach_stages import AttachStagesPass
from halfpixel.convert.passes.base import Log, run_passes
from halfpixel.convert.passes.bound_sizes import BoundSizesPass
from halfpixel.convert.passes.declare_shapes import DeclareShapesPass
from halfpixel.convert.passes.float_biases import FloatBiasesPass
from halfpixel.convert.passes.half_precision import BFLOAT16_OPSET, HALF_SCALES_OPSET, HalfPrecisionPass
from halfpixel.convert.passes.lower_markers import LowerMarkersPass
from halfpixel.convert.passes.mark_crop_loops import MarkCropLoopsPass
from halfpixel.convert.passes.mark_resizes import MarkResizesPass
from halfpixel.convert.passes.raise_opset import RaiseOpsetPass
from halfpixel.convert.passes.rewrite_operators import RewriteOperatorsPass
from halfpixel.convert.passes.shape_guards import CheckShapeGuardsPass
from halfpixel.convert.passes.widen_uint8 import WidenUint8Pass
from halfpixel.convert.quantising import quantise
from halfpixel.convert.results import OnnxResult
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph import markers
from halfpixel.graph.editing import infer_types
from halfpixel.graph.metadata import store_kept_outputs
from halfpixel.graph.size_inputs import unbounded_inputs
from halfpixel.graph.stages import without_postprocessing
from halfpixel.graph.values import label
from halfpixel.options import DEFAULT_OPSET
from halfpixel.runtimes.overflow import as_flags
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import DType
from halfpixel.sources.export import Export, Origin
from halfpixel.sources.onnx import ultralytics
from halfpixel.sources.source import Source

Passes = Iterator[ir.passes.PassBase]
# So many calibration files also serve the search for nodes that need float32.
_SEARCHED_FILES = 3


def convert(source: Source, options: ConversionOptions) -> OnnxResult:
    """Export the source, and write each of its resizes in an exact form."""
    export, model, log = _marked(source, options)
    if options.precision is DType.F32:
        return _valid(_written(source, export, model, options, log), export)
    return _narrowed(source, export, model, options, log)[0]


def convert_with_float32(source: Source, options: ConversionOptions) -> tuple[OnnxResult, OnnxResult]:
    """The result of `convert` in a narrower precision, and the same export in float32, in which rounding hides less."""
    export, model, log = _marked(source, options)
    return _narrowed(source, export, model, options, log)


def decide(source: Source, options: ConversionOptions) -> list[Decision | Rewrite]:
    """What `convert` would make of each resize, and then of each other operator that the target lacks."""
    export = source.export_resizes(options.opset)
    model = run_passes(export.model, _marking(source, export, options.target, Log()))
    context = Context(
        options.target, model.graph, model.opset_imports[""], folds_constants=export.origin is Origin.EXPORTER
    )
    listed = {node: operator for node, operator in markers.marked(model).items() if operator.is_listed}
    decisions = [lowering_of(operator, node, context).decision() for node, operator in listed.items()]
    log = Log()
    RewriteOperatorsPass(options.target, source.declaration, log, trusts_shapes=export.has_exact_shapes)(model)
    return [*decisions, *log.rewrites]


def _marked(source: Source, options: ConversionOptions) -> tuple[Export, ir.Model, Log]:
    """The export, and its model with a marker on each resize."""
    progress.stage(f"Converting {source.label}")
    about_files = options.calibration.survey(source) if options.calibration else []
    export = source.export(_opset(source, options))
    if export.origin is Origin.FILE and options.opset not in (DEFAULT_OPSET, export.model.opset_imports.get("")):
        raise HalfpixelError("opset has no effect on an ONNX file, which keeps its own; leave it out")
    export.model.metadata_props.update(source.metadata)
    if source.request.keep_outputs:
        store_kept_outputs(export.model, source.request.keep_outputs)
    if export.uneven_if and not options.target.has_uneven_if:
        raise HalfpixelError(f"{export.uneven_if}, or use --target onnxruntime")
    log = Log(notes=[*export.notes, *about_files])
    model = run_passes(export.model, _guarding(source, export))
    progress.step("Planning the resizes")
    return export, run_passes(model, _marking(source, export, options.target, log)), log


def _opset(source: Source, options: ConversionOptions) -> int:
    if options.precision is DType.S8 and source.newest_opset >= HALF_SCALES_OPSET:
        return max(options.opset, HALF_SCALES_OPSET)
    return max(options.opset, BFLOAT16_OPSET) if options.precision is DType.BF16 else options.opset


def _narrowed(
    source: Source, export: Export, model: ir.Model, options: ConversionOptions, log: Log
) -> tuple[OnnxResult, OnnxResult]:
    """The result in half precision or in int8, and in float32."""
    model = run_passes(model, [InlinePass(), *([LiftConstantsToInitializersPass()] if options.calibration else [])])
    # The nodes that stay in float32 go by their names, which must be the same in every copy.
    for node in model.graph.all_nodes():
        node.name = label(node)
    model = run_passes(model, [NameFixPass()])
    wide = _written(source, export, model.clone(), replace(options, precision=DType.F32), Log())

    def keeping(patterns: Sequence[str]) -> ConversionOptions:
        return replace(options, keep_fp32=(*options.keep_fp32, *patterns))

    def narrow(patterns: Sequence[str]) -> ir.Model:
        return _written(source, export, without_postprocessing(model), keeping(patterns), Log()).graph

    real = source.all_examples()
    if options.calibration:
        real += options.calibration.spread(_SEARCHED_FILES).inputs(source)
    # The postprocessing stays in float32, and its thresholds would turn any rounding into a lost result.
    wide_network = without_postprocessing(wide.graph)
    fallback = find_fallback(source, narrow, wide_network, options.floats, real)
    log.notes += fallback.notes
    if kept := fallback.patterns:
        log.notes.append(
            f"{options.floats.value} overflows or loses the result, so these stay in float32: {as_flags(kept)}"
        )
    options = keeping(kept)
    if options.calibration:
        log.notes.append(quantise(model, wide_network, source, options.calibration, options.keep_fp32))
    return _valid(_written(source, export, model, options, log), export), wide


def _valid(result: OnnxResult, export: Export) -> OnnxResult:
    """Refuse an export that ONNX's full checker rejects. A repaired file is as valid as it was."""
    if export.origin is Origin.FILE:
        return result
    check = CheckerPass(full_check=True)
    with failing_as("the exporter wrote invalid ONNX"):
        try:
            check(result.graph.clone())
        except InferenceError:
            # jax2onnx states wrong shapes for some inner values.
            infer_types(result.graph)
            check(result.graph.clone())
    return result


def _written(source: Source, export: Export, model: ir.Model, options: ConversionOptions, log: Log) -> OnnxResult:
    model = run_passes(model, _writing(source, export, options, log))
    if options.target.builds_engines:
        log.notes += unbounded_inputs(model, source.declaration).values()
    return OnnxResult(
        model, log.decisions, source.declaration, options.target, log.notes, export.confirmed_sizes, log.rewrites
    )


def _guarding(source: Source, export: Export) -> Passes:
    """Refuse an export that doesn't hold at every declared size."""
    if export.guards:
        yield CheckShapeGuardsPass(export.guards, source.network)


def _marking(source: Source, export: Export, target: Target, log: Log) -> Passes:
    """Make the graph whole, with a marker on each resize."""
    if export.origin is Origin.FILE:
        if not target.has_slicing_loops:
            yield MarkCropLoopsPass()
        yield MarkResizesPass(target)
        yield RaiseOpsetPass(log)
    if source.stages:
        yield AttachStagesPass(source)


def _writing(source: Source, export: Export, options: ConversionOptions, log: Log) -> Passes:
    """Make a marked graph plain ONNX for the target. Somebody else's file is left alone, as far as it can be."""
    is_ours = export.origin is Origin.EXPORTER
    if not options.target.has_integer_biases:
        yield FloatBiasesPass()
    if not options.target.has_uint8_between_layers:
        yield WidenUint8Pass()
    if options.precision is not DType.F32:
        yield ShapeInferencePass(strict_mode=False)
        yield HalfPrecisionPass(options.floats, options.keep_fp32, options.target.lacking.get(options.floats, ()))
        yield NameFixPass()
    yield RewriteOperatorsPass(options.target, source.declaration, log, trusts_shapes=export.has_exact_shapes)
    yield LowerMarkersPass(options.target, log, folds_constants=is_ours)
    if not options.target.bounds_sizes:
        yield BoundSizesPass()
    if is_ours:
        yield RemoveUnusedNodesPass()
    has_values = any(spec.values for spec in source.declaration.specs.values())
    is_declared = has_values or source.request.constants or ultralytics.has_written(export.model)
    if is_ours or is_declared or source.stages:
        yield DeclareShapesPass(source.declaration, renames_lengths=is_ours)
