"""Number the tensors of a real run by how they were computed, so that two runs can be compared call by call.

Two tensors get the same number if the same function made them of the same arguments. A constant goes by its values,
whether it was stored, cached or computed, and a call that does nothing passes its input's number on.
"""

import math
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from halfpixel.graph.operators import Location
from halfpixel.sources.torch.functions import (
    MAY_RETURN_SAME_VALUES,
    RESHAPES_IN_PLACE,
    SHAPE_QUERIES,
    SHAPE_TEMPLATES,
    TYPE_TEMPLATES,
    Function,
    interpolate_arguments,
    is_random,
    is_type_query,
    name_of,
    written_tensors,
)
from halfpixel.sources.torch.locations import Locator
from halfpixel.sources.torch.trees import Arguments, Leaves, leaves_of

# The calls that take most of a network's time. So many of their products take as long as one element of another.
_PRODUCTS = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "linear", "matmul", "bmm"}
_PRODUCTS_PER_ELEMENT = 32
# Up to so many elements of their results are kept, so that the trace's run needn't compute the same again.
_MOST_KEPT = 1 << 24
# Python asks a subclass first, so a trace has `x > constant` for `constant < x`.
_MIRRORED = {
    "lt": torch.Tensor.gt,
    "gt": torch.Tensor.lt,
    "le": torch.Tensor.ge,
    "ge": torch.Tensor.le,
    "__eq__": torch.Tensor.__eq__,
    "ne": torch.Tensor.ne,
}
_UNINITIALISED = ("empty", "empty_like", "new_empty", "empty_strided")


@dataclass
class Numbers:
    """What the runs of one model share.

    Attributes:
        by_description: The number of each call and each constant.
        checksums: That of each view of a memory, which is dropped when the memory is written to.
        volatile: The memories that some run has written to. What puts them back is not seen.
        results: Some costly results of the model's last run, by the number of their call.
    """

    by_description: dict[Hashable, int] = field(default_factory=dict)
    checksums: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, int]] = field(default_factory=WeakKeyDictionary)
    volatile: WeakKeyDictionary[torch.UntypedStorage, bool] = field(default_factory=WeakKeyDictionary)
    results: dict[int | None, torch.Tensor] = field(default_factory=dict)

    def keep(self, call: int, result: torch.Tensor) -> None:
        if result.numel() + sum(map(torch.numel, self.results.values())) <= _MOST_KEPT:
            self.results[call] = result.clone()

    def of(self, description: Hashable) -> int:
        return self.by_description.setdefault(description, len(self.by_description))


@dataclass(frozen=True)
class NumberedCall:
    """A call whose result follows from the inputs. `operands` are the numbers of the tensors that it read."""

    name: str
    location: Location
    operands: tuple[int, ...]


class NumberingMode(TorchFunctionMode):  # type: ignore[misc]
    """Numbers each tensor that follows from these inputs. With `keeps_results`, the next run may reuse some.

    Attributes:
        calls: The call that gave each number, in order.
        call_count: How many calls it has seen.
        work: About how long they took, in elements read or written.
    """

    def __init__(
        self, numbers: Numbers, inputs: Sequence[torch.Tensor], locate: Locator, *, keeps_results: bool
    ) -> None:
        super().__init__()
        self.calls: dict[int, NumberedCall] = {}
        self.call_count = self.work = 0
        self._numbers = numbers
        self._locate = locate
        self._keeps_results = keeps_results
        if keeps_results:
            numbers.results.clear()
        # Each tensor's number, and that of the last write to its memory when it got that.
        self._tensors: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._last_writes: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
        for position, tensor in enumerate(inputs):
            self._tensors[tensor] = numbers.of(("input", position)), None

    def __torch_function__(self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if (
            torch.compiler.is_dynamo_compiling()
            or (name := name_of(function)) in SHAPE_QUERIES
            or is_type_query(name, args, kwargs)
        ):
            return function(*args, **(kwargs or {}))
        if function is torch.nn.functional.interpolate:
            with self:
                args, kwargs = interpolate_arguments(args, kwargs)
        if name in _MIRRORED and len(args) == 2 and not kwargs and self._is_second_alone_varying(*args):
            function, args = _MIRRORED[name], args[::-1]
        given = tuple(args), kwargs or {}
        if name in RESHAPES_IN_PLACE and self._varies(args[0]):
            self._tensors[args[0]] = self._tensors[self._call(RESHAPES_IN_PLACE[name], given)]
            return function(*given[0], **given[1])
        return self._call(function, given)

    def _call(self, function: Function, given: Arguments) -> Any:
        name, leaves, written = name_of(function), _leaves_read(function, given), written_tensors(function, *given)
        operands = list(filter(torch.is_tensor, leaves.values()))
        is_constant = not (any(map(self._varies, operands)) or is_random(function, given[1]))
        call, read = (None, ()) if is_constant else self._numbered_call(function, leaves)
        self._numbers.volatile.update(dict.fromkeys(map(_storage, written), True))

        result = self._numbers.results.pop(call, None)
        if result is None:
            result = function(*given[0], **given[1])
            if name in _UNINITIALISED:
                result.zero_()
            elif call is not None and name in _PRODUCTS and self._keeps_results and not written:
                self._numbers.keep(call, result)
        if call is None or (not written and any(result is x for x in operands)):
            return result

        results = list(filter(torch.is_tensor, leaves_of(result).values()))
        self.call_count += 1
        self.work += _work(name, operands, results)
        if _has_same_values(name, given[0], result):
            self._tensors[result] = self.number_of(operands[0]), self._last_writes.get(_storage(result))
            return result
        for position, tensor in enumerate((*written, *results)):
            number = self._numbers.of((call, position, tensor.dtype))
            if position < len(written):
                self._last_writes[_storage(tensor)] = number
            self._tensors[tensor] = number, self._last_writes.get(_storage(tensor))
            self.calls[number] = NumberedCall(name, self._locate(), read)
        return result

    def _numbered_call(self, function: Function, leaves: Leaves) -> tuple[int, tuple[int, ...]]:
        """The number of a call, and those of the tensors that it reads."""
        settings, read = [], []
        for key, leaf in leaves.items():
            # A trace has the number for a scalar that was read as one.
            if torch.is_tensor(leaf) and (leaf.numel() != 1 or self._varies(leaf)):
                settings.append((key, torch.Tensor))
                read.append(self.number_of(leaf))
            else:
                settings.append((key, _comparable(leaf)))
        return self._numbers.of((function, torch.is_autocast_enabled("cpu"), *settings, *read)), tuple(read)

    def _is_second_alone_varying(self, first: object, second: object) -> bool:
        return torch.is_tensor(first) and torch.is_tensor(second) and self._varies(second) and not self._varies(first)

    def _varies(self, tensor: torch.Tensor) -> bool:
        return tensor in self._tensors or _storage(tensor) in self._last_writes

    def number_of(self, tensor: torch.Tensor) -> int:
        """The number of what a tensor holds now."""
        storage = _storage(tensor)
        last_write = self._last_writes.get(storage)
        if tensor in self._tensors:
            number, known_write = self._tensors[tensor]
            return number if known_write == last_write else self._after_write(number, last_write)
        view = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        if last_write is not None:
            return self._after_write(self._numbers.of(view), last_write)
        checksums = {} if storage in self._numbers.volatile else self._numbers.checksums.setdefault(storage, {})
        if view not in checksums:
            checksums[view] = _checksum(tensor)
        return self._numbers.of((tensor.dtype, tensor.shape, checksums[view]))

    def _after_write(self, number: int, write: int | None) -> int:
        assert write is not None
        both = self._numbers.of((number, write))
        self.calls.setdefault(both, NumberedCall(self.calls[write].name, self.calls[write].location, (number, write)))
        return both


def _leaves_read(function: Function, given: Arguments) -> Leaves:
    """A call's arguments, with its type and shape in the place of a tensor whose values are not read."""
    leaves, name = leaves_of(given), name_of(function)
    template = 0, TYPE_TEMPLATES.get(name, SHAPE_TEMPLATES.get(name))
    if torch.is_tensor(leaves.get(template)):
        leaves[template] = leaves[template].dtype, name in SHAPE_TEMPLATES and leaves[template].shape
    return leaves


def _work(name: str, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> int:
    """About how long a call takes, in elements read or written."""
    elements = sum(tensor.numel() for tensor in (*operands, *results))
    if name in _PRODUCTS and len(operands) > 1 and results:
        # Each element of the result is a sum over one row of the weights, or over the input's last axis.
        terms = math.prod(operands[1].shape[1:]) if "conv" in name else operands[0].shape[-1]
        elements += results[0].numel() * terms // _PRODUCTS_PER_ELEMENT
    return elements


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    return (tensor if tensor.layout is torch.strided else tensor.values()).untyped_storage()


def _checksum(tensor: torch.Tensor) -> int:
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1).contiguous()
    return zlib.crc32(flat.view(torch.uint8).numpy()) if flat.numel() else 0


def _comparable(leaf: Any) -> object:
    """An argument that is no tensor, or a constant scalar, in a form that equals the same argument of another run."""
    if torch.is_tensor(leaf) or isinstance(leaf, np.generic):
        leaf = leaf.item()
    if isinstance(leaf, np.ndarray):
        return leaf.dtype, leaf.shape, leaf.tobytes()
    if isinstance(leaf, float) and np.isnan(leaf):
        return "nan"
    return leaf if isinstance(leaf, Hashable) and not callable(leaf) else type(leaf)


def _has_same_values(name: str, args: Sequence[Any], result: Any) -> bool:
    """Whether this is a call that a merged trace may make where the model skips it, and it has done nothing."""
    if name not in MAY_RETURN_SAME_VALUES or not args or (args[0].shape, args[0].dtype) != (result.shape, result.dtype):
        return False
    return bool(torch.equal(args[0], result) or torch.allclose(args[0], result, 0, 0, equal_nan=True))
