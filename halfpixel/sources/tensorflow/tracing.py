"""Trace a function down one path through its Python branches on sizes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.paths import PathRecorder
from halfpixel.sources.tensorflow import internals
from halfpixel.sources.tensorflow.lengths import Asking
from halfpixel.sources.tensorflow.shape_rules import ShapeRules
from halfpixel.sources.user_code import running


def traced(function: Callable[..., Any], recorder: PathRecorder, label: str) -> tuple[Any, bool]:
    """The concrete function for the declared inputs, and whether its Python code reads a length that varies.

    Code may count on the None of a varying length. Where a trace fails, the places that decided nothing get it back.
    """
    given_none: set[str] = set()
    start = recorder.path
    while True:
        recorder.path = start
        asking = Asking(recorder, given_none)
        try:
            return _attempt(function, asking, label), bool(asking.read or given_none)
        except HalfpixelError:
            undecided = asking.read - asking.compared
            if not undecided:
                raise
            given_none |= undecided & asking.misused or undecided


def _attempt(function: Callable[..., Any], asking: Asking, label: str) -> Any:
    refusals: list[HalfpixelError] = []

    def asked(*tensors: Any) -> Any:
        asking.rules = ShapeRules(asking.recorder.path.algebra, tensors)
        try:
            return function(*tensors)
        except HalfpixelError as refusal:
            # AutoGraph would put a stack trace into its message.
            refusals.append(refusal)
            return []

    specs = asking.recorder.path.algebra.declaration.specs.values()
    signature = [tf.TensorSpec([dim.size for dim in spec.dims], spec.dtype.value) for spec in specs]
    with running(f"tracing {label}"), tf.device("/cpu:0"), internals.tracing(asking.shape_of):
        concrete = tf.function(asked).get_concrete_function(*signature)
    if refusals:
        raise refusals[0]
    return concrete
