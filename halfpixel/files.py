"""Files appear whole or not at all, and a failure leaves an earlier file untouched."""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from halfpixel.errors import HalfpixelError

AnyPath = str | os.PathLike[str]
_LFS_POINTER = b"version https://git-lfs"


def expanded(path: AnyPath) -> Path:
    """The path with its `~` expanded. A name such as `~photos` that is nobody's home stays as it is, as in a shell."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A private folder beside `path`, from which a finished file can be moved there in one step."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".halfpixel-", dir=path.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise HalfpixelError(f"{path} can't be written: {error.strerror or error}; choose another place") from error


def publish(staged: Path, path: Path, like: Path | None = None) -> None:
    """Move a finished file into place, once it is on the disk. It gets the permissions that `like` or `path` has."""
    with staged.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        earlier = (like or path).stat()
        # Only the owner's own groups can be given, and on Windows none.
        with suppress(PermissionError, AttributeError):
            os.chown(staged, -1, earlier.st_gid)
        staged.chmod(stat.S_IMODE(earlier.st_mode))
    staged.replace(path)


def write(path: AnyPath, content: bytes | str) -> None:
    """Write a whole file. Text is written as UTF-8."""
    path = destination(path)
    with staging(path) as folder:
        (folder / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        publish(folder / "file", path)


def destination(path: AnyPath) -> Path:
    """The file that a write to `path` means: through a link, and never a folder or a device."""
    top, has_folder, _ = str(expanded(path)).partition(os.sep)
    if top.startswith("~") and has_folder and not os.path.isdir(top):  # noqa: PTH112
        raise HalfpixelError(f"{path} can't be written: {top} is no user's home; choose another name")
    try:
        resolved = expanded(path).resolve()
        is_other = not stat.S_ISREG(resolved.stat().st_mode)
    except FileNotFoundError:
        is_other = False
    except (OSError, RuntimeError, ValueError) as error:
        raise HalfpixelError(
            f"{path} can't be written: {getattr(error, 'strerror', error)}; choose another name"
        ) from error
    if is_other:
        raise HalfpixelError(f"{path} can't be written: it is not a regular file; give a file's name")
    return resolved


def require_writable(path: AnyPath) -> None:
    """Check that the file can be written now, and not after the work."""
    with staging(destination(path)):
        pass


def require_distinct(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Each output can be written, and overwrites no input and no other output."""
    taken = list(inputs)
    for path in outputs:
        require_writable(path)
        if any(is_same(path, other) for other in taken):
            raise HalfpixelError(f"{path} is given as an output and as another input or output; choose another name")
        taken.append(path)


def is_same(a: Path, b: Path) -> bool:
    """Whether two paths name one file, which may not be there yet."""
    with suppress(OSError, RuntimeError, ValueError):
        return expanded(a).resolve() == expanded(b).resolve() or a.samefile(b)
    return False


def require_content(path: Path) -> None:
    """Refuse a file that is missing, empty, or only a Git LFS pointer."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except (OSError, ValueError) as error:
        raise HalfpixelError(f"{path} can't be read: {getattr(error, 'strerror', error)}; check the path") from error
    if not start:
        raise HalfpixelError(f"{path} is empty; copy or export it again")
    if start == _LFS_POINTER:
        raise HalfpixelError(f"{path} is a Git LFS pointer, not the file itself; run: git lfs pull")
