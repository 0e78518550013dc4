"""A Relax function as ONNX nodes. TVM has no ONNX exporter, so only resizes and transposes convert."""

from typing import Any

import onnx_ir as ir
from tvm import relax

from halfpixel.errors import HalfpixelError
from halfpixel.graph import markers
from halfpixel.graph.editing import new_model
from halfpixel.graph.values import typed_value
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.relax.reading import RESIZES, bindings, name_of, operator_of, read_resize

_TRANSPOSE = "relax.permute_dims"


class Translation:
    """A function's bindings as the nodes of `model`, which has no outputs yet. `result` is what it returns."""

    def __init__(self, function: Any, name: str, declaration: Declaration, opset: int) -> None:
        operators = {operator_of(value) for _, value in bindings(function)}
        if others := sorted(filter(None, operators - {*RESIZES, _TRANSPOSE})):
            raise HalfpixelError(
                f"TVM has no ONNX exporter, so only resizes and transposes convert, and {name} has "
                f"{', '.join(others)}; convert the model that it was imported from, and check that against this module"
            )
        inputs = [typed_value(own, spec) for own, spec in declaration.specs.items()]
        self.model = new_model(ir.Graph(inputs, [], nodes=[], opset_imports={"": opset}, name=name))
        self._name = name
        self._values: dict[Any, Any] = dict(zip(function.params, inputs, strict=True))
        self._specs = dict(zip(inputs, declaration.specs.values(), strict=True))
        for number, (variable, expression) in enumerate(bindings(function)):
            self._values[variable] = self._translated(expression, name_of(variable), number)
        self.result = self._value_of(function.body.body)

    def _translated(self, expression: Any, name: str, number: int) -> Any:
        operator = operator_of(expression)
        if operator is None:
            return self._value_of(expression)
        x = self._value_of(expression.args[0])
        spec = self._specs[x]
        if operator == _TRANSPOSE:
            order = [int(axis) % spec.rank for axis in expression.attrs.axes or reversed(range(spec.rank))]
            y = self._new_value(f"{name}_{number}", TensorSpec(spec.dtype, tuple(spec.dims[axis] for axis in order)))
            node = ir.node("Transpose", [x], {"perm": order}, name=f"transpose_{number}", outputs=[y])
        else:
            marked = read_resize(expression, spec, f"{self._name}/{name}")
            y = self._new_value(f"{name}_{number}", marked.resize.output)
            node = markers.placeholder([x], f"resize_{number}", y)
            markers.mark(self.model, node, marked)
        self.model.graph.append(node)
        return y

    def _new_value(self, name: str, spec: TensorSpec) -> ir.Value:
        value = typed_value(name, spec)
        self._specs[value] = spec
        return value

    def _value_of(self, expression: Any) -> Any:
        """The ONNX value of a variable, or a tuple of such."""
        if isinstance(expression, relax.Tuple):
            return tuple(map(self._value_of, expression.fields))
        if isinstance(expression, relax.TupleGetItem):
            return self._value_of(expression.tuple_value)[expression.index]
        if expression not in self._values:
            raise HalfpixelError(f"{self._name} resizes a constant; fold it first, with relax.transform.FoldConstant")
        return self._values[expression]
