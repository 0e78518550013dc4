"""The nodes of an exported program, and the ONNX nodes that the exporter makes of them."""

import ast
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from halfpixel.sources.private_api import moved, private_api

_NODE_NAMES = "how its exporter names nodes"
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


@private_api("torch", "its operators' schemas")
def arguments_of(node: Any) -> dict[str, Any]:
    """Each parameter of the node's ATen operator, in order, with its argument or None. Other nodes have none."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    names = [formal.name for formal in node.target._schema.arguments]
    return dict.fromkeys(names) | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def origin_of(node: Any) -> str:
    """The names of the calls that were decomposed into this node of a program that the exporter has lowered."""
    origins = [node.meta[key] for key in ("torch_fn", "from_node") if key in node.meta]
    if not origins:
        raise moved("torch", "how a node records the call that it came from")
    return str(origins)


class Translation:
    """Which ONNX nodes stand for which nodes of a program, before any optimisation.

    The exporter names a node after the one that it translates, and a branch or a loop's body after its module.
    """

    def __init__(self, model: ir.Model, program: Any) -> None:
        modules = {path.replace(".", "__"): module for path, module in program.graph_module.named_modules()}
        self._originals: dict[ir.Node, Any] = {}
        graphs: Sequence[ir.Graph | ir.Function] = [*model.graphs(), *model.functions.values()]
        for graph in graphs:
            module = modules.get("" if graph is model.graph else str(graph.name))
            by_name = {f"node_{node.name}": node for node in module.graph.nodes} if module else {}
            for node in graph:
                if node.name in by_name:
                    self._originals[node] = by_name[node.name]

    def original_of(self, node: ir.Node) -> Any:
        """The program's node that this one translates."""
        if node not in self._originals:
            raise moved("torch", f"{_NODE_NAMES} (there is none for '{node.name}')")
        return self._originals[node]

    def require_module_paths(self) -> None:
        """The exporter writes a module path on each node that it translates, so `module_path_of` can't miss one."""
        if self._originals and not any(_SCOPES_KEY in node.metadata_props for node in self._originals):
            raise moved("torch", "how its exporter records a node's module")


def module_path_of(node: ir.Node) -> str:
    """The path of the innermost module that made the node, as the exporter recorded it."""
    # The last entry is the node's own name.
    scopes = ast.literal_eval(node.metadata_props.get(_SCOPES_KEY, "[]"))[:-1]
    return str(scopes[-1]) if scopes else ""
