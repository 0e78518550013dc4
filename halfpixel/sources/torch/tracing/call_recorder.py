"""Record one call of the model's.

A tensor that follows from the inputs or from their sizes has no values. Any other is really computed, so the model may
read it, and its caches hold nothing else.
"""

from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula
from halfpixel.sources.torch.aten.expanding import Expander, Expansion, distinct_operands
from halfpixel.sources.torch.aten.steps import OperatorStep
from halfpixel.sources.torch.functions import (
    RESHAPES_IN_PLACE,
    TYPE_TEMPLATES,
    Function,
    is_random,
    name_of,
    written_tensors,
)
from halfpixel.sources.torch.internals import torchlib
from halfpixel.sources.torch.internals.dispatch import without_function_modes
from halfpixel.sources.torch.locations import Locator
from halfpixel.sources.torch.tracing.calls import Call, result_of
from halfpixel.sources.torch.tracing.numbers import traced_number
from halfpixel.sources.torch.tracing.run import Run
from halfpixel.sources.torch.trees import Arguments, leaves_of, map_leaves, with_leaves
from halfpixel.sources.torch.values import TracedTensor, Value, root_of, types_and_shapes

_FROM_LISTS = {"tensor", "as_tensor", "asarray"}
# A constant that is made from numbers alone is stored as it is, up to so many elements.
_MOST_STORED = 1 << 14


class CallRecorder:
    """Adds calls to the innermost run, and gives the model's code their results.

    Attributes:
        run: That run.
        reads_sizes: Whether the model's code has been given a size that varies.
    """

    def __init__(self, run: Run, expander: Expander, locate: Locator) -> None:
        self.run = run
        self.reads_sizes = False
        self._expander = expander
        self._locate = locate

    def running(self, leaf: Any) -> Any:
        """What the model's code gets for a value or a formula."""
        if not isinstance(leaf, Value):
            self.reads_sizes |= isinstance(leaf, Formula)
            return traced_number(leaf)
        with without_function_modes():
            tensor = TracedTensor.of(leaf)
        self.run.bind(tensor, leaf)
        return tensor

    def call(self, function: Function, given: Arguments) -> Any:
        run, name, given = self.run, name_of(function), _without_traced_template(function, given)
        if name == "__set__":
            return self._set_attribute(function, *given[0])
        if not (any(map(run.varies, leaves_of(given).values())) or is_random(function, given[1])):
            return self._constant_call(function, given)
        if name == "__deepcopy__":
            return self._traced_call(torch.clone, (given[0][:1], {}))
        if name in RESHAPES_IN_PLACE:
            run.bind(given[0][0], run.operand(self._traced_call(RESHAPES_IN_PLACE[name], given)))
            run.has_side_effect = True
            return given[0][0]
        return self._traced_call(function, given)

    def _traced_call(self, function: Function, given: Arguments) -> Any:
        run, oracle = self.run, self.run.decisions
        call, expansion = self._expanded(function, given)
        oracle.path = oracle.path.with_guards(expansion.guards)
        if isinstance(expansion.error, HalfpixelError):
            oracle.refuse(expansion.error)
        if expansion.error:
            raise expansion.error
        run.add(call)
        run.overwritten.update(id(root_of(operand)) for operand in call.written)

        # A call that returns its argument returns that very tensor.
        arguments = {id(run.operand(leaf)): leaf for leaf in leaves_of(given).values() if torch.is_tensor(leaf)}
        return map_leaves(
            lambda leaf: arguments[id(leaf)] if id(leaf) in arguments else self.running(leaf), call.result
        )

    def _constant_call(self, function: Function, given: Arguments) -> Any:
        """Really make a call on constants. If it can be, it is recorded too, so that the file holds only weights."""
        run = self.run
        # The operands are taken before the call can write to them.
        operands = distinct_operands(leaves_of(map_leaves(run.operand, given)))
        result = function(*given[0], **given[1])
        results: list[torch.Tensor] = distinct_operands(leaves_of(result))
        written = written_tensors(function, *given)
        run.has_side_effect |= any(id(tensor) in run.tensors.parents for tensor in written)
        is_small_literal = not operands and sum(map(torch.numel, results)) <= _MOST_STORED
        if not (results or written) or is_small_literal or name_of(function) in _FROM_LISTS:
            return result

        call, expansion = self._expanded(function, given)
        if self._is_translatable(expansion) and types_and_shapes(call.results) == types_and_shapes(results):
            run.add(call)
            for tensor, operand in zip(results, call.results, strict=True):
                run.bind(tensor, operand)
        else:
            for tensor in written:
                run.bind(tensor, tensor.clone())
        return result

    def _expanded(self, function: Function, given: Arguments) -> tuple[Call, Expansion]:
        """A call with its steps. A constant that it reads as a number, such as a slice's end, becomes that number."""
        run = self.run
        arguments, context = map_leaves(run.operand, given), run.context()
        operands = distinct_operands(leaves_of(arguments))
        expansion = self._expander.expand(function, arguments, context, run.decisions.path)
        if expansion.read:
            read = {id(operands[position]) for position in expansion.read}
            tensors = {key: leaf for key, leaf in leaves_of(given).items() if id(run.operand(leaf)) in read}
            if numbers := {key: x.item() for key, x in tensors.items() if not run.varies(x) and x.numel() == 1}:
                return self._expanded(function, with_leaves(given, numbers))
        return Call(function, arguments, result_of(expansion, operands), context, self._locate(), expansion), expansion

    def _is_translatable(self, expansion: Expansion) -> bool:
        operators = [step.operator for step in expansion.steps if isinstance(step, OperatorStep)]
        translations = [torchlib.translation_of(each, self._expander.opset, is_complex=False) for each in operators]
        return all(translations) and not (expansion.error or expansion.data_count)

    def _set_attribute(self, setter: Any, tensor: torch.Tensor, value: Any) -> None:
        run = self.run
        if name_of(setter.__self__) == "data":
            run.bind(tensor, run.operand(value))
            if run.varies(value):
                run.overwritten.add(id(root_of(run.operand(value))))
        if not (run.varies(tensor) or run.varies(value)):
            setter(tensor, value)


def _without_traced_template(function: Function, given: Arguments) -> Arguments:
    """The arguments, with a real tensor in place of one whose type alone is read. The result may then be a constant."""
    position = TYPE_TEMPLATES.get(name_of(function), len(given[0]))
    if position >= len(given[0]) or not isinstance(template := given[0][position], TracedTensor):
        return given
    real: Arguments = with_leaves(given, {(0, position): torch.empty(0, dtype=template.dtype, device=template.device)})
    return real
