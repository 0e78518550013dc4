"""A TorchScript graph as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from halfpixel.sources.private_api import private_api


@dataclass(frozen=True)
class Instruction:
    """A node of the graph. Values go by their numbers.

    Attributes:
        kind: Its operator, such as `aten::conv2d` or `prim::If`.
        inputs: What it reads.
        outputs: What it gives.
        blocks: The branches of an If, or the body of a Loop.
        constant: A constant's value, or the names of a named tuple's fields.
        operator: The ATen overload, if it reads or makes a tensor and PyTorch has one.
        keywords: For each of that operator's arguments: its name if it takes it only by keyword.
        types: And the name of its type.
        module: The path of the module that it came from.
    """

    kind: str
    inputs: list[int]
    outputs: list[int]
    blocks: list[Block]
    constant: Any = None
    operator: Any = None
    keywords: tuple[str | None, ...] = ()
    types: tuple[str, ...] = ()
    module: str = ""


@dataclass(frozen=True)
class Block:
    inputs: list[int]
    instructions: list[Instruction]
    outputs: list[int]


@private_api("torch", "TorchScript's graphs")
def read_forward(module: Any) -> tuple[Block, dict[str, Any]]:
    """The `forward` of a module in eval mode, with its weights as constants, and its arguments' defaults by name.

    An argument that must be given has the default `...`.
    """
    # Freezing takes `training` away.
    frozen = torch.jit.freeze(module, optimize_numerics=False) if hasattr(module, "training") else module
    arguments = frozen.forward.schema.arguments[1:]
    return _block(frozen.graph), {x.name: x.default_value if x.has_default_value() else ... for x in arguments}


def _block(block: Any) -> Block:
    return Block(_numbers(block.inputs()), list(map(_instruction, block.nodes())), _numbers(block.outputs()))


def _numbers(values: Any) -> list[int]:
    return [value.unique() for value in values]


def _instruction(node: Any) -> Instruction:
    kind, fields = node.kind(), dict[str, Any](module=_module_path(node))
    if kind == "prim::Constant":
        fields["constant"] = node.output().toIValue()
    elif kind == "prim::TupleConstruct":
        fields["constant"] = node.output().type().names() if hasattr(node.output().type(), "names") else None
    elif not kind.startswith("prim::") and "Tensor" in node.schema():
        schema = torch._C.parse_schema(node.schema())
        namespace, name = kind.split("::")
        packet = getattr(getattr(torch.ops, namespace), name, None)
        fields["operator"] = getattr(packet, schema.overload_name or "default", None)
        fields["keywords"] = tuple(x.name if x.kwarg_only else None for x in schema.arguments)
        fields["types"] = tuple(str(x.real_type) for x in getattr(fields["operator"], "_schema", schema).arguments)
    return Instruction(
        kind, _numbers(node.inputs()), _numbers(node.outputs()), list(map(_block, node.blocks())), **fields
    )


def _module_path(node: Any) -> str:
    """A trace has scopes, and a script a hierarchy such as `.head(Sequential).0(Conv2d)`."""
    if scope := node.scopeName():
        return str(scope.rpartition("/")[2].removeprefix("__module").lstrip("."))
    names = [part.partition("(")[0] for part in node.getModuleHierarchy().split(".")]
    return ".".join(name for name in names if name not in ("", "SELF", "TOP", "UNKNOWN_INSTANCE"))


@private_api("torch", "TorchScript's codes for types")
def from_code(code: int, type_name: str) -> object:
    """TorchScript has integers for dtypes, layouts and memory formats."""
    if "ScalarType" in type_name:
        return torch.ops.aten.empty.memory_format([0], dtype=code).dtype
    if "MemoryFormat" in type_name:
        return (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)[code]
    return torch.strided if "Layout" in type_name and code == 0 else code
