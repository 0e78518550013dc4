"""What the model is told when it asks whether it is being compiled or exported.

It is told no, as when it really runs. But libraries ask in order to skip a shortcut that depends on data, such as
dropping a mask of ones. A function that has met such a shortcut is told yes, and is traced again.
"""

import sys
import traceback
from types import CodeType

from halfpixel.sources.torch.decisions import DataDependentError


class ExportFlags:
    """Answers `torch.compiler.is_compiling()` and `is_exporting()`.

    Attributes:
        told: The functions inside which the answer is yes.
    """

    def __init__(self) -> None:
        self.told: set[CodeType] = set()
        self._asking: set[CodeType] = set()

    def answer(self) -> bool:
        running = {frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())}
        self._asking |= running
        return not running.isdisjoint(self.told)

    def learn_from(self, error: Exception | None) -> bool:
        """Say yes inside the innermost function that has both asked and met this error. Returns whether one has."""
        if not isinstance(error, DataDependentError):
            return False
        for function in error.functions:
            if function in self._asking and function not in self.told:
                self.told.add(function)
                return True
        return False
