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
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column
from rich.text import Text

from halfpixel.errors import HalfpixelError, summary
from halfpixel.progress import LOGGER, STEP
from halfpixel.terminal import printable

_OWN_FAULT, _INTERRUPTED = 4, 130
_STYLES = {
    re.compile(r"^  passed|: passed$|^Parity passed|^  ok "): "green",
    re.compile(r"^  (failed|error)|: failed|^Parity failed|^Error:"): "bold red",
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


class _TimeLeftColumn(TimeRemainingColumn):
    def render(self, task: Task) -> Text:
        return Text() if task.time_remaining is None else Text.assemble(super().render(task), " left")


class Screen(logging.Handler):
    """Prints results, and shows the package's log as progress: a bar on a terminal, and else a line for each stage."""

    def __init__(self, out: TextIO, err: TextIO, *, is_verbose: bool = False) -> None:
        super().__init__()
        self.is_verbose = is_verbose
        self._out, self._err = (_Console(file=file, soft_wrap=True, highlight=False) for file in (out, err))
        self._progress = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TaskProgressColumn("{task.completed}/{task.total}"),
            TimeElapsedColumn(),
            _TimeLeftColumn(),
            TextColumn("{task.fields[step]}", markup=False, style="dim", table_column=Column(no_wrap=True, ratio=1)),
            console=self._err,
            expand=True,
            transient=True,
            speed_estimate_period=3600,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._stage = ""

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

    def show_error(self, error: Exception) -> int:
        """Print an error, and return the exit status that it calls for."""
        if self.is_verbose:
            traceback.print_exception(error)
        if isinstance(error, HalfpixelError):
            self.show(f"Error: {error}", is_error=True)
            return error.exit_code
        request = "please report it, with the output of the same command and -v"
        self.show(f"Error: a fault in halfpixel ({summary(error)}); {request}", is_error=True)
        return _OWN_FAULT

    def emit(self, record: logging.LogRecord) -> None:
        doing, is_stage = printable(record.getMessage()), record.levelno == logging.INFO
        if record.levelno > logging.INFO:
            self.show(doing, is_error=True)
        elif self._err.is_terminal and record.levelno >= STEP:
            self._draw(doing, is_stage, getattr(record, "done", None), getattr(record, "total", None))
        elif doing and doing != self._stage and (is_stage or self.is_verbose):
            self._err.print(Text(doing if record.levelno < STEP else f"{doing}..."))
        self._stage = doing if is_stage else self._stage

    def _draw(self, doing: str, is_stage: bool, done: int | None, total: int | None) -> None:
        if is_stage or not self._progress.tasks:
            self.end_progress()
            self._progress.add_task(doing if is_stage else self._stage, total=None, step="")
            self._progress.start()
        task = self._progress.tasks[0]
        self._progress.update(
            task.id, completed=done, total=total, step="" if is_stage else doing or task.fields["step"]
        )
        # A check may find further sizes to try, and a task that reaches its total stops its clock.
        if doing and task.total is not None and task.completed >= task.total:
            self._progress.update(task.id, total=task.completed + 1)

    def end_progress(self) -> None:
        """Take the bar off the screen."""
        if self._progress.tasks:
            self._progress.stop()
            self._progress.remove_task(self._progress.task_ids[0])


@contextmanager
def session(verbose: bool) -> Iterator[Screen]:
    """The screen for one command. An error of ours, or an interruption, ends it with its message and exit code."""
    with ExitStack() as restore:
        streams = [restore.enter_context(_ours(stream, is_shared=verbose)) for stream in (sys.stdout, sys.stderr)]
        screen = Screen(*streams, is_verbose=verbose)
        restore.callback(LOGGER.setLevel, LOGGER.level)
        restore.callback(LOGGER.removeHandler, screen)
        restore.callback(screen.end_progress)
        LOGGER.setLevel(logging.DEBUG if verbose else STEP)
        LOGGER.addHandler(screen)
        # Ending as on Ctrl-C lets half-written files be removed.
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
        restore.callback(signal.signal, signal.SIGTERM, earlier)
        try:
            yield screen
            screen.require_shown()
        except KeyboardInterrupt:
            screen.show("Interrupted.", is_error=True)
            raise SystemExit(_INTERRUPTED) from None
        except Exception as error:
            raise SystemExit(screen.show_error(error)) from None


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
