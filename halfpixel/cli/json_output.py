"""`--json` of `bench` and `inspect`: into a file beside the text, or onto standard output in its place."""

from collections.abc import Sequence
from pathlib import Path

from halfpixel import files
from halfpixel.cli.screen import Screen
from halfpixel.errors import HalfpixelError

STANDARD_OUTPUT = Path("-")


def require_writable(path: Path | None, read: Sequence[Path]) -> None:
    if path is None or path == STANDARD_OUTPUT:
        return
    files.require_distinct([path], read)
    target = files.destination(path)
    if target.exists() and target.stat().st_size:
        with target.open("rb") as file:
            if b'"halfpixel"' not in file.read(1 << 10):
                raise HalfpixelError(f"{path} is there already and is no report; choose another name, or remove it")


def show(screen: Screen, text: str, document: str, path: Path | None) -> None:
    if path == STANDARD_OUTPUT:
        screen.show(document)
        return
    if text:
        screen.show(text)
    if path:
        files.write(path, document)
