"""Symbolic sizes, and PyTorch's reasoning about them."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol
from unittest.mock import patch

import torch

from halfpixel.sources.private_api import private_api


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


@private_api("torch", "its assertions on sizes")
def require(condition: Any) -> None:
    """An assertion that may be on a size that hangs on data."""
    torch._check(condition)


@private_api("torch", "its error for a decision on data")
def hangs_on_data(error: BaseException | None) -> bool:
    """Whether a trace failed since the model's code asked what a tensor holds."""
    return isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode)
