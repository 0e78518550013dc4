"""Work out the calls of a trace that follow from the weights alone, on a path that fixes their sizes.

A vision transformer resizes its position embedding, except at its training size. There the two paths make different
calls, and get the same tensor.
"""

from dataclasses import replace
from typing import Any

from halfpixel.sizes.formulas import Formula
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.functions import is_random
from halfpixel.sources.torch.tracing.calls import Call, Trace
from halfpixel.sources.torch.tracing.executing import Executor
from halfpixel.sources.torch.tracing.sharing import Sharing
from halfpixel.sources.torch.trees import map_leaves
from halfpixel.sources.torch.values import Value


def folded(trace: Trace, path: BranchPath) -> Trace:
    """The trace with real tensors in place of those calls. It is only for comparing with another."""
    sharing = Sharing(trace)
    weights = {id(operand) for call in trace.calls for operand in call.operands}
    executor = Executor(path.algebra, path.witness, weights)

    def known(leaf: Any) -> Any:
        return executor.tensors.get(leaf, leaf) if isinstance(leaf, Value) else leaf

    def is_known(leaf: Any) -> bool:
        if isinstance(leaf, Formula):
            return path.algebra.only_value(leaf, path.condition) is not None
        return not isinstance(known(leaf), Value)

    def is_constant(call: Call) -> bool:
        is_written = any(map(sharing.is_written, (*call.operands, *call.results)))
        is_pure = call.expansion is not None and not (is_written or is_random(call.function, call.arguments[1]))
        return is_pure and all(map(is_known, call.leaves.values()))

    kept = []
    for call in trace.calls:
        if is_constant(call):
            executor.run(call)
        else:
            kept.append(replace(call, arguments=map_leaves(known, call.arguments)))
    return replace(trace, calls=tuple(kept), result=map_leaves(known, trace.result))
