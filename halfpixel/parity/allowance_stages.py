"""Build up an output's allowance, only as far as it needs one: each further stage costs runs of the source."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from halfpixel.parity.compare import approximations
from halfpixel.parity.compare.arrays import magnitudes, quietest_slice, with_whole_slices
from halfpixel.parity.compare.filtering import Filtered
from halfpixel.parity.compare.outputs import Allowance, Undecided, errors_between
from halfpixel.parity.compare.paths import Path
from halfpixel.parity.compare.rules import GivenTolerance
from halfpixel.parity.compare.sums import sum_lengths
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.reference.rounding import Effort, Jumps, Noise
from halfpixel.parity.reference.trials import Reruns, Trial, Variant
from halfpixel.parity.resize_check import Effects
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, is_numeric

_WEIGHT_DITHER_RUNS = 16


class AllowanceStages:
    """The allowances of one trial's outputs on one back end. An output goes by its name in the source.

    Args:
        trial: The source's side.
        feeds: Its inputs under the artefact's names.
        effects: What the artefact's resizes may do to the outputs on this back end.
        inspector: The artefact's graph, unless it is a lone engine.
        is_on_cpu: Whether the back end is the inspector's own.
    """

    def __init__(
        self, trial: Trial, feeds: Tensors, effects: Effects, inspector: Inspector | None, *, is_on_cpu: bool
    ) -> None:
        self._is_on_cpu = is_on_cpu
        self._own = Variant(trial.outputs, trial.reruns)
        self._feeds = feeds
        self._effects = effects
        self._inspector = inspector if inspector and inspector.cpu.runner else None
        self._following_picks: dict[tuple[DType, float], Variant | None] = {}

    def measured(self, name: str, path: Path, found: np.ndarray) -> Iterator[Allowance]:
        """Ever more of what may explain a difference: rounding, the resizes, the runtime, near ties, and chance."""
        own = self._own
        yield self._rounding(own, name, path, Effort.QUICK)

        variant = self._if_alike(self._with_own_resizes, name) or own
        reported = own.outputs[name]
        if variant is not own:
            yield replace(self._rounding(variant, name, path, Effort.QUICK), reported_from=reported)

        followed = self._with_own_picks(path)
        # Once the source has decided every near tie as the graph has, it has the same rows too.
        follows_all = followed is not None and followed.follows_all_comparisons
        has_same_rows = follows_all and path.only_compares and self._is_on_cpu
        if followed and followed.outputs is not variant.outputs and (has_same_rows or self._if_alike(followed, name)):
            variant, reported = followed, followed.outputs[name]
        allowance = replace(self._rounding(variant, name, path, Effort.USUAL), reported_from=reported)
        yield allowance

        is_float = DType.of(found.dtype).is_float
        of_runtime = self._of_runtime(allowance.expected, path) if is_float else 0
        allowance = replace(allowance, per_value=allowance.per_value + of_runtime)
        yield allowance

        # The larger nudges of the stages that follow would shift a filter's rows.
        filtered = self.filtered(name, path)
        if filtered and not has_same_rows:
            yield replace(allowance, filtered=filtered)
            return
        if not filtered:
            thorough = self._rounding(variant, name, path, Effort.THOROUGH)
            allowance = replace(allowance, per_value=thorough.per_value + of_runtime)
            yield allowance
        if not filtered and (path.can_jump or path.precision.is_half):
            allowance = replace(allowance, undecided=self._undecided(variant.reruns, name, path))
            yield allowance
        if is_float and found.shape == allowance.expected.shape:
            yield from self._second_look(allowance, variant.reruns, name, path, found)

    def given(self, name: str, path: Path, tolerance: GivenTolerance) -> Iterator[Allowance]:
        """The user's own tolerance. Only the rows that near ties reorder, add or drop are excused besides."""

        def around(variant: Variant) -> Allowance:
            expected = variant.outputs[name]
            return Allowance(expected, np.asarray(tolerance.atol + tolerance.rtol * magnitudes(expected)))

        yield around(self._own)
        if filtered := self.filtered(name, path):
            yield replace(around(self._own), filtered=filtered)
        elif path.is_ranked and self._inspector:
            variant = self._if_alike(self._with_own_picks(path), name) or self._own
            yield around(variant)
            yield replace(around(variant), undecided=self._undecided(variant.reruns, name, path))

    def has_undecided_shape(self, name: str, path: Path) -> bool:
        """Whether the source's own shape hangs on a near tie, as behind a threshold or an NMS."""
        if not path.can_jump:
            return False
        jumps = self._jumps(self._own.reruns, path)
        return name in jumps.lengths or bool(np.isinf(jumps.sizes.get(name, 0)).any())

    def filtered(self, name: str, path: Path) -> Filtered | None:
        """Which rows may come or go, if a near tie in the source decides the length of one axis."""
        changes = self._jumps(self._own.reruns, path).lengths.get(name) if path.filters and path.can_jump else None
        if changes is None or np.count_nonzero(changes) != 1:
            return None
        axis = int(np.argmax(changes))
        rows = self._own.outputs[name].shape[axis]
        return Filtered(axis, allowances.most_filtered(rows, changes[axis], path.precision), path.is_ranked)

    def _second_look(
        self, allowance: Allowance, reruns: Reruns, name: str, path: Path, found: np.ndarray
    ) -> Iterator[Allowance]:
        """Measure the rounding in another way: in each of the source's operators, and not only in its inputs."""
        expected, first = allowance.expected, allowance.per_value
        errors = errors_between(expected, found)[0]
        is_wrong = errors > first
        if allowance.undecided and allowance.undecided.jumps is not None and path.can_jump:
            is_wrong &= ~allowance.undecided.mask
        if np.any(is_wrong & (errors > allowances.BEYOND_A_SECOND_LOOK * first)):
            return
        # In half precision a graph keeps some operators wide, so there this explains only a few values.
        if path.precision.is_half and not 0 < is_wrong.sum() <= allowances.most_outliers(found.size):
            return
        noise = reruns.inner_noise.get(name)
        second = noise.allowance(expected, path.precision, difference=0) if noise else first
        per_value = first if path.precision.is_half else np.maximum(first, second)
        yield replace(allowance, per_value=per_value, outliers=allowances.for_outliers(per_value, second, found.size))

    def _rounding(self, variant: Variant, name: str, path: Path, effort: Effort) -> Allowance:
        """How far rounding, and those resizes on the path that the source can't take over, may move each value."""
        expected = variant.outputs[name]
        dtype = DType.of(expected.dtype)
        by_weights = self._weight_effects.get(path.output, np.zeros(()))
        by_weights = by_weights if by_weights.shape == expected.shape else np.zeros(())
        if not dtype.is_float:
            levels = [each.levels for each in self._effects.differences if path.has(each.node) and dtype is DType.U8]
            # A class that such weights change may become any other.
            return Allowance(expected, np.where(by_weights > 0, np.inf, max(levels, default=0)))
        noise = variant.reruns.noise(effort).get(name) or Noise.guessed(expected, dtype)
        per_value = noise.allowance(expected, path.precision, self._difference(path))
        if by_weights.any():
            per_value = per_value + allowances.TIMES_WEIGHT_DITHER * np.maximum(by_weights, quietest_slice(by_weights))
        return Allowance(expected, per_value, limits_mean=True)

    def _of_runtime(self, expected: np.ndarray, path: Path) -> np.ndarray:
        """What the runtime's own order of adding and its approximations may do, which the source doesn't show."""
        terms = max((count for node, count in self._sum_lengths.items() if path.has(node)), default=1)
        sizes = magnitudes(expected)
        extra = allowances.for_sums(sizes, quietest_slice(sizes), terms)

        effect = self._approximation_effects.get(path.output) if path.approximates else None
        if effect is not None and effect.shape == expected.shape:
            # It is the same for all values, so it must also be well inside what is allowed on average.
            extra = extra + approximations.capped(effect, expected) / allowances.for_mean(expected.size)
        return extra

    def _undecided(self, reruns: Reruns, name: str, path: Path) -> Undecided:
        jumps = self._jumps(reruns, path)
        count = self._own.outputs[name].size
        if not path.can_jump:
            return Undecided(jumps.sizes.get(name, np.zeros(())), allowances.most_in_tail(count), is_ranked=False)
        is_capped = jumps.is_coarse or name not in jumps.sizes
        most = allowances.most_flipped(count, path.precision) if is_capped else None
        sizes = jumps.sizes.get(name)
        is_float = DType.of(self._own.outputs[name].dtype).is_float
        if sizes is not None and is_float and path.precision.is_half and not path.is_ranked:
            # One flip in a mask moves all of a query's values, and the nudges may happen to leave a few.
            sizes = with_whole_slices(sizes)
        return Undecided(sizes, most, path.is_ranked)

    def _jumps(self, reruns: Reruns, path: Path) -> Jumps:
        return reruns.jumps(allowances.deciding_nudge(path.precision, self._difference(path)))

    def _difference(self, path: Path) -> float:
        return sum(each.relative for each in self._effects.differences if path.has(each.node))

    def _if_alike(self, variant: Variant | None, name: str) -> Variant | None:
        """The variant, if it has this output in the shape that the source itself gives it."""
        y = variant.outputs.get(name) if variant else None
        return variant if y is not None and y.shape == self._own.outputs[name].shape else None

    @cached_property
    def _with_own_resizes(self) -> Variant | None:
        """The source, run with the artefact's resizes wherever those have passed."""
        replacements = self._effects.replacements
        return self._own.reruns.with_results(replacements) if replacements else None

    def _with_own_picks(self, path: Path) -> Variant | None:
        """The source with the artefact's resizes, and with its way of deciding near ties."""
        if not (path.can_jump and self._inspector):
            return None
        key = path.precision, self._difference(path)
        if key not in self._following_picks:
            reruns = (self._with_own_resizes or self._own).reruns
            self._following_picks[key] = reruns.with_picks(self._inspector.picks.run(self._feeds), *key)
        return self._following_picks[key]

    @cached_property
    def _sum_lengths(self) -> dict[str, int]:
        inspector = self._inspector
        return sum_lengths(inspector.model, inspector.shapes.run(self._feeds)) if inspector else {}

    @cached_property
    def _approximation_effects(self) -> Tensors:
        return self._inspector.approximations.run(self._feeds) if self._inspector else {}

    @cached_property
    def _weight_effects(self) -> Tensors:
        """For a dequantised graph: the root mean square of what dithering its rounded weights does to each value."""
        inspector = self._inspector
        if inspector is None or inspector.cpu.runner is None or not inspector.file.weight_steps:
            return {}
        plain = {name: y for name, y in inspector.cpu.runner.run(self._feeds).items() if is_numeric(y)}
        squares = {name: np.zeros(y.shape) for name, y in plain.items()}
        for _ in range(_WEIGHT_DITHER_RUNS):
            for name, y in inspector.dithered_weights.run(self._feeds).items():
                if name in plain and y.shape == plain[name].shape:
                    squares[name] += np.square(errors_between(plain[name], y)[0])
        return {name: np.sqrt(total / _WEIGHT_DITHER_RUNS) for name, total in squares.items()}
