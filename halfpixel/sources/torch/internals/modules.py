"""Modules and their arguments."""

import sys

import torch

from halfpixel.sources.private_api import private_api

with private_api("torch", "its trees of arguments"):
    from torch.utils import _pytree

    flatten_with_path, leaves, unflatten = _pytree.tree_flatten_with_path, _pytree.tree_leaves, _pytree.tree_unflatten


@private_api("torch", "what torch.compile returns")
def compiled_module(model: torch.nn.Module) -> torch.nn.Module | None:
    """The module inside, if this is the wrapper that `torch.compile` returns."""
    # There is no such wrapper before the compiler is imported, and importing it takes seconds.
    compiler = sys.modules.get("torch._dynamo")
    return model._orig_mod if compiler and isinstance(model, compiler.OptimizedModule) else None


def forget_compiled_call(module: torch.nn.Module) -> None:
    """Undo `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


@private_api("torch", "its hooks")
def has_forward_hook(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


@private_api("torch", "its hooks")
def has_keyword_hook(module: torch.nn.Module) -> bool:
    """Whether one of the module's pre-hooks is given the keyword arguments."""
    return bool(module._forward_pre_hooks_with_kwargs)
