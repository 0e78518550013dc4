"""Some hooks exist only in a framework's private API. Each folder's `internals` touches it, behind these probes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from halfpixel.errors import UnavailableError, summary


def moved(package: str, what: str) -> UnavailableError:
    """The error for a release of an imported package in which `what` is no longer as we know it."""
    version = getattr(sys.modules.get(package), "__version__", "of unknown version")
    return UnavailableError(
        f"{package} {version} has changed {what}, which halfpixel relies on; "
        f"upgrade halfpixel or install an earlier {package}, and please report this"
    )


@contextmanager
def private_api(package: str, what: str) -> Iterator[None]:
    """Around a block or a function that touches private names, and none of the user's code: say so if one has gone."""
    try:
        yield
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        raise moved(package, f"{what} ({summary(error)})") from error
