"""For test suites."""

from typing import Any

from halfpixel.errors import UnavailableError
from halfpixel.parity.api import check
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Status


def assert_parity(source: object, converted: object, example_inputs: object = None, **options: Any) -> Report:
    """Check `converted` against `source`. `example_inputs` and the `options` are those of `halfpixel.check`.

    Raises:
        AssertionError: Parity fails or is not decided. The message has the whole report.
        UnavailableError: Nothing was checked.
    """
    __tracebackhide__ = True
    report = check(source, converted, example_inputs, **options)
    if report.status is Status.FAILED:
        culprit = f" at node {report.culprit!r}" if report.culprit else ""
        raise AssertionError(f"parity fails{culprit}\n{report}")
    if report.status is Status.NOT_DECIDED:
        raise AssertionError(str(report))
    if not report.passed:
        raise UnavailableError(str(report))
    return report
