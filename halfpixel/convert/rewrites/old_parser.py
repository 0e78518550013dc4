"""Other spellings of the same operator, for the parser of TensorRT 10.3. JetPack 6 has that release."""

from functools import reduce
from operator import mul
from string import ascii_lowercase

from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.constants import constant_of
from halfpixel.graph.tensor import Tensor

# An integer's higher powers overflow.
_HIGHEST_POWER = 62


def _write_plain_scatter(match: Match) -> Tensor:
    return match.builder.op("ScatterND", *map(match.tensor, match.node.inputs))


def _write_einsum(match: Match) -> Tensor:
    equation = match.attribute("equation").replace(" ", "")
    operands = list(map(match.tensor, match.node.inputs))
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    counts = [match.rank(x) - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    unused = [letter for letter in ascii_lowercase if letter not in equation]
    if len(unused) < max(counts):
        raise NoFormError("its equation leaves too few letters")

    letters = "".join(unused[: max(counts)])
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [term.replace("...", letters[len(letters) - count :]) for term, count in zip(terms, counts, strict=True)]
    return match.builder.op("Einsum", *operands, equation=f"{','.join(terms)}->{result.replace('...', letters)}")


def _write_power(match: Match) -> Tensor:
    base, exponent = match.input(0), match.input(1)
    if base.dtype.kind not in "iu":
        return match.builder.op("Pow", base, exponent.astype(base.dtype))
    power = match.constant(exponent)
    if power.size != 1 or power.ndim > match.rank(base) or power.item() not in range(1, _HIGHEST_POWER + 1):
        raise NoFormError("an integer has a form only for one whole, positive exponent; cast it to a float")
    return reduce(mul, [base] * int(power.item()))


def _write_pad(match: Match) -> Tensor:
    x, axes = match.input(0), match.constant(match.input(3)).tolist()
    widths, rank = [0] * 2 * match.rank(x), match.rank(x)
    given = match.numbers(match.input(1), 2 * len(axes))
    for number, axis in enumerate(axes):
        widths[axis % rank], widths[rank + axis % rank] = given[number], given[len(axes) + number]
    value = [match.input(2)] if match.has_input(2) else []
    return match.builder.op("Pad", x, match.builder.vector(widths), *value, **match.attributes)


SCATTER = Rule(
    operators=["ScatterND"],
    applies=lambda match: match.attribute("reduction") == "none",
    reason='TensorRT before 10.9 refuses {} with `reduction="none"`',
    form="the same, without the attribute",
    write=_write_plain_scatter,
    is_listed=False,
)
EINSUM = Rule(
    operators=["Einsum"],
    applies=lambda match: "..." in match.attribute("equation"),
    reason="TensorRT before 10.12 refuses {} with an ellipsis",
    form="the same, with a letter for each axis",
    write=_write_einsum,
    is_listed=False,
)
POWER = Rule(
    operators=["Pow"],
    applies=lambda match: any(match.input(position).dtype.kind in "iu" for position in (0, 1)),
    reason="TensorRT before 10.12 refuses {} with integers",
    form="Cast or Mul",
    write=_write_power,
    is_listed=False,
)
PAD = Rule(
    operators=["Pad"],
    applies=lambda match: match.has_input(3) and constant_of(match.node.inputs[3]) is not None,
    reason="TensorRT before 10.4 refuses {} with `axes`",
    form="the same, with amounts for every axis",
    write=_write_pad,
    is_listed=False,
)
