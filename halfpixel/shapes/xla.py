"""XLA's `ShapeProto`, read without XLA: as a message, its bytes, or its JSON."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, Variable

# The members of XLA's PrimitiveType that we read.
_TYPES = {
    "INVALID": 0, "PRED": 1, "S8": 2, "S16": 3, "S32": 4, "S64": 5, "U8": 6, "U16": 7, "U32": 8, "U64": 9,
    "F16": 10, "F32": 11, "F64": 12, "TUPLE": 13, "BF16": 16,
}  # fmt: skip
_TYPE_NAMES = {number: name for name, number in _TYPES.items()}
# The size that XLA gives a dynamic dimension without a bound: the smallest int64.
_UNBOUNDED = -(1 << 63)


def is_shape_proto(value: object) -> bool:
    """Whether the value looks like a `ShapeProto`: its JSON as a mapping, any bytes, or the message itself."""
    if isinstance(value, Mapping):
        return "element_type" in value or "elementType" in value
    return isinstance(value, bytes) or hasattr(value, "is_dynamic_dimension")


def read(value: Any) -> list[TensorSpec]:
    """The tensors that a `ShapeProto` describes, in any form that `is_shape_proto` takes."""
    from google.protobuf import json_format

    message = _message_class()()
    with failing_as("not an XLA ShapeProto"):
        if isinstance(value, Mapping):
            json_format.ParseDict(value, message, ignore_unknown_fields=True)
        elif isinstance(value, bytes):
            message.ParseFromString(value)
        else:
            message.ParseFromString(value.SerializeToString())
    return _specs(message)


def _specs(shape: Any) -> list[TensorSpec]:
    """The tensors of a parsed message, with nested tuples flattened."""
    if shape.element_type == _TYPES["TUPLE"]:
        return [spec for member in shape.tuple_shapes for spec in _specs(member)]
    name = _TYPE_NAMES.get(shape.element_type, "")
    if name not in DType.__members__:
        raise HalfpixelError(f"the ShapeProto's element type is not one of {', '.join(DType.__members__)}")
    sizes = list(shape.dimensions)
    flags = list(shape.is_dynamic_dimension) or [False] * len(sizes)
    if len(flags) != len(sizes):
        raise HalfpixelError(f"the ShapeProto has {len(sizes)} dimensions and {len(flags)} is_dynamic_dimension flags")
    if shape.layout.minor_to_major and sorted(shape.layout.minor_to_major) != list(range(len(sizes))):
        raise HalfpixelError(f"the ShapeProto's layout doesn't list each of the {len(sizes)} axes once")
    return [TensorSpec(DType[name], tuple(map(_dim, sizes, flags)))]


def _dim(size: int, is_dynamic: bool) -> Dim:
    """One dimension of a message. A dynamic dimension's size is its upper bound."""
    if size == _UNBOUNDED:
        return UNKNOWN
    if size < 1:
        raise HalfpixelError(f"the ShapeProto has a dimension of size {size}")
    return Dim(variable=Variable(high=size)) if is_dynamic and size > 1 else Dim(size)


@cache
def _message_class() -> Any:
    """Build a message class with the fields of xla_data.proto that we read.

    It has a descriptor pool of its own, so as not to clash with XLA's.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    many = kinds.LABEL_REPEATED
    file = descriptor_pb2.FileDescriptorProto(name="shape.proto", syntax="proto3")
    file.enum_type.add(name="Type", value=[{"name": name, "number": number} for name, number in _TYPES.items()])
    layout = file.message_type.add(name="Layout")
    layout.field.add(name="minor_to_major", number=1, type=kinds.TYPE_INT64, label=many)
    shape = file.message_type.add(name="Shape")
    shape.field.add(name="element_type", number=2, type=kinds.TYPE_ENUM, type_name="Type")
    shape.field.add(name="dimensions", number=3, type=kinds.TYPE_INT64, label=many)
    shape.field.add(name="tuple_shapes", number=4, type=kinds.TYPE_MESSAGE, type_name="Shape", label=many)
    shape.field.add(name="layout", number=5, type=kinds.TYPE_MESSAGE, type_name="Layout")
    shape.field.add(name="is_dynamic_dimension", number=6, type=kinds.TYPE_BOOL, label=many)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Shape"))
