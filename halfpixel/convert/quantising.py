"""Have ONNX Runtime's quantiser calibrate a graph, and put its Q and DQ nodes in front of the learned layers."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx_ir as ir

from halfpixel import progress
from halfpixel.convert.passes.half_precision import SMALLEST_SCALE, matching
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.graph import onnx_files, precision
from halfpixel.graph.editing import infer_types
from halfpixel.graph.stages import postprocessing_nodes
from halfpixel.graph.traversal import upstream
from halfpixel.runtimes.ablation import Ablation
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.calibration import Calibration
from halfpixel.sources.source import Source

_LEARNED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_LEVELS = 254
# A tensor stays in floats if it alone moves an output by so much. Two such make most of ResNet-50's noise.
_COSTLY = 0.02
_SPARED_SHARE = 0.1
_ABLATED_FILES = 3
# What TensorRT wants: symmetric scales, a float bias, and nodes on a layer's inputs only. So nothing is quantised
# where a head joins values of different scales.
_OPTIONS = {
    "ActivationSymmetric": True,
    "WeightSymmetric": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": list(_LEARNED),
    "MinimumRealRange": _LEVELS * SMALLEST_SCALE,
}


def quantise(
    model: ir.Model, runnable: ir.Model, source: Source, calibration: Calibration, keep_fp32: Sequence[str]
) -> str:
    """Quantise a marked model in place, and say what was done.

    `runnable` is the same model in plain ONNX. The layers of both are told apart by their names.
    """
    layers = _layers(model, keep_fp32)
    if not layers:
        raise HalfpixelError(
            "there is no layer to quantise: int8 is for a Conv, MatMul or Gemm with weights in float32"
        )
    calibrated = _calibrated(runnable, [str(node.name) for node in layers], calibration.inputs(source))
    some = list(calibration.spread(_ABLATED_FILES).inputs(source))
    spared = _too_costly(calibrated, some, most=int(_SPARED_SHARE * len(layers)))
    layers = [layer for layer in layers if layer.name not in spared]
    _transplant(layers, calibrated, model)
    done = f"{len(layers)} layers are in int8, calibrated on {len(calibration.paths)} files"
    return f"{done}; these would cost most, and stay in floats: {', '.join(spared)}" if spared else done


def _too_costly(calibrated: ir.Model, inputs: Sequence[Tensors], most: int) -> list[str]:
    """The names of the few layers whose inputs cost most."""
    if not most:
        return []
    progress.stage("Looking for layers that need floats")
    infer_types(calibrated)
    ablation = Ablation(calibrated, inputs)
    spared: list[str] = []
    for readers, _ in ablation.costliest(above=_COSTLY):
        if len(spared) + len(readers) > most:
            break
        spared += [str(node.name) for node in readers]
    return spared


def _transplant(layers: Sequence[ir.Node], calibrated: ir.Model, model: ir.Model) -> None:
    """Give the model's layers the data and the weights that their namesakes have."""
    by_name = {node.name: node for node in calibrated.graph}
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)

    def brought(value: ir.Value | None, reader: ir.Node) -> ir.Value | None:
        """The value in our model, with the quantiser's nodes and weights that lead to it."""
        if value is not None and value.name not in values:
            if (node := value.producer()) is None:
                own = ir.val(value.name, const_value=value.const_value)
                model.graph.register_initializer(own)
            else:
                own = ir.val(value.name)
                given = [brought(x, reader) for x in node.inputs]
                reader.prepend(ir.node(node.op_type, given, node.attributes, outputs=[own], name=node.name))
            values[str(value.name)] = own
        return None if value is None else values[str(value.name)]

    for layer in layers:
        weight = layer.inputs[1]
        for position in (0, 1):
            layer.replace_input_with(position, brought(by_name[layer.name].inputs[position], layer))
        if weight is not None and not (weight.uses() or weight.is_graph_output()):
            if weight.is_graph_input():
                model.graph.inputs.remove(weight)
            del model.graph.initializers[str(weight.name)]


def _layers(model: ir.Model, keep_fp32: Sequence[str]) -> list[ir.Node]:
    """The nodes that apply stored weights to data. The forms of resizes are still markers, and so stay out of it."""
    kept, data = matching(list(model.graph.all_nodes()), keep_fp32), precision.data_values(model.graph)
    kept |= postprocessing_nodes(model)
    layers = []
    for node in model.graph:
        if node.domain == "" and node.op_type in _LEARNED and node not in kept and node.inputs[0] in data:
            weight = node.inputs[1].const_value if node.inputs[1] and node.inputs[1].is_initializer() else None
            if weight is not None and weight.dtype == ir.DataType.FLOAT and not _takes_expectation(node):
                layers.append(node)
    return layers


def _takes_expectation(node: ir.Node) -> bool:
    """Whether a layer reads a Softmax as it is. That is how a head such as YOLO's turns bins into coordinates."""
    moves = upstream([node.inputs[0]], stops_at=lambda each: each.op_type not in ("Reshape", "Softmax", "Transpose"))
    return any(each.op_type == "Softmax" for each in moves)


def _calibrated(model: ir.Model, names: list[str], inputs: Iterator[Tensors]) -> ir.Model:
    """The quantiser's own result."""
    progress.stage("Calibrating")
    quantization = require("onnxruntime.quantization", "halfpixel[cpu]", purpose="int8")

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc, name-defined]
        def get_next(self) -> Any:
            return next(inputs, None)

    with onnx_files.on_disk(model) as path, progress.quietly(""), failing_as("ONNX Runtime can't quantise the model"):
        result = path.with_name("quantised.onnx")
        quantization.quantize_static(
            path,
            result,
            Reader(),
            op_types_to_quantize=list(_LEARNED),
            nodes_to_quantize=names,
            per_channel=True,
            calibration_providers=["CPUExecutionProvider"],
            extra_options=_OPTIONS,
        )
        return ir.load(result)
