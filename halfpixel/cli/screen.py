"""The terminal: progress on standard error, results on standard output, and errors without a traceback."""

import logging
import os
import re
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from halfpixel.errors import HalfpixelError, summary
from halfpixel.progress import LOGGER
from halfpixel.terminal import printable

_OWN_FAULT, _INTERRUPTED = 4, 130
_STYLES = {
    re.compile(r"^  passed|: passed$|^Parity passed|^  ok "): "green",
    re.compile(r"^  failed|: failed|^Parity failed|^Error:"): "bold red",
    re.compile(r"^  (warning|unpaired|not \w+)|: (not run|not decided|warning)|^Parity (was|is) not|^Note:"): "yellow",
}


class _Console(Console):
    """Goes on where its stream is closed or full, so that no result is lost. Rich would exit with status 1."""

    failure = ""

    def print(self, *objects: Any, **options: Any) -> None:
        try:
            if not self.failure:
                super().print(*objects, **options)
        except OSError as error:
            self.failure = error.strerror or str(error)

    def on_broken_pipe(self) -> None:
        self.failure = "it was closed"


class Screen(logging.Handler):
    """Prints results, and shows the package's log as progress: a spinner on a terminal, and else a line a step."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        super().__init__()
        self._out, self._err = (_Console(file=file, soft_wrap=True, highlight=False) for file in (out, err))
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        self._progress = Progress(
            *columns, console=self._err, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._doing = ""

    def show(self, text: object = "", *, is_error: bool = False) -> None:
        """Print text as it is, in colour where a line tells how something came out."""
        self.end_progress()
        for line in str(text).split("\n"):
            styled = Text(printable(line))
            for pattern, style in _STYLES.items():
                styled.highlight_regex(pattern, style)
            (self._err if is_error else self._out).print(styled)

    def require_shown(self) -> None:
        if self._out.failure:
            raise HalfpixelError(f"standard output can't be written: {self._out.failure}; the files are saved")

    def emit(self, record: logging.LogRecord) -> None:
        doing, done = printable(record.getMessage()), getattr(record, "done", None)
        if record.levelno > logging.INFO:
            self.show(doing, is_error=True)
        elif not self._err.is_terminal or record.levelno < logging.INFO:
            if doing != self._doing:
                self._err.print(Text(f"{doing}..." if record.levelno == logging.INFO else doing))
        else:
            if doing != self._doing or not self._progress.tasks:
                self.end_progress()
                self._progress.add_task(doing, total=None)
                self._progress.start()
            if done is not None:
                # A task that reaches its total stops its spinner and its clock.
                self._progress.update(self._progress.task_ids[0], total=1.001, completed=done)
        self._doing = doing

    def end_progress(self) -> None:
        """Take the spinner off the screen."""
        if self._progress.tasks:
            self._progress.stop()
            self._progress.remove_task(self._progress.task_ids[0])


@contextmanager
def session(verbose: bool) -> Iterator[Screen]:
    """The screen for one command. An error of ours, or an interruption, ends it with its message and exit code."""
    with ExitStack() as restore:
        streams = [restore.enter_context(_ours(stream, is_shared=verbose)) for stream in (sys.stdout, sys.stderr)]
        screen = Screen(*streams)
        restore.callback(LOGGER.setLevel, LOGGER.level)
        restore.callback(LOGGER.removeHandler, screen)
        restore.callback(screen.end_progress)
        LOGGER.setLevel(logging.DEBUG if verbose else logging.INFO)
        LOGGER.addHandler(screen)
        # Ending as on Ctrl-C lets half-written files be removed.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        restore.callback(signal.signal, signal.SIGTERM, earlier)
        try:
            yield screen
            screen.require_shown()
        except HalfpixelError as error:
            if verbose:
                traceback.print_exc()
            screen.show(f"Error: {error}", is_error=True)
            raise SystemExit(error.exit_code) from None
        except KeyboardInterrupt:
            screen.show("Interrupted.", is_error=True)
            raise SystemExit(_INTERRUPTED) from None
        except Exception as error:
            if verbose:
                traceback.print_exc()
            request = "please report it, with the output of the same command and -v"
            screen.show(f"Error: a fault in halfpixel ({summary(error)}); {request}", is_error=True)
            raise SystemExit(_OWN_FAULT) from None


@contextmanager
def _ours(stream: TextIO | None, *, is_shared: bool) -> Iterator[TextIO]:
    """A stream of our own to the same place. Unless it `is_shared`, what the frameworks write there goes nowhere."""
    if stream is None:
        # It was closed before Python started, and a file that is open for reading takes no text either.
        with Path(os.devnull).open() as closed:
            yield closed
        return
    if not any(stream is own for own in (sys.__stdout__, sys.__stderr__)):
        yield stream
        return
    number = stream.fileno()
    stream.flush()
    ours = os.fdopen(os.dup(number), "w", encoding=stream.encoding, errors="backslashreplace")
    with tempfile.TemporaryFile() as sink:
        if not is_shared:
            os.dup2(sink.fileno(), number)
        try:
            yield ours
        finally:
            with suppress(OSError):
                stream.flush()
            os.dup2(ours.fileno(), number)
            with suppress(OSError):
                ours.close()
