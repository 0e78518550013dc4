"""Put our copy of a model back into the same state after each run, and tell what a run has changed."""

import operator
import random
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import CellType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.sources.torch.functions import Function, is_random, written_tensors
from halfpixel.sources.torch.isolation import objects

_MUTABLE = (dict, list, set, deque, CellType)


class Snapshot:
    """What each container and object holds now, among those that can be reached from a root."""

    def __init__(self, parts: Iterable[tuple[str, Any]]) -> None:
        self._saved: list[tuple[str, Any, list[Any]]] = []
        for path, part in parts:
            if isinstance(part, _MUTABLE):
                self._saved.append((path, part, _contents(part)))
            if isinstance(part, torch.nn.Module) or objects.is_plain_object(part):
                self._saved.append((f"{path}.", vars(part), _contents(vars(part))))

    def changes(self) -> Iterator[str]:
        """The path of each item or attribute that has been set since."""
        for path, holder, saved in self._changed():
            if not isinstance(holder, dict):
                yield path
                continue
            before = dict(zip(saved[::2], saved[1::2], strict=True))
            keys = [key for key in holder if key not in before or before[key] is not holder[key]]
            yield from (f"{path}{key}" if path.endswith(".") else path for key in keys or [""])

    def restore(self) -> None:
        for _, holder, saved in list(self._changed()):
            if isinstance(holder, CellType):
                holder.cell_contents = saved[0] if saved else None
                continue
            holder.clear()
            if isinstance(holder, dict):
                holder.update(zip(saved[::2], saved[1::2], strict=True))
            else:
                (holder.update if isinstance(holder, set) else holder.extend)(saved)

    def _changed(self) -> Iterator[tuple[str, Any, list[Any]]]:
        for path, holder, saved in self._saved:
            # Most are a module's empty tables of hooks.
            if saved or holder:
                now = _contents(holder)
                if len(now) != len(saved) or not all(map(operator.is_, now, saved)):
                    yield path, holder, saved


def _contents(holder: Any) -> list[Any]:
    """What a container holds. A dict gives its keys and values in turn."""
    if isinstance(holder, dict):
        return [part for item in holder.items() for part in item]
    return [part for _, part in objects.parts_of(holder)]


class ModelState:
    """All that a run can change in a model of ours. `shared` has each object that is not ours, by `id`.

    Attributes:
        names: The path of each of its tensors, by the tensor's `id`.
    """

    def __init__(self, model: torch.nn.Module, shared: Mapping[int, object]) -> None:
        parts = list(objects.reachable(model, shared))
        self.shared = shared
        self._snapshot = Snapshot(parts)
        self._tensors = [(part, part.data) for _, part in parts if torch.is_tensor(part)]
        self._arrays = [(path, part, part.copy()) for path, part in parts if type(part) is np.ndarray]
        self._caches = [part for _, part in parts if objects.is_lru_cache(part)]
        self.names = {id(part): _plain(path) for path, part in parts if torch.is_tensor(part)}
        self.names |= {id(weight): name for name, weight in (*model.named_buffers(), *model.named_parameters())}
        dense = [tensor for tensor, _ in self._tensors if tensor.layout is torch.strided]
        self._storages = {tensor.untyped_storage(): self.names[id(tensor)] for tensor in dense}

    @contextmanager
    def restoring(self) -> Iterator["StateGuard"]:
        """Around a run, or several that are to see each other's changes. Afterwards all is as it was."""
        with ExitStack() as undo:
            undo.callback(self._restore)
            yield undo.enter_context(StateGuard(self, undo))

    def changes(self) -> list[str]:
        """The attributes that differ now, apart from the values in a tensor."""
        changed = list(self._snapshot.changes())
        changed += [path for path, array, saved in self._arrays if array.tobytes() != saved.tobytes()]
        replaced = [self.names[id(tensor)] for tensor, data in self._tensors if not _is_same(tensor, data)]
        return [*map(_plain, changed), *replaced]

    def name_of_storage(self, tensor: torch.Tensor) -> str | None:
        """The name of the model's tensor whose memory this one is in."""
        return self._storages.get(tensor.untyped_storage()) if tensor.layout is torch.strided else None

    def _restore(self) -> None:
        self._snapshot.restore()
        for tensor, data in self._tensors:
            if not _is_same(tensor, data):
                tensor.data = data
        for _, array, saved in self._arrays:
            array[...] = saved
        for cache in self._caches:
            cache.cache_clear()


class StateGuard(TorchFunctionMode):  # type: ignore[misc]
    """Saves a weight before it is first written to, and the random generators before they are first drawn from."""

    def __init__(self, state: ModelState, undo: ExitStack) -> None:
        super().__init__()
        self._state = state
        self._undo = undo
        self._written: list[str] = []
        self._torch_generator: torch.Tensor | None = None
        self._generators = random.getstate(), np.random.get_state()
        undo.callback(self._restore_generators)

    def __torch_function__(self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_dynamo_compiling():
            self._save_before(function, args, kwargs)
        return function(*args, **kwargs)

    def changes(self) -> list[str]:
        """What has changed so far that a later call of the model could read."""
        changed = [f"'{path}'" for path in dict.fromkeys([*self._written, *self._state.changes()])]
        if random.getstate() != self._generators[0]:
            changed.append("Python's random state")
        if not all(map(np.array_equal, np.random.get_state(), self._generators[1])):
            changed.append("NumPy's random state")
        return changed

    def rewind_torch_generator(self) -> None:
        """Have PyTorch draw the same numbers again. Its draws are nodes of the graph, and so are no state."""
        if self._torch_generator is not None:
            torch.set_rng_state(self._torch_generator)

    def _save_before(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        for tensor in written_tensors(function, args, kwargs):
            name = self._state.name_of_storage(tensor)
            if name is not None and name not in self._written:
                self._written.append(name)
                self._undo.callback(tensor.untyped_storage().copy_, tensor.untyped_storage().clone())
        if self._torch_generator is None and is_random(function, kwargs):
            self._torch_generator = torch.get_rng_state()
            self._undo.enter_context(torch.random.fork_rng(None if torch.cuda.is_initialized() else []))

    def _restore_generators(self) -> None:
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])


def _is_same(tensor: torch.Tensor, data: torch.Tensor) -> bool:
    return tensor.layout is not torch.strided or (tensor.data_ptr(), tensor.shape) == (data.data_ptr(), data.shape)


def _plain(path: str) -> str:
    """A path as the model's owner would write it: `head.mean`, for `._modules['head']._buffers['mean']`."""
    return re.sub(r"\._(?:modules|parameters|buffers)(?:\['(.*?)'\])?", r".\1", path).strip(".")
