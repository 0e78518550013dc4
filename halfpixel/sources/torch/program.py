"""An `ExportedProgram`, or its `.pt2` file, as a source."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.operators import Location
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch import fx, internals
from halfpixel.sources.torch.base import TorchSource, quietly
from halfpixel.sources.torch.observing import observing
from halfpixel.sources.torch.tensors import cast, device_of, to_tensor
from halfpixel.sources.user_code import running


def load_program(path: Path, request: Request) -> Source:
    """A file from `torch.export.save`."""
    progress.step(f"Loading {path}")
    if not zipfile.is_zipfile(path):
        raise HalfpixelError(f"{path} is cut short or not a .pt2 archive; save it again with torch.export.save")
    with quietly(), failing_as(f"{path} is not a program from torch.export.save"), path.open("rb") as file:
        program = torch.export.load(file)
    return ProgramSource(program, request, str(path))


class ProgramSource(TorchSource):
    """A program. Its own ranges are the declaration, unless the user gives one."""

    def __init__(self, program: Any, request: Request, label: str) -> None:
        _require_eval_mode(program, label)
        self._program = program
        leaves = _user_leaves(program)
        self._leaves = list(leaves.values())
        own = {name: self._spec(leaf) for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
        examples = request.examples if request.states_inputs else program.example_inputs
        if isinstance(examples, tuple):
            examples = tuple(leaf for leaf in internals.leaves(examples) if hasattr(leaf, "shape"))
        super().__init__(label, request, Interface.of_flat(replace(request, examples=examples), own))

    def export(self, opset: int) -> Export:
        pinned = self._pinned()

        def call(tensors: Sequence[Any]) -> Any:
            # The new program's nodes keep the modules and the lines of this one's.
            with torch.fx.traceback.preserve_node_meta():
                return self._called(_Interpreter(self._module), tensors, pinned)

        # Where its guards fail, the model that it came from may have done something else.
        return self._export(
            opset, self._module, call, pinned=list(pinned.values()), must_take_all=self.request.shapes is not None
        )

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with quietly(), torch.no_grad(), running(f"{self.label} on {shapes}"):
            interpreter = _Interpreter(self._module)
            with observing(observer, interpreter.locate, sizes_vary=bool(self.declaration.variables)):
                result = self._called(interpreter, self._tensors(inputs, self._module), self._pinned())
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}

    def _called(self, interpreter: "_Interpreter", tensors: Sequence[Any], pinned: Mapping[str, Any]) -> Any:
        arguments = replace(self.interface, pinned=pinned).arguments(tensors, cast)
        flat = interpreter.run(*self._with_constants(arguments), enable_io_processing=False)
        return internals.unflatten(flat, self._program.call_spec.out_spec)

    def _pinned(self) -> dict[str, Any]:
        return {name: to_tensor(x).to(device_of(self._module)) for name, x in self.interface.pinned.items()}

    def _with_constants(self, tensors: Sequence[Any]) -> list[Any]:
        """All of the program's arguments: these tensors, and what else it was exported with."""
        remaining = iter(tensors)
        return [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]

    @cached_property
    def _module(self) -> Any:
        return self._program.module()

    def _spec(self, fake: Any) -> TensorSpec:
        return TensorSpec(DType.named(str(fake.dtype)), tuple(self._dim(n, axis) for axis, n in enumerate(fake.shape)))

    def _dim(self, size: Any, axis: int) -> Dim:
        """A length with the range that the program states for it."""
        if not isinstance(size, torch.SymInt) or internals.expression_of(size).is_number:
            return Dim(int(size))
        expression = internals.expression_of(size)
        factor, symbol = expression.as_coeff_Mul()
        if not symbol.is_Symbol:
            factor, symbol = 1, expression
        bounds = self._program.range_constraints[symbol]
        # The exporter starts every range at 2, and a batch of one works all the same.
        low = 1 if axis == 0 and bounds.lower <= 2 else max(1, int(bounds.lower))
        high = int(bounds.upper) if bounds.upper.is_Integer else None
        return Dim(int(factor), Variable(str(symbol) if symbol.is_Symbol else "", low, high))


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a program node by node, and so knows where in the original model the running call was."""

    def run_node(self, node: Any) -> Any:
        self._running = node
        return super().run_node(node)

    def locate(self) -> Location:
        return fx.location_of(self._running)


def _user_leaves(program: Any) -> dict[str, Any]:
    """Each argument by name: a fake tensor, or the constant that the program was exported with."""
    fakes = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    return {argument.name: getattr(argument, "value", fakes.get(argument.name)) for argument in arguments}


def _require_eval_mode(program: Any, label: str) -> None:
    """A program keeps the mode that it was exported in."""
    for node in program.graph.nodes:
        given = internals.arguments_of(node)
        drops_out = given.get("train") and given.get("p")
        updates_statistics = given.get("training") and given.get("running_mean")
        if drops_out or updates_statistics:
            raise HalfpixelError(
                f"{label} was exported in training mode ({node.target}); call model.eval() and export it again"
            )
