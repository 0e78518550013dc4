"""A JAX function or a Flax module as a source."""

import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from onnx_ir.passes.common import InlinePass

from halfpixel import progress
from halfpixel.errors import HalfpixelError, require
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends
from halfpixel.graph.operators import Location
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.export import Export, require_converted
from halfpixel.sources.interface import Interface, named_examples, parameter_names
from halfpixel.sources.jax import marking
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.user_code import running

_LOGGERS = ("jax", "jax2onnx", "absl", "onnx_ir")


class JaxSource(Source):
    def __init__(self, function: Any, request: Request, label: str) -> None:
        self._function, self._request, self.label = _for_inference(function, label), request, label
        names = parameter_names(function, request, None)
        interface = Interface.of(request, dict.fromkeys(names), named_examples(request, names))
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        names: list[str] = []
        found: list[tuple[marking.ResizeArguments, Any]] = []

        def flat(*arrays: Any) -> tuple[Any, ...]:
            outputs = self._named(self._function(*arrays))
            names[:] = outputs
            return tuple(outputs.values())

        progress.step(f"Exporting {self.label} to ONNX")
        scope = jax.export.SymbolicScope()
        symbols = {
            name: jax.export.symbolic_shape(f"v{i}", scope=scope)[0]
            for i, name in enumerate(self.declaration.variables)
        }
        inputs = [
            jax.ShapeDtypeStruct(spec.shape_at(symbols), spec.dtype.numpy) for spec in self.declaration.specs.values()
        ]
        with progress.quietly(*_LOGGERS):
            jax2onnx = require("jax2onnx", "halfpixel[jax]", purpose="exporting a JAX function")
            with running(f"exporting {self.label}"), marking.marked(found) as wrap:
                model = jax2onnx.to_onnx(wrap(flat), inputs, opset=opset, return_mode="ir")
        InlinePass()(model)
        model.opset_imports[markers.MARKER_DOMAIN] = 1
        require_converted(model)
        name_ends(model, list(self.declaration.specs), names)
        return Export(
            model,
            {node: marking.site_of(node, *found[node.attributes["site"].as_int()]) for node in markers.markers(model)},
        )

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        watching = (
            marking.intercepting(partial(_watched, observer.resize)) if observer and observer.resize else nullcontext()
        )
        # An accelerator's default for matrix products is far below float32.
        with progress.quietly(*_LOGGERS), running(self.label), watching, jax.default_matmul_precision("highest"):
            result = self._function(*(jax.numpy.asarray(inputs[name]) for name in self.declaration.specs))
            outputs = {name: np.asarray(y) for name, y in self._named(result).items()}
            jax.effects_barrier()
        return outputs

    def _named(self, result: Any) -> dict[str, Any]:
        return self.named_outputs(result, lambda leaf: isinstance(leaf, jax.Array))


def _for_inference(function: Any, label: str) -> Any:
    nnx, linen = sys.modules.get("flax.nnx"), sys.modules.get("flax.linen")
    if nnx and isinstance(function, nnx.Module):
        function = nnx.clone(function)
        function.eval()
    if linen and isinstance(function, linen.Module):
        if function.scope is None:
            raise HalfpixelError(f"{label} is a Linen module without its variables; give module.bind(variables)")
        module, variables = function.unbind()
        return partial(module.apply, variables)
    return function


def _watched(
    tell: Callable[[ObservedCall], None], call: marking.ResizeArguments, real: Callable[..., Any], arrays: Sequence[Any]
) -> Any:
    def seen(y: Any, x: Any, *others: Any) -> None:
        def rerun(probe: np.ndarray) -> np.ndarray:
            with jax.default_matmul_precision("highest"):
                return np.asarray(real(probe, *others))

        tell(ObservedCall(Location(line=call.line), str(call), np.asarray(x), np.asarray(y), rerun))

    y = real(*arrays)
    jax.debug.callback(seen, y, *arrays, ordered=True)
    return y
