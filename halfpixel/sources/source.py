"""What every kind of source can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.graph.operators import Location
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.sources.export import Export
from halfpixel.sources.interface import named_examples, renamed
from halfpixel.sources.request import Request


@dataclass(frozen=True)
class ObservedCall:
    """A resize that the source really ran."""

    location: Location
    call: str
    input: np.ndarray
    output: np.ndarray
    # The same call, in the real framework, on another input of that shape.
    rerun: Callable[[np.ndarray], np.ndarray]
    # By how many levels an integer result may differ in a right conversion.
    levels: int = 0


@dataclass
class Observer:
    """Is told what a source computes on its way. Either part may be left out."""

    resize: Callable[[ObservedCall], None] | None = None
    tensor: Callable[[Location, np.ndarray], None] | None = None


class Source(ABC):
    label: str
    declaration: Declaration
    examples: Tensors | None = None
    # False where only the framework's formula can run here.
    is_real: bool = True
    _request: Request

    def named_outputs(self, result: Any, is_tensor: Callable[[Any], bool]) -> dict[str, Any]:
        """The tensors of a nested result, named after the keys and positions that lead to them."""
        own: dict[str, Any] = {}
        for path, tensor in _leaves(result, is_tensor):
            name = "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
            while name in own or name in self.declaration.specs:
                name += "_out"
            own[name] = tensor
        if not own:
            raise HalfpixelError("the model returns no tensor")
        names = renamed(list(own), self._request.output_names, "output")
        if shared := set(names) & set(self.declaration.specs):
            raise HalfpixelError(f"'{shared.pop()}' names both an input and an output")
        return dict(zip(names, own.values(), strict=True))

    def given(self, examples: Any) -> Tensors:
        """Further examples, under the declaration's names."""
        tensors = named_examples(Request(examples), list(self.declaration.specs))
        assert tensors is not None
        self.declaration.values_of(tensors)
        return tensors

    @abstractmethod
    def export(self, opset: int, target: Target) -> Export: ...

    def survey(self, opset: int, target: Target) -> Export:
        """The resizes, for `explain`. A source may list them even where it can't be exported."""
        return self.export(opset, target)

    @abstractmethod
    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """The real thing. Raises `UnavailableError` where its framework is missing."""


def _leaves(
    result: Any, is_tensor: Callable[[Any], bool], path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each tensor of a nested result, with the keys and positions that lead to it."""
    children: Any = ()
    if is_tensor(result):
        yield path, result
    elif isinstance(result, Mapping):
        children = result.items()
    elif is_dataclass(result):
        children = ((part.name, getattr(result, part.name)) for part in fields(result))
    elif isinstance(result, Sequence) and not isinstance(result, str):
        children = zip(getattr(result, "_fields", range(len(result))), result, strict=True)
    for key, child in children:
        yield from _leaves(child, is_tensor, (*path, key))
