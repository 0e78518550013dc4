"""All that we use of PyTorch's private API, and of its exporter's unwritten conventions."""

import ast
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import onnx_ir as ir
import torch

from halfpixel.sources.private_api import moved, private_api
from halfpixel.sources.user_code import line_in, users_line

with private_api("torch", "its trees of arguments"):
    from torch.utils import _pytree

    flatten_with_path, leaves, unflatten = _pytree.tree_flatten_with_path, _pytree.tree_leaves, _pytree.tree_unflatten

_NODE_NAMES = "how its exporter names nodes"
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


# Modules and tensors


@private_api("torch", "what torch.compile returns")
def compiled_module(model: Any) -> Any | None:
    """The module inside, if this is the wrapper that `torch.compile` returns."""
    # There is no such wrapper before the compiler is imported, and importing it takes seconds.
    compiler = sys.modules.get("torch._dynamo")
    return model._orig_mod if compiler and isinstance(model, compiler.OptimizedModule) else None


@private_api("torch", "how a tensor counts the writes to it")
def write_count(tensor: Any) -> int:
    """A number that rises whenever the tensor is written to in place."""
    return int(tensor._version)


@private_api("torch", "its dispatch modes")
def on_each_operator(tell: Callable[[Any, Sequence[Any], Any], None]) -> AbstractContextManager[object]:
    """While this is active, `tell` is given each ATen operator that runs, with its arguments and its result."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Mode(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
            result = operator(*args, **(kwargs or {}))
            tell(operator, args, result)
            return result

    return Mode()


# Nodes of an exported program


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


# Symbolic sizes


@private_api("torch", "its symbolic sizes")
def expression_of(size: Any) -> Any:
    """A symbolic size as a SymPy expression."""
    return size.node.expr


@private_api("torch", "its symbolic sizes")
def original_expression_of(size: Any) -> Any:
    """The expression from before the exporter replaced the symbols that it found equal or constant."""
    return size.node._expr


@private_api("torch", "its symbolic sizes")
def traced_value_of(size: Any) -> int | None:
    """The size in the inputs that were traced, if it follows from those. Reading it adds no guard."""
    hint: int | None = size.node.hint
    return hint


@private_api("torch", "its symbolic functions")
def rounds_a_float(expression: Any) -> bool:
    """Whether an expression's last step makes an integer of a float."""
    from torch.utils._sympy.functions import CeilToInt, FloorToInt, RoundToInt, TruncToInt

    return isinstance(expression, CeilToInt | FloorToInt | RoundToInt | TruncToInt)


@private_api("torch", "how it keeps shape guards")
def assumptions_beside(size: Any) -> list[tuple[Any, str]]:
    """Every condition that was assumed in the trace that `size` is from, with the model's line that asked."""
    environment, found = size.node.shape_env, []
    for guard in environment.guards:
        frame = guard.sloc.framework_loc
        frames = [(frame.filename, frame.lineno)] if isinstance(frame, traceback.FrameSummary) else []
        found.append((guard.expr, users_line(frames) or line_in(str(guard.sloc.maybe_user_loc or ""))))
    for assertions in environment.deferred_runtime_asserts.values():
        for assertion in assertions:
            frames = [(frame.filename, frame.lineno) for frame in assertion.stack.summary()]
            found.append((assertion.expr, users_line(frames)))
    return found


# The exporter's output


class Translation:
    """Which ONNX nodes stand for which nodes of a program, before any optimisation.

    The exporter names a node after the one that it translates, and a branch or a loop's body after its module.
    """

    def __init__(self, model: ir.Model, program: Any) -> None:
        modules = {path.replace(".", "__"): module for path, module in program.graph_module.named_modules()}
        self._originals: dict[ir.Node, Any] = {}
        self._translations: dict[Any, list[ir.Node]] = defaultdict(list)
        graphs: Sequence[ir.Graph | ir.Function] = [*model.graphs(), *model.functions.values()]
        for graph in graphs:
            module = modules.get("" if graph is model.graph else str(graph.name))
            by_name = {f"node_{node.name}": node for node in module.graph.nodes} if module else {}
            for node in graph:
                if node.name in by_name:
                    self._originals[node] = by_name[node.name]
                    self._translations[by_name[node.name]].append(node)

    def original_of(self, node: ir.Node) -> Any:
        """The program's node that this one translates."""
        if node not in self._originals:
            raise moved("torch", f"{_NODE_NAMES} (there is none for '{node.name}')")
        return self._originals[node]

    def nodes_for(self, original: Any) -> list[ir.Node]:
        """The nodes that give the result of one of the program's."""
        if original not in self._translations:
            raise moved("torch", f"{_NODE_NAMES} (there is none for '{original.name}')")
        return self._translations[original]

    def require_module_paths(self) -> None:
        """The exporter writes a module path on each node that it translates, so `module_path_of` can't miss one."""
        if self._originals and not any(_SCOPES_KEY in node.metadata_props for node in self._originals):
            raise moved("torch", "how its exporter records a node's module")


def module_path_of(node: ir.Node) -> str:
    """The path of the innermost module that made the node, as the exporter recorded it."""
    # The last entry is the node's own name.
    scopes = ast.literal_eval(node.metadata_props.get(_SCOPES_KEY, "[]"))[:-1]
    return str(scopes[-1]) if scopes else ""
