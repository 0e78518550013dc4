"""Modules, their arguments and their tensors, as they really run."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from halfpixel.sources.private_api import private_api

with private_api("torch", "its trees of arguments"):
    from torch.utils import _pytree

    flatten_with_path, leaves, unflatten = _pytree.tree_flatten_with_path, _pytree.tree_leaves, _pytree.tree_unflatten


@private_api("torch", "what torch.compile returns")
def compiled_module(model: Any) -> Any | None:
    """The module inside, if this is the wrapper that `torch.compile` returns."""
    # There is no such wrapper before the compiler is imported, and importing it takes seconds.
    compiler = sys.modules.get("torch._dynamo")
    return model._orig_mod if compiler and isinstance(model, compiler.OptimizedModule) else None


@private_api("torch", "how a tensor counts the writes to it")
def write_count(tensor: Any) -> int:
    """A number that rises whenever the tensor is written to in place."""
    return int(tensor._version)


@private_api("torch", "its dispatch modes")
def on_each_operator(tell: Callable[[Any, Sequence[Any], Any], None]) -> AbstractContextManager[object]:
    """While this is active, `tell` is given each ATen operator that runs, with its arguments and its result."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
            result = operator(*args, **(kwargs or {}))
            tell(operator, args, result)
            return result

    return Mode()
