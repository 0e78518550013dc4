"""What is exported, whether it is a module or a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.sources.torch.isolation.state import ModelState
from halfpixel.sources.torch.locations import Locator


@dataclass(frozen=True)
class Subject:
    """A model that is ready to be called.

    Attributes:
        label: Its name in messages.
        model: Our copy of the module that has its weights.
        state: Puts that copy back after a run.
        call: Calls it on a tensor for each declared input, and gives its outputs by name.
        locate: Says where in the model the running call is.
        declaration: Its inputs.
        inputs_at: Gives real inputs of these sizes, from a seed. Seed 0 takes the user's example where that fits.
        must_take_all: Whether a declared size that it doesn't take is an error, and not only worth a note.
    """

    label: str
    model: torch.nn.Module
    state: ModelState
    call: Callable[[Sequence[torch.Tensor]], dict[str, torch.Tensor]]
    locate: Locator
    declaration: Declaration
    inputs_at: Callable[[Values, int], list[torch.Tensor]]
    must_take_all: bool = False
