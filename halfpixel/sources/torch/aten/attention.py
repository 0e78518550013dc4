"""Rules for attention."""

import inspect
import math
from typing import Any

import torch
from torch.nn import functional

from halfpixel.errors import HalfpixelError
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten


def _require_no_dropout(probability: float) -> None:
    """The translation would leave it out."""
    if probability:
        cause = f"attention drops weights at random here (dropout_p={probability}); pass 0 outside training"
        raise decisions.current().refuse(HalfpixelError(cause))


def _multi_head(*args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(functional.multi_head_attention_forward).bind(*args, **kwargs).arguments
    _require_no_dropout(given.get("training", True) and given["dropout_p"])
    return NotImplemented


def _attention_by_a_size(query: TracedTensor, *args: Any, scale: Any = None, **kwargs: Any) -> Any:
    """Python's binding takes no scale that varies."""
    if not varies(scale):
        return NotImplemented
    return functional.scaled_dot_product_attention(query * scale, *args, scale=1.0, **kwargs)


def _attention(*args: Any, **kwargs: Any) -> Any:
    """Its translation takes four axes only, and no negative scale. A row that is all masked gives 0, and not NaN."""
    operator = aten.scaled_dot_product_attention.default
    given = bound_arguments(operator, args, kwargs)
    _require_no_dropout(given["dropout_p"])
    query, key, value, mask = (given[name] for name in ("query", "key", "value", "attn_mask"))
    if (given["scale"] or 0) < 0:
        return operator(**given | {"query": -query, "scale": -given["scale"]})
    if query.ndim == key.ndim == value.ndim == 4:
        if mask is None:
            return NotImplemented
        batch = torch.broadcast_shapes(*(x.shape[: 1 if given["enable_gqa"] else 2] for x in (query, key, value)))
        shape = map(size_of, (*batch, *query.shape[len(batch) : 3], value.shape[3]))
        result = record(operator, *args, **kwargs, result=query.value.meta.resized(list(shape)))
    else:
        if mask is not None and mask.dtype is torch.bool:
            given["attn_mask"] = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
        result = aten._scaled_dot_product_attention_math.default(**given)[0]
    if mask is None:
        return result
    is_masked = ~mask if mask.dtype is torch.bool else mask == -math.inf
    return result.masked_fill(is_masked.all(-1, keepdim=True), 0)


RULES: dict[Operator, Rule] = {aten.scaled_dot_product_attention.default: _attention}
FUNCTION_RULES: dict[Function, Rule] = {
    functional.scaled_dot_product_attention: _attention_by_a_size,
    functional.multi_head_attention_forward: _multi_head,
}
