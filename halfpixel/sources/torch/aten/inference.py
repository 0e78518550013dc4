"""Find the shapes of an operator's results with PyTorch's own meta kernels."""

from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import torch

from halfpixel.sizes.paths import BranchPath, other_paths
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import as_operand
from halfpixel.sources.torch.decisions import Decisions
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments, with_symbolic_kernels
from halfpixel.sources.torch.trees import Arguments, leaves_of, map_leaves
from halfpixel.sources.torch.values import TensorMeta, TracedTensor

# An operator that takes more paths than this keeps its guards.
_MOST_PATHS = 16
_META = torch.device("meta")


@dataclass(frozen=True)
class _Attempt:
    """One run of a meta kernel. Its `result` has a `TensorMeta` for each tensor."""

    decisions: Decisions
    result: Any
    error: Exception | None

    @property
    def path(self) -> BranchPath:
        return self.decisions.path


def infer(operator: Operator, arguments: Arguments) -> Any:
    """The operator's result, with a `TensorMeta` for each tensor.

    A kernel also asks about sizes to pick an algorithm, and gives the same shapes whichever it picks. Only the guards
    that the shapes depend on are kept.
    """
    oracle = decisions.current()
    start = oracle.path.restarted()

    def attempt(path: BranchPath) -> _Attempt:
        first = _attempt(operator, arguments, Decisions(path))
        return _attempt(operator, arguments, Decisions(path, takes_shortcuts=True)) if first.error else first

    taken = attempt(start)
    general = _general(taken, start, attempt) if taken.path.guards else None
    if general is None:
        oracle.path = oracle.path.with_guards(taken.path.guards)
        oracle.facts |= taken.decisions.facts
    else:
        oracle.facts[start.condition] = None
    chosen = general or taken
    if chosen.error:
        raise chosen.error
    return chosen.result


def _attempt(operator: Operator, arguments: Arguments, oracle: Decisions) -> _Attempt:
    device = _device_of(arguments)

    def described(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return as_operand(leaf)
        meta = TensorMeta.of(leaf)
        return TensorMeta(meta.shape, meta.strides, meta.dtype, device)

    try:
        with oracle.answering(), with_symbolic_kernels():
            args, kwargs = map_leaves(_on_meta_device, arguments)
            if "device" in bound_arguments(operator, (), {}) and not any(isinstance(a, torch.device) for a in args):
                kwargs = kwargs | {"device": _META}
            return _Attempt(oracle, map_leaves(described, operator(*args, **kwargs)), None)
    except Exception as error:
        return _Attempt(oracle, None, error)


def _on_meta_device(leaf: Any) -> Any:
    if isinstance(leaf, TracedTensor):
        meta = leaf.value.meta
        return meta.made(lambda shape, strides: torch.empty_strided(shape, strides, dtype=meta.dtype, device=_META))
    return _META if isinstance(leaf, torch.device) else leaf


def _device_of(arguments: Arguments) -> torch.device:
    """The device that is asked for, or else that of the tensors. A scalar among them may stay on the CPU."""
    leaves = leaves_of(arguments).values()
    asked = [leaf for leaf in leaves if isinstance(leaf, torch.device)]
    held = [leaf.device for leaf in leaves if torch.is_tensor(leaf)]
    return next(chain(asked, (device for device in held if device.type != "cpu"), held), torch.device("cpu"))


def _general(first: _Attempt, start: BranchPath, attempt: Any) -> _Attempt | None:
    """The attempt whose shapes are right on every path through the kernel, if there is one."""
    attempts = []
    for each in islice(chain([first], other_paths(start, first.path, attempt)), _MOST_PATHS + 1):
        # A size that the kernel needs as a plain number is an attribute of the node.
        if each.error or each.path.freezes_size:
            return None
        attempts.append(each)
    if len(attempts) > _MOST_PATHS:
        return None
    return next((one for one in attempts if all(_has_shapes_of(one, other) for other in attempts)), None)


def _has_shapes_of(one: _Attempt, other: _Attempt) -> bool:
    ours, theirs = (
        leaves_of(map_leaves(lambda leaf: getattr(leaf, "shape", leaf), each.result)) for each in (one, other)
    )
    return ours.keys() == theirs.keys() and all(other.path.has_equal(ours[key], theirs[key]) for key in ours)
