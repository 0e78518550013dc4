"""`weights=`: find the state dict in a checkpoint, and load it into a module."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from halfpixel import archives, files, progress
from halfpixel.errors import HalfpixelError, failing_as, listed, require, suggest
from halfpixel.sources.torch.internals import unpickling
from halfpixel.sources.torch.isolation.copying import copy_model
from halfpixel.sources.torch.model import unwrapped

StateDict = Mapping[str, Any]
# torch.compile puts this in front of a module's keys, at any depth.
_COMPILED = "_orig_mod."
_DEEPEST = 4


@dataclass(frozen=True)
class _Weights:
    """The keys behind a `prefix`, in the dict that lies at a dotted `path` of the checkpoint."""

    path: str
    prefix: str
    state: StateDict

    @property
    def name(self) -> str:
        return f"{self.path}.{self.prefix}".strip(".")

    def lies_in(self, other: "_Weights") -> bool:
        return self.path == other.path and self.prefix != other.prefix and self.prefix.startswith(other.prefix)

    @property
    def own(self) -> dict[str, Any]:
        return {key.removeprefix(self.prefix): x for key, x in self.state.items() if key.startswith(self.prefix)}


def with_weights(model: Any, given: files.AnyPath) -> torch.nn.Module:
    """A copy of the model, with the weights of `FILE` or of `FILE:SET`."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise HalfpixelError(f"a {type(model).__name__} has its weights in itself; leave out --weights")
    path, name = _split(os.fspath(given))
    progress.stage(f"Loading {path}")
    module = copy_model(unwrapped(model))[0]
    found = _candidates(_read(path), module.state_dict().keys())
    if not found:
        raise HalfpixelError(f"{path} holds no state dict")
    chosen = _chosen(found, name, path)
    with progress.quietly(), failing_as(f"{path} doesn't fit the model"):
        _require_shapes(module, chosen.own, path)
        missing, unexpected = module.load_state_dict(chosen.own, strict=False)

    # Beside a set that is asked for by name, the file may hold anything.
    outside = [] if name else [key for key in chosen.state if not key.startswith(chosen.prefix)]
    inner = tuple(each.prefix for each in found if each is not chosen and each.lies_in(chosen))
    left_over = [key for key in (chosen.prefix + key for key in unexpected) if not key.startswith(inner)] + outside
    faults = {"lacks": _not_tied(module, missing), "has no place in the model for": left_over}
    if causes := [f"{fault} {listed(keys)}" for fault, keys in faults.items() if keys]:
        advice = f"; to take only {chosen.prefix}*, write --weights {path}:{chosen.name}" if outside else ""
        raise HalfpixelError(f"{path} {', and '.join(causes)}{advice}")
    return module


def _split(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    has_set = not os.path.lexists(files.expanded(text)) and files.expanded(file).is_file()
    return (files.expanded(file), name) if has_set else (files.expanded(text), "")


def _read(path: Path) -> object:
    files.require_content(path)
    if archives.is_torchscript(path):
        raise HalfpixelError(f"{path} is TorchScript, which is a whole model; give it as the source")
    if archives.members(path):
        archives.require_safe_size(path)
    with progress.quietly(), failing_as(f"{path} is cut short or is no checkpoint"):
        if path.suffix.lower() == ".safetensors":
            return require("safetensors.torch", "halfpixel[torch]", purpose="a .safetensors file").load_file(path)
        return unpickling.load_tensors(path)


def _state_dicts(held: object, path: Sequence[str] = ()) -> Iterator[tuple[str, StateDict]]:
    """Each dict that has tensors by name, with the keys that lead to it."""
    held = unpickling.contents_of(held)
    if not isinstance(held, Mapping) or len(path) > _DEEPEST:
        return
    named = {key.replace(_COMPILED, ""): x for key, x in held.items() if isinstance(key, str)}
    if any(map(torch.is_tensor, named.values())):
        yield ".".join(path), {key: x for key, x in named.items() if torch.is_tensor(x) or key.endswith("_extra_state")}
    for key, inner in named.items():
        yield from _state_dicts(inner, [*path, key])


def _candidates(checkpoint: object, keys: Collection[str]) -> list[_Weights]:
    """The sets that have about as many of the model's keys as the best one. Where none has any, the largest."""
    dicts, counts = dict(_state_dicts(checkpoint)), Counter[tuple[str, str]]()
    for path, state in dicts.items():
        for key in state:
            starts = [0, *(place + 1 for place, letter in enumerate(key) if letter == ".")]
            counts.update((path, key[:start]) for start in starts if key[start:] in keys)
    if not counts:
        return sorted((_Weights(path, "", state) for path, state in dicts.items()), key=lambda x: -len(x.state))[:1]
    # An average of the weights may leave out the buffers, which are over half of the keys with BatchNorm.
    most = max(counts.values())
    near = [_Weights(path, prefix, dicts[path]) for (path, prefix), count in counts.items() if 3 * count > most]
    # A small part of the model may have keys like those of the whole.
    return [each for each in near if not any(each.lies_in(x) and len(x.own) > 2 * len(each.own) for x in near)]


def _chosen(found: Sequence[_Weights], name: str, path: Path) -> _Weights:
    names = [each.name or "." for each in found]
    exact = [each for each in found if each.name == name.strip(".") and name]
    matching = exact or [each for each in found if f".{name}." in f".{each.name}." or not name]
    if not matching:
        raise HalfpixelError(f"{path} has no weights '{name}' for this model; {suggest(name, names)}")
    if len(matching) > 1:
        choices = " or ".join(f"--weights {path}:{each}" for each in names)
        raise HalfpixelError(f"{path} has {len(found)} sets of weights; say which, with {choices}")
    return matching[0]


def _require_shapes(module: torch.nn.Module, state: StateDict, path: Path) -> None:
    for key, own in module.state_dict().items():
        has_shape = torch.is_tensor(own) and not torch.nn.parameter.is_lazy(own)
        if has_shape and key in state and state[key].shape != own.shape and (state[key].numel(), own.numel()) != (1, 1):
            raise HalfpixelError(f"{key} is {list(state[key].shape)} in {path}, and {list(own.shape)} in the model")


def _not_tied(module: torch.nn.Module, missing: Collection[str]) -> list[str]:
    """The missing keys, less those of a tensor that was loaded under another name. Safetensors keeps only one."""
    tensors = module.state_dict(keep_vars=True)
    loaded = {id(x) for key, x in tensors.items() if key not in missing}
    return [key for key in missing if id(tensors.get(key)) not in loaded]
