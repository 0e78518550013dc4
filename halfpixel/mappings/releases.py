"""Where a library's result depends on its version, the installed one is followed."""

import re
from functools import cache
from importlib import metadata

Release = tuple[int, ...]
# Later than any release, for a library that isn't installed.
_NEWEST = (1 << 30, 0)


def release(version: str) -> Release:
    """Major and minor."""
    return (*map(int, re.findall(r"\d+", version)), 0)[:2]


@cache
def installed(*packages: str) -> Release:
    """Of the first of these packages that is there. This doesn't import it."""
    return next((release(found.version) for name in packages for found in metadata.distributions(name=name)), _NEWEST)
