"""Run the model itself, or a trace of it, on real tensors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch

from halfpixel.errors import HalfpixelError, SourceError, stage
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.sources.examples import as_array
from halfpixel.sources.torch.confirming.numbering import NumberedCall, NumberingMode, Numbers
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.tracing.calls import Call, Trace
from halfpixel.sources.torch.tracing.executing import Executor, last_reads
from halfpixel.sources.torch.tracing.sharing import Sharing
from halfpixel.sources.torch.trees import map_leaves
from halfpixel.sources.torch.values import Operand, Value, root_of
from halfpixel.sources.user_code import running


@dataclass(frozen=True)
class RealRun:
    """What a run computed.

    Attributes:
        outputs: Its outputs, by name.
        numbers: The number of each of those.
        calls: The call that gave each number, in order.
        call_count: How many calls it made.
        work: About how long they took, in elements read or written.
    """

    outputs: Tensors
    numbers: dict[str, int]
    calls: dict[int, NumberedCall]
    call_count: int
    work: int


def run_model(subject: Subject, sizes: Values, numbers: Numbers, seed: int = 0) -> RealRun:
    """Call the model as it is. Raises `SourceError` if it doesn't take these sizes."""
    with stage(SourceError), running(f"{subject.label} on {subject.declaration.describe(sizes)}"):
        tensors = subject.inputs_at(sizes, seed)
        return _numbered(subject.call, tensors, NumberingMode(numbers, tensors, subject.locate, keeps_results=True))


def run_trace(subject: Subject, trace: Trace, inputs: Sequence[Value], sizes: Values, numbers: Numbers) -> RealRun:
    """Make the trace's calls. Raises `HalfpixelError` if a shape, or the sharing of memory, is not as it predicts."""
    executor = Executor(trace.path.algebra, sizes, subject.state.names)
    finished, sharing = last_reads(trace.calls, trace.result), Sharing(trace)
    position = 0

    def call_all(tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        nonlocal position
        executor.tensors.update(zip(inputs, tensors, strict=True))
        for position, call in enumerate(trace.calls):
            executor.run(call)
            if sharing.has_writes and any(
                sharing.matters(position, *pair) for pair in _shared_otherwise(call, executor)
            ):
                raise HalfpixelError(
                    f"{call.location}: it hangs on the sizes whether {call.name} copies its input, and the model then "
                    "writes to one of the two; call clone() there"
                )
            for value in finished.get(call, ()):
                del executor.tensors[value]
        return map_leaves(executor.real, trace.result)  # type: ignore[no-any-return]

    tensors = subject.inputs_at(sizes, 0)
    mode = NumberingMode(numbers, tensors, lambda: trace.calls[position].location, keeps_results=False)
    with running(f"the trace of {subject.label}"):
        return _numbered(call_all, tensors, mode)


def _shared_otherwise(call: Call, executor: Executor) -> Iterator[tuple[Operand, Operand]]:
    """Each result, with the call's first tensor, that is a view where the trace has a copy, or the other way round."""
    for source, result in product(call.operands[:1], call.results):
        is_view = executor.real(source).untyped_storage() is executor.real(result).untyped_storage()
        if is_view != (root_of(source) is root_of(result)):
            yield source, result


def _numbered(
    call: Callable[[Sequence[torch.Tensor]], dict[str, torch.Tensor]],
    tensors: Sequence[torch.Tensor],
    mode: NumberingMode,
) -> RealRun:
    with mode:
        outputs = call(tensors)
    found = {name: mode.number_of(tensor) for name, tensor in outputs.items()}
    # An output may be a buffer, which is about to get its old values back.
    arrays = {name: as_array(tensor).copy() for name, tensor in outputs.items()}
    return RealRun(arrays, found, mode.calls, mode.call_count, mode.work)
