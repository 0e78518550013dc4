"""A TVM Relax module as a source."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir
import tvm
from tvm import relax

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends, new_model
from halfpixel.graph.values import typed_value
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.relax import internals
from halfpixel.sources.relax.reading import RESIZES, bindings, name_of, operator_of, read_resize, spec_of
from halfpixel.sources.relax.translating import Translation
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source


def load_module(path: Path, request: Request) -> Source:
    """A file from `tvm.ir.save_json`."""
    with failing_as(f"{path} is not a module from tvm.ir.save_json"):
        return RelaxSource(tvm.ir.load_json(path.read_text(encoding="utf-8-sig")), request, str(path))


class RelaxSource(Source):
    """A module, entered by its one function or by `main`. Any module can be explained and run."""

    def __init__(self, module: Any, request: Request, label: str) -> None:
        if not isinstance(module, tvm.IRModule):
            raise HalfpixelError(f"{label} is not an IRModule")
        self._module = module
        self._functions = {name.name_hint: f for name, f in module.functions_items() if isinstance(f, relax.Function)}
        if "main" not in self._functions and len(self._functions) != 1:
            raise HalfpixelError(f"{label} needs one Relax function, or one named main; it has {list(self._functions)}")
        self._entry = "main" if "main" in self._functions else next(iter(self._functions))
        own = {name_of(parameter): spec_of(parameter) for parameter in self._functions[self._entry].params}
        super().__init__(label, request, Interface.of_flat(request, own))
        if self.interface.pinned or self.interface.casts:
            raise HalfpixelError(f"{label} keeps its inputs as they are; pin one with TVM's own bind_params")

    def export(self, opset: int) -> Export:
        translation = Translation(self._functions[self._entry], self._entry, self.declaration, opset)
        outputs = self._named(translation.result, ir.Value)
        translation.model.graph.outputs.extend(outputs.values())
        name_ends(translation.model, list(self.declaration.specs), list(outputs))
        return Export(translation.model)

    def export_resizes(self, opset: int) -> Export:
        """Every resize of every function, side by side, each with an input of its own."""
        model = new_model(ir.Graph([], [], nodes=[], opset_imports={"": opset}))
        for path, call in self._resize_calls():
            marked = read_resize(call, spec_of(call.args[0]), path)
            x = typed_value(f"{path}/input", marked.resize.input)
            node = markers.placeholder([x], path, typed_value(f"{path}/output", marked.resize.output))
            model.graph.inputs.append(x)
            model.graph.append(node)
            markers.mark(model, node, marked)
        return Export(model)

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        with failing_as(f"TVM can't run {self.label}"):
            machine = relax.VirtualMachine(self._compiled, tvm.cpu())
            if observer.resize:
                internals.observe(machine, observer.resize)
            result = machine[self._entry](*(tvm.runtime.tensor(inputs[name]) for name in self.declaration.specs))
            return {name: y.numpy() for name, y in self._named(result, tvm.runtime.Tensor).items()}

    def _resize_calls(self) -> Iterator[tuple[str, Any]]:
        """Each resize, with its function's name and its variable's as a path."""
        for name, function in self._functions.items():
            for variable, expression in bindings(function):
                if operator_of(expression) in RESIZES:
                    yield f"{name}/{name_of(variable)}", expression

    def _named(self, result: object, kind: type) -> dict[str, Any]:
        return self.named_outputs(result, lambda leaf: isinstance(leaf, kind))

    @cached_property
    def _compiled(self) -> Any:
        progress.step(f"Compiling {self.label} with TVM")
        return internals.compiled(self._module, has_resizes=any(self._resize_calls()))
