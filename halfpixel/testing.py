"""For test suites."""

from typing import Any

from halfpixel.errors import UnavailableError
from halfpixel.parity.api import check
from halfpixel.parity.report.results import Report, Status


def assert_parity(source: Any, converted: Any, example_inputs: Any = None, **options: Any) -> Report:
    """`halfpixel.check`, raising `AssertionError` if parity fails and `UnavailableError` if nothing was checked."""
    __tracebackhide__ = True
    report = check(source, converted, example_inputs, **options)
    if report.status is Status.FAILED:
        culprit = f" at node {report.culprit!r}" if report.culprit else ""
        raise AssertionError(f"parity fails{culprit}\n{report}")
    if not report.passed:
        raise UnavailableError(str(report))
    return report
