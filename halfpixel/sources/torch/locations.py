"""Where in the model the running code is: its innermost module, and its own line."""

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import torch

from halfpixel.graph.operators import Location
from halfpixel.sources.user_code import is_installed, is_users, line_of, users_frames

Locator = Callable[[], Location]


def stack_locator(model: torch.nn.Module) -> Locator:
    """A function that finds the innermost of the model's modules and lines on the stack."""
    paths = {id(module): path for path, module in model.named_modules()}

    def locate() -> Location:
        path, line = None, ""
        frame: FrameType | None = sys._getframe(1)
        # The frame in which the model itself is called ends the search: the caller's lines are not the model's.
        while frame is not None and (path is None or not line):
            code = frame.f_code
            if not line and is_users(code.co_filename):
                line = line_of(frame)
            if code.co_varnames[:1] == ("self",):
                own = paths.get(id(frame.f_locals.get("self")))
                path = own if path is None else path
                if own == "" and code.co_name == "_call_impl":
                    break
            frame = frame.f_back
        return Location(path or "", line)

    return locate


def asking_line() -> str:
    """The model's line that is running now. A library's file that defines no module only has helpers."""
    frames = list(users_frames())
    for frame in frames:
        if not is_installed(frame.f_code.co_filename) or _defines_module(frame.f_globals):
            return line_of(frame)
    return line_of(frames[0]) if frames else "the model"


def _defines_module(namespace: Mapping[str, Any]) -> bool:
    for value in list(namespace.values()):
        if isinstance(value, type) and issubclass(value, torch.nn.Module) and value.__module__ == namespace["__name__"]:
            return True
    return False
