"""Walk the Python objects that a model is made of."""

import sys
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from halfpixel.sources.user_code import FRAMEWORKS, is_users

# A plain object this far from the nearest module is no part of the model. A trainer leads to its data set, for one.
MAX_OBJECT_DEPTH = 2
SEQUENCES = (list, tuple, set, deque)


def parts_of(owner: object) -> Iterator[tuple[str, Any]]:
    """What an object refers to, each with the text that leads to it, such as `.weight` or `[0]`."""
    if isinstance(owner, dict):
        yield from ((f"[{key!r}]", value) for key, value in list(owner.items()))
    elif isinstance(owner, SEQUENCES):
        yield from ((f"[{position}]", item) for position, item in enumerate(list(owner)))
    elif isinstance(owner, CellType):
        # A variable that has not been assigned yet is an empty cell.
        with suppress(ValueError):
            yield "", owner.cell_contents
    elif is_users_function(owner):
        assert isinstance(owner, FunctionType)
        yield from zip((f".{name}" for name in owner.__code__.co_freevars), owner.__closure__ or (), strict=True)
        yield "", owner.__defaults__
    elif isinstance(owner, MethodType):
        yield from (("", owner.__func__), ("", owner.__self__))
    elif isinstance(owner, partial):
        yield from (("", owner.func), ("", owner.args), ("", owner.keywords))
    if isinstance(owner, torch.nn.Module) or is_plain_object(owner):
        yield from ((f".{name}", value) for name, value in list(vars(owner).items()))


def is_users_function(candidate: object) -> bool:
    return isinstance(candidate, FunctionType) and is_users(candidate.__code__.co_filename)


def is_lru_cache(candidate: object) -> bool:
    return hasattr(type(candidate), "cache_clear")


def is_plain_object(candidate: object) -> bool:
    """Whether this is an instance of the model's own classes, such as a configuration, and holds no resource."""
    kind = type(candidate)
    if isinstance(candidate, type | Enum | ModuleType | FunctionType | torch.Tensor | torch.nn.Module | partial):
        return False
    if not hasattr(candidate, "__dict__") or hasattr(kind, "__del__") or is_lru_cache(candidate):
        return False
    package = str(kind.__module__).partition(".")[0]
    return kind is SimpleNamespace or (package not in sys.stdlib_module_names and package not in FRAMEWORKS)


def globals_named_by(function: FunctionType) -> dict[str, Any]:
    """The globals that a function may use, itself or in the functions inside it."""
    names, pending = set[str](), [function.__code__]
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def reachable(root: object, stops_at: Container[int]) -> Iterator[tuple[str, Any]]:
    """Each object that can be reached from the root, once, with the text that leads to it. `stops_at` has `id`s."""
    seen, pending = set(), deque([("", root, 0)])
    while pending:
        path, owner, depth = pending.popleft()
        if owner is None or isinstance(owner, str | int | float) or id(owner) in seen or id(owner) in stops_at:
            continue
        depth = 0 if isinstance(owner, torch.nn.Module) else depth + is_plain_object(owner)
        if depth <= MAX_OBJECT_DEPTH:
            seen.add(id(owner))
            yield path, owner
            pending += [(path + step, part, depth) for step, part in parts_of(owner)]
