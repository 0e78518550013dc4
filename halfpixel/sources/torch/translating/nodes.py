"""Write a program's steps as ONNX nodes, with onnxscript's translation of each operator."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from halfpixel.errors import located, summary
from halfpixel.graph import markers
from halfpixel.graph.metadata import LINE_KEY, MODULE_KEY
from halfpixel.graph.operators import Location
from halfpixel.graph.size_nodes import NUMPY_TYPES, SizeWriter
from halfpixel.sizes.formulas import Formula, Op, Size
from halfpixel.sources.torch.aten.steps import OperatorStep, ResizeStep
from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.internals import torchlib
from halfpixel.sources.torch.translating.advice import advice_on
from halfpixel.sources.torch.translating.functionalising import ControlFlowStep, Program, PureStep
from halfpixel.sources.torch.translating.main_graph import MainGraph, as_scalar
from halfpixel.sources.torch.translating.own_translations import own_translation, with_axis_of_parts
from halfpixel.sources.torch.trees import leaves_of
from halfpixel.sources.torch.values import TensorMeta, Value, is_operand, meta_of

_NUMBER = TensorMeta.dense([], torch.int64, torch.device("cpu"))


class GraphWriter:
    """Writes into one graph. `outer` has the values of the graphs around it."""

    def __init__(self, main: MainGraph, graph: ir.Graph, outer: Mapping[Value | Formula, ir.Value]) -> None:
        self._main = main
        self.graph = graph
        self._recorder = torchlib.NodeRecorder(main.opset, main.model.functions)
        # The value of each tensor, and of each number that was read from one.
        self._values = dict(outer)
        self._location = Location()

    def add_inputs(self, inputs: Sequence[Value]) -> None:
        for value in inputs:
            self._values[value] = self._main.annotate(self._recorder.value(self._main.fresh_name("input")), value.meta)
            self.graph.inputs.append(self._values[value])

    def write(self, program: Program) -> None:
        self.graph.outputs.extend(self.results_of(program))

    def results_of(self, program: Program) -> list[ir.Value]:
        """Write the steps. Each result is a new value, which a graph can have as its output."""
        for step, self._location in program.steps:
            with located(str(self._location) or "the model"):
                self._write_step(step)
        with self._recorder.recording() as nodes:
            results = [self._recorder.op.Identity(self._argument(output)) for output in program.outputs]
        self.graph.extend(nodes)
        return [self._main.annotate(y, meta_of(output)) for y, output in zip(results, program.outputs, strict=True)]

    def _write_step(self, step: PureStep) -> None:
        with self._recorder.recording() as nodes:
            match step:
                case OperatorStep():
                    stem, outputs = name_of(step.operator), self._translated(step, nodes)
                case ResizeStep():
                    stem, outputs = "resize", self._marker(step, nodes)
                case ControlFlowStep():
                    stem, outputs = name_of(step.function), self._control_flow(step, nodes)
            for result, output in zip(leaves_of(step.result).values(), outputs, strict=True):
                self._define(result, output, stem, nodes)
        for node in nodes:
            node.meta[LINE_KEY] = self._location.line
            if self._location.path:
                node.metadata_props[MODULE_KEY] = self._location.path
        self.graph.extend(nodes)

    def _define(self, result: Value | Size, output: ir.Value, stem: str, nodes: list[ir.Node]) -> None:
        op = self._recorder.op
        # A translation may hand back one of its arguments.
        if output.producer() not in nodes:
            output = op.Identity(output)
        producer = output.producer()
        assert producer is not None
        output.name = self._main.fresh_name(stem.strip("_"))
        producer.name = f"node_{output.name}"
        if isinstance(result, Formula):
            self._values[result] = as_scalar(output, result)
        elif isinstance(result, Value):
            self._values[result] = self._main.annotate(output, result.meta)
            for axis, length in enumerate(result.meta.shape):
                if isinstance(length, Formula) and length.op is Op.FROM_DATA and length not in self._values:
                    self._values[length] = as_scalar(op.Gather(op.Shape(output), axis), length)

    def _translated(self, step: OperatorStep, nodes: list[ir.Node]) -> Sequence[ir.Value]:
        operands = filter(is_operand, leaves_of(step.arguments).values())
        is_complex = any(meta_of(operand).dtype.is_complex for operand in operands)
        if is_complex and (as_real := with_axis_of_parts(step)):
            step, is_complex = as_real, False
        translate = torchlib.translation_of(step.operator, self._main.opset, is_complex=is_complex)
        if not is_complex and (own := own_translation(step)):
            translate = partial(own, self._recorder, nodes)
        if translate is None:
            return self._refused(step, f"{step.operator} has no ONNX form{' for complex tensors' * is_complex}")
        args = list(map(self._argument, step.arguments[0]))
        kwargs = {key: self._argument(value) for key, value in step.arguments[1].items() if value is not None}
        try:
            outputs = translate(*args, **kwargs)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            return self._refused(step, f"onnxscript can't translate {step.operator} here: {summary(cause)}")
        if isinstance(outputs, ir.Value) and isinstance(step.result, list):
            return [self._recorder.op.SequenceAt(outputs, position) for position in range(len(step.result))]
        return [outputs] if isinstance(outputs, ir.Value) else outputs

    def _refused(self, step: OperatorStep, cause: str) -> Sequence[ir.Value]:
        """Note the cause, and give results without a node, so that the later steps' causes are found too."""
        self._main.refusals[f"{str(self._location) or 'the model'}: {cause}; {advice_on(step.operator)}"] = None
        metas = (meta_of(y) if isinstance(y, Value) else _NUMBER for y in leaves_of(step.result).values())
        return [self._main.annotate(self._recorder.value(), meta) for meta in metas]

    def _marker(self, step: ResizeStep, nodes: list[ir.Node]) -> Sequence[ir.Value]:
        operator, sizes = self._main.resizes.read(step, Location(self._location.path, self._location.line))
        inputs = [self._argument(step.input), *(self._as_value(self._argument(size)) for size in sizes)]
        nodes.append(markers.placeholder(inputs, "", self._recorder.value()))
        self._main.ledger.enter(nodes[-1], operator)
        return nodes[-1].outputs

    def _control_flow(self, step: ControlFlowStep, nodes: list[ir.Node]) -> Sequence[ir.Value]:
        outputs = [self._recorder.value() for _ in leaves_of(step.result)]
        if step.function is torch.ops.higher_order.cond:
            truth, then, otherwise, operands = step.args
            given = [self._argument(each) for each in operands if is_operand(each)]
            branches = {"then_branch": self._branch(then, given), "else_branch": self._branch(otherwise, given)}
            nodes.append(ir.node("If", [self._argument(truth)], branches, outputs=outputs))
            return outputs

        goes_on, body, carried, others = step.args
        given = [self._argument(each) for each in (*carried, *others) if is_operand(each)]
        count, loop = len(carried), self._subgraph()
        flags = [Value(TensorMeta.dense([], dtype, torch.device("cpu"))) for dtype in (torch.int64, torch.bool)]
        loop.add_inputs([*flags, *body.inputs[:count]])
        updated = loop.inlined(body, [*loop.graph.inputs[2:], *given[count:]])
        loop.graph.outputs.extend([*loop.inlined(goes_on, [*updated, *given[count:]]), *updated])
        (first_truth,) = self.inlined(goes_on, given)
        nodes.append(ir.node("Loop", [None, first_truth, *given[:count]], {"body": loop.graph}, outputs=outputs))
        return outputs

    def _subgraph(self) -> "GraphWriter":
        return GraphWriter(self._main, ir.Graph([], [], nodes=[], name=self._main.fresh_name("body")), self._values)

    def _branch(self, program: Program, given: Sequence[ir.Value]) -> ir.Graph:
        branch = self._subgraph()
        branch.graph.outputs.extend(branch.inlined(program, given))
        return branch.graph

    def inlined(self, program: Program, given: Sequence[ir.Value]) -> list[ir.Value]:
        """Write a program's steps here, on these values."""
        self._values.update(zip(program.inputs, given, strict=True))
        return self.results_of(program)

    def _argument(self, argument: Any) -> Any:
        """An argument of a step, as translations take it."""
        if isinstance(argument, Formula):
            argument = self._main.path.simplified(argument)
        match argument:
            case Value():
                return self._values[argument]
            case torch.Tensor():
                return self._main.weight(argument)
            case Formula(is_data_dependent=True):
                return self._size_from_data(argument)
            case Formula():
                return self._main.size(argument, self._location)
            case list() | tuple():
                return list(map(self._argument, argument))
            case torch.dtype():
                return torchlib.onnx_type(argument)
            case torch.device() | torch.layout() | torch.memory_format():
                return str(argument)
        return argument

    def _as_value(self, number: Any) -> Any:
        if isinstance(number, ir.Value):
            return number
        return self._recorder.op.Constant(value=ir.tensor(np.array(number, NUMPY_TYPES[type(number)])))

    def _size_from_data(self, size: Formula) -> ir.Value:
        writer = SizeWriter(self._main.model.graph, self._main.path.algebra)
        writer.from_data = {key: value for key, value in self._values.items() if isinstance(key, Formula)}
        computed = writer.value_of(size)
        writer.finish(at_end_of=self.graph)
        value: ir.Value = self._recorder.op.Identity(computed)
        return as_scalar(value, size)
