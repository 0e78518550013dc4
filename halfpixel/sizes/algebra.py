"""Make formulas, and keep them short.

A formula that agrees with an earlier one at every declared size is that one, and one that never varies is a number.
Integers are kept as products, so that a reshape's `n * h * w // (h * w)` cancels. No rule of algebra is applied to a
float, whose last bit depends on the order of its steps.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress

import numpy as np

from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.shapes.specs import Dim
from halfpixel.sizes import intervals
from halfpixel.sizes.formulas import (
    ROUNDINGS,
    Formula,
    Op,
    Size,
    all_of,
    describe,
    is_data_dependent,
    type_of,
    variables_of,
)
from halfpixel.sizes.ranges import SAMPLES, Ranges, UndecidedError

# For a positive k, op(k·a, k·b) is k·op(a, b) with the first of these, and op(a, b) with the second.
_SCALE_ALONG = (Op.ADD, Op.SUBTRACT, Op.MODULO, Op.MIN, Op.MAX)
_IGNORE_SCALE = (Op.FLOOR_DIVIDE, Op.EQUAL, Op.LESS)
# The largest integer that is taken to be read from a tensor.
_LARGEST = 1 << 40
# So many combinations of sizes take a few milliseconds to try.
_QUICK_SEARCH = 1 << 18


class Algebra:
    """The formulas over one declaration. A region is a condition: the declared sizes at which it holds.

    Without `simplifies`, each step is kept as it is given. Showing two formulas equal can take a search of all sizes.
    """

    def __init__(self, declaration: Declaration, *, simplifies: bool = True) -> None:
        self.declaration = declaration
        self.ranges = Ranges(declaration)
        self._simplifies = simplifies
        self._made: dict[Hashable, Size] = {}
        self._by_samples: dict[bytes, list[Formula]] = defaultdict(list)
        self._ranks: dict[Formula, int] = {}
        self._witnesses: dict[Size, Values | None] = {}
        self.variables = {name: self._variable(name) for name in declaration.variables}

    def length(self, dim: Dim) -> Size:
        """A dimension of the declaration."""
        if dim.variable is None:
            return dim.factor
        return self._product(dim.factor, {self.variables[dim.variable.name]: dim.power})

    def from_data(self, number: int, kind: type, *, is_length: bool) -> Size:
        """The one with this number among the `int`s, `float`s or `bool`s that a run reads from tensors."""
        key = (Op.FROM_DATA, number, kind, is_length)
        if key not in self._made:
            bounds = {bool: (0, 1), int: (0 if is_length else -_LARGEST, _LARGEST), float: (-math.inf, math.inf)}
            samples: np.ndarray = np.ones(SAMPLES + 1, kind)
            formula = Formula(self, Op.FROM_DATA, (), (), samples, None, *bounds[kind], is_data_dependent=True)
            self._made[key] = self._entered(formula)
        return self._made[key]

    def apply(self, op: Op, *operands: Size) -> Size:
        """One step on formulas and numbers."""
        key = (op, *operands, *map(type, operands))
        if key not in self._made:
            self._made[key] = self._simplified(op, operands) if self._simplifies else self.verbatim(op, *operands)
        return self._made[key]

    def verbatim(self, op: Op, *operands: Size) -> Size:
        """The step as it is given, even if an earlier formula has the same values."""
        if op is Op.WHERE and not isinstance(operands[0], Formula):
            return operands[1] if operands[0] else operands[2]
        if not any(isinstance(operand, Formula) for operand in operands):
            number: Size = op(*operands)
            return number
        formula = self._formula(op, operands)
        return type_of(formula)(formula.low) if formula.low == formula.high else formula

    def only(self, sizes: Values) -> Size:
        """The region that has just these sizes."""
        return all_of(*(self.verbatim(Op.EQUAL, self.variables[name], value) for name, value in sizes.items()))

    def witness(self, region: Size) -> Values | None:
        """Some sizes in the region, or None if it is empty. Raises `UndecidedError` if it is too wide to tell."""
        if region not in self._witnesses:
            self._witnesses[region] = self.ranges.witness(region)
        return self._witnesses[region]

    def holds(self, condition: Size, region: Size = True) -> bool:
        """Whether the condition is shown to hold all over the region."""
        if is_data_dependent(condition):
            return False
        with suppress(UndecidedError):
            return self.witness(all_of(region, Op.NOT(condition))) is None
        return False

    def are_equal(self, a: Size, b: Size, region: Size = True) -> bool:
        """Whether two sizes are shown to be equal all over the region."""
        return self.holds(self.apply(Op.EQUAL, a, b), region)

    def only_value(self, size: Size, region: Size) -> int | float | bool | None:
        """The size's value, if it has only one in the region, which must not be empty."""
        if is_data_dependent(size):
            return None
        value = self.ranges.value_at(size, self.witness(region) or {})
        return value if self.are_equal(size, value, region) else None

    def describe(self, size: Size) -> str:
        """A formula in terms of the inputs' shapes, or of the variables that the user has named."""
        labels = {name: name for name in self.variables}
        for name, spec in reversed(list(self.declaration.specs.items())):
            for axis, dim in enumerate(spec.dims):
                if dim.variable and (dim.factor, dim.power) == (1, 1):
                    labels[dim.variable.name] = f"{name}.shape[{axis}]"
        return describe(size, labels)

    def _variable(self, name: str) -> Formula:
        table = self.ranges.values[name]
        samples = table[self.ranges.sampled[name]]
        return self._entered(Formula(self, Op.VARIABLE, (), (name,), samples, table, int(table[0]), int(table[-1])))

    def _simplified(self, op: Op, operands: tuple[Size, ...]) -> Size:
        first, last = operands[0], operands[-1]
        if not any(isinstance(operand, Formula) for operand in operands):
            number: Size = op(*operands)
            return number
        if op is Op.NOT and isinstance(first, Formula) and first.op is Op.NOT:
            return first.operands[0]
        if op is Op.AND and not (isinstance(first, Formula) and isinstance(last, Formula)):
            known, other = (last, first) if isinstance(first, Formula) else (first, last)
            return other if known else False
        if op is Op.WHERE and (not isinstance(first, Formula) or operands[1] is last):
            return operands[1] if first is True else last
        if first is last and op in (Op.EQUAL, Op.LESS):
            return op is Op.EQUAL
        if op in (Op.EQUAL, Op.MODULO):
            self._require_listed(first, last)
        if all(type_of(operand) is int for operand in operands):
            return self._of_integers(op, operands)
        return self._known_or_new(self._formula(op, operands))

    def _require_listed(self, a: Size, b: Size) -> None:
        for formula, number in ((a, b), (b, a)):
            if (
                isinstance(formula, Formula)
                and isinstance(number, int | float)
                and self.ranges.may_skip(formula, number)
            ):
                raise self.ranges.too_wide(formula)

    def _of_integers(self, op: Op, operands: tuple[Size, ...]) -> Size:
        """A step on integers, with their common factors taken out."""
        if op in ROUNDINGS:
            return operands[0]
        (a, a_factors), (b, b_factors) = _factored(operands[0]), _factored(operands[-1])
        if op is Op.MULTIPLY:
            return self._product(a * b, a_factors + b_factors)
        if op not in (*_SCALE_ALONG, *_IGNORE_SCALE):
            return self._known_or_new(self._formula(op, operands))

        # Zero is a multiple of everything.
        shared = a_factors & b_factors if a and b else a_factors + b_factors
        positive = Counter({factor: power for factor, power in shared.items() if factor.low > 0})
        number = math.gcd(a, b)
        if number > 1 or positive:
            left = self._product(a // number, a_factors - positive)
            right = self._product(b // number, b_factors - positive)
            rest = self.apply(op, left, right)
            return rest if op in _IGNORE_SCALE else self.apply(Op.MULTIPLY, rest, self._product(number, positive))
        if op is Op.FLOOR_DIVIDE and (b, b_factors) == (1, Counter()):
            return operands[0]
        return self._known_or_new(self._formula(op, operands))

    def _product(self, coefficient: int, factors: Mapping[Formula, int]) -> Size:
        """The one formula for this product."""
        ordered = sorted(Counter(factors).elements(), key=self._ranks.__getitem__)
        if not (coefficient and ordered):
            return coefficient
        if coefficient == 1 and len(ordered) == 1:
            return ordered[0]
        key = (coefficient, *ordered)
        if key not in self._made:
            if coefficient == 1:
                operands: tuple[Size, Size] = self._product(1, Counter(ordered[:-1])), ordered[-1]
            else:
                operands = coefficient, self._product(1, factors)
            product = self._formula(Op.MULTIPLY, operands)
            product.coefficient, product.factors = coefficient, dict(factors)
            self._made[key] = self._entered(product)
        return self._made[key]

    def _formula(self, op: Op, operands: tuple[Size, ...]) -> Formula:
        """A new formula, whether or not there is an equal one."""
        used = {name for operand in operands for name in variables_of(operand)}
        variables = tuple(name for name in self.ranges.values if name in used)
        samples = op(*(getattr(operand, "samples", operand) for operand in operands))
        reads_data = any(map(is_data_dependent, operands))
        if len(variables) > 1 or reads_data:
            return Formula(self, op, operands, variables, samples, None, *intervals.bounds(op, operands), reads_data)
        table = op(*(getattr(operand, "table", operand) for operand in operands))
        return Formula(self, op, operands, variables, samples, table, table.min().item(), table.max().item())

    def _known_or_new(self, formula: Formula) -> Size:
        """The number or the earlier formula that this one always equals, or else itself."""
        some_value: Size = formula.samples.item(0)
        if formula.low == formula.high:
            return type_of(formula)(formula.low)  # type: ignore[no-any-return]
        if formula.is_data_dependent:
            return self._entered(formula)
        # A condition on several variables is mostly a region, which is searched only if somebody asks.
        if formula.table is None and type_of(formula) is bool:
            return formula
        if formula.table is None and np.all(formula.samples == some_value) and self._is_always(formula, some_value):
            return some_value
        for earlier in self._by_samples[formula.samples.tobytes()]:
            if self._is_always(formula, earlier):
                return earlier

        divisor = int(np.gcd.reduce(formula.table)) if formula.table is not None and type_of(formula) is int else 1
        if divisor > 1:
            quotient = self._known_or_new(self._formula(Op.FLOOR_DIVIDE, (formula, divisor)))
            return self.apply(Op.MULTIPLY, divisor, quotient)
        return self._entered(formula)

    def _is_always(self, formula: Formula, other: Size) -> bool:
        """Whether two formulas are quickly shown to be equal. Nobody has asked, so a long search isn't worth it."""
        differs = self._formula(Op.NOT, (self._formula(Op.EQUAL, (formula, other)),))
        if not differs.high or differs.table is not None:
            return not differs.high
        is_quick = math.prod(self.ranges.distinct(differs).shape) <= _QUICK_SEARCH
        return is_quick and self.ranges.witness(differs) is None

    def _entered(self, formula: Formula) -> Formula:
        self._ranks[formula] = len(self._ranks)
        if not formula.is_data_dependent:
            self._by_samples[formula.samples.tobytes()].append(formula)
        return formula


def _factored(size: Size) -> tuple[int, Counter[Formula]]:
    if isinstance(size, Formula):
        return size.coefficient, Counter(size.factors or {size: 1})
    return int(size), Counter()
