"""Calls that PyTorch would trace for some sizes only, written so that they hold for all."""

import inspect
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch

from halfpixel.sizes.formulas import Formula, Op, Size
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.calls import Arguments, leaves_of
from halfpixel.sources.torch.operators import axes_of, name_of
from halfpixel.sources.torch.stand_ins import RESIZE, number_for
from halfpixel.sources.torch.symbols import SYMBOLIC, Symbols

_INTERPOLATE = inspect.signature(torch.nn.functional.interpolate)
_POOLS = {f"{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2, 3)}
_AVERAGE_POOLS = {f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3)}
_MAX_POOLS = {f"adaptive_max_pool{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_with_indices")}


def spelled_out(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    """The arguments of a call. Those of `interpolate` get one form, with a number for each axis."""
    if name_of(function) != "interpolate":
        return tuple(args), dict(kwargs)
    given = _INTERPOLATE.bind(*args, **kwargs).arguments
    x = given.pop("input")
    for name in ("size", "scale_factor"):
        if given.get(name) is not None:
            given[name] = _per_axis(given[name], x.ndim - 2)
    if factors := given.get("scale_factor"):
        given["scale_factor"] = tuple(
            factor if torch.is_tensor(factor) else torch.sym_float(factor) for factor in factors
        )
    return (x,), given


def perform(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], symbols: Symbols) -> Any:
    """Make the call, or others that give the same."""
    name = name_of(function)
    if name in ("__getitem__", "__setitem__"):
        args = args[0], _clamped_index(args[0], args[1], symbols), *args[2:]
        if name == "__setitem__" and _is_copy_into_view(*args):
            # PyTorch would ask of each leading length whether it is 1, to drop it.
            args[0][args[1]].copy_(args[2])
            return None
    elif function is torch.ops.aten.slice.Tensor and len(args) >= 4:
        clamped = _clamped(slice(args[2], args[3]), args[0].shape[args[1]], symbols)
        args = *args[:2], clamped.start, clamped.stop, *args[4:]
    elif name in ("squeeze", "squeeze_"):
        _decide_squeeze(args[0], [*args[1:], *kwargs.values()], symbols)
    elif name in ("as_tensor", "asarray") and _is_symbolic(list(leaves_of(args[:1]).values())):
        return torch.tensor(*args[:1], **dict(zip(("dtype", "device"), args[1:], strict=False)), **kwargs)
    elif name == "new_tensor" and _is_symbolic(list(leaves_of(args[1:]).values())):
        return torch.tensor(args[1], **{"dtype": args[0].dtype, "device": args[0].device, **kwargs})
    elif function is torch.linspace and _is_symbolic([kwargs.get("steps", args[-1] if args else None)]):
        return _linspace(*args, **kwargs)
    elif name in ("chunk", "split") and (pieces := _pieces(name, args, kwargs)) is not None:
        return pieces
    elif name == "interpolate":
        return _interpolate(function, args[0], dict(kwargs), symbols)
    elif name in _MAX_POOLS:
        return _adaptive_max_pool(function, args, kwargs, symbols)
    elif name in _AVERAGE_POOLS:
        size = _output_size(name, args, kwargs, symbols)
        if _pooling_would_freeze(size, symbols):
            return RESIZE(args[0], size, [], "area", False, False)
    elif name in _POOLS and _covers_all(name, args, kwargs, symbols):
        reduce = torch.mean if name.startswith("avg") else torch.amax
        return reduce(args[0], tuple(range(-axes_of(name), 0)), keepdim=True)
    return function(*args, **kwargs)


def _per_axis(amounts: Any, count: int) -> tuple[Any, ...]:
    """An amount for each axis, from a sequence, an array or a tensor of them, or from one for all."""
    has_axes = isinstance(amounts, Sequence) or len(getattr(amounts, "shape", ())) > 0
    return tuple(amounts) if has_axes else (amounts,) * count


def _is_symbolic(numbers: Sequence[Any]) -> bool:
    return any(isinstance(number, SYMBOLIC) for number in numbers)


def _is_copy_into_view(x: Any, index: Any, value: Any) -> bool:
    """Whether an assignment of a varying tensor takes plain indices, and needs none of the value's axes dropped."""
    items = index if isinstance(index, tuple) else (index,)
    is_plain = all(item is None or item is Ellipsis or type(item) in (int, slice, torch.SymInt) for item in items)
    return is_plain and torch.is_tensor(value) and _is_symbolic(value.shape) and value.ndim <= x[index].ndim


def _clamped_index(x: Any, index: Any, symbols: Symbols) -> Any:
    """An index whose slices lie within the tensor."""
    items = list(index) if isinstance(index, tuple) else [index]
    spans = [0 if item is None or item is Ellipsis else _axes_indexed(item) for item in items]
    axis = 0
    for position, item in enumerate(items):
        if isinstance(item, slice) and axis < x.ndim:
            items[position] = _clamped(item, x.shape[axis], symbols)
        axis += x.ndim - sum(spans) if item is Ellipsis else spans[position]
    return tuple(items) if isinstance(index, tuple) else items[0]


def _axes_indexed(item: Any) -> int:
    if isinstance(item, bool):
        return 0
    return int(item.ndim) if torch.is_tensor(item) and item.dtype == torch.bool else 1


def _clamped(piece: slice, length: Any, symbols: Symbols) -> slice:
    """A slice with the ends that Python gives it on an axis of this length, if it may reach past that."""
    algebra, apply = symbols.algebra, symbols.algebra.apply
    n = symbols.size_of(length)
    start = 0 if piece.start is None else symbols.size_of(piece.start)
    stop = n if piece.stop is None else symbols.size_of(piece.stop)
    if n is None or start is None or stop is None or not any(isinstance(size, Formula) for size in (n, start, stop)):
        return piece

    def position(end: Size) -> Size:
        return apply(Op.WHERE, apply(Op.LESS, end, 0), apply(Op.ADD, end, n), end)

    first = apply(Op.MIN, apply(Op.MAX, position(start), 0), n)
    last = apply(Op.MAX, apply(Op.MIN, position(stop), n), first)

    def chosen(given: Any, end: Size, clamped: Size) -> Any:
        keeps_sign = not isinstance(apply(Op.LESS, end, 0), Formula)
        return given if keeps_sign and algebra.are_equal(position(end), clamped) else number_for(clamped)

    return slice(chosen(piece.start, start, first), chosen(piece.stop, stop, last), piece.step)


def _decide_squeeze(x: Any, given: list[Any], symbols: Symbols) -> None:
    """Ask whether each squeezed length is 1. PyTorch would assume that one that varies is not."""
    axes = internals.leaves(given) or range(x.ndim)
    for axis in axes if x.ndim else ():
        if symbols.size_of(x.shape[axis]) is not None:
            bool(x.shape[axis] == 1)


def _pieces(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """A split of a varying length as slices. The exporter would write a sequence, which TensorRT lacks."""
    given = dict(zip(("x", "amount", "dim"), args, strict=False))
    given |= {key if key == "dim" else "amount": value for key, value in kwargs.items()}
    if "x" not in given or torch.is_tensor(amount := given["amount"]):
        return None
    x, axis = given["x"], given.get("dim", 0)
    n = x.shape[axis]
    if not _is_symbolic([n, *leaves_of(amount).values()]):
        return None
    if not isinstance(amount, Sequence):
        step = (n + amount - 1) // amount if name == "chunk" else amount
        whole = int((n + step - 1) // step) - 1
        amount = [*[step] * whole, n - whole * step]
    return tuple(x.narrow(axis, start, length) for start, length in zip(accumulate([0, *amount]), amount, strict=False))


def _interpolate(function: Any, x: Any, given: dict[str, Any], symbols: Symbols) -> Any:
    if given.get("size"):
        given["size"] = [_length(size, symbols) for size in given["size"]]
    mode, factors = given.get("mode", "nearest"), list(given.get("scale_factor") or ())
    if given.get("recompute_scale_factor") or not _is_symbolic(factors) or mode == "area":
        if mode == "area" and (x.ndim == 3 or _pooling_would_freeze(given.get("size") or (), symbols)):
            size = given.get("size") or [math.floor(x.shape[2] * factors[0])]
            return RESIZE(x, size, [], mode, False, False)
        return function(x, **given)

    # A scale that hangs on data has no formula, and asking for its value says so.
    factors = [float(factor) if symbols.size_of(factor) is None else factor for factor in factors]
    sizes = [math.floor(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
    steps = [torch.scalar_tensor(_step(factor, mode, symbols), dtype=torch.float32) for factor in factors]
    return RESIZE(x, sizes, steps, mode, bool(given.get("align_corners")), bool(given.get("antialias")))


def _pooling_would_freeze(size: Sequence[Any], symbols: Symbols) -> bool:
    """Whether ATen's adaptive average needs this size's value: in 1-D always, and else if it hangs on data."""
    return _is_symbolic(size) and (len(size) == 1 or any(symbols.size_of(length) is None for length in size))


def _length(size: Any, symbols: Symbols) -> Any:
    """An output length, which may have been given as a tensor or read from one."""
    if torch.is_tensor(size) and not size.is_floating_point():
        size = size.item()
    if isinstance(size, torch.SymInt) and symbols.size_of(size) is None:
        internals.require(size > 0)
    return size


def _step(factor: Any, mode: str, symbols: Symbols) -> Any:
    """Input pixels per output pixel. For nearest its last bit decides ties, so it is rounded as the kernel does."""
    scale = symbols.size_of(factor)
    if scale is None or not mode.startswith("nearest"):
        return 1 / factor
    return number_for(symbols.algebra.apply(Op.FLOAT32, symbols.algebra.apply(Op.DIVIDE, 1.0, scale)))


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **options: Any) -> Any:
    """As ATen's kernel, which counts the first half up from the start and the second down from the end."""
    if not (dtype or torch.get_default_dtype()).is_floating_point:
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    count = torch.arange(steps, dtype=torch.float64 if dtype is torch.float64 else torch.float32, **options)
    step = (end - start) / torch.sym_max(steps - 1, 1)
    values = torch.where(count < torch.sym_max(steps // 2, 1), count * step + start, (count - (steps - 1)) * step + end)
    return values.to(dtype or torch.get_default_dtype())


def _output_size(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], symbols: Symbols) -> list[Any]:
    """The size that an adaptive pooling is asked for, with a length for each axis."""
    count, size = axes_of(name), args[1] if len(args) > 1 else kwargs["output_size"]
    sizes = _per_axis(size, count)
    return [n if o is None else _length(o, symbols) for n, o in zip(args[0].shape[-count:], sizes, strict=True)]


def _adaptive_max_pool(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], symbols: Symbols) -> Any:
    name = name_of(function)
    maxima = RESIZE(args[0], _output_size(name, args, kwargs, symbols), [], "max", False, False)
    gives_indices = name.endswith("_with_indices") or function.__module__ != torch.nn.functional.__name__
    # Mostly nothing reads the indices, and the call that gives them is dropped.
    return (maxima, function(*args, **kwargs)[1]) if gives_indices else maxima


def _covers_all(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], symbols: Symbols) -> bool:
    """Whether this is a pooling whose window is the whole of a varying image, as in `avg_pool2d(x, x.shape[2:])`."""
    given = dict(zip(("input", "kernel_size", "stride", "padding", "dilation"), args, strict=False)) | dict(kwargs)
    count, kernel = axes_of(name), given["kernel_size"]
    window = _per_axis(kernel, count)
    is_plain = not any(internals.leaves(given.get("padding", 0))) and not given.get("divisor_override")
    is_dense = name.startswith("avg") or all(step == 1 for step in internals.leaves(given.get("dilation", 1)))
    if not (args and len(args) <= 5 and _is_symbolic(window) and is_plain and is_dense):
        return False
    pairs = zip(map(symbols.size_of, window), map(symbols.size_of, args[0].shape[-count:]), strict=False)
    return all(a is not None and b is not None and symbols.algebra.are_equal(a, b) for a, b in pairs)
