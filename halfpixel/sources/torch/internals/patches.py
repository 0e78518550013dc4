"""Every change that we make to PyTorch, each with a test of what it is for.

None is seen by another thread, except that `torch.compile` runs eagerly for a while.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfpixel.mappings.releases import release
from halfpixel.sources.private_api import moved

# The releases that the tests have passed on.
_KNOWN_RELEASES = ((2, 9), (2, 14), (2, 16))

# Says whether the running code is to be told that it is being exported.
Answer = Callable[[], bool]


@dataclass(frozen=True)
class Patch:
    """One change.

    Attributes:
        about: The behaviour that it changes, for the error if it no longer does.
        applied: Makes the change for a while.
        works: Is called while this change alone is made, and the answer is always yes.
    """

    about: str
    applied: Callable[[Answer], AbstractContextManager[object]]
    works: Callable[[], bool]


@contextmanager
def redirected(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Have the calls of a function go to another, in this thread.

    The function itself is changed. Whoever has imported it, or does so meanwhile, would keep a replacement for good.
    """
    original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__, thread = function.__kwdefaults__, threading.get_ident()

    def chosen() -> Callable[..., Any]:
        return replacement if threading.get_ident() == thread else original

    def stand_in(*args: Any, _chosen: Callable[[], Callable[..., Any]] = chosen, **kwargs: Any) -> Any:
        return _chosen()(*args, **kwargs)

    function.__kwdefaults__, function.__code__ = stand_in.__kwdefaults__, stand_in.__code__
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__


def _answering(name: str, answer: Answer) -> AbstractContextManager[None]:
    """Have one of `torch.compiler`'s questions get this answer, in this thread."""
    return redirected(getattr(torch.compiler, name), answer)


def _is_asked_by_control_flow() -> bool:
    """`torch.cond` and `torch.while_loop` call their operator at once if they are being compiled, and else compile."""
    return sys._getframe(2).f_code.co_name in ("cond", "while_loop")


def running_eagerly() -> AbstractContextManager[object]:
    """Have the functions that the model has compiled run as they are written."""
    # There are none before the compiler is imported, and importing it takes seconds.
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _cond_reaches_function_modes() -> bool:
    class Intercepting(TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, *others: Any, **named: Any) -> bool:
            return function is torch.ops.higher_order.cond

    truth = torch.tensor(True)
    with Intercepting():
        return torch.cond(truth, torch.sin, torch.cos, (truth,)) is True


def _compiled_function_runs_eagerly() -> bool:
    return "torch._dynamo" not in sys.modules or not torch.compile(lambda: torch.compiler.is_dynamo_compiling())()


PATCHES = (
    Patch(
        "how code asks whether it is being compiled",
        lambda answer: _answering("is_compiling", answer),
        lambda: torch.compiler.is_compiling(),
    ),
    Patch(
        "how code asks whether it is being exported",
        lambda answer: _answering("is_exporting", answer),
        lambda: torch.compiler.is_exporting(),
    ),
    Patch(
        "how torch.cond reaches its operator",
        lambda answer: _answering("is_dynamo_compiling", _is_asked_by_control_flow),
        _cond_reaches_function_modes,
    ),
    Patch("how torch.compile is turned off", lambda answer: running_eagerly(), _compiled_function_runs_eagerly),
)


@contextmanager
def patched(answer: Answer) -> Iterator[None]:
    """Make every change. On a release that is new to us, they are tested first."""
    if release(torch.__version__)[:2] not in _KNOWN_RELEASES:
        require_working_patches()
    with ExitStack() as patches:
        for each in PATCHES:
            patches.enter_context(each.applied(answer))
        yield


@cache
def require_working_patches() -> None:
    for each in PATCHES:
        with each.applied(lambda: True):
            if not each.works():
                raise moved("torch", each.about)
