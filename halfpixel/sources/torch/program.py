"""An `ExportedProgram`, or its `.pt2` file, as a source."""

import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, as_array, named_examples
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch.base import TorchSource, exporter, quietly
from halfpixel.sources.torch.observing import run_observed
from halfpixel.sources.user_code import running


def load(path: Path, request: Request) -> Source:
    progress.step(f"Loading {path}")
    if not zipfile.is_zipfile(path):
        raise HalfpixelError(f"{path} is cut short or not a .pt2 archive; save it again with torch.export.save")
    with (
        quietly(),
        failing_as(f"{path} is not a program from torch.export.save"),
        path.open("rb") as file,
    ):
        program = torch.export.load(file)
    return ProgramSource(program, request, str(path))


class ProgramSource(TorchSource):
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
        with quietly():
            return exporter().to_export(self._exportable(), self.declaration, names, opset, "")  # type: ignore[no-any-return]

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        with quietly(), torch.no_grad(), running(self.label):
            module = self._module
            leaves = self._with_constants(self._tensors(inputs, module))

            def call() -> Any:
                # The interpreter knows which node runs, and so where each came from.
                flat = torch.fx.Interpreter(module).run(*leaves, enable_io_processing=False)
                return pytree.tree_unflatten(flat, self._program.call_spec.out_spec)

            result = (
                run_observed(module, observer, call, sizes_vary=bool(self.declaration.variables))
                if observer
                else call()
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
