"""How an engine is to be built, and the `trtexec` command that builds it in the same way."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from halfpixel.errors import RunnerError
from halfpixel.files import AnyPath
from halfpixel.graph.size_inputs import size_inputs, unbounded_inputs
from halfpixel.graph.values import real_inputs, spec_of
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import TensorSpec


class ShapeRange(NamedTuple):
    """One input's shapes in an optimisation profile, or its values if it is a size."""

    smallest: tuple[int, ...]
    preferred: tuple[int, ...]
    largest: tuple[int, ...]


@dataclass(frozen=True)
class BuildOptions:
    """Everything about a build but the model. `workspace` is in bytes.

    `size_inputs` are the model's inputs that decide sizes, and `varying_inputs` those whose shapes it leaves open.
    """

    product: Product
    profiles: Sequence[Declaration] = ()
    workspace: int | None = None
    timing_cache: Path | None = None
    plugins: Sequence[Path] = ()
    ultralytics_header: bool = False
    size_inputs: Sequence[str] = ()
    varying_inputs: Sequence[str] = ()

    def for_model(self, model: ir.Model) -> "BuildOptions":
        """The options for this model's inputs. Raises `RunnerError` if a profile can't hold one."""
        for profile in self.profiles:
            profile.require_bounds("an engine")
            if unbounded := unbounded_inputs(model, profile):
                raise RunnerError("\n".join(unbounded.values()))
        varying = [str(x.name) for x in real_inputs(model.graph) if not spec_of(x).is_fixed]
        return replace(self, size_inputs=size_inputs(model), varying_inputs=varying)

    def shape_ranges(self) -> list[dict[str, ShapeRange]]:
        """Each profile by input. A lone profile lists only those that vary in the model, and may be left out."""
        is_lone = len(self.profiles) == 1
        found = []
        for profile in self.profiles:
            ends = (profile.smallest(), profile.preferred(), profile.largest())
            specs = {name: spec for name, spec in profile.specs.items() if not is_lone or name in self.varying_inputs}
            ranges = {name: ShapeRange(*map(spec.shape_at, ends)) for name, spec in specs.items()}
            ranges |= {name: _values_of(spec) for name, spec in profile.specs.items() if name in self.size_inputs}
            if ranges:
                found.append(ranges)
        return found

    def trtexec(self, onnx: AnyPath, engine: AnyPath) -> str:
        """The same build with NVIDIA's own tool, for the machine where the engine will run."""
        words = ["trtexec", f"--onnx={onnx}", f"--saveEngine={engine}", "--stronglyTyped", "--noTF32"]
        profiles = self.shape_ranges()
        for index, profile in enumerate(profiles):
            if len(profiles) > 1:
                words.append(f"--profile={index}")
            for end, flag in enumerate(("minShapes", "optShapes", "maxShapes")):
                shapes = [_trtexec_shape(name, ends[end]) for name, ends in profile.items()]
                words.append(f"--{flag}={','.join(shapes)}")
        if self.workspace:
            words.append(f"--memPoolSize=workspace:{self.workspace / 2**20:g}")
        if self.timing_cache:
            words.append(f"--timingCacheFile={self.timing_cache}")
        words += [f"--staticPlugins={plugin}" for plugin in self.plugins]
        return shlex.join(words)


def _values_of(spec: TensorSpec) -> ShapeRange:
    count = math.prod(spec.shape_at({}))
    ranges = spec.values * (count // len(spec.values))
    return ShapeRange(
        tuple(int(each.low) for each in ranges),
        tuple(int(each.low + each.high) // 2 for each in ranges),
        tuple(int(each.high) for each in ranges),
    )


def _trtexec_shape(name: str, shape: Sequence[int]) -> str:
    """trtexec splits at colons, so a name that has one is quoted."""
    quoted = f"'{name}'" if ":" in name else name
    return f"{quoted}:{'x'.join(map(str, shape))}"
