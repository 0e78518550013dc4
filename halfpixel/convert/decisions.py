"""What became of a resize or another operator, and why. `explain`, the command line and the reports all print this."""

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
from halfpixel.runtimes.kernels import fits_runtime
from halfpixel.runtimes.targets import ONNXRUNTIME, TENSORRT, Target
from halfpixel.shapes.specs import DType

# A stand-in for a length without a bound.
_SOME_LENGTH = 256


@dataclass(frozen=True)
class NativeSettings:
    """What to set on one ONNX Resize or one `IResizeLayer`.

    Attributes:
        settings: The attributes and the sizes or scales, by their names there. If inexact, they are the closest.
        exact: Whether they compute the source's resize.
        error: The worst case for data within ±1, at the largest shape. None where it can't be worked out.
        remark: What stands in the way of an exact setting, or what an exact one needs around it.
    """

    settings: dict[str, Any]
    exact: bool
    error: float | None = 0.0
    remark: str = ""


@dataclass(frozen=True)
class Decision:
    """What one resize became, and why.

    Attributes:
        node: Its name in the graph.
        place: The module and the line that call it.
        call: The call in a few words.
        form: The operators that compute it, such as "Gather + weighted sum".
        reason: Why it has that form.
        resize: Its shapes and rules, in no framework's terms.
        notes: What else the user should know about it.
        levels_off: How far an integer result may be from the source's.
        descriptor: The call in its framework's own arguments, where the source has them.
    """

    node: str
    place: Location
    call: str
    form: str
    reason: str
    resize: Resize = field(repr=False)
    notes: tuple[str, ...] = ()
    levels_off: int = 0
    descriptor: Descriptor | None = None

    @property
    def where(self) -> str:
        """Its place in the source, or else its node."""
        return str(self.place) or self.node

    @cached_property
    def onnx(self) -> NativeSettings:
        """The attributes and inputs of an ONNX Resize, as ONNX Runtime reads it."""
        return _native_settings(self.resize, ONNXRUNTIME, Settings.attributes, sizes_key="sizes")

    @cached_property
    def tensorrt(self) -> NativeSettings:
        """The attributes of an `IResizeLayer`."""
        return _native_settings(self.resize, TENSORRT, tensorrt.layer_attributes, sizes_key="shape")

    def to_dict(self) -> dict[str, Any]:
        """The decision as `explain --json` prints it."""
        return {
            "kind": "resize",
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


@dataclass(frozen=True)
class Rewrite:
    """An operator that the target lacks, and what it became.

    Attributes:
        node: Its name in the graph.
        place: The module and the line that call it.
        call: The ONNX operator, such as "Col2Im".
        form: The operators that compute it.
        reason: Why the target needs that.
        notes: How its cost grows, if that is faster than the operator's.
    """

    node: str
    place: Location
    call: str
    form: str
    reason: str
    notes: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        """Its place in the source, or else its node."""
        return str(self.place) or self.node

    def to_dict(self) -> dict[str, Any]:
        """The rewrite as `explain --json` prints it."""
        facts = {"call": self.call, "form": self.form, "reason": self.reason, "notes": list(self.notes)}
        return {"kind": "rewrite", "node": self.node, "path": self.place.path, "line": self.place.line, **facts}

    def __str__(self) -> str:
        return f"{self.where}: {self.call} -> {self.form}: {'; '.join([self.reason, *self.notes])}"


def _native_settings(
    resize: Resize, target: Target, spell: Callable[[Settings], dict[str, Any]], sizes_key: str
) -> NativeSettings:
    """The one native node that is exact, or the closest. `spell` and `sizes_key` put it in the target's words."""
    resize = resize.settled()
    if not resize.axes:
        return NativeSettings({}, exact=True, remark="nothing is resized")
    found = None if resize.switches else native.find(resize, resize.axes, target)
    if found:
        settings, error = found.settings, 0.0
    else:
        sample = resize.at([dim.largest or _SOME_LENGTH for dim in resize.input.dims])
        if not sample.axes or any(axis.operands for axis in sample.axes):
            return NativeSettings({}, exact=False, error=None, remark="its sizes come from the graph, at run time")
        settings, error = native.closest(sample, target)

    rank, indices = resize.input.rank, [axis.index for axis in resize.axes]
    values = spell(settings)
    if found and found.scales:
        scales = dict(zip(indices, found.scales, strict=True))
        values["scales"] = [scales.get(axis, 1.0) for axis in range(rank)]
    else:
        values[sizes_key] = [dim.size or str(dim) for dim in resize.output.dims]

    if not resize.is_floating or resize.input.dtype not in (DType.F16, DType.BF16, DType.F32):
        remark = f"it would have to compute in float32, and the source works in {resize.input.dtype}"
        return NativeSettings(values, False, error, remark)
    if not fits_runtime(rank, indices, settings, rearranged=True):
        return NativeSettings(values, False, error, "one node can't take this many axes")
    remark = "" if fits_runtime(rank, indices, settings) else "move the resized axes last, in NCHW or NCDHW"
    return NativeSettings(values, found is not None, error, remark)
