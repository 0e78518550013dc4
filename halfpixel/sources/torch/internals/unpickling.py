"""Read the tensors of a file from `torch.save`, and run none of its code.

`weights_only=True` refuses a whole file that has any other object, as Lightning's have among their hyperparameters.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from halfpixel.sources.private_api import private_api

_REBUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


class _Inert(dict[Any, Any]):
    """Stands in for any other class or function. It keeps its items and its attributes, and does nothing."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.arguments = args

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __call__(self, *args: Any, **kwargs: Any) -> "_Inert":
        return _Inert(*args)

    def append(self, item: object) -> None:
        """A subclass of `list` is given its items so."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _REBUILDERS:
            return getattr(torch._utils, name)
        if module == "torch" and (name == "Size" or isinstance(vars(torch).get(name), torch.dtype)):
            return getattr(torch, name)
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return torch.UntypedStorage
        # A class of its own, since a pickle can set the attributes of what it is given.
        return type("Inert", (_Inert,), {})


def load_tensors(path: Path) -> object:
    reader = SimpleNamespace(
        __name__=__name__, Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
    )
    with path.open("rb") as file:
        return torch.load(file, map_location="cpu", pickle_module=reader, weights_only=False)


@private_api("torch", "a saved module")
def contents_of(held: object) -> object:
    """The state dict of a module that was saved whole. Anything else stays as it is."""
    state = getattr(held, "state", None)
    if not (isinstance(held, _Inert) and isinstance(state, dict) and "_modules" in state):
        return held
    transient = getattr(state.get("_non_persistent_buffers_set"), "arguments", None) or [()]
    tensors = {**state["_parameters"], **{name: x for name, x in state["_buffers"].items() if name not in transient[0]}}
    for name, child in state["_modules"].items():
        inner = contents_of(child)
        tensors |= {f"{name}.{key}": x for key, x in inner.items()} if isinstance(inner, dict) else {}
    return tensors
