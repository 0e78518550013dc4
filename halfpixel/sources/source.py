"""What every kind of source can do: export itself with its resizes marked, and run for real."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.graph.operators import Location
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, named, renamed
from halfpixel.sources.request import Request

# The keys and positions that lead to a tensor in a nested result.
KeyPath = tuple[object, ...]


@dataclass(frozen=True)
class ObservedCall:
    """A resize that the source really ran.

    Attributes:
        location: Where the source made the call.
        call: The call in a few words.
        input: What went in.
        output: What came out.
        rerun: The same call, in the real framework, on another input of that shape.
        levels: By how many levels a right graph's integer result may differ.
    """

    location: Location
    call: str
    input: np.ndarray
    output: np.ndarray
    rerun: Callable[[np.ndarray], np.ndarray]
    levels: int = 0


@dataclass(frozen=True)
class Observer:
    """Is told of each `resize` that a source runs, and of each floating-point `tensor`. Either may be left out."""

    resize: Callable[[ObservedCall], None] | None = None
    tensor: Callable[[Location, np.ndarray], None] | None = None


class Source(ABC):
    """A model or a call in its own framework. It knows nothing of targets or plans.

    Attributes:
        label: Its name in messages and reports.
        request: What the user said about it.
        declaration: The types and shapes of its inputs.
        examples: The first set of example inputs, under the declaration's names.
    """

    def __init__(self, label: str, request: Request, interface: Interface) -> None:
        self.label = label
        self.request = request
        self.declaration = interface.declaration
        self.examples = interface.examples

    @abstractmethod
    def export(self, opset: int) -> Export:
        """The source as an ONNX graph of this opset. An ONNX file keeps its own."""

    @abstractmethod
    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """Run the real thing. Raises `UnavailableError` where its framework is missing."""

    def export_resizes(self, opset: int) -> Export:
        """A graph that has all of the source's resizes, for `explain`, even if the rest can't be exported."""
        return self.export(opset)

    @property
    def is_real(self) -> bool:
        """False where a formula stands in for a kernel that can't run here."""
        return True

    def all_examples(self) -> list[Tensors]:
        """Every set of example inputs. Each must fit the declaration."""
        further = [named(examples, list(self.declaration.specs)) for examples in self.request.further_examples]
        for inputs in further:
            self.declaration.values_of(inputs)
        return [self.examples, *further] if self.examples else further

    def named_outputs(self, result: object, is_tensor: Callable[[object], bool]) -> dict[str, Any]:
        """The tensors of a nested result, named after the keys and positions that lead to them."""
        own: dict[str, Any] = {}
        for path, tensor in _leaves(result, is_tensor):
            starts_with_key = bool(path) and isinstance(path[0], str)
            name = "_".join(map(str, path if starts_with_key else ("output", *path)))
            while name in own or name in self.declaration.specs:
                name += "_out"
            own[name] = tensor
        if not own:
            raise HalfpixelError("the model returns no tensor")
        names = renamed(list(own), self.request.output_names, "output")
        if shared := set(names) & set(self.declaration.specs):
            raise HalfpixelError(f"'{shared.pop()}' names both an input and an output")
        return dict(zip(names, own.values(), strict=True))


def _leaves(result: Any, is_tensor: Callable[[object], bool], path: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    """Each tensor of a nested result. Whatever is neither a tensor nor a container is passed over."""
    children: Iterable[tuple[object, object]] = ()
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
