"""DFT and STFT, as a product with a matrix of cosines and sines. A complex number is a last axis of two."""

import numpy as np

from halfpixel.arrays import Array, arange, cast, is_known, quotient, remainder
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.shaping import concat, gather, leading, move_axis, narrow, positions, reshape, unsqueeze
from halfpixel.graph.tensor import Tensor

# Up to here the product of two indices has 24 bits, beyond which TensorRT 10.3 divides integers inexactly.
LONGEST = 4096
_AXIS_AS_INPUT_OPSET = 20


def _write_dft(match: Match) -> Tensor:
    x = match.input(0)
    shape, parts = match.shape(x), match.fixed_length(x, -1)
    if match.builder.opset < _AXIS_AS_INPUT_OPSET:
        axis = match.attribute("axis", 1) % len(shape)
    else:
        axis = (match.constant(match.input(2)).item() if match.has_input(2) else -2) % len(shape)
    is_inverse, is_onesided = bool(match.attribute("inverse", 0)), bool(match.attribute("onesided", 0))
    gives_reals = is_inverse and is_onesided

    given = shape.pop(axis)
    length = 2 * (given - 1) if gives_reals else given
    length = match.number(match.input(1)) if match.has_input(1) else length
    for value in (x.value, match.node.outputs[0]):
        _require_short(length if is_known(length) else match.shapes.largest(value, axis))
    half = quotient(length, 2) + 1
    inputs = np.minimum(given, half if gives_reals else length)
    outputs = half if is_onesided and not is_inverse else length

    matrix = _matrix(match.builder, length, inputs, outputs, is_inverse=is_inverse)
    if gives_reals:
        # Each frequency but the first and the middle one stands for its mirror image too.
        has_mirror = remainder(2 * arange(inputs), length) > 0
        matrix = narrow(matrix, 3, 0, 1) * leading(cast(has_mirror, np.float32) + 1, 3)
    signals = move_axis(narrow(x, axis, 0, inputs), len(shape) + 1, axis, -2)
    y = _times(signals, narrow(matrix, 1, 0, parts), inputs * parts)
    y = reshape(y, [*shape[:-1], outputs, 1 if gives_reals else 2])
    return move_axis(y, len(shape) + 1, -2, axis)


def _write_stft(match: Match) -> Tensor:
    signal, step = match.input(0), match.number(match.input(1))
    batch, samples, *_ = match.shape(signal)
    parts = match.fixed_length(signal, 2) if match.rank(signal) == 3 else 1
    length = match.number(match.input(3)) if match.has_input(3) else match.shape(match.input(2), rank=1)[0]
    _require_short(length if is_known(length) else None)
    bins = quotient(length, 2) + 1 if match.attribute("onesided", 1) else length

    matrix = narrow(_matrix(match.builder, length, length, bins, is_inverse=False), 1, 0, parts)
    if match.has_input(2):
        matrix = matrix * leading(match.input(2).astype(np.float32), 3)
    count = quotient(samples - length, step) + 1
    frames = gather(signal, leading(positions(match.builder, count) * step, 1) + arange(length), 1)
    return reshape(_times(frames, matrix, length * parts), [batch, count, bins, 2])


def _require_short(length: int | None) -> None:
    if length is not None and length > LONGEST:
        raise NoFormError(f"its length of {length} is above {LONGEST}; transform shorter pieces")


def _matrix(builder: NodeBuilder, length: Array, inputs: Array, outputs: Array, *, is_inverse: bool) -> Tensor:
    """The transform's factors, as inputs × 2 × outputs × 2."""
    # Each angle is brought between -π and π in integers, where a float32 cosine is most accurate.
    turns = arange(length)
    turns = turns - cast(2 * turns > length, np.int64) * length
    # TensorRT has no float64, so only a stored table is computed in it.
    dtype = np.float64 if is_known(length) else np.float32
    angles = cast(turns, dtype) * (2 * np.pi / cast(length, dtype))
    scale = cast(length if is_inverse else 1, dtype)
    cosines, sines = np.cos(angles) / scale, np.sin(angles if is_inverse else -angles) / scale

    products = leading(positions(builder, inputs), 1) * positions(builder, outputs)
    phases = unsqueeze(remainder(products, length), 1, 3)
    cosine, sine = (gather(builder.typed(table, np.float32), phases) for table in (cosines, sines))
    return concat([concat([cosine, sine], 3), concat([-sine, cosine], 3)], 1)


def _times(signals: Tensor, matrix: Tensor, width: Array) -> Tensor:
    """In float32, since a sum over a whole axis overflows float16 before it is scaled."""
    rows = reshape(signals.astype(np.float32), [-1, width])
    return signals.builder.op("MatMul", rows, reshape(matrix, [width, -1])).astype(signals.dtype)


_COST = f"it costs n² for a length of n, which may be up to {LONGEST:,}"
DFT = Rule(operators=["DFT"], form="MatMul", cost=_COST, write=_write_dft)
STFT = Rule(operators=["STFT"], reason="TensorRT 10.3 has no {}", form="Gather + MatMul", cost=_COST, write=_write_stft)
