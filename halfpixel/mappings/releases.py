"""Where a library's result depends on its version, the installed one is followed."""

import re
from functools import cache
from importlib import metadata

Release = tuple[int, ...]
# Later than any release, for a library that isn't installed.
_NEWEST = (1 << 30, 0)


def release(version: str) -> Release:
    """The major and minor numbers of a version. A missing minor number is zero."""
    numbers = [int(digits) for digits in re.findall(r"\d+", version)]
    return (*numbers, 0)[:2]


@cache
def installed(*packages: str) -> Release:
    """The release of the first of these packages that is installed, or else the newest. This doesn't import it."""
    for name in packages:
        for distribution in metadata.distributions(name=name):
            return release(distribution.version)
    return _NEWEST
