"""What each target accepts and how it computes, as data. Nothing else asks which target it is given."""

from collections.abc import Mapping
from dataclasses import dataclass

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.mappings import onnx, tensorrt
from halfpixel.resize.coordinates import Stepping
from halfpixel.shapes.specs import DType


@dataclass(frozen=True, kw_only=True)
class ResizeSupport:
    """Which ONNX Resize nodes a target takes, and how it reads them."""

    types: frozenset[DType]
    coordinate_modes: frozenset[str]
    has_antialias: bool
    has_aspect_policies: bool
    takes_computed_scales: bool
    takes_computed_sizes_in_branches: bool
    # `axes` beside constant `sizes`, on an input whose shape varies.
    takes_axes_on_varying_shapes: bool
    takes_integer_coefficient: bool
    # For each mode that has such a limit: how many of the innermost axes it can resize.
    innermost_axes: Mapping[str, int]
    # False where a layer may step by `n / o` although a scale is given.
    follows_given_scale: bool
    # Where only the formulas are documented: each order of float32 roundings that a kernel may use, likeliest first.
    possible_steppings: tuple[Stepping, ...]
    # The modes whose kernel, without antialias, is so slow that a repair replaces it.
    slow_modes: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Which of several exact forms runs fastest on a target."""

    # An exact native node wins whatever the cost model says, since the model's prices are those of a CPU.
    prefers_native_nodes: bool
    # Single elements are gathered as fast as whole rows, so an axis is not turned to the front for a Gather.
    gathers_elements_fast: bool
    # Up to this many taps, a Gather and a Mul for each fuse into one kernel.
    unrolled_taps: int
    # Fixed-point weights are split into bytes, so that a float MatMul can sum them.
    sums_integers_in_floats: bool
    # How many gathered elements a band takes at a time.
    chunk_elements: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Target:
    """Where a graph must be exact. Every target's graph is exact on ONNX Runtime too."""

    name: str
    title: str
    has_float64: bool
    has_uint8_between_layers: bool
    # An If with a branch that can't run at the other's sizes.
    has_uneven_if: bool
    # An If around a Resize, inside a branch or a loop.
    has_nested_if: bool
    # A Loop whose body slices at places that hang on data.
    has_slicing_loops: bool
    # It works out on its own that a computed size is positive.
    bounds_sizes: bool
    # A DequantizeLinear of int32, as a quantised bias has.
    has_integer_biases: bool
    # No operator needs the rules of `convert/rewrites/`.
    has_every_operator: bool
    # The operators that it has in float32, and not in each of these types.
    lacking: Mapping[DType, frozenset[str]]
    # Its graphs become engines, so TensorRT's parser audits them.
    builds_engines: bool
    resize: ResizeSupport
    tuning: Tuning

    def __str__(self) -> str:
        return self.title

    def __repr__(self) -> str:
        return f"<target {self.name}>"


ONNXRUNTIME = Target(
    name="onnxruntime",
    title="ONNX Runtime",
    has_float64=True,
    has_uint8_between_layers=True,
    has_uneven_if=True,
    has_nested_if=True,
    has_slicing_loops=True,
    bounds_sizes=True,
    has_integer_biases=True,
    has_every_operator=True,
    lacking={},
    builds_engines=False,
    resize=ResizeSupport(
        types=frozenset(DType),
        coordinate_modes=frozenset(onnx.ALIGNMENTS),
        has_antialias=True,
        has_aspect_policies=True,
        takes_computed_scales=True,
        takes_computed_sizes_in_branches=True,
        takes_axes_on_varying_shapes=True,
        takes_integer_coefficient=True,
        innermost_axes={},
        follows_given_scale=True,
        possible_steppings=(),
        slow_modes=frozenset({"cubic"}),
    ),
    tuning=Tuning(
        prefers_native_nodes=False,
        gathers_elements_fast=False,
        unrolled_taps=0,
        sums_integers_in_floats=True,
        # What stays in a core's cache.
        chunk_elements=1 << 17,
    ),
)

# The rewrites of the last four compute in float32.
_ONLY_FLOAT32 = frozenset({"Celu", "MeanVarianceNormalization", "AffineGrid", "Det", "DFT", "STFT"})
_NO_BFLOAT16 = frozenset(
    {"ConvTranspose", "DeformConv", "GlobalLpPool", "HardSwish", "LpNormalization", "LpPool", "Mish", "Shrink"}
)

TENSORRT = Target(
    name="tensorrt",
    title="TensorRT",
    # Its parser takes float64, and silently computes it in float32.
    has_float64=False,
    has_uint8_between_layers=False,
    has_uneven_if=False,
    has_nested_if=False,
    has_slicing_loops=False,
    bounds_sizes=False,
    has_integer_biases=False,
    has_every_operator=False,
    lacking={DType.F16: _ONLY_FLOAT32, DType.BF16: _ONLY_FLOAT32 | _NO_BFLOAT16},
    builds_engines=True,
    resize=ResizeSupport(
        types=frozenset({DType.F16, DType.BF16, DType.F32, DType.S8}),
        coordinate_modes=tensorrt.COORDINATE_MODES,
        has_antialias=False,
        has_aspect_policies=False,
        takes_computed_scales=False,
        takes_computed_sizes_in_branches=False,
        takes_axes_on_varying_shapes=False,
        # Its parser reads an integer `cubic_coeff_a` as zero.
        takes_integer_coefficient=False,
        innermost_axes=tensorrt.INNERMOST_AXES,
        follows_given_scale=False,
        possible_steppings=(Stepping.RATIO, Stepping.DIVIDED, Stepping.INVERTED, Stepping.FUSED),
        slow_modes=frozenset(),
    ),
    tuning=Tuning(
        prefers_native_nodes=True,
        gathers_elements_fast=True,
        unrolled_taps=2,
        sums_integers_in_floats=False,
        # What is worth a kernel launch.
        chunk_elements=1 << 19,
    ),
)


def target_named(name: str) -> Target:
    """The target that the user calls `name`, in any letter case."""
    targets = {target.name: target for target in (TENSORRT, ONNXRUNTIME)}
    if str(name).lower() not in targets:
        raise HalfpixelError(f"unknown target '{name}'; {suggest(name, targets)}")
    return targets[name.lower()]
