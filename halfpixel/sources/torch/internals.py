"""All that we use of PyTorch's private API, and of its exporter's unwritten conventions."""

import ast
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any, Protocol
from unittest.mock import patch

import onnx_ir as ir
import torch

from halfpixel.sources.private_api import moved, private_api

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
def traced_value_of(size: Any) -> int | None:
    """The size in the inputs that were traced, if it follows from those. Reading it adds no guard."""
    hint: int | None = size.node.hint
    return hint


class SizeOracle(Protocol):
    """Takes over from PyTorch's own reasoning about sizes. Each method gives None to leave an expression to PyTorch."""

    def owns(self, environment: Any) -> bool: ...

    def simplified(self, expression: Any, kind: type) -> tuple[Any, Any] | None:
        """The expression to keep in place of this one, and its value in the trace."""

    def traced(self, expression: Any) -> Any:
        """The value of an expression at the sizes that are being traced now."""

    def decided(self, expression: Any) -> Any:
        """The value of an expression that the code branches on."""

    def known(self, expression: Any) -> Any:
        """The value of an expression, if it is the same at every size that comes here."""


@contextmanager
def consulting(oracle: SizeOracle) -> Iterator[None]:
    """While this is active, the oracle is asked first about each symbolic size."""
    with private_api("torch", "how it reasons about sizes"):
        from torch.fx.experimental import _config
        from torch.fx.experimental.sym_node import SymNode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        make = SymNode.__init__
        asked = {"evaluate_expr": oracle.decided, "guard_or_defer_runtime_assert": oracle.decided}
        asked["_maybe_evaluate_static"] = oracle.known
        originals = {name: getattr(ShapeEnv, name) for name in asked}
        # With this, an operator takes the way that is right at any length, where it has a shortcut for a length of 1.
        general_ways = _config.patch(backed_size_oblivious=True)

    def made(node: Any, expr: Any, shape_env: Any, pytype: type, hint: Any, *others: Any, **named: Any) -> None:
        found = oracle.simplified(expr, pytype) if oracle.owns(shape_env) else None
        if found is None:
            make(node, expr, shape_env, pytype, hint, *others, **named)
        else:
            # The other arguments say things about the form of the old expression.
            make(node, found[0], shape_env, pytype, found[1], named.get("constant", others[0] if others else None))

    def hint(node: Any) -> Any:
        # A tensor may have been made on another way, and an operator picks its shortcuts by this value.
        is_ours = node.pytype is int and oracle.owns(node.shape_env)
        found = oracle.traced(node._expr) if is_ours else None
        return vars(node)["_hint"] if found is None else found

    def set_hint(node: Any, value: Any) -> None:
        vars(node)["_hint"] = value

    def asking(original: Any, ask: Callable[[Any], Any]) -> Any:
        def method(environment: Any, expression: Any, *others: Any, **named: Any) -> Any:
            answer = ask(expression) if oracle.owns(environment) else None
            return original(environment, expression, *others, **named) if answer is None else answer

        vars(method)["cache_clear"] = getattr(original, "cache_clear", None)
        return method

    with ExitStack() as patches:
        patches.enter_context(general_ways)
        patches.enter_context(patch.object(SymNode, "__init__", made))
        patches.enter_context(patch.object(SymNode, "_hint", property(hint, set_hint), create=True))
        for name, ask in asked.items():
            patches.enter_context(patch.object(ShapeEnv, name, asking(originals[name], ask)))
        yield


@contextmanager
def viewing_any_strides() -> Iterator[None]:
    """Let any fake tensor be viewed. It may have the strides of one size, which allow no view at another."""
    with private_api("torch", "its fake tensors"):
        from torch._subclasses.fake_impls import op_implementations_dict as rules
        from torch._subclasses.fake_tensor import FakeTensorMode

        own = rules[torch.ops.aten.view.default]

    def view(mode: Any, operator: Any, x: Any, *shape: Any, **options: Any) -> Any:
        try:
            return own(mode, operator, x, *shape, **options)
        except ValueError:
            with mode:
                dense = x.new_empty(x.shape)
            return own(mode, operator, dense, *shape, **options)

    # The cache is the whole process's, and nobody else may get such a view from it.
    with patch.dict(rules, {torch.ops.aten.view.default: view}), patch.object(FakeTensorMode, "cache", {}):
        yield


@private_api("torch", "its fake tensors")
def environment_of(fake: Any) -> Any:
    """The `ShapeEnv` of a fake tensor."""
    return fake.fake_mode.shape_env


@private_api("torch", "its fake tensors")
def stop_caching(fake: Any) -> None:
    """Have each operator on this tensor and its fellows work out its result's shape anew."""
    fake.fake_mode.cache_enabled = False


@private_api("torch", "its fake tensors")
def is_fake(tensor: Any) -> bool:
    from torch._subclasses.fake_tensor import FakeTensor

    return isinstance(tensor, FakeTensor)


@private_api("torch", "its symbolic sizes")
def declare_symbol(environment: Any, symbol: Any, value: float, low: float, high: float) -> None:
    """Tell PyTorch of a symbol, for its reasoning about sizes that hang on data too."""
    import sympy
    from torch.utils._sympy.value_ranges import ValueRanges

    # It was `var_to_val` before 2.11.
    values = getattr(environment, "backed_var_to_val", None)
    (environment.var_to_val if values is None else values)[symbol] = sympy.sympify(value)
    bounds = ValueRanges.unknown_int() if symbol.is_integer else ValueRanges.unknown()
    if symbol.is_integer and math.isfinite(low + high):
        bounds = ValueRanges(int(low), int(high))
    environment.var_to_range[symbol] = bounds


@private_api("torch", "its symbolic sizes")
def symbolic(environment: Any, expression: Any, value: float) -> Any:
    """A SymInt or a SymFloat, as the `value` that it has in the trace is."""
    from torch.fx.experimental.sym_node import SymNode

    node = SymNode(expression, environment, type(value), value)
    return torch.SymInt(node) if isinstance(value, int) else torch.SymFloat(node)


# Tracing


@contextmanager
def unrecorded() -> Iterator[None]:
    """Inside an export: go on with fake tensors, and add nothing to the program."""
    with private_api("torch", "how it records a program"):
        from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
    with disable_proxy_modes_tracing():
        yield


@contextmanager
def on_real_tensors() -> Iterator[None]:
    """Inside an export: really compute."""
    with private_api("torch", "its fake tensors"):
        from torch._C import DisableTorchFunction
        from torch._subclasses.fake_tensor import unset_fake_temporarily
    with unrecorded(), unset_fake_temporarily(), DisableTorchFunction():
        yield


def is_shape_rule(frame: FrameType) -> bool:
    """Whether this frame works out the shape of an operator's fake result."""
    return frame.f_globals.get("__name__") == "torch._subclasses.fake_tensor"


@private_api("torch", "its assertions on sizes")
def require(condition: Any) -> None:
    """An assertion that may be on a size that hangs on data."""
    torch._check(condition)


# The exporter's output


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


@private_api("torch", "its error for a decision on data")
def hangs_on_data(error: BaseException | None) -> bool:
    """Whether a trace failed since the model's code asked what a tensor holds."""
    return isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode)
