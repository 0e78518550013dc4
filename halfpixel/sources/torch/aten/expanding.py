"""Expand a call into steps, once for each signature."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from halfpixel.sizes.formulas import Size
from halfpixel.sizes.paths import BranchPath, Guard
from halfpixel.sources.torch.aten.dispatching import Dispatcher
from halfpixel.sources.torch.aten.recorder import RECORDER, StepRecorder, as_operand
from halfpixel.sources.torch.aten.rules import FUNCTION_RULES
from halfpixel.sources.torch.aten.steps import Step, WriteStep
from halfpixel.sources.torch.decisions import Decisions
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import without_function_modes
from halfpixel.sources.torch.internals.sym_nodes import symbolic
from halfpixel.sources.torch.trees import Arguments, Leaves, leaves_of, map_leaves, with_leaves
from halfpixel.sources.torch.values import Operand, TracedTensor, Value, is_operand, meta_of, root_of


@dataclass(frozen=True)
class Context:
    """What a call's meaning depends on, besides its arguments.

    Attributes:
        autocast: The kind of device and the type, inside `torch.autocast`.
        data_count: How many numbers the trace has read from tensors before the call.
    """

    autocast: tuple[str, torch.dtype] | None
    data_count: int

    def entered(self) -> Any:
        return torch.autocast(*self.autocast) if self.autocast else nullcontext()


@dataclass(frozen=True)
class Expansion:
    """What a call does to tensors of certain types and shapes.

    Attributes:
        inputs: A value for each tensor among its arguments, in the order of `distinct_operands`.
        steps: What it does with those.
        result: What it returns, with a value for each tensor and a formula for each size.
        error: What it raises instead.
        guards: Its decisions on sizes that would go otherwise at some other size of the path.
        facts: All the conditions under which it is right.
        read: The positions of the inputs whose values it reads as numbers.
        data_count: How many numbers it reads from tensors.
    """

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    result: Any
    error: Exception | None
    guards: tuple[Guard, ...]
    facts: tuple[Size, ...]
    read: tuple[int, ...]
    data_count: int

    @property
    def written(self) -> list[int]:
        """The positions of the inputs that it writes to."""
        roots = [root_of(step.target) for step in self.steps if isinstance(step, WriteStep)]
        return [position for position, value in enumerate(self.inputs) if value in roots]


def distinct_operands(leaves: Leaves) -> list[Operand]:
    """Each tensor among a call's arguments, once."""
    return list({id(leaf): leaf for leaf in leaves.values() if is_operand(leaf)}.values())


class Expander:
    """Expands the calls of one conversion. A network repeats its layers, and each path repeats most of the others'."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._known: dict[Hashable, list[Expansion]] = defaultdict(list)

    def expand(self, function: Function, arguments: Arguments, context: Context, path: BranchPath) -> Expansion:
        """The expansion on a path. The arguments have an operand for each tensor, and a formula for each size."""
        leaves = leaves_of(arguments)
        operands = distinct_operands(leaves)
        known = self._known[_signature(function, leaves, operands, context)]
        for expansion in known:
            if all(map(path.implies, expansion.facts)):
                return expansion
        expansion = self._expanded(function, arguments, operands, context, path)
        if not (expansion.guards or expansion.error or expansion.data_count):
            known.append(expansion)
        return expansion

    def _expanded(
        self, function: Function, arguments: Arguments, operands: list[Operand], context: Context, path: BranchPath
    ) -> Expansion:
        oracle, recorder = Decisions(path.restarted()), StepRecorder(path.algebra, context.data_count)
        inputs = tuple(Value(meta_of(operand)) for operand in operands)
        result, error, token = None, None, RECORDER.set(recorder)
        # In inference mode an operator such as `linear` comes to the dispatcher whole.
        with oracle.answering(), without_function_modes(), torch.inference_mode(), context.entered():
            tensors = {id(operand): TracedTensor.of(value) for operand, value in zip(operands, inputs, strict=True)}
            leaves = {key: tensors.get(id(leaf), symbolic(leaf)) for key, leaf in leaves_of(arguments).items()}
            try:
                with Dispatcher(self.opset):
                    result = map_leaves(as_operand, _perform(function, *with_leaves(arguments, leaves)))
            except Exception as raised:
                error = oracle.refusal or raised
            finally:
                RECORDER.reset(token)
        read = tuple(position for position, value in enumerate(inputs) if value in recorder.read)
        data_count = recorder.data_count - context.data_count
        steps, facts = tuple(recorder.steps), tuple(oracle.facts)
        return Expansion(inputs, steps, result, error, oracle.path.guards, facts, read, data_count)


def _perform(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = FUNCTION_RULES[function](*args, **kwargs) if function in FUNCTION_RULES else NotImplemented
    return function(*args, **kwargs) if result is NotImplemented else result


def _signature(function: Function, leaves: Leaves, operands: list[Operand], context: Context) -> Hashable:
    """All that an expansion depends on. With an argument that can't be compared, it equals no other."""
    positions = {id(operand): position for position, operand in enumerate(operands)}
    parts: list[Hashable] = [function, context.autocast, *map(meta_of, operands)]
    for key, leaf in leaves.items():
        if id(leaf) in positions:
            parts += [key, Value, positions[id(leaf)]]
        elif isinstance(leaf, Hashable):
            # 0.0 and -0.0 are equal, as are 1 and 1.0.
            parts += [key, type(leaf), repr(leaf) if isinstance(leaf, float) else leaf]
        else:
            return object()
    return tuple(parts)
