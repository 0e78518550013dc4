"""The parts of a model whose paths can be merged on their own: its modules, and the functions that branch on a size."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper, wraps
from types import FrameType, FunctionType
from typing import Any
from unittest.mock import patch

import torch

from halfpixel.sources.bytecode import instructions_of

# Is given each call of a part: the call to make, and all that it may change.
Around = Callable[[Callable[[], Any], Any], Any]
_SET_OUTSIDE = ("STORE_GLOBAL", "STORE_DEREF")


@dataclass(frozen=True)
class Helper:
    """A function of the model's code. `owner` is its class, if it is a method."""

    function: FunctionType
    owner: type | None


def helper_in(frame: FrameType) -> Helper | None:
    """The function that a frame runs, if it is called by a name that can be given to another."""
    name, instance = frame.f_code.co_name, frame.f_locals.get("self")
    if name == "forward":
        return None
    for owner in (None, *type(instance).__mro__):
        function = (frame.f_globals if owner is None else vars(owner)).get(name)
        if isinstance(function, FunctionType) and function.__code__ is frame.f_code:
            sets_outside = any(step.opname in _SET_OUTSIDE for step in instructions_of(frame.f_code))
            return None if sets_outside else Helper(function, owner)
    return None


@contextmanager
def around_modules(model: torch.nn.Module, around: Around) -> Iterator[None]:
    """Wrap the `forward` of each module in our copy of the model."""

    def forward(module: torch.nn.Module, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return around(partial(original, *args, **kwargs), (module, args, kwargs))

    with ExitStack() as patches:
        for module in model.modules():
            # PyTorch's own layers decide nothing on a size, and some look at whether they were changed.
            if not type(module).__module__.startswith("torch."):
                wrapper = update_wrapper(partial(forward, module, module.forward), module.forward)
                patches.enter_context(patch.dict(vars(module), forward=wrapper))
        yield


@contextmanager
def around_helpers(helpers: Iterable[Helper], around: Around) -> Iterator[None]:
    """Wrap these functions. Another thread's calls go straight through."""
    with ExitStack() as patches:
        for helper in helpers:
            name, namespace = helper.function.__code__.co_name, helper.function.__globals__
            wrapper = _wrapped(helper.function, around)
            if helper.owner:
                patches.enter_context(patch.object(helper.owner, name, wrapper))
            else:
                patches.callback(namespace.__setitem__, name, helper.function)
                namespace[name] = wrapper
        yield


def _wrapped(function: FunctionType, around: Around) -> Callable[..., Any]:
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    containers, thread = [value for value in named if isinstance(value, list | dict)], threading.get_ident()

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        return around(call, (args, kwargs, containers)) if threading.get_ident() == thread else call()

    return wrapper
