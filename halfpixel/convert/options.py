"""The options of a conversion and of a build, parsed once from what the user wrote."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel import files
from halfpixel.errors import HalfpixelError, suggest
from halfpixel.options import DEFAULT_OPSET, Given
from halfpixel.runtimes.targets import TENSORRT, Target, target_named
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType
from halfpixel.sources.calibration import Calibration
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request, as_names

# From the first opset that our forms are tested in to the last that ONNX Runtime loads.
_OPSETS = range(13, 29)
_PRECISIONS = {"fp32": DType.F32, "fp16": DType.F16, "bf16": DType.BF16, "int8": DType.S8}
_BYTE_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


@dataclass(frozen=True)
class ConversionOptions:
    """How a source becomes an ONNX graph. The fields are `to_onnx`'s arguments of the same names."""

    target: Target = TENSORRT
    precision: DType = DType.F32
    opset: int = DEFAULT_OPSET
    keep_fp32: tuple[str, ...] = ()
    calibration: Calibration | None = None

    @classmethod
    def of(cls, given: Given) -> ConversionOptions:
        opset, calibration = given.get("opset", cls.opset), given.get("calibration")
        target = target_named(given["target"]) if "target" in given else cls.target
        precision = precision_named(given["precision"]) if "precision" in given else cls.precision
        options = cls(target, precision, opset, as_names(given.get("keep_fp32")))
        if not isinstance(opset, int) or opset not in _OPSETS:
            raise HalfpixelError(f"opset must be from {_OPSETS[0]} to {_OPSETS[-1]}, and is {opset}")
        if options.keep_fp32 and options.precision is DType.F32:
            raise HalfpixelError("keep_fp32 has no effect in fp32; add --precision fp16, bf16 or int8")
        if options.precision is DType.S8 and not calibration:
            raise HalfpixelError("int8 needs real inputs to calibrate on; add --calibration FOLDER, or calibration=")
        if options.precision is not DType.S8 and calibration:
            raise HalfpixelError("calibration is for int8; add --precision int8")
        return replace(options, calibration=Calibration.parse(calibration)) if calibration else options

    @property
    def floats(self) -> DType:
        """The type of all that is not quantised."""
        return DType.F16 if self.precision is DType.S8 else self.precision


@dataclass(frozen=True)
class EngineOptions:
    """How a graph becomes an engine. The profiles are settled only once the model's own shapes are known."""

    build: BuildOptions
    profiles: tuple[Request, ...] = ()

    @classmethod
    def of(cls, given: Given) -> EngineOptions:
        """The files are checked now, and not after the conversion."""
        product, plugins = products.choose(given.get("builder")), given.get("plugins") or ()
        workspace, timing_cache = given.get("workspace"), given.get("timing_cache")
        for plugin in plugins:
            files.require_content(Path(plugin))
        if timing_cache:
            files.require_writable(timing_cache)
        build = BuildOptions(
            product,
            workspace=None if workspace is None else _bytes(workspace),
            timing_cache=files.expanded(timing_cache) if timing_cache else None,
            plugins=tuple(map(Path, plugins)),
            ultralytics_header=bool(given.get("ultralytics_header")),
        )
        return cls(build, tuple(Request.parse(shapes=shapes) for shapes in given.get("profiles") or ()))

    def within(self, declaration: Declaration) -> BuildOptions:
        """The build for a model of these shapes. Without profiles, one covers the whole declaration."""
        profiles = [Interface.of(request, declaration.specs, None).declaration for request in self.profiles]
        for profile in profiles or [declaration]:
            profile.require_bounds("an engine")
        return replace(self.build, profiles=profiles or [declaration])


def precision_named(precision: str) -> DType:
    """The type that the user calls fp32, fp16, bf16 or int8, or by NumPy's name."""
    spelled = str(precision).lower().replace("float", "fp").replace("bfp", "bf")
    if spelled not in _PRECISIONS:
        raise HalfpixelError(f"unknown precision '{precision}'; {suggest(precision, _PRECISIONS)}")
    return _PRECISIONS[spelled]


def _bytes(size: int | str) -> int:
    """A number of bytes, or a size such as 512M or 1.5GiB."""
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt]?)(?:i?b)?\s*", str(size).lower())
    amount = int(float(match[1]) * 2 ** _BYTE_UNITS[match[2]]) if match else 0
    # trtexec counts in MiB, so a small number is a mistake.
    if amount < 1 << 20:
        raise HalfpixelError(
            f"the workspace limit '{size}' is not a size of 1 MiB or more; write one such as 512M or 4G"
        )
    return amount
