"""Compare one output's values with the source's, each within its own allowance."""

from dataclasses import dataclass

import numpy as np

from halfpixel.parity.compare.arrays import loudest_slice, widened
from halfpixel.parity.compare.reordering import reordered
from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.resize import allowances
from halfpixel.shapes.specs import DType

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
        reported_from: The source's values with its own resizes, from which the error is then reported.
    """

    expected: np.ndarray
    per_value: np.ndarray
    limits_mean: bool = False
    undecided: Undecided | None = None
    reported_from: np.ndarray | None = None


def compare(blank: OutputResult, found: np.ndarray, allowance: Allowance) -> OutputResult:
    """Fill in a result for an array of the expected shape and type."""
    result = blank.model_copy(update={"status": Status.FAILED})
    errors, misplaced = _errors(allowance.expected, found)
    if misplaced.any():
        result.cause = f"{misplaced.sum()} of {found.size} values are NaN or infinite on one side only"
        return result
    counted = np.isfinite(widened(found))
    if not counted.any():
        result.status, result.cause = Status.NOT_RUN, "it has no finite value to compare"
        result.remedy = REAL_INPUTS
        return result

    allowed = np.broadcast_to(allowance.per_value, found.shape)
    wrong = errors > allowed
    moved = excused = np.zeros_like(wrong)
    if allowance.undecided and wrong.any():
        moved, excused = _explained(found, errors, wrong, allowance, allowance.undecided)
    unexplained = wrong & ~(moved | excused)
    counted = counted & ~(moved | excused)
    # A value that has jumped or changed places may happen to land within its allowance, and that is no rounding error.
    undecided, steady = allowance.undecided, counted
    if undecided and (undecided.is_ranked or (excused.any() and undecided.jumps is not None)):
        steady = counted & ~undecided.mask

    wanted = allowance.expected if allowance.reported_from is None else allowance.reported_from
    shift, _ = _errors(wanted, allowance.expected)
    distances = np.where(unexplained if unexplained.any() else counted, _errors(wanted, found)[0], 0)
    worst = int(distances.argmax())
    result.error, result.allowed = float(distances.flat[worst]), float(allowed.flat[worst] + shift.flat[worst])
    if unexplained.any():
        result.cause = f"{unexplained.sum()} of {found.size} values differ, by up to {result.error:.3g}"
        result.heat = pictures.heat(np.where(moved | excused, 0, errors))
    elif allowance.limits_mean and (excess := _mean_excess(errors[steady], allowed[steady])) > 1:
        result.cause = f"its values are off by {excess:.2g} times what rounding explains on average"
        result.heat = pictures.heat(errors)
    elif excused.mean() > 1 - allowances.LEAST_COMPARED:
        result.status, result.error, result.remedy = Status.NOT_RUN, None, REAL_INPUTS
        result.cause = f"{excused.sum()} of {found.size} values differ at near ties in the source, which is most"
    else:
        result.status = Status.PASSED
        if wrong.any():
            result.cause = f"{wrong.sum()} of {found.size} values differ where the source has a near tie"
    return result


def _errors(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`|a − b|` where both are finite, and the places where they don't agree on a NaN or an infinity."""
    x, y = widened(a), widened(b)
    finite = np.isfinite(x) & np.isfinite(y)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(finite, np.abs(x - y), 0)
    if not DType.of(a.dtype).is_float:
        # float64 can't tell all 64-bit integers apart.
        errors = np.asarray(np.maximum(errors, a != b))
    return errors, np.asarray(~finite & ~((x == y) | (np.isnan(x) & np.isnan(y))))


def _explained(
    found: np.ndarray, errors: np.ndarray, wrong: np.ndarray, allowance: Allowance, undecided: Undecided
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
        furthest = allowances.TIMES_JUMP * loudest_slice(jumps) if is_float else jumps.max()
        excused &= errors <= furthest + allowance.per_value
    if undecided.most is not None and excused.sum() > undecided.most:
        excused = np.zeros_like(wrong)
    return moved, excused


def _mean_excess(errors: np.ndarray, allowed: np.ndarray) -> float:
    """The root mean square of the errors, in multiples of what it may be."""
    if not errors.any():
        return 0.0
    shares = np.divide(errors, allowed, out=np.zeros(errors.shape), where=allowed > 0)
    return float(np.sqrt(np.mean(shares**2))) / allowances.for_mean(errors.size)
