"""A module from a hub, and the guard against weights that are not its checkpoint's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from halfpixel.errors import HalfpixelError, SourceError, listed
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.seeding import Seeder
from halfpixel.sources.source import Source


class Pretrained(NamedTuple):
    """A module with its weights.

    Attributes:
        module: The `torch.nn.Module`.
        shape: That of one input, if the library states it.
        missing: Its weights that the checkpoint lacks, and that the library has drawn at random.
        unused: The checkpoint's weights that belong to its layers, and that it has no place for.
        lost_head: The checkpoint's weights for a head, where the class that they were saved from is not known.
    """

    module: Any
    shape: tuple[int, ...] | None
    missing: Sequence[str] = ()
    unused: Sequence[str] = ()
    lost_head: Sequence[str] = ()


def require_own_weights(pretrained: Pretrained, load: Callable[[], Source]) -> Source:
    """The source that `load` makes of the module, unless an output that is kept would lack a part of the checkpoint."""
    source = load()
    if pretrained.unused:
        raise HalfpixelError(
            f"{source.label} has weights that its configuration has no place for: {listed(pretrained.unused)}; "
            "correct its config.json, or build the model in a function and give that as file.py:function"
        )
    if pretrained.lost_head and not (source.request.keep_outputs or source.request.compared_outputs):
        raise HalfpixelError(
            f"{source.label} names no class that transformers has, and {type(pretrained.module).__name__} leaves out "
            f"{listed(pretrained.lost_head)}; build the model in a function and give that as file.py:function, or "
            "name the outputs that need no head with --keep-outputs"
        )
    if pretrained.missing:
        _require_unneeded(pretrained, source, load)
    return source


def _require_unneeded(pretrained: Pretrained, source: Source, load: Callable[[], Source]) -> None:
    """An output needs the missing weights if it changes when they do."""
    declaration, seeder = source.declaration, Seeder(source, source.examples)
    drawn = [seeder.tame(declaration.runnable(sizes), seed=0) for sizes in declaration.samples()]
    trials = [*source.all_examples()[:1], *drawn]
    # A source copies its module when it first runs.
    before = _outputs(source, trials)
    _redraw(pretrained)
    after = _outputs(load(), trials)
    if not before:
        raise HalfpixelError(f"{source.label} lacks the weights {listed(pretrained.missing)}")

    names = list(before[0])
    pairs = list(zip(before, after, strict=False))
    changed = [name for name in names if any(a[name].tobytes() != b[name].tobytes() for a, b in pairs)]
    compared = set(source.request.compared_outputs)
    needed = [name for name in changed if name in compared or not compared or not compared <= set(names)]
    if needed:
        others = ",".join(name for name in names if name not in changed)
        remedy = f"leave that out with --keep-outputs {others}" if others else "give a checkpoint that has them"
        raise HalfpixelError(
            f"{source.label} lacks the weights {listed(pretrained.missing)}, so {', '.join(needed)} would come from "
            f"random ones; {remedy}"
        )


def _outputs(source: Source, trials: Sequence[Tensors]) -> list[Tensors]:
    outputs = []
    for inputs in trials:
        try:
            outputs.append(source.run(inputs))
        except SourceError:
            continue
    return outputs


def _redraw(pretrained: Pretrained) -> None:
    """Give the missing weights other values. They are positive, since some may be variances."""
    import torch

    generator, weights = torch.Generator().manual_seed(0), pretrained.module.state_dict()
    for name in pretrained.missing:
        if name in weights and weights[name].is_floating_point():
            weights[name].uniform_(0.01, 1, generator=generator)
