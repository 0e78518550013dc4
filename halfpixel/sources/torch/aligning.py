"""Can one trace stand for another, at the sizes that take the other's way?

It can if both make the same calls, apart from those that do nothing there, such as padding by zero. Where sizes differ,
it can once they are chosen by the way.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from halfpixel.sizes.formulas import Formula, Op, Size, type_of
from halfpixel.sizes.ways import Way
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.calls import END, SUBJECT, Call, Leaves, Path, Trace, Traced

# The sizes that a trace must take instead of its own: by the position of the call, and the path of the operand.
Changes = dict[int, dict[Path, Size]]

# The calls whose numbers ONNX takes as inputs. Those of others may be attributes, which can't vary.
_TAKE_SIZES = {
    "__getitem__", "__setitem__", "narrow", "split", "pad", "view", "reshape", "unflatten", "expand", "repeat",
    "interpolate", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "arange", "linspace", "empty", "zeros", "ones", "full", "new_empty",
    "new_zeros", "new_ones", "new_full", "add", "sub", "mul", "div", "floor_divide", "remainder",
}  # fmt: skip
# The calls that give their input back, if they leave its shape and its type as they are.
_KEEP_VALUES = {
    "contiguous", "clone", "detach", "view", "reshape", "expand", "narrow", "to", "type", "float",
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
}  # fmt: skip


def changes_for(general: Trace, other: Trace) -> Changes | None:
    """What `general` must change to do what `other` does, on the way of that. None if no change of sizes will do."""
    return _Alignment(other.way).of(general, other)


def with_changes(trace: Trace, changes: Changes, way: Way) -> Trace:
    """The trace with the changed sizes on this way, and its own elsewhere."""
    calls = list(trace.calls)
    for position, call in enumerate(calls):
        sizes = changes.get(position, {})
        chosen = {path: way.algebra.apply(Op.WHERE, way.region, sizes[path], call.operands[path]) for path in sizes}
        calls[position] = replace(call, operands=call.operands | chosen)
    return replace(trace, calls=calls)


class _Alignment:
    """Walks down two traces side by side. All that it compares, it compares on one way."""

    def __init__(self, way: Way) -> None:
        self._way = way
        # Each tensor, with the first one that is known to hold the same values.
        self._originals: dict[Traced, Any] = {}
        # The shape that such a tensor has in the other trace, which is its true one on this way.
        self._shapes: dict[Traced, tuple[Any, ...]] = {}

    def of(self, general: Trace, other: Trace) -> Changes | None:
        changes: Changes = {}
        ours, theirs = list(enumerate(general.calls))[::-1], other.calls[::-1]
        while ours or theirs:
            position, call = ours[-1] if ours else (0, None)
            if call and theirs and (found := self._matched(call, theirs[-1])) is not None:
                changes[position] = found
                del ours[-1], theirs[-1]
            elif theirs and self._passed_over(theirs[-1], may_change=False) is not None:
                del theirs[-1]
            elif call and (found := self._passed_over(call, may_change=True)) is not None:
                changes[position] = found
                del ours[-1]
            else:
                return None
        returned = self._differing_sizes(general.returned, other.returned)
        if returned is None:
            return None
        changes[len(general.calls)] = returned
        return {position: sizes for position, sizes in changes.items() if sizes}

    def _matched(self, ours: Call, theirs: Call) -> dict[Path, Size] | None:
        """The changes with which one call is the other."""
        if ours.function != theirs.function or [y.dtype for y in ours.results] != [y.dtype for y in theirs.results]:
            return None
        changes = self._differing_sizes(ours.operands, theirs.operands)
        if changes is None or (changes and ours.name not in _TAKE_SIZES):
            return None
        for own, their in zip(ours.results, theirs.results, strict=True):
            self._originals[their] = own
            self._shapes[own] = their.shape
        return changes

    def _differing_sizes(self, ours: Leaves, theirs: Leaves) -> dict[Path, Size] | None:
        """Their sizes wherever ours differ, or None if something else does."""
        if ours.keys() != theirs.keys():
            return None
        differing = {path: theirs[path] for path in ours if not self._are_equal(ours[path], theirs[path])}
        for path, their in differing.items():
            if not (_is_size(their) and _is_size(ours[path]) and type_of(their) is type_of(ours[path])):
                return None
        return differing

    def _passed_over(self, call: Call, *, may_change: bool) -> dict[Path, Size] | None:
        """The changes with which a call does nothing. Its result is then taken for its input."""
        x = call.operands.get(SUBJECT)
        if not isinstance(x, Traced) or [y.dtype for y in call.results] != [x.dtype]:
            return None
        y, x = call.results[0], self._original(x)
        shape = self._shapes.get(x, x.shape)
        keeps_shape = all(self._are_equal_shapes(own, shape) for own in (call.operands[SUBJECT].shape, y.shape))
        idle = _idle_operands(call, shape, keeps_shape=keeps_shape)
        changes = None if idle is None else self._differing_sizes(call.operands, call.operands | idle)
        if changes is None or (changes and not may_change):
            return None
        self._originals[y] = x
        return changes

    def _original(self, leaf: Any) -> Any:
        return self._originals.get(leaf, leaf) if isinstance(leaf, Traced) else leaf

    def _are_equal_shapes(self, a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
        return len(a) == len(b) and all(map(self._are_equal, a, b))

    def _are_equal(self, a: Any, b: Any) -> bool:
        a, b = self._original(a), self._original(b)
        if a is b:
            return True
        if _is_size(a) and _is_size(b):
            return type_of(a) is type_of(b) and self._way.algebra.are_equal(a, b, self._way.region)
        if torch.is_tensor(a) and torch.is_tensor(b):
            if internals.is_fake(a) or internals.is_fake(b):
                return False
            with internals.on_real_tensors():
                return a.dtype == b.dtype and bool(torch.equal(a, b))
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return a.dtype == b.dtype and np.array_equal(a, b)
        return not any(map(torch.is_tensor, (a, b))) and np.all(a == b) is np.True_


def _idle_operands(call: Call, shape: tuple[Any, ...], *, keeps_shape: bool) -> Leaves | None:
    """The operands with which the call would give back its input of this shape, or None if there are none."""
    others = {path: leaf for path, leaf in call.operands.items() if path != SUBJECT}
    if call.name == "pad":
        return {path: 0 for path, leaf in others.items() if _is_size(leaf) and type_of(leaf) is int}
    if call.name == "__getitem__":
        if not all(leaf is Ellipsis or path[-1] in ("start", "stop", "step") for path, leaf in others.items()):
            return None
        if any(leaf not in (None, 1) for path, leaf in others.items() if path[-1] == "step"):
            return {} if keeps_shape else None
        ends = {"start": 0, "stop": END}
        return {} if keeps_shape else {path: ends[str(path[-1])] for path in others if path[-1] in ends}
    if call.name == "interpolate":
        sizes: Leaves = {(1, "size", axis): length for axis, length in enumerate(shape[2:])}
        return sizes if sizes.keys() <= others.keys() else {(1, "scale_factor", axis): 1.0 for *_, axis in sizes}
    if call.name in ("view", "reshape") and not keeps_shape and len(others) == len(shape):
        return dict(zip(others, shape, strict=True))
    return {} if call.name in _KEEP_VALUES and keeps_shape else None


def _is_size(leaf: object) -> bool:
    return isinstance(leaf, Formula) or type(leaf) in (int, float)
