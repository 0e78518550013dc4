"""Align two traces that differ only in sizes, or in calls that do nothing, such as padding by zero."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from halfpixel.sizes.formulas import Formula, Op, Size, type_of
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.functions import MAY_RETURN_SAME_VALUES
from halfpixel.sources.torch.tracing.calls import Call, Trace
from halfpixel.sources.torch.trees import END, FIRST_ARGUMENT, Leaves, leaves_of, with_leaves
from halfpixel.sources.torch.values import Operand, Value, is_operand, meta_of, root_of

# The calls whose numbers ONNX takes as inputs. Those of others may be attributes, which can't vary.
_TAKE_SIZES = {
    "__getitem__", "__setitem__", "narrow", "split", "pad", "view", "reshape", "unflatten", "expand", "repeat",
    "interpolate", "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "arange", "linspace", "empty", "zeros", "ones", "full", "new_empty",
    "new_zeros", "new_ones", "new_full", "add", "sub", "mul", "div", "floor_divide", "remainder",
}  # fmt: skip


@dataclass(frozen=True)
class Alignment:
    """How one trace can stand for another.

    Attributes:
        trace: The first, with the other's sizes on the other's path. Its shapes are stale until it is replayed.
        changes_sizes: Whether any size had to change.
        copies: The first's tensors that the other copies with a call of its own.
    """

    trace: Trace
    changes_sizes: bool
    copies: tuple[Operand, ...]


def align(general: Trace, other: Trace) -> Alignment | None:
    """How `general` can do what `other` does, on the other's path. None if no change of sizes will do."""
    return _Aligner(other.path).align(general, other)


class _Aligner:
    """Walks down two traces side by side. All that it compares, it compares on one path."""

    def __init__(self, path: BranchPath) -> None:
        self._path = path
        # Each tensor, with the first one that is known to hold the same values.
        self._originals: dict[Value, Operand] = {}
        # The shape that such a tensor has in the other trace, which is its true one on this path.
        self._shapes: dict[int, tuple[Size, ...]] = {}
        self._changes_sizes = False

    def align(self, general: Trace, other: Trace) -> Alignment | None:
        ours, theirs = list(reversed(general.calls)), list(reversed(other.calls))
        calls, copies = [], []
        while ours or theirs:
            if ours and theirs and (sizes := self._matched(ours[-1], theirs[-1])) is not None:
                call, their_call = ours.pop(), theirs.pop()
                may_copy = their_call.may_copy or _is_copy(call) != _is_copy(their_call)
                calls.append(self._with_sizes(call, sizes, may_copy=may_copy))
            elif theirs and self._skipped(theirs[-1], may_change=False) is not None:
                their_call = theirs.pop()
                if their_call.may_copy or _is_copy(their_call):
                    copies.append(self._original(their_call.results[0]))
            elif ours and (sizes := self._skipped(ours[-1], may_change=True)) is not None:
                call = ours.pop()
                calls.append(self._with_sizes(call, sizes, may_copy=_is_copy(call)))
            else:
                return None
        sizes = self._differing_sizes(leaves_of(general.result), leaves_of(other.result))
        if sizes is None:
            return None
        trace = replace(general, calls=tuple(calls), result=self._selecting(general.result, sizes))
        return Alignment(trace, self._changes_sizes, tuple(copies))

    def _with_sizes(self, call: Call, sizes: Leaves, *, may_copy: bool) -> Call:
        if not sizes and call.may_copy >= may_copy:
            return call
        arguments = self._selecting(call.arguments, sizes)
        return replace(call, arguments=arguments, may_copy=call.may_copy or may_copy)

    def _selecting(self, tree: Any, sizes: Leaves) -> Any:
        """The tree with these sizes on the path, and with its own elsewhere."""
        self._changes_sizes |= bool(sizes)
        own = leaves_of(tree)
        return with_leaves(tree, {key: Op.WHERE(self._path.condition, size, own[key]) for key, size in sizes.items()})

    def _matched(self, ours: Call, theirs: Call) -> Leaves | None:
        """The sizes with which one call is the other."""
        if (ours.function, ours.context, _types(ours)) != (theirs.function, theirs.context, _types(theirs)):
            return None
        sizes = self._differing_sizes(ours.leaves, theirs.leaves)
        if sizes is None or (sizes and ours.name not in _TAKE_SIZES):
            return None
        for own, their in zip(ours.results, theirs.results, strict=True):
            # A call in place returns a tensor that is known already.
            if isinstance(their, Value) and own is not their and their not in self._originals:
                self._originals[their] = self._original(own)
            self._shapes[id(own)] = meta_of(their).shape
        return sizes

    def _differing_sizes(self, ours: Leaves, theirs: Leaves) -> Leaves | None:
        """Their sizes wherever ours differ, or None if something else does."""
        if ours.keys() != theirs.keys():
            return None
        differing = {key: theirs[key] for key in ours if not self._are_equal(ours[key], theirs[key])}
        for key, their in differing.items():
            if not (_is_size(their) and _is_size(ours[key]) and type_of(their) is type_of(ours[key])):
                return None
        return differing

    def _skipped(self, call: Call, *, may_change: bool) -> Leaves | None:
        """The sizes with which a call does nothing. Its result is then taken for its input."""
        x = call.leaves.get(FIRST_ARGUMENT)
        if not is_operand(x) or call.name not in MAY_RETURN_SAME_VALUES or _types(call) != [meta_of(x).dtype]:
            return None
        (y,), original = call.results, self._original(x)
        shape = self._shapes.get(id(original), meta_of(original).shape)
        keeps_shape = all(self._are_equal_shapes(meta_of(each).shape, shape) for each in (x, y))
        idle = _idle_sizes(call, shape, keeps_shape=keeps_shape)
        sizes = None if idle is None else self._differing_sizes(call.leaves, call.leaves | idle)
        if sizes is None or (sizes and not may_change):
            return None
        if isinstance(y, Value) and y is not original:
            self._originals[y] = original
        return sizes

    def _original(self, leaf: Any) -> Any:
        return self._originals.get(leaf, leaf) if isinstance(leaf, Value) else leaf

    def _are_equal_shapes(self, a: tuple[Size, ...], b: tuple[Size, ...]) -> bool:
        return len(a) == len(b) and all(map(self._are_equal, a, b))

    def _are_equal(self, a: Any, b: Any) -> bool:
        a, b = self._original(a), self._original(b)
        if a is b:
            return True
        if _is_size(a) and _is_size(b):
            return type_of(a) is type_of(b) and self._path.has_equal(a, b)
        if torch.is_tensor(a) and torch.is_tensor(b):
            return bool(a.dtype == b.dtype and torch.equal(a, b))
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return a.dtype == b.dtype and np.array_equal(a, b)
        return not (is_operand(a) or is_operand(b)) and np.all(a == b) is np.True_


def _idle_sizes(call: Call, shape: tuple[Size, ...], *, keeps_shape: bool) -> Leaves | None:
    """The sizes with which the call would give back its input of this shape, or None if there are none."""
    others = {key: leaf for key, leaf in call.leaves.items() if key != FIRST_ARGUMENT}
    if call.name == "pad":
        return {key: 0 for key, leaf in others.items() if _is_size(leaf) and type_of(leaf) is int}
    if call.name == "__getitem__":
        if not all(leaf is Ellipsis or key[-1] in ("start", "stop", "step") for key, leaf in others.items()):
            return None
        if keeps_shape:
            return {}
        if any(leaf not in (None, 1) for key, leaf in others.items() if key[-1] == "step"):
            return None
        ends = {"start": 0, "stop": END}
        return {key: ends[str(key[-1])] for key in others if key[-1] in ends}
    if call.name == "interpolate":
        sizes: Leaves = {(1, "size", axis): length for axis, length in enumerate(shape[2:])}
        return sizes if sizes.keys() <= others.keys() else {(1, "scale_factor", axis): 1.0 for *_, axis in sizes}
    if call.name in ("view", "reshape") and not keeps_shape and len(others) == len(shape):
        return dict(zip(others, shape, strict=True))
    return {} if keeps_shape else None


def _is_copy(call: Call) -> bool:
    """Whether a call of one tensor gives one with memory of its own."""
    source = call.leaves.get(FIRST_ARGUMENT)
    return is_operand(source) and len(call.results) == 1 and root_of(call.results[0]) is not root_of(source)


def _types(call: Call) -> list[torch.dtype]:
    return [meta_of(result).dtype for result in call.results]


def _is_size(leaf: object) -> bool:
    return isinstance(leaf, Formula) or type(leaf) in (int, float)
