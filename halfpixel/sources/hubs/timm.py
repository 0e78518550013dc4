"""`timm:NAME`: a model of timm's, with its pretrained weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.sources.hubs.pretrained import Pretrained


def load_model(name: str, *, needs_weights: bool) -> Pretrained:
    with _timm(name) as timm:
        model = timm.create_model(name, pretrained=needs_weights)
        return Pretrained(model, timm.data.resolve_model_data_config(model)["input_size"])


@contextmanager
def _timm(name: str) -> Iterator[Any]:
    """The package, if it has this name, with its errors as ours."""
    with progress.quietly("timm", "huggingface_hub"), failing_as(f"timm:{name} doesn't load"):
        timm = require("timm", "halfpixel[timm]", purpose=f"timm:{name}")
        if not timm.is_model(name):
            nearest = get_close_matches(name, timm.list_pretrained())
            raise HalfpixelError(f"timm has no model '{name}'; the nearest are: {', '.join(nearest) or 'none'}")
        yield timm
