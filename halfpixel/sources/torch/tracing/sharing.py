"""Whether it matters if a call's result shares the memory of its input."""

from collections.abc import Iterator

from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.trees import FIRST_ARGUMENT, leaves_of
from halfpixel.sources.torch.values import Operand, Value, is_operand


class Sharing:
    """Which tensors of a trace share their memory, on any of the paths that were merged into it."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._sources = {id(call.results[0]): call.leaves[FIRST_ARGUMENT] for call in trace.calls if call.may_copy}
        self._written = {id(self._root(operand)) for call in trace.calls for operand in call.written}

    @property
    def has_writes(self) -> bool:
        return bool(self._written)

    def is_written(self, operand: Operand) -> bool:
        """Whether any call writes to memory that the tensor may share."""
        return id(self._root(operand)) in self._written

    def matters(self, position: int, source: Operand, result: Operand) -> bool:
        """Whether, after the call at this position, one of the two is written to and then the other is read."""
        if not (self.is_written(source) or self.is_written(result)):
            return False

        def sides(operands: list[Operand]) -> set[str]:
            found = set()
            for operand in operands:
                if any(each is result for each in self._lineage(operand)):
                    found.add("result")
                elif self._root(operand) is self._root(source):
                    found.add("source")
            return found

        written: set[str] = set()
        for call in self._trace.calls[position + 1 :]:
            # A body may read any value before it.
            read = sides(call.operands) if call.expansion else {"source", "result"}
            if any(written - {side} for side in read):
                return True
            written |= sides(call.written)
        returned = list(filter(is_operand, leaves_of(self._trace.result).values()))
        return any(written - {side} for side in sides(returned))

    def _lineage(self, operand: Operand | None) -> Iterator[Operand]:
        """The tensor, and each one that it may be a view of."""
        while operand is not None:
            yield operand
            operand = self._sources.get(id(operand), operand.base) if isinstance(operand, Value) else None

    def _root(self, operand: Operand) -> Operand:
        *_, root = self._lineage(operand)
        return root
