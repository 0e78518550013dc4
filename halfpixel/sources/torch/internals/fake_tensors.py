"""The tensors without values on which a model is traced."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch

from halfpixel.sources.private_api import private_api


@contextmanager
def viewing_any_strides() -> Iterator[None]:
    """Let any fake tensor be viewed. It may have the strides of one size, which allow no view at another."""
    with private_api("torch", "its fake tensors"):
        from torch._subclasses.fake_impls import op_implementations_dict as rules
        from torch._subclasses.fake_tensor import FakeTensorMode

        own = rules[torch.ops.aten.view.default]

    def view(mode: Any, operator: Any, x: Any, *shape: Any, **options: Any) -> Any:
        try:
            return own(mode, operator, x, *shape, **options)
        except ValueError:
            with mode:
                dense = x.new_empty(x.shape)
            return own(mode, operator, dense, *shape, **options)

    # The cache is the whole process's, and nobody else may get such a view from it.
    with patch.dict(rules, {torch.ops.aten.view.default: view}), patch.object(FakeTensorMode, "cache", {}):
        yield


@contextmanager
def shaping_resizes_directly() -> Iterator[None]:
    """Have a linear or cubic resize make its fake result at once. PyTorch runs dozens of operators for it."""
    with private_api("torch", "how it decomposes a resize"):
        from torch._decomp import decompositions
        from torch._prims_common import suggest_memory_format
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        originals = {name: getattr(decompositions, name) for name in ("_upsample_linear", "upsample_bicubic2d_default")}

    def resized(decomposed: Any, x: Any, output_size: Sequence[Any], *others: Any, **named: Any) -> Any:
        # The same function computes real results, and writes the arithmetic of a resize that a program doesn't keep.
        if not is_fake(x) or get_proxy_mode() is not None:
            return decomposed(x, output_size, *others, **named)
        shape = (*x.shape[:2], *output_size)
        return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))

    with patch.dict(vars(decompositions), {name: partial(resized, own) for name, own in originals.items()}):
        yield


@private_api("torch", "its fake tensors")
def environment_of(fake: Any) -> Any:
    """The `ShapeEnv` of a fake tensor."""
    return fake.fake_mode.shape_env


@private_api("torch", "its fake tensors")
def stop_caching(fake: Any) -> None:
    """Have each operator on this tensor and its fellows work out its result's shape anew."""
    fake.fake_mode.cache_enabled = False


@private_api("torch", "its fake tensors")
def is_fake(tensor: Any) -> bool:
    from torch._subclasses.fake_tensor import FakeTensor

    return isinstance(tensor, FakeTensor)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Inside an export: go on with fake tensors, and add nothing to the program."""
    with private_api("torch", "how it records a program"):
        from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
    with disable_proxy_modes_tracing():
        yield


@contextmanager
def on_real_tensors() -> Iterator[None]:
    """Inside an export: really compute."""
    with private_api("torch", "its fake tensors"):
        from torch._C import DisableTorchFunction
        from torch._subclasses.fake_tensor import unset_fake_temporarily
    with unrecorded(), unset_fake_temporarily(), DisableTorchFunction():
        yield


def is_shape_rule(frame: FrameType) -> bool:
    """Whether this frame works out the shape of an operator's fake result."""
    return frame.f_globals.get("__name__") == "torch._subclasses.fake_tensor"
