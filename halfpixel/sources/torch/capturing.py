"""A module as exported programs, one for each graph that its ways need, and those as one ONNX model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from halfpixel import progress
from halfpixel.errors import HalfpixelError, advising
from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.ways import Way
from halfpixel.sources import branches
from halfpixel.sources.export import Export
from halfpixel.sources.torch import internals, stand_ins
from halfpixel.sources.torch.assumptions import Assumptions
from halfpixel.sources.torch.calls import Trace
from halfpixel.sources.torch.exploring import Exploration, Explorer
from halfpixel.sources.torch.exporting import export_program
from halfpixel.sources.torch.fx import PREFIX
from halfpixel.sources.torch.lines import CallingLines
from halfpixel.sources.torch.parts import Helper, around_helpers, around_modules
from halfpixel.sources.torch.shadows import Shadows
from halfpixel.sources.torch.state import restoring
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.torch.tensors import device_of
from halfpixel.sources.torch.tracing import Tracer
from halfpixel.sources.user_code import running

# The length of a varying axis in the tensors that an export starts from. Only its symbol is used.
_SOME_LENGTH = 2


@dataclass(frozen=True)
class Subject:
    """What is exported.

    Attributes:
        label: Its name in messages.
        model: The module that has its weights.
        call: Calls it on a tensor for each declared input, and gives its outputs by name.
        declaration: Those inputs.
        pinned: The tensors that `call` passes to it besides.
        try_sizes: Really runs it at these sizes, and raises what it raises.
        must_take_all: Whether a declared size that it doesn't take is an error, and not only worth a note.
    """

    label: str
    model: Any
    call: Callable[[Sequence[Any]], dict[str, Any]]
    declaration: Declaration
    try_sizes: Callable[[Values], object]
    pinned: Sequence[Any] = ()
    must_take_all: bool = False


class _Explored(BaseException):
    """Ends an export that was started only for its fake tensors."""


def export(subject: Subject, opset: int) -> Export:
    """The subject as one graph that holds at every declared size that it takes."""
    algebra, shadows = Algebra(subject.declaration), Shadows()
    everywhere = Way(algebra, True, algebra.witness(True) or {})
    progress.step(f"Tracing {subject.label}")
    if not _may_decide_on_sizes(subject.declaration):
        return _exported(subject, shadows, everywhere, None, opset)

    found = _explored(subject, shadows, everywhere)
    notes = [_note_on(subject, failure, found) for failure in found.failures]
    ways = [script.way for script in found.scripts]
    exports = []
    for script in found.scripts:
        # TensorRT works out the shapes of every branch at every size.
        way = script.way.forced_on(algebra.any(*(way.region for way in ways))) if found.shapes else script.way
        exports.append(_exported(subject, shadows, way, script, opset, found.helpers))
    whole = branches.under_if(exports, ways, found.shapes)
    return replace(whole, notes=[*notes[:1], *whole.notes])


def _may_decide_on_sizes(declaration: Declaration) -> bool:
    """Whether a length varies, or an input is small enough to be a size."""
    return bool(declaration.variables) or any(spec.rank < 3 for spec in declaration.specs.values())


def _explored(subject: Subject, shadows: Shadows, everywhere: Way) -> Exploration:
    symbols, real, found = Symbols(everywhere), _tensors_of(subject.model), []

    def explore(inputs: Sequence[Any]) -> None:
        weights = {id(fake): real[name] for name, fake in _tensors_of(subject.model).items()}
        with internals.unrecorded():
            tracer = Tracer(symbols, shadows, subject.pinned)
            found.append(Explorer(tracer, subject.model, subject.call, inputs, weights).explore())
        raise _Explored

    with stand_ins.numbering(symbols), suppress(_Explored):
        _captured(subject, symbols, explore)
    return found[0]


def _note_on(subject: Subject, failure: Trace, found: Exploration) -> str:
    """What to say of sizes at which the trace raised. If the model itself takes them, that is an error."""
    shapes = subject.declaration.describe(failure.way.sizes)
    advice = f". {branches.advice([script.way for script in found.scripts])}" if found.scripts else ""
    try:
        subject.try_sizes(failure.way.sizes)
    except HalfpixelError as error:
        if subject.must_take_all or not found.scripts:
            raise HalfpixelError(f"{error}{advice}") from error
        return f"the model itself doesn't take every declared size: {error}"
    if internals.hangs_on_data(failure.error):
        few = {name: spec for name, spec in subject.declaration.specs.items() if spec.may_be_size}
        advice += "".join(
            f". If that follows from input '{name}', pin it with constants= or --constant {name}=VALUE" for name in few
        )
    with advising(advice), running(f"exporting {subject.label} on {shapes}"):
        raise failure.error or AssertionError


def _exported(
    subject: Subject, shadows: Shadows, way: Way, script: Trace | None, opset: int, helpers: Sequence[Helper] = ()
) -> Export:
    """Export one way."""
    forced = Way(way.algebra, way.region, way.sizes, is_forced=True, home=way.home)
    symbols, assumptions, lines = Symbols(forced), Assumptions(forced), CallingLines()
    names: list[str] = []

    def record(inputs: Sequence[Any]) -> tuple[Any, ...]:
        tracer = Tracer(symbols, shadows, subject.pinned, assumptions)

        def body() -> Any:
            with lines, tracer:
                return subject.call(inputs)

        def in_module(module: Any, forward: Callable[[], Any], arguments: Any) -> Any:
            with tracer.in_module():
                return forward()

        with (
            restoring(subject.model),
            shadows.active(symbols),
            around_modules(subject.model, in_module),
            around_helpers(subject.model, helpers, in_module),
        ):
            trace, _ = tracer.trace(body, forced, script)
        if trace.error:
            raise trace.error
        names[:] = trace.result
        return tuple(trace.result.values())

    with stand_ins.numbering(symbols) as numbering:
        try:
            program = _captured(subject, symbols, record)
        except HalfpixelError:
            # If the model doesn't even run at these sizes, that is the better message.
            subject.try_sizes(way.sizes)
            raise
        lines.annotate(program)
        with symbols.answering(assumptions.for_all_calls()):
            exported = export_program(program, numbering, names, opset)
    return replace(exported, guards=assumptions.broken())


def _captured(subject: Subject, symbols: Symbols, forward: Callable[[Sequence[Any]], Any]) -> Any:
    """The program that `torch.export` records from `forward`, which is given fake inputs."""

    class Flat(torch.nn.Module):  # type: ignore[misc]
        def forward(self, *inputs: Any) -> Any:
            symbols.bind(inputs)
            return forward(inputs)

    flat = Flat()
    flat.add_module(PREFIX, subject.model)
    device = device_of(subject.model)
    examples, varying = [], []
    for spec in subject.declaration.specs.values():
        shape = [dim.size or _SOME_LENGTH for dim in spec.dims]
        examples.append(torch.empty(shape, dtype=getattr(torch, spec.dtype.value), device=device))
        varying.append({axis: torch.export.Dim.AUTO for axis, dim in enumerate(spec.dims) if dim.variable})
    with running(f"exporting {subject.label}"):
        return torch.export.export(flat, tuple(examples), dynamic_shapes=(tuple(varying),), strict=False)


def _tensors_of(model: Any) -> dict[str, Any]:
    return dict(model.named_parameters()) | dict(model.named_buffers())
