"""The model's own lines: the one that asks about a size, and the one that calls each traced resize."""

import traceback
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfpixel.sources.torch import fx
from halfpixel.sources.torch.operators import MODES, name_of
from halfpixel.sources.user_code import calling_line, is_installed, users_frames, users_line

_OPERATORS = (*MODES, "resize")


def asking_line() -> str:
    """The model's line that is running now. A library's file that defines no module only has helpers."""
    for frame in users_frames():
        file = frame.f_code.co_filename
        if not is_installed(file) or _defines_module(frame.f_globals):
            return users_line([(file, frame.f_lineno)])
    return calling_line() or "the model"


def _defines_module(namespace: Mapping[str, Any]) -> bool:
    classes = [value for value in namespace.values() if isinstance(value, type) and issubclass(value, torch.nn.Module)]
    return any(each.__module__ == namespace.get("__name__") for each in classes)


class CallingLines(TorchFunctionMode):  # type: ignore[misc]
    """While a model is traced, notes each resize's whole stack under the line that the exporter will give it.

    The exporter keeps only the lines of functions named `forward`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stacks: dict[str, list[str]] = defaultdict(list)

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if name_of(function) in ("interpolate", *_OPERATORS) and not torch.compiler.is_dynamo_compiling():
            frames = traceback.extract_stack()
            in_forward = users_line((frame.filename, frame.lineno) for frame in frames if frame.name == "forward")
            self._stacks[in_forward].append("".join(frames.format()))
        return function(*args, **(kwargs or {}))

    def annotate(self, program: Any) -> None:
        """Put the stacks on the program's nodes, wherever the calls and the nodes of a line are as many."""
        nodes = defaultdict(list)
        for node in program.graph.nodes:
            if name_of(node.target) in _OPERATORS:
                nodes[fx.location_of(node).line].append(node)
        for line, called in nodes.items():
            if len(called) == len(self._stacks[line]):
                for node, stack in zip(called, self._stacks[line], strict=True):
                    node.meta["stack_trace"] = stack
