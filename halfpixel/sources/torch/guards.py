"""Check each shape guard against the declared ranges. An exporter follows the model's code at one size."""

import numpy as np
import sympy

from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.torch.symbols import Symbols


def broken_guards(symbols: Symbols) -> list[ShapeGuard]:
    """Each assumption of the trace that some declared size breaks, once for each of two such sizes.

    One that holds at a single size is refused at once: the size has become a constant of the graph.
    """
    guards = []
    for condition, line in symbols.assumptions():
        mesh = symbols.mesh(condition)
        holds = symbols.evaluate(condition, mesh)
        if holds is None:
            # What we can't evaluate may be false anywhere.
            holds = np.zeros([values.size for values in mesh.values()], bool)
        if not mesh or holds.all():
            continue
        broken = np.argwhere(~holds)
        for point in (broken[0], broken[len(broken) // 2]):
            values = {name: int(along.flat[i]) for (name, along), i in zip(mesh.items(), point, strict=True)}
            sizes = symbols.declaration.preferred() | values
            guards.append(ShapeGuard(symbols.describe(condition), line or "the model", sizes))
        if len(mesh) == 1 and isinstance(condition, sympy.Eq) and holds.sum() == 1:
            raise guards[-1].refusal()
    return guards
