"""Make a trace's calls on real tensors."""

from collections.abc import Container, Sequence
from functools import partial
from typing import Any

import torch

from halfpixel.errors import HalfpixelError, summary
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size, evaluate, is_data_dependent
from halfpixel.sources.torch.tracing.calls import Body, Call
from halfpixel.sources.torch.trees import leaves_of, map_leaves
from halfpixel.sources.torch.values import Value, meta_of


class Executor:
    """Runs calls at one size.

    Args:
        algebra: The formulas of the trace.
        sizes: The values of its variables.
        restored: The `id` of each constant that gets its values back after a run. The others are copied.

    Attributes:
        tensors: The real tensor of each value so far.
    """

    def __init__(self, algebra: Algebra, sizes: Values, restored: Container[int]) -> None:
        self.tensors: dict[Value, torch.Tensor] = {}
        self._algebra = algebra
        self._sizes = sizes
        self._restored = restored
        self._copies: dict[int, torch.Tensor] = {}
        self._from_data: dict[Formula, Any] = {}

    def run(self, call: Call) -> None:
        """Make a call, and check the shapes that the trace predicts for it."""
        args, kwargs = map_leaves(self.real, call.arguments)
        try:
            with call.context.entered():
                found = leaves_of(call.function(*args, **kwargs))
        except Exception as error:
            raise HalfpixelError(f"{call.location}: {call.name} fails as it was traced: {summary(error)}") from error
        for key, predicted in leaves_of(call.result).items():
            if isinstance(predicted, Value):
                self.tensors[predicted] = found[key]
                meta, real = predicted.meta, meta_of(found[key])
                lengths = zip(meta.shape, real.shape, strict=True)
                if (meta.dtype, len(meta.shape)) != (real.dtype, len(real.shape)) or not all(
                    self._is(*n) for n in lengths
                ):
                    raise HalfpixelError(f"{call.location}: {call.name} gives another shape or type than was traced")
            elif is_data_dependent(predicted):
                self._from_data[predicted] = found[key]

    def real(self, leaf: Any) -> Any:
        """The real tensor, number or function for a leaf of the trace."""
        if isinstance(leaf, Value):
            return self.tensors[leaf]
        if isinstance(leaf, Formula):
            return evaluate(leaf, self._given)
        if isinstance(leaf, Body):
            return partial(self._run_body, leaf)
        if torch.is_tensor(leaf) and id(leaf) not in self._restored:
            if id(leaf) not in self._copies:
                self._copies[id(leaf)] = leaf.clone()
            return self._copies[id(leaf)]
        return leaf

    def _run_body(self, body: Body, *operands: Any) -> Any:
        self.tensors.update(zip(body.inputs, filter(torch.is_tensor, operands), strict=True))
        for call in body.calls:
            self.run(call)
        return map_leaves(self.real, body.result)

    def _is(self, predicted: Size, length: Size) -> bool:
        """Whether a length is as predicted. One that hangs on data is learnt instead."""
        if isinstance(predicted, Formula) and predicted.is_data_dependent:
            self._from_data[predicted] = length
            return True
        return bool(self._algebra.ranges.value_at(predicted, self._sizes) == length)

    def _given(self, part: Formula) -> Any:
        if not part.is_data_dependent:
            return self._algebra.ranges.value_at(part, self._sizes)
        if part.op is Op.FROM_DATA and part not in self._from_data:
            raise HalfpixelError("the model computes with a length that hangs on data in a way that can't be followed")
        return self._from_data.get(part)


def last_reads(calls: Sequence[Call], result: Any) -> dict[Call, list[Value]]:
    """The values that are needed no more after each call, so that their memory can be freed."""
    needed = {leaf for leaf in leaves_of(result).values() if isinstance(leaf, Value)}
    found: dict[Call, list[Value]] = {}
    for call in reversed(calls):
        # A body may read any value before it.
        if call.expansion is None:
            break
        used = [each for each in (*call.operands, *call.results) if isinstance(each, Value)]
        found[call] = [value for value in dict.fromkeys(used) if value not in needed]
        needed.update(used)
    return found
