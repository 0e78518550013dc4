"""Read an exported program: its inputs, its nodes, and where in the model each came from."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, TensorArgument

from halfpixel.graph.operators import Location
from halfpixel.sources.user_code import line_in

# The name of the user's model in the module that is exported. None of its own modules is likely to have that.
PREFIX = "halfpixel_model"


def returns_tensors(program: Any) -> list[bool]:
    """For each leaf of what the model returns, whether it is a tensor."""
    returned = [spec for spec in program.graph_signature.output_specs if spec.kind is OutputKind.USER_OUTPUT]
    return [isinstance(spec.arg, TensorArgument) for spec in returned]


def live_calls(program: Any) -> Iterator[Any]:
    """The calls that some output depends on, in branches and loops too."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            live: set[Any] = set()
            for node in reversed(module.graph.nodes):
                if node.op == "output" or live.intersection(node.users):
                    live.add(node)
            yield from (node for node in module.graph.nodes if node in live and node.op == "call_function")


def location_of(node: Any) -> Location:
    """The module and the line that a node came from."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return Location(without_prefix(paths[-1]) if paths else "", line_in(node.meta.get("stack_trace") or ""))


def without_prefix(path: str) -> str:
    """A module's path within the user's model."""
    return path.removeprefix(PREFIX).lstrip(".")
