"""ONNX Runtime's profile, by the modules of the source."""

import re
from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from halfpixel.graph.metadata import module_path

_LISTED = 15
# What ONNX Runtime puts behind the name of a node, or of its result, that it has fused or laid out anew.
_SUFFIX = re.compile(r"([_/][^_/]*)$")


def slowest_modules(model: ir.Model, by_node: Mapping[str, float]) -> dict[str, float]:
    """The milliseconds of the slowest modules, each with its operators. A node of no module stands for itself."""
    nodes = {y.name: node for node in model.graph for y in node.outputs} | {node.name: node for node in model.graph}
    inner = {node.name for node in model.graph.all_nodes() if node.graph is not model.graph}
    times, operators = Counter[str](), dict[str, dict[str, None]]()
    for name, milliseconds in by_node.items():
        # A Loop's time holds that of its body.
        if name in inner:
            continue
        stem = name.removeprefix("fused ")
        while stem not in nodes and _SUFFIX.search(stem):
            stem = _SUFFIX.sub("", stem)
        node = nodes.get(stem)
        module = _module_of(node) if node else stem
        times[module] += milliseconds  # type: ignore[assignment]
        operators.setdefault(module, {}).update({node.op_type: None} if node else {})
    kinds = {module: ", ".join(list(names)[:3]) for module, names in operators.items()}
    return {f"{module} ({kinds[module]})" if kinds[module] else module: x for module, x in times.most_common(_LISTED)}


def _module_of(node: ir.Node) -> str:
    """Each exporter says it in its own way: in metadata, or in a name such as `/layer1/conv/Conv`."""
    scopes = re.findall(r"'([^']*)'", node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
    in_name = (node.name or "").rpartition("/")[0].strip("/")
    return module_path(node) or next(iter(scopes[-2:-1]), "") or in_name or str(node.name or node.outputs[0].name)
