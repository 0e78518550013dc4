"""Export a model: trace each of its paths, confirm the traces on real tensors, and translate them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from halfpixel import progress
from halfpixel.errors import HalfpixelError, SourceError, advising, stage
from halfpixel.graph.choices import Shapes
from halfpixel.graph.markers import name_by_module
from halfpixel.graph.metadata import store_versions
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, any_of, is_data_dependent
from halfpixel.sizes.paths import BranchPath
from halfpixel.sizes.sweeps import witnesses_of
from halfpixel.sources import branches
from halfpixel.sources.export import Export
from halfpixel.sources.torch.aten.expanding import Expander
from halfpixel.sources.torch.branching.exploring import Exploration, explore
from halfpixel.sources.torch.branching.replaying import replayed
from halfpixel.sources.torch.confirming.confirmation import Confirmer
from halfpixel.sources.torch.decisions import DataDependentError
from halfpixel.sources.torch.internals import patches, torchlib
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.tensors import device_of
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.tracing.tracer import Tracer
from halfpixel.sources.torch.translating.functionalising import functionalise
from halfpixel.sources.torch.translating.writing import write_model
from halfpixel.sources.torch.values import TensorMeta, Value, meta_of
from halfpixel.sources.user_code import running

_NOT_TAKEN = "the model itself doesn't take every declared size"


@dataclass(frozen=True)
class Traced:
    """A model's traces, with their inputs and with what made them."""

    found: Exploration
    inputs: Sequence[Value]
    tracer: Tracer

    @property
    def branch_paths(self) -> list[BranchPath]:
        """Each path through the model or through a part of it, and each on which its trace raised."""
        start = (*self.found.traces, *self.found.failures)[0].path
        conditions = [*self.found.conditions, *(failure.path.condition for failure in self.found.failures)]
        witnesses = {each: start.algebra.witness(each) for each in conditions if isinstance(each, Formula)}
        return [BranchPath(start.algebra, each, sizes) for each, sizes in witnesses.items() if sizes]


def trace_paths(subject: Subject, opset: int = torchlib.OPSET) -> Traced:
    """Trace the subject down each path that its declared sizes take."""
    if opset < torchlib.OPSET:
        raise HalfpixelError(f"PyTorch's operators are written in opset {torchlib.OPSET} or later, not {opset}")
    progress.step(f"Tracing {subject.label}")
    algebra = Algebra(subject.declaration)
    start, inputs = BranchPath.everywhere(algebra), _inputs(subject, algebra)
    tracer = Tracer(subject, Expander(opset), start)
    with tracer.session():
        return Traced(explore(subject, tracer, inputs, start), inputs, tracer)


def export(subject: Subject, traced: Traced, example: Values | None, opset: int) -> Export:
    """The subject as one graph that holds at every declared size that it takes. `example` has the user's own sizes."""
    found, inputs, tracer = traced.found, traced.inputs, traced.tracer
    with patches.running_eagerly():
        rejections = [_rejection(subject, failure, found, example) for failure in found.failures]
        confirmer = Confirmer(subject, found.traces, inputs, is_opaque=tracer.is_opaque)
        confirmation = confirmer.confirm(found.conditions, example, sweeps=tracer.recorder.reads_sizes)
    rejections += filter(None, [confirmation.rejection])

    progress.step("Exporting to ONNX")
    # TensorRT works out the shapes of every branch at every size.
    forced = _forced_on_all_sizes(found.traces, tracer.expander)
    exports = []
    for trace in forced or found.traces:
        program = functionalise(inputs, trace.calls, trace.result)
        exports.append(Export(write_model(program, trace.path, list(trace.result), subject.state.names, opset)))
    shapes = [_output_shapes(trace) for trace in forced] if forced else None
    whole = branches.under_if(exports, [trace.path for trace in found.traces], shapes)
    name_by_module(whole.model)
    store_versions(whole.model, {"PyTorch": torch.__version__})
    notes = [f"{_NOT_TAKEN}: {rejection}" for rejection in rejections[:1]]
    return replace(whole, notes=[*notes, *whole.notes], confirmed_sizes=confirmation.count, has_exact_shapes=True)


def _inputs(subject: Subject, algebra: Algebra) -> list[Value]:
    inputs = []
    for spec in subject.declaration.specs.values():
        shape = [algebra.length(dim) for dim in spec.dims]
        inputs.append(Value(TensorMeta.dense(shape, getattr(torch, spec.dtype.value), device_of(subject.model))))
    return inputs


def _rejection(subject: Subject, failure: Trace, found: Exploration, example: Values | None) -> HalfpixelError:
    """The model's own error on a path whose trace raised. If the model takes those sizes, the trace's is raised."""
    assert failure.error is not None
    sizes = next(witnesses_of(failure.path.algebra, [failure.path.condition], example, []))[0]
    shapes = subject.declaration.describe(sizes)
    advice = f". {branches.advice([trace.path for trace in found.traces])}" if found.traces else ""
    try:
        with stage(SourceError), subject.state.restoring(), running(f"{subject.label} on {shapes}"):
            subject.call(subject.inputs_at(sizes, 0))
    except SourceError as error:
        if subject.must_take_all or not found.traces:
            raise HalfpixelError(f"{error}{advice}") from error
        return error
    if isinstance(failure.error, DataDependentError):
        for name, spec in subject.declaration.specs.items():
            if spec.may_be_size:
                advice += f". If that follows from input '{name}', pin it with constants= or --constant {name}=VALUE"
    with advising(advice), running(f"tracing {subject.label} on {shapes}"):
        raise failure.error


def _forced_on_all_sizes(traces: Sequence[Trace], expander: Expander) -> list[Trace] | None:
    """Each trace as it runs at the others' sizes too, if there are several and each can."""
    if len(traces) < 2:
        return None
    condition, forced = any_of(*(trace.path.condition for trace in traces)), []
    for trace in traces:
        everywhere = replayed(trace, replace(trace.path, condition=condition), expander)
        if everywhere is None:
            return None
        # An output that may be empty has no element to repeat.
        lengths = [length for shape in _output_shapes(everywhere) for length in shape if length is not None]
        if not all(everywhere.path.implies(length > 0) for length in lengths):
            return None
        forced.append(everywhere)
    return forced


def _output_shapes(trace: Trace) -> Shapes:
    return [[None if is_data_dependent(n) else n for n in meta_of(y).shape] for y in trace.result.values()]
