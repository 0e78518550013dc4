"""A TorchScript module, or its file, as a source."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from halfpixel import archives, progress
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.confirming import outputs_agree
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch import script_interpreter
from halfpixel.sources.torch.base import TorchSource, quietly
from halfpixel.sources.torch.internals.dispatch import bound_arguments
from halfpixel.sources.torch.internals.script_graphs import Block, read_forward
from halfpixel.sources.torch.locations import Locator
from halfpixel.sources.torch.program import is_training_call
from halfpixel.sources.torch.tensors import cast, to_tensor
from halfpixel.sources.user_code import running


def load_script(path: Path, request: Request) -> Source:
    """A file from `torch.jit.save`."""
    progress.stage(f"Loading {path}")
    archives.require_safe_size(path)
    with quietly(), failing_as(f"{path} doesn't load as TorchScript"), path.open("rb") as file:
        module = torch.jit.load(file, map_location="cpu")
    return ScriptSource(module, request, str(path))


class ScriptSource(TorchSource):
    """Its graph is interpreted in Python, where its resizes can be seen. That is held to TorchScript's own run."""

    def __init__(self, module: Any, request: Request, label: str) -> None:
        with quietly(), failing_as(f"{label} has no forward that can be read"):
            self._script = copy.deepcopy(module).cpu().eval() if hasattr(module, "training") else module
            self._forward, self._defaults = read_forward(self._script)
        _require_eval_mode(self._forward, label)
        self._confirmed: set[tuple[tuple[int, ...], ...]] = set()
        needed = [name for name, default in self._defaults.items() if default is ... or name in request.constants]
        super().__init__(label, request, Interface.of_flat(request, dict.fromkeys(needed)))

    def export(self, opset: int) -> Export:
        export = super().export(opset)
        self.takes(
            self.examples
            or self.declaration.seeded_inputs(self.declaration.runnable(self.declaration.preferred()), seed=0)
        )
        return export

    def _users_module(self) -> torch.nn.Module:
        # The weights are constants of the graph.
        return torch.nn.Module()

    def _prepare(self, module: torch.nn.Module) -> Locator:
        return script_interpreter.locate

    def _call(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        return script_interpreter.run(self._forward, [None, *self._arguments(tensors)], {})[0]

    def _arguments(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        given = [to_tensor(x) if isinstance(x, np.ndarray) else x for x in self.interface.arguments(tensors, cast)]
        return list((self._defaults | dict(zip(self.interface.parameters, given, strict=True))).values())

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        outputs = super().run(inputs, observer)
        shapes = tuple(x.shape for x in inputs.values())
        if observer in (None, Observer()) and shapes not in self._confirmed:
            self._confirmed.add(shapes)
            if not outputs_agree(self._own_outputs(inputs), outputs, inputs={}):
                raise HalfpixelError(
                    f"{self.label} gives another result in TorchScript than in halfpixel's reading of it"
                )
        return outputs

    def _own_outputs(self, inputs: Tensors) -> Tensors:
        with quietly(), torch.no_grad(), torch.jit.optimized_execution(False), running(self.label):
            result = self._script(*self._arguments(self._tensors(inputs)))
        return {name: as_array(y) for name, y in self.named_outputs(result, torch.is_tensor).items()}


def _require_eval_mode(block: Block, label: str) -> None:
    """A trace keeps the mode that it was made in."""
    constants = {each.outputs[0]: each.constant for each in block.instructions if each.kind == "prim::Constant"}
    for each in block.instructions:
        if each.operator and ("norm" in each.kind or "dropout" in each.kind):
            given = bound_arguments(each.operator, [constants.get(number) for number in each.inputs], {})
            if is_training_call(given):
                raise HalfpixelError(
                    f"{label} was traced in training mode ({each.kind}); call model.eval() and trace it again"
                )
