"""Run a model's Python code down one path, and see each call that it makes into PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.expanding import Expander
from halfpixel.sources.torch.decisions import Decisions
from halfpixel.sources.torch.functions import SHAPE_QUERIES, Function, interpolate_arguments, is_type_query, name_of
from halfpixel.sources.torch.internals import patches
from halfpixel.sources.torch.internals.dispatch import Operator, without_function_modes
from halfpixel.sources.torch.locations import asking_line
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.substitutes import substituting
from halfpixel.sources.torch.tracing.builtin_overrides import BuiltinOverrides
from halfpixel.sources.torch.tracing.call_recorder import CallRecorder
from halfpixel.sources.torch.tracing.calls import Body, Call, Trace
from halfpixel.sources.torch.tracing.export_flags import ExportFlags
from halfpixel.sources.torch.tracing.leaks import SharedContainers
from halfpixel.sources.torch.tracing.profiling import on_first_calls, profiled_by
from halfpixel.sources.torch.tracing.run import Run
from halfpixel.sources.torch.trees import Leaves, map_leaves, with_leaves
from halfpixel.sources.torch.values import OPAQUE_CALLS, TracedTensor, Value, is_operand, meta_of, types_and_shapes

_COND, _WHILE_LOOP = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """Traces one model, as often as it has paths.

    Attributes:
        expander: Expands its calls.
        recorder: Adds them to the innermost run.
        on_guard: Is called at each decision that leaves a guard, while the code that asks is running.
    """

    def __init__(self, subject: Subject, expander: Expander, start: BranchPath) -> None:
        super().__init__()
        self.expander = expander
        self.recorder = CallRecorder(Run(Decisions(start), subject.state.names), expander, subject.locate)
        self.on_guard: Callable[[], None] = lambda: None
        self._subject = subject
        self._flags = ExportFlags()
        self._overrides = BuiltinOverrides()
        self._shared = SharedContainers(subject.state.shared.values())
        self._hook = on_first_calls(self._overrides.cover, self._shared.watch_globals)
        self._has_unseen_calls = False

    @property
    def is_opaque(self) -> bool:
        """Whether the calls that the eager model is seen to make are bound to differ from those of the trace."""
        return self._has_unseen_calls or bool(self._flags.told)

    @contextmanager
    def session(self) -> Iterator[None]:
        """Around all runs."""
        with self._overrides, patches.patched(self._flags.answer), substituting(self._note_unseen_calls):
            token = OPAQUE_CALLS.set(self._call_from_cpp)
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
                return call([self.recorder.running(value) for value in inputs])

        while True:
            try:
                with self._subject.state.restoring():
                    trace, _ = self.trace_part(body, path)
            finally:
                self._shared.clean()
            if not self._flags.learn_from(trace.error):
                return trace

    def trace_part(self, body: Callable[[], Any], path: BranchPath) -> tuple[Trace, Run]:
        """Run some code inside the current run."""
        outer = self.recorder.run
        run = self.recorder.run = outer.inner(Decisions(path, self.on_guard))
        result, error = None, None
        try:
            with run.decisions.answering():
                with profiled_by(self._hook):
                    run.returned = body()
                result = map_leaves(run.operand, run.returned)
        except Exception as raised:
            error = raised
        finally:
            self.recorder.run = outer
        return Trace(
            run.decisions.path, tuple(run.calls), result, run.decisions.refusal or error, tuple(run.copied)
        ), run

    def __torch_function__(self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(function), kwargs or {}
        if is_type_query(name, args, kwargs):
            return function(*args, **kwargs)
        if name in SHAPE_QUERIES and isinstance(args[0], TracedTensor):
            return self._shape_query(name, *args, **kwargs)
        if function is _COND or function is _WHILE_LOOP:
            return self._control_flow(function, *args)
        if function is torch.nn.functional.interpolate:
            with self:
                args, kwargs = interpolate_arguments(args, kwargs)
        with profiled_by(None):
            return self.recorder.call(function, (tuple(args), kwargs))

    def _note_unseen_calls(self) -> None:
        self._has_unseen_calls = True

    def _shape_query(self, name: str, tensor: TracedTensor, dim: int | None = None) -> Any:
        shape = meta_of(self.recorder.run.operand(tensor)).shape
        if name in ("ndim", "dim"):
            return len(shape)
        return torch.Size(map(self.recorder.running, shape)) if dim is None else self.recorder.running(shape[dim])

    def _call_from_cpp(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An operator that TorchScript or an extension runs."""
        self._has_unseen_calls = True
        with profiled_by(None), without_function_modes():
            return self.recorder.call(operator, (args, kwargs))

    def _control_flow(self, function: Function, *args: Any) -> Any:
        """`cond(truth, then, otherwise, operands)` or `while_loop(goes_on, step, carried, others)`."""
        run, self._has_unseen_calls = self.recorder.run, True
        if function is _COND and not isinstance(args[0], TracedTensor):
            with self:
                return (args[1] if args[0] else args[2])(*args[3])

        operands = args[3] if function is _COND else (*args[2], *args[3])
        bodies: Leaves = {
            (0, position): self._body(arg, operands) for position, arg in enumerate(args) if callable(arg)
        }
        first, last = bodies.values()
        wanted = first.result if function is _COND else map_leaves(run.operand, args[2])
        if types_and_shapes(wanted) != types_and_shapes(last.result):
            message = f"{asking_line()}: the results of torch.{name_of(function)} must keep one shape and type"
            raise run.decisions.refuse(HalfpixelError(message))
        arguments = with_leaves(map_leaves(run.operand, (args, {})), bodies)
        result = map_leaves(lambda leaf: Value(meta_of(leaf).resized(meta_of(leaf).shape)), last.result)
        run.add(Call(function, arguments, result, run.context(), self._subject.locate(), expansion=None))
        return map_leaves(self.recorder.running, result)

    def _body(self, function: Function, operands: Sequence[Any]) -> Body:
        """Trace a function of these operands. Each tensor among them becomes an input."""
        run = self.recorder.run
        given = [Value(meta_of(run.operand(each))) if torch.is_tensor(each) else each for each in operands]

        def body() -> Any:
            with self:
                return function(*(self.recorder.running(each) if isinstance(each, Value) else each for each in given))

        trace, inner = self.trace_part(body, run.decisions.path.restarted())
        run.adopt(replace(trace, calls=()), inner)
        if trace.error:
            raise trace.error
        return Body(tuple(filter(is_operand, given)), trace.calls, trace.result)
