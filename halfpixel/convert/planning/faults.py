"""Why a target would not compute what somebody's Resize node means, if it would not."""

from dataclasses import replace

from halfpixel.convert.planning import matching
from halfpixel.mappings import onnx
from halfpixel.runtimes.kernels import providers_without
from halfpixel.runtimes.targets import Target
from halfpixel.sources.onnx.reading import Reading


def fault_of(reading: Reading, target: Target) -> str | None:
    """The first reason for which the node must be rewritten, or None if it can stay."""
    if refused := _refused(reading, target):
        return f"{target} refuses or misreads {refused}"
    if not _has_one_meaning(reading, target):
        if reading.resize.only_copies:
            return f"the file's own Resize could pick other pixels in {target}"
        return f"{target} may step by n/o, and not by the scale"
    # Every target's graph must be right on ONNX Runtime too.
    if reading.departs_from_specification:
        return "ONNX Runtime departs from the specification"
    if not reading.has_runtime_kernel:
        return "ONNX Runtime has no kernel for these axes"
    attributes = reading.attributes
    is_filtered_image = attributes.input.rank == 4 and attributes.mode != "nearest"
    if is_filtered_image and (lacking := providers_without({axis.index for axis in reading.resize.axes})):
        return f"ONNX Runtime's {lacking[0]} provider would filter other axes"
    if attributes.mode in target.resize.slow_modes and not attributes.antialias and attributes.input.dtype.is_float:
        return f"{target}'s {attributes.mode} kernel is slow"
    return None


def _refused(reading: Reading, target: Target) -> str | None:
    """What the node has that the target's parser doesn't take."""
    attributes, encoding, spec, support = reading.attributes, reading.encoding, reading.resize.input, target.resize
    settings = attributes.settings()
    indices = sorted(axis.index for axis in reading.resize.axes)
    first_resizable = spec.rank - support.innermost_axes.get(settings.mode, spec.rank)
    if attributes.antialias and not support.has_antialias:
        return "antialias"
    if settings.coordinate_transformation_mode not in support.coordinate_modes:
        return settings.coordinate_transformation_mode
    if attributes.keep_aspect_ratio_policy != "stretch" and not support.has_aspect_policies:
        return f"keep_aspect_ratio_policy={attributes.keep_aspect_ratio_policy}"
    if encoding.has_computed_scales and not support.takes_computed_scales:
        return "scales computed at run time"
    if spec.dtype not in support.types:
        return f"a Resize on {spec.dtype}"
    if attributes.axes and encoding.has_sizes and not spec.is_fixed and not support.takes_axes_on_varying_shapes:
        return "axes with sizes on a varying shape"
    if any(index < first_resizable for index in indices):
        return f"{settings.mode} on axes {indices}"
    if encoding.has_integer_coefficient and not support.takes_integer_coefficient:
        return "an integer as cubic_coeff_a"
    return None


def _has_one_meaning(reading: Reading, target: Target) -> bool:
    """Whether every reading that the target may apply gives the node's tables."""
    if not target.resize.possible_steppings:
        return True
    resize, settings = reading.resize, reading.attributes.settings()
    if settings.nearest_mode == onnx.LEGACY_ROUNDING:
        # TensorRT's parser has no rounding that depends on the direction.
        settings = replace(settings, nearest_mode="floor")
    return all(matching.matches(resize, axis, settings, target) for axis in resize.axes)
