"""Run a model on fake tensors, and note its calls and its decisions on sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch.overrides import TorchFunctionMode

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import Formula, type_of
from halfpixel.sizes.ways import Way
from halfpixel.sources.torch import internals, rewrites
from halfpixel.sources.torch.assumptions import Assumptions
from halfpixel.sources.torch.calling import Caller
from halfpixel.sources.torch.calls import Arguments, Call, Leaves, Trace, Traced, is_in_place, leaves_of, with_leaves
from halfpixel.sources.torch.lines import asking_line
from halfpixel.sources.torch.operators import name_of
from halfpixel.sources.torch.parts import Helper, helper_in
from halfpixel.sources.torch.pinned import PinnedTensors
from halfpixel.sources.torch.shadows import Shadows
from halfpixel.sources.torch.stand_ins import number_for
from halfpixel.sources.torch.symbols import SYMBOLIC, Symbols
from halfpixel.sources.user_code import users_frames

Body = Callable[[], Any]


@dataclass
class _Run:
    """A trace in the making.

    Attributes:
        trace: What there is of it.
        tensors: Each of its tensors by its `id`, which holding the tensor keeps from being used again.
        unknowns: The symbols that hang on data, each with a name that is the same in every run.
        script: An earlier trace whose sizes and decisions it takes over.
    """

    trace: Trace
    tensors: ChainMap[int, tuple[Any, Traced]] = field(default_factory=ChainMap)
    unknowns: dict[Any, Any] = field(default_factory=dict)
    script: Trace | None = None


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call into PyTorch.

    Args:
        symbols: Those of the export that it runs in.
        shadows: Is told where the model gives a size to one of Python's own functions.
        pinned: Real tensors among the inputs. What follows from those alone is really computed.
        assumptions: Takes the guards inside each call, while a program is recorded. Without it, the call is tried on
            the other side of its guards.

    Attributes:
        helpers: The functions that were running when the model decided on a size.
    """

    def __init__(
        self, symbols: Symbols, shadows: Shadows, pinned: Sequence[Any], assumptions: Assumptions | None = None
    ) -> None:
        super().__init__()
        self.symbols = symbols
        self.shadows = shadows
        self.helpers: dict[Helper, None] = {}
        self._pinned = PinnedTensors(pinned)
        self._caller = Caller(symbols, assumptions)
        self._runs = [_Run(Trace(symbols.way))]
        symbols.on_guard = self._notice

    @property
    def current(self) -> Trace:
        return self._runs[-1].trace

    @property
    def is_scripted(self) -> bool:
        return self._runs[-1].script is not None

    def enter(self, tensor: Any, traced: Traced | None = None) -> Traced:
        """Make a tensor known to the current run, as a new one or as that which another run knows."""
        traced = traced or Traced(tuple(map(self._leaf, tensor.shape)), tensor.dtype)
        self._runs[-1].tensors[id(tensor)] = tensor, traced
        return traced

    def trace(self, body: Body, way: Way, script: Trace | None = None) -> tuple[Trace, Callable[[], None]]:
        """Run `body` down a way, inside the current run. The function makes what it did a part of that run."""
        outer = self._runs[-1]
        run = _Run(Trace(way), outer.tensors.new_child(), dict(outer.unknowns), script)
        self._runs.append(run)
        try:
            with self.symbols.answering(way):
                run.trace.result = body()
            run.trace.returned = self._operands(leaves_of(run.trace.result))
        except Exception as error:
            run.trace.error = error
        finally:
            self._runs.pop()

        def adopt() -> None:
            outer.trace.calls += run.trace.calls
            outer.trace.entries += run.trace.entries
            outer.tensors.update(run.tensors.maps[0])
            outer.unknowns.update(run.unknowns)
            for guard in way.guards:
                outer.trace.way.add(guard)

        return run.trace, adopt

    @contextmanager
    def in_module(self) -> Iterator[None]:
        """Around a module's call. It decides its branches as it did in the script, if there is one."""
        run, way = self._runs[-1], self.symbols.way
        if run.script is not None and len(run.trace.entries) < len(run.script.entries):
            way = replace(way, sizes=run.script.entries[len(run.trace.entries)], is_forced=True, guards=[])
        run.trace.entries.append(way.sizes)
        with self.symbols.answering(way):
            yield

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        name = name_of(function)
        if name in ("size", "dim") or (name == "__get__" and not torch.is_tensor(function(*args))):
            return function(*args, **(kwargs or {}))
        given = rewrites.spelled_out(function, args, kwargs or {})
        if self._pinned.are_all_in(given):
            return self._pinned.computed(function, given)
        if name in ("__int__", "__float__", "__len__"):
            self.shadows.notice(next(users_frames(), None), asks_value=True)

        given = self._as_scripted(function, self._pinned.as_numbers(name, given))
        operands = self._operands(leaves_of(given))
        result = self._caller.call(function, given, self.current.way)
        outputs = list(leaves_of(result).values())
        hangs_on_data = any(isinstance(y, SYMBOLIC) and self.symbols.size_of(y) is None for y in outputs)
        if any(map(torch.is_tensor, outputs)) or hangs_on_data or is_in_place(function, given[1]):
            self._record(Call(function, given, operands, tuple(map(self.enter, filter(torch.is_tensor, outputs)))))
        return result

    def _notice(self, size: Formula) -> None:
        if not self._caller.is_in_call:
            self.shadows.notice(next(users_frames(), None), asks_value=type_of(size) is not bool)
            self.helpers |= dict.fromkeys(filter(None, map(helper_in, users_frames())))

    def _operands(self, leaves: Leaves) -> Leaves:
        return {path: self._leaf(leaf) for path, leaf in leaves.items()}

    def _leaf(self, leaf: Any) -> Any:
        run = self._runs[-1]
        if torch.is_tensor(leaf):
            return run.tensors[id(leaf)][1] if id(leaf) in run.tensors else leaf
        if not isinstance(leaf, SYMBOLIC):
            return leaf
        if (size := self.symbols.size_of(leaf)) is not None:
            return size
        expression = internals.expression_of(leaf)
        for symbol in sorted(expression.free_symbols, key=str):
            if self.symbols.hangs_on_data(symbol):
                run.unknowns.setdefault(symbol, sympy.Symbol(f"unknown{len(run.unknowns)}", integer=symbol.is_integer))
        return expression.xreplace(run.unknowns)

    # Following a script

    def _scripted_call(self) -> Call | None:
        script, position = self._runs[-1].script, len(self.current.calls)
        return script.calls[position] if script and position < len(script.calls) else None

    def _as_scripted(self, function: Any, given: Arguments) -> Arguments:
        """The arguments with the script's sizes."""
        call = self._scripted_call()
        if call is None or call.function != function:
            return given
        own, changed = self._operands(leaves_of(given)), {}
        for path, size in call.operands.items():
            differs = path in own and size is not own[path] and Formula in (type(size), type(own[path]))
            if differs and not self.symbols.way.agree_at_home(size, own[path]):
                changed[path] = number_for(size)
        scripted: Arguments = with_leaves(given, changed)
        return scripted

    def _record(self, call: Call) -> None:
        expected = self._scripted_call()
        if self.is_scripted and (expected is None or expected.function != call.function):
            raise HalfpixelError(f"{asking_line()}: the model makes other calls each time that it runs on one input")
        self.current.calls.append(call)
