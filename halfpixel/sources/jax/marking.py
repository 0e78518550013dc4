"""While a JAX function is traced, each resize becomes a primitive of ours, which jax2onnx writes as a marker.

Every public way to resize ends in one of two functions of `jax._src.image.scale`, so those are what is replaced.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any
from unittest import mock

import jax
import numpy as np
import onnx_ir as ir
from jax._src.image import scale as implementation
from jax.extend.core import Primitive
from jax.interpreters import batching

from halfpixel.errors import located
from halfpixel.graph import markers
from halfpixel.graph.constants import constant_of
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.mappings import jax as mapping
from halfpixel.resize.coordinates import Affine
from halfpixel.resize.sizes import Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.user_code import calling_line

_PRIMITIVE = Primitive("halfpixel_resize")
_REAL_RESIZE, _REAL_WARP = implementation._resize, implementation._scale_and_translate


@dataclass(frozen=True)
class ResizeArguments:
    shape: tuple[Any, ...]
    method: str
    antialias: bool
    line: str
    # For scale_and_translate: the axes that its scales and translations are for.
    warped: tuple[int, ...] | None = None

    def __str__(self) -> str:
        options = ["scale_and_translate"] * (self.warped is not None) + [self.method]
        return ", ".join(options + ["antialias"] * (self.antialias and self.method not in ("nearest", "area")))


# Is given a call, the real function of its arrays, and those arrays.
Handler = Callable[[ResizeArguments, Callable[..., Any], Sequence[Any]], Any]


@contextmanager
def intercepting(handle: Handler) -> Iterator[None]:
    def resize(image: Any, shape: Any, method: Any, antialias: bool, precision: Any) -> Any:
        name = (
            method
            if isinstance(method, implementation.ResizeMethod)
            else implementation.ResizeMethod.from_string(method)
        )

        def real(x: Any) -> Any:
            with mock.patch.object(implementation, "_scale_and_translate", _REAL_WARP):
                return _REAL_RESIZE(x, shape, method, antialias, precision)

        return handle(ResizeArguments(tuple(shape), _spelled(name), antialias, calling_line()), real, [image])

    def warp(
        x: Any,
        shape: Any,
        axes: Any,
        scale: Any,
        translation: Any,
        kernel: Any,
        antialias: bool,
        *rest: Any,
        **named: Any,
    ) -> Any:
        name = next(method for method, (_, known) in implementation._kernels.items() if known is kernel)
        call = ResizeArguments(
            tuple(shape), _spelled(name), antialias, calling_line(), tuple(axis % x.ndim for axis in axes)
        )
        return handle(
            call,
            lambda x, s, t: _REAL_WARP(x, shape, axes, s, t, kernel, antialias, *rest, **named),
            [x, scale, translation],
        )

    # A jitted function that was traced before, or is traced now, must not keep that trace.
    jax.clear_caches()
    try:
        with mock.patch.multiple(implementation, _resize=resize, _scale_and_translate=warp):
            yield
    finally:
        jax.clear_caches()


@contextmanager
def marked(found: list[tuple[ResizeArguments, Any]]) -> Iterator[Callable[[Callable[..., Any]], Callable[..., Any]]]:
    """Gives a wrapper for the function that jax2onnx traces. `found` gets each marker's call and input."""
    from jax2onnx.plugins import plugin_system

    class Plugin(plugin_system.PrimitiveLeafPlugin):  # type: ignore[misc]
        def lower(self, context: Any, equation: Any) -> None:
            inputs = [context.get_value_for_var(variable) for variable in equation.invars]
            output = context.get_value_for_var(equation.outvars[0])
            node = markers.marker(inputs, context.fresh_name("resize"), output)
            node.attributes["site"] = ir.AttrInt64("site", len(found))
            found.append((equation.params["call"], equation.invars[0].aval))
            context.add_node(node)

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def traced(*arrays: Any) -> Any:
            # jax2onnx has put its own version in place of the public name by now.
            with mock.patch.object(jax.image, "resize", implementation.resize):
                return function(*arrays)

        return traced

    plugin_system.register_native_primitive(jaxpr_primitive=_PRIMITIVE.name)(Plugin)
    try:
        with intercepting(_bind):
            yield wrap
    finally:
        plugin_system.PLUGIN_REGISTRY.pop(_PRIMITIVE.name)


def site_of(node: ir.Node, call: ResizeArguments, x: Any) -> MarkedResize:
    """The marker's inputs are the image, the scales and translations if any, and the sizes that vary."""
    spec = TensorSpec(DType.of(x.dtype), tuple(Dim(n) if isinstance(n, int) else UNKNOWN for n in x.shape))
    operand_inputs: list[OperandInput] = []

    def number(position: int, element: int | None, dtype: DType) -> Any:
        if element is not None and (known := constant_of(node.inputs[position])) is not None:
            return float(known[element])
        operand_inputs.append(OperandInput(position, element, dtype))
        return Operand(len(operand_inputs) - 1)

    def size(axis: int) -> SizeRule:
        n, o = x.shape[axis], call.shape[axis]
        if isinstance(o, int):
            return ToSize(o)
        ratio = next((Fraction(a, b) for k in range(1, 33) for a, b in ((k, 1), (1, k)) if o * b == n * a), None)
        position = len(node.inputs) - len(_varying(call.shape)) + _varying(call.shape).index(axis)
        return Proportional(ratio) if ratio else ToSize(number(position, None, DType.S32))

    with located(call.line or "a resize"):
        if call.warped is None:
            sizes = {axis: size(axis) for axis, n in enumerate(x.shape) if n != call.shape[axis]}
            resize = mapping.image_resize(spec, sizes, call.method, call.antialias)
        else:
            rules = {
                axis: (size(axis), Affine(number(1, i, DType.F32), number(2, i, DType.F32)))
                for i, axis in enumerate(call.warped)
            }
            resize = mapping.warp(spec, rules, call.method, call.antialias)
    return MarkedResize(resize, str(call), Location(line=call.line), tuple(operand_inputs))


def _spelled(method: Any) -> str:
    return str(method.name).lower().replace("_", "-")


def _varying(shape: Sequence[Any]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if not isinstance(size, int)]


def _bind(call: ResizeArguments, real: Any, arrays: Sequence[Any]) -> Any:
    call = replace(call, shape=tuple(int(size) if isinstance(size, np.integer) else size for size in call.shape))
    if len(call.shape) != np.ndim(arrays[0]):
        raise ValueError(f"the shape {call.shape} must have a size for each of the image's {np.ndim(arrays[0])} axes")
    sizes = [jax.numpy.asarray(call.shape[axis]) for axis in _varying(call.shape)]
    return _PRIMITIVE.bind(*map(jax.numpy.asarray, arrays), *sizes, call=call)


@_PRIMITIVE.def_abstract_eval  # type: ignore[untyped-decorator]
def _result(image: Any, *others: Any, call: ResizeArguments) -> Any:
    keeps_type = call.method == "nearest" or DType.of(image.dtype).is_float
    return jax.core.ShapedArray(call.shape, image.dtype if keeps_type else np.float32)


def _batched(arrays: Sequence[Any], axes: Sequence[int | None], *, call: ResizeArguments) -> tuple[Any, int]:
    if axes[0] is None or any(axis is not None for axis in axes[1:]):
        raise NotImplementedError("vmap over the scale or translation of scale_and_translate has no exact form")
    image = jax.numpy.moveaxis(arrays[0], axes[0], 0)
    warped = call.warped and tuple(axis + 1 for axis in call.warped)
    others = arrays[1 : len(arrays) - len(_varying(call.shape))]
    return _bind(replace(call, shape=(image.shape[0], *call.shape), warped=warped), None, [image, *others]), 0


batching.primitive_batchers[_PRIMITIVE] = _batched
