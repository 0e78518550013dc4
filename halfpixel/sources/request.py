"""What the user said about a source's inputs and outputs, parsed once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from halfpixel.errors import HalfpixelError, located, suggest
from halfpixel.shapes.notation import is_by_name, parse_shape, parse_shapes
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.constants import Constants, parse_constants
from halfpixel.sources.examples import Examples, as_array, named_sets_of
from halfpixel.sources.images import ImageFile

Output = TypeVar("Output")
# The declared shapes, by input name or by position.
Shapes = Mapping[str, TensorSpec] | tuple[TensorSpec, ...]


@dataclass(frozen=True)
class Request:
    """The user's inputs, shapes and names. Each source settles them against what its model states.

    Attributes:
        examples: The first set of example inputs, which the export is traced on.
        further_examples: The other sets, which only a check runs.
        example_names: The file that each set was read from, if all were.
        shapes: The declared shapes.
        input_names: New names for the first inputs, in order.
        output_names: New names for the first outputs, in order.
        keep_outputs: The only outputs that count, by the model's own names. They are picked before they are renamed.
        compared_outputs: The only outputs that a check compares, if it is told. The source still has the others.
        constants: The inputs that are pinned. Whatever goes by position counts only the others.
        artefact_inputs: The inputs of an artefact under check. They stand in for shapes that aren't declared.
    """

    examples: Examples | None = None
    further_examples: tuple[Examples, ...] = ()
    example_names: tuple[str, ...] = ()
    shapes: Shapes | None = None
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    keep_outputs: tuple[str, ...] = ()
    compared_outputs: tuple[str, ...] = ()
    constants: Constants = field(default_factory=dict)
    artefact_inputs: Mapping[str, TensorSpec] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        example_inputs: object = None,
        shapes: object = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        constants: object = None,
        keep_outputs: Sequence[str] | None = None,
    ) -> Request:
        """The API's arguments of these names, in any form that the manual allows. Input files are read here."""
        named_sets = named_sets_of(example_inputs)
        sets = list(named_sets.values())
        return cls(
            examples=sets[0] if sets else None,
            further_examples=tuple(sets[1:]),
            example_names=tuple(filter(None, named_sets)),
            shapes=None if shapes is None else _parsed(shapes),
            input_names=as_names(input_names),
            output_names=as_names(output_names),
            keep_outputs=as_names(keep_outputs),
            constants=parse_constants(constants),
        )

    def __post_init__(self) -> None:
        if isinstance(self.shapes, Mapping) and (both := [name for name in self.shapes if name in self.constants]):
            raise HalfpixelError(f"input '{both[0]}' is both declared and pinned; give it a shape or a constant")

    def kept(self, outputs: dict[str, Output]) -> dict[str, Output]:
        """The outputs that are asked for, in that order."""
        for name in self.keep_outputs:
            if name not in outputs:
                raise HalfpixelError(f"the model has no output '{name}' to keep; {suggest(name, outputs)}")
        return {name: outputs[name] for name in self.keep_outputs} or outputs

    def with_pixels(self) -> Request:
        """The request for a model without a pipeline, which gets an image file as RGB."""
        is_image = isinstance(self.examples, tuple) and any(isinstance(x, ImageFile) for x in self.examples)
        return replace(self, examples=tuple(map(as_array, self.examples or ()))) if is_image else self

    def unpinned(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.constants]

    @property
    def states_inputs(self) -> bool:
        """Whether the user gave examples or shapes."""
        return self.examples is not None or self.shapes is not None


def as_names(names: Sequence[str] | None) -> tuple[str, ...]:
    """One name or several, as a tuple. A lone string is one name, and not its letters."""
    return (names,) if isinstance(names, str) else tuple(names or ())


def _parsed(shapes: Any) -> Shapes:
    if not is_by_name(shapes):
        return tuple(parse_shapes(shapes))
    specs = {}
    for name, shape in shapes.items():
        with located(f"input '{name}'"):
            specs[name] = parse_shape(shape)
    return specs
