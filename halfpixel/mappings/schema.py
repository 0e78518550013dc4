"""What the descriptors of all frameworks share: the schema's base, and its types of field."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError, suggest
from halfpixel.limits import MAX_DIMENSION
from halfpixel.resize.description import Condition, Resize
from halfpixel.resize.sizes import Extent, SizeRule
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import DType, TensorSpec

T = TypeVar("T")
FLOATS = (DType.F16, DType.BF16, DType.F32, DType.F64)


def _not_a_flag(value: object) -> object:
    """Refuse a boolean, which pydantic would take for 0 or 1."""
    if isinstance(value, bool):
        raise ValueError("a number is needed, not true or false")
    return value


def _as_sequence(value: object) -> object:
    """Wrap a lone value in a list."""
    return [value] if isinstance(value, Real | str) else value


Shape = Annotated[TensorSpec, PlainValidator(parse_shape), PlainSerializer(str)]
Size = Annotated[int, Field(gt=0, le=MAX_DIMENSION), BeforeValidator(_not_a_flag)]
Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e9, le=1e9), BeforeValidator(_not_a_flag)]
Scale = Annotated[Number, Field(gt=1e-9)]
# One value, or one for each axis.
Sizes = Annotated[tuple[Size, ...], BeforeValidator(_as_sequence)]
Scales = Annotated[tuple[Scale, ...], BeforeValidator(_as_sequence)]
Numbers = Annotated[tuple[Number, ...], BeforeValidator(_as_sequence)]


def spelling(text: str) -> str:
    """A name without what people vary: letter case, separators, and a prefix such as `cv2.` or `nvinfer1::`."""
    unprefixed = re.split(r"\.|::", text)[-1]
    return re.sub(r"[\s_-]", "", unprefixed).casefold()


def one_of(*names: str, aliases: Mapping[str | int, str] | None = None) -> BeforeValidator:
    """A validator that takes any spelling of the names or their aliases, or a live enum member, and gives the name."""
    known: dict[object, str] = {spelling(name): name for name in names}
    for alias, name in (aliases or {}).items():
        known[spelling(alias) if isinstance(alias, str) else alias] = name

    def validate(value: object) -> str:
        value = getattr(value, "name", value)
        key = _choice_key(value)
        if key not in known:
            raise ValueError(f"unknown value {value!r:.80}; {suggest(value, filter(None, names))}")
        return known[key]

    return BeforeValidator(validate)


def _choice_key(value: object) -> object:
    """What `one_of` looks a value up by: its spelling or its number, or None if it is neither a name nor a number."""
    if isinstance(value, str):
        is_number = re.fullmatch(r"\s*[0-9]{1,9}\s*", value)
        return int(value) if is_number else spelling(value)
    if isinstance(value, Integral | float) and not isinstance(value, bool):
        return value
    return None


class Descriptor(BaseModel):
    """One resize call, in its framework's own argument names and with its defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)
    framework: ClassVar[str]

    @abstractmethod
    def resize(self) -> Resize:
        """What the call computes. Arguments that conflict, or that have no exact form, raise `HalfpixelError`."""

    def with_input(self, spec: TensorSpec) -> Descriptor:
        """The same call on another input."""
        return self.model_copy(update={"input": spec})

    def arguments(self) -> dict[str, Any]:
        """The arguments that were given, less the input, as JSON values."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"input"})

    def to_dict(self) -> dict[str, Any]:
        """The descriptor as JSON values, which `parse_descriptor` reads back."""
        return {"framework": self.framework, **self.model_dump(mode="json", exclude_unset=True, exclude_none=True)}

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.arguments().items())
        return f"{self.framework}({arguments})"


class ImageDescriptor(Descriptor):
    """A call on a height and a width, whose size can be given by other rules than its own arguments."""

    @abstractmethod
    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        """What the call computes with these rules in place of its own size, outermost axis first."""

    @classmethod
    def size_arguments(cls, height: int, width: int) -> dict[str, Any]:
        """The arguments that ask this framework for an output of this size."""
        return {"size": (height, width)}


def per_axis(name: str, values: Sequence[T], count: int, *, repeats: bool = False) -> tuple[T, ...]:
    """The values of the argument `name`, which must number `count`. With `repeats`, a single one stands for all."""
    if repeats and len(values) == 1:
        return tuple(values) * count
    if len(values) != count:
        raise HalfpixelError(f"{name} has {len(values)} values, and this input needs {count}")
    return tuple(values)


def require_input(spec: TensorSpec, user: str, ranks: Sequence[int], dtypes: Sequence[DType] = tuple(DType)) -> None:
    """Refuse an input of another rank or type. `user` names what takes the input, for the error."""
    if spec.rank not in ranks:
        raise HalfpixelError(
            f"{user} takes an input of rank {' or '.join(map(str, ranks))}, and {spec} has {spec.rank}"
        )
    if spec.dtype not in dtypes:
        raise HalfpixelError(f"{user} takes {', '.join(map(str, dtypes))}, not {spec.dtype}")


def require_one(**arguments: object) -> None:
    """Refuse two alternative arguments unless exactly one is given."""
    given = [name for name, value in arguments.items() if value is not None]
    if len(given) != 1:
        problem = "conflict: give only one" if given else "are both missing: give one"
        raise HalfpixelError(f"{' and '.join(arguments)} {problem}")


def everywhere(holds: Callable[[Extent], Array]) -> Condition:
    """The condition that something holds for each axis's extent."""

    def condition(extents: Sequence[Extent]) -> Array:
        result: Array = np.True_
        for extent in extents:
            result = result & holds(extent)
        return result

    return condition
