"""Run a TorchScript graph in Python, so that it can be traced and observed like any other model."""

import math
import operator
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.graph.operators import Location
from halfpixel.sources.torch.internals.script_graphs import Block, Instruction, from_code
from halfpixel.sources.torch.tracing.builtin_overrides import BUILTINS

_RUNNING: ContextVar[str] = ContextVar("running module", default="")


@dataclass(frozen=True)
class _Size:
    """A number that a trace holds in a tensor without axes. It stays a number here for as long as it can."""

    number: Any


def _raise(message: str, *_: object) -> None:
    raise ValueError(message)


def _same(x: Any, *_: object) -> Any:
    return x


# What TorchScript does as Python would, whatever the arguments.
_AS_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "ListConstruct": lambda *items: list(items),
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    **dict.fromkeys(("ListUnpack", "TupleUnpack", "unchecked_cast", "_unwrap_optional", "data"), _same),
    **dict.fromkeys(("TupleIndex", "__getitem__"), operator.getitem),
    **dict.fromkeys(("Uninitialized", "warn", "Print"), lambda *_: None),
    "RaiseException": _raise,
    "NumToTensor": _Size,
    # These keep the formula of a size that varies.
    "Int": BUILTINS["int"],
    "Float": BUILTINS["float"],
    "len": BUILTINS["len"],
    "Bool": bool,
    **dict.fromkeys(("ScalarImplicit", "IntImplicit", "FloatImplicit"), lambda x: x.item()),
    "size": lambda x, *axis: x.shape[axis[0]] if axis else list(x.shape),
    "dim": lambda x: x.ndim,
    "numel": lambda x: x.numel(),
    "dtype": lambda x: x.dtype,
    "device": lambda x: torch.device(x) if isinstance(x, str) else x.device,
    "is_floating_point": lambda x: x.is_floating_point(),
    **{name: operator.attrgetter(name) for name in ("is_nested", "is_cuda", "is_quantized", "requires_grad", "layout")},
    "append": lambda items, item: items.append(item) or items,
    "_set_item": lambda items, key, item: operator.setitem(items, key, item) or items,
    "insert": lambda items, place, item: items.insert(place, item),
    "extend": lambda items, more: items.extend(more),
    "pop": lambda items, *key: items.pop(*key),
    "__contains__": operator.contains,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": operator.not_,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "dict": dict,
    "list": list,
    "keys": list,
    "items": lambda mapping: list(mapping.items()),
    "format": _same,
}
# The same, for operators that have a version for tensors too.
_WITHOUT_TENSORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "floordiv", "__and__", "__or__")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "sqrt")},
    "add_": operator.iadd,
    "div": operator.truediv,
    "remainder": operator.mod,
    "abs": abs,
    "round": lambda x: BUILTINS["float"](round(x)),
    "min": BUILTINS["min"],
    "max": BUILTINS["max"],
    "slice": lambda items, start, stop, step: items[start:stop:step],
    "values": lambda mapping: list(mapping.values()),
}
# What such tensors give in int64 or in float64, which are Python's own types.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha: a + alpha * b,
    "sub": lambda a, b, alpha: a - alpha * b,
    "rsub": lambda a, b, alpha: b - alpha * a,
    "mul": operator.mul,
    "neg": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "detach": _same,
}


def locate() -> Location:
    """The module that the running instruction came from."""
    return Location(_RUNNING.get())


def run(block: Block, arguments: Sequence[Any], values: dict[int, Any]) -> list[Any]:
    """The block's results. `values` has those of the blocks around it."""
    values.update(zip(block.inputs, arguments, strict=True))
    for instruction in block.instructions:
        token = _RUNNING.set(instruction.module)
        try:
            results = _results(instruction, [values[number] for number in instruction.inputs], values)
        finally:
            _RUNNING.reset(token)
        values.update(zip(instruction.outputs, results, strict=False))
    return [values[number] for number in block.outputs]


def _results(instruction: Instruction, arguments: list[Any], values: dict[int, Any]) -> Sequence[Any]:
    if instruction.kind == "prim::If":
        return run(instruction.blocks[0 if arguments[0] else 1], [], values)
    if instruction.kind == "prim::Loop":
        count, goes_on, *carried = arguments
        number = 0
        while goes_on and number < count:
            goes_on, *carried = run(instruction.blocks[0], [number, *carried], values)
            number += 1
        return carried
    result = _result(instruction, arguments)
    has_several = len(instruction.outputs) > 1 or instruction.kind.endswith("Unpack")
    return result if has_several else [result]


def _result(instruction: Instruction, arguments: list[Any]) -> Any:
    name, constant = instruction.kind.partition("::")[2], instruction.constant
    if name == "Constant":
        return list(constant) if isinstance(constant, list) else constant
    if any(isinstance(x, _Size) for x in arguments):
        if (size := _of_sizes(name.removesuffix("_"), arguments)) is not None:
            return size
        arguments = [torch.tensor(x.number) if isinstance(x, _Size) else x for x in arguments]
    if name == "TupleConstruct":
        return namedtuple("Fields", constant)(*arguments) if constant else tuple(arguments)
    if name == "__interpolate":
        return torch.nn.functional.interpolate(*arguments)
    if name == "_convolution":
        # A trace has cuDNN's settings behind the arguments.
        return torch.convolution(*arguments[:9])
    if name in _AS_IN_PYTHON:
        return _AS_IN_PYTHON[name](*arguments)
    if name in _WITHOUT_TENSORS and not any(map(torch.is_tensor, arguments)):
        return _WITHOUT_TENSORS[name](*arguments)
    if instruction.operator is None:
        raise HalfpixelError(f"TorchScript's {instruction.kind} can't be converted; give the original nn.Module")
    arguments = [
        from_code(x, kind) if type(x) is int else x for x, kind in zip(arguments, instruction.types, strict=True)
    ]
    by_keyword = {key: x for key, x in zip(instruction.keywords, arguments, strict=True) if key}
    return instruction.operator(*arguments[: len(arguments) - len(by_keyword)], **by_keyword)


def _of_sizes(name: str, arguments: list[Any]) -> Any:
    """The operator's result as a number or a `_Size`, or None where it takes real tensors."""
    if name in ("Int", "IntImplicit"):
        return BUILTINS["int"](arguments[0].number)
    if name == "ScalarImplicit":
        return arguments[0].number
    tensors = list(filter(torch.is_tensor, arguments))
    # A traced tensor is of a subclass.
    if not all(type(x) is torch.Tensor and x.ndim == 0 and x.dtype in (torch.int64, torch.float64) for x in tensors):
        return None
    numbers = [x.number if isinstance(x, _Size) else x.item() if torch.is_tensor(x) else x for x in arguments]
    if name == "div" and numbers[2:] in (["floor"], ["trunc"]):
        return _Size(numbers[0] // numbers[1] if numbers[2] == "floor" else math.trunc(numbers[0] / numbers[1]))
    return _Size(_ON_SIZES[name](*numbers)) if name in _ON_SIZES else None
