"""Rules for elementwise functions and reductions whose translations are wrong on some values, or missing."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from halfpixel.sizes.formulas import type_of
from halfpixel.sources.torch.aten.recorder import Rule
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of

aten = torch.ops.aten


def _common(*operands: Any, as_floats: bool = False) -> list[torch.Tensor]:
    """Tensors and numbers, as tensors of the type that PyTorch promotes them to."""
    examples = [x if torch.is_tensor(x) else type_of(size_of(x))() for x in operands]
    dtype = torch.result_type(examples[0], examples[-1])
    if as_floats and not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    return [x.to(dtype) if torch.is_tensor(x) else aten.scalar_tensor(x, dtype=dtype) for x in operands]


def _signbit(x: torch.Tensor) -> Any:
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


def _copysign(magnitude: Any, sign: Any) -> Any:
    magnitude, sign = _common(magnitude, sign, as_floats=True)
    # ONNX Runtime's Where can turn -0 into 0, and a product keeps it.
    return magnitude.abs() * (1 - 2 * _signbit(sign).to(magnitude.dtype))


def _atan2(y: Any, x: Any) -> Any:
    """Its translation gives -π for a y of 0 and a negative x, and 0 for a NaN."""
    y, x = _common(y, x, as_floats=True)
    slope = torch.where(x.abs() == y.abs(), x.sign() * y.sign(), y / x)
    return torch.where(_signbit(x), slope.atan() + _copysign(math.pi, y), slope.atan())


def _hypot(a: Any, b: Any) -> Any:
    """Scaled by the larger, since the squares may overflow."""
    a, b = (x.abs() for x in _common(a, b, as_floats=True))
    larger = torch.maximum(a, b)
    ratio = torch.where(a == b, 1, torch.minimum(a, b) / larger)
    # An infinity wins even over a NaN.
    return torch.where((a == math.inf) | (b == math.inf), math.inf, larger * (1 + ratio * ratio).sqrt())


def _log1p(x: Any) -> Any:
    """Its translation loses a small x in 1 + x. The quotient makes up for that rounding."""
    (x,) = _common(x, as_floats=True)
    rounded = 1 + x
    corrected = torch.where(rounded == 1, x, rounded.log() * x / (rounded - 1))
    return torch.where(x.abs() < 1, corrected, rounded.log())


def _expm1(x: Any) -> Any:
    """Its translation loses a small x in exp(x) - 1."""
    (x,) = _common(x, as_floats=True)
    half = (x / 2).tanh()
    return torch.where(x.abs() < 0.5, 2 * half / (1 - half), x.exp() - 1)


def _log_sigmoid(x: torch.Tensor) -> Any:
    """Its translation takes the logarithm of a sigmoid that has been rounded to 0."""
    return x.clamp(max=0) - (-x.abs()).exp().log1p()


def _logit(x: Any, eps: float | None = None) -> Any:
    (x,) = _common(x, as_floats=True)
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, x.clamp(max=1 - eps))
    return (x / (1 - x)).log()


def _logaddexp(base: float, a: Any, b: Any) -> Any:
    """Its translation overflows in the powers. Two equal infinities have no difference."""
    a, b = _common(a, b, as_floats=True)
    distance = torch.where(a == b, 0, (a - b).abs())
    return torch.maximum(a, b) + (-math.log(base) * distance).exp().log1p() / math.log(base)


def _logsumexp(x: Any, dim: Sequence[int], keepdim: bool = False) -> Any:
    """TensorRT's ReduceLogSumExp doesn't take out the largest value first."""
    (x,) = _common(x, as_floats=True)
    largest = x.amax(dim, keepdim=True)
    shift = torch.where(largest.abs() == math.inf, 0, largest)
    total = (x - shift).exp().sum(dim, keepdim).log()
    return total + shift.reshape(total.shape)


def _has_other_sign(rest: torch.Tensor, divisor: torch.Tensor) -> Any:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _remainder(a: Any, b: Any) -> Any:
    """Its translation floors a rounded quotient, and so is off by a whole divisor: 1 % 0.1 gives 0."""
    a, b = _common(a, b)
    if not a.is_floating_point():
        return NotImplemented
    rest = a.fmod(b)
    return torch.where(_has_other_sign(rest, b), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    """As ATen's `div_floor_floating`, by which 1 // 0.1 is 9."""
    a, b = _common(a, b)
    if not a.is_floating_point():
        return NotImplemented
    rest = a.fmod(b)
    whole = ((a - rest) / b).round() - _has_other_sign(rest, b).to(a.dtype)
    return torch.where(b == 0, a / b, whole)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    """Its translation divides integers in float32."""
    a, b = _common(a, b)
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    if rounding_mode == "trunc" and not a.is_floating_point():
        return torch.floor_divide(a.abs(), b.abs()) * a.sign() * b.sign()
    return NotImplemented


def _ignoring_nan(extreme: Rule, a: Any, b: Any) -> Any:
    a, b = _common(a, b)
    return (
        torch.where(a.isnan(), b, torch.where(b.isnan(), a, extreme(a, b))) if a.is_floating_point() else extreme(a, b)
    )


def _extreme(name: str, x: torch.Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    """Its translation needs the axes."""
    if x.ndim == 0:
        return x.clone()
    return NotImplemented if dim else getattr(x, name)(list(range(x.ndim)), keepdim)


def _vector_norm(x: torch.Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
    """Without axes, its translation ignores `keepdim`."""
    if dim or not keepdim or x.ndim == 0:
        return NotImplemented
    return torch.linalg.vector_norm(x, order, list(range(x.ndim)), keepdim, **options)


def _distances(a: torch.Tensor, b: torch.Tensor, order: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)


def _overloads(packet: Any, names: str, rule: Rule) -> dict[Operator, Rule]:
    return {getattr(packet, name): rule for name in names.split()}


RULES: dict[Operator, Rule] = {
    aten.signbit.default: _signbit,
    **_overloads(aten.copysign, "Tensor Scalar", _copysign),
    aten.atan2.default: _atan2,
    aten.hypot.default: _hypot,
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.logit.default: _logit,
    aten.logaddexp.default: partial(_logaddexp, math.e),
    aten.logaddexp2.default: partial(_logaddexp, 2),
    aten.logsumexp.default: _logsumexp,
    **_overloads(aten.remainder, "Tensor Scalar Scalar_Tensor", _remainder),
    **_overloads(aten.floor_divide, "default Scalar", _floor_divide),
    **_overloads(aten.div, "Tensor_mode Scalar_mode", _divide),
    aten.fmax.default: partial(_ignoring_nan, torch.maximum),
    aten.fmin.default: partial(_ignoring_nan, torch.minimum),
    aten.amax.default: partial(_extreme, "amax"),
    aten.amin.default: partial(_extreme, "amin"),
    aten.linalg_vector_norm.default: _vector_norm,
    aten._cdist_forward.default: _distances,
}
