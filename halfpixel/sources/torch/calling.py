"""Make one call into PyTorch on fake tensors, and keep only those of its guards that its result depends on.

An operator asks about sizes to pick a kernel, and gives the same shapes whichever it picks.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import torch

from halfpixel.sizes.ways import Way, follow
from halfpixel.sources.torch import internals, rewrites
from halfpixel.sources.torch.assumptions import Assumptions
from halfpixel.sources.torch.calls import Arguments, Leaves, Trace, is_in_place, leaves_of
from halfpixel.sources.torch.operators import name_of
from halfpixel.sources.torch.symbols import SYMBOLIC, Symbols

# A call that takes more ways than this keeps its guards.
_MOST_WAYS = 16
_WRITE_ONLY_VALUES = {
    "__setitem__", "copy_", "fill_", "zero_", "masked_fill_", "clamp_", "add_", "sub_", "mul_", "div_", "sigmoid_",
}  # fmt: skip


class Caller:
    """Makes calls. While a program is recorded, none may be made twice, and the `assumptions` take all guards."""

    def __init__(self, symbols: Symbols, assumptions: Assumptions | None) -> None:
        self.is_in_call = False
        self._symbols = symbols
        self._assumptions = assumptions
        # PyTorch takes milliseconds for one fake result, and each way repeats most of the others' calls.
        self._results: dict[Hashable, Any] = {}

    def call(self, function: Any, given: Arguments, way: Way) -> Any:
        """The call's result. The way gets the guards that it holds under."""
        if self._assumptions is not None:
            lengths = map(self._symbols.size_of, _sizes_in(given).values())
            with self._symbols.answering(self._assumptions.at(self._symbols.way, lengths)):
                return rewrites.perform(function, *given, self._symbols)

        writes = is_in_place(function, given[1])
        # A fake tensor has no values, so writing those twice does no harm.
        may_repeat = not writes or name_of(function) in _WRITE_ONLY_VALUES
        signature = None if writes else self._signature(function, given)
        for region in (True, way.region):
            if (signature, region) in self._results:
                return self._results[signature, region].detach()

        attempt = partial(self._attempt, function, given)
        first = attempt(Way(way.algebra, way.region, self._symbols.way.sizes))
        general: Trace | None = first
        if first.way.guards:
            general = self._general(first, follow(first.way, way.region, attempt)) if may_repeat else None
        if general is None:
            for guard in first.way.guards:
                way.add(guard)
        elif signature and torch.is_tensor(general.result) and self._has_known_shape(general.result):
            self._results[signature, way.region if first.way.was_asked else True] = general.result.detach()
        taken = general or first
        if taken.error:
            raise taken.error
        return taken.result

    def _signature(self, function: Any, given: Arguments) -> Hashable:
        """All that the fake result depends on, or None if we can't tell."""
        parts: list[Hashable] = [function, torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")]
        for path, leaf in leaves_of(given).items():
            if torch.is_tensor(leaf) and leaf.layout is torch.strided:
                parts += [path, leaf.dtype, leaf.device, *map(_expression, (*leaf.shape, *leaf.stride()))]
            elif isinstance(leaf, Hashable):
                parts += [path, type(leaf), _expression(leaf)]
            else:
                return None
        return tuple(parts)

    def _has_known_shape(self, tensor: Any) -> bool:
        return all(self._symbols.size_of(length) is not None for length in tensor.shape)

    def _attempt(self, function: Any, given: Arguments, way: Way) -> Trace:
        attempt = Trace(way)
        self.is_in_call = True
        try:
            with self._symbols.answering(way):
                attempt.result = rewrites.perform(function, *given, self._symbols)
        except Exception as error:
            attempt.error = error
        finally:
            self.is_in_call = False
        return attempt

    def _general(self, first: Trace, others: Iterable[Trace]) -> Trace | None:
        """The attempt whose shapes are right on each way through the call."""
        attempts = []
        for attempt in chain([first], others):
            attempts.append(attempt)
            # A frozen size becomes an argument in the program.
            is_frozen = any(guard.frozen is not None for guard in attempt.way.guards)
            if attempt.error or is_frozen or len(attempts) > _MOST_WAYS:
                return None
        return next((one for one in attempts if all(self._has_shapes_of(one, other) for other in attempts)), None)

    def _has_shapes_of(self, one: Trace, other: Trace) -> bool:
        ours, theirs = _sizes_in(one.result), _sizes_in(other.result)
        if ours.keys() != theirs.keys():
            return False
        for path in ours:
            a, b = self._symbols.size_of(ours[path]), self._symbols.size_of(theirs[path])
            if a is not b and (a is None or b is None or not other.way.algebra.are_equal(a, b, other.way.region)):
                return False
        return True


def _expression(leaf: Any) -> Any:
    return internals.expression_of(leaf) if isinstance(leaf, SYMBOLIC) else leaf


def _sizes_in(result: Any) -> Leaves:
    return leaves_of({path: getattr(leaf, "shape", leaf) for path, leaf in leaves_of(result).items()})
