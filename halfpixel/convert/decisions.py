"""What became of a resize and why. `explain`, the command line and the reports all print this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from halfpixel.convert.planning import native
from halfpixel.graph.operators import Location
from halfpixel.mappings import tensorrt
from halfpixel.mappings.onnx import Settings
from halfpixel.mappings.schema import Descriptor
from halfpixel.resize.description import Resize
from halfpixel.runtimes.targets import ONNXRUNTIME, TENSORRT, Target
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class NativeSettings:
    """What to set on one native node or layer. Where it isn't exact, it is the closest there is."""

    settings: dict[str, Any]
    exact: bool
    # The worst case for data within ±1, at the largest shape. None where it can't be worked out.
    error: float | None = 0.0
    # Why an inexact setting has no error to show, or what an exact one needs around it.
    remark: str = ""


@dataclass(frozen=True)
class Decision:
    node: str
    place: Location
    call: str
    form: str
    reason: str
    resize: Resize = field(repr=False)
    notes: tuple[str, ...] = ()
    # How far an integer result may be from the source's.
    levels_off: int = 0
    # The call in its framework's own words, where the source has them.
    descriptor: Descriptor | None = None

    @property
    def where(self) -> str:
        return str(self.place) or self.node

    @cached_property
    def onnx(self) -> NativeSettings:
        """The attributes and inputs of an ONNX Resize, as ONNX Runtime reads it."""
        return _advise(self.resize, ONNXRUNTIME, Settings.attributes, "sizes")

    @cached_property
    def tensorrt(self) -> NativeSettings:
        """The attributes of an `IResizeLayer`."""
        return _advise(self.resize, TENSORRT, tensorrt.layer_attributes, "shape")

    def to_dict(self) -> dict[str, Any]:
        return {
            "node": self.node,
            "path": self.place.path,
            "line": self.place.line,
            "call": self.call,
            "descriptor": self.descriptor and self.descriptor.to_dict(),
            "input": str(self.resize.input),
            "output": str(self.resize.output),
            "form": self.form,
            "reason": self.reason,
            "notes": list(self.notes),
            "onnx": vars(self.onnx),
            "tensorrt": vars(self.tensorrt),
        }

    def __str__(self) -> str:
        return f"{self.where}: {self.call} -> {self.form}: {'; '.join([self.reason, *self.notes])}"


def _advise(
    resize: Resize, target: Target, spell: Callable[[Settings], dict[str, Any]], sizes_key: str
) -> NativeSettings:
    resize = resize.settled()
    if not resize.axes:
        return NativeSettings({}, exact=True, remark="nothing is resized")
    found = None if resize.switches else native.find(resize, resize.axes, target)
    obstacle = ""
    if not resize.is_floating or resize.input.dtype not in (DType.F16, DType.BF16, DType.F32):
        obstacle = f"it would have to compute in float32, and the source works in {resize.input.dtype}"
    error: float | None = 0.0
    if found:
        settings = found.settings
    else:
        sample = resize.at([dim.largest or 256 for dim in resize.input.dims])
        if not sample.axes or any(axis.operands for axis in sample.axes):
            return NativeSettings({}, exact=False, error=None, remark="its sizes come from the graph, at run time")
        settings, error = native.closest(sample, target)
    indices = [axis.index for axis in resize.axes]
    if not native.fits_runtime(resize.input.rank, indices, settings, rearranged=True):
        obstacle = obstacle or "one node can't take this many axes"
    moved = (
        ""
        if native.fits_runtime(resize.input.rank, indices, settings)
        else "move the resized axes last, in NCHW or NCDHW"
    )
    values = spell(settings)
    if found and found.scales:
        scales = dict(zip(indices, found.scales, strict=True))
        values["scales"] = [scales.get(axis, 1.0) for axis in range(resize.input.rank)]
    else:
        sizes = [dim.size or str(dim) for dim in resize.output.dims]
        values[sizes_key] = sizes
    return NativeSettings(values, bool(found) and not obstacle, error, obstacle or moved)
