"""Nested arguments and results, as leaves with the keys that lead to them."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from halfpixel.sizes.formulas import Formula

# The keys and positions that lead to a leaf.
KeyPath = tuple[object, ...]
Leaves = dict[KeyPath, Any]
# A call's `args` and `kwargs`.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# What stands for the missing end of a slice.
END = (1 << 31) - 1
# In `Arguments`, the first positional one, which is the tensor that most calls work on.
FIRST_ARGUMENT: KeyPath = (0, 0)


class Leaf:
    """A base for the dataclasses that are not looked into."""


def leaves_of(tree: object) -> Leaves:
    """The leaves, in order."""
    if not _is_container(tree):
        return {(): tree}
    leaves: Leaves = {}
    _collect(tree, (), leaves)
    return leaves


def with_leaves(tree: Any, leaves: Leaves, path: KeyPath = ()) -> Any:
    """The tree with some of its leaves replaced. The parts without such a leaf are shared."""
    if not _is_container(tree):
        return leaves.get(path, tree)
    return _with_children(
        tree, {key: with_leaves(child, leaves, (*path, key)) for key, child in _children(tree).items()}
    )


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if not _is_container(tree):
        return function(tree)
    return _with_children(tree, {key: map_leaves(function, child) for key, child in _children(tree).items()})


def _with_children(tree: Any, new: Mapping[Any, Any]) -> Any:
    children = _children(tree)
    changed = {key: child for key, child in new.items() if child is not children[key]}
    if not changed:
        return tree
    if isinstance(tree, slice):
        return slice(*new.values())
    if isinstance(tree, list):
        return list(new.values())
    if isinstance(tree, tuple):
        return like_tuple(tree, list(new.values()))
    rebuilt = copy.copy(tree)
    for key, child in changed.items():
        (rebuilt if isinstance(tree, Mapping) else vars(rebuilt))[key] = child
    return rebuilt


def like_tuple(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """These items in a tuple with the original's field names, if it has any."""
    kind = type(original)
    if hasattr(kind, "_fields"):
        return kind(*items)
    return kind(items) if hasattr(kind, "n_fields") else tuple(items)


def _collect(node: object, path: KeyPath, leaves: Leaves) -> None:
    for key, child in _children(node).items():
        if _is_container(child):
            _collect(child, (*path, key), leaves)
        else:
            leaves[(*path, key)] = child


def _is_container(node: object) -> bool:
    kind: Any = type(node)
    return _holds_leaves(kind)


@lru_cache(maxsize=1024)
def _holds_leaves(kind: type) -> bool:
    if issubclass(kind, tuple | list | slice | dict):
        return True
    return is_dataclass(kind) and not issubclass(kind, Leaf | Formula) and "__slots__" not in vars(kind)


def _children(node: Any) -> Mapping[Any, Any]:
    if isinstance(node, tuple):
        return dict(enumerate(node))
    # As an index, a list means something else than a tuple.
    if isinstance(node, list):
        return {f"[{position}]": item for position, item in enumerate(node)}
    if isinstance(node, slice):
        start, stop = 0 if node.start is None else node.start, END if node.stop is None else node.stop
        return {"start": start, "stop": stop, "step": node.step}
    return node if isinstance(node, dict) else vars(node)
