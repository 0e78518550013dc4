"""What we rely on in how TVM compiles a module: the names and the calling convention of its lowered resizes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from halfpixel.graph.operators import Location
from halfpixel.sources.private_api import moved, private_api
from halfpixel.sources.source import ObservedCall

# A lowered resize is named after its operator, with a number if there are several.
_KERNELS = ("resize2d", "resize3d")
_LOWERED = "how it lowers a resize"


def compiled(module: Any, *, has_resizes: bool) -> Any:
    """The module for the CPU. Nothing is fused, so each resize stays a function that can be probed."""
    if has_resizes:
        names = [name.name_hint for name, _ in relax.transform.LegalizeOps()(module).functions_items()]
        if not any(name.startswith(_KERNELS) for name in names):
            raise moved("tvm", _LOWERED)
    return tvm.compile(module, "llvm", relax_pipeline="default_build")


def observe(machine: Any, tell: Callable[[ObservedCall], object]) -> None:
    """Have a virtual machine tell of each resize that it runs."""

    def instrument(function: Any, name: str, is_before: bool, result: Any, *arguments: Any) -> None:
        if is_before or not name.startswith(_KERNELS):
            return
        with private_api("tvm", _LOWERED):
            # A lowered function writes to its second argument.
            x, y = arguments[0].numpy(), arguments[1].numpy()

        def rerun(probe: np.ndarray) -> np.ndarray:
            output = tvm.runtime.tensor(np.empty_like(y))
            function(tvm.runtime.tensor(probe), output, *arguments[2:])
            return np.asarray(output.numpy())

        tell(ObservedCall(Location(name), name[: len("resize2d")], x, y, rerun))

    machine.set_instrument(instrument)
