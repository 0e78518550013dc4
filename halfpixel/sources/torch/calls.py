"""What a model did in one run: its calls into PyTorch, with a formula for each size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from halfpixel.shapes.declaration import Values
from halfpixel.sizes.ways import Way
from halfpixel.sources.torch.operators import name_of

# The keys and positions that lead to a leaf of nested arguments.
Path = tuple[object, ...]
Leaves = dict[Path, Any]
# A call's `args` and `kwargs`.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# What stands for the missing end of a slice.
END = (1 << 31) - 1
# The first positional argument, which is the tensor that most calls work on.
SUBJECT: Path = (0, 0)
_IN_PLACE = (
    "__setitem__",
    "__set__",
    "__iand__",
    "__ior__",
    "__ixor__",
    "__iadd__",
    "__isub__",
    "__imul__",
    "__idiv__",
)


@dataclass(frozen=True, eq=False)
class Traced:
    """A tensor that a run was given or has computed. A length that hangs on data is a SymPy expression."""

    shape: tuple[Any, ...]
    dtype: Any


@dataclass(frozen=True)
class Call:
    """One call into PyTorch.

    Attributes:
        function: What was called.
        given: Its `(args, kwargs)`, for their structure.
        operands: Their leaves, with each size as a formula and each tensor of the run as a `Traced`.
        results: The tensors that it gave.
    """

    function: Any
    given: Arguments
    operands: Leaves
    results: tuple[Traced, ...]

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def is_in_place(self) -> bool:
        return is_in_place(self.function, self.given[1])


@dataclass
class Trace:
    """One run of a model, or of one of its modules.

    Attributes:
        way: The way that it took.
        calls: Its calls, in order.
        entries: For each module that it called, the sizes at which that module's branches were decided.
        returned: The leaves of its result, as a call's operands are.
        result: The result itself.
        error: What it raised instead.
    """

    way: Way
    calls: list[Call] = field(default_factory=list)
    entries: list[Values] = field(default_factory=list)
    returned: Leaves = field(default_factory=dict)
    result: Any = None
    error: Exception | None = None


def is_in_place(function: Any, kwargs: Mapping[str, Any]) -> bool:
    name = name_of(function)
    is_marked = name.endswith("_") and not name.endswith("__")
    return is_marked or name in _IN_PLACE or kwargs.get("inplace") is True or kwargs.get("out") is not None


def leaves_of(tree: Any) -> Leaves:
    """The leaves of nested arguments or results, by their paths."""

    def walk(node: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        children = _children(node)
        if children is None:
            yield path, node
        for key, child in (children or {}).items():
            yield from walk(child, (*path, key))

    return dict(walk(tree, ()))


def with_leaves(tree: Any, leaves: Mapping[Path, Any], path: Path = ()) -> Any:
    """Nested arguments with some of their leaves replaced."""
    if path in leaves:
        return leaves[path]
    children = _children(tree)
    if children is None or not any(own[: len(path)] == path for own in leaves):
        return tree
    changed = {key: with_leaves(child, leaves, (*path, key)) for key, child in children.items()}
    if isinstance(tree, Mapping):
        return changed
    kind: Callable[[Any], Any] = list if isinstance(tree, list) else tuple
    return slice(*changed.values()) if isinstance(tree, slice) else kind(changed.values())


def _children(node: Any) -> Mapping[Any, Any] | None:
    if isinstance(node, tuple):
        return dict(enumerate(node))
    # As an index, a list means something else than a tuple.
    if isinstance(node, list):
        return {f"[{position}]": item for position, item in enumerate(node)}
    if isinstance(node, slice):
        start, stop, step = node.start, node.stop, node.step
        return {"start": 0 if start is None else start, "stop": END if stop is None else stop, "step": step}
    if isinstance(node, Mapping):
        return node
    return vars(node) if is_dataclass(node) and hasattr(node, "__dict__") and not isinstance(node, type) else None
