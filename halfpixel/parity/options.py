"""The options of a check, parsed once from what the user wrote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from halfpixel.convert.options import precision_named
from halfpixel.files import AnyPath
from halfpixel.parity.compare.figures import GivenFloors
from halfpixel.parity.compare.rules import OutputRules, Tolerance
from halfpixel.runtimes.targets import Target, target_named
from halfpixel.shapes.specs import DType
from halfpixel.sources.request import as_names


@dataclass(frozen=True)
class CheckOptions:
    """How an artefact is checked. The fields are `check`'s arguments of the same names."""

    rules: OutputRules = field(default_factory=OutputRules)
    floors: GivenFloors = field(default_factory=GivenFloors)
    only_given_inputs: bool = False
    target: Target | None = None
    precision: DType | None = None
    require_gpu: bool = False
    builder: str | None = None
    plugins: tuple[Path, ...] = ()
    seed: int = 0
    layers: bool = False

    @classmethod
    def parse(
        cls,
        *,
        atol: Tolerance = None,
        rtol: Tolerance = None,
        min_cosine: float | None = None,
        min_snr: float | None = None,
        min_agreement: float | None = None,
        outputs: Sequence[str] = (),
        only_given_inputs: bool = False,
        target: str | None = None,
        precision: str | None = None,
        require_gpu: bool = False,
        builder: str | None = None,
        plugins: Sequence[AnyPath] = (),
        seed: int = 0,
        layers: bool = False,
    ) -> CheckOptions:
        return cls(
            rules=OutputRules(atol, rtol, as_names(outputs)),
            floors=GivenFloors(min_cosine, min_snr, min_agreement),
            only_given_inputs=only_given_inputs,
            target=None if target is None else target_named(target),
            precision=precision_named(precision) if precision else None,
            require_gpu=require_gpu,
            builder=builder,
            plugins=tuple(map(Path, plugins)),
            seed=seed,
            layers=layers,
        )
