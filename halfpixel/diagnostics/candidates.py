"""Every call that could turn one shape into another, the usual frameworks first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from halfpixel.mappings import opencv, pillow
from halfpixel.shapes.specs import TensorSpec

# A descriptor as the user would write it in JSON.
DescriptorFields = dict[str, Any]

# By the number of resized axes.
_TORCH_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_TENSORFLOW_V1_METHODS = ("bilinear", "nearest", "bicubic", "area")
_TENSORFLOW_METHODS = (*_TENSORFLOW_V1_METHODS, "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
_JAX_FILTERS = ("linear", "cubic", "lanczos3", "lanczos5")
_ONNX_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_ONNX_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")


@dataclass(frozen=True)
class Candidate:
    """One call to try: with the output's size, and perhaps also with scales, which have to be fitted."""

    by_size: DescriptorFields
    # The same call with a scale for each of `axes`, where the framework's coordinates would follow those.
    by_scales: Callable[[Sequence[float]], DescriptorFields] | None = None
    axes: Sequence[int] = ()
    # The size is `o` when `n · scale − o` is at least this, and less than one more.
    lowest_remainder: float = 0.0


def candidates(spec: TensorSpec, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of each framework whose layout has the changed axes where it resizes. Some may be invalid."""
    rank = spec.rank
    changed = {axis for axis in range(rank) if spec.dims[axis].size != output[axis]}
    shape = str(spec)
    # A batch, channels, and one to three axes.
    if 3 <= rank <= 5 and not changed & {0, 1}:
        yield from _torch(shape, output)
    # HW or HWC.
    if rank in (2, 3) and changed <= {0, 1}:
        yield from _pillow(shape, output)
        yield from _opencv(shape, output)
    # HWC or NHWC.
    if rank in (3, 4) and changed <= {rank - 3, rank - 2}:
        yield from _tensorflow(shape, output)
    # These two resize any axes.
    yield from _jax(shape, output)
    yield from _onnx(shape, output)


def _torch(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of `torch.nn.functional.interpolate`."""
    axes = range(2, len(output))
    filters: list[DescriptorFields] = []
    for mode, corners in product([_TORCH_LINEAR[len(axes)], "bicubic"], (False, True)):
        filters.append({"mode": mode, "align_corners": corners})
    calls: list[DescriptorFields] = [{"mode": "nearest"}, {"mode": "nearest-exact"}, {"mode": "area"}, *filters]
    calls += [call | {"antialias": True} for call in filters]
    calls.append({"mode": "lanczos", "antialias": True})

    base: DescriptorFields = {"framework": "torch", "input": shape}
    for call in calls:
        follows_scale = call["mode"] != "area" and not call.get("align_corners")
        by_scales = partial(_with_scale_factor, base, call) if follows_scale else None
        yield Candidate(base | {"size": list(output[2:])} | call, by_scales, axes)


def _with_scale_factor(base: DescriptorFields, call: DescriptorFields, scales: Sequence[float]) -> DescriptorFields:
    return base | {"scale_factor": list(scales)} | call


def _pillow(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of `Image.resize`."""
    height, width = output[:2]
    for name in pillow.FILTERS:
        yield Candidate({"framework": "pillow", "input": shape, "size": [width, height], "resample": name})


def _opencv(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of `cv2.resize`, which rounds a scaled size to the nearest whole number."""
    height, width = output[:2]
    for flag in opencv.FLAGS:
        base: DescriptorFields = {"framework": "opencv", "input": shape, "interpolation": flag}
        by_scales = partial(_with_fx_and_fy, base)
        yield Candidate(base | {"dsize": [width, height]}, by_scales, axes=(0, 1), lowest_remainder=-0.5)


def _with_fx_and_fy(base: DescriptorFields, scales: Sequence[float]) -> DescriptorFields:
    fy, fx = scales
    return base | {"fx": fx, "fy": fy}


def _tensorflow(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of `tf.image.resize`, and then those of TensorFlow 1."""
    base = {"input": shape, "size": list(output[-3:-1])}
    for antialias, method in product((False, True), _TENSORFLOW_METHODS):
        if antialias and method in ("nearest", "area"):
            continue
        yield Candidate({"framework": "tensorflow", **base, "method": method, "antialias": antialias})
    for corners, method in product((False, True), _TENSORFLOW_V1_METHODS):
        yield Candidate({"framework": "tensorflow-v1", **base, "method": method, "align_corners": corners})


def _jax(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The calls of `jax.image.resize`. Antialias is its default, and so comes first."""
    base = {"framework": "jax", "input": shape, "shape": list(output)}
    for method, antialias in product(_JAX_FILTERS, (True, False)):
        yield Candidate({**base, "method": method, "antialias": antialias})
    yield Candidate({**base, "method": "nearest"})


def _onnx(shape: str, output: Sequence[int]) -> Iterator[Candidate]:
    """The settings of a Resize node."""
    filters: list[DescriptorFields] = [{"mode": "linear"}]
    for a, excludes in product((-0.75, -0.5), (0, 1)):
        filters.append({"mode": "cubic", "cubic_coeff_a": a, "exclude_outside": excludes})
    antialiased = [mode | {"antialias": 1} for mode in filters]
    nearest: list[DescriptorFields] = [{"mode": "nearest", "nearest_mode": name} for name in _ONNX_ROUNDINGS]

    base = {"framework": "onnx", "opset": 19, "input": shape, "sizes": list(output)}
    for mode, coordinates in product([*filters, *antialiased, *nearest], _ONNX_COORDINATES):
        yield Candidate({**base, "coordinate_transformation_mode": coordinates, **mode})
