"""Record the calls that a model makes into PyTorch.

A tensor that follows from the inputs or from their sizes has no values. Any other is really computed, so the model may
read it, and its caches hold nothing else.
"""

from __future__ import annotations

import sys
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.expanding import Context, Expander, Expansion, distinct_operands
from halfpixel.sources.torch.aten.steps import OperatorStep
from halfpixel.sources.torch.decisions import DataDependentError, Decisions
from halfpixel.sources.torch.functions import (
    RESHAPES_IN_PLACE,
    SHAPE_QUERIES,
    TYPE_QUERIES,
    TYPE_TEMPLATES,
    Function,
    interpolate_arguments,
    is_random,
    name_of,
    written_tensors,
)
from halfpixel.sources.torch.internals import patches, torchlib
from halfpixel.sources.torch.internals.dispatch import Operator, without_function_modes
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.isolation.state import ModelState
from halfpixel.sources.torch.locations import Locator, asking_line
from halfpixel.sources.torch.tracing.builtin_overrides import BuiltinOverrides
from halfpixel.sources.torch.tracing.calls import Body, Call, Trace, result_of
from halfpixel.sources.torch.tracing.leaks import SharedContainers
from halfpixel.sources.torch.tracing.numbers import is_traced, traced_number
from halfpixel.sources.torch.tracing.profiling import on_first_calls, profiled_by
from halfpixel.sources.torch.trees import Arguments, Leaves, leaves_of, map_leaves, with_leaves
from halfpixel.sources.torch.values import OPAQUE_CALLS, Operand, TracedTensor, Value, is_operand, meta_of, root_of

_FROM_LISTS = {"tensor", "as_tensor", "asarray"}
# A constant that is made from numbers alone is stored as it is, up to so many elements.
_MOST_STORED = 1 << 14


@dataclass
class Run:
    """A trace in the making. One of a part of the model starts from a copy of the run around it.

    Attributes:
        decisions: Answers its questions about sizes.
        tensors: Each tensor that it has seen, and its operand, by an `id` that holding the tensor keeps in use.
        overwritten: The real tensors that it has written traced values to, by their operands' `id`.
        data_count: How many numbers it has read from tensors.
        calls: Its own calls so far.
        copied: As in a `Trace`.
        has_side_effect: Whether it has really written to a constant from outside it, or reshaped a tensor in place.
        returned: What its code returned.
    """

    decisions: Decisions
    tensors: ChainMap[int, tuple[torch.Tensor, Operand]] = field(default_factory=ChainMap)
    overwritten: set[int] = field(default_factory=set)
    data_count: int = 0
    calls: list[Call] = field(default_factory=list)
    copied: list[Operand] = field(default_factory=list)
    has_side_effect: bool = False
    returned: Any = None


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call into PyTorch.

    Attributes:
        run: The innermost run.
        reads_sizes: Whether the model's code has been given a size that varies.
        is_opaque: Whether the eager model is bound to make other calls, since it runs TorchScript or asks whether it
            is being exported.
        expander: Expands the calls.
        on_guard: Is called at each decision that leaves a guard, while the code that asks is running.
    """

    def __init__(self, expander: Expander, state: ModelState, locate: Locator, path: BranchPath) -> None:
        super().__init__()
        self.run = Run(Decisions(path))
        self.reads_sizes = False
        self.is_opaque = False
        self.expander = expander
        self.on_guard: Callable[[], None] = lambda: None
        self._state = state
        self._locate = locate
        self._overrides = BuiltinOverrides()
        self._shared = SharedContainers(state.shared.values())
        self._hook = on_first_calls(self._overrides.cover, self._shared.watch_globals)
        self._asked_about_export: set[CodeType] = set()
        self._told_of_export: set[CodeType] = set()

    # Runs

    @contextmanager
    def session(self) -> Iterator[None]:
        """Around all runs."""
        with self._overrides, patches.patched(self._is_told_of_export):
            token = OPAQUE_CALLS.set(self._opaque_call)
            try:
                yield
            finally:
                OPAQUE_CALLS.reset(token)

    def trace_model(
        self, call: Callable[[list[torch.Tensor]], Any], inputs: Sequence[Value], path: BranchPath
    ) -> Trace:
        """Run the model down the path of a witness."""

        def body() -> Any:
            with self:
                return call([self.running(value) for value in inputs])

        while True:
            try:
                with self._state.restoring():
                    trace, _ = self.trace_part(body, path)
            finally:
                self._shared.clean()
            if not self._tell_of_export(trace.error):
                return trace

    def trace_part(self, body: Callable[[], Any], path: BranchPath) -> tuple[Trace, Run]:
        """Run some code inside the current run, which doesn't see it unless it is adopted."""
        outer = self.run
        run = self.run = Run(
            Decisions(path, self.on_guard), outer.tensors.new_child(), set(outer.overwritten), outer.data_count
        )
        result, error = None, None
        try:
            with run.decisions.answering():
                with profiled_by(self._hook):
                    run.returned = body()
                result = map_leaves(self._operand, run.returned)
        except Exception as raised:
            error = raised
        finally:
            self.run = outer
        return Trace(
            run.decisions.path, tuple(run.calls), result, run.decisions.refusal or error, tuple(run.copied)
        ), run

    def adopt(self, trace: Trace, run: Run) -> None:
        """Make a part's calls and decisions those of the current run."""
        outer = self.run
        outer.calls += trace.calls
        outer.copied += trace.copied
        outer.has_side_effect |= run.has_side_effect
        outer.tensors.update(run.tensors.maps[0])
        outer.overwritten, outer.data_count = run.overwritten, run.data_count
        outer.decisions.path = outer.decisions.path.with_guards(trace.path.guards)
        if run.decisions.refusal:
            outer.decisions.refuse(run.decisions.refusal)

    def running(self, leaf: Any) -> Any:
        """What the model's code gets for a value or a formula."""
        if not isinstance(leaf, Value):
            self.reads_sizes |= isinstance(leaf, Formula)
            return traced_number(leaf)
        with without_function_modes():
            tensor = TracedTensor.of(leaf)
        self.run.tensors[id(tensor)] = tensor, leaf
        return tensor

    # Libraries skip a decision on data while they are exported. Only a function that needs that is told so.

    def _is_told_of_export(self) -> bool:
        running = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
        self._asked_about_export |= running
        return not running.isdisjoint(self._told_of_export)

    def _tell_of_export(self, error: Exception | None) -> bool:
        """Pick the innermost function that has both asked and met this error. Returns whether there is one."""
        for function in error.functions if isinstance(error, DataDependentError) else ():
            if function in self._asked_about_export - self._told_of_export:
                self._told_of_export.add(function)
                self.is_opaque = True
                return True
        return False

    # Calls

    def __torch_function__(self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = name_of(function)
        if name in TYPE_QUERIES:
            return function(*args, **(kwargs or {}))
        if name in SHAPE_QUERIES and isinstance(args[0], TracedTensor):
            shape = meta_of(self._operand(args[0])).shape
            if name in ("ndim", "dim"):
                return len(shape)
            axis = args[1] if len(args) > 1 else (kwargs or {}).get("dim")
            return torch.Size(map(self.running, shape)) if axis is None else self.running(shape[axis])
        if function in (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop):
            return self._control_flow(function, *args)
        if function is torch.nn.functional.interpolate:
            with self:
                args, kwargs = interpolate_arguments(args, kwargs)
        with profiled_by(None):
            return self._call(function, (tuple(args), kwargs or {}))

    def _opaque_call(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.is_opaque = True
        with profiled_by(None), without_function_modes():
            return self._call(operator, (args, kwargs))

    def _call(self, function: Function, given: Arguments) -> Any:
        # With a real tensor in place of one whose type alone is read, the result may be a constant.
        template = TYPE_TEMPLATES.get(name_of(function))
        if template is not None and template < len(given[0]) and isinstance(like := given[0][template], TracedTensor):
            given = with_leaves(given, {(0, template): torch.empty(0, dtype=like.dtype, device=like.device)})
        name, leaves = name_of(function), leaves_of(given)
        is_constant = not (any(map(self._varies, leaves.values())) or is_random(function, given[1]))
        if name == "__set__":
            return self._set_attribute(function, *given[0])
        if is_constant:
            return self._constant_call(function, given)
        if name == "__deepcopy__":
            return self._call(torch.clone, (given[0][:1], {}))
        if name in RESHAPES_IN_PLACE:
            view = self._call(RESHAPES_IN_PLACE[name], given)
            self.run.tensors[id(given[0][0])] = given[0][0], self._operand(view)
            self.run.has_side_effect = True
            return given[0][0]

        call = self._expanded(function, given)
        assert call.expansion is not None
        oracle = self.run.decisions
        oracle.path = oracle.path.with_guards(call.expansion.guards)
        if error := call.expansion.error:
            raise oracle.refuse(error) if isinstance(error, HalfpixelError) else error
        self._record(call)
        self.run.overwritten.update(id(root_of(operand)) for operand in call.written)
        # A call that returns its argument returns that very tensor.
        arguments = {id(self._operand(leaf)): leaf for leaf in leaves.values() if torch.is_tensor(leaf)}
        return map_leaves(
            lambda leaf: arguments[id(leaf)] if id(leaf) in arguments else self.running(leaf), call.result
        )

    def _expanded(self, function: Function, given: Arguments) -> Call:
        """A call with its steps. A constant that it reads as a number, such as a slice's end, becomes that number."""
        arguments, context = map_leaves(self._operand, given), self._context()
        operands = distinct_operands(leaves_of(arguments))
        expansion = self.expander.expand(function, arguments, context, self.run.decisions.path)
        numbers = {}
        for key, leaf in leaves_of(given).items() if expansion.read else ():
            is_read = any(self._operand(leaf) is operands[position] for position in expansion.read)
            if is_read and not self._varies(leaf) and leaf.numel() == 1:
                numbers[key] = leaf.item()
        if numbers:
            return self._expanded(function, with_leaves(given, numbers))
        return Call(function, arguments, result_of(expansion, operands), context, self._locate(), expansion)

    def _record(self, call: Call) -> None:
        assert call.expansion is not None
        if call.expansion.steps:
            self.run.calls.append(call)
            self.run.data_count += call.expansion.data_count

    def _constant_call(self, function: Function, given: Arguments) -> Any:
        """Really make a call on constants. If it can be, it is recorded too, so that the file holds only weights."""
        operands = [self._operand(leaf) for leaf in leaves_of(given).values() if torch.is_tensor(leaf)]
        result = function(*given[0], **given[1])
        tensors: list[torch.Tensor] = distinct_operands(leaves_of(result))
        written = written_tensors(function, *given)
        self.run.has_side_effect |= any(id(tensor) in self.run.tensors.parents for tensor in written)
        is_small_literal = not operands and sum(tensor.numel() for tensor in tensors) <= _MOST_STORED
        if not (tensors or written) or is_small_literal or name_of(function) in _FROM_LISTS:
            return result

        call = self._expanded(function, given)
        assert call.expansion is not None
        if self._is_translatable(call.expansion) and _shapes(call.results) == _shapes(tensors):
            self._record(call)
            for tensor, operand in zip(tensors, call.results, strict=True):
                self.run.tensors[id(tensor)] = tensor, operand
        else:
            for tensor in written:
                self.run.tensors[id(tensor)] = tensor, tensor.clone()
        return result

    def _is_translatable(self, expansion: Expansion) -> bool:
        operators = [step.operator for step in expansion.steps if isinstance(step, OperatorStep)]
        is_missing = any(not torchlib.translation_of(each, self.expander.opset, is_complex=False) for each in operators)
        return not (expansion.error or expansion.data_count or is_missing)

    def _set_attribute(self, setter: Any, tensor: torch.Tensor, value: Any) -> None:
        if name_of(setter.__self__) == "data":
            self.run.tensors[id(tensor)] = tensor, self._operand(value)
            if self._varies(value):
                self.run.overwritten.add(id(root_of(self._operand(value))))
        if not (self._varies(tensor) or self._varies(value)):
            setter(tensor, value)

    def _control_flow(self, function: Function, *args: Any) -> Any:
        """`cond(truth, then, otherwise, operands)` or `while_loop(goes_on, step, carried, others)`."""
        is_cond = function is torch.ops.higher_order.cond
        if is_cond and not isinstance(args[0], TracedTensor):
            with self:
                return (args[1] if args[0] else args[2])(*args[3])
        operands = args[3] if is_cond else (*args[2], *args[3])
        bodies: Leaves = {
            (0, position): self._body(arg, operands) for position, arg in enumerate(args) if callable(arg)
        }
        first, last = bodies.values()
        wanted = [first.result, last.result] if is_cond else [args[2], last.result]
        metas = [[meta_of(self._operand(leaf)) for leaf in leaves_of(each).values()] for each in wanted]
        if [(meta.shape, meta.dtype) for meta in metas[0]] != [(meta.shape, meta.dtype) for meta in metas[1]]:
            raise self.run.decisions.refuse(
                HalfpixelError(
                    f"{asking_line()}: the results of torch.{name_of(function)} must keep one shape and type"
                )
            )
        result = map_leaves(lambda leaf: Value(meta_of(leaf).resized(meta_of(leaf).shape)), last.result)
        arguments = with_leaves(map_leaves(self._operand, (args, {})), bodies)
        self.run.calls.append(Call(function, arguments, result, self._context(), self._locate(), None))
        self.is_opaque = True
        return map_leaves(self.running, result)

    def _body(self, function: Function, operands: Sequence[Any]) -> Body:
        """Trace a function of these operands. Each tensor among them becomes an input."""
        given = [Value(meta_of(self._operand(each))) if torch.is_tensor(each) else each for each in operands]

        def body() -> Any:
            with self:
                return function(*(self.running(each) if isinstance(each, Value) else each for each in given))

        trace, run = self.trace_part(body, self.run.decisions.path.restarted())
        self.adopt(replace(trace, calls=()), run)
        if trace.error:
            raise trace.error
        return Body(tuple(filter(is_operand, given)), trace.calls, trace.result)

    # Tensors

    def _varies(self, leaf: Any) -> bool:
        """Whether this is a tensor or a number that follows from the inputs or from their sizes."""
        if isinstance(leaf, TracedTensor) or is_traced(leaf):
            return True
        overwritten = self.run.overwritten
        return bool(overwritten) and torch.is_tensor(leaf) and id(root_of(self._operand(leaf))) in overwritten

    def _operand(self, leaf: Any) -> Any:
        """What the trace holds for something that the model's code holds."""
        if not torch.is_tensor(leaf):
            return size_of(leaf)
        if id(leaf) not in self.run.tensors:
            if isinstance(leaf, TracedTensor):
                raise self.run.decisions.refuse(
                    HalfpixelError(f"{asking_line()}: the model reads a tensor that it has kept from an earlier call")
                )
            # Our copy's own tensors get their values back after the run, and no others do.
            with without_function_modes():
                self.run.tensors[id(leaf)] = leaf, leaf if id(leaf) in self._state.names else leaf.detach().clone()
        return self.run.tensors[id(leaf)][1]

    def _context(self) -> Context:
        enabled = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
        autocast = (enabled[0], torch.get_autocast_dtype(enabled[0])) if enabled else None
        return Context(autocast, self.run.data_count)


def _shapes(operands: Sequence[Operand]) -> list[tuple[Any, ...]]:
    return [(meta_of(operand).shape, meta_of(operand).dtype) for operand in operands]
