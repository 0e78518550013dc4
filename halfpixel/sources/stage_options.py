"""The values of `preprocess=` and `postprocess=`, as far as the two are alike."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from halfpixel.answers import Task
from halfpixel.errors import failing_as
from halfpixel.mappings.descriptors import read_document

# The words that stand for a document. "none" keeps a check from taking the stage that a file records.
_WORDS = {"auto": {"auto": True}, "none": None} | {task.value: {"task": task.value} for task in Task}


def read_option(given: object, option: str) -> object:
    """The document that a word, JSON text or a file stands for. Any other value stays as it is."""
    if isinstance(given, str) and given.strip().lower() in _WORDS:
        return _WORDS[given.strip().lower()]
    if isinstance(given, str) and given.lstrip().startswith("{"):
        with failing_as(f"{option} is not valid JSON"):
            return json.loads(given)
    return read_document(Path(given)) if isinstance(given, str | os.PathLike) else given


def changes_beside_auto(document: object) -> dict[str, Any] | None:
    """The other keys of a document that says "auto", or None if it doesn't say that."""
    if not (isinstance(document, Mapping) and document.get("auto") is True):
        return None
    return {key: value for key, value in document.items() if key != "auto"}
