"""Rules for complex tensors, on their real and imaginary parts. Few operators have a translation for them."""

from collections.abc import Callable
from typing import Any

import torch

from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.trees import leaves_of, map_leaves

aten = torch.ops.aten

# These only move or add up the elements of their tensors, and fill with zeros.
_LINEAR = {
    aten.constant_pad_nd, aten.cumsum, aten.flip, aten.gather, aten.index,
    aten.index_put, aten.index_select, aten.mean, aten.neg, aten.repeat, aten.sum,
}  # fmt: skip
_PRODUCTS = {aten.bmm, aten.mm}
_ZEROS = {aten.new_zeros, aten.zeros, aten.zeros_like}


def has_complex(arguments: Any) -> bool:
    return any(torch.is_tensor(leaf) and leaf.is_complex() for leaf in leaves_of(arguments).values())


def by_parts(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The operator's complex result, or NotImplemented."""

    def on(part: Callable[[Any], Any]) -> Any:
        return map_leaves(lambda leaf: part(leaf) if has_complex(leaf) else leaf, args)

    packet, dtype = operator.overloadpacket, kwargs.get("dtype")
    if packet in _ZEROS and (dtype.is_complex if dtype else has_complex(args)):
        zeros = operator(*on(torch.real), **kwargs | {"dtype": dtype and dtype.to_real()})
        return torch.complex(zeros, zeros)
    if packet not in _LINEAR | _PRODUCTS or dtype or not has_complex(args):
        return NotImplemented
    if packet is aten.constant_pad_nd and any(args[2:]):
        return NotImplemented
    reals, imaginaries = on(torch.real), on(torch.imag)
    if packet in _LINEAR:
        return torch.complex(operator(*reals, **kwargs), operator(*imaginaries, **kwargs))
    (a, c), (b, d) = reals, imaginaries
    return torch.complex(operator(a, c) - operator(b, d), operator(a, d) + operator(b, c))
