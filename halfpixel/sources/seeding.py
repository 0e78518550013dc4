"""Random inputs that can show a fault: images with structure and both signs, and integers across what a model takes."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from halfpixel.shapes import seeded
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.seeded import is_discrete
from halfpixel.shapes.specs import DType, ValueRange
from halfpixel.sources.source import Source

# About what an image spans once it is normalised.
_NORMALISED = ValueRange(-2.5, 2.5)
_UNIT = ValueRange(0, 1)
_BYTE = ValueRange(0, 255)
# The integers that are tried in turn, until the source refuses one.
_RUNGS = (3, 15, 127, 255, 4095, 65_535, 1_048_575)
# A few integers may be sizes or counts, for which a large value would take all the memory.
_FEW = 8
_RUNGS_FOR_FEW = (3, 15)


class Seeder:
    """Makes inputs for a source. `example` is a set of real ones, if there is one."""

    def __init__(self, source: Source, example: Tensors | None) -> None:
        self._source = source
        self._specs = source.declaration.specs
        self._example = example or {}

    def wide(self, values: Values, seed: int) -> Tensors:
        """Inputs of these sizes that span what the source is likely to meet."""
        return self._inputs(values, seed, {name: self._wide_range(name) for name in self._specs})

    def tame(self, values: Values, seed: int) -> Tensors:
        """Inputs for a source that can't take the wide ones: in the example's range, or else from 0 to 1."""
        return self._inputs(values, seed, {name: self._tame_range(name) for name in self._specs})

    @property
    def size_inputs(self) -> list[str]:
        """The inputs that are a few integers, as a size is."""
        return [name for name, spec in self._specs.items() if spec.dtype.is_index and spec.may_be_size]

    def pixels(self, values: Values, seed: int, names: Collection[str]) -> Tensors:
        """Images from 0 to 255 for those of these inputs that take floats, and whose values are left open."""
        specs = {name: spec for name, spec in self._specs.items() if name in names and spec.dtype.is_float}
        wanted = [name for name, spec in specs.items() if not (spec.values or self._is_mask(name))]
        if not wanted:
            return {}
        inputs = self._inputs(values, seed, {name: _BYTE if name in wanted else _UNIT for name in self._specs})
        return {name: inputs[name] for name in wanted}

    def zeros_and_ones(self, inputs: Tensors, seed: int) -> Iterator[tuple[str, Tensors]]:
        """Changes to these inputs that give zeros and ones to whatever may be a mask or a flag, with a few words."""
        rng = np.random.default_rng(seed)
        candidates = [name for name in self._specs if self._may_be_binary(name)]
        flags = [name for name in candidates if self._specs[name].may_be_size]
        masks = [name for name in candidates if name not in flags and not self._is_mask(name)]
        if masks:
            changed = {name: _mask(inputs[name].shape, rng).astype(inputs[name].dtype) for name in masks}
            yield f"with zeros and ones in {', '.join(masks)}", changed
        # All off and all on, and then each on its own.
        settings = [(), tuple(flags), *((name,) for name in flags)] if flags else []
        for switched_on in dict.fromkeys(settings):
            changed = {name: np.full_like(inputs[name], name in switched_on) for name in flags}
            yield "with " + ", ".join(f"{name} = {int(name in switched_on)}" for name in flags), changed

    def ends(self) -> list[Tensors]:
        """Values for the inputs that are declared as sizes: all smallest, all largest, and both by turns."""
        sizes = {name: self._specs[name] for name in self.size_inputs if self._specs[name].values}
        return [
            {
                name: seeded.within(np.resize(units, spec.shape_at({})), spec.dtype, spec.values)
                for name, spec in sizes.items()
            }
            for units in ([0.0], [1.0], [0.0, 1.0], [1.0, 0.0])
            if sizes
        ]

    def _inputs(self, values: Values, seed: int, ranges: dict[str, ValueRange]) -> Tensors:
        rng, inputs = np.random.default_rng(seed), {}
        for name, spec in self._specs.items():
            shape, example = spec.shape_at(values), self._example.get(name)
            if example is not None and example.shape == shape and not spec.values and self._holds_sizes(name):
                inputs[name] = example
                continue
            unit = seeded.image(shape, rng)
            is_index = not spec.dtype.is_float and spec.dtype is not DType.U8 and ranges[name] != _UNIT
            if is_index:
                # An image has few values near its ends, and any row of a table may be the wrong one.
                unit = seeded.noise(DType.F32, shape, rng)
            elif self._is_mask(name) and not spec.values:
                unit = np.rint(unit) if spec.may_be_size else _mask(shape, rng)
            inputs[name] = seeded.within(unit, spec.dtype, spec.values or [ranges[name]])
        return inputs

    def _wide_range(self, name: str) -> ValueRange:
        tame = self._tame_range(name)
        if name in self._integer_ranges:
            return self._integer_ranges[name]
        if not self._specs[name].dtype.is_float or self._is_mask(name):
            return tame
        return _NORMALISED if _NORMALISED.low <= tame.low and tame.high <= _NORMALISED.high else tame

    def _tame_range(self, name: str) -> ValueRange:
        dtype = self._specs[name].dtype
        if dtype is DType.U8:
            return _BYTE
        example = self._example.get(name, np.zeros(0)).astype(np.float64)
        finite = example[np.isfinite(example)]
        if finite.size == 0 or (finite.min() == finite.max() and (dtype.is_float or self._is_mask(name))):
            return _UNIT
        return ValueRange(float(finite.min()), float(finite.max()))

    def _holds_sizes(self, name: str) -> bool:
        """Whether the example is a few whole numbers, which mean something as they are."""
        example = self._example.get(name)
        return example is not None and example.size <= _FEW and is_discrete(example) and example.dtype != np.uint8

    def _is_mask(self, name: str) -> bool:
        """Whether its type, its name or its example says that it takes only zeros and ones."""
        dtype, example = self._specs[name].dtype, self._example.get(name)
        is_binary = example is None or bool(np.isin(example, (0, 1)).all())
        if dtype is DType.PRED or ("mask" in name.lower() and is_binary and (dtype.is_index or example is not None)):
            return True
        if example is None or dtype is DType.U8:
            return False
        if dtype.is_float:
            return is_discrete(example) and example.min(initial=1) == 0 and example.max(initial=0) == 1
        return is_discrete(example) and example.max(initial=0) == 1

    def _may_be_binary(self, name: str) -> bool:
        """Whether nothing says that it is no mask and no flag. The first input of floats or bytes is an image."""
        spec, example = self._specs[name], self._example.get(name)
        if spec.values:
            return all(each == _UNIT for each in spec.values) and (spec.may_be_size or not spec.dtype.is_float)
        is_image = name == next(iter(self._specs)) and (spec.dtype.is_float or spec.dtype is DType.U8)
        if example is not None:
            return not is_image and bool(np.isin(example, (0, 1)).all())
        if name in self._integer_ranges:
            # In a narrow range, zeros and ones come by themselves. A few integers may be sizes.
            taken = self._integer_ranges[name]
            return taken.low < 0 or (taken.low == 0 and spec.is_fixed and math.prod(spec.shape_at({})) == 1)
        is_like_first = spec.dims == next(iter(self._specs.values())).dims and spec.rank == 4
        return not is_image and ("mask" in name.lower() or not is_like_first)

    @cached_property
    def _integer_ranges(self) -> dict[str, ValueRange]:
        """What the source is found to take for each integer input that is no image, no mask and not declared."""
        names = [
            name
            for name, spec in self._specs.items()
            if not (spec.dtype.is_float or spec.dtype is DType.U8 or spec.values)
            and not (self._is_mask(name) or self._holds_sizes(name))
        ]
        if not names or not self._source.checks_indices:
            return {}
        declaration = self._source.declaration
        inputs = self._example or self.tame(declaration.runnable(declaration.preferred()), seed=0)
        return {name: self._range_taken(name, inputs) for name in names}

    def _range_taken(self, name: str, inputs: Tensors) -> ValueRange:
        def takes(number: int) -> bool:
            return self._source.takes(inputs | {name: np.full_like(inputs[name], number)})

        if not takes(1):
            return self._tame_range(name)
        low, taken = 0 if takes(0) else 1, 1
        rungs: Sequence[int] = _RUNGS if inputs[name].size > _FEW else _RUNGS_FOR_FEW
        for refused in filter(self._specs[name].dtype.holds, rungs):
            if not takes(refused):
                break
            taken = refused
        else:
            # It is no index, and nothing says how large it may be.
            high = min(taken, int(_BYTE.high))
            has_signs = inputs[name].size > _FEW and self._specs[name].dtype.holds(-high) and takes(-high)
            return ValueRange(-high if has_signs else low, max(high, self._tame_range(name).high))
        while refused - taken > 1:
            middle = (taken + refused) // 2
            taken, refused = (middle, refused) if takes(middle) else (taken, middle)
        return ValueRange(low, taken)


def _mask(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Patches of zeros and ones. Each row starts with a one, since attention over nothing is undefined."""
    mask = np.asarray(np.rint(seeded.image(shape, rng)))
    if mask.ndim and mask.size:
        mask[..., -1], mask[..., 0] = 0, 1
    return mask
