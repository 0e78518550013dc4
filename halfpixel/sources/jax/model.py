"""A JAX function or a Flax module as a source."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from halfpixel import progress
from halfpixel.errors import HalfpixelError
from halfpixel.graph.editing import name_ends
from halfpixel.graph.operators import Location
from halfpixel.mappings.jax import image_resize
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import ToSize
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sizes.formulas import all_of
from halfpixel.sizes.paths import BranchPath, PathRecorder
from halfpixel.sources.confirming import confirm_outputs
from halfpixel.sources.export import Export, ShapeGuard, require_converted
from halfpixel.sources.interface import Interface
from halfpixel.sources.jax import internals
from halfpixel.sources.jax.marking import export_marked, trace
from halfpixel.sources.parameters import by_position, parameter_names
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source
from halfpixel.sources.user_code import calling_line, running
from halfpixel.sources.widest_path import WidestPath, widest_path

# The budget for confirming a trace, in equations over all sizes: JAX compiles each one anew for each size.
_EQUATIONS_RUN, _LEAST_SIZES = 48, 2
_LOGGERS = ("jax", "jax2onnx", "absl", "onnx_ir")


class JaxSource(Source):
    """A function of arrays, or a Flax module that has its variables."""

    def __init__(self, function: Callable[..., object], request: Request, label: str) -> None:
        names = parameter_names(function, request)
        self._function = by_position(_for_inference(function, label), names, function)
        self._output_names: list[str] = []
        super().__init__(label, request, Interface.of_flat(request, dict.fromkeys(names)))

    def branch_paths(self) -> Sequence[BranchPath]:
        return self._widest.all_paths

    def export(self, opset: int) -> Export:
        progress.step(f"Exporting {self.label} to ONNX")
        widest, inputs = self._widest, self._abstract_inputs()
        with progress.quietly(*_LOGGERS):
            on_path = partial(self._flat, PathRecorder(widest.path, calling_line))
            model = export_marked(lambda *arrays: on_path(*arrays), inputs, opset, self.label)
            require_converted(model)
            confirmed = self._confirm(on_path, inputs, widest.path, _EQUATIONS_RUN // max(widest.trace, 1))
        name_ends(model, list(self.declaration.specs), self._output_names)
        return Export(model, guards=[*widest.guards, *self._at_length_one()], confirmed_sizes=confirmed)

    @cached_property
    def _widest(self) -> WidestPath[int]:
        """The widest path, with the number of equations in its trace."""
        inputs = self._abstract_inputs()
        with progress.quietly(*_LOGGERS):
            return widest_path(
                self, lambda recorder: trace(partial(self._flat, recorder), inputs, self.label), calling_line
            )

    def _flat(self, recorder: PathRecorder, *arrays: Any) -> tuple[Any, ...]:
        with internals.answering(recorder):
            outputs = self._named(self._call(arrays))
        self._output_names = list(outputs)
        return tuple(outputs.values())

    def _confirm(self, function: Callable[..., Any], inputs: Sequence[Any], path: BranchPath, further: int) -> int:
        """Hold the trace with symbolic sizes to the function itself. Without such sizes they are the same code."""
        variables = path.algebra.variables.values()
        if not variables:
            return 0
        with running(f"confirming the trace of {self.label}"), _in_float32(), internals.without_cached_traces():
            exported = jax.export.export(jax.jit(function))(*inputs)

        def run_trace(tensors: Tensors) -> Tensors:
            return {str(position): np.asarray(y) for position, y in enumerate(exported.call(*tensors.values()))}

        # The graph itself is tried at a length of 1.
        beyond_one = all_of(path.condition, *(variable > 1 for variable in variables))
        if path.algebra.witness(beyond_one) is None:
            return 0
        return confirm_outputs(self, replace(path, condition=beyond_one), run_trace, max(further, _LEAST_SIZES))

    def _at_length_one(self) -> list[ShapeGuard]:
        """JAX's own code, such as `squeeze`, takes it that a symbolic size is not 1."""
        preferred, guards = self.declaration.preferred(), []
        for name, variable in self.declaration.variables.items():
            if variable.low == 1:
                refusal = HalfpixelError(f"{self.label} treats a length of 1 in its own way; declare {name} from 2")
                guards.append(ShapeGuard(refusal, preferred | {name: 1}, preferred | {name: 2}))
        return guards

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        with progress.quietly(*_LOGGERS), running(self.label), _in_float32(), ExitStack() as hooks:
            if observer.resize:
                hooks.enter_context(internals.intercepting(partial(_observed, observer)))
            result = self._call([jax.numpy.asarray(inputs[name]) for name in self.declaration.specs])
            outputs = {name: np.asarray(y) for name, y in self._named(result).items()}
            # The observer is told through callbacks, which may still be on their way.
            jax.effects_barrier()
        return outputs

    def _call(self, arrays: Sequence[Any]) -> object:
        return self._function(*self.interface.arguments(arrays, lambda x, dtype: x.astype(dtype.numpy)))

    def _abstract_inputs(self) -> list[Any]:
        """The inputs' types and shapes, with a symbolic size for each of the declaration's variables."""
        scope, symbols = jax.export.SymbolicScope(), {}
        for number, name in enumerate(self.declaration.variables):
            (symbols[name],) = jax.export.symbolic_shape(f"v{number}", scope=scope)
        specs = self.declaration.specs.values()
        return [jax.ShapeDtypeStruct(spec.shape_at(symbols), spec.dtype.numpy) for spec in specs]

    def _named(self, result: object) -> dict[str, Any]:
        return self.named_outputs(result, lambda leaf: isinstance(leaf, jax.Array))


def _in_float32() -> Any:
    """Full precision for matrix products. An accelerator's default is far below float32."""
    return jax.default_matmul_precision("highest")


def _for_inference(function: Any, label: str) -> Any:
    """A Flax module as a function in eval mode. The user's module stays as it is."""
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


def _observed(
    observer: Observer,
    arguments: internals.ResizeArguments,
    real: Callable[..., Any],
    arrays: Sequence[Any],
) -> Any:
    """Run the real resize, and tell of it once its arrays have values, which under `jit` is later."""

    def seen(y: Any, x: Any, *others: Any) -> ObservedCall:
        def rerun(probe: np.ndarray) -> np.ndarray:
            with _in_float32():
                return np.asarray(real(probe, *others))

        def rules() -> Resize:
            sizes = {axis: ToSize(o) for axis, (n, o) in enumerate(zip(x.shape, y.shape, strict=True)) if n != o}
            return image_resize(TensorSpec.of(x), sizes, arguments.method, arguments.antialias)

        call = ObservedCall(Location(line=arguments.line), str(arguments), np.asarray(x), np.asarray(y), rerun)
        return call if arguments.warped else replace(call, rules=rules)

    def report(*values: Any) -> None:
        observer.told_of(seen(*values))

    y = real(*arrays)
    if isinstance(y, jax.core.Tracer):
        jax.debug.callback(report, y, *arrays, ordered=True)
        return y
    # Calls are told in their order, and an earlier one may still be on its way.
    jax.effects_barrier()
    return jax.numpy.asarray(observer.told_of(replace(seen(y, *arrays), is_replaceable=True)), y.dtype)
