"""Element types and shapes, whose dimensions may range over sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.limits import MAX_DIMENSION, MAX_RANK


class DType(Enum):
    """An element type. A member's name is XLA's, and its value is NumPy's."""

    PRED = "bool"
    S8 = "int8"
    S16 = "int16"
    S32 = "int32"
    S64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    @classmethod
    def named(cls, name: str) -> DType:
        """The type with this name: XLA's, NumPy's or a common alias, with or without a prefix such as `torch.`."""
        spellings = {spelling: dtype for dtype in cls for spelling in (str(dtype), dtype.value)}
        spellings |= {"fp16": cls.F16, "half": cls.F16, "fp32": cls.F32, "float": cls.F32, "fp64": cls.F64}
        spellings |= {"double": cls.F64, "i8": cls.S8, "i16": cls.S16, "i32": cls.S32, "i64": cls.S64}
        _, _, unprefixed = name.strip().lower().rpartition(".")
        found = spellings.get(unprefixed)
        if found is None:
            raise HalfpixelError(f"unknown element type '{name}'; {suggest(name, map(str, cls))}")
        return found

    @classmethod
    def of(cls, dtype: DTypeLike) -> DType:
        """The member for a NumPy type."""
        return cls.named(np.dtype(dtype).name)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type. NumPy has no bfloat16 of its own, so that one is ml_dtypes'."""
        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16 if self is DType.BF16 else self.value)
        return dtype

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next float, or zero for a type that is not a float."""
        return float(np.spacing(self.numpy.type(1))) if self.is_float else 0.0

    @property
    def smallest(self) -> float:
        """The smallest float above zero."""
        return float(np.nextafter(self.numpy.type(0), self.numpy.type(1)))

    @property
    def is_half(self) -> bool:
        return self in (DType.F16, DType.BF16)

    @property
    def is_index(self) -> bool:
        """Whether sizes and indices come in this type."""
        return self in (DType.S32, DType.S64)

    def holds(self, number: float) -> bool:
        """Whether the number is within the type's range, and whole if the type is an integer."""
        if self.is_float:
            return abs(number) <= float(np.nextafter(self.numpy.type(np.inf), self.numpy.type(0)))
        if self is DType.PRED:
            return number in (0, 1)
        return number % 1 == 0 and np.iinfo(self.numpy).min <= number <= np.iinfo(self.numpy).max

    def __str__(self) -> str:
        return self.name.lower()


def is_numeric(value: object) -> bool:
    """Whether a value is a tensor of real numbers, and no sequence, map or text."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc"


def narrowest(*dtypes: DType) -> DType:
    """The float type that rounds most among these. Other types don't count, and without any it is float32."""
    return max((dtype for dtype in dtypes if dtype.is_float), key=lambda dtype: dtype.epsilon, default=DType.F32)


@dataclass(frozen=True)
class Variable:
    """A whole number in `low..high` that is known only at run time.

    Variables of the same name have the same value; one without a name is tied to no other. `high` is None where there
    is no upper bound.
    """

    name: str = ""
    low: int = 1
    high: int | None = None
    preferred: int | None = None

    def __post_init__(self) -> None:
        stated = [value for value in (self.low, self.preferred, self.high) if value is not None]
        if stated != sorted(stated) or self.low < 1:
            raise HalfpixelError(f"the range {'..'.join(map(str, stated))} must rise, from 1 or more")

    def __str__(self) -> str:
        if self.high is None:
            return self.name or "?"
        span = "..".join(str(value) for value in (self.low, self.preferred, self.high) if value is not None)
        return f"{self.name}={span}" if self.name else span


@dataclass(frozen=True)
class Dim:
    """The size `factor · variable^power`, or just `factor`."""

    factor: int = 1
    variable: Variable | None = None
    power: int = 1

    @classmethod
    def spanning(cls, sizes: ArrayLike) -> Dim:
        """The narrowest dimension that takes all of these sizes."""
        flat = np.ravel(sizes)
        low = max(int(flat.min()), 1)
        high = int(flat.max())
        if low >= high:
            return cls(high)
        step = math.gcd(low, int(np.gcd.reduce(flat)))
        return cls(step, Variable("", low // step, high // step))

    @property
    def size(self) -> int | None:
        """The size, where there is only one."""
        return self.smallest if self.smallest == self.largest else None

    @property
    def smallest(self) -> int:
        return self.at(self.variable.low) if self.variable else self.factor

    @property
    def largest(self) -> int | None:
        """The largest size, or None where there is no bound."""
        if self.variable is None:
            return self.factor
        if self.variable.high is None:
            return None
        size: int = self.at(self.variable.high)
        return size

    def at(self, value: Any) -> Any:
        """The size at this value of the variable, which may be a number, an array or a symbolic size."""
        return self.factor * value**self.power

    def sizes(self, limit: int) -> np.ndarray:
        """Every size, rising. `limit` stands in for a missing bound."""
        if self.variable is None:
            return np.array([self.factor])
        high = self.variable.high
        if high is None:
            value_at_limit = int((limit / self.factor) ** (1 / self.power))
            # At least two sizes, so that the dimension is not taken for a fixed one.
            high = max(value_at_limit, self.variable.low + 1)
        return np.asarray(self.at(np.arange(self.variable.low, high + 1)))

    def value_for(self, size: int) -> int | None:
        """The variable's value at which this dimension has that size, or None if it never has. A fixed one gives 1."""
        value: int = round((size / self.factor) ** (1 / self.power))
        variable = self.variable or Variable(high=1)
        if self.at(value) != size or value < variable.low:
            return None
        if variable.high is not None and value > variable.high:
            return None
        return value

    def __str__(self) -> str:
        if self.variable is None:
            return str(self.factor)
        if not self.variable.name and self.largest:
            return f"{self.smallest}..{self.largest}" if self.factor > 1 else str(self.variable)
        name, equals, span = str(self.variable).partition("=")
        return f"{self.formula(name)}{equals}{span}"

    def formula(self, name: str) -> str:
        """The size in terms of a variable of this name, such as `14*H` or `B^2`."""
        factor = f"{self.factor}*" if self.factor > 1 else ""
        power = f"^{self.power}" if self.power > 1 else ""
        return f"{factor}{name}{power}"


# The multiples that lengths come in: the strides of convolutions, and the patches of vision transformers.
STRIDES = (1, 2, 3, 4, 7, 8, 14, 16, 28, 32, 56, 64, 128)

# A dimension of any size, written `?`.
UNKNOWN = Dim(variable=Variable())


@dataclass(frozen=True)
class ValueRange:
    """The values that an input's elements take, with both ends included."""

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low <= self.high < math.inf:
            raise HalfpixelError(f"the values {self.low:g}..{self.high:g} must be finite, and rise")

    def __str__(self) -> str:
        ends = dict.fromkeys([self.low, self.high])
        return "..".join(repr(float(end)).removesuffix(".0") for end in ends)


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's element type and dimensions. It prints in XLA's notation, as `f32[1,3,8..64,8..64]`."""

    dtype: DType
    dims: tuple[Dim, ...]
    # `1x3x8x8` states no type: it is float32 unless the model knows better.
    states_dtype: bool = field(default=True, compare=False)
    # What a declaration says of an input's values: nothing, one range for all, or one for each element of a vector.
    values: tuple[ValueRange, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.rank > MAX_RANK:
            raise HalfpixelError(f"a shape has {self.rank} dimensions; the limit is {MAX_RANK}")
        if any((dim.largest or dim.smallest) > MAX_DIMENSION for dim in self.dims):
            raise HalfpixelError(f"a dimension is larger than the limit, {MAX_DIMENSION}")

    @classmethod
    def fixed(cls, dtype: DType, shape: Sequence[int]) -> TensorSpec:
        return cls(dtype, tuple(Dim(int(size)) for size in shape))

    @classmethod
    def of(cls, array: np.ndarray) -> TensorSpec:
        return cls.fixed(DType.of(array.dtype), array.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_fixed(self) -> bool:
        return all(dim.size is not None for dim in self.dims)

    @property
    def may_be_size(self) -> bool:
        """Whether it is a few numbers, as a size or a scale is."""
        return self.is_fixed and self.rank <= 2 and math.prod(dim.smallest for dim in self.dims) <= MAX_RANK

    def shape_at(self, values: Mapping[str, int]) -> tuple[int, ...]:
        """The shape when the variables have these values, by name."""
        return tuple(dim.at(values[dim.variable.name]) if dim.variable else dim.factor for dim in self.dims)

    def with_dims(self, changed: Mapping[int, Dim]) -> TensorSpec:
        """A copy with some dimensions replaced, by axis."""
        return replace(self, dims=tuple(changed.get(axis, dim) for axis, dim in enumerate(self.dims)))

    def with_values(self, values: Sequence[ValueRange]) -> TensorSpec:
        """A copy that takes these values, which must suit its shape, and its type if it states one."""
        if len(values) > 1 and self.dims != (Dim(len(values)),):
            raise HalfpixelError(f"{len(values)} values are listed for {self}; give one range for all its elements")
        for each in values if self.states_dtype else ():
            if not all(map(self.dtype.holds, (each.low, each.high))):
                raise HalfpixelError(f"{self} can't hold the values {each}")
        return replace(self, values=tuple(values))

    @property
    def declared(self) -> str:
        """The shape with its values, as a declaration writes them: `s64[2] in 12..64`."""
        if not self.values:
            return str(self)
        listed = ",".join(map(str, self.values))
        return f"{self} in ({listed})" if len(self.values) > 1 else f"{self} in {listed}"

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.dims))}]"
