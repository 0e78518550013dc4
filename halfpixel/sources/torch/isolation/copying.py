"""Copy a model, so that tracing and checking it change nothing that its owner can see.

`copy.deepcopy` won't do. It shares functions, so a lambda or a hook would go on using the owner's layers, and it fails
on a lock or on a tensor that was computed from a weight.
"""

import copy
import functools
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from halfpixel.errors import HalfpixelError
from halfpixel.sources.torch.internals import modules
from halfpixel.sources.torch.isolation import objects
from halfpixel.sources.torch.trees import like_tuple


def copy_model(model: torch.nn.Module) -> tuple[torch.nn.Module, dict[int, Any]]:
    """A copy with weights of its own, and each object that it still shares with the model, by `id`."""
    copier, own_modules = _Copier(), {id(module) for module in model.modules()}
    for outside in _used_from_outside(model, own_modules):
        if id(outside) not in own_modules:
            copier.copies[id(outside)] = outside
        elif outside.training:
            raise HalfpixelError(
                f"the model's code reaches its {type(outside).__name__} through a global or an outer variable, "
                "where halfpixel can't put it in eval mode; call model.eval() first"
            )
    with torch.inference_mode(False):
        copied = copier.copy(model)
    return copied, {key: value for key, value in copier.copies.items() if id(value) == key}


def _used_from_outside(model: torch.nn.Module, own_modules: set[int]) -> Iterator[Any]:
    """What the model's code reaches through its classes and its globals, which a copy can't redirect.

    These must stay shared: a hook may fill a dict that `forward` then reads under another name.
    """
    parts = [part for _, part in objects.reachable(model, set())]
    classes = {base for part in parts if isinstance(part, torch.nn.Module) for base in type(part).__mro__}
    pending = deque[Any]()
    for kind in classes:
        if kind.__module__.partition(".")[0] not in ("torch", "builtins"):
            pending += [getattr(member, "__func__", member) for member in vars(kind).values()]
    for function in filter(objects.is_users_function, parts):
        pending += [value for value in objects.globals_named_by(function).values() if id(value) not in own_modules]

    seen = set(own_modules)
    while pending:
        root = pending.popleft()
        if id(root) in own_modules:
            yield root
        for _, part in objects.reachable(root, seen):
            seen.add(id(part))
            yield part
            yield from (inner for _, inner in objects.parts_of(part) if id(inner) in own_modules)
            if objects.is_users_function(part):
                pending += objects.globals_named_by(part).values()


class _Copier:
    """Copies each object once. `copies` has each copy by its original's `id`."""

    def __init__(self) -> None:
        self.copies: dict[int, Any] = {}
        self._tensor_memo: dict[int, Any] = {}

    def copy(self, original: Any, depth: int = 0) -> Any:
        if id(original) not in self.copies:
            self.copies[id(original)] = self._new(original, depth)
        return self.copies[id(original)]

    def _new(self, original: Any, depth: int) -> Any:
        match original:
            case torch.Tensor():
                return self._tensor(original)
            case torch.jit.ScriptModule():
                return copy.deepcopy(original)
            case torch.nn.Module():
                return self._module(original)
            case dict() | list() | set() | deque():
                return self._container(original, depth)
            case tuple():
                items = [self.copy(item, depth) for item in original]
                if all(item is own for item, own in zip(items, original, strict=True)):
                    return original
                return like_tuple(original, items)
            case FunctionType() if objects.is_users_function(original):
                return self._function(original, depth)
            case MethodType():
                return MethodType(self.copy(original.__func__, depth), self.copy(original.__self__, depth))
            case functools.partial():
                function, args, keywords = (self.copy(part, depth) for _, part in objects.parts_of(original))
                return functools.partial(function, *args, **keywords)
            case weakref.ref() if isinstance(original(), torch.Tensor | torch.nn.Module):
                return weakref.ref(self.copy(original()))
        if type(original) is np.ndarray:
            return original.copy()
        if objects.is_lru_cache(original) and hasattr(original, "cache_parameters"):
            return functools.lru_cache(**original.cache_parameters())(self.copy(original.__wrapped__, depth))
        if objects.is_plain_object(original) and depth < objects.MAX_OBJECT_DEPTH:
            # What won't be copied, such as a connection, is shared.
            with suppress(Exception):
                return self._with_attributes(copy.copy(original), original, depth + 1)
        return original

    def _tensor(self, original: torch.Tensor) -> torch.Tensor:
        if torch.nn.parameter.is_lazy(original):
            raise HalfpixelError("the model has a lazy layer whose weights don't exist yet; run it once first")
        if not original.is_leaf:
            return original.detach().clone()
        copied = copy.deepcopy(original, self._tensor_memo)
        return self._with_attributes(copied, original, 0)

    def _module(self, original: torch.nn.Module) -> torch.nn.Module:
        """A module, without the compiled form that `torch.compile` has given it."""
        inner = modules.compiled_module(original)
        if inner is not None:
            return self.copy(inner)
        copied = self._with_attributes(object.__new__(type(original)), original, 0)
        modules.forget_compiled_call(copied)
        return copied

    def _with_attributes(self, copied: Any, original: object, depth: int) -> Any:
        self.copies[id(original)] = copied
        if copied is not original:
            vars(copied).update({name: self.copy(value, depth) for name, value in list(vars(original).items())})
        return copied

    def _container(self, original: Any, depth: int) -> Any:
        copied = self.copies[id(original)] = copy.copy(original)
        if isinstance(original, dict):
            for key, value in list(original.items()):
                # A dict may be keyed by the model's modules. A frozen one only takes the items that it has.
                new_key = self.copy(key) if isinstance(key, torch.nn.Module) else key
                if (new_value := self.copy(value, depth)) is not value or new_key is not key:
                    if new_key is not key:
                        del copied[key]
                    copied[new_key] = new_value
        else:
            copied.clear()
            (copied.update if isinstance(copied, set) else copied.extend)([self.copy(item, depth) for item in original])
        return copied

    def _function(self, original: FunctionType, depth: int) -> FunctionType:
        """A function whose closure, defaults and globals lead to the copies of what they led to."""
        cells = tuple(self.copies.setdefault(id(cell), CellType()) for cell in original.__closure__ or ())
        namespace = original.__globals__
        named = objects.globals_named_by(original)
        layers = {name: value for name, value in named.items() if isinstance(value, torch.nn.Module)}
        if layers:
            namespace = dict(namespace)
        copied = self.copies[id(original)] = FunctionType(original.__code__, namespace, original.__name__, None, cells)
        vars(copied).update(vars(original))
        copied.__annotations__ = original.__annotations__
        copied.__defaults__ = self.copy(original.__defaults__, depth)
        copied.__kwdefaults__ = self.copy(original.__kwdefaults__, depth)
        for name, layer in layers.items():
            namespace[name] = self.copy(layer)
        for cell, own in zip(cells, original.__closure__ or (), strict=True):
            for _, content in objects.parts_of(own):
                cell.cell_contents = self.copy(content, depth)
        return copied
