"""Operators whose function body in ONNX's own schema is all that TensorRT needs."""

import numpy as np
import onnx
import onnx_ir as ir

from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.tensor import Tensor
from halfpixel.runtimes.tensorrt.oldest import SCALES_BY_CHANNEL_OPSET


def _body(match: Match) -> ir.Function:
    node, schema = match.node, onnx.defs.get_schema(match.node.op_type, match.builder.opset)
    if not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return ir.serde.deserialize_function(schema.function_body)
    dtypes = [ir.DataType.from_numpy(match.tensor(value).dtype) for value in node.inputs]
    types = [onnx.helper.make_tensor_type_proto(dtype, None).SerializeToString() for dtype in dtypes]
    call = ir.serde.serialize_node(node).SerializeToString()
    written = schema.get_context_dependent_function(call, types)  # type: ignore[attr-defined]
    return ir.serde.deserialize_function(onnx.FunctionProto.FromString(written))


def _write(match: Match) -> Tensor:
    body, schema = _body(match), onnx.defs.get_schema(match.node.op_type, match.builder.opset)
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.name]
    given = {each.name: ir.serde.deserialize_attribute(each) for each in defaults} | dict(match.node.attributes)
    values = dict(zip(body.inputs, match.node.inputs, strict=True))
    for node in body:
        attributes = {}
        for name, attribute in node.attributes.items():
            source = given[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            attributes[name] = ir.Attr(name, source.type, source.value)
        inputs = [values[value] if value else None for value in node.inputs]
        written = match.builder.node(node.op_type, inputs, np.float32, **attributes).value
        # The body doesn't say which type each of its values has.
        written.type = None
        values[node.outputs[0]] = written
    return match.builder.tensor(written, match.tensor(match.node.outputs[0]).dtype)


WINDOWS = Rule(
    operators=["BlackmanWindow", "HammingWindow", "HannWindow"],
    reason="TensorRT 10.3 has no {}",
    form="ONNX's function body",
    write=_write,
)
GROUP_NORMALIZATION = Rule(
    operators=["GroupNormalization"],
    applies=lambda match: match.builder.opset >= SCALES_BY_CHANNEL_OPSET,
    reason="TensorRT before 10.9 refuses the {} of opset 21",
    form="ONNX's function body",
    write=_write,
)
