"""While a JAX function is traced, each resize becomes a primitive of ours, which jax2onnx writes as a placeholder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import jax
import numpy as np
import onnx_ir as ir
from jax.extend.core import Primitive
from jax.interpreters import batching
from onnx_ir.passes.common import InlinePass

from halfpixel.errors import located, require
from halfpixel.graph import markers
from halfpixel.graph.constants import constant_of
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.mappings import jax as mapping
from halfpixel.resize.coordinates import Affine, Coordinates
from halfpixel.resize.sizes import Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.jax import internals
from halfpixel.sources.jax.internals import ResizeArguments
from halfpixel.sources.user_code import running

# Its operands are the image, the scales and translations if it has any, and then the sizes that vary.
_PRIMITIVE = Primitive("halfpixel_resize")
# A varying size is recognised as a multiple or a fraction of its input's up to this factor.
_LARGEST_FACTOR = 32
# About as many equations as JAX writes for one resize.
_RESIZE_EQUATIONS = 32


@dataclass(frozen=True)
class _TracedCall:
    arguments: ResizeArguments
    # The image's abstract value, with its type and its symbolic shape.
    image: Any


def trace(function: Callable[..., Any], inputs: Sequence[Any], label: str) -> int:
    """Run a function's code on these abstract inputs, as an export would. Returns how many equations it has."""
    with running(f"exporting {label}"), internals.intercepting(_bind):
        equations = jax.make_jaxpr(function)(*inputs).eqns
    return sum(_RESIZE_EQUATIONS if equation.primitive is _PRIMITIVE else 1 for equation in equations)


def export_marked(function: Callable[..., Any], inputs: Sequence[Any], opset: int, label: str) -> ir.Model:
    """Export a function of these abstract inputs with jax2onnx, with each resize marked."""
    jax2onnx = require("jax2onnx", "halfpixel[jax]", purpose="exporting a JAX function")
    ledger = markers.Ledger[_TracedCall]()

    def write(equation: Any, values: list[ir.Value], name: str, output: ir.Value) -> ir.Node:
        node = markers.placeholder(values, name, output)
        ledger.enter(node, _TracedCall(equation.params["arguments"], equation.invars[0].aval))
        return node

    def traced(*arrays: Any) -> Any:
        with internals.with_public_resize():
            return function(*arrays)

    with running(f"exporting {label}"), internals.translating(_PRIMITIVE.name, write), internals.intercepting(_bind):
        model: ir.Model = jax2onnx.to_onnx(traced, inputs, opset=opset, return_mode="ir")
    InlinePass()(model)
    for node, call in ledger.collect(model):
        with located(call.arguments.line or "a resize"):
            markers.mark(model, node, _Reader(node, call).marked_resize())
    return model


class _Reader:
    """Reads what one placeholder stands for, and collects the operands that it needs."""

    def __init__(self, node: ir.Node, call: _TracedCall) -> None:
        self._node = node
        self._arguments = call.arguments
        self._image = call.image
        self._operands: list[OperandInput] = []

    def marked_resize(self) -> MarkedResize:
        arguments, shape = self._arguments, self._image.shape
        dims = tuple(Dim(n) if isinstance(n, int) else UNKNOWN for n in shape)
        spec = TensorSpec(DType.of(self._image.dtype), dims)
        if arguments.warped is None:
            sizes = {axis: self._size(axis) for axis, n in enumerate(shape) if n != arguments.shape[axis]}
            resize = mapping.image_resize(spec, sizes, arguments.method, arguments.antialias)
        else:
            rules: dict[int, tuple[SizeRule, Coordinates]] = {}
            for element, axis in enumerate(arguments.warped):
                rules[axis] = self._size(axis), Affine(self._number(1, element), self._number(2, element))
            resize = mapping.warp(spec, rules, arguments.method, arguments.antialias)
        return MarkedResize(resize, str(arguments), Location(line=arguments.line), tuple(self._operands))

    def _size(self, axis: int) -> SizeRule:
        n, o = self._image.shape[axis], self._arguments.shape[axis]
        if isinstance(o, int):
            return ToSize(o)
        for factor in range(1, _LARGEST_FACTOR + 1):
            for ratio in (Fraction(factor), Fraction(1, factor)):
                if o * ratio.denominator == n * ratio.numerator:
                    return Proportional(ratio)
        varying = _varying(self._arguments.shape)
        position = len(self._node.inputs) - len(varying) + varying.index(axis)
        return ToSize(self._operand(OperandInput(position, None, DType.S32)))

    def _number(self, position: int, element: int) -> float | Operand:
        """One scale or translation."""
        known = constant_of(self._node.inputs[position])
        return self._operand(OperandInput(position, element, DType.F32)) if known is None else float(known[element])

    def _operand(self, operand: OperandInput) -> Operand:
        self._operands.append(operand)
        return Operand(len(self._operands) - 1)


def _varying(shape: Sequence[Any]) -> list[int]:
    """The axes whose size is symbolic."""
    return [axis for axis, size in enumerate(shape) if not isinstance(size, int)]


def _bind(arguments: ResizeArguments, real: object, arrays: Sequence[Any]) -> Any:
    """Apply our primitive in place of the real resize."""
    shape = tuple(int(size) if isinstance(size, np.integer) else size for size in arguments.shape)
    if len(shape) != np.ndim(arrays[0]):
        raise ValueError(f"the shape {shape} must have a size for each of the image's {np.ndim(arrays[0])} axes")
    sizes = [jax.numpy.asarray(shape[axis]) for axis in _varying(shape)]
    return _PRIMITIVE.bind(*map(jax.numpy.asarray, arrays), *sizes, arguments=replace(arguments, shape=shape))


def _abstract_result(image: Any, *others: Any, arguments: ResizeArguments) -> Any:
    keeps_type = arguments.method == "nearest" or DType.of(image.dtype).is_float
    return jax.core.ShapedArray(arguments.shape, image.dtype if keeps_type else np.float32)


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, arguments: ResizeArguments) -> tuple[Any, int]:
    """Under `vmap`: the same resize with the mapped axis in front, where it is left as it is."""
    if axes[0] is None or any(axis is not None for axis in axes[1:]):
        raise NotImplementedError("vmap over the scale or translation of scale_and_translate has no exact form")
    image = jax.numpy.moveaxis(arrays[0], axes[0], 0)
    warped = None if arguments.warped is None else tuple(axis + 1 for axis in arguments.warped)
    others = arrays[1 : len(arrays) - len(_varying(arguments.shape))]
    return _bind(replace(arguments, shape=(image.shape[0], *arguments.shape), warped=warped), None, [image, *others]), 0


_PRIMITIVE.def_abstract_eval(_abstract_result)
batching.primitive_batchers[_PRIMITIVE] = _batched
