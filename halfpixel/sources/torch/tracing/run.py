"""A trace in the making."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.sources.torch.aten.expanding import Context
from halfpixel.sources.torch.decisions import Decisions
from halfpixel.sources.torch.internals.dispatch import without_function_modes
from halfpixel.sources.torch.internals.sym_nodes import is_traced, size_of
from halfpixel.sources.torch.locations import asking_line
from halfpixel.sources.torch.tracing.calls import Call, Trace
from halfpixel.sources.torch.values import Operand, TracedTensor, root_of


@dataclass
class Run:
    """One run of the model, or of a part of it.

    Attributes:
        decisions: Answers its questions about sizes.
        restored: The `id` of each real tensor that gets its values back afterwards, as our copy's weights do.
        tensors: Each tensor that it has seen, and its operand, by an `id` that holding the tensor keeps in use.
        overwritten: The real tensors that it has written traced values to, by their operands' `id`.
        data_count: How many numbers it has read from tensors.
        calls: Its own calls so far.
        copied: As in a `Trace`.
        has_side_effect: Whether it has really written to a constant from outside it, or reshaped a tensor in place.
        returned: What its code returned.
    """

    decisions: Decisions
    restored: Container[int]
    tensors: ChainMap[int, tuple[torch.Tensor, Operand]] = field(default_factory=ChainMap)
    overwritten: set[int] = field(default_factory=set)
    data_count: int = 0
    calls: list[Call] = field(default_factory=list)
    copied: list[Operand] = field(default_factory=list)
    has_side_effect: bool = False
    returned: Any = None

    def inner(self, decisions: Decisions) -> Run:
        """A run of a part. It sees this one's tensors, and this one sees nothing of it until it adopts it."""
        return Run(decisions, self.restored, self.tensors.new_child(), set(self.overwritten), self.data_count)

    def adopt(self, trace: Trace, inner: Run) -> None:
        """Take over a part's calls and decisions."""
        self.calls += trace.calls
        self.copied += trace.copied
        self.tensors.update(inner.tensors.maps[0])
        self.overwritten, self.data_count = inner.overwritten, inner.data_count
        self.has_side_effect |= inner.has_side_effect
        self.decisions.path = self.decisions.path.with_guards(trace.path.guards)
        if inner.decisions.refusal:
            self.decisions.refuse(inner.decisions.refusal)

    def add(self, call: Call) -> None:
        """Record a call, unless it only tells something about a tensor or hands it back."""
        if call.expansion is None or call.expansion.steps:
            self.calls.append(call)
            self.data_count += call.expansion.data_count if call.expansion else 0

    def bind(self, tensor: torch.Tensor, operand: Operand) -> None:
        """From now on, this is what the trace holds for the tensor."""
        self.tensors[id(tensor)] = tensor, operand

    def operand(self, leaf: Any) -> Any:
        """What the trace holds for something that the model's code holds."""
        if not torch.is_tensor(leaf):
            return size_of(leaf)
        if id(leaf) not in self.tensors:
            if isinstance(leaf, TracedTensor):
                error = HalfpixelError(f"{asking_line()}: the model reads a tensor that it kept from an earlier call")
                raise self.decisions.refuse(error)
            with without_function_modes():
                self.bind(leaf, leaf if id(leaf) in self.restored else leaf.detach().clone())
        return self.tensors[id(leaf)][1]

    def varies(self, leaf: object) -> bool:
        """Whether this is a tensor or a number that follows from the inputs or from their sizes."""
        if isinstance(leaf, TracedTensor) or is_traced(leaf):
            return True
        return bool(self.overwritten) and torch.is_tensor(leaf) and id(root_of(self.operand(leaf))) in self.overwritten

    def context(self) -> Context:
        """That of the call which is being made."""
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                return Context((device, torch.get_autocast_dtype(device)), self.data_count)
        return Context(None, self.data_count)
