"""Take traced tensors and sizes back out of the containers that our copy of a model shares with its owner."""

from collections import deque
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import Any

from halfpixel.sources.torch.internals.sym_nodes import is_traced
from halfpixel.sources.torch.isolation.objects import is_plain_object
from halfpixel.sources.torch.trees import leaves_of
from halfpixel.sources.torch.values import TracedTensor


class SharedContainers:
    """Global caches, and whatever else a trace could leave something in that means nothing outside it."""

    def __init__(self, objects: Iterable[object]) -> None:
        # Each container, with what it held when it was first seen.
        self._watched: dict[int, tuple[Any, Any]] = {}
        for each in objects:
            self._watch(each)

    def watch_globals(self, frame: FrameType) -> None:
        """Watch the globals of a function that is about to run, and the containers that it names."""
        names = frame.f_code.co_names
        self._watch(frame.f_globals)
        for named in (frame.f_globals.get(name) for name in names):
            self._watch(named)
            if isinstance(named, ModuleType | type):
                for name in names:
                    self._watch(vars(named).get(name))

    def _watch(self, candidate: object) -> None:
        if isinstance(candidate, dict):
            self._watched.setdefault(id(candidate), (candidate, dict(candidate)))
        elif isinstance(candidate, list | set | deque):
            self._watched.setdefault(id(candidate), (candidate, list(candidate)))
        elif is_plain_object(candidate):
            self._watch(vars(candidate))

    def clean(self) -> None:
        """Undo each change that has put something traced into a container. Another thread's changes stay."""
        for container, before in self._watched.values():
            if isinstance(container, dict):
                _clean_dict(container, before)
                continue
            known = set(map(id, before))
            if any(id(item) not in known and _holds_traced(item) for item in container):
                kept = before if len(container) == len(before) else [x for x in container if not _holds_traced(x)]
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(kept)


def _clean_dict(container: dict[Any, Any], before: dict[Any, Any]) -> None:
    known = set(map(id, before.values()))
    if len(container) > len(before) and any(map(_holds_traced, list(container))):
        # Deleting such a key would hash it.
        kept = [item for item in container.items() if not _holds_traced(item[0])]
        container.clear()
        container.update(kept)
    for key, value in list(container.items()):
        if id(value) not in known and _holds_traced(value):
            if key in before:
                container[key] = before[key]
            else:
                del container[key]


def _holds_traced(tree: object) -> bool:
    return any(isinstance(leaf, TracedTensor) or is_traced(leaf) for leaf in leaves_of(tree).values())
