"""Collect the steps of one call."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Size
from halfpixel.sources.torch.aten.steps import OperatorStep, Step
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.trees import map_leaves
from halfpixel.sources.torch.values import Operand, TensorMeta, TracedTensor, Value, root_of

# Stands in for an operator or a function. It returns NotImplemented for the arguments that it leaves to PyTorch.
Rule = Callable[..., Any]


class StepRecorder:
    """The steps of the call that is being expanded.

    Args:
        algebra: The formulas of the trace.
        data_count: How many numbers the trace has read from tensors so far.

    Attributes:
        steps: Those so far.
        read: The tensors whose values were read as numbers.
    """

    def __init__(self, algebra: Algebra, data_count: int) -> None:
        self.steps: list[Step] = []
        self.read: list[Operand] = []
        self.data_count = data_count
        self._algebra = algebra

    def add(self, operator: Operator, args: tuple[Any, ...], kwargs: Mapping[str, Any], result: Any) -> Any:
        """Record an operator, given a `TensorMeta` or a formula for each result, and return the results."""
        arguments = map_leaves(as_operand, (args, dict(kwargs)))
        base = arguments[0][0] if operator.is_view else None
        result = map_leaves(lambda leaf: Value(leaf, base) if isinstance(leaf, TensorMeta) else leaf, result)
        self.steps.append(OperatorStep(operator, arguments, result))
        return map_leaves(as_running, result)

    def number_from(self, x: TracedTensor, kind: type, *, is_length: bool) -> Size:
        """A new number that follows from the values in a tensor."""
        if not is_length:
            self.read.append(root_of(x.value))
        self.data_count += 1
        return self._algebra.from_data(self.data_count, kind, is_length=is_length)


RECORDER: ContextVar[StepRecorder] = ContextVar("recorder")


def record(operator: Operator, *args: Any, result: Any, **kwargs: Any) -> Any:
    """`StepRecorder.add`, for the call that is being expanded."""
    return RECORDER.get().add(operator, args, kwargs, result)


def as_operand(leaf: Any) -> Any:
    """What a step holds for something that running code holds."""
    return leaf.value if isinstance(leaf, TracedTensor) else size_of(leaf)


def as_running(leaf: Any) -> Any:
    """What running code holds for something that a step holds."""
    return TracedTensor.of(leaf) if isinstance(leaf, Value) else symbolic(leaf)
