"""A TVM Relax module as a source. TVM has no ONNX exporter, so only resizes and transposes convert."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import tvm
from tvm import relax

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as, located
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends, new_model
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.values import typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.mappings.schema import Descriptor
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, named_examples
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source

_RESIZES = ("relax.image.resize2d", "relax.image.resize3d")
_TRANSPOSE = "relax.permute_dims"


def load_module(path: Path, request: Request) -> Source:
    with failing_as(f"{path} is not a module from tvm.ir.save_json"):
        return RelaxSource(tvm.ir.load_json(path.read_text(encoding="utf-8-sig")), request, str(path))


class RelaxSource(Source):
    def __init__(self, module: Any, request: Request, label: str) -> None:
        if not isinstance(module, tvm.IRModule):
            raise HalfpixelError(f"{label} is not an IRModule")
        self._module, self._request, self.label = module, request, label
        self._functions = {name.name_hint: f for name, f in module.functions_items() if isinstance(f, relax.Function)}
        if "main" not in self._functions and len(self._functions) != 1:
            raise HalfpixelError(f"{label} needs one Relax function, or one named main; it has {list(self._functions)}")
        self._entry = "main" if "main" in self._functions else next(iter(self._functions))
        own = {_name(parameter): _spec(parameter) for parameter in self._functions[self._entry].params}
        interface = Interface.of(request, own, named_examples(request, list(own)))
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        function = self._functions[self._entry]
        if others := sorted({_operator(value) for _, value in _bindings(function)} - {*_RESIZES, _TRANSPOSE, ""}):
            raise HalfpixelError(
                f"TVM has no ONNX exporter, so only resizes and transposes convert, and {self._entry} has "
                f"{', '.join(others)}; convert the model that it was imported from, and check that against this module"
            )
        inputs = [typed_value(name, spec) for name, spec in self.declaration.specs.items()]
        values: dict[Any, Any] = dict(zip(function.params, inputs, strict=True))
        specs = dict(zip(inputs, self.declaration.specs.values(), strict=True))
        nodes, found = [], {}

        def value_of(expression: Any) -> Any:
            if isinstance(expression, relax.Tuple):
                return tuple(map(value_of, expression.fields))
            if isinstance(expression, relax.TupleGetItem):
                return value_of(expression.tuple_value)[expression.index]
            if expression not in values:
                raise HalfpixelError(
                    f"{self._entry} resizes a constant; fold it first, with relax.transform.FoldConstant"
                )
            return values[expression]

        for number, (variable, expression) in enumerate(_bindings(function)):
            operator, name = _operator(expression), f"{_name(variable)}_{number}"
            if not operator:
                values[variable] = value_of(expression)
                continue
            x = value_of(expression.args[0])
            if operator == _TRANSPOSE:
                rank = specs[x].rank
                order = [int(axis) % rank for axis in expression.attrs.axes or reversed(range(rank))]
                spec = TensorSpec(specs[x].dtype, tuple(specs[x].dims[axis] for axis in order))
                node = ir.node(
                    "Transpose", [x], {"perm": order}, name=f"transpose_{number}", outputs=[typed_value(name, spec)]
                )
            else:
                site = _site(expression, specs[x], f"{self._entry}/{_name(variable)}")
                spec = site.resize.output
                found[node := markers.marker([x], f"resize_{number}", typed_value(name, spec))] = site
            nodes.append(node)
            values[variable], specs[node.outputs[0]] = node.outputs[0], spec

        outputs = self._named(value_of(function.body.body), ir.Value)
        model = new_model(
            ir.Graph(inputs, list(outputs.values()), nodes=nodes, opset_imports={"": opset}, name=self._entry)
        )
        name_ends(model, list(self.declaration.specs), list(outputs))
        return Export(model, found)

    def survey(self, opset: int, target: Target) -> Export:
        """Every resize in every function, each as a graph of its own."""
        found = {}
        for name, function in self._functions.items():
            for variable, expression in _bindings(function):
                if _operator(expression) in _RESIZES:
                    site = _site(expression, _spec(expression.args[0]), f"{name}/{_name(variable)}")
                    found[markers.marker([typed_value("x", site.resize.input)], site.location.path, ir.Value())] = site
        return Export(new_model(ir.Graph([], [], nodes=[], opset_imports={"": opset})), found)

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        with failing_as(f"TVM can't run {self.label}"):
            machine = relax.VirtualMachine(self._compiled, tvm.cpu())
            if observer and observer.resize:
                machine.set_instrument(partial(_instrument, observer.resize))
            result = machine[self._entry](*(tvm.runtime.tensor(inputs[name]) for name in self.declaration.specs))
            return {name: y.numpy() for name, y in self._named(result, tvm.runtime.Tensor).items()}

    def _named(self, result: Any, kind: type) -> dict[str, Any]:
        return self.named_outputs(result, lambda leaf: isinstance(leaf, kind))

    @cached_property
    def _compiled(self) -> Any:
        progress.step(f"Compiling {self.label} with TVM")
        # This pipeline fuses nothing, so each resize stays a function that can be probed.
        return tvm.compile(self._module, "llvm", relax_pipeline="default_build")


def _instrument(tell: Any, function: Any, name: str, is_before: bool, result: Any, *arguments: Any) -> None:
    if is_before or not name.startswith(("resize2d", "resize3d")):
        return
    x, y = (tensor.numpy() for tensor in arguments[:2])
    others = arguments[2:]

    def rerun(probe: np.ndarray) -> np.ndarray:
        output = tvm.runtime.tensor(np.empty_like(y))
        function(tvm.runtime.tensor(probe), output, *others)
        return np.asarray(output.numpy())

    tell(ObservedCall(Location(name), name[:8], x, y, rerun))


def _bindings(function: Any) -> Iterator[tuple[Any, Any]]:
    """Each variable and its value, in branches too."""
    for block in function.body.blocks if isinstance(function, relax.Function) else function.blocks:
        for binding in block.bindings:
            yield binding.var, binding.value
            if isinstance(binding.value, relax.If):
                yield from _bindings(binding.value.true_branch)
                yield from _bindings(binding.value.false_branch)
            elif isinstance(binding.value, relax.Function):
                yield from _bindings(binding.value)


def _operator(expression: Any) -> str:
    """Empty for what only names or groups other values."""
    if isinstance(expression, relax.Var | relax.Tuple | relax.TupleGetItem):
        return ""
    if not isinstance(expression, relax.Call):
        return type(expression).__name__
    return _name(expression.op)


def _name(named: Any) -> str:
    return str(getattr(named, "name_hint", None) or getattr(named, "name", type(named).__name__))


def _spec(expression: Any) -> TensorSpec:
    kind = expression.ty
    if not isinstance(kind, relax.TensorType) or not isinstance(kind.shape, relax.ShapeExpr):
        raise HalfpixelError(f"'{_name(expression)}' is {kind}, and a tensor with a shape is needed")
    dims = [
        Dim(size.value) if hasattr(size, "value") else Dim(variable=Variable(getattr(size, "name", "")))
        for size in kind.shape.values
    ]
    return TensorSpec(DType.named(str(kind.dtype)), tuple(dims))


def _site(expression: Any, spec: TensorSpec, path: str) -> MarkedResize:
    with located(path):
        sizes = [getattr(size, "value", None) for size in getattr(expression.args[1], "values", [None])]
        if None in sizes:
            raise HalfpixelError("its output size is symbolic; bind it first, with relax.transform.BindSymbolicVars")
        call: Descriptor = parse_descriptor(
            {"framework": "tvm", "input": spec, "size": sizes, "attrs": expression.attrs}
        )
        return MarkedResize(call.resize(), str(call), Location(path), descriptor=call)
