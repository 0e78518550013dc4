"""A `torch.nn.Module` or an `ExportedProgram` as a source."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from halfpixel import progress
from halfpixel.convert.planning.plan import Target
from halfpixel.convert.sites import Export
from halfpixel.convert.sources.programs import running
from halfpixel.convert.sources.source import Interface, Request, Source, Watcher, as_array, named_examples
from halfpixel.convert.sources.torch.signature import Arguments
from halfpixel.convert.sources.torch.tensors import to_tensor
from halfpixel.convert.sources.torch.watching import run_watched
from halfpixel.errors import HalfpixelError, failing_as, require
from halfpixel.resize.declaration import Tensors, Values
from halfpixel.resize.shapes import Dim, DType, TensorSpec, Variable

_LOGGERS = ("torch", "torch.onnx", "torch.export", "torch._export", "torch._dynamo", "torch._subclasses", "torch.fx")
_LOGGERS += ("torch.fx.experimental.symbolic_shapes", "onnxscript", "onnx_ir", "transformers")  # type: ignore[assignment]


def load(source: Any, request: Request, label: str) -> Source:
    if isinstance(source, torch.export.ExportedProgram):
        return Program(source, request, label)
    if isinstance(source, torch.jit.ScriptModule):
        raise HalfpixelError(
            f"{label} is TorchScript, which PyTorch's exporter doesn't take; give the original nn.Module"
        )
    if not isinstance(source, torch.nn.Module):
        raise HalfpixelError(f"{label} is not a torch.nn.Module or an ExportedProgram")
    return Module(source, request, label)


def load_program(path: Path, request: Request) -> Source:
    progress.step(f"Loading {path}")
    if not zipfile.is_zipfile(path):
        raise HalfpixelError(f"{path} is cut short or not a .pt2 archive; save it again with torch.export.save")
    with (
        progress.quietly(*_LOGGERS),
        failing_as(f"{path} is not a program from torch.export.save"),
        path.open("rb") as file,
    ):
        program = torch.export.load(file)
    return Program(program, request, str(path))


def _exporter() -> Any:
    require("onnxscript", "halfpixel[torch]", purpose="exporting a PyTorch model")
    from halfpixel.convert.sources.torch import exporting

    return exporting


class _Torch(Source):
    def _outputs(self, result: Any) -> dict[str, Any]:
        return self.named_outputs(result, torch.is_tensor)

    def _tensors(self, inputs: Tensors, model: Any) -> list[Any]:
        device = next((parameter.device for parameter in model.parameters()), "cpu")
        return [to_tensor(inputs[name]).to(device) for name in self.declaration.specs]

    def _varying_axes(self) -> list[dict[int, Any]]:
        """The exporter is told only which axes vary. What it assumes about them is held to the declaration later."""
        specs = self.declaration.specs.values()
        return [{axis: torch.export.Dim.AUTO for axis, dim in enumerate(spec.dims) if dim.variable} for spec in specs]

    def _traced_inputs(self) -> Tensors:
        """The exporter takes a size of 1 for a constant, and sizes that are equal by chance may hide a branch."""
        declaration = self.declaration
        values: Values = declaration.values_of(self.examples) if self.examples else declaration.preferred()
        wanted: Values = {}
        for name, variable in declaration.variables.items():
            nearest = sorted(
                range(max(variable.low, 2, values[name] - 8), (variable.high or values[name] + 8) + 1)[:17],
                key=lambda v: abs(v - values[name]),
            )
            wanted[name] = next((value for value in nearest if value not in wanted.values()), nearest[0])
        return self.examples if self.examples and wanted == values else declaration.seeded_inputs(wanted, seed=0)


class Module(_Torch):
    def __init__(self, model: Any, request: Request, label: str) -> None:
        # torch.compile and DataParallel only wrap the model.
        while isinstance(model, torch.nn.DataParallel) or hasattr(model, "_orig_mod"):
            model = model.module if isinstance(model, torch.nn.DataParallel) else model._orig_mod
        self._model, self._request, self.label = model, request, label
        self._arguments, examples = Arguments.of(model.forward, request)
        interface = Interface.of(request, dict.fromkeys(self._arguments.slots), examples)
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        exporting, source = _exporter(), self
        names: list[str] = []

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = source._model

            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                outputs = source._outputs(source._arguments.call(self.model, inputs))
                names[:] = outputs
                return tuple(outputs.values())

        progress.step(f"Tracing {self.label}")
        inputs = self._traced_inputs()
        with progress.quietly(*_LOGGERS), _evaluating(self._model), torch.no_grad():
            try:
                with running(f"exporting {self.label}"):
                    tensors = tuple(self._tensors(inputs, self._model))
                    program = torch.export.export(
                        Flat(), tensors, dynamic_shapes=(tuple(self._varying_axes()),), strict=False
                    )
            except HalfpixelError:
                # If the model doesn't even run on these inputs, that is the better message.
                self.run(inputs)
                raise
            return exporting.to_export(program, self.declaration, names, opset, "model")  # type: ignore[no-any-return]

    def run(self, inputs: Tensors, watcher: Watcher | None = None) -> Tensors:
        tensors = self._tensors(inputs, self._model)

        def call() -> Any:
            return self._arguments.call(self._model, tensors)

        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with (
            progress.quietly(*_LOGGERS),
            _evaluating(self._model),
            torch.no_grad(),
            running(f"{self.label} on {shapes}"),
        ):
            result = (
                run_watched(self._model, watcher, call, sizes_vary=bool(self.declaration.variables))
                if watcher
                else call()
            )
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}


class Program(_Torch):
    def __init__(self, program: Any, request: Request, label: str) -> None:
        self._program, self._request, self.label = program, request, label
        self._require_eval_mode()
        placeholders = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
        arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        self._leaves = [getattr(argument, "value", placeholders.get(argument.name)) for argument in arguments]
        fakes = {
            a.name: leaf for a, leaf in zip(arguments, self._leaves, strict=True) if isinstance(leaf, torch.Tensor)
        }
        own = {
            name: TensorSpec(DType.named(str(x.dtype)), tuple(self._dim(n, axis) for axis, n in enumerate(x.shape)))
            for name, x in fakes.items()
        }
        examples = request.examples
        if examples is None and request.shapes is None and program.example_inputs is not None:
            examples = program.example_inputs
        if isinstance(examples, tuple | list):
            examples = [leaf for leaf in pytree.tree_leaves(examples) if hasattr(leaf, "shape")]
        interface = Interface.of(request, own, named_examples(Request(examples, None, request.input_names), list(own)))
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        returned = next(node for node in self._program.graph.nodes if node.op == "output").args[0]
        pairs = zip(self._program.graph_signature.output_specs, returned, strict=True)
        leaves = [
            torch.zeros(0) if type(spec.arg).__name__ == "TensorArgument" else None
            for spec, _ in pairs
            if spec.kind.name == "USER_OUTPUT"
        ]
        names = list(self._outputs(pytree.tree_unflatten(leaves, self._program.call_spec.out_spec)))
        with progress.quietly(*_LOGGERS):
            return _exporter().to_export(self._exportable(), self.declaration, names, opset, "")  # type: ignore[no-any-return]

    def run(self, inputs: Tensors, watcher: Watcher | None = None) -> Tensors:
        with progress.quietly(*_LOGGERS), torch.no_grad(), running(self.label):
            module = self._module
            leaves = self._with_constants(self._tensors(inputs, module))

            def call() -> Any:
                # The interpreter knows which node runs, and so where each came from.
                flat = torch.fx.Interpreter(module).run(*leaves, enable_io_processing=False)
                return pytree.tree_unflatten(flat, self._program.call_spec.out_spec)

            result = (
                run_watched(module, watcher, call, sizes_vary=bool(self.declaration.variables)) if watcher else call()
            )
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}

    def _exportable(self) -> Any:
        """A loaded program with a size such as 14*H can't be decomposed any more, so it is traced again."""
        sizes = [size for leaf in self._leaves if isinstance(leaf, torch.Tensor) for size in leaf.shape]
        if all(size.node.expr.is_Atom for size in sizes if isinstance(size, torch.SymInt)):
            return self._program
        tensors = self._tensors(self._traced_inputs(), self._module)
        dynamic = torch.export.ShapesCollection()
        for tensor, axes in zip(tensors, self._varying_axes(), strict=True):
            dynamic[tensor] = axes
        args, kwargs = pytree.tree_unflatten(self._with_constants(tensors), self._program.call_spec.in_spec)
        with running(f"exporting {self.label}"):
            return torch.export.export(self._module, args, kwargs, dynamic_shapes=dynamic)

    def _with_constants(self, tensors: list[Any]) -> list[Any]:
        remaining = iter(tensors)
        return [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]

    @cached_property
    def _module(self) -> Any:
        return self._program.module(check_guards=False)

    def _dim(self, size: Any, axis: int) -> Dim:
        if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
            return Dim(int(size))
        factor, symbol = size.node.expr.as_coeff_Mul()
        if not symbol.is_Symbol:
            factor, symbol = 1, size.node.expr
        bounds = self._program.range_constraints[symbol]
        # The exporter starts every range at 2, and a batch of one works all the same.
        low = 1 if axis == 0 and bounds.lower <= 2 else max(1, int(bounds.lower))
        return Dim(
            int(factor),
            Variable(
                str(symbol) if symbol.is_Symbol else "", low, int(bounds.upper) if bounds.upper.is_Integer else None
            ),
        )

    def _require_eval_mode(self) -> None:
        for node in self._program.graph.nodes:
            formals = getattr(getattr(node.target, "_schema", None), "arguments", [])
            given = {formal.name: value for formal, value in zip(formals, node.args, strict=False)} | node.kwargs
            drops, learns = given.get("train") and given.get("p"), given.get("training") and given.get("running_mean")
            if drops or learns:
                raise HalfpixelError(
                    f"{self.label} was exported in training mode ({node.target}); call model.eval() and export it again"
                )


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Eval mode. Each module's own flag is put back afterwards, and so is any buffer that the model wrote to."""
    flags = [(module, module.training) for module in model.modules()]
    buffers = [(buffer, buffer._version, buffer.clone()) for buffer in model.buffers() if not buffer.is_inference()]
    for module, _ in flags:
        module.training = False
    try:
        yield
    finally:
        for module, training in flags:
            module.training = training
        for buffer, version, content in buffers:
            if buffer._version != version:
                buffer.detach().copy_(content)
