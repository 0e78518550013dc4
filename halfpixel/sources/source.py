"""What every kind of source can do: export itself with its resizes marked, and run for real."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar

import numpy as np
import onnx
from pydantic import BaseModel

from halfpixel.errors import HalfpixelError, SourceError, located, stage
from halfpixel.graph.operators import Location
from halfpixel.graph.stages import StoredStages
from halfpixel.resize.description import Resize
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, narrowest
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.examples import Examples
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, named, renamed, without_pinned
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
        rules: Gives our own description of the call. It only says which sizes are worth trying.
        is_replaceable: Whether the source goes on with a result that the observer returns.
        is_formula: Whether our table stood in for the kernel.
        reaches: The outputs that follow from it, where the source can tell without a run.
    """

    location: Location
    call: str
    input: np.ndarray
    output: np.ndarray
    rerun: Callable[[np.ndarray], np.ndarray]
    levels: int = 0
    rules: Callable[[], Resize] | None = None
    is_replaceable: bool = False
    is_formula: bool = False
    reaches: frozenset[str] | None = None


@dataclass(frozen=True)
class Ranking:
    """A TopK or an argmax that the source ran. `indices` have the rank of the `scores`, and pick along `axis`."""

    scores: np.ndarray
    indices: np.ndarray
    axis: int
    picks_largest: bool


@dataclass(frozen=True)
class Comparison:
    """A comparison of floats that the source ran, such as a threshold. Both sides have the shape of its result."""

    test: np.ufunc
    left: np.ndarray
    right: np.ndarray


@dataclass(frozen=True)
class Dither:
    """Random noise from this `seed` on each inner float, of up to this `share` of it."""

    share: float
    seed: int


@dataclass(frozen=True)
class Observer:
    """Is told what a source computes on its way. Each part may be left out.

    Attributes:
        resize: Is told of each resize. It may return another result, for a call that is replaceable.
        tensor: Is told of each tensor.
        ranking: Is told of each ranking, where the framework shows them. It may return other indices.
        compared: Is told of each comparison of floats, where the framework shows them. It may return another result.
        inputs: Changes the inputs as the model gets them, behind its pipeline if it has one.
        dither: Moves the result of each operator, in a source that `can_dither`.
        redraws: Whether the source draws other random numbers than in a plain run, where it would repeat them.
    """

    resize: Callable[[ObservedCall], np.ndarray | None] | None = None
    tensor: Callable[[Location, np.ndarray], None] | None = None
    ranking: Callable[[Ranking], np.ndarray | None] | None = None
    compared: Callable[[Comparison], np.ndarray | None] | None = None
    inputs: Callable[[Tensors], Tensors] | None = None
    dither: Dither | None = None
    redraws: bool = False

    def told_of(self, call: ObservedCall) -> np.ndarray:
        """Tell of a resize, and return the result that the source goes on with."""
        replacement = self.resize(call) if self.resize else None
        return call.output if replacement is None else replacement


class Stage:
    """Steps in front of a network or behind it. `convert/stages/` writes them, and a check runs their own library.

    Attributes:
        option: The argument that gives such a stage.
        steps: What it does, as a user would write it.
        auto: What the user wrote instead, if the steps are those of the model's own library.
        notes: What the user should be told.
        is_real: False where a formula of ours stands in for a library.
    """

    option: ClassVar[str]
    steps: BaseModel
    auto: Mapping[str, Any] | None = None
    notes: Sequence[str] = ()
    is_real: bool = True

    def read(self, examples: Examples) -> Examples:
        """The examples, with any image file among them as the graph takes it."""
        return examples

    def fed(self, inputs: Tensors, observer: Observer | None) -> Tensors:
        """The inputs as it passes them on to the network."""
        return inputs

    def compared(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The network's outputs, less those that it drops and with those that it adds."""
        return outputs


class Source(ABC):
    """A model or a call in its own framework. It knows nothing of targets or plans.

    Attributes:
        label: Its name in messages and reports.
        request: What the user said about it.
        interface: Its inputs, as they were settled.
        declaration: The types and shapes of its inputs.
        examples: The first set of example inputs, under the declaration's names.
        stages: What comes in front of its network, and what behind it.
        network: The source without those.
        metadata: What its library would write into an ONNX file of it.
    """

    def __init__(self, label: str, request: Request, interface: Interface) -> None:
        self.label = label
        self.request = request
        self.interface = interface
        self.declaration = interface.declaration
        self.examples = interface.examples
        self.stages: Sequence[Stage] = ()
        self.network = self
        self.metadata: Mapping[str, str] = {}

    @abstractmethod
    def export(self, opset: int) -> Export:
        """The source as an ONNX graph of this opset. An ONNX file keeps its own."""

    @abstractmethod
    def _run(self, inputs: Tensors, observer: Observer) -> Tensors: ...

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """Run the real thing. Raises `SourceError` if it rejects these inputs."""
        observer = observer or Observer()
        with stage(SourceError):
            return self._run(observer.inputs(inputs) if observer.inputs else inputs, observer)

    def fed(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        """The inputs as its network gets them."""
        for each in self.stages:
            inputs = each.fed(inputs, observer)
        return inputs

    @property
    def stored_stages(self) -> StoredStages:
        """Its stages, as a file keeps them."""
        steps = {each.option: each.steps.model_dump(mode="json", exclude_unset=True) for each in self.stages}
        return StoredStages(steps=steps, auto={each.option: dict(each.auto) for each in self.stages if each.auto})

    def takes(self, inputs: Tensors) -> bool:
        """Whether it runs on these inputs."""
        try:
            self.run(inputs)
        except SourceError:
            return False
        return True

    def export_resizes(self, opset: int) -> Export:
        """A graph that has all of the source's resizes, for `explain`, even if the rest can't be exported."""
        return self.export(opset)

    @property
    def is_real(self) -> bool:
        """False where a formula stands in for a kernel that can't run here."""
        return True

    @property
    def precision(self) -> DType:
        """The narrowest float type that it computes in, as far as we can tell."""
        return narrowest(*(spec.dtype for spec in self.declaration.specs.values()))

    @property
    def newest_opset(self) -> int:
        """The last opset that its exporter writes."""
        return int(onnx.defs.onnx_opset_version())

    @property
    def is_quantised(self) -> bool:
        return False

    @property
    def checks_indices(self) -> bool:
        """Whether an index that is out of range only makes it raise, so that trying shows which integers it takes."""
        return False

    @property
    def can_dither(self) -> bool:
        """Whether an observer can move the results of its operators."""
        return False

    def branch_paths(self) -> Sequence[BranchPath]:
        """The declared sizes that take each side of its branches on sizes. Finding them may take a trace."""
        return []

    @property
    def hides_resizes(self) -> bool:
        """Whether it is known to have resizes in branches or loops, of which an observer isn't told."""
        return False

    def all_examples(self) -> list[Tensors]:
        """Every set of example inputs. Each must fit the declaration."""
        further, given = [], self.request.further_examples
        names = self.request.example_names[-len(given) :] or ["a further set of inputs" for _ in given]
        for name, examples in zip(names, given, strict=False):
            with located(name):
                further.append(self.fitted(examples))
        return [self.examples, *further] if self.examples else further

    def fitted(self, examples: Examples) -> Tensors:
        """A flat set of inputs under the declaration's names. It must fit the declaration."""
        free = without_pinned(examples, self.interface.parameters, self.request)
        inputs = self.interface.as_declared(named(free, list(self.declaration.specs)))
        self.declaration.values_of(inputs)
        return inputs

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
        own = self.request.kept(own)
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
