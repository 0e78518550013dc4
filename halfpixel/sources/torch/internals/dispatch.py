"""PyTorch's dispatcher: tensors without values, operators' schemas, and their decompositions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeAlias

import torch

from halfpixel.sources.private_api import private_api

with private_api("torch", "its dispatcher"):
    from torch._C import DisableTorchFunction, _disabled_torch_function_impl
    from torch._decomp import decomposition_table
    from torch._dispatch.python import enable_python_dispatcher
    from torch._ops import OpOverload
    from torch.utils._python_dispatch import TorchDispatchMode

Operator: TypeAlias = OpOverload
# Is given an operator with its `args` and `kwargs`, and returns its result.
Handler = Callable[[Operator, tuple[Any, ...], dict[str, Any]], Any]


class ValuelessTensor(torch.Tensor):  # type: ignore[misc]
    """A tensor with a type, a device and symbolic lengths, but no memory."""

    __torch_function__ = _disabled_torch_function_impl

    @staticmethod
    def __new__(
        cls: type, shape: Sequence[Any], strides: Sequence[Any], dtype: torch.dtype, device: torch.device
    ) -> Any:
        return torch.Tensor._make_wrapper_subclass(cls, shape, strides, dtype=dtype, device=device)

    @classmethod
    def __torch_dispatch__(cls, operator: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return cls.dispatched(operator, tuple(args), kwargs or {})

    @staticmethod
    def dispatched(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Is given the operators that no mode has taken."""
        raise NotImplementedError


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """While this is active, each ATen operator goes to the handler, during which it is not active."""

    def __init__(self, handle: Handler) -> None:
        super().__init__()
        self._handle = handle

    def __torch_dispatch__(self, operator: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._handle(operator, tuple(args), kwargs or {})

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operator imports the compiler, which takes seconds.
        return False


def without_function_modes() -> AbstractContextManager[None]:
    return DisableTorchFunction()  # type: ignore[no-any-return]


@contextmanager
def with_symbolic_kernels() -> Iterator[None]:
    """Prefer PyTorch's kernels in Python to those in C++, of which many take no symbolic length."""
    with enable_python_dispatcher():
        yield


def is_operator(function: object) -> bool:
    return isinstance(function, OpOverload)


def bound_arguments(operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Each parameter's argument or default, by name and in order."""
    defaults = {formal.name: formal.default_value for formal in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


@cache
def written_parameters(operator: Operator) -> list[str]:
    """The parameters whose tensors the operator writes to."""
    return [formal.name for formal in operator._schema.arguments if formal.alias_info and formal.alias_info.is_write]


@cache
def is_composite(operator: Operator) -> bool:
    """Whether PyTorch itself computes the operator by calling others."""
    return bool(operator._can_decompose())


@cache
def may_return_input(operator: Operator) -> bool:
    """Whether it hangs on the arguments if the result shares their memory, as with `reshape` and `dropout`."""
    is_declared = any(formal.alias_info for formal in operator._schema.arguments)
    return is_composite(operator) and (is_declared or torch.Tag.maybe_aliasing_or_mutating in operator.tags)


def decomposition_of(operator: Operator) -> Callable[..., Any] | None:
    """A function that computes the operator from simpler ones."""
    return operator.decompose if is_composite(operator) else decomposition_table.get(operator)  # type: ignore[no-any-return]
