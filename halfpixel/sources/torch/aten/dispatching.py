"""Decide what becomes of each ATen operator that a call runs: a rule of ours, a step, or simpler operators."""

from functools import partial
from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula, type_of
from halfpixel.sources.torch.aten.complex_numbers import by_parts, has_complex
from halfpixel.sources.torch.aten.data_dependent import broadcast_result
from halfpixel.sources.torch.aten.inference import infer
from halfpixel.sources.torch.aten.recorder import RECORDER, Rule, record
from halfpixel.sources.torch.aten.rules import rule_for
from halfpixel.sources.torch.aten.steps import WriteStep
from halfpixel.sources.torch.functions import RESHAPES_IN_PLACE, name_of
from halfpixel.sources.torch.internals import dispatch, torchlib
from halfpixel.sources.torch.internals.dispatch import Operator, OperatorMode
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.trees import Arguments, leaves_of, map_leaves
from halfpixel.sources.torch.values import TensorMeta, TracedTensor

aten = torch.ops.aten

# The type in which a graph has each kind of number.
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32, complex: torch.complex64}
# What gives the new values of a write, where that is not the operator of the same name.
_OUT_OF_PLACE: dict[str, Rule] = {
    "copy_": lambda target, source, non_blocking=False: source,
    "zero_": torch.zeros_like,
    "normal_": aten.normal_functional,
    "_index_put_impl_": lambda x, indices, values, accumulate=False, *_: aten.index_put(x, indices, values, accumulate),
}
# The translations of these write a sequence, which TensorRT lacks.
_DECOMPOSED = {
    aten.atleast_1d.Sequence,
    aten.atleast_2d.Sequence,
    aten.atleast_3d.Sequence,
    aten.hstack.default,
    aten.vstack.default,
    aten.dstack.default,
}


class Dispatcher(OperatorMode):
    """While this is active, the operators that run are recorded as steps that have a translation in this opset."""

    def __init__(self, opset: int) -> None:
        super().__init__(self._dispatch)
        self._opset = opset

    def _dispatch(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = map_leaves(_traced, (args, kwargs))
        if operator in (aten.lift_fresh.default, aten.detach_.default):
            return args[0]
        if rule := rule_for(operator):
            with self:
                result = rule(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if dispatch.written_parameters(operator):
            with self:
                return _write(operator, args, kwargs)

        # A view stays one for complex tensors too, or a write through it would be lost.
        kinds = (False, True) if operator.is_view else (has_complex(args),)
        is_translated = any(torchlib.translation_of(operator, self._opset, is_complex=kind) for kind in kinds)
        # A complex tensor of zeros has a translation, which writes a type that no runtime has.
        if not is_translated or getattr(kwargs.get("dtype"), "is_complex", False):
            with self:
                result = by_parts(operator, args, kwargs)
            if result is not NotImplemented:
                return result
        decomposition = dispatch.decomposition_of(operator)
        if decomposition and (not is_translated or operator in _DECOMPOSED or dispatch.may_return_input(operator)):
            with self:
                result = decomposition(*args, **kwargs)
            if result is not NotImplemented:
                return result
        may_broadcast_data = RECORDER.get().data_count > 1 and torch.Tag.pointwise in operator.tags
        result = broadcast_result(operator, (args, kwargs)) if may_broadcast_data else None
        result = result or infer(operator, (args, kwargs))
        with self:
            args, kwargs = _promoted(operator, (args, kwargs))
        # An operator without a translation is refused only if an output needs it.
        return record(_taking_tensors(operator, args), *args, **kwargs, result=result)


def _traced(leaf: Any) -> Any:
    """A real tensor, as PyTorch makes of a list of indices, becomes a constant of the graph."""
    if not torch.is_tensor(leaf) or isinstance(leaf, TracedTensor):
        return leaf
    return record(aten.lift_fresh_copy.default, leaf, result=TensorMeta.of(leaf))


def _write(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An operator that works in place or takes `out=`: the one that doesn't, and then a write."""
    name, written = name_of(operator), dispatch.written_parameters(operator)
    if name in RESHAPES_IN_PLACE:
        view = RESHAPES_IN_PLACE[name](*args, **kwargs)
        args[0].data, args[0].value = view, view.value
        return args[0]
    given = dispatch.bound_arguments(operator, args, kwargs)
    targets = [given[parameter] for parameter in written]
    plain_name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    function = _OUT_OF_PLACE.get(name) or getattr(getattr(torch.ops, operator.namespace), plain_name, None)
    takes_out = all(parameter in kwargs for parameter in written)
    if function is None or torch.Tag.inplace_view in operator.tags or (plain_name == name and not takes_out):
        if decomposition := dispatch.decomposition_of(operator):
            return decomposition(*args, **kwargs)
        raise HalfpixelError(f"{operator} works in place, and has no ONNX form")

    results = function(*args, **{key: value for key, value in kwargs.items() if key not in written})
    for target, result in zip(leaves_of(targets).values(), leaves_of(results).values(), strict=True):
        source = result.to(target.dtype)
        if source.value.meta.shape != target.value.meta.shape:
            source = source.expand(target.shape)
        RECORDER.get().steps.append(WriteStep(target.value, source.value))
    return targets[0] if len(targets) == 1 else tuple(targets)


def _taking_tensors(operator: Operator, args: tuple[Any, ...]) -> Operator:
    """The overload for a scalar that the graph computes. The translation of one for a number may need the number."""
    is_computed = len(args) > 1 and (torch.is_tensor(args[1]) or isinstance(size_of(args[1]), Formula))
    overload = operator.name().partition(".")[2]
    if is_computed and overload in ("Scalar", "Tensor_Scalar"):
        return getattr(operator.overloadpacket, overload.replace("Scalar", "Tensor"), operator)
    return operator


def _type_of(argument: Any) -> torch.dtype | None:
    if torch.is_tensor(argument):
        return argument.dtype
    number = size_of(argument)
    return _NUMBER_TYPES.get(type_of(number) if isinstance(number, Formula) else type(number))


def _promoted(operator: Operator, arguments: Arguments) -> Arguments:
    """The arguments, cast to the types to which PyTorch promotes them."""

    def cast(dtype: torch.dtype, leaf: Any) -> Any:
        if _type_of(leaf) in (None, dtype):
            return leaf
        if type(leaf) is int and dtype is torch.float32:
            return float(leaf)
        return leaf.to(dtype) if torch.is_tensor(leaf) else aten.scalar_tensor(leaf, dtype=dtype)

    args, kwargs = list(arguments[0]), dict(arguments[1])
    for key, dtype in torchlib.promoted_types(operator, args, kwargs).items():
        holder: Any = args if isinstance(key, int) else kwargs
        holder[key] = map_leaves(partial(cast, dtype), holder[key])
    return tuple(args), kwargs
