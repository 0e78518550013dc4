"""`file.py:name` and `module:name`: a model in the user's own code."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import reduce
from importlib import import_module, util
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from halfpixel import files
from halfpixel.errors import HalfpixelError, suggest
from halfpixel.progress import quietly
from halfpixel.sources.user_code import FRAMEWORKS, PACKAGE, running

_REFERENCE = re.compile(r"(?P<home>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)", re.IGNORECASE)


# The folders that sources were loaded from.
_folders: set[Path] = set()
# For the running call of the API: the folders that it has put last on the path.
_appended: ContextVar[list[str]] = ContextVar("appended")


@contextmanager
def restoring_path() -> Iterator[None]:
    """Afterwards, the folders of the sources that were loaded meanwhile are off `sys.path` again."""
    appended: list[str] = []
    token = _appended.set(appended)
    try:
        yield
    finally:
        _appended.reset(token)
        for folder in appended:
            with suppress(ValueError):
                # The user's own entry for that folder, if there is one, comes before ours.
                del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


def is_reference(text: str) -> bool:
    """Whether the text has the form `file.py:name` or `module:name`."""
    return bool(_REFERENCE.fullmatch(text))


def resolve(reference: str) -> Any:
    """The named object, or what it returns if it is a function or a class that needs no arguments."""
    home, _, name = reference.rpartition(":")
    path = files.expanded(home).absolute() if home.lower().endswith(".py") else None
    if path:
        files.require_content(path)
    with quietly(), running(reference), _importing_from(path.parent if path else Path.cwd()):
        module = _import_file(path) if path else import_module(home)
        if not hasattr(module, name.partition(".")[0]):
            public = [key for key, value in vars(module).items() if key[0] != "_" and not inspect.ismodule(value)]
            raise HalfpixelError(f"{home} has no '{name}'; {suggest(name, public[:40])}")
        found: Any = reduce(getattr, name.split("."), module)
        return found() if _is_factory(found) else found


def framework_of(source: Any) -> str | None:
    """The framework whose class the object is or derives from."""
    roots = [kind.__module__.partition(".")[0] for kind in type(source).__mro__]
    return next((root for root in roots if root in FRAMEWORKS), None)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The folder comes first on the path, as for `python file.py`, and then stays last, for imports in `forward`."""
    earlier, siblings = _folders - {folder}, {path.stem for path in folder.iterdir()} - {PACKAGE.name}
    # Another source's sibling of the same name must not stand in for this one's.
    for name, module in list(sys.modules.items()):
        root = name.partition(".")[0]
        if root in siblings:
            file = Path(getattr(module, "__file__", None) or "")
            if any(file == other / f"{root}.py" or file.is_relative_to(other / root) for other in earlier):
                del sys.modules[name]
    _folders.add(folder)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.path.append(str(folder))
        _appended.get([]).append(str(folder))


def _import_file(path: Path) -> ModuleType:
    """Run the file as a module."""
    # Under its own name where that is free, so that pickles and siblings find it.
    known = sys.modules.get(path.stem)
    name = path.stem if known is None or getattr(known, "__file__", None) == str(path) else f"{path.stem}_{id(path)}"
    spec = util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_factory(found: object) -> bool:
    """Whether calling this without arguments gives the model."""
    if not (inspect.isroutine(found) or inspect.isclass(found)):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        if inspect.isclass(found):
            raise HalfpixelError(
                f"{found.__name__} needs arguments; write a function without any that builds it"
            ) from error
        return False
    return True
