"""The parts of a model whose ways can be joined on their own: its modules, and the functions that branch on a size."""

import dis
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, update_wrapper, wraps
from types import FrameType, FunctionType
from typing import Any
from unittest.mock import patch

# Is given each call of a part: the module whose state it may change, the call to make, and all else that it may change.
Around = Callable[[Any, Callable[[], Any], Any], Any]
_SET_OUTSIDE = ("STORE_GLOBAL", "STORE_DEREF")


@dataclass(frozen=True)
class Helper:
    """A function of the model's code. `owner` is its class, if it is a method."""

    function: FunctionType
    owner: type | None


def helper_in(frame: FrameType) -> Helper | None:
    """The function that a frame runs, if it is called by a name that can be given to another."""
    name, instance = frame.f_code.co_name, frame.f_locals.get("self")
    for owner in (None, *type(instance).__mro__) if name != "forward" else ():
        function = (frame.f_globals if owner is None else vars(owner)).get(name)
        if isinstance(function, FunctionType) and function.__code__ is frame.f_code:
            sets_outside = any(step.opname in _SET_OUTSIDE for step in dis.get_instructions(function))
            return None if sets_outside else Helper(function, owner)
    return None


@contextmanager
def around_modules(model: Any, around: Around) -> Iterator[None]:
    def forward(module: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
        return around(module, partial(original, *args, **kwargs), (args, kwargs))

    with ExitStack() as patches:
        for module in model.modules():
            # PyTorch's own layers decide nothing on a size, and some look at whether they were changed.
            if not type(module).__module__.startswith("torch."):
                wrapper = update_wrapper(partial(forward, module, module.forward), module.forward)
                patches.enter_context(patch.dict(vars(module), forward=wrapper))
        yield


@contextmanager
def around_helpers(model: Any, helpers: Iterable[Helper], around: Around) -> Iterator[None]:
    with ExitStack() as patches:
        for helper in helpers:
            name, namespace = helper.function.__code__.co_name, helper.function.__globals__
            wrapper = _wrapped(helper.function, partial(around, model))
            if helper.owner:
                patches.enter_context(patch.object(helper.owner, name, wrapper))
            else:
                patches.callback(namespace.__setitem__, name, helper.function)
                namespace[name] = wrapper
        yield


def _wrapped(function: FunctionType, around: Callable[[Callable[[], Any], Any], Any]) -> Callable[..., Any]:
    used = {name: value for name, value in function.__globals__.items() if name in function.__code__.co_names}
    containers = [value for value in used.values() if isinstance(value, list | dict)]

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(partial(function, *args, **kwargs), (args, kwargs, containers))

    return wrapper
