"""The terminal: progress on standard error, results on standard output, and errors without a traceback."""

import logging
import os
import re
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from halfpixel.errors import HalfpixelError
from halfpixel.progress import LOGGER
from halfpixel.terminal import printable

_INTERRUPTED = 130
_STYLES = {
    re.compile(r"^  passed|: passed$|^Parity passed|^  ok "): "green",
    re.compile(r"^  failed|: failed|^Parity failed|^Error:"): "bold red",
    re.compile(r"^  (warning|unpaired|not \w+)|: (not run|not decided|warning)|^Parity (was|is) not|^Note:"): "yellow",
}


class Screen(logging.Handler):
    """Prints results, and shows the package's log as progress: a spinner on a terminal, and else a line a step."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        super().__init__()
        self._out, self._err = (Console(file=file, soft_wrap=True, highlight=False) for file in (out, err))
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

    def emit(self, record: logging.LogRecord) -> None:
        doing, done = printable(record.getMessage()), getattr(record, "done", None)
        if not self._err.is_terminal or record.levelno < logging.INFO:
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
        streams = [sys.stdout, sys.stderr]
        if not verbose:
            streams = [restore.enter_context(_diverted(stream)) for stream in streams]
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
        except HalfpixelError as error:
            if verbose:
                traceback.print_exc()
            screen.show(f"Error: {error}", is_error=True)
            raise SystemExit(error.exit_code) from None
        except KeyboardInterrupt:
            screen.show("Interrupted.", is_error=True)
            raise SystemExit(_INTERRUPTED) from None


@contextmanager
def _diverted(stream: TextIO) -> Iterator[TextIO]:
    """Keep a stream for ourselves. What the frameworks write to it, from C++ too, goes nowhere."""
    if stream not in (sys.__stdout__, sys.__stderr__):
        yield stream
        return
    number = stream.fileno()
    stream.flush()
    with (
        os.fdopen(os.dup(number), "w", encoding=stream.encoding, errors="backslashreplace") as ours,
        tempfile.TemporaryFile() as sink,
    ):
        os.dup2(sink.fileno(), number)
        try:
            yield ours
        finally:
            stream.flush()
            os.dup2(ours.fileno(), number)
