"""Work out the calls of a trace that follow from the weights alone, on a way that fixes their sizes.

A vision transformer resizes its position embedding, except at its training size. There the two ways make different
calls, and get the same tensor.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from halfpixel.sizes.formulas import Formula
from halfpixel.sizes.ways import Way
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.calls import SUBJECT, Call, Leaves, Trace, Traced, leaves_of, with_leaves


def folded(trace: Trace, way: Way, weights: Mapping[int, Any]) -> Trace:
    """The trace with real tensors in place of those calls. `weights` has the real tensors by their fakes' `id`."""
    known: dict[Traced, Any] = {}

    def with_known(leaves: Leaves) -> Leaves:
        return {
            path: known.get(leaf, leaf) if isinstance(leaf, Traced) else weights.get(id(leaf), leaf)
            for path, leaf in leaves.items()
        }

    kept = []
    for call in trace.calls:
        call = replace(call, operands=with_known(call.operands))
        if call.is_in_place and not isinstance(call.operands.get(SUBJECT), Traced):
            # What was worked out from that tensor may be a view of it.
            return trace
        results = None if call.is_in_place else _worked_out(call, way)
        if results is None:
            kept.append(call)
        else:
            known.update(zip(call.results, results, strict=True))
    return replace(trace, calls=kept, returned=with_known(trace.returned))


def _worked_out(call: Call, way: Way) -> list[Any] | None:
    """The call's results, if all its operands are known."""
    leaves = call.operands.values()
    if any(isinstance(leaf, Traced) or internals.is_fake(leaf) or hasattr(leaf, "free_symbols") for leaf in leaves):
        return None
    values = {}
    for path, leaf in call.operands.items():
        values[path] = way.algebra.only_value(leaf, way.region) if isinstance(leaf, Formula) else leaf
        if values[path] is None and leaf is not None:
            return None
    args, kwargs = with_leaves(call.given, values)
    with internals.on_real_tensors():
        result = call.function(*args, **kwargs)
    return list(filter(torch.is_tensor, leaves_of(result).values())) or None
