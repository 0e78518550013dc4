"""Compare one output's values with the source's, each within its own allowance."""

from dataclasses import dataclass

import numpy as np

from halfpixel.parity.compare.arrays import loudest_slice, widened
from halfpixel.parity.compare.filtering import Filtered, paired_rows
from halfpixel.parity.compare.reordering import reordered
from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.resize import allowances
from halfpixel.shapes.specs import DType, TensorSpec

REAL_INPUTS = "give real inputs with --inputs"


@dataclass(frozen=True)
class Undecided:
    """The values of an output that may jump.

    Attributes:
        jumps: How far each does in the source, or None if that isn't known and any may.
        most: How many may differ, where the jumps alone would excuse too many.
        is_ranked: Whether its rows are picked by a score, so that near ties change their order.
    """

    jumps: np.ndarray | None
    most: int | None
    is_ranked: bool

    @property
    def mask(self) -> np.ndarray:
        return np.array(True) if self.jumps is None else self.jumps > 0


@dataclass(frozen=True)
class Allowance:
    """What an output is held to.

    Attributes:
        expected: The source's values, as they are with the artefact's own resizes where those have passed.
        per_value: How far from that each value may be.
        limits_mean: Whether the errors must also be well inside it on average, as rounding errors are.
        undecided: The values that may jump besides.
        outliers: How far a few values may be off, after a second look.
        filtered: The rows that may be on one side only.
        reported_from: The source's values with its own resizes, from which the error is then reported.
    """

    expected: np.ndarray
    per_value: np.ndarray
    limits_mean: bool = False
    undecided: Undecided | None = None
    outliers: np.ndarray | None = None
    filtered: Filtered | None = None
    reported_from: np.ndarray | None = None


def compare(blank: OutputResult, found: np.ndarray, allowance: Allowance) -> OutputResult:
    """The result for an array of the expected type. `blank` has its name, its trial and its precision."""
    if allowance.filtered:
        return _compare_rows(blank, found, allowance, allowance.filtered)
    if found.shape != allowance.expected.shape:
        return _result(blank, Status.FAILED, _other_shape(allowance.expected, found))
    errors, misplaced = errors_between(allowance.expected, found)
    allowed = np.broadcast_to(allowance.per_value, found.shape)
    wrong = (errors > allowed) | misplaced
    moved = excused = outlying = np.zeros_like(wrong)
    if allowance.undecided and wrong.any():
        moved, excused = _explained(found, errors, misplaced, wrong, allowance, allowance.undecided)
    unexplained = wrong & ~(moved | excused)
    if (unexplained & misplaced).any():
        cause = f"{np.sum(unexplained & misplaced)} of {found.size} values are NaN or infinite on one side only"
        return _result(blank, Status.FAILED, cause)
    if allowance.outliers is not None and unexplained.sum() <= allowances.most_outliers(found.size):
        outlying = unexplained & (errors <= allowance.outliers)
        allowed = np.where(outlying, allowance.outliers, allowed)
        unexplained = unexplained & ~outlying
    counted = np.isfinite(widened(found))
    if not counted.any():
        return _result(blank, Status.NOT_RUN, "it has no finite value to compare", remedy=REAL_INPUTS)
    counted = counted & ~(moved | excused)
    # A value that has jumped or changed places may happen to land within its allowance, and that is no rounding error.
    undecided, steady = allowance.undecided, counted
    if undecided and (undecided.is_ranked or (excused.any() and undecided.jumps is not None)):
        steady = counted & ~undecided.mask

    error, limit = _worst_value(found, errors, allowed, unexplained if unexplained.any() else counted, allowance)
    measured = blank.model_copy(update={"error": error, "allowed": limit})
    if unexplained.any():
        cause = f"{unexplained.sum()} of {found.size} values differ, by up to {error:.3g}"
        return _result(measured, Status.FAILED, cause, heat=pictures.heat(np.where(moved | excused, 0, errors)))
    if allowance.limits_mean and (excess := _mean_excess(errors, allowed, steady)) > 1:
        cause = f"its values are off by {excess:.2g} times what rounding explains on average"
        return _result(measured, Status.FAILED, cause, heat=pictures.heat(errors))
    if excused.mean() > 1 - allowances.LEAST_COMPARED:
        cause = f"{excused.sum()} of {found.size} values differ at near ties in the source, which is most"
        return _result(blank, Status.NOT_RUN, cause, remedy=REAL_INPUTS)
    at_ties = np.sum(wrong & ~outlying)
    cause = f"{at_ties} of {found.size} values differ where the source has a near tie" if at_ties else ""
    return _result(measured, Status.PASSED, cause)


def errors_between(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`|a − b|` where both are finite, and the places where they don't agree on a NaN or an infinity."""
    x, y = widened(a), widened(b)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.asarray(np.abs(x - y))
    if not DType.of(a.dtype).is_float:
        # float64 can't tell all 64-bit integers apart.
        errors = np.asarray(np.maximum(errors, a != b))
    if np.isfinite(errors).all():
        return errors, np.zeros(errors.shape, bool)
    finite = np.isfinite(x) & np.isfinite(y)
    return np.where(finite, errors, 0), np.asarray(~finite & ~((x == y) | (np.isnan(x) & np.isnan(y))))


def _result(blank: OutputResult, status: Status, cause: str, **details: object) -> OutputResult:
    return blank.model_copy(update={"status": status, "cause": cause, **details})


def _other_shape(wanted: np.ndarray, found: np.ndarray) -> str:
    return f"it is {TensorSpec.of(wanted)} in the source, {TensorSpec.of(found)} in the graph"


def _compare_rows(blank: OutputResult, found: np.ndarray, allowance: Allowance, filtered: Filtered) -> OutputResult:
    """Compare the rows that both sides have, if the others are few."""
    wanted, axis = allowance.expected, filtered.axis
    if np.delete(wanted.shape, axis).tolist() != np.delete(found.shape, axis).tolist():
        return _result(blank, Status.FAILED, _other_shape(wanted, found))
    ours, theirs = paired_rows(widened(wanted), widened(found), allowance.per_value, filtered)
    rows = wanted.shape[axis], found.shape[axis]
    unpaired = sum(rows) - 2 * len(ours)
    if unpaired > filtered.most:
        cause = f"the source has {rows[0]} rows and the graph {rows[1]}, and more differ than near ties explain"
        return _result(blank, Status.FAILED, cause)
    cause = f"{unpaired} rows are on one side only, where the source has a near tie"
    if not len(ours) or len(ours) < allowances.LEAST_COMPARED * max(rows):
        return _result(blank, Status.NOT_RUN, f"{cause}, which is most", remedy=REAL_INPUTS)
    per_value = np.broadcast_to(allowance.per_value, wanted.shape).take(ours, axis)
    result = compare(
        blank, found.take(theirs, axis), Allowance(wanted.take(ours, axis), per_value, allowance.limits_mean)
    )
    return _result(result, result.status, result.cause or cause)


def _worst_value(
    found: np.ndarray, errors: np.ndarray, allowed: np.ndarray, among: np.ndarray, allowance: Allowance
) -> tuple[float, float]:
    """The largest distance from the source's own values among these, and what that value is allowed."""
    if allowance.reported_from is None or allowance.reported_from is allowance.expected:
        worst = int(np.where(among, errors, 0).argmax())
        return float(errors.flat[worst] * among.flat[worst]), float(allowed.flat[worst])
    distances = np.where(among, errors_between(allowance.reported_from, found)[0], 0)
    worst = int(distances.argmax())
    shift, _ = errors_between(
        np.asarray(allowance.reported_from.flat[worst]), np.asarray(allowance.expected.flat[worst])
    )
    return float(distances.flat[worst]), float(allowed.flat[worst] + shift)


def _explained(
    found: np.ndarray,
    errors: np.ndarray,
    misplaced: np.ndarray,
    wrong: np.ndarray,
    allowance: Allowance,
    undecided: Undecided,
) -> tuple[np.ndarray, np.ndarray]:
    """Of the wrong values: those that are the source's in another order, and those that may have jumped."""
    jumps = undecided.jumps
    may_jump = wrong & undecided.mask
    moved = np.zeros_like(wrong)
    if undecided.is_ranked:
        moved = reordered(widened(allowance.expected), widened(found), allowance.per_value, wrong, may_jump)
    excused = may_jump & ~moved
    if jumps is not None:
        is_float = DType.of(found.dtype).is_float
        leaves_numbers = jumps == allowances.TO_INFINITY
        finite_jumps = np.where(leaves_numbers, 0, jumps)
        furthest = allowances.TIMES_JUMP * loudest_slice(finite_jumps) if is_float else jumps.max()
        excused &= np.where(misplaced, leaves_numbers, errors <= furthest + allowance.per_value)
    if undecided.most is not None and excused.sum() > undecided.most:
        excused = np.zeros_like(wrong)
    return moved, excused


def _mean_excess(errors: np.ndarray, allowed: np.ndarray, among: np.ndarray) -> float:
    """The root mean square of these errors, in multiples of what it may be."""
    count = int(np.count_nonzero(among))
    if not count:
        return 0.0
    shares = np.divide(errors, allowed, out=np.zeros(errors.shape, np.float32), where=among & (allowed > 0))
    return float(np.sqrt(np.sum(np.square(shares), dtype=np.float64) / count)) / allowances.for_mean(count)
