"""What a trace runs in the place of those functions of torchvision's whose Python code depends on data.

Each gives what the function does. The model's outputs confirm that, since it then makes other calls than its trace.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from traceback import walk_stack
from typing import Any

import torch

from halfpixel.sources.torch import own_operators
from halfpixel.sources.torch.internals.patches import redirected
from halfpixel.sources.torch.pasting import pasted


def pyramid_scale(feature: torch.Tensor, original_size: Sequence[int]) -> float:
    """The power of two that is nearest to a feature map's share of the image's height. It compares only sizes."""
    scale, squared = 1.0, 2 * feature.shape[-2] * feature.shape[-2]
    while squared * round(scale**-2) < original_size[0] * original_size[0]:
        scale /= 2
    return scale


def _batched_nms(boxes: torch.Tensor, scores: torch.Tensor, idxs: torch.Tensor, iou_threshold: float) -> Any:
    return own_operators.batched_nms(boxes, scores, idxs, iou_threshold)


def _decode(self: Any, rel_codes: torch.Tensor, boxes: Sequence[torch.Tensor]) -> Any:
    """`BoxCoder.decode`, without its test for no boxes."""
    codes = rel_codes.flatten(1)
    return self.decode_single(codes, torch.cat(boxes)).unflatten(1, (math.prod(rel_codes.shape[1:]) // 4, 4))


_SUBSTITUTES: dict[tuple[str, str], Callable[..., Any]] = {
    ("torchvision.ops.boxes", "batched_nms"): _batched_nms,
    ("torchvision.ops.poolers", "_infer_scale"): pyramid_scale,
    ("torchvision.models.detection._utils", "BoxCoder.decode"): _decode,
    ("torchvision.models.detection.roi_heads", "paste_masks_in_image"): pasted,
}


def is_in_substituted_call() -> bool:
    """Whether a real run is inside one of those functions. What it calls there is not in the graph."""
    running = ((frame.f_globals.get("__name__"), frame.f_code.co_name) for frame, _ in walk_stack(sys._getframe()))
    return any(function in _SUBSTITUTES for function in running)


@contextmanager
def substituting(on_call: Callable[[], None]) -> Iterator[None]:
    """In this thread, each of those functions that has been imported runs its substitute, and tells of that."""

    def call(substitute: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        on_call()
        return substitute(*args, **kwargs)

    with ExitStack() as patches:
        for (module, name), substitute in _SUBSTITUTES.items():
            if module in sys.modules:
                patches.enter_context(redirected(attrgetter(name)(sys.modules[module]), partial(call, substitute)))
        yield
