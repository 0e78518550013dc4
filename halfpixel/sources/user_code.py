"""Find the model's own line among a framework's frames, and report its exceptions by that line."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType

from halfpixel.errors import HalfpixelError, UnavailableError, summary
from halfpixel.runtimes.machine_faults import memory_fault

# The extra that installs each package.
_EXTRAS = {"torch": "torch", "transformers": "transformers", "tensorflow": "tensorflow", "keras": "tensorflow"}
_EXTRAS |= {"jax": "jax", "flax": "jax", "tvm": "tvm"}
FRAMEWORKS = ("torch", "keras", "tensorflow", "tvm", "flax", "jax", "jaxlib", "jax2onnx", "tf2onnx", "numpy")
_INSTALLED = ("site-packages", "dist-packages")
PACKAGE = Path(__file__).parents[1]


@contextmanager
def running(what: str) -> Iterator[None]:
    """Report an exception in the user's code with its line, and without a traceback."""
    try:
        yield
    except HalfpixelError:
        raise
    except ModuleNotFoundError as error:
        if extra := _EXTRAS.get(str(error.name)):
            raise UnavailableError(f"{what} needs {error.name}; run: pip install 'halfpixel[{extra}]'") from error
        raise HalfpixelError(f"{what} can't be imported: {error}; check the name, or install it") from error
    except (Exception, SystemExit) as error:
        if fault := memory_fault(summary(error)):
            raise fault from error
        line = users_line((frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__))
        raise HalfpixelError(f"{what} failed{f' at {line}' if line else ''}: {summary(error)}") from error


def users_line(frames: Iterable[tuple[str, int | None]]) -> str:
    """The innermost of these frames, outermost first, that is the model's own code."""
    own = [f"{_shortened(file, Path.cwd())}:{line}" for file, line in frames if is_users(file)]
    return own[-1] if own else ""


def line_of(frame: FrameType) -> str:
    return f"{_shortened(frame.f_code.co_filename, Path.cwd())}:{frame.f_lineno}"


def calling_line() -> str:
    """The model's own line that is running now."""
    return users_line((frame.filename, frame.lineno) for frame in traceback.extract_stack())


def line_in(stack_trace: str) -> str:
    """The model's own line in a printed stack trace."""
    return users_line((file, int(line)) for file, line in re.findall(r'File "(.+?)", line (\d+)', stack_trace))


def users_frames() -> Iterator[FrameType]:
    """The frames of the model's own code that are running now, innermost first."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame.f_code.co_filename))


def is_installed(file: str) -> bool:
    return any(folder in Path(file).parts for folder in _INSTALLED)


@cache
def is_users(name: str) -> bool:
    """Whether a file is the model's. An installed package counts too, unless it is a framework or runs us."""
    file = Path(name)
    if file.name.startswith("<"):
        # Code from `exec`, a notebook or the prompt is the user's, unlike Python's own and what `torch.fx` generates.
        return not file.name.startswith(("<frozen", "<eval_with_key"))
    if file.is_relative_to(PACKAGE):
        return False
    for folder in _INSTALLED:
        if folder in file.parts:
            return file.parts[file.parts.index(folder) + 1] not in (*FRAMEWORKS, "click", "_pytest", "pluggy")
    return not file.is_relative_to(sysconfig.get_path("stdlib")) and file.suffix.lower() == ".py"


@cache
def _shortened(file: str, working_directory: Path) -> str:
    """The path from the working directory, or from the folder that its package is installed in."""
    if Path(file).is_relative_to(working_directory) and "-packages" not in file:
        return str(Path(file).relative_to(working_directory))
    return re.split(r"-packages[/\\]", file)[-1]
