"""See each of the model's functions before it first runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from halfpixel.sources.user_code import is_users

Hook = Callable[[FrameType, str, Any], None]


def on_first_calls(*listeners: Callable[[FrameType], None]) -> Hook:
    """A hook that gives the listeners the first frame of each of the model's functions."""
    seen: set[CodeType] = set()

    def hook(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code not in seen:
            seen.add(frame.f_code)
            if is_users(frame.f_code.co_filename):
                for listener in listeners:
                    listener(frame)

    return hook


@contextmanager
def profiled_by(hook: Hook | None) -> Iterator[None]:
    """Have this thread's calls go to a hook, or to none."""
    outer = sys.getprofile()
    # A profiler in C, such as cProfile, can't be put back once it is taken off.
    if outer is not None and not callable(outer):
        outer.disable()
    sys.setprofile(hook)
    try:
        yield
    finally:
        if outer is None or callable(outer):
            sys.setprofile(outer)
        else:
            outer.enable()
