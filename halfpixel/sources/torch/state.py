"""Leave a module as it was found, whatever its code does to it."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from halfpixel.sources.torch import internals
from halfpixel.sources.torch.calls import leaves_of

_CONTAINERS = (dict, OrderedDict, defaultdict, list, set)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """Eval mode, by the model's own `eval()`. Afterwards its mode, its attributes and its buffers are as before."""
    writable = [buffer for buffer in model.buffers() if not buffer.is_inference()]
    contents = [(buffer, internals.write_count(buffer), buffer.clone()) for buffer in writable]
    wanted_gradients = [(weight, weight.requires_grad) for weight in model.parameters()]
    modes = [(module, module.training) for module in model.modules()]
    with restoring(model):
        model.eval()
        try:
            yield
        finally:
            # A `train` of the model's own may undo what its `eval` did, as LoRA's takes its update out of the weights.
            for module, training in modes:
                if module.training != training:
                    module.train(training)
            for weight, wanted in wanted_gradients:
                if weight.requires_grad != wanted:
                    weight.requires_grad_(wanted)
            for buffer, writes, content in contents:
                if internals.write_count(buffer) != writes:
                    buffer.detach().copy_(content)


@contextmanager
def restoring(model: Any) -> Iterator[None]:
    """Put back each attribute that a module sets. Swin, for one, remembers the smallest image that it has seen."""
    # A lazy module becomes another in its first run, and must stay that one.
    modules = [module for module in model.modules() if not isinstance(module, torch.nn.modules.lazy.LazyModuleMixin)]
    saved = [(holder, holder.copy()) for module in modules for holder in _holders(module)]
    try:
        yield
    finally:
        for holder, content in saved:
            holder.clear()
            (holder.extend if isinstance(holder, list) else holder.update)(content)


def _holders(module: Any) -> list[Any]:
    """The module's attributes, and each plain container among them: its buffers, its hooks, its own caches."""
    return [vars(module), *(value for value in vars(module).values() if type(value) in _CONTAINERS)]


def snapshot(module: Any, arguments: Any) -> list[Any]:
    """What a module's call could change for later calls to see: its attributes and its arguments, one level in."""
    own = [vars(each) for each in module.modules()]
    leaves = list(leaves_of((own, arguments)).values())
    others = [vars(leaf) for leaf in leaves if hasattr(leaf, "__dict__") and not torch.is_tensor(leaf)]
    shapes = [leaf.ndim for leaf in leaves if torch.is_tensor(leaf)]
    return [*leaves, *shapes, *(value for attributes in others for value in attributes.values())]
