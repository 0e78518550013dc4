"""All that we use of JAX's private API, and of jax2onnx's.

Every public way to resize ends in one of two private functions, so those are what is intercepted.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Real
from types import FrameType
from typing import Any
from unittest import mock

import jax
import numpy as np
import onnx_ir as ir

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import COMPARISONS, Op, Size
from halfpixel.sizes.paths import PathRecorder
from halfpixel.sources.bytecode import is_writing_message, looks_up
from halfpixel.sources.private_api import moved, private_api
from halfpixel.sources.user_code import calling_line, is_users

_RESIZES = "the functions behind jax.image"

with private_api("jax", _RESIZES):
    from jax._src.image import scale as _implementation

    _PUBLIC_RESIZE, _REAL_RESIZE = _implementation.resize, _implementation._resize
    _REAL_WARP = _implementation._scale_and_translate
    _METHODS = {kernel: method for method, (_, kernel) in _implementation._kernels.items()}

with private_api("jax", "its symbolic sizes"):
    from jax._src.export.shape_poly import _DimExpr as _Symbolic

_STEPS = {"floordiv": Op.FLOOR_DIVIDE, "mod": Op.MODULO, "max": Op.MAX, "min": Op.MIN}


@dataclass(frozen=True)
class ResizeArguments:
    """A call of `resize` or `scale_and_translate`, less its arrays. An entry of `shape` may be symbolic."""

    shape: tuple[Any, ...]
    method: str
    antialias: bool
    line: str
    # For scale_and_translate: the axes that its scales and translations are for.
    warped: tuple[int, ...] | None = None

    def __str__(self) -> str:
        words = [self.method] if self.warped is None else ["scale_and_translate", self.method]
        if self.antialias and self.method not in ("nearest", "area"):
            words.append("antialias")
        return ", ".join(words)


# Is given a call's arguments, the real function of its arrays, and those arrays. It returns the call's result.
Handler = Callable[[ResizeArguments, Callable[..., Any], Sequence[Any]], Any]


def intercepting(handle: Handler) -> AbstractContextManager[None]:
    """While this is active, every resize goes to `handle`."""
    _require_interception()
    return _patched(handle)


def with_public_resize() -> AbstractContextManager[object]:
    """Put JAX's own `jax.image.resize` back, while jax2onnx has its version in that place."""
    return mock.patch.object(jax.image, "resize", _PUBLIC_RESIZE)


@contextmanager
def translating(primitive: str, write: Callable[[Any, list[ir.Value], str, ir.Value], ir.Node]) -> Iterator[None]:
    """Have jax2onnx ask `write` for a primitive's node, given its equation, its inputs, a name and its output."""
    with private_api("jax2onnx", "its plugins"):
        from jax2onnx.plugins import plugin_system

        class Plugin(plugin_system.PrimitiveLeafPlugin):  # type: ignore[misc]
            def lower(self, context: Any, equation: Any) -> None:
                with private_api("jax2onnx", "its plugins"):
                    inputs = [context.get_value_for_var(variable) for variable in equation.invars]
                    output = context.get_value_for_var(equation.outvars[0])
                    context.add_node(write(equation, inputs, context.fresh_name("resize"), output))

        registry = plugin_system.PLUGIN_REGISTRY
        plugin_system.register_native_primitive(jaxpr_primitive=primitive)(Plugin)
    try:
        yield
    finally:
        registry.pop(primitive)


@contextmanager
def answering(recorder: PathRecorder) -> Iterator[None]:
    """While this is active, the recorder answers what the model's own code asks about a symbolic size.

    JAX itself says that such a size is true and equals nothing else. Size `v0` is the first variable, and so on.
    """
    algebra, decided = recorder.path.algebra, recorder.decide

    def is_asked(frame: FrameType, *operands: Any) -> bool:
        return is_users(frame.f_code.co_filename) and all(isinstance(x, _Symbolic | Real) for x in operands)

    def comparison(name: str) -> Callable[[Any, Any], Any]:
        own = getattr(_Symbolic, f"__{name}__")

        def compare(a: Any, b: Any) -> Any:
            if not is_asked(sys._getframe(1), b):
                return own(a, b)
            return decided(COMPARISONS[name](_formula(algebra, a), _formula(algebra, b)))

        return compare

    def truth(size: Any) -> bool:
        return not is_asked(sys._getframe(1)) or not decided(Op.EQUAL(_formula(algebra, size), 0))

    def hashed(size: Any, own: Callable[[Any], int] = _Symbolic.__hash__) -> int:
        frame = sys._getframe(1)
        return hash(decided(_formula(algebra, size))) if is_asked(frame) and looks_up(frame) else own(size)

    def text(size: Any, format_spec: str = "", own: Callable[[Any], str] = _Symbolic.__str__) -> str:
        frame = sys._getframe(1)
        if is_asked(frame) and not is_writing_message(frame):
            return format(decided(_formula(algebra, size)), format_spec)
        return own(size)

    def attribute(size: Any, name: str) -> Any:
        # `isinstance` believes an object's `__class__`.
        return int if name == "__class__" and is_asked(sys._getframe(1)) else object.__getattribute__(size, name)

    methods: dict[str, Any] = {f"__{name}__": comparison(name) for name in COMPARISONS}
    methods |= {"__bool__": truth, "__hash__": hashed, "__getattribute__": attribute}
    methods |= dict.fromkeys(("__str__", "__repr__", "__format__"), text)
    with mock.patch.multiple(_Symbolic, create=True, **methods):
        yield


@private_api("jax", "its symbolic sizes")
def _formula(algebra: Algebra, size: Any) -> Size:
    """A symbolic size is a sum of terms, each of which is a product of powers."""
    if not isinstance(size, _Symbolic):
        number: Size = np.asarray(size).item()
        return number
    total: Size = 0
    for term, product in size._sorted_terms:
        for factor, power in term._factors:
            if factor.var is None:
                base = _STEPS[factor.operation](*(_formula(algebra, x) for x in factor.operands))
            else:
                base = list(algebra.variables.values())[int(factor.var.removeprefix("v"))]
            product = product * base**power
        total = total + product
    return total


@cache
def _require_interception() -> None:
    """Try both public functions, since a resize that got past would be exported as plain arithmetic without a word."""
    seen: list[str] = []

    def handle(arguments: ResizeArguments, real: Callable[..., Any], arrays: Sequence[Any]) -> Any:
        seen.append(arguments.method)
        return real(*arrays)

    def both(x: Any) -> object:
        warped = jax.image.scale_and_translate(x, (3,), (0,), np.ones(1), np.zeros(1), "cubic")
        return warped, _PUBLIC_RESIZE(x, (3,), "nearest")

    with private_api("jax", _RESIZES), _patched(handle):
        jax.eval_shape(both, jax.ShapeDtypeStruct((2,), np.float32))
    if seen != ["cubic", "nearest"]:
        raise moved("jax", _RESIZES)


@contextmanager
def _patched(handle: Handler) -> Iterator[None]:
    def resize(image: Any, shape: Any, method: Any, antialias: bool, precision: Any) -> Any:
        def real(x: Any) -> Any:
            # The real resize calls the other function, which is no second call of the model's.
            with mock.patch.object(_implementation, "_scale_and_translate", _REAL_WARP):
                return _REAL_RESIZE(x, shape, method, antialias, precision)

        return handle(ResizeArguments(tuple(shape), _spelled(method), antialias, calling_line()), real, [image])

    def warp(x: Any, shape: Any, axes: Any, scale: Any, shift: Any, kernel: Any, *rest: Any, **named: Any) -> Any:
        def real(x: Any, scale: Any, shift: Any) -> Any:
            return _REAL_WARP(x, shape, axes, scale, shift, kernel, *rest, **named)

        antialias, warped = rest[0], tuple(axis % x.ndim for axis in axes)
        arguments = ResizeArguments(tuple(shape), _spelled(_METHODS[kernel]), antialias, calling_line(), warped)
        return handle(arguments, real, [x, scale, shift])

    with without_cached_traces(), mock.patch.multiple(_implementation, _resize=resize, _scale_and_translate=warp):
        yield


@contextmanager
def without_cached_traces() -> Iterator[None]:
    """A jitted function that was traced before, or is traced now, must not keep that trace."""
    jax.clear_caches()
    try:
        yield
    finally:
        jax.clear_caches()


def _spelled(method: Any) -> str:
    """A method's name as a descriptor has it."""
    if not isinstance(method, jax.image.ResizeMethod):
        method = jax.image.ResizeMethod.from_string(method)
    return str(method.name).lower().replace("_", "-")
