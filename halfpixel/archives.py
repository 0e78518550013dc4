"""Zip archives from other people: `.npz`, `.keras` and recordings."""

import zipfile
from pathlib import Path

import numpy as np

from halfpixel import files
from halfpixel.errors import HalfpixelError, failing_as

# An archive may unpack to this much, or to this many times its own size.
MOST_UNPACKED, MOST_RATIO = 1 << 31, 20


def members(path: Path) -> list[str]:
    """The names in an archive, or none for a file that is no archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, ValueError, zipfile.BadZipFile):
        return []


def is_torchscript(path: Path) -> bool:
    return any(name.endswith("/constants.pkl") for name in members(path))


def require_safe_size(path: Path) -> None:
    """Refuse an archive that would unpack to far more than its own size."""
    files.require_content(path)
    with failing_as(f"{path} is cut short or not an archive"), zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(MOST_UNPACKED, MOST_RATIO * path.stat().st_size):
        raise HalfpixelError(
            f"{path} would unpack to {unpacked / 2**30:.1f} GiB, past the limit; save it without compression"
        )


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays of a `.npz` file, read without pickle."""
    require_safe_size(path)
    with failing_as(f"{path} doesn't hold plain arrays"), np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    if stray := [name for name, array in arrays.items() if not isinstance(array, np.ndarray)]:
        raise HalfpixelError(f"'{stray[0]}' in {path} is not an array; save the inputs with numpy.savez")
    return arrays
