"""Every call that could turn one shape into another, the usual frameworks first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from halfpixel.mappings import opencv, pillow
from halfpixel.shapes.specs import TensorSpec

DescriptorFields = dict[str, Any]
_TORCH_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
_TENSORFLOW = ("bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
_ONNX_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@dataclass(frozen=True)
class Candidate:
    by_size: DescriptorFields
    # The same call with a scale for each of `axes`, where the framework's coordinates would follow those.
    by_scales: Callable[[Sequence[float]], DescriptorFields] | None = None
    axes: Sequence[int] = ()
    # The size is `o` when `n · scale − o` is at least this, and less than one more.
    lowest_remainder: float = 0.0


def candidates(spec: TensorSpec, output: Sequence[int]) -> Iterator[Candidate]:
    changed = {axis for axis, (dim, size) in enumerate(zip(spec.dims, output, strict=True)) if dim.size != size}
    rank = spec.rank
    if 3 <= rank <= 5 and not changed & {0, 1}:
        yield from _torch({"framework": "torch", "input": str(spec)}, output)
    if rank in (2, 3) and changed <= {0, 1}:
        yield from _images(str(spec), output)
    if rank in (3, 4) and changed <= {rank - 3, rank - 2}:
        yield from map(Candidate, _tensorflow({"input": str(spec), "size": list(output[-3:-1])}))
    yield from map(Candidate, _any_axes(str(spec), list(output)))


def _torch(base: DescriptorFields, output: Sequence[int]) -> Iterator[Candidate]:
    count = len(output) - 2
    calls: list[DescriptorFields] = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
    for mode, corners in product([_TORCH_LINEAR[count], "bicubic"], (False, True)):
        calls.append({"mode": mode, "align_corners": corners})
    calls += [call | {"antialias": True} for call in calls[3:]] + [{"mode": "lanczos", "antialias": True}]
    for call in calls:

        def by_scales(scales: Sequence[float], call: DescriptorFields = call) -> DescriptorFields:
            return base | {"scale_factor": list(scales)} | call

        follows = call["mode"] != "area" and not call.get("align_corners")
        yield Candidate(base | {"size": list(output[2:])} | call, by_scales if follows else None, range(2, len(output)))


def _images(input: str, output: Sequence[int]) -> Iterator[Candidate]:
    size = [output[1], output[0]]
    for name in pillow.FILTERS:
        yield Candidate({"framework": "pillow", "input": input, "size": size, "resample": name})
    for flag in opencv.FLAGS:
        base = {"framework": "opencv", "input": input, "interpolation": flag}

        def by_scales(scales: Sequence[float], base: DescriptorFields = base) -> DescriptorFields:
            return base | {"fx": scales[1], "fy": scales[0]}

        yield Candidate(base | {"dsize": size}, by_scales, (0, 1), lowest_remainder=-0.5)


def _tensorflow(base: DescriptorFields) -> Iterator[DescriptorFields]:
    for antialias, method in product((False, True), _TENSORFLOW):
        if not (antialias and method in ("nearest", "area")):
            yield {"framework": "tensorflow", **base, "method": method, "antialias": antialias}
    for corners, method in product((False, True), _TENSORFLOW[:4]):
        yield {"framework": "tensorflow-v1", **base, "method": method, "align_corners": corners}


def _any_axes(input: str, output: list[int]) -> Iterator[DescriptorFields]:
    for method, antialias in product(("linear", "cubic", "lanczos3", "lanczos5"), (True, False)):
        yield {"framework": "jax", "input": input, "shape": output, "method": method, "antialias": antialias}
    yield {"framework": "jax", "input": input, "shape": output, "method": "nearest"}
    modes: list[DescriptorFields] = [{"mode": "linear"}]
    modes += [
        {"mode": "cubic", "cubic_coeff_a": a, "exclude_outside": out} for a, out in product((-0.75, -0.5), (0, 1))
    ]
    modes += [mode | {"antialias": 1} for mode in modes]
    modes += [
        {"mode": "nearest", "nearest_mode": name}
        for name in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ]
    for mode, coordinates in product(modes, _ONNX_COORDINATES):
        yield {
            "framework": "onnx",
            "opset": 19,
            "input": input,
            "sizes": output,
            "coordinate_transformation_mode": coordinates,
            **mode,
        }
