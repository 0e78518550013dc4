"""PyTorch's resize operators."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

# ATen's resize operators, and the mode of each.
MODES = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    **{
        f"upsample_{mode}{rank}d": mode
        for mode, rank in (("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2))
    },
    **{f"_upsample_{mode}2d_aa": mode for mode in ("bilinear", "bicubic", "lanczos")},
    **{f"adaptive_avg_pool{rank}d": "area" for rank in (1, 2, 3)},
    **{f"_adaptive_avg_pool{rank}d": "area" for rank in (2, 3)},
}


def describe(mode: str, align_corners: bool, antialias: bool, scale: ArrayLike | None) -> str:
    """A call in a few words, such as "bilinear, antialias, scale_factor=0.6"."""
    options = [mode]
    if align_corners:
        options.append("align_corners")
    if antialias:
        options.append("antialias")
    if scale is not None:
        options.append("scale_factor=" + "x".join(f"{factor:g}" for factor in dict.fromkeys(np.ravel(scale))))
    return ", ".join(options)


def axes_of(operator: str) -> int:
    """How many axes one of these operators resizes."""
    return int(re.findall(r"(\d)d", operator)[0])


def is_global_pool(mode: str, sizes: Iterable[object]) -> bool:
    """Whether a call to these output sizes is a plain mean."""
    return mode == "area" and all(size == 1 for size in sizes)
