"""Make a trace's calls again on more sizes than took its path. None of the model's code runs."""

from dataclasses import replace
from typing import Any

from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.expanding import Expander, distinct_operands
from halfpixel.sources.torch.tracing.calls import Trace, result_of
from halfpixel.sources.torch.trees import leaves_of, map_leaves
from halfpixel.sources.torch.values import Operand, Value


def replayed(trace: Trace, path: BranchPath, expander: Expander) -> Trace | None:
    """The trace with the shapes that it has all over a path, or None if some call doesn't work at each of its sizes."""
    renewed: dict[Value, Operand] = {}

    def current(leaf: Any) -> Any:
        return renewed.get(leaf, leaf) if isinstance(leaf, Value) else leaf

    calls = []
    for call in trace.calls:
        if call.expansion is None:
            return None
        arguments = map_leaves(current, call.arguments)
        expansion = expander.expand(call.function, arguments, call.context, path)
        if expansion.error or expansion.guards:
            return None
        if expansion is not call.expansion or arguments is not call.arguments:
            result = result_of(expansion, distinct_operands(leaves_of(arguments)))
            old, new = leaves_of(call.result), leaves_of(result)
            if old.keys() != new.keys():
                return None
            renewed |= {old[key]: new[key] for key in old if isinstance(old[key], Value) and old[key] not in renewed}
            call = replace(call, arguments=arguments, result=result, expansion=expansion)
        calls.append(call)
    return Trace(path, tuple(calls), map_leaves(current, trace.result), copied=tuple(map(current, trace.copied)))
