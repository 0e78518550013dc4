"""What a model did in one run: its calls into PyTorch, with a formula for each size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from halfpixel.graph.operators import Location
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.expanding import Context, Expansion, distinct_operands
from halfpixel.sources.torch.functions import Function, name_of
from halfpixel.sources.torch.trees import Arguments, Leaf, Leaves, leaves_of, map_leaves
from halfpixel.sources.torch.values import Operand, Value, root_of


@dataclass(frozen=True, eq=False)
class Call(Leaf):
    """One call into PyTorch.

    Attributes:
        function: What was called.
        arguments: Its `(args, kwargs)`, with an operand for each tensor and a formula for each size.
        result: What it returned, in the same form.
        context: What else its meaning depends on.
        location: Where the model made it.
        expansion: Its steps. A call of `torch.cond` has none, and has a `Body` for each function instead.
        may_copy: Whether its result is a copy of its input on some merged paths, and shares its memory on others.
    """

    function: Function
    arguments: Arguments
    result: Any
    context: Context
    location: Location
    expansion: Expansion | None
    may_copy: bool = False

    @property
    def name(self) -> str:
        return name_of(self.function)

    @cached_property
    def leaves(self) -> Leaves:
        return leaves_of(self.arguments)

    @cached_property
    def operands(self) -> list[Operand]:
        return distinct_operands(self.leaves)

    @cached_property
    def results(self) -> list[Operand]:
        return distinct_operands(leaves_of(self.result))

    @cached_property
    def written(self) -> list[Operand]:
        """The operands that it writes to."""
        return [self.operands[position] for position in self.expansion.written] if self.expansion else []


@dataclass(frozen=True, eq=False)
class Body(Leaf):
    """A function that `torch.cond` or `torch.while_loop` calls. It may read the values around it too."""

    inputs: tuple[Value, ...]
    calls: tuple[Call, ...]
    result: Any


@dataclass(frozen=True)
class Trace:
    """One run of a model, or of a part of it.

    Attributes:
        path: The path that it took.
        calls: Its calls, in order.
        result: What it returned, with an operand for each tensor and a formula for each size.
        error: What it raised instead.
        copied: Its tensors that the model copies on some of the paths that were merged into it, while it does not.
    """

    path: BranchPath
    calls: tuple[Call, ...]
    result: Any = None
    error: Exception | None = None
    copied: tuple[Operand, ...] = ()


def result_of(expansion: Expansion, operands: Sequence[Operand]) -> Any:
    """The result of one call that has this expansion and these operands, with new values."""
    own: dict[Operand, Operand] = dict(zip(expansion.inputs, operands, strict=True))

    def instance(leaf: Any) -> Any:
        if not isinstance(leaf, Value):
            return leaf
        if leaf not in own:
            own[leaf] = Value(leaf.meta, own.get(root_of(leaf)))
        return own[leaf]

    return map_leaves(instance, expansion.result)
