"""The source's inputs as an artefact takes them."""

from collections.abc import Collection, Sequence

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.runtimes.runner import Runner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType


def source_names(artefact: Sequence[str], source: Collection[str]) -> dict[str, str]:
    """The source's name for each of the artefact's inputs: the same where they agree, and the others by position."""
    others = [name for name in artefact if name not in source]
    left = [name for name in source if name not in artefact]
    if others and len(others) != len(left):
        raise HalfpixelError(f"the source takes {', '.join(source)}, and the artefact takes {', '.join(artefact)}")
    by_position = dict(zip(others, left, strict=False))
    return {name: by_position.get(name, name) for name in artefact}


def feeds_for(runner: Runner, inputs: Tensors, names: Sequence[str] | None = None) -> Tensors:
    """The inputs under the runner's names, or under these of them, with floats in the type that it declares."""
    feeds = {}
    for name, source_name in source_names(names or runner.inputs, inputs).items():
        x, declared = inputs[source_name], runner.float_types.get(name)
        if declared and DType.of(x.dtype).is_float:
            with np.errstate(over="ignore"):
                x = x.astype(declared.numpy, copy=False)
        feeds[name] = x
    return feeds
