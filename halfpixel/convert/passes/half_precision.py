"""Write half precision into a graph. Inputs, outputs, coordinates, scales and indices stay wide."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, NameFixPass, ShapeInferencePass

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.graph.editing import cast_after, cast_node
from halfpixel.graph.metadata import module_path
from halfpixel.resize.description import Resize
from halfpixel.shapes.specs import DType
from halfpixel.sources.export import Export

# The first opset in which Conv and pooling take bfloat16.
BFLOAT16_OPSET = 22
_NAMES = {"fp32": DType.F32, "fp16": DType.F16, "bf16": DType.BF16}
_FLOAT = ir.DataType.FLOAT
# Operators that take coordinates, and the input that holds them.
_COORDINATE_INPUTS = {"GridSample": 1, "RoiAlign": 1, "NonMaxSuppression": 0}
# Where learned features turn into coordinates.
_LEARNED = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_ALWAYS_WIDE = ("QuantizeLinear", "DequantizeLinear", "Range", "Cast", "CastLike", *_COORDINATE_INPUTS)


def named(precision: str) -> DType:
    spelled = str(precision).lower().replace("float", "fp").replace("bfp", "bf")
    if spelled not in _NAMES:
        raise HalfpixelError(f"unknown precision '{precision}'; {suggest(precision, _NAMES)}")
    return _NAMES[spelled]


def narrow(export: Export, dtype: DType, keep_fp32: Sequence[str]) -> None:
    if dtype is DType.F32:
        return
    model, half = export.model, ir.DataType.from_numpy(dtype.numpy)
    if dtype is DType.BF16 and model.opset_imports[""] < BFLOAT16_OPSET:
        raise HalfpixelError(f"bf16 needs opset {BFLOAT16_OPSET}, and the file has {model.opset_imports['']}; use fp16")
    export.keep_sites_through(lambda: (InlinePass()(model), ShapeInferencePass(strict_mode=False)(model)))
    nodes = list(model.graph.all_nodes())
    kept = _matching(nodes, keep_fp32) | _coordinate_arithmetic(nodes) | export.wide
    carries_data = _data_values(model.graph)
    casts = _Casts(half)
    for node in nodes:
        inputs, outputs = _narrowable(node, export, half)
        narrows = node not in kept and any(node.inputs[position] in carries_data for position in inputs)
        narrows = narrows and casts.can_hold(node, inputs)
        for position, value in enumerate(node.inputs):
            if value is not None and (value.dtype == _FLOAT or value in casts.narrowed):
                node.replace_input_with(
                    position, casts.to(half if narrows and position in inputs else _FLOAT, value, node)
                )
        if narrows:
            for position in outputs:
                casts.narrow_output(node, position)
            if site := export.sites.get(node):
                export.sites[node] = replace(site, resize=_retyped(site.resize, dtype))
    casts.drop_unused_weights()
    NameFixPass()(model)


def widened(model: ir.Model) -> ir.Model:
    """For a runtime without bfloat16 kernels: float32 throughout, with each result rounded as bfloat16 would."""
    model, narrow_type = model.clone(), ir.DataType.BFLOAT16
    for node in list(model.graph.all_nodes()):
        assert node.graph is not None
        if node.op_type in ("Cast", "Constant") or any(
            a.type is ir.AttributeType.GRAPH for a in node.attributes.values()
        ):
            continue
        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype == narrow_type:
                node.graph.insert_before(node, cast := cast_node(value, _FLOAT, f"{node.name}/wide_{position}"))
                node.replace_input_with(position, cast.outputs[0])
        for value in node.outputs:
            if value.dtype == narrow_type:
                cast_after(node, value, _FLOAT, narrow_type)
    return model


def _matching(nodes: Sequence[ir.Node], patterns: Sequence[str]) -> set[ir.Node]:
    kept = set()
    for pattern in patterns:
        found = {
            node
            for node in nodes
            if any(fnmatchcase(text, pattern) for text in (node.name or "", node.op_type, module_path(node)))
        }
        if not found:
            raise HalfpixelError(f"keep_fp32 pattern '{pattern}' matches no node name, operator or module path")
        kept |= found
    return kept


def _coordinate_arithmetic(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    wide: set[ir.Node] = set()
    pending = [node.inputs[_COORDINATE_INPUTS[node.op_type]] for node in nodes if node.op_type in _COORDINATE_INPUTS]
    while pending:
        value = pending.pop()
        node = None if value is None else value.producer()
        if node is not None and node not in wide and node.op_type not in (*_LEARNED, "Shape"):
            wide.add(node)
            pending += node.inputs
    return wide


def _data_values(graph: ir.Graph) -> set[ir.Value | None]:
    """The values that follow from what the inputs hold, and not only from their shapes or from indices."""
    values: set[ir.Value | None] = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph.all_nodes():
        has_body = any(attribute.type is ir.AttributeType.GRAPH for attribute in node.attributes.values())
        first = node.inputs[0] if node.inputs else None
        counts = node.op_type == "Cast" and first is not None and first.dtype == ir.DataType.INT64
        if has_body or (node.op_type not in ("Shape", "Size") and not counts and values.intersection(node.inputs)):
            values.update(node.outputs)
    return values


def _narrowable(node: ir.Node, export: Export, half: ir.DataType) -> tuple[list[int], list[int]]:
    """The float32 inputs that share one type which may be narrow, and the outputs of that type."""
    if site := export.sites.get(node):
        is_plain = site.resize.input.dtype is site.resize.output.dtype is DType.F32 and not site.per_box
        return ([0], [0]) if is_plain else ([], [])
    opset = export.model.opset_imports.get(node.domain, 0)
    if node.op_type in _ALWAYS_WIDE or not onnx.defs.has(node.op_type, opset, node.domain):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    allowed = {
        kind.type_param_str
        for kind in schema.type_constraints
        if f"tensor({half.name.lower()})" in kind.allowed_type_strs
    }

    def kinds(formal: Sequence[onnx.defs.OpSchema.FormalParameter], count: int) -> list[str | None]:
        parameters = [formal[min(position, len(formal) - 1)] for position in range(count)]
        return [p.type_str if p.is_homogeneous and p.type_str in allowed else None for p in parameters]

    input_kinds = kinds(schema.inputs, len(node.inputs))
    floats = [i for i, value in enumerate(node.inputs) if value is not None and value.dtype in (_FLOAT, half)]
    if not floats or input_kinds[floats[0]] is None:
        return [], []
    # TensorRT wants a normalisation's parameters in the type of its data.
    shared = {input_kinds[floats[0]], *(input_kinds if node.op_type == "BatchNormalization" else [])}
    inputs = [i for i, kind in enumerate(input_kinds) if kind in shared and node.inputs[i] is not None]
    outputs = [i for i, kind in enumerate(kinds(schema.outputs, len(node.outputs))) if kind in shared]
    is_typed = set(inputs) <= set(floats) and all(node.outputs[i].dtype in (_FLOAT, None) for i in outputs)
    return (inputs, outputs) if is_typed else ([], [])


def _retyped(resize: Resize, dtype: DType) -> Resize:
    switches = tuple(replace(switch, resize=_retyped(switch.resize, dtype)) for switch in resize.switches)
    return replace(resize, input=replace(resize.input, dtype=dtype), output_dtype=None, switches=switches)


class _Casts:
    def __init__(self, half: ir.DataType) -> None:
        self.half = half
        self.narrowed: set[ir.Value] = set()
        self._made: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
        self._largest = float(np.finfo(np.float16).max) if half == ir.DataType.FLOAT16 else np.inf

    def can_hold(self, node: ir.Node, positions: Sequence[int]) -> bool:
        """False if a constant would overflow, or if a lone one, such as an epsilon, would vanish."""
        for position in positions:
            tensor = ir.convenience.get_const_tensor(node.inputs[position])  # type: ignore[arg-type]
            if tensor is not None and self._largest < np.inf:
                magnitudes = np.abs(tensor.numpy())
                largest = np.max(magnitudes, where=np.isfinite(magnitudes), initial=0)
                if largest > self._largest or (tensor.size == 1 and 0 < largest < np.finfo(np.float16).tiny / 64):
                    return False
        return True

    def narrow_output(self, node: ir.Node, position: int) -> None:
        value = node.outputs[position]
        if value.is_graph_output():
            cast_after(node, value, self.half, _FLOAT)
        else:
            value.type = ir.TensorType(self.half)
        self.narrowed.add(value)

    def to(self, dtype: ir.DataType, value: ir.Value, reader: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        graph = reader.graph
        assert graph is not None
        if (value, graph) not in self._made:
            name = f"{value.name}/{dtype.name.lower()}_{len(self._made)}"
            if (tensor := ir.convenience.get_const_tensor(value)) is not None:
                shape = ir.Shape(tensor.shape.numpy())
                lazy = ir.LazyTensor(lambda: ir.tensor(tensor.numpy().astype(dtype.numpy())), dtype, shape, name=name)
                made = ir.Value(name=name, type=ir.TensorType(dtype), shape=shape, const_value=lazy)
                graph.register_initializer(made)
            else:
                graph.insert_before(reader, cast := cast_node(value, dtype, name))
                made = cast.outputs[0]
            self._made[value, graph] = made
        return self._made[value, graph]

    def drop_unused_weights(self) -> None:
        for value in {value for value, _ in self._made}:
            graph, producer = value.graph, value.producer()
            if value.uses() or value.is_graph_output() or graph is None:
                continue
            if value.is_initializer():
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[str(value.name)]
            elif producer is not None:
                graph.remove(producer, safe=True)
