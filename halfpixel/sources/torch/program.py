"""An `ExportedProgram`, or its `.pt2` file, as a source."""

import zipfile
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.operators import Location
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source
from halfpixel.sources.torch.base import TorchSource, quietly
from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.internals import modules
from halfpixel.sources.torch.internals.dispatch import bound_arguments, is_operator
from halfpixel.sources.torch.locations import Locator
from halfpixel.sources.torch.tensors import cast, device_of, to_tensor
from halfpixel.sources.user_code import line_in

_LOST = "PyTorch has decomposed a resize into plain arithmetic, which is converted as it is; save the .pt2 undecomposed"

_RUNNING: ContextVar[fx.Node | None] = ContextVar("running node", default=None)


def load_program(path: Path, request: Request) -> Source:
    """A file from `torch.export.save`."""
    progress.stage(f"Loading {path}")
    if not zipfile.is_zipfile(path):
        raise HalfpixelError(f"{path} is cut short or not a .pt2 archive; save it again with torch.export.save")
    with quietly(), failing_as(f"{path} is not a program from torch.export.save"), path.open("rb") as file:
        program = torch.export.load(file)
    return ProgramSource(program, request, str(path))


class ProgramSource(TorchSource):
    """A program. Its own ranges are the declaration, unless the user gives one."""

    def __init__(self, program: ExportedProgram, request: Request, label: str) -> None:
        _require_eval_mode(program, label)
        self._program = program
        # Where its guards fail, the model that it came from may have done something else.
        self._must_take_all = request.shapes is not None
        leaves = _user_leaves(program)
        self._leaves = list(leaves.values())
        own = {name: self._spec(leaf) for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}
        examples = request.examples if request.states_inputs else program.example_inputs
        if isinstance(examples, tuple):
            examples = tuple(leaf for leaf in modules.leaves(examples) if hasattr(leaf, "shape"))
        super().__init__(label, request, Interface.of_flat(replace(request, examples=examples), own))

    def export(self, opset: int) -> Export:
        export = super().export(opset)
        has_lost_resize = any(map(_is_rest_of_resize, self._program.graph.nodes))
        return replace(export, notes=[*export.notes, _LOST]) if has_lost_resize else export

    def _users_module(self) -> torch.nn.Module:
        return self._program.module()

    def _prepare(self, module: torch.nn.Module) -> Locator:
        return _Interpreter.locate

    def _call(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        pinned = {name: to_tensor(x).to(device_of(module)) for name, x in self.interface.pinned.items()}
        given = iter(replace(self.interface, pinned=pinned).arguments(tensors, cast))
        # The other arguments are the constants that it was exported with.
        arguments = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        flat = _Interpreter(module).run(*arguments, enable_io_processing=False)
        return modules.unflatten(flat, self._program.call_spec.out_spec)

    def _spec(self, fake: torch.Tensor) -> TensorSpec:
        return TensorSpec(DType.named(str(fake.dtype)), tuple(self._dim(n, axis) for axis, n in enumerate(fake.shape)))

    def _dim(self, size: int | torch.SymInt, axis: int) -> Dim:
        """A length with the range that the program states for it."""
        if not isinstance(size, torch.SymInt) or size.node.expr.is_number:
            return Dim(int(size))
        factor, symbol = size.node.expr.as_coeff_Mul()
        if not symbol.is_Symbol:
            factor, symbol = 1, size.node.expr
        bounds = self._program.range_constraints[symbol]
        # The exporter starts every range at 2, and a batch of one works all the same.
        low = 1 if axis == 0 and bounds.lower <= 2 else max(1, int(bounds.lower))
        high = int(bounds.upper) if bounds.upper.is_Integer else None
        return Dim(int(factor), Variable(str(symbol) if symbol.is_Symbol else "", low, high))


class _Interpreter(fx.Interpreter):  # type: ignore[misc]
    """Runs a program node by node, and so knows where in the original model the running call was."""

    def run_node(self, node: fx.Node) -> Any:
        token = _RUNNING.set(node)
        try:
            return super().run_node(node)
        finally:
            _RUNNING.reset(token)

    def get_attr(self, target: str, args: Sequence[Any], kwargs: Any) -> Any:
        found = super().get_attr(target, args, kwargs)
        return _Interpreter(found).run if isinstance(found, fx.GraphModule) else found

    def call_function(self, target: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """A program holds the body of a `with` block as a function of its own."""
        if name_of(target) == "wrap_with_set_grad_enabled":
            return args[1](*args[2:])
        if name_of(target) == "wrap_with_autocast":
            with torch.autocast(*args[:4]):
                return args[4](*args[5:])
        return super().call_function(target, args, kwargs)

    @staticmethod
    def locate() -> Location:
        """The module and the line that the running node came from."""
        meta = getattr(_RUNNING.get(), "meta", {})
        paths = [path for path, _ in meta.get("nn_module_stack", {}).values()]
        return Location(paths[-1] if paths else "", line_in(meta.get("stack_trace") or ""))


def _user_leaves(program: ExportedProgram) -> dict[str, Any]:
    """Each argument by name: a fake tensor, or the constant that the program was exported with."""
    fakes = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    arguments = [spec.arg for spec in program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    return {argument.name: getattr(argument, "value", fakes.get(argument.name)) for argument in arguments}


def is_training_call(arguments: Mapping[str, Any]) -> bool:
    """Whether an operator with these arguments drops values out, or updates its statistics."""
    drops_out = arguments.get("train") and arguments.get("p")
    return bool(drops_out or (arguments.get("training") and arguments.get("running_mean") is not None))


def _require_eval_mode(program: ExportedProgram, label: str) -> None:
    """A program keeps the mode that it was exported in."""
    for node in program.graph.nodes:
        given = bound_arguments(node.target, node.args, node.kwargs) if is_operator(node.target) else {}
        if is_training_call(given):
            raise HalfpixelError(
                f"{label} was exported in training mode ({node.target}); call model.eval() and export it again"
            )


def _is_rest_of_resize(node: fx.Node) -> bool:
    """Whether the node is the indexing that a decomposed resize comes down to."""
    origins = [node.meta.get(key) for key in ("torch_fn", "from_node")]
    return node.op == "call_function" and "index" in str(node.target) and "upsample" in str(origins)
