"""The options of a check, parsed once from what the user wrote."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from halfpixel.convert.options import precision_named
from halfpixel.options import Given, Trials, picked
from halfpixel.parity.compare.figures import GivenFloors
from halfpixel.parity.compare.rules import OutputRules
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
    def of(cls, given: Given) -> CheckOptions:
        target, precision = given.get("target"), given.get("precision")
        return cls(
            rules=OutputRules(given.get("atol"), given.get("rtol"), as_names(given.get("outputs"))),
            floors=GivenFloors(given.get("min_cosine"), given.get("min_snr"), given.get("min_agreement")),
            target=None if target is None else target_named(target),
            precision=precision_named(precision) if precision else None,
            builder=given.get("builder"),
            plugins=tuple(map(Path, given.get("plugins") or ())),
            require_gpu=bool(given.get("require_gpu")),
            layers=bool(given.get("layers")),
            **picked(given, Trials),
        )
