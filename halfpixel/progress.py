"""Progress goes to the logger `halfpixel`, and other libraries' chatter is held back while we call them."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LOGGER = logging.getLogger("halfpixel")
# The level of the steps within a stage, between DEBUG and INFO.
STEP = 15
# Exporters patch their frameworks while they trace, so only one may run at a time.
_FRAMEWORKS = threading.RLock()


def stage(doing: str) -> None:
    """Announce one of the few stages of a command, such as building or checking."""
    LOGGER.info("%s", doing)


def step(doing: str, done: int | None = None, total: int | None = None) -> None:
    """Say what the stage is doing now, and where that is known how many of its steps are done."""
    LOGGER.log(STEP, "%s", doing, extra={"done": done, "total": total})


@contextmanager
def quietly(*loggers: str) -> Iterator[None]:
    """Call into a framework, without its warnings unless we log at DEBUG. All settings are put back."""
    with _FRAMEWORKS, ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings())
        if "" in loggers:
            # A library that logs to the root gives it a handler, unless it has one.
            root, placeholder = logging.getLogger(), logging.NullHandler()
            root.addHandler(placeholder)
            restore.callback(root.removeHandler, placeholder)
        if not LOGGER.isEnabledFor(logging.DEBUG):
            warnings.simplefilter("ignore")
            for logger in map(logging.getLogger, loggers):
                restore.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield
