"""All that we use of PyTorch's private API, and of its exporter's unwritten conventions."""

from halfpixel.sources.torch.internals.fake_tensors import (
    environment_of,
    is_fake,
    is_shape_rule,
    on_real_tensors,
    shaping_resizes_directly,
    stop_caching,
    unrecorded,
    viewing_any_strides,
)
from halfpixel.sources.torch.internals.programs import Translation, arguments_of, module_path_of, origin_of
from halfpixel.sources.torch.internals.running import (
    compiled_module,
    flatten_with_path,
    leaves,
    on_each_operator,
    unflatten,
    write_count,
)
from halfpixel.sources.torch.internals.sizes import (
    consulting,
    declare_symbol,
    expression_of,
    hangs_on_data,
    require,
    symbolic,
    traced_value_of,
)

__all__ = [
    "Translation",
    "arguments_of",
    "compiled_module",
    "consulting",
    "declare_symbol",
    "environment_of",
    "expression_of",
    "flatten_with_path",
    "hangs_on_data",
    "is_fake",
    "is_shape_rule",
    "leaves",
    "module_path_of",
    "on_each_operator",
    "on_real_tensors",
    "origin_of",
    "require",
    "shaping_resizes_directly",
    "stop_caching",
    "symbolic",
    "traced_value_of",
    "unflatten",
    "unrecorded",
    "viewing_any_strides",
    "write_count",
]
