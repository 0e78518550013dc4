"""Read what a resize means, for the marker that stands for it in the graph."""

from fractions import Fraction

from halfpixel.errors import located
from halfpixel.graph.operators import Location, MarkedMaxPool, MarkedOperator, MarkedResize, OperandInput
from halfpixel.mappings.torch import upsample
from halfpixel.resize.sizes import ByScale, Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sizes.formulas import Formula, Op, Size, is_data_dependent
from halfpixel.sizes.lengths import dim_of
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.steps import ResizeStep
from halfpixel.sources.torch.resize_operators import describe, is_global_pool
from halfpixel.sources.torch.values import meta_of


class ResizeReader:
    """Reads the resizes of a graph that serves one path."""

    def __init__(self, path: BranchPath) -> None:
        self._path = path
        self._dims: dict[Size, Dim] = {}

    def read(self, step: ResizeStep, location: Location) -> tuple[MarkedOperator, list[Size]]:
        """The operator, and the sizes that its marker takes as further inputs."""
        meta, count = meta_of(step.input), len(step.scales)
        spec = TensorSpec(DType.named(str(meta.dtype)), tuple(map(self._dim, meta.shape)))
        scales = [None if scale is None else self._path.simplified(scale) for scale in step.scales]
        is_by_scale = step.is_by_scale and not any(isinstance(scale, Formula) for scale in scales)
        sizes: list[Size] = []
        inputs: list[OperandInput] = []

        def operand(size: Size, dtype: DType, dim: Dim = UNKNOWN) -> Operand:
            sizes.append(size)
            inputs.append(OperandInput(len(sizes), dtype=dtype))
            return Operand(len(sizes) - 1, dim)

        rules: list[SizeRule] = []
        for n, o, scale in zip(meta.shape[-count:], step.result.meta.shape[-count:], scales, strict=True):
            dim = self._dim(o)
            if is_by_scale:
                rules.append(ByScale(float(scale)))  # type: ignore[arg-type]
            elif scale is None and dim.size is None and (ratio := self._ratio(o, n)):
                rules.append(Proportional(ratio))
            elif isinstance(scale, Formula):
                step_size = operand(_step_size(scale, step.mode), DType.F32)
                rules.append(ToSize(dim.size or operand(o, DType.S64, dim), step=step_size))
            else:
                rules.append(ToSize(dim.size or operand(o, DType.S64, dim), scale))

        windows = "area" if step.mode == "max" else step.mode
        with located(str(location) or "the model"):
            resize = upsample(spec, rules, windows, step.align_corners, step.antialias, step.is_channels_last)
        if step.mode == "max":
            return MarkedMaxPool(resize, "adaptive max pooling", location, tuple(inputs)), sizes
        call = describe(step.mode, step.align_corners, step.antialias, scales if is_by_scale else None)  # type: ignore[arg-type]
        is_mean = is_global_pool(step.mode, (resize.output.dims[axis.index].size for axis in resize.axes))
        return MarkedResize(resize, call, location, tuple(inputs), is_global_pool=is_mean), sizes

    def _dim(self, length: Size) -> Dim:
        if length not in self._dims:
            self._dims[length] = dim_of(self._path.algebra, length, self._path.condition)
        return self._dims[length]

    def _ratio(self, o: Size, n: Size) -> Fraction | None:
        """`o / n`, if that is the same at every size."""
        if is_data_dependent(o) or is_data_dependent(n):
            return None
        ratio = Fraction(int(self._path.at_witness(o)), int(self._path.at_witness(n)))
        return ratio if self._path.has_equal(o * ratio.denominator, n * ratio.numerator) else None


def _step_size(scale: Formula, mode: str) -> Size:
    """Input pixels per output pixel. For nearest its last bit decides ties, so it is rounded as the kernel does."""
    step: Size = 1.0 / scale
    return Op.FLOAT32(step) if mode.startswith("nearest") else step
