"""Give each traced resize the line that calls it. The exporter keeps only the lines of functions named `forward`."""

import traceback
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfpixel.sources.torch import fx
from halfpixel.sources.torch.operators import MODES, name_of
from halfpixel.sources.user_code import users_line


class CallingLines(TorchFunctionMode):  # type: ignore[misc]
    """While a model is traced, notes each resize's whole stack under the line that the exporter will give it."""

    def __init__(self) -> None:
        super().__init__()
        self._stacks: dict[str, list[str]] = defaultdict(list)

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if name_of(function) in ("interpolate", *MODES) and not torch.compiler.is_dynamo_compiling():
            frames = traceback.extract_stack()
            in_forward = users_line((frame.filename, frame.lineno) for frame in frames if frame.name == "forward")
            self._stacks[in_forward].append("".join(frames.format()))
        return function(*args, **(kwargs or {}))

    def annotate(self, program: Any) -> None:
        """Put the stacks on the program's nodes, wherever the calls and the nodes of a line are as many."""
        nodes = defaultdict(list)
        for node in program.graph.nodes:
            if name_of(node.target) in MODES:
                nodes[fx.location_of(node).line].append(node)
        for line, called in nodes.items():
            if len(called) == len(self._stacks[line]):
                for node, stack in zip(called, self._stacks[line], strict=True):
                    node.meta["stack_trace"] = stack
